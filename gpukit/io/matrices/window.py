"""Some consecutive rows of a matrix, as another process opens them."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from gpukit.errors import InputError
from gpukit.io.arrays.tiles import StoredTiles
from gpukit.io.matrices.derived import DerivedMatrix
from gpukit.io.source import Matrix
from gpukit.io.watch import portable_stamps

if TYPE_CHECKING:
    from collections.abc import Iterable
    from pathlib import Path

    from numpy.typing import NDArray

    from gpukit.io.arrays.base import Stretches
    from gpukit.io.bpcells.arrays import StoredEntries
    from gpukit.io.source import Opener


def fingerprint(shape: tuple[int, ...], sample: NDArray[Any], files: Iterable[Path]) -> str:
    """Tell a matrix from another that a second machine has under the same path."""
    digest = xxhash.xxh3_64_hexdigest(sample.tobytes())
    return f"{shape} {sample.dtype} {digest} {portable_stamps(files)}"


def require_same(found: str, expected: str) -> None:
    """Compare fingerprints."""
    if found != expected:
        raise InputError(
            "It finds another matrix than the one that was opened, or a copy that did not keep "
            "the file's time, as `cp -p` and `rsync -a` do."
        )


def reopened_rows(reopen: Opener, expected: str, start: int, stop: int, host_bytes: int) -> Matrix:
    """Open a matrix again, and return some rows if it is the same."""
    matrix = reopen(host_bytes)
    require_same(matrix.fingerprint, expected)
    return matrix if stop - start == matrix.shape[0] else matrix.window(start, stop)


class RowWindow(DerivedMatrix):
    """Rows of a matrix whose offsets are stored, or come of converting all of it."""

    def __init__(self, whole: Matrix, start: int, stop: int) -> None:
        super().__init__(whole, (stop - start, whole.shape[1]))
        self._start, self._stop = start, stop
        self.stored_entry_bytes = whole.stored_entry_bytes

    @property
    def held_bytes(self) -> int:  # type: ignore[override]
        return self._whole.held_bytes + 8 * (self.shape[0] + 1)

    @cached_property
    def _offsets(self) -> NDArray[np.int64]:
        offsets = self._whole.offsets()[self._start : self._stop + 1].copy()
        offsets -= int(offsets[0])
        return offsets

    def offsets(self) -> NDArray[np.int64]:
        return self._offsets

    def read(self, start: int, stop: int) -> tuple[NDArray[Any], NDArray[Any]]:
        return self._whole.read(self._start + start, self._start + stop)

    def stored(self, start: int, stop: int) -> list[StoredEntries]:
        return self._whole.stored(self._start + start, self._start + stop)

    def stretches(self, start: int, stop: int) -> tuple[Stretches, Stretches] | None:
        return self._whole.stretches(self._start + start, self._start + stop)


class TileWindow(StoredTiles):
    """Rows of tiles. The others are never decoded, but for chunks that reach in."""

    def __init__(self, whole: StoredTiles, start: int, stop: int) -> None:
        self._whole, self._start = whole, start
        self.shape, self.dtype = (stop - start, whole.shape[1]), whole.dtype
        inner = (edge - start for edge in whole.row_edges if start < edge < stop)
        self.row_edges, self.column_edges = [0, *inner, stop - start], whole.column_edges
        self.chunk_rows, self.tile_bytes = whole.chunk_rows, whole.tile_bytes
        self.in_memory = whole.in_memory

    def read(self, rows: slice, columns: slice) -> Any:
        return self._whole.read(slice(self._start + rows.start, self._start + rows.stop), columns)

    def place_of(self, start: int, stop: int) -> tuple[str, int] | None:
        return self._whole.place_of(self._start + start, self._start + stop)

    def release_buffers(self) -> None:
        self._whole.release_buffers()
