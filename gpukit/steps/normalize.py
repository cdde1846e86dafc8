"""Normalising each cell to the same total."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from gpukit.engine.budget import Footprint
from gpukit.engine.sums import cell_totals, grouped_moments
from gpukit.engine.values import Values
from gpukit.errors import InputError, warn
from gpukit.steps import checks
from gpukit.steps.base import Step
from gpukit.steps.contents import warn_unless_counts
from gpukit.steps.filters import is_narrowed, without_narrowing
from gpukit.steps.footprints import plus, transforming
from gpukit.steps.transforms import require_before_transforms, with_new_values

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gpukit.engine.selection import Selection
    from gpukit.engine.task import Workload
    from gpukit.steps.base import Outcome, StepContext
    from gpukit.steps.state import State


@dataclass(kw_only=True)
class NormalizeTotal(Step):
    """Filtered cells get a factor too, for when they come back."""

    name: ClassVar[str] = "normalize_total"
    snapshot: ClassVar[bool] = True
    target_sum: float | None = None
    exclude_highly_expressed: bool = False
    max_fraction: float = 0.05
    key_added: str | None = None

    def __post_init__(self) -> None:
        self.target_sum = checks.positive("target_sum", self.target_sum, optional=True)
        excluding = checks.flag("exclude_highly_expressed", self.exclude_highly_expressed)
        self.exclude_highly_expressed = excluding
        self.max_fraction = checks.positive("max_fraction", self.max_fraction, 1)
        self.key_added = checks.text("key_added", self.key_added, optional=True)

    def footprint(self, work: Workload) -> Footprint:
        kept = 24 if self.key_added else 8
        if work.has_totals and not (work.transforms or self.exclude_highly_expressed):
            return Footprint(0, (32 + kept) * work.n_obs, kept * work.n_obs, reads_counts=False)
        need = plus(transforming(work), work, on_backend=48 * work.n_obs, host=68 * work.n_obs)
        return replace(need, kept=need.kept + kept * work.n_obs)

    def run(self, context: StepContext) -> Outcome:
        state = context.state
        if state.factors is None:
            if state.log_base:
                raise InputError(
                    "normalize_total comes before log1p, which has run already. "
                    "Go back with ds.rewind('log1p') first."
                )
            require_before_transforms(self.name, state)
            state = replace(state, narrowed_first=is_narrowed(state))
        # Run again, it must not total only the variable genes that were chosen from its result.
        genes = state.kept.var if state.narrowed_first else without_narrowing(context).var
        totals = self._totals(context, genes)
        context.require_counts(self.name)
        warn_unless_counts(self.name, context.counts.store.source, context.value_range())
        has_counts, cells = totals > 0, state.kept.obs
        if not len(filled := cells.where(cells.view(has_counts))):
            raise InputError("normalize_total has nothing to go by: no cell has any counts.")
        if empty := len(cells) - len(filled):
            warn(f"{empty:,} cells have no counts, and stay zero.")
        target = self.target_sum or float(np.median(filled.view(totals)))
        with np.errstate(divide="ignore"):
            factors = target / totals
        factors[~has_counts] = 1
        _warn_if_genes_are_gone(state, genes, factors)
        results = {
            key: it
            for key, it in state.results.items()
            if key[0] != "obs" or it.step.name != self.name
        }
        outcome = with_new_values(
            context, replace(state, factors=factors, totalled=genes, results=results)
        )
        if self.key_added:
            key = "obs", self.key_added
            outcome.entries[key], outcome.recipes[key] = (
                totals / target,
                (self.name, self.target_sum),
            )
        return outcome

    def _totals(self, context: StepContext, genes: Selection) -> NDArray[np.float64]:
        kept = context.state.kept.with_axis("var", genes)
        totals = cell_totals(context.counts, kept.var).total
        if not self.exclude_highly_expressed:
            return totals
        dominant = Values(thresholds=self.max_fraction * totals)
        cells_dominated = grouped_moments(context.counts, [kept.obs], dominant)[0].sums
        return cell_totals(
            context.counts, kept.var.where(kept.var.take(cells_dominated) == 0)
        ).total


def _warn_if_genes_are_gone(state: State, genes: Selection, factors: NDArray[np.float64]) -> None:
    """A subset or a written file may lack genes that the earlier factors were made from."""
    if state.factors is None or (state.totalled and state.base.var.holds(state.totalled)):
        return
    # Another target moves all factors alike, but for the 1 of a cell that was empty.
    ratios = state.kept.obs.take(factors / state.factors)[state.kept.obs.take(state.factors) != 1]
    if len(ratios) and np.ptp(ratios) > 1e-9 * ratios.max():
        warn(
            f"normalize_total now totals {len(genes):,} genes. The earlier size factors were made "
            "from other genes, which this dataset may no longer have, so the values change. To "
            "keep the earlier ones, call ds.rewind()."
        )
