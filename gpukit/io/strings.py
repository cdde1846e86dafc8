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


def plain_in_arrow(names: Any) -> Any:
    """Return many names as Arrow's binary array, if pandas keeps them in Arrow.

    Return None also if one is missing or has a control character, which some files cannot hold.
    """
    if not is_arrow(getattr(names, "dtype", None)) or len(names) < MANY:
        return None
    import pyarrow as pa

    text = pa.chunked_array(pa.array(getattr(names, "array", names))).cast(pa.large_binary())
    text = text.chunk(0) if text.num_chunks == 1 else text.combine_chunks()
    return None if text.null_count or _bytes(text).min(initial=32) < 32 else text


def as_lines(text: Any) -> NDArray[np.uint8]:
    """Return the bytes of `plain_in_arrow`, with a line end after each name."""
    import pyarrow as pa

    return _joined(text, pa.scalar(b"\n", text.type))


def as_vlen_utf8(text: Any, count: int) -> NDArray[np.uint8]:
    """Return them as a zarr chunk of `count` strings: that number, and each after its length."""
    import pyarrow as pa
    import pyarrow.compute as pc

    lengths = pa.py_buffer(pc.binary_length(text).to_numpy().astype("<u4"))
    before = pa.Array.from_buffers(pa.binary(4), len(text), [None, lengths]).cast(text.type)
    head, empty = np.array([count], "<u4").view(np.uint8), np.zeros(4 * (count - len(text)), "u1")
    return np.concatenate([head, _joined(before, text), empty])


def as_fixed_width(text: Any) -> NDArray[np.bytes_] | None:
    """Return them padded with zeros, unless a few long ones would make that wasteful."""
    import pyarrow as pa
    import pyarrow.compute as pc

    width = pc.max(pc.binary_length(text)).as_py() + 1
    if width > 2 * len(_bytes(text)) / len(text) + 8:
        return None
    return _bytes(pc.ascii_rpad(text.view(pa.large_string()), width, "\0")).view(f"S{width}")


def _joined(first: Any, second: Any) -> NDArray[np.uint8]:
    import pyarrow as pa
    import pyarrow.compute as pc

    return _bytes(pc.binary_join_element_wise(first, second, pa.scalar(b"", first.type)))


def _bytes(text: Any) -> NDArray[np.uint8]:
    data, bounds = _buffers(text)
    return data[bounds[0] : bounds[-1]]


def _buffers(text: Any) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
    return np.frombuffer(data or b"", np.uint8), bounds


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
    map_threads(lambda at: _hash(*_buffers(chunks[at]), hashes[rows[at] :]), range(len(chunks)))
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
