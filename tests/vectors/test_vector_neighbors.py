import warnings

import numpy as np
import pytest
from builders import open_points
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from vector_support import embedding, repeated_numbers

import gpukit as gk


def _all_distances(array, metric="euclidean"):
    distances = cdist(array.astype(np.float64), array.astype(np.float64), metric)
    np.fill_diagonal(distances, np.inf)
    return distances


@pytest.mark.filterwarnings("error::gpukit.GpukitWarning")
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_exact_neighbors(backend, metric, dtype):
    array = embedding(dtype=dtype)
    expected = _all_distances(array, metric)
    with gk.settings.override(chunk_size=250):
        distances, ids = gk.open_vectors(array).neighbors(5, metric=metric)
    assert (distances.dtype, ids.dtype) == (np.float32, np.int64)
    assert_allclose(distances, np.sort(expected)[:, :5], rtol=1e-4)
    assert_allclose(distances, np.take_along_axis(expected, ids, 1), rtol=1e-4)


def test_approximate_neighbors_reach_their_recall(backend):
    array = embedding(2500)
    distances, _ = gk.open_vectors(array).neighbors(10, algorithm="ivf", min_recall=0.95)
    assert (distances <= np.sort(_all_distances(array))[:, 9:10] * 1.0001).mean() >= 0.94


@pytest.mark.parametrize("algorithm", ["exact", "ivf"])
def test_degenerate_vectors_are_refused_unless_unchecked(backend, algorithm):
    array = repeated_numbers()
    vectors = gk.open_vectors(array)
    with pytest.raises(gk.InputError, match="one repeated number"):
        vectors.neighbors(3, algorithm=algorithm)
    distances, ids = vectors.neighbors(3, algorithm=algorithm, check=False)
    assert_allclose(distances, np.take_along_axis(_all_distances(array), ids, 1), atol=1e-4)


def test_a_few_bad_rows_are_a_warning_and_nobodys_neighbors(backend):
    array, bad = embedding(), [3, 400]
    array[bad, 0] = np.nan, np.inf
    with gk.settings.override(chunk_size=250), pytest.warns(gk.GpukitWarning, match="NaN"):
        distances, ids = gk.open_vectors(array).neighbors(4)
    good = np.delete(np.arange(len(array)), bad)
    assert np.isnan(distances[bad]).all()
    assert (ids[bad] == -1).all()
    assert_array_equal(ids[good], good[gk.open_vectors(array[good]).neighbors(4)[1]])


def test_no_finite_rows_is_an_error_even_unchecked(backend):
    with pytest.raises(gk.InputError, match="Only 0 rows"):
        gk.open_vectors(np.full((9, 3), np.nan)).neighbors(2, check=False)


@pytest.mark.parametrize("given", [{"k": 0}, {"k": 600}, {"k": 3, "metric": "manhattan"}])
def test_bad_arguments_are_refused(given):
    with pytest.raises(gk.InputError, match="must be"):
        gk.open_vectors(embedding()).neighbors(**given)


def test_a_datasets_embedding_is_audited_before_its_neighbors(backend):
    ds, options = open_points(repeated_numbers()), {"use_rep": "points", "method": "gauss"}
    with pytest.raises(gk.InputError, match=r"obsm\['points'\].*one repeated number"):
        ds.neighbors(**options)
    assert not ds.history
    assert "check=False" in ds.neighbors(check=False, **options).code()

    ds.obsm["points"] = points = embedding()
    with warnings.catch_warnings(action="error"):
        ds.neighbors(**options)
    points[-20:] = 0
    with pytest.warns(gk.GpukitWarning, match="20 of 600 rows.*unflushed tail"):
        ds.neighbors(**options)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_scales_keep_their_cosines_and_are_otherwise_refused(backend, scale):
    array = embedding(dtype=np.float64)
    vectors, expected = gk.open_vectors(array * scale), np.sort(_all_distances(array, "cosine"))
    distances = vectors.neighbors(5, metric="cosine", check=False)[0]
    assert_allclose(distances, expected[:, :5], rtol=1e-4)
    with pytest.raises(gk.InputError, match="too (small|large) for float32"):
        vectors.neighbors(5, check=False)
