"""What is tested before a cluster is given work."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from unittest import mock

import cloudpickle
import distributed
import faults
import pytest
from faults import eventually, on_workers

import gpukit as gk
from gpukit.engine.cluster import attach as attaching
from gpukit.engine.cluster import budgets, checks
from gpukit.engine.cluster.attach import attached

cloudpickle.register_pickle_by_value(sys.modules[__name__])


def damage(kind):
    """Make this process's TCP transport spoil what it sends, or with None, mend it."""
    from distributed.comm import tcp, utils

    async def to_frames(message, **options):
        first, *frames = await utils.to_frames(message, **options)
        to_a_peer = isinstance(message, dict) and message.get("op") == "update_data"
        if kind == "everything":
            return [first, *(bytes(len(it)) for it in frames)]
        while kind == "silence" and to_a_peer and tcp.to_frames is to_frames:
            await asyncio.sleep(0.05)
        if kind in {"zeros", "one bit"} or to_a_peer:
            frames = [spoiled(it) if memoryview(it).nbytes > 2**14 else it for it in frames]
        return [first, *frames]

    def spoiled(frame):
        data = bytes(frame)
        return data[:-1] + bytes([data[-1] ^ 1]) if kind == "one bit" else bytes(len(data))

    tcp.to_frames = to_frames if kind else utils.to_frames


@contextmanager
def damaged(client, address, kind):
    # An answer would be spoiled too.
    async def start():
        damage(kind)

    client.run(start, workers=[address], wait=False)
    try:
        yield
    finally:
        client.run(damage, None, workers=[address])


def refusal(client):
    with pytest.raises(gk.VerificationError) as caught:
        gk.settings.client = client
    assert gk.settings.client is None
    return str(caught.value)


@pytest.fixture
def pair(client_of):
    """Give a client of two workers that is not attached, and their addresses."""
    client = client_of(2)
    with gk.settings.override(client=None):
        yield client, *client.nthreads()


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("zeros", "came back as zeros"),
        ("one bit", "came back changed"),
        ("between workers", "arrived as zeros"),
        ("everything", "was lost"),
        ("silence", "was lost"),
    ],
)
def test_a_transport_that_is_bad_from_the_start_is_refused(pair, cpu, monkeypatch, kind, words):
    client, bad, good = pair
    if kind == "silence":
        monkeypatch.setattr(checks, "PATIENCE_SECONDS", 5.0)
    with damaged(client, bad, kind):
        message = refusal(client)
    for expected in (words, bad, "protocol: tcp", 'protocol="tcp"'):
        assert expected in message
    assert (good in message) == (kind in {"between workers", "silence"})
    monkeypatch.undo()
    gk.settings.client = client
    assert len(attached().workers()) == 2


def test_zeros_on_the_way_to_the_workers_are_caught(pair, cpu):
    client, *addresses = pair
    damage("zeros")
    try:
        message = refusal(client)
    finally:
        damage(None)
    assert all(words in message for words in ("arrived as zeros", *addresses))


@pytest.mark.parametrize("n_workers", [1, 2])
def test_zeroed_device_buffers_are_caught_where_host_buffers_are_whole(attach, cuda, n_workers):
    def zero_device_buffers(zero):
        import cupy as cp
        from distributed.protocol.cupy import dask_serialize_cupy_ndarray as whole
        from distributed.protocol.serialize import dask_serialize

        dask_serialize.register(cp.ndarray, (lambda it: whole(it * 0)) if zero else whole)

    client, gk.settings.client = attach(n_workers), None
    bad = min(client.nthreads())
    client.run(zero_device_buffers, True, workers=[bad])
    try:
        message = refusal(client)
    finally:
        client.run(zero_device_buffers, False, workers=[bad])
    assert all(words in message for words in ("device buffer", "as zeros", bad))
    gk.settings.client = client
    assert [worker.backend for worker in attached().workers()] == ["cuda"] * n_workers


@pytest.mark.parametrize("n_workers", [1, 2])
def test_every_worker_with_a_gpu_sends_device_buffers(attach, cpu, n_workers):
    client = attach(n_workers)
    listed, bad = attached().listing(), min(client.nthreads())
    with on_workers(client, faults.pretend_a_gpu, None):
        assert all(it.gpu for it in checks.check_workers(client, listed, wants_gpu=True))
    with (
        on_workers(client, faults.pretend_a_gpu, bad),
        pytest.raises(gk.VerificationError, match=f"device buffer sent from .* as zeros.*{bad}"),
    ):
        checks.check_workers(client, listed, wants_gpu=True)


@pytest.mark.parametrize("name", ["numpy", "gpukit's source"])
def test_a_worker_with_other_code_is_refused(pair, cpu, name):
    def pretend(version):
        from gpukit.engine.cluster.machines import own_versions

        own_versions()[name], before = version, own_versions()[name]
        return before

    client, odd, usual = pair
    real = client.run(pretend, "0.0", workers=[odd])[odd]
    try:
        message = refusal(client)
    finally:
        client.run(pretend, real, workers=[odd])
    assert f"{odd} has {name} 0.0, and this process has {real}" in message
    assert usual not in message


def test_a_worker_without_gpukit_is_told_to_install_it(pair, cpu):
    def hide(dask_worker):
        dask_worker.hidden = sys.modules.pop("gpukit.engine.cluster.machines", None)
        sys.modules["gpukit.engine.cluster.machines"] = None

    def restore(dask_worker):
        del sys.modules["gpukit.engine.cluster.machines"]
        if dask_worker.hidden:
            sys.modules["gpukit.engine.cluster.machines"] = dask_worker.hidden

    client, bare, _ = pair
    client.run(hide, workers=[bare])
    try:
        message = refusal(client)
    finally:
        client.run(restore, workers=[bare])
    assert f"{bare} (protocol: tcp) cannot import this gpukit" in message


def test_a_busy_worker_is_tested_all_the_same(pair, cpu):
    client, busy, _ = pair
    began, may_end = (distributed.Event(client=client) for _ in range(2))
    task = client.submit(lambda: (began.set(), may_end.wait()), workers=[busy])
    try:
        began.wait(60)
        gk.settings.client = client
        assert not task.done()
    finally:
        may_end.set()


def test_workers_share_the_budget_and_keep_their_settings(attach, backend):
    attach(2)
    before = attached().workers()
    assert [worker.backend for worker in before] == [backend] * 2
    with gk.settings.override(host_budget="2GB", device_budget="4GB", chunk_size=100):
        for worker in attached().workers():
            assert (worker.budget.host, worker.settings["chunk_size"]) == (10**9, 100)
            assert worker.budget.device == 2 * 10**9 * (backend == "cuda")
            with gk.settings.override(**worker.settings):
                assert gk.settings.host_budget == 10**9
    assert attached().workers() == before


def test_a_remark_on_the_workers_is_a_warning_once(attach, cpu, monkeypatch):
    attach(2)
    monkeypatch.setattr(budgets, "choose_workers", lambda *_: ([], ["No GPU can be used."]))
    with pytest.warns(gk.GpukitWarning, match="No GPU can be used") as caught:
        assert attached().workers() == attached().workers()
    assert len(caught) == 1


def test_attaching_frees_the_blocks_of_this_process(attach, backend, pbmc3k_path):
    ds = gk.open(pbmc3k_path).calculate_qc_metrics()
    assert ds.residency.state != "disk"
    attach(1)
    assert ds.residency.state == "disk"


def test_a_replacement_is_tested_before_it_is_listed(attach, cpu):
    client = attach(2)
    victim, survivor = (worker.address for worker in attached().workers())
    os.kill(client.run(os.getpid)[victim], signal.SIGKILL)
    while victim in client.nthreads():
        time.sleep(0.05)
    client.wait_for_workers(2, timeout=120)
    (new,) = client.nthreads().keys() - {survivor}
    with damaged(client, new, "zeros"), pytest.raises(gk.VerificationError, match=new):
        attached().workers()
    assert [worker.address for worker in attached().workers()] == [new, survivor]


def test_workers_that_an_adaptive_cluster_adds_or_retires(attach, cpu, small, monkeypatch):
    def workers_used():
        assert ds.calculate_qc_metrics().obs["total_counts"].sum() == small.X.sum()
        return len(ds.history[-1].workers)

    def adapt(least, most):
        adaptive = client.cluster.adapt(minimum=least, maximum=most, interval="50ms", wait_count=20)
        stack.callback(adaptive.stop)

    monkeypatch.setattr(attaching, "WAIT_SECONDS", 120)
    client, ds = attach(2), gk.open(small)
    assert workers_used() == 2
    with mock.patch.dict(os.environ), ExitStack() as stack:
        adapt(1, 1)
        eventually(lambda: len(client.nthreads()) == 1)
        assert sum(it.host_bytes == 0 for it in ds.residency.workers) == 1
        assert workers_used() == 1
        ds.release()
        adapt(0, 1)
        eventually(lambda: not client.nthreads())
        assert workers_used() == 1
        adapt(2, 2)
        client.wait_for_workers(2, timeout=120)
        assert workers_used() == 2


def test_an_empty_cluster_attaches_and_a_closed_one_says_so(new_cluster, cpu, monkeypatch):
    monkeypatch.setattr(attaching, "WAIT_SECONDS", 0.2)
    gk.settings.client = client = new_cluster(0)
    with pytest.raises(gk.GpukitError, match="no worker.*wait_for_workers"):
        attached().workers()
    with gk.settings.override(client=None):
        assert attached() is None
        client.close()
    with pytest.raises(gk.GpukitError, match="client is closed.*client = None"):
        attached().workers()
    gk.settings.client = None
    with pytest.raises(gk.GpukitError, match="client is closed"):
        gk.settings.client = client


def test_workers_that_are_threads_are_refused(new_cluster, cpu):
    with pytest.raises(gk.InputError, match="processes=True"):
        gk.settings.client = new_cluster(1, processes=False)


def test_only_a_client_is_taken():
    with pytest.raises(gk.InputError, match=r"distributed.Client or None.*gpukit\[dask\]"):
        gk.settings.client = "my cluster"


def test_a_client_is_tested_right_after_a_bare_import():
    code = (
        "import sys, gpukit; assert not any(it.startswith('gpukit.engine') for it in sys.modules);"
        "gpukit.settings.client = 'my cluster'"
    )
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "InputError: settings.client must be a distributed.Client" in ran.stderr


def test_no_dask_is_imported_without_a_client():
    code = (
        "import sys, gpukit; from gpukit.engine.cluster.attach import attached; gpukit.start_dask;"
        "assert attached() is None; assert not {'dask', 'distributed'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
