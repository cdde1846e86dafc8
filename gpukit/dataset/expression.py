"""The values of a few genes, read by passes over the counts and never copied whole."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gpukit.dataset.transition import workload
from gpukit.engine.selection import Selection
from gpukit.engine.session import execute
from gpukit.engine.sums import grouped_moments, grouped_totals
from gpukit.engine.tiles import Tiled, tile_rows, tile_width
from gpukit.steps.scratch import summing

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from numpy.typing import NDArray

    from gpukit.dataset.dataset import Dataset
    from gpukit.engine.budget import Footprint
    from gpukit.engine.pipeline import Counts
    from gpukit.steps.state import State

_Result = TypeVar("_Result")
_AS_THEY_ARE = np.array([[0.0, 1.0, -np.inf, np.inf]])


@dataclass(frozen=True)
class Profiles:
    """A row a group and a column a kept gene: the mean value, and the share of cells with any."""

    means: NDArray[np.float64]
    shares: NDArray[np.float64]


def describe_values(dataset: Dataset) -> str:
    """Say in a word or two what the functions here return."""
    state = dataset._mirror.annotations.state
    if state.log_base is not None:
        return "log counts" if state.factors is None else "log-normalised"
    return "as stored" if state.factors is None else "normalised"


def gene_values(dataset: Dataset, gene: int) -> NDArray[np.float32]:
    """Return each kept cell's value, never scaled, of the gene at this position of `var`."""

    def read(counts: Counts, state: State) -> NDArray[np.float32]:
        genes = Selection(state.kept.var.positions[[gene]], state.kept.var.extent)
        column = Tiled(counts, state.kept.obs, genes, state.values, _AS_THEY_ARE)
        return column.times(np.ones((1, 1)), np.zeros(1))[:, 0]

    return _read(dataset, read, n_groups=1)


def group_profiles(dataset: Dataset, groups: Sequence[NDArray[Any]]) -> Profiles:
    """Summarise every kept gene in each group of cells, given as positions in `obs`."""

    def read(counts: Counts, state: State) -> Profiles:
        cells, genes = state.kept.obs, state.kept.var
        members = [Selection(cells.positions[rows], cells.extent) for rows in groups]
        means = [it.of(genes).mean for it in grouped_moments(counts, members, state.values)]
        detected = [genes.take(it.detected) for it in grouped_totals(counts, members)]
        return Profiles(np.stack(means), np.stack(detected) / [[len(it)] for it in members])

    return _read(dataset, read, n_groups=len(groups))


def _read(dataset: Dataset, read: Callable[[Counts, State], _Result], n_groups: int) -> _Result:
    with dataset._exclusive():
        store, now = dataset._store, dataset._mirror.read()

        def footprint(backend: str) -> Footprint:
            work = workload(store, now, backend)
            need = summing(work, a_cell=20, a_gene=48 * n_groups, host_a_cell=32, kept_a_cell=0)
            tile = 4 * tile_rows(work.cells, 1, backend) * tile_width(1)
            device = need.device + tile if backend == "cuda" else 0
            return replace(need, device=device, host=need.host + tile)

        return execute("plot", store, footprint, now.nbytes(), lambda it: read(it, now.state))[0]
