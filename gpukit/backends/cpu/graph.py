"""Graphs on the host: connectivities, igraph's Leiden and umap-learn's layout."""

from __future__ import annotations

import random
import threading
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit import progress
from gpukit.backends.cpu.jit import kernel
from gpukit.backends.protocol import Graph

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from numpy.typing import NDArray

    from gpukit.backends.protocol import UmapOptions

_MOST_LANCZOS_VECTORS = 64


def connectivities(ids: NDArray[Any], distances: NDArray[Any], method: str) -> Graph:
    """Return the symmetric graph of neighbor lists."""
    size, count = ids.shape
    if method == "umap":
        matrix = _fuzzy_union(ids, distances)
    else:
        weights = _gauss(ids, distances) if method == "gauss" else _jaccard(ids)
        directed = Graph(np.arange(size + 1) * count, ids.flatten(), weights.ravel()).as_csr()
        matrix = directed.maximum(directed.T) if method == "gauss" else (directed + directed.T) / 2
    matrix.sort_indices()
    return Graph(matrix.indptr, matrix.indices, matrix.data.astype(np.float32, copy=False))


def _fuzzy_union(ids: NDArray[Any], distances: NDArray[Any]) -> Any:
    from umap.umap_ import fuzzy_simplicial_set

    size, count = ids.shape
    return fuzzy_simplicial_set(
        *(np.empty((size, 0)), count + 1, None, None),
        knn_indices=np.column_stack([np.arange(size, dtype=np.int32), ids]),
        knn_dists=np.column_stack([np.zeros(size, np.float32), distances]),
    )[0].tocsr()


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
    import igraph
    from scipy import sparse

    edges = sparse.triu(graph.as_csr().astype(np.float64), format="coo")
    edges.eliminate_zeros()
    edges.data[edges.row == edges.col] /= 2  # igraph counts a loop at both of its ends.
    network = igraph.Graph(graph.size, np.column_stack([edges.row, edges.col]))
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


def embed(graph: Graph, start: NDArray[Any], options: UmapOptions) -> NDArray[np.float32]:
    """Return the layout. With `options.spectral`, `start` only places separate parts."""
    from umap.umap_ import simplicial_set_embedding

    with _counting_epochs(options.epochs), _few_lanczos_vectors():
        embedding, _ = simplicial_set_embedding(
            data=start,
            graph=graph.as_csr().tocoo(copy=True),
            n_components=start.shape[1],
            initial_alpha=options.alpha,
            a=options.a,
            b=options.b,
            gamma=options.gamma,
            negative_sample_rate=options.negatives,
            n_epochs=options.epochs,
            init="spectral" if options.spectral else start,
            random_state=np.random.RandomState(options.seed),
            metric="euclidean",
            metric_kwds={},
            densmap=False,
            densmap_kwds={},
            output_dens=False,
        )
    return np.asarray(embedding, np.float32)


@contextmanager
def _few_lanczos_vectors() -> Iterator[None]:
    """Bound umap-learn's spectral start, whose sqrt(cells) vectors take 8 GB at a million cells.

    With fewer, ARPACK restarts more often, and finds the same eigenvectors to the same tolerance.
    """
    from unittest.mock import patch

    from scipy.sparse import linalg

    eigsh, thread = linalg.eigsh, threading.get_ident()

    def bounded(matrix: Any, k: int = 6, *others: Any, **options: Any) -> Any:
        if options.get("ncv") and threading.get_ident() == thread:
            options["ncv"] = min(options["ncv"], max(_MOST_LANCZOS_VECTORS, 2 * k + 1))
        return eigsh(matrix, k, *others, **options)

    with patch.object(linalg, "eigsh", bounded):
        yield


@contextmanager
def _counting_epochs(epochs: int) -> Iterator[None]:
    """Stand in for umap-learn's progress bar, the only place where it can be watched or stopped."""
    from unittest.mock import patch

    from umap import layouts

    def counted(steps: Iterable[int], **_: Any) -> Iterator[int]:
        for step in steps:
            yield step
            advance(1)

    with progress.track(epochs, "epochs") as advance, patch.object(layouts, "tqdm", counted):
        yield
