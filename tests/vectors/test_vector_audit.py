import numpy as np
import pytest
from vector_support import embedding, repeated_numbers, saved

import gpukit as gk


def _found(source):
    return {it.kind: (it.count, it.examples) for it in gk.open_vectors(source).audit().findings}


def test_repeated_number_file_is_diagnosed_by_name(backend, tmp_path):
    audit = gk.open_vectors(saved(tmp_path / "a.npy", repeated_numbers())).audit()
    assert not audit.ok
    assert [(it.kind, it.count) for it in audit.findings] == [("constant_rows", 600)]
    assert "one repeated number" in repr(audit)


HEALTHY = {
    "float16": lambda: embedding(dtype=np.float16),
    "float32": embedding,
    "far from the origin": lambda: embedding(dtype=np.float64) + 1e9,
    "one column": lambda: embedding(5000, 1),
    "two coarse columns": lambda: embedding(20_000, 2, np.float16),
    "a plane in many columns": lambda: embedding(600, 2) @ embedding(2, 40, seed=1),
    "wide": lambda: embedding(5, 40),
    "one row": lambda: embedding(1),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_file_has_no_findings(backend, tmp_path, name):
    audit = gk.open_vectors(saved(tmp_path / "a.npy", HEALTHY[name]())).audit()
    assert audit.ok, audit


@pytest.mark.parametrize("chunk_size", [None, 47])
def test_each_fault_is_counted_with_examples(backend, chunk_size):
    array = embedding()
    array[:, 5] = 0
    array[[300, 500]] = array[20]
    array[300, 5] = -0.0
    array[0, 1], array[70, 2], array[71] = np.nan, -np.inf, np.inf
    array[9], array[597:] = 2.5, 0
    with gk.settings.override(chunk_size=chunk_size):
        assert _found(array) == {
            "non_finite": (3, (0, 70, 71)),
            "zero_rows": (3, (597, 598, 599)),
            "constant_rows": (1, (9,)),
            "repeated_rows": (2, (300, 500)),
            "dead_columns": (1, (5,)),
        }


@pytest.mark.parametrize(("rows", "is_tail"), [(slice(590, None), True), (slice(5, 9), False)])
def test_only_zeros_at_the_end_are_an_unflushed_tail(cpu, rows, is_tail):
    array = embedding()
    array[rows] = 0
    assert ("unflushed tail" in repr(gk.open_vectors(array).audit())) == is_tail


def test_rows_with_the_same_values_in_another_order_differ(backend):
    assert _found(np.eye(30)) == {}


def test_one_row_everywhere_is_found_even_in_few_columns(backend):
    assert _found(np.tile(np.float16([1, 2]), (50, 1))) == {"repeated_rows": (49, (1, 2, 3, 4, 5))}


def test_collapse_to_a_line(backend):
    assert list(_found(embedding(600, 1) @ embedding(1, 16) + 1)) == ["collapsed"]


def test_effective_rank_is_that_of_the_covariance(backend):
    array = embedding()
    shares = np.linalg.eigvalsh(np.cov(array.T))
    shares /= shares.sum()
    expected = np.exp(-(shares * np.log(shares)).sum())
    with gk.settings.override(chunk_size=100):
        assert gk.open_vectors(array).audit().effective_rank == pytest.approx(expected)


@pytest.mark.parametrize(("width", "dtype"), [(2, np.float32), (5, np.float16)])
def test_a_batch_written_many_times_is_found_even_in_few_columns(backend, width, dtype):
    assert _found(np.tile(embedding(500, width, dtype), (100, 1)))["repeated_rows"][0] == 49_500
