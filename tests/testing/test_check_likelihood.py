"""`check_likelihood` accepts the built-in likelihoods, and names the faulty member of an inconsistent one."""

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest

import levyjax as lj
from levyjax.likelihoods import Additive, Clipped, Magnitude, Nonlinear, PointwiseLikelihood, Poisson, Quantized

NOISE = lj.Gauss(0.3, 0.1)


class SignalDependent(PointwiseLikelihood):
    """Gaussian noise whose std grows with Ax, with an optional `fault`."""

    fault: str = eqx.field(static=True)

    def sample(self, key, ax):
        noise = jnp.hypot(0.3, ax / 2) * jax.random.normal(key, ax.shape)
        return ax + (1.1 if self.fault == "scale" else 1) * noise

    def compute_entry_log_probs(self, y, ax):
        std = jnp.hypot(0.3, ax / 2)
        log_probs = -(((y - ax) / std) ** 2) / 2 - (0 if self.fault == "normalizer" else jnp.log(std))
        return {
            "gradient": jax.lax.stop_gradient(log_probs),
            "coupling": log_probs - ax.sum(),
            "shape": log_probs.sum(),
            "nan": log_probs + jnp.sqrt(y),
        }.get(self.fault, log_probs)


@pytest.mark.parametrize(
    "likelihood",
    [
        Clipped(NOISE, -1, 2),
        Poisson(5),
        SignalDependent("none"),
        *(
            pytest.param(likelihood, marks=pytest.mark.exhaustive)
            for likelihood in (
                Magnitude(NOISE, 1),
                Quantized(NOISE, 2),
                Nonlinear(jnp.cumsum, lj.Laplace(0.01)),
                Additive(lj.StudentT(1, 0.1)),
            )
        ),
    ],
    ids=lambda likelihood: type(likelihood).__name__,
)
def test_check_likelihood_accepts_consistent_likelihood(likelihood):
    assert lj.testing.check_likelihood(likelihood, draws=2**12) is None


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("scale", "log_prob is not the density of sample"),
        ("normalizer", "log_prob is not the density of sample"),
        ("gradient", "log_prob has a wrong gradient"),
        ("coupling", "compute_entry_log_probs has entries that depend on other entries"),
        ("shape", "fails under jit and vmap"),
        ("nan", "log_prob is not finite"),
    ],
)
def test_check_likelihood_names_faulty_member(fault, message):
    with pytest.raises(AssertionError, match=f"SignalDependent.*{message}"):
        lj.testing.check_likelihood(SignalDependent(fault))
