"""What a worker finds out about itself and its machine."""

from __future__ import annotations

import asyncio
import os
import socket
import uuid
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from gpukit.backends.selection import cuda_obstacle
from gpukit.device.hardware import find_gpus
from gpukit.device.host import available_host_bytes
from gpukit.engine.cluster import transport
from gpukit.engine.cluster.versions import own_versions

#: dask-cuda and Slurm both make a worker's own GPU its first.
DEVICE = 0


@dataclass(frozen=True)
class GpuSurvey:
    """A worker's GPU. Sizes are bytes."""

    identity: str
    name: str
    versions: dict[str, str]
    free: int
    #: What gpukit holds there already, and could use again.
    held: int
    #: What the user's RMM pool has reserved, and whether CuPy draws on it.
    pool: int = 0
    cupy_uses_pool: bool = False


@dataclass(frozen=True)
class Survey:
    """A worker's process and host. Sizes are bytes."""

    host: str
    #: Workers of one Slurm job or container are in one group, and share its limits.
    group: str
    cores: int
    #: The cores that it is bound to; empty where the system does not say.
    affinity: frozenset[int]
    free_on_host: int
    free_in_group: int
    resident: int
    #: The part of `resident` that is gpukit's blocks.
    held: int
    gpu: GpuSurvey | None = None
    #: Why it has no GPU, if one was asked for.
    obstacle: str | None = None
    sees_gpu: bool = False


@cache
def process_token(pid: int) -> str:
    """Name this process among those of all machines."""
    return f"{pid} {uuid.uuid4()}"


def greet(dask_worker: Any) -> dict[str, str]:
    """On a worker: get ready for test buffers, and answer in types that any version can read."""
    transport.listen(dask_worker)
    return {**own_versions(), "process": process_token(os.getpid())}


async def survey(wants_gpu: bool) -> Survey:
    """On a worker: look around, off the event loop, since trying a GPU takes seconds."""
    return await asyncio.to_thread(_survey, wants_gpu)


def _survey(wants_gpu: bool) -> Survey:
    import joblib

    from gpukit.engine.store import stores

    obstacle = cuda_obstacle(DEVICE) if wants_gpu else None
    gpu = _survey_gpu() if wants_gpu and not obstacle else None
    groups = Path("/proc/self/cgroup")
    return Survey(
        host=socket.gethostname(),
        group=groups.read_text() if groups.exists() else "",
        cores=int(joblib.cpu_count()),
        affinity=frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()),
        free_on_host=int(psutil.virtual_memory().available),
        free_in_group=available_host_bytes(),
        resident=int(psutil.Process().memory_info().rss),
        held=sum(store.host.nbytes for store in list(stores)),
        gpu=gpu,
        obstacle=obstacle,
        sees_gpu=bool(find_gpus()),
    )


def _survey_gpu() -> GpuSurvey:
    from gpukit.backends.cuda.backend import cuda_backend
    from gpukit.device import buffers, packages

    backend = cuda_backend(DEVICE)
    installed = packages.installed_packages()
    return GpuSurvey(
        identity=buffers.identity(DEVICE),
        name=backend.card.name,
        versions={name.partition("-")[0]: version for name, version in installed.items()},
        free=buffers.free_bytes(DEVICE),
        held=backend.memory.reserved_bytes() or backend.memory.used_bytes,
        pool=buffers.users_pool_bytes(DEVICE),
        cupy_uses_pool=buffers.cupy_uses_rmm(),
    )
