"""The overrides that distinguish a job from the options that it selects."""

import dataclasses
from collections.abc import Iterable, Iterator

from hydra.core.override_parser import types as hydra_types
from hydra.core.override_parser.overrides_parser import OverridesParser


@dataclasses.dataclass(frozen=True, order=True)
class Override:
    """One assignment in Hydra's grammar.

    Attributes:
        key: A dotted setting such as `denoiser.sweeps`, or a config group such as `denoiser@tuned_with`.
        value: The value as Hydra prints it.
        prefix: `"+"` or `"++"` for an addition, `"~"` for a deletion, and otherwise empty.
    """

    key: str
    value: str
    prefix: str = ""

    @property
    def group(self) -> str:
        """The top-level setting: `tuned_with` for both `denoiser@tuned_with` and `tuned_with.sweeps`."""
        return self.key.rpartition("@")[2].partition(".")[0]

    def __str__(self) -> str:
        return f"~{self.key}" if self.prefix == "~" else f"{self.prefix}{self.key}={self.value}"


def parse_overrides(arguments: Iterable[str]) -> tuple[Override, ...]:
    """Parse the arguments of one job, and sort them by key. `group={field:1}` becomes `group.field=1`."""
    overrides: dict[str, Override] = {}
    for parsed in OverridesParser.create().parse_overrides(list(arguments)):
        key = parsed.get_key_element().lstrip("+~")
        prefix = parsed.get_key_element().removesuffix(key)
        overrides |= {override.key: override for override in build_overrides(key, parsed._value, prefix)}
    return tuple(sorted(overrides.values()))


def build_overrides(key: str, value: object, prefix: str = "") -> Iterator[Override]:
    """Yield the override that sets `key` to `value`, or one for each leaf if `value` is a dictionary."""
    if isinstance(value, dict):
        for name, element in value.items():
            yield from build_overrides(f"{key}.{name}", element, prefix)
    else:
        yield Override(key, hydra_types.Transformer.str(value), prefix)  # type: ignore[arg-type]


def format_overrides(overrides: Iterable[Override]) -> str:
    """Return the overrides on one line, for display."""
    return " ".join(map(str, overrides))
