"""Workers read their own rows where they can, and are sent them otherwise."""

import os
import shutil
import threading

import anndata
import faults
import h5py
import numpy as np
import pytest
import scipy.io
import zarr
from builders import annotate
from comparisons import assert_identical
from faults import on_workers
from numpy.testing import assert_allclose, assert_array_equal
from vector_support import embedding, saved

import gpukit as gk
from gpukit.io.matrices import carried

pytestmark = [pytest.mark.usefixtures("cpu"), pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture
def client(attach):
    return attach(2)


@pytest.fixture(scope="module")
def counts(small):
    return small.X[:61, :90]


def assert_totals(source, matrix, **options):
    ds = gk.open(source, **options).calculate_qc_metrics()
    assert_array_equal(ds.obs["total_counts"], np.ravel(matrix.sum(axis=1)))
    assert_array_equal(ds.var["total_counts"], np.ravel(matrix.sum(axis=0)))
    assert len(ds.residency.workers) == 2
    return ds


def written(adata, path):
    (adata.write_zarr if path.suffix == ".zarr" else adata.write_h5ad)(path)
    return path


def test_files_are_read_by_the_workers(client, counts, tmp_path):
    layered = annotate(counts * 2)
    layered.layers["counts"] = counts
    parts = annotate(counts[:9]), annotate(counts[9:40])[:, ::-1].copy(), annotate(counts[40:])
    samples = [written(it, tmp_path / f"sample{n}.h5ad") for n, it in enumerate(parts)]
    scipy.io.mmwrite(tmp_path / "matrix.mtx", counts.T)
    (tmp_path / "barcodes.tsv").write_text("".join(f"c{n}\n" for n in range(61)))
    (tmp_path / "genes.tsv").write_text("".join(f"id{n}\tg{n}\n" for n in range(90)))

    with on_workers(client, faults.forbid_pieces):
        assert_totals(written(annotate(counts.tocsc()), tmp_path / "csc.h5ad"), counts)
        assert_totals(written(annotate(counts.toarray()), tmp_path / "dense.zarr"), counts)
        assert_totals(written(layered, tmp_path / "layers.zarr"), counts, layer="counts")
        assert_totals(samples, counts)
        assert_totals(tmp_path / "matrix.mtx", counts)
        assert_totals(anndata.read_h5ad(samples[0], backed="r"), counts[:9])
        stored = anndata.io.sparse_dataset(zarr.open_group(tmp_path / "layers.zarr")["X"])
        assert_totals(annotate(stored), counts * 2)


def test_rows_in_memory_are_sent_in_pieces(client, counts, monkeypatch):
    monkeypatch.setattr(carried, "PIECE_ENTRIES", counts.nnz // 7)
    for matrix in (counts, counts.tocsc(), counts.toarray()):
        ds = assert_totals(annotate(matrix), counts)
    with on_workers(client, faults.forbid_pieces), on_workers(client, faults.forbid_reading):
        assert ds.normalize_total().log1p().pca(2).obsm["X_pca"].any()


def test_rows_that_are_too_many_to_send_are_refused(client):
    with (
        gk.settings.override(host_budget="6MB"),
        pytest.raises(gk.MemoryBudgetError, match="do not fit.*write it to a file"),
    ):
        gk.open(annotate(np.ones((1000, 1000), np.float32))).calculate_qc_metrics()


def test_fewer_cells_than_workers(client, counts):
    ds = gk.open(annotate(counts[:1])).calculate_qc_metrics()
    assert ds.obs["total_counts"].tolist() == [counts[0].sum()]


@pytest.mark.parametrize("chunks", [(61, 90), (7, 31), ((0, 30, 0, 1, 30), (89, 1))], ids=str)
def test_a_dask_array_however_it_is_chunked(client, counts, chunks):
    array = pytest.importorskip("dask.array").from_array(counts.toarray(), chunks)
    sparse = array.map_blocks(scipy.sparse.csr_matrix, meta=counts[:0, :0])
    with on_workers(client, faults.forbid_pieces):
        assert_totals(annotate(array), counts)
        assert_totals(annotate(sparse), counts)


def test_a_persisted_dask_array(client, counts):
    array = pytest.importorskip("dask.array").from_array(counts.toarray(), (20, 45))
    persisted = client.persist(array + 0, workers=list(client.nthreads())[:1])
    with on_workers(client, faults.forbid_pieces):
        ds = assert_totals(annotate(persisted), counts)
        assert_totals(annotate(persisted[::-1] * 2), counts[::-1] * 2)
    assert_identical(ds.to_anndata().layers["counts"], counts)
    gk.settings.client = None
    assert_identical(ds.to_anndata().layers["counts"], counts)


def test_an_array_is_read_right_after_it_was_persisted(client, counts):
    array = pytest.importorskip("dask.array").from_array(counts.toarray(), (2, 45))
    for rows in range(3, 7):
        array = array.rechunk((rows, 45)) + 0
    adata = annotate(array)
    adata.X = client.persist(array)
    assert_totals(adata, counts)


def test_a_persisted_chunk_that_is_zeroed_on_its_way(client):
    ones = pytest.importorskip("dask.array").ones((4, 40_000), chunks=(2, -1))
    holder = list(client.nthreads())[:1]
    ds = gk.open(annotate(client.persist(ones + 0, workers=holder)))
    ds.estimate()
    with (
        on_workers(client, faults.zero_frames, 2**16, workers=holder),
        pytest.raises(gk.VerificationError, match=f"chunk of the Dask array.*{holder[0]}"),
    ):
        ds.calculate_qc_metrics()


def test_a_dask_array_that_workers_read_as_zeros(client, counts):
    array, driver = pytest.importorskip("dask.array").from_array(counts.toarray(), 25), os.getpid()
    ds = gk.open(annotate(array.map_blocks(lambda chunk: chunk * (os.getpid() == driver))))
    with pytest.raises(gk.InputError, match="another matrix.*shared file system"):
        ds.calculate_qc_metrics()


def test_a_dask_array_that_cannot_be_pickled_is_sent(client, counts):
    array, lock = pytest.importorskip("dask.array"), threading.Lock()
    assert_totals(annotate(array.from_array(counts.toarray(), 25, lock=lock)), counts)


@pytest.mark.parametrize(
    ("other", "reason"), [("absent", "Cannot read"), ("old", "another matrix")]
)
def test_a_source_that_a_worker_cannot_see(client, counts, tmp_path, other, reason):
    path = written(annotate(counts), tmp_path / "counts.h5ad")
    written(annotate(counts * 2), tmp_path / "old")
    ds, blind = gk.open(path), list(client.nthreads())[1]
    with (
        on_workers(client, faults.see_elsewhere, str(path), str(tmp_path / other), workers=[blind]),
        pytest.raises(gk.InputError, match=f"(?s){blind}.*{reason}.*{path}.*shared file system"),
    ):
        ds.calculate_qc_metrics()
    assert not ds.history
    assert ds.calculate_qc_metrics().obs["total_counts"].sum() == counts.sum()


def test_a_stale_copy_is_told_by_its_time_and_a_faithful_one_is_read(client, counts, tmp_path):
    path, stale = written(annotate(counts), tmp_path / "counts.h5ad"), counts.copy()
    stale.data[stale.indptr[2] : stale.indptr[3]] *= 3
    copy = written(annotate(stale), tmp_path / "copy.h5ad")
    os.utime(copy, (1e9, 1e9))
    with on_workers(client, faults.see_elsewhere, str(path), str(copy)):
        with pytest.raises(gk.InputError, match="another matrix.*cp -p"):
            gk.open(path).calculate_qc_metrics()
        shutil.copy2(path, copy)
        assert_totals(path, counts)


def test_a_source_that_changes_is_noticed(client, counts, simulated, tmp_path):
    ds = gk.open(written(annotate(counts), tmp_path / "counts.h5ad"))
    written(annotate(counts[::-1]), tmp_path / "counts.h5ad")
    with pytest.raises(gk.InputError, match="changed, replaced or removed"):
        ds.calculate_qc_metrics()

    adata = simulated.copy()
    ds = gk.open(adata).calculate_qc_metrics().release()
    adata.X.data[12_345] += 1
    with pytest.raises(gk.InputError, match="rows 0 to 299.*changed"):
        ds.calculate_qc_metrics()


def test_errors_name_rows_of_the_whole_source(client, counts):
    matrix, rows = counts.toarray(), embedding()
    matrix[50, 3] = rows[450, 0] = np.nan
    with pytest.raises(gk.InputError, match=r"'cell50' \(row 50\).*'gene3' is NaN"):
        gk.open(annotate(matrix)).calculate_qc_metrics()
    with pytest.raises(gk.InputError, match="row 450 of"):
        gk.open_vectors(rows).qr()


def assert_triangle(source, rows):
    triangle, exact = gk.open_vectors(source).qr()[1], rows.astype(np.float64)
    assert_allclose(triangle.T @ triangle, exact.T @ exact, atol=1e-8)


def test_stored_vectors_are_read_by_the_workers(client, tmp_path):
    rows = embedding()
    rows[:350] = rows[:350].astype(np.float16)
    first = saved(tmp_path / "first.npy", rows[:350].astype(np.float16))
    with h5py.File(tmp_path / "rest.h5", "w") as file:
        file.create_dataset("rows", data=rows[350:], chunks=(64, 5))
    with on_workers(client, faults.forbid_pieces):
        assert_triangle([first, tmp_path / "rest.h5"], rows)
        assert_triangle(np.load(first, mmap_mode="r"), rows[:350])


def test_a_map_that_is_not_its_file_is_sent(client, tmp_path):
    path = saved(tmp_path / "rows.npy", embedding())
    private, mapped = np.load(path, mmap_mode="c"), np.load(path, mmap_mode="r")
    private[77] = 100
    for array in (private, mapped[::-1], mapped[100:], mapped[:, ::2]):
        assert_triangle(array, np.array(array))
