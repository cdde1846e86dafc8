"""A block: some consecutive rows of counts in one buffer, on the host or on a GPU.

The buffer holds int32 row offsets, padding to 16 bytes, then the entries. Within a row, the
entries that are not zero have strictly increasing genes, and no gene ever decreases. Entries of
value zero may stand anywhere and mean nothing.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from functools import reduce
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gpukit.bitpacking import RUN, Runs

if TYPE_CHECKING:
    from collections.abc import Iterable

    from numpy.typing import NDArray

#: Keeps offsets and checksum positions within 32 bits in the widest layout.
MOST_BLOCK_ENTRIES = 2**28
#: What one thread packs and uploads at a time.
PIECE_BYTES = 2**23


class Layout(Enum):
    """How an entry is stored, from narrow to wide."""

    PACKED = (("gene", "u2"), ("value", "u2"))
    SINGLE = (("gene", "u4"), ("value", "f4"))
    DOUBLE = (("gene", "u4"), ("value", "f8"))

    def __init__(self, *fields: tuple[str, str]) -> None:
        self.dtype = np.dtype(list(fields), align=True)

    @classmethod
    def narrowest(cls, n_vars: int, values: NDArray[Any] | None = None) -> Layout:
        """Return the first layout that holds this many genes and, if given, these values."""
        layouts = list(cls) if n_vars <= 2**16 else list(cls)[1:]
        if values is None:
            return layouts[0]
        with np.errstate(all="ignore"):
            fitting = (it for it in layouts if (values.astype(it.dtype["value"]) == values).all())
            return next(fitting, cls.DOUBLE)

    @property
    def wider(self) -> Layout:
        """The layout to try when values do not fit this one."""
        return Layout.SINGLE if self is Layout.PACKED else Layout.DOUBLE


@dataclass(frozen=True)
class Span:
    """The rows of a block and the number of entries that they store."""

    start: int
    stop: int
    entries: int

    def __str__(self) -> str:
        return f"rows {self.start:,} to {self.stop - 1:,}"

    @property
    def rows(self) -> int:
        """The number of rows."""
        return self.stop - self.start

    @property
    def header_bytes(self) -> int:
        """Where the entries begin in the buffer."""
        return (4 * (self.rows + 1) + 15) // 16 * 16

    def nbytes(self, layout: Layout) -> int:
        """Return the size of the buffer."""
        return self.header_bytes + self.entries * layout.dtype.itemsize


@dataclass(frozen=True)
class Block:
    """Rows of counts. `buffer` is bytes in a NumPy or a CuPy array."""

    span: Span
    layout: Layout
    buffer: Any

    def host_views(self) -> tuple[NDArray[np.int32], NDArray[Any]]:
        """Return the row offsets and the entries of a block on the host."""
        offsets = self.buffer[: 4 * (self.span.rows + 1)].view(np.int32)
        return offsets, self.buffer[self.span.header_bytes :].view(self.layout.dtype)


@dataclass(frozen=True)
class BitPackedBlock(Block):
    """A block of `Layout.PACKED` at about half its size, as it waits in either kind of memory.

    After the row offsets come the genes' bounds, firsts and words, and then the counts'.
    """

    gene_words: int

    @classmethod
    def empty(cls, block: Block, gene_words: int, count_words: int, xp: Any) -> Self | None:
        """Make room for a block's runs, and copy its offsets; None if that would save nothing."""
        span, header = block.span, block.span.header_bytes
        size = header + 4 * (3 * -(-span.entries // RUN) + 2 + gene_words + count_words)
        if size >= block.buffer.nbytes:
            return None
        buffer = xp.empty(size, np.uint8)
        buffer[:header] = block.buffer[:header]
        return cls(span, block.layout, buffer, gene_words)

    def halves(self) -> tuple[Runs, Runs]:
        """Return the runs of the genes and of the counts, as views."""
        words, count = (
            self.buffer[self.span.header_bytes :].view(np.uint32),
            -(-self.span.entries // RUN),
        )
        edges = [0, *accumulate((count + 1, count, self.gene_words, count + 1)), len(words)]
        bounds, firsts, genes, count_bounds, counts = (words[a:b] for a, b in pairwise(edges))
        return (
            Runs(genes, bounds.view(np.int32), firsts),
            Runs(counts, count_bounds.view(np.int32), firsts[:0]),
        )


@dataclass(frozen=True)
class ValueRange:
    """What kind of numbers were seen."""

    smallest: float = 0.0
    largest: float = 0.0
    fractional: bool = False

    @classmethod
    def union(cls, ranges: Iterable[ValueRange]) -> ValueRange:
        """Return the range that covers them all."""
        return reduce(
            lambda a, b: cls(
                min(a.smallest, b.smallest), max(a.largest, b.largest), a.fractional or b.fractional
            ),
            ranges,
            cls(),
        )


@dataclass(frozen=True)
class Receipt:
    """What a block was when it was read. Every pass is checked against it.

    The checksum is the sum, modulo 2^64, of each 32-bit word of the buffer times its position
    counted from one. Parts of a buffer can be summed apart, in any order.
    """

    layout: Layout
    checksum: int
    values: ValueRange


def split_rows(offsets: NDArray[np.int64], start: int, stop: int, most_entries: int) -> list[Span]:
    """Cut rows into spans of at most `most_entries`; a longer row is a span by itself.

    >>> [span.rows for span in split_rows(np.array([0, 2, 4, 9, 10]), 0, 4, 4)]
    [2, 1, 1]
    """
    spans = []
    while start < stop:
        end = int(np.searchsorted(offsets, offsets[start] + most_entries, side="right")) - 1
        end = min(max(end, start + 1), stop)
        spans.append(Span(start, end, int(offsets[end] - offsets[start])))
        start = end
    return spans
