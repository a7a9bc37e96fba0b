"""Connect a command's process to the other hosts of a distributed run."""

import os
import signal
import sys
from collections.abc import Mapping

import jax

from levyjax.parallel.hosts import is_first_host


def join_hosts(distributed: bool | Mapping) -> None:
    """Initialize JAX's distributed runtime, and silence stdout on all hosts but the first. No array may exist yet.

    Args:
        distributed: False to do nothing, True to detect the cluster, or the keyword arguments of
            `jax.distributed.initialize`.

    Raises:
        ValueError: If `distributed` has another type.
    """
    if not isinstance(distributed, bool | Mapping):
        raise ValueError(
            f"distributed must be true, false, or the arguments of jax.distributed.initialize, but got {distributed!r}."
        )
    if distributed is False or jax.distributed.is_initialized():
        return
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    jax.distributed.initialize(**({} if distributed is True else distributed))
    signal.signal(signal.SIGTERM, sigterm_handler)  # JAX installs a handler that does not terminate the process.
    if not is_first_host():
        sys.stdout = open(os.devnull, "w", encoding="utf-8")  # noqa: SIM115
