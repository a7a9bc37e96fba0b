"""Job records for the report's tests, derived from released stores so that no sampler is compiled."""

import dataclasses
import functools
from pathlib import Path

from levyjax.pipeline.config.overrides import parse_overrides
from levyjax.pipeline.config.settings import UNUSED
from levyjax.pipeline.jobs.results_table import load_records
from levyjax.pipeline.store import Store

DATA_DIRECTORY = Path(__file__).parents[2] / "data"
STORE_0_1_0, STORE_0_3_0 = DATA_DIRECTORY / "store-1", DATA_DIRECTORY / "release-0.3.0/store"
SPECIAL_CHARACTERS = "=a_b<script>|*$x^$ 100% {\\"


@functools.cache
def load_template_record():
    """Return the record of DiffPIR with its default settings in the store of 0.3.0."""
    return load_records(Store(STORE_0_3_0, read_only=True))[0][0]


def build_record(names=None, overrides=(), settings=None, **fields):
    """Return the template record with other option `names`, `overrides`, `settings` and `fields`."""
    record = load_template_record()
    if (names or {}).get("increment") == UNUSED:
        settings = {"cell": dataclasses.replace(record.spec.settings.cell, increment=None), **(settings or {})}
    spec = dataclasses.replace(
        record.spec,
        names=dataclasses.replace(record.spec.names, **names or {}),
        overrides=parse_overrides(overrides),
        settings=dataclasses.replace(record.spec.settings, **settings or {}),
    )
    return dataclasses.replace(record, spec=spec, **fields)
