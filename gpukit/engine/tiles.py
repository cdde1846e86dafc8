"""Passes over dense tiles of some genes. A tile is small, and the same whatever the chunk size."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.backends.protocol import Columns
from gpukit.engine.passes import joined, summed
from gpukit.engine.selection import selected_rows

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from numpy.typing import NDArray

    from gpukit.backends.protocol import Array
    from gpukit.engine.passes import Passes
    from gpukit.engine.pipeline import Counts
    from gpukit.engine.selection import Selection
    from gpukit.engine.values import Values

_TILE_BYTES = {"cuda": 2**27, "cpu": 2**25}
# Longer float32 sums would lose digits that the variances need.
_MOST_TILE_ROWS = 2**14
_LEAST_TILE_ROWS = 64
#: Scores wait on the backend until there are this many bytes, since large copies are faster.
SCORE_BYTES = 2**26


def tile_width(n_genes: int) -> int:
    """Return a tile's columns: the genes, a column of ones, and zeros up to a size BLAS likes."""
    return n_genes // 8 * 8 + 8


def tile_rows(n_cells: int, n_genes: int, backend: str) -> int:
    """Return a tile's rows."""
    fitting = _TILE_BYTES[backend] // (4 * tile_width(n_genes)) // 64 * 64
    return min(n_cells, _MOST_TILE_ROWS, max(fitting, _LEAST_TILE_ROWS))


@dataclass(frozen=True)
class Tiled:
    """A cells-by-genes matrix Z that is never made whole."""

    counts: Passes
    cells: Selection
    genes: Selection
    values: Values
    #: A row for each gene: shift, gain, low, high.
    affine: NDArray[np.float64]

    def gram(self) -> Array:
        """Return the lower triangle of Z'Z, and in the row after it the column sums of Z."""
        return summed(self._each(_Share.gram))

    def gram_times(self, vectors: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], float]:
        """Return Z'Z times `vectors`, the column sums of Z, and the sum of its squares."""
        products, sums, squares = zip(*self._each(_Share.gram_times, vectors), strict=True)
        return summed(products), summed(sums), sum(squares)

    def times(self, vectors: NDArray[Any], offsets: NDArray[Any]) -> NDArray[np.float32]:
        """Return Z times `vectors`, plus `offsets`, in the order of the cells."""
        scores = joined(self._each(_Share.times, vectors, offsets))
        ordered: NDArray[np.float32] = self.cells.from_sorted(scores)
        return ordered

    def _each(self, method: Callable[..., Any], *arguments: Any) -> list[Any]:
        genes, affine = self.genes, self.affine

        def work(counts: Counts, cells: Selection, values: Values) -> Any:
            return method(_Share(counts, cells, genes, values, affine), *arguments)

        return self.counts.each(work, self.cells, self.values)


@dataclass(frozen=True)
class _Share:
    """The rows of a `Tiled` that are in this process, in the source's order. There may be none."""

    counts: Counts
    cells: Selection
    genes: Selection
    values: Values
    affine: NDArray[np.float64]

    def gram(self) -> Array:
        width = tile_width(len(self.genes))
        gram = self.counts.backend.xp.zeros((width, width))
        for tile in self._tiles():
            self.counts.backend.add_gram(tile, gram)
        return gram

    def gram_times(self, vectors: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], float]:
        backend, size = self.counts.backend, len(self.genes)
        weights = np.zeros((tile_width(size), vectors.shape[1] + 1), np.float32)
        weights[:size, :-1], weights[size, -1] = vectors, 1
        weights = backend.asarray(weights)
        product, squares = backend.xp.zeros(weights.shape), backend.xp.zeros(())
        for tile in self._tiles():
            product += tile.T @ (tile @ weights)
            squares += (tile[:, None, :] @ tile[:, :, None]).sum(dtype=np.float64) - len(tile)
        on_host = backend.to_host(product)
        return on_host[:size, :-1], on_host[:size, -1], float(squares)

    def times(self, vectors: NDArray[Any], offsets: NDArray[Any]) -> NDArray[np.float32]:
        if not len(self.cells):
            return np.empty((0, vectors.shape[1]), np.float32)
        backend, size = self.counts.backend, len(self.genes)
        weights = np.zeros((tile_width(size), vectors.shape[1]), np.float32)
        weights[:size], weights[size] = vectors, offsets
        weights = backend.asarray(weights)
        scores = np.empty((len(self.cells), vectors.shape[1]), np.float32)
        rows = tile_rows(len(self.cells), size, backend.name)
        capacity = min(len(scores), max(1, SCORE_BYTES // scores[:rows].nbytes) * rows)
        waiting, done, held = backend.xp.empty((capacity, scores.shape[1]), np.float32), 0, 0
        for tile in self._tiles():
            backend.xp.matmul(tile, weights, out=waiting[held : held + len(tile)])
            held += len(tile)
            if held == capacity or done + held == len(scores):
                backend.to_host(waiting[:held], scores[done : done + held])
                done, held = done + held, 0
        return scores

    def _tiles(self) -> Iterator[Array]:
        if not len(self.cells):
            return
        backend, size = self.counts.backend, len(self.genes)
        shift, gain, low, high = self.affine.T
        background = np.zeros(tile_width(size), np.float32)
        background[:size], background[size] = np.clip(-shift * gain, low, high), 1
        tables: list[NDArray[Any]] = [self.genes.ranks(), self.affine, background]
        columns = Columns(*map(backend.asarray, tables))
        reading = self.values.on(backend)
        shape = tile_rows(len(self.cells), size, backend.name), len(background)
        tile, filled = backend.xp.empty(shape, np.float32), 0
        for block, rows in selected_rows(self.counts, self.cells):
            start = 0
            while start < len(rows):
                taken = rows[start : start + len(tile) - filled]
                backend.densify(block, taken, reading, columns, tile[filled : filled + len(taken)])
                start, filled = start + len(taken), filled + len(taken)
                if filled == len(tile):
                    yield tile
                    filled = 0
        if filled:
            yield tile[:filled]
