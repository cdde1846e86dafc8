"""Packing uncompressed rows while they are read, a few at a time.

Those stay in the core's cache, which halves the traffic to memory. The loop cannot be Python's:
with reads so small, threads would spend their time queueing for the GIL.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numba import types

from gpukit.backends.cpu.jit import kernel
from gpukit.backends.cpu.packing import pack_clean
from gpukit.blocks import ValueRange

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gpukit.io.arrays.base import Stretches

_CACHED_ENTRIES = 2**16
_GENE_TYPES, _VALUE_TYPES = ("i4", "i8"), ("f4", "f8", "i4", "i8")
_pread = types.ExternalFunction(
    "pread", types.intp(types.intc, types.intp, types.intp, types.int64)
)


def pack_from_file(
    genes: Stretches,
    values: Stretches,
    offsets: NDArray[np.int64],
    n_vars: int,
    out: NDArray[np.uint8],
    first_word: int,
) -> tuple[int, ValueRange] | None:
    """Do what `pack_rows` does for sorted rows of small counts. Return None for all else."""
    if genes.path != values.path or not (
        genes.dtype in _GENE_TYPES and values.dtype in _VALUE_TYPES
    ):
        return None
    buffers = [np.empty(_CACHED_ENTRIES, it.dtype) for it in (genes, values)]
    places = np.array(genes.places, np.int64), np.array(values.places, np.int64)
    with Path(genes.path).open("rb", buffering=0) as file:
        clean, largest, checksum = _read_and_pack(
            file.fileno(), *places, offsets, *buffers, n_vars, out.view(np.uint32), first_word
        )
    return (int(checksum), ValueRange(0.0, float(largest))) if clean else None


@kernel
def _fill(file: Any, places: Any, first: Any, out: Any) -> bool:
    """Read the elements from `first` on, and return whether all came."""
    missing = out.nbytes
    for at in range(len(places)):
        start, stop, address = places[at]
        low, high = max(start, first), min(stop, first + len(out))
        if low < high:
            target = np.intp(out.ctypes.data) + (low - first) * out.itemsize
            source = address + (low - start) * out.itemsize
            missing -= _pread(file, target, (high - low) * out.itemsize, source)
    return bool(missing == 0)


@kernel
def _read_and_pack(
    file: Any,
    gene_places: Any,
    value_places: Any,
    offsets: Any,
    genes: Any,
    values: Any,
    n_vars: Any,
    words: Any,
    first_word: Any,
) -> Any:
    row, largest, checksum = 0, np.int32(0), np.uint64(0)
    while row < len(offsets) - 1:
        first, end = offsets[row], row
        while end < len(offsets) - 1 and offsets[end + 1] - first <= len(genes):
            end += 1
        count = offsets[end] - first
        if end == row or not (
            _fill(file, gene_places, first, genes[:count])
            and _fill(file, value_places, first, values[:count])
        ):
            return False, largest, checksum
        own = offsets[row : end + 1].copy()
        for at in range(len(own)):
            own[at] -= first
        clean, most, part = pack_clean(
            own, genes, values, n_vars, words[first:], first_word + first
        )
        if not clean:
            return False, largest, checksum
        row, largest, checksum = end, max(largest, most), checksum + part
    return True, largest, checksum
