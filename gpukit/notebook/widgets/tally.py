"""Counts of kept cells that follow a threshold quickly."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class Tally:
    """For several groupings of the same cells, how many each group has and how many it keeps.

    Only the cells whose verdict changed are counted again, and a slider moves few at a time.

    >>> tally = Tally(4)
    >>> tally.group("side", np.array([0, 0, 1, 1]), 2)
    >>> tally.keep(np.array([True, False, True, True]))
    >>> tally.kept["side"], tally.n_kept
    (array([1, 2]), 3)
    """

    def __init__(self, n_cells: int) -> None:
        self.n_cells = self.n_kept = n_cells
        self.totals: dict[str, NDArray[Any]] = {}
        self.kept: dict[str, NDArray[Any]] = {}
        self._codes: dict[str, NDArray[Any]] = {}
        self._passes = np.ones(n_cells, bool)

    def group(self, name: str, codes: NDArray[Any], n_groups: int) -> None:
        """Add a grouping, or replace the one of this name."""
        self._codes[name] = codes = codes.astype(np.min_scalar_type(2 * n_groups))
        self.totals[name] = np.bincount(codes, minlength=n_groups)
        self.kept[name] = np.bincount(codes[self._passes], minlength=n_groups)

    def keep(self, passes: NDArray[np.bool_]) -> None:
        """Go over to another verdict on each cell."""
        n_kept, differs = int(np.count_nonzero(passes)), passes != self._passes
        if np.count_nonzero(differs) > min(n_kept, self.n_cells - n_kept):
            # After a long jump, starting again from all cells or from none is less to count.
            most_pass = 2 * n_kept > self.n_cells
            differs = passes != most_pass
            self.kept = {name: totals * most_pass for name, totals in self.totals.items()}
        changed = np.flatnonzero(differs)
        returning = passes.take(changed)
        for name, codes in self._codes.items():
            moves = np.bincount(
                2 * codes.take(changed) + returning, minlength=2 * len(self.kept[name])
            )
            self.kept[name] += moves[1::2] - moves[::2]
        self._passes, self.n_kept = passes, n_kept
