import subprocess
import sys
import tracemalloc

import anndata as ad
import dask.array as da
import h5py
import numpy as np
import pytest
from io_support import annotated, assert_reads, counts, write
from scipy import sparse

from gpukit.errors import InputError
from gpukit.io import open_source
from gpukit.io.arrays import tiles
from gpukit.io.matrices import csc, tiled

LAYOUTS = [np.array, sparse.csr_matrix, sparse.csc_matrix]


def matrix_of(x):
    return open_source(ad.AnnData(x)).matrix


def test_importing_loads_no_file_library():
    code = "import sys, gpukit.io; print(*{'anndata', 'h5py', 'zarr', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.mark.parametrize(
    "kind", [sparse.csr_matrix, sparse.csr_array, sparse.csc_matrix, sparse.csc_array]
)
@pytest.mark.parametrize(("indptr", "indices"), [("i4", "i4"), ("i8", "i4"), ("u4", ">i8")])
def test_sparse_with_any_index_types(kind, indptr, indices):
    adata = ad.AnnData(kind(counts()))
    adata.X.indptr, adata.X.indices = adata.X.indptr.astype(indptr), adata.X.indices.astype(indices)
    assert_reads(open_source(adata).matrix, counts())


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize("dtype", ["f2", "?", "u1", ">f4", "i8"])
def test_sparse_with_any_values(kind, dtype):
    adata = ad.AnnData(kind(counts()))
    adata.X.data = adata.X.data.astype(dtype)
    assert_reads(open_source(adata).matrix, counts().astype(dtype))


@pytest.mark.parametrize("kind", LAYOUTS)
def test_matrix_without_entries(kind):
    assert_reads(matrix_of(kind(np.zeros((4, 3)))), np.zeros((4, 3)))


def test_csr_is_not_copied():
    x = sparse.csr_matrix(counts())
    matrix = matrix_of(x)
    indices, values = matrix.read(3, 9)
    assert np.shares_memory(indices, x.indices)
    assert np.shares_memory(values, x.data)
    assert (matrix.in_memory, matrix.read_bytes_per_entry) == (True, 0)


def test_csc_keeps_repeats_and_leaves_the_callers_arrays():
    x = sparse.csc_matrix(([1.0, 2.0, 4.0], [2, 0, 2], [0, 3, 3]), shape=(3, 2))
    matrix = matrix_of(x)
    assert matrix.offsets().tolist() == [0, 1, 1, 3]
    assert matrix.read(0, 3)[1].tolist() == [2, 1, 4]
    assert (x.indices.tolist(), x.data.tolist()) == ([2, 0, 2], [1, 2, 4])


def test_csc_in_many_slabs_holds_what_it_announced(monkeypatch):
    monkeypatch.setattr(csc, "_SLAB_ENTRIES", 1)
    expected = counts(500, 400)
    matrix = matrix_of(sparse.csc_matrix(expected))
    announced = matrix.held_bytes
    tracemalloc.start()
    matrix.offsets()
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held == pytest.approx(announced, rel=0.1)
    assert peak < 1.5 * announced
    assert_reads(matrix, expected)


@pytest.mark.parametrize("dtype", ["f2", "f8", "?", "u1", "i2", ">f4", ">i4", "u8"])
def test_dense_with_any_values(dtype):
    assert_reads(matrix_of(counts().astype(dtype)), counts().astype(dtype))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tile_elements", [16, 600, 2**19])
@pytest.mark.parametrize(
    "arrange", [np.array, np.asfortranarray, np.asmatrix, lambda x: np.repeat(x, 2, 1)[:, ::2]]
)
def test_dense_in_any_order(arrange, tile_elements, monkeypatch):
    monkeypatch.setattr(tiles, "TILE_ELEMENTS", tile_elements)
    monkeypatch.setattr(tiled, "TILE_ELEMENTS", tile_elements)
    assert_reads(matrix_of(arrange(counts(270, 9))), counts(270, 9))


def test_memory_map(tmp_path):
    np.save(tmp_path / "x.npy", counts())
    assert_reads(matrix_of(np.load(tmp_path / "x.npy", mmap_mode="r")), counts())


def test_dense_nan_is_an_entry():
    matrix = matrix_of(np.array([[0, np.nan], [-0.0, 0], [np.inf, -1]]))
    assert matrix.offsets().tolist() == [0, 1, 1, 3]
    np.testing.assert_array_equal(matrix.read(0, 3)[1], [np.nan, np.inf, -1])


def test_very_sparse_dense_rows_take_little_memory():
    x = np.zeros((8000, 4000), np.uint8)
    x[::100, 7] = 1
    matrix = matrix_of(x)
    matrix.offsets()
    tracemalloc.start()
    indices, _ = matrix.read(0, 8000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert indices.tolist() == [7] * 80
    assert peak < x.size / 10


@pytest.mark.parametrize("seed", range(5))
def test_dense_estimate_errs_upward_from_a_few_rows(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    x = rng.poisson(rng.lognormal(-2, 0.5, (5000, 1)), (5000, 200))
    matrix, seen, read = matrix_of(x), [], tiles.MemoryTiles.read
    monkeypatch.setattr(
        tiles.MemoryTiles, "read", lambda *key: seen.append(len(read(*key))) or read(*key)
    )
    assert 1 <= matrix.estimate_entries() / np.count_nonzero(x) < 1.6
    assert matrix.sample_values().min() > 0
    assert sum(seen) < 200


@pytest.mark.parametrize("kind", LAYOUTS)
@pytest.mark.parametrize("chunks", [(25, -1), (-1, 20), ((1, 0, 40, 20), (30, 7))])
def test_dask(kind, chunks):
    x = da.from_array(counts(), chunks).map_blocks(kind, meta=kind(np.zeros((0, 0), np.float32)))
    assert_reads(matrix_of(x), counts())


def test_dask_that_misstates_its_type():
    x = da.from_array(counts(), 20).map_blocks(lambda chunk: chunk / 2, dtype=np.int64)
    with pytest.raises(InputError, match="float32 values, but declares int64"):
        matrix_of(x).offsets()


@pytest.mark.parametrize("kind", LAYOUTS)
@pytest.mark.parametrize("cells", [slice(5, 40), [9, 2, 30]])
def test_view(kind, cells):
    view = annotated(kind(counts()))[cells, 3:20]
    source = open_source(view)
    assert_reads(source.matrix, counts()[cells, 3:20])
    assert_reads(open_source(view, layer="doubled").matrix, 2 * counts()[cells, 3:20])
    assert_reads(open_source(view, use_raw=True).matrix, counts(61, 40, seed=1)[cells])
    source.obs["depth"] = -1
    source.obsm["place"][0] = source.obsp["graph"].data[0] = source.uns["notes"]["more"] = -1
    assert view.is_view
    assert type(source.obsm["place"]) is np.ndarray
    assert view.obs["depth"].min() >= 0


@pytest.mark.parametrize("kind", LAYOUTS)
@pytest.mark.parametrize("mode", ["r", "r+"])
def test_backed(kind, mode, tmp_path):
    adata = ad.read_h5ad(write(annotated(kind(counts())), tmp_path / "a.h5ad"), backed=mode)
    source = open_source(adata)
    assert not source.matrix.in_memory or kind is sparse.csc_matrix
    assert_reads(source.matrix, counts())
    assert_reads(open_source(adata, use_raw=True).matrix, counts(61, 40, seed=1))
    assert_reads(open_source(adata, layer="doubled").matrix, 2 * counts())
    assert_reads(open_source(adata[[9, 2, 30]]).matrix, counts()[[9, 2, 30]])
    adata.file.close()
    assert_reads(open_source(adata).matrix, counts())
    assert not adata.file.is_open


def test_sparse_dataset_in_a_file_that_has_no_path():
    with h5py.File("unsaved", "w", driver="core", backing_store=False) as file:
        ad.io.write_elem(file, "X", sparse.csr_matrix(counts()))
        assert_reads(matrix_of(ad.io.sparse_dataset(file["X"])), counts())


@pytest.mark.parametrize("kind", LAYOUTS)
def test_change_in_place_is_noticed(kind):
    x = kind(counts(3000, 300) * (counts(3000, 300, seed=1) > 2))
    matrix = matrix_of(x)
    matrix.check_unchanged()
    values = x if kind is np.array else x.data
    np.log1p(values, out=values)
    for look in (matrix.check_unchanged, matrix.offsets, matrix.sample_values):
        with pytest.raises(InputError, match="changed in place.*scanpy"):
            look()


@pytest.mark.parametrize("value", [0, 1])
def test_dense_change_that_the_sample_misses_is_no_wrong_read(value):
    x = counts(3000, 300)
    matrix = matrix_of(x)
    matrix.offsets()
    x[5] = value
    with pytest.raises(InputError, match="changed after"):
        matrix.read(0, 10)


def test_replacing_the_callers_matrix_changes_nothing():
    adata = ad.AnnData(sparse.csr_matrix(counts()))
    matrix = open_source(adata).matrix
    adata.X.data = np.log1p(adata.X.data)
    assert_reads(matrix, counts())
