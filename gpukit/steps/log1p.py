"""Taking logarithms."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from gpukit.engine.budget import Footprint
from gpukit.errors import InputError, warn
from gpukit.steps import checks
from gpukit.steps.base import Step
from gpukit.steps.contents import matrix_name, recognise, where_counts_are
from gpukit.steps.scale import with_new_values
from gpukit.steps.scratch import summing

if TYPE_CHECKING:
    from gpukit.steps.base import Outcome, Scene, Workload


@dataclass(kw_only=True)
class Log1p(Step):
    """Only noted here: kernels take the logarithm as they read."""

    name: ClassVar[str] = "log1p"
    base: float | None = None

    def __post_init__(self) -> None:
        self.base = checks.positive("base", self.base, optional=True)
        if self.base is not None and self.base <= 1:
            raise InputError(f"base must be above 1, not {self.base!r}.")

    def footprint(self, work: Workload) -> Footprint:
        # It makes a pass only as the first step, and when `scale` has to follow a new base.
        if work.seen and not work.scaled:
            return Footprint(reads_counts=False)
        return summing(work, a_cell=60, a_gene=32, host_a_cell=16, kept_a_cell=0)

    def run(self, scene: Scene) -> Outcome:
        state = scene.state
        if state.log_base is None and state.scaling:
            raise InputError(
                "log1p comes before scale, which has run already. "
                "Go back with ds.rewind('scale') first."
            )
        scene.require_counts(self.name)
        source = scene.counts.store.source
        if recognise(source, scene.value_range()) == "logged":
            warn(
                f"log1p takes a second logarithm, as {matrix_name(source)} seems to be logged "
                f"already. Undo it with ds.rewind('log1p'). {where_counts_are(source)}"
            )
        outcome = with_new_values(scene, replace(state, log_base=self.base or math.e))
        outcome.entries["uns", "log1p"] = {"base": self.base}
        return outcome
