"""The backend protocol on the host: each block's rows are shared among threads."""

from __future__ import annotations

from contextlib import contextmanager
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit import bitpacking
from gpukit.backends.cpu import eigen, gram, graph, harmony, kernels, search, umap
from gpukit.backends.cpu.packing import checksum_words
from gpukit.backends.protocol import Usage
from gpukit.bitpacking import RUN, Runs
from gpukit.threads import map_threads, thread_count

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from numpy.typing import NDArray

    from gpukit.backends.harmony import HarmonyKernels
    from gpukit.backends.protocol import (
        Array,
        Columns,
        Fit,
        Grouping,
        Keys,
        ListSearch,
        NullModel,
        Reading,
    )
    from gpukit.backends.trajectories import TrajectoryKernels
    from gpukit.blocks import Block

# Less work than this is done sooner than a thread wakes.
_LEAST_THREAD_ENTRIES = 200_000
_MOST_SUMS_A_THREAD = 2**17
_CACHED_VALUES = 2**17
_NOTHING = np.empty(0)


class CpuBackend:
    """See `Backend` for what each method does."""

    name = "cpu"
    xp: Any = np
    nearest = staticmethod(search.nearest)
    nearest_portion = staticmethod(search.nearest_portion)
    top_eigenpairs = staticmethod(eigen.top_eigenpairs)
    marked_neighbors = staticmethod(search.marked_neighbors)
    connectivities = staticmethod(graph.connectivities)
    harmony: HarmonyKernels = harmony
    is_symmetric = staticmethod(graph.is_symmetric)
    leiden = staticmethod(graph.leiden)
    embed = staticmethod(umap.embed)
    add_gram = staticmethod(gram.add_gram)

    @contextmanager
    def session(self, device_budget: int) -> Iterator[Usage]:
        yield Usage()

    def asarray(self, array: NDArray[Any]) -> Array:
        return np.ascontiguousarray(array)

    def to_host(self, array: Array, out: NDArray[Any] | None = None) -> NDArray[Any]:
        if out is None:
            return np.asarray(array)
        out[...] = array
        return out

    def keep_pace(self) -> None:
        """Nothing is ever queued here."""

    def checksum(self, block: Block, out: Array) -> None:
        words = block.buffer.view(np.uint32)
        parts = _parts(len(words), len(words))
        sums = map_threads(lambda part: checksum_words(words[part], part.start), parts)
        out += np.array(sums, np.uint64).sum()

    def kept_entries(
        self, block: Block, rows: Array, of_gene: Array, starts: Array, out: tuple[Array, Array]
    ) -> None:
        _each_part(
            block, rows, lambda *args, part: kernels.extract(*args, of_gene, starts[part], *out)
        )

    def pack_runs(self, values: Array, *, differences: bool) -> Runs:
        def pack(runs: slice) -> Runs:
            part = values[runs.start * RUN : runs.stop * RUN]
            return bitpacking.pack(part, differences=differences)

        parts = map_threads(pack, _parts(-(-len(values) // RUN), len(values)))
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum([0, *(len(it.words) for it in parts)], dtype=np.int32)
        words, numbers = np.empty(starts[-1], np.uint32), range(len(parts))
        map_threads(lambda n: np.copyto(words[starts[n] : starts[n + 1]], parts[n].words), numbers)
        bounds = np.concatenate([starts[:1], *(parts[n].bounds[1:] + starts[n] for n in numbers)])
        return Runs(words, bounds, np.concatenate([it.firsts for it in parts]))

    def cell_sums(self, block: Block, flags: Array, out: Array) -> None:
        sums = np.empty((len(out), block.span.rows))
        _each_part(block, None, lambda *args, part: kernels.cell_sums(*args, flags, sums))
        out[:, block.span.start : block.span.stop] = sums

    def top_sums(self, block: Block, flags: Array, top: int, out: Array) -> None:
        sums = out[block.span.start : block.span.stop]
        _each_part(block, None, lambda *args, part: kernels.top_sums(*args, flags, top, sums))

    def gene_totals(self, block: Block, rows: Array, out: Array) -> None:
        _add_by_gene(block, rows, kernels.gene_totals, out)

    def gene_moments(self, block: Block, rows: Array, reading: Reading, out: Array) -> None:
        _add_by_gene(block, rows, kernels.gene_moments, out, _local(reading, block))

    def group_sums(
        self,
        block: Block,
        rows: Array,
        reading: Reading,
        grouping: Grouping,
        power: int,
        scales: Array,
        out: Array,
    ) -> None:
        """Each thread gets sums of its own if they are few, and otherwise groups of its own."""
        span, views = block.span, block.host_views()
        labels, local = grouping.labels[span.start : span.stop], rows - np.int32(span.start)
        tables = labels, _local(reading, block), grouping.of_gene, power, scales
        count = len(_parts(len(rows), span.entries * len(rows) // span.rows))
        is_small = out.size <= _MOST_SUMS_A_THREAD
        sums = [np.zeros_like(out) if is_small else out for _ in range(count)]
        turns = (np.arange(len(local)) if is_small else labels[local]) % count
        map_threads(
            lambda at: kernels.group_sums(*views, local[turns == at], *tables, sums[at]),
            range(count),
        )
        for own in sums if is_small else ():
            out += own

    def weighted_sums(
        self, block: Block, rows: Array, reading: Reading, weights: Array, out: Array
    ) -> None:
        own = weights[block.span.start : block.span.stop]
        _add_by_gene(block, rows, kernels.weighted_sums, out, _local(reading, block), own)

    def residual_sums(self, block: Block, rows: Array, model: NullModel, out: Array) -> None:
        own = model.totals[block.span.start : block.span.stop]
        _add_by_gene(block, rows, kernels.residual_sums, out, own, *model[1:])

    def subtract_fit(self, tile: Array, rows: Array, fit: Fit) -> None:
        def subtract(part: slice) -> None:
            design, values = fit.design[rows[part]], tile[part]
            fitted = fit.coefficients[design] if design.ndim == 1 else design @ fit.coefficients
            values -= fitted
            values -= fit.scaling[0]
            values *= fit.scaling[1]
            np.clip(values, fit.low, fit.high, out=values)

        # Small parts stay in the cache from one operation to the next.
        step = max(1, _CACHED_VALUES // tile.shape[1])
        map_threads(subtract, [slice(at, at + step) for at in range(0, len(tile), step)])

    def densify(
        self, block: Block, rows: Array, reading: Reading, columns: Columns, out: Array
    ) -> None:
        tables = _local(reading, block), (columns.of_gene, columns.affine, columns.background)
        _each_part(block, rows, lambda *args, part: kernels.densify(*args, *tables, out[part]))

    def rank_keys(
        self, block: Block, rows: Array, reading: Reading, groups: Array, genes: range, out: Keys
    ) -> None:
        span, free = block.span, out.buffer[int(out.count[0]) :]
        by_row = _local(reading, block)[0], groups[span.start : span.stop]
        local = rows - np.int32(span.start)
        out.count[0] += kernels.rank_keys(
            *block.host_views(), local, *by_row, (genes.start, genes.stop), free
        )

    def rank_sums(
        self, keys: Array, starts: Array, n_cells: int, n_groups: int
    ) -> tuple[Array, Array]:
        twice_ranks, ties = (
            np.zeros((len(starts) - 1, n_groups), np.int64),
            np.zeros(len(starts) - 1),
        )
        kernels.rank_sums(keys, starts, n_cells, twice_ranks, ties)
        return twice_ranks, ties

    def list_search(self, points: Array, count: int, seed: int) -> ListSearch:
        return search.CpuListSearch(points, count, seed)

    def trajectories(self) -> TrajectoryKernels:
        from gpukit.backends.cpu import trajectories

        return trajectories


def _parts(size: int, entries: int) -> list[slice]:
    count = max(1, min(thread_count(), size, entries // _LEAST_THREAD_ENTRIES))
    return [slice(*ends) for ends in pairwise(size * i // count for i in range(count + 1))]


def _each_part(block: Block, rows: Array | None, work: Callable[..., Any]) -> list[Any]:
    """Call `work(offsets, entries, rows, part=)` on some of the rows in each thread."""
    span, (offsets, entries) = block.span, block.host_views()
    local = np.arange(span.rows, dtype=np.int32) if rows is None else rows - np.int32(span.start)
    parts = _parts(len(local), span.entries * len(local) // span.rows)
    return map_threads(lambda part: work(offsets, entries, local[part], part=part), parts)


def _add_by_gene(
    block: Block, rows: Array, kernel: Callable[..., None], out: Array, *extra: Any
) -> None:
    def work(*args: Any, part: slice) -> NDArray[np.float64]:
        sums = np.zeros(out.shape[::-1])
        kernel(*args, *extra, sums)
        return sums

    for sums in _each_part(block, rows, work):
        out += sums.T


def _local(reading: Reading, block: Block) -> tuple[Any, ...]:
    """Flatten a reading for Numba, with the arrays over rows cut to the block."""
    rows = slice(block.span.start, block.span.stop)
    return (
        _NOTHING if reading.factors is None else reading.factors[rows],
        float(reading.log_gain),
        float(reading.exp_gain),
        _NOTHING if reading.ceilings is None else reading.ceilings,
        _NOTHING if reading.thresholds is None else reading.thresholds[rows],
    )
