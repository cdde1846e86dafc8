"""Opens text files, gzipped or not."""

from __future__ import annotations

import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from gpukit.errors import InputError
from gpukit.io import limits
from gpukit.io.faults import reading


def is_gzipped(path: Path) -> bool:
    """Tell by the name."""
    return path.suffix.lower() == ".gz"


def text_suffix(path: Path) -> str:
    """Return the suffix before any ".gz", in lower case."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open UTF-8 text, with or without a byte-order mark, whatever ends its lines."""
    opener = gzip.open if is_gzipped(path) else open
    with reading(str(path)), opener(path, "rt", encoding="utf-8-sig") as file:
        try:
            yield file
        except UnicodeDecodeError as error:
            raise InputError(
                f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, as CSV UTF-8)."
            ) from error
        except EOFError as error:
            raise InputError(f"{path} is truncated. Download or copy it again.") from error


def read_line(file: TextIO, path: Path) -> str:
    """Return the next line, unless it is past the limit."""
    most = limits.MOST_LINE_CHARACTERS
    if len(line := file.readline(most + 1)) > most:
        raise InputError(f"{path} has a line of over {most:,} characters, the most gpukit reads.")
    return line


def numbered_lines(file: TextIO, path: Path) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not blank, with their numbers and without their ends."""
    for number, line in enumerate(iter(lambda: read_line(file, path), ""), 1):
        if not line.isspace():
            yield number, line.rstrip("\n")
