"""The entries of a part of a matrix, and their way into compressed rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Entries(NamedTuple):
    """Compressed rows, with columns counted from the part's own first one."""

    indptr: NDArray[Any]
    columns: NDArray[Any]
    values: NDArray[Any]


def row_counts(part: Any) -> NDArray[Any]:
    """Count the entries of each row of a NumPy array or a CSR matrix. NaN is an entry."""
    if not isinstance(part, np.ndarray):
        return np.diff(np.asarray(part.indptr))
    return np.asarray((part != 0).view(np.uint8).sum(axis=1, dtype=np.int32))


def entries_of(part: Any) -> Entries:
    """Return the entries that `row_counts` counts."""
    if not isinstance(part, np.ndarray):
        return Entries(part.indptr, part.indices, part.data)
    height, width = part.shape
    positions = np.flatnonzero(np.not_equal(part, 0, order="C"))
    values = np.ravel(part).take(positions)
    row_starts = np.arange(height + 1) * width
    indptr = np.searchsorted(positions, row_starts)
    positions -= np.repeat(row_starts[:-1], np.diff(indptr))
    return Entries(indptr, positions, values)


def append_to_rows(
    entries: Entries,
    first_column: int,
    cursors: NDArray[np.int64],
    indices: NDArray[Any],
    values: NDArray[Any],
) -> None:
    """Write each row's entries at its cursor in `indices` and `values`, and advance the cursor."""
    counts = np.diff(entries.indptr)
    shifts = cursors - entries.indptr[:-1]
    places: Any
    if (shifts == shifts[0]).all():
        places = slice(shifts[0], shifts[0] + len(entries.values))
    else:
        places = np.repeat(shifts, counts)
        places += np.arange(len(places))
    indices[places] = entries.columns + first_column if first_column else entries.columns
    values[places] = entries.values
    cursors += counts


def narrowed(values: NDArray[Any]) -> NDArray[Any]:
    """Return parsed numbers in 32 bits, if that changes none of them."""
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    return narrow if np.array_equal(narrow, values) else values
