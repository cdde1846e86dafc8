"""Fixtures for the whole suite: backends, real data and simulated data.

`pytest -k cuda` selects the half that needs a GPU. Session data is shared, so copy it before
changing it.
"""

import os
import warnings
from pathlib import Path

import pandas as pd
import pytest

import gpukit as gk

# As without pyarrow, which gpukit does not ask for. io/test_many_names.py tests both ways.
pd.options.mode.string_storage = "python"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Run the cluster's tests last: its threads stay, and other tests would count their memory."""
    items.sort(key=lambda item: item.path.parent.name == "cluster")


def _use(backend):
    if backend == "cuda":
        from gpukit.device.hardware import find_gpus

        if not find_gpus():
            pytest.skip("needs a GPU")
    return gk.settings.override(backend=backend)


@pytest.fixture(params=["cpu", "cuda"])
def backend(request):
    """Run the test once on each backend, and give its name."""
    with _use(request.param):
        yield request.param


@pytest.fixture(params=["cuda"])
def cuda(request):
    """Run the test on the GPU only."""
    with _use(request.param):
        yield request.param


@pytest.fixture
def cpu():
    """Run the test on the CPU only, even where there is a GPU."""
    with _use("cpu"):
        yield "cpu"


@pytest.fixture(scope="session")
def data_file():
    """Give a function from a name in the data folder to its path, which skips when it is absent."""
    beside_checkout = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("GPUKIT_TEST_DATA") or beside_checkout)

    def find(name):
        if not (folder / name).exists():
            pytest.skip(f"needs {name}; set GPUKIT_TEST_DATA to the folder that holds it")
        return folder / name

    return find


@pytest.fixture(scope="session")
def pbmc3k_path(data_file):
    return data_file("pbmc3k.h5ad")


@pytest.fixture(scope="session")
def pbmc3k(pbmc3k_path):
    """Raw counts of 2,700 blood cells."""
    import anndata

    with warnings.catch_warnings(action="ignore"):
        return anndata.read_h5ad(pbmc3k_path)


@pytest.fixture(scope="session")
def simulated():
    """Simulated counts, enough for every step to have something to find."""
    return gk.simulate(600, 1500, seed=0)


@pytest.fixture(scope="session")
def small():
    """Simulated counts for tests that run many steps."""
    return gk.simulate(200, 400, seed=1)
