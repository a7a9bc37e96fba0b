"""The split Gibbs sampler that DPnP and PnP-DM share."""

import equinox as eqx
import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from levyjax._validation import Scalar, check_instance
from levyjax.diffusion import Denoiser, Schedule
from levyjax.samplers.parameters import split_budget
from levyjax.samplers.steps.denoising_draw import sample_by_diffusion
from levyjax.samplers.steps.langevin import ProximalSampler

DEFAULT_DRAW_STEP_COUNT = 35  # With 100 rounds, about the total of PnP-DM's authors.


def run_split_gibbs(
    key: PRNGKeyArray,
    denoiser: Denoiser,
    sample_proximal: ProximalSampler,
    initial: Float[Array, " d"],
    couplings: Float[Array, " rounds"],
    schedule: Schedule,
    draw_steps: int | None,
) -> Float[Array, " d"]:
    """For each coupling ρ, draw z ∝ p(y | z) N(z; x, ρ²I), and then x from the denoising posterior of z at σ = ρ.

    x is drawn by a reverse diffusion of `draw_steps` calls, or if that is None, by `Denoiser.draw`.
    """

    def run_round(x: Float[Array, " d"], inputs: tuple[PRNGKeyArray, Scalar]) -> tuple[Float[Array, " d"], None]:
        key, coupling = inputs
        x_key, y_key, draw_key = jax.random.split(key, 3)
        noisy = sample_proximal(x_key, y_key, x, coupling)
        if draw_steps is None:
            return denoiser.draw(draw_key, noisy, coupling, schedule), None
        return sample_by_diffusion(draw_key, denoiser, noisy, coupling, schedule, draw_steps), None

    return jax.lax.scan(run_round, initial, (jax.random.split(key, len(couplings)), couplings))[0]


def divide_into_rounds(budget: int, draw_steps: int | None, exact_draws: bool) -> tuple[int, int | None]:
    """Return the number of rounds in `budget`, and the `draw_steps` of each, which is None for `exact_draws`."""
    if exact_draws:
        return budget, None
    draw_steps = draw_steps or split_budget(budget, DEFAULT_DRAW_STEP_COUNT)
    return max(budget // draw_steps, 1), draw_steps


def check_exact_draws(name: str, exact_draws: bool | None, draw_steps: int | None) -> bool | None:
    """Return `exact_draws`, or raise if it is not a boolean or None, or if it is True and `draw_steps` is given."""
    if exact_draws is not None and check_instance(f"{name} exact_draws", exact_draws, bool) and draw_steps:
        raise ValueError(f"{name} draw_steps={draw_steps} has no effect with exact_draws=True. Pass only one of them.")
    return exact_draws


@eqx.filter_jit
def count_denoiser_calls(
    denoiser: Denoiser | None, sigmas: Float[Array, " rounds"], schedule: Schedule
) -> Int[Array, ""]:
    """Return the total number of denoiser calls in one `Denoiser.draw` at each of `sigmas`."""
    count_calls = check_instance("denoiser", denoiser, Denoiser).calls_per_draw
    return jax.vmap(lambda sigma: count_calls(sigma, schedule))(sigmas).sum()
