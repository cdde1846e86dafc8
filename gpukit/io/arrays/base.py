"""One-dimensional arrays that are read by ranges."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Stretches(NamedTuple):
    """Where a range of an array lies in one file, uncompressed."""

    path: str
    dtype: np.dtype[Any]
    #: Of each stretch: its first element and its end, counted within the range, and its address.
    places: list[tuple[int, int, int]]


class Array(ABC):
    """A long array, of which many threads read ranges at once."""

    size: int
    dtype: np.dtype[Any]
    in_memory: bool = False
    #: Elements that can only be decoded together; 0 where any range can be read by itself.
    chunk: int = 0
    #: Bytes that a read holds for each element it returns.
    bytes_per_element: int = 0
    #: Bytes that a read holds besides, however long it is.
    bytes_per_read: int = 0

    @abstractmethod
    def read(self, start: int, stop: int) -> NDArray[Any]:
        """Return a range, which stays valid until this thread reads this array again."""

    def stretches(self, start: int, stop: int) -> Stretches | None:
        """Return where a range lies, if a file holds its very bytes."""
        return None

    def release_buffers(self) -> None:  # noqa: B027
        """Free what threads keep from one read to the next."""


class MemoryArray(Array):
    """Gives views of a NumPy array."""

    in_memory = True

    def __init__(self, values: NDArray[Any]) -> None:
        self._values = values
        self.size, self.dtype = len(values), values.dtype
        if not (values.flags.c_contiguous and values.dtype.isnative):
            self.bytes_per_element = values.itemsize

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """Return a view, or a copy where the layout asks for one."""
        return native(self._values[start:stop])


class LibraryArray(Array):
    """Leaves the reading to h5py or zarr, for layouts that gpukit does not decode itself."""

    def __init__(self, stored: Any) -> None:
        self._stored = stored
        self.size, self.dtype = int(stored.shape[0]), np.dtype(stored.dtype)
        self.chunk = (largest_chunk(stored) or (0,))[0]
        # The result, and the library's own decoded chunks before they are copied into it.
        self.bytes_per_element = 2 * self.dtype.itemsize
        self.bytes_per_read = 2 * self.chunk * self.dtype.itemsize

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """Return a new array."""
        return native(self._stored[start:stop])


def largest_chunk(stored: Any) -> tuple[int, ...] | None:
    """Return the shape of the chunks of an h5py or zarr array; of the largest, if they differ."""
    try:
        return tuple(map(int, stored.chunks)) if stored.chunks else None
    except NotImplementedError:
        return tuple(max(sizes, default=1) for sizes in stored.read_chunk_sizes)


def native(values: NDArray[Any]) -> NDArray[Any]:
    """Return contiguous values in this machine's byte order, copying only if they are not."""
    return np.ascontiguousarray(values, values.dtype.newbyteorder("="))
