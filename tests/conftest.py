import contextlib
import csv
import gc
import os
import tempfile
import threading
import uuid

import hypothesis
import jax
import pytest

from levyjax.pipeline.cli import compilation_cache, main
from tests.compilation import set_optimizations

# Most of the tests' time is compilation. Subprocesses inherit these settings; see also compilation.py.
_FLAGS = ["--xla_backend_optimization_level=1", "--xla_cpu_parallel_codegen_split_count=1"]
os.environ["XLA_FLAGS"] = " ".join([os.environ.get("XLA_FLAGS", ""), *_FLAGS])
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "true"
jax.config.update("jax_disable_most_optimizations", True)
# Tracing allocates many objects that live long, and the default threshold rescans them often.
gc.set_threshold(50_000)
# These take effect in pytest-xdist's workers. A larger malloc cache and huge pages save an eighth of each compilation.
os.environ["GLIBC_TUNABLES"] = "glibc.malloc.tcache_count=8192:glibc.malloc.hugetlb=1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"
# The processes that tests start share a compilation cache, which is not the user's.
_CACHE = tempfile.TemporaryDirectory()
os.environ["XDG_CACHE_HOME"] = _CACHE.name
jax.config.update("jax_numpy_rank_promotion", "raise")
hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=10, database=None)
hypothesis.settings.load_profile("quick")
_SLOWEST_FILES = (
    *("test_runs", "test_exact_oracle", "test_samplers", "test_reference_cases", "test_joint_distribution"),
    *("test_sweep", "test_devices", "test_posterior_extremes", "test_modes", "test_platform_lowering"),
    *("test_gibbs_oracle", "test_trace", "test_verdicts", "test_commands", "test_gaussian_problems"),
    *("test_long_signals", "test_score_accuracy", "test_check_law", "test_learned", "test_frameworks"),
)


@pytest.fixture(autouse=True, scope="module")
def release_compiled_programs():
    compilation_cache.release_compiled_programs()


@pytest.fixture(scope="module")
def optimized_compilation():
    with set_optimizations(True):
        yield


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture(scope="module")
def cpu_device():
    """For tests of the chunk sizes and threads of a CPU, which must also pass on a machine with an accelerator."""
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def levyjax(tmp_path, monkeypatch):
    """A function that runs a command in an empty directory, and returns the rows of results.csv."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HYDRA_FULL_ERROR", raising=False)
    monkeypatch.setattr(compilation_cache, "enable_compilation_cache", contextlib.nullcontext)

    def run(*arguments):
        main.main([*map(str, arguments)])
        file = tmp_path / "results/results.csv"
        return list(csv.DictReader(file.read_text("utf-8").splitlines(keepends=True))) if file.exists() else []

    return run


@pytest.fixture(scope="session")
def object_store():
    """An S3 server on loopback. With these variables, its client looks for no other host and no credentials."""
    import boto3
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    # One thread, since moto's conditional writes are atomic only then.
    server = make_server("127.0.0.1", 0, DomainDispatcherApplication(create_backend_app))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
            patch.delenv(name)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.port}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        boto3.client("s3", region_name="us-east-1").create_bucket(Bucket="tests")
        yield "s3://tests"
    server.shutdown()


@pytest.fixture
def bucket(object_store):
    return f"{object_store}/{uuid.uuid4().hex}"


def pytest_collection_modifyitems(items):
    """A worker takes a whole file, whose tests share their compilations. The longest start first."""
    items.sort(key=lambda item: (*_SLOWEST_FILES, item.path.stem).index(item.path.stem))
