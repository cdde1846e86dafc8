"""The nearest other rows of every row."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.backends.cuda.shapes import SearchShape
from gpukit.engine.budget import Footprint
from gpukit.errors import InputError
from gpukit.search.cost import choose_algorithm, search_bytes
from gpukit.search.points import prepare_points
from gpukit.search.recall import approximate_neighbors
from gpukit.steps import checks
from gpukit.steps.neighbors import MOST_NEIGHBORS
from gpukit.vectors.rows import Job

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gpukit.engine.pipeline import Counts
    from gpukit.vectors.rows import Rows

_log = logging.getLogger("gpukit")
_MOST_ROWS = 2**31 - 1


@dataclass
class NeighborSearch:
    """The arguments of `Vectors.neighbors`, checked."""

    rows: Rows
    k: int
    metric: str = "euclidean"
    algorithm: str = "auto"
    min_recall: float = 0.98
    random_state: int = 0

    def __post_init__(self) -> None:
        size = self.rows.shape[0]
        if not 2 <= size <= _MOST_ROWS:
            raise InputError(f"neighbors needs 2 to {_MOST_ROWS:,} rows, not {size:,}.")
        self.k = checks.whole("k", self.k, 1, min(size, MOST_NEIGHBORS) - 1)
        self.metric = checks.choice("metric", self.metric, ("euclidean", "cosine"))
        self.algorithm = checks.choice("algorithm", self.algorithm, ("auto", "exact", "ivf"))
        self.min_recall = checks.positive("min_recall", self.min_recall, 1)
        self.random_state = checks.seed(self.random_state)

    @property
    def job(self) -> Job:
        """What the search holds."""
        return Job("neighbors", self._footprint, computes=False, runs_on="queries")

    def run(self, counts: Counts) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Return distances and ids."""
        backend, (given, finite) = counts.backend, self._finite_rows(counts)
        points = prepare_points(backend, given, self.metric, self.rows.label)
        del given
        if self._algorithm(backend.name) == "exact":
            found, gaps = backend.nearest(points.coordinates, self.k, None)
        else:
            found, gaps, recall = approximate_neighbors(
                backend, points.coordinates, self.k, self.min_recall, self.random_state
            )
            _log.info("neighbors: the approximate search has a measured recall of %.3f", recall)
        shape = len(finite), self.k
        distances, ids = np.full(shape, np.nan, np.float32), np.full(shape, -1, np.int64)
        distances[finite] = backend.to_host(points.in_metric(gaps))
        ids[finite] = np.flatnonzero(finite)[backend.to_host(found)]
        return distances, ids

    def _finite_rows(self, counts: Counts) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Return the rows that have distances, and a mask of which they are."""
        rows, backend, filled = self.rows, counts.backend, 0
        given, finite = np.empty(rows.shape, rows.dtype), np.empty(rows.shape[0], bool)
        for start, tile in rows.tiles(counts):
            marks = finite[start : start + len(tile)]
            backend.to_host(backend.xp.isfinite(tile).all(axis=1), marks)
            copied = backend.to_host(tile, given[filled : filled + len(tile)])
            if (count := int(marks.sum())) < len(tile):
                copied[:count] = copied[marks]
            filled += count
        if filled <= self.k:
            raise InputError(
                f"Only {filled:,} rows of {rows.label} are free of NaN and infinity, "
                f"too few for k={self.k}."
            )
        return given[:filled], finite

    def _algorithm(self, backend: str) -> str:
        if self.min_recall == 1:
            return "exact"
        return choose_algorithm(self.algorithm, backend, *self.rows.shape)

    def _footprint(self, backend: str) -> Footprint:
        size, width = self.rows.shape
        shape = SearchShape(size, width + (self.metric == "cosine"), self.k)
        searching = search_bytes(backend, shape, self._algorithm(backend), converted=True)
        # The results, and the ids once more in each width while they are renumbered.
        host = max(self.rows.nbytes, 24 * size * self.k) + 16 * size
        return Footprint(0, host + searching) if backend == "cpu" else Footprint(searching, host)
