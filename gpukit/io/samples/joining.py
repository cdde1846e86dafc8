"""Joins opened samples into one source, without copying their counts."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.io.annotations import own
from gpukit.io.matrices.remapped import remapped
from gpukit.io.matrices.stacked import StackedMatrix
from gpukit.io.samples.genes import match_genes
from gpukit.io.source import Matrix, Source

if TYPE_CHECKING:
    import pandas as pd

_log = logging.getLogger("gpukit")


def join_samples(samples: Mapping[str, Source], join: str) -> Source:
    """Stack the cells in the order given, over the genes that `join` keeps."""
    sources = list(samples.values())
    var, places = match_genes({name: source.var for name, source in samples.items()}, join)

    def stack(matrix_of: Callable[[Source], Matrix]) -> Matrix:
        pairs = zip(sources, places, strict=True)
        return StackedMatrix([remapped(it.label, matrix_of(it), at, len(var)) for it, at in pairs])

    def stack_other(name: str) -> Matrix:
        return stack(lambda source: source.matrices[name]())

    locations = {name: source.location for name, source in samples.items()}
    shared = [name for name in sources[0].matrices if all(name in it.matrices for it in sources)]
    return Source(
        matrix=stack(lambda source: source.matrix),
        obs=_joined_cells(samples),
        var=own(var, shared=False),
        label=sources[0].label if len(sources) == 1 else f"the {len(sources)} samples",
        location=None if None in locations.values() else locations,
        obsm=_joined_arrays([source.obsm for source in sources]),
        matrices={name: partial(stack_other, name) for name in shared},
        paths=tuple(path for source in sources for path in source.paths),
    )


def _joined_cells(samples: Mapping[str, Source]) -> pd.DataFrame:
    import anndata
    import pandas as pd
    from anndata.utils import make_index_unique

    frames = [source.obs for source in samples.values()]
    with warnings.catch_warnings(action="ignore"):  # About repeated names, which are mended below.
        obs = anndata.concat([anndata.AnnData(obs=frame) for frame in frames], join="outer").obs
    for name, column in obs.items():
        if column.dtype == object and column.isna().any():
            obs[name] = column.astype("category")  # Plain strings cannot be written with gaps.
    if "sample" in obs:
        kept = "original_sample"
        while kept in obs:
            kept = f"original_{kept}"
        obs = obs.rename(columns={"sample": kept})
        _log.info("The samples' own obs['sample'] is now obs[%r]", kept)
    codes = np.repeat(np.arange(len(frames)), [len(frame) for frame in frames])
    obs["sample"] = pd.Categorical.from_codes(codes, list(samples))
    if obs.index.has_duplicates:
        names = [f"{cell}-{name}" for name, it in samples.items() for cell in it.obs.index]
        obs.index = make_index_unique(pd.Index(names))
    return own(obs, shared=False)


def _joined_arrays(mappings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Keep the arrays that every sample has at one width."""
    joined = {}
    for name in mappings[0]:
        arrays = [mapping.get(name) for mapping in mappings]
        dense = [array for array in arrays if isinstance(array, np.ndarray)]
        if len(dense) == len(arrays) and len({array.shape[1:] for array in dense}) == 1:
            joined[name] = np.concatenate(dense)
    return joined
