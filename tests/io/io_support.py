"""Builders and comparers for the readers' tests."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import zarr
from anndata.io import write_elem
from scipy import sparse


def counts(n_obs=61, n_vars=37, seed=0):
    """Sparse counts as a dense array, with empty cells at both ends and inside."""
    values = np.random.default_rng(seed).poisson(0.4, (n_obs, n_vars)).astype(np.float32)
    values[[0, n_obs // 2, -1]] = 0
    return values


def names(prefix, count):
    return pd.DataFrame(index=[f"{prefix}{number}" for number in range(count)])


def annotated(x):
    """An AnnData with something in every slot. Its raw has other genes than its X."""
    n_obs, n_vars = x.shape
    adata = ad.AnnData(x, obs=names("cell", n_obs), var=names("gene", n_vars))
    adata.obs["depth"] = np.arange(n_obs)
    adata.obs["kind"] = pd.Categorical(["a", "b"] * n_obs)[:n_obs]
    adata.layers["doubled"] = sparse.csr_matrix(2 * counts(n_obs, n_vars))
    adata.obsm["place"] = np.ones((n_obs, 2))
    adata.varm["load"] = np.ones((n_vars, 2))
    adata.obsp["graph"] = sparse.identity(n_obs, format="csr")
    adata.varp["links"] = np.eye(n_vars)
    adata.uns["notes"] = {"sizes": np.arange(3)}
    raw = sparse.csr_matrix(counts(n_obs, n_vars + 3, seed=1))
    adata.raw = ad.AnnData(raw, obs=names("cell", n_obs), var=names("raw", n_vars + 3))
    return adata


def write(adata, path):
    with warnings.catch_warnings(action="ignore"):
        (adata.write_h5ad if path.suffix == ".h5ad" else adata.write_zarr)(path)
    return path


def store(path, x, *, zarr_format=3, **layout):
    """Write a file whose matrix is laid out as h5py's or zarr's keywords say."""
    if path.suffix == ".h5ad":
        with h5py.File(path, "w", userblock_size=layout.pop("userblock_size", None)) as root:
            _fill(root, root.create_dataset, x, layout)
    else:
        root = zarr.open_group(path, mode="w", zarr_format=zarr_format)
        _fill(root, root.create_array, x, layout)
    return path


def _fill(root, create, x, layout):
    with warnings.catch_warnings(action="ignore"):
        write_elem(root, "obs", names("cell", x.shape[0]))
        write_elem(root, "var", names("gene", x.shape[1]))
    if isinstance(x, np.ndarray):
        create("X", data=x, **layout)
        return
    root.create_group("X").attrs.update({"encoding-type": f"{x.format}_matrix", "shape": x.shape})
    create("X/indptr", data=x.indptr)
    create("X/indices", data=x.indices, **layout)
    create("X/data", data=x.data, **layout)


def read_dense(matrix, start, stop):
    """Read rows, hold them to the contract, and spread them out."""
    offsets = matrix.offsets()
    indices, values = matrix.read(start, stop)
    assert offsets.dtype == np.int64
    for array in (indices, values):
        assert array.shape == (offsets[stop] - offsets[start],)
        assert array.flags.c_contiguous
        assert array.dtype.isnative
    dense = np.zeros((stop - start, matrix.shape[1]))
    rows = np.repeat(np.arange(stop - start), np.diff(offsets[start : stop + 1]))
    np.add.at(dense, (rows, indices), values)
    return dense


def assert_reads(matrix, expected):
    """Compare reads that are whole, empty, in order, and in any order from several threads."""
    expected = np.asarray(expected, np.float64)
    n_obs = len(expected)
    assert matrix.shape == expected.shape
    assert matrix.estimate_entries() >= np.count_nonzero(expected)
    assert np.isin(np.nan_to_num(matrix.sample_values()), np.nan_to_num(expected)).all()

    def compare(span):
        np.testing.assert_array_equal(read_dense(matrix, *span), expected[slice(*span)])

    for span in [*pairwise([*range(0, n_obs, n_obs // 6 + 1), n_obs]), (1, 1), (0, 1), (0, n_obs)]:
        compare(span)
    matrix.release_buffers()
    with ThreadPoolExecutor(3) as threads:
        spans = np.sort(np.random.default_rng(0).integers(0, n_obs + 1, (6, 2)))
        list(threads.map(compare, spans.tolist()))
    assert matrix.estimate_entries() == matrix.offsets()[-1]
    matrix.check_unchanged()
