"""The Gaussian posterior under the prior's mean and covariance: a baseline that needs no denoiser."""

from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax import parallel
from levyjax._arrays import matmul
from levyjax._validation import IntegerInput, check_integer
from levyjax.diffusion import Denoiser, Schedule
from levyjax.problem import Problem
from levyjax.samplers.base import Sampler
from levyjax.samplers.parameters import replace_fields

MAX_LENGTH = 4096
_MAX_TRAINING_VALUE_COUNT, _TRAINING_BATCH_SIZE, _TRAINING_SEED = 2**28, 1024, 0x5EED


class _GaussianModel(NamedTuple):
    """x = mean + Fᵀw for standard normal w, and the decomposition U diag(s) Vᵀ of AFᵀ / σ_y."""

    mean: Float[Array, " d"]
    factor: Float[Array, "r d"]
    left_vectors: Float[Array, "m k"]
    singular_values: Float[Array, " k"]
    right_vectors: Float[Array, "k r"]


class Wiener(Sampler):
    """Draws from the posterior under the Gaussian with the mean and covariance of training signals.

    The training signals are a fixed set of draws from `problem.prior`. For a Gaussian prior it is exact, up to the
    sampling error of those moments. It uses no denoiser and no schedule, and supports up to 4,096 entries.

    Args:
        training_signals: The number of training signals, at least 2.

    Raises:
        ValueError: If `training_signals` is below 2.
        TypeError: If it is not an integer.
    """

    training_signals: int = eqx.field(static=True)
    _model: _GaussianModel | None
    assumes_gaussian_noise: ClassVar[bool] = True
    uses_denoiser: ClassVar[bool] = False
    extends_schedule: ClassVar[bool] = False

    def __init__(self, training_signals: IntegerInput = 16384) -> None:
        self.training_signals = check_integer("Wiener training_signals", training_signals, minimum=2)
        self._model = None

    def __call__(
        self, key: PRNGKeyArray, denoiser: Denoiser | None, problem: Problem, y: Float[Array, " m"], schedule: Schedule
    ) -> Float[Array, " d"]:
        """Draw one flat signal given `y`. See `Sampler.__call__`."""
        mean, factor, left, values, right = self._model or _fit_model(problem, self.training_signals, y.dtype)
        noise, latent = problem.likelihood.approximate_noise(), jax.random.normal(key, (len(factor),), y.dtype)
        residual = matmul((y - noise.loc - problem.operator(mean)) / noise.scale, left)
        stds = 1 / jnp.hypot(1, values)
        latent += matmul(values * stds * stds * residual + (stds - 1) * matmul(right, latent), right)
        return mean + matmul(latent, factor)

    def draw_many(
        self,
        key: PRNGKeyArray,
        denoiser: Denoiser | None,
        problem: Problem,
        y: Float[Array, "n m"],
        num_samples: int,
        schedule: Schedule,
        progress: parallel.Progress = None,
    ) -> Float[Array, "n draws d"]:
        """Fit the Gaussian once, and then draw for all measurements. See `Algorithm.draw_many`."""
        fitted = replace_fields(self, _model=_fit_model(problem, self.training_signals, y.dtype))
        return Sampler.draw_many(fitted, key, denoiser, problem, y, num_samples, schedule, progress)

    @property
    def uses_schedule(self) -> bool:
        """False."""
        return False

    def check_problem(self, problem: Problem) -> None:
        """Raise ValueError if the covariance or the training signals for `problem` are too large."""
        super().check_problem(problem)
        length = problem.prior.length
        if length > MAX_LENGTH or length * self.training_signals > _MAX_TRAINING_VALUE_COUNT:
            raise ValueError(
                f"Wiener supports a length of at most {MAX_LENGTH:,}, and {_MAX_TRAINING_VALUE_COUNT:,} training "
                f"values, but got length {length:,} and training_signals={self.training_signals:,}."
            )


@eqx.filter_jit
def _fit_model(problem: Problem, signal_count: int, dtype: DTypeLike) -> _GaussianModel:
    keys = jax.random.split(jax.random.key(_TRAINING_SEED, impl="threefry2x32"), signal_count)
    signals = jax.lax.map(lambda key: problem.prior.sample(key, ()).ravel(), keys, batch_size=_TRAINING_BATCH_SIZE)
    signals = signals.astype(dtype)
    # Under heavy tails the covariance itself is too ill-conditioned for float32, so only its factor is computed.
    factor = jnp.linalg.qr(signals - signals.mean(0, keepdims=True), mode="r") * (signal_count - 1) ** -0.5
    design = jax.vmap(problem.operator, out_axes=1)(factor) / problem.likelihood.approximate_noise().scale
    return _GaussianModel(signals.mean(0), factor, *jnp.linalg.svd(design, full_matrices=False))
