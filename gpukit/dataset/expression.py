"""The values of a few genes, normalised and logged as far as was asked, from one pass."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.dataset.transition import workload
from gpukit.engine.dispatch import dispatch
from gpukit.engine.selection import Selection
from gpukit.engine.tiles import SCORE_BYTES, Tiled, tile_rows, tile_width
from gpukit.steps.scratch import summing

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from gpukit.dataset.dataset import Dataset
    from gpukit.engine.budget import Footprint
    from gpukit.engine.passes import Passes

_AS_THEY_ARE = 0.0, 1.0, -np.inf, np.inf
# Reading every cell of an atlas takes seconds, for digits that no dot can show.
_MOST_VALUES = 2**24
_LEAST_DRAWN = 1000


@dataclass(frozen=True)
class Profiles:
    """A row a group and a column a gene: the mean value, and the share of cells with any."""

    means: NDArray[np.float64]
    shares: NDArray[np.float64]
    #: The cells drawn at random from each group that has more. None if all were read.
    drawn: int | None


def describe_values(dataset: Dataset) -> str:
    """Say in a word or two what the functions here return."""
    state = dataset._mirror.annotations.state
    if state.log_base is not None:
        return "logged" if state.factors is None else "log-normalised"
    return "as stored" if state.factors is None else "normalised"


def gene_values(dataset: Dataset, gene: int) -> NDArray[np.float32]:
    """Return each kept cell's value of the gene at this position of `var`."""
    return _read(dataset, None, np.array([gene]))[:, 0]


def group_profiles(
    dataset: Dataset, groups: Sequence[NDArray[Any]], genes: NDArray[Any]
) -> Profiles:
    """Summarise genes in groups of cells, both given as distinct positions in `var` and `obs`."""
    drawn = None
    if sum(map(len, groups)) * len(genes) > _MOST_VALUES:
        most = max(_LEAST_DRAWN, _MOST_VALUES // (len(groups) * len(genes)) // 1000 * 1000)
        drawn = most if max(map(len, groups)) > most else None
        rng = np.random.default_rng(0)
        groups = [it if len(it) <= most else rng.choice(it, most, replace=False) for it in groups]
    values = _read(dataset, np.concatenate(groups), genes)
    parts = np.split(values, np.cumsum([len(it) for it in groups[:-1]], dtype=np.intp))
    means = [it.mean(axis=0, dtype=np.float64) for it in parts]
    return Profiles(np.stack(means), np.stack([(it != 0).mean(axis=0) for it in parts]), drawn)


def _read(dataset: Dataset, cells: NDArray[Any] | None, genes: NDArray[Any]) -> NDArray[np.float32]:
    with dataset._exclusive():
        store, now, width = dataset._store, dataset._mirror.read(), len(genes)
        obs, var = now.state.kept.obs, now.state.kept.var
        rows = obs if cells is None else Selection(obs.positions[cells], obs.extent)
        columns = Selection(var.positions[genes], var.extent)

        def footprint(backend: str, workers: int) -> Footprint:
            work = workload(store, now, backend).share(workers)
            cells = min(len(rows), work.n_obs)
            need = summing(work, a_cell=12, a_gene=8, host_a_cell=24, kept_a_cell=0)
            result, tall = 4 * cells * width, tile_rows(cells, width, backend)
            tiling = 8 * (tall + width) * tile_width(width) + min(result, SCORE_BYTES)
            device, host = (tiling, 0) if backend == "cuda" else (0, tiling)
            host += need.host + 2 * result + 12 * width**2
            return replace(need, device=need.device + device, host=host)

        def read(counts: Passes) -> NDArray[np.float32]:
            affine = np.tile(_AS_THEY_ARE, (width, 1))
            matrix = Tiled(counts, rows, columns, now.state.values, affine)
            return matrix.times(np.eye(width), np.zeros(width))

        return dispatch("plot", store, footprint, now.nbytes(), read)[0]
