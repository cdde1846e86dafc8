"""Long arrays in HDF5 or zarr, whose chunks are compressed side by side in threads."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpukit.threads import map_threads

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

#: What h5py has without plugins.
COMPRESSIONS = (None, "gzip", "lzf")
# Level 4 takes twice as long, to save a tenth.
_GZIP_LEVEL = 1


class Chunking(NamedTuple):
    """How to cut and compress arrays."""

    length: int
    #: The chunks that are gathered before they are compressed.
    at_once: int = 1
    #: Of HDF5. Zarr always has Blosc LZ4.
    compression: str | None = None


def new_array(
    group: Any, name: str, length: int, dtype: np.dtype[Any], chunk: int, compression: str | None
) -> Any:
    """Make a one-dimensional array that can be resized."""
    if not hasattr(group, "create_array"):
        filters = {
            "compression": compression,
            "compression_opts": _GZIP_LEVEL if compression == "gzip" else None,
            "shuffle": compression is not None and _is_shuffled(dtype),
        }
        return group.create_dataset(
            name, (length,), dtype, chunks=(chunk,), maxshape=(None,), **filters
        )
    return new_zarr_array(group, name, (length,), dtype, (chunk,))


def new_zarr_array(
    group: Any, name: str, shape: tuple[int, ...], dtype: np.dtype[Any], chunk: tuple[int, ...]
) -> Any:
    """Make an array whose chunks `blosc` compresses. Objects are text."""
    from zarr.codecs import BloscCodec

    codec = blosc(dtype)
    if group.metadata.zarr_format > 2:
        shuffle = "shuffle" if codec.shuffle else "noshuffle"
        codec = BloscCodec(cname=codec.cname, clevel=codec.clevel, shuffle=shuffle)
    stored = str if dtype.hasobject else dtype
    return group.create_array(name, shape=shape, dtype=stored, chunks=chunk, compressors=codec)


def write_chunks(arrays: Sequence[Any], first: int, chunks: NDArray[Any]) -> None:
    """Write each row as a chunk, numbered from `first`, to new arrays that are alike."""
    length = chunks.shape[1]
    if hasattr(arrays[0], "store"):
        map_threads(
            lambda at: _to_zarr(arrays, first + at, chunks[at]), range(len(chunks)), "write"
        )
        return
    compression = arrays[0].compression
    coded = map_threads(_gzip, chunks, "write") if compression == "gzip" else chunks
    for array in arrays:
        for number, chunk in enumerate(coded, first):
            if compression == "lzf":
                array[number * length : (number + 1) * length] = chunk[
                    : len(array) - number * length
                ]
            else:
                array.id.write_direct_chunk((number * length,), chunk)


def _to_zarr(arrays: Sequence[Any], number: int, chunk: NDArray[Any]) -> None:
    coded = blosc(chunk.dtype).encode(chunk)
    for array in arrays:
        put_chunk(array, number, coded)


def put_chunk(array: Any, number: int, coded: bytes) -> None:
    """Write a chunk of rows. Through zarr it would be copied twice, and one thread do most."""
    key = array.metadata.encode_chunk_key((number, *[0] * (array.ndim - 1)))
    path = array.store.root / array.path / key
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(coded)


def _gzip(chunk: NDArray[Any]) -> Any:
    from deflate import zlib_compress

    data = chunk.view(np.uint8).reshape(len(chunk), -1)
    return zlib_compress((data.T if _is_shuffled(chunk.dtype) else data).ravel().data, _GZIP_LEVEL)


def blosc(dtype: np.dtype[Any]) -> Any:
    """Return the compressor. LZ4 soon gives up on floats that it cannot shorten."""
    from numcodecs import Blosc

    if dtype.hasobject:
        return Blosc("zstd", clevel=1, shuffle=0)
    return Blosc("lz4", shuffle=int(_is_shuffled(dtype)))


def _is_shuffled(dtype: np.dtype[Any]) -> bool:
    """A cell has few distinct values, and they compress better whole than byte by byte."""
    return dtype.kind != "f"
