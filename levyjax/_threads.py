"""Run JAX code in another thread. JAX keeps its options, its current trace and its mesh per thread."""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp

from levyjax._validation import is_traced

# Every option that JAX exports as a context manager, such as `jax.enable_x64`.
_THREAD_LOCAL_OPTIONS = [member for member in vars(jax).values() if isinstance(member, type(jax.debug_nans))]


def bind_jax_options(function: Callable) -> Callable:
    """Wrap `function` so that any thread runs it under the JAX options of the calling thread."""
    caller_values = [option.value for option in _THREAD_LOCAL_OPTIONS]

    def run_with_options(*arguments: object) -> object:
        with contextlib.ExitStack() as stack:
            for option, value in zip(_THREAD_LOCAL_OPTIONS, caller_values, strict=True):
                if option.value != value:
                    stack.enter_context(option(value))
            return function(*arguments)

    return run_with_options


def call_untraced[Result](function: Callable[[], Result]) -> Result:
    """Call `function` outside any enclosing transformation, so that concrete inputs give concrete results.

    `jax.ensure_compile_time_eval` fails inside `shard_map`, and compiles a jitted function's operations one by one.
    """
    if not is_traced(jnp.zeros(())):
        return function()
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(bind_jax_options(function)).result()
