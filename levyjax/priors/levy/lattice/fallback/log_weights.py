"""Non-negative lattice weights of a jump law, in logs.

A weight is the spacing times the density, except at the three nodes nearest an unresolved peak, whose weights restore
the law's mass, mean and variance (the *core*). The error is O(spacing²), and negligible if the peaks are resolved.
"""

import abc
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from levyjax._validation import Scalar
from levyjax.laws import BernoulliLaplace, Laplace, Law
from levyjax.priors.levy.lattice.quadrature import PEAK_RADIUS
from levyjax.priors.levy.lattice.weights import WeightTable

LOG_ZERO = -1e30  # Finite, so that a difference of two such values is not NaN.
_RESOLVED_STD = 0.9  # In cells. The density at the nodes of a wider Gaussian has its mass to 2e-7.
_EXPANSION_MIN_NATS = 1e3  # The rounding error of a log density of smaller magnitude is negligible.
_EXPANSION_MIN_DISTANCE = 16  # From every peak, in multiples of the largest step.


class LogWeights(eqx.Module):
    """The weights of the jumps `center + steps`, in cells from the origin, for steps of magnitude up to `extent`.

    Far into a light tail, rounding the log density would erase its variation over the steps. There `compute_logs`
    expands it about `center`, and omits the constant that `compute_offset` returns.
    """

    @abc.abstractmethod
    def compute_logs(self, center: Scalar, extent: Scalar, steps: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """Return the log weights of the jumps `center + steps`, minus `compute_offset(center, extent)`."""

    @abc.abstractmethod
    def compute_offset(self, center: Scalar, extent: Scalar) -> Scalar:
        """Return the log weight at `center` if `compute_logs` uses the expansion, and otherwise zero."""

    def adapt_to_gradient(self, gradient: Scalar) -> "LogWeights":
        """Return weights of the same law that are more accurate for a log likelihood of `gradient` nats per cell."""
        return self


def build_log_weights(table: WeightTable, spacing_index: Int[Array, ""], spacing: Scalar) -> LogWeights:
    """Return the weights at `spacing`, whose index in `table.spacings` is `spacing_index` and may be out of range."""
    if type(table.law) is Laplace or type(table.law) is BernoulliLaplace:  # A subclass may change the density.
        return _LaplaceWeights(table.law, table.origin, spacing, jnp.zeros(3, spacing.dtype))
    if table.law.latent_weights is None:
        return _SinglePeakWeights(table.law, table.origin, spacing, _compute_core(table, spacing_index, spacing))
    return _MixtureWeights(table, spacing)


def supports_spacing(table: WeightTable, spacing: Scalar) -> Bool[Array, ""]:
    """Return False if the law has a secondary peak narrower than `spacing`, and does not list its components."""
    law, peaks = table.law, table.peaks
    if law.latent_weights is not None or law.log_concave:
        return jnp.array(True)
    secondary_widths = jnp.where(peaks.locs == table.origin, jnp.inf, peaks.widths)
    return spacing * _RESOLVED_STD <= jnp.minimum(secondary_widths.min(), peaks.unlisted_width)


class _SinglePeakWeights(LogWeights):
    law: Law
    origin: Scalar
    spacing: Scalar
    core: Float[Array, " 3"]

    def compute_logs(self, center: Scalar, extent: Scalar, steps: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        logs = _insert_core(self.core, center + steps, self._compute_pointwise_logs(center + steps))
        # The midpoint rule is exact for exponential and Gaussian tails.
        _, differences = jax.jvp(self._compute_pointwise_logs, (center + steps / 2,), (steps,))
        return jnp.maximum(jnp.where(self.compute_offset(center, extent) == 0, logs, differences), LOG_ZERO)

    def compute_offset(self, center: Scalar, extent: Scalar) -> Scalar:
        log_weight = self._compute_pointwise_logs(center)
        has_smooth_tails = self.law.scale_mixture or self.law.log_concave
        distant = (jnp.abs(center) > _EXPANSION_MIN_DISTANCE * extent) & (log_weight < -_EXPANSION_MIN_NATS)
        return jnp.where(has_smooth_tails & distant, log_weight, 0)

    def _compute_pointwise_logs(self, cells: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return jnp.log(self.spacing) + self.law.log_prob(self.origin + self.spacing * cells)


class _LaplaceWeights(_SinglePeakWeights):
    """`adapt_to_gradient` sets `core` from the moments of the exponentially tilted law, which have a closed form.

    The spacing can then exceed the law's scale even where the likelihood is as steep as the tails.
    """

    law: Laplace

    def adapt_to_gradient(self, gradient: Scalar) -> LogWeights:
        rate = self.spacing / self.law.scale
        gradient, nodes = jnp.clip(gradient, -rate, rate), jnp.array([-1, 0, 1], gradient.dtype)
        side_moments = (1 - self.law.atom) * rate / 2 * _compute_exponential_core_moments(rate - gradient * nodes[::2])
        core = _match_moments(
            side_moments[0].sum() + self.law.atom, side_moments[1, 1] - side_moments[1, 0], side_moments[2].sum()
        )
        return _LaplaceWeights(self.law, self.origin, self.spacing, core - gradient * nodes)


class _MixtureWeights(LogWeights):
    """Each component is discretized separately. An atom is a component of negligible width. Lengths are in cells."""

    log_peaks: Float[Array, " components"]
    nearest_nodes: Float[Array, " components"]
    phases: Float[Array, " components"]
    stds: Float[Array, " components"]
    cores: Float[Array, "components 3"]

    def __init__(self, table: WeightTable, spacing: Scalar) -> None:
        law, probabilities = table.law, jnp.asarray(table.law.latent_weights, spacing.dtype)
        latents = jnp.arange(len(probabilities))
        locs, variances = (jnp.broadcast_to(moment, latents.shape) for moment in law.moments(latents))
        stds = jnp.sqrt(variances) / spacing
        if law.has_atom:
            probabilities = jnp.append(probabilities * (1 - law.atom), law.atom)
            locs, stds = jnp.append(locs, 0), jnp.append(stds, 1e-9)
        means = ((locs - table.origin) / spacing).astype(spacing.dtype)
        self.stds, self.nearest_nodes = stds.astype(spacing.dtype), jnp.round(means)
        self.phases = means - self.nearest_nodes
        self.log_peaks = jnp.log(probabilities) - jnp.log(self.stds * math.sqrt(2 * math.pi))
        self.cores = jnp.log(probabilities)[:, None] + jax.vmap(_compute_gaussian_core)(self.phases, self.stds)

    def compute_logs(self, center: Scalar, extent: Scalar, steps: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        offset = self.compute_offset(center, extent)

        def evaluate_component(log_peak: Scalar, nearest: Scalar, phase: Scalar, std: Scalar, core: Array) -> Array:
            nodes, z, z_steps = center - nearest + steps, (center - nearest - phase) / std, steps / std
            logs = _insert_core(core, nodes, log_peak - ((nodes - phase) / std) ** 2 / 2)
            return jnp.where(offset == 0, logs, (log_peak - z**2 / 2 - offset) - z_steps * (z + z_steps / 2))

        logs = jax.vmap(evaluate_component)(self.log_peaks, self.nearest_nodes, self.phases, self.stds, self.cores)
        return jax.nn.logsumexp(jnp.maximum(logs, LOG_ZERO), axis=0)

    def compute_offset(self, center: Scalar, extent: Scalar) -> Scalar:
        distances = center - self.nearest_nodes - self.phases
        log_weight = (self.log_peaks - (distances / self.stds) ** 2 / 2).max()
        distant = (jnp.abs(distances).min() > _EXPANSION_MIN_DISTANCE * extent) & (log_weight < -_EXPANSION_MIN_NATS)
        return jnp.where(distant, log_weight, 0)


def _compute_core(table: WeightTable, spacing_index: Int[Array, ""], spacing: Scalar) -> Float[Array, " 3"]:
    """Return the log weights of the nodes −1, 0 and 1, from the moments of the first peak's quadrature weights."""
    law, nodes = table.law, jnp.arange(-PEAK_RADIUS, PEAK_RADIUS + 1, dtype=spacing.dtype)
    # Evaluated next to the origin, because at an atom `log_prob` returns a mass.
    pointwise = spacing * jnp.exp(law.log_prob(table.origin + spacing * jnp.where(nodes == 0, 2.0**-20, nodes)))
    tails = jnp.where(jnp.abs(nodes) > 1, pointwise, 0)
    weights = table.peak_weights[jnp.clip(spacing_index, 0, len(table.spacings) - 1), 0, 0]
    weights = jnp.where(spacing_index < len(table.spacings), weights, jnp.where(nodes == 0, 1, pointwise))
    resolved = (spacing_index < 0) | (weights == 0).all()
    weights = jnp.where(resolved, pointwise + jnp.where(nodes == 0, law.atom, 0), weights)
    return _match_moments(*(((weights - tails) * nodes**power).sum() for power in range(3)))


def _compute_exponential_core_moments(rates: Float[Array, " n"]) -> Float[Array, "3 n"]:
    """Return the integral of uʳ exp(−rate · u) over u > 0 minus its sum over u = 2, 3, …, for r = 0, 1 and 2."""
    large, small = jnp.maximum(rates, 1), jnp.minimum(rates, 1)
    total = 1 / jnp.expm1(large)  # Of exp(−rate · u) over u = 1, 2, …
    closed_forms = (
        1 / large - total,
        large**-2 - total * (1 + total),
        2 * large**-3 - total * (1 + total) * (1 + 2 * total),
    )
    # These cancel at small rates, where the Taylor series of the first and its derivatives replace them.
    series = np.polynomial.Polynomial([1 / 2, -1 / 12, 0, 1 / 720, 0, -1 / 30240, 0, 1 / 1209600, 0, -1 / 47900160])
    expansions = [
        sum(
            float(coefficient) * small**order
            for order, coefficient in enumerate((-1) ** power * series.deriv(power).coef)
        )
        for power in range(3)
    ]
    return jnp.where(rates[None] < 1, jnp.stack(expansions), jnp.stack(closed_forms)) + jnp.exp(-rates)[None]


def _compute_gaussian_core(mean: Scalar, std: Scalar) -> Float[Array, " 3"]:
    """Return the log weights of the nodes −1, 0 and 1 for a Gaussian whose `mean` is within half a cell of node 0."""
    nodes = jnp.asarray(np.arange(-7, 8), mean.dtype)
    logs = jax.scipy.stats.norm.logpdf(nodes, mean, std)
    tails = jnp.where(jnp.abs(nodes) > 1, jnp.exp(logs), 0)
    moments = (jnp.ones_like(mean), mean, mean**2 + std**2)
    core = _match_moments(*(moment - (tails * nodes**power).sum() for power, moment in enumerate(moments)))
    return jnp.where(std < _RESOLVED_STD, core, logs[6:9])


def _match_moments(mass: Scalar, first_moment: Scalar, second_moment: Scalar) -> Float[Array, " 3"]:
    """Return log weights of the nodes −1, 0 and 1. `second_moment` is clipped to keep the weights non-negative."""
    second_moment = jnp.clip(second_moment, jnp.abs(first_moment), mass)
    core = jnp.stack([(second_moment - first_moment) / 2, mass - second_moment, (second_moment + first_moment) / 2])
    return jnp.maximum(jnp.log(jnp.maximum(core, 0)), LOG_ZERO)


def _insert_core(
    core: Float[Array, " 3"], nodes: Float[Array, "*shape"], logs: Float[Array, "*shape"]
) -> Float[Array, "*shape"]:
    return jnp.where(jnp.abs(nodes) > 1, logs, jnp.where(nodes == 0, core[1], jnp.where(nodes < 0, core[0], core[2])))
