import numpy as np
import pytest
from builders import open_points, to_pca
from numpy.testing import assert_array_equal
from references import quiet_scanpy
from scipy import sparse
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.manifold import trustworthiness

import gpukit as gk
from gpukit.backends.cpu import umap


@pytest.fixture
def ds(backend, small):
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


def test_the_spectral_start_finds_the_smoothest_modes(backend):
    points = np.random.default_rng(0).random((10_000, 2)) * (3, 2)
    layout = open_points(points).neighbors(use_rep="points").umap(maxiter=1, alpha=1e-9)
    # A rectangle's first two modes run along its sides.
    for found, side in zip(layout.obsm["X_umap"].T, points.T, strict=True):
        assert abs(spearmanr(found, side).statistic) > 0.95


def test_any_number_of_threads_gives_the_same_bits(cpu, monkeypatch):
    ds = open_points(np.random.default_rng(0).normal(size=(11_000, 3))).neighbors(use_rep="points")
    for threads in (1, 2, 5):
        monkeypatch.setattr(umap, "thread_count", lambda threads=threads: threads)
        ds.umap(maxiter=10, key_added=f"by_{threads}")
        assert_array_equal(ds.obsm[f"by_{threads}"], ds.obsm["by_1"])


@pytest.mark.parametrize("exponent", [0.5, 0.9, 1.33, 1.9])
def test_the_quick_power_is_close(exponent):
    bases = np.geomspace(1e-12, 1e6, 2000, dtype=np.float32)
    found = [umap._power(base, np.float32(exponent)) for base in bases]
    np.testing.assert_allclose(found, bases**exponent, rtol=1e-3 * max(exponent, 1) + 2e-4)


def test_the_seed_decides(ds):
    for key, seed in {"first": 1, "other": 2, "again": 1}.items():
        ds.umap(random_state=seed, key_added=key, maxiter=30)
    assert_array_equal(ds.obsm["first"], ds.obsm["again"])
    assert not np.allclose(ds.obsm["first"], ds.obsm["other"])
    assert "X_umap" not in ds.obsm
    assert "params" in ds.uns["first"]


def test_three_components_from_a_named_graph(backend, small):
    ds = to_pca(small).neighbors(key_added="named")
    layout = ds.umap(n_components=3, neighbors_key="named", maxiter=30).obsm["X_umap"]
    assert layout.shape == (ds.shape[0], 3)
    assert np.isfinite(layout).all()


def test_a_given_start_is_followed_and_left_as_it_was(ds):
    start = np.random.default_rng(0).random((ds.shape[0], 2))
    ds.obsm["start"] = start.copy()
    layout = ds.umap(init_pos="start", maxiter=11, alpha=1e-6).obsm["X_umap"]
    assert_array_equal(ds.obsm["start"], start)
    assert np.corrcoef(layout[:, 0], start[:, 0])[0, 1] > 0.999


def test_separate_clusters_keep_their_arrangement_and_none_strays(backend):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(12, 20)) * np.r_[60, 40, np.full(18, 4)]
    labels = np.repeat(np.arange(12), np.geomspace(40, 20_000, 12).astype(int))
    ds = open_points(centres[labels] + rng.normal(size=(len(labels), 20)))
    layout = ds.neighbors(use_rep="points").umap().obsm["X_umap"]
    placed = np.stack([np.median(layout[labels == label], axis=0) for label in range(12)])
    assert spearmanr(pdist(placed), pdist(centres))[0] > 0.6
    assert (
        np.linalg.norm(layout - placed[labels], axis=1).max() < 0.35 * np.ptp(placed, axis=0).max()
    )


@pytest.mark.parametrize(
    ("name", "umap_learn"), [("pbmc3k.h5ad", 0.866), ("pbmc_facs.h5ad", 0.915)]
)
def test_real_data_is_as_trustworthy_as_with_umap_learn(backend, data_file, name, umap_learn):
    """The figures are the best of umap-learn's over several seeds."""
    ds = gk.open(data_file(name)).run(max_genes=2500, max_pct_mt=5)
    assert trustworthiness(ds.obsm["X_pca"], ds.obsm["X_umap"], n_neighbors=15) > umap_learn - 0.01


def with_uneven_graph():
    """Rows of no edges, of a few, and of hundreds. Some weights are 1, and the others 0.3."""
    rng = np.random.default_rng(0)
    chances = np.r_[0, 0, 30, rng.random(697) ** 4, 30, 0]
    upper = np.triu(rng.random((702, 702)) < 0.1 * np.outer(chances, chances), 1)
    weights = upper * rng.choice([0.3, 1], upper.shape)
    ds = open_points(rng.random((702, 2))).neighbors(use_rep="points")
    ds.obsp["connectivities"] = sparse.csr_matrix((weights + weights.T).astype(np.float32))
    return ds, weights + weights.T


def test_the_first_epoch_pulls_along_each_of_the_strongest_edges(backend):
    ds, weights = with_uneven_graph()
    options = {"init_pos": "points", "maxiter": 1, "gamma": 1e-12, "a": 1, "b": 1}
    before, after = (ds.umap(alpha=it, **options).obsm["X_umap"] for it in (1e-12, 1e-3))
    offsets = before[None] - before[:, None].astype(float)
    pulls = 4e-3 * (weights == 1) / (1 + (offsets**2).sum(axis=2))
    expected = (pulls[..., None] * offsets).sum(axis=1)
    # The forces change a little as the cell moves.
    allowed = 1e-5 + 0.02 * (pulls[..., None] * np.abs(offsets)).sum(axis=1)
    assert (np.abs(after - before - expected) <= allowed).all()


@pytest.mark.parametrize("dims", [2, 3, 12])
def test_both_backends_start_alike(cuda, dims):
    ds, _ = with_uneven_graph()
    found = ds.umap(n_components=dims, maxiter=1, alpha=1e-12).obsm["X_umap"]
    with gk.settings.override(backend="cpu"):
        expected = ds.umap(n_components=dims, maxiter=1, alpha=1e-12).obsm["X_umap"]
    np.testing.assert_allclose(found, expected, atol=0.01)
