"""What a table's names say about its axes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from gpukit.errors import InputError, warn
from gpukit.io.names import BARCODE, GENE_ID, mostly

_NOT_COUNTS = {"total", "totals", "grand total", "sum", "length"}
_DATE = re.compile(r"\d{1,2}-(Mar|Sep|Dec|Oct)(-\d+)?|(Mar|Sep|Dec|Oct)-\d\d|\d{4}-\d\d-\d\d")


def genes_are_rows(
    path: Path, rows: Sequence[str], columns: Sequence[str], genes_in: str | None
) -> bool:
    """Go by the argument, or else by names that leave no doubt."""
    for_rows = mostly(GENE_ID, rows) or mostly(BARCODE, columns)
    for_columns = mostly(GENE_ID, columns) or mostly(BARCODE, rows)
    plain = None if for_rows == for_columns else "rows" if for_rows else "columns"
    if genes_in is None and plain is None:
        raise InputError(
            f"Cannot tell which way {path} lies: its rows are named like {rows[0]!r} and its "
            f'columns like {columns[0]!r}. Give genes_in="rows" or genes_in="columns".'
        )
    if genes_in and plain and genes_in != plain:
        warn(f"{path} is read with genes_in={genes_in!r}, but its names suggest {plain!r}.")
    return (genes_in or plain) == "rows"


def check_names(path: Path, cells: Sequence[str], genes: Sequence[str]) -> None:
    """Point out what a spreadsheet may have added or changed."""
    for name in (*cells[:1], *cells[-1:], *genes[:1], *genes[-1:]):
        if name.lower().rstrip(":") in _NOT_COUNTS:
            raise InputError(
                f"{path} has a row or column named {name!r}, which would be counted as a cell or "
                "a gene. Remove it or, if it is one, rename it."
            )
    if mostly(BARCODE, cells) and not BARCODE.search(cells[0]):
        warn(
            f"{cells[0]!r} in {path} is read as a cell, though it is no barcode as the others are."
        )
    if dates := [name for name in genes if _DATE.fullmatch(name)]:
        warn(
            f"A spreadsheet seems to have turned genes of {path} into dates, such as {dates[0]!r}."
        )
