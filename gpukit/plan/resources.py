"""Where steps would run: in this process, or on the workers of a cluster."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from gpukit.backends.selection import current_backend, describe_backend
from gpukit.config import settings
from gpukit.engine.cluster.attach import attached, describe_workers
from gpukit.engine.session import current_budget
from gpukit.errors import GpukitError

if TYPE_CHECKING:
    from gpukit.engine.budget import Budget, CountsSize
    from gpukit.engine.store import Store


@dataclass(frozen=True)
class PlannedWorker:
    """A worker, be it there or not."""

    name: str
    budget: Budget


@dataclass(frozen=True)
class Resources:
    """A backend and its memory."""

    backend: str
    label: str
    #: Of this process, which drives the workers if there are any.
    budget: Budget
    workers: tuple[PlannedWorker, ...] = ()
    #: Whether the workers' host memory comes out of the driver's.
    is_one_machine: bool = False
    #: Whether the workers cannot read the source, and so hold the rows that they are sent.
    sends_rows: bool = False

    def share(self, size: CountsSize) -> CountsSize:
        """Return the size of a worker's rows, if they are as full as the others'."""
        rows = -(-size.n_obs // max(len(self.workers), 1))
        return replace(size, n_obs=rows, entries=-(-size.entries * rows // size.n_obs))

    def planned_chunk_size(self, size: CountsSize) -> int:
        """Resolve `settings.chunk_size`; on a cluster, for the worker with the largest blocks."""
        share, budgets = (
            self.share(size),
            [worker.budget for worker in self.workers] or [self.budget],
        )
        planned = max(share.planned_chunk_size(self.backend, budget) for budget in budgets)
        return min(settings.chunk_size or planned, share.n_obs)

    def chunk_size(self, store: Store) -> int:
        """Return the cells of a block in the store's next step."""
        if self.workers:
            return self.planned_chunk_size(store.size)
        return store.next_chunk_size(self.backend, self.budget)


def this_process(result_bytes: int) -> Resources:
    """Return this process's resources, without a cluster."""
    backend, memory = current_backend()
    return Resources(backend.name, describe_backend(), current_budget(memory, result_bytes))


def current_resources(result_bytes: int, store: Store | None = None) -> Resources:
    """Return what the next step runs on."""
    if (cluster := attached()) is None:
        return this_process(result_bytes)
    if not (workers := cluster.workers(wait=False)):
        raise GpukitError(
            "The Dask cluster has no worker to plan for. Call client.wait_for_workers(1), or plan "
            "for those to come with gk.estimate(..., n_devices=, device_memory=)."
        )
    return Resources(
        workers[0].backend,
        describe_workers(workers),
        current_budget(None, result_bytes),
        tuple(PlannedWorker(worker.name, worker.budget) for worker in workers),
        sends_rows=store is not None and store.source.matrix.opener(0, store.size.n_obs) is None,
    )
