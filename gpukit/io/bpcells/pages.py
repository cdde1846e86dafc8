"""A file that threads and processes write side by side, each page of it whole and by one."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gpukit.errors import VerificationError
from gpukit.io.bpcells.checksums import PAGE_BYTES, sums_of

if TYPE_CHECKING:
    from pathlib import Path

    from numpy.typing import NDArray

    from gpukit.io.bpcells.checksums import Summary

_WRITE_BYTES = 2**23


class PagedFile:
    """Keeps back the parts of a page until it has them all.

    On a network file system, two machines that write to one page can undo each other's bytes.
    No file stays open, so a failure leaves nothing to close.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        # Both are by the byte that a page begins at.
        self._sums: dict[int, NDArray[np.uint64]] = {}
        self._parts: dict[int, dict[int, bytes]] = {}

    def take(self, start: int, data: NDArray[np.uint8]) -> list[tuple[int, NDArray[np.uint8]]]:
        """Take the bytes from `start` on. Return their whole pages, which are for `write`."""
        first = min(-start % PAGE_BYTES, len(data))
        end = len(data) - (len(data) - first) % PAGE_BYTES
        self._keep(start, data[:first].tobytes())
        self._keep(start + end, data[end:].tobytes())
        return [(start + at, data[at:end][:_WRITE_BYTES]) for at in range(first, end, _WRITE_BYTES)]

    def write(self, start: int, pages: NDArray[np.uint8]) -> None:
        """Write and sum pages, from any thread."""
        with self.path.open("r+b") as file:
            file.seek(start)
            file.write(pages.data)
        self._sums[start] = sums_of(pages)

    def merge(self, other: PagedFile) -> None:
        """Take over what another process wrote of this file, and what it kept back."""
        self._sums |= other._sums
        for parts in other._parts.values():
            for start, data in parts.items():
                self._keep(start, data)

    def finish(self, size: int) -> Summary:
        """Write the last page, and make sure that none is missing."""
        if (last := size - size % PAGE_BYTES) in self._parts:
            self._write_parts(last)
        sums = np.concatenate([self._sums[start] for start in sorted(self._sums)])
        if self._parts or len(sums) != -(-size // PAGE_BYTES) or self.path.stat().st_size != size:
            raise VerificationError(f"Not all of {self.path.name} was written, so it was not kept.")
        return size, sums

    def _keep(self, start: int, data: bytes) -> None:
        if data:
            parts = self._parts.setdefault(page := start - start % PAGE_BYTES, {})
            parts[start] = data
            if sum(map(len, parts.values())) == PAGE_BYTES:
                self._write_parts(page)

    def _write_parts(self, page: int) -> None:
        parts = sorted(self._parts.pop(page).items())
        self.write(page, np.frombuffer(bytearray().join(it for _, it in parts), np.uint8))
