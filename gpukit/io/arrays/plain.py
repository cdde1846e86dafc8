"""Reads uncompressed chunks straight from the file into a reused buffer."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from gpukit.io.arrays.base import Array, native
from gpukit.io.arrays.buffers import Buffer
from gpukit.io.arrays.chunks import Chunks, runs
from gpukit.io.arrays.files import FileReader

if TYPE_CHECKING:
    from numpy.typing import NDArray


class PlainArray(Array):
    """The elements of uncompressed chunks, one chunk after another."""

    def __init__(self, chunks: Chunks) -> None:
        self._chunks = chunks
        self._buffer = Buffer()
        self.size, self.dtype = math.prod(chunks.shape), chunks.dtype
        self.bytes_per_element = self.dtype.itemsize * (1 if self.dtype.isnative else 2)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        out = self._buffer.take(stop - start, self.dtype)
        if stop > start:
            self.read_into(start, out)
        return native(out)

    def read_into(self, start: int, out: NDArray[Any]) -> None:
        """Read just the bytes that fill `out`, even from the middle of a chunk."""
        step, itemsize = self._chunks.elements, self.dtype.itemsize
        base, stop = start // step, start + len(out)
        with FileReader() as reader:
            for first, end, extent in runs(self._chunks.locate(base, -(-stop // step))):
                run_start, run_stop = (base + first) * step, (base + end) * step
                low, high = max(start, run_start), min(stop, run_stop)
                part = out[low - start : high - start]
                if extent is None:
                    part[:] = self._chunks.fill
                    continue
                path, address, size = extent
                if size != (run_stop - run_start) * itemsize:
                    raise OSError(f"a chunk in {path} is truncated, or has the wrong size")
                reader.fill(part.view("u1"), path, address + (low - run_start) * itemsize)

    def place_of(self, start: int, stop: int) -> tuple[str, int] | None:
        """Return the file and address of these elements, if one sound chunk holds them all."""
        step, itemsize = self._chunks.elements, self.dtype.itemsize
        chunk, within = divmod(start, step)
        if (stop - 1) // step == chunk:
            (extent,) = self._chunks.locate(chunk, chunk + 1)
            if extent is not None and extent[2] == step * itemsize:
                return extent[0], extent[1] + within * itemsize
        return None

    def release_buffers(self) -> None:
        self._buffer = Buffer()
