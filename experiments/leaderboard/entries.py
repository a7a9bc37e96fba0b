"""The cells and samplers of the leaderboard, as overrides of `levyjax sweep`."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from levyjax.pipeline import compose_job
from levyjax.pipeline.jobs.algorithm_job import AlgorithmJob
from levyjax.samplers import UnsupportedProblemError

TEST_SET = "leaderboard-2"
DEFAULTS = "tuning.search=null"
OWN_SAMPLER = "augmented_gibbs"
SAMPLERS = (
    *(OWN_SAMPLER, "cdps", "daps", "ddrm", "ddsmc", "diffpir", "dpnp", "flower", "fps", "mcgdiff", "mgdm"),
    *("mgps", "mmps", "pigdm", "pnp_flow", "pnpdm", "reddiff", "tds"),
)
_BASELINES = ("wiener", "reference")


class Part(NamedTuple):
    """Every algorithm on every cell, at one budget. A cell is a line of overrides."""

    budget: int
    cells: Sequence[str]
    algorithms: Sequence[str] = (*SAMPLERS, *_BASELINES)


_OPERATORS = ("denoising", "deconvolution", "inpainting", "fourier")
_LEVY_CELLS = [
    f"increment={increment} operator={operator}"
    for increment in ("laplace", "student1", "bernoulli_laplace")
    for operator in _OPERATORS
]
# `augmented_gibbs` was designed on neither these laws nor this seed.
_HELD_OUT_CELLS = [
    f"increment={increment} operator={operator} seed=1"
    for increment in ("student2", "bernoulli_laplace increment.p=0.2")
    for operator in _OPERATORS
]
_MIXTURE_OPERATORS = ("deconvolution", "inpainting", "inpainting operator.indices=[0]")
_IMAGE_OPERATORS = ("deconvolution", "inpainting", "box_inpainting", "super_resolution", "fourier")
_LIKELIHOODS = ("clipped", "quantized", "poisson", "magnitude")
_LEARNED_CELLS = ("increment=laplace operator=deconvolution", "increment=bernoulli_laplace operator=inpainting")
PARTS = {
    **{
        f"levy-{budget}": Part(budget, _LEVY_CELLS, (*SAMPLERS, "pnpdm_exact", *_BASELINES))
        for budget in (30, 100, 300)
    },
    "mixture": Part(100, [f"prior=gaussian_mixture operator={operator}" for operator in _MIXTURE_OPERATORS]),
    "photo": Part(100, [f"prior=photo operator={operator}" for operator in _IMAGE_OPERATORS]),
    "nonlinear": Part(100, [f"increment=laplace operator=inpainting likelihood={name}" for name in _LIKELIHOODS]),
    "learned": Part(100, [f"{cell} denoiser=pretrained" for cell in _LEARNED_CELLS], SAMPLERS),
    "held-out": Part(300, _HELD_OUT_CELLS),
    "control": Part(1000, _LEVY_CELLS, ("conditional", "reference")),
}


def iterate_jobs(part: Part) -> Iterator[AlgorithmJob]:
    """Yield each tuned job and then its defaults, in an order in which consecutive jobs share a compilation."""
    for algorithm, cell in itertools.product(part.algorithms, part.cells):
        arguments = f"preset={TEST_SET}", f"budget={part.budget}", f"algorithm={algorithm}", *cell.split()
        try:
            job = compose_job(*arguments)
            job.sampler.check_problem(job.cell.unit_problem)
        except UnsupportedProblemError:
            continue
        yield job
        if job.tuning:
            yield compose_job(*arguments, DEFAULTS)
