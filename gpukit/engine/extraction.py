"""Passes that give the values themselves, as SciPy matrices on the host."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.backends.cpu import kernels
from gpukit.backends.protocol import SETS_AT_ONCE
from gpukit.blocks import split_rows
from gpukit.engine.selection import selected_rows
from gpukit.engine.sums import cell_totals
from gpukit.threads import map_threads

if TYPE_CHECKING:
    from collections.abc import Iterator

    from numpy.typing import NDArray

    from gpukit.blocks import Block
    from gpukit.engine.pipeline import Counts
    from gpukit.engine.selection import Selection
    from gpukit.engine.values import Values

# Entries taken at a time, which bounds the temporaries.
_STRIDE = 2**20


def count_entries(counts: Counts, cells: Selection, genes: Selection) -> int:
    """Count the entries of a submatrix that are not zero."""
    return int(cells.take(cell_totals(counts, genes).detected).sum())


def cut_rows(rows: NDArray[Any], lengths: NDArray[Any], most_entries: int) -> list[NDArray[Any]]:
    """Cut rows into runs of at most so many entries; a longer row is a run by itself."""
    offsets = np.concatenate([[0], lengths[rows].cumsum()])
    return [rows[it.start : it.stop] for it in split_rows(offsets, 0, len(rows), most_entries)]


def count_pieces(
    counts: Counts,
    cells: Selection,
    genes: Selection,
    most_entries: int = _STRIDE,
    at_once: int = 1,
) -> Iterator[tuple[Any, Any]]:
    """Yield a submatrix of the counts a piece at a time, in the source's order of cells.

    Each is its rows in the source, and canonical CSR: float32, or float64 where that loses digits.
    Threads make `at_once` of them side by side.
    """

    def piece(block: Block, rows: NDArray[Any]) -> tuple[Any, Any]:
        return rows, _extract(block, rows, lengths[rows], of_gene, len(genes))

    backend, of_gene = counts.backend, genes.ranks()
    lengths = cell_totals(counts, genes).detected
    for block, on_backend in selected_rows(counts, cells):
        on_host = replace(block, buffer=backend.to_host(block.buffer))
        runs = cut_rows(backend.to_host(on_backend), lengths, most_entries)
        for first in range(0, len(runs), at_once):
            yield from map_threads(partial(piece, on_host), runs[first : first + at_once])
        del on_host


def read_rows(
    counts: Counts, cells: Selection, genes: Selection, values: Values | None, most_entries: int
) -> list[Any]:
    """Return the same pieces, of `values` if given, from only the blocks that hold these cells."""
    ascending, of_gene = np.sort(cells.positions).astype(np.int32), genes.ranks()
    bounds = ascending.searchsorted([0, *(span.stop for span in counts.store.spans())])
    numbers, flags = np.flatnonzero(np.diff(bounds)).tolist(), genes.mask().astype(np.uint8)

    def of_block(block: Block, number: int) -> list[Any]:
        on_host, first = replace(block, buffer=counts.to_host(block.buffer)), block.span.start
        views, sums = on_host.host_views(), np.empty((2 + SETS_AT_ONCE, block.span.rows))

        def piece(local: NDArray[np.int32]) -> Any:
            kernels.cell_sums(*views, local, flags, sums)
            matrix = _extract(on_host, local + first, sums[0, local], of_gene, len(genes))
            return matrix if values is None else transformed(matrix, local + first, values)

        local = ascending[bounds[number] : bounds[number + 1]] - np.int32(first)
        return map_threads(piece, cut_rows(local, np.diff(views[0]), most_entries))

    # Strict, so that the pass runs to its end, where it is verified.
    blocks = zip(counts.blocks(numbers), numbers, strict=True)
    return [piece for block, number in blocks for piece in of_block(block, number)]


def _extract(
    block: Block, rows: NDArray[Any], lengths: NDArray[Any], of_gene: NDArray[Any], n_genes: int
) -> Any:
    from scipy import sparse

    dtype = np.promote_types(block.layout.dtype["value"], np.float32)
    starts = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    columns, data = np.empty(starts[-1], np.int32), np.empty(starts[-1], dtype)
    kernels.extract(*block.host_views(), rows - block.span.start, of_gene, starts, columns, data)
    matrix = sparse.csr_matrix((data, columns, starts), shape=(len(rows), n_genes))
    matrix.sort_indices()
    return matrix


def transformed(matrix: Any, rows: Any, values: Values) -> Any:
    """Return float32 CSR of the values that these counts, of these source rows, stand for."""
    result = type(matrix)(
        (np.empty(matrix.nnz, np.float32), matrix.indices.copy(), matrix.indptr.copy()),
        shape=matrix.shape,
    )
    step = max(1, _STRIDE * len(rows) // max(matrix.nnz, 1))
    for start in range(0, len(rows), step):
        ends = matrix.indptr[start : start + step + 1]
        data = matrix.data[ends[0] : ends[-1]].astype(np.float64)
        if values.factors is not None:
            data *= np.repeat(values.factors[rows[start : start + step]], np.diff(ends))
        result.data[ends[0] : ends[-1]] = (
            np.log1p(data) * values.log_gain if values.log_gain else data
        )
    return result


def extract_counts(counts: Counts, cells: Selection, genes: Selection) -> Any:
    """Return a submatrix of the counts as one CSR matrix."""
    from scipy import sparse

    entries = count_entries(counts, cells, genes)
    index_type = np.int32 if entries < 2**31 else np.int64
    columns, data = np.empty(entries, index_type), np.empty(entries, count_dtype(counts))
    starts, row = np.zeros(len(cells) + 1, index_type), 0
    for rows, part in count_pieces(counts, cells, genes):
        stored = slice(starts[row], starts[row] + part.nnz)
        columns[stored], data[stored] = part.indices, part.data
        starts[row + 1 : row + 1 + len(rows)] = part.indptr[1:].astype(index_type) + starts[row]
        row += len(rows)
    whole = sparse.csr_matrix((data, columns, starts), shape=(len(cells), len(genes)))
    return cells.from_sorted(whole)


def count_dtype(counts: Counts) -> np.dtype[Any]:
    """Return the float type that holds every count exactly. A pass must have seen them."""
    stored = {receipt.layout.dtype["value"] for receipt in counts.store.receipts.values()}
    return np.result_type(np.float32, *stored)
