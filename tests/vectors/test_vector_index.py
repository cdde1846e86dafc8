import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from vector_support import all_gaps, embedding, recall_of, repeated_numbers, saved

import gpukit as gk

both_kinds = pytest.mark.parametrize("kind", ["ivfpq", "ivfflat"])


@pytest.mark.filterwarnings("error::gpukit.GpukitWarning")
@both_kinds
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_distances_are_exact_and_recall_is_as_reported(backend, kind, metric):
    rows, queries = np.split(embedding(3400, 13), [3000])
    with gk.settings.override(chunk_size=700):
        index = gk.open_vectors(rows).build_index(kind, metric=metric)
    distances, ids = index.search(queries, 10)
    gaps = all_gaps(queries, rows, metric)
    sign = -1 if metric == "inner_product" else 1
    assert (index.kind, index.metric, index.list_sizes.sum()) == (kind, metric, 3000)
    assert (distances.dtype, ids.dtype) == (np.float32, np.int64)
    assert_allclose(sign * distances, np.take_along_axis(gaps, ids, 1), rtol=1e-6)
    assert (np.diff(sign * distances) >= 0).all()
    assert index.recall >= 0.95
    assert recall_of(ids, gaps) == pytest.approx(index.recall, abs=0.02)


@both_kinds
def test_full_effort_is_an_exact_search(backend, kind):
    rows, queries = np.split(embedding(700), [600])
    index = gk.open_vectors(rows).build_index(kind)
    ids = index.search(queries, 600, probes=10**9, candidates=10**9)[1]
    assert_array_equal(ids, all_gaps(queries, rows).argsort())


def test_too_few_probes_still_give_k_rows(backend):
    ids = gk.open_vectors(embedding()).build_index().search(embedding(5), 300, probes=1)[1]
    assert [len(set(row) - {-1}) for row in ids] == [300] * 5


@pytest.mark.parametrize(
    "change",
    [lambda x: x + 1e6, lambda x: x * 1e-30, lambda x: x * 1e30, lambda x: x.astype("f2")],
    ids=["far", "tiny", "huge", "half"],
)
def test_scale_and_offset_do_not_matter(backend, change):
    rows, queries = np.split(change(embedding(1700, dtype=np.float64)), [1500])
    ids = gk.open_vectors(rows).build_index().search(queries, 10)[1]
    assert recall_of(ids, all_gaps(queries, rows)) >= 0.93


@both_kinds
@pytest.mark.parametrize("shape", [(1, 3), (2, 1), (11, 2), (300, 70)])
def test_tiny_sources(backend, kind, shape):
    rows = embedding(*shape)
    distances, ids = gk.open_vectors(rows).build_index(kind, check=False).search(rows, 1)
    assert_array_equal(ids[:, 0], np.arange(len(rows)))
    assert not distances.any()


@both_kinds
def test_repeated_numbers_are_refused_and_unchecked_their_lists_are_split(backend, kind):
    rows = np.sign(repeated_numbers(6000))
    with pytest.raises(gk.InputError, match="one repeated number"):
        gk.open_vectors(rows).build_index(kind)
    index = gk.open_vectors(rows).build_index(kind, check=False)
    assert index.list_sizes.sum() == 6000
    assert index.list_sizes.max() < 400
    assert not index.search(rows[:50], 10)[0].any()


def test_a_large_degenerate_file_is_refused_from_a_sample(cpu, tmp_path):
    vectors = gk.open_vectors(saved(tmp_path / "a.npy", repeated_numbers(70_000)))
    with pytest.raises(gk.InputError, match="in a sample .* one repeated number"):
        vectors.build_index()
    assert vectors.residency.state == "disk"


@both_kinds
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_bad_rows_and_outliers_spoil_no_others(backend, kind, metric):
    rows, queries = np.split(embedding(1300), [1200])
    rows[3, 0], rows[400, 1], rows[7], rows[8, 2] = np.nan, np.inf, 0, 1e30
    queries[0, 0], queries[1] = np.nan, 0
    with pytest.warns(gk.GpukitWarning, match="NaN"):
        index = gk.open_vectors(rows).build_index(kind, metric=metric)
    distances, ids = index.search(queries, 10)
    assert index.list_sizes.sum() == 1198
    assert np.isnan(distances[0]).all()
    assert (ids[0] == -1).all()
    assert not np.isin(ids[1:], [-1, 3, 400]).any()
    assert recall_of(ids[2:], all_gaps(queries[2:], rows, metric)) >= 0.92


def test_the_same_seed_gives_the_same_index_at_any_chunk_size(cpu):
    found = []
    for chunk_size in (97, None):
        with gk.settings.override(chunk_size=chunk_size):
            index = gk.open_vectors(embedding(1500)).build_index()
        found.append((repr(index), index.search(embedding(50, seed=1), 5)[1].tolist()))
    assert found[0] == found[1]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_parts_are_measured_alike_in_place_and_from_copies(cpu, metric):
    rows, queries = np.split(embedding(650).astype(np.float16), [600])
    rows[3] = queries[0] = 0
    gaps = all_gaps(queries, rows, metric)
    if metric == "cosine":
        gaps[0], gaps[:, 3] = 1, 1
        gaps[0, 3] = 0
    for second in (rows[200:], rows[200:].astype(np.float64), rows[200:].astype(np.float32, "F")):
        vectors = gk.open_vectors([rows[:200].astype(np.float32), second])
        index = vectors.build_index("ivfflat", metric=metric, check=False)
        distances, ids = index.search(queries, 600)
        sign = -1 if metric == "inner_product" else 1
        assert_allclose(sign * distances, np.take_along_axis(gaps, ids, 1), rtol=1e-6)


def test_queries_may_be_one_vector_none_or_vectors(backend):
    vectors = gk.open_vectors(rows := embedding())
    index = vectors.build_index()
    assert index.search(rows[5].tolist(), 1)[1].tolist() == [[5]]
    assert index.search(rows[:0], 3)[1].shape == (0, 3)
    assert_array_equal(index.search(vectors, 2)[1], index.search(rows, 2)[1])


def test_bad_arguments_are_refused(cpu):
    vectors = gk.open_vectors(rows := embedding())
    index = vectors.build_index()
    for call, reason in [
        (lambda: vectors.build_index("hnsw"), "kind must be"),
        (lambda: vectors.build_index(metric="manhattan"), "metric must be"),
        (vectors.qr()[0].build_index, "Write it to a file"),
        (lambda: gk.open_vectors(rows * np.nan).build_index(check=False), "NaN"),
        (lambda: index.search(rows, 601), "k must be"),
        (lambda: index.search(rows, 5, candidates=4), "candidates must be"),
        (lambda: index.search(rows[:, :3], 5), "3 columns"),
        (lambda: index.search("queries.npy", 5), "real numbers"),
    ]:
        with pytest.raises(gk.InputError, match=reason):
            call()


def test_an_index_that_would_not_fit_is_refused_as_planned(cpu):
    vectors = gk.open_vectors(np.broadcast_to(embedding(1, 64), (2_000_000, 64)))
    with gk.settings.override(host_budget="400MB"):
        assert vectors.estimate(index="ivfpq").fits
        assert not vectors.estimate(index="ivfflat").fits
        with pytest.raises(gk.MemoryBudgetError, match="build_index needs"):
            vectors.build_index("ivfflat", check=False)


def test_zero_rows_hide_no_neighbors_by_the_cosine(backend):
    rows, queries = np.split(np.random.default_rng(0).normal(size=(2100, 48)), [2000])
    rows[1200:] = 0
    index = gk.open_vectors(rows).build_index("ivfflat", metric="cosine", check=False)
    ids = index.search(queries, 10, candidates=16)[1]
    assert recall_of(ids, all_gaps(queries, rows, "cosine")) >= 0.93
    assert not index.search(rows[-1], 10)[0].any()


def test_copies_do_not_flatter_the_recall(cpu):
    rows = np.random.default_rng(0).normal(size=(4000, 16))
    rows[2000:] = 9
    index = gk.open_vectors(rows).build_index("ivfflat", min_recall=0.7, check=False)
    ids = index.search(rows[:500], 11)[1]
    found = (11 * recall_of(ids, all_gaps(rows[:500], rows)) - 1) / 10
    assert 0.7 <= index.recall <= found + 0.03


def test_lists_are_not_charged_again_to_the_memory_that_is_free(cpu, monkeypatch):
    rows = embedding(4000, 256)
    index = gk.open_vectors(rows).build_index("ivfflat", min_recall=0.1)
    monkeypatch.setattr("gpukit.engine.session.available_host_bytes", lambda: 3_000_000)
    with gk.settings.override(chunk_size=10):
        assert index.search(rows[7], 1)[1].tolist() == [[7]]
