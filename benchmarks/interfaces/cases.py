"""The combinations of call, law, operator and size to time, in execution order."""

import itertools
from typing import NamedTuple

from benchmarks.interfaces.calls import CALLS
from benchmarks.interfaces.commands import COMMANDS
from benchmarks.interfaces.problems import LAWS, OPERATORS, SIZES, Size

INTERFACES = CALLS | COMMANDS


class Case(NamedTuple):
    call: str
    law: str  # Empty if the call does not depend on it, as is the operator.
    operator: str
    size: Size

    @property
    def cell(self) -> tuple[str, str]:
        return self.law or "student1", self.operator or "denoising"


def list_cases(cross: bool = False) -> list[Case]:
    """Return cases that cover every law and operator for each call and size, or with `cross` every pair of them.

    Each round adds one pair for every call and size, so that an interrupted run still covers all calls.
    """
    cases, round_count = [], len(LAWS) * (len(OPERATORS) if cross else 1)
    for round_index, size, (call_index, name) in itertools.product(range(round_count), SIZES, enumerate(INTERFACES)):
        interface = INTERFACES[name]
        if size in interface.sizes:
            laws, operators = interface.laws or ("",), interface.operators or ("",)
            operator_offset, law_index = divmod(round_index, len(laws))
            law_index += 2 * interface.sizes.index(size) + call_index
            law, operator = (
                laws[law_index % len(laws)],
                operators[(law_index + operator_offset + call_index) % len(operators)],
            )
            cases.append(Case(name, law, operator, size))
    return list(dict.fromkeys(cases))
