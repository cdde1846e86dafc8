"""Seeded random matrices, types, layouts and chunk sizes, against plain NumPy."""

import numpy as np
import pytest
import scipy.sparse
from builders import UNLIMITED, annotate, raw_csr, shuffle_within_rows
from comparisons import assert_same_qc, assert_same_values
from numpy.testing import assert_allclose, assert_array_equal
from references import dense, gene_moments, normalized, principal_components, qc_columns, scaled

import gpukit as gk

pytestmark = pytest.mark.filterwarnings("ignore::gpukit.GpukitWarning")

LARGEST = {
    "bool": 1,
    "int8": 127,
    "uint8": 255,
    "int16": 32_767,
    "uint16": 65_535,
    "int32": 200_000,
    "uint32": 200_000,
    "int64": 200_000,
    "uint64": 200_000,
    "float32": 200_000,
    "float64": 200_000,
}


def with_stored_zeros(counts, _):
    matrix = scipy.sparse.csr_matrix(np.ones_like(counts))
    matrix.data[:] = counts.ravel()
    return matrix


def with_int64_indices(counts, _):
    matrix = scipy.sparse.csr_matrix(counts)
    return raw_csr(matrix.data, np.int64(matrix.indices), np.int64(matrix.indptr), matrix.shape)


LAYOUTS = [
    lambda counts, _: counts.copy(),
    lambda counts, _: np.asfortranarray(counts),
    lambda counts, _: scipy.sparse.csr_matrix(counts),
    lambda counts, _: scipy.sparse.csr_array(counts),
    lambda counts, _: scipy.sparse.csc_matrix(counts),
    lambda counts, rng: shuffle_within_rows(scipy.sparse.csr_matrix(counts), rng),
    with_stored_zeros,
    with_int64_indices,
]


def draw(seed):
    """Draw counts with empty cells and genes, and a few values near their type's limit."""
    rng = np.random.default_rng(seed)
    dtype = list(LARGEST)[seed % len(LARGEST)]
    shape = rng.integers(12, 90), rng.choice([8, 31, 32, 33, 100, 257])
    counts = rng.geometric(0.3, shape) * (rng.random(shape) < rng.uniform(0.2, 0.9))
    counts[rng.random(shape) < rng.choice([0, 0.01])] = LARGEST[dtype]
    counts[rng.random(shape[0]) < 0.15] = 0
    counts[:, rng.random(shape[1]) < 0.1] = 0
    counts = np.minimum(counts, LARGEST[dtype]).astype(dtype)
    adata = annotate(LAYOUTS[seed % len(LAYOUTS)](counts, rng))
    return rng, dense(counts), adata, int(rng.choice([1, 2, 7, 32, shape[0] - 1, UNLIMITED]))


def threshold(detected, rng):
    least = int(np.quantile(detected, rng.uniform(0, 0.4)))
    return least, detected >= least


@pytest.mark.parametrize("seed", range(44))
def test_counts_to_pca(backend, seed):
    rng, counts, adata, chunk_size = draw(seed)
    with gk.settings.override(chunk_size=chunk_size):
        ds = gk.open(adata).calculate_qc_metrics(percent_top=[1, 5])
        obs, var = qc_columns(counts, [0], [1, 5])
        assert_same_qc(ds.obs, obs)
        assert_same_qc(ds.var, var)

        min_genes, cells = threshold((counts > 0).sum(axis=1), rng)
        min_cells, genes = threshold((counts[cells] > 0).sum(axis=0), rng)
        ds.filter_cells(min_genes=min_genes).filter_genes(min_cells=min_cells)
        assert list(ds.obs.index) == list(adata.obs_names[cells])
        assert list(ds.var.index) == list(adata.var_names[genes])
        counts = counts[cells][:, genes]

        target_sum, base = rng.choice([None, 1.0, 1e4]), rng.choice([None, 2])
        values = np.log1p(normalized(counts, target_sum)) / np.log(base or np.e)
        assert_same_values(ds.normalize_total(target_sum=target_sum).log1p(base=base), values)
        assert_array_equal(dense(ds.to_anndata().layers["counts"]), counts)

        if rng.random() < 0.7:
            options = {"zero_center": bool(rng.integers(2)), "max_value": rng.choice([None, 1.5])}
            ds.scale(**options)
            assert_allclose(ds.var[["mean", "std"]].T, gene_moments(values), rtol=1e-5)
            values = scaled(values, **options)

        # Random components can lie close together, so the scores are held to their own loadings.
        ds.pca(n_comps=3)
    variances = principal_components(values, 3)[2]
    assert_allclose(ds.uns["pca"]["variance"], variances, rtol=1e-4)
    assert_allclose(dense(ds.obsm["X_pca"]).var(axis=0, ddof=1), variances, rtol=1e-4)
    projected = (values - values.mean(axis=0)) @ ds.varm["PCs"]
    assert_allclose(ds.obsm["X_pca"], projected, atol=1e-4 * np.sqrt(variances[0]))
