"""UMAP on the GPU."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import cupy as cp
import numpy as np

from gpukit.backends.cuda.launch import kernel, launch_flat
from gpukit.backends.cuda.shapes import ceil_div
from gpukit.backends.umap import JITTER, first_layout, run_epochs

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gpukit.backends.cuda.backend import CudaBackend
    from gpukit.backends.protocol import Array, Graph, UmapOptions

_FORCES = np.dtype([(name, "f4") for name in ("a", "b", "gamma", "step")])


def embed(backend: CudaBackend, graph: Graph, start: Array, options: UmapOptions) -> Array:
    """Return the layout."""
    diffuse, jitter, mark_due, run_epoch = (
        kernel("umap.cu", name, DIMS=start.shape[1])
        for name in ("diffuse", "jitter", "mark_due", "umap_epoch")
    )
    by_cell, n_edges = (graph.size, graph.offsets, graph.indices), len(graph.weights)
    smooth = partial(launch_flat, diffuse, *by_cell, graph.weights, graph.size)
    now = first_layout(cp, backend.asarray(start), options, smooth)
    seed = np.uint32(options.seed * 0x9E3779B1 % 2**32)
    launch_flat(jitter, now.size, now, np.int64(now.size), seed, JITTER)
    to_rate = np.float32(1 / float(graph.weights.max()))
    due = cp.empty(ceil_div(n_edges, 32), cp.uint32)

    def move(epoch: int, forces: NDArray[np.float32], before: Array, after: Array) -> None:
        marking = graph.weights, np.int64(n_edges), to_rate, epoch, due
        launch_flat(mark_due, 32 * ceil_div(n_edges, 128), *marking)
        schedule = epoch, np.array(tuple(forces), _FORCES), options.negatives, seed
        launch_flat(run_epoch, *by_cell, due, graph.size, *schedule, before, after)
        backend.keep_pace()

    return run_epochs(cp, now, options, move)
