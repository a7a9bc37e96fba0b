"""Measurements that lose their sign: phase retrieval for real signals."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from levyjax._validation import Scalar, ScalarInput, as_scalar
from levyjax.laws import Law, check_continuous_law
from levyjax.likelihoods.additive import gaussian_stand_in
from levyjax.likelihoods.distortion import Distortion


class Magnitude(Distortion):
    """y = |Ax − center| + n, where the entries of n are independent draws of `noise`.

    Args:
        noise: A law with a density.
        center: The level about which the sign is lost. At 0, a symmetric prior has a posterior mean of 0.

    Raises:
        TypeError: If `noise` is not a `Law`.
        ValueError: If `noise` has an atom, or `center` is not a finite scalar.
    """

    noise: Law
    center: Scalar

    def __init__(self, noise: Law, center: ScalarInput = 0.0) -> None:
        self.noise = check_continuous_law("noise", noise)
        self.center = as_scalar("Magnitude center", center)

    @property
    def has_light_tails(self) -> bool:
        """Whether `noise` is log-concave."""
        return self.noise.log_concave

    def distort_output(self, ax: Float[Array, "*batch m"]) -> Float[Array, "*batch m"]:
        """Return |`ax` − `center`|."""
        return jnp.abs(ax - self.center)

    def locate_modes(self, y: Float[Array, " m"]) -> Float[Array, "m k"]:
        """Return `center` minus and plus `y`, after subtracting the median of `noise`."""
        distances = y - gaussian_stand_in(self.noise).loc
        return self.center + jnp.stack([-distances, distances], 1)
