"""Exact neighbors by scikit-learn, and connectivities by umap-learn."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit import progress

if TYPE_CHECKING:
    from numpy.typing import NDArray

# scikit-learn ranks by expanded squares, which can swap near ties; these few more are re-ranked.
_SPARE_CANDIDATES = 4
# Work between two looks for an interrupt, in pairs of points.
_PAIRS_AT_ONCE = 2**27
#: Coordinates of candidates that are held at once for re-ranking.
RERANKED_AT_ONCE = 2**22


def nearest(points: NDArray[Any], count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the ids and distances of each point's `count` nearest others."""
    from sklearn.neighbors import NearestNeighbors

    size, dims = points.shape
    centred = points - np.median(points[:: max(1, size // 1000)], axis=0).astype(np.float64)
    candidates = min(size, count + 1 + _SPARE_CANDIDATES)
    index = NearestNeighbors(n_neighbors=candidates).fit(centred)
    ids, distances = np.empty((size, count), np.int32), np.empty((size, count), np.float32)
    stride = max(1, min(max(_PAIRS_AT_ONCE // size, 256), RERANKED_AT_ONCE // (candidates * dims)))
    with progress.track(size) as advance:
        for start in range(0, size, stride):
            rows = slice(start, start + stride)
            found = index.kneighbors(centred[rows], return_distance=False)
            gaps = centred[found]
            gaps -= centred[rows, None]
            squares = np.einsum("ijk,ijk->ij", gaps, gaps)
            squares[found == np.arange(start, start + len(found))[:, None]] = np.inf
            order = np.lexsort((found, squares))[:, :count]
            ids[rows] = np.take_along_axis(found, order, axis=1)
            distances[rows] = np.sqrt(np.take_along_axis(squares, order, axis=1))
            advance(len(found))
    return ids, distances


def fuzzy_graph(ids: NDArray[Any], distances: NDArray[Any]) -> tuple[Any, Any, Any]:
    """Return UMAP's connectivities as the three arrays of CSR."""
    from umap.umap_ import fuzzy_simplicial_set

    size, count = ids.shape
    graph = fuzzy_simplicial_set(
        np.empty((size, 0)),
        count + 1,
        None,
        None,
        knn_indices=np.column_stack([np.arange(size, dtype=np.int32), ids]),
        knn_dists=np.column_stack([np.zeros(size, np.float32), distances]),
    )[0].tocsr()
    graph.sort_indices()
    return graph.data, graph.indices, graph.indptr
