"""The application: configure the library's evaluation with Hydra, store its results, and report them."""

# The command line imports this package before it parses `--help` or installs its signal handlers.
__lazy_modules__ = ["levyjax.pipeline.jobs.algorithm_job", "levyjax.pipeline.jobs.networks", "levyjax.pipeline.store"]

from levyjax.pipeline.jobs.algorithm_job import compose_job
from levyjax.pipeline.jobs.networks import pretrained
from levyjax.pipeline.store import Store

__all__ = ["Store", "compose_job", "pretrained"]
