"""`Dataset`, a thin front for the steps, the annotations and the store."""

from __future__ import annotations

import copy
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self, TypeVar

from gpukit.config import settings
from gpukit.dataset import (
    columns,
    events,
    export,
    overwritten,
    planning,
    script,
    transition,
    writing,
)
from gpukit.dataset.following import follow
from gpukit.dataset.getters import Getters
from gpukit.dataset.graph import GraphAnalysis
from gpukit.dataset.history import HistoryEntry, Record, find_entry
from gpukit.dataset.live_adata import LiveAnnData
from gpukit.dataset.preprocessing import Preprocessing
from gpukit.dataset.pseudobulk import Pseudobulk
from gpukit.dataset.running import ToDevice, run_task
from gpukit.dataset.samples import SampleAnalysis
from gpukit.dataset.scoring import GeneScores
from gpukit.dataset.summary import Summary
from gpukit.dataset.trajectories import Trajectories
from gpukit.device.host import measure_growth
from gpukit.engine.dispatch import working_backend
from gpukit.engine.session import engine_lock, held_host_bytes
from gpukit.errors import DeviceError, GpukitError, InputError, warn
from gpukit.imports import foreseeing
from gpukit.steps.subset import Subset, resolve_positions
from gpukit.steps.workflow import Workflow

if TYPE_CHECKING:
    import os
    from collections.abc import Iterator

    from anndata import AnnData

    from gpukit.dataset.annotations import Annotations
    from gpukit.engine.residency import Residency
    from gpukit.engine.session import Cost
    from gpukit.engine.store import Store
    from gpukit.engine.task import Task
    from gpukit.plan.plan import Plan
    from gpukit.plot import Plots
    from gpukit.steps.base import Outcome, Reads, Step, StepContext

_Value = TypeVar("_Value")
_POLL_SECONDS = 0.02
# Lines ported from scanpy assign to these, which would otherwise do nothing in silence.
_NOT_SETTABLE = {
    "varp": "Set ds.adata.varp instead.",
    **dict.fromkeys(
        ("X", "layers", "raw"),
        "The counts never change; ds.to_anndata() gives a copy with matrices.",
    ),
}


class _PickleRefusedError(InputError, TypeError):
    """Programs expect a `TypeError` of what cannot be pickled."""


class Dataset(
    Preprocessing, GraphAnalysis, Trajectories, GeneScores, SampleAnalysis, Getters, Pseudobulk
):
    """Counts that never change, and everything that steps have made of them. See `gk.open`.

    Steps work in place and return the dataset. `ds[cells]` and `ds[cells, genes]` give a subset.

    A step's `**other` takes the rest of scanpy's arguments. One that asks for what gpukit does
    anyway, such as `inplace=True`, is accepted. Any other is an `InputError`.

    Examples
    --------
    >>> import gpukit as gk
    >>> ds = gk.open(gk.simulate(100, 200))
    >>> ds.normalize_total().log1p().pca(5) is ds
    True
    """

    __iter__ = None  # Or Python would iterate by making a subset of each cell.

    def __init__(
        self,
        store: Store,
        annotations: Annotations,
        entries: tuple[HistoryEntry, ...],
        earlier: tuple[Record, ...] = (),
    ) -> None:
        self._store, self._live = store, LiveAnnData(annotations)
        self._entries, self._earlier = entries, earlier
        self._busy, self._is_changing = threading.RLock(), False

    @property
    def history(self) -> tuple[Record, ...]:
        """A record of each step so far, starting with those of the file that was resumed.

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200)).normalize_total().log1p()
        >>> [record.name for record in ds.history]
        ['normalize_total', 'log1p']
        """
        return (*self._earlier, *(entry.record for entry in self._entries))

    @property
    def residency(self) -> Residency:
        """Where the counts are now.

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200))
        >>> ds.residency.device_bytes  # no step has read them yet
        0
        """
        return self._store.residency

    @property
    def plot(self) -> Plots:
        """Figures, as HoloViews objects.

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200)).calculate_qc_metrics()
        >>> figure = ds.plot.qc()
        """
        from gpukit.plot import Plots

        return Plots(self)

    def dashboard(self) -> Any:
        """Return widgets for memory, QC, the graph and naming cells, to be shown in a notebook.

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200)).calculate_qc_metrics()
        >>> dashboard = ds.dashboard()  # as a cell's last line, it is shown
        """
        from gpukit.notebook import dashboard

        return dashboard(self)

    def run(
        self,
        *,
        min_genes: float | None = 200,
        max_genes: float | None = None,
        max_pct_mt: float | None = 20,
        min_cells: float | None = 3,
        target_sum: float | None = 1e4,
        n_top_genes: int | None = 2000,
        batch_key: str | None = None,
        max_value: float | None = 10,
        n_comps: int | None = 50,
        n_neighbors: int = 15,
        resolution: float = 1.0,
        umap: bool = True,
        random_state: int = 0,
        doublets: bool = False,
        integrate: bool = False,
        **other: object,
    ) -> Self:
        """Run the standard workflow, from QC to clusters and UMAP.

        If a step fails, the ones before it stand. Defaults that a small dataset cannot meet are
        lowered, with a warning.

        Parameters
        ----------
        min_genes, max_genes, max_pct_mt, min_cells
            The filters on cells and genes. None leaves one out.
        target_sum, n_top_genes, max_value, n_comps, n_neighbors, resolution, random_state
            As in the steps that take them.
        batch_key
            The column of `obs` that names the samples. Variable genes are chosen within each.
        umap
            Whether to end with UMAP.
        doublets
            Whether to run `scrublet` on each sample, and filter out what it calls.
        integrate
            Whether to run `harmony_integrate` on `batch_key`, and build the graph on its result.

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(300, 1000))
        >>> "leiden" in ds.run(batch_key="sample", integrate=True, umap=False).obs
        True
        """
        workflow = Workflow.of(locals())
        steps = workflow.steps()
        # On the CPU, PCA leaves a core free to import what Leiden and UMAP need.
        with self._exclusive(), foreseeing("igraph", "scipy.optimize"):
            planning.check_batches(workflow, self._live.read())
            for step in planning.applicable(steps, self._live.read):
                self._apply(step)
        return self

    def estimate(
        self,
        *,
        min_genes: float | None = 200,
        max_genes: float | None = None,
        max_pct_mt: float | None = 20,
        min_cells: float | None = 3,
        target_sum: float | None = 1e4,
        n_top_genes: int | None = 2000,
        batch_key: str | None = None,
        max_value: float | None = 10,
        n_comps: int | None = 50,
        n_neighbors: int = 15,
        resolution: float = 1.0,
        umap: bool = True,
        random_state: int = 0,
        doublets: bool = False,
        integrate: bool = False,
        **other: object,
    ) -> Plan:
        """Say what `run` with these keywords would take, without reading the counts.

        Parameters
        ----------
        min_genes, max_genes, max_pct_mt, min_cells, target_sum, n_top_genes, batch_key, max_value
            As in `run`.
        n_comps, n_neighbors, resolution, umap, random_state, doublets, integrate
            As in `run`.

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200))
        >>> ds.estimate(min_genes=20, n_top_genes=100).fits
        True
        """
        return planning.plan_for(self._store, self._live.read(), Workflow.of(locals()).steps())

    def code(self) -> str:
        """Return a script that replays the history, and marks any input that it cannot recreate.

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200)).normalize_total().log1p()
        >>> print(ds.code().splitlines()[-1])
        ds.log1p()
        """
        names = {}
        with suppress(InputError):  # The script is a way out of annotations that no longer fit.
            names = script.names_in_use(self._live.read())
        return script.write_script(self._store.source, self._entries, self._earlier, names)

    def rewind(self, step: int | str = -1) -> Self:
        """Undo a step and all that came after it.

        Results that those steps had dropped are computed again. Your own edits stay.

        Parameters
        ----------
        step
            An index in `history`, or a step's name for its first run. By default the last step.

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200)).normalize_total().log1p().pca(5)
        >>> "X_pca" in ds.rewind().obsm
        False
        >>> [record.name for record in ds.rewind("log1p").history]
        ['normalize_total']
        """
        with self._exclusive():
            at = find_entry(self._entries, step, self._earlier)
            kept, undone = self._entries[:at], self._entries[at:]
            trial = overwritten.undo(self._live.read(), undone, tell=lambda _: None)
            state, arrays = transition.compute_again(self._store, trial, kept)
            with self._live.lock:  # The user may have edited the annotations meanwhile.
                latest = self._live.read()
                now = follow(overwritten.undo(latest, undone, tell=warn), state, arrays)
                transition.rename_restored_groups(now, latest.state, kept)
                self._live.write(now)
                self._entries = kept
        events.announce(self)
        return self

    def __getitem__(self, index: Any) -> Dataset:
        """Return a new dataset of some cells, or `[cells, genes]`, which shares the counts.

        Each is a mask, names, positions or a slice. Clusters, PCs, embeddings and graphs are cut
        to the cells; variable genes and markers go.
        """
        parts = index if isinstance(index, tuple) else (index,)
        if not 1 <= len(parts) <= 2:
            raise InputError("Select with ds[cells] or ds[cells, genes].")
        with self._exclusive(changing=False):
            if cut := self._live.cut_in_place():
                left = self._subset(cut[0], *cut[1])
                self._live.carry_over(cut[0], left._live.read())
                return left if isinstance(index, slice) and index == slice(None) else left[index]
            now = self._live.read()
            cells = resolve_positions(parts[0], now["obs"], "cells")
            genes = resolve_positions((*parts, ...)[1], now["var"], "genes")
            return self._subset(now, cells, genes)

    def copy(self) -> Dataset:
        """Return a dataset that shares the counts and nothing else. Its history can be rewound.

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200))
        >>> len(ds.copy().filter_cells(query="sample == 'sample_1'")) < len(ds)
        True
        """
        with self._exclusive(changing=False):
            now = self._live.read()
            self._live.warn_of_matrices("the copy")
            return Dataset(self._store, now.detached_from(now), self._entries, self._earlier)

    def __copy__(self) -> Dataset:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Dataset:
        return self.copy()

    def __reduce__(self) -> NoReturn:
        raise _PickleRefusedError(
            "A dataset cannot be pickled. Save it with ds.write(path), and gk.open(path) again."
        )

    def to_anndata(self, genes: Any = None) -> AnnData:
        """Return a copy as an AnnData with matrices, for scanpy and other tools.

        `X` is normalised and logged as far as you asked, and never scaled. The counts are in
        `layers["counts"]`, beside the source's other layers. A copy that would not fit is a
        `MemoryBudgetError`.

        Parameters
        ----------
        genes
            The genes to copy: names, positions or a mask. By default all that are kept.

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200)).normalize_total().log1p()
        >>> adata = ds.to_anndata(["MT-CO1", "MT-ND1"])
        >>> adata.X.shape, adata.layers["counts"].shape
        ((100, 2), (100, 2))
        """
        with self._exclusive(changing=False):
            now = self._live.read()
            self._live.warn_of_matrices("the copy")
            with events.measured("to_anndata", now):
                return export.to_anndata(self._store, now, genes)

    def write(
        self,
        path: str | os.PathLike[str],
        *,
        counts: bool = True,
        overwrite: bool = False,
        compression: Literal["gzip", "lzf"] | None = None,
    ) -> None:
        """Write a file that `gk.open` resumes from. It appears whole or not at all.

        An `.h5ad` or `.zarr` is a standard AnnData, which scanpy opens. It holds `X` as in
        `to_anndata`, `layers["counts"]`, the source's other layers, all annotations, and the
        history in `uns["gpukit"]`.

        A `.gpukit` folder is the smallest, and the fastest to write and read. It has the counts
        as a BPCells matrix, which R opens, and all the rest but `X`. Writing over it leaves its
        counts as they are, if the cells and genes are the same.

        Parameters
        ----------
        path
            Ends in `.h5ad`, `.zarr` or `.gpukit`.
        counts
            With False, only annotations and results are written, to `.h5ad` or `.zarr`.
        overwrite
            Whether to replace a file that exists. Counts that are open are never replaced.
        compression
            For the matrices of an `.h5ad`. The other formats are always compressed.

        Examples
        --------
        >>> from tempfile import TemporaryDirectory
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200)).normalize_total().log1p().pca(5)
        >>> with TemporaryDirectory() as folder:
        ...     ds.write(f"{folder}/result.h5ad")
        ...     gk.open(f"{folder}/result.h5ad").obsm["X_pca"].shape
        (100, 5)
        """
        with self._exclusive(changing=False):
            now = self._live.read()
            self._live.warn_of_matrices("the file")
            with events.measured("write", now):
                steps = self.history, self._entries
                writing.write(self._store, now, *steps, path, counts, overwrite, compression)

    def to_device(self) -> Self:
        """Bring the counts to the GPU now, as far as the budget allows.

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200))
        >>> try:
        ...     ds = ds.to_device()
        ... except gk.DeviceError:
        ...     pass  # there is no GPU
        """
        if working_backend() != "cuda":
            raise DeviceError(
                "The backend is the CPU, so there is no device to bring the counts to."
            )

        self._compute(ToDevice())
        events.announce(self)
        return self

    def release(self) -> Self:
        """Give back the memory that the counts take. The next step reads them again.

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200)).calculate_qc_metrics()
        >>> ds.release().residency.device_bytes
        0
        """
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
        return Summary(self._live.peek(), self.residency, self.history)

    def _compute(self, task: Task[StepContext, _Value]) -> _Value:
        with self._exclusive(changing=False):
            return run_task(self._store, self._live.read(), task)[0]

    def _apply(self, step: Step) -> None:
        with self._exclusive():
            started, now = time.perf_counter(), self._live.read()
            ran = run_task(self._store, now, step, size := now.nbytes())
            with self._live.lock:  # The user may have edited the annotations meanwhile.
                after, entry = _take_over(self._live.read(), step, started, size, *ran)
                self._live.write(after)
                self._entries = (*self._entries, entry)
        events.announce(self, entry.record)

    def _subset(self, now: Annotations, cells: Any, genes: Any) -> Dataset:
        started, step = time.perf_counter(), Subset(cells=cells, genes=genes)
        after, entry = _take_over(
            now, step, started, now.nbytes(), *run_task(self._store, now, step)
        )
        entries = (
            *self._entries,
            replace(entry, selection=script.spell_selection(now, cells, genes)),
        )
        subset = Dataset(self._store, transition.as_subset(after, now), entries, self._earlier)
        events.announce(subset, entry.record)
        return subset

    @contextmanager
    def _exclusive(self, *, changing: bool = True) -> Iterator[None]:
        """Wait for another thread that only reads, but not for a step, which may take long."""
        while not self._busy.acquire(timeout=_POLL_SECONDS):
            if self._is_changing:
                raise GpukitError("A step is running on this dataset. Wait for it, or cancel it.")
        before, self._is_changing = self._is_changing, self._is_changing or changing
        try:
            yield
        finally:
            self._is_changing = before
            self._busy.release()


def _take_over(
    now: Annotations,
    step: Step,
    started: float,
    size: int,
    outcome: Outcome,
    reads: Reads,
    cost: Cost,
) -> tuple[Annotations, HistoryEntry]:
    """Return the annotations after a step, and its entry in the history."""
    held = held_host_bytes(size + sum(map(columns.nbytes, outcome.entries.values())))
    with measure_growth() as growth:
        after, displaced = transition.take_over(now, step, outcome, reads.built_on)
    cost = replace(cost, peak_host_bytes=max(cost.peak_host_bytes, held + growth.peak_bytes))
    seconds = time.perf_counter() - started
    record = Record(step.name, copy.deepcopy(step.params), seconds, **vars(cost))
    inputs, read = tuple(reads.user_inputs), transition.columns_to_remember(reads, outcome)
    names = script.names_in_use(now)
    return after, HistoryEntry(
        record, step, now.state, inputs, settings.chunk_size, None, displaced, read, names
    )
