"""Inflating many of HDF5's small chunks in one call.

From Python each chunk hands the GIL over twice, which holds 16 threads to 1.5 GB/s in all. So a
compiled loop calls libdeflate, through the functions that its Python extension exports.
"""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

import numba
import numpy as np
from deflate import _deflate
from llvmlite.binding import add_symbol
from numba import types

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpukit.io.arrays.codecs import Bytes


_LIBRARY = ctypes.CDLL(_deflate.__file__)


def _link(name: str, signature: Any) -> Any:
    add_symbol(name, ctypes.cast(_LIBRARY[name], ctypes.c_void_p).value)
    return types.ExternalFunction(name, signature)


_begin = _link("libdeflate_alloc_decompressor", types.intp())
_decompress = _link("libdeflate_zlib_decompress", types.intc(*[types.intp] * 6))
_end = _link("libdeflate_free_decompressor", types.void(types.intp))


def inflate_chunks(coded: Bytes, sizes: Sequence[int], rows: Bytes, *, shuffled: int) -> None:
    """Fill each row from the next chunk of `coded`, undoing a shuffle of items that wide."""
    lengths = np.array(sizes, np.int64)
    if sum(sizes) != len(coded) or len(sizes) != len(rows):
        raise OSError("the chunks do not add up to what was read")
    if not _inflate(coded, lengths, rows, shuffled):
        raise OSError(f"it does not inflate to {rows.shape[1]:,} bytes")


@numba.njit(cache=True, nogil=True)
def _inflate(coded: Any, sizes: Any, rows: Any, width: Any) -> Any:
    size, state = rows.shape[1], _begin()
    if state == 0:
        raise MemoryError
    planes, source, failed = np.empty(size, np.uint8), np.intp(coded.ctypes.data), False
    for row in range(len(rows)):
        target = np.intp(planes.ctypes.data if width > 1 else rows[row].ctypes.data)
        # With nowhere to report the length, anything but a full row is a failure.
        failed |= _decompress(state, source, sizes[row], target, size, np.intp(0)) != 0
        source += sizes[row]
        if width > 1:
            items = size // width
            for byte in range(width):
                for item in range(items):
                    rows[row, item * width + byte] = planes[byte * items + item]
    _end(state)
    return not failed
