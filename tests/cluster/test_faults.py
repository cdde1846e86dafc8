"""Workers die, transports lie and users lose patience."""

import _thread
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, repeat
from unittest import mock

import faults
import numpy as np
import psutil
import pytest
from builders import to_logged, to_pca
from comparisons import assert_identical, contents, step_names
from faults import eventually, on_workers

import gpukit as gk
from gpukit import progress
from gpukit.backends.protocol import Graph
from gpukit.engine.cluster import attach as attaching
from gpukit.engine.cluster import checks, checksums, passes, worker
from gpukit.engine.sums import Totals

pytestmark = pytest.mark.usefixtures("cpu")


@pytest.fixture
def client(attach):
    return attach(2)


def held(client):
    return list(client.run(faults.held_bytes).values())


def test_a_worker_killed_in_mid_pass_costs_only_time(client, client_of, small, caplog):
    with gk.settings.override(chunk_size=25):
        expected, ds = to_logged(small).pca(5), to_logged(small)
        victim = min(client.nthreads())
        client.run(faults.die_in_mid_pass, workers=[victim])
        assert_identical(contents(ds.pca(5).adata), contents(expected.adata))
        assert f"pca lost the worker {victim}" in caplog.text

        assert victim not in client_of(2).nthreads()
        assert len(ds.calculate_qc_metrics().residency.workers) == 2
        assert_identical(ds.obs, expected.calculate_qc_metrics().obs)


def test_a_stopped_worker_is_given_up_on_and_its_part_done_again(client, small, caplog):
    async def let_its_time_run_out(dask_scheduler):
        dask_scheduler.workers[victim].last_seen -= dask_scheduler.worker_ttl
        await dask_scheduler.check_worker_ttl()

    def wait_for_the_stop():
        eventually(lambda: process.status() == psutil.STATUS_STOPPED)
        client.run_on_scheduler(let_its_time_run_out)

    ds, victim = gk.open(small), min(client.nthreads())
    process = psutil.Process(client.run(os.getpid)[victim])
    client.run(faults.stop_in_mid_pass, workers=[victim])
    with ThreadPoolExecutor(1) as clock:
        clock.submit(wait_for_the_stop)
        assert ds.calculate_qc_metrics().obs["total_counts"].sum() == small.X.sum()
    assert f"lost the worker {victim}" in caplog.text


def test_ranking_survives_its_worker_and_notices_zeroed_entries(client, client_of, simulated):
    def scores():
        return ds.rank_genes_groups("sample", method="wilcoxon").uns["rank_genes_groups"]["scores"]

    ds = to_logged(simulated)
    expected, ranker = scores(), attaching.attached().workers()[0].address
    with (
        on_workers(client, faults.zero_frames, 2**16, "'data': {'rank_genes_groups-send"),
        pytest.raises(gk.VerificationError, match="buffers of zeros") as caught,
    ):
        scores()
    assert all(address in str(caught.value) for address in client.nthreads())
    client.run(faults.die_when_ranking, workers=[ranker])
    assert_identical(scores(), expected)
    assert ranker not in client.nthreads()


def test_the_values_that_are_ranked_bypass_the_driver(client, simulated):
    def bytes_received(method):
        with mock.patch.object(passes, "unpack", wraps=passes.unpack) as unpack:
            to_logged(simulated).rank_genes_groups("sample", method=method)
        return sum(frame.nbytes for call in unpack.call_args_list for frame in call.args[0])

    assert 0 < bytes_received("wilcoxon") - bytes_received("t-test") < simulated.X.nnz


def test_a_list_of_workers_that_comes_back_empty_is_asked_for_again(client):
    with mock.patch.object(client, "scheduler_info", wraps=client.scheduler_info) as asking:
        asking.side_effect = chain([{"workers": {}}], repeat(mock.DEFAULT))
        assert len(attaching.attached().workers(wait=False)) == 2


def test_device_arrays_are_fetched_out_of_any_result():
    backend = mock.Mock(to_host=lambda it: it.get())
    backend.xp.ndarray, array = faults.DeviceArray, faults.DeviceArray(np.arange(3))
    found = worker._on_host(backend, ({1: [array]}, Graph(array, array, array), Totals(array, 0)))
    assert b"DeviceArray" not in pickle.dumps(found)
    assert found[0][1][0] is found[1].weights is found[2].detected is array.get()


def test_a_paused_worker_is_done_without(client, small):
    def set_status(name, dask_worker):
        dask_worker.status = type(dask_worker.status)[name]

    def statuses():
        return sorted(it["status"] for it in attaching.attached().listing().values())

    ds, paused = gk.open(small).calculate_qc_metrics(), [min(client.nthreads())]
    client.run(set_status, "paused", workers=paused)
    try:
        eventually(lambda: statuses() == ["paused", "running"])
        assert ds.calculate_qc_metrics().obs["total_counts"].sum() == small.X.sum()
        assert len(ds.history[-1].workers) == 1
    finally:
        client.run(set_status, "running", workers=paused)


def test_a_share_that_dask_has_released_is_read_again(client, small):
    ds = gk.open(small).calculate_qc_metrics()
    for key in {key for keys in attaching.attached().held.values() for key in keys}:
        client.run(worker.note_release, key, "memory")
    eventually(lambda: held(client) == [0, 0])
    assert ds.calculate_qc_metrics().obs["total_counts"].sum() == small.X.sum()
    assert sum(held(client)) == ds.residency.host_bytes > 0


def test_residency_is_true_after_a_restart(client, small, tmp_path):
    small.write_h5ad(tmp_path / "counts.h5ad")
    ds = gk.open(tmp_path / "counts.h5ad").calculate_qc_metrics()
    before = ds.residency
    client.restart(timeout=120)
    assert (before.state, ds.residency.state, ds.residency.host_bytes) == ("host", "disk", 0)
    assert ds.calculate_qc_metrics().residency == before


@pytest.mark.parametrize(
    ("sender", "least_bytes", "what"),
    [
        ("worker", 2**16, "and a worker failed its checksum, and has buffers of zeros"),
        ("worker", 0, "and a worker could not be decoded"),
        ("driver", 2**16, "order to a worker failed its checksum"),
        ("scheduler", 0, "list of workers could not be decoded"),
    ],
)
def test_buffers_zeroed_from_midway_are_caught(
    client, simulated, monkeypatch, sender, least_bytes, what
):
    ds, address = to_logged(simulated)[:, :300], max(client.nthreads())
    before, history = contents(ds.adata), step_names(ds)
    if sender == "worker":
        client.run(faults.zero_frames, least_bytes, "'data': {'pca-", workers=[address])
    else:
        faults.zero_frames(least_bytes, "order-" if sender == "driver" else "local_directory")
        address = "tcp://127.0.0.1" if sender == "driver" else "all"
    if (sender, least_bytes) == ("worker", 0):
        monkeypatch.setattr(checks, "PATIENCE_SECONDS", 1)
    try:
        with pytest.raises(gk.VerificationError, match=f'{what}.*{address}.*protocol="tcp"'):
            ds.pca(5)
    finally:
        monkeypatch.undo()
        faults.heal_links(client)
    assert step_names(ds) == history
    assert_identical(contents(ds.adata), before)
    assert_identical(
        contents(ds.pca(5).adata), contents(to_logged(simulated)[:, :300].pca(5).adata)
    )


@pytest.mark.parametrize(
    ("fault", "what"),
    [(faults.swallow_orders, "never arrived"), (faults.break_connections, "broke 4 times")],
)
def test_a_link_that_delivers_nothing_is_an_error(client, small, monkeypatch, fault, what):
    ds, address = to_logged(small), min(client.nthreads())
    monkeypatch.setattr(attaching, "NOTICE_SECONDS", 0)
    if fault is faults.swallow_orders:
        monkeypatch.setattr(checks, "PATIENCE_SECONDS", 1)
    with (
        on_workers(client, fault, workers=[address]),
        pytest.raises(gk.VerificationError, match=f"{what}.*{address}"),
    ):
        ds.calculate_qc_metrics()
    monkeypatch.undo()
    assert "total_counts" in ds.calculate_qc_metrics().obs


def test_a_value_is_unpacked_only_whole_and_under_its_label():
    pytest.importorskip("cloudpickle")
    value = {"large": np.arange(2**21.0), "other": np.ones(2**21), "small": np.arange(3)}
    whole = checksums.pack(value, "one")
    assert_identical(checksums.unpack(whole, "one"), value)
    *head, large, other = whole
    flipped = large.copy()
    flipped[-1] ^= 1
    for frames in (
        [*head, flipped, other],
        [*head, other, large],
        [*head, large[:-8], other],
        None,
    ):
        with pytest.raises(checks.DamagedError):
            checksums.unpack(frames, "one")
    with pytest.raises(checks.DamagedError):
        checksums.unpack(whole, "another")


def test_a_large_array_travels_in_parts_that_dask_does_not_cut():
    value = np.arange(9_000_001.0).reshape(-1, 1)
    frames = checksums.pack(value, "one")
    assert max(map(len, frames)) < 2**26 < value.nbytes
    assert_identical(checksums.unpack(frames, "one"), value)


class Cancelled(BaseException):
    pass


@pytest.fixture
def interruptible():
    """A shell starts its background jobs with interrupts ignored."""
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread is interrupted")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("stop", [Cancelled, KeyboardInterrupt])
def test_cancel_and_interrupt_stop_the_workers(interruptible, client, small, tmp_path, stop):
    log, seen = tmp_path / "blocks", []

    def watch(activity, done, total):
        if 0 < done < total and log.exists() and not seen:
            seen.append((activity, total))
            if stop is Cancelled:
                raise Cancelled
            threading.Thread(target=_thread.interrupt_main).start()

    with gk.settings.override(chunk_size=1):
        ds = gk.open(small)
        with on_workers(client, faults.crawl, str(log)):
            with progress.watched_by(watch), pytest.raises(stop):
                ds.calculate_qc_metrics()
            eventually(lambda: all(client.run(faults.is_idle).values()))
        assert seen == [("calculate_qc_metrics", 200)]
        assert len(log.read_text()) < 150
        assert not ds.history
        assert ds.calculate_qc_metrics().obs["total_counts"].sum() == small.X.sum()


def test_releasing_dropping_and_detaching_free_the_workers(client, small):
    ds = to_pca(small)
    assert sum(held(client)) == ds.residency.host_bytes > 0
    assert ds.release().residency.host_bytes == 0
    assert held(client) == [0, 0]

    assert ds.calculate_qc_metrics().residency.host_bytes == sum(held(client)) > 0
    del ds
    eventually(lambda: held(client) == [0, 0])

    ds = gk.open(small).calculate_qc_metrics()
    gk.settings.client = None
    assert held(client) == [0, 0]
    assert ds.residency.workers == ()
    assert ds.calculate_qc_metrics().history[-1].workers == ()


def test_a_client_that_closes_leaves_nothing_on_the_workers(client, small):
    with type(client)(client.cluster, set_as_default=False, direct_to_workers=True) as other:
        gk.settings.client = other
        ds = gk.open(small).calculate_qc_metrics()
        assert all(held(client))
    eventually(lambda: held(client) == [0, 0])
    assert not ds.residency.workers
    with pytest.raises(gk.GpukitError, match="client is closed"):
        ds.calculate_qc_metrics()


def test_workers_keep_to_their_budgets(client):
    adata = gk.simulate(1000, 300, seed=0)
    ds = gk.open(adata).calculate_qc_metrics()
    ds.obsm["points"] = np.random.default_rng(0).normal(size=(1000, 5))
    with (
        gk.settings.override(host_budget="4MB"),
        pytest.raises(gk.MemoryBudgetError, match="On worker.*neighbors needs at least"),
    ):
        ds.neighbors(30, use_rep="points", method="gauss")
    with (
        gk.settings.override(host_budget="100kB"),
        pytest.raises(gk.MemoryBudgetError, match="gathers the workers' results"),
    ):
        ds.pca(5)
