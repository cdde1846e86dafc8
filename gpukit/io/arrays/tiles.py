"""Two-dimensional arrays that are read by rectangles."""

from __future__ import annotations

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

#: A tile of about this many elements stays in the processor's cache with its temporaries.
TILE_ELEMENTS = 2**19
# Whole cache lines of each column, where a column is contiguous.
_COLUMN_RUN = 256


class Tiles(ABC):
    """A matrix cut along its storage, so that no tile needs much memory or splits a chunk."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    #: Where tiles begin, and the last one ends.
    row_edges: list[int]
    column_edges: list[int]
    #: Rows that can only be decoded together.
    chunk_rows: int
    #: Bytes that reading one tile holds.
    tile_bytes: int
    in_memory: bool = False

    @abstractmethod
    def read(self, rows: slice, columns: slice) -> Any:
        """Return some rows of one tile, as a NumPy array or a SciPy CSR matrix."""


class SlicedTiles(Tiles):
    """Cuts anything that slices like a NumPy array into tiles of whole chunks."""

    def __init__(self, array: Any, chunk_shape: Sequence[int]) -> None:
        self._array = array
        self.shape, self.dtype = (int(array.shape[0]), int(array.shape[1])), np.dtype(array.dtype)
        self.in_memory = isinstance(array, np.ndarray)
        height, width = chunk_shape
        self.chunk_rows = 1 if self.in_memory else height
        chunks_across = -(-self.shape[1] // width)
        chunks_a_tile = max(1, TILE_ELEMENTS // (height * width))
        height *= max(1, chunks_a_tile // chunks_across)
        width *= min(chunks_a_tile, chunks_across)
        self.row_edges = [*range(0, self.shape[0], height), self.shape[0]]
        self.column_edges = [*range(0, self.shape[1], width), self.shape[1]]
        # Coded, decoded and rearranged.
        self.tile_bytes = 0 if self.in_memory else 3 * height * width * self.dtype.itemsize

    def read(self, rows: slice, columns: slice) -> Any:
        """Slice the array."""
        return self._array[rows, columns]


def memory_tiles(array: NDArray[Any]) -> Tiles:
    """Cut an array along its order in memory."""
    by_columns = abs(array.strides[0]) < abs(array.strides[1])
    return SlicedTiles(array, (_COLUMN_RUN, 1) if by_columns else (1, array.shape[1]))


def library_tiles(stored: Any) -> Tiles:
    """Cut an array of h5py or zarr along its chunks."""
    return SlicedTiles(stored, stored.chunks or (1, stored.shape[1]))


class DaskTiles(Tiles):
    """A Dask array's own chunks, dense or sparse, computed one at a time."""

    def __init__(self, array: Any) -> None:
        # Assignment changes a Dask array in place, and leaves this shallow copy as it is.
        self._array = array.copy()
        self.shape, self.dtype = array.shape, np.dtype(array.dtype)
        self.row_edges, self.column_edges = (
            sorted({0, *accumulate(sizes)}) for sizes in array.chunks
        )
        self._starts = [[0, *accumulate(sizes)] for sizes in array.chunks]
        self.chunk_rows = max(array.chunks[0])
        dense = isinstance(array._meta, np.ndarray)
        # A sparse chunk's size goes with its entries, which only the matrix can estimate.
        elements = self.chunk_rows * max(array.chunks[1])
        self.tile_bytes = 2 * elements * self.dtype.itemsize if dense else 0

    def read(self, rows: slice, columns: slice) -> Any:
        """Compute the chunk in this thread, unless the user has set up a scheduler."""
        from dask.base import get_scheduler

        row = bisect_right(self._starts[0], rows.start) - 1
        column = bisect_right(self._starts[1], columns.start) - 1
        scheduler = get_scheduler() or "synchronous"
        chunk = self._array.blocks[row, column].compute(scheduler=scheduler)
        chunk = chunk.tocsr() if hasattr(chunk, "tocsr") else np.asarray(chunk)
        top, bottom = self._starts[0][row : row + 2]
        if chunk.shape != (bottom - top, columns.stop - columns.start):
            raise ValueError(f"a Dask chunk has the shape {chunk.shape}, not the one it declares")
        if rows == slice(top, bottom):
            return chunk
        return chunk[rows.start - top : rows.stop - top]
