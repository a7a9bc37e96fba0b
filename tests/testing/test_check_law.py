"""`check_law` passes on correct laws, and names each injected fault."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import levyjax as lj
from levyjax.testing import check_law
from tests.compilation import set_optimizations
from tests.marks import mark_exhaustive_except
from tests.user_law import Contaminated

pytestmark = pytest.mark.usefixtures("optimized_compilation")

CORRECT_LAWS = {
    "gauss": lambda: [lj.Gauss(0.5), lj.Gauss(1e-4, loc=-3e-3)],
    "laplace": lambda: [lj.Laplace(), lj.Laplace(1e6, loc=2e6)],
    "student": lambda: [lj.StudentT(0.5), lj.StudentT(3, 0.01, loc=1), lj.StudentT(1e4, 5, loc=-2)],
    "bernoulli_laplace": lambda: [lj.BernoulliLaplace(p, 2) for p in (1e-4, 0.1, 1)],
    "mixture": lambda: [lj.GaussianMixture([0.7, 0.3], locs, [0.01, 2]) for locs in ([0, 0], [-1, 500])],
    "user": lambda: [Contaminated()],
}


@pytest.mark.parametrize(
    "family", mark_exhaustive_except({name: name for name in CORRECT_LAWS}, "laplace", "bernoulli_laplace", "user")
)
def test_check_law_passes_on_correct_law(family):
    for law in CORRECT_LAWS[family]():
        check_law(law)


@pytest.mark.exhaustive
@set_optimizations(False)
def test_check_law_passes_in_both_dtypes_with_float64_enabled(float64):
    check_law(lj.Laplace(np.float32(2), np.float32(0)), draws=2**12)
    check_law(lj.Laplace(2.0), draws=2**12)


def build_faulty_class(parent, **members):
    return type("Faulty", (parent,), members)


def rescale_law(law, factor):
    return lj.Laplace(factor * law.scale)


def update_with_low_probability(self, key, latent, value):
    accept_key, update_key = jax.random.split(key)
    updated = lj.Laplace.update_latent(self, update_key, latent, value)
    return jnp.where(jax.random.bernoulli(accept_key, 0.3, latent.shape), updated, latent)


def propose_without_hastings_ratio(self, key, latent, max_variance):
    return latent * jnp.exp(jax.random.normal(key, latent.shape)), 0.0


class LogProbWithoutAtom(lj.BernoulliLaplace):
    def log_prob(self, value):
        return jnp.log(self.p) + lj.Laplace.log_prob(self, value)


FAULTS = {
    "log_prob integrates to 1.01": build_faulty_class(
        lj.Laplace, log_prob=lambda self, value: rescale_law(self, 1).log_prob(value) + 0.01
    ),
    "log_prob gives 0 a mass": LogProbWithoutAtom,
    "log_prob fails under jit": build_faulty_class(
        lj.Laplace, log_prob=lambda self, value: scipy.stats.laplace.logpdf(value)
    ),
    "draw_latent fails under jit.*expected": build_faulty_class(
        lj.Laplace, draw_latent=lambda self, key, shape: jnp.ones(3)
    ),
    "draw_latent or moments describes": build_faulty_class(
        lj.Laplace, moments=lambda self, latent: (0.0, 1.25 * latent)
    ),
    "draw_latent or moments gives": build_faulty_class(lj.Laplace, moments=lambda self, latent: (0.0, latent - 0.1)),
    "sample follows": build_faulty_class(
        lj.Laplace, sample=lambda self, key, shape: rescale_law(self, 1.15).sample(key, shape)
    ),
    "update_latent fails under jit.*int32": build_faulty_class(
        lj.Laplace, update_latent=lambda self, key, latent, value: latent.astype(int)
    ),
    "update_latent does not leave": build_faulty_class(
        lj.Laplace, update_latent=lambda self, *arguments: rescale_law(self, 1.1).update_latent(*arguments)
    ),
    "update_latent still depends on the initial latent": build_faulty_class(
        lj.Laplace, update_latent=update_with_low_probability
    ),
    "update_latent at a value of 0": build_faulty_class(
        lj.Laplace,
        update_latent=lambda self, key, latent, value: (
            rescale_law(self, 1).update_latent(key, latent, value) * jnp.sign(value) ** 2
        ),
    ),
    "propose_latent has the wrong": build_faulty_class(lj.Laplace, propose_latent=propose_without_hastings_ratio),
    "gaussian is True": build_faulty_class(lj.Laplace, gaussian=True),
    "log_concave is True": build_faulty_class(Contaminated, log_concave=True),
    "scale_mixture is True": build_faulty_class(Contaminated, scale_mixture=True),
    "tail_index is 2": build_faulty_class(lj.Laplace, tail_index=2.0),
}


@pytest.mark.parametrize("message", FAULTS)
@set_optimizations(False)
def test_check_law_names_injected_fault(message):
    with pytest.raises(AssertionError, match=rf"^\w+\.{message}"):
        check_law(FAULTS[message]())


def test_check_law_raises_on_class_argument():
    with pytest.raises(TypeError, match="must be an instance"):
        check_law(lj.Laplace)
