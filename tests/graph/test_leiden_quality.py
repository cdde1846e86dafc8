import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from builders import open_points
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import adjusted_rand_score

import gpukit as gk

SEEDS = range(20)


def with_graph(matrix):
    ds = open_points(np.zeros((matrix.shape[0], 1)))
    ds.obsp["connectivities"] = matrix
    return ds


def modularity(graph, codes, resolution=1.0):
    members = scipy.sparse.csr_matrix((np.ones(len(codes)), (np.arange(len(codes)), codes)))
    between = (members.T @ graph @ members).toarray()
    between /= between.sum()
    return np.trace(between) - resolution * (between.sum(axis=0) ** 2).sum()


def assert_connected(graph, codes):
    edges = graph.tocoo()
    inside = codes[edges.row] == codes[edges.col]
    kept = scipy.sparse.coo_matrix(
        (edges.data[inside], (edges.row[inside], edges.col[inside])), graph.shape
    )
    assert connected_components(kept)[0] == codes.max() + 1


def runs(ds, backend):
    with gk.settings.override(backend=backend):
        for seed in SEEDS:
            ds.leiden(random_state=seed)
            yield ds.uns["leiden"]["modularity"], ds.obs["leiden"].cat.codes.to_numpy()


@pytest.mark.parametrize("name", ["simulated", "pbmc3k.h5ad", "pbmc_facs.h5ad"])
def test_the_gpu_is_as_good_as_igraph(cuda, data_file, name):
    ds = gk.open(gk.simulate(3000, 3000) if name == "simulated" else data_file(name))
    ds.run(max_genes=2500, max_pct_mt=5, umap=False)
    ours, igraphs = (list(zip(*runs(ds, backend), strict=True)) for backend in ("cuda", "cpu"))
    assert np.mean(ours[0]) >= 0.995 * np.mean(igraphs[0])
    for codes in ours[1]:
        assert_connected(ds.obsp["connectivities"], codes)
    if "cell_type" in ds.obs:
        reached, goal = (
            np.mean([adjusted_rand_score(ds.obs["cell_type"], codes) for codes in it[1]])
            for it in (ours, igraphs)
        )
        assert reached >= goal - 0.02


def test_merging_a_few_edges_at_a_time_changes_nothing(cuda, simulated, monkeypatch):
    ds = gk.open(simulated).log1p().pca(10).neighbors(40)
    expected = ds.leiden().obs["leiden"].copy(), ds.uns["leiden"]["modularity"]
    monkeypatch.setattr("gpukit.backends.cuda.leiden.leiden_sorted_edges", lambda _: 500)
    assert ds.leiden().obs["leiden"].equals(expected[0])
    assert ds.uns["leiden"]["modularity"] == expected[1]


@pytest.mark.parametrize("resolution", [0.2, 1, 5])
@pytest.mark.parametrize("density", [0.002, 0.02, 0.2])
def test_clusters_are_connected_and_numbered_by_size(backend, density, resolution):
    half = scipy.sparse.random(600, 600, density, format="csr", random_state=0)
    graph = (half + half.T).tocsr()
    ds = with_graph(graph).leiden(resolution).leiden(resolution, key_added="again")
    codes = ds.obs["leiden"].cat.codes.to_numpy()
    assert_connected(graph, codes)
    assert (np.diff(np.bincount(codes)) <= 0).all()
    assert ds.uns["leiden"]["modularity"] == pytest.approx(
        modularity(graph, codes, resolution), abs=1e-6
    )
    assert list(ds.obs["again"]) == list(ds.obs["leiden"])


@pytest.mark.parametrize("n_iterations", [1, -1])
def test_a_users_one_way_graph_is_honoured(backend, n_iterations):
    cliques = scipy.linalg.block_diag(*(np.triu(np.ones((size, size)), 1) for size in (5, 40, 9)))
    ds = with_graph(scipy.sparse.csr_matrix(cliques)).leiden(n_iterations=n_iterations)
    assert list(ds.obs["leiden"]) == ["2"] * 5 + ["0"] * 40 + ["1"] * 9


def test_a_graph_edited_in_place_is_honoured(backend):
    ds = open_points(np.random.default_rng(0).random((300, 2))).neighbors(
        use_rep="points", method="gauss"
    )
    graph = ds.leiden().obsp["connectivities"]
    rows = np.repeat(np.arange(300), np.diff(graph.indptr))
    graph.data[rows % 2 != graph.indices % 2] = 0
    labels = ds.leiden().obs["leiden"]
    assert set(labels[::2]).isdisjoint(labels[1::2])


@pytest.mark.parametrize(("array", "value"), [("data", -1), ("data", np.nan), ("indices", 99)])
def test_a_damaged_graph_is_refused(backend, array, value):
    ds = with_graph(scipy.sparse.csr_matrix(np.ones((4, 4))))
    getattr(ds.obsp["connectivities"], array)[3] = value
    with pytest.raises(gk.InputError, match="connectivities"):
        ds.leiden()
