"""Compiling the kernels of the standard steps side by side, and before each is needed.

They need dozens of CuPy's own kernels. CuPy compiles each at its first use, in seconds for those
that include CUB's headers, and NVRTC frees the GIL.
"""

from __future__ import annotations

import copy
import logging
import threading
from functools import cache
from typing import TYPE_CHECKING

import cupy as cp
import cupyx.cusolver  # noqa: F401  Loaded by a thread, it could deadlock with threadpoolctl.
import numpy as np

from gpukit import progress
from gpukit.backends.cuda.launch import kernel
from gpukit.backends.cuda.shapes import GENE_THREADS
from gpukit.backends.protocol import Graph, UmapOptions

if TYPE_CHECKING:
    from collections.abc import Callable

    from gpukit.backends.cuda.backend import CudaBackend

_log = logging.getLogger("gpukit")
# CuPy picks other kernels for sums of fewer than 2,048 numbers.
_NODES = 2048


@cache
def start_warm_up(backend: CudaBackend) -> None:
    """Run each step on a few points, in threads of their own. With a full cache that is brief."""
    for work in (_sum_by_gene, _decompose, _cluster, _search, _embed):
        threading.Thread(target=_apart, args=(backend, work), name="gpukit-warm-up").start()


def _apart(backend: CudaBackend, work: Callable[[CudaBackend], object]) -> None:
    """The stream and the pool are its own, so it touches neither a step's work nor its budget."""
    try:
        with cp.cuda.Device(backend.device), cp.cuda.Stream(non_blocking=True) as stream:
            pool, own = cp.cuda.MemoryPool(), copy.copy(backend)
            own.pace = cp.cuda.Event(disable_timing=True)
            with cp.cuda.using_allocator(pool.malloc), progress.watched_by(lambda *_: None):
                work(own)
            stream.synchronize()
            pool.free_all_blocks()
    except Exception:  # A real fault is met again, and reported, by the step itself.
        _log.debug("The warm-up failed.", exc_info=True)


def _ring() -> Graph:
    nodes = np.arange(_NODES, dtype=np.int32)
    beside = np.sort(np.column_stack([np.roll(nodes, 1), np.roll(nodes, -1)])).ravel()
    arrays = 2 * np.arange(_NODES + 1, dtype=np.int64), beside, np.ones(len(beside), np.float32)
    return Graph(*map(cp.asarray, arrays))


def _points(dims: int) -> np.ndarray[tuple[int, ...], np.dtype[np.float32]]:
    return np.random.default_rng(0).random((_NODES, dims), np.float32)


def _sum_by_gene(_: CudaBackend) -> object:
    return kernel("by_gene.cu", "gene_totals", VALUE_BYTES=2, THREADS=GENE_THREADS)


def _decompose(backend: CudaBackend) -> object:
    kernel("by_cell.cu", "densify", VALUE_BYTES=2)
    padded = cp.zeros((256, 256))
    backend.add_gram(cp.asarray(_points(len(padded))), padded)
    gram, sums = padded[:-1, :-1], padded[-1, :-1]
    gram -= cp.outer(sums, sums / _NODES)
    return gram.trace(), backend.top_eigenpairs(gram, 50)


def _cluster(backend: CudaBackend) -> object:
    return backend.leiden(_ring(), 1.0, 1, 0)


def _search(backend: CudaBackend) -> object:
    return backend.connectivities(*backend.nearest(cp.asarray(_points(50)), 14, None), "umap")


def _embed(backend: CudaBackend) -> object:
    return backend.embed(_ring(), _points(2), UmapOptions(1, 1, 1, 1, 5, 1, 0, spectral=True))
