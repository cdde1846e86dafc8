"""What a rewind brings back fits the columns as the user has left them."""

import numpy as np
import pandas as pd
import pytest
from comparisons import assert_identical
from numpy.testing import assert_array_equal
from scipy import sparse

import gpukit as gk


@pytest.fixture
def ds(cpu):
    return gk.open(gk.simulate(150, 200)).normalize_total().log1p().pca(n_comps=5)


def filter_and_rewind(ds):
    return ds.filter_cells(query="sample != sample.iloc[0]").rewind()


def test_renaming_the_batches_does_not_cost_harmony(ds):
    before = ds.harmony_integrate("sample").obsm["X_pca_harmony"].copy()
    ds.rename_categories("sample", list("zyx"))
    assert_array_equal(filter_and_rewind(ds).obsm["X_pca_harmony"], before)


def test_other_values_in_a_users_column_do_not_give_another_result(ds):
    ds.obs["batch"] = np.arange(150) % 2
    ds.harmony_integrate("batch").obs.loc[ds.obs_names[:50], "batch"] = 2
    with pytest.warns(gk.GpukitWarning, match=r"obs\['batch'\] is no longer"):
        assert list(filter_and_rewind(ds).obsm) == ["X_pca"]


def test_markers_come_back_under_the_new_names(ds):
    first = ds.rank_genes_groups("sample").dendrogram("sample").rank_genes_groups_df("sample_1")
    ds.rename_categories("sample", ["sample_2", "sample_1", "c"])
    order = ds.uns["dendrogram_sample"]["categories_ordered"]
    assert filter_and_rewind(ds).rank_genes_groups_df("sample_2").equals(first)
    assert ds.uns["dendrogram_sample"]["categories_ordered"] == order
    assert ds.scale().rewind().rank_genes_groups_df("sample_2").equals(first)


def arrays_of(adata):
    rng, cells = np.random.default_rng(0), adata.obs_names
    return {
        ("obsm", "X_pca"): rng.random((len(cells), 3)),
        ("obsm", "X_umap"): pd.DataFrame(rng.random((len(cells), 2)), cells, ["x", "y"]),
        ("varm", "PCs"): rng.random((adata.n_vars, 3)),
        ("obsp", "distances"): sparse.csr_matrix(np.triu(rng.random((len(cells), len(cells))))),
    }


def put(adata):
    for (slot, name), array in arrays_of(adata).items():
        getattr(adata, slot)[name] = array
    return adata


def assert_has_its_arrays(ds):
    for (slot, name), array in arrays_of(ds).items():
        assert_identical(getattr(ds, slot)[name], array)


@pytest.mark.parametrize("owner", ["user", "source", "file"])
@pytest.mark.parametrize("filtered", ["never", "before", "after"])
def test_overwritten_arrays_come_back(cpu, owner, filtered, tmp_path):
    adata = gk.simulate(150, 200)
    ds = gk.open(put(adata) if owner == "source" else adata).normalize_total().log1p()
    if owner != "source":
        put(ds.pca(4))
    if owner == "file":
        ds.write(tmp_path / "a.h5ad")
        ds = gk.open(tmp_path / "a.h5ad")
    start = len(ds.history)
    if filtered == "before":
        ds.filter_cells(query="sample != 'sample_1'")
    ds.pca(5).neighbors().umap(maxiter=5).pca(6)
    if filtered == "after":
        ds.filter_cells(query="sample != 'sample_1'")
    other = ds.copy().rewind(start)
    assert_has_its_arrays(other)
    other.obsm["X_pca"][:] = 0
    assert_has_its_arrays(ds.rewind(start))


def test_a_graph_on_the_users_coordinates_comes_back_with_them(ds, caplog):
    ds.obsm["X_pca"] = mine = ds.obsm["X_pca"][:, 2:].copy()
    graph = ds.neighbors().obsp["distances"].copy()
    ds.pca(4)
    assert "pca replaced your obsm['X_pca']. ds.rewind() brings it back" in caplog.text
    assert_array_equal(ds.rewind().obsm["X_pca"], mine)
    assert_identical(ds.obsp["distances"], graph)


def test_an_edit_of_the_sources_array_comes_back_with_the_hidden_cells(cpu):
    adata = put(gk.simulate(150, 200))
    ds = gk.open(adata).normalize_total().log1p().filter_cells(query="sample != 'sample_1'")
    ds.obsm["X_pca"][0], expected = 7, adata.obsm["X_pca"].copy()
    expected[adata.obs_names.get_loc(ds.obs_names[0])] = 7
    assert_array_equal(ds.pca(5).rewind("filter_cells").obsm["X_pca"], expected)


def test_an_overwritten_array_that_lacks_cells_waits_for_their_filter(ds):
    ds.filter_cells(query="sample != 'sample_1'")
    ds.obsm["mine"] = mine = np.ones((len(ds), 2))
    with pytest.warns(gk.GpukitWarning, match=r"obsm\['mine'\] lacks some of the kept cells"):
        ds.pca(3, key_added="mine").rewind("filter_cells")
    assert "mine" not in ds.obsm
    with pytest.warns(gk.GpukitWarning, match="lacks some"):
        ds.pca(3, key_added="mine").rewind()
    assert_array_equal(ds.filter_cells(query="sample != 'sample_1'").obsm["mine"], mine)


def test_an_array_that_was_set_after_the_step_stays(ds):
    ds.obsm["X_pca"] = np.zeros((150, 2))
    ds.pca(4).obsm["X_pca"] = np.ones((150, 2))
    assert_array_equal(ds.rewind().obsm["X_pca"], np.ones((150, 2)))
