"""Reads located chunks without their format's library, whose locks would serialise threads."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gpukit.io.arrays.base import Array
from gpukit.io.arrays.chunks import Chunks, grid_shape
from gpukit.io.arrays.compressed import CompressedArray
from gpukit.io.arrays.plain import PlainArray
from gpukit.io.arrays.tiles import RegularTiles

if TYPE_CHECKING:
    from numpy.typing import NDArray


def direct_array(chunks: Chunks) -> Array:
    """Return the reader of one-dimensional chunks."""
    return PlainArray(chunks) if chunks.decode is None else CompressedArray(chunks, chunks.decode)


class DirectTiles(RegularTiles):
    """Two-dimensional chunks. Those of one tile follow each other, so it takes one read."""

    def __init__(self, chunks: Chunks) -> None:
        self._height, self._width = chunks.chunk_shape
        self._across = grid_shape(chunks.shape, chunks.chunk_shape)[1]
        self._elements = direct_array(chunks)
        any_rows = chunks.decode is None and self._across == 1
        super().__init__(chunks.shape, chunks.dtype, (1 if any_rows else self._height, self._width))

    def read(self, rows: slice, columns: slice) -> NDArray[Any]:
        height, width = self._height, self._width
        if self._across == 1:
            values = self._elements.read(rows.start * width, rows.stop * width)
            return values.reshape(-1, width)[:, columns]
        top, bottom = rows.start // height, (rows.stop - 1) // height
        left, right = columns.start // width, (columns.stop - 1) // width
        first, last = top * self._across + left, bottom * self._across + right
        values = self._elements.read(first * height * width, (last + 1) * height * width)
        tile = values.reshape(bottom - top + 1, right - left + 1, height, width).swapaxes(1, 2)
        return tile.reshape((bottom - top + 1) * height, -1)[
            rows.start - top * height : rows.stop - top * height,
            columns.start - left * width : columns.stop - left * width,
        ]

    def read_rows_into(self, start: int, out: NDArray[Any]) -> None:
        """Spare a copy, and many turns at the GIL, where the file holds the very bytes."""
        same_layout = self._width == self.shape[1] and out.dtype == self.dtype
        if same_layout and isinstance(self._elements, PlainArray):
            self._elements.read_into(start * self._width, out.reshape(-1))
        else:
            super().read_rows_into(start, out)

    def place_of(self, start: int, stop: int) -> tuple[str, int] | None:
        if self._width == self.shape[1] and isinstance(self._elements, PlainArray):
            return self._elements.place_of(start * self._width, stop * self._width)
        return None

    def release_buffers(self) -> None:
        self._elements.release_buffers()
