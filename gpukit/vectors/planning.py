"""The plan of some jobs on vectors."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from gpukit.plan.planner import make_plan
from gpukit.plan.site import current_site
from gpukit.steps.base import Workload
from gpukit.units import format_bytes

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from gpukit.engine.budget import Footprint, Spread
    from gpukit.plan.plan import Plan
    from gpukit.vectors.rows import Job, Rows


@dataclass(frozen=True)
class _Planned:
    """A job, as much of a step as the planner asks for."""

    name: str
    runs_on: Spread
    #: Its footprint on the backend of a name.
    need: Callable[[str], Footprint]

    def footprint(self, work: Workload) -> Footprint:
        return self.need(work.backend)

    def worker_footprint(self, work: Workload, workers: int) -> Footprint:
        return self.footprint(work)

    def after(self, work: Workload) -> Workload:
        return work


def plan_for(rows: Rows, jobs: Sequence[Job]) -> Plan:
    """Plan the jobs one after another, without a pass over the rows."""
    site, size = current_site(0, rows.store), rows.store.size
    chunk_size = site.chunk_size(rows.store)
    steps: list[Any] = [
        _Planned(job.name, job.runs_on, partial(rows.footprint, job, chunk_size=chunk_size))
        for job in jobs
    ]
    shape = size.n_obs, size.n_vars
    work = Workload(site.backend, *shape, size.entries, *shape, seen=bool(rows.store.receipts))

    def describe(placement: str) -> list[str]:
        what = f"{size.n_obs:,} vectors of {size.n_vars:,}"
        return [
            f"{what} on {site.label}, in blocks of {chunk_size:,}.",
            f"They take {format_bytes(size.packed_bytes)}: {placement}.",
        ]

    return make_plan(steps, size, work, site, chunk_size, 0, (), describe=describe)
