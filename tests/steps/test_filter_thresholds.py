import numpy as np
import pytest
from builders import from_rows
from comparisons import assert_same_qc, assert_same_values
from references import canonical, quiet_scanpy

import gpukit as gk

STAIRS = [[1, 0, 0, 0], [1, 2, 0, 0], [1, 2, 3, 0], [1, 2, 3, 9]]


@pytest.mark.parametrize(
    ("step", "threshold"),
    [
        ("filter_cells", {"min_genes": 200}),
        ("filter_cells", {"max_genes": 260}),
        ("filter_cells", {"min_counts": 1500}),
        ("filter_cells", {"max_counts": 2500}),
        ("filter_genes", {"min_cells": 50}),
        ("filter_genes", {"max_cells": 150}),
        ("filter_genes", {"min_counts": 100}),
        ("filter_genes", {"max_counts": 1000}),
    ],
    ids=str,
)
def test_one_threshold_agrees_with_scanpy(backend, small, step, threshold):
    expected = canonical(small)
    with quiet_scanpy() as sc:
        getattr(sc.pp, step)(expected, **threshold)
    ds = getattr(gk.open(small), step)(**threshold)
    assert ds.shape == expected.shape != small.shape
    assert list(ds.obs.index) == list(expected.obs_names)
    assert list(ds.var.index) == list(expected.var_names)
    assert_same_qc(ds.obs, expected.obs)
    assert_same_qc(ds.var, expected.var)
    assert_same_values(ds, expected.X)


def test_bounds_are_inclusive_and_can_be_given_together(backend):
    cells = gk.open(from_rows(STAIRS)).filter_cells(min_genes=2, max_counts=6)
    assert list(cells.obs.index) == ["cell1", "cell2"]
    assert (list(cells.obs["n_genes"]), list(cells.obs["n_counts"])) == ([2, 3], [3, 6])
    genes = gk.open(from_rows(STAIRS)).filter_genes(max_cells=3, max_counts=6)
    assert list(genes.var.index) == ["gene1", "gene2"]
    assert (list(genes.var["n_cells"]), list(genes.var["n_counts"])) == ([3, 2], [6, 6])


def test_only_what_is_still_kept_is_counted(backend):
    ds = gk.open(from_rows(STAIRS)).filter_cells(max_genes=3).filter_genes(min_cells=2)
    assert list(ds.var["n_cells"]) == [3, 2]
    assert list(ds.filter_cells(min_counts=2).obs["n_counts"]) == [3, 3]


def test_thresholds_read_counts_after_log1p(backend):
    ds = gk.open(from_rows(STAIRS)).normalize_total(target_sum=100).log1p()
    assert list(ds.filter_cells(min_counts=6).obs["n_counts"]) == [6, 15]


def test_queries_read_source_user_and_qc_columns(backend, small):
    ds = gk.open(small).calculate_qc_metrics()
    ds.obs["score"] = np.arange(small.n_obs) % 5
    cells = "cell_type != 'B' and score > 0 and pct_counts_mt < 5"
    genes = "~mt and n_cells_by_counts > 20"
    expected = list(ds.obs.query(cells).index), list(ds.var.query(genes).index)
    ds.filter_cells(query=cells).filter_genes(query=genes)
    assert (list(ds.obs.index), list(ds.var.index)) == expected


def test_a_query_removes_cells_whose_value_is_missing(backend):
    ds = gk.open(from_rows([[0, 0], [1, 99], [1, 1]])).calculate_qc_metrics()
    assert list(ds.filter_cells(query="pct_counts_mt < 5").obs.index) == ["cell1"]


@pytest.mark.parametrize("query", ["cluster != 3", "3 == cluster", "cluster not in [1, 2]"])
@pytest.mark.parametrize("dtype", ["category", object])
def test_text_labels_compared_with_a_number_are_refused(cpu, small, query, dtype):
    ds = gk.open(small)
    ds.obs["cluster"] = ["1", "3"] * 100
    ds.obs["cluster"] = ds.obs["cluster"].astype(dtype)
    with pytest.raises(gk.InputError, match="in quotes"):
        ds.filter_cells(query=query)
    assert ds.filter_cells(query="cluster != '3'").shape[0] == 100
