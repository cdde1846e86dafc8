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
from gpukit.steps.scale import with_new_values
from gpukit.steps.scratch import summing

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gpukit.engine.selection import Selection
    from gpukit.steps.base import Outcome, Scene, Workload


@dataclass(kw_only=True)
class NormalizeTotal(Step):
    """Filtered cells get a factor too, for when they come back."""

    name: ClassVar[str] = "normalize_total"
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
        if work.has_totals and not (work.scaled or self.exclude_highly_expressed):
            return Footprint(0, (32 + kept) * work.n_obs, kept * work.n_obs, reads_counts=False)
        return summing(work, a_cell=60, a_gene=32, host_a_cell=72, kept_a_cell=kept)

    def run(self, scene: Scene) -> Outcome:
        state = scene.state
        if state.factors is None and (state.log_base or state.scaling):
            later = "log1p" if state.log_base else "scale"
            raise InputError(
                f"normalize_total comes before {later}, which has run already. "
                f"Go back with ds.rewind({later!r}) first."
            )
        if state.factors is None:
            state = replace(state, narrowed_first=is_narrowed(state))
        # Run again, it must not total only the variable genes that were chosen from its result.
        genes = state.kept.var if state.narrowed_first else without_narrowing(scene).var
        totals = self._totals(scene, genes)
        scene.require_counts(self.name)
        warn_unless_counts(self.name, scene.counts.store.source, scene.value_range())
        of_kept = state.kept.obs.take(totals)
        filled = of_kept[of_kept > 0]
        if not len(filled):
            raise InputError("normalize_total has nothing to go by: no cell has any counts.")
        if empty := len(of_kept) - len(filled):
            warn(f"{empty:,} cells have no counts, and stay zero.")
        target = self.target_sum or float(np.median(filled))
        factors = np.divide(target, totals, out=np.ones(len(totals)), where=totals > 0)
        made = {
            key: it
            for key, it in state.made.items()
            if key[0] != "obs" or it.step.name != self.name
        }
        outcome = with_new_values(scene, replace(state, factors=factors, made=made))
        if self.key_added:
            key = "obs", self.key_added
            outcome.entries[key], outcome.recipes[key] = (
                totals / target,
                (self.name, self.target_sum),
            )
        return outcome

    def _totals(self, scene: Scene, genes: Selection) -> NDArray[np.float64]:
        kept = scene.state.kept.with_axis("var", genes)
        totals = cell_totals(scene.counts, kept.var).total
        if not self.exclude_highly_expressed:
            return totals
        dominant = Values(thresholds=self.max_fraction * totals)
        cells_dominated = grouped_moments(scene.counts, [kept.obs], dominant)[0].sums
        return cell_totals(scene.counts, kept.var.where(kept.var.take(cells_dominated) == 0)).total
