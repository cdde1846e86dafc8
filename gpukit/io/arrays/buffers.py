"""Memory that each thread reuses from read to read."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray


class Buffer(threading.local):
    """One growing block of memory a thread: touching fresh pages costs more than a read."""

    def __init__(self) -> None:
        self._bytes: NDArray[np.uint8] = np.empty(0, np.uint8)

    def take(self, count: int, dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """Return room for `count` elements, in the place of what this thread took before."""
        size = count * np.dtype(dtype).itemsize
        if size > len(self._bytes):
            # Reads differ a little in length, and spare pages cost nothing until they are used.
            self._bytes = np.empty(size + size // 2, np.uint8)
        return self._bytes[:size].view(dtype)
