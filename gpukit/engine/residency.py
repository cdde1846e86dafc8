"""Where the blocks of a source are."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from gpukit.units import format_bytes

Place = Literal["disk", "host", "device", "partial"]


class WorkerResidency(NamedTuple):
    """Where one worker's rows are now. See `Residency`."""

    name: str
    state: Place
    device_bytes: int
    host_bytes: int


@dataclass(frozen=True)
class Residency:
    """Where the counts are now.

    Attributes
    ----------
    state
        "disk", "host", "device", or "partial" when they are spread over more than one of these.
    device_bytes, host_bytes
        The packed blocks that gpukit holds. An AnnData's own matrix is not counted.
    workers
        On a cluster, the same of each worker that has rows, with its `name`. The bytes add up.
    """

    state: Place
    device_bytes: int
    host_bytes: int
    workers: tuple[WorkerResidency, ...] = ()

    def __str__(self) -> str:
        held = (self.device_bytes, "on the GPU"), (self.host_bytes, "in host memory")
        sizes = ", ".join(f"{format_bytes(size)} {place}" for size, place in held if size)
        if sizes and (count := len(self.workers)):
            sizes += f", over {count} worker{'s' * (count > 1)}"
        return f"{self.state} ({sizes})" if sizes else self.state
