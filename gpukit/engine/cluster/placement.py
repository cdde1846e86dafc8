"""Which worker has which rows of a source."""

from __future__ import annotations

import uuid
import weakref
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

from gpukit.engine.residency import Residency, WorkerResidency

if TYPE_CHECKING:
    from collections.abc import Collection, Sequence

    from gpukit.engine.cluster.link import Link
    from gpukit.engine.cluster.roster import Worker
    from gpukit.engine.residency import Place


@dataclass
class Share:
    """Consecutive rows, and the worker that is to have them under this key."""

    start: int
    stop: int
    key: str
    worker: Worker


class Placement:
    """The shares of one store. They are freed when it goes."""

    def __init__(self, link: Link, n_obs: int, *, in_memory: bool) -> None:
        self.link, self._n_obs = link, n_obs
        self._unread = Residency("host" if in_memory else "disk", 0, 0)
        self._prefix = f"{link.prefix}{uuid.uuid4().hex}/"
        self.shares: list[Share] = []
        #: What the blocks of some rows held when they were first read, by how they were cut.
        self.digests: dict[tuple[int, int, int], int] = {}
        #: The settings that the remembered results were computed under.
        self.computed_under: object = None
        #: The most cells in a worker's block, in the last step that made a pass.
        self.chunk_size = 0
        weakref.finalize(self, link.drop, self._prefix, waiting=False).atexit = False

    def cut_for(self, workers: Sequence[Worker]) -> None:
        """Cut anew only for more workers. Rows that stay together give the same bits."""
        count = min(len(workers), self._n_obs)
        if count > len(self.shares):
            if self.shares:
                self.link.drop(self._prefix)
            ends = pairwise(self._n_obs * number // count for number in range(count + 1))
            self.shares = [
                Share(*rows, self._new_key(), it) for rows, it in zip(ends, workers, strict=False)
            ]
        self.assign(workers, range(len(self.shares)))

    def assign(self, workers: Sequence[Worker], numbers: Collection[int]) -> None:
        """Move these shares from workers that are gone, or that have two more than another."""
        by_address = {worker.address: worker for worker in workers}

        def load(worker: Worker) -> int:
            return sum(share.worker.address == worker.address for share in self.shares)

        for number in sorted(numbers, reverse=True):
            share, idlest = self.shares[number], min(workers, key=load)
            holder = by_address.get(share.worker.address)
            if holder and load(holder) <= load(idlest) + 1:
                share.worker = holder
                continue
            if holder:
                self.link.drop(share.key)
            share.key, share.worker = self._new_key(), idlest

    def is_held(self, share: Share) -> bool:
        """Say whether its worker has opened a share."""
        return share.key in self.link.held.get(share.worker.address, {})

    def residency(self) -> Residency | None:
        """Say where the blocks are, as of each worker's last reply. None if no worker has any."""
        if self.link.roster.client.status != "running" or not any(map(self.is_held, self.shares)):
            return None
        by_worker: dict[Worker, list[Residency]] = {}
        for share in self.shares:
            found = self.link.held.get(share.worker.address, {}).get(share.key, self._unread)
            by_worker.setdefault(share.worker, []).append(found)
        workers = tuple(WorkerResidency(it.name, *_total(own)) for it, own in by_worker.items())
        return Residency(*_total(workers), workers)

    def release(self) -> None:
        """Free all shares. Those that are opened next are cut for the workers of that time."""
        self.link.drop(self._prefix)
        self.shares = []

    def _new_key(self) -> str:
        return f"{self._prefix}{uuid.uuid4().hex}"


def _total(parts: Sequence[Residency | WorkerResidency]) -> tuple[Place, int, int]:
    state = parts[0].state if len({part.state for part in parts}) == 1 else "partial"
    return state, sum(it.device_bytes for it in parts), sum(it.host_bytes for it in parts)
