"""Works out from a table's first lines how it is laid out."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, takewhile
from pathlib import Path

from gpukit.errors import InputError, warn
from gpukit.io.names import BARCODE, GENE_ID, mostly
from gpukit.io.tables import headings
from gpukit.io.text_columns import MISSING

Line = tuple[int, str]

#: In order of preference. A space stands for any run of them.
_SEPARATORS = "\t;,| "
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
# A number that was formatted for reading, or a spreadsheet's error in the place of one.
_SPOILT_NUMBER = re.compile(r"[-+]?\d[\d\s.,']*|#.*")
_SAMPLED_CHARACTERS = 2000
# This many counts in a row are never all different.
_LEAST_NUMBERED_NAMES = 10


@dataclass(frozen=True)
class TableLayout:
    """Columns of values, and columns of labels."""

    separator: str
    header_line: int
    header: list[str]
    #: The columns of values.
    values: list[int]
    #: The column that names the rows.
    name_column: int
    #: The columns that are labels because of their headings, whatever they hold.
    described: list[int]

    @property
    def names(self) -> list[str]:
        """The headings of the values."""
        return [self.header[at] for at in self.values]

    @property
    def label_columns(self) -> list[int]:
        """The columns that are not values."""
        return sorted(set(range(len(self.header))).difference(self.values))


def find_layout(path: Path, head: Sequence[Line], genes_in: str | None) -> TableLayout:
    """Find the separator and the header, passing over titles and comments."""
    evidence = {candidate: _evidence(head, candidate) for candidate in _SEPARATORS}
    separator = max(evidence, key=evidence.__getitem__)
    if not evidence[separator][1]:
        raise InputError(
            f"{path} is not a count table: its first lines hold no names followed by numbers. "
            "If it belongs to a Matrix Market file, open that file."
        )
    rows = [(number, split(line, separator), line) for number, line in head]
    rows = [row for row in rows if any(row[1])]
    widths = Counter(len(fields) for _, fields, _ in rows if any(map(is_number, fields[1:])))
    # A header of numbers may be one short, and so may a row that lost its last value.
    width = max(widths, key=lambda count: (widths[count] + widths[count - 1], widths[count]))
    at = _find_header([fields for _, fields, _ in rows], width)
    (number, header, text), body = rows[at], rows[at + 1 :]
    if not body:
        raise InputError(f"{path} has no rows of values below its header.")
    if len(header) == width - 1:
        lost_its_last = text.endswith(separator) and not body[0][2].endswith(separator)
        header = [*header, ""] if lost_its_last and separator != " " else ["", *header]
    if len(header) != width:
        raise InputError(
            f"The header of {path}, on line {number}, has {len(header):,} fields, but its rows "
            f"have {width:,}."
        )
    full = [fields for _, fields, _ in body if len(fields) == width]
    if _starts_with_a_name(header) and not all(is_number(row[0]) for row in full):
        if header[-1]:
            warn(
                f"The header of {path} has no corner cell, and one name more than the rows have "
                f"values. Its last name, {header[-1]!r}, is left out: was the table cut?"
            )
        header = ["", *header[:-1]]
    of_cells = genes_in == "rows" if genes_in else not mostly(BARCODE, [it[0] for it in full])
    described = headings.find_annotations(header, has_corner=True, of_cells=of_cells)
    layout = TableLayout(separator, number, header, *_find_columns(header, full, described))
    statistic = headings.find_statistic(header[1:])
    if genes_in == "rows" and not (layout.values or statistic or headings.is_cosmx(header)):
        layout = TableLayout(separator, number, header, *_find_columns(header, full, []))
        headings.warn_of_cell_names(path, header[-1])
    if name := statistic or (not layout.values and header[-1]):
        advice = 'cells, give genes_in="rows"' if of_cells and not statistic else None
        raise InputError(
            f"{path} is not a count table: it has columns such as {name!r}, where cells or genes "
            f"belong. If they are {advice or 'cells or genes, rename them'}."
        )
    if "" in layout.names:
        column = layout.values[layout.names.index("")] + 1
        raise InputError(f"Column {column:,} of {path} has no name on line {number}.")
    is_a_row = (
        GENE_ID.search(header[0]) or BARCODE.search(header[0]) or headings.is_summary(header[0])
    )
    if are_values(layout.names, header[0]) or (is_a_row and all(map(is_number, layout.names))):
        raise InputError(
            f"{path} seems to have no header: line {number} holds numbers. Add a line of names "
            "or, if these are names, empty the first cell of that line."
        )
    return layout


def trim(line: str, separator: str) -> str:
    """Drop the empty cells that spreadsheets leave at the end, and spaces beside quotes."""
    line = line.rstrip(separator + " ")
    if separator == " ":
        return line.lstrip()
    return line.replace(f'{separator} "', f'{separator}"') if ' "' in line else line


def split(line: str, separator: str) -> list[str]:
    """Return the fields of a line."""
    reader = csv.reader([trim(line, separator)], delimiter=separator, skipinitialspace=True)
    fields = list(map(str.strip, next(reader)))
    while fields and not fields[-1]:
        fields.pop()
    return fields


def is_number(field: str) -> bool:
    """Accept a decimal comma too, so that such a table is refused for the right reason."""
    return _NUMBER.fullmatch(field) is not None


def are_values(names: Sequence[str], corner: str) -> bool:
    """Tell counts, in a place where names belong, from names that are numbers."""
    if not all(map(is_number, names)):
        return False
    distinct = all(map(str.isdigit, names)) and len(set(names)) == len(names)
    return not (distinct and (not corner or len(names) >= _LEAST_NUMBERED_NAMES))


def _find_header(rows: list[list[str]], width: int) -> int:
    """Prefer a line of names that fits the rows, then any line that is too full for a title."""
    candidates = [at for at, fields in enumerate(rows) if not _is_title(fields, width)]
    named = takewhile(lambda at: not is_number(rows[at][-1]), candidates)
    fitting = [at for at in named if len(rows[at]) in (width - 1, width)]
    return (fitting or candidates or [0])[0]


def _starts_with_a_name(header: list[str]) -> bool:
    """Tell whether the place of the corner cell holds a barcode or identifier like the others."""
    return any(kind.search(header[0]) and mostly(kind, header) for kind in (BARCODE, GENE_ID))


def _find_columns(
    header: list[str], rows: list[list[str]], described: list[int]
) -> tuple[list[int], int, list[int]]:
    """Return the columns of values, the one of names, and those that their headings rule out."""

    def is_text(column: int) -> bool:
        fields = [row[column] for row in rows if row[column].lower() not in MISSING]
        return bool(fields) and not any(
            is_number(it) or _SPOILT_NUMBER.fullmatch(it) for it in fields
        )

    def is_label(column: int) -> bool:
        return column in described or is_text(column)

    width, first_column = len(header), [row[0] for row in rows]
    start = 1 + len(list(takewhile(is_label, range(1, width - 1))))
    stop = width - len(list(takewhile(is_label, range(width - 1, start, -1))))
    last_texts, name_column = list(filter(is_text, range(stop, width))), 0
    if start > 1 and is_text(1) and all(not it or is_number(it) for it in first_column):
        name_column = 1  # Row numbers or a margin come before the names.
    elif headings.is_cosmx(header):
        start, name_column = start if is_label(0) or not header[0] else 0, described[0]
    elif last_texts and are_values(first_column, header[0]):
        last = next((it for it in last_texts if it not in described), last_texts[-1])
        names = [row[last] for row in rows]
        if 0 not in described or mostly(BARCODE, names) or mostly(GENE_ID, names):
            start, name_column = 0, last
    values = [at for at in range(start, stop) if at not in described]
    return values, name_column, [at for at in described if at != name_column]


def _evidence(head: Sequence[Line], separator: str) -> tuple[bool, int]:
    """Count the numbers that a separator sets apart. featureCounts has ";" between exons too."""
    rows = [split(line[:_SAMPLED_CHARACTERS], separator) for _, line in head]
    fields = Counter(chain.from_iterable(row[1:] for row in rows))
    numbers = sum(count for field, count in fields.items() if is_number(field))
    return any(map(headings.is_feature_counts, rows)), numbers


def _is_title(fields: list[str], width: int) -> bool:
    if fields[0].startswith("#") and len(fields) not in (width - 1, width):
        return True
    return sum(map(bool, fields)) < max(width // 2, min(width - 1, 2))
