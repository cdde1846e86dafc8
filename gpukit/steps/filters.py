"""Filters of cells and genes: named, replaceable, and evaluated in the order they were added."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

from gpukit.engine.sums import cell_totals, gene_totals
from gpukit.errors import InputError
from gpukit.steps import checks
from gpukit.steps.base import Outcome, Step
from gpukit.steps.footprints import summing
from gpukit.steps.queries import (
    evaluate_query,
    query_filter,
    warn_if_lifted,
    warn_of_missing_values,
)
from gpukit.steps.state import AXES, NOUNS, Filter, Kept

if TYPE_CHECKING:
    from collections.abc import Collection, Sequence

    import numpy as np
    from numpy.typing import NDArray

    from gpukit.engine.budget import Footprint
    from gpukit.engine.task import Workload
    from gpukit.steps.base import StepContext
    from gpukit.steps.state import Axis, State

_NARROWING = "var", frozenset({"highly_variable"})


@dataclass(kw_only=True)
class _FilterStep(Step):
    axis: ClassVar[Axis]
    snapshot: ClassVar[bool] = True
    min_counts: float | None = None
    max_counts: float | None = None
    query: str | None = None
    query_name: str | None = field(default=None, metadata={"argument": "name"})

    def __post_init__(self) -> None:
        self.query = checks.text("query", self.query, optional=True)
        self.query_name = checks.text("name", self.query_name, optional=True)
        if self.query_name and self.query is None:
            raise InputError("name= names a query, so give query= too. Thresholds go by keyword.")
        for name, bound in self._thresholds().items():
            setattr(self, name, checks.number(name, bound, 0))
        if self.query is None and not self._thresholds():
            raise InputError(f"{self.name} needs at least one of {', '.join(self.params)}.")

    @property
    def params(self) -> dict[str, Any]:
        return {key: it for key, it in super().params.items() if key != "name" or it is not None}

    def _thresholds(self) -> dict[str, float]:
        given = {name: it for name, it in self.params.items() if name[:4] in ("min_", "max_")}
        given = {name: it for name, it in given.items() if it is not None}
        return dict(sorted(given.items(), key=lambda item: item[0].startswith("max")))

    def footprint(self, work: Workload) -> Footprint:
        kept = 24 + len(self._thresholds())
        copied = kept + 48 + work.bytes_a_cell
        return summing(work, a_cell=60, a_gene=32, host_a_cell=copied, kept_a_cell=kept)

    def run(self, context: StepContext) -> Outcome:
        new = [Filter(self.axis, name, bound) for name, bound in self._thresholds().items()]
        if self.query is not None:
            new.append(query_filter(context, self.axis, self.query, self.query_name))
        outcome = apply_filters(context, with_filters(context.state.filters, new))
        warn_of_missing_values(context.state, outcome.state)
        if self.query is not None:
            warn_if_lifted(self.name, new[-1], context.state, outcome.state)
        return outcome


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
    return any((it.axis, frozenset(it.columns)) == _NARROWING for it in state.filters)


def without_narrowing(context: StepContext) -> Kept:
    """Return what would be kept but for the filter to the variable genes."""
    return without_queries_on(context, "var", _NARROWING[1])


def without_queries_on(context: StepContext, axis: Axis, columns: Collection[str]) -> Kept:
    """Return what would be kept but for the queries that read only these columns.

    A step that is run again starts from there, so that a filter on its result removes no more.
    """
    state = context.state
    others = [
        it
        for it in state.filters
        if not (it.axis == axis and it.is_query and it.columns.keys() <= set(columns))
    ]
    return (
        state.kept
        if len(others) == len(state.filters)
        else apply_filters(context, others).state.kept
    )


def apply_filters(context: StepContext, filters: Sequence[Filter]) -> Outcome:
    """Evaluate the filters, from the first one that differs from the state's."""
    state, outcome = context.state, Outcome(context.state)
    settled = 0
    while settled < min(len(filters), len(state.filters)):
        if filters[settled] is not state.filters[settled]:
            break
        settled += 1
    done = list(filters[:settled])
    kept = state.kept if settled == len(state.filters) else _narrow(state.base, done)
    for item in filters[settled:]:
        among = kept[item.axis]
        if not item.is_query:
            passes = _evaluate_threshold(context, item, kept, outcome)
            verdict = among.view(passes)
        else:
            verdict = evaluate_query(item, among)
            passes = among.spread(verdict, True)
        if not verdict.any():
            test = repr(item.test) if item.is_query else item
            raise InputError(
                f"The filter {test} would keep none of the {len(among):,} {NOUNS[item.axis]} "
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
        kept = kept.with_axis(item.axis, among.where(among.view(item.passes)))
    return kept


def _evaluate_threshold(
    context: StepContext, item: Filter, kept: Kept, outcome: Outcome
) -> NDArray[np.bool_]:
    """Return the verdict over the whole axis, and note the column that it was made on."""
    if item.axis == "obs":
        totals = cell_totals(context.counts, kept.var)
    else:
        totals = gene_totals(context.counts, kept.obs)
    context.require_counts(f"filter_{NOUNS[item.axis]}")
    side, measure = str(item.name).split("_")
    numbers = totals.total if measure == "counts" else totals.detected
    key = item.axis, f"n_{measure}"
    outcome.entries[key], outcome.recipes[key] = numbers, ""
    return numbers >= float(item.test) if side == "min" else numbers <= float(item.test)
