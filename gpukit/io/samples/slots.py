"""Joins the annotations of several samples."""

from __future__ import annotations

import logging
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.errors import InputError, warn
from gpukit.io import strings
from gpukit.io.annotations import own
from gpukit.io.writing.digests import value_digest
from gpukit.threads import map_threads

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray

    from gpukit.io.source import Source

_log = logging.getLogger("gpukit")


def joined_cells(samples: Mapping[str, Source]) -> pd.DataFrame:
    """Return every column of any sample, and `sample`."""
    import pandas as pd

    frames = [source.obs for source in samples.values()]
    obs = _stacked_frames(frames, "obs").set_axis(_joined_names(samples))
    if "sample" in obs:
        kept = "original_sample"
        while kept in obs:
            kept = f"original_{kept}"
        obs = obs.rename(columns={"sample": kept})
        _log.info("The samples' own obs['sample'] is now obs[%r]", kept)
    each = pd.Categorical(list(samples), list(samples))
    obs["sample"] = each.repeat([len(frame) for frame in frames])
    return own(obs, shared=False)


def _joined_names(samples: Mapping[str, Source]) -> pd.Index:
    """If any name repeats, end each with its sample's."""
    import pandas as pd
    from anndata import AnnData
    from anndata.utils import make_index_unique

    def with_ending(sample: str) -> pd.Index:
        names = samples[sample].obs.index
        text = names if strings.is_text(names) else pd.Index([f"{it}" for it in names], object)
        return (text + f"-{sample}").astype(pd.Index([""]).dtype, copy=False).rename(None)

    frames = [source.obs for source in samples.values()]
    with warnings.catch_warnings(action="ignore"):  # That other names become text.
        parts = [
            it.index if strings.is_text(it.index) else AnnData(obs=it).obs_names for it in frames
        ]
    if not strings.has_repeats(parts):
        return strings.stacked(parts)
    parts = map_threads(with_ending, samples)
    names = strings.stacked(parts)
    return make_index_unique(names) if strings.has_repeats(parts) else names


def _stacked_frames(frames: Sequence[pd.DataFrame], label: str) -> pd.DataFrame:
    """Join the columns as anndata does. All rows get one name, since it would hash theirs."""
    import anndata
    import pandas as pd
    from pandas.api.types import infer_dtype

    unnamed = (it.set_axis(pd.CategoricalIndex([""]).repeat(len(it))) for it in frames)
    with warnings.catch_warnings(action="ignore"):
        joined: pd.DataFrame = anndata.concat(
            [anndata.AnnData(obs=frame) for frame in unnamed], join="outer"
        ).obs.reset_index(drop=True)
    for name, column in joined.items():
        values = column.cat.categories if column.dtype == "category" else column
        if values.dtype == object and infer_dtype(values) in ("mixed", "mixed-integer"):
            kinds = {_holds_text(frame[name]) for frame in frames if name in frame}
            if len(kinds) > 1:
                # Otherwise cluster 1 of one sample and "1" of another would be two groups.
                joined[name] = column.astype(object).map(_text, "ignore").astype("category")
                _log.warning(
                    "%s[%r] is text in some samples, so it is now text in all.", label, name
                )
        elif column.dtype == object and column.isna().any():
            joined[name] = column.astype("category")  # Plain strings cannot be written with gaps.
    return joined


def _holds_text(column: pd.Series) -> bool:
    return any(isinstance(it, str) for it in column.dropna().iloc[:1])


def _text(value: Any) -> str:
    """A column of whole numbers becomes float when one of them is missing."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def joined_obsm(sources: Sequence[Source], cells: pd.Index) -> dict[str, Any]:
    """Keep the tables that every sample has, and the arrays that each has at one width."""
    import pandas as pd
    from scipy import sparse

    joined: dict[str, Any] = {}
    for name in shared_names([source.obsm for source in sources]):
        arrays = [source.obsm[name] for source in sources]
        if all(isinstance(it, pd.DataFrame) for it in arrays):
            if all(it.columns.is_unique for it in arrays):
                frame = _stacked_frames(arrays, f"obsm[{name!r}]")
                joined[name] = own(frame.set_axis(cells), shared=False)
        elif all(isinstance(it, np.ndarray) or sparse.issparse(it) for it in arrays):
            if len({it.shape[1:] for it in arrays}) > 1:
                continue
            if any(map(sparse.issparse, arrays)):
                joined[name] = sparse.vstack(list(map(sparse.csr_matrix, arrays)), format="csr")
            else:
                joined[name] = np.concatenate(arrays)
    return joined


def joined_varm(
    sources: Sequence[Source], places: Sequence[NDArray[np.intp]], genes: pd.Index
) -> dict[str, Any]:
    """Keep the entries in which all samples have the same values for all the joined genes."""
    import pandas as pd

    rows = [np.argsort(at)[np.count_nonzero(at < 0) :] for at in places]
    if any(len(it) < len(genes) for it in rows):
        return {}

    def cut(array: Any, at: NDArray[np.intp]) -> Any:
        return array.take(at).set_axis(genes) if isinstance(array, pd.DataFrame) else array[at]

    joined = {}
    for name in shared_names([source.varm for source in sources]):
        arrays = [cut(it.varm[name], at) for it, at in zip(sources, rows, strict=True)]
        if _are_same(arrays):
            joined[name] = arrays[0]
    return joined


def joined_uns(samples: Mapping[str, Source], obs: pd.DataFrame) -> dict[str, Any]:
    """Keep what all samples say alike, and is true of them together."""
    sources, joined = list(samples.values()), _joined_logarithm(samples)
    for name in shared_names([source.uns for source in sources]):
        values = [source.uns[name] for source in sources]
        column = str(name).removesuffix("_colors")
        is_graph = isinstance(values[0], Mapping) and "connectivities_key" in values[0]
        if name in ("gpukit", "log1p") or (is_graph and len(sources) > 1):
            continue
        if column != name and column in obs:
            labels = [_categories(frame, column) for frame in (obs, *(it.obs for it in sources))]
            if any(it != labels[0] for it in labels):
                continue
        if _are_same(values):
            joined[name] = values[0]
        elif name == "spatial" and all(isinstance(it, Mapping) for it in values):
            slides = {key: slide for it in values for key, slide in it.items()}
            joined |= {name: slides} if len(slides) == sum(map(len, values)) else {}
    return joined


def _joined_logarithm(samples: Mapping[str, Source]) -> dict[str, Any]:
    """Fold changes and variable genes undo the logarithm, so all samples need the same base."""
    noted = {
        name: entry
        for name, source in samples.items()
        if isinstance(entry := source.uns.get("log1p"), Mapping)
    }
    bases = {name: float(noted.get(name, {}).get("base") or math.e) for name in samples}
    if not noted:
        return {}
    # The entry speaks of X, and stays behind when counts are opened or put back.
    counts = [name for name, source in samples.items() if _holds_counts(source)]
    if not (logged := [name for name in noted if name not in counts]):
        is_agreed = len(noted) == len(samples) and len(set(bases.values())) == 1
        return {"log1p": next(iter(noted.values()))} if is_agreed else {}
    first, advice = logged[0], "Open their counts, with layer= or use_raw=True."
    if odd := [name for name in samples if bases[name] != bases[first]]:
        shown = {it: "e" if base == math.e else f"{base:g}" for it, base in bases.items()}
        other = f"has base {shown[odd[0]]}" if odd[0] in noted else "does not say that it is"
        raise InputError(
            f"Sample {first!r} is logged to base {shown[first]}, as its uns['log1p'] says, and "
            f"{odd[0]!r} {other}, so their values cannot be compared. {advice}"
        )
    if counts:
        warn(f"Sample {first!r} is logged, but {counts[0]!r} seems to hold counts. {advice}")
    return {"log1p": noted[first]}


def _holds_counts(source: Source) -> bool:
    values = source.matrix.sample_values()
    source.matrix.release_buffers()
    return bool((values == np.floor(values.astype(np.float64))).all())


def _categories(frame: pd.DataFrame, name: str) -> list[Any] | None:
    is_categorical = name in frame and frame[name].dtype == "category"
    return frame[name].cat.categories.tolist() if is_categorical else None


def _are_same(values: Sequence[Any]) -> bool:
    import pandas as pd
    from scipy import sparse

    first = values[0]
    if len({it.shape for it in values if hasattr(it, "shape")}) > 1:
        return False
    if isinstance(first, pd.DataFrame | pd.Series):
        return all(first.equals(it) for it in values)
    if sparse.issparse(first):
        return all(sparse.issparse(it) and (first != it).nnz == 0 for it in values)
    if isinstance(first, Mapping):
        same_keys = all(isinstance(it, Mapping) and it.keys() == first.keys() for it in values)
        return same_keys and all(_are_same([it[key] for it in values]) for key in first)
    return len(set(map(value_digest, values))) == 1


def shared_names(tables: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the keys that all have, in the order of the first."""
    return [name for name in tables[0] if all(name in it for it in tables)]
