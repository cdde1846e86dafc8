"""`Dataset`, a thin front for the steps, the annotations and the store."""

from __future__ import annotations

import copy
import threading
import time
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from gpukit.config import settings
from gpukit.dataset import (
    events,
    export,
    overwritten,
    planning,
    script,
    standard,
    transition,
    writing,
)
from gpukit.dataset.annotations import Annotations
from gpukit.dataset.graph import GraphAnalysis
from gpukit.dataset.history import Record, Stage, find_stage
from gpukit.dataset.mirror import Mirror
from gpukit.dataset.preprocessing import Preprocessing
from gpukit.dataset.summary import Summary
from gpukit.engine.budget import Footprint
from gpukit.engine.dispatch import dispatch, working_backend
from gpukit.engine.pipeline import visit
from gpukit.engine.session import engine_lock
from gpukit.engine.store import Store
from gpukit.errors import DeviceError, GpukitError, InputError
from gpukit.steps.subset import Subset, resolve_positions
from gpukit.steps.workflow import Workflow

if TYPE_CHECKING:
    import os
    from collections.abc import Iterator

    from anndata import AnnData

    from gpukit.engine.residency import Residency
    from gpukit.plan.plan import Plan
    from gpukit.plot import Plots
    from gpukit.steps.base import Step

# Lines ported from scanpy assign to these, which would otherwise do nothing in silence.
_NOT_SETTABLE = {
    **{name: f"Set ds.adata.{name} instead." for name in ("obs_names", "var_names", "varp")},
    **dict.fromkeys(
        ("X", "layers", "raw"),
        "The counts never change; ds.to_anndata() gives a copy with matrices.",
    ),
}


def _of_adata(name: str) -> Any:
    return property(
        lambda self: getattr(self.adata, name),
        lambda self, value: setattr(self.adata, name, value),
        doc=f"The same as `adata.{name}`.",
    )


class Dataset(Preprocessing, GraphAnalysis):
    """Counts that never change, and everything that steps have made of them. See `gk.open`."""

    obs, var, uns, shape = map(_of_adata, ("obs", "var", "uns", "shape"))
    obsm, varm, obsp = map(_of_adata, ("obsm", "varm", "obsp"))
    __iter__ = None  # Or Python would iterate by making a subset of each cell.

    def __init__(
        self,
        store: Store,
        annotations: Annotations,
        stages: tuple[Stage, ...],
        earlier: tuple[Record, ...] = (),
    ) -> None:
        self._store, self._mirror, self._stages = store, Mirror(annotations), stages
        self._earlier = earlier
        self._busy = threading.RLock()

    @property
    def adata(self) -> AnnData:
        """Always the same AnnData: the kept cells and genes, annotations and results, no `X`."""
        return self._mirror.adata

    @property
    def history(self) -> tuple[Record, ...]:
        """A record of each step so far, starting with those of the file that was resumed."""
        return (*self._earlier, *(stage.record for stage in self._stages))

    @property
    def residency(self) -> Residency:
        """Where the counts are now."""
        return self._store.residency

    @property
    def plot(self) -> Plots:
        """Figures, as HoloViews objects."""
        from gpukit.plot import Plots

        return Plots(self)

    def dashboard(self) -> Any:
        """Return widgets for memory, QC and the graph, to be shown in a notebook."""
        from gpukit.notebook import dashboard

        return dashboard(self)

    def run(self, **parameters: Any) -> Self:
        """Run the standard workflow, from QC to clusters and UMAP.

        The keywords, with their defaults: `min_genes=200`, `max_genes=None`, `max_pct_mt=20`,
        `min_cells=3`, `target_sum=1e4`, `n_top_genes=2000`, `batch_key=None`, `max_value=10`,
        `n_comps=50`, `n_neighbors=15`, `resolution=1.0`, `umap=True`, `random_state=0`. None
        leaves a threshold out. If a step fails, the ones before it stand.
        """
        with self._exclusive():
            for planned in Workflow.of(parameters).steps():
                if step := standard.as_applicable(planned, self._mirror.read()):
                    self._apply(step)
        return self

    def estimate(self, **parameters: Any) -> Plan:
        """Say what `run` with these keywords would take, without reading the counts."""
        return planning.plan_for(self._store, self._mirror.read(), Workflow.of(parameters).steps())

    def code(self) -> str:
        """Return a script that replays the history, and marks any input that it cannot recreate."""
        return script.write_script(self._store.source, self._stages, self._earlier)

    def rewind(self, step: int | str = -1) -> Self:
        """Go back to before a step, given by its index in `history` or by name (its first run)."""
        with self._exclusive():
            at = find_stage(self._stages, step, self._earlier)
            now = overwritten.undo(self._mirror.read(), self._stages[at:])
            earlier = transition.compute_again(self._store, now, self._stages[:at])
            self._commit(earlier, self._stages[:at])
        events.announce(self)
        return self

    def __getitem__(self, index: Any) -> Dataset:
        """Return a new dataset of some cells, or `[cells, genes]`, which shares the counts.

        Each is a mask, names, positions or a slice.
        """
        parts = index if isinstance(index, tuple) else (index,)
        if not 1 <= len(parts) <= 2:
            raise InputError("Select with ds[cells] or ds[cells, genes].")
        with self._exclusive():
            now = self._mirror.read()
            cells = resolve_positions(parts[0], now["obs"].index, "cells")
            genes = resolve_positions((*parts, ...)[1], now["var"].index, "genes")
            selection = script.spell_selection(now, cells, genes)
            after, stage = self._advance(Subset(cells=cells, genes=genes), selection)
            subset = Dataset(self._store, after.detached(), (*self._stages, stage), self._earlier)
        events.announce(subset, stage.record)
        return subset

    def to_anndata(self, genes: Any = None) -> AnnData:
        """Return a copy with `X` normalised and logged as far as was asked, and `layers["counts"]`.

        `genes` is a mask, names or positions. A copy that would not fit is a `MemoryBudgetError`.
        """
        with self._exclusive():
            now = self._mirror.read()
            self._mirror.warn_of_matrices("the copy")
            return export.to_anndata(self._store, now, genes)

    def write(
        self, path: str | os.PathLike[str], *, counts: bool = True, overwrite: bool = False
    ) -> None:
        """Write a standard AnnData, as `.h5ad` or `.zarr`, that `gk.open` resumes from.

        It holds `X` as in `to_anndata`, `layers["counts"]`, the source's other layers, all
        annotations, and the history in `uns["gpukit"]`; with `counts=False`, no matrix. The file
        appears whole or not at all. Replacing one needs `overwrite=True`, and one that an open
        dataset reads from is never replaced.
        """
        with self._exclusive():
            now = self._mirror.read()
            self._mirror.warn_of_matrices("the file")
            writing.write(self._store, now, self.history, path, counts=counts, overwrite=overwrite)

    def to_device(self) -> Self:
        """Bring the counts to the GPU now, as far as the budget allows."""
        if working_backend() != "cuda":
            raise DeviceError(
                "The backend is the CPU, so there is no device to bring the counts to."
            )

        with self._exclusive():
            held, need = self._mirror.annotations.nbytes(), Footprint(device=2**20)
            dispatch("to_device", self._store, lambda *_: need, held, lambda it: it.each(visit))
        events.announce(self)
        return self

    def release(self) -> Self:
        """Give back the memory that the counts take. The next step reads them again."""
        with self._exclusive(), engine_lock:
            self._store.release()
        events.announce(self)
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _NOT_SETTABLE:
            raise InputError(f"A dataset has no {name} to set. {_NOT_SETTABLE[name]}")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return self._summary().text()

    def _repr_html_(self) -> str:
        return self._summary().html()

    def _summary(self) -> Summary:
        return Summary(self._mirror.peek(), self.residency, self.history)

    def _apply(self, step: Step) -> None:
        with self._exclusive():
            after, stage = self._advance(step)
            self._commit(after, (*self._stages, stage))
        events.announce(self, stage.record)

    def _advance(self, step: Step, selection: str | None = None) -> tuple[Annotations, Stage]:
        started, now = time.perf_counter(), self._mirror.read()
        after, user_inputs, cost = transition.advance(self._store, now, step)
        seconds = time.perf_counter() - started
        record = Record(step.name, copy.deepcopy(step.params), seconds, **vars(cost))
        displaced = overwritten.displaced(now, after.state)
        return after, Stage(
            record, step, now.state, tuple(user_inputs), settings.chunk_size, selection, displaced
        )

    def _commit(self, annotations: Annotations, stages: tuple[Stage, ...]) -> None:
        self._mirror.write(annotations)
        self._stages = stages

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        if not self._busy.acquire(blocking=False):
            raise GpukitError("A step is running on this dataset. Wait for it, or cancel it.")
        try:
            yield
        finally:
            self._busy.release()
