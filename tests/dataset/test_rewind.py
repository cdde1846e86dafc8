import numpy as np
import pytest
from builders import to_clusters, to_pca
from comparisons import assert_identical, assert_same_dataset, refused, snapshot, step_names

import gpukit as gk


@pytest.fixture
def ds(backend, small):
    return to_clusters(small)


def test_each_rewind_returns_to_the_state_before(backend, small):
    ds, states = gk.open(small), []
    for step, arguments in [
        ("calculate_qc_metrics", {}),
        ("filter_cells", {"min_genes": 240}),
        ("filter_genes", {"min_cells": 20}),
        ("normalize_total", {"key_added": "factor"}),
        ("log1p", {}),
        ("highly_variable_genes", {"n_top_genes": 80}),
        ("scale", {}),
        ("pca", {"n_comps": 5}),
        ("neighbors", {}),
        ("leiden", {}),
        ("leiden", {"resolution": 3}),
        ("filter_cells", {"min_genes": 100}),
        ("highly_variable_genes", {"n_top_genes": 50, "subset": True}),
    ]:
        states.append(snapshot(ds))
        getattr(ds, step)(**arguments)
    while states:
        assert ds.rewind() is ds
        assert_identical(snapshot(ds), states.pop())
        assert len(ds.history) == len(states)


@pytest.mark.parametrize("step", [8, -2, "neighbors", np.int64(8)], ids=repr)
def test_by_index_or_name(ds, small, step):
    expected = to_pca(small)
    assert_same_dataset(ds.rewind(step), expected)
    assert ds.code() == expected.code()


def test_a_name_means_its_first_run(ds, small):
    ds.filter_cells(min_counts=1000).rewind("filter_cells")
    assert step_names(ds) == ["calculate_qc_metrics"]
    assert_same_dataset(ds, gk.open(small).calculate_qc_metrics())


def test_dropped_results_are_recomputed_and_the_records_kept(ds):
    before, history = snapshot(ds), ds.history
    assert "leiden" not in ds.filter_cells(min_counts=1500).obs
    assert_identical(snapshot(ds.rewind()), before)
    assert ds.history == history


def test_results_come_back_the_same_under_another_chunk_size(ds):
    before = snapshot(ds)
    ds.filter_cells(min_counts=1500)
    with gk.settings.override(chunk_size=13):
        ds.rewind()
    assert_identical(snapshot(ds), before)


def test_a_rewound_filter_is_forgotten(backend, small):
    ds = gk.open(small).filter_cells(min_genes=240).rewind().filter_cells(max_genes=260)
    assert_same_dataset(ds, gk.open(small).filter_cells(max_genes=260))


def test_the_users_annotations_are_kept(ds):
    ds.obs["label"], ds.uns["note"] = ds.obs["leiden"], "mine"
    labels = ds.obs["label"].copy()
    ds.rewind(0)
    assert list(ds.obs.loc[labels.index, "label"]) == list(labels)
    assert set(ds.obs) == {"cell_type", "sample", "label"}
    assert dict(ds.uns) == {"note": "mine"}


def test_a_source_column_that_a_step_overwrote_comes_back(backend, small):
    adata = small.copy()
    adata.obs["total_counts"] = -1.0
    assert_same_dataset(gk.open(adata).calculate_qc_metrics().rewind(), gk.open(adata))


def test_a_graph_on_a_users_embedding_is_recomputed(ds):
    ds.obsm["mine"] = np.random.default_rng(0).normal(size=(ds.shape[0], 4))
    before = snapshot(ds.neighbors(use_rep="mine").leiden())
    assert_identical(snapshot(ds.neighbors(n_neighbors=4).rewind()), before)


@pytest.mark.parametrize("step", [10, -11, "umap", "nonsense", 1.5, None])
def test_an_unknown_step_is_refused(ds, step):
    with refused(ds):
        ds.rewind(step)


def test_nothing_to_rewind(backend, small):
    ds = gk.open(small)
    with refused(ds):
        ds.rewind()
