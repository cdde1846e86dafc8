"""Reads zarr stores of formats 2 and 3, as folders or zip files."""

from __future__ import annotations

from pathlib import Path

from gpukit.io.elements import element_matrix
from gpukit.io.faults import reading
from gpukit.io.selection import Selection
from gpukit.io.source import Matrix, Source
from gpukit.io.stored import open_stored


def recognises(path: Path) -> bool:
    """Accept a folder with a group's metadata, or a zip file."""
    if path.is_file():
        return path.suffix.lower() == ".zip"
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup"))


def open_zarr(path: Path, selection: Selection) -> Source:
    """Read the annotations and the matrix's metadata."""
    import zarr
    from anndata import read_zarr
    from zarr.storage import LocalStore, ZipStore

    store = ZipStore(path, mode="r") if path.is_file() else LocalStore(path, read_only=True)
    # Consolidated metadata goes stale when an element is rewritten in place.
    root = zarr.open_group(store, mode="r", use_consolidated=False)

    def open_matrix(place: str) -> Matrix:
        with reading(str(path)):
            return element_matrix(root[place], str(path))

    return open_stored(root, path, selection, open_matrix, lambda: read_zarr(root))
