"""UMAP on the GPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

import cupy as cp
import numpy as np

from gpukit import progress
from gpukit.backends.cuda.launch import kernel, launch_flat

if TYPE_CHECKING:
    from gpukit.backends.cuda.backend import CudaBackend
    from gpukit.backends.protocol import Array, Graph, UmapOptions

_FORCES = np.dtype([(name, "f4") for name in ("a", "b", "gamma", "step")])
_SIDE, _JITTER = 10, 3e-3
_ROUNDS, _DEGREE = 6, 16
# Modes of the graph with eigenvalues below this are damped.
_CUTOFF = 0.98
# In standard deviations: how far out the start may place a cell.
_REACH = 3


def embed(backend: CudaBackend, graph: Graph, start: Array, options: UmapOptions) -> Array:
    """Return the layout. With `options.spectral`, `start` is a first guess at the spectrum."""
    now = backend.asarray(start)
    if options.spectral:
        now = _smoothest_modes(graph, now)
    low, high = (cp.stack([extreme(column) for column in now.T]) for extreme in (cp.min, cp.max))
    now = (now - low) * (_SIDE / cp.maximum(high - low, 1e-30))
    seed, jitter = (
        np.uint32(options.seed * 0x9E3779B1 % 2**32),
        kernel("umap.cu", "jitter", DIMS=now.shape[1]),
    )
    launch_flat(jitter, now.size, now, np.int64(now.size), seed, np.float32(_JITTER))

    run_epoch = kernel("umap.cu", "umap_epoch", DIMS=now.shape[1])
    to_rate, spare = np.float32(1 / float(graph.weights.max())), cp.empty_like(now)
    with progress.track(options.epochs, "epochs") as advance:
        for epoch in range(options.epochs):
            step = options.alpha * (1 - epoch / options.epochs)
            forces = np.array((options.a, options.b, options.gamma, step), _FORCES)
            launch_flat(
                run_epoch,
                graph.size,
                *(graph.offsets, graph.indices, graph.weights, graph.size, to_rate, epoch, forces),
                *(options.negatives, seed, now, spare),
            )
            now, spare = spare, now
            backend.keep_pace()
            advance(1)
    return now


def _smoothest_modes(graph: Graph, modes: Array) -> Array:
    """Move towards the graph's leading eigenvectors, by Chebyshev-filtered subspace iteration.

    It stops early on purpose. In an atlas, dozens of eigenvalues are all but 1, and converged
    vectors would each single out one small cluster; these keep the arrangement that they began in.
    """
    diffuse = kernel("umap.cu", "diffuse", DIMS=modes.shape[1])
    half_width, middle = (_CUTOFF + 1) / 2, (_CUTOFF - 1) / 2
    for _ in range(_ROUNDS):
        modes, older = _whitened(modes), cp.zeros_like(modes)
        for order in range(_DEGREE):
            gain = (2 if order else 1) / half_width
            terms = map(np.float32, (gain, -gain * middle, -1))
            arrays = graph.offsets, graph.indices, graph.weights
            launch_flat(diffuse, graph.size, *arrays, graph.size, *terms, modes, older)
            modes, older = older, modes
    return cp.tanh(_whitened(modes) / _REACH)


def _whitened(modes: Array) -> Array:
    """Give the columns zero mean, unit variance and no correlation, each against those before."""
    rows = cp.ascontiguousarray(modes.T, cp.float64)
    for number in range(len(rows)):
        row = rows[number]
        row -= row.mean()
        if number:
            row -= (rows[:number] @ row / len(row)) @ rows[:number]
        row /= cp.maximum(cp.sqrt(row @ row / len(row)), 1e-30)
    return cp.ascontiguousarray(rows.T, cp.float32)
