import numpy as np
import pytest
from builders import CHUNK_SIZES, from_rows
from comparisons import assert_same_qc
from numpy.testing import assert_array_equal
from references import canonical, dense, qc_columns, quiet_scanpy

import gpukit as gk


def scanpy_qc(adata, **options):
    adata = canonical(adata)
    adata.X = dense(adata.X)
    with quiet_scanpy() as sc:
        return sc.pp.calculate_qc_metrics(adata, **{"percent_top": None, **options})


def test_writes_scanpys_columns_and_no_others(backend, small):
    obs, var = scanpy_qc(small, qc_vars=["mt"])
    ds = gk.open(small)
    assert ds.calculate_qc_metrics() is ds
    assert set(ds.obs) == {*small.obs, *obs}
    assert set(ds.var) == {"mt", *var}
    assert ds.obs["total_counts"].dtype.itemsize == ds.var["total_counts"].dtype.itemsize == 8
    assert ds.obs["n_genes_by_counts"].dtype.kind == ds.var["n_cells_by_counts"].dtype.kind == "i"


@pytest.mark.parametrize("chunk_size", CHUNK_SIZES)
def test_percent_top(backend, simulated, chunk_size):
    tops = (200, 1, 50, 500, 1500)
    obs, _ = scanpy_qc(simulated, percent_top=tops)
    with gk.settings.override(chunk_size=chunk_size):
        assert_same_qc(gk.open(simulated).calculate_qc_metrics(percent_top=tops).obs, obs)


@pytest.mark.parametrize("n_sets", [1, 2, 9, 40])
def test_overlapping_qc_vars(backend, small, n_sets):
    adata, rng = small.copy(), np.random.default_rng(0)
    names = [f"set{number}" for number in range(n_sets)]
    for name in names:
        adata.var[name] = rng.random(adata.n_vars) < 0.3
    obs, _ = scanpy_qc(adata, qc_vars=names)
    assert_same_qc(gk.open(adata).calculate_qc_metrics(qc_vars=names).obs, obs)


@pytest.mark.parametrize("qc_vars", ["mt", ["mt"]])
def test_mt_can_be_asked_for_without_marking_it(backend, small, qc_vars):
    obs, _ = scanpy_qc(small, qc_vars=["mt"])
    assert_same_qc(gk.open(small).calculate_qc_metrics(qc_vars=qc_vars).obs, obs)


def test_without_log_columns(backend, small):
    ds = gk.open(small).calculate_qc_metrics(log1p=False)
    assert "total_counts" in ds.obs
    assert not [name for name in [*ds.obs, *ds.var] if name.startswith("log1p")]


def test_reads_the_counts_of_kept_cells_and_genes_after_log1p(backend, small):
    ds = gk.open(small).filter_cells(min_counts=1500).filter_genes(min_cells=60)
    ds.normalize_total().log1p().calculate_qc_metrics(percent_top=[20])
    kept = small[ds.obs.index, ds.var.index]
    assert kept.n_obs < small.n_obs
    assert kept.n_vars < small.n_vars
    obs, var = qc_columns(dense(kept.X), kept.var_names.str.startswith("MT-"), [20])
    assert_same_qc(ds.obs, obs)
    assert_same_qc(ds.var, var)


def test_stored_zeros_are_not_detected_and_an_empty_cell_has_no_percentages(backend):
    adata = from_rows([[1, 9, 3], [9, 9, 0], [0, 2, 2]])
    adata.X.data[adata.X.data == 9] = 0
    ds = gk.open(adata).calculate_qc_metrics(percent_top=[1])
    assert list(ds.obs["n_genes_by_counts"]) == [2, 0, 2]
    assert list(ds.var["n_cells_by_counts"]) == [1, 1, 2]
    assert_array_equal(ds.obs["pct_counts_mt"], [25, np.nan, 0])
    assert_array_equal(ds.obs["pct_counts_in_top_1_genes"], [75, np.nan, 50])


@pytest.mark.parametrize("names_in", ["index", "gene_symbols", "feature_name"])
def test_finds_mitochondrial_genes_in_any_case(backend, names_in):
    adata = from_rows([[1, 2, 4, 8, 16, 32]])
    symbols = ["MT-CO1", "mt-Nd1", "Mt-Cyb", "MTOR", "MT2A", "DNMT-1"]
    if names_in == "index":
        adata.var_names = symbols
    else:
        adata.var_names = [f"ENSG{number:011}" for number in range(6)]
        adata.var[names_in] = symbols
    ds = gk.open(adata).calculate_qc_metrics()
    assert list(ds.var["mt"]) == [True] * 3 + [False] * 3
    assert list(ds.obs["total_counts_mt"]) == [7]


def test_the_users_own_mt_column_is_used(backend):
    adata = from_rows([[1, 2, 4]])
    adata.var["mt"] = [False, True, True]
    ds = gk.open(adata).calculate_qc_metrics()
    assert list(ds.var["mt"]) == [False, True, True]
    assert list(ds.obs["total_counts_mt"]) == [6]


def test_no_mitochondrial_genes_is_a_warning_and_not_zero_percent(backend):
    adata = from_rows([[1, 2]])
    adata.var_names = ["CD3E", "CD19"]
    with pytest.warns(gk.GpukitWarning, match="(?i)mitochondrial"):
        ds = gk.open(adata).calculate_qc_metrics()
    assert list(ds.obs["total_counts"]) == [3]
    assert not [name for name in ds.obs if name.endswith("_mt")]


def test_columns_that_are_filled_in_parts_are_the_same(small, monkeypatch):
    whole = gk.open(small).calculate_qc_metrics(percent_top=[5])
    monkeypatch.setattr("gpukit.steps.qc._PART_ROWS", 7)
    in_parts = gk.open(small).calculate_qc_metrics(percent_top=[5])
    assert in_parts.obs.equals(whole.obs)
    assert in_parts.var.equals(whole.var)
