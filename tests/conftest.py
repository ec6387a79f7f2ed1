import os
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

import hwnas

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_addoption(parser):
    parser.addoption("--train", action="store_true", help="Run the manual's searches and trainings to their end.")


def pytest_configure(config):
    """Tests spend their time compiling: share one cache among all their processes, and optimise little."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(config.cache.mkdir("jax")))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.3")
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data beside the checkout, which is not part of the project."""
    if not SHARED.is_dir():
        pytest.skip("needs the reference data in ../shared, which is not distributed with the project")
    return SHARED


@pytest.fixture(scope="session")
def cli():
    """Run `hwnas` in a process of its own."""

    def run(*arguments):
        return subprocess.run([sys.executable, "-m", "hwnas", *map(str, arguments)], capture_output=True, text=True)

    return run


@pytest.fixture(scope="session")
def tiny_search():
    """The arguments of a whole search, on synthetic shapes, in a space small enough to compile in seconds."""
    space = Path(__file__).with_name("tiny_space.toml")
    return {"device": "stm32n6", "space": space, "input_size": 64, "max_weights_kib": 40, "epochs": 8, "batch_size": 8}


@pytest.fixture(scope="session")
def finished(tiny_search, tmp_path_factory):
    """That search's result. It runs once for all the workers, so copy its folder before changing anything there."""
    base = tmp_path_factory.getbasetemp()
    common = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with FileLock(common / "finished.lock"):
        return hwnas.search(**tiny_search, out=common / "finished")
