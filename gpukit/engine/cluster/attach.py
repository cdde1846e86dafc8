"""From `settings.client` to its workers. None is given work before it has been tested."""

import asyncio
import sys
import threading
import time
from collections.abc import Sequence
from functools import cache
from typing import Any

from natsort import natsorted

from gpukit.backends.selection import describe_backend
from gpukit.config import settings
from gpukit.engine.cluster import budgets, checks, checksums, worker
from gpukit.engine.cluster.machines import Machine, inspect
from gpukit.engine.residency import Residency
from gpukit.engine.session import engine_lock
from gpukit.engine.store import stores
from gpukit.errors import GpukitError, InputError, warn
from gpukit.io.matrices import lazy

HOW_TO_GET_DASK = "Install gpukit with its 'dask' extra, as in: pip install 'gpukit[dask]'"
#: How long to wait for a first worker: enough for a nanny to replace one that died.
WAIT_SECONDS = 20.0
#: The scheduler learns of a death at about the same time as the driver.
NOTICE_SECONDS = 1.0
# A display waits no longer for a worker that is stuck.
_DISPLAY_SECONDS = 3.0
_TO_DETACH = "or set gk.settings.client = None to work in this process."


class AttachedCluster:
    """What the driver knows of the workers of one client."""

    def __init__(self, client: Any) -> None:
        self.client, self.topic = client, f"gpukit-{client.id}"
        self.listing()  # This refuses a closed client.
        self.loop = client.loop.asyncio_loop
        #: Each worker's shares, as of its last reply, and how far each running task is.
        self.held: dict[str, dict[str, Residency]] = {}
        self.progress: dict[str, float] = {}
        #: By address and folder, since a new process at an old address has a new folder.
        self._tested: dict[tuple[str, str], Machine] = {}
        self._free: budgets.FreeMemory = {}
        self._tried_gpus, self._lock, self._warn_once = False, threading.RLock(), cache(warn)
        client.subscribe_topic(self.topic, lambda event: self.progress.update([event[1]]))

    def workers(self, *, wait: bool = True) -> list[budgets.Worker]:
        """Return the running workers by name. With `wait=False`, there may be none."""
        found = self._refresh() or (self._wait_for_one() if wait else [])
        workers, remarks = budgets.choose_workers(self._free, found)
        for remark in remarks:
            self._warn_once(remark)
        return workers

    def test_again(self) -> list[budgets.Worker]:
        """Test all workers that are there, as if they were new."""
        with self._lock:
            self._tested = {}
            return self.workers(wait=False)

    def machines(self) -> dict[budgets.Worker, Machine | None]:
        """Ask each worker what it holds now. None stands for one that does not answer."""
        workers = {it.address: it for it in self.workers(wait=False)}
        call = inspect, any(it.gpu for it in workers.values())
        found = checks.ask(self.client, asyncio.to_thread, workers, *call, seconds=_DISPLAY_SECONDS)
        return {workers[at]: it if isinstance(it, Machine) else None for at, it in found.items()}

    def listing(self) -> dict[str, dict[str, Any]]:
        """Return what the scheduler says of each worker, by its address."""
        if self.client.status != "running":
            raise GpukitError(
                f"The Dask client is {self.client.status}. Attach another, for example with "
                f"gk.start_dask(), {_TO_DETACH}"
            )
        try:
            # In Dask 2026.7 the client's own polling may replace an answer by an empty one.
            answers = (self.client.scheduler_info(n_workers=-1)["workers"] for _ in range(3))
            return dict(next(filter(None, answers), {}))
        except Exception as error:  # A transport that damages every message fails here first.
            what = f"The scheduler's list of workers could not be decoded: {error!r:.200}"
            raise checks.mismatch(what, [f"all of {self.client.scheduler.address}"]) from error

    def _wait_for_one(self) -> list[Machine]:
        # While this task waits, which none can run, an adaptive cluster has at least one worker.
        demand = self.client.submit(int, pure=False, resources={"gpukit's wait for a worker": 1})
        deadline = time.monotonic() + WAIT_SECONDS
        while not (found := self._refresh()) and time.monotonic() < deadline:
            time.sleep(checks.POLL_SECONDS)
        demand.release()
        if not found:
            raise GpukitError(
                f"The Dask cluster has had no worker running for {WAIT_SECONDS:g} s. Scale it up "
                f"and call client.wait_for_workers(1), {_TO_DETACH}"
            )
        return found

    def _refresh(self) -> list[Machine]:
        """Return what the workers found, after testing them if any is new."""
        with self._lock:
            # A worker that is paused or retiring starts no task.
            while listed := {a: w for a, w in self.listing().items() if w["status"] == "running"}:
                names = {at: (at, it["local_directory"]) for at, it in listed.items()}
                wants_gpu, known = settings.backend != "cpu", set(names.values())
                if known <= self._tested.keys() and self._tried_gpus >= wants_gpu:
                    return list(natsorted(map(self._tested.get, known), lambda it: it.name))
                try:
                    found = checks.check_workers(self.client, listed, wants_gpu)
                    self.client.register_plugin(worker.plugin())
                except (GpukitError, OSError):
                    # One that has left meanwhile says nothing against the others.
                    time.sleep(NOTICE_SECONDS)
                    if listed.keys() <= self.listing().keys():
                        raise
                else:
                    budgets.update_free_memory(self._free, found)
                    self._tested = {names[it.address]: it for it in found}
                    self._tried_gpus = wants_gpu
        return []


def attach(client: Any) -> None:
    """Test a client's cluster, and raise unless steps can be trusted to it."""
    distributed = sys.modules.get("distributed")
    if distributed is None or not isinstance(client, distributed.Client) or client.asynchronous:
        raise InputError(
            f"settings.client must be a distributed.Client or None, not {client!r}. Call "
            "gk.start_dask(), or give Client(cluster) without asynchronous=True. "
            f"No Dask yet? {HOW_TO_GET_DASK}"
        )
    lazy.Remote.fetch = checksums.fetch_chunk
    if not hasattr(client, "_gpukit"):  # Kept on its client, so that the two live equally long.
        client._gpukit = AttachedCluster(client)
    with engine_lock:
        # Workers on this machine take their budgets from what is free when they are tested.
        for store in list(stores):
            store.drop_blocks()
    client._gpukit.test_again()


def attached() -> AttachedCluster | None:
    """Return the cluster of `settings.client`; None when steps run in this process."""
    return getattr(settings.client, "_gpukit", None)


def describe_workers(workers: Sequence[budgets.Worker]) -> str:
    """Say in a phrase how many workers there are, and what they compute on."""
    cards = ", ".join(sorted({it.gpu for it in workers if it.gpu}))
    kind = f"cuda, {cards}" if cards else "cpu"
    protocol = checks.protocol_of([it.address for it in workers])
    return f"{len(workers)} Dask worker{'s' * (len(workers) > 1)} over {protocol} ({kind})"


def describe_engine() -> str:
    """Say where the next step will run, in this process or on a cluster."""
    if (cluster := attached()) is None:
        return describe_backend()
    try:
        workers = cluster.workers(wait=False)
    except GpukitError as error:
        return f"a Dask cluster that cannot be used ({str(error).rstrip('.')})"
    return describe_workers(workers) if workers else "Dask, with no worker yet"


def _detach(_change: object) -> None:
    for store in list(stores):
        if store.placement:
            store.placement.release()


settings.observe(_detach, "client")
