"""Scaling each gene to unit variance."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from gpukit.engine.sums import gene_moments
from gpukit.steps import checks
from gpukit.steps.base import Outcome, Step
from gpukit.steps.scratch import summing
from gpukit.steps.state import Scaling

if TYPE_CHECKING:
    from gpukit.engine.budget import Footprint
    from gpukit.steps.base import Scene, Workload
    from gpukit.steps.state import State

# A GPU takes logarithms in float32. A gene's mean and deviation move no more than its values do.
_VALUE_ROUNDING = 4 * float(np.finfo(np.float32).eps)


@dataclass(kw_only=True)
class Scale(Step):
    """Measures the genes. PCA applies the result as it reads."""

    name: ClassVar[str] = "scale"
    zero_center: bool = True
    max_value: float | None = None

    def __post_init__(self) -> None:
        self.zero_center = checks.flag("zero_center", self.zero_center)
        if self.max_value != np.inf:
            self.max_value = checks.positive("max_value", self.max_value, optional=True)

    def footprint(self, work: Workload) -> Footprint:
        return summing(work, a_cell=12, a_gene=32, host_a_cell=4, kept_a_cell=0)

    def run(self, scene: Scene) -> Outcome:
        state = scene.state
        moments = gene_moments(scene.counts, state.kept.obs, state.values)
        std = np.sqrt(moments.variance)
        scaling = Scaling(
            moments.mean, np.where(std > 0, std, 1.0), self.zero_center, self.max_value
        )
        if state.scaling and _differ_by_rounding(scaling, state.scaling):
            scaling = state.scaling
        entries = {("var", "mean"): scaling.mean, ("var", "std"): scaling.std}
        return Outcome(replace(state, scaling=scaling), entries)


def _differ_by_rounding(one: Scaling, other: Scaling) -> bool:
    """Another backend or other blocks, as in a resumed file, give other bits: PCA can stay."""
    rounding = _VALUE_ROUNDING * np.hypot(other.mean, other.std)
    return (one.zero_center, one.max_value) == (other.zero_center, other.max_value) and all(
        (np.abs(mine - theirs) <= rounding).all()
        for mine, theirs in ((one.mean, other.mean), (one.std, other.std))
    )


def with_new_values(scene: Scene, state: State) -> Outcome:
    """Go to a state with other values, scaling them anew if the old ones were scaled."""
    if state.scaling is None or state.values == scene.state.values:
        return Outcome(state)
    again = Scale(zero_center=state.scaling.zero_center, max_value=state.scaling.max_value)
    return again.run(replace(scene, state=state))
