"""Finds the bytes of stored strings, which h5py and zarr read one by one under a lock.

Each function returns None for whatever it does not expect. The library then reads or refuses it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.io.arrays import codecs, hdf5, zarr_chunks
from gpukit.io.arrays.files import FileReader, can_read_directly
from gpukit.io.strings import Located, kernel
from gpukit.threads import map_threads, thread_count

if TYPE_CHECKING:
    import h5py
    import zarr
    from numpy.typing import NDArray

# HDF5 keeps such strings as the objects of "global heap collections", and references to those.
_REFERENCE = np.dtype([("length", "<u4"), ("collection", "<u8"), ("object", "<u4")])
_SIGNATURE, _HEADER_BYTES = b"GCOL\x01", 16


def in_zarr(stored: zarr.Array) -> list[Located] | None:
    """Read chunks that are `vlen-utf8`, and then zstd (as anndata writes) or Blosc (as gpukit)."""
    from numcodecs import zstd

    layout = zarr_chunks.layout(stored)
    chain = [it["name"] for it in layout[0]] if layout else []
    if layout is None or chain not in (["vlen-utf8", "zstd"], ["vlen-utf8", "blosc"]):
        return None
    decompress = zstd.decompress if chain[1] == "zstd" else codecs.from_blosc
    (size,), (step,) = stored.shape, stored.chunks
    extents = layout[1](0, -(-size // step))

    def read(number: int) -> Located | None:
        if (extent := extents[number]) is None:
            return None
        try:
            data = np.frombuffer(decompress(_read(*extent)), np.uint8)
        except (OSError, RuntimeError, ValueError):
            return None
        if len(data) < 4 * (step + 1) or data[:4].view("<u4")[0] != step:
            return None
        found = _located(data, min(step, size - number * step))
        return found if _walk_chunk(*found) else None

    return _all_or_none(map_threads(read, range(len(extents))))


def in_hdf5(dataset: h5py.Dataset) -> list[Located] | None:
    """Read a contiguous dataset of strings of variable length."""
    file, path, address = dataset.file, hdf5.path_of(dataset.file), dataset.id.get_offset()
    if (
        path is None
        or address is None
        or not can_read_directly()
        or file.mode != "r"
        or file.userblock_size
        or file.id.get_create_plist().get_sizes() != (8, 8)
        or dataset.id.get_storage_size() != len(dataset) * _REFERENCE.itemsize
    ):
        return None
    file_size, step = file.id.get_filesize(), -(-len(dataset) // thread_count())

    def read(first: int) -> Located | None:
        count, size = min(step, len(dataset) - first), _REFERENCE.itemsize
        references = _read(path, address + first * size, count * size).view(_REFERENCE)
        places = references["collection"]
        firsts = np.append(0, np.flatnonzero(places[1:] != places[:-1]) + 1)
        distinct, numbers = np.unique(places[firsts], return_inverse=True)
        if (heap := _read_collections(path, distinct.tolist(), file_size)) is None:
            return None
        found = _located(heap[0], count)
        found.lengths[:] = references["length"]
        runs = np.append(firsts, count), numbers, np.argsort(numbers, kind="stable")
        objects = np.ascontiguousarray(references["object"])
        return found if _walk_heap(*found, heap[1], objects, *runs) else None

    return _all_or_none(map_threads(read, range(0, len(dataset), step)))


def _read_collections(
    path: str, addresses: list[int], file_size: int
) -> tuple[NDArray[np.uint8], NDArray[np.int64]] | None:
    """Return the collections one after another, and where each begins and the last one ends."""
    header, bounds = np.empty(_HEADER_BYTES, np.uint8), [0]
    with FileReader() as reader:
        for address, limit in zip(addresses, [*addresses[1:], file_size], strict=True):
            if (room := min(limit, file_size) - address) < _HEADER_BYTES:
                return None
            reader.fill(header, path, address)
            size = int.from_bytes(header.data[8:], "little")
            if header.data[:5] != _SIGNATURE or size > room or size % 8:
                return None
            bounds.append(bounds[-1] + size)
        data = np.empty(bounds[-1], np.uint8)
        for address, start, stop in zip(addresses, bounds, bounds[1:], strict=False):
            reader.fill(data[start:stop], path, address)
    return data, np.array(bounds)


def _read(path: str, address: int, size: int) -> NDArray[np.uint8]:
    with FileReader() as reader:
        reader.fill(data := np.empty(size, np.uint8), path, address)
    return data


def _located(data: NDArray[np.uint8], count: int) -> Located:
    data.flags.writeable = False  # One type of array for both formats, so one compilation.
    return Located(data, np.empty(count, np.int64), np.empty(count, np.uint32))


def _all_or_none(parts: list[Located | None]) -> list[Located] | None:
    found = [it for it in parts if it is not None]
    return found if len(found) == len(parts) else None


@kernel
def _number(data: Any, at: int, size: int) -> Any:
    value = np.int64(0)
    for byte in range(size):
        value |= np.int64(data[np.uint64(at + byte)]) << 8 * byte
    return value


@kernel
def _walk_chunk(data: Any, starts: Any, lengths: Any) -> bool:
    """After their count, each string follows its length. Return whether all lie within `data`."""
    at = 4
    for row in range(len(starts)):
        if at + 4 > len(data):
            return False
        starts[row], lengths[row] = at + 4, _number(data, at, 4)
        at += 4 + lengths[row]
    return at <= len(data)


@kernel
def _walk_heap(
    data: Any,
    starts: Any,
    lengths: Any,
    bounds: Any,
    objects: Any,
    firsts: Any,
    numbers: Any,
    order: Any,
) -> bool:
    """Find the objects of each run of rows in its collection. Return whether all are as long."""
    places, walked = np.full(2**16, -1), -1
    for run in order:
        start, stop = bounds[numbers[run]], bounds[numbers[run] + 1]
        at = stop if walked == numbers[run] else start + _HEADER_BYTES
        walked = numbers[run]
        # An object is its number, its size at byte 8, and its bytes. Number 0 is the free space.
        while at + _HEADER_BYTES <= stop:
            number, size = _number(data, at, 2), _number(data, at + 8, 8)
            if number == 0:
                break
            if not 0 <= size <= stop - at - _HEADER_BYTES:
                return False
            places[number] = at
            at += _HEADER_BYTES + (size + 7) // 8 * 8
        for row in range(firsts[run], firsts[run + 1]):
            at = places[objects[row]] if objects[row] < len(places) else -1
            if at < start or _number(data, at + 8, 8) != lengths[row]:
                return False
            starts[row] = at + _HEADER_BYTES
    return True
