"""Reads the matrix of alevin or alevin-fry, which may count each gene three times."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from gpukit.errors import InputError, warn
from gpukit.io import limits
from gpukit.io.archives import File
from gpukit.io.matrices.remapped import remapped
from gpukit.io.request import Request
from gpukit.io.source import Matrix, Source
from gpukit.io.tenx import market
from gpukit.io.tenx.companions import symbols_by_id
from gpukit.io.tenx.lists import read_list

#: The thirds of the columns that are summed. Without a layer, as in alevin-fry's own readers.
_THIRDS = {None: [0, 2], "spliced": [0], "unspliced": [1], "ambiguous": [2], "total": [0, 1, 2]}


def recognises(path: File) -> bool:
    """Accept a file by its name."""
    return market.recognises(path) and "quants_mat" in path.name.lower()


def open_alevin(path: File, request: Request) -> Source:
    """Open it as any Matrix Market file, and sum the columns of each gene."""
    source = market.read_market(path, request)
    if market.lists_each_gene_thrice(source.var):
        source = _summed(source, request.layer)
    elif request.layer is not None:
        raise InputError(f"There is no layer {request.layer!r} in {path}: it has one count a gene.")
    symbols = path.parent.parent / "gene_id_to_name.tsv"
    return _with_symbols(source, symbols) if symbols.is_file() else source


def _summed(source: Source, layer: str | None) -> Source:
    n_vars = len(source.var) // 3
    if layer not in _THIRDS:
        choices = ", ".join(f"layer={name!r}" for name in _THIRDS if name)
        raise InputError(f"There is no layer {layer!r} in {source.label}. Choose from: {choices}.")
    if layer is None:
        warn(
            f"{source.label} counts each gene three times. Spliced and ambiguous counts are "
            'summed. Give layer="total" to add the unspliced ones, as nuclei need.'
        )

    def sum_of(name: str | None) -> Matrix:
        places = np.full((3, n_vars), -1)
        places[_THIRDS[name]] = np.arange(n_vars)
        return remapped(source.label, source.matrix, places.ravel(), n_vars)

    others = {
        it: partial(sum_of, it) for it in ("spliced", "unspliced", "ambiguous") if it != layer
    }
    return replace(source, matrix=sum_of(layer), var=source.var[:n_vars].copy(), matrices=others)


def _with_symbols(source: Source, path: File) -> Source:
    """Name the genes as those of a 10x file, from the list that simpleaf leaves."""
    import pandas as pd
    from anndata.utils import make_index_unique

    names, ids = read_list(path, limits.MOST_GENES), source.var.index.tolist()
    symbols = symbols_by_id(names)
    if symbols.keys().isdisjoint(ids):
        warn(f"{path} has symbols for none of the genes of {source.label}, and is left out.")
        return source
    index = make_index_unique(pd.Index([symbols.get(it) or it for it in ids]))
    return replace(source, var=pd.DataFrame({"gene_ids": ids}, index=index))
