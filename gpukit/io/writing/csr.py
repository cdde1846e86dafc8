"""A CSR matrix written a few rows at a time."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.errors import VerificationError
from gpukit.io.writing.chunks import new_array, write_chunks

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from numpy.typing import NDArray

    from gpukit.io.writing.chunks import Chunking

MOST_32_BIT_ENTRIES = 2**31 - 1


class CsrWriter:
    """Writes matrices of one pattern, of up to `most_entries`, in place of whatever stood there."""

    def __init__(
        self,
        root: Any,
        dtypes: Mapping[str, np.dtype[Any]],
        shape: tuple[int, int],
        most_entries: int,
        chunking: Chunking,
    ) -> None:
        self._offsets, self._rows = np.zeros(shape[0] + 1, np.int64), 0
        self._groups, self._chunking = [], chunking
        for place in dtypes:
            if place in root:
                del root[place]
            self._groups.append(group := root.create_group(place))
            group.attrs.update(
                {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": list(shape)}
            )
        self._arrays = [_Appender(self._groups, "indices", most_entries, np.dtype("i4"), chunking)]
        for group, dtype in zip(self._groups, dtypes.values(), strict=True):
            self._arrays.append(_Appender([group], "data", most_entries, dtype, chunking))

    def append(self, parts: Sequence[Any], *other_values: Sequence[NDArray[Any]]) -> None:
        """Add the rows of SciPy CSR matrices, and the values of any others with their pattern."""
        for part in parts:
            start, self._rows = self._rows, self._rows + part.shape[0]
            self._offsets[start + 1 : self._rows + 1] = part.indptr[1:] + self._offsets[start]
        entries = [it.indices for it in parts], [it.data for it in parts], *other_values
        for array, own in zip(self._arrays, entries, strict=True):
            array.append(own)

    def finish(self) -> None:
        """Write what is left, and the row offsets."""
        if self._rows != (n_rows := len(self._offsets) - 1):
            raise VerificationError(
                f"{self._rows:,} of {n_rows:,} rows reached the file, so it was not kept."
            )
        offsets = self._offsets
        dtype = np.dtype("i8" if offsets[-1] > MOST_32_BIT_ENTRIES else "i4")
        indptr = _Appender(self._groups, "indptr", len(offsets), dtype, self._chunking)
        indptr.append([offsets])
        for array in (indptr, *self._arrays):
            array.finish()


class _Appender:
    """Writes the same array to some groups, in whole chunks, so that none is compressed twice."""

    def __init__(
        self, groups: Sequence[Any], name: str, most: int, dtype: np.dtype[Any], chunking: Chunking
    ) -> None:
        self._chunk = max(min(chunking.length, most), 1)
        self._buffer = np.empty(
            self._chunk * min(chunking.at_once, most // self._chunk or 1), dtype
        )
        self._arrays = [
            new_array(it, name, most, dtype, self._chunk, chunking.compression) for it in groups
        ]
        self._written = self._held = 0

    def append(self, parts: Iterable[NDArray[Any]]) -> None:
        for part in parts:
            values = part
            while len(values):
                taken = min(len(self._buffer) - self._held, len(values))
                self._buffer[self._held : self._held + taken] = values[:taken]
                self._held, values = self._held + taken, values[taken:]
                if self._held == len(self._buffer):
                    self._flush()

    def finish(self) -> None:
        for array in self._arrays:
            array.resize((self._written + self._held,))
        self._flush()

    def _flush(self) -> None:
        filled = self._buffer[: self._held + -self._held % self._chunk]
        filled[self._held :] = 0
        write_chunks(self._arrays, self._written // self._chunk, filled.reshape(-1, self._chunk))
        self._written, self._held = self._written + self._held, 0
