"""Quality metrics of cells and genes."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from gpukit.backends.protocol import SETS_AT_ONCE
from gpukit.engine.sums import qc_sums
from gpukit.errors import warn
from gpukit.steps import checks
from gpukit.steps.base import Outcome, Step
from gpukit.steps.contents import warn_unless_counts
from gpukit.steps.footprints import summing
from gpukit.steps.mitochondria import find_mitochondrial
from gpukit.threads import map_threads

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable, Sequence

    from numpy.typing import NDArray

    from gpukit.engine.budget import Footprint
    from gpukit.engine.task import Workload
    from gpukit.steps.base import StepContext
    from gpukit.steps.state import Axis, State

_PART_ROWS = 2**18


@dataclass(kw_only=True)
class CalculateQcMetrics(Step):
    """Cells are measured over the kept genes, and genes over the kept cells.

    Filtered ones are measured too, so that they have values when they come back.
    """

    name: ClassVar[str] = "calculate_qc_metrics"
    snapshot: ClassVar[bool] = True
    expr_type: str = "counts"
    var_type: str = "genes"
    qc_vars: Sequence[str] = ()
    percent_top: Sequence[int] | None = None
    log1p: bool = True

    def __post_init__(self) -> None:
        self.expr_type = checks.text("expr_type", self.expr_type)
        self.var_type = checks.text("var_type", self.var_type)
        self.qc_vars = tuple(checks.text("qc_vars", name) for name in checks.several(self.qc_vars))
        tops = {checks.whole("percent_top", top, 1) for top in checks.several(self.percent_top)}
        self.percent_top = tuple(sorted(tops)) or None
        self.log1p = checks.flag("log1p", self.log1p)

    def footprint(self, work: Workload) -> Footprint:
        sets, tops = len({"mt", *self.qc_vars}), len(self.percent_top or ())
        kept = 16 * (4 + 3 * sets + tops)  # A snapshot of each column, and the user's copy.
        on_backend = 40 * -(-sets // SETS_AT_ONCE) + 8 * tops + 20
        return summing(work, a_cell=on_backend, a_gene=32, host_a_cell=kept + 24, kept_a_cell=kept)

    def after(self, work: Workload) -> Workload:
        added = self.footprint(work).kept / 2 / work.n_obs
        return replace(work, bytes_a_cell=work.bytes_a_cell + added)

    def run(self, context: StepContext) -> Outcome:
        kept, outcome = context.state.kept, Outcome(context.state)
        sets = self._gene_sets(context, outcome)
        unmeasured = None if kept.var.take(sets["mt"]).any() else sets.pop("mt")
        tops = [min(top, len(kept.var)) for top in self.percent_top or ()]
        members = [kept.var.take(marks) for marks in sets.values()]
        found = qc_sums(context.counts, kept.obs, kept.var, members, tops)
        context.require_counts(self.name)
        warn_unless_counts(self.name, context.counts.store.source, context.value_range())
        if unmeasured is not None:
            _warn_of_no_mitochondria(removed=bool(unmeasured.any()))

        # Derived columns are filled side by side: at a million cells they outlast the pass.
        parts: list[Callable[[], object]] = []

        def derived(function: Callable[..., object], *inputs: NDArray[Any]) -> NDArray[Any]:
            out = np.empty(len(inputs[0]))
            for start in range(0, len(out), _PART_ROWS):
                rows = slice(start, start + _PART_ROWS)
                parts.append(partial(function, *(it[rows] for it in inputs), out=out[rows]))
            return out

        def put(axis: Axis, name: str, values: NDArray[Any], recipe: Hashable = "") -> None:
            outcome.entries[axis, name], outcome.recipes[axis, name] = values, recipe

        def add(axis: Axis, name: str, values: NDArray[Any], recipe: Hashable = "") -> None:
            put(axis, name, values, recipe)
            if self.log1p:
                put(axis, f"log1p_{name}", derived(np.log1p, values), recipe)

        def add_percent(name: str, part: NDArray[Any], recipe: Hashable = "") -> None:
            put("obs", name, derived(_percent, part, found.cells.total), recipe)

        counts, genes = self.expr_type, self.var_type
        add("obs", f"n_{genes}_by_{counts}", found.cells.detected)
        add("obs", f"total_{counts}", found.cells.total)
        for top, sums in zip(self.percent_top or (), found.in_top, strict=True):
            add_percent(f"pct_{counts}_in_top_{top}_{genes}", sums)
        for (name, marks), sums in zip(sets.items(), found.in_sets, strict=True):
            recipe = _recipe_of_set(context.state, f"pct_{counts}_{name}", marks)
            add("obs", f"total_{counts}_{name}", sums, recipe)
            add_percent(f"pct_{counts}_{name}", sums, recipe)
        cells, detected = len(kept.obs), found.genes.detected
        put("var", f"n_cells_by_{counts}", detected)
        add("var", f"mean_{counts}", found.genes.total / cells)
        put("var", f"pct_dropout_by_{counts}", (1 - detected / cells) * 100)
        add("var", f"total_{counts}", found.genes.total)
        map_threads(operator.call, parts)
        return outcome

    def _gene_sets(self, context: StepContext, outcome: Outcome) -> dict[str, NDArray[np.bool_]]:
        """Return each set's marks over the whole axis, finding the mitochondrial ones."""
        sets, var = {}, context.tables["var"]
        for name in self.qc_vars if "mt" in self.qc_vars else ("mt", *self.qc_vars):
            if name == "mt" and (name not in var or context.tables.origin(("var", name)) == "step"):
                marks = find_mitochondrial(context.tables, context.counts.n_vars)
                outcome.entries["var", name], outcome.recipes["var", name] = marks, ""
            else:
                context.read("var", name, asked_by="qc_vars")
                column = context.tables.whole_column("var", name)
                marks = checks.marks(f"var[{name!r}]", column, context.counts.n_vars)
            sets[name] = marks
        return sets


def _recipe_of_set(state: State, column: str, marks: NDArray[np.bool_]) -> Hashable:
    """A set that is marked anew after a filter lacks the genes that went, and is still the same."""
    result, genes = state.results.get(("obs", column)), state.kept.var
    earlier = result.recipe if result and isinstance(result.recipe, bytes) else marks.tobytes()
    same = np.array_equal(genes.take(np.frombuffer(earlier, bool)), genes.take(marks))
    return earlier if same else marks.tobytes()


def _warn_of_no_mitochondria(*, removed: bool) -> None:
    warn(
        "No mitochondrial genes are among the kept ones, so pct_counts_mt was not measured. "
        "Run calculate_qc_metrics before they are removed."
        if removed
        else "No mitochondrial genes were found, so there is no pct_counts_mt. If there are some, "
        "mark them in ds.var['mt'] and run calculate_qc_metrics again."
    )


def _percent(part: NDArray[Any], whole: NDArray[Any], out: NDArray[Any]) -> None:
    with np.errstate(invalid="ignore"):
        np.divide(part, whole, out=out)
    out *= 100
