"""Bringing a block of packed counts to the GPU as its files hold it, to be decoded there."""

from __future__ import annotations

from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from gpukit.backends.cpu.packing import TooNarrowError, checksum_words
from gpukit.backends.protocol import UploadedEntries
from gpukit.bitpacking import RUN, Runs
from gpukit.blocks import PIECE_BYTES, Block, Receipt
from gpukit.engine.loading import Load
from gpukit.errors import InputError
from gpukit.io.bpcells.checksums import PAGE_BYTES

if TYPE_CHECKING:
    from gpukit.backends.protocol import Array, DeviceMemory
    from gpukit.blocks import Layout, Span, ValueRange
    from gpukit.io.bpcells.arrays import FileRange, StoredEntries
    from gpukit.io.source import Matrix


class NotDecodedError(Exception):
    """The host must read this block: it sorts rows, takes negatives, and names what is damaged."""


def _ranges(stored: list[StoredEntries]) -> list[FileRange]:
    return [it for entries in stored for it in (*entries.genes, *entries.values)]


def upload_bytes(stored: list[StoredEntries]) -> int:
    """Return the size of the pages that hold these entries."""
    return sum(len(it.pages) for it in _ranges(stored))


class DecodingLoad(Load):
    """Threads copy whole pages. The GPU checks their sums, so a faulty transfer shows too."""

    def __init__(
        self, span: Span, layout: Layout, memory: DeviceMemory, stored: list[StoredEntries]
    ) -> None:
        super().__init__(span, layout, memory, upload_bytes(stored))
        self._codec, self._stored = memory.codec, stored
        self._places = [0, *accumulate(len(it.pages) for it in _ranges(stored))]
        self._sums = np.zeros(self._places[-1] // PAGE_BYTES, np.uint64)

    def start_reading(self, matrix: Matrix, *, keep_on_host: bool) -> None:
        assert not keep_on_host
        self._matrix = matrix
        self._start(
            [
                partial(self._copy, part, part.pages[at : at + PIECE_BYTES], place + at)
                for part, place in zip(_ranges(self._stored), self._places, strict=False)
                for at in range(0, len(part.pages), PIECE_BYTES)
            ]
        )

    def finish(self) -> tuple[Block, Receipt | None]:
        assert self._memory is not None
        header = np.empty(self.span.header_bytes, np.uint8)
        words = self._fill_header(self._matrix.offsets(), header)
        try:
            uploaded = super().finish()[0].buffer
        except (InputError, OSError) as error:
            raise NotDecodedError(str(error)) from None
        writer = self._memory.writer(self.span.nbytes(self.layout))
        writer.write(0, header)
        block, n_vars = Block(self.span, self.layout, writer.buffer), self._matrix.shape[1]
        found = self._codec.decode(uploaded, self._entries(uploaded), n_vars, block)
        self._writer = None
        if not np.array_equal(found.page_sums, self._sums):
            raise NotDecodedError("its pages on the GPU do not have their checksums")
        if found.unsound:
            raise NotDecodedError("it is not made of rising genes and values from 0 up")
        if found.too_narrow:
            raise TooNarrowError
        checksum = (int(checksum_words(words, 0)) + found.checksum) % 2**64
        return block, Receipt(self.layout, checksum, found.values)

    def _copy(self, part: FileRange, pages: range, place: int) -> list[tuple[int, ValueRange]]:
        target = self._target(place, len(pages))
        sums = part.file.read_unchecked(pages.start, target)
        self._sums[place // PAGE_BYTES :][: len(sums)] = sums
        self._send(place, target)
        return []

    def _entries(self, uploaded: Array) -> list[UploadedEntries]:
        places = iter(self._places)

        def view(part: FileRange) -> Array:
            start = next(places) + part.bytes.start - part.pages.start
            return uploaded[start : start + len(part.bytes)].view(part.file.dtype)

        def field(parts: list[FileRange]) -> Array:
            words, *tables = map(view, parts)
            return Runs(*(words, *tables, words[:0])[:3]) if tables else words

        return [
            UploadedEntries(
                field(it.genes), field(it.values), it.entries.start % RUN, len(it.entries)
            )
            for it in self._stored
        ]
