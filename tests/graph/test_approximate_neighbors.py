import numpy as np
import pytest
from builders import open_points
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import NearestNeighbors

from gpukit import GpukitWarning
from gpukit.search.cost import choose_algorithm
from gpukit.search.points import extremes

SIZE = 12_000


def mixture(dims=20):
    rng = np.random.default_rng(0)
    labels = rng.choice(20, SIZE, p=np.geomspace(1, 100, 20) / np.geomspace(1, 100, 20).sum())
    return (3 * rng.normal(size=(20, dims))[labels] + rng.normal(size=(SIZE, dims))).astype("f4")


def with_copies():
    points = mixture()
    points[: SIZE * 3 // 4] = points[0]
    return points


def with_outliers():
    points = mixture()
    points[:5] *= 1e4
    return points


def tight_and_far():
    points = mixture()
    points[::2] = points[::2] / 100 + 300
    return points


INPUTS = {
    "mixture": mixture,
    "flat": lambda: mixture(2),
    "wide": lambda: mixture(150),
    "copies": with_copies,
    "outliers": with_outliers,
    "tight": tight_and_far,
    "identical": lambda: np.ones((SIZE, 12), "f4"),
    "few": lambda: mixture()[:20],
}


def true_recall(points, graph):
    points, rows = points.astype(np.float64), np.arange(0, len(points), 7)
    ids, count = graph.indices.reshape(len(points), -1), graph.indptr[1]
    assert (ids != np.arange(len(points))[:, None]).all()
    assert (np.diff(np.sort(ids, axis=1)) > 0).all()
    found = np.linalg.norm(points[ids[rows]] - points[rows, None], axis=2)
    assert_allclose(graph.data.reshape(ids.shape)[rows], found, rtol=1e-5)
    last = NearestNeighbors().fit(points).kneighbors(points[rows], count + 1)[0][:, -1:]
    return (found <= last * (1 + 1e-5) + 1e-6).mean()


@pytest.mark.filterwarnings("ignore:.* cells are identical")
@pytest.mark.parametrize("name", INPUTS)
def test_recall_is_met_and_honestly_reported(backend, name):
    points = INPUTS[name]()
    ds = open_points(points).neighbors(
        use_rep="points", algorithm="ivf", method="gauss", check=False
    )
    about = ds.uns["neighbors"]
    assert about["algorithm"] == "ivf"
    assert about["recall"] >= 0.98
    assert true_recall(points, ds.obsp["distances"]) == pytest.approx(about["recall"], abs=0.01)


def test_a_lower_recall_is_taken_up_and_the_seed_decides(backend):
    points = np.random.default_rng(0).normal(size=(SIZE, 20))
    options = {"use_rep": "points", "algorithm": "ivf", "method": "gauss", "min_recall": 0.7}
    ds = open_points(points).neighbors(**options).neighbors(**options, key_added="again")
    assert 0.7 <= ds.uns["neighbors"]["recall"] < 0.9
    assert true_recall(points, ds.obsp["distances"]) == pytest.approx(
        ds.uns["neighbors"]["recall"], abs=0.02
    )
    assert_array_equal(ds.obsp["distances"].indices, ds.obsp["again_distances"].indices)


def test_small_data_and_full_recall_are_searched_exactly(backend):
    ds = open_points(mixture()[:500]).neighbors(use_rep="points", method="gauss")
    ds.neighbors(use_rep="points", method="gauss", algorithm="ivf", min_recall=1, key_added="full")
    for key in ("neighbors", "full"):
        assert (ds.uns[key]["algorithm"], ds.uns[key]["recall"]) == ("exact", 1)


def test_auto_goes_by_cells_and_dimensions():
    assert choose_algorithm("auto", "cuda", 1_000_000, 50) == "exact"
    assert choose_algorithm("auto", "cuda", 1_000_000, 1024) == "ivf"
    assert choose_algorithm("auto", "cpu", 1_000_000, 50) == "ivf"


def with_rare_types(diffuse):
    """The second type lies apart, and is `diffuse` times as wide as the others."""
    rng, sizes = np.random.default_rng(0), [15_000, 4000, 8, 8, 10, 10, 12, 12]
    types = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    noise = rng.normal(size=(len(types), 50)) * np.linspace(2, 0.5, 50)
    noise[types == 1] = diffuse * noise[types == 1] + 5
    return (1.2 * rng.normal(size=(len(sizes), 50))[types] + noise).astype("f4"), types


@pytest.mark.parametrize("diffuse", [1, 2])
def test_rare_types_find_each_other_as_in_the_exact_search(backend, diffuse):
    points, types = with_rare_types(diffuse)
    ds = open_points(points).neighbors(use_rep="points", algorithm="ivf", min_recall=0.5)
    found = ds.obsp["distances"].indices.reshape(len(points), -1)
    exact = NearestNeighbors(n_neighbors=15).fit(points)
    for rare in range(2, 8):
        true = exact.kneighbors(points[types == rare])[1][:, 1:]
        assert (types[found[types == rare]] == rare).mean() >= 0.95 * (types[true] == rare).mean()
    assert true_recall(points, ds.obsp["distances"]) >= 0.48


def test_the_worst_served_cells_have_their_own_recall(backend, monkeypatch):
    points = np.random.default_rng(0).normal(size=(10_000, 30))  # A GPU needs them for its lists.
    monkeypatch.setattr("gpukit.search.recall._SAMPLE", len(points))
    ds = open_points(points).neighbors(use_rep="points", algorithm="ivf", min_recall=0.7)
    true = NearestNeighbors(n_neighbors=14).fit(points).kneighbors()[1]
    found = ds.obsp["distances"].indices.reshape(true.shape)
    each = np.sort((found[:, :, None] == true[:, None]).any(axis=2).mean(axis=1))
    about = ds.uns["neighbors"]
    assert about["recall"] == pytest.approx(each.mean(), abs=1e-3)
    assert about["worst_recall"] == pytest.approx(each[:100].mean(), abs=5e-3)
    assert about["worst_recall"] < about["recall"] - 0.2


@pytest.mark.parametrize("algorithm", ["exact", "ivf"])
def test_mostly_identical_cells_are_named(backend, algorithm):
    points = mixture()[:1000]
    points[:600] = points[0]
    with pytest.warns(GpukitWarning, match="600 of 1,000 cells are identical"):
        open_points(points).neighbors(use_rep="points", algorithm=algorithm, check=False)


@pytest.mark.parametrize("place", range(7))
def test_extremes_are_found_in_every_part(monkeypatch, place):
    monkeypatch.setattr("gpukit.search.points._MOST_REDUCED", 3)
    values = np.roll([-2, 0, 0, 5, 1, 1, 1.0], place)
    assert extremes(values) == (-2, 5)
    values[place] = np.nan
    assert np.isnan(extremes(values)).all()
