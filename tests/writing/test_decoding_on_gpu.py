"""The GPU decodes and encodes packed counts by itself, to the bits that the host makes of them."""

import logging

import numpy as np
import pytest
import scipy.sparse
from bpcells_reference import files_in, files_of, write_folder
from builders import annotate, from_rows, raw_csr

import gpukit as gk
from gpukit import bitpacking
from gpukit.backends.selection import current_backend
from gpukit.engine.decoding import DecodingLoad
from gpukit.engine.loading import Load

pytestmark = [
    pytest.mark.usefixtures("cuda"),
    pytest.mark.filterwarnings("ignore::gpukit.GpukitWarning"),
]


def blocks_of(source, backend, chunk_size=17):
    """Return each block's receipt, or the error's text. A pass holds the blocks to them."""
    with gk.settings.override(backend=backend, chunk_size=chunk_size):
        try:
            return gk.open(source).calculate_qc_metrics()._store.receipts
        except gk.InputError as error:
            return str(error)


def assert_decoded_there(source, monkeypatch, chunk_size=17):
    expected = blocks_of(source, "cpu", chunk_size)
    assert isinstance(expected, dict), expected
    with monkeypatch.context() as patch:
        patch.setattr(Load, "_read_piece", None)
        assert blocks_of(source, "cuda", chunk_size) == expected


@pytest.mark.parametrize("differences", [False, True])
def test_every_bit_width_is_packed_as_on_the_host(differences):
    rng, gpu = np.random.default_rng(0), current_backend()[0]
    runs = [1 + rng.integers(2**width, size=128) for width in range(33)]
    values = np.concatenate([*runs, [0, 2**32 - 1, 7]]).astype(np.uint32)
    with gpu.session(10**9):
        for size in (0, 1, 128, len(values)):
            found = gpu.pack_runs(gpu.asarray(values[:size]), differences=differences)
            expected = bitpacking.pack(values[:size], differences=differences)
            assert [it.tolist() for it in found] == [it.tolist() for it in expected]


@pytest.mark.parametrize("n_vars", [150, 70_000])
@pytest.mark.parametrize(
    ("kind", "factor"),
    [("uint", 1), ("uint", 70_001), ("float", 1), ("float", 0.25), ("double", 1), ("double", 0.1)],
)
def test_every_kind_of_value(small, tmp_path, monkeypatch, kind, factor, n_vars):
    part = small.X[:60, :150].astype("f8") * factor
    genes = part.indices * (n_vars // 150)
    matrix = scipy.sparse.csr_matrix((part.data, genes, part.indptr), (60, n_vars))
    folder = write_folder(tmp_path, files_of(annotate(matrix), kind=kind, names=False))
    assert_decoded_there(folder, monkeypatch)


def test_every_bit_width_and_a_late_large_count(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    rows = [1 + rng.integers(2**width - (width == 32), size=128) for width in range(33)]
    rows = [np.ones(128)] * 40 + [np.zeros(128), *rows] + [np.ones(128)] * 900
    assert_decoded_there(write_folder(tmp_path, files_of(from_rows(rows, "f8"))), monkeypatch, 5)


def test_samples_of_many_pages_share_blocks(simulated, tmp_path, monkeypatch):
    gk.open(simulated).write(path := tmp_path / "a.gpukit")
    assert files_in(path / "counts") == files_of(simulated)
    assert_decoded_there({"a": path, "b": path, "c": path}, monkeypatch, 700)


@pytest.mark.parametrize(
    ("values", "genes"),
    [
        ([1, 2, 3], [2, 0, 1]),
        ([1, 2, 3], [0, 0, 1]),
        ([1, -2, 3], [0, 1, 2]),
        ([1, np.nan], [0, 1]),
    ],
)
def test_what_it_cannot_take_is_left_to_the_host(tmp_path, caplog, values, genes):
    adata = annotate(raw_csr(np.float32(values), genes, [0, 0, len(genes)], (2, 3)))
    folder = write_folder(tmp_path, files_of(adata, kind="float"))
    with caplog.at_level(logging.INFO, "gpukit"):
        assert blocks_of(folder, "cuda") == blocks_of(folder, "cpu")
    assert "The host reads the block" in caplog.text


def test_a_flipped_bit_in_a_file_is_named(simulated, tmp_path):
    gk.open(simulated).write(path := tmp_path / "a.gpukit")
    data = bytearray((file := path / "counts" / "index_data").read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    assert "index_data is damaged" in blocks_of(path, "cuda", 200)


def test_pages_that_arrive_zeroed_are_not_taken(small, tmp_path, monkeypatch):
    folder, send = write_folder(tmp_path, files_of(small)), DecodingLoad._send

    def lose_the_counts(self, at, data):
        send(self, at, data * np.uint8(at != self._places[3]))

    monkeypatch.setattr(DecodingLoad, "_send", lose_the_counts)
    assert blocks_of(folder, "cuda") == blocks_of(folder, "cpu")


def test_random_damage_ends_as_on_the_host(small, tmp_path):
    rng, files, refused = np.random.default_rng(0), files_of(annotate(small.X[:40, :150])), 0
    for _ in range(100):
        name = rng.choice(["index_data", "index_idx", "index_starts", "val_data", "val_idx"])
        data = bytearray(files[name])
        for at in rng.integers(8, len(data), size=rng.choice([1, 1, 8])):
            data[at] = rng.choice([0, 255, data[at] ^ 1 << rng.integers(8)])
        folder = write_folder(tmp_path, files | {name: data})
        found, expected = (blocks_of(folder, it) for it in ("cuda", "cpu"))
        if isinstance(expected, str):
            refused += 1
            assert str(folder) in found
        else:
            assert found == expected
    assert 20 < refused < 100
