"""The matrix behind an element of anndata's on-disk layout, in HDF5 or zarr alike."""

from __future__ import annotations

from typing import Any

from gpukit.errors import InputError
from gpukit.io.arrays import hdf5, zarr_chunks
from gpukit.io.matrices.base import check_shape, check_values
from gpukit.io.matrices.csc import CscMatrix
from gpukit.io.matrices.csr import CsrMatrix
from gpukit.io.matrices.tiled import TiledMatrix
from gpukit.io.source import Matrix
from gpukit.io.watch import watch_files

_PARTS = ("indptr", "indices", "data")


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
