import os
import shutil

import anndata as ad
import h5py
import numcodecs
import numpy as np
import pytest
import zarr
from io_support import counts, store, write
from scipy import sparse
from zarr.codecs import BloscCodec, GzipCodec, ZstdCodec

from gpukit.errors import InputError
from gpukit.io import open_source


def csr():
    return sparse.csr_matrix(counts())


@pytest.fixture(params=["memory", "a.h5ad", "a.zarr"])
def give(request, tmp_path):
    """Hand an AnnData over as it is, or as a file."""
    if request.param == "memory":
        return lambda adata: adata
    return lambda adata: write(adata, tmp_path / request.param)


@pytest.mark.parametrize(
    ("adata", "options", "message"),
    [
        (ad.AnnData(layers={"counts": counts()}), {}, "no X in .*layer='counts'"),
        (ad.AnnData(counts()), {"use_raw": True}, "no raw in"),
        (ad.AnnData(counts()), {"layer": "raw"}, "no layer 'raw' in"),
        (ad.AnnData(counts()), {"layer": "a", "use_raw": True}, "not both"),
        (ad.AnnData(counts().astype(complex)), {}, "complex128 values"),
        (ad.AnnData(csr().astype(complex)), {}, "complex128 values"),
        (ad.AnnData(np.array([["a", "b"]], object)), {}, "not real numbers"),
        (ad.AnnData(sparse.csr_matrix((0, 3))), {}, "no cells in"),
        (ad.AnnData(sparse.csr_matrix((3, 0))), {}, "no genes in"),
    ],
)
def test_nothing_to_analyse(adata, options, message, give):
    with pytest.raises(InputError, match=message):
        open_source(give(adata), **options)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize("from_file", [False, True])
@pytest.mark.parametrize(
    ("part", "values", "message"),
    [
        ("indptr", [0, 1, 3], "has 3 elements, not 4"),
        ("indptr", [1, 1, 2, 3], "starts at 1"),
        ("indptr", [0, 2, 1, 3], "decreases at (cell|gene) 1"),
        ("indptr", [0, 1, 2, 2], "ends at 2, but it has 3 values"),
        ("indptr", [0, 1, 2, 4], "ends at 4, but it has 3 values"),
        ("indptr", [0, 1, -(2**31), 3], "32-bit overflow"),
        ("indices", [0, 1], "2 indices for 3 values"),
        ("indices", [0.0, 1.0, 2.5], "not integers"),
    ],
)
def test_damaged_sparse_matrix(kind, from_file, part, values, message, tmp_path):
    adata = ad.AnnData(kind(np.eye(3)))
    setattr(adata.X, part, np.array(values))
    matrix = open_source(store(tmp_path / "a.h5ad", adata.X) if from_file else adata).matrix
    with pytest.raises(InputError, match=message):
        matrix.offsets()


@pytest.mark.parametrize("index", [-1, 3])
def test_csc_cell_index_out_of_range(index):
    adata = ad.AnnData(sparse.csc_matrix(np.eye(3)))
    adata.X.indices[1] = index
    with pytest.raises(InputError, match=f"cell index {index}, but 3 cells"):
        open_source(adata).matrix.offsets()


def test_not_a_source():
    with pytest.raises(InputError, match="ndarray: give a path or an AnnData"):
        open_source(counts())


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a.h5ad", lambda path: None, "does not exist"),
        ("a.h5ad", lambda path: path.write_text("<html>"), "signature"),
        ("a.zip", lambda path: path.write_text("<html>"), "not a zip file"),
        ("a.pdf", lambda path: path.write_text("%PDF"), "not in a format .*h5ad, zarr"),
        ("a.zarr", lambda path: path.mkdir(), "not in a format"),
        ("a.h5ad", lambda path: h5py.File(path, "w").close(), "no obs or var"),
        ("a.zarr", zarr.open_group, "no obs or var"),
        ("a.h5ad", lambda path: os.truncate(store(path, csr()), 5000), "truncated"),
        ("a.zarr", lambda path: shutil.rmtree(store(path, csr()) / "X/data"), "has no data"),
    ],
)
def test_wrong_file(name, make, message, tmp_path):
    make(tmp_path / name)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        open_source(tmp_path / name)


def test_shape_that_disagrees_with_the_annotations(tmp_path):
    with h5py.File(path := store(tmp_path / "a.h5ad", csr()), "r+") as file:
        file["X"].attrs["shape"] = 61, 40
    with pytest.raises(InputError, match="is 61 x 40, but .* 37 genes"):
        open_source(path)


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 100)])
@pytest.mark.parametrize("compression", [None, "gzip", "lzf"])
def test_file_damaged_between_reads(damage, compression, tmp_path):
    matrix = open_source(path := store(tmp_path / "a.h5ad", csr(), compression=compression)).matrix
    matrix.offsets()
    damage(path)
    with pytest.raises(InputError, match="a.h5ad was changed"):
        matrix.read(0, 61)


@pytest.mark.parametrize("kept", [0, 0.8])
@pytest.mark.parametrize(
    "layout",
    [
        {"compressors": None},
        {"compressors": ZstdCodec()},
        {"compressors": BloscCodec()},
        {"compressors": GzipCodec()},
        {"shards": (400,)},
    ],
    ids=["plain", "zstd", "blosc", "gzip", "shards"],
)
def test_truncated_chunk(layout, kept, tmp_path):
    path = store(tmp_path / "a.zarr", csr(), chunks=(200,), **layout)
    chunk = path / "X/data/c/1"
    os.truncate(chunk, int(kept * chunk.stat().st_size))
    with pytest.raises(InputError, match="a.zarr.*data/c/1 .*truncated"):
        open_source(path).matrix.read(0, 61)


@pytest.mark.parametrize("codec", [numcodecs.Zstd(), numcodecs.Blosc(), numcodecs.Zlib()], ids=str)
@pytest.mark.parametrize("length", [199, 201])
def test_chunk_of_the_wrong_length(codec, length, tmp_path):
    path = store(tmp_path / "a.zarr", csr(), zarr_format=2, chunks=(200,), compressors=codec)
    (path / "X/data/1").write_bytes(codec.encode(np.ones(length, np.float32)))
    with pytest.raises(InputError, match="data/1 is damaged"):
        open_source(path).matrix.read(0, 61)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("a.h5ad.gz", "Unpack it"),
        ("a.tar.gz", "Unpack it"),
        ("a.RDS.gz", "Export it from R"),
        ("a.xlsx", "Save it as CSV"),
    ],
)
def test_other_formats_get_advice(name, advice, tmp_path):
    (tmp_path / name).write_bytes(b"other")
    with pytest.raises(InputError, match=f"{name} is not in a format .*{advice}"):
        open_source(tmp_path / name)


@pytest.mark.parametrize("name", ["a.h5ad", "a.h5", "a.csv", "a.mtx.gz", "a.zip"])
def test_empty_file(name, tmp_path):
    (tmp_path / name).touch()
    with pytest.raises(InputError, match=f"{name} is empty"):
        open_source(tmp_path / name)


def test_unreadable_file(tmp_path):
    (path := store(tmp_path / "a.h5ad", csr())).chmod(0)
    if os.access(path, os.R_OK):
        pytest.skip("this user may read any file")
    with pytest.raises(InputError, match="a.h5ad.*Permission denied"):
        open_source(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"genome": "mm10"}, "genome='mm10' does not apply to .*a.h5ad"),
        ({"genes_in": "rows"}, "genes_in='rows' does not apply"),
        ({"genes_in": "row"}, "genes_in must be 'rows' or 'columns'"),
        ({"join": "left"}, "join must be 'inner' or 'outer'"),
        ({"gex_only": "no"}, "gex_only must be True or False"),
    ],
)
def test_arguments_are_never_ignored(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        open_source(store(tmp_path / "a.h5ad", csr()), **options)


@pytest.mark.parametrize(
    ("shape", "entries", "message"),
    [
        ((61, 10**12), 5, "1,000,000,000,000 features, .* at most 20,000,000"),
        ((10**12, 37), 5, "1,000,000,000,000 cells"),
        ((61, 37), 10**12, "entries a cell, .* at most 50,000,000"),
    ],
)
def test_declared_size_past_a_limit(shape, entries, message, tmp_path):
    with h5py.File(path := store(tmp_path / "a.h5ad", csr()), "r+") as file:
        file["X"].attrs["shape"] = shape
        del file["X/data"]
        file.create_dataset("X/data", (entries,), "f4", chunks=(4,))
    with pytest.raises(InputError, match=f"a.h5ad has .*{message}"):
        open_source(path)


def test_declared_annotations_past_a_limit(tmp_path):
    with h5py.File(path := store(tmp_path / "a.h5ad", csr()), "r+") as file:
        del file["var/_index"]
        file.create_dataset("var/_index", (10**12,), "S9", chunks=(4,))
    with pytest.raises(InputError, match="1,000,000,000,000 features"):
        open_source(path)


def test_one_cell_past_the_limit(tmp_path):
    with h5py.File(path := store(tmp_path / "a.h5ad", csr()), "r+") as file:
        file["X/indptr"][1:] = 10**8
        for part in ("X/data", "X/indices"):
            del file[part]
            file.create_dataset(part, (10**8,), "i4", chunks=(2**20,))
    with pytest.raises(InputError, match="100,000,000 entries in one cell"):
        open_source(path).matrix.offsets()
