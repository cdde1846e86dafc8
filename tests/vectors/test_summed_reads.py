"""Plain files are read by a compiled loop that makes the checksum as it goes."""

import numpy as np
import pytest

from gpukit.backends.cpu.packing import checksum_words
from gpukit.backends.cpu.summed_reads import read_summed
from gpukit.io.vectors.lookup import open_addresses


@pytest.mark.parametrize("length", [1, 2**16, 2**19 + 3])
def test_it_gives_the_words_and_their_checksum(length, tmp_path):
    words = np.random.default_rng(0).integers(0, 2**32, length, np.uint32)
    (tmp_path / "file").write_bytes(b"odd" + words.tobytes())
    found, first = np.empty_like(words), 2**32 - 5
    assert read_summed(str(tmp_path / "file"), 3, found, first) == checksum_words(words, first)
    np.testing.assert_array_equal(found, words)
    assert read_summed(str(tmp_path / "file"), 4, found, first) is None
    assert read_summed(str(tmp_path / "absent"), 3, found, first) is None


def test_only_rows_that_need_no_conversion_have_a_place(tmp_path):
    rows, paths = np.arange(40).reshape(10, 4), [tmp_path / f"{n}.npy" for n in range(4)]
    for path, dtype in zip(paths, ("f4", "f4", ">f4", "f2"), strict=True):
        np.save(path, rows.astype(dtype))
    matrix = open_addresses([(path, None) for path in paths]).matrix
    assert matrix.place_of(13, 20) == (str(paths[1]), 128 + 3 * 16)
    assert [matrix.place_of(*it) for it in ((9, 11), (20, 22), (30, 32))] == [None] * 3
