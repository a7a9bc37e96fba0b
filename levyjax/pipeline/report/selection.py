"""Select, rename and highlight the methods of a report, and assign each its colour."""

import dataclasses
import fnmatch
import itertools
import re
from collections.abc import Sequence

from levyjax.pipeline.report.records import Method, Protocol, Record, list_methods

# An item extends to the next comma outside parentheses and brackets, since labels and overrides contain commas.
_ITEM = re.compile(r"(?:\([^()]*\)|\[[^\[\]]*\]|[^,])+")
_RENAME = re.compile(r"(?P<old>(?:\([^()]*\)|[^:])+):(?P<new>.+)")


@dataclasses.dataclass(frozen=True)
class Selection:
    """The options of `levyjax report`. A pattern is an algorithm's name or a whole label, and may have wildcards.

    Attributes:
        methods: The patterns of the methods to show. Empty shows all.
        exclude: The patterns of the methods to omit.
        rename: Items OLD:NEW. If the pattern OLD matches the algorithm's name, the rest of the label is retained.
        highlight: The patterns of the methods to emphasize.
    """

    methods: Sequence[str] = ()
    exclude: Sequence[str] = ()
    rename: Sequence[str] = ()
    highlight: Sequence[str] = ()

    def apply(self, sections: dict[Protocol, list[Record]]) -> dict[Protocol, list[Record]]:
        """Return the selected records with their displayed methods. A method's colour does not depend on selection.

        Raises:
            ValueError: If a pattern matches no method, none remains, or two methods get the same label.
        """
        methods = list_methods(record for records in sections.values() for record in records)
        for option, patterns in vars(self).items():
            for pattern in (_split_rename(item)[0] for item in patterns) if option == "rename" else patterns:
                if not any(_matches_any(method, [pattern]) for method in methods):
                    labels = "; ".join(map(str, methods))
                    raise ValueError(f"{option}={pattern} matches no method. The methods are: {labels}.")
        displayed = {
            method: method._replace(
                label=self._build_label(method), is_highlighted=_matches_any(method, self.highlight), style_index=index
            )
            for method, index in _assign_style_indices(sections).items()
            if _matches_any(method, self.methods or ["*"]) and not _matches_any(method, self.exclude)
        }
        if not displayed:
            raise ValueError("exclude removes every method.")
        labels_in_use = [*map(str, displayed.values())]
        for method in displayed.values():
            if method.label and labels_in_use.count(method.label) > 1:
                raise ValueError(f"rename gives several methods the label {method.label!r}.")
        return {
            protocol: selected
            for protocol, records in sections.items()
            if (
                selected := [
                    dataclasses.replace(record, method=displayed[record.method])
                    for record in records
                    if record.method in displayed
                ]
            )
        }

    def _build_label(self, method: Method) -> str:
        for old, new in map(_split_rename, self.rename):
            if _matches(method.algorithm, old):
                return str(method._replace(algorithm=new))
            if _matches(str(method), old):
                return new
        return ""


def split_items(text: str) -> list[str]:
    """Split the value of an option at its commas, except those within a label's parentheses."""
    return [item.strip() for item in _ITEM.findall(text) if item.strip()]


def _assign_style_indices(sections: dict[Protocol, list[Record]]) -> dict[Method, int]:
    """Give each method the lowest index that no method in a section with it has."""
    groups, indices = [list_methods(records) for records in sections.values()], dict[Method, int]()
    for method in dict.fromkeys(itertools.chain(*groups)):
        in_use = {indices.get(other) for group in groups if method in group for other in group}
        indices[method] = next(index for index in itertools.count() if index not in in_use)
    return indices


def _split_rename(item: str) -> tuple[str, str]:
    if not (match := _RENAME.fullmatch(item)) or not match["new"].isprintable():
        raise ValueError(f"rename takes OLD:NEW, with NEW on one line, but got {item!r}.")
    return match["old"].strip(), match["new"].strip()


def _matches(text: str, pattern: str) -> bool:
    return text == pattern or fnmatch.fnmatchcase(text, pattern)


def _matches_any(method: Method, patterns: Sequence[str]) -> bool:
    return any(_matches(text, pattern) for text in (method.algorithm, str(method)) for pattern in patterns)
