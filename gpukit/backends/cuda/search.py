"""Exact neighbors: tensor-core candidates with a proof, and direct differences for the rest."""

from __future__ import annotations

import logging
import math
from typing import TYPE_CHECKING

import cupy as cp
import numpy as np

from gpukit import progress
from gpukit.backends.cuda.launch import kernel, launch, launch_flat
from gpukit.backends.cuda.shapes import MOST_DIRECT_DIMS, QUERIES_A_BLOCK, SearchShape, ceil_div

if TYPE_CHECKING:
    from collections.abc import Callable

    from gpukit.backends.cuda.backend import CudaBackend
    from gpukit.backends.protocol import Array

_log = logging.getLogger("gpukit")
_MOST_RERANKED = 1024
_LEAST_POINTS_A_SHARE = 4096
_largest_gap = cp.ReductionKernel(
    "T x, T centre", "T gap", "abs(x - centre)", "max(a, b)", "gap = a", "0", "largest_gap"
)


class ExactSearch:
    """One search of points among themselves."""

    def __init__(self, backend: CudaBackend, points: Array, count: int) -> None:
        self._backend, self._points = backend, points
        self._shape = shape = SearchShape(len(points), points.shape[1], count)
        self._order = _scattered_order(shape.size)
        # Whole waves of thread blocks, as far as the shortlists allow.
        wave = 2 * backend.card.multiprocessors
        self._blocks = min(wave, shape.most_blocks, shape.padded_size // QUERIES_A_BLOCK)
        self._lists = cp.empty((self._blocks * QUERIES_A_BLOCK, shape.list_length), cp.uint64)
        self._ids = cp.empty((shape.size, count), cp.int32)
        self._distances = cp.empty((shape.size, count), cp.float32)

    def run(self) -> tuple[Array, Array]:
        """Return the ids and distances."""
        shape = self._shape
        left = cp.arange(shape.size, dtype=cp.int32)
        if shape.dims > MOST_DIRECT_DIMS:
            with progress.track(shape.size) as advance:
                left = left[self._search_rounded(left, advance)]
            _log.debug("%d of %d queries were not proved on tensor cores", len(left), shape.size)
        with progress.track(len(left)) as advance:
            for start in range(0, len(left), len(self._lists)):
                queries = left[start : start + len(self._lists)]
                self._search_directly(queries)
                self._backend.keep_pace()
                advance(len(queries))
        return self._ids, self._distances

    def _search_rounded(self, places: Array, advance: Callable[[int], object]) -> Array:
        """Search every query on tensor cores; return a mask of those that were not proved."""
        shape, points = self._shape, self._points
        sample = self._backend.to_host(points[:: max(1, shape.size // 256)])
        centre = self._backend.asarray(np.median(sample, axis=0))
        exponent = math.frexp(float(_largest_gap(points, centre)))[1]
        gain = np.float32(2.0 ** min(14 - exponent, 100))
        rounded = cp.empty((shape.padded_size, 16 * shape.groups), cp.uint32)
        base_scores, errors = cp.empty((2, shape.padded_size), cp.float32)
        launch_flat(
            kernel("search_exact.cu", "round_points"),
            32 * shape.padded_size,
            *(points, self._order, shape.size, shape.dims, centre, gain, shape.groups),
            *(rounded, base_scores, errors),
        )
        largest_norm = np.float64(math.sqrt(-2 * float(base_scores[: shape.size].min())))

        constants = shape.tensor_constants(portable=self._backend.portable)
        search = kernel("search_tensor.cu", "search_tensor", **constants)
        unproved = cp.empty(shape.size, cp.bool_)
        for start in range(0, shape.size, len(self._lists)):
            queries = places[start : start + len(self._lists)]
            launch(
                search,
                (ceil_div(len(queries), QUERIES_A_BLOCK),),
                32 * constants["WARPS"],
                *(rounded, base_scores, shape.padded_size // 64, start, self._lists),
            )
            self._rerank(queries, shares=1)
            launch_flat(
                kernel("search_exact.cu", "prove"),
                len(queries),
                *(self._order, shape.dims, start, len(queries), self._lists, shape.list_length),
                *(shape.kept, shape.count, self._distances, base_scores, errors),
                *(gain, largest_norm, unproved),
            )
            self._backend.keep_pace()
            advance(len(queries))
        return unproved

    def _search_directly(self, queries: Array) -> None:
        shape, blocks = self._shape, ceil_div(len(queries), QUERIES_A_BLOCK)
        most = _MOST_RERANKED // shape.kept, shape.size // _LEAST_POINTS_A_SHARE
        shares = max(1, min(self._blocks // blocks, *most))
        launch(
            kernel("search_direct.cu", "search_direct", KEPT=shape.kept),
            (blocks, shares),
            QUERIES_A_BLOCK,
            *(self._points, self._order, shape.size, shape.dims),
            *(queries, len(queries), self._lists),
        )
        self._rerank(queries, shares)

    def _rerank(self, queries: Array, shares: int) -> None:
        shape, warps = self._shape, 4
        lists_a_share = ceil_div(len(queries), QUERIES_A_BLOCK) * QUERIES_A_BLOCK
        launch(
            kernel("search_exact.cu", "rerank"),
            (ceil_div(len(queries), warps),),
            32 * warps,
            *(self._points, self._order, shape.dims, queries, len(queries), self._lists),
            *(shape.list_length, lists_a_share, shares, shape.kept, shape.count),
            *(self._ids, self._distances),
            shared=8 * warps * shares * shape.kept,
        )


def _scattered_order(size: int) -> Array:
    """Return a fixed shuffle. In sorted input every next point would beat the shortlist's bar."""
    stride = int(size * 0.6180339887) | 1
    while math.gcd(stride, size) > 1:
        stride += 1
    return (cp.arange(size, dtype=cp.int64) * stride % size).astype(cp.int32)
