"""Passes over dense tiles of some genes. A tile is small, and the same whatever the chunk size."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from gpukit.backends.protocol import Columns
from gpukit.engine.passes import joined, summed
from gpukit.engine.selection import selected_rows
from gpukit.engine.sums import Moments

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from numpy.typing import NDArray

    from gpukit.backends.protocol import Array, Backend
    from gpukit.engine.passes import Passes
    from gpukit.engine.pipeline import Counts
    from gpukit.engine.selection import Selection
    from gpukit.engine.values import Values

_Result = TypeVar("_Result")
#: The row of `Tiled.affine` that leaves a gene as it is.
UNCHANGED = 0.0, 1.0, -np.inf, np.inf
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


class TileTransform(Protocol):
    """A change of dense tiles, which may depend on the cell as well as on the gene."""

    def within(self, start: int, stop: int) -> TileTransform:
        """Return it for some rows, counted from `start`."""

    def on(self, backend: Backend, genes: Selection) -> Callable[[Array, Array], None]:
        """Return a function of a float32 tile of these genes and its rows, which works in place."""


@dataclass(frozen=True)
class Tiled:
    """A cells-by-genes matrix Z that is never made whole."""

    counts: Passes
    cells: Selection
    genes: Selection
    values: Values
    #: A row for each gene: shift, gain, low, high. The kernel applies it as it fills a tile.
    affine: NDArray[np.float64] | None = None
    #: Applied after that, in order.
    transforms: Sequence[TileTransform] = ()

    def gram_times(self, vectors: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], float]:
        """Return Z'Z times `vectors`, the column sums of Z, and the sum of its squares."""
        products, sums, squares = zip(*self.each(Tiles.gram_times, vectors), strict=True)
        return summed(products), summed(sums), sum(squares)

    def times(self, vectors: NDArray[Any], offsets: NDArray[Any]) -> NDArray[np.float32]:
        """Return Z times `vectors`, plus `offsets`, in the order of the cells."""
        scores = joined(self.each(Tiles.times, vectors, offsets))
        ordered: NDArray[np.float32] = self.cells.from_sorted(scores)
        return ordered

    def dense(self) -> NDArray[np.float32]:
        """Return Z itself, which had better have few genes."""
        return self.times(np.eye(len(self.genes)), np.zeros(len(self.genes)))

    def moments(self) -> Moments:
        """Return the moments of each column of Z."""
        return Moments(len(self.cells), *summed(self.each(Tiles.moments)))

    def each(self, work: Callable[..., _Result], *arguments: Any) -> list[_Result]:
        """Call `work(tiles, *arguments)` with the `Tiles` of each share of the rows."""
        genes = self.genes
        affine = np.tile(UNCHANGED, (len(genes), 1)) if self.affine is None else self.affine

        def on_share(counts: Counts, cells: Selection, values: Values, transforms: Any) -> _Result:
            return work(Tiles(counts, cells, genes, values, affine, transforms), *arguments)

        return self.counts.each(on_share, self.cells, self.values, list(self.transforms))


@dataclass(frozen=True)
class Tiles:
    """The rows of a `Tiled` that are in this process, in the source's order. There may be none.

    Iterating makes a pass. Each tile is `tile_width` wide, and the next one overwrites it.
    """

    counts: Counts
    cells: Selection
    genes: Selection
    values: Values
    affine: NDArray[np.float64]
    transforms: Sequence[TileTransform]

    def moments(self) -> NDArray[np.float64]:
        backend, size = self.counts.backend, len(self.genes)
        sums = backend.xp.zeros((2, size))
        for tile in self:
            sums[0] += tile[:, :size].sum(axis=0, dtype=np.float64)
            sums[1] += backend.xp.square(tile[:, :size], dtype=np.float64).sum(axis=0)
        return backend.to_host(sums)

    def gram(self) -> Array:
        """Return the lower triangle of Z'Z, and in the row after it the column sums of Z."""
        width = tile_width(len(self.genes))
        gram = self.counts.backend.xp.zeros((width, width))
        for tile in self:
            self.counts.backend.add_gram(tile, gram)
        return gram

    def gram_times(self, vectors: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], float]:
        backend, size = self.counts.backend, len(self.genes)
        weights = np.zeros((tile_width(size), vectors.shape[1] + 1), np.float32)
        weights[:size, :-1], weights[size, -1] = vectors, 1
        weights = backend.asarray(weights)
        product, squares = backend.xp.zeros(weights.shape), backend.xp.zeros(())
        for tile in self:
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
        for tile in self:
            backend.xp.matmul(tile, weights, out=waiting[held : held + len(tile)])
            held += len(tile)
            if held == capacity or done + held == len(scores):
                backend.to_host(waiting[:held], scores[done : done + held])
                done, held = done + held, 0
        return scores

    def __iter__(self) -> Iterator[Array]:
        if not len(self.cells):
            return
        backend, size = self.counts.backend, len(self.genes)
        shift, gain, low, high = self.affine.T
        background = np.zeros(tile_width(size), np.float32)
        background[:size], background[size] = np.clip(-shift * gain, low, high), 1
        tables: list[NDArray[Any]] = [self.genes.ranks(), self.affine, background]
        columns = Columns(*map(backend.asarray, tables))
        reading = self.values.on(backend)
        transforms = [it.on(backend, self.genes) for it in self.transforms]
        shape = tile_rows(len(self.cells), size, backend.name), len(background)
        tile, filled = backend.xp.empty(shape, np.float32), 0
        for block, rows in selected_rows(self.counts, self.cells):
            start = 0
            while start < len(rows):
                taken = rows[start : start + len(tile) - filled]
                part = tile[filled : filled + len(taken)]
                backend.densify(block, taken, reading, columns, part)
                for transform in transforms:
                    transform(part[:, :size], taken)
                start, filled = start + len(taken), filled + len(taken)
                if filled == len(tile):
                    yield tile
                    filled = 0
        if filled:
            yield tile[:filled]
