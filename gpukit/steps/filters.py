"""Filters of cells and genes: named, replaceable, and evaluated in the order they were added."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from gpukit.engine.sums import cell_totals, gene_totals
from gpukit.errors import InputError
from gpukit.steps import checks
from gpukit.steps.base import Outcome, Step
from gpukit.steps.queries import evaluate_query, query_filter
from gpukit.steps.scratch import summing
from gpukit.steps.state import AXES, Filter, Kept

if TYPE_CHECKING:
    from collections.abc import Sequence

    import numpy as np
    from numpy.typing import NDArray

    from gpukit.engine.budget import Footprint
    from gpukit.steps.base import Scene, Workload
    from gpukit.steps.state import Axis, State

_NOUNS = {"obs": "cells", "var": "genes"}
_NARROWING = "var", frozenset({"highly_variable"})


@dataclass(kw_only=True)
class _FilterStep(Step):
    axis: ClassVar[Axis]
    min_counts: float | None = None
    max_counts: float | None = None
    query: str | None = None

    def __post_init__(self) -> None:
        self.query = checks.text("query", self.query, optional=True)
        for name, bound in self._thresholds().items():
            setattr(self, name, checks.number(name, bound, 0))
        if self.query is None and not self._thresholds():
            raise InputError(f"{self.name} needs at least one of {', '.join(self.params)}.")

    def _thresholds(self) -> dict[str, float]:
        given = {name: it for name, it in self.params.items() if name != "query" and it is not None}
        return dict(sorted(given.items(), key=lambda item: item[0].startswith("max")))

    def footprint(self, work: Workload) -> Footprint:
        kept = 24 + len(self._thresholds())
        copied = kept + 48 + work.bytes_a_cell
        return summing(work, a_cell=60, a_gene=32, host_a_cell=copied, kept_a_cell=kept)

    def run(self, scene: Scene) -> Outcome:
        new = [Filter(self.axis, name, bound) for name, bound in self._thresholds().items()]
        if self.query is not None:
            new.append(query_filter(scene, self.axis, self.query))
        return apply_filters(scene, with_filters(scene.state.filters, new))


@dataclass(kw_only=True)
class FilterCells(_FilterStep):
    """Thresholds count the genes that the filters before have kept."""

    name: ClassVar[str] = "filter_cells"
    axis: ClassVar[Axis] = "obs"
    min_genes: float | None = None
    max_genes: float | None = None


@dataclass(kw_only=True)
class FilterGenes(_FilterStep):
    """Thresholds count the cells that the filters before have kept."""

    name: ClassVar[str] = "filter_genes"
    axis: ClassVar[Axis] = "var"
    min_cells: float | None = None
    max_cells: float | None = None


def with_filters(filters: Sequence[Filter], new: Sequence[Filter]) -> list[Filter]:
    """Put each new filter where the one of its name stood, or else last."""
    return list({(it.axis, it.name): it for it in (*filters, *new)}.values())


def is_narrowed(state: State) -> bool:
    """Say whether a filter keeps only the variable genes."""
    return any((it.axis, it.name) == _NARROWING for it in state.filters)


def without_narrowing(scene: Scene) -> Kept:
    """Return what would be kept but for the filter to the variable genes."""
    if not is_narrowed(scene.state):
        return scene.state.kept
    others = [it for it in scene.state.filters if (it.axis, it.name) != _NARROWING]
    return apply_filters(scene, others).state.kept


def apply_filters(scene: Scene, filters: Sequence[Filter]) -> Outcome:
    """Evaluate the filters, from the first one that differs from the state's."""
    state, outcome = scene.state, Outcome(scene.state)
    settled = 0
    while settled < min(len(filters), len(state.filters)):
        if filters[settled] is not state.filters[settled]:
            break
        settled += 1
    done = list(filters[:settled])
    kept = state.kept if settled == len(state.filters) else _narrow(state.base, done)
    for item in filters[settled:]:
        among = kept[item.axis]
        if isinstance(item.name, str):
            passes = _evaluate_threshold(scene, item, kept, outcome)
            verdict = among.take(passes)
        else:
            verdict = evaluate_query(item, among)
            passes = among.spread(verdict, True)
        if not verdict.any():
            test = f"{item.name}={item.test}" if isinstance(item.name, str) else repr(item.test)
            raise InputError(
                f"The filter {test} would keep none of the {len(among):,} {_NOUNS[item.axis]} "
                "that reach it, so nothing was changed. Loosen it."
            )
        kept = kept.with_axis(item.axis, among.where(verdict))
        done.append(replace(item, passes=passes))
    # History shares a selection that did not change.
    kept = Kept(*(state.kept[it] if state.kept[it] == kept[it] else kept[it] for it in AXES))
    outcome.state = replace(state, kept=kept, filters=tuple(done))
    return outcome


def _narrow(kept: Kept, filters: Sequence[Filter]) -> Kept:
    for item in filters:
        among = kept[item.axis]
        kept = kept.with_axis(item.axis, among.where(among.take(item.passes)))
    return kept


def _evaluate_threshold(
    scene: Scene, item: Filter, kept: Kept, outcome: Outcome
) -> NDArray[np.bool_]:
    """Return the verdict over the whole axis, and note the column that it was made on."""
    if item.axis == "obs":
        totals = cell_totals(scene.counts, kept.var)
    else:
        totals = gene_totals(scene.counts, kept.obs)
    scene.require_counts(f"filter_{_NOUNS[item.axis]}")
    side, measure = str(item.name).split("_")
    numbers = totals.total if measure == "counts" else totals.detected
    key = item.axis, f"n_{measure}"
    outcome.entries[key], outcome.recipes[key] = numbers, ""
    return numbers >= float(item.test) if side == "min" else numbers <= float(item.test)
