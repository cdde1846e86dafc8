"""Unusual shapes on the GPU, beside the usual one: none may fall off a cliff."""

import warnings

import cupy as cp
import numpy as np
import workloads
from anndata import AnnData
from measuring import median_seconds
from scipy import sparse

import gpukit as gk

CELLS, POINTS = 100_000, 200_000


def variants(matrix):
    """Yield the same entries among more genes, and with other values."""
    yield "as drawn", matrix
    for genes in (36_601, 60_664, 200_000):
        places = np.sort(np.random.default_rng(0).choice(genes, matrix.shape[1], replace=False))
        arrays = matrix.data, places.astype(np.int32)[matrix.indices], matrix.indptr
        yield f"{genes:,} genes", sparse.csr_matrix(arrays, (matrix.shape[0], genes))
    large = matrix.copy()
    large.data[:: len(large.data) // 100] = 70_000
    yield "some counts past 65,535", large
    yield "fractional values", matrix * np.float32(0.7)


def measure_counts(matrix):
    for label, variant in variants(matrix):
        adata = AnnData(variant)
        adata.var["mt"] = np.arange(adata.n_vars) < 100
        seconds, _ = median_seconds(lambda it: workloads.to_pca(gk.open(it)), lambda it=adata: it)
        print(f"{CELLS:,} cells to PCA, {label}: {seconds:.3f} s")


def measure_search():
    ds = gk.open(AnnData(sparse.csr_matrix((POINTS, 2), dtype=np.float32)))
    for dims, k in ((2, 15), (8, 15), (9, 15), (50, 15), (50, 200), (128, 15), (1024, 15)):
        ds.obsm["points"] = cp.random.default_rng(0).standard_normal((POINTS, dims), "f4").get()
        seconds, _ = median_seconds(
            lambda _, k=k: ds.neighbors(
                k, use_rep="points", algorithm="exact", check=False
            ).rewind(),
            repeats=1,
        )
        print(f"{POINTS:,} points, {dims} dimensions, k = {k}: {seconds:.3f} s")


if __name__ == "__main__":
    gk.settings.backend, gk.settings.progress = "cuda", False
    # The fractional values are no counts, and every run would say so.
    warnings.simplefilter("ignore", gk.GpukitWarning)
    measure_counts(workloads.counts_in_memory(CELLS, cp)[0].X)
    measure_search()
