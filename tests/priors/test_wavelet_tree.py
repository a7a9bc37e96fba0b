import itertools
import json
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import pywt
import scipy.fft
import scipy.stats

import levyjax as lj
from levyjax.operators import image
from levyjax.priors.wavelet_tree.kernel import AugmentedKernel
from levyjax.priors.wavelet_tree.majorant import IsotropicMajorant
from levyjax.priors.wavelet_tree.majorant_search import build_dense_majorant, build_matrix_free_majorant
from tests.marks import mark_exhaustive

LINES = (Path(__file__).parents[1] / "data/images.jsonl").read_text("utf-8").splitlines()
CASES = {case["name"]: case for case in map(json.loads, LINES)}
# Two channels, a point mass, and a transition of probability 0.
PARAMETERS = {
    "shape": (2, 4, 4),
    "wavelet": "db2",
    "scales": [[0.0, 0.4, 1.5], [0.0, 0.2, 0.7]],
    "root_probs": [0.2, 0.3, 0.5],
    "transition_probs": [[[0.9, 0.1, 0.0], [0.3, 0.5, 0.2], [0.2, 0.3, 0.5]]],
    "approximation_scale": 2.0,
    "channel_scales": [1.0, 0.5],
}
MAJORANT_BUILDERS = {
    "dense": build_dense_majorant,
    "matrix_free": build_matrix_free_majorant,
    "isotropic": eqx.filter_jit(IsotropicMajorant),
}
DRAW_COUNT, MAX_Z = 8192, 4.5


def compute_bands(images):
    """Return the coefficients of images of `PARAMETERS` by PyWavelets, divided by the channel scales."""
    channels = scipy.fft.dct(np.asarray(images, float), axis=-3, norm="ortho")
    fine = pywt.dwt2(channels / np.reshape(PARAMETERS["channel_scales"], (2, 1, 1)), "db2", "periodization")
    approximation, coarse = pywt.dwt2(fine[0], "db2", "periodization")
    return approximation, np.stack(coarse, -3), np.stack(fine[1], -3)


def assert_mean(values, expected):
    values = np.asarray(values, float)
    assert (np.abs(values.mean(0) - expected) <= MAX_Z * values.std(0) / len(values) ** 0.5).all()


def assert_follows_prior(images):
    approximation, *levels = compute_bands(np.reshape(images, (-1, *PARAMETERS["shape"])))
    assert_mean(approximation**2, PARAMETERS["approximation_scale"] ** 2)
    root_probs = np.array(PARAMETERS["root_probs"])
    probabilities = root_probs, root_probs @ PARAMETERS["transition_probs"][0]
    for level, scales, state_probs in zip(levels, PARAMETERS["scales"], probabilities, strict=True):
        assert_mean(np.abs(level).mean((1, 2)), (2 / np.pi) ** 0.5 * state_probs @ scales)
        assert_mean((level**2).mean((2, 3, 4)), state_probs @ np.square(scales))
        assert_mean(np.abs(level).max((1, 2)) < 1e-4, state_probs[0])


@pytest.fixture(scope="module")
def prior():
    return lj.WaveletTree(**PARAMETERS)


@pytest.fixture(scope="module")
def images(prior):
    return np.asarray(prior.sample(jax.random.key(1), (DRAW_COUNT,)))  # Independent of the fixture `key`.


def test_sample_has_the_moments_and_atoms_of_the_definition(images):
    assert_follows_prior(images)


def test_log_prob_matches_the_sum_over_all_states(prior, images):
    def compute_node_likelihoods(values, scales):
        is_zero = np.abs(values).max() < 1e-4
        return [is_zero] + [0 if is_zero else scipy.stats.norm.pdf(values, 0, scale).prod() for scale in scales[1:]]

    expected = []
    for approximation, coarse, fine in zip(*compute_bands(images[:8]), strict=True):
        nodes = [(coarse, 0), *((fine[..., row, column], 1) for row, column in np.ndindex(2, 2))]
        likelihoods = np.array([compute_node_likelihoods(node, PARAMETERS["scales"][level]) for node, level in nodes])
        total = sum(
            PARAMETERS["root_probs"][states[0]]
            * np.prod([PARAMETERS["transition_probs"][0][states[0]][state] for state in states[1:]])
            * likelihoods[range(5), states].prod()
            for states in itertools.product(range(3), repeat=5)
        )
        log_jacobian = -np.log(0.5) * (1 + 3 * np.sum(likelihoods[:, 0] == 0))
        expected.append(np.log(total) + scipy.stats.norm.logpdf(approximation, 0, 2).sum() + log_jacobian)
    np.testing.assert_allclose(prior.log_prob(images[:8]), expected, atol=1e-3)


@eqx.filter_jit
def evaluate_oracle(oracle, noisy, sigma):
    def differentiate_mean(row):
        probe = jnp.cos(0.37 * jnp.arange(len(row)))
        return jax.jvp(lambda signal: oracle(jax.random.key(0), signal, sigma), (row,), (probe,))

    return *jax.vmap(differentiate_mean)(noisy), oracle.log_density(oracle.prior.unflatten_signals(noisy), sigma)


@pytest.mark.parametrize("name", ["colour", "blocks", *mark_exhaustive("textured")])
def test_exact_oracle_matches_reference(name):
    for sigma in 0.002, 0.1, 5.0:
        case = CASES[f"denoising/{name}/{sigma}"]
        oracle = lj.ExactOracle(lj.WaveletTree(**case["prior"]))
        mean, product, log_density = evaluate_oracle(oracle, jnp.array(case["y"]), jnp.float32(sigma))
        np.testing.assert_allclose(mean, case["mean"], rtol=0, atol=1e-3 * min(sigma, 0.1))
        np.testing.assert_allclose(product, case["jacobian_times_probe"], rtol=0, atol=1e-3)
        np.testing.assert_allclose(log_density, case["log_density"], rtol=0, atol=5e-3)


@pytest.mark.parametrize(
    "name", ["blocks/mask", *mark_exhaustive("textured/mask", "textured/blurred-rows", "blocks/blurred-rows")]
)
def test_posterior_matches_reference(key, name):
    case = CASES[f"posterior/{name}"]
    prior, settings = lj.WaveletTree(**case["prior"]), case["operator"]
    operator = lj.Mask(settings["indices"], prior.length) if "indices" in settings else lj.Matrix(settings["matrix"])
    result = lj.posterior(key, lj.Problem(prior, operator, lj.Gauss(case["noise"]["scale"])), case["y"], 5e-4)
    mean, variance = (np.asarray(field).reshape(len(case["y"]), -1) for field in (result.mean, result.variance))
    # Under a blur, the chains of `blocks` can miss rare states, and never report convergence.
    np.testing.assert_array_equal(result.converged, name != "blocks/blurred-rows")
    assert (np.mean((mean - case["mean"]) ** 2, 1) <= 5e-3 * np.mean(case["variance"], 1)).all()
    # The stopping rule bounds the relative standard error of the summed variance by √(4 · 5e-4).
    np.testing.assert_allclose(variance.mean(1), np.mean(case["variance"], 1), rtol=MAX_Z * 0.045)


@pytest.mark.exhaustive
@pytest.mark.usefixtures("optimized_compilation")
def test_converged_posterior_includes_a_rare_persistent_state():
    """The blur hides the grain of one image in ten. With identity transitions, the tree is a Gaussian mixture."""
    scales, transitions = [[1, 1], [0.4, 0.4], [0.1, 0.1], [0.01, 0.3]], np.tile(np.eye(2), (3, 1, 1))
    prior, *components = (
        lj.WaveletTree((16, 16), "db2", scales, root_probs, transitions, 2.0) for root_probs in ([0.9, 0.1], *np.eye(2))
    )
    basis = np.asarray(prior.invert_features(np.eye(256)), float)
    covariances = [basis.T * np.asarray(component.feature_variances) @ basis for component in components]
    mixture = lj.GaussianMixturePrior([0.9, 0.1], np.zeros((2, 256)), covariances)
    problems = [lj.Problem(model, image.build_gaussian_blur((16, 16)), lj.Gauss(0.05)) for model in (prior, mixture)]
    y = problems[0].simulate(jax.random.key(0), (6,))[1][:3]
    actual, expected = (lj.posterior(jax.random.key(1), problem, y, tolerance=1e-2) for problem in problems)
    ratios = np.asarray(actual.variance.mean((1, 2)) / expected.variance.mean(1))
    assert actual.converged.any()
    # Twice the relative standard error that the stopping rule allows, which is √(4 · 0.01).
    np.testing.assert_allclose(ratios[np.asarray(actual.converged)], 1, atol=0.4)


@pytest.mark.parametrize("name", ["dense", *mark_exhaustive("matrix_free", "isotropic", "conditional")])
def test_kernel_passes_geweke_test(key, prior, images, name):
    noise, generator, x = lj.Gauss(0.2, loc=0.5), np.random.default_rng(0), images.reshape(DRAW_COUNT, -1)
    operator = lj.Blur([[0.5, 0.3], [0.1, 0.2]], prior.shape)
    problem, matrix = lj.Problem(prior, operator, noise), np.asarray(eqx.filter_jit(operator.as_matrix)())
    y, noisy = (mean + 0.2 * generator.standard_normal(x.shape, np.float32) for mean in (x @ matrix.T + 0.5, x))
    majorant = MAJORANT_BUILDERS.get(name, MAJORANT_BUILDERS["isotropic"])(prior, operator, noise.scale)

    def run_chain(key, position, y, noisy):
        noisy_copy = (noisy, noise.scale) if name == "conditional" else None
        kernel, (init_key, chain_key) = (
            AugmentedKernel(problem, y, majorant, noisy_copy=noisy_copy),
            jax.random.split(key),
        )
        return kernel.average(chain_key, kernel.init(position, init_key), lambda _, info: info.mean, 3, 1)[1]

    moved = np.asarray(jax.jit(jax.vmap(run_chain))(jax.random.split(key, DRAW_COUNT), x, y, noisy))
    assert np.mean((moved - x) ** 2) > 0.01
    assert_follows_prior(moved)
    residuals = [y - 0.5 - moved @ matrix.T] + [noisy - moved] * (name == "conditional")
    for residual in residuals:
        assert_mean(np.mean(residual**2, 1), 0.2**2)
        assert_mean(np.mean(residual * moved, 1), 0)


@pytest.mark.parametrize("name", ["matrix_free", *mark_exhaustive("dense", "isotropic")])
def test_majorant_noise_has_the_covariance_of_the_difference(key, prior, monkeypatch, name):
    operator = lj.Blur([[0.5, 0.3], [0.1, 0.2]], prior.shape)
    majorant = MAJORANT_BUILDERS[name](prior, operator, jnp.float32(0.2))

    def apply_factor(basis_vector):
        monkeypatch.setattr(jax.random, "normal", lambda *_: basis_vector)
        measurement = operator(majorant.reconstruct_image(prior, basis_vector))
        return majorant.draw_noise(key, prior).ravel(), measurement / 0.2

    diagonal = np.ravel(majorant.diagonal)
    basis = np.eye(len(diagonal), dtype=np.float32).reshape(-1, *majorant.diagonal.shape)
    factor, matrix = (np.asarray(rows, float) for rows in jax.jit(jax.vmap(apply_factor))(basis))
    total = (factor.T @ factor + matrix @ matrix.T) / np.sqrt(np.outer(diagonal, diagonal))
    np.testing.assert_allclose(total, np.eye(len(diagonal)), atol=2e-5)


@pytest.mark.exhaustive
def test_check_prior_passes():
    lj.testing.check_prior(lj.WaveletTree(**CASES["posterior/textured/mask"]["prior"]))


@pytest.mark.exhaustive
def test_exact_draws_and_gibbs_oracle_agree_with_exact_mean(key, prior, images):
    oracle, sigma = lj.ExactOracle(prior), jnp.float32(0.3)
    noisy = images + 0.3 * np.random.default_rng(0).standard_normal(images.shape, np.float32)
    draw = jax.jit(jax.vmap(lambda key, row: oracle.draw(key, row.ravel(), sigma, lj.Schedule())))
    draws = np.reshape(draw(jax.random.split(key, DRAW_COUNT), noisy), images.shape)
    assert_follows_prior(draws)
    assert_mean(np.mean((noisy - draws) ** 2, (1, 2, 3)), 0.3**2)
    estimates = lj.denoise(key, lj.GibbsOracle(prior, sweeps=4), noisy, sigma)
    assert_mean(((estimates - lj.denoise(key, oracle, noisy, sigma)) * noisy).mean((1, 2, 3)), 0)


def test_fit_recovers_the_parameters_from_other_units(images):
    initial = PARAMETERS | {
        "scales": [[0, 20, 50], [0, 10, 30]],
        "root_probs": np.full(3, 1 / 3),
        "transition_probs": [[[0.5, 0.5, 0], [0.4, 0.3, 0.3], [0.4, 0.3, 0.3]]],
        "approximation_scale": 1.0,
    }
    fitted = lj.fit(lj.WaveletTree(**initial), images, fixed="channel_scales")
    # The rarest parent state has 1,600 nodes: standard errors of 0.7% for a scale, and 0.006 for a probability.
    for name in "scales", "approximation_scale", "channel_scales":
        np.testing.assert_allclose(getattr(fitted, name), PARAMETERS[name], rtol=0.035)
    for name in "root_probs", "transition_probs":
        np.testing.assert_allclose(getattr(fitted, name), PARAMETERS[name], atol=0.03)
    fitted = lj.fit(lj.WaveletTree(**initial | {"channel_scales": [1, 1]}), images)
    assert fitted.channel_scales[1] / fitted.channel_scales[0] == pytest.approx(0.5, rel=0.01)


def test_presets_match_the_reference_definition_and_scale_with_the_side():
    blocks, expected = lj.WaveletTree.from_preset("blocks", (16, 16)), CASES["denoising/blocks/0.1"]["prior"]
    for name in "scales", "root_probs", "transition_probs", "approximation_scale":
        np.testing.assert_allclose(getattr(blocks, name), expected[name], rtol=1e-6)
    small, large = (lj.WaveletTree.from_preset("photo", (3, side, side)) for side in (32, 256))
    np.testing.assert_allclose(small.scales, large.scales[3:])
    np.testing.assert_allclose(
        small.root_probs, large.root_probs @ np.linalg.multi_dot(large.transition_probs[:3]), atol=1e-5
    )
    assert large.approximation_scale == pytest.approx(8 * small.approximation_scale)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"shape": (2, 4, 6)}, "multiples of 4"),
        ({"scales": [[0, -1, 1], [0, 1, 1]]}, "scales must be non-negative"),
        ({"root_probs": [0.5, 0.5]}, r"root_probs must have shape \(3,\)"),
        ({"transition_probs": np.full((1, 3, 3), 0.5)}, "sum of transition_probs"),
        ({"channel_scales": [1.0]}, "each of the 2 channels"),
        ({"approximation_scale": 0}, "approximation_scale must be positive"),
    ],
)
def test_constructor_names_the_invalid_argument(overrides, message):
    with pytest.raises(ValueError, match=message):
        lj.WaveletTree(**PARAMETERS | overrides)


@pytest.mark.parametrize("shape", [(32, 32, 3), (250, 250)])
def test_preset_refuses_a_shape_with_too_few_levels(shape):
    with pytest.raises(ValueError, match="Crop the image, and put any channels first"):
        lj.WaveletTree.from_preset("photo", shape)


def test_posterior_refuses_sizes_beyond_its_limits(key):
    masked_blur = image.build_box_mask((128, 128)) @ image.build_gaussian_blur((128, 128))
    for shape, operator, message in (
        ((128, 128), masked_blur, "at most 4,096"),
        ((512, 512), lj.Identity(2**18), "196,608"),
    ):
        problem = lj.Problem(lj.WaveletTree.from_preset("photo", shape), operator, lj.Gauss(0.1))
        with pytest.raises(ValueError, match=message):
            lj.posterior(key, problem, np.zeros(operator.rows))
