"""Large annotations in anndata's layout, without the copies that zarr makes in one thread."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.io import strings
from gpukit.io.writing.chunks import blosc, new_zarr_array, put_chunk
from gpukit.threads import map_threads

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from numpy.typing import NDArray

#: Arrays of fewer values are left to anndata.
LEAST = 2**19
#: The numbers of a chunk, at least. One of text has a sixteenth as many values.
CHUNK = 2**21


def write_any(
    write: Callable[..., None],
    group: Any,
    name: str,
    value: Any,
    *,
    iospec: Any,
    dataset_kwargs: Mapping[str, Any],
) -> None:
    """Be the callback of anndata's `write_dispatched`."""
    from anndata.experimental import write_dispatched
    from scipy import sparse

    kind, is_zarr = iospec.encoding_type, hasattr(group, "create_array")
    encoding = {"encoding-type": kind, "encoding-version": iospec.encoding_version}
    is_sparse = sparse.issparse(value) and value.nnz >= LEAST
    if (text := strings.plain_in_arrow(value)) is not None:
        if (stored := _write_names(group, name, text)) is None:
            write_dispatched(group, name, value.to_numpy(object), write_any)
        else:
            stored.attrs.update({"encoding-type": "string-array", "encoding-version": "0.2.0"})
    elif is_sparse and is_zarr:
        parts = group.create_group(name, attributes=encoding | {"shape": list(value.shape)})
        for part in ("data", "indices", "indptr"):
            _write_array(parts, part, getattr(value, part))
    elif is_zarr and _is_large(value, group.metadata.zarr_format):
        _write_array(group, name, value).attrs.update(encoding)
    else:
        # HDF5's own choice of chunks costs thousands of small writes.
        chunks = {"chunks": (LEAST // 2,)} if is_sparse else {}
        write(group, name, value, dataset_kwargs={**dataset_kwargs, **chunks})


def _is_large(value: Any, zarr_format: int) -> bool:
    if type(value) is not np.ndarray or not LEAST <= value.size <= CHUNK * len(value):
        return False
    dtype = value.dtype
    return (dtype.kind in "biuf" and dtype.isnative) or (dtype.kind == "O" and zarr_format > 2)


def _write_names(group: Any, name: str, text: Any) -> Any:
    """Write `plain_in_arrow`'s names. Return None for those that must be Python's strings first."""
    import h5py

    if not hasattr(group, "create_array"):
        if (fixed := strings.as_fixed_width(text)) is None:
            return None
        dataset = group.create_dataset(name, fixed.shape, h5py.string_dtype())
        dataset.write_direct(fixed.view(h5py.string_dtype(length=fixed.itemsize)))
        return dataset
    if group.metadata.zarr_format < 3:
        return None
    rows, dtype = min(CHUNK // 16, len(text)), np.dtype(object)
    array = new_zarr_array(group, name, (len(text),), dtype, (rows,))

    def write(start: int) -> None:
        data = strings.as_vlen_utf8(text[start : start + rows], rows)
        put_chunk(array, start // rows, blosc(dtype).encode(data))

    map_threads(write, range(0, len(text), rows), "write")
    return array


def _write_array(group: Any, name: str, values: NDArray[Any]) -> Any:
    """Write chunks of whole rows, side by side. Objects are text."""
    from numcodecs import VLenUTF8

    dtype = values.dtype
    rows = -(-len(values) // max(values.size * (16 if dtype.hasobject else 1) // CHUNK, 1))
    shape = rows, *values.shape[1:]
    array = new_zarr_array(group, name, values.shape, dtype, shape)

    def write(start: int) -> None:
        chunk = np.ascontiguousarray(values[start : start + rows])
        if len(chunk) < rows:
            chunk = np.resize(chunk, shape)
        data = VLenUTF8().encode(chunk) if dtype.hasobject else chunk
        put_chunk(array, start // rows, blosc(dtype).encode(data))

    map_threads(write, range(0, len(values), rows), "write")
    return array
