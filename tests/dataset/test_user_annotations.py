"""`ds.adata` is a plain AnnData, and what the user or the source put there is kept."""

import anndata
import numpy as np
import pytest
import scipy.sparse
from builders import to_clusters, to_logged, to_pca
from comparisons import assert_identical, contents
from numpy.testing import assert_array_equal
from references import quiet_scanpy

import gpukit as gk


def test_adata_is_always_the_same_plain_object(backend, small):
    ds = gk.open(small)
    adata = ds.adata
    for change in (
        ds.calculate_qc_metrics,
        lambda: ds.filter_cells(min_genes=240).filter_genes(min_cells=30),
        lambda: ds.normalize_total().log1p().pca(n_comps=5).neighbors(),
        lambda: ds.filter_cells(min_genes=100),
        ds.rewind,
    ):
        change()
        assert ds.adata is adata
        assert type(adata) is anndata.AnnData
        assert adata.X is None
        assert not adata.is_view
        assert ds.shape == adata.shape == (len(ds.obs), len(ds.var))
        assert ds.obs is adata.obs
        assert ds.var is adata.var
        assert ds.uns is adata.uns
        for slot in ("obsm", "varm", "obsp"):
            assert set(getattr(ds, slot)) == set(getattr(adata, slot))


def test_adata_can_be_written_and_the_work_goes_on(backend, small, tmp_path):
    ds = to_clusters(small)
    ds.adata.write_h5ad(tmp_path / "result.h5ad")
    written = anndata.read_h5ad(tmp_path / "result.h5ad")
    assert list(written.obs["leiden"]) == list(ds.obs["leiden"])
    assert_identical(dict(written.obsm), dict(ds.obsm))
    assert_identical(dict(written.obsp), dict(ds.obsp))
    assert_array_equal(written.uns["pca"]["variance"], ds.uns["pca"]["variance"])
    assert ds.filter_cells(min_counts=0).shape[0] == small.n_obs


def test_scanpy_works_on_adata_and_its_results_can_be_used(cpu, small):
    ds = to_clusters(small)
    with quiet_scanpy() as sc:
        sc.tl.leiden(ds.adata, flavor="igraph", n_iterations=2, key_added="theirs")
        sc.tl.diffmap(ds.adata, n_comps=5)
    ds.neighbors(use_rep="X_diffmap", key_added="diffusion")
    assert ds.obsp["diffusion_distances"].nnz == 14 * ds.shape[0]
    assert "0" not in set(ds.filter_cells(query="theirs != '0'").obs["theirs"])


def test_a_users_column_can_be_the_batch_key(backend, small):
    ds = to_logged(small)
    ds.obs["donor"] = ds.obs["sample"].cat.codes
    ds.highly_variable_genes(n_top_genes=50, batch_key="donor")
    expected = to_logged(small).highly_variable_genes(n_top_genes=50, batch_key="sample")
    assert_identical(ds.var, expected.var)


def test_the_source_is_never_changed(backend, small):
    adata = small.copy()
    adata.uns["notes"] = {"by": "me"}
    adata.obsm["place"] = np.zeros((adata.n_obs, 2))
    before = contents(adata)
    ds = gk.open(adata)
    ds.uns["notes"]["by"] = "you"
    ds.obsm["place"][0] = 1
    ds.obs.iloc[:, 0] = "B"
    ds.calculate_qc_metrics().filter_cells(min_counts=1500).normalize_total().log1p()
    assert_identical(contents(adata), before)
    assert_identical(adata.X, small.X)


def test_annotations_outlive_every_drop(backend, small):
    ds = to_clusters(small)
    ds.obs["label"] = ds.obs["leiden"]
    ds.var["note"] = np.arange(ds.shape[1])
    ds.uns["colors"] = ["red"]
    before = contents(ds.adata)
    ds.filter_cells(min_counts=1500).filter_genes(min_cells=50).log1p(base=2)
    assert list(ds.obs["label"]) == list(before["obs"].loc[ds.obs.index, "label"])
    assert list(ds.var["note"]) == list(before["var"].loc[ds.var.index, "note"])
    assert ds.uns["colors"] == ["red"]


def test_source_results_are_not_dropped_for_having_a_steps_name(backend, small):
    adata = small.copy()
    adata.obs["leiden"] = adata.obs["cell_type"]
    adata.var["highly_variable"] = np.arange(adata.n_vars) < 30
    adata.uns["pca"] = {"from": "elsewhere"}
    ds = gk.open(adata).filter_cells(min_counts=1500).normalize_total()
    assert list(ds.obs["leiden"]) == list(ds.obs["cell_type"])
    assert ds.var["highly_variable"].sum() == 30
    assert ds.uns["pca"] == {"from": "elsewhere"}


def test_cells_that_come_back_have_source_values_and_no_user_values(backend, small):
    ds = gk.open(small).filter_cells(min_counts=1500)
    kept = small.obs_names.isin(ds.obs.index)
    ds.obs["number"], ds.obs["text"], ds.obs["flag"] = np.arange(kept.sum()), "seen", True
    ds.filter_cells(min_counts=0)
    assert_identical(ds.obs[small.obs.columns], gk.open(small).obs)
    assert list(ds.obs["number"][kept]) == list(range(kept.sum()))
    for name in ("number", "text", "flag"):
        assert_array_equal(ds.obs[name].notna(), kept)


def test_an_edit_to_a_source_column_is_kept(backend, small):
    ds = gk.open(small).filter_cells(min_counts=1500)
    kept = small.obs_names.isin(ds.obs.index)
    ds.obs["sample"] = "pooled"
    ds.filter_cells(min_counts=0)
    assert list(ds.obs["sample"]) == list(np.where(kept, "pooled", small.obs["sample"]))


def test_a_deleted_column_stays_deleted(backend, small):
    ds = gk.open(small)
    del ds.obs["sample"]
    assert "sample" not in ds.filter_cells(min_counts=1500).obs


def test_a_users_arrays_follow_the_cells_until_they_no_longer_cover_them(backend, small):
    ds = gk.open(small).filter_cells(min_counts=1000)
    names, numbers = ds.obs.index, np.arange(ds.shape[0], dtype=float)
    ds.obsm["mine"] = numbers[:, None]
    ds.obsp["links"] = scipy.sparse.diags(numbers, format="csr")
    left = numbers[names.isin(ds.filter_cells(min_counts=1500).obs.index)]
    assert_array_equal(ds.obsm["mine"].ravel(), left)
    assert_array_equal(ds.obsp["links"].diagonal(), left)

    with pytest.warns(gk.GpukitWarning) as caught:
        ds.filter_cells(min_counts=0)
    for key in ("mine", "links"):
        assert any(key in str(warning.message) for warning in caught)
    assert not ds.obsm
    assert not ds.obsp


def test_a_source_embedding_comes_back_with_its_cells(backend, small):
    adata = small.copy()
    adata.obsm["place"] = np.arange(2.0 * adata.n_obs).reshape(-1, 2)
    ds = gk.open(adata).filter_cells(min_counts=1500).filter_cells(min_counts=0)
    assert_array_equal(ds.obsm["place"], adata.obsm["place"])


@pytest.mark.parametrize("slot", ["obs", "var"])
def test_reordered_rows_are_refused(backend, small, slot):
    ds = to_pca(small)
    frame = getattr(ds.adata, slot).copy()
    setattr(ds.adata, slot, frame.sort_values("total_counts"))
    with pytest.raises(gk.InputError, match="order"):
        ds.filter_cells(min_counts=1500)
    setattr(ds.adata, slot, frame)
    assert ds.filter_cells(min_counts=1500).obs["total_counts"].min() >= 1500


@pytest.mark.filterwarnings("ignore:.*unique")
def test_repeated_cell_names_do_not_mix_cells_up(backend, small):
    adata = small.copy()
    adata.obs["position"] = np.arange(adata.n_obs)
    adata.obs_names = [f"barcode{number % 20}" for number in range(adata.n_obs)]
    ds = gk.open(adata).calculate_qc_metrics().filter_cells(min_counts=2000)
    ds.filter_cells(min_counts=1000)
    totals = small.X.toarray().sum(axis=1)
    assert_array_equal(ds.obs["position"], np.flatnonzero(totals >= 1000))
    assert_array_equal(ds.obs["total_counts"], totals[totals >= 1000])
