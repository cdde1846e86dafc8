"""UMAP's connectivities on the GPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

import cupy as cp
import numpy as np

from gpukit.backends.cuda.launch import kernel, launch_flat

if TYPE_CHECKING:
    from gpukit.backends.protocol import Array


def fuzzy_graph(ids: Array, distances: Array) -> tuple[Array, Array, Array]:
    """Return the symmetric connectivities as the three arrays of CSR."""
    size, count = ids.shape
    directed = cp.empty_like(distances)
    launch_flat(
        kernel("fuzzy_graph.cu", "directed_weights"), size, distances, size, count, directed
    )

    place_edges = kernel("fuzzy_graph.cu", "place_edges")
    lists = ids, directed, np.int64(ids.size), count
    degrees = cp.zeros(size + 1, cp.int64)
    launch_flat(place_edges, ids.size, *lists, degrees[1:], None)
    offsets = degrees.cumsum()
    n_edges = int(offsets[-1])
    edges = cp.empty((n_edges, 3), cp.int32)
    launch_flat(place_edges, ids.size, *lists, offsets.copy(), edges)

    indices, weights = cp.empty(n_edges, cp.int32), cp.empty(n_edges, cp.float32)
    order_edges = kernel("fuzzy_graph.cu", "order_edges")
    launch_flat(order_edges, n_edges, edges, np.int64(n_edges), offsets, indices, weights)
    return weights, indices, offsets
