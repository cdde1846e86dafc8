"""Running a piece of work within the budgets, and measuring it."""

from __future__ import annotations

import logging
import sys
import threading
import time
import traceback
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from gpukit import progress
from gpukit.backends.protocol import DeviceFullError
from gpukit.backends.selection import own_backend
from gpukit.config import settings
from gpukit.device.host import available_host_bytes, measure_growth
from gpukit.engine.budget import DEVICE_FRACTION, HOST_FRACTION, Budget, allot, usable_device_bytes
from gpukit.engine.packing_notice import suggest_packing
from gpukit.engine.pipeline import Counts
from gpukit.engine.store import stores
from gpukit.errors import DeviceError, MemoryBudgetError

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from gpukit.backends.protocol import DeviceMemory
    from gpukit.engine.budget import Allotment, Footprint
    from gpukit.engine.store import Store

_Result = TypeVar("_Result")
_log = logging.getLogger("gpukit")
_ATTEMPTS = 4
#: Budgets, stores and the GPU belong to the whole process, so one thread uses them at a time.
engine_lock = threading.RLock()


class WorkerCost(NamedTuple):
    """The most memory that gpukit held on one worker."""

    name: str
    peak_device_bytes: int
    peak_host_bytes: int


@dataclass(frozen=True)
class Cost:
    """Where a piece of work ran, and the most memory that gpukit held meanwhile."""

    backend: str
    chunk_size: int
    peak_device_bytes: int
    peak_host_bytes: int
    workers: tuple[WorkerCost, ...] = ()


def held_host_bytes(result_bytes: int) -> int:
    """Return the host memory of these results and of all blocks."""
    return result_bytes + sum(store.host.nbytes for store in list(stores))


def current_budget(memory: DeviceMemory | None, result_bytes: int) -> Budget:
    """Return the budgets that are set or, failing that, a fraction of what is free."""
    held = held_host_bytes(result_bytes)
    host = settings.host_budget or int(HOST_FRACTION * (available_host_bytes() + held))
    if memory is None:
        return Budget(0, host)
    possible = memory.capacity()
    device = settings.device_budget or int(DEVICE_FRACTION * possible)
    if memory.is_unified:
        # One RAM serves both: each has half, or what the other's setting leaves.
        both = int(HOST_FRACTION * (possible + held))
        device = settings.device_budget or max(both - (settings.host_budget or both // 2), 1)
        host = settings.host_budget or max(both - device, 1)
    return Budget(min(device, possible), host)


def execute(
    name: str,
    store: Store,
    need: Footprint,
    result_bytes: int,
    work: Callable[[Counts], _Result],
) -> tuple[_Result, Cost]:
    """Make room for `work` and run it. If memory runs out all the same, try again with less.

    `work` must change nothing but the store, since it may be cut short and run again. It runs in
    this process: while a cluster is attached, on the CPU and keeping no blocks.
    """
    with exclusive():
        return _execute(name, store, need, result_bytes, work)


@contextmanager
def exclusive() -> Iterator[None]:
    """Hold the engine for a piece of work."""
    with engine_lock:
        try:
            yield
        except BaseException as error:
            _free_scratch(error)
            raise


def _free_scratch(error: BaseException | None) -> None:
    """Empty the frames of a failed step: a notebook keeps its last traceback, and their arrays."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def _execute(
    name: str,
    store: Store,
    need: Footprint,
    result_bytes: int,
    work: Callable[[Counts], _Result],
) -> tuple[_Result, Cost]:
    backend, memory = own_backend()
    need = replace(need, host=need.host + result_bytes)
    most_on_device = most_on_host = sys.maxsize if settings.client is None else 0
    for attempt in range(_ATTEMPTS):
        budget = current_budget(memory, result_bytes)
        chunk_size = store.next_chunk_size(backend.name, budget)
        if attempt > 1 and need.reads_counts:
            chunk_size = max(1, chunk_size // 4)
        allotment = allot(store.size, chunk_size, backend.name, budget, need)
        allotment.require(name, budget)
        allotment = replace(
            allotment,
            device_blocks=min(allotment.device_blocks, most_on_device),
            host_blocks=min(allotment.host_blocks, most_on_host),
        )
        store.arrange(chunk_size, backend.name, memory)
        with nullcontext() if memory is None else backend.session(budget.device):
            _make_room(store, allotment, budget, memory)
            staying = allotment.host_blocks if memory is None else allotment.device_blocks
            if need.reads_counts and staying >= store.size.packed_bytes:
                # When all blocks fit, no room is set aside to unpack them in.
                (store.host if memory is None else store.device).unpack()

        counts = Counts(store, backend, memory, allotment)
        is_first, started = store.values is None, time.perf_counter()
        held = held_host_bytes(result_bytes)
        held += 0 if memory is None else memory.pinned_bytes()
        try:
            with (
                progress.activity(name),
                measure_growth() as growth,
                backend.session(budget.device) as usage,
            ):
                try:
                    result = work(counts)
                finally:
                    counts.stop()
        except DeviceFullError as error:
            reason = str(error)
            _free_scratch(error)
        except MemoryError as error:
            if isinstance(error, MemoryBudgetError):
                raise
            reason = f"the host had no room ({error})"
            _free_scratch(error)
            store.host.clear()
            most_on_host = 0
        except DeviceError as error:
            where = f" in {counts.at}" if counts.at else ""
            raise DeviceError(f"{name} failed on the GPU{where}: {error}") from error
        else:
            if is_first and name != "write":
                suggest_packing(name, counts, time.perf_counter() - started)
            peaks = usage.peak_device_bytes, held + growth.peak_bytes
            return result, Cost(backend.name, chunk_size, *peaks)
        _log.info("%s: %s; trying again with fewer blocks in memory", name, reason)
        most_on_device = store.device.nbytes // 2 if attempt == 0 else 0
        for other in stores:
            other.device.drop_last(most_on_device if other is store else 0)
        if memory is not None:
            memory.trim()
    store.forget_plan()
    raise MemoryBudgetError(
        f"{name} ran out of memory even with no counts kept in it: {reason}. "
        "Other work may have taken it. Free some, or work on fewer cells."
    )


def _make_room(
    store: Store, allotment: Allotment, budget: Budget, memory: DeviceMemory | None
) -> None:
    """Evict what does not fit. The dataset at work comes first; others get what it leaves."""
    store.device.shrink(allotment.device_blocks)
    spare_host = budget.host - allotment.peak.host
    store.host.shrink(allotment.host_blocks + spare_host)
    spare_host -= max(store.host.nbytes - allotment.host_blocks, 0)
    spare_device = usable_device_bytes(budget) - allotment.peak.device
    for other in stores:
        if other is not store:
            other.host.shrink(spare_host)
            spare_host -= other.host.nbytes
            if memory is not None and other.device.memory is memory:
                other.follow(memory)
                other.device.shrink(spare_device)
                spare_device -= other.device.nbytes
