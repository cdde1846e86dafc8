"""Leiden clusters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from gpukit.backends.cuda.shapes import leiden_sorted_edges
from gpukit.engine.budget import Footprint
from gpukit.errors import InputError
from gpukit.steps import checks
from gpukit.steps.base import Outcome, Step
from gpukit.steps.graphs import expected_edges, read_graph, subgraph, symmetric_graph
from gpukit.steps.groups import group_cells

if TYPE_CHECKING:
    from collections.abc import Sequence

    import pandas as pd
    from numpy.typing import NDArray

    from gpukit.backends.protocol import Backend
    from gpukit.engine.budget import Spread
    from gpukit.engine.task import Workload
    from gpukit.steps.base import StepContext


@dataclass(kw_only=True)
class Leiden(Step):
    """Optimises modularity. Clusters are numbered from the largest."""

    name: ClassVar[str] = "leiden"
    runs_on: ClassVar[Spread] = "one"
    resolution: float = 1
    restrict_to: tuple[str, tuple[str, ...]] | None = None
    random_state: int = 0
    key_added: str | None = None
    use_weights: bool = True
    n_iterations: int = 2
    neighbors_key: str | None = None
    obsp: str | None = None

    def __post_init__(self) -> None:
        self.resolution = checks.positive("resolution", self.resolution)
        self.random_state = checks.seed(self.random_state)
        self.key_added = checks.text("key_added", self.key_added, optional=True)
        if (given := self.restrict_to) is not None:
            is_pair = isinstance(given, tuple | list) and len(given) == 2
            if not (is_pair and (names := tuple(map(str, checks.several(given[1]))))):
                raise InputError(
                    "restrict_to must be a column and some of its categories, such as "
                    f"('leiden', ['0']), not {given!r}."
                )
            self.restrict_to = checks.text("The column of restrict_to", given[0]), names
            self.key_added = self.key_added or "leiden_R"
        self.use_weights = checks.flag("use_weights", self.use_weights)
        self.n_iterations = checks.whole("n_iterations", self.n_iterations, -1)
        self.neighbors_key = checks.text("neighbors_key", self.neighbors_key, optional=True)
        self.obsp = checks.text("obsp", self.obsp, optional=True)
        if self.n_iterations == 0:
            raise InputError("n_iterations must be at least 1, or -1 to go on until nothing moves.")
        if self.neighbors_key and self.obsp:
            raise InputError("Give neighbors_key or obsp, not both.")

    @property
    def params(self) -> dict[str, Any]:
        return {**super().params, "key_added": self.key_added or self.name}

    def footprint(self, work: Workload) -> Footprint:
        edges = expected_edges(work, self.neighbors_key, self.obsp)
        kept = 4 * work.n_obs
        # Rows of the graph are taken before its columns.
        cut = 24 * edges + 48 * work.n_obs if self.restrict_to else 0
        if work.backend == "cpu":
            return Footprint(
                0, 96 * edges + 200 * work.cells + kept + cut, kept, reads_counts=False
            )
        # The cells' graph, and two levels above it that may have lost no edge.
        device = 32 * edges + 48 * leiden_sorted_edges(edges) + 96 * work.cells + 2**20
        return Footprint(device, 40 * work.n_obs + cut, kept, reads_counts=False)

    def run(self, context: StepContext) -> Outcome:
        import pandas as pd

        matrix, graph = read_graph(
            context, self.neighbors_key, self.obsp, weighted=self.use_weights
        )
        if self.restrict_to:
            older, inside = _restricted(context, *self.restrict_to)
            matrix = subgraph(matrix, graph, np.flatnonzero(inside))
        labels, modularity = context.counts.one(self._cluster, matrix, graph)
        sizes = np.bincount(labels)
        codes = np.argsort(np.argsort(-sizes, kind="stable"))[labels]
        cells, key = context.cells, self.key_added or self.name
        names = [str(number) for number in range(len(sizes))]
        if self.restrict_to:
            prefix = "-".join(self.restrict_to[1])
            codes, names = _put_among(older, inside, codes, [f"{prefix},{it}" for it in names])
        params = {
            name: getattr(self, name) for name in ("resolution", "random_state", "n_iterations")
        }
        entries = {
            ("obs", key): pd.Categorical.from_codes(cells.spread(codes, -1), names),
            ("uns", key): {"params": params, "modularity": modularity},
        }
        return Outcome(context.state, entries, covers=cells)

    def _cluster(self, backend: Backend, matrix: Any, name: str) -> tuple[NDArray[Any], float]:
        graph = symmetric_graph(backend, matrix, name)
        found, modularity = backend.leiden(
            graph, self.resolution, self.n_iterations, self.random_state
        )
        return backend.to_host(found), modularity


def _restricted(
    context: StepContext, key: str, categories: Sequence[str]
) -> tuple[pd.Categorical, NDArray[np.bool_]]:
    """Return the kept cells' labels as text, and which cells have one of these."""
    import pandas as pd

    groups = group_cells(context, key, asked_by="restrict_to", allow_missing=True)
    names = list(dict.fromkeys(str(label) for label in groups if label is not None))
    if unknown := [it for it in categories if it not in names]:
        raise InputError(f"restrict_to: obs[{key!r}] has no {unknown[0]!r}, only {names[:30]}.")
    codes, places = np.full(context.cells.extent, -1), {name: at for at, name in enumerate(names)}
    for label, members in groups.items():
        codes[members.positions] = -1 if label is None else places[str(label)]
    labels = pd.Categorical.from_codes(context.cells.view(codes), names)
    return labels, labels.isin(categories)


def _put_among(
    older: pd.Categorical, inside: NDArray[np.bool_], codes: NDArray[Any], names: list[str]
) -> tuple[NDArray[Any], list[str]]:
    """Return the codes and names of all cells: the new ones `inside`, and the older elsewhere."""
    import pandas as pd
    from natsort import natsorted

    staying = older[~inside].remove_unused_categories().categories
    if taken := staying[staying.isin(names)].tolist():
        raise InputError(f"restrict_to: other cells are labelled {taken[0]!r}. Rename them first.")
    merged = pd.Index(natsorted([*staying, *names]))
    all_codes = older.set_categories(merged).codes.astype(np.intp)
    all_codes[inside] = merged.get_indexer(names)[codes]
    return all_codes, merged.tolist()
