"""Values with a checksum that is made where they were computed, and compared where they arrive."""

import pickle
import time
from functools import cache
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from gpukit.config import settings
from gpukit.engine.cluster import checks
from gpukit.threads import map_threads

#: A checksum, the sizes of a pickle and of its large buffers, and all those in parts.
Frames = list[NDArray[np.uint8]]
# Dask would cut a much larger frame itself, and join it again with a slow copy.
_LEAST_FRAME_BYTES, _PART_BYTES = 2**16, 2**24


def pack(value: object, label: str) -> Frames:
    """Pack a value under a label. Its arrays are not copied, and must not change."""
    import cloudpickle  # type: ignore[import-untyped, unused-ignore]

    large: list[memoryview] = []

    def is_small(buffer: pickle.PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes >= _LEAST_FRAME_BYTES:
            large.append(buffer.raw())
        return not is_large

    whole = [np.frombuffer(it, np.uint8) for it in (cloudpickle.dumps(value, 5, is_small), *large)]
    frames = [np.array([len(it) for it in whole], np.int64).view(np.uint8), *_parts(whole)]
    return [np.frombuffer(_checksum(label, frames), np.uint8), *frames]


def unpack(frames: Frames, label: str) -> Any:
    """Return the value, if it is whole. It is a copy, since Dask's buffers may be unaligned."""
    try:
        is_whole = frames[0].tobytes() == _checksum(label, frames[1:])
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise checks.DamagedError("was not recognisable") from error
    if not is_whole:
        zeroed = any(not frame.any() for frame in frames)
        raise checks.DamagedError(f"failed its checksum{', and has buffers of zeros' * zeroed}")
    own = [np.empty(size, np.uint8) for size in frames[1].view(np.int64)]
    map_threads(lambda it: np.copyto(*it), zip(_parts(own), frames[2:], strict=True), "checksums")
    return pickle.loads(own[0].data, buffers=[it.data for it in own[1:]])


def fetch_chunk(key: Any, worker: Any = None) -> Any:
    """Get a chunk of a persisted Dask array. No task packs it: Dask might move it, unchecked."""
    if worker and key in worker.data:
        return worker.data[key]
    client = _client_of(worker) if worker else settings.client
    for _ in range(checks.ATTEMPTS):
        holder = _holder_of(client, key)
        answer = checks.ask(client, _packed, [holder], key, seconds=checks.PATIENCE_SECONDS)[holder]
        if not isinstance(answer, OSError | KeyError):  # Dask computes a lost one again.
            break
    try:
        if isinstance(answer, Exception):
            raise answer
        return unpack(answer, str(key))
    except Exception as error:
        ends = [holder, worker.address] if worker else [holder]
        raise checks.mismatch(f"A chunk of the Dask array {checks.fault(error)}", ends) from error


def _parts(whole: Frames) -> Frames:
    return [it[at : at + _PART_BYTES] for it in whole for at in range(0, len(it), _PART_BYTES)]


def _checksum(label: str, frames: Frames) -> bytes:
    # Threads of their own, since those that read a Dask array wait here for its chunks.
    digests = map_threads(xxhash.xxh3_128_digest, [it.data for it in frames], "checksums")
    return xxhash.xxh3_128_digest(b"".join([label.encode(), *digests]))


@cache
def _client_of(worker: Any) -> Any:
    from distributed import Client

    return Client(worker.scheduler.address, security=worker.security, set_as_default=False)


def _holder_of(client: Any, key: Any) -> str:
    """Wait until the chunk is computed. `persist` returns before the scheduler has its graph."""

    def holder_or_state(dask_scheduler: Any) -> Any:
        task = dask_scheduler.tasks.get(key)
        return next((it.address for it in task.who_has or ()), task.state) if task else "unknown"

    deadline = time.monotonic() + checks.PATIENCE_SECONDS
    while "://" not in (found := str(client.run_on_scheduler(holder_or_state))):
        if found == "erred" or (found == "unknown" and time.monotonic() > deadline):
            raise RuntimeError(f"the chunk {key} is {found} on this cluster. Persist it there")
        time.sleep(checks.POLL_SECONDS)
    return found


def _packed(key: Any, dask_worker: Any) -> Frames:
    return pack(dask_worker.data[key], str(key))
