"""The lookup from an input to its reader."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gpukit import progress
from gpukit.errors import InputError
from gpukit.imports import import_large
from gpukit.io import h5ad, loom, memory, zarr_store
from gpukit.io.archives import is_archive
from gpukit.io.bpcells import opening as bpcells
from gpukit.io.faults import reading
from gpukit.io.request import Request
from gpukit.io.samples.joining import join_samples
from gpukit.io.samples.naming import as_path, named_samples
from gpukit.io.source import Matrix, Source
from gpukit.io.tables import reader as tables
from gpukit.io.tenx import alevin, archived, market
from gpukit.io.tenx import hdf5 as tenx_hdf5
from gpukit.io.tenx.folders import find_matrix
from gpukit.io.unreadable import advice_for

_ANNDATA = ("layer", "use_raw", "allow_missing_chunks")
#: Where these have nothing to act on, gpukit does what they ask anyway.
_ALWAYS_TAKEN = ("gex_only", "join")


class Format(NamedTuple):
    """One kind of file or folder."""

    name: str
    recognises: Callable[[Path], bool]
    open: Callable[[Path, Request], Source]
    #: The arguments that mean something for it.
    takes: tuple[str, ...]


#: The first that recognises a path opens it.
FORMATS = (
    Format("gpukit", bpcells.is_study, bpcells.open_study, _ANNDATA),
    Format("BPCells", bpcells.is_matrix, bpcells.open_matrix, ("genes_in",)),
    Format("tar or zip", is_archive, archived.open_archived, ("genome", "genes_in", "layer")),
    Format("loom", loom.recognises, loom.open_loom, ("layer",)),
    Format("10x HDF5", tenx_hdf5.recognises, tenx_hdf5.open_tenx_hdf5, ("genome",)),
    Format("h5ad", h5ad.recognises, h5ad.open_h5ad, _ANNDATA),
    Format("zarr", zarr_store.recognises, zarr_store.open_zarr, _ANNDATA),
    Format("alevin", alevin.recognises, alevin.open_alevin, ("layer",)),
    Format("Matrix Market", market.recognises, market.open_market, ("genome", "genes_in")),
    Format("CSV or TSV", tables.recognises, tables.open_table, ("genes_in",)),
)
_FOLDERS = (bpcells.is_study, bpcells.is_matrix, zarr_store.recognises)


class _Input(NamedTuple):
    """An input whose reader is known."""

    label: str
    takes: tuple[str, ...]
    open: Callable[[], Source]


def open_source(source: object, **arguments: Any) -> Source:
    """Open one input or many; `Request` lists the arguments. The matrix is read when asked for."""
    request = Request(**arguments)
    import_large("anndata")  # Every dataset needs it.
    samples = named_samples(source)
    if samples is None:
        found = _find_reader(source, request, "the AnnData")
        _refuse_unused(request, [found])
        return replace(found.open(), options=request.options)
    each = replace(request, host_bytes=request.host_bytes // len(samples))
    inputs = {name: _find_reader(it, each, f"sample {name!r}") for name, it in samples.items()}
    _refuse_unused(request, inputs.values())
    opened = {}
    with progress.activity("opening"), progress.track(len(inputs), "samples") as advance:
        for name, found in inputs.items():
            opened[name] = found.open()
            advance(1)
    return replace(join_samples(opened, request.join), options=request.options)


def _find_reader(source: object, request: Request, label: str) -> _Input:
    if isinstance(source, str | os.PathLike):
        return _find_format(as_path(source), request)
    if isinstance(source, Source):
        return _Input(label, (), lambda: source)
    if memory.is_anndata(source):
        return _Input(label, _ANNDATA, lambda: memory.open_anndata(source, request, label))
    raise InputError(
        f"Cannot open a {type(source).__name__}: give a path or an AnnData, or a list or dict of "
        "them."
    )


def _find_format(given: Path, request: Request) -> _Input:
    path = given
    with reading(str(given)):
        if not given.exists():
            raise InputError(f"{given} does not exist.")
        if given.is_dir() and not any(is_one(given) for is_one in _FOLDERS):
            path, request = find_matrix(given, request) or (given, request)
    with reading(str(path)):
        if path.is_file() and path.stat().st_size == 0:
            raise InputError(f"{path} is empty.")
        kind = next((candidate for candidate in FORMATS if candidate.recognises(path)), None)
        if kind is None:
            known = ", ".join(candidate.name for candidate in FORMATS)
            message = f"{path} is not in a format that gpukit reads ({known}). {advice_for(path)}"
            raise InputError(message.rstrip())

    def open_path() -> Source:
        with reading(str(path)):
            source = kind.open(path, request)
        # A table has been parsed by now, which takes longer than sending its rows.
        if source.matrix.reopen is None and kind.open is not tables.open_table:
            source.matrix.reopen = request.opener(partial(_matrix_of, kind.open, path))
        return replace(source, location=str(given))

    return _Input(f"{path} ({kind.name})", kind.takes, open_path)


def _matrix_of(
    open_file: Callable[[Path, Request], Source], path: Path, request: Request
) -> Matrix:
    with reading(str(path)):
        return open_file(path, request).matrix


def _refuse_unused(request: Request, inputs: Collection[_Input]) -> None:
    for name, value in request.options.items():
        if name not in _ALWAYS_TAKEN and not any(name in found.takes for found in inputs):
            label = next(iter(inputs)).label if len(inputs) == 1 else "any of these samples"
            raise InputError(f"{name}={value!r} does not apply to {label}. Leave it out.")
