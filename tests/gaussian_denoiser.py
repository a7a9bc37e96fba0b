"""The closed-form denoiser of a Gaussian random walk, written against the public interface."""

import jax
import jax.numpy as jnp
import numpy as np

import levyjax as lj
from benchmarks.references.gaussian_walk import compute_walk_covariance


class WalkDenoiser(lj.Denoiser):
    """Defines only the mean, like a network."""

    variances: jax.Array
    basis: jax.Array
    length: int

    def __init__(self, scale, length):
        self.variances, self.basis = map(jnp.asarray, np.linalg.eigh(compute_walk_covariance(scale, length)))
        self.length = length

    def __call__(self, key, noisy, sigma):
        return self.basis @ (self.variances / (self.variances + sigma**2) * (noisy @ self.basis))


class WalkOracle(WalkDenoiser):
    """Also defines an exact `draw`."""

    def draw(self, key, noisy, sigma, schedule):
        stds = (1 / self.variances + 1 / sigma**2) ** -0.5
        return self(key, noisy, sigma) + self.basis @ (stds * jax.random.normal(key, noisy.shape, noisy.dtype))


def create_walk_oracle(prior):
    return WalkOracle(float(prior.increment.scale), prior.length)


def create_tracing_denoiser_class():
    """Return a new denoiser class, and a list that gets an entry each time it is traced."""
    traces = []

    class TracingDenoiser(WalkDenoiser):
        def __call__(self, key, noisy, sigma):
            traces.append(sigma)
            return super().__call__(key, noisy, sigma)

    return TracingDenoiser, traces
