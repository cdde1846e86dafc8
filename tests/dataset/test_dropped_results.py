"""A change drops the results built on what it changed, and no others."""

import logging

import pytest
from builders import to_clusters, to_pca
from comparisons import assert_identical, contents

import gpukit as gk

KEYS = {
    "genes": [("var", "highly_variable"), ("var", "dispersions_norm"), ("uns", "hvg")],
    "pca": [("obsm", "X_pca"), ("varm", "PCs"), ("uns", "pca")],
    "graph": [("obsp", "distances"), ("obsp", "connectivities"), ("uns", "neighbors")],
    "clusters": [("obs", "leiden"), ("uns", "leiden")],
}


def results(ds):
    """Name the results that are there, each of which must be whole."""
    found = {name: {key in getattr(ds, slot) for slot, key in keys} for name, keys in KEYS.items()}
    assert all(len(present) == 1 for present in found.values()), found
    return [name for name, present in found.items() if True in present]


@pytest.fixture
def ds(cpu, small):
    return to_clusters(small)


@pytest.mark.parametrize(
    ("step", "arguments", "left"),
    [
        ("filter_cells", {"min_counts": 1500}, []),
        ("filter_cells", {"min_counts": 0}, []),
        ("filter_cells", {"query": "cell_type != 'B'"}, []),
        ("filter_genes", {"min_cells": 50}, []),
        ("normalize_total", {"target_sum": 100}, []),
        ("log1p", {"base": 2}, []),
        ("highly_variable_genes", {"n_top_genes": 60}, ["genes"]),
        ("scale", {"max_value": 3}, ["genes"]),
        ("pca", {"n_comps": 5}, ["genes", "pca"]),
        ("neighbors", {"n_neighbors": 5}, ["genes", "pca", "graph"]),
        ("leiden", {"resolution": 2}, list(KEYS)),
    ],
    ids=repr,
)
def test_a_change_drops_what_is_built_on_it(ds, step, arguments, left):
    assert results(getattr(ds, step)(**arguments)) == left
    assert "total_counts" in ds.obs


@pytest.mark.parametrize(
    ("step", "arguments"),
    [
        ("calculate_qc_metrics", {}),
        ("filter_cells", {"min_counts": 500}),
        ("filter_cells", {"max_counts": 10**9}),
        ("filter_cells", {"query": "total_counts > 0"}),
        ("filter_genes", {"min_cells": 3}),
        ("normalize_total", {"target_sum": 10_000}),
        ("log1p", {}),
        ("highly_variable_genes", {"n_top_genes": 100}),
        ("scale", {"max_value": 10}),
        ("pca", {"n_comps": 10}),
        ("neighbors", {"n_neighbors": 10}),
        ("pca", {"n_comps": 3, "key_added": "other"}),
        ("neighbors", {"n_neighbors": 5, "key_added": "other"}),
    ],
    ids=repr,
)
def test_a_step_that_changes_nothing_drops_nothing(ds, step, arguments):
    before = contents(ds.adata)
    assert results(getattr(ds, step)(**arguments)) == list(KEYS)
    assert_identical(ds.obsm["X_pca"], before["obsm"]["X_pca"])
    assert ds.obs["leiden"].equals(before["obs"]["leiden"])


def test_filtering_to_the_variable_genes_keeps_their_marks(ds):
    marked = ds.var[ds.var["highly_variable"]].copy()
    ds.filter_genes(query="highly_variable")
    assert_identical(ds.var[marked.columns], marked)


def test_marks_from_counts_outlive_transforms_but_not_filters(backend, small):
    ds = gk.open(small).highly_variable_genes(flavor="seurat_v3", n_top_genes=50)
    ds.normalize_total().log1p().normalize_total(target_sum=5)
    assert ds.var["highly_variable"].sum() == 50
    assert not {"highly_variable", "variances_norm"} & set(ds.filter_cells(min_counts=1500).var)


def test_another_flavor_leaves_no_columns_of_the_last(ds):
    ds.highly_variable_genes(n_top_genes=50, batch_key="sample")
    ds.highly_variable_genes(n_top_genes=50, flavor="seurat_v3")
    assert not {"dispersions", "highly_variable_nbatches"} & set(ds.var)


def test_results_under_other_keys_follow_their_own_inputs(ds):
    ds.pca(n_comps=4, key_added="few").neighbors(use_rep="few", key_added="rough")
    ds.leiden(neighbors_key="rough", key_added="coarse").leiden(resolution=3, key_added="fine")
    ds.pca(n_comps=6)
    assert {"leiden", "fine", "coarse"} & set(ds.obs) == {"coarse"}
    assert set(ds.obsp) == {"rough_distances", "rough_connectivities"}
    ds.pca(n_comps=3, key_added="few")
    assert "coarse" not in ds.obs
    assert not ds.obsp


def test_umap_goes_with_its_graph_and_not_with_clusters(cpu, small):
    ds = to_pca(small).neighbors().umap(maxiter=20).leiden().leiden(resolution=2)
    assert "X_umap" in ds.obsm
    ds.neighbors(n_neighbors=5)
    assert "X_umap" not in ds.obsm
    assert "umap" not in ds.uns


def test_a_notice_says_what_went(ds, caplog):
    with caplog.at_level(logging.INFO, logger="gpukit"):
        caplog.clear()
        ds.filter_cells(min_counts=500)
        assert "leiden" not in caplog.text.lower()
        ds.filter_cells(min_counts=1500)
    for word in ("variable", "pca", "neighbors", "leiden"):
        assert word in caplog.text.lower()
