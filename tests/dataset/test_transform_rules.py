"""Values are counts, then normalised, then logged, then scaled, and nothing is applied twice."""

import numpy as np
import pytest
from builders import to_clusters, to_logged
from comparisons import (
    assert_identical,
    assert_same_dataset,
    assert_same_values,
    refused,
    snapshot,
)
from numpy.testing import assert_allclose, assert_array_equal
from references import dense, gene_moments, normalized

import gpukit as gk


def transform(ds, target_sum=1e4, base=None, max_value=10):
    return ds.normalize_total(target_sum=target_sum).log1p(base=base).scale(max_value=max_value)


def test_running_the_transforms_again_changes_nothing(backend, small):
    ds = to_clusters(small)
    before = snapshot(ds)
    assert_identical(snapshot(transform(ds)), before)


@pytest.mark.parametrize(
    ("step", "change"),
    [("normalize_total", {"target_sum": 50}), ("log1p", {"base": 2}), ("scale", {"max_value": 1})],
)
def test_a_repeat_replaces_the_transform_where_it_stood(backend, small, step, change):
    ds = getattr(transform(gk.open(small)), step)(**change)
    assert_same_dataset(ds.pca(n_comps=5), transform(gk.open(small), **change).pca(n_comps=5))


def test_replacing_a_normalisation_removes_its_column(backend, small):
    ds = gk.open(small).normalize_total(target_sum=10, key_added="factor")
    assert "factor" not in ds.normalize_total(target_sum=20).obs


@pytest.mark.parametrize(
    ("first", "second"),
    [("log1p", "normalize_total"), ("scale", "normalize_total"), ("scale", "log1p")],
)
def test_another_order_is_refused(backend, small, first, second):
    ds = getattr(gk.open(small), first)()
    with refused(ds, first):
        getattr(ds, second)()


@pytest.mark.parametrize("flavor", ["seurat", "cell_ranger", "seurat_v3"])
def test_variable_genes_do_not_see_scale(backend, small, flavor):
    options = {"flavor": flavor, "n_top_genes": 50}
    expected = to_logged(small).highly_variable_genes(**options).var
    actual = to_logged(small).scale(max_value=1).highly_variable_genes(**options).var
    assert_identical(actual[expected.columns], expected)


def test_qc_does_not_see_any_transform(backend, small):
    actual = transform(gk.open(small)).calculate_qc_metrics()
    assert_identical(actual.obs, gk.open(small).calculate_qc_metrics().obs)


def test_qc_columns_are_snapshots(backend, small):
    ds = gk.open(small).calculate_qc_metrics()
    obs, var = ds.obs.copy(), ds.var.copy()
    ds.filter_genes(min_cells=100).filter_cells(min_counts=1500)
    assert_identical(ds.obs[obs.columns], obs.loc[ds.obs.index])
    assert_identical(ds.var[var.columns], var.loc[ds.var.index])


def test_size_factors_are_snapshots(backend, small):
    ds = gk.open(small).normalize_total().filter_genes(min_cells=100).filter_cells(min_counts=1500)
    cells, genes = small.obs_names.isin(ds.obs.index), small.var_names.isin(ds.var.index)
    assert_same_values(ds, normalized(dense(small.X))[cells][:, genes])


def test_normalising_again_takes_the_genes_kept_now(backend, small):
    ds = gk.open(small).normalize_total(target_sum=100).filter_genes(min_cells=100)
    assert_allclose(dense(ds.normalize_total(target_sum=50).to_anndata().X).sum(1), 50, rtol=1e-6)


def test_scale_moments_are_snapshots_until_a_transform_is_replaced(backend, small):
    ds = transform(gk.open(small))
    moments = ds.var[["mean", "std"]].copy()
    ds.filter_cells(min_counts=1500).filter_genes(min_cells=50)
    assert_array_equal(ds.var[["mean", "std"]], moments.loc[ds.var.index])
    ds.log1p(base=2)
    assert_allclose(ds.var[["mean", "std"]].T, gene_moments(dense(ds.to_anndata().X)), rtol=1e-5)


def test_cells_that_come_back_are_normalised_too(backend, small):
    ds = gk.open(small).filter_cells(min_counts=2000).normalize_total(target_sum=1e4).log1p()
    assert_same_values(ds.filter_cells(min_counts=0), np.log1p(normalized(dense(small.X), 1e4)))
