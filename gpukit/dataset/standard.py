"""The filters of the standard workflow, against those that a dataset has."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gpukit.steps.filters import FilterCells, FilterGenes
from gpukit.steps.queries import columns_read
from gpukit.steps.workflow import NO_BOUNDS

if TYPE_CHECKING:
    from collections.abc import Iterator

    from gpukit.dataset.annotations import Annotations
    from gpukit.steps.base import Step
    from gpukit.steps.state import State


def as_applicable(step: Step, now: Annotations) -> Step | None:
    """Leave out tests with nothing to lift, and the mitochondrial one if QC found no such genes."""
    if not isinstance(step, FilterCells | FilterGenes):
        return step
    standing = standing_tests(now.state)
    tests = {
        name: test
        for name, test, known_as in tests_of(step)
        if (test != NO_BOUNDS[name] or known_as in standing)
        and (name != "query" or "pct_counts_mt" in now["obs"])
    }
    return type(step)(**tests) if tests else None


def standing_tests(state: State) -> dict[Any, Any]:
    return {(it.axis, it.name): it.test for it in state.filters}


def tests_of(step: FilterCells | FilterGenes) -> Iterator[tuple[str, Any, Any]]:
    """Yield each test's keyword, its value, and the name that its filter goes by."""
    for name, test in step.params.items():
        if test is not None:
            yield name, test, (step.axis, columns_read(test) if name == "query" else name)
