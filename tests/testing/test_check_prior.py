"""`check_prior` passes on correct priors, and names each injected fault."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import levyjax as lj
from levyjax.interfaces import DenoisingPosterior, ExactDenoiser, GibbsInfo
from levyjax.testing import check_prior
from tests.user_prior import IndependentPixels

pytestmark = pytest.mark.usefixtures("optimized_compilation")

LENGTH = 4
MEANS = np.array([[-10.0, 0, -10, 0], [10, 0, 10, 0], [0, 20, 0, 20]])
COVARIANCES = np.eye(LENGTH) * np.array([1, 0.5, 2])[:, None, None] + 0.3
MIXTURE = lj.GaussianMixturePrior([0.5, 0.3, 0.2], MEANS, COVARIANCES)


@pytest.mark.parametrize(
    "prior",
    [
        pytest.param(MIXTURE, id="mixture", marks=pytest.mark.exhaustive),
        pytest.param(lj.LevyProcess(lj.Gauss(0.5, loc=0.2), LENGTH), id="gauss", marks=pytest.mark.exhaustive),
        pytest.param(IndependentPixels(), id="user", marks=pytest.mark.exhaustive),
        pytest.param(lj.LevyProcess(lj.Laplace(), 8), id="laplace", marks=pytest.mark.exhaustive),
        pytest.param(lj.LevyProcess(lj.StudentT(1.0), 8), id="cauchy", marks=pytest.mark.exhaustive),
        pytest.param(lj.LevyProcess(lj.BernoulliLaplace(0.3), 8), id="sparse", marks=pytest.mark.exhaustive),
    ],
)
def test_check_prior_passes_on_correct_prior(prior):
    check_prior(prior)


@pytest.mark.exhaustive
def test_check_prior_passes_on_atoms_with_given_operator_and_likelihood():
    class WithoutDenoiser(lj.LevyProcess):
        build_exact_denoiser = lj.Prior.build_exact_denoiser

    prior, likelihood = WithoutDenoiser(lj.BernoulliLaplace(0.3), LENGTH), lj.likelihoods.Additive(lj.Gauss(0.3))
    check_prior(prior, operator=lj.Mask([0, 3], LENGTH), likelihood=likelihood)


class TwoModes(lj.Prior):
    """x = ±10 + N(0, 2²) in each entry. The fields inject faults, and are traced, so all share one compilation."""

    faults: dict
    event_shape = (LENGTH,)

    def __init__(self, **faults):
        names = "sample_std sample_weight kernel_noise kernel_moves kernel_variance mean covariance draw log_density"
        self.faults = {name: jnp.float32(faults.get(name, 1)) for name in names.split()}

    def sample(self, key, shape=()):
        sign_key, normal_key = jax.random.split(key)
        is_positive = jax.random.bernoulli(sign_key, 0.5 * self.faults["sample_weight"], (*shape, 1))
        normal = jax.random.normal(normal_key, (*shape, LENGTH))
        return jnp.where(is_positive, 10, -10) + 2 * self.faults["sample_std"] * normal

    def log_prob(self, x):
        return jnp.logaddexp(-jnp.sum((x - 10) ** 2) / 8, -jnp.sum((x + 10) ** 2) / 8)

    def build_kernel(self, problem, y):
        return TwoModesKernel(
            TwoModesPosterior(y, problem.noise.scale * self.faults["kernel_noise"], TwoModes().faults), self.faults
        )

    def build_exact_denoiser(self, tolerance):
        return TwoModesDenoiser()


class TwoModesPosterior(DenoisingPosterior):
    noisy: jax.Array
    sigma: jax.Array
    faults: dict

    def compute_moments(self):
        """Return the probability of the positive mode, the gain on `noisy`, and the variance within a mode."""
        gain = 4 / (4 + self.sigma**2)
        return jax.nn.sigmoid(5 * gain * self.noisy.sum()), gain, gain * self.sigma**2

    def compute_mean(self):
        probability, gain, _ = self.compute_moments()
        return self.faults["mean"] * (gain * self.noisy + 10 * (1 - gain) * (2 * probability - 1))

    def compute_covariance_product(self, vector):
        probability, gain, variance = self.compute_moments()
        between = probability * (1 - probability) * (20 * (1 - gain)) ** 2 * vector.sum()
        return self.faults["covariance"] * (variance * vector + between)

    def compute_log_density(self):
        squares = jnp.stack([jnp.sum((self.noisy - 10) ** 2), jnp.sum((self.noisy + 10) ** 2)])
        return self.faults["log_density"] * jax.nn.logsumexp(-squares / (2 * (4 + self.sigma**2)))

    def draw_with_moments(self, key):
        sign_key, normal_key = jax.random.split(key)
        probability, gain, variance = self.compute_moments()
        mean = gain * self.noisy + (1 - gain) * jnp.where(jax.random.bernoulli(sign_key, probability), 10, -10)
        return (
            mean + self.faults["draw"] * jnp.sqrt(variance) * jax.random.normal(normal_key, (LENGTH,)),
            mean,
            variance,
        )

    def draw(self, key):
        return self.draw_with_moments(key)[0]


class TwoModesDenoiser(ExactDenoiser):
    def compute_posterior(self, prior, noisy, sigma):
        return TwoModesPosterior(noisy, sigma, prior.faults)


class PositionState(eqx.Module):
    position: jax.Array


class TwoModesKernel(lj.gibbs.Kernel):
    """For the identity operator."""

    posterior: TwoModesPosterior
    faults: dict

    def init(self, position, key):
        return PositionState(position)

    def step(self, key, state):
        return PositionState(
            jnp.where(self.faults["kernel_moves"] == 1, self.posterior.draw(key), state.position)
        ), None

    def advance_chain(self, key, state, skip_mode_moves=None):
        position, mean, variance = self.posterior.draw_with_moments(key)
        variances = jnp.full(LENGTH, self.faults["kernel_variance"] * variance)
        return PositionState(position), GibbsInfo(mean, variances, jnp.array(True))


def test_check_prior_passes_without_injected_fault():
    check_prior(TwoModes(), operator=lj.Identity(LENGTH))


@pytest.mark.parametrize(
    ("fault", "factor", "message"),
    [
        ("sample_std", 1.1, "sample follows another law than log_prob"),
        ("sample_weight", 1.3, "sample follows another law than log_prob"),
        ("sample_std", np.nan, "sample returns values that are not finite"),
        ("kernel_noise", 1.2, "build_kernel gives a kernel whose step does not leave the posterior invariant"),
        ("kernel_noise", np.nan, "build_kernel gives results that are not finite"),
        ("kernel_moves", 0, "build_kernel gives a kernel whose step never changes the position"),
        ("kernel_variance", 1.15, "build_kernel gives a kernel whose advance_chain reports the wrong moments"),
        ("mean", 1.02, "build_exact_denoiser has the wrong mean"),
        ("covariance", 1.3, "build_exact_denoiser has the wrong covariance"),
        ("draw", 1.1, "build_exact_denoiser has the wrong draws"),
        ("log_density", 1.2, "build_exact_denoiser has the wrong log density"),
    ],
)
def test_check_prior_names_injected_fault(fault, factor, message):
    with pytest.raises(AssertionError, match=rf"^TwoModes\.{message}"):
        check_prior(TwoModes(**{fault: factor}), operator=lj.Identity(LENGTH))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"sample": lambda self, key, shape=(): jnp.zeros(2)}, r"sample fails .*expected shape \(2, 3\)"),
        ({"log_prob": lambda self, x: -(x**2)}, "log_prob fails .*expected a scalar"),
        ({"build_kernel": lambda self, problem, y: float(y[0])}, "build_kernel fails under jit"),
    ],
)
def test_check_prior_names_method_that_fails_to_trace(members, message):
    with pytest.raises(AssertionError, match=rf"^Faulty\.{message}"):
        check_prior(type("Faulty", (IndependentPixels,), members)())


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"prior": lj.LevyProcess}, TypeError, "prior must be an instance"),
        ({"prior": lj.LevyProcess(lj.Gauss(), 1025)}, ValueError, "at most 1,024, but got 1,025"),
        ({"prior": MIXTURE, "draws": 10}, ValueError, "draws must be at least 1000"),
        ({"prior": MIXTURE, "likelihood": lj.likelihoods.Additive(lj.Laplace())}, ValueError, "Gaussian noise"),
    ],
)
def test_check_prior_raises_on_invalid_argument(arguments, error, message):
    with pytest.raises(error, match=message):
        check_prior(**arguments)
