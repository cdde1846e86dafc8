"""Joins opened samples into one source, without copying their counts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from gpukit.errors import warn
from gpukit.io.annotations import own
from gpukit.io.matrices.remapped import remapped
from gpukit.io.matrices.stacked import StackedMatrix
from gpukit.io.samples import slots
from gpukit.io.samples.genes import match_genes
from gpukit.io.source import Matrix, Source

#: Why the entries of each slot go.
_CAUSES = {
    "matrices": "not in every sample",
    "obsm": "of other widths or kinds",
    "obsp": "graphs end at their sample's border",
    **dict.fromkeys(("var", "varm", "varp", "uns"), "not the same for all samples"),
}
_RECORD = "uns['gpukit']"
_SEPARATE_PCS = (
    " The samples have separate PCAs, so their obsm['X_pca'], and any embeddings and clusters "
    "built on it, cannot be compared. Compute those again on the joined cells."
)


def join_samples(samples: Mapping[str, Source], join: str) -> Source:
    """Stack the cells in the order given, over the genes that `join` keeps."""
    sources = list(samples.values())
    first, alone = sources[0], len(sources) == 1
    var, places = match_genes({name: source.var for name, source in samples.items()}, join)
    var, obs = own(var, shared=False), slots.joined_cells(samples)

    def stack(matrix_of: Callable[[Source], Matrix]) -> Matrix:
        pairs = zip(sources, places, strict=True)
        return StackedMatrix([remapped(it.label, matrix_of(it), at, len(var)) for it, at in pairs])

    def stack_other(name: str) -> Matrix:
        return stack(lambda source: source.matrices[name]())

    locations = {name: source.location for name, source in samples.items()}
    shared = slots.shared_names([source.matrices for source in sources])
    joined = Source(
        matrix=stack(lambda source: source.matrix),
        obs=obs,
        var=var,
        label=first.label if alone else f"the {len(sources)} samples",
        location=None if None in locations.values() else locations,
        obsm=slots.joined_obsm(sources, obs.index),
        varm=slots.joined_varm(sources, places, var.index),
        obsp=first.obsp if alone else {},
        varp=first.varp if alone else {},
        uns=slots.joined_uns(samples, obs),
        matrices={name: partial(stack_other, name) for name in shared},
        raw=first.raw if all(source.raw for source in sources) else None,
        paths=tuple(path for source in sources for path in source.paths),
    )
    if lost := list(_left_out(sources, joined)):
        are_separate = "pca" not in joined.uns and all("pca" in it.uns for it in sources)
        also = _SEPARATE_PCS * (are_separate and "X_pca" in joined.obsm)
        warn(f"Joining the samples left out {'; '.join(lost)}.{also}")
    return joined


def _has_steps(source: Source) -> bool:
    """Counts that were only packed have a record too, in which nothing would be lost."""
    if not isinstance(record := source.uns.get("gpukit"), Mapping):
        return record is not None
    return not getattr(record.get("history"), "empty", False)


def _left_out(sources: list[Source], joined: Source) -> Iterator[str]:
    by_cause: dict[str, list[str]] = {}
    for slot, cause in _CAUSES.items():
        for name in dict.fromkeys(name for it in sources for name in getattr(it, slot)):
            place = f"{'layers' if slot == 'matrices' else slot}[{name!r}]"
            if place == _RECORD and not any(map(_has_steps, sources)):
                continue
            if name not in getattr(joined, slot):
                is_shared = slot == "obsp" or all(name in getattr(it, slot) for it in sources)
                why = cause if is_shared else "not in every sample"
                why = "the steps that were saved with a sample" if place == _RECORD else why
                by_cause.setdefault(why, []).append("X" if place == "layers['X']" else place)
    yield from (f"{', '.join(places)} ({cause})" for cause, places in by_cause.items())
    if len(sources) > 1 and any(source.raw for source in sources):
        yield "raw (use_raw=True joins it in place of X)"
