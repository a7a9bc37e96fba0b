"""A parser for the options that are not Hydra settings, in the same `name=value` syntax."""

import argparse
import sys
from collections.abc import Callable, Collection, Sequence

from levyjax.pipeline.paths import parse_path


class CommandParser(argparse.ArgumentParser):
    """An argument parser that accepts `name=value` for `--name value`.

    Its methods take the command's `arguments`, where None means `sys.argv[1:]`.
    """

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(f"levyjax {command}", description=description, allow_abbrev=False)
        self._option_names: set[str] = set()

    def add_option(
        self,
        name: str,
        default: str | float | None,
        description: str,
        type: Callable[[str], object] = str,
        choices: Collection[str] | None = None,
    ) -> None:
        """Add the option `name=value`. `type` and `choices` are those of `add_argument`."""
        self._option_names.add(name)
        help_text = description if default is None else f"{description} (default: {default})"
        self.add_argument(f"--{name}", default=default, help=help_text, type=type, choices=choices)

    def add_path_option(self, name: str, default: str | None, description: str) -> None:
        """Add an option whose value is a path or a bucket URL, as the string that `parse_path` returns."""

        def parse_value(text: str) -> str:
            try:
                return parse_path(name, text)
            except ValueError as error:  # argparse would replace the message.
                raise argparse.ArgumentTypeError(error) from error

        self.add_option(name, default, description, parse_value)

    def parse_options(self, arguments: Sequence[str] | None) -> argparse.Namespace:
        """Parse all arguments, and exit with a usage message on an unknown one."""
        return self.parse_intermixed_args(self._convert_to_flags(arguments))

    def parse_known_options(self, arguments: Sequence[str] | None) -> tuple[argparse.Namespace, list[str]]:
        """Return this parser's options, and the remaining arguments for Hydra."""
        return self.parse_known_args(self._convert_to_flags(arguments))

    def _convert_to_flags(self, arguments: Sequence[str] | None) -> list[str]:
        return [
            f"--{argument}" if "=" in argument and argument.partition("=")[0] in self._option_names else argument
            for argument in (sys.argv[1:] if arguments is None else arguments)
        ]
