"""A CSR matrix written a few rows at a time."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.errors import VerificationError
from gpukit.io.writing.containers import new_array

if TYPE_CHECKING:
    from numpy.typing import NDArray

MOST_32_BIT_ENTRIES = 2**31 - 1


class CsrWriter:
    """Takes rows in order, up to `most_entries`. It replaces whatever stood at its place."""

    def __init__(
        self,
        root: Any,
        place: str,
        shape: tuple[int, int],
        dtype: np.dtype[Any],
        most_entries: int,
        chunk: int,
    ) -> None:
        if place in root:
            del root[place]
        self._group, self._chunk = root.create_group(place), chunk
        self._group.attrs.update(
            {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": list(shape)}
        )
        self._indices = _Appender(self._group, "indices", most_entries, np.dtype("i4"), chunk)
        self._data = _Appender(self._group, "data", most_entries, dtype, chunk)
        self._offsets, self._rows = np.zeros(shape[0] + 1, np.int64), 0

    def append(self, rows: Any) -> None:
        """Add the rows of a SciPy CSR matrix."""
        start, self._rows = self._rows, self._rows + rows.shape[0]
        self._offsets[start + 1 : self._rows + 1] = rows.indptr[1:] + self._offsets[start]
        self._indices.append(rows.indices)
        self._data.append(rows.data)

    def finish(self) -> None:
        """Write what is left, and the row offsets."""
        offsets = self._offsets
        if self._rows != len(offsets) - 1:
            raise VerificationError(
                f"{self._rows:,} of {len(offsets) - 1:,} rows reached the file, so it was not kept."
            )
        dtype = np.dtype("i8" if offsets[-1] > MOST_32_BIT_ENTRIES else "i4")
        indptr = _Appender(self._group, "indptr", len(offsets), dtype, self._chunk)
        indptr.append(offsets)
        for array in (indptr, self._indices, self._data):
            array.finish()


class _Appender:
    """Writes whole chunks, so that none is read back and compressed again."""

    def __init__(self, group: Any, name: str, most: int, dtype: np.dtype[Any], chunk: int) -> None:
        self._buffer = np.empty(max(min(chunk, most), 1), dtype)
        self._array = new_array(group, name, most, dtype, len(self._buffer))
        self._written = self._held = 0

    def append(self, values: NDArray[Any]) -> None:
        while len(values):
            taken = min(len(self._buffer) - self._held, len(values))
            self._buffer[self._held : self._held + taken] = values[:taken]
            self._held, values = self._held + taken, values[taken:]
            if self._held == len(self._buffer):
                self._flush()

    def finish(self) -> None:
        self._array.resize((self._written + self._held,))
        if self._held:
            self._flush()

    def _flush(self) -> None:
        self._array[self._written : self._written + self._held] = self._buffer[: self._held]
        self._written, self._held = self._written + self._held, 0
