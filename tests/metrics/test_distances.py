"""The distances and rank histograms of one signal, against SciPy and hand-computed values."""

import hypothesis
import numpy as np
import pytest
import scipy.stats
from hypothesis import strategies as st

from levyjax.metrics import distances
from levyjax.metrics.calibration import compute_rank_fractions

pytestmark = pytest.mark.filterwarnings("error")


@hypothesis.given(st.integers(0, 1000), st.integers(1, 9), st.integers(2, 30))
def test_distances_match_scipy(seed, k, m):
    rng = np.random.default_rng(seed)
    draws, reference = rng.standard_t(2, (k, 3)).round(1), rng.normal(1, 1, (m, 3)).round(1)
    sites = list(zip(draws.T, reference.T, strict=True))
    energy = np.array([scipy.stats.energy_distance(a, b) ** 2 for a, b in sites])
    normalizer = 2 * np.abs(draws[:, None] - reference).mean((0, 1))
    assert distances.compute_sitewise_energy_distance(draws[None], reference) == pytest.approx(
        energy.sum() / normalizer.sum()
    )
    collinear = distances.compute_energy_distances(draws[None, :, :1] * [0.6, 0.8], reference[:, :1] * [0.6, 0.8])
    assert collinear.biased == pytest.approx(energy[0] / normalizer[0])
    wasserstein = np.mean([scipy.stats.wasserstein_distance(a, b) for a, b in sites]) / reference.var(0).mean() ** 0.5
    assert distances.compute_sliced_wasserstein(draws[None], reference, np.eye(3)) == pytest.approx(wasserstein)


def test_jump_position_error_equals_fraction_of_misplaced_jumps():
    def build_jumps(*sites):
        return np.tile(np.isin(np.arange(40), sites), (4, 1)).astype(float)

    mixed = np.concatenate([build_jumps(3, 9)[:2], build_jumps(3, 10)[:2]])
    groups = np.stack([-5 * build_jumps(3, 9), build_jumps(3, 10), build_jumps(4, 10), build_jumps(), mixed])
    np.testing.assert_allclose(distances.compute_jump_position_error(groups, build_jumps(3, 9)), [0, 0.5, 1, 1, 0.125])


def test_rank_fractions_distribute_ties_uniformly():
    draws = np.array([[0, 0, 1, 1, 1, 2, 2, 2, 2]], float)[..., None]
    np.testing.assert_allclose(compute_rank_fractions(draws, np.array([0.5]))[0], np.eye(10)[2], atol=1e-12)
    np.testing.assert_allclose(
        compute_rank_fractions(draws, np.ones(1))[0], [0, 0, *[0.25] * 4, 0, 0, 0, 0], atol=1e-12
    )


@pytest.mark.parametrize("draw_count", [2, 5])
@pytest.mark.parametrize("spread", [1.0, 0.7])
def test_unbiased_energy_distance_matches_its_closed_form_for_few_draws(draw_count, spread):
    """For N(0, spread² I) against N(0, I), each mean distance is proportional to the root of the summed variances."""
    generator = np.random.default_rng(0)
    draws, references = spread * generator.normal(size=(2000, 1, draw_count, 64)), generator.normal(size=(2000, 16, 64))
    values = np.concatenate([energy.unbiased for energy in map(distances.compute_energy_distances, draws, references)])
    expected = 1 - (1 + spread) / np.sqrt(2 * (1 + spread**2))
    assert abs(values.mean() - expected) < 4 * values.std() / np.sqrt(len(values))
