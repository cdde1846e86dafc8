"""Workers write their own rows of a `.gpukit` folder, and the bytes are those from one process."""

import os
import signal
from contextlib import contextmanager
from unittest import mock

import faults
import numpy as np
import pytest
from builders import annotate, from_rows
from scipy import sparse

import gpukit as gk
from gpukit.engine import encoding
from gpukit.io.bpcells import checksums
from gpukit.io.bpcells.writing import BpcellsWriter

pytestmark = pytest.mark.usefixtures("cpu")


@pytest.fixture
def client(attach):
    return attach(2)


@pytest.fixture(scope="module")
def deep():
    """Each worker's half has whole pages of genes and of values."""
    rng = np.random.default_rng(0)
    dense = rng.integers(1, 5000, (301, 3001)) * (rng.random((301, 3001)) < 0.4)
    return annotate(sparse.csr_matrix(dense, dtype=np.float32))


@contextmanager
def same_bytes(folder, make):
    """Yield a dataset and a path, to which the counts must go as they do without a cluster."""
    folder.mkdir(exist_ok=True)
    paths = folder / "local.gpukit", folder / "spread.gpukit"
    with gk.settings.override(client=None):
        make().write(paths[0])
    yield make(), paths[1]
    expected, found = ({it.name: it.read_bytes() for it in at.glob("counts/*")} for at in paths)
    assert found == expected
    listed = checksums.Checksums(paths[1])
    listed.verify(listed.files)
    assert sorted(folder.iterdir()) == sorted(paths)


def test_workers_write_the_same_bytes(client, deep, tmp_path):
    fractions, doubles = annotate(deep.X / 4), annotate(deep.X.astype("f8"))
    doubles.X.data[-1] = 0.1  # Only the last worker sees why float32 will not do.
    datasets = [
        lambda: gk.open(deep),
        lambda: gk.open(deep)[3::2, 1::3],
        lambda: gk.open(deep)[:100],
        lambda: gk.open(deep)[200:],
        lambda: gk.open(deep)[145:155, :20],
        lambda: gk.open(fractions),
        lambda: gk.open(doubles),
        lambda: gk.open(from_rows(np.ones((4, 64)))),
        lambda: gk.open(from_rows(np.zeros((4, 3)))),
    ]
    for number, make in enumerate(datasets):
        with (
            gk.settings.override(chunk_size=37),
            same_bytes(tmp_path / str(number), make) as (ds, path),
            mock.patch.object(encoding, "_encoded", None),
        ):
            ds.write(path)


def test_a_worker_that_dies_while_writing_costs_only_time(client, deep, tmp_path, caplog):
    def die_after_a_write():
        def write(*arguments, first=BpcellsWriter.write):
            first(*arguments)
            os.kill(os.getpid(), signal.SIGKILL)

        faults._patch(BpcellsWriter, "write", write)

    with same_bytes(tmp_path, lambda: gk.open(deep)) as (ds, path):
        client.run(die_after_a_write, workers=[victim := max(client.nthreads())])
        ds.write(path)
    assert f"lost the worker {victim}" in caplog.text
    assert "This process writes" not in caplog.text


def test_the_driver_says_that_it_writes_reordered_counts(client, small, tmp_path, caplog):
    for number, order in enumerate([np.s_[::-1, :], np.s_[:, ::-1]], 1):
        with same_bytes(tmp_path / str(number), lambda at=order: gk.open(small)[at]) as (ds, path):
            ds.write(path)
        assert caplog.text.count("cells or genes were reordered") == number


def test_the_driver_writes_where_a_worker_cannot(client, deep, tmp_path, caplog):
    def see_no_folder():
        faults._patch(os, "access", lambda *_, **__: False)

    with (
        same_bytes(tmp_path, lambda: gk.open(deep)) as (ds, path),
        faults.on_workers(client, see_no_folder, workers=[max(client.nthreads())]),
    ):
        ds.write(path)
    assert "This process writes the counts" in caplog.text
    assert "cannot be seen" in caplog.text
