"""Launchers of the kernels that pack and unpack runs. See `DeviceCodec` for what each does."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cupy as cp
import numpy as np

from gpukit.backends.cuda import transfer
from gpukit.backends.cuda.launch import block_kernel, block_struct, kernel, launch_flat
from gpukit.backends.cuda.shapes import ceil_div
from gpukit.backends.protocol import Decoded
from gpukit.bitpacking import PAGE_WORDS, RUN, Runs
from gpukit.blocks import BitPackedBlock, Block, ValueRange

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpukit.backends.protocol import Array, UploadedEntries

_FILE = "bitpacking.cu"
# Its structs.
_RUNS, _FIELD = np.dtype("u8, u8, u8, u8"), np.dtype("u8, i4, u4, u4, i4")
_REPORT_WORDS = 5


def _for_each_run(function: Any, count: int, *args: Any) -> None:
    launch_flat(function, 32 * ceil_div(count, RUN), *args)


def _kernel(name: str) -> Any:
    return kernel(_FILE, name, VALUE_BYTES=2)


def _runs(runs: Runs | Array) -> Any:
    if not isinstance(runs, Runs):
        return np.array((runs.data.ptr, 0, 0, 0), _RUNS)
    arrays: tuple[Array, ...] = runs
    return np.array((*(it.data.ptr if it.size else 0 for it in arrays), len(runs.words)), _RUNS)


def _float_bytes(values: Runs | Array) -> int:
    return 0 if isinstance(values, Runs) or values.dtype.kind == "u" else int(values.itemsize)


def decode(
    uploaded: Array, entries: Sequence[UploadedEntries], n_vars: int, block: Block
) -> Decoded:
    n_pages = uploaded.nbytes // (4 * PAGE_WORDS)
    report, header = cp.zeros(_REPORT_WORDS + n_pages, cp.uint64), block.span.header_bytes
    sums = report[_REPORT_WORDS:]
    launch_flat(_kernel("page_checksums"), 32 * n_pages, uploaded, n_pages, PAGE_WORDS, sums)
    address = block.buffer.data.ptr + header
    for genes, values, skip, count in entries:
        _for_each_run(
            block_kernel(_FILE, "decode", block),
            skip + count,
            *(_runs(genes), _runs(values), _float_bytes(values), skip, count),
            *(n_vars, np.uint64(address), report),
        )
        address += count * block.layout.dtype.itemsize
    inspect = block_kernel(_FILE, "inspect_rows", block)
    launch_flat(inspect, 32 * block.span.rows, block_struct(block), header // 4, report)
    found = transfer.download(report)
    unsound, too_narrow, fractional, _, checksum = found[:_REPORT_WORDS].tolist()
    seen = ValueRange(0.0, float(found.view(np.float64)[3]), bool(fractional))
    return Decoded(found[_REPORT_WORDS:], bool(unsound), bool(too_narrow), checksum, seen)


def _measure(words: Array, shift: int, mask: int, differences: bool) -> tuple[Any, Array]:
    """Return a field of the words, and the bounds of its runs."""
    field = np.array((words.data.ptr, len(words), shift, mask, differences), _FIELD)
    lengths = cp.empty(ceil_div(len(words), RUN) + 1, cp.int32)
    _for_each_run(_kernel("run_lengths"), len(words), field, lengths)
    return field, cp.cumsum(lengths, dtype=cp.int32)


def pack_runs(values: Array, *, differences: bool) -> Runs:
    """See `Backend`."""
    if not len(values):
        return Runs(np.empty(0, np.uint32), np.zeros(1, np.int32), np.empty(0, np.uint32))
    field, bounds = _measure(values, 0, 0xFFFFFFFF, differences)
    on_host = transfer.download(bounds)
    words = cp.empty(int(on_host[-1]), cp.uint32)
    firsts = cp.empty((len(bounds) - 1) * differences, cp.uint32)
    _for_each_run(_kernel("pack_runs"), len(values), field, words, bounds, firsts)
    return Runs(transfer.download(words), on_host, transfer.download(firsts))


def bit_packed(block: Block) -> Block:
    span = block.span
    if not span.entries:
        return block
    words = block.buffer[span.header_bytes :].view(cp.uint32)
    halves = _measure(words, 0, 0xFFFF, True), _measure(words, 16, 0xFFFF, False)
    gene_words, count_words = (int(bounds[-1]) for _, bounds in halves)
    if (packed := BitPackedBlock.empty(block, gene_words, count_words, cp)) is None:
        return block
    for (field, bounds), runs in zip(halves, packed.halves(), strict=True):
        runs.bounds[:] = bounds
        _for_each_run(_kernel("pack_runs"), len(words), field, *runs)
    return packed


def unpacked(block: BitPackedBlock) -> Block:
    span, header = block.span, block.span.header_bytes
    buffer = cp.empty(span.nbytes(block.layout), cp.uint8)
    buffer[:header] = block.buffer[:header]
    runs = map(_runs, block.halves())
    _for_each_run(_kernel("unpack_halves"), span.entries, *runs, span.entries, buffer[header:])
    return Block(span, block.layout, buffer)


def kept_entries(
    block: Block, rows: Array, of_gene: Array, starts: Array, out: tuple[Array, Array]
) -> None:
    """See `Backend`."""
    launch_flat(
        block_kernel(_FILE, "kept_entries", block),
        32 * len(rows),
        *(block_struct(block), rows, len(rows), of_gene, starts, *out, _float_bytes(out[1])),
    )
