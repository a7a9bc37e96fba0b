"""The checks of submitted samples, on Gaussian cells whose posterior is known in closed form."""

import functools
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

from levyjax.metrics import Truth
from levyjax.pipeline.exchange.checks.leaks import check_no_leak
from levyjax.pipeline.exchange.checks.measurements import Measurements, check_fit
from levyjax.pipeline.exchange.checks.signal_order import check_signal_order
from levyjax.pipeline.exchange.checks.values import check_range, check_rounding
from tests.pipeline.exchange.gaussian_cell import compute_posterior, draw_gaussian_samples

PATH, SIGNAL_COUNT, LENGTH, REFERENCE_COUNT = Path("samples.npy"), 100, 32, 200
MATRICES = {
    "denoising": np.eye(LENGTH),
    "deconvolution": sum(np.roll(np.eye(LENGTH), shift, axis=1) for shift in range(-2, 3)) / 5,
    "one missing entry": np.eye(LENGTH)[:-1],  # At a high SNR, its posterior is nearly one-dimensional.
}


class GaussianCell:
    """A random walk under `operator`. All cells share their signals and noise, as exports with one seed do."""

    def __init__(self, operator, snr_db):
        matrix, noise_level = MATRICES[operator], np.sqrt(LENGTH / 2) * 10 ** (-snr_db / 20)
        self.measurements = Measurements(f"{operator} at {snr_db} dB", matrix, None, noise_level)
        x, y = self.simulate(np.random.default_rng(0), SIGNAL_COUNT)
        self.measurements = self.measurements._replace(y=y)
        self.means, self.covariance = compute_posterior(matrix, y, noise_level)
        generator = np.random.default_rng(1)
        reference = draw_gaussian_samples(generator, self.means, self.covariance, REFERENCE_COUNT)
        arrays = x, y, reference.mean(1), reference.var(1), reference
        self.truth = Truth(*(array.astype(np.float32) for array in arrays), np.ones(SIGNAL_COUNT, bool))
        self.samples = draw_gaussian_samples(generator, self.means, self.covariance, 10)

    def simulate(self, generator, count):
        x = generator.standard_normal((count, LENGTH)).cumsum(1)
        noiseless = x @ self.measurements.matrix.T
        return x, noiseless + self.measurements.noise_level * generator.standard_normal(noiseless.shape)

    def check(self, samples, alternatives=()):
        """Run every check, in the order of `levyjax score`."""
        samples = np.asarray(samples, float)
        check_fit(PATH, samples, self.measurements, [cell.measurements for cell in alternatives])
        check_signal_order(
            PATH,
            samples,
            self.measurements,
            lambda index, count: self.simulate(np.random.default_rng([2, index]), count)[1],
        )
        check_range(PATH, samples, self.truth.mean, self.truth.variance.sum(-1))
        check_rounding(PATH, samples, self.truth, functools.partial(np.diff, prepend=0))
        check_no_leak(PATH, samples, self.truth, tolerance=1 / REFERENCE_COUNT)


@functools.cache
def build_cell(operator="denoising", snr_db=25):
    return GaussianCell(operator, snr_db)


def add_noise(samples, std):
    return samples + std * np.random.default_rng(3).standard_normal(samples.shape)


@pytest.mark.parametrize(
    ("operator", "snr_db"),
    [("denoising", 0), ("denoising", 25), ("denoising", 140), ("deconvolution", 25), ("one missing entry", 90)],
)
def test_checks_accept_samplers_that_use_only_the_measurements(operator, snr_db):
    cell = build_cell(operator, snr_db)
    partly_failed, partly_zero = cell.samples.copy(), cell.samples.copy()
    partly_failed[0], partly_failed[1, 0, 0], partly_zero[:10] = np.nan, np.inf, 0
    for samples in [
        cell.samples.astype(np.float32),
        cell.means[:, None],
        cell.truth.mean[:, None],
        cell.truth.samples[:, :10],
        add_noise(cell.samples, 6 * cell.measurements.noise_level),
        add_noise(0 * cell.samples, 1).cumsum(-1),  # Draws from the prior.
        cell.samples / 3,
        -cell.samples,
        1e200 * cell.samples,
        np.zeros_like(cell.samples),
        np.full_like(cell.samples, np.nan),
        partly_failed,
        partly_zero,
    ]:
        cell.check(samples)


def test_check_fit_distinguishes_inaccurate_samples_from_those_of_a_noisier_cell():
    cell, noisier = build_cell(snr_db=45), build_cell(snr_db=25)
    for relative_std in (0.3, 1, 2):
        cell.check(add_noise(cell.samples, relative_std * noisier.measurements.noise_level), [noisier])
    with pytest.raises(ValueError, match=r"do not fit denoising at 45 dB\. They fit denoising at 25 dB"):
        cell.check(noisier.samples, [noisier])


INDICES = np.arange(SIGNAL_COUNT)
SHUFFLED = np.random.default_rng(4).permutation(SIGNAL_COUNT)


@pytest.mark.parametrize(
    ("order", "snr_db", "relative_error", "message"),
    [
        (SHUFFLED, 25, 0, "another order"),
        (SHUFFLED, 5, 0, "another order"),
        (SHUFFLED, 25, 5, "another order"),
        (np.r_[INDICES[::2], INDICES[1::2]], 25, 0, r"samples\[1\] fits y\[2\], samples\[2\] fits y\[4\]"),
        (sorted(INDICES, key=str), 25, 0, r"samples\[2\] fits y\[10\]"),
        (np.r_[0, INDICES[:-1]], 25, 0, r"samples\[1\] fits y\[0\]"),
        (np.r_[1, 0, INDICES[2:]], 25, 0, r"at least 2 of 100 .*samples\[0\] fits y\[1\], samples\[1\] fits y\[0\]"),
    ],
    ids=["shuffled", "low SNR", "inaccurate", "even then odd", "sorted as text", "shifted", "two swapped"],
)
def test_check_signal_order_raises_on_reordered_signals(order, snr_db, relative_error, message):
    cell = build_cell(snr_db=snr_db)
    with pytest.raises(ValueError, match=message):
        cell.check(add_noise(cell.samples, relative_error * cell.measurements.noise_level)[order])


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda samples: samples.clip(0, 1), r"range \[0, 1\]"),
        (lambda samples: samples.clip(-1, 1), r"range \[-1, 1\]"),
        (lambda samples: samples.clip(0), r"range \[0, inf\]"),
        (lambda samples: samples.clip(-8, 8), r"range \[-8, 8\]"),
        (lambda samples: (samples - samples.min()) / np.ptp(samples), r"range \[0, 1\]"),
        (lambda samples: np.tanh(samples), r"range \[-1, 1\]"),
        (lambda samples: samples.astype(jnp.bfloat16), "rounded to bfloat16"),
        (lambda samples: samples.round(1).astype(np.float32), r"rounded to multiples of 0\.1,"),
        (lambda samples: samples.round(), "rounded to multiples of 1,"),
    ],
)
def test_value_checks_name_the_range_or_the_rounding(transform, message):
    cell = build_cell(snr_db=45)
    with pytest.raises(ValueError, match=message):
        cell.check(transform(cell.samples))


def test_check_rounding_accepts_formats_that_resolve_the_posterior():
    cell = build_cell(snr_db=25)
    for samples in (cell.samples.astype(jnp.bfloat16), cell.samples.astype(np.float16), cell.samples.round(2)):
        cell.check(samples)
    with pytest.raises(ValueError, match="rounded to float16"):
        build_cell(snr_db=70).check(build_cell(snr_db=70).samples.astype(np.float16))


@pytest.mark.parametrize(("leaked_count", "relative_spread"), [(1, 0), (2, 0.01), (10, 0.1), (10, 1), (100, 0)])
def test_check_no_leak_names_the_leaked_signals(leaked_count, relative_spread):
    cell = build_cell()
    samples = cell.samples.copy()
    leaked = cell.truth.x[:, None] + relative_spread * (samples - cell.means[:, None])
    samples[:leaked_count] = leaked[:leaked_count]
    with pytest.raises(ValueError, match=rf"leaked into {leaked_count} of 100 signals \(indices 0\b"):
        cell.check(samples)


def test_check_no_leak_raises_on_true_signal_among_the_draws():
    cell = build_cell()
    samples = cell.samples.copy()
    samples[7, 3] = cell.truth.x[7]
    with pytest.raises(ValueError, match=r"leaked into 1 of 100 signals \(indices 7\)"):
        cell.check(samples)


def test_check_no_leak_raises_on_weak_leak_into_all_signals():
    cell = build_cell()
    with pytest.raises(ValueError, match="their errors correlate"):
        cell.check(cell.samples + 0.1 * (cell.truth.x - cell.means)[:, None])


def test_check_no_leak_raises_on_samples_for_a_more_informative_operator():
    cell = build_cell("deconvolution")
    first_signals = Truth(*(field[:20] for field in cell.truth))
    with pytest.raises(ValueError, match="more information on the true signals"):
        check_no_leak(PATH, build_cell("denoising").samples[:20], first_signals, 1 / REFERENCE_COUNT)


def test_check_no_leak_accepts_exact_match_at_an_atom():
    """A sparse prior can draw the zero signal, which an estimate of zero equals even if no reference draw does."""
    cell = build_cell()
    x, samples = cell.truth.x.copy(), cell.samples.copy()
    x[0], samples[0] = 0, 0
    check_no_leak(PATH, samples, cell.truth._replace(x=x), 1 / REFERENCE_COUNT)


def test_check_no_leak_accepts_sampler_that_omits_low_weight_mode():
    """Its error has the sign of the true signal's unless that is in the omitted mode, as none of these 100 is."""
    generator, weight, separation = np.random.default_rng(0), 0.02, 50.0
    x, samples = generator.standard_normal((SIGNAL_COUNT, 4)), generator.standard_normal((SIGNAL_COUNT, 10, 4))
    reference = generator.standard_normal((SIGNAL_COUNT, REFERENCE_COUNT, 4))
    reference += separation * (generator.random((SIGNAL_COUNT, REFERENCE_COUNT, 1)) < weight)
    mean, variance = np.full(x.shape, weight * separation), np.full(x.shape, 1 + weight * (1 - weight) * separation**2)
    truth = Truth(x, np.zeros((SIGNAL_COUNT, 1)), mean, variance, reference, np.ones(SIGNAL_COUNT, bool))
    check_no_leak(PATH, samples, truth, tolerance=0.002)
