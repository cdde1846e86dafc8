"""Positions of cells or genes, and the rows of a block among them."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

if TYPE_CHECKING:
    from collections.abc import Iterator

    from numpy.typing import NDArray

    from gpukit.backends.protocol import Array
    from gpukit.blocks import Block
    from gpukit.engine.pipeline import Counts


class Selection:
    """Distinct positions along an axis of the source, in the user's order. Immutable."""

    def __init__(self, positions: NDArray[Any], extent: int, *, known_sorted: bool = False) -> None:
        self.positions: NDArray[np.intp] = np.ascontiguousarray(positions, np.intp)
        self.extent, self._known_sorted = extent, known_sorted

    @classmethod
    def everything(cls, extent: int) -> Selection:
        """Select a whole axis."""
        return cls(np.arange(extent), extent, known_sorted=True)

    def __len__(self) -> int:
        return len(self.positions)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Selection) or len(self) != len(other):
            return False
        return self is other or hash(self) == hash(other)

    def __hash__(self) -> int:
        return self._digest

    def __reduce__(self) -> tuple[Any, ...]:
        """Most go to workers, with every pass, as a bit for each position of the axis."""
        if self.is_sorted and 64 * len(self) > self.extent:
            return _from_bits, (np.packbits(self.mask()), self.extent)
        return Selection, (self.positions, self.extent)

    @cached_property
    def _digest(self) -> int:
        return xxhash.xxh3_64_intdigest(self.positions.data)

    @cached_property
    def is_sorted(self) -> bool:
        """Whether the order is the source's."""
        return self._known_sorted or bool((self.positions[1:] > self.positions[:-1]).all())

    @property
    def is_everything(self) -> bool:
        """Whether this is the whole axis, as it stands in the source."""
        return len(self) == self.extent and self.is_sorted

    def where(self, keep: NDArray[np.bool_]) -> Selection:
        """Narrow by a flag for each position."""
        if keep.all():
            return self
        positions = np.flatnonzero(keep) if self.is_everything else self.positions[keep]
        return Selection(positions, self.extent, known_sorted=self.is_sorted)

    def holds(self, other: Selection) -> bool:
        """Say whether all of the other's positions are among these."""
        if len(self) < len(other):
            return False
        return self == other or bool(self.mask()[other.positions].all())

    def within(self, start: int, stop: int) -> Selection:
        """Return the positions in a stretch of the axis, in its order and counted from `start`."""
        ascending = self.positions if self.is_sorted else np.sort(self.positions)
        inside = ascending[slice(*ascending.searchsorted([start, stop]))]
        return Selection(inside - start if start else inside, stop - start, known_sorted=True)

    def take(self, values: Any) -> Any:
        """Return a copy of the selected ones of an array over the whole axis."""
        return values.copy() if self.is_everything else values.take(self.positions)

    def view(self, values: Any) -> Any:
        """Return the same to be read only, and so perhaps not a copy."""
        return values if self.is_everything else values.take(self.positions)

    def mask(self) -> NDArray[np.bool_]:
        """Return which positions of the whole axis are selected."""
        whole = np.zeros(self.extent, bool)
        whole[slice(None) if self.is_everything else self.positions] = True
        return whole

    def spread(self, values: NDArray[Any], fill: Any) -> NDArray[Any]:
        """Return an array over the whole axis, with `values` at the selected positions."""
        whole = np.full(self.extent, fill, values.dtype)
        whole[slice(None) if self.is_everything else self.positions] = values
        return whole

    def ranks(self) -> NDArray[np.int32]:
        """Return where each position of the whole axis stands in the selection, or -1."""
        return self.spread(np.arange(len(self), dtype=np.int32), -1)

    def from_sorted(self, rows: Any) -> Any:
        """Put rows that are in the source's order into the selection's."""
        return rows if self.is_sorted else rows[np.argsort(np.argsort(self.positions))]


def _from_bits(bits: NDArray[np.uint8], extent: int) -> Selection:
    flags = np.unpackbits(bits, count=extent).view(bool)
    return Selection(np.flatnonzero(flags), extent, known_sorted=True)


class BlockRows:
    """A selection of cells on a backend, to be cut by block."""

    def __init__(self, counts: Counts, cells: Selection) -> None:
        self._sorted = cells.positions if cells.is_sorted else np.sort(cells.positions)
        rows = self._sorted.astype(np.int32)
        # A worker's share may have none of them.
        self._rows = counts.backend.asarray(rows) if len(rows) else rows

    def within(self, block: Block) -> Array:
        """Return the selected rows of a block."""
        start, stop = self._sorted.searchsorted([block.span.start, block.span.stop]).tolist()
        return self._rows[start:stop]


def selected_rows(counts: Counts, cells: Selection) -> Iterator[tuple[Block, Array]]:
    """Make a pass, and yield the blocks that hold selected cells, each with its rows of them."""
    by_block = BlockRows(counts, cells)
    for block in counts.blocks():
        if len(rows := by_block.within(block)):
            yield block, rows
