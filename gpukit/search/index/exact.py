"""Exact answers: of a few queries among all rows, and of many among their candidates."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from gpukit.search.index.space import comparable, paired_gaps

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import NDArray

    from gpukit.search.index.space import Space

#: Returns the source's rows of these numbers, which ascend.
Take: TypeAlias = "Callable[[NDArray[Any]], NDArray[Any]]"

#: The float64 values that are compared at a time.
VALUES_AT_ONCE = 2**20


class Shortlists:
    """The best rows so far for each query, by float64 products."""

    def __init__(self, queries: NDArray[Any], space: Space, count: int) -> None:
        self._space = space
        self._queries = self._moved(queries)
        self._scores = np.full((len(queries), count), -np.inf)
        self.ids = np.full((len(queries), count), -1, np.int64)

    def see(self, rows: NDArray[Any], ids: NDArray[Any]) -> None:
        """Consider some finite rows."""
        step, count = max(1, VALUES_AT_ONCE // len(self.ids)), self.ids.shape[1]
        for start in range(0, len(rows), step):
            scores = self._scores_of(self._moved(rows[start : start + step]))
            better = np.flatnonzero(scores.max(axis=1) > self._scores.min(axis=1))
            named = np.broadcast_to(ids[start : start + step], (len(better), scores.shape[1]))
            scores = np.concatenate([self._scores[better], scores[better]], axis=1)
            best = scores.argpartition(-count, axis=1)[:, -count:]
            self._scores[better] = np.take_along_axis(scores, best, 1)
            self.ids[better] = np.take_along_axis(np.hstack([self.ids[better], named]), best, 1)

    def _moved(self, rows: NDArray[Any]) -> NDArray[np.float64]:
        space, exact = self._space, comparable(rows, self._space.metric)
        return exact - space.centre if space.metric == "euclidean" else exact

    def _scores_of(self, rows: NDArray[Any]) -> NDArray[np.float64]:
        with np.errstate(all="ignore"):
            scores = self._queries @ rows.T
            if self._space.metric == "euclidean":
                scores -= np.einsum("ij,ij->i", rows, rows) / 2
            elif self._space.metric == "cosine":
                scores[np.ix_(~self._queries.any(axis=1), ~rows.any(axis=1))] = 1
        return np.asarray(np.fmax(scores, -np.inf, out=scores))


def rerank(
    queries: NDArray[Any], candidates: NDArray[np.int64], take: Take, metric: str, count: int
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return the gaps and ids of each query's best candidates. An id of -1 is none.

    The source is read once, in its own order, since a compressed one decodes whole chunks.
    """
    exact, wanted = comparable(queries, metric), candidates.ravel()
    gaps, by_row = np.full(len(wanted), np.nan), wanted.argsort()
    step = max(1, VALUES_AT_ONCE // queries.shape[1])
    for start in range(int((wanted < 0).sum()), len(wanted), step):
        pairs = by_row[start : start + step]
        rows, places = np.unique(wanted[pairs], return_inverse=True)
        found = comparable(take(rows), metric)[places]
        with np.errstate(over="ignore", invalid="ignore"):
            gaps[pairs] = paired_gaps(exact[pairs // candidates.shape[1]], found, metric)
    table = gaps.reshape(candidates.shape)
    best = np.lexsort((candidates, table))[:, :count]
    return np.take_along_axis(table, best, 1), np.take_along_axis(candidates, best, 1)
