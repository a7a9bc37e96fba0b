"""The interfaces benchmark covers the whole public API. Nothing is timed here."""

import inspect
import itertools
import subprocess
import sys

import levyjax as lj
from benchmarks.interfaces.cases import INTERFACES, list_cases
from benchmarks.interfaces.problems import LAWS, ROOT, build_prior
from levyjax import metrics
from levyjax.denoisers import learned
from levyjax.pipeline.cli import main

MODULES = (lj, lj.gibbs, lj.samplers, lj.estimators, lj.testing, metrics, learned)
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}
UNTIMED_FUNCTIONS = {"across_hosts"}  # Context managers, with no work to time.


def list_concrete_classes(*bases):
    classes = {name: member for name, member in PUBLIC.items() if inspect.isclass(member) and issubclass(member, bases)}
    return {name for name, member in classes.items() if not inspect.isabstract(member)}


def test_cases_cover_every_public_function_algorithm_denoiser_and_command():
    functions = {name for name, member in PUBLIC.items() if callable(member) and not inspect.isclass(member)}
    named = {word for case in list_cases() for word in case.call.split() if not case.call.startswith("levyjax ")}
    assert not (functions | list_concrete_classes(lj.samplers.Algorithm, lj.Denoiser)) - named - UNTIMED_FUNCTIONS
    assert not {f"levyjax {command}" for command in main._COMMAND_SUMMARIES} - {case.call for case in list_cases()}


def test_cases_cover_every_law():
    assert {type(build_prior(law, 4).increment).__name__ for law in LAWS} == list_concrete_classes(lj.Law)


def test_cases_cover_every_law_and_operator_per_call_and_size():
    default_cases, cross = list_cases(), list_cases(cross=True)
    for name, interface in INTERFACES.items():
        laws, operators = set(interface.laws or [""]), set(interface.operators or [""])
        for size in interface.sizes:
            group = [case for case in default_cases if (case.call, case.size) == (name, size)]
            assert ({case.law for case in group}, {case.operator for case in group}) == (laws, operators), name
        assert {case[1:] for case in cross if case.call == name} == set(
            itertools.product(laws, operators, interface.sizes)
        )


def test_runner_import_starts_no_backend_and_needs_no_torch():
    """A process that is forked after JAX has initialized its backend deadlocks."""
    code = """
import sys, jax, benchmarks.interfaces.runner
jax.config.update("jax_num_cpu_devices", 3)  # Raises if a back end has started.
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
