"""Checked passes over the rows of vectors, within the budgets."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gpukit.backends.selection import own_backend
from gpukit.config import settings
from gpukit.engine.budget import Footprint
from gpukit.engine.cluster.attach import attached
from gpukit.engine.dispatch import dispatch
from gpukit.engine.session import current_budget, engine_lock, execute
from gpukit.search.tall import Tall
from gpukit.vectors.store import VectorStore

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from numpy.typing import NDArray

    from gpukit.backends.protocol import Array
    from gpukit.engine.budget import Spread
    from gpukit.engine.passes import Passes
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
class View:
    """What `Rows` make of the blocks of a share, in a form that can go to a worker."""

    label: str
    width: int
    dtype: np.dtype[Any]
    projections: tuple[Projection, ...]

    def tiles(self, counts: Counts) -> Iterator[tuple[int, Array]]:
        """Yield runs of rows on the backend, each after its first's number in the share."""
        stored: Any = counts.store.source.matrix
        step, first = _tile_rows(counts.n_vars, counts.backend.name), counts.store.first_row
        projections = [projection.on(counts.backend) for projection in self.projections]
        for block in counts.blocks():
            span = block.span
            values = block.buffer[: span.entries * stored.dtype.itemsize].view(stored.dtype)
            values = values.reshape(span.rows, counts.n_vars)
            for at in range(0, span.rows, step):
                tile = values[at : at + step]
                for project in projections:
                    tile = project(first + span.start + at, tile)
                yield span.start + at, tile

    def tall(self, counts: Counts) -> Tall:
        """Return the share's rows."""
        return Tall(self.label, (counts.n_obs, self.width), self.dtype, partial(self.tiles, counts))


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
        tile = 8 * size.n_vars * min(_tile_rows(size.n_vars, backend), size.block_rows(chunk_size))
        squares = scratch = 0
        if job.computes or self.projections:
            squares = 8 * size.n_vars**2 * (_SQUARE_COPIES + 2 * len(self.projections))
            scratch = _TILE_COPIES * tile + squares + _SOLVER_WORKSPACE_BYTES * (backend == "cuda")
        if backend == "cpu":
            return replace(need, host=need.host + scratch)
        host = need.host + squares + 2 * tile
        return replace(need, device=need.device + scratch + 2**20, host=host)

    def run(self, job: Job, work: Callable[[Counts], _Result], held: int = 0) -> _Result:
        """Do the job's work in this process, beside `held` bytes on the host. See `execute`."""
        with engine_lock:
            return execute(job.name, self.store, partial(self._need_here, job), held, work)[0]

    def spread(self, job: Job, work: Callable[[Passes], _Result]) -> _Result:
        """Do the job's work on the cluster, if there is one. See `dispatch`."""

        def footprint(backend: str, _workers: int) -> Footprint:
            if (roster := attached()) is None:
                return self._need_here(job, backend)
            planned = (
                self.store.size.planned_chunk_size(backend, it.budget) for it in roster.workers()
            )
            return self.footprint(job, backend, settings.chunk_size or max(planned))

        with engine_lock:
            return dispatch(job.name, self.store, footprint, 0, work)[0]

    @property
    def view(self) -> View:
        """These rows without their store."""
        return View(self.label, self.shape[1], self.dtype, self.projections)

    def tiles(self, counts: Counts) -> Iterator[tuple[int, Array]]:
        """Yield runs of rows on the backend, each after the number of its first. Never write."""
        return self.view.tiles(counts)

    def tall(self, counts: Counts) -> Tall:
        """Return the rows for a piece of work that is under way."""
        return self.view.tall(counts)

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

    def _need_here(self, job: Job, backend: str) -> Footprint:
        budget = current_budget(own_backend()[1], 0)
        return self.footprint(job, backend, self.store.next_chunk_size(backend, budget))


def _tile_rows(width: int, backend: str) -> int:
    # A tile that is not tall would spend most of a QR on the triangle that is carried along.
    return max(_TILE_ELEMENTS[backend] // width, 4 * width)
