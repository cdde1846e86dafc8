"""The graph of nearest neighbors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from gpukit.backends.cuda.shapes import QUERIES_A_BLOCK, SearchShape
from gpukit.engine.budget import Footprint
from gpukit.errors import InputError, warn
from gpukit.search.points import STRIDE, prepare_points
from gpukit.steps import checks
from gpukit.steps.base import Outcome, Step
from gpukit.steps.graphs import csr_graph, graph_keys
from gpukit.steps.representation import expected_width, read_representation
from gpukit.steps.state import DATA

if TYPE_CHECKING:
    from gpukit.steps.base import Scene, Workload

MOST_NEIGHBORS = 1000


@dataclass(kw_only=True)
class Neighbors(Step):
    """Exact neighbors, with UMAP's connectivities. The cell counts as one of `n_neighbors`."""

    name: ClassVar[str] = "neighbors"
    n_neighbors: int = 15
    n_pcs: int | None = None
    use_rep: str | None = None
    method: str = "umap"
    metric: str | None = "euclidean"
    random_state: int = 0
    key_added: str | None = None

    def __post_init__(self) -> None:
        self.n_neighbors = checks.whole("n_neighbors", self.n_neighbors, 2, MOST_NEIGHBORS)
        self.n_pcs = checks.whole("n_pcs", self.n_pcs, 0, optional=True)
        self.use_rep = checks.text("use_rep", self.use_rep, optional=True)
        self.method = checks.choice("method", self.method, ("umap",))
        self.metric = checks.choice("metric", self.metric or "euclidean", ("euclidean", "cosine"))
        self.random_state = checks.seed(self.random_state)
        self.key_added = checks.text("key_added", self.key_added, optional=True)

    def footprint(self, work: Workload) -> Footprint:
        width, from_counts = expected_width(work, self.use_rep, self.n_pcs)
        shape = SearchShape(work.cells, width + 1, min(self.n_neighbors, work.cells) - 1)
        points, pairs = 4 * shape.size * shape.dims, shape.size * shape.count
        kept = 24 * pairs + 16 * shape.size  # At worst no neighbor is mutual.
        converting = 28 * min(STRIDE, points // 4)
        if work.backend == "cpu":
            host = max(3 * points + 8 * pairs + converting, 96 * pairs) + 2 * points * from_counts
            return Footprint(0, host, kept, from_counts)
        lists = 8 * shape.list_length * min(shape.most_blocks * QUERIES_A_BLOCK, shape.padded_size)
        searching = points + 8 * pairs + lists + (64 * shape.groups + 48) * shape.padded_size
        device = max(points + converting, searching, 52 * pairs + 32 * shape.size)
        return Footprint(
            device + 2**20, kept + points + 2 * points * from_counts, kept, from_counts
        )

    def after(self, work: Workload) -> Workload:
        edges = {graph_keys(self.key_added)[1]: 2 * work.cells * (self.n_neighbors - 1)}
        return replace(work, edges={**work.edges, **edges})

    def run(self, scene: Scene) -> Outcome:
        backend, cells = scene.counts.backend, len(scene.state.kept.obs)
        if cells < 2:
            raise InputError("One cell has no neighbors.")
        n_neighbors = self.n_neighbors
        if n_neighbors > cells:
            n_neighbors = 1 + cells // 2
            warn(f"There are only {cells} cells, so n_neighbors={n_neighbors} is used.")
        given, read = read_representation(scene, self.use_rep, self.n_pcs)
        points = prepare_points(backend, given, str(self.metric), f"{read[0]}[{read[1]!r}]")
        ids, distances = backend.nearest(points.coordinates, n_neighbors - 1)
        distances = points.in_metric(distances)
        del points

        uns, connectivities_key, distances_key = graph_keys(self.key_added)
        params: dict[str, Any] = {"n_neighbors": n_neighbors}
        for name in ("method", "random_state", "metric", "use_rep", "n_pcs"):
            if getattr(self, name) is not None:
                params[name] = getattr(self, name)
        offsets = backend.xp.arange(cells + 1, dtype=np.int64) * (n_neighbors - 1)
        keys = {"connectivities_key": connectivities_key, "distances_key": distances_key}
        entries = {
            ("obsp", distances_key): csr_graph(backend, distances.ravel(), ids.ravel(), offsets),
            ("obsp", connectivities_key): csr_graph(backend, *backend.fuzzy_graph(ids, distances)),
            ("uns", uns): {**keys, "params": params},
        }
        return Outcome(scene.state, entries, DATA | {read})
