"""Copies between host and device, through one small pinned buffer and one stream a thread.

Pinning is twenty times slower than copying, and copies from unpinned memory seven times slower
than from pinned, so the buffers are reused and many threads fill them.
"""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

import cupy as cp
import numpy as np
from cupy.cuda import runtime

from gpukit.blocks import PIECE_BYTES
from gpukit.threads import map_threads

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Below this, the driver's own staging is as fast.
_LEAST_THREADED_BYTES = 2**22
_LEAST_PART_BYTES = 2**21


#: Each thread's pinned buffer. Clearing this frees those that are not in use.
pinned_buffers: dict[int, NDArray[np.uint8]] = {}


class _Lane(threading.local):
    """A thread's streams, and its way to its pinned buffer."""

    def __init__(self) -> None:
        self.streams: dict[int, Any] = {}

    def staging(self, device: int, nbytes: int) -> NDArray[np.uint8]:
        pinned = pinned_buffers.get(threading.get_ident())
        if pinned is None or nbytes > len(pinned):
            runtime.setDevice(device)
            size = max(nbytes, min(PIECE_BYTES, 2 * nbytes), 1)
            memory = cp.cuda.PinnedMemory(size, runtime.hostAllocPortable)
            pinned = np.frombuffer(cp.cuda.PinnedMemoryPointer(memory, 0), np.uint8, size)
            pinned_buffers[threading.get_ident()] = pinned
        return pinned[:nbytes]

    def copy(
        self, device: int, after: cp.cuda.Event, target: int, source: int, nbytes: int
    ) -> None:
        runtime.setDevice(device)
        if device not in self.streams:
            self.streams[device] = cp.cuda.Stream(non_blocking=True)
        stream = self.streams[device]
        if not after.done:  # Asking keeps the GIL, for which many threads would queue.
            runtime.streamWaitEvent(stream.ptr, after.ptr)
        runtime.memcpyAsync(target, source, nbytes, runtime.memcpyDefault, stream.ptr)
        runtime.streamSynchronize(stream.ptr)


_lane = _Lane()


def _now() -> cp.cuda.Event:
    """Return an event that follows all work queued on the current stream."""
    event = cp.cuda.Event(disable_timing=True)
    event.record()
    return event


class Writer:
    """Fills a new device buffer from worker threads."""

    def __init__(self, buffer: cp.ndarray) -> None:
        self.buffer, self._device, self._address = buffer, buffer.device.id, buffer.data.ptr
        # The allocator hands out memory that queued kernels may still be reading.
        self._free = _now()

    def staging(self, nbytes: int) -> NDArray[np.uint8]:
        return _lane.staging(self._device, nbytes)

    def write(self, offset: int, data: NDArray[Any]) -> None:
        if not data.nbytes:
            return
        pinned = self.staging(data.nbytes)
        address = pinned.ctypes.data
        if data.ctypes.data != address:
            pinned[:] = data
        _lane.copy(self._device, self._free, self._address + offset, address, data.nbytes)


def _parts(nbytes: int) -> list[slice]:
    step = min(max(nbytes // 2**18 * 2**12, _LEAST_PART_BYTES), PIECE_BYTES)
    return [slice(at, at + step) for at in range(0, nbytes, step)]


def upload(array: NDArray[Any]) -> cp.ndarray:
    """Return a C-ordered device copy of a host array."""
    array = np.ascontiguousarray(array)
    if array.nbytes < _LEAST_THREADED_BYTES:
        result = cp.empty(array.shape, array.dtype)
        result.set(array)
        return result
    writer, data = Writer(cp.empty(array.shape, array.dtype)), array.reshape(-1).view(np.uint8)
    map_threads(lambda part: writer.write(part.start, data[part]), _parts(array.nbytes), "transfer")
    return writer.buffer


def download(array: cp.ndarray, out: NDArray[Any] | None = None) -> NDArray[Any]:
    """Return a host copy of a device array, in the C-ordered `out` if that is given."""
    array = cp.ascontiguousarray(array)
    out = np.empty(array.shape, array.dtype) if out is None else out
    if array.nbytes < _LEAST_THREADED_BYTES:
        array.get(out=out)
        return out
    data, ready, device = out.reshape(-1).view(np.uint8), _now(), array.device.id

    def fetch(part: slice) -> None:
        pinned = _lane.staging(device, len(data[part]))
        _lane.copy(device, ready, pinned.ctypes.data, array.data.ptr + part.start, len(pinned))
        data[part] = pinned

    map_threads(fetch, _parts(array.nbytes), "transfer")
    return out


def upload_csr(matrix: Any, device: int) -> Any:
    """Return a SciPy matrix as CuPy's. It is the user's, so it takes their allocator and stream."""
    from cupyx.scipy import sparse

    with cp.cuda.Device(device):
        return sparse.csr_matrix(matrix)
