"""Compile a function for an H100 without one, and count the work in the optimized program. It needs `jax[cuda13]`."""

import re
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
from jax.experimental import topologies

# The published specification of an H100 SXM, as XLA's GpuTargetConfigProto.
_DEVICE_PROPERTIES = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 79 * 2**30,
    "memory_bandwidth": 3_350_000_000_000,
    "cuda_compute_capability": "{major: 9}",
}
_KERNEL_OPCODES = {"fusion", "custom-call", "copy", "sort", "fft", "triangular-solve", "cholesky"}
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%\S+ = .*? (?P<opcode>[a-z-]+)\(.*")


class Work(NamedTuple):
    """Totals over one execution. A loop of unknown length counts once, and a conditional as its cheaper branch."""

    kernel_count: int = 0  # A library call counts as one.
    loop_steps: int = 0
    host_decisions: int = 0  # Conditionals and loops of unknown length, for which the host waits for the device.


def compile_for_h100(function: Callable, *arguments: object) -> str:
    """Return the optimized HLO of `function(*arguments)`."""
    properties = " ".join(f"{name}: {value}" for name, value in _DEVICE_PROPERTIES.items())
    target = f'platform_name: "CUDA" gpu_device_info {{{properties}}} runtime_version {{major: 13}}'
    (device,) = topologies.get_topology_desc("", "cuda", target_config=target, topology="1x1x1").devices
    sharding = jax.sharding.SingleDeviceSharding(device)
    arrays, static = eqx.partition(arguments, eqx.is_array)
    shapes = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding), arrays)
    lowered = jax.jit(lambda arrays: function(*eqx.combine(arrays, static))).lower(shapes)
    return lowered.compile({"xla_gpu_autotune_level": 0}).as_text() or ""


def count_work(hlo: str) -> Work:
    bodies = dict(re.findall(r"^(?:ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", hlo, re.MULTILINE | re.DOTALL))

    def count_instruction(match: re.Match) -> Work:
        if match["opcode"] == "while":
            trip_count = re.search(r'"known_trip_count":\{"n":"(\d+)"', match[0])
            body = _add_work(count_computation(re.findall(r"body=%([\w.-]+)", match[0])[0]), Work(loop_steps=1))
            return Work(*(int(trip_count[1]) * total for total in body)) if trip_count else _add_decision(body)
        if match["opcode"] == "conditional":
            branches = [name for name in re.findall(r"%([\w.-]+)", match[0]) if name in bodies]
            return _add_decision(min(map(count_computation, branches)))
        if match["opcode"] == "call":
            return count_computation(re.findall(r"to_apply=%([\w.-]+)", match[0])[0])
        return Work(kernel_count=int(match["opcode"] in _KERNEL_OPCODES))

    def count_computation(name: str) -> Work:
        return _add_work(*map(count_instruction, _INSTRUCTION.finditer(bodies[name])))

    return count_computation(re.findall(r"^ENTRY %(\S+)", hlo, re.MULTILINE)[0])


def _add_work(*parts: Work) -> Work:
    return Work(*map(sum, zip(*parts, strict=True)))


def _add_decision(work: Work) -> Work:
    return work._replace(host_decisions=work.host_decisions + 1)
