"""Works out from a table's first lines how it is laid out."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from gpukit.errors import InputError

Line = tuple[int, str]

#: In order of preference. A space stands for any run of them.
_SEPARATORS = "\t;,| "
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_SAMPLED_CHARACTERS = 2000
# This many counts in a row are never all different.
_LEAST_NUMBERED_NAMES = 10


@dataclass(frozen=True)
class Layout:
    """Each row holds its name, any further labels, and then a value for each of `names`."""

    separator: str
    header_line: int
    #: The headings of the columns of text. The first is the corner cell.
    labels: list[str]
    names: list[str]


def find_layout(path: Path, head: Sequence[Line]) -> Layout:
    """Find the separator and the header, passing over titles and comments."""
    separator = max(_SEPARATORS, key=lambda candidate: _count_numbers(head, candidate))
    if not _count_numbers(head, separator):
        raise InputError(
            f"{path} is not a count table: its first lines hold no names followed by numbers. "
            "If it belongs to a Matrix Market file, open that file."
        )
    rows = [(number, split(line, separator), line) for number, line in head]
    rows = [row for row in rows if any(row[1])]
    widths = Counter(len(fields) for _, fields, _ in rows if any(map(is_number, fields[1:])))
    # A header of numbers may be one short, and so may a row that lost its last value.
    width = max(widths, key=lambda count: (widths[count] + widths[count - 1], widths[count]))
    at = next((at for at, row in enumerate(rows) if not _is_title(row[1], width)), 0)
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
    texts = takewhile(lambda column: _is_text([row[column] for row in full]), range(1, width - 1))
    first = 1 + len(list(texts))
    layout = Layout(separator, number, header[:first], header[first:])
    if "" in layout.names:
        column = first + layout.names.index("") + 1
        raise InputError(f"Column {column:,} of {path} has no name on line {number}.")
    if are_values(layout.names, header[0]):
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
    fields = [field.strip() for field in next(reader)]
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


def _count_numbers(head: Sequence[Line], separator: str) -> int:
    rows = (split(line[:_SAMPLED_CHARACTERS], separator) for _, line in head)
    return sum(is_number(field) for fields in rows for field in fields[1:])


def _is_title(fields: list[str], width: int) -> bool:
    if fields[0].startswith("#") and len(fields) not in (width - 1, width):
        return True
    return sum(map(bool, fields)) < max(width // 2, min(width - 1, 2))


def _is_text(column: list[str]) -> bool:
    return not any(map(is_number, column)) and any(it.lower() not in _MISSING for it in column)
