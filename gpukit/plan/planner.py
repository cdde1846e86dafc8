"""Walking through steps as the engine would, with sizes in place of data."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from gpukit.engine.budget import allot
from gpukit.plan.plan import Plan
from gpukit.units import format_bytes

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Sequence

    from gpukit.engine.budget import Budget, CountsSize
    from gpukit.steps.base import Step, Workload

# Code that a step loads or compiles when a process first runs it shows up as that step's memory.
_FIRST_USE_BYTES, _LATER_USE_BYTES = 200_000_000, 40_000_000


def make_plan(
    steps: Sequence[Step],
    size: CountsSize,
    work: Workload,
    budget: Budget,
    chunk_size: int,
    result_bytes: int,
    backend_label: str,
    assumptions: Sequence[str],
    repeated: Collection[str] = (),
    describe: Callable[[str], Sequence[str]] | None = None,
) -> Plan:
    """Return the plan of steps that start with `result_bytes` of annotations on the host.

    The results of `repeated` steps take the place of older ones, and add nothing. For data
    other than counts, `describe` words it, given a phrase for where its blocks stay.
    """
    import pandas as pd

    peaks, shares = [], []
    on_device = on_host = 0
    first_use = _LATER_USE_BYTES if work.seen else _FIRST_USE_BYTES
    staying: list[tuple[int, int]] = []
    for step in steps:
        need = step.footprint(work)
        share = allot(
            size, chunk_size, work.backend, budget, replace(need, host=need.host + result_bytes)
        )
        shares.append((step.name, share))
        unread = 0
        if need.reads_counts:
            held = min(on_device, share.device_blocks) + min(on_host, share.host_blocks)
            unread = size.reading_bytes(chunk_size) * (held >= size.packed_bytes)
            # Blocks that went to the host earlier stay there while it has room.
            spare = max(budget.host - share.peak.host, 0)
            on_host = max(share.host_blocks, min(on_host, share.host_blocks + spare))
            on_device = share.device_blocks
            staying.append((on_device, share.host_blocks))
        else:
            on_device = min(on_device, share.device_blocks)
            on_host = min(on_host, max(budget.host - share.least.host, 0))
        device = share.peak.device - share.device_blocks + on_device
        host = share.peak.host - share.host_blocks + on_host - unread
        peaks.append((device, max(host, min(host + first_use, budget.host))))
        result_bytes, work = (
            result_bytes + need.kept * (step.name not in repeated),
            step.after(replace(work, seen=work.seen or need.reads_counts)),
        )

    # The step that lacks most is named, so that the memory it asks for would do for all.
    shares.sort(
        key=lambda it: max(it[1].least.device - budget.device, it[1].least.host - budget.host)
    )
    obstacle = shares[-1][1].shortfall(shares[-1][0], budget)
    names = pd.Index([step.name for step in steps], name="step")
    table = pd.DataFrame(peaks, names, ["device_bytes", "host_bytes"], dtype="int64")
    residency, placement = _placement(size, *min(staying), on_gpu=work.backend == "cuda")
    shape = f"{size.n_obs:,} cells \N{MULTIPLICATION SIGN} {size.n_vars:,} genes"
    of_counts = (
        f"{shape} on {backend_label}, in blocks of {chunk_size:,} cells.",
        f"Counts take {format_bytes(size.packed_bytes)} packed: {placement}.",
        _as_csr(size),
    )
    sentences = (
        f"It does not fit: {obstacle}" if obstacle else "It fits.",
        *(describe(placement) if describe else of_counts),
        *size.notes,
        *assumptions,
    )
    return Plan(table, chunk_size, residency, obstacle is None, budget, sentences)


def _placement(size: CountsSize, on_device: int, on_host: int, *, on_gpu: bool) -> tuple[str, str]:
    """Return the residency at the tightest step, and the same in words."""
    total = size.packed_bytes
    if on_device >= total:
        return "device", "all stay on the GPU"
    parts = [f"{format_bytes(on_device)} stay on the GPU"] if on_device else []
    rest = "the rest streams" if parts else "all stream"
    if size.in_memory or on_device + on_host >= total:
        parts.append(f"{rest} from host memory" if on_gpu else "all stay in host memory")
        return "partial" if on_device else "host", ", ".join(parts)
    if on_host:
        parts.append(f"{format_bytes(on_host)} stay in host memory")
    parts.append(f"{'the rest is' if parts else 'all are'} read from disk again at every pass")
    return "partial" if on_device or on_host else "disk", ", ".join(parts)


def _as_csr(size: CountsSize) -> str:
    index_bytes = 4 if size.entries < 2**31 else 8
    nbytes = size.entries * (4 + index_bytes) + (size.n_obs + 1) * index_bytes
    sentence = f"As ordinary CSR, the {size.entries:,} entries would take {format_bytes(nbytes)}"
    overflow = ", and they pass 2^31, where 32-bit offsets overflow" if index_bytes == 8 else ""
    return f"{sentence}{overflow}."
