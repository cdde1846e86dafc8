"""Room for arrays that stays in memory while it is small, and moves to a temporary file."""

from __future__ import annotations

import tempfile
import threading
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray


class Scratch:
    """Bytes by address. The file has no name, so not even a killed process leaves it behind."""

    def __init__(self, label: str, memory_bytes: int) -> None:
        self._label, self._memory_bytes, self.size = label, max(memory_bytes, 1), 0
        self._file = tempfile.SpooledTemporaryFile(self._memory_bytes)  # noqa: SIM115
        self._lock = threading.Lock()
        self.close = weakref.finalize(self, self._file.close)

    @property
    def in_memory(self) -> bool:
        """Whether it has not moved to a file."""
        return self.size <= self._memory_bytes

    def write(self, address: int, values: NDArray[Any]) -> None:
        """Store an array."""
        self.size = max(self.size, address + values.nbytes)
        try:
            if not self.in_memory:
                self._file.rollover()
            self._file.seek(address)
            self._file.write(np.ascontiguousarray(values).view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"Cannot write the temporary copy of {self._label} in {tempfile.gettempdir()}: "
                f"{error}. Free some space, or start Python with TMPDIR set to a larger disk."
            ) from error

    def append(self, values: NDArray[Any]) -> int:
        """Store an array at the end, and return its address."""
        address = self.size
        self.write(address, values)
        return address

    def read(self, address: int, start: int, stop: int, dtype: DTypeLike) -> NDArray[Any]:
        """Return a range of the array that is stored at `address`."""
        out = np.empty(stop - start, dtype)
        with self._lock:
            self._file.seek(address + start * out.itemsize)
            if self._file.readinto(out.view(np.uint8).data) != out.nbytes:
                raise OSError("its temporary copy is incomplete")
        return out
