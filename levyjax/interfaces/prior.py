"""The prior interface."""

import abc
import math
from typing import TYPE_CHECKING

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import ArrayInput, Scalar, ShapeInput
from levyjax.diffusion.problem_scales import PriorScales, estimate_prior_scales
from levyjax.interfaces.denoising import ExactDenoiser, SweepCounts
from levyjax.interfaces.kernel import Kernel, KernelLike, as_kernel

if TYPE_CHECKING:
    import levyjax.mcmc

_DEFAULT_BURN_IN, _DEFAULT_SWEEP_COUNT = 100, 400


class _FlatSize:
    """A non-data descriptor for `Prior.length`. Unlike a property, it lets a subclass declare `length` as a field."""

    def __get__(self, prior: object, owner: type | None = None) -> int:
        # On the class this raises AttributeError, so a dataclass does not take the descriptor for a default value.
        return math.prod(prior.event_shape)  # type: ignore[attr-defined]


class Prior(eqx.Module):
    """A distribution of signals whose posterior can be sampled.

    A subclass defines `event_shape`, `sample`, `log_prob` and `build_kernel`, and may override any other method.
    `levyjax.testing.check_prior` tests that they agree. `sample` and `log_prob` use `event_shape`; operators, kernels
    and the other methods use signals flattened in row-major order.

    Attributes:
        event_shape: The shape of one signal, as a static field, a class attribute or a property.
        length: The number of entries of one signal, which is derived from `event_shape`.
    """

    if TYPE_CHECKING:  # A subclass may define a field or a property, but mypy treats an AbstractVar as a field.

        @property
        def event_shape(self) -> tuple[int, ...]: ...

        @property
        def length(self) -> int: ...

    else:
        event_shape: eqx.AbstractVar[tuple[int, ...]]
        length = _FlatSize()

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, shape: ShapeInput = ()) -> Float[Array, "..."]:
        """Draw independent signals.

        Args:
            key: A random key.
            shape: The batch shape.

        Returns:
            An array of shape `(*shape, *event_shape)`.
        """

    @abc.abstractmethod
    def log_prob(self, x: ArrayInput) -> Float[Array, "..."]:
        """Return the log density of a signal `x` of shape `event_shape`. Batch axes need not be supported."""

    @abc.abstractmethod
    def build_kernel(self, problem: "levyjax.Problem", y: Float[Array, " m"]) -> KernelLike:
        """Build a Markov kernel that leaves p(x | y) invariant. It is called under `jit` and `vmap`.

        Args:
            problem: A problem with this prior, with its parameters in the dtype of `y`.
            y: One measurement.

        Returns:
            A `levyjax.gibbs.Kernel`, or any object with `init(position, key) -> state` and
            `step(key, state) -> (state, info)`. `position` is a flat signal, and `state.position` is the current one.
        """

    @property
    def is_gaussian(self) -> bool:
        """Whether the prior is known to be Gaussian. The default is False."""
        return False

    def compute_features(self, x: Float[Array | np.ndarray, "*batch d"]) -> Float[Array | np.ndarray, "*batch d"]:
        """Map flat signals `x` to the coordinates in which the metrics compare them. The default is the identity."""
        return x

    def round_to_atoms(self, x: Float[Array, "*batch d"], tolerance: float) -> Float[Array, "*batch d"]:
        """Move features of flat signals `x` within `tolerance` of a point mass onto it. The default is the identity."""
        return x

    def measure_scales(self) -> PriorScales:
        """Return the magnitudes from which `Schedule.fit` derives its range. It is called under `jit`.

        The default estimates them from a fixed set of draws, their features and their log densities.
        """
        return estimate_prior_scales(self)

    def check_problem(self, problem: "levyjax.Problem") -> None:
        """Raise ValueError or TypeError if `build_kernel` does not support `problem`. The default accepts any."""

    def get_working_set_size(self, problem: "levyjax.Problem") -> int:
        """Return the element count of the largest intermediate array of one chain for `problem`.

        It sets the batch size.
        """
        return self.length

    def select_chain_method(
        self, problem: "levyjax.Problem", default: "levyjax.mcmc.ChainMethod"
    ) -> "levyjax.mcmc.ChainMethod":
        """Choose how `levyjax.posterior` runs its chains.

        Args:
            problem: A problem with this prior. Its parameters are concrete.
            default: Chains of `build_kernel` that start from draws of the prior.

        Returns:
            `default`, or a copy of it with some fields replaced.
        """
        return default

    def build_conditional_kernel(
        self, problem: "levyjax.Problem", y: Float[Array, " m"], noisy: Float[Array, " d"], sigma: Scalar
    ) -> Kernel:
        """Build a kernel for x given both `y` and `noisy` = x + `sigma` · noise, for `samplers.Conditional`.

        The default calls `build_kernel` with the identity stacked under the operator of `problem`.

        Raises:
            ValueError: By default, if the noise of `problem` is not Gaussian.
        """
        return as_kernel(self.build_kernel(*problem.append_noisy_signal(y, noisy, sigma)))

    def build_denoising_kernel(self, problem: "levyjax.Problem", noisy: Float[Array, " d"]) -> Kernel:
        """Build the kernel of `GibbsOracle`, for a `problem` with the identity operator and Gaussian noise.

        The default calls `build_kernel`, with the flat signal `noisy` as the measurement.
        """
        return as_kernel(self.build_kernel(problem, noisy))

    def get_sweep_counts(self) -> SweepCounts:
        """Return the default chain lengths of `GibbsOracle`: unless overridden, a burn-in of 100 and 400 sweeps."""
        burn_in = jnp.array([_DEFAULT_BURN_IN] * 2)
        return SweepCounts(jnp.array([1.0, 10.0]), burn_in, jnp.array([_DEFAULT_SWEEP_COUNT] * 2), burn_in)

    def build_exact_denoiser(self, tolerance: float | None) -> ExactDenoiser:
        """Build the deterministic denoiser of `ExactOracle`.

        Args:
            tolerance: The target squared error of the mean relative to the posterior variance, or None for a default.

        Raises:
            NotImplementedError: Unless a subclass overrides this method.
        """
        raise NotImplementedError(
            f"ExactOracle requires build_exact_denoiser, which {type(self).__name__} does not implement. "
            "Implement it, or use GibbsOracle."
        )

    def flatten_signals[Signals: (Array, np.ndarray)](self, x: Signals, name: str = "x") -> Signals:
        """Reshape `x` from `(..., *event_shape)` to `(..., length)`. An error message refers to `x` as `name`.

        Raises:
            ValueError: If the shape of `x` does not end in `event_shape`.
        """
        batch_rank = x.ndim - len(self.event_shape)
        if batch_rank < 0 or x.shape[batch_rank:] != tuple(self.event_shape):
            expected = f"{self.length} entries along its last axis"
            if len(self.event_shape) != 1:
                expected = f"a shape that ends in the prior's event_shape {tuple(self.event_shape)}"
            hint = " Reshape flat signals with prior.unflatten_signals." if x.shape[-1:] == (self.length,) else ""
            raise ValueError(f"{name} must have {expected}, but has shape {x.shape}.{hint}")
        return x.reshape(*x.shape[:batch_rank], self.length)

    def unflatten_signals[Signals: (Array, np.ndarray)](self, x: Signals) -> Signals:
        """Reshape `x` from `(..., length)` to `(..., *event_shape)`."""
        return x.reshape((*x.shape[:-1], *self.event_shape))
