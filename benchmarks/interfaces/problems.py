"""The laws, operators and sizes of the cases, and their simulated data."""

import functools
from typing import NamedTuple

import hydra
import jax
import numpy as np
from omegaconf import OmegaConf

import levyjax as lj
from benchmarks.processes import ROOT
from levyjax.pipeline.config.images import select_variants

STEPS = 20
MIXTURE = {"weights": [0.9, 0.1], "locs": [0.0, 0.0], "scales": [0.1, 3.0]}
LAWS = ("gauss", "laplace", "student1", "bernoulli_laplace", "mixture")
OPERATORS = ("denoising", "deconvolution", "inpainting", "fourier", "matrix")
_MATRIX_ROWS, _SNR_DB = 32, 25


class Size(NamedTuple):
    signals: int
    length: int

    def __str__(self) -> str:
        return f"{self.signals}x{self.length}"


SINGLE, BATCH, LONG = SIZES = Size(1, 64), Size(10_000, 64), Size(1, 4096)


class Data(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    noise_level: float


def build_prior(law: str, length: int) -> lj.LevyProcess:
    return lj.LevyProcess(
        lj.GaussianMixture(**MIXTURE) if law == "mixture" else _instantiate_option("increment", law), length
    )


def build_operator(name: str, length: int) -> lj.Operator:
    if name == "matrix":
        return lj.Matrix(np.random.default_rng(0).normal(size=(_MATRIX_ROWS, length)) / length**0.5)
    return _instantiate_option("operator", name, length=length)


@functools.cache
def simulate_data(law: str, operator: str, length: int) -> Data:
    """Simulate as many samples in total as `BATCH` has, with noise at `_SNR_DB`."""
    x = build_prior(law, length).sample(jax.random.key(0), (BATCH.signals * BATCH.length // length,))
    clean = np.asarray(jax.vmap(build_operator(operator, length))(x))
    noise_level = float(np.median(np.mean(clean**2, -1)) ** 0.5 * 10 ** (-_SNR_DB / 20))
    noise = np.random.default_rng(0).standard_normal(clean.shape, np.float32)
    return Data(np.asarray(x), clean + noise_level * noise, noise_level)


def _instantiate_option(group: str, name: str, **fields: int) -> lj.Law | lj.Operator:
    option = OmegaConf.load(ROOT / "conf" / group / f"{name}.yaml")
    select_variants([option], prior=None)
    return hydra.utils.instantiate(option, **fields)
