import numpy as np
import pytest
from builders import open_points, to_pca
from references import quiet_scanpy
from sklearn.metrics import adjusted_rand_score


@pytest.fixture
def ds(backend, simulated):
    return to_pca(simulated).neighbors()


def modularity(graph, labels):
    members = np.eye(len(labels.cat.categories))[labels.cat.codes]
    between = members.T @ (graph @ members)
    between /= between.sum()
    return np.trace(between) - (between.sum(axis=0) ** 2).sum()


def test_labels_are_strings_in_natural_order(ds):
    labels = ds.leiden(resolution=6).obs["leiden"]
    categories = list(labels.cat.categories)
    assert len(categories) > 10
    assert categories == [str(number) for number in range(labels.nunique())]
    assert labels.notna().all()
    assert ds.uns["leiden"]["params"] == {"resolution": 6, "random_state": 0, "n_iterations": 2}


def test_is_as_good_as_scanpy_and_finds_the_cell_types(ds):
    expected, graph = ds.adata.copy(), ds.obsp["connectivities"]
    with quiet_scanpy() as sc:
        sc.tl.leiden(expected, flavor="igraph", n_iterations=2)
    labels = ds.leiden(flavor="igraph", n_iterations=2).obs["leiden"]
    assert modularity(graph, labels) > modularity(graph, expected.obs["leiden"]) - 0.01
    assert ds.uns["leiden"]["modularity"] == pytest.approx(modularity(graph, labels), abs=1e-4)
    truth = ds.obs["cell_type"]
    reached = adjusted_rand_score(truth, labels)
    assert reached > max(0.5, adjusted_rand_score(truth, expected.obs["leiden"]) - 0.1)


def test_resolutions_stand_side_by_side_under_their_keys(ds):
    ds.leiden(resolution=0.1, key_added="coarse").leiden(resolution=4, key_added="fine")
    assert ds.obs["coarse"].nunique() < ds.obs["fine"].nunique()
    assert ds.uns["coarse"]["params"]["resolution"] == 0.1
    assert "leiden" not in ds.obs


def test_neighbors_key_picks_the_graph(ds):
    ds.obsm["halves"] = np.random.default_rng(0).normal(size=(ds.shape[0], 3))
    ds.obsm["halves"][::2] += 100
    ds.neighbors(use_rep="halves", key_added="split").leiden(neighbors_key="split")
    assert set(ds.obs["leiden"][::2]).isdisjoint(ds.obs["leiden"][1::2])


def test_the_seed_decides(backend):
    ds = open_points(np.random.default_rng(0).random((400, 4))).neighbors(use_rep="points")
    for key, seed in {"first": 1, "other": 2, "again": 1}.items():
        ds.leiden(random_state=seed, key_added=key)
    assert list(ds.obs["first"]) == list(ds.obs["again"]) != list(ds.obs["other"])
