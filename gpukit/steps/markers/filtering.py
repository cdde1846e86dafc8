"""Keeping the markers that are specific to their group."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from gpukit.engine.sums import grouped_moments, grouped_totals
from gpukit.errors import InputError
from gpukit.steps import checks
from gpukit.steps.base import Outcome, Step
from gpukit.steps.footprints import summing
from gpukit.steps.groups import ASSUMED_GROUPS, group_cells
from gpukit.steps.markers import statistics
from gpukit.steps.markers.results import require_ranking

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray

    from gpukit.engine.budget import Footprint
    from gpukit.engine.task import Workload
    from gpukit.steps.base import StepContext


@dataclass(kw_only=True)
class FilterRankGenesGroups(Step):
    """Copies a ranking, with NaN for the names that fail. Each group is set against all others."""

    name: ClassVar[str] = "filter_rank_genes_groups"
    groupby: str
    key: str = "rank_genes_groups"
    key_added: str = "rank_genes_groups_filtered"
    min_in_group_fraction: float = 0.25
    min_fold_change: float = 1
    max_out_group_fraction: float = 0.5
    compare_abs: bool = False

    def __post_init__(self) -> None:
        self.key = checks.text("key", self.key)
        self.groupby = checks.text("groupby", self.groupby)
        self.key_added = checks.text("key_added", self.key_added)
        for name in ("min_in_group_fraction", "min_fold_change", "max_out_group_fraction"):
            setattr(self, name, checks.number(name, getattr(self, name)))
        self.compare_abs = checks.flag("compare_abs", self.compare_abs)

    def footprint(self, work: Workload) -> Footprint:
        groups = work.levels.get(self.groupby, ASSUMED_GROUPS) + 1
        need = summing(work, a_cell=20, a_gene=32 * groups, host_a_cell=48, kept_a_cell=0)
        kept = 96 * groups * work.genes
        return replace(need, host=need.host + kept + 128 * groups * work.n_vars, kept=kept)

    def run(self, context: StepContext) -> Outcome:
        import pandas as pd

        key, groupby = self.key, self.groupby
        ranking = require_ranking(context.find("uns", key), key)
        params, names = ranking["params"], ranking["names"].dtype.names
        found = group_cells(context, groupby, asked_by="groupby", allow_missing=True)
        places = {str(label): at for at, label in enumerate(found) if label is not None}
        if unknown := [name for name in names if name not in places]:
            raise InputError(
                f"obs[{groupby!r}] has no group {unknown[0]!r}, as uns[{key!r}] has. If you "
                "renamed or merged groups, run rank_genes_groups() again."
            )
        if len(groups := list(found.values())) < 2:
            raise InputError(f"There are no two groups of obs[{groupby!r}] to compare.")
        detected = np.stack([it.detected for it in grouped_totals(context.counts, groups)])
        in_all, n_cells = detected.sum(axis=0), len(context.cells)
        is_same = params["groupby"] == groupby and params.get("reference") == "rest"
        if not (has_folds := is_same and "logfoldchanges" in ranking):
            moments = grouped_moments(context.counts, groups, context.values)
            rest = statistics.of_the_rest(moments)

        columns = []
        for name in names:
            at, column = places[name], ranking["names"][name].astype(object)
            rows = np.flatnonzero(pd.notna(column))
            genes = context.genes.positions[_positions(context.tables["var"], column[rows], key)]
            if has_folds:
                folds = ranking["logfoldchanges"][name][rows]
            else:
                means = moments[at].mean[genes], rest[at].mean[genes]
                folds = statistics.fold_changes(*means, context.log_base())
            inside, size = detected[at, genes], len(groups[at])
            passes = (
                (inside / size > self.min_in_group_fraction)
                & ((in_all[genes] - inside) / (n_cells - size) < self.max_out_group_fraction)
                & ((np.abs(folds) if self.compare_abs else folds) > self.min_fold_change)
            )
            column[rows[~passes]] = np.nan
            columns.append(column)
        result = {field: copy.deepcopy(it) for field, it in ranking.items() if field != "names"}
        result["names"] = np.rec.fromarrays(columns, dtype=[(name, "O") for name in names])
        return Outcome(context.state, {("uns", self.key_added): result})


def _positions(var: pd.DataFrame, names: NDArray[Any], key: str) -> NDArray[np.intp]:
    positions: NDArray[np.intp] = var.index.get_indexer_for(names)
    if len(positions) > len(names):
        raise InputError(
            f"Genes of uns[{key!r}] share a name, so they cannot be told apart. Call "
            "ds.adata.var_names_make_unique(), and run rank_genes_groups() again."
        )
    if (positions < 0).any():
        raise InputError(
            f"{names[positions < 0][0]!r} of uns[{key!r}] is not among the kept genes. "
            "Run rank_genes_groups() again."
        )
    return positions
