"""Cases whose answers were computed outside this project's code; see tests/data/README.md."""

import json
from pathlib import Path

import numpy as np

import levyjax as lj


def load_cases(file, *groups):
    lines = (Path(__file__).parents[2] / "tests/data" / f"{file}.jsonl").read_text().splitlines()
    return [case for case in map(json.loads, lines) if not groups or case["group"] in groups]


def build_case_law(spec):
    return getattr(lj, spec["law"])(**{name: value for name, value in spec.items() if name != "law"})


def build_case_problem(case):
    arguments = {name: value for name, value in case["operator"].items() if name != "kind"}
    if "matrix" not in arguments:
        arguments["length"] = case["length"]
    initial = build_case_law(case["initial"]) if "initial" in case else None
    prior = lj.LevyProcess(build_case_law(case["increment"]), case["length"], initial)
    operator = getattr(lj, case["operator"]["kind"])(**arguments)
    if "likelihood" not in case:
        return lj.Problem(prior, operator, build_case_law(case["noise"]))
    spec = {name: build_case_law(value) if name == "noise" else value for name, value in case["likelihood"].items()}
    return lj.Problem(prior, operator, likelihood=getattr(lj.likelihoods, spec.pop("kind"))(**spec))


def compute_relative_error(estimate, mean, variance):
    """Return each signal's squared error over its posterior variance. It is 1/n for the mean of n exact draws."""
    return np.mean((np.asarray(estimate, float) - mean) ** 2, -1) / np.mean(variance, -1)
