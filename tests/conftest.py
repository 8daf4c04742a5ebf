import os
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

REAL_DATA = Path(
    os.environ.get("HYPERGRAPH_AR_TEST_DATA", Path(__file__).parents[2] / "shared/data")
)


def pytest_addoption(parser):
    parser.addoption("--cuda", action="store_true", help="Expose the GPU, for tests/test_cuda.py.")


def pytest_configure(config):
    if not config.getoption("--cuda"):  # Many tests need bitwise determinism, which needs a CPU.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if config.getoption("numprocesses", None):  # Threads that wait for a busy core are very slow.
        os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests' stores out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HYPERGRAPH_AR_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    """``real_data("sbu")`` is that dataset's directory. Skips the test where the data is absent."""
    unpacked = tmp_path_factory.mktemp("real")

    def find_dataset(name):
        for directory in (REAL_DATA / name, unpacked / name):
            if directory.exists():
                return directory
        archive = REAL_DATA / f"{name}.tar.xz"
        if not archive.exists():
            pytest.skip(f"{name} is not in HYPERGRAPH_AR_TEST_DATA")
        with tarfile.open(archive) as tar:
            tar.extractall(unpacked, filter="data")
        return unpacked / name

    return find_dataset


@pytest.fixture
def isolated_registry():
    """Unregister the models that a test registers."""
    from hypergraph_ar.models.registry import list_models, unregister_model

    initial_models = set(list_models())
    yield
    for name in set(list_models()) - initial_models:
        unregister_model(name)


@pytest.fixture
def cli(capsys):
    """``cli("train", ...)`` runs a command in this process: its status, output and errors."""
    from hypergraph_ar.cli import main

    def run_command(*arguments):
        capsys.readouterr()
        status = main(arguments)
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run_command


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """A directory of 12 training and 6 test clips. Tests must not modify it."""
    from tests.helpers.datasets import write_dataset, write_skeleton

    return write_dataset(tmp_path_factory.mktemp("clips"), write_skeleton)


@pytest.fixture(scope="module")
def run(clips, tmp_path_factory):
    """A tiny 3Mformer trained on ``clips``."""
    import hypergraph_ar as har
    from tests.helpers.datasets import TINY

    return har.train(clips, tmp_path_factory.mktemp("run"), layout="sbu", progress=False, **TINY)
