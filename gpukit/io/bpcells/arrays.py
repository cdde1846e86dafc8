"""The arrays of a BPCells folder, read by ranges. Nothing in a file is trusted."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpukit import bitpacking
from gpukit.bitpacking import RUN, Runs
from gpukit.io.arrays.base import Array
from gpukit.io.arrays.buffers import Buffer
from gpukit.io.bpcells.checksums import PAGE_BYTES, damaged, file_size, read_pages, sums_of

if TYPE_CHECKING:
    from pathlib import Path

    from numpy.typing import NDArray

    from gpukit.io.bpcells.checksums import Checksums

#: The first bytes of a file of each type.
HEADERS = {"<u4": b"UINT32v1", "<u8": b"UINT64v1", "<f4": b"FLOATSv1", "<f8": b"DOUBLEv1"}
HEADER_BYTES = 8
#: Word offsets are stored modulo this.
WRAP = 2**32


class FileRange(NamedTuple):
    """Some bytes of a file."""

    file: NumberFile
    bytes: range

    @property
    def pages(self) -> range:
        """The bytes of the whole pages that hold them."""
        start, stop = self.bytes.start, self.bytes.stop
        return range(start - start % PAGE_BYTES, stop + -stop % PAGE_BYTES)


class StoredEntries(NamedTuple):
    """Consecutive entries of one folder. Each array is its numbers, or the parts of its `Runs`."""

    entries: range
    genes: list[FileRange]
    values: list[FileRange]


class NumberFile(Array):
    """A header, and then numbers of one of `types`."""

    def __init__(self, path: Path, checksums: Checksums | None, *types: str) -> None:
        self.path, self._nbytes = path, file_size(path, checksums)
        self._sums, self._buffer = checksums.of(path) if checksums else None, Buffer()
        header = self._bytes(0, min(HEADER_BYTES, self._nbytes)).tobytes()
        found = next((it for it in types if HEADERS[it] == header), None)
        if found is None:
            raise damaged(path, f"it does not begin with {HEADERS[types[0]].decode()}")
        self.dtype = np.dtype(found)
        self.size, rest = divmod(self._nbytes - HEADER_BYTES, self.dtype.itemsize)
        if rest:
            raise damaged(path, "it ends in the middle of a number")
        self.bytes_per_element, self.bytes_per_read = self.dtype.itemsize, 2 * PAGE_BYTES
        self.release_buffers()

    def require_size(self, size: int, why: str) -> NumberFile:
        """Return itself, if it holds as many numbers as another file says."""
        if self.size != size:
            raise damaged(self.path, f"it holds {self.size:,} numbers, and {why} {size:,}")
        return self

    def read(self, start: int, stop: int) -> NDArray[Any]:
        wanted = self.ranges(start, stop)[0].bytes
        return self._bytes(wanted.start, wanted.stop).view(self.dtype)

    def ranges(self, start: int, stop: int) -> list[FileRange]:
        """Return where these numbers lie."""
        low, high = (HEADER_BYTES + at * self.dtype.itemsize for at in (start, stop))
        return [FileRange(self, range(low, high))]

    def read_unchecked(self, start: int, out: NDArray[np.uint8]) -> NDArray[np.uint64]:
        """Fill whole pages, with zeros past the end; return the sums that they should have."""
        size = min(len(out), self._nbytes - start)
        read_pages(self.path, start, out[:size], None)
        out[size:] = 0
        if self._sums is None:
            return sums_of(out)
        return self._sums[start // PAGE_BYTES : (start + len(out)) // PAGE_BYTES]

    def release_buffers(self) -> None:
        self._buffer = Buffer()

    def _bytes(self, low: int, high: int) -> NDArray[np.uint8]:
        first, end = low, high
        if self._sums is not None:
            first, end = low - low % PAGE_BYTES, min(high + -high % PAGE_BYTES, self._nbytes)
        pages = read_pages(self.path, first, self._buffer.take(end - first), self._sums)
        return pages[low - first : high - first]


class PackedArray(Array):
    """The files `NAME_data`, `NAME_idx`, `NAME_idx_offsets` and, of the indices, `NAME_starts`."""

    dtype = np.dtype(np.uint32)
    # The numbers, and their words.
    bytes_per_element, bytes_per_read = 6, 6 * PAGE_BYTES

    def __init__(self, stem: Path, size: int, checksums: Checksums | None, *, wraps: bool) -> None:
        def part(suffix: str, kind: str = "<u4") -> NumberFile:
            return NumberFile(stem.with_name(f"{stem.name}_{suffix}"), checksums, kind)

        self.size, self._buffer, count = size, Buffer(), -(-size // RUN)
        self._words, why = part("data"), "the entries in idxptr need"
        self._bounds, self.path = part("idx").require_size(count + 1, why), self._words.path
        self._firsts = part("starts").require_size(count, why) if stem.name == "index" else None
        self._wraps = np.zeros(0, np.int64)
        if wraps:
            table = part("idx_offsets", "<u8")
            edges = table.read(0, min(table.size, count + 2)).astype(np.int64)
            if edges[:1].tolist() != [0] or edges[-1] != count + 1 or (np.diff(edges) < 0).any():
                raise damaged(table.path, f"it does not rise from 0 to {count + 1:,}")
            self._wraps = edges[1:-1]
        if self._read_bounds(0, 0)[0]:
            raise damaged(self._bounds.path, "it does not start at 0")
        self._words.require_size(self._read_bounds(count, count)[0], f"{stem.name}_idx asks for")
        self.release_buffers()

    def runs(self, start: int, stop: int) -> Runs:
        """Return the runs that hold a range, checked but not decoded, until the next read.

        The range begins at place `start % RUN` of the first.
        """
        first, end = start // RUN, -(-stop // RUN)
        bounds = self._read_bounds(first, end)
        if not bitpacking.are_sound(bounds) or bounds[-1] > self._words.size:
            raise self._misfit(first, end)
        firsts = self._firsts.read(first, end) if self._firsts else np.empty(0, np.uint32)
        assert bounds[-1] - bounds[0] < 2**31
        words = self._words.read(int(bounds[0]), int(bounds[-1]))
        return Runs(words, (bounds - bounds[0]).astype(np.int32), firsts)

    def ranges(self, start: int, stop: int) -> list[FileRange]:
        """Return where the parts of `runs` lie. Only the two outer bounds are read and checked."""
        first, end = start // RUN, -(-stop // RUN)
        low, high = (int(self._read_bounds(at, at)[0]) for at in (first, end))
        if not low <= high <= min(self._words.size, low + RUN * (end - first)):
            raise self._misfit(first, end)
        firsts = self._firsts.ranges(first, end) if self._firsts else []
        return [*self._words.ranges(low, high), *self._bounds.ranges(first, end + 1), *firsts]

    @property
    def nbytes(self) -> int:
        """The size of the numbers in its files."""
        return 4 * sum(it.size for it in (self._words, self._bounds, self._firsts) if it)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        out = self._buffer.take(stop - start + 2 * RUN, np.uint32)
        return bitpacking.unpack(self.runs(start, stop), out)[start % RUN :][: stop - start]

    def release_buffers(self) -> None:
        self._buffer = Buffer()
        for file in filter(None, (self._words, self._bounds, self._firsts)):
            file.release_buffers()

    def _misfit(self, first: int, end: int) -> Exception:
        return damaged(self._bounds.path, f"offsets {first:,} to {end:,} fit no bit widths")

    def _read_bounds(self, first: int, last: int) -> NDArray[np.int64]:
        bounds = self._bounds.read(first, last + 1).astype(np.int64)
        for wrap in self._wraps[self._wraps <= last].tolist():
            bounds[max(wrap - first, 0) :] += WRAP
        return bounds


class Indices(Array):
    """The genes, or the cells, of the entries: each below `count`."""

    dtype = np.dtype(np.int32)

    def __init__(self, stored: NumberFile | PackedArray, count: int) -> None:
        self.stored, self._count, self.size = stored, count, stored.size
        self.bytes_per_element = stored.bytes_per_element
        self.bytes_per_read = stored.bytes_per_read

    def read(self, start: int, stop: int) -> NDArray[Any]:
        indices = self.stored.read(start, stop)
        if (largest := indices.max(initial=0)) >= self._count:
            also = ", or index_starts or shape is" * isinstance(self.stored, PackedArray)
            raise damaged(self.stored.path, f"it has index {largest:,} of {self._count:,}", also)
        return indices.view(np.int32)

    def release_buffers(self) -> None:
        self.stored.release_buffers()
