"""Every public call. Each entry prepares its arguments untimed, and returns the function to time."""

import copy
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

import levyjax as lj
from benchmarks.interfaces.problems import BATCH, LAWS, LONG, OPERATORS, ROOT, SINGLE, SIZES, STEPS, Size
from levyjax import metrics
from levyjax.denoisers import learned
from levyjax.evaluate import find_truth, noise_level, simulate_signals
from levyjax.operators.image import build_gaussian_blur

_WEIGHTS_PATH = ROOT / "levyjax/pipeline/datasets/data/leaderboard-1/network-student1.npz"
_SIGMA, _TIME, _SCORED_DRAWS = 1.0, 0.25, 20
_LIKELIHOODS = {
    "Clipped": lambda: lj.likelihoods.Clipped(lj.Gauss(0.3), -2.0, 3.0),
    "Magnitude": lambda: lj.likelihoods.Magnitude(lj.Gauss(0.3), 1.0),
    "Poisson": lambda: lj.likelihoods.Poisson(5.0),
    "Quantized": lambda: lj.likelihoods.Quantized(lj.Gauss(0.3), 2.0),
}


class CaseInputs(NamedTuple):
    """The inputs from which a case builds its arguments."""

    key: jax.Array
    problem: lj.Problem
    x: np.ndarray
    y: np.ndarray
    schedule: lj.Schedule
    directory: Path

    @property
    def prior(self) -> lj.LevyProcess:
        return self.problem.prior


class Call(NamedTuple):
    prepare: Callable[..., Callable[[], Any]]
    laws: tuple[str, ...] = LAWS
    operators: tuple[str, ...] = OPERATORS
    sizes: tuple[Size, ...] = SIZES
    max_signals: int | None = None  # The maximum number of signals to time per core. The total time is extrapolated.
    steps: int | None = None  # If set, `prepare` also takes a number of steps, and the time is projected to this many.


build_law_call, build_operator_call = partial(Call, operators=()), partial(Call, laws=())
build_standalone_call = partial(Call, laws=(), operators=())


def _load_network(prior: lj.LevyProcess) -> lj.Denoiser:
    """Return the bundled network at the prior's length. The values of its weights do not affect the cost."""
    denoiser = copy.copy(learned.load_weights(_WEIGHTS_PATH))
    object.__setattr__(denoiser, "length", prior.length)
    return denoiser


def _add_noise(inputs: CaseInputs) -> np.ndarray:
    return inputs.x + _SIGMA * np.random.default_rng(0).standard_normal(inputs.x.shape, np.float32)


def _prepare_batched(function: Callable, inputs: CaseInputs, shared: Any, rows: np.ndarray) -> Callable:
    """Return a call of `function(shared, key, row)` under `jit` and `vmap`."""
    batched = eqx.filter_jit(eqx.filter_vmap(function, in_axes=(None, 0, 0)))
    return partial(batched, shared, jax.random.split(inputs.key, len(rows)), rows)


def _run_chain(problem: lj.Problem, key: jax.Array, y: jax.Array) -> jax.Array:
    kernel, keys = lj.gibbs.kernel(problem, y), jax.random.split(key, STEPS + 1)
    start = kernel.init(problem.operator.adjoint(y), keys[0])
    return jax.lax.scan(lambda state, key: (kernel.step(key, state)[0], None), start, keys[1:])[0].position


def _compute_vjp(denoiser: lj.Denoiser, key: jax.Array, noisy: jax.Array) -> jax.Array:
    mean, vjp = jax.vjp(lambda noisy: denoiser(key, noisy, _SIGMA), noisy)
    return vjp(noisy - mean)[0]


def _apply_proximal(operator: lj.Operator, key: jax.Array, x: jax.Array) -> jax.Array:
    return lj.samplers.Proximal(operator, x.dtype)(x, operator(x / 2), 1.0)


def _run_reverse_diffusion(schedule: lj.Schedule, key: jax.Array, x: jax.Array) -> jax.Array:
    return lj.samplers.reverse_diffusion(key, lambda x_t, step: step.ancestral(x_t, x), len(x), schedule)


def _simulate_scoring_inputs(inputs: CaseInputs) -> tuple[metrics.Truth, np.ndarray]:
    """Return a gold standard and samples, both from a white Gaussian posterior."""
    rng, (signal_count, length) = np.random.default_rng(1), inputs.x.shape
    mean = _add_noise(inputs)
    reference_samples, samples = (
        mean[:, None] + rng.standard_normal((signal_count, n, length), np.float32) for n in (200, _SCORED_DRAWS)
    )
    truth = metrics.Truth(inputs.x, inputs.y, mean, np.ones_like(mean), reference_samples, np.ones(signal_count, bool))
    return truth, samples


def _prepare_quantile(inputs: CaseInputs) -> Callable:
    truth, _ = _simulate_scoring_inputs(inputs)
    return partial(lj.Posterior(None, None, truth.samples, *[None] * 4).quantile, [0.05, 0.95])


def _prepare_load(inputs: CaseInputs) -> Callable:
    learned.train(inputs.key, inputs.prior, steps=1, folder=inputs.directory)
    return partial(learned.load, inputs.directory)


def _prepare_sample(sampler: type, denoiser: Callable, inputs: CaseInputs) -> Callable:
    return partial(
        lj.sample, inputs.key, sampler(), denoiser(inputs.prior), inputs.problem, inputs.y, 1, schedule=inputs.schedule
    )


def _prepare_estimate(estimator_class: type, inputs: CaseInputs) -> Callable:
    return partial(lj.estimate, estimator_class(), inputs.problem, inputs.y)


def _prepare_evaluate(inputs: CaseInputs) -> Callable:
    arguments = lj.samplers.DiffPIR(), lj.GibbsOracle(inputs.prior), inputs.problem
    return partial(lj.evaluate, inputs.key, *arguments, len(inputs.x), 1, schedule=inputs.schedule)


def _prepare_trace(inputs: CaseInputs) -> Callable:
    arguments = lj.samplers.DiffPIR(), lj.GibbsOracle(inputs.prior), inputs.problem, inputs.y
    return partial(lj.trace_sampler, inputs.key, *arguments, 8, schedule=inputs.schedule)


def _prepare_conditional_denoising(inputs: CaseInputs) -> Callable:
    return partial(
        lj.denoise, inputs.key, lj.ConditionalOracle(inputs.problem, inputs.y[0]), _add_noise(inputs), _SIGMA
    )


def _prepare_tune(inputs: CaseInputs) -> Callable:
    space = {"rho": {"low": 1e-3, "high": 10, "points": 8}}
    arguments = lj.samplers.DiffPIR, space, lj.GibbsOracle(inputs.prior), inputs.problem
    return partial(lj.tune, inputs.key, *arguments, len(inputs.x), 1, schedule=inputs.schedule)


def _build_images(inputs: CaseInputs) -> np.ndarray:
    """Return the signals as square images. Both lengths of the cases are squares."""
    side = math.isqrt(inputs.prior.length)
    return inputs.x.reshape(-1, side, side)


def _build_image_prior(inputs: CaseInputs) -> lj.WaveletTree:
    return lj.WaveletTree.from_preset("photo", _build_images(inputs).shape[1:])


def _prepare_image_metric(compute: Callable, inputs: CaseInputs) -> Callable:
    images = _build_images(inputs)
    return partial(compute, images, _add_noise(inputs).reshape(images.shape)[:, None].repeat(_SCORED_DRAWS, 1))


def _prepare_image_denoising(build: Callable, inputs: CaseInputs) -> Callable:
    return partial(lj.denoise, inputs.key, build(_build_image_prior(inputs)), _build_images(inputs), _SIGMA)


def _prepare_posterior(problem: lj.Problem, inputs: CaseInputs, **options: float) -> Callable:
    _, y = problem.simulate(jax.random.key(0), (len(inputs.x),))
    return partial(lj.posterior, inputs.key, problem, y, **options)


def _prepare_image_posterior(inputs: CaseInputs) -> Callable:
    prior = _build_image_prior(inputs)
    problem = lj.Problem(prior, build_gaussian_blur(prior.event_shape), lj.Gauss(0.05))
    return _prepare_posterior(problem, inputs, tolerance=0.01)


def _prepare_nonlinear_posterior(name: str, inputs: CaseInputs) -> Callable:
    return _prepare_posterior(
        lj.Problem(inputs.prior, inputs.problem.operator, likelihood=_LIKELIHOODS[name]()), inputs
    )


def _build_denoiser_calls(name: str, build: Callable, build_call: Callable) -> dict[str, Call]:
    def prepare_score(inputs: CaseInputs) -> Callable:
        x_t = _add_noise(inputs) * np.asarray(inputs.schedule.alpha(_TIME))
        return partial(lj.score, inputs.key, build(inputs.prior), x_t, _TIME)

    def prepare_sample_prior(inputs: CaseInputs) -> Callable:
        return partial(lj.sample_prior, inputs.key, build(inputs.prior), (len(inputs.x),), schedule=inputs.schedule)

    return {
        f"denoise {name}": build_call(
            lambda inputs: partial(lj.denoise, inputs.key, build(inputs.prior), _add_noise(inputs), _SIGMA),
            max_signals=2112,
        ),
        f"score {name}": build_call(prepare_score, max_signals=2112),
        f"vjp {name}": build_call(
            lambda inputs: _prepare_batched(_compute_vjp, inputs, build(inputs.prior), _add_noise(inputs)),
            max_signals=528,
        ),
        f"sample_prior {name}": build_call(prepare_sample_prior, max_signals=144),
    }


# Samplers with more denoiser calls per draw are timed on fewer signals.
_SAMPLER_MAX_SIGNALS = (
    dict.fromkeys(("CDPS", "DiffPIR", "DPnP", "DDRM", "PiGDM", "REDDiff", "Flower", "AugmentedGibbs", "Wiener"), 144)
    | dict.fromkeys(("DAPS", "MMPS", "MGPS", "Conditional", "FPS", "PnPFlow"), 48)
    | dict.fromkeys(("TDS", "MCGDiff", "PnPDM", "DDSMC", "MGDM"), 8)
)

CALLS: dict[str, Call] = {
    "LevyProcess.sample": build_law_call(lambda inputs: partial(inputs.prior.sample, inputs.key, (len(inputs.x),))),
    "LevyProcess.log_prob": build_law_call(lambda inputs: partial(inputs.prior.log_prob, inputs.x)),
    "Operator.__call__": build_operator_call(lambda inputs: partial(jax.vmap(inputs.problem.operator), inputs.x)),
    "Operator.adjoint": build_operator_call(
        lambda inputs: partial(jax.vmap(inputs.problem.operator.adjoint), inputs.y)
    ),
    "Operator.as_matrix": build_operator_call(lambda inputs: inputs.problem.operator.as_matrix, sizes=(SINGLE, LONG)),
    "Problem.simulate": Call(lambda inputs: partial(inputs.problem.simulate, inputs.key, (len(inputs.x),))),
    "Problem.log_prob": Call(lambda inputs: partial(inputs.problem.log_prob, inputs.x, inputs.y)),
    "simulate_signals": Call(lambda inputs: partial(simulate_signals, inputs.key, inputs.problem, len(inputs.x))),
    "noise_level": Call(lambda inputs: partial(noise_level, inputs.problem, 25.0), sizes=(SINGLE, LONG)),
    "fit": build_law_call(lambda inputs: partial(lj.fit, inputs.prior.increment, inputs.x)),
    "check_law": build_law_call(lambda inputs: partial(lj.testing.check_law, inputs.prior.increment), sizes=(SINGLE,)),
    "check_prior": build_law_call(lambda inputs: partial(lj.testing.check_prior, inputs.prior), sizes=(SINGLE,)),
    "check_likelihood": build_standalone_call(
        lambda inputs: partial(lj.testing.check_likelihood, _LIKELIHOODS["Poisson"]()), sizes=(SINGLE,)
    ),
    "posterior": Call(lambda inputs: partial(lj.posterior, inputs.key, inputs.problem, inputs.y), max_signals=100),
    "posterior WaveletTree": build_standalone_call(_prepare_image_posterior, max_signals=100),
    **{
        f"posterior {name}": Call(
            partial(_prepare_nonlinear_posterior, name),
            ("laplace",),
            ("inpainting", "deconvolution"),
            (SINGLE, BATCH),
            max_signals=16,
        )
        for name in _LIKELIHOODS
    },
    "Posterior.quantile": build_standalone_call(_prepare_quantile, max_signals=1000),
    "find_truth": Call(
        lambda inputs: partial(find_truth, inputs.key, inputs.problem, inputs.x, inputs.y), max_signals=100
    ),
    "kernel": Call(lambda inputs: _prepare_batched(_run_chain, inputs, inputs.problem, inputs.y), max_signals=528),
    "GibbsOracle": build_law_call(lambda inputs: partial(lj.GibbsOracle, inputs.prior), sizes=(SINGLE, LONG)),
    "ExactOracle": build_law_call(lambda inputs: partial(lj.ExactOracle, inputs.prior), sizes=(SINGLE, LONG)),
    "ExactOracle.log_density": build_law_call(
        lambda inputs: partial(lj.ExactOracle(inputs.prior).log_density, _add_noise(inputs), _SIGMA), max_signals=2112
    ),
    **_build_denoiser_calls("GibbsOracle", lj.GibbsOracle, build_law_call),
    **_build_denoiser_calls("ExactOracle", lj.ExactOracle, build_law_call),
    **_build_denoiser_calls("LearnedDenoiser", _load_network, build_standalone_call),
    "denoise ExactOracle WaveletTree": build_standalone_call(partial(_prepare_image_denoising, lj.ExactOracle)),
    "denoise LearnedImageDenoiser": build_standalone_call(
        partial(_prepare_image_denoising, lambda prior: learned.train(jax.random.key(0), prior, steps=1)),
        max_signals=2112,
    ),
    "denoise ConditionalOracle": Call(_prepare_conditional_denoising, max_signals=48),
    "train": build_law_call(
        lambda inputs, steps: partial(learned.train, inputs.key, inputs.prior, steps=steps),
        sizes=(SINGLE, LONG),
        steps=learned.Training.steps,
    ),
    "load": build_standalone_call(_prepare_load, sizes=(SINGLE,)),
    "load_weights": build_standalone_call(lambda inputs: partial(learned.load_weights, _WEIGHTS_PATH), sizes=(SINGLE,)),
    "save_weights": build_standalone_call(
        lambda inputs: partial(learned.save_weights, inputs.directory / "weights.npz", _load_network(inputs.prior)),
        sizes=(SINGLE,),
    ),
    **{
        f"sample {name}": Call(
            partial(_prepare_sample, getattr(lj.samplers, name), lj.GibbsOracle), max_signals=max_signals
        )
        for name, max_signals in _SAMPLER_MAX_SIGNALS.items()
    },
    "sample DiffPIR ExactOracle": Call(partial(_prepare_sample, lj.samplers.DiffPIR, lj.ExactOracle), max_signals=144),
    "sample Reference": Call(partial(_prepare_sample, lj.Reference, lj.GibbsOracle), max_signals=100),
    "gaussian_stand_in": build_law_call(
        lambda inputs: partial(lj.samplers.gaussian_stand_in, inputs.prior.increment), sizes=(SINGLE,)
    ),
    "Proximal": build_operator_call(
        lambda inputs: _prepare_batched(_apply_proximal, inputs, inputs.problem.operator, inputs.x)
    ),
    "reverse_diffusion": build_standalone_call(
        lambda inputs: _prepare_batched(_run_reverse_diffusion, inputs, inputs.schedule, inputs.x)
    ),
    **{
        f"estimate {estimator_class.__name__}": Call(partial(_prepare_estimate, estimator_class), max_signals=528)
        for estimator_class in (lj.estimators.L2, lj.estimators.L1, lj.estimators.Log)
    },
    "score_samples": Call(
        lambda inputs: partial(metrics.score_samples, inputs.problem, *_simulate_scoring_inputs(inputs)),
        max_signals=1000,
    ),
    "compare_distributions": build_standalone_call(
        lambda inputs: partial(metrics.compare_distributions, *_simulate_scoring_inputs(inputs)), max_signals=200
    ),
    "compute_psnr": build_standalone_call(partial(_prepare_image_metric, metrics.compute_psnr), max_signals=1000),
    "compute_ssim": build_standalone_call(partial(_prepare_image_metric, metrics.compute_ssim), max_signals=1000),
    "verdict": build_standalone_call(
        lambda inputs: partial(metrics.verdict, metrics.compare_distributions(*_simulate_scoring_inputs(inputs))),
        max_signals=1000,
    ),
    "evaluate": Call(_prepare_evaluate, max_signals=100),
    "trace_sampler": Call(_prepare_trace, sizes=(SINGLE, LONG)),
    "tune": Call(_prepare_tune, max_signals=64),
}
