"""The matrix behind an element of anndata's on-disk layout, in HDF5 or zarr alike."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from gpukit.errors import InputError
from gpukit.io.arrays import hdf5, zarr_chunks
from gpukit.io.faults import reading
from gpukit.io.matrices.base import check_shape, check_values
from gpukit.io.matrices.csc import CscMatrix
from gpukit.io.matrices.csr import CsrMatrix
from gpukit.io.matrices.tiled import TiledMatrix
from gpukit.io.selection import RAW
from gpukit.io.source import Matrix
from gpukit.io.watch import watch_files

_PARTS = ("indptr", "indices", "data")


def hdf5_matrix(path: Path, place: str) -> Matrix:
    """Describe the matrix at a place in a file, through a handle that is closed again."""
    with reading(str(path)), hdf5.open_hdf5(str(path)) as file:
        if place == RAW and place not in file:
            place = "raw.X"
        if place not in file:
            raise InputError(f"There is no {place} in {path}.")
        return element_matrix(file[place], str(path))


def element_matrix(element: Any, label: str) -> Matrix:
    """Describe a dense array or a sparse group without reading its entries."""
    storage = hdf5 if type(element).__module__.startswith("h5py") else zarr_chunks
    if hasattr(element, "dtype"):
        check_shape(label, element.shape)
        check_values(label, element.dtype)
        watch = watch_files(label, storage.files(element))
        return TiledMatrix(label, storage.tiles(element), watch)

    attributes = dict(element.attrs)
    encoding = attributes.get("encoding-type", attributes.get("h5sparse_format"))
    encoding = encoding.decode() if isinstance(encoding, bytes) else str(encoding)
    shape = attributes.get("shape", attributes.get("h5sparse_shape"))
    layout = encoding.removesuffix("_matrix")
    if layout not in {"csr", "csc"} or shape is None:
        raise InputError(f"{element.name} in {label} is not a dense, CSR or CSC matrix.")
    if missing := [name for name in _PARTS if name not in element]:
        raise InputError(f"{element.name} in {label} has no {' or '.join(missing)}.")

    parts = [element[name] for name in _PARTS]
    if any(len(part.shape) != 1 for part in parts):
        raise InputError(f"The arrays of {element.name} in {label} are not one-dimensional.")
    check_values(label, parts[-1].dtype)
    watch = watch_files(label, {path for part in parts for path in storage.files(part)})
    indptr, indices, data = map(storage.array, parts)
    kind = CsrMatrix if layout == "csr" else CscMatrix
    return kind(label, shape, indptr, indices, data, watch)
