"""Building lists: train on a sample, size the lists in one pass, and fill them in a second."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit import progress
from gpukit.backends.cpu import lists as host
from gpukit.errors import InputError, warn
from gpukit.search.index.exact import VALUES_AT_ONCE
from gpukit.search.index.searcher import Searcher, search_bytes
from gpukit.search.index.space import Space
from gpukit.search.index.tuning import MOST_CANDIDATES, TRIAL_QUERIES, Trial

if TYPE_CHECKING:
    from collections.abc import Iterator

    from numpy.typing import NDArray

    from gpukit.search.index.exact import Take
    from gpukit.search.index.searcher import Effort
    from gpukit.search.tall import Tall

KINDS = "ivfpq", "ivfflat"
MEASURED_AT = 10
# A list is cut at this many times the mean size, so that no probe costs much more than another.
_LONGEST_LIST = 4
_MOST_CODEBOOKS = 128


@dataclass(frozen=True)
class Recipe:
    """What to build."""

    kind: str
    metric: str
    min_recall: float
    seed: int
    #: The neighbors that recall is measured at.
    count: int = MEASURED_AT

    def codebooks(self, dims: int) -> int:
        """Return the bytes of a coded row: one for every two to four dimensions, up to 128."""
        return math.ceil(dims / max(2 if dims <= 64 else 4, math.ceil(dims / _MOST_CODEBOOKS)))

    def width(self, dims: int) -> int:
        """Return the dimensions, padded so that each codebook has equally many."""
        parts = self.codebooks(dims) if self.kind == "ivfpq" else 1
        return parts * math.ceil(dims / parts)

    def building_bytes(self, size: int, dims: int) -> int:
        """Return the most that `build` holds, the lists included."""
        code = self.codebooks(dims) if self.kind == "ivfpq" else 4 * dims
        training = 24 * _sample_size(size) * self.width(dims)
        trial = search_bytes(TRIAL_QUERIES, dims, self.count + 1, min(MOST_CANDIDATES, size))
        return max(training, size * max(code + 12, 24) + trial)


@dataclass(frozen=True)
class Built:
    """An index, and what it was measured to do."""

    searcher: Searcher
    effort: Effort
    recall: float


def build(rows: Tall, take: Take, recipe: Recipe, queries: NDArray[Any] | None = None) -> Built:
    """Index the finite ones of rows that pass on the host.

    Recall is measured with some of `queries` or, failing that, of the rows.
    """
    size, rng = rows.shape[0], np.random.default_rng(recipe.seed)
    space, centroids, codebooks = _train(_sample(rows, take, _sample_size(size), rng), size, recipe)
    if queries is None:
        asked = _sample(rows, take, TRIAL_QUERIES, rng)
    else:
        asked = queries[rng.choice(len(queries), min(len(queries), TRIAL_QUERIES), replace=False)]
    trial = Trial(asked, space, recipe.count, among_rows=queries is None)

    homes = np.full(size, -1, np.int32)
    for ids, finite in _finite_runs(rows):
        homes[ids] = host.nearest_centroids(space.of_rows(finite), centroids)
        trial.shortlists.see(finite, ids)
    centroid_of, sizes = _cut_into_lists(homes, len(centroids))
    lists = host.Lists(centroids[centroid_of], codebooks, sizes, by_product=space.by_product)
    for ids, finite in _finite_runs(rows):
        lists.add(space.of_rows(finite), ids, homes[ids])
    del homes

    searcher = Searcher(space, lists, take)
    effort, recall = trial.tune(searcher, take, recipe.min_recall)
    if recall < recipe.min_recall:
        remedy = " Try kind='ivfflat'." * (recipe.kind == "ivfpq")
        warn(f"The index of {rows.label} reaches a recall of only {recall:.3f}.{remedy}")
    return Built(searcher, effort, recall)


def _sample_size(size: int) -> int:
    return min(size, host.SAMPLES_A_CENTROID * max(host.list_count(size), host.CODEWORDS))


def _sample(rows: Tall, take: Take, count: int, rng: np.random.Generator) -> NDArray[Any]:
    """Return up to `count` finite rows."""
    size = rows.shape[0]
    drawn = take(np.sort(rng.choice(size, min(size, count), replace=False)))
    if (finite := np.isfinite(drawn).all(axis=1)).any():
        return drawn if finite.all() else drawn[finite]
    raise InputError(f"All {len(drawn):,} sampled rows of {rows.label} have NaN or infinity.")


def _train(
    sample: NDArray[Any], size: int, recipe: Recipe
) -> tuple[Space, NDArray[Any], NDArray[Any] | None]:
    dims = sample.shape[1]
    space, step = Space.fit(sample, recipe.metric, recipe.width(dims)), VALUES_AT_ONCE // dims + 1
    points = np.concatenate(
        [space.of_rows(sample[start : start + step]) for start in range(0, len(sample), step)]
    )
    centroids = host.kmeans(points, min(host.list_count(size), len(points)), recipe.seed)
    if recipe.kind == "ivfflat":
        return space, centroids, None
    points -= centroids[host.nearest_centroids(points, centroids)]
    codebooks = []
    with progress.track(recipe.codebooks(dims), "codebooks") as advance:
        for part in np.hsplit(points, recipe.codebooks(dims)):
            codebooks.append(host.kmeans(np.ascontiguousarray(part), host.CODEWORDS, recipe.seed))
            advance(1)
    return space, centroids, np.stack(codebooks)


def _finite_runs(rows: Tall) -> Iterator[tuple[NDArray[np.int64], NDArray[Any]]]:
    step = VALUES_AT_ONCE // rows.shape[1] + 1
    for first, tile in rows.tiles():
        for start in range(0, len(tile), step):
            run = tile[start : start + step]
            if len(finite := np.flatnonzero(np.isfinite(run).all(axis=1))):
                yield first + start + finite, run if len(finite) == len(run) else run[finite]


def _cut_into_lists(homes: NDArray[np.int32], centroids: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Turn each row's centroid into its list, in place. Return each list's centroid and size.

    Empty lists go. Copies all fall to one centroid however it is fitted, so overfull ones are cut.
    """
    members = np.bincount(homes + 1, minlength=centroids + 1)[1:]
    pieces = -(-members // (_LONGEST_LIST * -(-members.sum() // centroids)))
    first = (pieces.cumsum() - pieces).astype(np.int32)
    crowded = [(np.flatnonzero(homes == it), pieces[it]) for it in np.flatnonzero(pieces > 1)]
    homes[:] = np.append(first, np.int32(-1))[homes]
    for ids, count in crowded:
        homes[ids] += np.arange(len(ids)) * count // len(ids)
    return np.repeat(np.arange(centroids), pieces), np.bincount(homes + 1)[1:]
