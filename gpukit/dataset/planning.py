"""The plan of some steps, from where a dataset stands."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from gpukit.dataset.standard import standing_tests, tests_of
from gpukit.dataset.transition import workload
from gpukit.plan.planner import make_plan
from gpukit.plan.site import current_site
from gpukit.steps.filters import FilterCells, FilterGenes
from gpukit.steps.workflow import NO_BOUNDS

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpukit.dataset.annotations import Annotations
    from gpukit.engine.store import Store
    from gpukit.plan.plan import Plan
    from gpukit.steps.base import Step


def plan_for(store: Store, now: Annotations, steps: Sequence[Step]) -> Plan:
    """Plan these steps from where the dataset stands."""
    held, state = now.nbytes(), now.state
    site = current_site(held, store)
    work = workload(store, now, site.backend)
    assumptions = []
    if store.values is None:
        assumptions.append("A sample of rows stands for the values until the first pass.")
    standing = standing_tests(state)
    filters = [step for step in steps if isinstance(step, FilterCells | FilterGenes)]
    tests = [
        (known_as, test, NO_BOUNDS[name]) for it in filters for name, test, known_as in tests_of(it)
    ]
    if any(standing.get(known_as, lifted) != test for known_as, test, lifted in tests):
        work = replace(work, has_totals=False)
    if not standing or any(standing.get(known_as, test) != test for known_as, test, _ in tests):
        work = replace(work, cells=len(state.base.obs), genes=len(state.base.var))
        assumptions.append("Every cell and gene is taken to pass the filters.")
    repeated = {made.step.name for made in state.made.values()}
    chunk_size = site.chunk_size(store)
    return make_plan(steps, store.size, work, site, chunk_size, held, assumptions, repeated)
