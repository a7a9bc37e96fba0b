"""The forms that `levyjax.ops` selects for an accelerator must give the results of those for a CPU."""

import jax
import numpy as np
import pytest

import levyjax as lj
from levyjax import parallel

LENGTH = 21  # Not a multiple of any block size.

as_accelerator = jax.make_user_context(False)  # Separates the two forms in the `jit` cache.


@pytest.mark.parametrize(
    ("law", "operator"),
    [
        (lj.BernoulliLaplace(0.3), lj.Mask(np.arange(0, LENGTH, 2), LENGTH)),
        (lj.StudentT(2.0), lj.Convolution([0.3, 0.4, 0.3], LENGTH)),
    ],
    ids=["scans", "factorization"],
)
def test_sweep_is_the_same_in_both_forms(key, monkeypatch, law, operator):
    problem = lj.Problem(lj.LevyProcess(law, LENGTH), operator, lj.Gauss(0.5))
    x = np.random.default_rng(0).normal(size=LENGTH).cumsum().astype(np.float32)

    def run_sweep(is_on_cpu):
        def advance_chain():
            kernel = problem.prior.build_kernel(problem, operator(x))
            return kernel.advance_chain(key, kernel.init_chain(key, jax.numpy.asarray(x)))

        monkeypatch.setattr(parallel.devices, "is_on_cpu", lambda: is_on_cpu)
        with as_accelerator(not is_on_cpu):
            lowered = jax.jit(advance_chain).lower()
        return lowered.as_text(), jax.tree.leaves(lowered.compile()())

    (cpu_program, expected), (accelerator_program, results) = run_sweep(True), run_sweep(False)
    assert cpu_program != accelerator_program
    for result, expected_result in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, expected_result, rtol=1e-3, atol=1e-3)
