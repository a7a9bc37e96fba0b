"""Paths on the command line. Every command reads them as typed, outside Hydra's override grammar."""

import os
import re
from collections.abc import Iterable

from hydra.core.override_parser.types import Quote, QuotedString

_PATH_SETTINGS = ("store",)


def parse_path(name: str, text: str) -> str:
    """Return the path or bucket URL that the argument `name=text` specifies.

    A leading `~` is expanded, since not every shell expands it after `=`. One pair of enclosing quotes is removed,
    since that is how a Hydra override spells a path with spaces. Every other character is literal.

    Raises:
        ValueError: If the path is empty.
    """
    is_quoted = len(text) >= 2 and text[0] == text[-1] and text[0] in "'\""
    path = text[1:-1] if is_quoted else text
    if not path:
        raise ValueError(f"{name} must be a non-empty path, but got {text!r}.")
    return os.path.expanduser(path)


def quote_path_overrides(arguments: Iterable[str]) -> list[str]:
    """Return `arguments`, with each override of a path setting quoted so that Hydra yields `parse_path`'s result."""
    return [_quote_if_path(argument) for argument in arguments]


def _quote_if_path(argument: str) -> str:
    key, separator, text = argument.partition("=")
    if not separator or key.lstrip("+") not in _PATH_SETTINGS:
        return argument
    # OmegaConf reads `${` as an interpolation, and halves the backslashes before it.
    escaped = re.sub(r"(\\*)\$\{", r"\1\1\\${", parse_path(key, text))
    return f"{key}={QuotedString(escaped, Quote.single).with_quotes()}"
