"""Compile nested loops of small operations as one kernel on a CPU."""

from collections.abc import Callable

from jax.experimental.xla_metadata import xla_metadata_call

from levyjax.ops.platform import select_for_platform


def call_as_single_kernel[Result](function: Callable[[], Result]) -> Result:
    """Return `function()`, with a hint that XLA's CPU backend compile it as one native function.

    XLA otherwise does so only for loops that it estimates to be small, and dispatches each operation of any other loop
    separately, which can be several times slower. It ignores the hint if `function` sorts or calls a library, or if a
    loop in it has two independent operations on arrays of 256 kB or more. `TF_CPP_VMODULE=thunk_emitter=3` logs that.
    """
    hinted = xla_metadata_call(function, xla_cpu_small_call="true", inlineable="false")
    return select_for_platform(cpu=hinted, accelerator=function)()
