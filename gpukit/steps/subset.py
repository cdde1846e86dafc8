"""Taking some cells and genes for good."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from gpukit.engine.budget import Footprint
from gpukit.engine.selection import Selection
from gpukit.errors import InputError, warn
from gpukit.palette import chosen_colours, default_colours
from gpukit.steps import checks
from gpukit.steps.base import Outcome, Step
from gpukit.steps.genes import match_genes
from gpukit.steps.state import Kept

if TYPE_CHECKING:
    from collections.abc import Mapping

    import pandas as pd
    from numpy.typing import NDArray

    from gpukit.engine.task import Workload
    from gpukit.steps.base import StepContext

_MOST_COLOURS = 1000


@dataclass(kw_only=True, eq=False)
class Subset(Step):
    """Positions among the kept cells and genes; None is all. Filters start afresh from these."""

    name: ClassVar[str] = "subset"
    snapshot: ClassVar[bool] = True
    cells: NDArray[np.intp] | None = None
    genes: NDArray[np.intp] | None = None

    def footprint(self, work: Workload) -> Footprint:
        cells = work.cells if self.cells is None else len(self.cells)
        copied = int(cells * (16 + work.bytes_a_cell))
        # A graph's rows are taken before its columns.
        return Footprint(0, 2 * copied + 8 * work.n_obs, copied, reads_counts=False)

    def run(self, context: StepContext) -> Outcome:
        before = context.state.kept
        kept = Kept(
            *(
                among if picked is None else Selection(among.positions[picked], among.extent)
                for among, picked in ((before.obs, self.cells), (before.var, self.genes))
            )
        )
        colours = colours_left(context.tables["obs"], context.tables["uns"], self.cells)
        entries = {("uns", name): it for name, it in colours.items()}
        state = replace(context.state, base=kept, kept=kept, filters=(), queried_scores={})
        return Outcome(state, entries)


def colours_left(
    obs: pd.DataFrame, uns: Mapping[str, Any], rows: NDArray[np.intp] | None
) -> dict[str, NDArray[Any]]:
    """Return the entries of `uns` with which categories keep their colours once unused ones go."""
    colours = {}
    for name in obs.select_dtypes("category"):
        labels, codes = obs[name].cat.categories, obs[name].cat.codes.to_numpy()
        used = np.unique(codes if rows is None else codes[rows])
        used, chosen = used[used >= 0], chosen_colours(uns, name, len(labels))
        if len(used) == len(labels) or (chosen is None and len(labels) > _MOST_COLOURS):
            continue
        if chosen is not None or (used != np.arange(len(used))).any():
            colours[f"{name}_colors"] = np.array(chosen or default_colours(labels, name))[used]
    return colours


def resolve_positions(index: Any, frame: pd.DataFrame, noun: str) -> NDArray[np.intp] | None:
    """Turn a slice, a mask, names or positions into distinct rows of `obs` or `var`; None is all.

    `noun` is "cells" or "genes". Genes go by their symbols too.
    """
    import pandas as pd

    names, size = frame.index, len(frame)
    if index is Ellipsis:
        return None
    if isinstance(index, slice):
        by_name = isinstance(index.start, str) or isinstance(index.stop, str)
        try:
            picked = np.arange(size)[
                names.slice_indexer(index.start, index.stop, index.step) if by_name else index
            ]
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{index} does not select {noun}: {error}") from None
    else:
        if isinstance(index, list):
            checks.array(f"A selection of {noun}", index)
        if np.ndim(index) > 1 or isinstance(index, bool | set | dict):
            raise InputError(f"Select {noun} by a mask, names, positions or a slice.")
        given = pd.Series(index if np.ndim(index) else [index])
        kind = pd.api.types.infer_dtype(
            given.astype(object) if given.dtype == "category" else given
        )
        if kind == "boolean":
            if isinstance(index, pd.Series) and len(index) == size:
                _require_same_order(index.index, names, noun)
            picked = np.flatnonzero(checks.marks(f"A mask of {noun}", given, size))
        elif kind == "integer":
            picked = given.to_numpy(np.intp)
            if outside := picked[(picked < -size) | (picked >= size)].tolist():
                raise InputError(f"There are {size:,} {noun}, so none is at position {outside[0]}.")
            picked = picked % size
        elif kind == "string" or given.empty:
            picked = _positions_of_names(pd.Index(given.astype(str)), frame, noun)
        else:
            raise InputError(
                f"Select {noun} by a mask, names, positions or a slice, not {kind} values."
            )
    if not len(picked):
        raise InputError(f"The selection holds no {noun}.")
    if np.bincount(picked).max() > 1:
        raise InputError(f"The selection names some {noun} twice.")
    return None if np.array_equal(picked, np.arange(size)) else picked


def _positions_of_names(given: pd.Index, frame: pd.DataFrame, noun: str) -> NDArray[np.intp]:
    picked: NDArray[np.intp] = frame.index.get_indexer_for(given)
    if len(picked) == len(given) and (picked >= 0).all():
        return picked
    if noun == "genes":
        found = match_genes(frame, given.tolist())
        picked = np.array([at for places in found for at in places], np.intp)
        matches = np.array(list(map(len, found)))
    else:
        matches = frame.index.value_counts().reindex(given, fill_value=0).to_numpy()
    if unknown := given[matches == 0].tolist():
        raise InputError(f"These {noun} are not in the dataset: {unknown[:5]}.")
    if shared := given[matches > 1].unique()[:5].tolist():
        problem = f"Several {noun} share a name ({shared})"
        if given.has_duplicates:
            raise InputError(f"{problem}, so select by a mask or by positions.")
        warn(
            f"{problem}, so {len(given):,} names select {len(picked):,} {noun}. "
            "To tell them apart, select by a mask or by positions."
        )
    return picked


def _require_same_order(labels: pd.Index, names: pd.Index, noun: str) -> None:
    if labels.dtype.kind not in "iu" and not labels.equals(names):
        raise InputError(f"The mask is labelled with other {noun}, or in another order.")
