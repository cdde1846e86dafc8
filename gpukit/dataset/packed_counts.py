"""The task that writes counts in the source's order: on the workers if it can, or else here."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from gpukit.backends.selection import own_backend
from gpukit.dataset.running import run_task
from gpukit.engine import encoding
from gpukit.engine.cluster.attach import attached
from gpukit.engine.session import current_budget
from gpukit.engine.task import Task
from gpukit.errors import GpukitError
from gpukit.io.bpcells.writing import BpcellsWriter
from gpukit.steps.base import StepContext
from gpukit.steps.footprints import plus, summing
from gpukit.threads import thread_count

if TYPE_CHECKING:
    from pathlib import Path

    from gpukit.dataset.annotations import Annotations
    from gpukit.engine.budget import Budget, Footprint, Spread
    from gpukit.engine.store import Store
    from gpukit.engine.task import Workload
    from gpukit.io.bpcells.checksums import Summary

# The entries of a batch.
_LEAST, _MOST_ON_A_GPU, _MOST_A_THREAD = 2**12, 2**25, 2**20
_log = logging.getLogger("gpukit")


def write_sorted_counts(store: Store, now: Annotations, folder: Path) -> dict[str, Summary]:
    """Return the sums of the files. Whatever stops a cluster must not stop the saving."""
    if cluster := attached():
        try:
            batch = min(_batch(it.backend, it.budget, it.threads) for it in cluster.workers())
            return run_task(store, now, _PackOnWorkers(folder, batch))[0]
        except GpukitError as error:
            _log.warning("This process writes the counts, as the workers could not. %s", error)
    (backend, memory), held = own_backend(), now.nbytes()
    budget = current_budget(memory, held)
    batch = _batch(backend.name, replace(budget, host=budget.host - held), thread_count())
    return run_task(store, now, _PackHere(folder, batch))[0]


def new_writer(context: StepContext, folder: Path) -> BpcellsWriter:
    """Return a writer of the type that the values need."""
    seen = context.value_range()
    is_whole = not seen.fractional and seen.smallest >= 0 and seen.largest < 2**32
    dtype: np.dtype[Any] = np.dtype(np.uint32) if is_whole else encoding.float_dtype(context.counts)
    return BpcellsWriter(folder, dtype)


def _batch(backend: str, budget: Budget, threads: int) -> int:
    most = _MOST_A_THREAD * threads
    if backend != "cpu":
        most = min(_MOST_ON_A_GPU, budget.device // 16 // encoding.BACKEND_BYTES)
    on_host = budget.host // 8 // (encoding.HOST_BYTES + encoding.BACKEND_BYTES)
    return max(min(most, on_host), _LEAST)


@dataclass
class _PackOnWorkers(Task[StepContext, "dict[str, Summary]"]):
    name: ClassVar[str] = "write"
    folder: Path
    batch: int

    def footprint(self, work: Workload) -> Footprint:
        need = summing(work, a_cell=64, a_gene=8, host_a_cell=80, kept_a_cell=0)
        entries = min(max(self.batch, work.n_vars), work.entries)  # A row is never cut.
        # The pages' sums, and the pages that are not yet whole.
        host = encoding.HOST_BYTES * entries + work.entries // 256 + min(12 * work.entries, 2**20)
        need = plus(need, work, on_backend=encoding.BACKEND_BYTES * entries + 2**12, host=host)
        return replace(need, relayed=24 * work.n_obs)

    def run(self, context: StepContext) -> dict[str, Summary]:
        writer = new_writer(context, self.folder)
        return encoding.write_counts(
            context.counts, context.cells, context.genes, writer, self.batch
        )


class _PackHere(_PackOnWorkers):
    runs_on: ClassVar[Spread] = "driver"
