"""Which worker has which rows of a source."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from gpukit.engine.cluster import checks, worker
from gpukit.engine.cluster.attach import AttachedCluster
from gpukit.engine.cluster.budgets import Worker
from gpukit.engine.residency import Place, Residency, WorkerResidency


@dataclass
class Share:
    """Consecutive rows, and the worker that is to have them."""

    start: int
    stop: int
    worker: Worker
    #: The reply of the task that opened it. The worker frees the rows when that is dropped.
    opened: Any = None


class Placement:
    """The shares of one store."""

    def __init__(self, cluster: AttachedCluster, n_obs: int, *, in_memory: bool) -> None:
        self.cluster, self._n_obs = cluster, n_obs
        self._unread = Residency("host" if in_memory else "disk", 0, 0)
        self.shares: list[Share] = []
        #: What the blocks of some rows held when they were first read, by how they were cut.
        self.digests: dict[object, int] = {}
        #: The settings that the remembered results were computed under.
        self.computed_under: object = None
        #: The most cells in a worker's block, in the last pass.
        self.chunk_size = 0

    def cut_for(self, workers: Sequence[Worker]) -> None:
        """Cut anew only for more workers. Rows that stay together give the same bits."""
        if (count := min(len(workers), self._n_obs)) > len(self.shares):
            self.release()
            ends = pairwise(self._n_obs * number // count for number in range(count + 1))
            self.shares = [Share(*rows, it) for rows, it in zip(ends, workers, strict=False)]
        self.assign(workers)

    def assign(self, workers: Sequence[Worker]) -> None:
        """Move shares from workers that are gone, or that have two more than another."""
        by_address = {it.address: it for it in workers}
        for share in self.shares:
            load, at = Counter(it.worker.address for it in self.shares), share.worker.address
            idlest = min(by_address, key=load.__getitem__)
            if at not in by_address or load[at] > load[idlest] + 1:
                at, share.opened = idlest, None
            share.worker = by_address[at]

    def held(self, share: Share) -> Residency | None:
        """Say where a share's blocks were at its worker's last reply, unless Dask has lost it."""
        if not share.opened or share.opened.future.status != "finished":
            return None
        return self.cluster.held[share.worker.address].get(share.opened.future.key)

    def residency(self) -> Residency | None:
        """Say where the blocks are. None if no worker has any."""
        if self.cluster.client.status != "running" or not any(map(self.held, self.shares)):
            return None
        by_name: dict[str, list[Residency]] = {}
        listed = self.cluster.client.nthreads()
        for share in self.shares:
            found = self.held(share) if share.worker.address in listed else None
            by_name.setdefault(share.worker.name, []).append(found or self._unread)
        workers = tuple(WorkerResidency(name, *_total(own)) for name, own in by_name.items())
        return Residency(*_total(workers), workers)

    def release(self) -> None:
        """Free all shares, and wait for it, since what comes next may need the memory."""
        if self.shares and (client := self.cluster.client).status == "running":
            keys = [it.opened.future.key for it in self.shares if it.opened]
            listed = self.cluster.held.keys() & client.nthreads().keys()
            checks.ask(client, worker.free, listed, keys, seconds=10)
        self.shares = []


def _total(parts: Sequence[Residency | WorkerResidency]) -> tuple[Place, int, int]:
    state = parts[0].state if len({part.state for part in parts}) == 1 else "partial"
    return state, sum(it.device_bytes for it in parts), sum(it.host_bytes for it in parts)
