"""Bringing one block from its source, or from the host, to where it is needed."""

from __future__ import annotations

import time
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.backends.cpu.file_packing import pack_from_file
from gpukit.backends.cpu.packing import BadEntryError, checksum_words, pack_rows
from gpukit.blocks import PIECE_BYTES, Block, Layout, Receipt, ValueRange, split_rows
from gpukit.errors import VerificationError
from gpukit.threads import pool

if TYPE_CHECKING:
    from collections.abc import Callable
    from concurrent.futures import Future

    from numpy.typing import NDArray

    from gpukit.backends.protocol import DeviceMemory
    from gpukit.blocks import Span
    from gpukit.io.source import Matrix

_Part = tuple[int, ValueRange]
# A small file is read before one more kernel is compiled.
_LEAST_FROM_FILE = 2**24


class Load:
    """A block on its way, in pieces that worker threads read, pack and upload side by side."""

    def __init__(
        self, span: Span, layout: Layout, memory: DeviceMemory | None, nbytes: int | None = None
    ) -> None:
        """`nbytes` is the size of what goes to the GPU, if that is not the plain block."""
        self.span, self.layout, self._memory = span, layout, memory
        self._block = Block(span, layout, None)
        self.host_buffer: NDArray[np.uint8] | None = None
        #: The processor time that reading each piece from the source took.
        self.read_seconds: list[float] = []
        self._writer = None if memory is None else memory.writer(nbytes or span.nbytes(layout))
        self._futures: list[Future[list[_Part]]] = []

    def start_reading(self, matrix: Matrix, *, keep_on_host: bool) -> None:
        """Fill the block from the source."""
        span = self.span
        if keep_on_host or self._writer is None:
            self.host_buffer = np.empty(span.nbytes(self.layout), np.uint8)
        entries = max(PIECE_BYTES // self.layout.dtype.itemsize, matrix.grain)
        pieces = split_rows(matrix.offsets(), span.start, span.stop, entries)
        self._start([partial(self._read_piece, matrix, piece) for piece in pieces])

    def start_upload(self, block: Block) -> None:
        """Fill the block from its copy on the host. A bit-packed one stays so."""

        def upload(at: int) -> list[_Part]:
            assert self._writer is not None
            self._writer.write(at, block.buffer[at : at + PIECE_BYTES])
            return []

        self._block, self.host_buffer = block, block.buffer
        self._start([partial(upload, at) for at in range(0, len(block.buffer), PIECE_BYTES)])

    def finish(self) -> tuple[Block, Receipt | None]:
        """Wait for the block. There is a receipt if it came from the source."""
        try:
            parts = [part for future in self._futures for part in future.result()]
        finally:
            self.abandon()
        buffer = self.host_buffer if self._writer is None else self._writer.buffer
        block = replace(self._block, buffer=buffer)
        if not parts:
            return block, None
        checksums, ranges = zip(*parts, strict=True)
        return block, Receipt(self.layout, sum(checksums) % 2**64, ValueRange.union(ranges))

    def abandon(self) -> None:
        """Stop, and wait until no thread writes to the buffers any more."""
        wait([future for future in self._futures if not future.cancel()])
        self._futures = []

    def _start(self, tasks: list[Callable[[], list[_Part]]]) -> None:
        for task in tasks:
            self._futures.append(pool("transfer").submit(task))

    def _read_piece(self, matrix: Matrix, piece: Span) -> list[_Part]:
        offsets, span, width = matrix.offsets(), self.span, self.layout.dtype.itemsize
        parts = [self._write_header(offsets)] if piece.start == span.start else []
        if part := self._pack_from_file(matrix, piece):
            return [*parts, part]
        started = time.thread_time()
        genes, values = matrix.read(piece.start, piece.stop)
        self.read_seconds.append(time.thread_time() - started)
        if not len(genes) == len(values) == piece.entries:
            raise VerificationError(
                f"Reading {piece} gave {len(values):,} entries, not {piece.entries:,}. "
                "Check the file and its storage, and run the step again."
            )
        for rows in split_rows(offsets, piece.start, piece.stop, PIECE_BYTES // width):
            first = int(offsets[rows.start] - offsets[piece.start])
            stored = slice(first, first + rows.entries)
            at, target, local = self._place(offsets, rows)
            entries = genes[stored], values[stored]
            try:
                parts.append(
                    pack_rows(local, *entries, matrix.shape[1], self.layout, target, at // 4)
                )
            except BadEntryError as error:
                error.row += rows.start
                raise
            self._send(at, target)
        return parts

    def _pack_from_file(self, matrix: Matrix, piece: Span) -> _Part | None:
        """Try the short way. The usual one finds, and words, whatever is wrong."""
        if self.layout is not Layout.PACKED or matrix.offsets()[-1] < _LEAST_FROM_FILE:
            return None
        with suppress(OSError):
            if stored := matrix.stretches(piece.start, piece.stop):
                at, target, local = self._place(matrix.offsets(), piece)
                if part := pack_from_file(*stored, local, matrix.shape[1], target, at // 4):
                    self._send(at, target)
                    return part
        return None

    def _place(self, offsets: NDArray[Any], rows: Span) -> tuple[int, NDArray[Any], NDArray[Any]]:
        """Return where some rows stand in the block, room for them, and their offsets from 0."""
        first, width = offsets[rows.start], self.layout.dtype.itemsize
        at = self.span.header_bytes + int(first - offsets[self.span.start]) * width
        return (
            at,
            self._target(at, rows.entries * width),
            offsets[rows.start : rows.stop + 1] - first,
        )

    def _write_header(self, offsets: NDArray[np.int64]) -> _Part:
        target = self._target(0, self.span.header_bytes)
        words = self._fill_header(offsets, target)
        self._send(0, target)
        return int(checksum_words(words, 0)), ValueRange()

    def _fill_header(self, offsets: NDArray[np.int64], target: NDArray[Any]) -> NDArray[np.uint32]:
        span, words = self.span, target.view(np.uint32)
        words[: span.rows + 1] = offsets[span.start : span.stop + 1] - offsets[span.start]
        words[span.rows + 1 :] = 0
        return words

    def _target(self, at: int, nbytes: int) -> NDArray[Any]:
        if self.host_buffer is not None:
            return self.host_buffer[at : at + nbytes]
        assert self._writer is not None
        return self._writer.staging(nbytes)

    def _send(self, at: int, data: NDArray[Any]) -> None:
        if self._writer is not None:
            self._writer.write(at, data)
