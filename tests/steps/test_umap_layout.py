"""On the CPU only: both backends lay out with umap-learn, which takes many seconds to import."""

import numpy as np
import pytest
from builders import to_pca
from numpy.testing import assert_array_equal
from references import quiet_scanpy
from sklearn.manifold import trustworthiness


@pytest.fixture
def ds(cpu, small):
    return to_pca(small).neighbors()


def test_is_as_trustworthy_as_scanpy(ds):
    expected = ds.adata.copy()
    with quiet_scanpy() as sc:
        sc.tl.umap(expected)
    graph = ds.obsp["connectivities"].copy()
    layout = ds.umap().obsm["X_umap"]
    assert (layout.shape, layout.dtype) == ((ds.shape[0], 2), np.float32)
    assert ds.uns["umap"]["params"]["a"] == pytest.approx(expected.uns["umap"]["params"]["a"])
    assert ds.uns["umap"]["params"]["b"] == pytest.approx(expected.uns["umap"]["params"]["b"])
    reached, goal = (
        trustworthiness(ds.obsm["X_pca"], points, n_neighbors=15)
        for points in (layout, expected.obsm["X_umap"])
    )
    assert reached > goal - 0.02
    assert (ds.obsp["connectivities"] != graph).nnz == 0


def test_the_seed_decides(ds):
    for key, seed in {"first": 1, "other": 2, "again": 1}.items():
        ds.umap(random_state=seed, key_added=key, maxiter=30)
    assert_array_equal(ds.obsm["first"], ds.obsm["again"])
    assert not np.allclose(ds.obsm["first"], ds.obsm["other"])
    assert "X_umap" not in ds.obsm
    assert "params" in ds.uns["first"]


def test_three_components_from_a_named_graph(cpu, small):
    ds = to_pca(small).neighbors(key_added="named")
    layout = ds.umap(n_components=3, neighbors_key="named", maxiter=30).obsm["X_umap"]
    assert layout.shape == (ds.shape[0], 3)
    assert np.isfinite(layout).all()
