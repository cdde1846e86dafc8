"""Checked passes over the rows of vectors, within the budgets."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gpukit.backends.selection import current_backend
from gpukit.engine.budget import Footprint
from gpukit.engine.session import current_budget, engine_lock, execute
from gpukit.search.tall import Tall
from gpukit.vectors.store import VectorStore

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from numpy.typing import NDArray

    from gpukit.backends.protocol import Array
    from gpukit.engine.budget import Spread
    from gpukit.engine.pipeline import Counts
    from gpukit.vectors.projection import Projection

_Result = TypeVar("_Result")
_TILE_ELEMENTS = {"cuda": 2**24, "cpu": 2**19}
# The most float64 copies of a tile, and of a matrix of columns by columns, that any pass holds.
_TILE_COPIES, _SQUARE_COPIES = 8, 10
_SOLVER_WORKSPACE_BYTES = 2**24


@dataclass(frozen=True)
class Job:
    """A piece of work, as the plan and the engine see it."""

    name: str
    #: What it holds beside its tiles, on the backend of this name.
    holds: Callable[[str], Footprint] = lambda _: Footprint()
    #: False where rows are only copied.
    computes: bool = True
    runs_on: Spread = "driver"


@dataclass(frozen=True)
class Rows:
    """Stored rows, or what some projections make of them as they pass."""

    store: VectorStore
    label: str
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    projections: tuple[Projection, ...] = ()

    @classmethod
    def of_source(cls, source: Any) -> Rows:
        """Return all rows of a `VectorSource`."""
        return cls(VectorStore(source), source.label, source.matrix.shape, source.matrix.dtype)

    def projected(self, projection: Projection, name: str) -> Rows:
        """Return rows that are computed from these."""
        shape = self.shape[0], projection.basis.shape[1]
        projections = *self.projections, projection
        return Rows(self.store, f"{name} of {self.label}", shape, projection.dtype, projections)

    def footprint(self, job: Job, backend: str, chunk_size: int) -> Footprint:
        """Return the most that a job holds beside the blocks."""
        size, need = self.store.size, job.holds(backend)
        tile = 8 * size.n_vars * min(self._tile_rows(backend), size.block_rows(chunk_size))
        squares = scratch = 0
        if job.computes or self.projections:
            squares = 8 * size.n_vars**2 * (_SQUARE_COPIES + 2 * len(self.projections))
            scratch = _TILE_COPIES * tile + squares + _SOLVER_WORKSPACE_BYTES * (backend == "cuda")
        if backend == "cpu":
            return replace(need, host=need.host + scratch)
        host = need.host + squares + 2 * tile
        return replace(need, device=need.device + scratch + 2**20, host=host)

    def run(self, job: Job, work: Callable[[Counts], _Result]) -> _Result:
        """Make room for the job, and do its work. See `execute`."""

        def footprint(backend: str) -> Footprint:
            budget = current_budget(current_backend()[1], 0)
            return self.footprint(job, backend, self.store.next_chunk_size(backend, budget))

        with engine_lock:
            return execute(job.name, self.store, footprint, 0, work)[0]

    def tiles(self, counts: Counts) -> Iterator[tuple[int, Array]]:
        """Yield runs of rows on the backend, each after the number of its first. Never write."""
        stored, step = self.store.source.matrix, self._tile_rows(counts.backend.name)
        projections = [projection.on(counts.backend) for projection in self.projections]
        for block in counts.blocks():
            span = block.span
            values = block.buffer[: span.entries * stored.dtype.itemsize].view(stored.dtype)
            values = values.reshape(span.rows, stored.shape[1])
            for at in range(0, span.rows, step):
                tile = values[at : at + step]
                for project in projections:
                    tile = project(span.start + at, tile)
                yield span.start + at, tile

    def tall(self, counts: Counts) -> Tall:
        """Return the rows for a piece of work that is under way."""
        return Tall(self.label, self.shape, self.dtype, partial(self.tiles, counts))

    def gather(self, counts: Counts) -> NDArray[Any]:
        """Return all rows on the host."""
        out = np.empty(self.shape, self.dtype)
        for start, tile in self.tiles(counts):
            counts.backend.to_host(tile, out[start : start + len(tile)])
        return out

    @property
    def nbytes(self) -> int:
        """The size of all rows."""
        return self.shape[0] * self.shape[1] * self.dtype.itemsize

    def _tile_rows(self, backend: str) -> int:
        # A tile that is not tall would spend most of a QR on the triangle that is carried along.
        width: int = self.store.source.matrix.shape[1]
        return max(_TILE_ELEMENTS[backend] // width, 4 * width)
