"""Reads the lists of cells and genes beside a Matrix Market file, however they were saved."""

from __future__ import annotations

import csv
import logging
import re
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from gpukit.errors import InputError, warn
from gpukit.io.archives import File
from gpukit.io.names import BARCODE, GENE_ID, mostly, plain
from gpukit.io.tenx.features import FEATURE_TYPE, SPACED_TYPES
from gpukit.io.text import numbered_lines, open_text, text_suffix

_MOST_TITLES, _SAMPLED_LINES = 10, 1000
_UNQUOTED_TYPE = re.compile(rf"(?<!\S)({SPACED_TYPES})(?!\S)", re.IGNORECASE)
# Headings, the surest first.
OF_CELLS = (r"bc_wells", r"(cell_?)?barcodes?", r"cells?(_?(id|name|key)s?)?")
OF_SYMBOLS = (
    r"(\w+_|gene)?symbols?",
    r"(gene|feature)_?(short_)?names?|names?",
    r"genes?|features?",
)
OF_IDS = (r"(gene|feature|ensembl(_gene)?)_?ids?|ensembl|ids?|featurekey",)
OF_TYPES = (r"feature_?types?",)
_HEADING = re.compile("|".join((*OF_CELLS, *OF_SYMBOLS, *OF_IDS, *OF_TYPES)))
# What R and pandas call columns that have no names.
_NO_NAME = re.compile(r"x|[VX]\d|\d|")
_log = logging.getLogger("gpukit")


class Column(NamedTuple):
    """The heading is empty if there is none."""

    heading: str
    fields: list[str]


@dataclass(frozen=True)
class NameList:
    """The fields of a companion's lines, and how many of the first are, or may be, no names."""

    path: File
    separator: str
    rows: list[list[str]]
    #: The lines up to and with a header that is certain.
    header_lines: int
    #: The lines before the first barcode or identifier, where the others are such.
    doubtful_lines: int

    def __len__(self) -> int:
        return len(self.rows) - self.header_lines

    def fits(self, length: int) -> bool:
        """Tell whether it can name an axis of that length."""
        return self.header_lines <= len(self.rows) - length <= self.doubtful_lines

    def columns(self, length: int) -> list[Column]:
        """Return the last rows by column, without empty columns and one that numbers the rows."""
        above = len(self.rows) - length
        if above > self.header_lines:
            title = self.rows[above - 1][0]
            warn(f"{self.path}: {title!r} and any line above it are left out as a title.")
        fields = [list(it) for it in zip_longest(*self.rows[above:], fillvalue="")]
        header = self.rows[above - 1] if 0 < above == self.header_lines else []
        if header and len(header) == len(fields) - 1 and header[0]:
            header = ["", *header]  # R leaves out the heading of its row names.
        names = ["" if _NO_NAME.fullmatch(name) else name for name in header] + [""] * len(fields)
        columns = [it for it in map(Column, names, fields) if any(it.fields)]
        if len(columns) > 1 and not columns[0].heading and _numbers_rows(columns[0].fields):
            names_follow = any(mostly(it, columns[1].fields) for it in (BARCODE, GENE_ID))
            # Otherwise they may be the genes' identifiers.
            is_likely = header or names_follow or len(columns) > 3
            if is_likely and any(_are_distinct(it.fields) for it in columns[1:]):
                del columns[0]
        return columns


def read_list(path: File, most: int) -> NameList:
    """Read at most so many names."""
    expected = "\t,;" if text_suffix(path) == ".csv" else "\t"
    with open_text(path) as file:
        lines = (line.replace("\xa0", " ") for _, line in numbered_lines(file, path))
        head = list(islice(lines, _SAMPLED_LINES))
        separator = _find_separator(head, expected)
        filled = (line for line in chain(head, lines) if line.strip(separator + '" '))
        rows = [_split(line, separator) for line in islice(filled, most + _MOST_TITLES + 1)]
    if len(rows) > most + _MOST_TITLES:
        raise InputError(f"{path} has more lines than its matrix has rows or columns.")
    top = rows[: _MOST_TITLES + 1]
    known = [any(it.search(field) for it in (BARCODE, GENE_ID) for field in row) for row in top]
    doubtful = known.index(True) if any(known) else 0
    # Further down, a heading's word is a name, as the gene IDS is.
    widest = max(range(len(top)), key=lambda at: sum(map(bool, top[at])), default=0)
    above = range(doubtful if any(known) else min(widest + 1, len(top)))
    headers = [at + 1 for at in above if _is_header(top, at)]
    certain = max(headers, default=0)
    if top[:1] == [["0"]] and not certain:  # Either pandas' heading, or the first of some numbers.
        doubtful = max(doubtful, 1)
    if separator not in expected and not certain:
        _log.warning(
            "%s has no tabs, so its lines are split at %r, as in %r. If each line is one name, "
            "put it in quotes.",
            *(path, separator, rows[-1][:3]),
        )
    return NameList(path, separator, rows, certain, max(certain, doubtful))


def _numbers_rows(fields: list[str]) -> bool:
    first = int(fields[0] == "1")
    return all(field == str(number) for number, field in enumerate(fields, first))


def _is_header(rows: list[list[str]], at: int) -> bool:
    """Cells may be named 5 and 17, or V1 and V2, so a header must differ from the next line."""
    row, below = rows[at], rows[at + 1] if at + 1 < len(rows) else []
    if not at and below:
        has_no_corner = not row[0] and all(row[1:]) and len(row) == len(below) and below[0]
        if has_no_corner and not any(it[:1].isdigit() or it in below for it in row):
            return True
        if all(map(_NO_NAME.fullmatch, row)):
            are_alike = all(map(_NO_NAME.fullmatch, below)) or "".join(row + below).isdigit()
            return not row[0] or not are_alike
    return any(_HEADING.fullmatch(plain(it)) and it not in below for it in row)


def _are_distinct(fields: list[str]) -> bool:
    return 2 * len(set(fields)) > len(fields)


def _find_separator(lines: list[str], expected: str) -> str:
    """Return what most lines have between their fields; a tab if they have one field."""
    for separator in "\t,;| ":
        rows = [_split(line, separator) for line in lines if separator in line]
        rows = [row for row in rows if len(row) > 1]
        if 2 * len(rows) <= len(lines):
            continue
        # Names may hold the character, as "plate 1" does: then their first part repeats.
        firsts = [row[0] for row in rows if row[0]]
        is_known = any(map(FEATURE_TYPE.match, chain(*rows))) or _has_headings(rows, separator)
        # A cell may be named "A1 day 2" and a gene "TP53|7157", so splitting takes evidence.
        if not (separator in expected or is_known or _is_parted(lines, rows)):
            continue
        if separator == "\t" or is_known or 10 * len(set(firsts)) >= 9 * len(firsts):
            return separator
    return "\t"


def _has_headings(rows: list[list[str]], separator: str) -> bool:
    """One word such as "cell" may be part of a name, so between spaces or bars it takes two."""
    first, below = rows[0], list(chain(*rows[1:2]))
    known = sum(bool(_HEADING.fullmatch(plain(it))) and it not in below for it in first)
    lacks_corner = not first[0] and bool(below) and bool(below[0])
    return lacks_corner or known >= (1 if separator in ",;" else 2)


def _is_parted(lines: list[str], rows: list[list[str]]) -> bool:
    """Go by quotes, by row numbers before names, or by a whole barcode or identifier."""
    stems = [re.sub(r"[-.]\d+$", "", field) for field in rows[-1]]
    is_whole = any(it.fullmatch(stem) for it in (BARCODE, GENE_ID) for stem in stems)
    is_numbered = all(row[0].isdigit() for row in rows[1:]) and _are_distinct(
        [row[1] for row in rows]
    )
    return lines[-1].endswith('"') or is_whole or is_numbered


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = _UNQUOTED_TYPE.sub(r'"\1"', line.strip())
    if '"' in line or separator == " ":
        fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        return [field.strip().strip('"') for field in fields]
    return [field.strip() for field in line.split(separator)]
