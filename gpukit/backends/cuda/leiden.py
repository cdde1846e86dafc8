"""Leiden on the GPU: move nodes, refine the communities into connected parts, merge, repeat."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

import cupy as cp
import numpy as np

from gpukit import progress
from gpukit.backends.cuda.launch import kernel, launch_flat
from gpukit.backends.cuda.shapes import LEIDEN_BATCHES, ceil_div, leiden_sorted_edges
from gpukit.blocks import split_rows

if TYPE_CHECKING:
    from collections.abc import Callable

    from gpukit.backends.protocol import Array, Graph

_POINTERS = "offsets", "indices", "weights", "volumes", "table_starts", "table_labels", "table_sums"
_LEVEL = np.dtype(
    [*((name, "u8") for name in _POINTERS), ("scale", "f8"), ("penalty", "f8"), ("size", "i8")]
)
# Weights are scaled to this total, which float64 and int64 both hold exactly.
_TOTAL_WEIGHT = 2**50
_MOST_SWEEPS = 50
# Moving stops when fewer than one node in this many still moves.
_SETTLED = 20_000
_LEAST_JOIN_SWEEPS, _MOST_JOIN_SWEEPS = 2, 10


def _kernel(name: str) -> cp.RawKernel:
    return kernel("leiden.cu", name, BATCHES=LEIDEN_BATCHES)


def _sum_by(labels: Array, values: Array, size: int) -> Array:
    sums = cp.zeros(size, cp.uint64)
    cp.add.at(sums, labels, values.view(cp.uint64))
    return sums.view(cp.int64)


def _renumber(labels: Array, extent: int) -> tuple[Array, int]:
    used = cp.zeros(extent, cp.int32)
    used[labels] = 1
    numbers = used.cumsum(dtype=cp.int32)
    return numbers[labels] - 1, int(numbers[-1])


@dataclass
class _Level:
    """A graph whose nodes stand for connected groups of cells."""

    offsets: Array
    indices: Array
    weights: Array
    volumes: Array
    #: What turns the cells' float32 weights into integers; 0 where they are int64.
    scale: float
    penalty: float
    #: How many edges a merge sorts at a time.
    sorted_edges: int

    @property
    def size(self) -> int:
        return len(self.volumes)

    def communities_and_parts(
        self, communities: Array, salt: Callable[[], np.uint32]
    ) -> tuple[Array, Array, int]:
        """Improve the communities, and split them into parts; return both and the parts' count."""
        starts = cp.zeros(ceil_div(self.size, LEIDEN_BATCHES) + 1, cp.int64)
        launch_flat(_kernel("table_slots"), self.size, self.struct(), starts[1:])
        starts = starts.cumsum()
        slots = int(starts[-1])
        table = cp.full(slots, -1, cp.int32), cp.zeros(slots, cp.uint64)
        level, choices = self.struct(starts, *table), cp.full(self.size, -1, cp.int32)
        communities, n_communities = _renumber(
            self._move(level, communities, choices, salt), 2 * self.size
        )
        if n_communities == self.size:
            return communities, communities, self.size
        return communities, *_renumber(self._refine(level, communities, choices, salt), self.size)

    def merged(self, parts: Array, n_parts: int) -> _Level:
        """Return the graph between the parts."""
        extent, cursors = np.int64(n_parts), cp.zeros(n_parts + 1, cp.int64)
        list_edges = partial(
            launch_flat, _kernel("edges_between"), 32 * self.size, self.struct(), parts, extent
        )
        list_edges(0, n_parts - 1, cursors[1:], np.int64(0), None, None)
        cursors = cursors.cumsum()
        starts, degrees, filled = cursors.get(), cp.zeros(n_parts + 1, cp.int64), 0
        indices, sums = cp.empty(int(starts[-1]), cp.int32), cp.zeros(int(starts[-1]), cp.int64)
        for span in split_rows(starts, 0, n_parts, self.sorted_edges):
            if not span.entries:
                continue
            keys, weights = cp.empty((2, span.entries), cp.int64)
            list_edges(span.start, span.stop - 1, cursors, starts[span.start], keys, weights)
            in_order = keys, keys.argsort(), np.int64(span.entries)
            runs = cp.empty(span.entries, cp.int32)
            launch_flat(_kernel("mark_runs"), span.entries, *in_order, runs)
            runs, out = runs.cumsum(dtype=cp.int32), (degrees[1:], indices[filled:], sums[filled:])
            launch_flat(_kernel("sum_runs"), span.entries, *in_order, runs, weights, extent, *out)
            filled += int(runs[-1])
            del keys, weights, in_order, runs
        graph = degrees.cumsum(), indices[:filled], sums[:filled]
        volumes = _sum_by(parts, self.volumes, n_parts)
        return _Level(*graph, volumes, 0.0, self.penalty, self.sorted_edges)

    def modularity(self) -> float:
        """Return that of every node as a community. There must be no loops."""
        total, volumes = int(self.volumes.sum()), self.volumes.astype(cp.float64)
        return (total - int(self.weights.sum()) - self.penalty * float(volumes @ volumes)) / total

    def struct(self, *table: Array) -> Any:
        """Return the level as the kernels take it."""
        arrays = self.offsets, self.indices, self.weights, self.volumes, *table
        addresses = [array.data.ptr for array in arrays] + [0] * (3 - len(table))
        return np.array((*addresses, self.scale, self.penalty, self.size), _LEVEL)

    def _move(
        self, level: Any, communities: Array, choices: Array, salt: Callable[[], np.uint32]
    ) -> Array:
        communities, threads = communities.copy(), 32 * ceil_div(self.size, LEIDEN_BATCHES)
        totals, active = (
            _sum_by(communities, self.volumes, 2 * self.size),
            cp.ones(self.size, cp.uint8),
        )
        for _ in range(_MOST_SWEEPS):
            moves, shared = cp.zeros(1, cp.int32), (salt(), communities, totals, active, choices)
            for batch in range(LEIDEN_BATCHES):
                launch_flat(_kernel("choose_moves"), threads, level, batch, *shared)
                launch_flat(_kernel("apply_moves"), threads, level, batch, *shared, moves)
            if int(moves[0]) <= self.size // _SETTLED:
                break
        return communities

    def _refine(
        self, level: Any, communities: Array, choices: Array, salt: Callable[[], np.uint32]
    ) -> Array:
        parts, alone = cp.arange(self.size, dtype=cp.int32), cp.ones(self.size, cp.uint8)
        shared, threads = (
            (parts, self.volumes.copy(), alone, choices),
            32 * ceil_div(self.size, LEIDEN_BATCHES),
        )
        for sweep in range(_MOST_JOIN_SWEEPS):
            # CuPy ships `min` compiled, where `all` would take it seconds.
            if sweep >= _LEAST_JOIN_SWEEPS and not int(alone.min()):
                break
            order = salt()
            for batch in range(LEIDEN_BATCHES):
                launch_flat(
                    _kernel("choose_joins"), threads, level, batch, order, communities, *shared
                )
                launch_flat(_kernel("apply_joins"), self.size, level, *shared)
        return parts


def leiden(graph: Graph, resolution: float, iterations: int, seed: int) -> tuple[Array, float]:
    """Return each cell's cluster, and the modularity."""
    rng = np.random.default_rng(seed)
    # CuPy ships the plain sum compiled, where one with `dtype=` would take it seconds.
    scale = _TOTAL_WEIGHT / float(graph.weights.astype(cp.float64).sum())
    volumes, most = cp.empty(graph.size, cp.int64), leiden_sorted_edges(len(graph.indices))
    cells = _Level(graph.offsets, graph.indices, graph.weights, volumes, scale, 0.0, most)
    launch_flat(_kernel("sum_weights"), 32 * cells.size, cells.struct(), volumes)
    cells.penalty = resolution / int(volumes.sum())
    labels, best = cp.arange(graph.size, dtype=cp.int32), -np.inf

    def salt() -> np.uint32:
        advance(0)
        return rng.integers(2**32, dtype=np.uint32)

    with progress.track(max(iterations, 1), "rounds") as advance:
        for _ in range(iterations) if iterations > 0 else count():
            found, modularity = _iterate(cells, labels, salt)
            if modularity > best:
                labels, best = found, modularity
            elif iterations < 0:
                break
            advance(int(iterations > 0))
    return labels, best


def _iterate(
    level: _Level, communities: Array, salt: Callable[[], np.uint32]
) -> tuple[Array, float]:
    """Merge until nothing joins. The last nodes are the clusters, so each is connected."""
    of_cell = cp.arange(level.size, dtype=cp.int32)
    while True:
        communities, parts, n_parts = level.communities_and_parts(communities, salt)
        finished = n_parts == level.size
        level, of_cell = level.merged(parts, n_parts), parts[of_cell]
        if finished:
            return of_cell, level.modularity()
        of_part = cp.empty(n_parts, cp.int32)
        of_part[parts] = communities
        communities = of_part
