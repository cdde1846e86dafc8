"""`gk.start_dask`, and a user's own cluster of GPU workers."""

import os
import subprocess
import sys
from unittest import mock

import dask
import distributed
import numpy as np
import pytest

import gpukit as gk
from gpukit.engine.cluster import start
from gpukit.engine.cluster.attach import attached


@pytest.fixture(autouse=True)
def _nothing_left_running():
    with mock.patch.dict(os.environ), gk.settings.override(client=None):
        yield
        while start._started:
            _, client = start._started.pop()
            client.close()
            client.cluster.close()


def test_it_starts_one_private_cluster_however_often_it_is_called(backend):
    if backend == "cuda":
        pytest.importorskip("dask_cuda")
    os.environ.pop("OMP_NUM_THREADS", None)
    client = gk.start_dask(1)
    (worker,) = attached().workers()
    assert (gk.settings.client, worker.backend) == (client, backend)
    assert type(client.cluster).__name__ == {"cpu": "LocalCluster"}.get(backend, "LocalCUDACluster")
    for address in (client.scheduler.address, worker.address):
        assert address.startswith("tcp://127.0.0.1:")
    sockets = client.cluster.scheduler.http_server._sockets.values()
    assert {it.getsockname()[0] for it in sockets} == {"127.0.0.1"}
    assert client.run(os.getenv, "OMP_NUM_THREADS") == {worker.address: None}
    assert "OMP_NUM_THREADS" not in os.environ

    gk.settings.client = None
    assert gk.start_dask(1) is client is gk.settings.client
    assert attached().workers()[0].address == worker.address

    other = gk.start_dask(1, memory_limit="2GB")
    assert (client.status, gk.settings.client) == ("closed", other)
    assert 0.5e9 < attached().workers()[0].budget.host < 1.4e9 or backend == "cuda"


def test_a_worker_that_is_slow_to_come_back_is_waited_for(cpu):
    client = gk.start_dask(1)
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1ms"}):
        client.restart(timeout=60)
    assert len(client.cluster.workers) == len(attached().workers()) == 1


def test_the_notebooks_process_leaves_the_gpu_to_the_workers(cuda, pbmc3k_path):
    pytest.importorskip("dask_cuda")
    script = """
import sys
import gpukit as gk
from cupy.cuda import driver

client = gk.start_dask()
ds, contexts = gk.open(sys.argv[1]), [driver.ctxGetCurrent()]
for work in (ds.estimate, ds.run, ds.to_anndata):
    work()
    contexts.append(driver.ctxGetCurrent())
print(ds.history[-1].backend, contexts)
client.shutdown()
"""
    done = subprocess.run(
        [sys.executable, "-c", script, pbmc3k_path], capture_output=True, text=True, check=False
    )
    assert done.stdout.splitlines()[-1:] == ["cuda [0, 0, 0, 0]"], done.stderr


def test_missing_dask_says_how_to_get_it(cpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(gk.GpukitError, match=r"pip install 'gpukit\[dask\]'"):
        gk.start_dask()


def test_a_gpu_machine_without_dask_cuda_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(start, "backend_name", lambda: "cuda")
    monkeypatch.setitem(sys.modules, "dask_cuda", None)
    with pytest.raises(gk.GpukitError, match=r"pip install 'gpukit\[dask-cuda\]'"):
        gk.start_dask()


@pytest.mark.parametrize("n_workers", [0, 1.5, "2", True])
def test_impossible_worker_counts_are_refused(n_workers):
    with pytest.raises(gk.InputError, match="n_workers"):
        gk.start_dask(n_workers)


def test_a_users_rmm_pool_is_drawn_on_and_left_as_it_was(cuda, small):
    def pool():
        import rmm

        resource = rmm.mr.get_current_device_resource()
        return id(resource), resource.pool_size()

    dask_cuda = pytest.importorskip("dask_cuda")
    options = {"rmm_pool_size": 0.6, "rmm_allocator_external_lib_list": "cupy"}
    with (
        dask_cuda.LocalCUDACluster(
            n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", **options
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        before, gk.settings.client = client.run(pool), client
        (worker,) = attached().workers()
        assert worker.settings["allocator"] == "keep"
        totals = gk.open(small).calculate_qc_metrics().obs["total_counts"]
        np.testing.assert_array_equal(totals, np.ravel(small.X.sum(axis=1)))
        assert client.run(pool) == before
