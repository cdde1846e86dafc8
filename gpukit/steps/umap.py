"""The UMAP embedding."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from gpukit.backends.protocol import UmapOptions
from gpukit.engine.budget import Footprint
from gpukit.errors import InputError
from gpukit.steps import checks
from gpukit.steps.base import Outcome, Step
from gpukit.steps.graphs import expected_edges, read_graph, symmetric_graph
from gpukit.steps.trajectories.paga import read_paga, start_of_cells
from gpukit.threads import map_threads

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gpukit.backends.protocol import Backend
    from gpukit.engine.budget import Spread
    from gpukit.engine.task import Workload
    from gpukit.steps.base import StepContext

_STARTS = "spectral", "random"
_SAMPLE, _ROWS_AT_ONCE = 2048, 2**17


@dataclass(kw_only=True)
class Umap(Step):
    """Lays the graph out."""

    name: ClassVar[str] = "umap"
    runs_on: ClassVar[Spread] = "one"
    min_dist: float = 0.5
    spread: float = 1.0
    n_components: int = 2
    maxiter: int | None = None
    alpha: float = 1.0
    gamma: float = 1.0
    negative_sample_rate: int = 5
    init_pos: Any = "spectral"
    random_state: int = 0
    a: float | None = None
    b: float | None = None
    key_added: str | None = None
    neighbors_key: str | None = "neighbors"

    def __post_init__(self) -> None:
        self.min_dist = checks.number("min_dist", self.min_dist, 0)
        for name in ("spread", "alpha", "gamma", "a", "b"):
            setattr(self, name, checks.positive(name, getattr(self, name), optional=len(name) == 1))
        self.n_components = checks.whole("n_components", self.n_components, 1, 100)
        self.maxiter = checks.whole("maxiter", self.maxiter, 1, optional=True)
        rate = checks.whole("negative_sample_rate", self.negative_sample_rate, 1, 100)
        self.negative_sample_rate = rate
        given = self.init_pos
        self.init_pos = (
            str(given) if isinstance(given, str) else checks.array("init_pos", given).copy()
        )
        self.random_state = checks.seed(self.random_state)
        self.key_added = checks.text("key_added", self.key_added, optional=True)
        self.neighbors_key = checks.text("neighbors_key", self.neighbors_key, optional=True)
        if (self.a is None) != (self.b is None):
            raise InputError("Give both a and b, or neither.")
        if self.min_dist > self.spread:
            raise InputError(f"min_dist={self.min_dist} must not be above spread={self.spread}.")

    def footprint(self, work: Workload) -> Footprint:
        kept = 4 * work.cells * self.n_components
        edges = expected_edges(work, self.neighbors_key)
        if work.backend == "cpu":
            host = 14 * edges + 32 * work.cells + 8 * kept + 2**22
            return Footprint(0, host, kept, reads_counts=False)
        device = 8 * edges + edges // 8 + 24 * work.cells + 7 * kept + 2**20
        return Footprint(device, 8 * kept + 8 * work.cells + 2**21, kept, reads_counts=False)

    def after(self, work: Workload) -> Workload:
        return replace(work, widths={**work.widths, self.key_added or "X_umap": self.n_components})

    def run(self, context: StepContext) -> Outcome:
        matrix, graph = read_graph(context, self.neighbors_key)
        cells = matrix.shape[0]
        a, b = (self.a, self.b) if self.a and self.b else _fit_curve(self.spread, self.min_dist)
        named = self.init_pos if isinstance(self.init_pos, str) else None
        options = UmapOptions(
            *(a, b, self.gamma, self.alpha, self.negative_sample_rate),
            epochs=self.maxiter or (500 if cells <= 10_000 else 200),
            seed=self.random_state,
            spectral=named == "spectral" and cells > self.n_components + 2,
        )
        if options.spectral:
            start = self._principal_axes(context, cells)
        else:
            start = self._random(cells) if named in _STARTS else self._given(context, cells)
        embedding = context.counts.one(_embed, matrix, graph, start, options)

        params = {"a": a, "b": b, **({"random_state": options.seed} if options.seed else {})}
        obsm, uns = (self.key_added,) * 2 if self.key_added else ("X_umap", "umap")
        entries = {("obsm", obsm): embedding, ("uns", uns): {"params": params}}
        return Outcome(context.state, entries)

    def _random(self, cells: int) -> NDArray[np.float32]:
        return np.random.default_rng(self.random_state).random(
            (cells, self.n_components), np.float32
        )

    def _principal_axes(self, context: StepContext, cells: int) -> NDArray[np.float32]:
        """Place the cells along the main axes of what the graph was built from, or at random."""
        params = (context.find("uns", self.neighbors_key or "neighbors") or {}).get("params", {})
        stored = np.asarray(context.find("obsm", params.get("use_rep", "X_pca")))
        start = self._random(cells)
        if stored.ndim != 2 or stored.dtype.kind not in "iuf":
            return start
        return along_principal_axes(stored[:, : params.get("n_pcs") or None], start)

    def _given(self, context: StepContext, cells: int) -> NDArray[np.float32]:
        start, shape = self.init_pos, (cells, self.n_components)
        if isinstance(start, str) and start == "paga" and context.find("obsm", start) is None:
            if self.n_components != 2:
                raise InputError("init_pos='paga' is a plane, so it needs n_components=2.")
            return start_of_cells(read_paga(context.find), self.random_state)
        if isinstance(start, str):
            asked_by = f"init_pos, unless in {(*_STARTS, 'paga')}"
            start = np.asarray(context.read("obsm", start, asked_by=asked_by))
        if start.shape != shape or start.dtype.kind not in "iuf" or not np.isfinite(start).all():
            raise InputError(f"init_pos must be finite numbers of shape {shape}.")
        return np.array(start, np.float32, order="C")


def along_principal_axes(stored: NDArray[Any], start: NDArray[np.float32]) -> NDArray[np.float32]:
    """Move a random start, in place, to where the cells lie along their main axes."""
    sample = np.nan_to_num(stored[:: max(1, len(stored) // _SAMPLE)].astype(np.float64))
    centre = sample.mean(axis=0)
    _, lengths, axes = np.linalg.svd(sample - centre, full_matrices=False)
    if not 0 < lengths[0] < np.inf:
        return start
    axes = axes[: start.shape[1]].T * (len(sample) ** 0.5 / lengths[0])
    along, shifts = stored @ axes.astype(np.promote_types(stored.dtype, np.float32)), centre @ axes

    def move(first: int) -> None:
        # A little of the random start stays, for axes that have no spread. Outliers are drawn in.
        own, found = start[first : first + _ROWS_AT_ONCE], along[first : first + _ROWS_AT_ONCE]
        own *= 1e-3
        for column, shift in enumerate(shifts):
            placed = np.clip(found[:, column] - shift, -10, 10)
            own[:, column] += np.where(np.isnan(placed), 0, placed)

    map_threads(move, range(0, len(start), _ROWS_AT_ONCE))
    return start


def _embed(
    backend: Backend, matrix: Any, name: str, start: NDArray[Any], options: UmapOptions
) -> NDArray[Any]:
    return backend.to_host(backend.embed(symmetric_graph(backend, matrix, name), start, options))


def _fit_curve(spread: float, min_dist: float) -> tuple[float, float]:
    """Return the a and b with which 1 / (1 + a d^2b) best follows the closeness that is wanted."""
    from scipy.optimize import curve_fit

    distances = np.linspace(0, 3 * spread, 300)
    wanted = np.minimum(np.exp((min_dist - distances) / spread), 1)
    with np.errstate(all="ignore"):
        (a, b), _ = curve_fit(lambda d, a, b: 1 / (1 + a * d ** (2 * b)), distances, wanted)
    return float(a), float(b)
