"""Gene scores: a cell's mean over some genes, less that over genes of like expression."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from gpukit.engine.selection import Selection
from gpukit.engine.sums import gene_moments
from gpukit.engine.tiles import Tiled
from gpukit.errors import InputError, warn
from gpukit.steps import checks
from gpukit.steps.base import Outcome, Step
from gpukit.steps.filters import is_narrowed
from gpukit.steps.footprints import plus, summing, tile_bytes
from gpukit.steps.genes import check_genes, match_genes

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    import pandas as pd
    from numpy.typing import NDArray

    from gpukit.engine.budget import Footprint
    from gpukit.engine.task import Workload
    from gpukit.engine.values import Values
    from gpukit.steps.base import StepContext

_MOST_NAMED = 50


class ScoreRecipe(NamedTuple):
    """The recipe of a score."""

    #: The step's `repr`.
    call: str
    values: Values


@dataclass(kw_only=True)
class ScoreStep(Step):
    """Controls are chosen on the kept cells. Filtered ones are scored too, as in QC."""

    snapshot: ClassVar[bool] = True
    ctrl_as_ref: bool = True
    gene_pool: Sequence[str] | None = None
    n_bins: int = 25
    random_state: int = 0

    def __post_init__(self) -> None:
        self.ctrl_as_ref = checks.flag("ctrl_as_ref", self.ctrl_as_ref)
        self.gene_pool = check_genes("gene_pool", self.gene_pool, optional=True)
        self.n_bins = checks.whole("n_bins", self.n_bins, 2)
        self.random_state = checks.seed(self.random_state)

    def footprint(self, work: Workload) -> Footprint:
        need = summing(work, a_cell=20, a_gene=96, host_a_cell=96, kept_a_cell=36)
        tile = tile_bytes(replace(work, cells=work.n_obs, transforms=()), work.genes)
        # Rows are cut to a multiple of 64, so a narrower tile can be the larger one.
        return plus(need, work, on_backend=tile + 256 * work.genes)

    def scores(
        self, context: StepContext, sets: Mapping[str, NDArray[np.intp]], ctrl_size: int
    ) -> list[NDArray[np.float64]]:
        """Score sets of positions in `var`, each under its argument's name, in one pass."""
        var, genes, state = context.tables["var"], context.genes, context.state
        pool = np.arange(len(var))
        if self.gene_pool is not None:
            pool = known_genes(var, self.gene_pool, "gene_pool")
        means = genes.take(gene_moments(context.counts, context.cells, context.values).mean)
        bins = _expression_bins(means[pool], self.n_bins)
        weights = np.zeros((len(var), len(sets)))
        for column, (argument, members) in zip(weights.T, sets.items(), strict=True):
            if len(outside := members[~np.isin(members, pool)]):
                names = var.index[outside[:_MOST_NAMED]].tolist()
                raise InputError(f"gene_pool must hold the genes of {argument}, but lacks {names}.")
            controls = pool[self._controls(bins, np.isin(pool, members), ctrl_size)]
            if not len(controls):
                raise InputError(
                    f"No control genes are left for {argument}. Give a larger gene_pool, a lower "
                    "n_bins, or ctrl_as_ref=False."
                )
            column[members], column[controls] = 1 / len(members), -1 / len(controls)
        self._warn_of_values(context)
        used, cells = np.flatnonzero(weights.any(axis=1)), state.base.obs
        columns = Selection(genes.positions[used], genes.extent)
        matrix = Tiled(context.counts, cells, columns, context.values)
        found = matrix.times(weights[used], np.zeros(len(sets)))
        scores = [it.astype(np.float64) for it in found.T]
        return scores if cells.is_everything else [cells.spread(it, np.nan) for it in scores]

    def outcome(self, context: StepContext, columns: Mapping[str, Any]) -> Outcome:
        """Scoring again after a filter on the score draws other controls, but must not move it."""
        entries = {("obs", name): it for name, it in columns.items()}
        recipe = ScoreRecipe(repr(self), context.values)
        return Outcome(context.state, entries, dict.fromkeys(entries, recipe))

    def _controls(self, bins: NDArray[Any], listed: NDArray[Any], size: int) -> NDArray[np.intp]:
        """Draw from each bin that holds a listed gene, with scanpy's stream of random numbers."""
        rng, drawn = np.random.RandomState(self.random_state), []
        for number in np.unique(bins[listed]):
            among = np.flatnonzero((bins == number) & (self.ctrl_as_ref | ~listed))
            drawn.append(rng.choice(among, size, replace=False) if size < len(among) else among)
        controls: NDArray[np.intp] = np.concatenate(drawn)
        return controls.compress(~listed[controls])

    def _warn_of_values(self, context: StepContext) -> None:
        state = context.state
        if state.log_base is None and not context.value_range().fractional:
            warn(f"{self.name} expects logged values. Run normalize_total() and log1p() first.")
        if self.gene_pool is None and is_narrowed(state):
            warn(
                f"{self.name} draws its controls from the {len(state.kept.var):,} variable genes "
                "that are left, which changes the scores. Score before subset=True."
            )


@dataclass(kw_only=True)
class ScoreGenes(ScoreStep):
    """One list of genes."""

    name: ClassVar[str] = "score_genes"
    gene_list: Sequence[str]
    ctrl_size: int = 50
    score_name: str = "score"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.gene_list = check_genes("gene_list", self.gene_list)
        self.ctrl_size = checks.whole("ctrl_size", self.ctrl_size, 1)
        self.score_name = checks.text("score_name", self.score_name)

    def run(self, context: StepContext) -> Outcome:
        members = known_genes(context.tables["var"], self.gene_list, "gene_list")
        (scores,) = self.scores(context, {"gene_list": members}, self.ctrl_size)
        return self.outcome(context, {self.score_name: scores})


def known_genes(var: pd.DataFrame, names: Sequence[str], argument: str) -> NDArray[np.intp]:
    """Return the distinct positions of these genes in their order, and name those left out."""
    found = dict(zip(names, match_genes(var, names), strict=True))
    unknown = [name for name, places in found.items() if not places]
    if len(unknown) == len(found):
        raise InputError(
            f"None of {argument} is among the kept genes: it has names such as {unknown[0]!r}, "
            f"and the dataset such as {var.index[0]!r}."
        )
    if unknown:
        others = " and others" if len(unknown) > _MOST_NAMED else ""
        warn(
            f"{len(unknown):,} of the {len(found):,} genes of {argument} are not among the kept "
            f"genes, and are left out: {', '.join(unknown[:_MOST_NAMED])}{others}."
        )
    if shared := [name for name, places in found.items() if len(places) > 1]:
        warn(f"Several genes share a name in {argument}, and all count: {shared[:_MOST_NAMED]}.")
    return np.fromiter(dict.fromkeys(at for places in found.values() for at in places), np.intp)


def _expression_bins(means: NDArray[np.float64], n_bins: int) -> NDArray[np.intp]:
    """Cut by rank as scanpy does. Tied genes stay together, and a handful make one bin."""
    from scipy.stats import rankdata

    size = round(len(means) / (n_bins - 1)) or len(means) + 1
    return np.asarray(rankdata(means, method="min"), np.intp) // size
