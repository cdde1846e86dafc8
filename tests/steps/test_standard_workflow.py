"""Counts to the neighbor graph, against scanpy, on real and simulated data at each chunk size."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from builders import CHUNK_SIZES
from comparisons import (
    assert_exact_neighbors,
    assert_same_pca,
    assert_same_qc,
    assert_same_values,
    assert_same_variable_genes,
    assert_umap_connectivities,
)
from numpy.testing import assert_allclose
from references import all_distances, canonical, quiet_scanpy

import gpukit as gk

CASES = {
    "pbmc3k": SimpleNamespace(source="pbmc3k_path", max_genes=2500, n_top_genes=2000),
    "simulated": SimpleNamespace(source="simulated", max_genes=750, n_top_genes=300),
}


def run_scanpy(adata, case):
    adata = canonical(adata)
    with quiet_scanpy() as sc:
        sc.pp.calculate_qc_metrics(adata, qc_vars=["mt"], percent_top=None, inplace=True)
        qc = SimpleNamespace(obs=adata.obs.copy(), var=adata.var.copy())
        sc.pp.filter_cells(adata, min_genes=200)
        sc.pp.filter_cells(adata, max_genes=case.max_genes)
        adata = adata[adata.obs["pct_counts_mt"] < 5].copy()
        sc.pp.filter_genes(adata, min_cells=3)
        sc.pp.normalize_total(adata, target_sum=1e4)
        sc.pp.log1p(adata)
        sc.pp.highly_variable_genes(adata, n_top_genes=case.n_top_genes)
        variable = adata[:, adata.var["highly_variable"]].copy()
        sc.pp.scale(variable, max_value=10)
        sc.pp.pca(variable, n_comps=50)
    loadings = np.zeros((adata.n_vars, 50))
    loadings[adata.var["highly_variable"]] = variable.varm["PCs"]
    adata.varm["PCs"], adata.obsm["X_pca"] = loadings, variable.obsm["X_pca"]
    adata.uns["pca"] = variable.uns["pca"]
    return qc, adata


@pytest.fixture(scope="session")
def scanpy_result(request):
    return cache(lambda name: run_scanpy(request.getfixturevalue(name), CASES[name]))


@pytest.mark.parametrize("chunk_size", CHUNK_SIZES)
@pytest.mark.parametrize("name", CASES)
def test_every_step_agrees_with_scanpy(backend, request, scanpy_result, name, chunk_size):
    case = CASES[name]
    source = request.getfixturevalue(case.source)
    qc, expected = scanpy_result(name)

    with gk.settings.override(chunk_size=chunk_size):
        ds = gk.open(source).calculate_qc_metrics()
        assert_same_qc(ds.obs, qc.obs)
        assert_same_qc(ds.var, qc.var)

        ds.filter_cells(min_genes=200, max_genes=case.max_genes, query="pct_counts_mt < 5")
        ds.filter_genes(min_cells=3)
        assert list(ds.obs.index) == list(expected.obs_names)
        assert list(ds.var.index) == list(expected.var_names)
        assert_same_qc(ds.obs, expected.obs)
        assert_same_qc(ds.var, expected.var[["n_cells", "total_counts"]])

        ds.normalize_total(target_sum=1e4).log1p()
        assert_same_values(ds, expected.X)

        ds.highly_variable_genes(n_top_genes=case.n_top_genes)
        assert_same_variable_genes(ds.var, expected.var)

        ds.scale(max_value=10).pca(n_comps=50)
        assert_same_pca(ds, expected)

        ds.neighbors(n_neighbors=15)
        assert_exact_neighbors(ds.obsp["distances"], all_distances(ds.obsm["X_pca"]), 15)
        assert_umap_connectivities(ds, 15)
    assert {record.backend for record in ds.history if record.name == "pca"} == {backend}


@pytest.mark.filterwarnings("ignore:.*not unique")
@pytest.mark.parametrize(
    ("file", "shape", "variances"),
    [
        ("pbmc3k.h5ad", (2638, 13656), [41.7099, 20.8033, 16.5842]),
        ("pbmc_facs.h5ad", (3727, 14009), [30.5630, 28.7506, 16.6211]),
    ],
)
def test_known_results_on_real_data(backend, data_file, file, shape, variances):
    ds = gk.open(data_file(file)).calculate_qc_metrics()
    ds.filter_cells(min_genes=200, max_genes=2500, query="pct_counts_mt < 5")
    ds.filter_genes(min_cells=3).normalize_total(target_sum=1e4).log1p()
    ds.highly_variable_genes(n_top_genes=2000).scale(max_value=10).pca(n_comps=50)
    assert ds.shape == shape
    assert_allclose(ds.uns["pca"]["variance"][:3], variances, rtol=1e-4)


def test_known_counts_of_pbmc3k(backend, pbmc3k_path):
    ds = gk.open(pbmc3k_path).calculate_qc_metrics()
    first = ds.obs.iloc[0][["n_genes_by_counts", "total_counts", "total_counts_mt"]]
    assert list(first) == [781, 2421, 73]
    assert ds.obs["total_counts"].sum() == ds.var["total_counts"].sum() == 6_390_631
    assert ds.filter_cells(query="n_genes_by_counts < 2500 and pct_counts_mt < 5").shape[0] == 2638
