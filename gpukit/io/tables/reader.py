"""Reads CSV and TSV count tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TextIO

import numpy as np

from gpukit import progress
from gpukit.io import limits
from gpukit.io.matrices.entries import narrowed
from gpukit.io.matrices.sorting import Batch, ConversionBudget, Sorter
from gpukit.io.request import Request
from gpukit.io.source import Source
from gpukit.io.tables.annotating import annotated_source
from gpukit.io.tables.axes import find_axes
from gpukit.io.tables.layout import Line, TableLayout, find_layout
from gpukit.io.tables.values import ParsedRows, ThousandsCheck, parse_rows
from gpukit.io.text import bytes_read, is_gzipped, numbered_lines, open_text, stretches, text_suffix
from gpukit.io.watch import watch_files

# A stretch this long stays in the processor's cache while it is decoded and scanned.
_STRETCH_CHARACTERS = 2**20
_HEAD_LINES, _HEAD_CHARACTERS = 50, 2**22
# A smaller file is parsed in less time than it takes to load the compiled scanner.
_LEAST_SCANNED_BYTES = 2**17


def recognises(path: Path) -> bool:
    """Accept a file by its name."""
    return path.is_file() and text_suffix(path) in {".csv", ".tsv", ".txt", ".tab"}


def open_table(path: Path, request: Request) -> Source:
    """Parse the whole file, since its names run all the way down. Only non-zeros are kept."""
    label, size = str(path), path.stat().st_size
    most = limits.MOST_GZIPPED_TABLE_BYTES if is_gzipped(path) else limits.MOST_TABLE_BYTES
    limits.check_limit(label, size, most, "bytes")
    watch, budget = watch_files(label, [path]), ConversionBudget(request.host_bytes)
    # The number of entries is not known yet, and the size bounds it well enough.
    batch_entries = budget.batch_entries(size * 4 if is_gzipped(path) else size // 2)
    sorter = Sorter(label, budget.copy_bytes)
    with (
        progress.activity(f"reading {path.name}"),
        progress.track(size, "bytes") as advance,
        open_text(path) as file,
    ):
        head = _head(numbered_lines(file, path))
        layout = find_layout(path, head, request.genes_in)
        layout, by_genes = find_axes(path, layout, _body(layout, head), request.genes_in)
        labels: dict[int, list[str]] = {at: [] for at in layout.label_columns}
        row_names = labels[layout.name_column]
        characters = min(batch_entries, _STRETCH_CHARACTERS)
        waiting: list[Batch] = []
        for rows in _read_rows(file, path, layout, head, characters, advance):
            down, values = rows.down + len(row_names), narrowed(rows.values)
            for at, column in labels.items():
                column.extend(rows.labels[at])
            shape = len(row_names), len(layout.values)
            limits.check_size(label, *(shape[::-1] if by_genes else shape))
            cells, genes = (rows.across, down) if by_genes else (down, rows.across)
            waiting.append(Batch(cells, genes, values))
            if 2 * sum(len(it.cells) for it in waiting) > batch_entries:
                _add_as_one(sorter, waiting)
    _add_as_one(sorter, waiting)
    watch()
    counts = sorter.finish(len(layout.values) if by_genes else len(row_names), batch_entries)
    is_told = request.genes_in is not None
    return annotated_source(
        path, layout, labels, counts, budget, by_genes=by_genes, is_told=is_told
    )


def _add_as_one(sorter: Sorter, waiting: list[Batch]) -> None:
    """Empty the list. The fewer the runs, the less there is to merge."""
    if waiting:
        batch = Batch._make(map(np.concatenate, zip(*waiting, strict=True)))
        waiting.clear()
        sorter.add([batch])


def _head(lines: Iterator[Line]) -> list[Line]:
    """Take the first lines: fewer where they are long, but enough to pass a title."""
    head, characters = [], 0
    for line in lines:
        head.append(line)
        characters += len(line[1])
        if len(head) == _HEAD_LINES or (characters > _HEAD_CHARACTERS and len(head) >= 8):
            break
    return head


def _body(layout: TableLayout, lines: Iterable[Line]) -> list[Line]:
    padding = layout.separator + '"'
    return [
        (number, line)
        for number, line in lines
        if number > layout.header_line and line.strip(padding + " ") and not line.isspace()
    ]


def _read_rows(
    file: TextIO,
    path: Path,
    layout: TableLayout,
    head: list[Line],
    characters: int,
    advance: Callable[[int], object],
) -> Iterator[ParsedRows]:
    """Yield the rows of the head, and then those that are left in the file."""
    is_large = path.stat().st_size >= _LEAST_SCANNED_BYTES
    if is_large:
        from gpukit.io.tables.scanning import scan_rows

    thousands, number, done = ThousandsCheck(path, layout), head[-1][0] + 1, 0
    thousands.see(lines := _body(layout, head))
    # The head's lines may be long, and each of their zeros takes memory here.
    step = characters // len(layout.header) + 1
    yield from (
        parse_rows(path, layout, lines[at : at + step]) for at in range(0, len(lines), step)
    )
    for text in stretches(file, path, characters):
        scanned = scan_rows(layout, text) if is_large else None
        rows, count, has_points = scanned or (None, text.count("\n"), True)
        if rows is None or (has_points and not thousands.has_decimals):
            thousands.see(lines := _body(layout, enumerate(text.split("\n"), number)))
        if rows is not None or lines:
            yield rows or parse_rows(path, layout, lines)
        advance((position := bytes_read(file)) - done)
        number, done = number + count, position
    thousands.finish()
