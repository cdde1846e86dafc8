"""What people do in a notebook: run cells again, edit results, rename, and go back."""

import numpy as np
import pytest
from builders import to_clusters, to_logged, to_pca
from comparisons import assert_identical, assert_same_dataset, refused, snapshot
from numpy.testing import assert_array_equal

import gpukit as gk


def normalise_then_narrow(ds, top=80):
    return ds.normalize_total().log1p().highly_variable_genes(n_top_genes=top, subset=True)


def narrow_then_normalise(ds, top=80):
    ds.highly_variable_genes(flavor="seurat_v3", n_top_genes=top, subset=True)
    return ds.normalize_total().log1p()


def normalise_then_query(ds, top=80):
    ds.normalize_total().log1p().highly_variable_genes(n_top_genes=top)
    return ds.filter_genes(query="highly_variable")


@pytest.mark.parametrize(
    "cell", [normalise_then_narrow, narrow_then_normalise, normalise_then_query]
)
def test_a_cell_that_narrows_to_variable_genes_can_be_run_again(backend, small, cell):
    assert_same_dataset(cell(cell(gk.open(small))), cell(gk.open(small)))


@pytest.mark.parametrize("cell", [normalise_then_narrow, narrow_then_normalise])
def test_and_with_another_number_of_genes(backend, small, cell):
    assert_same_dataset(cell(cell(gk.open(small)), 60), cell(gk.open(small), 60))


def test_choosing_among_the_chosen_is_said(backend, small):
    ds = normalise_then_query(gk.open(small))
    with pytest.warns(gk.GpukitWarning, match="among the 80"):
        ds.highly_variable_genes(n_top_genes=40)


def test_marking_a_gene_set_again_removes_no_more(backend, small):
    def cell(ds, genes):
        ds.var["set"] = ds.var.index.isin(genes)
        ds.calculate_qc_metrics(qc_vars="set")
        return ds.filter_cells(query=f"pct_counts_set < {bound}").filter_genes(min_cells=100)

    genes = small.var_names[::3]
    bound = np.median(100 * small[:, genes].X.sum(axis=1).A1 / small.X.sum(axis=1).A1)
    ds = cell(gk.open(small), genes)
    cells = list(ds.obs.index)
    assert not genes.isin(ds.var.index).all()
    assert list(cell(ds, genes).obs.index) == cells
    assert len(cell(ds, genes[:20]).obs) > len(cells)


@pytest.mark.parametrize(
    "step",
    [
        lambda ds: ds.leiden(resolution=3),
        lambda ds: ds.filter_genes(min_cells=100),
        lambda ds: ds.filter_cells(min_counts=1500),
    ],
)
def test_rewinding_returns_to_the_users_cluster_names(backend, small, step):
    ds = to_clusters(small)
    ds.obs["leiden"] = ds.obs["leiden"].cat.rename_categories(lambda it: f"type {it}")
    before = snapshot(ds)
    assert_identical(snapshot(step(ds).rewind()), before)


def test_rewinding_returns_what_a_step_overwrote(backend, small):
    ds = to_pca(small).neighbors()
    ds.obs["leiden"], ds.uns["leiden"] = np.arange(ds.shape[0]), {"by": "hand"}
    before = snapshot(ds)
    assert_identical(snapshot(ds.leiden().filter_cells(min_counts=1500).rewind("leiden")), before)


@pytest.mark.parametrize(
    "step",
    [
        lambda ds: ds.highly_variable_genes(n_top_genes=30),
        lambda ds: ds.filter_cells(min_counts=1500),
    ],
)
def test_pca_on_edited_marks_is_recomputed_on_them(backend, small, step):
    ds = to_logged(small).highly_variable_genes(n_top_genes=80)
    ds.var["highly_variable"] &= np.arange(ds.shape[1]) % 2 == 0
    before = snapshot(ds.pca(n_comps=5))
    assert_identical(snapshot(step(ds).rewind()), before)


def test_a_graph_is_not_recomputed_from_other_coordinates(backend, small):
    ds = to_pca(small)
    ds.obsm["X_pca"] = ds.obsm["X_pca"][:, 2:].copy()
    del ds.neighbors().obsm["X_pca"]
    ds.pca(n_comps=4)
    with pytest.warns(gk.GpukitWarning, match="no longer what it was built on"):
        ds.rewind()
    assert not ds.obsp


def test_rows_come_back_under_the_names_that_they_were_given(backend, small):
    ds = gk.open(small)
    ds.obs.index, ds.var.index = "a_" + ds.obs.index, "b_" + ds.var.index
    ds.filter_cells(min_counts=1500).filter_genes(min_cells=100)
    ds.filter_cells(min_counts=0).filter_genes(min_cells=0)
    assert_array_equal(ds.obs.index, "a_" + small.obs_names)
    assert_array_equal(ds.var.index, "b_" + small.var_names)


def test_a_shared_name_does_not_select_more_in_silence(backend, small):
    ds = gk.open(small)
    ds.obs.index = ["twin", "twin", *(f"n{at}" for at in range(2, small.n_obs))]
    with pytest.warns(gk.GpukitWarning, match="2 names select 3 cells"):
        assert ds[["twin", "n5"]].shape[0] == 3
    with pytest.raises(gk.InputError, match="share a name"):
        ds[ds.obs.index[:5]]


def test_the_sources_results_coming_back_is_said(backend, small, caplog):
    adata = small.copy()
    adata.obsm["X_pca"] = np.ones((small.n_obs, 3))
    to_pca(adata).filter_cells(min_counts=1500)
    assert "the source's own again: obsm['X_pca']" in caplog.text


def test_a_script_notes_marks_that_were_taken_away(backend, small):
    ds = to_logged(small).highly_variable_genes(n_top_genes=80)
    del ds.var["highly_variable"]
    assert "ds.var['highly_variable']" in ds.pca(n_comps=5).code()


@pytest.mark.parametrize("name", ["X", "raw", "layers", "obs_names", "var_names"])
def test_an_assignment_that_would_do_nothing_is_refused(small, name):
    with pytest.raises(gk.InputError, match=name):
        setattr(gk.open(small), name, None)


def test_a_layer_that_is_left_behind_is_said(backend, small, tmp_path):
    ds = gk.open(small)
    ds.adata.layers["mine"] = small.X.copy()
    with pytest.warns(gk.GpukitWarning, match="not part of the file"):
        ds.write(tmp_path / "result.h5ad")
    with pytest.warns(gk.GpukitWarning, match="not part of the copy"):
        ds.to_anndata()


@pytest.mark.parametrize(
    "call",
    [
        lambda ds: ds.umap(a=1),
        lambda ds: ds.umap(init_pos=[[1], [1, 2]]),
        lambda ds: ds.leiden(neighbors_key="pca"),
        lambda ds: ds.pca(mask_var=[[1], [1, 2]]),
        lambda ds: ds[[[1], [1, 2]]],
        lambda ds: ds.rank_genes_groups("lists"),
        lambda ds: ds.rank_genes_groups("mixed"),
    ],
)
def test_what_cannot_be_honoured_is_refused(cpu, small, call):
    ds = to_pca(small).neighbors()
    ds.obs["lists"] = [[1]] * ds.shape[0]
    ds.obs["mixed"] = [(1, "1", "2")[at % 3] for at in range(ds.shape[0])]
    with refused(ds):
        call(ds)


def test_unused_n_pcs_is_said(backend, small):
    with pytest.warns(gk.GpukitWarning, match="n_pcs=5 is not used"):
        to_logged(small).neighbors(use_rep="X", n_pcs=5)
