"""What a PyTorch sampling function receives: measurements, a denoiser and the forward model, all in its value range."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
import torch
from jaxtyping import Array, Float

from levyjax._validation import Scalar, check_instance
from levyjax.diffusion import Schedule
from levyjax.laws import Gauss
from levyjax.likelihoods import Additive
from levyjax.problem import Problem
from levyjax.torch.bridge import RowFunction, flatten_rows, to_torch
from levyjax.torch.denoiser import Denoiser
from levyjax.torch.operator import Operator
from levyjax.torch.value_map import ValueMap, resolve_value_map


class Task:
    """A batch of B measurements, for each of which a sampling function returns one draw.

    Signals, measurements and noise levels are in the units of `value_map`. Under a likelihood other than additive
    noise, `y` keeps the problem's units, and `log_likelihood` replaces `operator`, `noise_std` and `physics`.

    Attributes:
        y: The measurements, of shape (B, 1, 1, m), minus the center of the noise. Each is repeated for its draws.
        shape: (B, channels, height, width), the shape of the draws. That of 1-D signals is (B, 1, 1, d).
        device: The device of the tensors.
        denoiser: A `levyjax.torch.Denoiser`, whose calls are counted and traced.
        sigmas: The decreasing noise levels of the problem's schedule, for a sampler that has none of its own.
            The first is raised to cover the largest measurement and the offset of `value_map`.
        value_map: The map from the prior's signals to the tensors.
    """

    def __init__(
        self, problem: Problem, y: Float[Array, "batch m"], denoiser: Denoiser, schedule: Schedule, device: torch.device
    ) -> None:
        self.denoiser, self.value_map, self.device = denoiser, denoiser.value_map, device
        self._problem, self._operator, self._unmapped_y = problem, Operator(problem), to_torch(y, device)
        self.shape = (len(y), *self._operator.signal_shape)
        self.sigmas = self.value_map.scale * to_torch(schedule.sigmas, device).flip(0)
        if isinstance(problem.likelihood, Additive):
            offsets = problem.operator(jnp.full(problem.prior.length, self.value_map.offset, y.dtype))
            y = self.value_map.scale * (y - _approximate_noise(problem).loc) + offsets[None]
        self.y = to_torch(y, device).reshape(len(y), *self._operator.measurement_shape)

    @property
    def operator(self) -> Operator:
        """The `levyjax.torch.Operator` A, for which y = Ax + noise."""
        _approximate_noise(self._problem)
        return self._operator

    @functools.cached_property
    def noise_std(self) -> float:
        """The standard deviation of the noise, or of its Gaussian approximation."""
        return self.value_map.scale * float(_approximate_noise(self._problem).scale)

    @functools.cached_property
    def physics(self) -> Any:
        """`build_physics` for this problem: a `deepinv.physics.LinearPhysics`."""
        return build_physics(self._problem, self.value_map).to(self.device)

    @functools.cached_property
    def decomposable_physics(self) -> Any:
        """The same model as a dense `deepinv.physics.DecomposablePhysics`, which deepinv's DDRM needs."""
        return build_physics(self._problem, self.value_map, decomposable=True).to(self.device)

    def log_likelihood(self, x: Any) -> torch.Tensor:
        """Return the exact log p(y | x), of shape (B,), for the B signals `x`. It is differentiable."""
        rows = self.value_map.invert(flatten_rows("x", x, self._problem.prior.length))
        if len(rows) != len(self.y):
            raise ValueError(f"x must have {len(self.y)} signals, one for each row of y, but has {len(rows)}.")
        return RowFunction(_compute_log_likelihood, self._problem)(rows, self._unmapped_y.to(rows.dtype))


def build_physics(problem: Problem, value_map: ValueMap | None = None, *, decomposable: bool = False) -> Any:
    """Return a problem's operator and noise as a `deepinv.physics.LinearPhysics` with `GaussianNoise`.

    Args:
        problem: A problem with additive noise. Noise that is not Gaussian is replaced by its Gaussian approximation,
            and its center is omitted.
        value_map: The map from the prior's signals to the tensors, which scales the noise. None is the identity.
        decomposable: Whether to return a dense `DecomposablePhysics`, of at most 4,096 rows and columns.

    Returns:
        A physics that maps signals of shape (B, channels, height, width) to measurements of shape (B, 1, 1, m).

    Raises:
        TypeError: If the likelihood is not additive noise.
        ModuleNotFoundError: If deepinv is not installed.
    """
    from levyjax.torch import physics  # deepinv is optional.

    noise = _approximate_noise(check_instance("problem", problem, Problem))
    build = physics.build_decomposable_physics if decomposable else physics.LinearPhysics
    return build(Operator(problem), resolve_value_map(value_map).scale * float(np.asarray(noise.scale)))


def _approximate_noise(problem: Problem) -> Gauss:
    if not isinstance(problem.likelihood, Additive):
        raise TypeError(
            f"operator, noise_std and physics need additive noise, but the likelihood is "
            f"{type(problem.likelihood).__name__}. Guide the sampler with task.log_likelihood."
        )
    return problem.likelihood.approximate_noise()


def _compute_log_likelihood(problem: Problem, x: Float[Array, " d"], y: Float[Array, " m"]) -> Scalar:
    return problem.likelihood.log_prob(y, problem.operator(x))
