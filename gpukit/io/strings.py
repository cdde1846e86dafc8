"""Millions of names, without a Python object for each wherever pandas keeps its text in Arrow."""

from __future__ import annotations

from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import numba
import numpy as np

from gpukit.threads import map_threads

if TYPE_CHECKING:
    from collections.abc import Sequence

    import pandas as pd
    from numpy.typing import NDArray

#: pandas is done with fewer before the kernels are loaded.
MANY = 100_000
kernel = numba.njit(cache=True, nogil=True)


class Located(NamedTuple):
    """Strings of UTF-8, each somewhere within `data`."""

    data: NDArray[np.uint8]
    starts: NDArray[np.int64]
    lengths: NDArray[np.uint32]


def is_arrow(dtype: object) -> bool:
    """Tell whether pandas keeps text of this type in Arrow."""
    import pandas as pd

    return isinstance(dtype, pd.StringDtype) and dtype.storage == "pyarrow"


def decoded(parts: Sequence[Located], *, arrow: bool) -> Any:
    """Return an Arrow array, or an array of objects. None if any is no UTF-8, or holds a zero."""
    gap = int(not arrow)  # Zeros part the strings for `str.split`.
    rows = [0, *accumulate(len(it.starts) for it in parts)]
    places = [0, *accumulate(int(it.lengths.sum()) + gap * len(it.starts) for it in parts)]
    data, offsets = np.zeros(places[-1], np.uint8), np.zeros(rows[-1] + 1, np.int64)

    def gather(at: int) -> bool:
        return bool(_gather(*parts[at], gap, places[at], data, offsets[rows[at] + 1 :]))

    if not all(map_threads(gather, range(len(parts)))):
        return None
    try:
        if not arrow:
            return np.fromiter(str(data.data, "utf-8").split("\0"), object, rows[-1])
        import pyarrow as pa

        text = pa.LargeStringArray.from_buffers(rows[-1], pa.py_buffer(offsets), pa.py_buffer(data))
        text.validate(full=bool(data.max(initial=0) > 127))
    except ValueError:
        return None
    return text


def is_text(names: pd.Index) -> bool:
    """Tell whether each is a string."""
    return names.inferred_type == "string" and not names.hasnans


def stacked(parts: Sequence[pd.Index]) -> pd.Index:
    """Return the names of each part, one part after another."""
    import pandas as pd

    return pd.Index(pd.concat([pd.Series(it, copy=False) for it in parts], ignore_index=True))


def has_repeats(parts: Sequence[pd.Index]) -> bool:
    """Tell whether a name occurs twice, by sorting hashes: pandas' table is large and slow."""
    if sum(map(len, parts)) < MANY or not all(map(is_text, parts)):
        return bool(stacked(parts).has_duplicates)
    if stacked([it[: MANY // len(parts)] for it in parts]).has_duplicates:
        return True
    in_order = _hashes(parts)
    in_order.sort()
    if not len(repeated := in_order[1:][in_order[1:] == in_order[:-1]]):
        return False
    names = stacked(parts)
    return bool(names[_hashes(parts) == repeated[0]].has_duplicates or names.has_duplicates)


def _hashes(parts: Sequence[pd.Index]) -> NDArray[np.int64]:
    if not all(is_arrow(it.dtype) for it in parts):
        return np.concatenate([np.fromiter(map(hash, np.asarray(it)), np.int64) for it in parts])
    import pyarrow as pa

    arrays = [pa.array(it.array).cast(pa.large_string()) for it in parts]
    chunks = [chunk for it in arrays for chunk in getattr(it, "chunks", [it]) if len(chunk)]
    rows = [0, *accumulate(map(len, chunks))]
    hashes = np.empty(rows[-1], np.int64)

    def hash_chunk(at: int) -> None:
        _, offsets, data = chunks[at].buffers()
        bounds = np.frombuffer(offsets, np.int64, len(chunks[at]) + 1, 8 * chunks[at].offset)
        _hash(np.frombuffer(data or b"", np.uint8), bounds, hashes[rows[at] :])

    map_threads(hash_chunk, range(len(chunks)))
    return hashes


@kernel
def _gather(
    data: Any, starts: Any, lengths: Any, gap: int, place: int, out: Any, ends: Any
) -> bool:
    """Copy the strings to `out` from `place` on. Return False if one holds a zero."""
    least = np.uint8(1)
    for row in range(len(starts)):
        for at in range(lengths[row]):
            out[np.uint64(place + at)] = byte = data[np.uint64(starts[row] + at)]
            least = min(least, byte)
        place += lengths[row] + gap
        ends[row] = place
    return bool(least)


@kernel
def _hash(data: Any, bounds: Any, out: Any) -> None:
    """FNV-1a."""
    for row in range(len(bounds) - 1):
        value = np.uint64(0xCBF29CE484222325)
        for at in range(bounds[row], bounds[row + 1]):
            value = (value ^ np.uint64(data[np.uint64(at)])) * np.uint64(0x100000001B3)
        out[row] = value
