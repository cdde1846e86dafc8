"""Parses the rows of a table, and names the place of whatever is wrong in them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gpukit.errors import InputError
from gpukit.io.tables.layout import Layout, Line, is_number, split, trim

if TYPE_CHECKING:
    from numpy.typing import NDArray

_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")


def parse_rows(
    path: Path, layout: Layout, lines: Sequence[Line]
) -> tuple[list[list[str]], NDArray[np.float64]]:
    """Return the columns of text, and the values."""
    separator, first = layout.separator, len(layout.labels)
    labels: list[list[str]] = [[] for _ in layout.labels]
    try:
        # One array of one type, where pandas would spend its time on thousands of columns.
        table = np.loadtxt(
            (trim(line, separator) for _, line in lines),
            delimiter=None if separator == " " else separator,
            quotechar='"',
            comments=None,
            converters={at: _collector(column) for at, column in enumerate(labels)},
            ndmin=2,
        )
    except ValueError as error:
        raise _fault(path, layout, lines) from error
    if table.shape != (len(lines), first + len(layout.names)) or "" in labels[0]:
        raise _fault(path, layout, lines)
    if separator == ";":
        _refuse_thousands(path, layout, lines)
    return labels, table[:, first:]


def _collector(column: list[str]) -> Callable[[str], int]:
    def collect(field: str) -> int:
        column.append(field.strip())
        return 0

    return collect


def _fault(path: Path, layout: Layout, lines: Sequence[Line]) -> InputError:
    first = len(layout.labels)
    for number, line in lines:
        fields, where = split(line, layout.separator), f"Line {number:,} of {path}"
        if len(fields) != first + len(layout.names):
            return InputError(
                f"{where}, which starts with {line[:30]!r}, has {len(fields):,} fields and not "
                f"{first + len(layout.names):,}. Is it cut short, or not a part of the table?"
            )
        if not fields[0]:
            return InputError(f"{where} has no name in its first column.")
        for name, field in zip(layout.names, fields[first:], strict=True):
            if not is_number(field) or "," in field:
                return InputError(
                    f"{where} has {field[:30]!r} under {name!r}, which is not a plain number. "
                    "Write 0 for no counts, a point for decimals, and no thousands separator."
                )
    return InputError(f"{path} has a quote that is not closed, after line {lines[0][0] - 1:,}.")


def _refuse_thousands(path: Path, layout: Layout, lines: Sequence[Line]) -> None:
    """Where semicolons separate the fields, a point usually separates the thousands."""
    first = len(layout.labels)
    dotted = (
        (number, field)
        for number, line in lines
        if "." in line
        for field in split(line, ";")[first:]
        if "." in field
    )
    example = next(dotted, None)
    if example and all(_THOUSANDS.fullmatch(field) for _, field in chain([example], dotted)):
        raise InputError(
            f"Line {example[0]:,} of {path} has {example[1]!r}, where the point may mark "
            "thousands or decimals. Save the table without thousands separators or, if they "
            "are decimals, with commas between the fields."
        )
