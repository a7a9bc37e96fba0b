"""YAML files as users save them, and options whose names collide."""

import re
import shutil

import pytest

from levyjax.pipeline.config.loader import CONFIG_DIRECTORY
from tests.pipeline.config.composition import compose_spec, write_file

TARGET = "_target_: levyjax.estimators.L2\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"{TARGET}_search_:\n\tweight: [1, 2]\n", "cannot start any token"),
        (f"{TARGET}weight: 1\nweight: 2\n", "duplicate key weight"),
        (f"{TARGET}weight:0.5\n", "could not find expected ':'"),
        ("{_target_: levyjax.estimators.L2, weight:0.5}", "the key 'weight:0.5' with no value"),
        (f"{TARGET}weight: ${{unclosed\n", "not valid YAML"),
        (f"# Réglé\n{TARGET}".encode("cp1252"), "not encoded in UTF-8"),
        (TARGET.encode("utf-16"), "not encoded in UTF-8"),
        (f"- {TARGET}", "holds a list"),
        ("", "is empty"),
    ],
)
def test_malformed_yaml_raises_with_file_and_cause(tmp_path, content, cause):
    write_file(file := tmp_path / "algorithm/custom.yaml", content)
    with pytest.raises(ValueError, match=f"(?s){re.escape(str(file))}.*{cause}"):
        compose_spec("--config-dir", tmp_path, "algorithm=custom")


@pytest.mark.parametrize("prefix", ["", "# Réglé par Zoë\n", "---\n"])
def test_package_directive_applies_after_byte_order_mark_or_comment(tmp_path, prefix):
    content = prefix + (CONFIG_DIRECTORY / "preset/smoke.yaml").read_text("utf-8")
    write_file(tmp_path / "preset/custom.yaml", content.replace("\n", "\r\n").encode("utf-8-sig"))
    assert compose_spec("--config-dir", tmp_path, "preset=custom").settings == compose_spec("preset=smoke").settings


@pytest.mark.parametrize("name", ["algorithm/diffpir.yaml", "noise/gauss.yaml", "sweep.yaml"])
def test_file_with_name_of_bundled_file_raises_with_both_paths(tmp_path, name):
    write_file(tmp_path / name, TARGET)
    with pytest.raises(ValueError, match="has the same name") as error:
        compose_spec("--config-dir", tmp_path)
    assert str(tmp_path / name) in str(error.value) and str(CONFIG_DIRECTORY / name) in str(error.value)


def test_unmodified_copy_of_bundled_configs_is_accepted(tmp_path):
    shutil.copytree(CONFIG_DIRECTORY, directory := tmp_path / "réglages (copy)")
    assert compose_spec("--config-dir", directory) == compose_spec()


def test_missing_config_directory_raises(tmp_path):
    with pytest.raises(ValueError, match="--config-dir must name a directory"):
        compose_spec("--config-dir", tmp_path / "absent")
