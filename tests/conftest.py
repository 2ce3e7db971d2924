import os
from pathlib import Path

import pytest

# Workers share the cores, and BLAS's idle threads would spin on them.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"

# Most of a test's time is compilation, which this halves. Small inputs run about as fast.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1",
)

SMALL = {
    "window": {"history": 12, "targets": 5},
    "model": {"steps": 500},
    "distiller": {"steps": 60, "examples": 512, "decoder_layers": 1, "encoder_layers": 0},
}


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Tests, and the commands that they start, share a cache that is not the user's."""
    import jax

    directory = str(tmp_path_factory.getbasetemp().parent / f"compiled-{os.getppid()}")
    if "PYTEST_XDIST_WORKER" not in os.environ:
        directory = str(tmp_path_factory.mktemp("compiled"))
    os.environ["JAX_COMPILATION_CACHE_DIR"] = directory
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"
    os.environ["MPLBACKEND"] = "agg"
    jax.config.update("jax_compilation_cache_dir", directory)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


@pytest.fixture(scope="session")
def shared_data():
    """The directory of real data sets, which cannot be shipped."""
    path = Path(__file__).parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return path


@pytest.fixture(scope="session")
def trigger_events():
    """Triggers among noise."""
    import chd_jax as chd

    return chd.simulate.triggers(sequences=300, trigger_rate=0.03, delay=3.0)


@pytest.fixture(scope="session")
def run(trigger_events, tmp_path_factory):
    """A small run on `trigger_events`, which tests must not change."""
    import chd_jax as chd

    return chd.fit(trigger_events, tmp_path_factory.mktemp("run"), SMALL)
