"""Turns the rows and columns of a table that are no counts into annotations."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.errors import InputError, warn
from gpukit.io.matrices.converted import SortedMatrix
from gpukit.io.matrices.entries import narrowed
from gpukit.io.matrices.sorting import Batch, ConversionBudget, SortedRows, Sorter
from gpukit.io.names import BARCODE, mostly, plain
from gpukit.io.source import Source
from gpukit.io.tables import headings
from gpukit.io.tables.axes import no_cells
from gpukit.io.tables.layout import TableLayout
from gpukit.io.text_columns import text_frame

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray

_TOTALS = {"total", "totals", "grand_total", "sum"}
_DATE = re.compile(
    r"\n(\d{1,2}-(?:Mar|Sep|Dec|Oct)(?:-\d+)?|(?:Mar|Sep|Dec|Oct)-\d\d|\d{4}-\d\d-\d\d)\n"
)
_COSMX_CONTROL = r"NegPrb|Negative|SystemControl|FalseCode"
# Each takes a dense column. A table with more is not one of counts.
_MOST_ANNOTATION_ROWS = 200


def annotated_source(
    path: Path,
    layout: TableLayout,
    labels: dict[int, list[str]],
    counts: SortedRows,
    budget: ConversionBudget,
    *,
    by_genes: bool,
    is_told: bool,
) -> Source:
    """Return the source, given all rows of the table and the columns that are not values.

    `is_told` says whether the user gave `genes_in`.
    """
    import pandas as pd

    names, header = labels[layout.name_column], layout.header
    _refuse_totals(path, [names[0], names[-1], *header[1:2], header[-1]])
    is_cosmx = headings.is_cosmx(header) and not by_genes
    kept = [at for at in labels if is_cosmx or at != layout.name_column]
    columns = [(header[at] or f"column_{at + 1}", labels[at]) for at in kept]
    down = text_frame(columns, names, layout.separator)
    across = pd.DataFrame(index=layout.names)
    moved: list[int] = []
    if is_cosmx:
        dropped = _name_cosmx(path, down, across)
    else:
        dropped = moved = _annotation_rows(path, names, by_genes=by_genes, is_told=is_told)
    if len(dropped) == len(names):
        raise InputError(f"{path} is not a count table: all its rows are like {names[0]!r}.")
    keys = ("fov", "cell_id") if is_cosmx else ()
    described = [at for at in layout.described if plain(header[at]) not in keys]
    numeric = [header[at] for at in described if _is_numeric(down, header[at])]
    _announce(path, numeric, layout.names, among_genes=not by_genes)
    _announce(path, [names[at] for at in moved], names, among_genes=by_genes)
    if dropped:
        stays = np.ones(len(names), bool)
        stays[dropped] = False
        taken = np.zeros((len(moved), len(across)))
        counts = _take_out(str(path), counts, stays, taken, budget, by_genes=by_genes)
        for at, values in zip(moved, taken, strict=True):
            is_whole = (np.abs(values) < 2**53).all() and (values == values.round()).all()
            name = names[at] if names[at] not in across else f"{names[at]}_{at + 1}"
            across[name] = values.astype(np.int64) if is_whole else values
        down = down[stays].copy()
    obs, var = (across, down) if by_genes else (down, across)
    if date := _DATE.search("\n".join(["", *(names if by_genes else layout.names), ""])):
        warn(f"A spreadsheet seems to have turned genes of {path} into dates, such as {date[1]!r}.")
    return Source(SortedMatrix(str(path), len(var), counts), obs, var, str(path), paths=(path,))


def _refuse_totals(path: Path, outermost: Sequence[str]) -> None:
    for name in outermost:
        if plain(name) in _TOTALS:
            raise InputError(
                f"{path} has a row or column named {name!r}, which would be counted as a cell or "
                "a gene. Remove it or, if it is one, rename it."
            )


def _annotation_rows(path: Path, names: list[str], *, by_genes: bool, is_told: bool) -> list[int]:
    found = set(headings.find_annotations(names, of_cells=not by_genes))
    if len(found) > _MOST_ANNOTATION_ROWS or len(found) == len(names):
        example = names[min(found)]
        if is_told and not by_genes:
            headings.warn_of_cell_names(path, example)
            return []
        many = "all" if len(found) == len(names) else f"{len(found):,} of"
        advice = "genes, rename them" if by_genes else 'cells, give genes_in="columns"'
        raise InputError(
            f"{path} is not a count table: {many} its rows are like {example!r}. If they are "
            f"{advice}."
        )
    return sorted(found if by_genes else found.union(no_cells(path, names)))


def _is_numeric(frame: pd.DataFrame, name: str) -> bool:
    return name in frame and frame[name].dtype.kind in "iuf"


def _announce(path: Path, moved: list[str], names: list[str], *, among_genes: bool) -> None:
    if not moved:
        return
    listed = ", ".join(map(repr, moved[:6])) + " and more" * (len(moved) > 6)
    kind, place = ("gene", "obs") if among_genes else ("cell", "var")
    what = "barcode" if not among_genes and mostly(BARCODE, names) else kind
    verdict = f"are no {what}s, so they are" if moved[1:] else f"is no {what}, so it is"
    warn(
        f"In {path}, {listed} {verdict} kept in {place} and not counted. To count one as a {kind}, "
        "rename it in the file."
    )


def _name_cosmx(path: Path, obs: pd.DataFrame, var: pd.DataFrame) -> list[int]:
    """Name the cells as squidpy does, and return the rows that are no cells."""
    keys = next(it for it in obs if it.lower() == "fov"), "cell_ID"
    numbers = obs[list(keys)] if "cell_ID" in obs else obs.iloc[:, :2]
    if any(it.kind not in "iuf" for it in numbers.dtypes) or not (numbers % 1 == 0).all(axis=None):
        raise InputError(f"{path} has a row whose fov or cell_ID is not a whole number.")
    fov, cell = numbers.to_numpy(np.int64).T
    obs.index = [f"{number}_{field}" for number, field in zip(cell, fov, strict=True)]
    var["control_probe"] = np.asarray(var.index.str.match(_COSMX_CONTROL, case=False), bool)
    if outside := np.flatnonzero(cell == 0).tolist():
        warn(
            f"{path}: the rows with cell_ID 0 ({len(outside):,}) are left out. They count the "
            "transcripts of a field of view that lie in no cell."
        )
    return list(outside)


def _take_out(
    label: str,
    counts: SortedRows,
    stays: NDArray[np.bool_],
    taken: NDArray[Any],
    budget: ConversionBudget,
    *,
    by_genes: bool,
) -> SortedRows:
    """Return the counts of the table's rows that stay. The others fill `taken`, if it has room."""
    offsets, total = counts.offsets, int(counts.offsets[-1])
    places = np.where(stays, np.cumsum(stays), np.cumsum(~stays)) - 1
    sorter, size = Sorter(label, budget.copy_bytes), budget.batch_entries(total)
    for low, high in pairwise([*range(0, total, size), total]):
        genes, values = counts.read(low, high)
        cells = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets.clip(low, high)))
        down, across = (genes, cells) if by_genes else (cells, genes)
        kept, down = stays[down], places[down]
        if len(taken):
            taken[down[~kept], across[~kept]] = values[~kept]
        cells, genes = (across, down) if by_genes else (down, across)
        sorter.add([Batch(cells[kept], genes[kept], narrowed(values[kept]))])
    counts.scratch.close()
    return sorter.finish(len(offsets) - 1 if by_genes else int(stays.sum()), size)
