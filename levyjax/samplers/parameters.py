"""Check, derive and replace the hyperparameters of samplers."""

import copy
import math

import equinox as eqx

from levyjax._validation import IntegerInput, check_integer


def check_variant(name: str, value: str, variants: tuple[str, ...]) -> str:
    """Return `value`, or raise ValueError unless it is in `variants`."""
    if value not in variants:
        raise ValueError(f"{name} must be one of {', '.join(variants)}, but got {value!r:.60}.")
    return value


def check_optional_integer(name: str, value: IntegerInput | None) -> int | None:
    """Return `value` as a positive `int`, or None if it is None."""
    return None if value is None else check_integer(name, value)


def split_budget(budget: int, maximum: int) -> int:
    """Return the number of calls at each level, such as particles, up to `maximum`. The rest of `budget` is for levels.

    Both numbers grow as √`budget`: the budgets 30, 100 and 300 give 2 × 15, 4 × 25 and 6 × 50.
    """
    return min(max(math.isqrt(4 * budget // 25), 1), maximum)


def replace_fields[Module: eqx.Module](module: Module, **values: object) -> Module:
    """Return a copy of `module` with `values`, unchecked. Unlike `eqx.tree_at`, it can replace static fields."""
    result = copy.copy(module)
    for name, value in values.items():
        object.__setattr__(result, name, value)
    return result
