"""Launchers of the kernels that read blocks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cupy as cp
import numpy as np

from gpukit.backends.cuda import shapes
from gpukit.backends.cuda.launch import block_kernel, block_struct, kernel, launch, launch_flat
from gpukit.backends.cuda.shapes import ceil_div
from gpukit.backends.protocol import GROUP_BITS, Reading
from gpukit.blocks import Layout

if TYPE_CHECKING:
    from gpukit.backends.cuda.launch import Card
    from gpukit.backends.protocol import Array, Columns, Fit, Grouping, Keys, NullModel
    from gpukit.blocks import Block

# A struct of entries.cuh.
_READING = np.dtype(
    [(name, "u8") for name in ("factors", "ceilings", "thresholds")]
    + [(name, "f8") for name in ("log_gain", "exp_gain")]
)
# And those of by_gene.cu.
_WEIGHTING = np.dtype([("reading", _READING), ("weights", "u8")])
_NULL_MODEL = np.dtype("u8, u8, f8, f8")
# With the kernel's own arrays, this stays within the 48 kB that every GPU grants.
_GENE_SUM_BYTES = 45 * 1024
_DENSE_WINDOW = 8192
_LEAST_ROWS_A_PART = 32
_MOST_ROWS_A_PART = 2**24 - 1


def _reading(reading: Reading) -> Any:
    arrays = reading.factors, reading.ceilings, reading.thresholds
    addresses = (0 if array is None else array.data.ptr for array in arrays)
    return np.array((*addresses, reading.log_gain, reading.exp_gain), _READING)


class CountKernels:
    """The part of the backend protocol that reads blocks."""

    card: Card

    def checksum(self, block: Block, out: Array) -> None:
        words = block.buffer.nbytes // 4
        grid = min(ceil_div(words, 4096), 8 * self.card.multiprocessors)
        launch(kernel("checksum.cu", "checksum"), (grid,), 256, block.buffer, words, out)

    def cell_sums(self, block: Block, flags: Array, out: Array) -> None:
        function = block_kernel("by_cell.cu", "cell_sums", block)
        launch_flat(
            function, 32 * block.span.rows, block_struct(block), flags, out, np.int64(out.shape[1])
        )

    def top_sums(self, block: Block, flags: Array, top: int, out: Array) -> None:
        function = block_kernel("by_cell.cu", "top_sums", block)
        launch_flat(function, 32 * block.span.rows, block_struct(block), flags, top, out)

    def gene_totals(self, block: Block, rows: Array, out: Array) -> None:
        bytes_a_gene = 8 if block.layout is Layout.PACKED else 24
        self._sum_by_gene("gene_totals", bytes_a_gene, block, rows, _reading(Reading()), out)

    def gene_moments(self, block: Block, rows: Array, reading: Reading, out: Array) -> None:
        self._sum_by_gene("gene_moments", 16, block, rows, _reading(reading), out)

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
        launch_flat(
            block_kernel("by_group.cu", "group_sums", block),
            32 * len(rows),
            *(block_struct(block), rows, len(rows), _reading(reading), *grouping),
            *(scales, power, out.shape[1], out),
        )

    def weighted_sums(
        self, block: Block, rows: Array, reading: Reading, weights: Array, out: Array
    ) -> None:
        how = np.array((_reading(reading).item(), weights.data.ptr), _WEIGHTING)
        self._sum_by_gene("weighted_sums", 16, block, rows, how, out)

    def residual_sums(self, block: Block, rows: Array, model: NullModel, out: Array) -> None:
        addresses = model.totals.data.ptr, model.fractions.data.ptr
        how = np.array((*addresses, model.dispersion, model.clip), _NULL_MODEL)
        self._sum_by_gene("residual_sums", 16, block, rows, how, out)

    def subtract_fit(self, tile: Array, rows: Array, fit: Fit) -> None:
        design = (fit.design, None) if fit.design.ndim == 1 else (None, fit.design)
        launch(
            kernel("regression.cu", "subtract_fit"),
            (len(rows),),
            256,
            *(np.uint64(tile.data.ptr), tile.strides[0] // 4, tile.shape[1], rows, *design),
            *(len(fit.coefficients), fit.coefficients, fit.scaling),
            *(np.float32(fit.low), np.float32(fit.high)),
        )

    def densify(
        self, block: Block, rows: Array, reading: Reading, columns: Columns, out: Array
    ) -> None:
        width = out.shape[1]
        window = min(width, _DENSE_WINDOW)
        launch(
            block_kernel("by_cell.cu", "densify", block),
            (len(rows), ceil_div(width, window)),
            128,
            *(block_struct(block), rows, _reading(reading)),
            *(columns.of_gene, columns.affine, columns.background, width, window, out),
            shared=4 * window,
        )

    def rank_keys(
        self, block: Block, rows: Array, reading: Reading, groups: Array, genes: range, out: Keys
    ) -> None:
        launch_flat(
            block_kernel("ranks.cu", "rank_keys", block, GROUP_BITS=GROUP_BITS),
            32 * len(rows),
            *(block_struct(block), rows, len(rows), _reading(reading), groups),
            *(genes.start, genes.stop, out.buffer, out.count),
        )

    def rank_sums(
        self, keys: Array, starts: Array, n_cells: int, n_groups: int
    ) -> tuple[Array, Array]:
        twice_ranks = cp.zeros((len(starts) - 1, n_groups), cp.int64)
        ties = cp.zeros((len(starts) - 1, 2), cp.uint64)
        launch_flat(
            kernel("ranks.cu", "rank_sums", VALUE_BYTES=2, GROUP_BITS=GROUP_BITS),
            len(keys),
            *(keys, np.int64(len(keys)), starts, np.int64(n_cells), n_groups, twice_ranks, ties),
        )
        return twice_ranks, ties[:, 0] * 2.0**32 + ties[:, 1]

    def _sum_by_gene(
        self, name: str, bytes_a_gene: int, block: Block, rows: Array, how: Any, out: Array
    ) -> None:
        n_vars, threads = out.shape[1], shapes.GENE_THREADS
        ranges = ceil_div(n_vars, _GENE_SUM_BYTES // bytes_a_gene)
        genes_a_range = ceil_div(n_vars, ranges)
        parts = min(
            1024 // threads * self.card.multiprocessors // ranges,
            len(rows) // _LEAST_ROWS_A_PART,
            shapes.PARTIAL_SUM_BYTES // out.nbytes,
        )
        parts = max(parts, ceil_div(len(rows), _MOST_ROWS_A_PART))
        partial = cp.empty((parts, out.size))
        launch(
            block_kernel("by_gene.cu", name, block, THREADS=threads),
            (ranges, parts),
            threads,
            *(block_struct(block), rows, len(rows), how, n_vars, genes_a_range, partial),
            shared=genes_a_range * bytes_a_gene,
        )
        add_parts = block_kernel("by_gene.cu", "add_shares", block, THREADS=threads)
        launch_flat(add_parts, out.size, partial, parts, np.int64(out.size), out)
