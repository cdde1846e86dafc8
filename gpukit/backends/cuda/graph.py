"""Connectivities on the GPU."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cupy as cp
import numpy as np

from gpukit.backends.cuda.launch import kernel, launch_flat
from gpukit.backends.protocol import Graph

if TYPE_CHECKING:
    from gpukit.backends.protocol import Array

# The kernel's `Union` for each method.
_UNIONS = {"umap": 0, "gauss": 1, "jaccard": 2}
# Rows are sorted by counting, which is quadratic in their length.
_LONGEST_COUNTED = 20_000


def _launch(name: str, threads: int, *args: Any) -> None:
    launch_flat(kernel("graph.cu", name), threads, *args)


def connectivities(ids: Array, distances: Array, method: str) -> Graph:
    """Return the symmetric graph of neighbor lists."""
    (size, count), pairs = ids.shape, np.int64(ids.size)
    directed = cp.empty_like(distances)
    if method == "umap":
        _launch("umap_weights", size, distances, size, count, directed)
    elif method == "gauss":
        _launch("gauss_weights", ids.size, ids, distances, pairs, count, directed)
    else:
        ids, by_distance = cp.empty_like(ids), ids
        _launch("sort_lists", ids.size, by_distance, pairs, count, ids)
        _launch("jaccard_weights", ids.size, ids, pairs, count, directed)

    lists, degrees = (ids, directed, pairs, count, _UNIONS[method]), cp.zeros(size + 1, cp.int64)
    _launch("place_edges", ids.size, *lists, degrees[1:], None)
    offsets = degrees.cumsum()
    n_edges = int(offsets[-1])
    edges = cp.empty((n_edges, 3), cp.int32)
    _launch("place_edges", ids.size, *lists, offsets.copy(), edges)
    del lists, directed, ids

    indices, weights = cp.empty(n_edges, cp.int32), cp.empty(n_edges, cp.float32)
    _launch(
        "order_edges",
        n_edges,
        edges,
        np.int64(n_edges),
        offsets,
        _LONGEST_COUNTED,
        indices,
        weights,
    )
    for hub in cp.flatnonzero(degrees[1:] > _LONGEST_COUNTED).tolist():
        row = slice(*offsets[hub : hub + 2].tolist())
        order = indices[row].argsort()
        indices[row], weights[row] = indices[row][order], weights[row][order]
    return Graph(offsets, indices, weights)


def is_symmetric(graph: Graph) -> bool:
    """Compare a graph with its transpose, by a checksum."""
    out = cp.zeros(1, cp.uint64)
    _launch("asymmetry", graph.size, graph.offsets, graph.indices, graph.weights, graph.size, out)
    return not int(out[0])
