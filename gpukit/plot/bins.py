"""One number a cell, sorted into the bins that a figure draws."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Binned:
    """`codes` gives each cell's bin, or `len(self)` for a cell without a finite value."""

    edges: NDArray[np.float64]
    codes: NDArray[np.intp]

    def __len__(self) -> int:
        return len(self.edges) - 1

    def counts(self) -> NDArray[np.intp]:
        return np.bincount(self.codes, minlength=len(self) + 1)[:-1]

    def counts_by(self, codes: NDArray[np.intp], n_codes: int) -> NDArray[np.intp]:
        """Count the cells of each code (rows) in each bin (columns)."""
        return cross_count(codes, n_codes, self.codes, len(self) + 1)[:, :-1]


def cross_count(
    rows: NDArray[np.intp], n_rows: int, columns: NDArray[np.intp], n_columns: int
) -> NDArray[np.intp]:
    """Count the cells that have each pair of codes."""
    pairs = rows * n_columns
    pairs += columns
    return np.bincount(pairs, minlength=n_rows * n_columns).reshape(n_rows, n_columns)


def bin_values(values: NDArray[np.float64], n_bins: int, *, log: bool) -> Binned:
    """Sort values into at most `n_bins` bins. On a log scale, zeros join the first bin.

    >>> bin_values(np.array([0, 1, 5, 50, 99, np.nan]), 2, log=True).counts()
    array([3, 2])
    """
    finite = np.isfinite(values)
    placed = finite & (values > 0) if log else finite
    shown = values if placed.all() else values[placed]
    low, high = (shown.min(), shown.max()) if len(shown) else (float(log), float(log))
    # In pieces, which stay in the cache and end the search at the first fraction.
    whole = all((it == np.floor(it)).all() for it in np.array_split(shown, 64))
    if whole or low == high:
        high += 1
    edges = (np.geomspace if log else np.linspace)(low, high, n_bins + 1, dtype=np.float64)
    if whole:
        # A bin that falls between two whole numbers would show as a gap in the data.
        edges = np.unique(np.round(edges))
    codes = np.searchsorted(edges[1:-1], values, side="right")
    codes[~finite] = len(edges) - 1
    return Binned(edges, codes)
