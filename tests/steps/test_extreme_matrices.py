"""Matrices past what 16-bit indices and counts, or a block of shared memory, can hold."""

from functools import cache

import numpy as np
import pytest
import scipy.sparse
from builders import annotate
from comparisons import (
    assert_same_components,
    assert_same_qc,
    assert_same_values,
    assert_same_variable_genes,
)
from numpy.testing import assert_allclose
from references import (
    canonical,
    dense,
    gene_moments,
    normalized,
    principal_components,
    qc_columns,
    quiet_scanpy,
    scaled,
)

import gpukit as gk

pytestmark = pytest.mark.filterwarnings("ignore::gpukit.GpukitWarning")


def wide(n_vars):
    """Make cells of 5,000 to 9,000 entries, a full one and an empty one, using the last genes."""
    rng = np.random.default_rng(n_vars)
    levels = rng.lognormal(-2.5, 1.2, n_vars) * 36_000 / n_vars
    levels[-3:] = 20
    types = rng.lognormal(0, 0.7, (4, n_vars))
    counts = rng.poisson(levels * types[np.arange(40) % 4])
    counts[3] += 1
    counts[21] = 0
    assert np.median((counts > 0).sum(axis=1)) > 5000
    return counts.astype(np.float32)


def ordinary(dtype):
    return gk.simulate(60, 800, seed=3).X.toarray().astype(dtype)


def with_counts(values, dtype):
    """Put large counts in the middle block only, so that blocks of both widths meet."""
    counts = ordinary(dtype)
    for offset, value in enumerate(values):
        counts[18 + offset, [0, 5, 799 - offset]] = value
    return counts


def fractional(rows):
    counts = ordinary(np.float32)
    counts[rows] *= np.random.default_rng(0).uniform(0.05, 1.5, counts[rows].shape)
    return counts


MATRICES = {
    **{f"{n}_genes": lambda n=n: wide(n) for n in (36_601, 60_664, 65_536, 65_537, 70_001)},
    "counts_of_65535": lambda: with_counts([65_535] * 8, np.uint16),
    "counts_past_65535": lambda: with_counts([65_535, 65_536, 70_000, 1_000_000], np.float32),
    "counts_past_2^24": lambda: with_counts([2**24 + 1, 2**25 + 3, 2**31 - 1], np.int32),
    "float64_counts_past_2^24": lambda: with_counts([2**24 + 1, 2**26 + 1], np.float64),
    "fractional": lambda: fractional(slice(None)),
    "one_fractional_cell": lambda: fractional(slice(20, 21)),
}


@pytest.fixture(scope="module", params=MATRICES)
def adata(request):
    return annotate(scipy.sparse.csr_matrix(MATRICES[request.param]()))


@pytest.fixture(scope="module")
def scanpy_var(adata):
    @cache
    def run(flavor):
        expected = canonical(adata)
        with quiet_scanpy() as sc:
            sc.pp.filter_genes(expected, min_cells=12)
            if flavor == "seurat":
                sc.pp.normalize_total(expected, target_sum=1e4)
                sc.pp.log1p(expected)
            sc.pp.highly_variable_genes(expected, flavor=flavor, n_top_genes=200)
        return expected.var

    return run


@pytest.fixture(autouse=True)
def _several_blocks():
    with gk.settings.override(chunk_size=16):
        yield


def test_qc(backend, adata):
    counts, tops = dense(adata.X), [1, 50, 500]
    obs, var = qc_columns(counts, [0], tops)
    ds = gk.open(adata).calculate_qc_metrics(percent_top=tops)
    whole = (counts % 1 == 0).all()
    assert_same_qc(ds.obs, obs, whole_counts=whole)
    assert_same_qc(ds.var, var, whole_counts=whole)


def test_filters_to_pca(backend, adata):
    counts = dense(adata.X)
    counts = counts[counts.any(axis=1)]
    counts = counts[:, (counts > 0).sum(axis=0) >= 2]
    logged = np.log1p(normalized(counts))
    ds = gk.open(adata).filter_cells(min_genes=1).filter_genes(min_cells=2)
    assert_same_values(ds.normalize_total().log1p(), logged)

    ds.scale(max_value=4)
    mean, std = gene_moments(logged)
    assert_allclose(ds.var["mean"], mean, rtol=1e-6)
    assert_allclose(ds.var["std"], std, rtol=1e-5)

    mask = np.zeros(ds.shape[1], dtype=bool)
    mask[np.linspace(0, len(mask) - 1, 300, dtype=int)] = True
    ds.pca(n_comps=3, mask_var=mask)
    scores, _, variances = principal_components(scaled(logged[:, mask], max_value=4), 3)
    assert_same_components(ds.obsm["X_pca"], ds.uns["pca"]["variance"], scores, variances)


@pytest.mark.parametrize("flavor", ["seurat", "seurat_v3"])
def test_variable_genes(backend, adata, scanpy_var, flavor):
    ds = gk.open(adata).filter_genes(min_cells=12).normalize_total(target_sum=1e4).log1p()
    ds.highly_variable_genes(flavor=flavor, n_top_genes=200)
    assert_allclose(ds.var["means"], scanpy_var(flavor)["means"], rtol=1e-5)
    assert_same_variable_genes(ds.var, scanpy_var(flavor))
