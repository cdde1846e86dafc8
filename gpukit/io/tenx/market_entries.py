"""Parses a Matrix Market file a stretch at a time, so that its size does not matter."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

import numpy as np

from gpukit.errors import InputError
from gpukit.io import limits
from gpukit.io.matrices.entries import narrowed
from gpukit.io.matrices.sorting import Batch
from gpukit.io.text import numbered_lines, open_text, read_line

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BANNER = re.compile(
    r"%%matrixmarket\s+matrix\s+coordinate\s+(integer|unsigned-integer|real|double|pattern)\s+general"
)
_ENTRY = re.compile(r"\s*(\d+)\s+(\d+)(\s+[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)?\s*")
_ENTRY_CHARACTERS = b"0123456789 \t\n.eE+-"
_CHARACTERS_AN_ENTRY = 8
_SAMPLE_ENTRIES = 2**14


class Header(NamedTuple):
    """What a file declares."""

    shape: tuple[int, int]
    entries: int
    has_values: bool
    lines: int


def read_header(file: TextIO, path: Path) -> Header:
    """Read up to the first entry."""
    lines = numbered_lines(file, path)
    banner = next(lines, (0, ""))[1]
    if not (kind := _BANNER.match(banner.lower())):
        raise InputError(
            f"{path} is not a general, sparse Matrix Market file: it starts with {banner[:60]!r}."
        )
    number, sizes = next((item for item in lines if not item[1].startswith("%")), (0, ""))
    if not re.fullmatch(r"\s*\d+\s+\d+\s+\d+\s*", sizes):
        raise InputError(f"{path} does not declare its size after its header: {sizes[:60]!r}.")
    rows, columns, entries = map(int, sizes.split())
    # Which axis holds the cells is not known yet, so the more lenient reading is taken.
    limits.check_size(str(path), max(rows, columns), min(rows, columns), entries)
    return Header((rows, columns), entries, kind[1] != "pattern", number)


def read_batches(path: Path, size: int, *, genes_in_rows: bool = True) -> Iterator[Batch]:
    """Yield every entry, and refuse a file with fewer or more than it declares."""
    with open_text(path) as file:
        header = read_header(file, path)
        seen, line = 0, header.lines + 1
        while text := file.read(size * _CHARACTERS_AN_ENTRY) + read_line(file, path):
            if not text.isspace():
                part = _parse(text, header, path, line)
                seen += len(part.data)
                if seen > header.entries:
                    raise InputError(f"{path} holds more than its {header.entries:,} entries.")
                cells, genes = (part.col, part.row) if genes_in_rows else (part.row, part.col)
                yield Batch(cells, genes, narrowed(part.data))
            line += text.count("\n")
    if seen < header.entries:
        raise InputError(
            f"{path} is truncated: it declares {header.entries:,} entries, and holds {seen:,}. "
            "Download or copy it again."
        )


def sample_values(path: Path) -> NDArray[Any]:
    """Return the first values."""
    return next((batch.values for batch in read_batches(path, _SAMPLE_ENTRIES)), np.empty(0, "f4"))


def _parse(text: str, header: Header, path: Path, first_line: int) -> Any:
    from scipy.io import mmread

    body = text.strip().encode()
    if b"\n\n" in body:
        body = re.sub(rb"\n\n+", b"\n", body)
    # Always as reals: SciPy would cut R's "1e+05" to the integer 1, as it cuts "1,5" to 1.
    field = "real" if header.has_values else "pattern"
    rows, columns, count = *header.shape, body.count(b"\n") + 1
    start = f"%%MatrixMarket matrix coordinate {field} general\n{rows} {columns} {count}\n"
    if not body.translate(None, _ENTRY_CHARACTERS):
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                return mmread(io.BytesIO(b"".join((start.encode(), body, b"\n"))))
        except (ValueError, OverflowError):
            pass
    raise _fault(text, header, path, first_line)


def _fault(text: str, header: Header, path: Path, first_line: int) -> InputError:
    rows, columns = header.shape
    for number, line in enumerate(text.split("\n"), first_line):
        entry = _ENTRY.fullmatch(line)
        is_whole = entry is not None and (entry[3] is not None) == header.has_values
        is_inside = entry is not None and 0 < int(entry[1]) <= rows and 0 < int(entry[2]) <= columns
        if line and not (is_whole and is_inside):
            return InputError(
                f"{path} is damaged or truncated: line {number:,}, {line[:60]!r}, is not an entry "
                f"of a {rows:,} x {columns:,} matrix."
            )
    return InputError(f"{path} is damaged after line {first_line:,}.")
