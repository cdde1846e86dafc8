"""Real clusters of worker processes on the loopback address.

Workers are slow to start, so the tests of a process share one cluster, which is scaled to the size
that each asks for. A test may kill its workers: nannies replace them. Whatever else it does to
them, it undoes, or it takes `new_cluster`.
"""

import os
import time
from contextlib import ExitStack, contextmanager
from unittest import mock

import pytest

import gpukit as gk
from gpukit.engine.cluster.start import keep_nannies


@contextmanager
def _running(n_workers, **options):
    distributed = pytest.importorskip("distributed")
    defaults = {
        "host": "127.0.0.1",
        "protocol": "tcp",
        "processes": True,
        "threads_per_worker": 1,
        "memory_limit": 0,
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        _environment_kept(),
        distributed.LocalCluster(n_workers=n_workers, **defaults | options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        keep_nannies(cluster)
        if n_workers:
            client.wait_for_workers(n_workers, timeout=120)
        yield client


def _environment_kept():
    """Nannies set their workers' thread counts in this process too."""
    return mock.patch.dict(os.environ)


@pytest.fixture(scope="session")
def _shared_client():
    with _running(0) as client:
        yield client


@pytest.fixture
def client_of(_shared_client):
    """Give a function from a number of workers to a client with that many, not yet attached."""

    def resize(n_workers):
        client, deadline = _shared_client, time.monotonic() + 120
        with _environment_kept():
            client.cluster.scale(n_workers)
            client.cluster.sync(client.cluster._correct_state)
        while True:
            workers = client.scheduler_info(n_workers=-1)["workers"].values()
            if [worker["status"] for worker in workers] == ["running"] * n_workers:
                return client
            assert time.monotonic() < deadline, f"the cluster did not reach {n_workers} workers"
            time.sleep(0.05)

    return resize


@pytest.fixture
def attach(client_of):
    """Give a function that attaches that many workers until the test ends, and gives the client."""

    def attach(n_workers):
        gk.settings.client = None
        gk.settings.client = client_of(n_workers)
        return gk.settings.client

    with gk.settings.override(client=None):
        yield attach


@pytest.fixture(params=[1, 2, 3], ids="{}-workers".format)
def client(request, attach):
    """Run the test attached to 1, 2 and 3 workers."""
    return attach(request.param)


@pytest.fixture
def new_cluster():
    """Give a function that starts a cluster for this test alone, and gives its client."""
    with ExitStack() as stack, gk.settings.override(client=None):
        yield lambda n_workers, **options: stack.enter_context(_running(n_workers, **options))
