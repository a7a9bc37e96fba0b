"""Divide the cases of a parametrized test between the default run and `pytest -m exhaustive`."""

import pytest


def mark_exhaustive(*values):
    return [pytest.param(value, marks=pytest.mark.exhaustive) for value in values]


def mark_exhaustive_except(values_by_id, *default_ids):
    """Return one parameter for each value of `values_by_id`. Only those with `default_ids` are in the default run."""
    assert set(default_ids) <= values_by_id.keys(), f"Unknown ids: {set(default_ids) - values_by_id.keys()}"
    return [
        pytest.param(value, id=case_id, marks=() if case_id in default_ids else pytest.mark.exhaustive)
        for case_id, value in values_by_id.items()
    ]


def parametrize_reference_cases(cases, is_default):
    """Parametrize `case` with stored reference cases. Only those that satisfy `is_default` are in the default run."""
    default_names = [case["name"] for case in cases if is_default(case)]
    assert default_names, "is_default selects no case."
    cases_by_name = {case["name"]: case for case in cases}
    return pytest.mark.parametrize("case", mark_exhaustive_except(cases_by_name, *default_names))
