import anndata
import pytest
from builders import to_pca
from comparisons import assert_same_dataset

import gpukit as gk


@pytest.fixture(params=["h5ad", "zarr"])
def path(request, small, tmp_path):
    path = tmp_path / f"counts.{request.param}"
    with anndata.settings.override(allow_write_nullable_strings=True):
        getattr(small.copy(), f"write_{request.param}")(path)
    return path


def where(ds):
    return ds.residency.state, ds.residency.device_bytes, ds.residency.host_bytes


def test_a_file_stays_on_disk_until_a_step_needs_it_and_after_release(backend, path):
    ds = gk.open(path)
    assert where(ds) == ("disk", 0, 0)
    state, device_bytes, host_bytes = where(ds.calculate_qc_metrics())
    if backend == "cuda":
        assert (state, device_bytes > 0) == ("device", True)
    else:
        assert (state, device_bytes, host_bytes > 0) == ("host", 0, True)
    ds.release()
    assert where(ds) == ("disk", 0, 0)


def test_an_anndata_is_on_the_host(backend, small):
    ds = gk.open(small)
    assert where(ds)[:2] == ("host", 0)
    ds.calculate_qc_metrics().release()
    assert where(ds)[:2] == ("host", 0)


def test_to_device_packs_an_entry_into_about_four_bytes(cuda, simulated):
    ds = gk.open(simulated)
    ds.to_device()
    assert ds.residency.state == "device"
    assert 4 <= ds.residency.device_bytes / simulated.X.nnz < 5
    assert ds.history == ()


def test_a_subset_shares_its_parents_counts(backend, path):
    parent = gk.open(path)
    child = parent[:50].calculate_qc_metrics()
    assert where(parent) == where(child) != ("disk", 0, 0)
    parent.release()
    assert where(child) == ("disk", 0, 0)


def test_results_do_not_depend_on_where_the_counts_are(backend, small, path):
    with gk.settings.override(chunk_size=64):
        expected, ds = to_pca(small), to_pca(path).rewind()
        ds.release()
        ds.pca(n_comps=10)
    assert_same_dataset(ds, expected)
