"""Reads a Matrix Market file with its lists of cells and genes."""

from __future__ import annotations

import re
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from gpukit.errors import InputError, warn
from gpukit.io.archives import File, on_disk
from gpukit.io.matrices.converted import ConvertedMatrix
from gpukit.io.matrices.sorting import ConversionBudget
from gpukit.io.request import Request
from gpukit.io.source import Source
from gpukit.io.tenx.companions import cell_frame, gene_frame
from gpukit.io.tenx.features import keep_features
from gpukit.io.tenx.folders import CELLS, GENES, companion
from gpukit.io.tenx.lists import NameList, read_list
from gpukit.io.tenx.market_entries import (
    Header,
    check_first_entry,
    read_batches,
    read_header,
    sample_values,
)
from gpukit.io.text import open_text, text_suffix
from gpukit.io.watch import watch_files

if TYPE_CHECKING:
    import pandas as pd

#: Names that only Parse, alevin and kallisto give, which all write cells in rows.
_CELLS_IN_ROWS = re.compile(r"all_genes\.csv|quants_mat_cols|cells_x_genes")
#: Names that only STARsolo gives.
_GENES_IN_ROWS = re.compile(r"(uniqueandmult|umidedup)-|^((un)?spliced|ambiguous)\.mtx.* features")


def recognises(path: File) -> bool:
    """Accept a file by its name."""
    return path.is_file() and text_suffix(path) == ".mtx"


def open_market(path: File, request: Request) -> Source:
    """Open a matrix that is not named as alevin-fry's."""
    source = read_market(path, request)
    if lists_each_gene_thrice(source.var):
        warn(
            f"{path} lists each gene three times, as alevin-fry does: spliced, unspliced (-U) and "
            "ambiguous (-A). Each is read as a gene. To have them summed, put quants_mat in the "
            "matrix file's name, in place of matrix."
        )
    return source


def lists_each_gene_thrice(var: pd.DataFrame) -> bool:
    """Recognise the genes of alevin-fry's USA mode."""
    names: list[str] = var.index.tolist()
    return names == [name + end for end in ("", "-U", "-A") for name in names[: len(names) // 3]]


def read_market(path: File, request: Request) -> Source:
    """Read the names and the matrix's size. Its entries are parsed at the first pass."""
    label = str(path)
    watch = watch_files(label, [on_disk(path)])
    with open_text(path) as file:
        header = read_header(file, path)
        check_first_entry(file, path, header)
    cells_path, genes_path = companion(path, CELLS), companion(path, GENES)
    cells = read_list(cells_path, max(header.shape))
    genes = read_list(genes_path, max(header.shape))
    genes_in_rows = _genes_are_rows(path, header, cells, genes, request.genes_in)
    n_obs, n_vars = header.shape[::-1] if genes_in_rows else header.shape
    matrix = ConvertedMatrix(
        label,
        (n_obs, n_vars),
        watch,
        entries=header.entries,
        dtype=np.dtype(np.float64),
        batches=partial(read_batches, path, genes_in_rows=genes_in_rows),
        sample=partial(sample_values, path),
        budget=ConversionBudget(request.host_bytes),
    )
    paths = tuple(dict.fromkeys(map(on_disk, (path, cells_path, genes_path))))
    obs, var = cell_frame(cells, n_obs), gene_frame(genes, n_vars)
    return keep_features(Source(matrix, obs, var, label, paths=paths), request)


def _genes_are_rows(
    path: File, header: Header, cells: NameList, genes: NameList, genes_in: str | None
) -> bool:
    """Go by the lengths of the lists or, where they allow both, by who wrote the files."""
    rows, columns = header.shape
    ways = {"rows": (rows, columns), "columns": (columns, rows)}
    fitting = [
        way for way, (n_vars, n_obs) in ways.items() if genes.fits(n_vars) and cells.fits(n_obs)
    ]
    if not fitting:
        headers = [
            (it.rows[it.header_lines - 1][0], it) for it in (genes, cells) if it.header_lines
        ]
        raise InputError(
            f"{path} is {rows:,} x {columns:,}, but {genes.path.name} lists {len(genes):,} "
            f"features and {cells.path.name} {len(cells):,} barcodes. They should be whole, and "
            "from one run."
            + "".join(f" In {it.path.name}, {top!r} starts a header." for top, it in headers)
        )
    if len(fitting) == 1:
        if genes_in and genes_in not in fitting:
            warn(f"genes_in={genes_in!r} does not fit {path}, which has genes in {fitting[0]}.")
        return fitting == ["rows"]
    names = f"{path.name} {genes.path.name}".lower()
    by_name = "columns" if _CELLS_IN_ROWS.search(names) else _GENES_IN_ROWS.search(names) and "rows"
    if known := genes_in or header.genes_in or by_name:
        return known == "rows"
    doubt = f"{path} is {rows:,} x {columns:,}, so its size does not show which way it lies"
    if rows != columns or not re.search(r"(?<!count_)matrix\.mtx.* .*(features|genes)\.tsv", names):
        raise InputError(f'{doubt}. Give genes_in="rows" or genes_in="columns".')
    warn(
        f"{doubt}. Its files are named as Cell Ranger's, so its rows are read as genes. Give "
        'genes_in="rows" to confirm that, or genes_in="columns".'
    )
    return True
