from functools import cache

import numpy as np
import pytest
from builders import to_logged
from comparisons import assert_same_components, assert_same_pca
from numpy.testing import assert_allclose, assert_array_equal
from references import dense, principal_components, quiet_scanpy, scaled, scanpy_logged

import gpukit as gk

SCALINGS = {
    "unscaled": None,
    "scaled": {},
    "clipped": {"max_value": 10},
    "clipped_on_both_sides": {"max_value": 1},
    "not_centred": {"zero_center": False},
    "not_centred_clipped": {"zero_center": False, "max_value": 3},
}


@pytest.fixture(scope="session")
def scanpy_pca(simulated):
    logged = scanpy_logged(simulated)

    @cache
    def run(scaling, **options):
        adata = logged.copy()
        with quiet_scanpy() as sc:
            sc.pp.highly_variable_genes(adata, n_top_genes=300)
            if SCALINGS[scaling] is not None:
                sc.pp.scale(adata, **SCALINGS[scaling])
            sc.pp.pca(adata, svd_solver="arpack", **options)
        return adata

    return run


@pytest.fixture(scope="session")
def many_genes():
    adata = gk.simulate(300, 5000, seed=2)
    return adata, dense(scanpy_logged(adata).X)


@pytest.fixture
def ds(backend, simulated):
    return to_logged(simulated).highly_variable_genes(n_top_genes=300)


@pytest.mark.parametrize("zero_center", [True, False])
@pytest.mark.parametrize("scaling", SCALINGS)
def test_agrees_with_scanpy(ds, scanpy_pca, scaling, zero_center):
    if SCALINGS[scaling] is not None:
        ds.scale(**SCALINGS[scaling])
    ds.pca(n_comps=15, zero_center=zero_center)
    expected = scanpy_pca(scaling, n_comps=15, zero_center=zero_center)
    assert_same_pca(ds, expected)
    assert_allclose(ds.obsm["X_pca"].mean(axis=0), expected.obsm["X_pca"].mean(axis=0), atol=1e-3)


def test_default_result(ds):
    loadings = ds.pca().varm["PCs"]
    assert ds.obsm["X_pca"].shape == (ds.shape[0], 50)
    assert ds.obsm["X_pca"].dtype == np.float32
    assert_array_equal(loadings.any(axis=1), ds.var["highly_variable"])
    assert_allclose(loadings.T @ loadings, np.eye(50), atol=1e-5)
    assert_array_equal(loadings.max(axis=0), np.abs(loadings).max(axis=0))
    assert ds.uns["pca"]["params"]["zero_center"]


def test_default_number_of_components_on_few_genes(ds):
    assert ds[:, :20].pca().obsm["X_pca"].shape == (ds.shape[0], 19)


@pytest.mark.parametrize("given_as", ["array", "column", "edited_marks"])
def test_mask_var(ds, given_as):
    mask = np.arange(ds.shape[1]) % 7 == 0
    if given_as == "array":
        ds.pca(n_comps=10, mask_var=mask)
    elif given_as == "column":
        ds.var["chosen"] = mask
        ds.pca(n_comps=10, mask_var="chosen")
    else:
        ds.var["highly_variable"] = mask
        ds.pca(n_comps=10)
    scores, _, variances = principal_components(dense(ds.to_anndata().X)[:, mask], 10)
    assert_same_components(ds.obsm["X_pca"], ds.uns["pca"]["variance"], scores, variances)
    assert_array_equal(ds.varm["PCs"].any(axis=1), mask)


def test_mask_var_none_uses_every_gene(ds):
    ds.pca(n_comps=10, mask_var=None)
    scores, _, variances = principal_components(dense(ds.to_anndata().X), 10)
    assert_same_components(ds.obsm["X_pca"], ds.uns["pca"]["variance"], scores, variances)


def test_key_added_stands_beside_the_default_result(ds):
    first = ds.pca(n_comps=10).obsm["X_pca"].copy()
    ds.pca(n_comps=4, key_added="few")
    assert_array_equal(ds.obsm["X_pca"], first)
    assert_allclose(ds.obsm["few"], first[:, :4], atol=1e-3)
    assert_allclose(ds.varm["few"], ds.varm["PCs"][:, :4], atol=1e-4)
    assert_allclose(ds.uns["few"]["variance"], ds.uns["pca"]["variance"][:4], rtol=1e-5)


@pytest.mark.parametrize("scaling", ["unscaled", "clipped"])
def test_more_than_4096_genes(backend, many_genes, scaling):
    adata, values = many_genes
    with gk.settings.override(chunk_size=128):
        ds = to_logged(adata)
        if SCALINGS[scaling] is not None:
            ds.scale(**SCALINGS[scaling])
            values = scaled(values, **SCALINGS[scaling])
        ds.pca(n_comps=10)
    assert ds.shape[1] > 4096
    scores, loadings, variances = principal_components(values, 10)
    assert_same_components(ds.obsm["X_pca"], ds.uns["pca"]["variance"], scores, variances)
    assert_allclose((ds.varm["PCs"] * loadings).sum(axis=0), 1, atol=1e-4)
    total = values.var(axis=0, ddof=1).sum()
    assert_allclose(ds.uns["pca"]["variance_ratio"], variances / total, rtol=1e-4)


def test_more_than_4096_genes_without_centring(backend, many_genes):
    adata, values = many_genes
    scores = dense(to_logged(adata).pca(n_comps=5, zero_center=False).obsm["X_pca"])
    singular = np.linalg.svd(values, compute_uv=False)[:5]
    assert_allclose(np.linalg.norm(scores, axis=0), singular, rtol=1e-4)
