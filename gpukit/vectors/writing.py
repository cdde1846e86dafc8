"""Streaming vectors to a file."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from gpukit.engine.store import stores
from gpukit.errors import InputError
from gpukit.io.vectors.npy import write_npy
from gpukit.io.writing.target import disturbs, require_replaceable
from gpukit.steps import checks
from gpukit.vectors.rows import Job

if TYPE_CHECKING:
    from gpukit.engine.pipeline import Counts
    from gpukit.vectors.rows import Rows


def write(rows: Rows, given: object, *, overwrite: bool) -> None:
    """See `Vectors.write`."""
    if not isinstance(given, str | os.PathLike) or Path(given).suffix.lower() != ".npy":
        raise InputError(f"Cannot write vectors to {given!r}: give a path that ends in .npy.")
    path = free_path(given, overwrite=overwrite)

    def work(counts: Counts) -> None:
        runs = (counts.backend.to_host(tile) for _, tile in rows.tiles(counts))
        write_npy(path, rows.shape, rows.dtype, runs, overwrite=overwrite)

    rows.run(Job("write", computes=False), work)


def free_path(given: object, *, overwrite: bool) -> Path:
    """Return where to write one file, if that is allowed."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"Give a path to write to, not a {type(given).__name__}.")
    path = Path(given).expanduser().resolve()
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {given}: the folder {path.parent} does not exist.")
    if path.is_dir():
        raise InputError(f"Cannot write {given}: it is a folder. Give the name of a file.")
    if disturbs(path, [it for store in stores for it in store.source.paths]):
        raise InputError(f"Cannot write {given}: open data is read from it. Choose another name.")
    require_replaceable(path, overwrite=checks.flag("overwrite", overwrite))
    return path
