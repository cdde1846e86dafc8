"""The plan of some jobs on vectors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gpukit.backends.selection import current_backend, describe_backend
from gpukit.engine.session import current_budget
from gpukit.plan.planner import make_plan
from gpukit.steps.base import Workload
from gpukit.units import format_bytes

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpukit.engine.budget import Footprint
    from gpukit.plan.plan import Plan
    from gpukit.vectors.rows import Job, Rows


@dataclass(frozen=True)
class _Planned:
    """A job, as much of a step as the planner asks for."""

    name: str
    need: Footprint

    def footprint(self, work: Workload) -> Footprint:
        return self.need

    def after(self, work: Workload) -> Workload:
        return work


def plan_for(rows: Rows, jobs: Sequence[Job]) -> Plan:
    """Plan the jobs one after another, without reading any rows."""
    (backend, memory), size = current_backend(), rows.store.size
    budget, label = current_budget(memory, 0), describe_backend()
    chunk_size = rows.store.next_chunk_size(backend.name, budget)
    steps: list[Any] = [
        _Planned(job.name, rows.footprint(job, backend.name, chunk_size)) for job in jobs
    ]
    shape = size.n_obs, size.n_vars
    work = Workload(backend.name, *shape, size.entries, *shape, seen=bool(rows.store.receipts))

    def describe(placement: str) -> list[str]:
        return [
            f"{size.n_obs:,} vectors of {size.n_vars:,} on {label}, in blocks of {chunk_size:,}.",
            f"They take {format_bytes(size.packed_bytes)}: {placement}.",
        ]

    return make_plan(steps, size, work, budget, chunk_size, 0, label, (), describe=describe)
