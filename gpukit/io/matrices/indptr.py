"""Checks the arrays of a compressed sparse matrix before they are used as addresses."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gpukit.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gpukit.io.arrays.base import Array

# Read in pieces, so that the reader's buffer does not stay as large as the whole array.
_PIECE = 2**18


def checked_indptr(
    label: str, indptr: Array, indices: Array, data: Array, count: int, axis: str
) -> NDArray[np.int64]:
    """Return a 64-bit copy of the `indptr` of `count` cells or genes, as `axis` names them."""

    def damaged(fault: str) -> InputError:
        return InputError(f"The sparse matrix of {label} is damaged: {fault}.")

    for name, array in (("indptr", indptr), ("indices", indices)):
        if array.size and array.dtype.kind not in "iu":
            raise damaged(f"its {name} holds {array.dtype} values, not integers")
    if indptr.size != count + 1:
        raise damaged(f"its indptr has {indptr.size:,} elements, not {count + 1:,}")
    if indices.size != data.size:
        raise damaged(f"it has {indices.size:,} indices for {data.size:,} values")

    offsets = np.empty(indptr.size, np.int64)
    step = max(_PIECE, indptr.chunk)
    for start in range(0, indptr.size, step):
        offsets[start : start + step] = indptr.read(start, min(start + step, indptr.size))
    if offsets.min() < 0:
        raise damaged(
            f"its indptr is negative from element {np.argmax(offsets < 0):,}, the mark of a 32-bit "
            "overflow. Past 2^31 entries, it must be made with a 64-bit indptr"
        )
    if offsets[0] != 0:
        raise damaged(f"its indptr starts at {offsets[0]:,}, not at 0")
    if (falls := offsets[1:] < offsets[:-1]).any():
        raise damaged(f"its indptr decreases at {axis} {np.argmax(falls):,}")
    if offsets[-1] != data.size:
        raise damaged(f"its indptr ends at {offsets[-1]:,}, but it has {data.size:,} values")
    return offsets
