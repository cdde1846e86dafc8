"""A matrix that does not hold counts is noticed, and so are names that could mislead."""

import re
import warnings

import numpy as np
import pytest
import scipy.sparse
from builders import from_rows, to_clusters, to_logged

import gpukit as gk

pytestmark = pytest.mark.filterwarnings("error::gpukit.GpukitWarning")
counting_steps = pytest.mark.parametrize("step", ["calculate_qc_metrics", "normalize_total"])


def processed(adata, how, target=1e4):
    """Return a copy whose `X` has been through scanpy's steps as far as `how`."""
    values = adata.X.toarray().astype(np.float64)
    values *= target / values.sum(axis=1, keepdims=True)
    if how != "normalised":
        values = np.log1p(values)
    if how == "scaled":
        values = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-9)
    copy = adata.copy()
    copy.X = scipy.sparse.csr_matrix(values.astype(np.float32))
    return copy


@counting_steps
@pytest.mark.parametrize("how", ["normalised", "logged"])
def test_the_layer_that_holds_counts_is_named(backend, small, how, step):
    adata = processed(small, how)
    adata.layers["umis"], adata.layers["other"] = small.X, adata.X
    with pytest.warns(gk.GpukitWarning, match=rf"{how} already.*with layer='umis'\."):
        getattr(gk.open(adata), step)()
    getattr(gk.open(adata, layer="umis"), step)()


def test_raw_is_named_only_if_it_holds_counts(cpu, small):
    adata = processed(small, "logged")
    adata.raw = small
    with pytest.warns(gk.GpukitWarning, match="use_raw=True"):
        gk.open(adata).calculate_qc_metrics()
    adata.raw = adata
    with pytest.warns(gk.GpukitWarning, match="no layer or raw that holds counts"):
        gk.open(adata).calculate_qc_metrics()


def test_a_wrong_layer_points_back_to_x(cpu, small):
    adata = small.copy()
    adata.layers["log"] = processed(small, "logged").X
    with pytest.warns(gk.GpukitWarning, match="layer 'log' of.*neither layer="):
        gk.open(adata, layer="log").normalize_total()


def test_as_an_error_the_warning_stops_the_step(cpu, small):
    ds = gk.open(processed(small, "logged"))
    with pytest.raises(gk.GpukitWarning):
        ds.calculate_qc_metrics()
    assert "total_counts" not in ds.obs


@pytest.mark.parametrize("target", [1, 1e4, 1e6])
@pytest.mark.parametrize("genes", [slice(None), slice(200)])
def test_normalised_values_are_not_taken_for_logged_ones(cpu, small, target, genes):
    ds = gk.open(processed(small, "normalised", target)[:, genes].copy())
    with pytest.raises(gk.InputError, match="not logged"):
        ds.highly_variable_genes()
    assert ds.log1p().highly_variable_genes(n_top_genes=50).var["highly_variable"].sum() >= 50


def test_a_second_logarithm_is_noticed(cpu, small):
    with pytest.warns(gk.GpukitWarning, match="second logarithm"):
        gk.open(processed(small, "logged")).log1p()


def test_estimated_counts_are_questioned_but_used(cpu, small):
    adata = small.copy()
    adata.X = adata.X.astype(np.float32)
    adata.X.data[::7] += 0.25
    with pytest.warns(gk.GpukitWarning, match="not whole numbers.*fine as they are"):
        ds = gk.open(adata).calculate_qc_metrics()
    np.testing.assert_allclose(ds.obs["total_counts"], adata.X.sum(axis=1).A1)
    ds.log1p()


def test_logged_values_go_straight_to_variable_genes_and_pca(backend, small):
    from_counts = to_logged(small)
    from_logged = gk.open(from_counts.to_anndata())
    for ds in (from_counts, from_logged):
        ds.highly_variable_genes(n_top_genes=100).scale(max_value=10).pca(n_comps=5)
    assert from_logged.var["highly_variable"].equals(from_counts.var["highly_variable"])
    np.testing.assert_allclose(from_logged.obsm["X_pca"], from_counts.obsm["X_pca"], atol=1e-2)


def assert_refused_but_for_pca(ds, advice):
    for step in (
        ds.calculate_qc_metrics,
        lambda: ds.filter_cells(min_genes=1),
        lambda: ds.filter_genes(min_counts=1),
        ds.normalize_total,
        ds.log1p,
        ds.highly_variable_genes,
        lambda: ds.highly_variable_genes(flavor="cell_ranger"),
        lambda: ds.highly_variable_genes(flavor="seurat_v3"),
    ):
        with pytest.raises(gk.InputError, match=f"negative.*scaled.*{advice}"):
            step()
    assert ds.history == ()
    assert np.isfinite(ds.pca(n_comps=3).obsm["X_pca"]).all()


def test_scaled_values_are_refused(backend, small):
    adata = processed(small, "scaled")
    adata.layers["counts"] = small.X
    assert_refused_but_for_pca(gk.open(adata), "layer='counts'")


def test_a_scaled_public_file_is_refused(backend, data_file):
    ds = gk.open(data_file("formats/h5ad/pbmc-small-x-csc.h5ad"))
    assert_refused_but_for_pca(ds, "no layer or raw")


@counting_steps
@pytest.mark.parametrize(
    ("name", "message"),
    [("example_valid", "not whole numbers.*use_raw=True"), ("indexed_by_gene_id", "logged")],
)
def test_cellxgene_files_are_noticed(backend, data_file, name, message, step):
    ds = gk.open(data_file(f"formats/h5ad/{name}.h5ad"))
    with warnings.catch_warnings(record=True, action="always") as caught:
        getattr(ds, step)()
    (said,) = (str(it.message) for it in caught if "expects counts" in str(it.message))
    assert re.search(message, said)


def test_no_mitochondrial_genes_is_said_and_not_shown_as_zero(cpu, small):
    adata = small[:, ~small.var_names.str.startswith("MT-")].copy()
    without = gk.open(small)[:, adata.var_names]
    for ds in (gk.open(adata), without):
        with pytest.warns(gk.GpukitWarning, match="No mitochondrial genes"):
            ds.calculate_qc_metrics()
        assert "pct_counts_mt" not in ds.obs


def test_mitochondrial_names_that_went_through_r_are_found(cpu):
    adata = from_rows([[1] * 6])
    adata.var_names = ["MT.CO1", "mt.Nd4l", "MT.TL1", "MT.1", "MTOR", "MT1A"]
    assert gk.open(adata).calculate_qc_metrics().var["mt"].tolist() == [True] * 3 + [False] * 3


@pytest.mark.filterwarnings("ignore:.*names are not unique")
def test_repeated_names_work_through_every_step(backend, small, tmp_path):
    repeated = small.copy()
    repeated.obs_names = [f"cell{number // 2}" for number in range(small.n_obs)]
    repeated.var_names = [it if it.startswith("MT-") else it[:-1] for it in small.var_names]
    assert repeated.var_names.has_duplicates
    ds, unique = (to_clusters(it).rank_genes_groups("leiden", pts=True) for it in (repeated, small))
    assert ds.obs["leiden"].tolist() == unique.obs["leiden"].tolist()
    assert ds.var["highly_variable"].tolist() == unique.var["highly_variable"].tolist()
    scores = (it.uns["rank_genes_groups"]["scores"] for it in (ds, unique))
    np.testing.assert_array_equal(*scores)

    ds.write(tmp_path / "out.h5ad")
    resumed = gk.open(tmp_path / "out.h5ad").filter_cells(min_counts=1000).rewind()
    assert resumed.obs["leiden"].tolist() == ds.obs["leiden"].tolist()
    assert list(resumed.to_anndata().obs_names) == list(ds.obs.index)
