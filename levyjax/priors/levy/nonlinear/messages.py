"""Forward-backward sums over a few nodes for each sample, for a jump law without an atom."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import Scalar
from levyjax.laws import Law
from levyjax.priors.levy.model import LevyModel
from levyjax.priors.levy.nonlinear.target import LOG_ZERO


class Nodes(NamedTuple):
    """Values of a sample. A node with a positive radius stands for a cell that is too wide to resolve the jump law."""

    values: Float[Array, "..."]
    radii: Float[Array, "..."] | None = None

    def select_entries(self, index: object) -> "Nodes":
        """Apply the NumPy index `index` to each field."""
        return jax.tree.map(lambda field: field[index], self)


def build_cell_nodes(values: Float[Array, "*shape"], widths: Float[Array, "*shape"], scale: Scalar) -> Nodes:
    """Return nodes for cells of `widths`, under a jump law of `scale`."""
    return Nodes(values, jnp.where(widths > 2 * scale, widths / 2, 0))


def compute_log_transitions(law: Law, sources: Nodes, destinations: Nodes) -> Float[Array, "..."]:
    """Return the log density of the jumps from `sources` to `destinations`, which are broadcast. It omits any atom.

    Within the radius of either node the density is uniform, so that a wide cell neither gains nor loses mass.
    """
    jumps = destinations.values - sources.values
    nonzero_jumps = jnp.where(jumps == 0, jnp.finfo(jumps.dtype).tiny ** 0.5, jumps) if law.has_atom else jumps
    log_densities = jnp.maximum(law.log_prob(nonzero_jumps), LOG_ZERO)
    if sources.radii is None or destinations.radii is None:
        return log_densities
    uniform = jnp.minimum(*(jnp.log((1 - law.atom) / (2 * radii)) for radii in (sources.radii, destinations.radii)))
    return jnp.where(jnp.abs(jumps) < jnp.maximum(sources.radii, destinations.radii), uniform, log_densities)


def compute_log_excesses(law: Law, nodes: Nodes, widths: Float[Array, "d k"]) -> Float[Array, "d k"]:
    """Return the log of each node's total transition probability to the next cells, where that exceeds 1.

    Where the likelihood is flat, this quadrature error would compound over the sites.
    """

    def sum_transitions(site: tuple) -> Float[Array, " k"]:
        sources, destinations = site[0].select_entries(None), site[1].select_entries((slice(None), None))
        return jnp.sum(jnp.exp(compute_log_transitions(law, sources, destinations)) * site[2][:, None], 0)

    sites = nodes.select_entries(slice(-1)), nodes.select_entries(slice(1, None)), widths[1:]
    return jnp.pad(jnp.log(jnp.maximum(jax.lax.map(sum_transitions, sites), 1)), ((0, 1), (0, 0)))


class Smoothing(NamedTuple):
    """The marginal probability of each node, and the log weight of all later sites given it."""

    probabilities: Float[Array, "d k"]
    log_messages: Float[Array, "d k"]


def run_forward_backward(prior: LevyModel, nodes: Nodes, log_weights: Float[Array, "d k"]) -> Smoothing:
    """Sum over all paths through `nodes`, which have `log_weights` in addition to the prior."""

    # Both passes reduce over the leading axis, which a CPU vectorizes.
    column, row = (slice(None), None), (None, slice(None))

    def pass_backward(later: Float[Array, " k"], site: tuple) -> tuple:
        sources, destinations, site_log_weights = site
        terms = compute_log_transitions(
            prior.increment, sources.select_entries(row), destinations.select_entries(column)
        )
        terms += later[:, None]
        maxima = terms.max(0)
        log_totals = maxima + jnp.log(jnp.exp(terms - maxima[None]).sum(0))
        message = site_log_weights + log_totals
        return message - message.max(), (later, log_totals)

    def pass_forward(probabilities: Float[Array, " k"], site: tuple) -> tuple:
        sources, destinations, (later, log_totals) = site
        terms = compute_log_transitions(
            prior.increment, sources.select_entries(column), destinations.select_entries(row)
        )
        transitions = jnp.exp(jnp.minimum(terms + later[None] - log_totals[:, None], 0))
        probabilities = jnp.sum(probabilities[:, None] * transitions, 0)
        return (probabilities / probabilities.sum(),) * 2

    pairs, first = (nodes.select_entries(slice(-1)), nodes.select_entries(slice(1, None))), nodes.select_entries(0)
    messages: tuple
    message, messages = jax.lax.scan(pass_backward, log_weights[-1], (*pairs, log_weights[:-1]), reverse=True)
    start = jax.nn.softmax(
        message + compute_log_transitions(prior.laws[-1], Nodes(jnp.zeros_like(first.values)), first)
    )
    rest: Array = jax.lax.scan(pass_forward, start, (*pairs, messages))[1]
    return Smoothing(jnp.vstack([start, rest]), jnp.pad(messages[1], ((0, 1), (0, 0))))


def draw_path(
    key: PRNGKeyArray, law: Law, values: Float[Array, "d k"], smoothing: Smoothing, last_weights: Float[Array, " k"]
) -> Float[Array, " d"]:
    """Draw a signal from its last sample backwards, with each path's probability multiplied by its `last_weights`."""
    scores = (
        jnp.log(smoothing.probabilities) - smoothing.log_messages + jax.random.gumbel(key, values.shape, values.dtype)
    )

    def draw_previous(later: Scalar, site: tuple) -> tuple[Scalar, Scalar]:
        sources, site_scores = site
        return (sources[jnp.argmax(site_scores + compute_log_transitions(law, Nodes(sources), Nodes(later)))],) * 2

    last = values[-1, jnp.argmax(scores[-1] + jnp.log(last_weights))]
    return jnp.append(jax.lax.scan(draw_previous, last, (values[:-1], scores[:-1]), reverse=True)[1], last)
