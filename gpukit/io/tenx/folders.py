"""Finds a matrix and its companions among the files of Cell Ranger or of a GEO download."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from gpukit.errors import InputError
from gpukit.io.request import Request
from gpukit.io.tenx.features import choose_genome
from gpukit.io.text import is_gzipped, text_suffix

#: Where Cell Ranger puts the called cells, with the form that is read fastest first.
_FILTERED = (
    "filtered_feature_bc_matrix.h5",
    "sample_filtered_feature_bc_matrix.h5",
    "filtered_gene_bc_matrices_h5.h5",
    "filtered_feature_bc_matrix",
    "sample_filtered_feature_bc_matrix",
    "filtered_gene_bc_matrices",
    "filtered_gene_bc_matrices_mex",
    "outs",
    "count",
)
_ROLES = re.compile(r"matrix|barcodes|features|genes|\.(?:mtx|tsv|txt|gz)\b")


def find_matrix(folder: Path, request: Request) -> tuple[Path, Request] | None:
    """Return the matrix file that a folder stands for, and what is left to ask of it."""
    if matrices := _matrices(folder):
        if len(matrices) > 1:
            pattern = str(folder / "*.mtx*")
            raise InputError(
                f"{folder} holds {len(matrices)} matrices, such as {matrices[0].name} and "
                f"{matrices[1].name}. Open one of them, or all as samples with {pattern!r}."
            )
        return matrices[0], request
    for path in (folder / name for name in _FILTERED):
        if path.is_file():
            return path, request
        if path.is_dir() and (found := find_matrix(path, request)):
            return found
    if "gene_bc_matrices" in folder.name:
        genomes = [path.name for path in folder.iterdir() if path.is_dir() and _matrices(path)]
        if genomes:
            chosen = folder / choose_genome(str(folder), genomes, request.genome)
            return find_matrix(chosen, replace(request, genome=None))
    return None


def companion(matrix: Path, *roles: str) -> Path:
    """Return the file that is named as `matrix` is, but with the first of `roles` that exists."""
    sample = _sample_of(matrix)
    candidates = [
        path for path in _files(matrix.parent, ".tsv", ".txt") if _sample_of(path) == sample
    ]
    for role in roles:
        for path in candidates:
            if path.name.lower().count(role) > matrix.name.lower().count(role):
                return path
    prefix = re.sub(r"(?i)(matrix)?\.mtx(\.gz)?$", "", matrix.name)
    names = " or ".join(f"{prefix}{role}.tsv" for role in roles)
    raise InputError(f"{matrix} needs {names} beside it, gzipped or not, and there is none.")


def _matrices(folder: Path) -> list[Path]:
    """List the matrix files, counting an unpacked one and its archive once."""
    files = _files(folder, ".mtx")
    return [path for path in files if not (is_gzipped(path) and path.with_suffix("") in files)]


def _files(folder: Path, *suffixes: str) -> list[Path]:
    paths = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(path for path in paths if text_suffix(path) in suffixes)


def _sample_of(path: Path) -> list[str]:
    return re.findall(r"[^\W_]+", _ROLES.sub(" ", path.name.lower()))
