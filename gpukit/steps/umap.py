"""The UMAP embedding."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from gpukit.engine.budget import Footprint
from gpukit.errors import InputError
from gpukit.steps import checks
from gpukit.steps.base import Outcome, Step
from gpukit.steps.graphs import expected_edges, read_graph
from gpukit.steps.state import DATA

if TYPE_CHECKING:
    from gpukit.steps.base import Scene, Workload

_STARTS = "spectral", "random"


@dataclass(kw_only=True)
class Umap(Step):
    """Lays the graph out with umap-learn."""

    name: ClassVar[str] = "umap"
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
        self.init_pos = str(given) if isinstance(given, str) else np.array(given)
        self.random_state = checks.seed(self.random_state)
        self.key_added = checks.text("key_added", self.key_added, optional=True)
        self.neighbors_key = checks.text("neighbors_key", self.neighbors_key, optional=True)
        if self.min_dist > self.spread:
            raise InputError(f"min_dist={self.min_dist} must not be above spread={self.spread}.")

    def footprint(self, work: Workload) -> Footprint:
        kept = 4 * work.cells * self.n_components
        host = 100 * expected_edges(work, self.neighbors_key) + 600 * work.cells + 4 * kept
        return Footprint(0, host, kept, reads_counts=False)

    def after(self, work: Workload) -> Workload:
        return replace(work, widths={**work.widths, self.key_added or "X_umap": self.n_components})

    def run(self, scene: Scene) -> Outcome:
        from umap.umap_ import find_ab_params, simplicial_set_embedding

        graph, read = read_graph(scene, self.neighbors_key)
        a, b = (self.a, self.b) if self.a and self.b else find_ab_params(self.spread, self.min_dist)
        cells = graph.shape[0]
        embedding, _ = simplicial_set_embedding(
            data=self._coordinates(scene),
            graph=graph.tocoo(copy=True),
            n_components=self.n_components,
            initial_alpha=self.alpha,
            a=a,
            b=b,
            gamma=self.gamma,
            negative_sample_rate=self.negative_sample_rate,
            n_epochs=self.maxiter or (500 if cells <= 10_000 else 200),
            init=self._start(scene, cells),
            random_state=np.random.RandomState(self.random_state),
            metric="euclidean",
            metric_kwds={},
            densmap=False,
            densmap_kwds={},
            output_dens=False,
        )
        params = {"a": float(a), "b": float(b)}
        if self.random_state:
            params["random_state"] = self.random_state
        obsm, uns = (self.key_added,) * 2 if self.key_added else ("X_umap", "umap")
        entries = {("obsm", obsm): embedding, ("uns", uns): {"params": params}}
        return Outcome(scene.state, entries, DATA | {read})

    def _coordinates(self, scene: Scene) -> Any:
        """Return what the graph was built from, by which its separate parts are placed."""
        params = scene.tables["uns"].get(self.neighbors_key or "neighbors", {}).get("params", {})
        stored = scene.tables["obsm"].get(params.get("use_rep", "X_pca"))
        return None if stored is None else np.asarray(stored)[:, : params.get("n_pcs") or None]

    def _start(self, scene: Scene, cells: int) -> Any:
        start = self.init_pos
        if isinstance(start, str):
            if start in _STARTS:
                return start if cells > self.n_components + 2 else "random"
            start = np.asarray(scene.read("obsm", start, asked_by=f"init_pos, unless in {_STARTS}"))
        shape = cells, self.n_components
        if start.shape != shape or start.dtype.kind not in "iuf" or not np.isfinite(start).all():
            raise InputError(f"init_pos must be finite numbers of shape {shape}.")
        return start.astype(np.float32)
