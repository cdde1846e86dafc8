"""The standard workflow on a dataset: running it, and planning it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from gpukit.backends.selection import current_backend, describe_backend
from gpukit.dataset.transition import workload
from gpukit.engine.session import current_budget
from gpukit.plan.planner import make_plan
from gpukit.steps.filters import FilterCells, FilterGenes
from gpukit.steps.queries import columns_read

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpukit.dataset.annotations import Annotations
    from gpukit.engine.store import Store
    from gpukit.plan.plan import Plan
    from gpukit.steps.base import Step
    from gpukit.steps.state import State


def as_applicable(step: Step, now: Annotations) -> Step | None:
    """Leave out the mitochondrial threshold when QC found no such genes, and has said so."""
    if not isinstance(step, FilterCells) or "pct_counts_mt" in now["obs"]:
        return step
    return None if step.min_genes is None and step.max_genes is None else replace(step, query=None)


def plan_for(store: Store, now: Annotations, steps: Sequence[Step]) -> Plan:
    """Plan these steps from where the dataset stands."""
    backend, memory = current_backend()
    held, state = now.nbytes(), now.state
    budget, work = current_budget(memory, held), workload(store, now, backend.name)
    assumptions = []
    if store.values is None:
        assumptions.append("A sample of rows stands for the values until the first pass.")
    if not state.filters or _may_bring_back(state, steps):
        work = replace(work, cells=len(state.base.obs), genes=len(state.base.var))
        assumptions.append("Every cell and gene is taken to pass the filters.")
    chunk_size = store.next_chunk_size(backend.name, budget)
    return make_plan(
        steps, store.size, work, budget, chunk_size, held, describe_backend(), assumptions
    )


def _may_bring_back(state: State, steps: Sequence[Step]) -> bool:
    standing = {(it.axis, it.name): it.test for it in state.filters}
    return any(
        standing.get((step.axis, columns_read(test) if name == "query" else name), test) != test
        for step in steps
        if isinstance(step, FilterCells | FilterGenes)
        for name, test in step.params.items()
        if test is not None
    )
