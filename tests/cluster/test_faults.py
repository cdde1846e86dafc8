"""Workers die, transports lie and users lose patience."""

import _thread
import signal
import threading

import faults
import numpy as np
import pytest
from builders import to_logged, to_pca
from comparisons import assert_identical, contents, step_names
from faults import eventually, on_workers

import gpukit as gk
from gpukit import progress
from gpukit.engine.cluster import parcels, spreading, transport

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


@pytest.mark.parametrize(
    ("sender", "least_bytes", "what"),
    [
        ("worker", 2**16, "and a worker failed its checksum, and has buffers of zeros"),
        ("worker", 0, "and a worker could not be decoded"),
        ("driver", 2**16, "order to a worker failed its checksum"),
        ("scheduler", 0, "list of workers could not be decoded"),
    ],
)
def test_buffers_zeroed_from_midway_are_caught(client, simulated, sender, least_bytes, what):
    ds, address = to_logged(simulated)[:, :300], max(client.nthreads())
    before, history = contents(ds.adata), step_names(ds)
    if sender == "worker":
        client.run(faults.zero_frames, least_bytes, "parcel", workers=[address])
    else:
        faults.zero_frames(least_bytes, "gpukit_run" if sender == "driver" else "local_directory")
        address = "tcp://127.0.0.1" if sender == "driver" else "all"
    try:
        with pytest.raises(gk.VerificationError, match=f'{what}.*{address}.*protocol="tcp"'):
            ds.pca(5)
    finally:
        faults.heal()
        client.run(faults.heal)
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
    monkeypatch.setattr(spreading, "_NOTICE_SECONDS", 0)
    monkeypatch.setattr(transport, "PATIENCE_SECONDS", 1)
    with (
        on_workers(client, fault, workers=[address]),
        pytest.raises(gk.VerificationError, match=f"{what}.*{address}"),
    ):
        ds.calculate_qc_metrics()
    assert "total_counts" in ds.calculate_qc_metrics().obs


def test_a_parcel_opens_only_whole_and_under_its_token():
    pytest.importorskip("cloudpickle")
    value = {"large": np.arange(2**21.0), "other": np.ones(2**21), "small": np.arange(3)}
    parcel = parcels.seal(value, "one")
    assert_identical(parcels.unseal(vars(parcel), "one"), value)
    head, large, other = parcel.frames
    flipped = large.copy()
    flipped[-1] ^= 1
    for frames in ([head, flipped, other], [head, other, large], [head, large[:-8], other], None):
        with pytest.raises(parcels.DamagedError):
            parcels.unseal({"frames": frames, "checksum": parcel.checksum}, "one")
    with pytest.raises(parcels.DamagedError):
        parcels.unseal(vars(parcel), "another")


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
