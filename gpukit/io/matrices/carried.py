"""Rows that are carried to another process, which has no storage to read them from."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpukit.blocks import split_rows
from gpukit.io.arrays.base import MemoryArray
from gpukit.io.matrices.csr import CsrMatrix
from gpukit.io.matrices.stacked import StackedMatrix
from gpukit.io.watch import watch_nothing

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from gpukit.io.source import Matrix, Piece

#: The values that travel at a time.
PIECE_ENTRIES = 2**23


def csr_pieces(matrix: Matrix, start: int, stop: int) -> Iterator[tuple[range, Piece]]:
    """Yield rows with their offsets, genes and values, each valid until the next is asked for."""
    offsets = matrix.offsets()
    for span in split_rows(offsets, start, stop, max(PIECE_ENTRIES, matrix.grain)):
        own = offsets[span.start : span.stop + 1] - offsets[span.start]
        yield range(span.start, span.stop), (own, *matrix.read(span.start, span.stop))


def carried_matrix(label: str, n_vars: int, pieces: Sequence[Piece]) -> Matrix:
    """Read pieces as one matrix, without copying them."""
    parts: list[Matrix] = []
    for piece in pieces:
        indptr, genes, values = map(MemoryArray, piece)
        parts.append(
            CsrMatrix(label, (indptr.size - 1, n_vars), indptr, genes, values, watch_nothing)
        )
        parts[-1].held_bytes += sum(array.nbytes for array in piece)
    return parts[0] if len(parts) == 1 else StackedMatrix(parts)
