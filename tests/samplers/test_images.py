"""Every sampler runs on images, through the implicit SVD of a composed operator."""

import inspect

import jax
import numpy as np
import pytest

import levyjax as lj
from levyjax.operators.image import build_gaussian_blur

SHAPE = 8, 8
CLASSES = [getattr(lj.samplers, name) for name in lj.samplers.__all__]
SAMPLERS = [
    member
    for member in CLASSES
    if inspect.isclass(member) and issubclass(member, lj.Sampler) and not inspect.isabstract(member)
]


@pytest.mark.exhaustive
@pytest.mark.parametrize("sampler_type", SAMPLERS, ids=lambda sampler_type: sampler_type.__name__)
def test_sampler_uses_the_measurement_of_an_image(key, sampler_type):
    prior = lj.WaveletTree.from_preset("photo", SHAPE)
    problem = lj.Problem(prior, lj.Downsample(2, SHAPE) @ build_gaussian_blur(SHAPE, 0.7), lj.Gauss(0.05))
    x, y = problem.simulate(jax.random.key(1), (16,))
    samples = lj.sample(
        key, sampler_type(), lj.ExactOracle(prior), problem, y, 4, schedule=lj.Schedule.fit(problem, steps=100)
    )
    assert samples.shape == (16, 4, *SHAPE)
    # The mean of draws that ignore y has a larger error than the prior mean, 0.
    assert np.mean((samples.mean(1) - x) ** 2) < np.mean(x**2) / 2
