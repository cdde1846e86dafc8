"""What a worker's process runs, and what it finds on its machine. Sizes are bytes."""

import os
import socket
import sys
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import psutil
import xxhash

from gpukit.backends.selection import cuda_obstacle
from gpukit.device.hardware import find_gpus
from gpukit.device.host import available_host_bytes
from gpukit.device.packages import installed_packages
from gpukit.engine.session import held_host_bytes
from gpukit.engine.store import stores

#: dask-cuda and Slurm both make a worker's own GPU its first.
DEVICE = 0
_LIBRARIES = "anndata", "dask", "distributed", "h5py", "numba", "numpy", "pandas", "scipy", "zarr"
_NEVER_ON_WORKERS = {"checkup.py", "cli.py", "notebook", "plan", "plot"}
_PROCESS = os.urandom(16).hex()


class WorkerGpu(NamedTuple):
    """`held` is what gpukit has of it already, and `pool` what the user's RMM pool has."""

    identity: str
    name: str
    free: int
    held: int
    pool: int = 0
    cupy_uses_pool: bool = False


class Machine(NamedTuple):
    """A worker's host. `held` is the part of `resident` that is gpukit's blocks."""

    host: str
    #: Processes of one Slurm job or container are in one group, and share its limits.
    group: str
    cores: int
    affinity: frozenset[int]
    free_on_host: int
    free_in_group: int
    resident: int
    held: int
    gpu: WorkerGpu | None = None
    #: Why it has no GPU, if one was asked for.
    obstacle: str | None = None
    sees_gpu: bool = False
    #: The blocks on the host and on the GPU.
    counts: int = 0
    #: As the scheduler lists it.
    address: str = ""
    name: str = ""
    memory_limit: int | None = None


@cache
def own_versions() -> dict[str, str]:
    """Return the versions of Python and the libraries, and a digest of gpukit's source."""
    package, digest = Path(__file__).parents[2], xxhash.xxh3_64()
    for parts in sorted(path.relative_to(package).parts for path in package.rglob("*.*")):
        is_hidden = any(part.startswith(".") for part in parts)
        is_source = parts[-1].endswith((".py", ".cu", ".cuh")) and not is_hidden
        if is_source and parts[0] not in _NEVER_ON_WORKERS:
            digest.update(package.joinpath(*parts).read_bytes().replace(b"\r\n", b"\n"))
    versions = {"Python": "{}.{}".format(*sys.version_info), "gpukit's source": digest.hexdigest()}
    return versions | {name: metadata.version(name) for name in _LIBRARIES}


def introduce() -> dict[str, str]:
    """Answer in types that any version can read."""
    cuda = {name.partition("-")[0]: it for name, it in installed_packages().items()}
    return {**own_versions(), "CuPy and RMM": str(cuda), "process": f"{os.getpid()} {_PROCESS}"}


def inspect(wants_gpu: bool) -> Machine:
    """Look around. Trying a GPU takes seconds the first time, so keep this off the event loop."""
    import joblib

    obstacle = cuda_obstacle(DEVICE) if wants_gpu else None
    groups = Path("/proc/self/cgroup")
    return Machine(
        gpu=_inspect_gpu() if wants_gpu and not obstacle else None,
        obstacle=obstacle,
        sees_gpu=bool(find_gpus()),
        host=socket.gethostname(),
        group=groups.read_text() if groups.exists() else "",
        cores=int(joblib.cpu_count()),
        affinity=frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()),
        free_on_host=int(psutil.virtual_memory().available),
        free_in_group=available_host_bytes(),
        resident=int(psutil.Process().memory_info().rss),
        held=held_host_bytes(0),
        counts=sum(store.device.nbytes + store.host.nbytes for store in list(stores)),
    )


def _inspect_gpu() -> WorkerGpu:
    from gpukit.backends.cuda.backend import cuda_backend
    from gpukit.device import buffers

    backend = cuda_backend(DEVICE)
    held = max(backend.memory.reserved_bytes(), backend.memory.used_bytes)
    identity, free = buffers.identity(DEVICE), buffers.free_bytes(DEVICE)
    pool = buffers.users_pool_bytes(DEVICE), buffers.cupy_uses_rmm()
    return WorkerGpu(identity, backend.card.name, free, held, *pool)
