"""The backend protocol on one GPU."""

from __future__ import annotations

from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import cupy as cp
import numpy as np
from cupy import cublas

from gpukit.backends.cuda import bitpacking, graph, harmony, leiden, search, transfer, umap
from gpukit.backends.cuda.counts import CountKernels
from gpukit.backends.cuda.launch import Card, kernel, launch
from gpukit.backends.cuda.lists import CudaListSearch
from gpukit.backends.cuda.memory import CudaMemory
from gpukit.backends.cuda.warm_up import start_warm_up
from gpukit.backends.protocol import DeviceFullError, Usage
from gpukit.device.packages import LEAST_CAPABILITY, is_too_old
from gpukit.errors import DeviceError

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from numpy.typing import NDArray

    from gpukit.backends.harmony import HarmonyKernels
    from gpukit.backends.protocol import Array, Graph, ListSearch, Portion, UmapOptions
    from gpukit.backends.trajectories import TrajectoryKernels

_CUDA_ERRORS = (
    cp.cuda.runtime.CUDARuntimeError,
    cp.cuda.driver.CUDADriverError,
    cp.cuda.cublas.CUBLASError,
    cp.cuda.compiler.CompileException,
)


class CudaBackend(CountKernels):
    """See `Backend` for what each method does."""

    name = "cuda"
    xp: Any = cp
    asarray = staticmethod(transfer.upload)
    to_host = staticmethod(transfer.download)
    connectivities = staticmethod(graph.connectivities)
    harmony: HarmonyKernels = harmony
    is_symmetric = staticmethod(graph.is_symmetric)
    kept_entries = staticmethod(bitpacking.kept_entries)
    leiden = staticmethod(leiden.leiden)
    pack_runs = staticmethod(bitpacking.pack_runs)

    def __init__(self, device: int) -> None:
        self.device, self.card = device, Card.read(device)
        if self.card.capability < LEAST_CAPABILITY:
            major, minor = self.card.capability
            raise DeviceError(f"{self.card.name} has compute capability {major}.{minor}, under 7.0")
        #: Use only what compute capability 7.5 has. Tests set this.
        self.portable = False
        #: The error after which CUDA refuses all work until the process ends, if there was one.
        self.fatal_error: str | None = None
        with cp.cuda.Device(device):
            self._stream = cp.cuda.Stream(non_blocking=True)
            self.pace = cp.cuda.Event(disable_timing=True)
            self.memory = CudaMemory(device, self._stream)

    def try_out(self) -> None:
        """Compile and run a kernel, and call cuBLAS, so that a broken install shows at once."""
        if is_too_old("cupy", cp.__version__):
            raise ImportError(f"CuPy {cp.__version__} is too old")
        with cp.cuda.Device(self.device), self._stream, cp.cuda.using_allocator(None):
            words, out = self.asarray(np.ones(3, np.uint32)), cp.zeros(1, cp.uint64)
            launch(kernel("checksum.cu", "checksum"), (1,), 32, words, 3, out)
            ones = self.asarray(np.ones((2, 3), np.float32))
            if (int(out[0]), float((ones @ ones.T)[0, 0])) != (6, 3):
                raise DeviceError(f"{self.card.name} gave a wrong sum in its self-test")
        start_warm_up(self)

    @contextmanager
    def session(self, device_budget: int) -> Iterator[Usage]:
        usage = Usage()
        try:
            with cp.cuda.Device(self.device), self._stream:
                self.memory.begin(device_budget)
                with cp.cuda.using_allocator(self.memory.allocate):
                    yield usage
                self._stream.synchronize()
        except Exception as error:
            # A lost context surfaces in whichever library is called next, as any kind of error.
            if self._check_context():
                raise DeviceError(
                    f"{self.fatal_error} Results so far are intact, and can be read and written. "
                    "Restart the kernel to use the GPU again; until then, backend='cpu' works."
                ) from error
            if isinstance(error, MemoryError) and self.memory.refusal:
                raise DeviceFullError(self.memory.refusal) from None
            if not isinstance(error, _CUDA_ERRORS):
                raise
            if "MemoryAllocation" in str(error) or "ALLOC_FAILED" in str(error):
                raise DeviceFullError(f"a CUDA library had no room ({error})") from error
            raise DeviceError(f"{error}. No restart is needed; see `gpukit doctor`.") from error
        usage.peak_device_bytes = self.memory.peak_bytes

    def _check_context(self) -> str | None:
        try:
            self._stream.synchronize()
        except cp.cuda.runtime.CUDARuntimeError as error:
            self.fatal_error = f"{error}."
        return self.fatal_error

    def keep_pace(self) -> None:
        self.pace.synchronize()
        self.pace.record()

    def add_gram(self, tile: Array, out: Array) -> None:
        # Data-centre GPUs multiply float64 on tensor cores, faster than they do float32.
        if self.card.has_fast_float64 and not self.portable:
            cublas.syrk("T", tile.astype(cp.float64), out, beta=1.0, lower=True)
        else:
            out += cublas.syrk("T", tile, cp.zeros(out.shape, cp.float32), lower=True)

    def top_eigenpairs(self, matrix: Array, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
        values, vectors = cp.linalg.eigh(matrix, UPLO="L")
        # Reversed on the host, where that needs no kernels.
        rows = self.to_host(vectors.T[-count:])
        return self.to_host(values[-count:])[::-1].copy(), rows[::-1].T.copy()

    def nearest(self, points: Array, count: int, rows: NDArray[Any] | None) -> tuple[Array, Array]:
        return search.nearest(self, points, count, rows)

    def nearest_portion(
        self, points: Array, count: int, portion: Portion
    ) -> tuple[NDArray[Any], Array, Array]:
        return search.nearest_portion(self, points, count, portion)

    def marked_neighbors(
        self, points: Array, first_marked: int, count: int, advance: Callable[[int], object]
    ) -> NDArray[Any]:
        return search.marked_neighbors(self, points, first_marked, count, advance)

    def list_search(self, points: Array, count: int, seed: int) -> ListSearch:
        return CudaListSearch(self, points, count, seed)

    def embed(self, graph: Graph, start: NDArray[Any], options: UmapOptions) -> Array:
        return umap.embed(self, graph, start, options)

    def trajectories(self) -> TrajectoryKernels:
        from gpukit.backends.cuda import trajectories

        return trajectories


@cache
def cuda_backend(device: int) -> CudaBackend:
    """Return the one backend of this GPU."""
    return CudaBackend(device)
