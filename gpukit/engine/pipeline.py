"""One pass: every block in order, fetched ahead of its use, and proved whole at the end."""

from __future__ import annotations

import logging
from collections import deque
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gpukit import progress
from gpukit.backends.cpu.packing import BadEntryError, TooNarrowError
from gpukit.backends.protocol import WHOLE
from gpukit.blocks import Block, Span
from gpukit.engine.budget import BLOCKS_IN_FLIGHT, LOOKAHEAD
from gpukit.engine.decoding import DecodingLoad, NotDecodedError, upload_bytes
from gpukit.errors import VerificationError

if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterator, Sequence

    from numpy.typing import NDArray

    from gpukit.backends.protocol import Array, Backend, DeviceMemory
    from gpukit.blocks import Layout
    from gpukit.engine.budget import Allotment
    from gpukit.engine.loading import Load
    from gpukit.engine.store import BlockCache, Store
    from gpukit.io.bpcells.arrays import StoredEntries

_Result = TypeVar("_Result")
_log = logging.getLogger("gpukit")


@dataclass
class _Fetch:
    number: int
    load: Load
    #: Where the block stays afterwards.
    home: BlockCache | None


class Counts:
    """The counts as one step sees them: on a backend, with an allotment of memory.

    As `Passes`, it has one share of all rows.
    """

    n_workers = 1

    def __init__(
        self, store: Store, backend: Backend, memory: DeviceMemory | None, allotment: Allotment
    ) -> None:
        self.store, self.backend, self._memory = store, backend, memory
        self.backend_name = self.place = backend.name
        self.n_obs, self.n_vars = store.source.matrix.shape
        #: The rows that the backend may be working on, for an error to name.
        self.at: Span | None = None
        #: The processor time that reading the source has taken, in all threads.
        self.read_seconds = 0.0
        self._working = store.host if memory is None else store.device
        self._allowed = {store.device: allotment.device_blocks, store.host: allotment.host_blocks}
        self._ahead: deque[_Fetch] = deque()
        #: The blocks of packed counts that the GPU left to the host.
        self._not_decoded: set[int] = set()

    def each(self, work: Callable[..., _Result], *by_cell: Any, **common: Any) -> list[_Result]:
        return [work(self, *by_cell, **common)]

    def each_merged(
        self, merge: Callable[..., _Result], work: Callable[..., Any], *by_cell: Any, **common: Any
    ) -> _Result:
        return merge(self.backend, self.each(work, *by_cell, **common))

    def one(self, work: Callable[..., _Result], *arguments: Any) -> _Result:
        return work(self.backend, *arguments)

    def divide(self, work: Callable[..., _Result], most: int, *arguments: Any) -> list[_Result]:
        return [work(self.backend, WHOLE, *arguments)]

    def spread(
        self, work: Callable[..., _Result], arguments: Sequence[Sequence[Any]]
    ) -> list[_Result]:
        return [work(self.backend, *own) for own in arguments]

    def to_host(self, array: Array) -> NDArray[Any]:
        return self.backend.to_host(array)

    def blocks(self, numbers: Sequence[int] | None = None) -> Iterator[Block]:
        """Yield these blocks, or all. What was made of them counts only once this has ended."""
        store, backend = self.store, self.backend
        numbers = range(len(store.spans())) if numbers is None else numbers
        spans = [store.spans()[number] for number in numbers]
        rows = sum(span.rows for span in spans)
        checksums = backend.xp.zeros(len(spans), np.uint64)
        with progress.track(rows) as advance, closing(self._fetch_all(numbers)) as fetched:
            for at, span in enumerate(spans):
                # A GPU lags by up to one block.
                self.at = self._in_source(Span(spans[max(at - 1, 0)].start, span.stop, 0))
                block = next(fetched, None)
                if (
                    block is None
                    or block.span != span
                    or block.buffer.nbytes != span.nbytes(block.layout)
                ):
                    raise self._unverified(span)
                backend.checksum(block, checksums[at : at + 1])
                yield block
                backend.keep_pace()
                advance(span.rows)
            if extra := next(fetched, None):
                raise self._unverified(extra.span)
        for number, checksum in zip(numbers, backend.to_host(checksums).tolist(), strict=True):
            if checksum != store.receipts[number].checksum:
                raise self._unverified(store.spans()[number])
        self.at = None
        if len(spans) == len(store.spans()):
            store.note_full_pass()

    def stop(self) -> None:
        """Abandon the blocks that are on their way."""
        while self._ahead:
            self._ahead.pop().load.abandon()

    def _fetch_all(self, numbers: Sequence[int]) -> Generator[Block]:
        matrix = self.store.source.matrix
        missing = deque(n for n in numbers if n not in self._working.blocks)
        reads_source = any(number not in self.store.host.blocks for number in missing)
        if reads_source:
            matrix.check_unchanged()
        try:
            for number in numbers:
                is_missing = number not in self._working.blocks
                while missing and len(self._ahead) < LOOKAHEAD + is_missing:
                    self._ahead.append(self._start(missing.popleft()))
                if number in self._working.blocks:
                    yield self._working.unpacked(self._working.blocks[number])
                else:
                    yield self._working.unpacked(self._finish_next())
            if reads_source:
                matrix.check_unchanged()
        finally:
            self.stop()
            matrix.release_buffers()

    def _start(self, number: int, layout: Layout | None = None) -> _Fetch:
        store = self.store
        span, receipt = store.spans()[number], store.receipts.get(number)
        layout = layout or (receipt.layout if receipt else store.likely_layout)
        packed = store.host.blocks.get(number)
        stored = None if packed else self._to_decode(number)
        caches = [self._working] if packed or stored else [self._working, store.host]
        home = next((it for it in caches if self._find_room(it, span, layout)), None)
        if packed:
            load = store.load_type(span, layout, self._memory, packed.buffer.nbytes)
            load.start_upload(packed)
            return _Fetch(number, load, home)
        if stored and self._memory:
            load = DecodingLoad(span, layout, self._memory, stored)
        else:
            load = store.load_type(span, layout, self._memory)
        load.start_reading(store.source.matrix, keep_on_host=home is store.host)
        return _Fetch(number, load, home)

    def _to_decode(self, number: int) -> list[StoredEntries] | None:
        """Return where a block's entries lie in files, if the GPU is to decode them."""
        store, span = self.store, self.store.spans()[number]
        if self._memory is None or number in self._not_decoded:
            return None
        if not (most := store.size.upload_bytes(store.chunk_size)):
            return None
        stored = store.source.matrix.stored(span.start, span.stop)
        return stored if upload_bytes(stored) <= most else None

    def _find_room(self, cache: BlockCache, span: Span, layout: Layout) -> bool:
        coming = (it.load for it in self._ahead if it.home is cache)
        promised = sum(load.span.nbytes(load.layout) for load in coming)
        cache.bit_pack(most := self._allowed[cache] - promised - span.nbytes(layout))
        return cache.nbytes <= most

    def _finish_next(self) -> Block:
        store = self.store
        while True:
            fetch = self._ahead.popleft()
            try:
                block, receipt = fetch.load.finish()
                break
            except TooNarrowError as error:
                # Through its future it is in a cycle, which would keep blocks until a collection.
                error.__traceback__ = None
                number, layout = fetch.number, fetch.load.layout.wider
            except NotDecodedError as error:
                _log.info("The host reads the block of %s, as %s.", fetch.load.span, str(error))
                number, layout = fetch.number, fetch.load.layout
                self._not_decoded.add(number)
            except BadEntryError as error:
                raise store.blame(error) from None
            del fetch
            self._make_way_for(layout)
            self._ahead.appendleft(self._start(number, layout))

        self.read_seconds += sum(fetch.load.read_seconds)
        if receipt and store.receipts.setdefault(fetch.number, receipt) != receipt:
            raise store.changed(self._in_source(block.span))
        if fetch.home and fetch.home.nbytes + block.buffer.nbytes > self._allowed[fetch.home]:
            return block
        if fetch.home is store.device:
            store.device.put(fetch.number, block)
            store.host.drop(fetch.number)
        elif fetch.home is store.host:
            store.host.put(fetch.number, Block(block.span, block.layout, fetch.load.host_buffer))
        return block

    def _make_way_for(self, layout: Layout) -> None:
        """Give blocks in flight the room that a wider layout than foreseen takes from the cache."""
        store = self.store
        before = store.size.block_bytes(store.chunk_size)
        store.widest_bytes = max(store.widest_bytes, layout.dtype.itemsize)
        extra = BLOCKS_IN_FLIGHT * (store.size.block_bytes(store.chunk_size) - before)
        self._allowed[self._working] = max(self._allowed[self._working] - extra, 0)
        self._working.shrink(self._allowed[self._working])

    def _in_source(self, span: Span) -> Span:
        first = self.store.first_row
        return replace(span, start=first + span.start, stop=first + span.stop)

    def _unverified(self, span: Span) -> VerificationError:
        self.stop()
        self.store.release()
        return VerificationError(
            f"The block of {self._in_source(span)} did not reach the {self.backend.name} backend "
            "as it was read, so no result was stored. Running the step again reads the counts "
            "anew; if this comes back, run `gpukit doctor`."
        )


def visit(counts: Counts) -> None:
    """Make a pass for no other end than that the blocks stay."""
    for _ in counts.blocks():
        pass
