"""The step: which cells are scored, what is stored, and what the user is told."""

from __future__ import annotations

import math
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import xxhash

from gpukit.backends.cpu.search import marked_neighbors_bytes
from gpukit.backends.cuda.shapes import gap_rows
from gpukit.backends.protocol import MOST_COUNTED
from gpukit.engine.passes import in_batches
from gpukit.engine.selection import Selection
from gpukit.engine.sums import cell_totals
from gpukit.engine.tiles import tile_width
from gpukit.errors import warn
from gpukit.steps import checks
from gpukit.steps.base import Outcome, Step
from gpukit.steps.contents import warn_unless_counts
from gpukit.steps.filters import apply_filters
from gpukit.steps.footprints import plus, summing
from gpukit.steps.groups import ASSUMED_GROUPS, group_cells
from gpukit.steps.scrublet import components, scores

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpukit.engine.budget import Footprint
    from gpukit.engine.task import Workload
    from gpukit.steps.base import StepContext
    from gpukit.steps.state import Kept

SCORE, CALL = "doublet_score", "predicted_doublet"
#: The bins, from 0 to 1, in which the scores of all cells are counted before any is filtered out.
HISTOGRAM_BINS = 50
_LEAST_GENES = 3
# Loading a channel with 30,000 cells gives about this many doublets.
_MOST_PLAUSIBLE = 0.25
# With fewer simulated doublets above it, a threshold cuts off a tail and not a mode.
_LEAST_DETECTABLE = 0.1
_MOST_NAMED = 8
_FILE_NAME = re.compile(r"(?!zarr\.json$)[^\W_]([\w .+-]{0,58}[\w+-])?")


class _ScoringRun(NamedTuple):
    """The recipe of the columns."""

    #: The filters that chose the cells and genes, each by axis and name.
    filters: frozenset[Any]
    #: Like no other, so that a query reads the columns anew.
    identity: object


class FilteredRun(NamedTuple):
    """The recipe of the columns in a file that lacks the cells which a query on them removed."""

    #: The step's `repr`.
    call: str
    #: The `batches_digest` of the file's cells, if they were scored by batch.
    batches: int | None


def batches_digest(labels: Any) -> int:
    """Digest which cells share a label, whatever the labels are called."""
    import pandas as pd

    return xxhash.xxh3_64_intdigest(pd.factorize(labels)[0].data)


@dataclass(kw_only=True)
class Scrublet(Step):
    """Scores the counts, each sample on its own."""

    name: ClassVar[str] = "scrublet"
    snapshot: ClassVar[bool] = True
    batch_key: str | None = None
    sim_doublet_ratio: float = 2.0
    expected_doublet_rate: float = 0.05
    stdev_doublet_rate: float = 0.02
    normalize_variance: bool = True
    mean_center: bool = True
    n_prin_comps: int = 30
    n_neighbors: int | None = None
    threshold: float | None = None
    random_state: int = 0

    def __post_init__(self) -> None:
        self.batch_key = checks.text("batch_key", self.batch_key, optional=True)
        self.sim_doublet_ratio = checks.positive("sim_doublet_ratio", self.sim_doublet_ratio, 100)
        rate = checks.positive("expected_doublet_rate", self.expected_doublet_rate, 0.99)
        self.expected_doublet_rate = rate
        self.stdev_doublet_rate = checks.number("stdev_doublet_rate", self.stdev_doublet_rate, 0)
        self.normalize_variance = checks.flag("normalize_variance", self.normalize_variance)
        self.mean_center = checks.flag("mean_center", self.mean_center)
        self.n_prin_comps = checks.whole("n_prin_comps", self.n_prin_comps, 1, 500)
        self.n_neighbors = checks.whole("n_neighbors", self.n_neighbors, 1, optional=True)
        self.threshold = checks.positive("threshold", self.threshold, 1, optional=True)
        self.random_state = checks.seed(self.random_state)

    def footprint(self, work: Workload) -> Footprint:
        # Hidden cells and genes are read on a second run, and one sample may hold nearly all.
        cells, genes = work.n_obs, min(work.n_vars, components.MOST_GENES)
        samples = work.levels.get(self.batch_key, ASSUMED_GROUPS) if self.batch_key else 1
        samples = max(1, min(samples, cells // self._least_cells))
        points, row = int(cells * (1 + self.sim_doublet_ratio)) + 1, 4 * (self.n_prin_comps + 1)
        width, one = tile_width(genes), components.gram_bytes(cells, genes)

        held = min(samples * one, max(one, components.PASS_BYTES[work.backend]))
        held += samples * (4 * work.n_vars + (40 + row) * width)
        subspace = 80 * width * (self.n_prin_comps + components.SPARE_VECTORS)
        fitting = held + 2 * one + components.tile_bytes(cells, genes) + subspace
        rarest = components.tile_bytes(cells, work.n_vars)
        rarest = min(samples * rarest, max(rarest, components.PASS_BYTES[work.backend])) + rarest
        fitting = max(fitting, rarest + 40 * samples * work.n_vars)
        # Past `MOST_COUNTED` neighbors, the points are searched in parts.
        neighbors = (0.5 * math.sqrt(cells) - 1) * (1 + self.sim_doublet_ratio)
        part = min(points, int(1.01 * points * MOST_COUNTED / max(neighbors, 1)))
        part = points if self.n_neighbors else part
        on_gpu = 4 * part * gap_rows(part)
        searching = on_gpu if work.backend == "cuda" else marked_neighbors_bytes(part)
        searching += (2 * row + 8) * part + 4 * row * min(part, scores.PAIRS_AT_ONCE)
        kept = int((18 + 24 * self.sim_doublet_ratio) * cells) + 4096 * samples
        need = summing(work, a_cell=60, a_gene=48 * samples, host_a_cell=80, kept_a_cell=0)
        on_backend = max(fitting + row * cells, searching) + row * cells + 2**22
        host = kept + 56 * points + samples * (8 + row) * width + subspace
        need = plus(need, work, on_backend=on_backend, host=host)
        return replace(need, kept=need.kept + kept, relayed=held + row * cells)

    def worker_footprint(self, work: Workload, workers: int) -> Footprint:
        """A sample is scored on one worker, and may hold nearly all cells."""
        return self.footprint(work)

    def after(self, work: Workload) -> Workload:
        return replace(work, bytes_a_cell=work.bytes_a_cell + 9)

    @property
    def _least_cells(self) -> int:
        return max(self.n_prin_comps + 1, 10)

    def run(self, context: StepContext) -> Outcome:
        if stored_run := self._from_file(context):
            return stored_run
        among, filters = _before_own_filter(context)
        groups: dict[Any, Selection] = {None: among.obs}
        if self.batch_key is not None:
            groups = group_cells(context, self.batch_key, asked_by="batch_key", among=among.obs)
        samples = self._samples(context, groups, among.var)
        found = dict(zip(samples, self._scores(context, list(samples.values())), strict=True))
        cuts = [self.threshold or math.nan] * len(found)
        if found and self.threshold is None:
            cuts = scores.thresholds([it.simulated for it in found.values()]).tolist()

        score, call = np.full(context.counts.n_obs, np.nan), np.zeros(context.counts.n_obs, bool)
        about: dict[Any, dict[str, Any]] = {}
        for (label, it), cut in zip(found.items(), cuts, strict=True):
            rows = samples[label].cells.positions
            score[rows], call[rows] = it.observed, it.observed > cut
            about[label] = self._describe(it, cut)
        self._tell(groups, about, int(np.isnan(among.obs.take(score)).sum()))

        stored = about.get(None, {})
        if self.batch_key is not None:
            named = zip(_keys(list(groups)), groups, strict=True)
            batches = {key: {"name": str(it), **about.get(it, {})} for key, it in named}
            stored = {"batches": batches, "batched_by": self.batch_key}
        entries = {("obs", SCORE): score, ("obs", CALL): call, ("uns", self.name): stored}
        recipes: dict[Any, Any] = dict.fromkeys(entries, _ScoringRun(filters, object()))
        return Outcome(context.state, entries, recipes, covers=among.obs)

    def _from_file(self, context: StepContext) -> Outcome | None:
        """Scoring the singlets on their own would call further doublets."""
        state, tables = context.state, context.tables
        keys = ("obs", SCORE), ("obs", CALL), ("uns", self.name)
        results = {key: state.results[key] for key in keys if key in state.results}
        run = results[keys[0]].recipe if keys[0] in results else None
        if not isinstance(run, FilteredRun):
            return None
        is_subset = not (state.base.obs.is_everything and state.base.var.is_everything)
        batches = None
        if self.batch_key is not None and self.batch_key in tables["obs"]:
            batches = batches_digest(tables.whole_column("obs", self.batch_key))
        if is_subset or run != (repr(self), batches) or len(results) < len(keys):
            warn(
                "Doublets were filtered out before the file was written. scrublet now scores the "
                "other cells on their own, and will call some of them doublets too."
            )
            return None
        entries = {key: it.value for key, it in results.items()}
        return Outcome(state, entries, dict.fromkeys(entries, run))

    def _samples(
        self, context: StepContext, groups: dict[Any, Selection], genes: Selection
    ) -> dict[Any, components.Sample]:
        """Return those that can be scored."""
        counts, totals = context.counts, cell_totals(context.counts, genes)
        context.require_counts(self.name)
        warn_unless_counts(self.name, counts.store.source, context.value_range())
        usable = {}
        for label, cells in groups.items():
            rows = np.sort(cells.positions[totals.detected[cells.positions] >= _LEAST_GENES])
            if len(rows) >= self._least_cells:
                usable[label] = Selection(rows, cells.extent, known_sorted=True)
        if not usable:
            return {}
        chosen = components.variable_genes(counts, list(usable.values()), genes, totals.total)
        return {
            label: components.Sample(cells, variable)
            for (label, cells), variable in zip(usable.items(), chosen, strict=True)
            if len(variable) >= _LEAST_GENES
        }

    def _scores(
        self, context: StepContext, samples: Sequence[components.Sample]
    ) -> list[scores.SampleScores]:
        counts, seed = context.counts, self.random_state
        options = components.PcaOptions(
            self.n_prin_comps, self.mean_center, self.normalize_variance, seed
        )
        projected = components.projections(
            counts, samples, components.loadings(counts, samples, options)
        )
        scoring = scores.Scoring(
            self.sim_doublet_ratio, self.expected_doublet_rate, self.n_neighbors, seed
        )
        # Each of a sample's points is measured against all the others.
        costs = [len(it.cells) ** 2 for it in samples]
        return in_batches(counts, scoring.of_samples, projected, costs)

    def _describe(self, found: scores.SampleScores, threshold: float) -> dict[str, Any]:
        return {
            "doublet_scores_sim": found.simulated,
            "doublet_parents": found.parents,
            "parameters": {
                "expected_doublet_rate": self.expected_doublet_rate,
                "sim_doublet_ratio": self.sim_doublet_ratio,
                "n_neighbors": found.n_neighbors,
                "random_state": self.random_state,
            },
            "observed_histogram": np.histogram(found.observed, HISTOGRAM_BINS, (0, 1))[0],
            "detected_doublet_rate": float((found.observed > threshold).mean()),
            **({} if math.isnan(threshold) else {"threshold": float(threshold)}),
        }

    def _tell(self, groups: dict[Any, Selection], about: dict[Any, Any], unscored: int) -> None:
        """Warn once of each kind of trouble, however many samples have it."""
        advice = "See ds.plot.doublets(), and give threshold= if another one fits."
        if small := [label for label in groups if label not in about]:
            warn(
                f"{_named(small)}: too few cells or genes to score, so {SCORE} is NaN and no cell "
                f"is called. Scrublet needs {self._least_cells} cells (more than n_prin_comps) "
                f"and {_LEAST_GENES} variable genes in a sample."
            )
        if empty := unscored - sum(len(groups[label]) for label in small):
            warn(f"{empty:,} cells have under {_LEAST_GENES} genes, so their {SCORE} is NaN.")
        if flat := [label for label, it in about.items() if "threshold" not in it]:
            warn(
                f"{_named(flat)}: the simulated scores are not bimodal, so there is no threshold "
                f"and no cell is called. {advice}"
            )
        tails = [
            label
            for label, it in about.items()
            if self.threshold is None
            and "threshold" in it
            and (it["doublet_scores_sim"] > it["threshold"]).mean() < _LEAST_DETECTABLE
        ]
        if tails:
            warn(
                f"{_named(tails)}: the simulated scores are not clearly bimodal. Under "
                f"{_LEAST_DETECTABLE:.0%} of them pass the threshold, so most doublets are "
                f"missed. {advice}"
            )
        most = max(_MOST_PLAUSIBLE, 2 * self.expected_doublet_rate)
        rates = {label: it["detected_doublet_rate"] for label, it in about.items()}
        if many := [label for label, rate in rates.items() if rate > most]:
            warn(
                f"{_named(many)}: {'up to ' * (len(many) > 1)}{max(rates.values()):.0%} of the "
                f"cells are called doublets, which is implausible where "
                f"{self.expected_doublet_rate:.0%} are expected. {advice}"
            )


def _before_own_filter(context: StepContext) -> tuple[Kept, frozenset[Any]]:
    """Return what to score, and the filters that chose it.

    Once a query has read the scores, only the filters of their run count. So the same cells get
    the same scores again, and no more are removed.
    """
    state = context.state
    own = [it for it in state.filters if it.axis == "obs" and it.columns.keys() & {SCORE, CALL}]
    filters = [it for it in state.filters if it not in own]
    if (
        own
        and (earlier := state.results.get(("obs", SCORE)))
        and isinstance(earlier.recipe, _ScoringRun)
    ):
        filters = [it for it in filters if (it.axis, it.name) in earlier.recipe.filters]
    among = apply_filters(context, filters).state.kept if own else state.kept
    return among, frozenset((it.axis, it.name) for it in filters)


def _keys(labels: Sequence[Any]) -> list[str]:
    """Return keys that HDF5 and any file system can hold: the label, or else its number.

    >>> _keys(["day 1", "a/b", "..", "x", "X", 7])
    ['day 1', '_1', '_2', '_3', '_4', '7']
    """
    names = [str(label) for label in labels]
    uses = Counter(name.casefold() for name in names)
    return [
        name if _FILE_NAME.fullmatch(name) and uses[name.casefold()] == 1 else f"_{number}"
        for number, name in enumerate(names)
    ]


def _named(labels: Sequence[Any]) -> str:
    if labels[0] is None:
        return "scrublet"
    names = ", ".join(repr(str(label)) for label in labels[:_MOST_NAMED])
    more = f" and {len(labels) - _MOST_NAMED:,} more" * (len(labels) > _MOST_NAMED)
    return f"scrublet, sample{'s' * (len(labels) > 1)} {names}{more}"
