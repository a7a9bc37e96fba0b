"""The draw of z ∝ p(y | z) N(z; x, ρ²I) that DPnP, PnP-DM and DAPS share."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._arrays import tree_where
from levyjax._validation import Scalar
from levyjax.likelihoods.data_term import NonlinearDataTerm
from levyjax.likelihoods.linear_gaussian import LinearGaussian
from levyjax.ops.random_streams import create_stream


class ProximalSampler(eqx.Module):
    """Draws exactly under a linear Gaussian model, and otherwise by Langevin dynamics from x.

    Attributes:
        data_term: The likelihood of one measurement.
        step_count: The number of Langevin steps.
        step_size: Their size, in units of the reciprocal of the target's largest curvature.
        is_adjusted: Whether steps integrate the Gaussian factor exactly and are Metropolis-adjusted, as in DPnP.
        likelihood_power: The exponent of the likelihood in the target of Langevin steps.
    """

    data_term: LinearGaussian | NonlinearDataTerm
    step_count: int = eqx.field(static=True)
    step_size: Scalar
    is_adjusted: bool = eqx.field(static=True, default=False)
    likelihood_power: Scalar | float = 1.0

    def __call__(
        self, x_key: PRNGKeyArray, y_key: PRNGKeyArray, prior_mean: Float[Array, " d"], prior_std: Scalar
    ) -> Float[Array, " d"]:
        """Draw z under the prior N(`prior_mean`, `prior_std`² I)."""
        data_term = self.data_term
        if isinstance(data_term, LinearGaussian):
            return data_term.sample_posterior(x_key, y_key, prior_mean, prior_std)
        curvature = self.likelihood_power * data_term.estimate_curvature(prior_mean) / data_term.noise_scale**2
        relative_step = self.step_size / (1 + curvature * prior_std**2)  # The step size over `prior_std`².
        contraction = -jnp.expm1(-relative_step) if self.is_adjusted else relative_step
        noise_std = prior_std * jnp.sqrt(-jnp.expm1(-2 * relative_step) if self.is_adjusted else 2 * relative_step)

        def evaluate_point(z: Float[Array, " d"]) -> tuple[Float[Array, " d"], Float[Array, " d"], Scalar]:
            """Return `z`, the drift of a step from it, and the log density of the target."""
            log_likelihood, gradient = jax.value_and_grad(lambda z: self.likelihood_power * data_term.log_prob(z))(z)
            drift = contraction * (prior_mean - z + prior_std**2 * gradient)
            return z, drift, log_likelihood - jnp.sum(((z - prior_mean) / prior_std) ** 2) / 2

        def take_step(point: tuple, key: PRNGKeyArray) -> tuple[tuple, None]:
            (z, drift, log_density), (noise_key, accept_key) = point, jax.random.split(key)
            noise = jax.random.normal(noise_key, z.shape, z.dtype)
            proposal = evaluate_point(z + drift + noise_std * noise)
            if not self.is_adjusted:
                return proposal, None
            reverse_noise = noise + (drift + proposal[1]) / noise_std
            log_ratio = proposal[2] - log_density + jnp.sum(noise**2 - reverse_noise**2) / 2
            return tree_where(-jax.random.exponential(accept_key, (), z.dtype) < log_ratio, proposal, point), None

        keys = jax.random.split(create_stream(x_key), self.step_count)
        return jax.lax.scan(take_step, evaluate_point(prior_mean), keys)[0][0]

    def sample_langevin(
        self, key: PRNGKeyArray, prior_mean: Float[Array, " d"], prior_std: Scalar
    ) -> Float[Array, " d"]:
        """Draw the result of the unadjusted Langevin steps from `prior_mean`, under any likelihood.

        Under a linear Gaussian model each singular direction is an autoregression, whose last state is drawn directly.
        """
        data_term = self.data_term
        if not isinstance(data_term, LinearGaussian):
            return self(key, key, prior_mean, prior_std)
        svd, noise = data_term.svd, jax.random.normal(key, prior_mean.shape, prior_mean.dtype)
        # Curvatures and the step size are in units of the prior's.
        curvatures = self.likelihood_power * (prior_std / data_term.direction_stds) ** 2
        step_size = self.step_size / (1 + curvatures.max(initial=0))
        contractions = step_size * (1 + curvatures)

        def compute_std(contraction: Float[Array, "*k"]) -> Float[Array, "*k"]:
            return prior_std * jnp.sqrt(2 * step_size * _sum_powers(contraction * (2 - contraction), self.step_count))

        gains = step_size * curvatures * _sum_powers(contractions, self.step_count)
        null_space_std = compute_std(step_size)
        noise_correction = (compute_std(contractions) - null_space_std) * svd.project_signal(noise)
        correction = gains * data_term.compute_signal_residual(prior_mean) + noise_correction
        return prior_mean + null_space_std * noise + svd.reconstruct_signal(correction)


def _sum_powers(contraction: Float[Array, "*k"], count: int) -> Float[Array, "*k"]:
    """Return the sum of (1 − contraction)ⁱ for i below `count`, accurately also for a contraction near 0."""
    is_small = jnp.abs(contraction) < 0.5
    small = -jnp.expm1(count * jnp.log1p(-jnp.where(is_small, contraction, 0)))
    numerator = jnp.where(is_small, small, 1 - (1 - contraction) ** count)
    return jnp.where(contraction == 0, count, numerator / jnp.where(contraction == 0, 1, contraction))
