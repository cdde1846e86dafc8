"""Compressed rows, which are read as they lie."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.io.faults import reading
from gpukit.io.matrices.base import USUAL_READ, WatchedMatrix
from gpukit.io.matrices.indptr import checked_indptr
from gpukit.io.watch import Watch, spread

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gpukit.io.arrays.base import Array, Stretches

# The chunks at a read's two ends may be decoded twice, so it should span several.
_CHUNKS_A_READ = 4
_SAMPLE_PLACES, _SAMPLE_LENGTH = 8, 2048


class SparseMatrix(WatchedMatrix):
    """The three arrays of a matrix that is compressed along either axis."""

    def __init__(
        self,
        label: str,
        shape: Sequence[int],
        indptr: Array,
        indices: Array,
        data: Array,
        watch: Watch,
    ) -> None:
        super().__init__(label, shape, data.dtype, watch, data.size)
        self._indptr, self._indices, self._data = indptr, indices, data

    def estimate_entries(self) -> int:
        """Return the exact number, which the storage knows."""
        return self._data.size

    def sample_values(self) -> NDArray[Any]:
        """Return stretches of the values, which needs no offsets and meets no empty rows."""
        return self._sample

    @cached_property
    def _sample(self) -> NDArray[Any]:
        size = self._data.size
        starts = (spread(-(-size // _SAMPLE_LENGTH), _SAMPLE_PLACES) * _SAMPLE_LENGTH).tolist()
        with reading(self._label, self._watch):
            self._watch()
            return np.concatenate(
                [self._data.read(at, min(at + _SAMPLE_LENGTH, size)).copy() for at in starts or [0]]
            )

    def release_buffers(self) -> None:
        for array in (self._indptr, self._indices, self._data):
            array.release_buffers()


class CsrMatrix(SparseMatrix):
    """A CSR matrix in memory or in a file."""

    def __init__(
        self,
        label: str,
        shape: Sequence[int],
        indptr: Array,
        indices: Array,
        data: Array,
        watch: Watch,
    ) -> None:
        super().__init__(label, shape, indptr, indices, data, watch)
        self.in_memory = data.in_memory
        self.grain = min(_CHUNKS_A_READ * max(indices.chunk, data.chunk), data.size)
        usual = max(self.grain, USUAL_READ)
        self.read_bytes_per_entry = sum(
            array.bytes_per_element + array.bytes_per_read / usual for array in (indices, data)
        )

    def stretches(self, start: int, stop: int) -> tuple[Stretches, Stretches] | None:
        low, high = (int(self.offsets()[at]) for at in (start, stop))
        genes, values = (it.stretches(low, high) for it in (self._indices, self._data))
        return (genes, values) if genes and values else None

    def _find_offsets(self) -> NDArray[np.int64]:
        arrays = self._indptr, self._indices, self._data
        return checked_indptr(self._label, *arrays, self.shape[0], "cell")

    def _read(self, start: int, stop: int) -> tuple[NDArray[Any], NDArray[Any]]:
        offsets = self.offsets()
        low, high = int(offsets[start]), int(offsets[stop])
        return self._indices.read(low, high), self._data.read(low, high)
