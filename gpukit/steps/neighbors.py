"""The graph of nearest neighbors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from gpukit.backends.cuda.shapes import SearchShape
from gpukit.backends.protocol import Graph
from gpukit.engine.budget import Footprint
from gpukit.engine.passes import adopt
from gpukit.errors import InputError, warn
from gpukit.search.audit.gate import audit_bytes, check_array
from gpukit.search.cost import choose_algorithm, search_bytes
from gpukit.search.nearest import Query
from gpukit.steps import checks
from gpukit.steps.base import Outcome, Step
from gpukit.steps.footprints import densifying
from gpukit.steps.graphs import graph_keys, graph_to_host
from gpukit.steps.representation import expected_width, read_representation

if TYPE_CHECKING:
    from gpukit.backends.protocol import Array, Backend
    from gpukit.engine.budget import Spread
    from gpukit.engine.task import Workload
    from gpukit.steps.base import StepContext

MOST_NEIGHBORS = 1000


@dataclass(kw_only=True)
class Neighbors(Step):
    """Neighbors and their connectivities. The cell counts as one of `n_neighbors`."""

    name: ClassVar[str] = "neighbors"
    runs_on: ClassVar[Spread] = "queries"
    n_neighbors: int = 15
    n_pcs: int | None = None
    use_rep: str | None = None
    method: str = "umap"
    metric: str | None = "euclidean"
    algorithm: str = "auto"
    min_recall: float = 0.98
    random_state: int = 0
    key_added: str | None = None
    check: bool = True

    def __post_init__(self) -> None:
        self.n_neighbors = checks.whole("n_neighbors", self.n_neighbors, 2, MOST_NEIGHBORS)
        self.n_pcs = checks.whole("n_pcs", self.n_pcs, 0, optional=True)
        self.use_rep = checks.text("use_rep", self.use_rep, optional=True)
        self.method = checks.choice("method", self.method, ("umap", "gauss", "jaccard"))
        self.metric = checks.choice("metric", self.metric or "euclidean", ("euclidean", "cosine"))
        self.algorithm = checks.choice("algorithm", self.algorithm, ("auto", "exact", "ivf"))
        self.min_recall = checks.positive("min_recall", self.min_recall, 1)
        self.random_state = checks.seed(self.random_state)
        self.key_added = checks.text("key_added", self.key_added, optional=True)
        self.check = checks.flag("check", self.check)

    def footprint(self, work: Workload) -> Footprint:
        width, from_counts = expected_width(work, self.use_rep, self.n_pcs)
        cosine, count = self.metric == "cosine", max(1, min(self.n_neighbors, work.cells) - 1)
        shape = SearchShape(work.cells, width + cosine, count)
        algorithm = self._algorithm(work.backend, work.cells, width)
        searching = search_bytes(work.backend, shape, algorithm, converted=True)
        points, pairs = 4 * shape.size * width, shape.size * count
        # At worst no neighbor is mutual, and the graph has two edges a pair.
        kept = (12 if 2 * pairs >= 2**31 else 8) * 3 * pairs + 16 * shape.size
        given = points * (3 if from_counts else self.n_pcs is not None)
        reading = densifying(work, width) if from_counts else Footprint()
        tiles, marks = audit_bytes(work.backend, work.cells, width) if self._audits else (0, 0)
        if work.backend == "cpu":
            host = max(searching, 80 * pairs, tiles + marks, reading.host - given)
            return Footprint(0, host + given, kept, from_counts)
        device = max(searching, 48 * pairs + 32 * shape.size, tiles, reading.device) + 2**20
        return Footprint(device, max(kept, marks) + given, kept, from_counts)

    def after(self, work: Workload) -> Workload:
        edges = {graph_keys(self.key_added)[1]: 2 * work.cells * (self.n_neighbors - 1)}
        return replace(work, edges={**work.edges, **edges})

    def run(self, context: StepContext) -> Outcome:
        counts, cells = context.counts, len(context.cells)
        if cells < 2:
            raise InputError("One cell has no neighbors.")
        n_neighbors = self.n_neighbors
        if n_neighbors > cells:
            n_neighbors = 1 + cells // 2
            warn(f"There are only {cells} cells, so n_neighbors={n_neighbors} is used.")
        given, label = read_representation(context, self.use_rep, self.n_pcs)
        if self._audits:
            counts.one(check_array, given, label)
        algorithm = self._algorithm(counts.backend_name, *given.shape)
        how = str(self.metric), algorithm, self.min_recall, self.random_state
        found = Query(n_neighbors - 1, *how, label).run(counts, given)
        distances, connectivities = counts.one(_graphs, found.ids, found.distances, self.method)
        recall, worst = found.recalls(counts)
        quality = {"algorithm": algorithm, "recall": recall, "worst_recall": worst}
        if 2 * (copies := int((distances.data.reshape(cells, -1)[:, -1] == 0).sum())) > cells:
            warn(
                f"{copies:,} of {cells:,} cells are identical to all their neighbors, so clusters "
                "and embeddings of them mean nothing. Look for empty or repeated cells, or for "
                "too few genes."
            )

        uns, connectivities_key, distances_key = graph_keys(self.key_added)
        params: dict[str, Any] = {"n_neighbors": n_neighbors}
        for name in ("method", "random_state", "metric", "use_rep", "n_pcs"):
            if getattr(self, name) is not None:
                params[name] = getattr(self, name)
        if label == "obsm['pca']":  # UMAP starts from it.
            params["use_rep"] = "pca"
        keys = {"connectivities_key": connectivities_key, "distances_key": distances_key}
        entries = {
            ("obsp", distances_key): distances,
            ("obsp", connectivities_key): connectivities,
            ("uns", uns): {**keys, "params": params, **quality},
        }
        return Outcome(context.state, entries)

    @property
    def _audits(self) -> bool:
        """Whether to look for degenerate rows: an embedding from elsewhere may have them."""
        return self.check and self.use_rep not in (None, "X", "X_pca", "X_pca_harmony", "pca")

    def _algorithm(self, backend: str, size: int, dims: int) -> str:
        if self.min_recall == 1:
            return "exact"
        return choose_algorithm(self.algorithm, backend, size, dims)


def _graphs(backend: Backend, ids: Array, distances: Array, method: str) -> tuple[Any, Any]:
    """Return the distances and the connectivities of neighbor lists, as SciPy matrices."""
    ids, distances = adopt(backend, ids), adopt(backend, distances)
    offsets = backend.xp.arange(len(ids) + 1, dtype=np.int64) * ids.shape[1]
    lists = graph_to_host(backend, Graph(offsets, ids.ravel(), distances.ravel()))
    return lists, graph_to_host(backend, backend.connectivities(ids, distances, method))
