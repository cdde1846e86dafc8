"""Packing while reading gives the usual way's blocks, and leaves to it whatever is unusual."""

import anndata
import h5py
import numpy as np
import pytest
from scipy import sparse

import gpukit as gk
from gpukit.backends.cpu import file_packing
from gpukit.engine import loading
from gpukit.io.arrays.base import Stretches


@pytest.fixture
def packed_pieces(monkeypatch):
    """Whether each piece took the short way, which small files are made to try."""
    outcomes = []

    def watched(*arguments):
        outcomes.append((part := file_packing.pack_from_file(*arguments)) is not None)
        return part

    monkeypatch.setattr(loading, "pack_from_file", watched)
    monkeypatch.setattr(loading, "_LEAST_FROM_FILE", 0)
    monkeypatch.setattr(file_packing, "_CACHED_ENTRIES", 100)
    return outcomes


def counts(dtype=np.float32):
    dense = np.random.default_rng(0).poisson(0.3, (300, 120)) * (np.arange(300) % 7 > 1)[:, None]
    return sparse.csr_matrix(dense.astype(dtype))


def write(path, matrix, index_type="i4", chunk=None):
    """Write the two arrays in turns, so that their chunks alternate in the file."""
    anndata.AnnData(matrix).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        arrays = {"indices": matrix.indices.astype(index_type), "data": matrix.data}
        for name, array in arrays.items():
            del file["X"][name]
            file["X"].create_dataset(name, array.shape, array.dtype, chunks=chunk and (chunk,))
        for at in range(0, matrix.nnz, 150):
            for name, array in arrays.items():
                file["X"][name][at : at + 150] = array[at : at + 150]
                file.flush()
    return path


def assert_read_as(path, matrix):
    with gk.settings.override(chunk_size=70):
        ds = gk.open(path).calculate_qc_metrics(qc_vars=[])
        found = sparse.vstack([part for part, _, _ in ds.chunked_X(layer="counts")])
    np.testing.assert_array_equal(found.toarray(), matrix.toarray())
    np.testing.assert_array_equal(ds.obs["total_counts"], matrix.sum(axis=1).A1)


@pytest.mark.parametrize(
    ("index_type", "dtype", "chunk"), [("i4", "f4", None), ("i4", "f4", 37), ("i8", "i4", 64)]
)
def test_every_entry_arrives(backend, tmp_path, packed_pieces, index_type, dtype, chunk):
    assert_read_as(write(tmp_path / "a.h5ad", counts(dtype), index_type, chunk), counts(dtype))
    assert packed_pieces
    assert all(packed_pieces)


@pytest.mark.parametrize("oddity", ["unsorted", "long row", "big-endian"])
def test_the_usual_way_takes_over(backend, tmp_path, packed_pieces, oddity):
    matrix = counts()
    if oddity == "unsorted":
        row = slice(*matrix.indptr[200:202])
        matrix.indices[row] = matrix.indices[row][::-1].copy()
    elif oddity == "long row":
        matrix = sparse.vstack([matrix, np.ones((1, 120), np.float32)], format="csr")
    path = write(tmp_path / "a.h5ad", matrix, ">i4" if oddity == "big-endian" else "i4", 37)
    assert_read_as(path, matrix)
    assert not all(packed_pieces)


def test_a_gene_outside_the_matrix_is_named(backend, tmp_path, packed_pieces):
    path = write(tmp_path / "a.h5ad", matrix := counts())
    with h5py.File(path, "r+") as file:
        file["X/indices"][matrix.indptr[201] - 1] = 120
    with pytest.raises(gk.InputError, match="120"):
        gk.open(path).calculate_qc_metrics()
    assert not all(packed_pieces)


def test_too_large_a_count_or_too_short_a_file_gives_nothing(tmp_path):
    (path := tmp_path / "entries").write_bytes(np.array([1, 2, 3, 4, 2**16, 5, 6, 7, 8], "i4"))
    genes, out = Stretches(str(path), np.dtype("i4"), [(0, 4, 0)]), np.zeros(16, np.uint8)

    def pack(address):
        values = genes._replace(places=[(0, 4, address)])
        return file_packing.pack_from_file(genes, values, np.array([0, 4]), 10, out, 0)

    assert pack(20)[1].largest == 8
    assert pack(16) is pack(24) is None
