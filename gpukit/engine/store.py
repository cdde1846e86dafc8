"""The blocks of one source: how it is cut, what each block was, and which ones stay in memory."""

from __future__ import annotations

import weakref
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from gpukit.blocks import Layout, ValueRange, split_rows
from gpukit.config import settings
from gpukit.engine.budget import CountsSize
from gpukit.engine.loading import Load
from gpukit.units import format_bytes

if TYPE_CHECKING:
    from gpukit.backends.protocol import DeviceMemory
    from gpukit.blocks import Block, Receipt, Span
    from gpukit.engine.budget import Budget
    from gpukit.io.source import Source

#: Every live store. They all draw on the same budgets.
stores: weakref.WeakSet[Store] = weakref.WeakSet()


Place = Literal["disk", "host", "device", "partial"]


class WorkerResidency(NamedTuple):
    """Where one worker's rows are now. See `Residency`."""

    name: str
    state: Place
    device_bytes: int
    host_bytes: int


@dataclass(frozen=True)
class Residency:
    """Where the counts are now.

    Attributes
    ----------
    state
        "disk", "host", "device", or "partial" when they are spread over more than one of these.
    device_bytes, host_bytes
        The packed blocks that gpukit holds. An AnnData's own matrix is not counted.
    workers
        On a cluster, the same of each worker that has rows, with its `name`. The bytes add up.
    """

    state: Place
    device_bytes: int
    host_bytes: int
    workers: tuple[WorkerResidency, ...] = ()

    def __str__(self) -> str:
        held = (self.device_bytes, "on the GPU"), (self.host_bytes, "in host memory")
        sizes = ", ".join(f"{format_bytes(size)} {place}" for size, place in held if size)
        return f"{self.state} ({sizes})" if sizes else self.state


class Shelf:
    """Blocks that stay in one kind of memory, by their number."""

    def __init__(self) -> None:
        self.blocks: dict[int, Block] = {}
        self.nbytes = 0
        self.memory: DeviceMemory | None = None

    def put(self, number: int, block: Block) -> None:
        """Keep a block."""
        self.drop(number)
        self.blocks[number] = block
        self.nbytes += block.buffer.nbytes

    def drop(self, number: int) -> None:
        """Let a block go, if it is here."""
        if block := self.blocks.pop(number, None):
            self.nbytes -= block.buffer.nbytes

    def shrink(self, nbytes: int) -> None:
        """Let the last blocks go, until at most `nbytes` stay."""
        if self.nbytes > nbytes:
            for number in sorted(self.blocks, reverse=True):
                if self.nbytes > nbytes:
                    self.drop(number)

    def clear(self) -> None:
        """Let all go, and give device memory back to the driver."""
        self.shrink(0)
        if self.memory is not None:
            with suppress(RuntimeError):  # After a fatal CUDA error there is nothing to give back.
                self.memory.trim()


class Store:
    """Shared by a dataset and its subsets."""

    #: What makes a block of this kind of source.
    load_type: type[Load] = Load

    def __init__(self, source: Source) -> None:
        self.source = source
        self.chunk_size = 0
        self.receipts: dict[int, Receipt] = {}
        self.device, self.host = Shelf(), Shelf()
        #: Known once a pass has seen every value.
        self.values: ValueRange | None = None
        #: The latest results of passes, by what they were asked.
        self.remembered: dict[Any, Any] = {}
        #: The bytes of an entry in the widest layout that a block has needed.
        self.widest_bytes = 0
        self._spans: list[Span] | None = None
        self._measured: tuple[int, float] | None = None
        self._planned_for: object = None
        self._epoch: object = None
        stores.add(self)
        weakref.finalize(self, self.device.clear).atexit = False

    @property
    def residency(self) -> Residency:
        """Where the counts are now."""
        in_memory, blocks = self.source.matrix.in_memory, len(self._spans or ()) or -1
        state: Any = "host" if in_memory else "disk"
        if self.device.blocks:
            state = "device" if len(self.device.blocks) == blocks else "partial"
        elif self.host.blocks and not in_memory:
            state = "host" if len(self.host.blocks) == blocks else "partial"
        return Residency(state, self.device.nbytes, self.host.nbytes)

    @cached_property
    def likely_layout(self) -> Layout:
        """The layout that a sample of rows fits."""
        matrix = self.source.matrix
        return Layout.narrowest(matrix.shape[1], matrix.sample_values())

    @cached_property
    def _guessed(self) -> tuple[int, float]:
        return self.source.matrix.estimate_entries(), self.likely_layout.dtype.itemsize

    @property
    def size(self) -> CountsSize:
        """The size as measured by a pass, or before one, as a sample suggests."""
        return replace(
            self._size(*(self._measured or self._guessed)), widest_bytes=self.widest_bytes
        )

    def _size(self, entries: int, entry_bytes: float) -> CountsSize:
        matrix = self.source.matrix
        reading = matrix.read_bytes_per_entry, matrix.grain, matrix.held_bytes, matrix.notes
        n_obs, n_vars = matrix.shape
        return CountsSize(n_obs, n_vars, entries, entry_bytes, matrix.in_memory, *reading)

    def next_chunk_size(self, backend: str, budget: Budget) -> int:
        """Resolve `settings.chunk_size`. A planned one lasts until a setting changes."""
        if self._planned_for == self._plan_key(backend):
            return self.chunk_size
        guess = self._size(*self._guessed)
        return min(settings.chunk_size or guess.planned_chunk_size(backend, budget), guess.n_obs)

    def arrange(self, chunk_size: int, backend: str, memory: DeviceMemory | None) -> None:
        """Get ready for a step, letting go of blocks that it could not use."""
        if chunk_size != self.chunk_size:
            self.host.clear()
            self.device.clear()
            self.chunk_size, self._spans = chunk_size, None
            self.receipts, self.remembered = {}, {}
        self._planned_for = self._plan_key(backend)
        self.follow(memory)

    def forget_plan(self) -> None:
        """Have the next step resolve the chunk size anew."""
        self._planned_for = None

    def follow(self, memory: DeviceMemory | None) -> None:
        """Let go of blocks on another device, or in a pool that was given up."""
        epoch = None if memory is None else memory.epoch
        if epoch is not self._epoch:
            self.device.clear()
            self.device.memory, self._epoch = memory, epoch

    def spans(self) -> list[Span]:
        """Return the rows of each block."""
        if self._spans is None:
            offsets, size = self.source.matrix.offsets(), self._size(*self._guessed)
            most = size.most_block_entries(self.chunk_size)
            self._spans = [
                span
                for start in range(0, size.n_obs, self.chunk_size)
                for span in split_rows(
                    offsets, start, min(start + self.chunk_size, size.n_obs), most
                )
            ]
        return self._spans

    def note_full_pass(self) -> None:
        """Replace guesses by what the receipts of all blocks say."""
        receipts = [self.receipts[number] for number in range(len(self.spans()))]
        entries = [span.entries for span in self.spans()]
        stored = sum(n * it.layout.dtype.itemsize for n, it in zip(entries, receipts, strict=True))
        self._measured = sum(entries), max(stored / max(sum(entries), 1), 4)
        self.values = ValueRange.union(receipt.values for receipt in receipts)

    def release(self) -> None:
        """Let every block go. They are read again when needed."""
        self.host.clear()
        self.device.clear()
        if self.device.memory is not None:
            self.device.memory.unpin()

    @staticmethod
    def _plan_key(backend: str) -> object:
        return backend, settings.chunk_size, settings.device_budget, settings.host_budget
