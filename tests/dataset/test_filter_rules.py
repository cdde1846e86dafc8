"""Filters are kept by name, so editing one and running it again does what it says."""

import pytest
from builders import from_rows
from comparisons import assert_identical, assert_same_dataset, snapshot

import gpukit as gk


@pytest.fixture
def fresh(backend, small):
    return lambda: gk.open(small).calculate_qc_metrics()


@pytest.mark.parametrize(("first", "second"), [(260, 200), (200, 260)])
def test_a_known_threshold_is_replaced(fresh, first, second):
    ds = fresh().filter_cells(min_genes=first)
    shape = ds.shape
    assert_same_dataset(ds.filter_cells(min_genes=second), fresh().filter_cells(min_genes=second))
    assert ds.shape != shape


def test_a_new_threshold_is_added(fresh):
    ds = fresh().filter_cells(min_genes=200).filter_cells(max_genes=260)
    assert_same_dataset(ds, fresh().filter_cells(min_genes=200, max_genes=260))


def test_one_threshold_of_several_is_replaced_alone(fresh):
    ds = fresh().filter_cells(min_genes=240, max_genes=260).filter_cells(min_genes=200)
    assert_same_dataset(ds, fresh().filter_cells(min_genes=200, max_genes=260))


def test_cell_and_gene_thresholds_of_one_name_are_two_filters(backend):
    ds = gk.open(from_rows([[1, 0, 0], [5, 1, 5], [5, 1, 5]]))
    assert ds.filter_cells(min_counts=2).filter_genes(min_counts=3).shape == (2, 2)


def test_later_filters_are_evaluated_again(fresh):
    ds = fresh().filter_cells(min_genes=260).filter_genes(min_cells=30)
    n_vars = ds.shape[1]
    ds.filter_cells(min_genes=200)
    assert ds.shape[1] > n_vars
    assert_same_dataset(ds, fresh().filter_cells(min_genes=200).filter_genes(min_cells=30))


def test_a_query_is_named_by_the_columns_it_reads(fresh):
    ds = fresh().filter_cells(query="pct_counts_mt < 3").filter_cells(query="sample != 'sample_1'")
    ds.filter_cells(query="10 >= pct_counts_mt")
    expected = fresh().obs.query("pct_counts_mt <= 10 and sample != 'sample_1'")
    assert list(ds.obs.index) == list(expected.index)


def test_the_order_of_a_querys_columns_is_no_part_of_its_name(fresh):
    ds = fresh().filter_cells(query="pct_counts_mt < 3 and total_counts > 2000")
    query = "total_counts > 1000 and pct_counts_mt < 10"
    assert_same_dataset(ds.filter_cells(query=query), fresh().filter_cells(query=query))


def test_a_gene_query_is_replaced(fresh):
    ds = fresh().filter_genes(query="total_counts > 500").filter_genes(query="total_counts > 50")
    assert_same_dataset(ds, fresh().filter_genes(query="total_counts > 50"))


def test_a_query_on_a_users_column_brings_cells_back(fresh):
    ds = fresh()
    ds.obs["score"] = range(ds.shape[0])
    assert ds.filter_cells(query="score < 50").shape[0] == 50
    assert ds.filter_cells(query="score < 80").shape[0] == 80


@pytest.mark.parametrize("with_qc", [False, True])
def test_a_second_run_removes_no_more(fresh, with_qc):
    def notebook_cell(ds):
        if with_qc:
            ds.calculate_qc_metrics()
        ds.filter_cells(min_genes=220, query="pct_counts_mt < 4")
        return ds.filter_genes(min_cells=80)

    ds = notebook_cell(fresh())
    before = snapshot(ds)
    # Counted afresh over the genes that are left, some cells would now fail.
    assert (before["counts"].getnnz(axis=1) < 220).any()
    for _ in range(2):
        assert_identical(notebook_cell(ds).to_anndata().X, before["X"])
        assert list(ds.obs.index) == list(before["obs"].index)


def test_subsetting_to_variable_genes_again_removes_no_more(fresh):
    ds = fresh().normalize_total().log1p().highly_variable_genes(n_top_genes=80, subset=True)
    genes = list(ds.var.index)
    assert list(ds.highly_variable_genes(n_top_genes=80, subset=True).var.index) == genes
    ds = fresh().normalize_total().log1p().highly_variable_genes(subset=True)
    genes = list(ds.var.index)
    assert list(ds.highly_variable_genes(subset=True).var.index) == genes
