"""Report an error in the user's input or environment as one message, without a traceback."""

import contextlib
import os
import sys
from collections.abc import Iterator

import jax
from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from levyjax.pipeline.cli.signals import exit_immediately

_USER_ERROR_TYPES = (ValueError, TypeError, OSError, HydraException, OmegaConfBaseException)
_OBJECT_STORE_CLIENTS = ("aiohttp", "botocore", "gcsfs")


@contextlib.contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Exit with status 1 and the error's message. Other errors propagate, as do all under `HYDRA_FULL_ERROR=1`."""
    try:
        yield
    except Exception as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1" or not _is_user_error(error):
            raise
        message = f"Error: {error}\nSet HYDRA_FULL_ERROR=1 to print the traceback."
        if jax.distributed.is_initialized():
            exit_immediately(message, 1)
        sys.exit(message)


def _is_user_error(error: Exception) -> bool:
    return isinstance(error, _USER_ERROR_TYPES) or type(error).__module__.partition(".")[0] in _OBJECT_STORE_CLIENTS
