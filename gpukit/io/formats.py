"""The lookup from an input to its reader."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from gpukit.errors import InputError
from gpukit.io import h5ad, memory, zarr_store
from gpukit.io.faults import reading
from gpukit.io.selection import Selection
from gpukit.io.source import Source


class Format(NamedTuple):
    """One kind of file or folder."""

    name: str
    recognises: Callable[[Path], bool]
    open: Callable[[Path, Selection], Source]


#: The first that recognises a path opens it.
FORMATS = (
    Format("h5ad", h5ad.recognises, h5ad.open_h5ad),
    Format("zarr", zarr_store.recognises, zarr_store.open_zarr),
)


def open_source(source: object, *, layer: str | None = None, use_raw: bool = False) -> Source:
    """Open an AnnData or a path. The annotations are read now, the matrix when it is asked for."""
    selection = Selection(layer, use_raw)
    if isinstance(source, str | os.PathLike):
        return _open_path(Path(source).expanduser().absolute(), selection)
    if memory.is_anndata(source):
        return memory.open_anndata(source, selection)
    raise InputError(f"Cannot open a {type(source).__name__}: give a path or an AnnData.")


def _open_path(path: Path, selection: Selection) -> Source:
    with reading(str(path)):
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        for candidate in FORMATS:
            if candidate.recognises(path):
                return candidate.open(path, selection)
    known = ", ".join(candidate.name for candidate in FORMATS)
    raise InputError(f"{path} is not in a format that gpukit reads ({known}).")
