"""Graphs on the host: connectivities, and igraph's Leiden."""

from __future__ import annotations

import random
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit import progress
from gpukit.backends.cpu.jit import kernel
from gpukit.backends.protocol import Graph
from gpukit.imports import import_large
from gpukit.threads import map_threads

if TYPE_CHECKING:
    from numpy.typing import NDArray

_CACHED_PAIRS = 2**16


def connectivities(ids: NDArray[Any], distances: NDArray[Any], method: str) -> Graph:
    """Return the symmetric graph of neighbor lists."""
    size, count = ids.shape
    if method == "umap":
        parts = np.array_split(distances, 1 + ids.size // _CACHED_PAIRS)
        weights = np.concatenate(map_threads(_umap_weights, parts))
    else:
        weights = _gauss(ids, distances) if method == "gauss" else _jaccard(ids)
    directed = Graph(np.arange(size + 1) * count, ids.flatten(), weights.ravel()).as_csr()
    directed.sort_indices()
    back = directed.T.tocsr()
    if method == "umap":
        matrix = directed + back - directed.multiply(back)
    else:
        matrix = directed.maximum(back) if method == "gauss" else (directed + back) / 2
    return Graph(matrix.indptr, matrix.indices, matrix.data.astype(np.float32, copy=False))


def _umap_weights(distances: NDArray[Any]) -> Any:
    """Find the bandwidth at which each cell's weights sum to log2(k), by bisection."""
    lists, k = np.ascontiguousarray(distances.T), distances.shape[1] + 1
    gaps = np.minimum(np.where(lists > 0, lists, np.inf).min(axis=0) - lists, 0)
    low, high, bandwidth = np.zeros((3, len(distances)), np.float32)
    bandwidth += 1
    with np.errstate(over="ignore", under="ignore"):
        for _ in range(64):
            excess = np.exp(gaps / bandwidth).sum(axis=0) - np.float32(np.log2(k))
            if not (unsettled := np.abs(excess) >= 1e-5).any():
                break
            low, high = np.where(excess > 0, (low, bandwidth), (bandwidth, high))
            np.copyto(bandwidth, np.where(high, (low + high) / 2, 2 * bandwidth), where=unsettled)
        return np.exp(gaps / np.maximum(bandwidth, 1e-3 * lists.sum(axis=0) / k)).T


def _gauss(ids: NDArray[Any], distances: NDArray[Any]) -> Any:
    squares = distances.astype(np.float64) ** 2
    widths = np.median(squares, axis=1)
    both = widths[:, None] + widths[ids]
    with np.errstate(invalid="ignore", divide="ignore"):
        weights = np.sqrt(2 * np.sqrt(widths[:, None] * widths[ids]) / both) * np.exp(
            -squares / both
        )
    # Among identical cells there is no width; they are fully connected.
    return np.where(both > 0, weights, squares == 0).astype(np.float32)


@kernel
def _jaccard(ids: Any) -> Any:
    size, count = ids.shape
    weights, listed_by = np.empty(ids.shape, np.float32), np.full(size, -1, np.int32)
    for cell in range(size):
        listed_by[ids[cell]] = cell
        for i in range(count):
            shared = 0
            for other in ids[ids[cell, i]]:
                shared += listed_by[other] == cell
            weights[cell, i] = shared / (2 * count - shared)
    return weights


def is_symmetric(graph: Graph) -> bool:
    """Compare a graph with its transpose."""
    matrix = graph.as_csr()
    return bool((matrix != matrix.T).nnz == 0)


def leiden(graph: Graph, resolution: float, iterations: int, seed: int) -> tuple[Any, float]:
    """Return each cell's cluster, and the modularity."""
    from scipy import sparse

    igraph = import_large("igraph")
    edges = sparse.triu(graph.as_csr().astype(np.float64), format="coo")
    edges.eliminate_zeros()
    edges.data[edges.row == edges.col] /= 2  # igraph counts a loop at both of its ends.
    network = igraph.Graph(
        graph.size, zip(memoryview(edges.row), memoryview(edges.col), strict=True)
    )
    options = {"weights": edges.data.tolist(), "resolution": resolution}
    labels, modularity, done = None, -np.inf, 0
    igraph.set_random_number_generator(random.Random(seed))
    try:
        with progress.track(max(iterations, 1), "rounds") as advance:
            while done != iterations:
                labels = network.community_leiden(
                    "modularity", n_iterations=1, initial_membership=labels, **options
                ).membership
                before, modularity, done = (
                    modularity,
                    network.modularity(labels, **options),
                    done + 1,
                )
                advance(int(iterations > 0))
                if iterations < 0 and modularity <= before:
                    break
    finally:
        igraph.set_random_number_generator(random)
    return np.array(labels), modularity
