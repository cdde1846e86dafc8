"""Positioned reads, which threads make side by side without a lock."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from gpukit.io.arrays.codecs import Bytes


def can_read_directly() -> bool:
    """Tell whether this platform has positioned reads into a buffer."""
    return hasattr(os, "preadv")


class FileReader:
    """Holds the file last read from open, for the length of a `with` block."""

    def __init__(self) -> None:
        self._path: str | None = None
        self._descriptor = -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def fill(self, out: Bytes, path: str, address: int) -> None:
        """Fill `out` with the bytes of a file from `address` on."""
        if self.read(out, path, address) < len(out):
            raise OSError(f"{path} is truncated: it ends before byte {address + len(out):,}")

    def read(self, out: Bytes, path: str, address: int) -> int:
        """Do the same as far as the file goes, and return how many bytes came."""
        if path != self._path:
            self._close()
            self._descriptor, self._path = os.open(path, os.O_RDONLY), path
        done = 0
        while done < len(out) and (
            count := os.preadv(self._descriptor, [out.data[done:]], address + done)
        ):
            done += count
        return done

    def _close(self) -> None:
        if self._path is not None:
            self._path = None
            os.close(self._descriptor)
