"""The plan of steps on several workers: a walk for each, and what the driver gathers."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

from gpukit.config import settings
from gpukit.engine.budget import HOST_SHARE, Budget, Footprint, allot, driver_bytes
from gpukit.plan.plan import Plan, verdict
from gpukit.plan.walk import walk
from gpukit.units import format_bytes

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from gpukit.engine.budget import CountsSize
    from gpukit.plan.site import Seat, Site
    from gpukit.plan.stages import Stage
    from gpukit.plan.walk import Walk

_IDLE = Footprint(reads_counts=False)
# A value and its index, as they are stored in an AnnData. Dense rows are sent as they are.
_SENT_BYTES_AN_ENTRY = 8


def plan_on_cluster(
    stages: Sequence[Stage],
    size: CountsSize,
    site: Site,
    chunk_size: int,
    sentences: Callable[[str], Sequence[str]],
) -> Plan:
    """Return the plan. `sentences` words it, given a phrase for where the blocks stay."""
    import pandas as pd

    seats = site.seats[: size.n_obs]
    # As in the engine, work for one goes to the first of those with most memory.
    roomiest = max(seats, key=lambda seat: (seat.budget.device, seat.budget.host))
    walks = [_walk(stages, size, site, seat, is_roomiest=seat is roomiest) for seat in seats]
    gathered = [_on_driver(stage, size, site) for stage in stages]

    by_step = [pd.DataFrame(it.peaks, columns=["device_bytes", "host_bytes"]) for it in walks]
    table = pd.concat(by_step).groupby(level=0).max().astype("int64")
    table.index = pd.Index([stage.step.name for stage in stages], name="step")
    table["driver_bytes"] = gathered
    one = "one GPU" if site.backend == "cuda" else "one worker"
    places = {"rows": "all workers", "queries": "all workers", "one": one, "driver": "the driver"}
    table["runs_on"] = [places[stage.step.runs_on] for stage in stages]

    workers = pd.DataFrame([it.max() for it in by_step], pd.Index([it.name for it in seats]))
    ends = [size.n_obs * number // len(seats) for number in range(len(seats) + 1)]
    workers = workers.rename_axis("worker").assign(
        device_budget=[seat.budget.device for seat in seats],
        host_budget=[seat.budget.host for seat in seats],
        rows=[stop - start for start, stop in pairwise(ends)],
        residency=[it.residency for it in walks],
    )

    taken = int(HOST_SHARE * workers["host_bytes"].sum()) * site.is_one_machine
    driver_budget = max(site.budget.host - taken, 1)
    obstacles = [
        f"on worker {seat.name}, {it.obstacle}"
        for seat, it in zip(seats, walks, strict=True)
        if it.obstacle
    ]
    if max(gathered) > driver_budget:
        least = format_bytes(max(gathered) * 1.005)
        obstacles.append(
            f"{table['driver_bytes'].idxmax()} needs at least {least} of host memory on the "
            "driver, which gathers the workers' results, and "
            f"{format_bytes(driver_budget)} may be used."
        )
    states = set(workers["residency"])
    text = (
        verdict(next(iter(obstacles), None)),
        *sentences(_placement(seats, walks)),
        *_remarks(stages, site, one),
    )
    most = Budget(int(workers["device_budget"].max()), int(workers["host_budget"].max()))
    residency = states.pop() if len(states) == 1 else "partial"
    return Plan(table, chunk_size, residency, not obstacles, workers, most, text, driver_budget)


def _walk(
    stages: Sequence[Stage], size: CountsSize, site: Site, seat: Seat, *, is_roomiest: bool
) -> Walk:
    count, share = min(len(site.seats), size.n_obs), site.share(size)
    if site.sends_rows:
        is_dense = share.entries == share.n_obs * share.n_vars
        sent = int(share.entries * (share.entry_bytes if is_dense else _SENT_BYTES_AN_ENTRY))
        share = replace(share, in_memory=True, held_bytes=sent + 8 * share.n_obs)
    needs = []
    for stage in stages:
        step = stage.step
        takes_part = step.runs_on in {"rows", "queries"} or (step.runs_on == "one" and is_roomiest)
        needs.append((step.name, step.worker_footprint(stage.work, count) if takes_part else _IDLE))
    planned = settings.chunk_size or share.planned_chunk_size(site.backend, seat.budget)
    chunk_size, seen = min(planned, share.n_obs), stages[0].work.seen
    return walk(needs, share, chunk_size, site.backend, seat.budget, seen=seen)


def _on_driver(stage: Stage, size: CountsSize, site: Site) -> int:
    """Return what the driver holds: results or, for work of its own, blocks that pass through."""
    if stage.step.runs_on != "driver":
        return driver_bytes(stage.need, stage.held)
    chunk_size = replace(site, backend="cpu", seats=()).planned_chunk_size(size)
    need = stage.step.footprint(replace(stage.work, backend="cpu"))
    return stage.held + allot(size, chunk_size, "cpu", site.budget, need).least.host


def _placement(seats: Sequence[Seat], walks: Sequence[Walk]) -> str:
    """Say where the blocks stay, once for all workers that are alike."""
    alike: dict[str, list[str]] = {}
    for seat, found in zip(seats, walks, strict=True):
        alike.setdefault(found.placement, []).append(seat.name)
    if len(alike) == 1:
        return f"of each worker's share, {walks[0].placement}"
    commonest = max(alike, key=lambda placement: len(alike[placement]))
    others = [f"on {', '.join(names)}, {it}" for it, names in alike.items() if it != commonest]
    return f"of a worker's share, {commonest}; but {'; '.join(others)}"


def _title(step: str) -> str:
    return {"leiden": "Leiden", "umap": "UMAP"}.get(step, step)


def _remarks(stages: Sequence[Stage], site: Site, one: str) -> list[str]:
    """Say what more workers would not help with."""
    ways = {
        "queries": "For {}, every worker holds all points and searches for its share of them.",
        "one": f"{{}} will run on {one}, and must fit there.",
        "driver": "The driver runs {} by itself, on its CPU.",
    }
    remarks = [
        sentence.format(" and ".join(names))
        for way, sentence in ways.items()
        if (names := [_title(it.step.name) for it in stages if it.step.runs_on == way])
    ]
    if site.sends_rows:
        remarks.append("The workers cannot read this source, so each is sent its rows to hold.")
    return remarks
