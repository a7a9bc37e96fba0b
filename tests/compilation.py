"""The tests compile without most of XLA's optimizations, which halves the compile time.

Such code runs several times slower, so the tests that run long chains enable the optimizations.
"""

import contextlib

import jax


@contextlib.contextmanager
def set_optimizations(is_enabled):
    """A context manager or decorator that enables or disables most of XLA's optimizations."""
    previous = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", not is_enabled)
    try:
        yield
    finally:
        jax.config.update("jax_disable_most_optimizations", previous)
