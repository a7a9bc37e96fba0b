"""Run commands in subprocesses, which a test may kill, or configure with other devices or hosts."""

import gc
import multiprocessing
import os
import signal
import socket
import sys
from pathlib import Path

import jax

from levyjax.pipeline.cli import main

TIMEOUT_SECONDS = 300

# Each process is forked from a server that has done the imports, and has not initialized JAX's backend.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["tests.processes", "levyjax.pipeline.cli.sweep", "matplotlib.figure", "optax", "orbax.checkpoint", "scipy.stats"]
)


def start_command(*arguments, setup=None, float64=False):
    """Start `levyjax ARGUMENTS`. The process first calls `setup`, a picklable function without arguments."""
    return start_function(_run_command, [*map(str, arguments)], dict(os.environ), setup, float64)


def start_function(function, *arguments):
    process = _CONTEXT.Process(target=function, args=arguments, daemon=True)
    process.start()
    return process


def wait_for_exit_codes(*processes):
    """Return the exit code of each process, or None if it was killed after the timeout."""
    for process in processes:
        process.join(TIMEOUT_SECONDS)
        process.kill()
    return [process.exitcode for process in processes]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def format_distributed_override(port, process_id):
    """Return the override for one of two hosts on the loopback interface."""
    address = f"'127.0.0.1:{port}'"
    return (
        f"distributed={{coordinator_address:{address},coordinator_bind_address:{address},"
        f"num_processes:2,process_id:{process_id},cluster_detection_method:deactivate}}"
    )


def set_cpu_device_count(device_count):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", device_count)


def log_store_events(store_directory, log_path, fatal_events=(), signal_number=signal.SIGKILL):
    """Log each modification of the store before it happens. Raise `signal_number` before the first fatal one."""
    descriptor, fatal_events = os.open(log_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT), set(fatal_events)

    def handle_audit_event(name, arguments):
        modifies = name in ("os.rename", "os.mkdir", "shutil.rmtree") or (name == "open" and "w" in str(arguments[1]))
        if modifies and (path := str(arguments[0])).startswith(f"{store_directory}/") and "locks" not in path:
            event = f"{name} {Path(path).relative_to(store_directory)}"
            if event in fatal_events:
                fatal_events.clear()
                os.kill(os.getpid(), signal_number)
            os.write(descriptor, f"{event}\n".encode())

    sys.addaudithook(handle_audit_event)


def raise_sigterm_in_garbage_collection():
    """Raise SIGTERM in a garbage collection callback, where Python discards the exception of a signal handler."""

    def raise_once_handler_is_installed(phase, info):
        if getattr(signal.getsignal(signal.SIGTERM), "__name__", "") == "raise_terminated":
            gc.callbacks.remove(raise_once_handler_is_installed)
            signal.raise_signal(signal.SIGTERM)

    gc.callbacks.append(raise_once_handler_is_installed)


def _run_command(arguments, environment, setup, float64):
    os.environ.clear()
    os.environ.update(environment)
    jax.config.update("jax_enable_x64", float64)
    if setup:
        setup()
    main.main(arguments)
