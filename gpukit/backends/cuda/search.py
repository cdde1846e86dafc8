"""Neighbor search: tensor-core candidates with a proof, and direct differences for the rest."""

from __future__ import annotations

import logging
import math
from typing import TYPE_CHECKING, Any

import cupy as cp
import numpy as np

from gpukit import progress
from gpukit.backends.cuda.launch import kernel, launch, launch_flat
from gpukit.backends.cuda.shapes import (
    MOST_DIRECT_DIMS,
    QUERIES_A_BLOCK,
    SearchShape,
    ceil_div,
    gap_rows,
)
from gpukit.device.packages import TURING

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import NDArray

    from gpukit.backends.cuda.backend import CudaBackend
    from gpukit.backends.protocol import Array, Portion

#: The struct of shortlist.cuh.
PROBES = np.dtype(
    [(name, "u8") for name in ("list_of_block", "n_probed", "probed", "starts")]
    + [("n_lists", "i4"), ("n_places", "i4")]
)
_log = logging.getLogger("gpukit")
_MOST_RERANKED = 1024
_LEAST_POINTS_A_PART = 4096


class Search:
    """Points in an order of places, padded with -1 to whole thread blocks, and their results."""

    def __init__(self, backend: CudaBackend, points: Array, count: int, order: Array) -> None:
        self._backend, self._points, self._order = backend, points, order
        self._shape = shape = SearchShape(len(points), points.shape[1], count)
        # Whole waves of thread blocks, as far as the shortlists allow.
        wave = 2 * backend.card.multiprocessors
        self._blocks = min(wave, shape.most_blocks, len(order) // QUERIES_A_BLOCK)
        self._lists = cp.empty((self._blocks * QUERIES_A_BLOCK, shape.list_length), cp.uint64)
        self.ids = cp.empty((shape.size, count), cp.int32)
        self.distances = cp.empty((shape.size, count), cp.float32)
        self.everywhere = np.array((0, 0, 0, 0, 1, len(order)), PROBES)

    def on_tensor_cores(self, probes: Any, blocks: Array) -> Array:
        """Search for some places; return a mask of those where the result is not proved.

        `blocks` numbers their thread blocks' worth of places, in the order in which to run them.
        """
        shape, points, order = self._shape, self._points, self._order
        if shape.dims <= MOST_DIRECT_DIMS or self._backend.card.capability < TURING:
            asked = cp.zeros(len(order) // QUERIES_A_BLOCK, cp.bool_)
            asked[blocks] = True
            return asked.repeat(QUERIES_A_BLOCK) & (order >= 0)
        centre = robust_centre(self._backend, points)
        largest, threads = cp.zeros(1, cp.float32), 32 * min(shape.size, 2**16)
        offsets = kernel("search_exact.cu", "largest_offset")
        launch_flat(offsets, threads, points, shape.size, shape.dims, centre, largest)
        exponent = math.frexp(float(largest[0]))[1]
        gain = np.float32(2.0 ** min(14 - exponent, 100))
        rounded = cp.empty((len(order), 16 * shape.groups), cp.uint32)
        base_scores, errors = cp.empty((2, len(order)), cp.float32)
        launch_flat(
            kernel("search_exact.cu", "round_points"),
            32 * len(order),
            *(points, order, shape.dims, centre, gain, shape.groups, rounded, base_scores, errors),
        )
        largest_norm = np.float64(math.sqrt(-2 * float(cp.where(order < 0, 0, base_scores).min())))

        constants = {"OCTETS": shape.octets, "KEPT": shape.kept, "PORTABLE": self._backend.portable}
        search = kernel("search_tensor.cu", "search_tensor", **constants)
        unproved = cp.zeros(len(order), cp.bool_)
        places = cp.arange(len(order), dtype=cp.int32).reshape(-1, QUERIES_A_BLOCK)[blocks].ravel()
        with progress.track(len(places)) as advance:
            for start in range(0, len(places), len(self._lists)):
                queries = places[start : start + len(self._lists)]
                grid = (len(queries) // QUERIES_A_BLOCK,)
                launch(
                    search,
                    grid,
                    QUERIES_A_BLOCK,
                    rounded,
                    base_scores,
                    probes,
                    queries,
                    self._lists,
                )
                self._rerank(queries, parts=1)
                launch_flat(
                    kernel("search_exact.cu", "prove"),
                    len(queries),
                    *(order, shape.dims, queries, len(queries), self._lists, shape.list_length),
                    *(shape.kept, shape.count, self.distances, base_scores, errors),
                    *(gain, largest_norm, unproved),
                )
                self._backend.keep_pace()
                advance(len(queries))
        return unproved

    def directly(self, wanted: Array, probes: Any) -> None:
        """Search for the places that a mask marks. Each 256 of them must have the same probes."""
        shape, places = self._shape, cp.flatnonzero(wanted).astype(cp.int32)
        _log.debug("searching directly for %d of %d points", len(places), shape.size)
        with progress.track(len(places)) as advance:
            for start in range(0, len(places), len(self._lists)):
                queries = places[start : start + len(self._lists)]
                blocks = ceil_div(len(queries), QUERIES_A_BLOCK)
                most = _MOST_RERANKED // shape.kept, shape.size // _LEAST_POINTS_A_PART
                parts = max(1, min(self._blocks // blocks, *most))
                launch(
                    kernel("search_direct.cu", "search_direct", KEPT=shape.kept),
                    (blocks, parts),
                    QUERIES_A_BLOCK,
                    *(
                        self._points,
                        self._order,
                        probes,
                        shape.dims,
                        queries,
                        len(queries),
                        self._lists,
                    ),
                )
                self._rerank(queries, parts)
                self._backend.keep_pace()
                advance(len(queries))

    def _rerank(self, queries: Array, parts: int) -> None:
        shape, warps = self._shape, 4
        lists_a_part = ceil_div(len(queries), QUERIES_A_BLOCK) * QUERIES_A_BLOCK
        launch(
            kernel("search_exact.cu", "rerank"),
            (ceil_div(len(queries), warps),),
            32 * warps,
            *(self._points, self._order, shape.dims, queries, len(queries), self._lists),
            *(shape.list_length, lists_a_part, parts, shape.kept, shape.count),
            *(self.ids, self.distances),
            shared=8 * warps * parts * shape.kept,
        )


def nearest(
    backend: CudaBackend, points: Array, count: int, rows: NDArray[Any] | None
) -> tuple[Array, Array]:
    """Return the exact neighbors of all points, or of some rows."""
    order = _places(len(points), count)
    search = Search(backend, points, count, order)
    if rows is None:
        blocks = cp.arange(len(order) // QUERIES_A_BLOCK)
        search.directly(search.on_tensor_cores(search.everywhere, blocks), search.everywhere)
        return search.ids, search.distances
    chosen, wanted = backend.asarray(rows), cp.zeros(len(points) + 1, cp.bool_)
    wanted[chosen + 1] = True
    search.directly(wanted[order + 1], search.everywhere)
    return search.ids[chosen], search.distances[chosen]


def nearest_portion(
    backend: CudaBackend, points: Array, count: int, portion: Portion
) -> tuple[NDArray[Any], Array, Array]:
    """Return the rows of a portion, and their exact neighbors."""
    order = _places(len(points), count)
    search = Search(backend, points, count, order)
    blocks = cp.arange(portion.number, len(order) // QUERIES_A_BLOCK, portion.of)
    search.directly(search.on_tensor_cores(search.everywhere, blocks), search.everywhere)
    rows = portion_rows(backend, order, portion)
    chosen = backend.asarray(rows)
    return rows, search.ids[chosen], search.distances[chosen]


def marked_neighbors(
    backend: CudaBackend,
    points: Array,
    first_marked: int,
    count: int,
    advance: Callable[[int], object],
) -> NDArray[Any]:
    """See `Backend`. A gap is the squared distance less the query's own square, halved."""
    size, step = len(points), gap_rows(len(points))
    others = cp.empty((points.shape[1] + 1, size), cp.float32)
    cp.square(points.T, out=others[:-1])
    others[-1] = others[:-1].sum(axis=0) / 2
    cp.negative(points.T, out=others[:-1])
    queries, gaps = cp.ones((step, len(others)), cp.float32), cp.empty((step, size), cp.float32)
    found, function = cp.empty(size, cp.int32), kernel("marked_neighbors.cu", "marked_neighbors")
    for start in range(0, size, step):
        rows = min(step, size - start)
        queries[:rows, :-1] = points[start : start + rows]
        cp.matmul(queries[:rows], others, out=gaps[:rows])
        launch(function, (rows,), 512, gaps, size, first_marked, count, found[start:])
        backend.keep_pace()
        advance(rows)
    return backend.to_host(found)


def portion_rows(backend: CudaBackend, order: Array, portion: Portion) -> NDArray[Any]:
    """Return the rows of a portion, ascending. Portions take thread blocks in turn."""
    places = backend.to_host(order).reshape(-1, QUERIES_A_BLOCK)[portion.number :: portion.of]
    return np.sort(places[places >= 0])


def _places(size: int, count: int) -> Array:
    order = cp.full(SearchShape(size, 0, count).padded_size, -1, cp.int32)
    order[:size] = scattered_order(size)
    return order


def robust_centre(backend: CudaBackend, points: Array) -> Array:
    """Return a point amid the others, which outliers do not move."""
    sample = backend.to_host(points[:: max(1, len(points) // 256)])
    return backend.asarray(np.median(sample, axis=0))


def scattered_order(size: int) -> Array:
    """Return a fixed shuffle. In sorted input every next point would beat the shortlist's bar."""
    stride = int(size * 0.6180339887) | 1
    while math.gcd(stride, size) > 1:
        stride += 1
    return (cp.arange(size, dtype=cp.int64) * stride % size).astype(cp.int32)
