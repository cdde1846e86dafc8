"""The memory that steps would take in one process, from sizes in place of data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpukit.engine.budget import allot

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpukit.engine.budget import Budget, CountsSize, Footprint

# Code that a step loads or compiles when a process first runs it shows up as that step's memory.
_FIRST_USE_BYTES, _LATER_USE_BYTES = 200_000_000, 40_000_000


@dataclass(frozen=True)
class MemoryForecast:
    """One process's peaks, and where its blocks stay."""

    #: Each step's device and host bytes.
    peaks: list[tuple[int, int]]
    #: Why a step cannot run, if one cannot.
    obstacle: str | None
    residency: str
    #: The residency in words.
    placement: str


def forecast_memory(
    needs: Sequence[tuple[str, Footprint]],
    size: CountsSize,
    chunk_size: int,
    backend: str,
    budget: Budget,
    *,
    seen: bool,
) -> MemoryForecast:
    """Follow the blocks through named footprints. `seen` says that a pass has been made before."""
    peaks, allotments = [], []
    on_device = on_host = 0
    first_use = _LATER_USE_BYTES if seen else _FIRST_USE_BYTES
    staying: list[tuple[int, int]] = []
    for name, need in needs:
        allotment = allot(size, chunk_size, backend, budget, need)
        allotments.append((name, allotment))
        unread = not_uploaded = 0
        if need.reads_counts:
            held = min(on_device, allotment.device_blocks) + min(on_host, allotment.host_blocks)
            unread = size.reading_bytes(chunk_size) * (held >= size.packed_bytes)
            if min(on_device, allotment.device_blocks) >= size.packed_bytes:
                not_uploaded = allotment.peak.device - need.device - allotment.device_blocks
            # Blocks that went to the host earlier stay there while it has room.
            spare = max(budget.host - allotment.peak.host, 0)
            on_host = max(allotment.host_blocks, min(on_host, allotment.host_blocks + spare))
            on_device = allotment.device_blocks
            staying.append((on_device, allotment.host_blocks))
        else:
            on_device = min(on_device, allotment.device_blocks)
            on_host = min(on_host, max(budget.host - allotment.least.host, 0))
        device = allotment.peak.device - allotment.device_blocks + on_device - not_uploaded
        host = allotment.peak.host - allotment.host_blocks + on_host - unread
        peaks.append((device, max(host, min(host + first_use, budget.host))))

    # The step that lacks most is named, so that the memory it asks for would do for all.
    allotments.sort(
        key=lambda it: max(it[1].least.device - budget.device, it[1].least.host - budget.host)
    )
    obstacle = allotments[-1][1].shortfall(allotments[-1][0], budget)
    tightest = min(staying, default=(0, 0))
    return MemoryForecast(peaks, obstacle, *_placement(size, *tightest, on_gpu=backend == "cuda"))


def _placement(size: CountsSize, on_device: int, on_host: int, *, on_gpu: bool) -> tuple[str, str]:
    """Return the residency at the tightest step, and the same in words."""
    total = size.packed_bytes
    if on_device >= total:
        return "device", "all stay on the GPU"
    if on_device >= size.bit_packed_bytes:
        return "device", "all stay on the GPU, compressed as far as needed"
    share = on_device / size.bit_packed_bytes
    parts = [f"{_percent(share)} stay on the GPU"] if on_device else []
    rest = "the rest streams" if parts else "all stream"
    on_host_plainly = size.in_memory or share + on_host / total >= 1
    if on_host_plainly or on_host / size.bit_packed_bytes >= 1 - share:
        where = "host memory" if on_host_plainly else "host memory, compressed as far as needed"
        parts.append(f"{rest} from {where}" if on_gpu else f"all stay in {where}")
        return "partial" if on_device else "host", ", ".join(parts)
    if on_host:
        parts.append(f"{_percent(on_host / size.bit_packed_bytes)} stay in host memory")
    parts.append(f"{'the rest is' if parts else 'all are'} read from disk again at every pass")
    return "partial" if on_device or on_host else "disk", ", ".join(parts)


def _percent(share: float) -> str:
    return f"about {int(100 * share)}%" if share >= 0.01 else "under 1%"
