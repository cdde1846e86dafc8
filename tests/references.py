"""Right answers, in float64, from scanpy or from plain NumPy.

Importing umap-learn takes many seconds, so graphs are checked against NumPy on both backends, and
tests on the CPU hold those references to scanpy's.
"""

import warnings
from contextlib import contextmanager
from importlib.metadata import version

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.spatial.distance import pdist, squareform

needs_scanpy_1_12 = pytest.mark.skipif(
    version("scanpy").startswith("1.11."), reason="scanpy 1.11 behaves differently"
)


@contextmanager
def quiet_scanpy():
    with warnings.catch_warnings(action="ignore"):
        import scanpy

        yield scanpy


def canonical(adata):
    """Copy as sorted float64 CSR, with names that every scanpy can use."""
    matrix = scipy.sparse.csr_matrix(adata.X, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    obs, var = (frame.set_axis(list(frame.index)) for frame in (adata.obs, adata.var))
    var["mt"] = var.index.str.upper().str.startswith("MT-")
    return anndata.AnnData(matrix, obs=obs.copy(), var=var.copy())


def scanpy_logged(adata):
    """Do in scanpy what `builders.to_logged` does, keeping the counts in a layer."""
    adata = canonical(adata)
    with quiet_scanpy() as sc:
        sc.pp.filter_genes(adata, min_cells=3)
        adata.layers["counts"] = adata.X.copy()
        sc.pp.normalize_total(adata, target_sum=1e4)
        sc.pp.log1p(adata)
    return adata


def dense(matrix):
    return np.asarray(matrix.toarray() if scipy.sparse.issparse(matrix) else matrix, np.float64)


def qc_columns(counts, mito, percent_top=()):
    """Return the QC columns of the cells and of the genes of a dense matrix."""
    totals, detected = counts.sum(axis=1), counts != 0
    with np.errstate(divide="ignore", invalid="ignore"):
        obs = {
            "n_genes_by_counts": detected.sum(axis=1),
            "total_counts": totals,
            "log1p_total_counts": np.log1p(totals),
            "total_counts_mt": counts[:, mito].sum(axis=1),
            "pct_counts_mt": 100 * counts[:, mito].sum(axis=1) / totals,
        }
        ranked = -np.sort(-counts, axis=1) if percent_top else None
        for n in percent_top:
            obs[f"pct_counts_in_top_{n}_genes"] = 100 * ranked[:, :n].sum(axis=1) / totals
    var = {
        "n_cells_by_counts": detected.sum(axis=0),
        "total_counts": counts.sum(axis=0),
        "mean_counts": counts.mean(axis=0),
        "pct_dropout_by_counts": 100 * (~detected).mean(axis=0),
    }
    return pd.DataFrame(obs), pd.DataFrame(var)


def normalized(counts, target_sum=None):
    totals = counts.sum(axis=1, keepdims=True)
    target_sum = target_sum or np.median(totals[totals > 0])
    return counts * target_sum / np.where(totals > 0, totals, 1)


def gene_moments(values):
    """Return each gene's mean and deviation as `scale` stores them."""
    constant = np.ptp(values, axis=0) == 0
    return values.mean(axis=0), np.where(constant, 1, values.std(axis=0, ddof=1))


def scaled(values, *, zero_center=True, max_value=None):
    mean, std = gene_moments(values)
    limit = np.inf if max_value is None else max_value
    return np.clip((values - mean * zero_center) / std, -limit, limit)


def principal_components(values, n_comps):
    """Return scores, loadings and variances; each component's largest loading is positive."""
    centred = values - values.mean(axis=0)
    _, singular, rows = np.linalg.svd(centred, full_matrices=False)
    loadings = rows[:n_comps].T
    loadings *= np.sign(loadings[np.abs(loadings).argmax(axis=0), np.arange(n_comps)])
    return centred @ loadings, loadings, singular[:n_comps] ** 2 / (len(values) - 1)


def all_distances(points, metric="euclidean"):
    """Return every pair's distance, with infinity from a point to itself."""
    distances = squareform(pdist(np.asarray(points, np.float64), metric))
    np.fill_diagonal(distances, np.inf)
    return distances


def umap_connectivities(ids, distances):
    """Return UMAP's weights for lists of other cells; a cell is one of its own neighbors."""
    n_obs, others = ids.shape
    distances = distances.astype(np.float64)
    nearest = np.where(distances > 0, distances, np.inf).min(axis=1, keepdims=True)
    nearest[np.isinf(nearest)] = 0
    beyond = np.maximum(distances - nearest, 0)

    means = distances.sum(axis=1, keepdims=True) / (others + 1)
    low = 1e-3 * np.where(nearest > 0, means, means.mean())
    high = low + 100 * beyond.max(axis=1, keepdims=True)
    for _ in range(30):
        width = np.sqrt(low * high)
        too_wide = np.exp(-beyond / width).sum(axis=1, keepdims=True) > np.log2(others + 1)
        low, high = np.where(too_wide, low, width), np.where(too_wide, width, high)

    weights = scipy.sparse.csr_matrix(
        (np.exp(-beyond / low).ravel(), ids.ravel(), np.arange(n_obs + 1) * others), (n_obs, n_obs)
    ).sorted_indices()
    return weights + weights.T - weights.multiply(weights.T)
