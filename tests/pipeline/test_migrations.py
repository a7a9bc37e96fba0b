"""Metadata that names the import paths of 0.3.0."""

import pytest
from hydra.utils import get_object

from levyjax.pipeline import compose_job
from levyjax.pipeline.store.migrations import MOVED_TARGETS, migrate_targets


@pytest.mark.parametrize("target", MOVED_TARGETS.values())
def test_migrated_target_is_importable(target):
    assert callable(get_object(target))


def test_migrate_targets_rewrites_nested_targets_only():
    old, custom = "experiments.parts.gaussian_blur", {"_target_": "experiments.parts.custom_operator"}
    migrated = migrate_targets({"cells": [{"_target_": old, "comment": old}, custom]})
    assert migrated == {"cells": [{"_target_": MOVED_TARGETS[old], "comment": old}, custom]}


@pytest.mark.parametrize("operator", ["deconvolution", "inpainting", "fourier"])
def test_bundled_test_set_matches_current_operator_targets(operator):
    job = compose_job("preset=leaderboard", f"operator={operator}", "algorithm=l2")
    assert job.problem.operator.as_matrix().shape[1] == 64
