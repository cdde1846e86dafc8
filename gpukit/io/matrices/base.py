"""What the layouts share: checks on opening, and offsets that are found once."""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.errors import InputError
from gpukit.io import limits
from gpukit.io.faults import reading
from gpukit.io.source import Matrix
from gpukit.io.watch import FileWatch

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gpukit.io.watch import Watch

#: The length of read over which fixed costs are spread, unless the grain is larger.
USUAL_READ = 2**21


class WatchedMatrix(Matrix):
    """A matrix over storage that others may change or damage."""

    def __init__(
        self, label: str, shape: Sequence[int], dtype: np.dtype[Any], watch: Watch, entries: int = 0
    ) -> None:
        check_shape(label, shape, entries)
        check_values(label, dtype)
        self.shape = int(shape[0]), int(shape[1])
        self.held_bytes = 8 * (self.shape[0] + 1)
        self._label, self._watch = label, watch
        self.files = watch.paths if isinstance(watch, FileWatch) else ()
        self._offsets: NDArray[np.int64] | None = None
        self._finding_offsets = threading.Lock()

    @abstractmethod
    def _find_offsets(self) -> NDArray[np.int64]: ...

    @abstractmethod
    def _read(self, start: int, stop: int) -> tuple[NDArray[Any], NDArray[Any]]: ...

    def offsets(self) -> NDArray[np.int64]:
        """Return the row offsets, finding them at the first call."""
        if self._offsets is None:
            with self._finding_offsets, reading(self._label, self._watch):
                if self._offsets is None:
                    self._watch()
                    offsets = self._find_offsets()
                    deepest, most = int(np.diff(offsets).max()), limits.MOST_CELL_ENTRIES
                    limits.check_limit(self._label, deepest, most, "entries in one cell")
                    self._offsets = offsets
                    self.release_buffers()
        return self._offsets

    def read(self, start: int, stop: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the gene indices and values of rows `start:stop`."""
        with reading(self._label, self._watch):
            return self._read(start, stop)

    def check_unchanged(self) -> None:
        """Raise `InputError` if the storage has visibly changed."""
        self._watch()


def check_shape(label: str, shape: Sequence[int], entries: int = 0) -> None:
    """Refuse a matrix that is empty, is past the limits, or is no matrix."""
    if len(shape) != 2:
        raise InputError(f"The matrix of {label} has {len(shape)} dimensions, not cells by genes.")
    for length, axis in zip(shape, ("cells", "genes"), strict=True):
        if length < 1:
            raise InputError(f"There are no {axis} in {label}.")
    limits.check_size(label, int(shape[0]), int(shape[1]), entries)


def check_values(label: str, dtype: np.dtype[Any]) -> None:
    """Refuse values that are not real numbers."""
    if dtype.kind not in "biuf":
        raise InputError(f"The matrix of {label} holds {dtype} values, not real numbers.")
