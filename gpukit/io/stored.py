"""Reads an AnnData from its on-disk layout, in HDF5 or zarr alike."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gpukit.errors import InputError, warn
from gpukit.io import limits, strings
from gpukit.io.annotations import own
from gpukit.io.arrays import stored_strings
from gpukit.io.matrix_choice import RAW, other_places
from gpukit.io.memory import open_anndata
from gpukit.io.originals import with_originals
from gpukit.io.request import Request
from gpukit.io.source import Matrix, Source


def open_stored(
    root: Any,
    path: Path,
    request: Request,
    open_matrix: Callable[[str], Matrix],
    read_legacy: Callable[[], Any],
) -> Source:
    """Open the group `root`. Layouts from before anndata 0.7 are left to `read_legacy`.

    `open_matrix` opens the matrix at a place, also once `root` is closed.
    """
    from anndata import OldFormatWarning

    if missing := [name for name in ("obs", "var") if name not in root]:
        raise InputError(f"{path} does not hold an AnnData: it has no {' or '.join(missing)}.")
    limits.check_size(str(path), _declared_rows(root["obs"]), _declared_rows(root["var"]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", OldFormatWarning)
        if not hasattr(root["obs"], "dtype"):
            return _open_current(root, path, request, open_matrix)
        warnings.simplefilter("ignore")
        source = open_anndata(read_legacy(), request, str(path))
        return replace(source, paths=(path,))


def _open_current(
    root: Any, path: Path, request: Request, open_matrix: Callable[[str], Matrix]
) -> Source:
    label, layers = str(path), list(root["layers"]) if "layers" in root else []
    has_x, has_raw = _holds(root, "X"), _holds(root, "raw") and _holds(root, RAW)
    place = request.selection.resolve(label, layers=layers, has_x=has_x, has_raw=has_raw)
    matrix = open_matrix(place)
    genes = root["raw"] if place == RAW else root
    obs, var = _read_frame(root["obs"]), _read_frame(genes["var"])
    if matrix.shape != (len(obs), len(var)):
        raise InputError(
            f"{place} in {label} is {matrix.shape[0]:,} x {matrix.shape[1]:,}, but its "
            f"annotations describe {len(obs):,} cells and {len(var):,} genes."
        )
    same_genes = place != RAW or var.index.equals(_read_frame(root["var"]).index)
    others = other_places(place, label, layers=layers, has_x=has_x, same_genes=same_genes)

    def open_other(other: str) -> Matrix:
        matrix.check_unchanged()
        return open_matrix(other)

    source = Source(
        matrix=matrix,
        obs=obs,
        var=var,
        label=label,
        obsm=_read_mapping(root, "obsm", label),
        varm=_read_mapping(genes, "varm", label),
        obsp=_read_mapping(root, "obsp", label),
        varp=_read_mapping(genes, "varp", label),
        uns=_read_mapping(root, "uns", label),
        matrices={name: partial(open_other, other) for name, other in others.items()},
        raw=partial(open_other, RAW) if has_raw and place != RAW else None,
        paths=(path,),
    )
    return with_originals(source)


def _declared_rows(frame: Any) -> int:
    """Count a data frame's rows without reading it."""
    index = frame if hasattr(frame, "dtype") else frame.get(frame.attrs.get("_index", "_index"))
    if index is not None and not hasattr(index, "dtype"):
        index = index.get("values")
    return 0 if index is None or not index.shape else int(index.shape[0])


def _holds(group: Any, name: str) -> bool:
    return name in group and group[name].attrs.get("encoding-type") != "null"


def _read_frame(group: Any) -> Any:
    """Read `obs` or `var`, also as SeuratDisk writes them: anndata 0.7's layout, partly marked."""
    import numpy as np
    import pandas as pd

    if hasattr(group, "dtype") or (
        group.attrs.get("encoding-type") == "dataframe" and "__categories" not in group
    ):
        return _read(group, f"{group.name}/{group.attrs.get('_index')}")
    index = group.attrs.get("_index", "_index")
    if index not in group:
        raise ValueError(f"{group.name} is not a table with the names of its rows")
    listed = [str(it) for it in np.ravel(group.attrs.get("column-order", ()))]
    names = listed or [it for it in group if it not in (index, "__categories")]
    columns = {name: _read(group[name]) for name in names}
    for name in (it for it in names if f"__categories/{it}" in group):
        levels = group[f"__categories/{name}"]
        codes = np.maximum(columns[name], -1)  # R's NA is the least integer.
        ordered = bool(levels.attrs.get("ordered", False))
        columns[name] = pd.Categorical.from_codes(codes, _read(levels), ordered)
    rows = pd.Index(_read(group[index]), name=None if index == "_index" else index)
    return own(pd.DataFrame(columns, rows), shared=False)


def _read(element: Any, index: str | None = None) -> Any:
    """Read an element. `index` is the path of a frame's names."""
    from anndata.experimental import read_dispatched

    return own(read_dispatched(element, partial(_read_part, index)), shared=False)


def _read_part(
    index: str | None, read: Callable[[Any], Any], name: str, element: Any, iospec: Any
) -> Any:
    """Take shorter ways to text than anndata's, which would outlast the analysis on a GPU."""
    import pandas as pd

    inferred = pd.Index([""]).dtype
    if iospec.encoding_type == "string-array" and (name == index or hasattr(element, "asstr")):
        arrow = name == index and strings.is_arrow(inferred)
        if (text := _read_text(element, arrow=arrow)) is not None:
            return pd.array(text, dtype=inferred) if arrow else text
    elif (
        iospec.encoding_type == "nullable-string-array"
        and element.attrs.get("na-value") == "NaN"
        and not pd.__version__.startswith("2.")
        and (text := _read_text(element["values"], arrow=strings.is_arrow(inferred))) is not None
    ):
        text = pd.array(text, dtype="str")
        if (mask := element["mask"][()].astype(bool)).shape != text.shape or mask.any():
            text[mask] = None
        return text
    return read(element)


def _read_text(element: Any, *, arrow: bool) -> Any:
    """Return None for what is left to anndata."""
    is_hdf5 = hasattr(element, "asstr")
    if getattr(element, "ndim", 0) != 1 or (is_hdf5 and element.dtype != object):
        return None
    if element.shape[0] >= strings.MANY:
        parts = (stored_strings.in_hdf5 if is_hdf5 else stored_strings.in_zarr)(element)
        if parts and (text := strings.decoded(parts, arrow=arrow)) is not None:
            return text
    return element.astype("T")[()].astype(object) if is_hdf5 else None


def _read_mapping(parent: Any, name: str, label: str) -> dict[str, Any]:
    if not _holds(parent, name):
        return {}
    group, mapping = parent[name], {}
    for key in group:
        try:
            mapping[key] = _read(group[key])
        except MemoryError:
            raise
        except Exception as error:  # An extra in a foreign encoding need not block the counts.
            warn(f"{name}[{key!r}] in {label} cannot be read, and is left out: {error}")
    return mapping
