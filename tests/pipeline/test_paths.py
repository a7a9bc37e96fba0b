"""Paths on the command line reach every command as typed."""

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from levyjax.pipeline.cli.arguments import CommandParser
from levyjax.pipeline.paths import parse_path, quote_path_overrides

LITERAL_PATHS = [
    *(
        "2027_01_06",
        "007",
        "1e3",
        "1.10",
        "null",
        "true",
        "résultats",
        "实验",
        "my runs (old)",
        " padded ",
        "a,b",
        "[a]",
    ),
    *("{a:b}", "a=b", "it's", 'a"b', "C:\\runs\\", "a\\'b", "${seed}", "a\\${b", "range(3)", "s3://bucket/a b", "a~"),
]


def parse_with_hydra(argument):
    (override,) = OverridesParser.create().parse_overrides(quote_path_overrides([argument]))
    return OmegaConf.create({"store": override.value()}).store


def parse_with_command_parser(argument):
    parser = CommandParser("report", None)
    parser.add_path_option("store", "results", "the store")
    return parser.parse_options([argument]).store


@pytest.mark.parametrize("parse_argument", [parse_with_hydra, parse_with_command_parser])
def test_path_option_is_literal_except_for_tilde_and_enclosing_quotes(parse_argument, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    expected = {path: path for path in LITERAL_PATHS}
    expected |= {"~/runs": "/home/ada/runs", "'my runs'": "my runs", '"~/my runs"': "/home/ada/my runs"}
    assert {text: parse_argument(f"store={text}") for text in expected} == expected


def test_quote_path_overrides_preserves_other_arguments():
    arguments = ["length=8,16", "--cfg", "store", "~store", "algorithm.store=1"]
    assert quote_path_overrides([*arguments, "++store=1_0"]) == [*arguments, "++store='1_0'"]


@pytest.mark.parametrize("text", ["", "''"])
def test_parse_path_raises_on_empty_path(text, capsys):
    with pytest.raises(ValueError, match="store must be a non-empty path"):
        parse_path("store", text)
    with pytest.raises(SystemExit, match="2"):
        parse_with_command_parser(f"store={text}")
    assert "store must be a non-empty path" in capsys.readouterr().err
