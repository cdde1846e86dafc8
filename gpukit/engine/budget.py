"""How a budget is shared between a step and the counts. The plan and the engine both ask here."""

from __future__ import annotations

from dataclasses import dataclass
from math import log2
from typing import Literal

from gpukit.bitpacking import RUN
from gpukit.blocks import MOST_BLOCK_ENTRIES, PIECE_BYTES
from gpukit.errors import MemoryBudgetError
from gpukit.threads import thread_count
from gpukit.units import format_bytes

#: How work runs on a cluster. "rows": each worker takes its share of the rows, with the footprint
#: of that share. "queries": each holds all points, and searches for some. "one": on one worker.
#: "driver": in the user's process, on its CPU.
Spread = Literal["rows", "queries", "one", "driver"]

#: Blocks that are being read while one is worked on.
LOOKAHEAD = 2
#: What is taken of free memory when no budget is set. The rest is for libraries and other work.
DEVICE_FRACTION, HOST_FRACTION = 0.9, 0.8

# Those ahead, the current one, and the one before, which its loop still names.
BLOCKS_IN_FLIGHT = LOOKAHEAD + 2
# A block of unusually deep cells is split, so that the largest is known from the mean.
_DEEPEST_BLOCK = 1.25
_LEAST_SPLIT_ENTRIES = 2**16
_LARGEST_BLOCK_BYTES = {"cuda": 2**28, "cpu": 2**26}
_BLOCKS_A_BUDGET = 64
# The largest count of a usual run, and its share of the runs' offsets.
_COUNT_BITS = 8
# Files go up in whole pages: enough for the ends of a few samples' files.
_PAGE_ENDS_BYTES = 2**22
_MOST_POOL_SLACK = 500_000_000


@dataclass(frozen=True)
class Budget:
    """What gpukit may hold, in bytes."""

    device: int
    host: int


@dataclass(frozen=True)
class Footprint:
    """What a step holds at its peak beside the counts, in bytes."""

    device: int = 0
    host: int = 0
    #: The part of `host` that stays afterwards, as results.
    kept: int = 0
    reads_counts: bool = True
    #: What a cluster's driver gathers from the workers beside that, and does not keep.
    relayed: int = 0


@dataclass(frozen=True)
class CountsSize:
    """The size of a matrix, and what reading it costs."""

    n_obs: int
    n_vars: int
    entries: int
    entry_bytes: float
    in_memory: bool = False
    #: See `Matrix`.
    read_bytes_per_entry: float = 0
    grain: int = 0
    #: Host bytes that the reader keeps.
    held_bytes: int = 0
    #: What the reader wants said in a plan.
    notes: tuple[str, ...] = ()
    #: An entry of the widest block, where that is more than the mean.
    widest_bytes: int = 0
    #: See `Matrix`.
    stored_entry_bytes: float = 0

    @property
    def packed_bytes(self) -> int:
        """The size of all blocks, with room for their padding."""
        return int(self.entries * self.entry_bytes * 1.001) + 24 * self.n_obs

    @property
    def bit_packed_bytes(self) -> int:
        """About the least that the blocks can take in memory, erring upward for UMI counts."""
        if self.entry_bytes > 4 or not self.entries:
            return self.packed_bytes
        # A run's genes take the bits of its longest step, which is long where a new cell begins.
        depth = self.entries / self.n_obs
        across, within = (log2(self.n_vars * it) + 1.5 for it in (1, min(8 / depth, 1)))
        bits = within + (across - within) * min(RUN / depth, 1) + _COUNT_BITS
        return min(int(self.entries * bits / 8) + 24 * self.n_obs, self.packed_bytes)

    def most_block_entries(self, chunk_size: int) -> int:
        """Return where a block is split, whatever its rows."""
        usual = self.entries * min(chunk_size / self.n_obs, 1)
        return min(max(int(usual * _DEEPEST_BLOCK), _LEAST_SPLIT_ENTRIES), MOST_BLOCK_ENTRIES)

    def block_bytes(self, chunk_size: int) -> int:
        """Return the size of the largest block."""
        entries = min(self.most_block_entries(chunk_size), self.entries)
        return (
            int(entries * max(self.entry_bytes, self.widest_bytes))
            + 4 * min(chunk_size, self.n_obs)
            + 512
        )

    def upload_bytes(self, chunk_size: int) -> int:
        """Return the most that goes to a GPU of a block that it decodes; 0 if it decodes none."""
        if not self.stored_entry_bytes:
            return 0
        entries = min(self.most_block_entries(chunk_size), self.entries)
        return int(entries * max(1.1 * self.stored_entry_bytes, 4)) + _PAGE_ENDS_BYTES

    def reading_bytes(self, chunk_size: int) -> int:
        """Return what the threads hold while each reads a piece of a block."""
        block = min(self.most_block_entries(chunk_size), self.entries)
        piece = min(
            max(min(int(PIECE_BYTES // self.entry_bytes), block), self.grain, 1),
            max(self.entries, 1),
        )
        readers = min(thread_count(), (LOOKAHEAD + 1) * -(-block // piece))
        return int(readers * piece * self.read_bytes_per_entry)

    def planned_chunk_size(self, backend: str, budget: Budget) -> int:
        """Choose the cells of a block. A power of two, so that free memory seldom moves it."""
        memory = min(budget.device, budget.host) if backend == "cuda" else budget.host
        target = min(_LARGEST_BLOCK_BYTES[backend], memory // _BLOCKS_A_BUDGET)
        rows = max(1, int(target * 1.1 * self.n_obs / self.packed_bytes))
        return min(1 << rows.bit_length() - 1, self.n_obs)


@dataclass(frozen=True)
class Allotment:
    """How many bytes of blocks may stay where during a step, and the step's peaks if they do."""

    device_blocks: int
    host_blocks: int
    #: The least that the step needs, with no block staying.
    least: Budget
    peak: Budget

    def shortfall(self, step: str, budget: Budget) -> str | None:
        """Say why the step cannot run within the budget; None if it can."""
        for place, setting, least, given in (
            ("GPU", "device_budget", self.least.device, budget.device),
            ("host", "host_budget", self.least.host, budget.host),
        ):
            if least > given:
                return (
                    f"{step} needs at least {format_bytes(least * 1.005)} of {place} memory, and "
                    f"{format_bytes(given)} may be used. Free some, raise gk.settings.{setting}, "
                    "or work on fewer cells."
                )
        return None

    def require(self, step: str, budget: Budget) -> None:
        """Refuse a step that cannot run within the budget."""
        if reason := self.shortfall(step, budget):
            raise MemoryBudgetError(reason)


def driver_bytes(whole: Footprint, result_bytes: int) -> int:
    """Return what the driver of a cluster needs: the results, as replies and once more merged."""
    return result_bytes + 2 * (whole.kept + whole.relayed)


def usable_device_bytes(budget: Budget) -> int:
    """Leave room in the budget for what a pool reserves beyond the bytes in use."""
    return budget.device - min(_MOST_POOL_SLACK, budget.device // 16 + 2**25)


def allot(
    size: CountsSize, chunk_size: int, backend: str, budget: Budget, need: Footprint
) -> Allotment:
    """Give the step what it needs, and the blocks what is left: device first, then host."""
    total, block = size.packed_bytes, size.block_bytes(chunk_size)
    upload = size.upload_bytes(chunk_size) * (need.reads_counts and backend == "cuda")
    # Blocks that are still to be decoded may be larger than plain ones, and one is there twice.
    window = BLOCKS_IN_FLIGHT * block + (LOOKAHEAD + 1) * max(upload - block, 0)
    whole = total + upload + LOOKAHEAD * max(upload - block, 0)
    window = min(window + min(upload, block), whole) if need.reads_counts else 0
    host_need = need.host + size.held_bytes + size.reading_bytes(chunk_size) * need.reads_counts

    def split(free: int) -> tuple[int, int]:
        """Return the bytes that stay, and with those that pass through."""
        staying = total if whole <= free else min(max(free - window, 0), total)
        return staying, min(staying + window, whole)

    if backend == "cpu":
        staying, moving = split(budget.host - host_need)
        return Allotment(0, staying, Budget(0, host_need + window), Budget(0, host_need + moving))

    # Pinned buffers grow with the pieces, and may have grown for an earlier dataset.
    pinned = max(thread_count() * 2 * max(block, need.kept), budget.host // 16)
    host_need += min(pinned, thread_count() * PIECE_BYTES)
    on_device, moving = split(usable_device_bytes(budget) - need.device)
    # What is in memory already, or packed in the page cache, comes as fast as a copy would.
    wanted = 0
    if on_device < total and not size.in_memory and not size.stored_entry_bytes:
        # The last blocks find no room as they come, though they would once bit-packed.
        packed = max(on_device - (LOOKAHEAD + 1) * block, 0)
        held = max(packed * total // size.bit_packed_bytes, on_device)
        wanted = min(max(total - held, 0) + block, total)
    on_host = max(min(wanted, budget.host - host_need), 0)
    return Allotment(
        on_device,
        on_host,
        Budget(need.device + window, host_need),
        Budget(need.device + moving, host_need + on_host),
    )
