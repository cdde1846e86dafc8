"""Compressed chunks under many threads: right values, and little work done twice."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest

from gpukit.io.arrays.chunks import Chunks, runs
from gpukit.io.arrays.direct import direct_array
from gpukit.io.arrays.files import can_read_directly

pytestmark = pytest.mark.skipif(not can_read_directly(), reason="needs os.preadv")

VALUES = np.arange(10_000, dtype=np.int32)


def chunked(tmp_path, on_decode):
    """Chunks of 100 whose decoder copies them, and tells `on_decode` which it is at."""
    path = str(tmp_path / "chunks")
    VALUES.tofile(path)

    def locate(first, stop):
        return [(path, 400 * chunk, 400) for chunk in range(first, stop)]

    def decode(coded, sizes, rows):
        rows[:] = coded.reshape(len(sizes), -1)
        for row in rows:
            on_decode(int(row.view(np.int32)[0]) // 100)

    return direct_array(Chunks(VALUES.shape, (100,), VALUES.dtype, 0, locate, decode))


def test_only_neighbours_in_one_file_are_joined():
    extents = [("a", 0, 5), ("a", 5, 5), ("a", 11, 5), None, ("a", 16, 5), ("b", 21, 5)]
    assert [run[:2] for run in runs(extents)] == [(0, 2), (2, 3), (3, 4), (4, 5), (5, 6)]
    assert next(runs(extents)) == (0, 2, ("a", 0, 10))
    assert next(runs(extents, most_bytes=9)) == (0, 1, ("a", 0, 5))


@pytest.mark.parametrize("step", [7, 130, 999])
def test_one_thread_in_order_decodes_each_chunk_once(step, tmp_path):
    decoded = []
    array = chunked(tmp_path, decoded.append)
    for start, stop in pairwise([*range(0, len(VALUES), step), len(VALUES)]):
        np.testing.assert_array_equal(array.read(start, stop), VALUES[start:stop])
    assert decoded == list(range(100))


@pytest.mark.parametrize("neighbour_fails", [False, True])
def test_threads_that_meet_inside_a_chunk_decode_it_once(neighbour_fails, tmp_path):
    decoded, begun, neighbour_done = [], threading.Event(), threading.Event()

    def on_decode(chunk):
        if chunk == 0:
            begun.set()
            neighbour_done.wait(30)
        elif neighbour_fails and not neighbour_done.is_set():
            raise ValueError("unreadable")
        decoded.append(chunk)

    array = chunked(tmp_path, on_decode)
    with ThreadPoolExecutor(2) as threads:
        earlier = threads.submit(array.read, 0, 250)
        begun.wait(30)
        failure = threads.submit(array.read, 250, 500).exception()
        neighbour_done.set()
    np.testing.assert_array_equal(earlier.result(), VALUES[:250])
    assert isinstance(failure, OSError) == neighbour_fails
    assert sorted(decoded) == list(range(3 if neighbour_fails else 5))


@pytest.mark.parametrize("seed", range(3))
def test_many_threads_read_the_right_values(seed, tmp_path):
    array = chunked(tmp_path, lambda chunk: None)
    rng = np.random.default_rng(seed)
    passes = [pairwise(np.sort(rng.integers(0, len(VALUES), 40)).tolist()) for _ in range(20)]

    def is_right(span):
        return np.array_equal(array.read(*span), VALUES[slice(*span)])

    with ThreadPoolExecutor(16) as threads:
        assert all(threads.map(is_right, [span for spans in passes for span in spans]))
