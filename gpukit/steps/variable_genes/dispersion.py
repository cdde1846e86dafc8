"""The flavors that compare a gene's dispersion with that of genes of like mean."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from gpukit.engine.sums import Moments

# The median absolute deviation of a standard normal distribution.
_NORMAL_MAD = 0.6744897501960817
_SCORES = "means", "dispersions", "dispersions_norm"


@dataclass(frozen=True)
class DispersionRule:
    """How genes are scored, and which are chosen: the top ones or, failing that, by cutoffs."""

    flavor: str
    n_bins: int
    n_top_genes: int | None
    mean_bounds: tuple[float, float]
    dispersion_bounds: tuple[float, float]

    def of_one_batch(self, moments: Moments, *, skip_unexpressed: bool) -> dict[str, NDArray[Any]]:
        """Return the columns of `var`. Skipped genes score zero."""
        scored = moments.squares > 0 if skip_unexpressed else np.ones(len(moments.sums), bool)
        columns: dict[str, NDArray[Any]] = {"highly_variable": np.zeros(len(scored), bool)}
        columns |= {name: np.zeros(len(scored)) for name in _SCORES}
        if scored.any():
            scores = self._score(moments.mean[scored], moments.variance[scored])
            for name, values in zip(_SCORES, scores, strict=True):
                columns[name][scored] = values
            columns["highly_variable"][scored] = self._choose(scores[0], scores[2])
        return columns

    def of_batches(self, batches: Sequence[Moments]) -> dict[str, NDArray[Any]]:
        """Return the columns of `var`, preferring genes that vary within many batches."""
        import pandas as pd

        each = [self.of_one_batch(batch, skip_unexpressed=True) for batch in batches]
        votes = np.sum([it["highly_variable"] for it in each], axis=0)
        with np.errstate(invalid="ignore"):
            mean = {
                name: np.array(pd.DataFrame(np.stack([it[name] for it in each])).mean())
                for name in _SCORES
            }
        if self.n_top_genes is None:
            mean["dispersions_norm"][np.isnan(mean["dispersions_norm"])] = 0
            chosen = self._choose(mean["means"], mean["dispersions_norm"])
        else:
            chosen = np.zeros(len(votes), bool)
            order = np.lexsort((-mean["dispersions_norm"].astype(np.float32), -votes))
            chosen[order[: self.n_top_genes]] = True
        return {
            "highly_variable": chosen,
            **mean,
            "highly_variable_nbatches": votes,
            "highly_variable_intersection": votes == len(batches),
        }

    def _score(self, mean: NDArray[Any], variance: NDArray[Any]) -> tuple[NDArray[Any], ...]:
        import pandas as pd

        mean = np.where(mean == 0, 1e-12, mean)
        dispersion = variance / mean
        if self.flavor == "seurat":
            if (mean < 0).any():
                raise InputError(
                    "flavor='seurat' needs logged counts, but some genes are negative."
                )
            mean, dispersion = np.log1p(mean), np.log(np.where(dispersion > 0, dispersion, np.nan))
            bins = pd.Series(dispersion).groupby(pd.cut(mean, self.n_bins, labels=False))
            centre, spread = bins.transform("mean").to_numpy(), bins.transform("std").to_numpy()
            alone = np.isnan(spread)
            centre, spread = np.where(alone, 0, centre), np.where(alone, centre, spread)
        else:
            labels = np.searchsorted(np.percentile(mean, np.arange(10, 101, 5)), mean)
            centre = pd.Series(dispersion).groupby(labels).transform("median").to_numpy()
            deviations = pd.Series(np.abs(dispersion - centre)).groupby(labels)
            spread = deviations.transform("median").to_numpy() / _NORMAL_MAD
        with np.errstate(divide="ignore", invalid="ignore"):
            return mean, dispersion, (dispersion - centre) / spread

    def _choose(self, mean: NDArray[Any], score: NDArray[Any]) -> NDArray[np.bool_]:
        if self.n_top_genes is None:
            score = np.nan_to_num(score)
            within = (self.mean_bounds[0] < mean) & (mean < self.mean_bounds[1])
            within &= (self.dispersion_bounds[0] < score) & (score < self.dispersion_bounds[1])
            return np.asarray(within)
        # Scores that are equal but for the order of sums must tie at every chunk size.
        score = score.astype(np.float32)
        ranked = np.sort(score[~np.isnan(score)])[-self.n_top_genes :]
        chosen: NDArray[np.bool_] = score >= (ranked[0] if len(ranked) else np.nan)
        return chosen
