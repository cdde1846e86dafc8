"""Searching filled lists."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit import progress
from gpukit.search.index.exact import VALUES_AT_ONCE, rerank

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gpukit.backends.cpu.lists import Lists
    from gpukit.search.index.exact import Take
    from gpukit.search.index.space import Space

# Queries times candidates that are re-ranked in one reading of the source.
_PAIRS_AT_ONCE = 2**21
# Bytes of codes that are scanned between two looks for an interrupt.
_SCANNED_AT_ONCE = 2**30


@dataclass(frozen=True)
class Effort:
    """How far a search goes."""

    #: Lists that are scanned.
    probes: int
    #: Rows that are measured exactly.
    candidates: int


@dataclass(frozen=True, eq=False)
class Searcher:
    """Lists, and the way back to the rows."""

    space: Space
    lists: Lists
    take: Take

    @property
    def size(self) -> int:
        """The rows in the lists."""
        return int(self.lists.sizes.sum())

    def search(
        self, queries: NDArray[Any], count: int, effort: Effort
    ) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """Return each query's gaps and ids, best first: NaN and -1 if it is not finite."""
        gaps = np.full((len(queries), count), np.nan)
        ids = np.full(gaps.shape, -1, np.int64)
        width = min(max(effort.candidates, count), self.size)
        step = max(1, _PAIRS_AT_ONCE // (width + queries.shape[1]))
        with progress.track(len(queries), "queries") as advance:
            for start in range(0, len(queries), step):
                batch = queries[start : start + step]
                finite = np.flatnonzero(np.isfinite(batch).all(axis=1))
                advance(len(batch) - len(finite))
                batch, found = batch[finite], np.empty((len(finite), width), np.int64)
                stride = self._stride(effort.probes)
                for at in range(0, len(batch), stride):
                    points = self.space.of_queries(batch[at : at + stride])
                    found[at : at + stride] = self._candidates(points, effort.probes, width, count)
                    advance(len(points))
                best = rerank(batch, found, self.take, self.space.metric, count)
                gaps[start + finite], ids[start + finite] = best
        return gaps, ids

    def _stride(self, probes: int) -> int:
        share = min(probes / len(self.lists.sizes), 1)
        return max(64, int(_SCANNED_AT_ONCE / (share * self.size * self.lists.code_bytes)))

    def _candidates(
        self, points: NDArray[Any], probes: int, width: int, least: int
    ) -> NDArray[np.int64]:
        """Go on to more lists for a query whose own hold fewer than `least` rows."""
        probes = min(probes, len(self.lists.sizes))
        found = self.lists.candidates(points, probes, width)
        if probes < len(self.lists.sizes) and (short := found[:, least - 1] < 0).any():
            found[short] = self._candidates(points[short], 2 * probes, width, least)
        return found


def search_bytes(queries: int, dims: int, count: int, candidates: int) -> int:
    """Return the most that a search holds on the host, its results included."""
    pairs = min(_PAIRS_AT_ONCE, queries * (max(candidates, count) + dims))
    return 20 * queries * count + 48 * pairs + 48 * min(VALUES_AT_ONCE, pairs * dims)
