"""The numbers that a pass works on: the counts, or something made of them as they are read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.backends.protocol import Reading

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gpukit.backends.protocol import Backend


@dataclass(frozen=True, eq=False)
class Values:
    """A `Reading` with its arrays on the host, over the source's whole axes."""

    factors: NDArray[np.float64] | None = None
    log_gain: float = 0.0
    exp_gain: float = 0.0
    thresholds: NDArray[np.float64] | None = None

    def on(self, backend: Backend) -> Reading:
        """Bring the arrays to a backend."""
        factors, thresholds = (
            None if array is None else backend.asarray(array)
            for array in (self.factors, self.thresholds)
        )
        return Reading(factors, self.log_gain, self.exp_gain, thresholds=thresholds)

    def within(self, start: int, stop: int) -> Values:
        """Return the values of some rows, counted from `start`."""
        factors, thresholds = (
            None if array is None else array[start:stop]
            for array in (self.factors, self.thresholds)
        )
        return replace(self, factors=factors, thresholds=thresholds)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Values) and all(
            same_array(mine, theirs)
            for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)
        )

    def __hash__(self) -> int:
        return hash((self.log_gain, self.exp_gain))


def same_array(one: Any, other: Any) -> bool:
    """Compare arrays, numbers or Nones by value."""
    return one is other or bool(np.array_equal(one, other))
