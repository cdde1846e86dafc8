"""A file that hides write errors from HDF5, which crashes the process after meeting one."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pathlib import Path

# HDF5 reads back only its own structures, which are smaller than this.
_MOST_REMEMBERED_BYTES = 2**20


class GuardedFile(io.FileIO):
    """After an error it only pretends to write, so that HDF5 can close in good order."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self._error: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def check(self) -> None:
        """Raise the error that was hidden, if any."""
        if self._error is not None:
            raise self._error

    def write(self, data: Any) -> int:
        whole = left = memoryview(data).cast("B")
        start = self.tell()
        try:
            while left and self._error is None:
                left = left[super().write(left) :]
        except OSError as error:
            self._error = OSError(error.errno, error.strerror)
        if left and len(whole) <= _MOST_REMEMBERED_BYTES:
            self._unwritten.append((start, bytes(whole)))
        return len(whole)

    def readinto(self, buffer: Any) -> int:
        target, start = memoryview(buffer).cast("B"), self.tell()
        found = super().readinto(target) or 0
        target[found:] = bytes(len(target) - found)
        for at, data in self._unwritten:
            first, stop = max(at, start), min(at + len(data), start + len(target))
            if first < stop:
                target[first - start : stop - start] = data[first - at : stop - at]
        return len(target)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._error = self._error or OSError(error.errno, error.strerror)
            return size or 0
