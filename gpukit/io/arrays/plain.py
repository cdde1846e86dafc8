"""Reads uncompressed chunks straight from the file into a reused buffer."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from gpukit.io.arrays.base import Array, Stretches, native
from gpukit.io.arrays.buffers import Buffer
from gpukit.io.arrays.chunks import Chunks, runs
from gpukit.io.arrays.files import FileReader

if TYPE_CHECKING:
    from collections.abc import Iterator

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
        with FileReader() as reader:
            for low, high, path, address in self._parts(start, start + len(out)):
                if path:
                    reader.fill(out[low:high].view("u1"), path, address)
                else:
                    out[low:high] = self._chunks.fill

    def stretches(self, start: int, stop: int) -> Stretches | None:
        parts = list(self._parts(start, stop))
        if len({it[2] for it in parts}) != 1 or not (path := parts[0][2]):
            return None
        return Stretches(path, self.dtype, [(low, high, at) for low, high, _, at in parts])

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

    def _parts(self, start: int, stop: int) -> Iterator[tuple[int, int, str, int]]:
        """Yield the parts of a range, counted within it, with their files and addresses.

        One that was never written has no file.
        """
        step, itemsize = self._chunks.elements, self.dtype.itemsize
        base = start // step
        for first, end, extent in runs(self._chunks.locate(base, -(-stop // step))):
            run_start, run_stop = (base + first) * step, (base + end) * step
            low, high = max(start, run_start), min(stop, run_stop)
            path, address, size = extent or ("", 0, 0)
            if path and size != (run_stop - run_start) * itemsize:
                raise OSError(f"a chunk in {path} is truncated, or has the wrong size")
            yield low - start, high - start, path, address + (low - run_start) * itemsize
