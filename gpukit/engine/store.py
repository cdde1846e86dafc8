"""The blocks of one source: how it is cut, what each block was, and which ones stay in memory."""

from __future__ import annotations

import weakref
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.blocks import BitPackedBlock, Block, Layout, ValueRange, split_rows
from gpukit.config import settings
from gpukit.engine import bit_packed
from gpukit.engine.budget import CountsSize
from gpukit.engine.loading import Load
from gpukit.engine.passes import CLUSTER
from gpukit.engine.residency import Residency as Residency
from gpukit.errors import InputError

if TYPE_CHECKING:
    from gpukit.backends.cpu.packing import BadEntryError
    from gpukit.backends.protocol import DeviceMemory
    from gpukit.blocks import Receipt, Span
    from gpukit.engine.budget import Budget
    from gpukit.engine.cluster.placement import Placement
    from gpukit.io.source import Source

#: Every live store. They all draw on the same budgets.
stores: weakref.WeakSet[Store] = weakref.WeakSet()


class BlockCache:
    """Blocks that stay in one kind of memory, by their number.

    On a GPU, whatever packs or unpacks them must run in a session of its backend.
    """

    def __init__(self, *, bit_packs: bool = True) -> None:
        self.blocks: dict[int, Block] = {}
        self.nbytes = 0
        self.memory: DeviceMemory | None = None
        self._bit_packs = bit_packs
        #: The bytes of each block that could still be bit-packed.
        self._plain: dict[int, int] = {}

    def put(self, number: int, block: Block) -> None:
        """Keep a block."""
        self._place(number, block)
        if self._bit_packs and block.layout is Layout.PACKED and type(block) is Block:
            self._plain[number] = block.buffer.nbytes

    def _place(self, number: int, block: Block) -> None:
        self.drop(number)
        self.blocks[number] = block
        self.nbytes += block.buffer.nbytes

    def drop(self, number: int) -> None:
        """Let a block go, if it is here."""
        self._plain.pop(number, None)
        if block := self.blocks.pop(number, None):
            self.nbytes -= block.buffer.nbytes

    def bit_pack(self, nbytes: int) -> None:
        """Bit-pack as few blocks as it takes to hold `nbytes`, and none that could not stay."""
        while self._plain and self.nbytes > nbytes > self.nbytes - sum(self._plain.values()):
            number = min(self._plain)
            self._place(number, self._codec.bit_packed(self.blocks[number]))

    def unpacked(self, block: Block) -> Block:
        """Return any block in this memory as the kernels read it."""
        return self._codec.unpacked(block) if isinstance(block, BitPackedBlock) else block

    @property
    def _codec(self) -> Any:
        return bit_packed if self.memory is None else self.memory.codec

    def unpack(self) -> None:
        """Undo `bit_pack`."""
        with suppress(MemoryError):
            for number in [at for at, it in self.blocks.items() if isinstance(it, BitPackedBlock)]:
                self.put(number, self.unpacked(self.blocks[number]))

    def shrink(self, nbytes: int) -> None:
        """Bit-pack blocks, and then let the last ones go, until at most `nbytes` stay."""
        with suppress(MemoryError):  # As when the budget was lowered to less than is held.
            self.bit_pack(nbytes)
        self.drop_last(nbytes)

    def drop_last(self, nbytes: int) -> None:
        """Let the last blocks go, until at most `nbytes` stay."""
        if self.nbytes > nbytes:
            for number in sorted(self.blocks, reverse=True):
                if self.nbytes > nbytes:
                    self.drop(number)

    def clear(self) -> None:
        """Let all go, and give device memory back to the driver."""
        self.drop_last(0)
        if self.memory is not None:
            with suppress(RuntimeError):  # After a fatal CUDA error there is nothing to give back.
                self.memory.trim()


class Store:
    """Shared by a dataset and its subsets."""

    #: What makes a block of this kind of source.
    load_type: type[Load] = Load

    def __init__(self, source: Source, first_row: int = 0) -> None:
        self.source = source
        #: On a worker, where its share begins in the whole source.
        self.first_row = first_row
        #: On the driver of a cluster, which worker has which rows.
        self.placement: Placement | None = None
        self.chunk_size = 0
        self.receipts: dict[int, Receipt] = {}
        # What is in memory already is packed again as fast as a block is unpacked.
        self.device, self.host = BlockCache(), BlockCache(bit_packs=not source.matrix.in_memory)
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
        if self.placement and (on_workers := self.placement.residency()):
            return on_workers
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
        sizes = n_obs, n_vars, entries, entry_bytes, matrix.in_memory
        return CountsSize(*sizes, *reading, stored_entry_bytes=matrix.stored_entry_bytes)

    def next_chunk_size(self, backend: str, budget: Budget) -> int:
        """Resolve `settings.chunk_size`. A planned one lasts until a setting changes."""
        if self._planned_for == self._plan_key(backend):
            return self.chunk_size
        guess = self._size(*self._guessed)
        return min(settings.chunk_size or guess.planned_chunk_size(backend, budget), guess.n_obs)

    def arrange(self, chunk_size: int, backend: str, memory: DeviceMemory | None) -> None:
        """Get ready for a step, letting go of blocks that it could not use."""
        if chunk_size != self.chunk_size:
            self.drop_blocks()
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
        self.note_contents(sum(entries), stored, ValueRange.union(it.values for it in receipts))

    def note_contents(self, entries: int, stored_bytes: float, values: ValueRange) -> None:
        """Take what a pass has found, here or on a cluster."""
        self._measured, self.values = (entries, max(stored_bytes / max(entries, 1), 4)), values

    def remembers(self, backend: str, key: Any) -> bool:
        """Say whether the next step would be spared the pass for a result."""
        return (backend if settings.client is None else CLUSTER, key) in self.remembered

    def blame(self, error: BadEntryError) -> Exception:
        """Return the error for an entry that no block can hold. Only the driver knows names."""
        source, n_vars = self.source, self.source.matrix.shape[1]
        if not hasattr(source, "obs"):
            return type(error)(self.first_row + error.row, error.gene, error.value)
        where = f"cell {source.obs.index[error.row]!r} (row {error.row:,}) of {source.label}"
        if not 0 <= error.gene < n_vars:
            return InputError(
                f"In {where}, an entry has gene index {error.gene:,}, but there are "
                f"{n_vars:,} genes. The matrix is damaged: write it again from its origin."
            )
        what, remedy = "infinity", "Remove or replace such values."
        if np.isnan(error.value):
            what, remedy = "NaN", "If it comes from an outer join, join with fill_value=0."
        return InputError(f"In {where}, gene {source.var.index[error.gene]!r} is {what}. {remedy}")

    def changed(self, span: Span) -> InputError:
        """Return the error for rows that read differently the second time."""
        return InputError(
            f"{span} of {self.source.label} are not what they were when first read. "
            "If it was changed on purpose, open it again; otherwise check its storage."
        )

    def drop_blocks(self) -> None:
        """Let go of those in this process."""
        self.host.clear()
        self.device.clear()

    def release(self) -> None:
        """Let every block go. They are read again when needed."""
        if self.placement:
            self.placement.release()
        self.drop_blocks()
        if self.device.memory is not None:
            self.device.memory.unpin()

    @staticmethod
    def _plan_key(backend: str) -> object:
        return backend, settings.chunk_size, settings.device_budget, settings.host_budget
