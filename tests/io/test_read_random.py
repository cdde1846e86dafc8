"""Random matrices, types, formats and chunk sizes against plain NumPy."""

import numpy as np
import pytest
from io_support import read_dense, store, tenx_like, write_market, write_table, write_tenx_hdf5
from scipy import sparse

import gpukit as gk
from gpukit.io import open_source
from gpukit.io.matrices import sorting

FORMS = ("h5ad", "zarr", "memory", "tenx", "market", "table")
DTYPES = ("u1", "i2", "u4", "i8", "f4", "f8")


def random_matrix(rng, n_vars, *, whole):
    dtype, shape = np.dtype(rng.choice(DTYPES)), (rng.integers(1, 30), n_vars)
    most = min(np.iinfo(dtype).max, 10**9) if dtype.kind in "iu" else rng.choice([9, 10**6])
    x = rng.integers(0, most, shape) * (rng.random(shape) < rng.choice([0, 0.05, 0.5, 1]))
    return (x if whole or dtype.kind != "f" else x / 16).astype(dtype)


def save(form, adata, rng, path):
    if form == "tenx":
        return write_tenx_hdf5(adata, path.with_suffix(".h5"))
    if form == "market":
        return write_market(
            adata, path, rng.choice(["{}", "GSM1_{}.gz"]), legacy=rng.random() < 0.5
        )
    if form == "table":
        path = path.with_suffix(rng.choice([".csv", ".tsv.gz"]))
        return write_table(adata, path, rng.choice(["rows", "columns"]), rng.choice(list(",\t; ")))
    adata.X = (adata.X.tocsr, adata.X.tocsc, adata.X.toarray)[rng.integers(3)]()
    if form == "memory":
        return adata
    layout = {}
    if sparse.issparse(adata.X) and adata.X.nnz:
        layout["chunks"] = (int(rng.integers(adata.X.nnz // 6, adata.X.nnz) + 1),)
    return store(path.with_suffix(f".{form}"), adata.X, **layout)


@pytest.mark.usefixtures("cpu")
@pytest.mark.filterwarnings("ignore:No mitochondrial", "ignore:The samples have")
@pytest.mark.parametrize("seed", range(36))
def test_agrees_with_numpy(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(sorting, "_LEAST_BATCH", int(rng.integers(1, 50)))
    n_vars, join = int(rng.integers(1, 25)), rng.choice(["inner", "outer"])
    inputs, expected, present = [], [], []
    for number, form in enumerate([FORMS[seed % 6], *rng.choice(FORMS, rng.integers(3))]):
        x = random_matrix(rng, n_vars, whole=form == "tenx")
        genes = np.flatnonzero((rng.random(n_vars) < 0.8) | (np.arange(n_vars) == 0))
        genes = np.arange(n_vars) if form in {"h5ad", "zarr"} else rng.permutation(genes)
        inputs.append(save(form, tenx_like(x)[:, genes].copy(), rng, tmp_path / str(number)))
        present.append(np.isin(np.arange(n_vars), genes))
        expected.append(x * present[-1])
    given = inputs if len(inputs) > 1 else inputs[0]

    source = open_source(given, join=join, host_bytes=int(rng.choice([1, 10**9])))
    order = [int(name.removeprefix("gene")) for name in source.var.index]
    kept = np.all(present, axis=0) if join == "inner" else np.any(present, axis=0)
    assert sorted(order) == np.flatnonzero(kept).tolist()
    expected = np.vstack(expected, dtype=np.float64)[:, order]
    for start, stop in np.sort(rng.integers(0, len(expected) + 1, (8, 2))).tolist():
        np.testing.assert_array_equal(read_dense(source.matrix, start, stop), expected[start:stop])

    with gk.settings.override(chunk_size=int(rng.integers(1, 40))):
        ds = gk.open(given, join=join).calculate_qc_metrics()
    np.testing.assert_array_equal(ds.obs["total_counts"], expected.sum(axis=1))
    np.testing.assert_array_equal(ds.obs["n_genes_by_counts"], (expected != 0).sum(axis=1))
    np.testing.assert_array_equal(ds.var["n_cells_by_counts"], (expected != 0).sum(axis=0))
