"""The process-wide state in which a command runs."""

import contextlib
from collections.abc import Iterator

from levyjax.parallel import across_hosts
from levyjax.pipeline.cli import compilation_cache
from levyjax.pipeline.cli.errors import exit_on_user_error
from levyjax.pipeline.cli.signals import unwind_on_signal
from levyjax.pipeline.cli.user_modules import enable_user_modules


@contextlib.contextmanager
def configure_command() -> Iterator[None]:
    """Decorate a command's `main`: configure the process, and convert signals and user errors to exit statuses."""
    with unwind_on_signal(), exit_on_user_error(), configure_worker():
        yield


@contextlib.contextmanager
def configure_worker() -> Iterator[None]:
    """Configure a process that runs jobs. Signals and errors are left to the caller, such as a Hydra launcher."""
    with compilation_cache.enable_compilation_cache(), enable_user_modules(), across_hosts():
        yield
