"""End a command on SIGINT or SIGTERM with exit status 128 + the signal number. Needs only the standard library."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import NoReturn

_RESEND_DELAY_SECONDS = 0.05


class Terminated(KeyboardInterrupt):
    """Raised on SIGTERM, which schedulers send before preemption. Like any interrupt, it saves the finished chunks."""


def exit_immediately(message: str, status: int) -> NoReturn:
    """Print `message` and exit without cleanup, which would wait for running chunks and for the other hosts."""
    sys.stdout.flush()
    print(message, file=sys.stderr, flush=True)
    os._exit(status)


@contextlib.contextmanager
def exit_on_signal() -> Iterator[None]:
    """Exit from within the signal handler, for start-up code that has no state to save.

    An exception would be unreliable there: extension modules convert it to `ImportError`, and optional imports
    suppress that.
    """

    def exit_process(signal_number: int, frame: FrameType | None) -> NoReturn:
        exit_immediately("Interrupted.", 128 + signal_number)

    with _install_handler(signal.SIGINT, exit_process), _install_handler(signal.SIGTERM, exit_process):
        yield


@contextlib.contextmanager
def unwind_on_signal() -> Iterator[None]:
    """Raise `KeyboardInterrupt` in the body, so that it saves its finished chunks, and then exit."""

    def raise_terminated(signal_number: int, frame: FrameType | None) -> NoReturn:
        raise Terminated

    try:
        with _install_handler(signal.SIGTERM, raise_terminated), _resend_suppressed_interrupts():
            yield
    except KeyboardInterrupt as interrupt:
        exit_immediately(
            "Interrupted. The same command resumes from the last finished chunk.", 128 + _get_signal_number(interrupt)
        )


@contextlib.contextmanager
def _install_handler(signal_number: int, handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Install `handler` for the body, unless the parent process ignores the signal, as for a background job."""
    previous_handler = signal.getsignal(signal_number)
    if previous_handler != signal.SIG_IGN:
        signal.signal(signal_number, handler)
    try:
        yield
    finally:
        signal.signal(signal_number, previous_handler)


@contextlib.contextmanager
def _resend_suppressed_interrupts() -> Iterator[None]:
    """Send a signal again if its exception was raised during garbage collection, where Python suppresses it."""
    previous_hook = sys.unraisablehook

    def handle_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            signal_number = _get_signal_number(unraisable.exc_value)
            threading.Timer(_RESEND_DELAY_SECONDS, os.kill, (os.getpid(), signal_number)).start()
        else:
            previous_hook(unraisable)

    sys.unraisablehook = handle_unraisable
    try:
        yield
    finally:
        sys.unraisablehook = previous_hook


def _get_signal_number(interrupt: KeyboardInterrupt) -> int:
    return signal.SIGTERM if isinstance(interrupt, Terminated) else signal.SIGINT
