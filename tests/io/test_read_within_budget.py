"""Matrices that are not stored by cell, and are larger than the memory allowed."""

import errno
import tempfile
import tracemalloc

import numpy as np
import pytest
from io_support import dense_of, store, tenx_like, write_market, write_table
from scipy import sparse

import gpukit as gk
from gpukit.errors import InputError
from gpukit.io import open_source

WRITERS = {
    "csc": lambda x, folder: store(folder / "a.h5ad", sparse.csc_matrix(x)),
    "market": lambda x, folder: write_market(tenx_like(x), folder),
    "table": lambda x, folder: write_table(tenx_like(x), folder / "a.csv", "rows"),
}


@pytest.fixture(scope="module")
def x():
    return np.random.default_rng(0).poisson(2, (1000, 800)).astype(np.float32)


@pytest.mark.parametrize("form", WRITERS)
def test_conversion_takes_less_memory_than_the_matrix(form, x, tmp_path):
    (warm_up := tmp_path / "imports").mkdir()
    dense_of(open_source(WRITERS[form](x[:9, :9], warm_up), host_bytes=1))
    path, allowed = WRITERS[form](x, tmp_path), 5_000_000
    assert allowed < 8 * np.count_nonzero(x)
    tracemalloc.start()
    source = open_source(path, host_bytes=allowed)
    announced, (annotations, opening) = source.matrix.held_bytes, tracemalloc.get_traced_memory()
    tracemalloc.reset_peak()
    source.matrix.offsets()
    converting = tracemalloc.get_traced_memory()[1] - annotations
    tracemalloc.stop()
    assert opening < allowed
    assert converting < announced + 2**14
    assert source.matrix.held_bytes <= announced < allowed
    assert not source.matrix.in_memory
    np.testing.assert_array_equal(dense_of(source), x)


@pytest.mark.usefixtures("cpu")
@pytest.mark.filterwarnings("ignore:No mitochondrial")
def test_budget_decides_and_the_plan_says_so(x, tmp_path):
    path = WRITERS["csc"](x, tmp_path)
    assert "of memory" in str(gk.open(path).estimate())
    with gk.settings.override(host_budget="30MB"):
        ds = gk.open(path)
        assert "of temporary files" in str(ds.estimate())
        ds.calculate_qc_metrics()
    np.testing.assert_array_equal(ds.obs["total_counts"], x.sum(axis=1))


def test_full_disk(x, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    matrix = open_source(WRITERS["csc"](x, tmp_path), host_bytes=10**6).matrix
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "TemporaryFile", refuse)
        with pytest.raises(InputError, match="temporary copy of .*a.h5ad.*No space.*TMPDIR"):
            matrix.offsets()
    assert matrix.offsets()[-1] == np.count_nonzero(x)
