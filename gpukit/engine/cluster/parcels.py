"""Values with a checksum that is made where they were computed, and compared where they arrive."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from gpukit.threads import map_threads

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

_LEAST_FRAME_BYTES = 2**16
_STRETCH_BYTES = 2**23


class DamagedError(Exception):
    """A parcel is not what was sealed."""


@dataclass(frozen=True)
class Parcel:
    """A pickle, then the large buffers that it refers to."""

    frames: list[NDArray[np.uint8]]
    checksum: str

    @property
    def nbytes(self) -> int:
        """What travels."""
        return sum(map(len, self.frames))

    def for_message(self) -> dict[str, Any]:
        """Mark each frame apart. In a pickle of Dask's, the scheduler's links would copy it."""
        from distributed.protocol import to_serialize

        return {"frames": list(map(to_serialize, self.frames)), "checksum": self.checksum}


def seal(value: Any, token: str) -> Parcel:
    """Pack a value for whoever knows the token. Its arrays are not copied, and must not change."""
    import cloudpickle  # type: ignore[import-untyped, unused-ignore]

    buffers: list[Any] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes >= _LEAST_FRAME_BYTES:
            buffers.append(buffer.raw())
        return not is_large

    pickled = cloudpickle.dumps(value, 5, stays_inside)
    frames = [np.frombuffer(buffer, np.uint8) for buffer in (pickled, *buffers)]
    return Parcel(frames, _checksum(token, frames))


def unseal(parcel: Any, token: str) -> Any:
    """Return the value in a parcel's fields. It is a copy, since Dask's frames may be unaligned."""
    try:
        frames = [np.empty(len(frame), np.uint8) for frame in parcel["frames"]]
        is_whole = _checksum(token, frames, parcel["frames"]) == parcel["checksum"]
    except (LookupError, TypeError, ValueError) as error:
        raise DamagedError("was not recognisable") from error
    if not is_whole:
        zeroed = any(not frame.any() for frame in frames)
        raise DamagedError(f"failed its checksum{', and has buffers of zeros' * zeroed}")
    return pickle.loads(frames[0].data, buffers=[frame.data for frame in frames[1:]])


def _checksum(
    token: str, frames: Sequence[NDArray[Any]], origins: Sequence[NDArray[Any]] | None = None
) -> str:
    """Hash the frames side by side, each stretch after it was filled from its origin, if given."""

    def digest(place: tuple[int, slice]) -> bytes:
        number, stretch = place
        if origins is not None:
            frames[number][stretch] = origins[number][stretch]
        return xxhash.xxh3_128_digest(frames[number][stretch].data)

    places = [
        (number, slice(start, start + _STRETCH_BYTES))
        for number, frame in enumerate(frames)
        for start in range(0, len(frame), _STRETCH_BYTES)
    ]
    heading = f"{token} {[len(frame) for frame in frames]}".encode()
    # Threads of their own, since those that read a Dask array wait here for its chunks.
    return xxhash.xxh3_128_hexdigest(heading + b"".join(map_threads(digest, places, "parcels")))
