"""Host memory: how much there is to take, and how much a step took."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

_SAMPLE_SECONDS = 0.01


@dataclass(frozen=True)
class _Cgroup:
    limit: Path
    usage: Path
    #: The lines of memory.stat that count page cache, which the kernel gives up on demand.
    reclaimable: tuple[str, str]

    def headroom(self, at_most: int) -> int:
        if (free := int(self.limit.read_text()) - int(self.usage.read_text())) >= at_most:
            return at_most  # memory.stat is slow to read.
        stat = dict(map(str.split, (self.limit.parent / "memory.stat").read_text().splitlines()))
        cached = sum(int(stat.get(name, 0)) for name in self.reclaimable)
        return min(free + cached, at_most)


@cache
def _cgroups(root: Path) -> tuple[_Cgroup, ...]:
    """List this process's memory cgroups and their ancestors, any of which can set the limit."""
    listing = root / "proc/self/cgroup"
    groups = []
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        own = PurePosixPath(path.lstrip("/"))
        for folder in (own, *own.parents):
            if controllers:
                base = root / "sys/fs/cgroup/memory" / folder
                files = base / "memory.limit_in_bytes", base / "memory.usage_in_bytes"
                groups.append(_Cgroup(*files, ("total_inactive_file", "total_active_file")))
            else:
                base = root / "sys/fs/cgroup" / folder
                files = base / "memory.max", base / "memory.current"
                groups.append(_Cgroup(*files, ("inactive_file", "active_file")))
    return tuple(group for group in groups if group.limit.exists())


def available_host_bytes(root: Path = Path("/")) -> int:
    """Return what this process could still take, within the limits of Slurm, Docker or Binder."""
    available = int(psutil.virtual_memory().available)
    for group in _cgroups(root):
        with suppress(OSError, ValueError):  # A limit of "max" is none.
            available = group.headroom(available)
    return max(available, 0)


@dataclass
class Growth:
    """How far the process's resident memory rose above where it began."""

    peak_bytes: int = 0


def high_water_bytes() -> int:
    """Return the most resident memory that this process has had, or 0 where that is not kept."""
    with suppress(OSError):
        if found := re.search(rb"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_bytes()):
            return 1024 * int(found[1])
    return 0


@contextmanager
def measure_growth() -> Iterator[Growth]:
    """Sample resident memory while the block runs.

    No sample is taken while a library holds the interpreter's lock, as igraph does. Such a peak
    is seen only if it moves the high-water mark, which is the user's and so is not reset.
    """
    process, growth, finished = psutil.Process(), Growth(), threading.Event()
    start, earlier_mark = process.memory_info().rss, high_water_bytes()

    def sample() -> None:
        while True:
            last = finished.wait(_SAMPLE_SECONDS)
            growth.peak_bytes = max(growth.peak_bytes, process.memory_info().rss - start)
            if last:
                return

    sampler = threading.Thread(target=sample, name="gpukit-memory", daemon=True)
    sampler.start()
    try:
        yield growth
    finally:
        finished.set()
        sampler.join()
        if (mark := high_water_bytes()) > earlier_mark:
            growth.peak_bytes = max(growth.peak_bytes, mark - start)
