"""The standard workflow on a dataset: running it, and planning it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gpukit.backends.selection import current_backend, describe_backend
from gpukit.dataset.transition import workload
from gpukit.engine.session import current_budget
from gpukit.plan.planner import make_plan
from gpukit.steps.filters import FilterCells, FilterGenes
from gpukit.steps.queries import columns_read
from gpukit.steps.workflow import NO_BOUNDS

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from gpukit.dataset.annotations import Annotations
    from gpukit.engine.store import Store
    from gpukit.plan.plan import Plan
    from gpukit.steps.base import Step
    from gpukit.steps.state import State


def as_applicable(step: Step, now: Annotations) -> Step | None:
    """Leave out tests with nothing to lift, and the mitochondrial one if QC found no such genes."""
    if not isinstance(step, FilterCells | FilterGenes):
        return step
    standing = _standing(now.state)
    tests = {
        name: test
        for name, test, known_as in _tests(step)
        if (test != NO_BOUNDS[name] or known_as in standing)
        and (name != "query" or "pct_counts_mt" in now["obs"])
    }
    return type(step)(**tests) if tests else None


def plan_for(store: Store, now: Annotations, steps: Sequence[Step]) -> Plan:
    """Plan these steps from where the dataset stands."""
    backend, memory = current_backend()
    held, state = now.nbytes(), now.state
    budget, work = current_budget(memory, held), workload(store, now, backend.name)
    assumptions = []
    if store.values is None:
        assumptions.append("A sample of rows stands for the values until the first pass.")
    standing = _standing(state)
    filters = [step for step in steps if isinstance(step, FilterCells | FilterGenes)]
    tests = [
        (known_as, test, NO_BOUNDS[name]) for it in filters for name, test, known_as in _tests(it)
    ]
    if any(standing.get(known_as, lifted) != test for known_as, test, lifted in tests):
        work = replace(work, has_totals=False)
    if not standing or any(standing.get(known_as, test) != test for known_as, test, _ in tests):
        work = replace(work, cells=len(state.base.obs), genes=len(state.base.var))
        assumptions.append("Every cell and gene is taken to pass the filters.")
    repeated = {made.step.name for made in state.made.values()}
    chunk_size = store.next_chunk_size(backend.name, budget)
    return make_plan(
        steps, store.size, work, budget, chunk_size, held, describe_backend(), assumptions, repeated
    )


def _standing(state: State) -> dict[Any, Any]:
    return {(it.axis, it.name): it.test for it in state.filters}


def _tests(step: FilterCells | FilterGenes) -> Iterator[tuple[str, Any, Any]]:
    """Yield each test's keyword, its value, and the name that its filter goes by."""
    for name, test in step.params.items():
        if test is not None:
            yield name, test, (step.axis, columns_read(test) if name == "query" else name)
