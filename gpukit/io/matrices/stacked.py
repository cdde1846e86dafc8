"""Matrices over the same genes, read as one."""

from __future__ import annotations

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.io.source import Matrix
from gpukit.io.watch import spread

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gpukit.io.bpcells.arrays import StoredEntries
    from gpukit.io.source import Opener

# A read across a border holds copies of its parts, and their join.
_JOINING_BYTES_PER_ENTRY = 24
_SAMPLED_PARTS = 64
_MOST_NOTES = 3


class _LastRead(threading.local):
    part: Matrix | None = None


class StackedMatrix(Matrix):
    """The cells of each part, one part after another."""

    def __init__(self, parts: Sequence[Matrix]) -> None:
        self._parts = parts
        self._edges = [0, *accumulate(part.shape[0] for part in parts)]
        self._offsets: NDArray[np.int64] | None = None
        self._finding_offsets, self._last_read = threading.Lock(), _LastRead()
        self.shape = self._edges[-1], parts[0].shape[1]
        self.in_memory = all(part.in_memory for part in parts)
        self.grain = max(part.grain for part in parts)
        self.read_bytes_per_entry = _JOINING_BYTES_PER_ENTRY + max(
            part.read_bytes_per_entry for part in parts
        )
        if all(stored := [part.stored_entry_bytes for part in parts]):
            self.stored_entry_bytes = max(stored)
        self.release_buffers()

    @property
    def held_bytes(self) -> int:  # type: ignore[override]
        """What the parts keep, and the joined offsets."""
        return sum(part.held_bytes for part in self._parts) + 8 * (self.shape[0] + 1)

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        """The first few notes of the parts."""
        notes = tuple(note for part in self._parts for note in part.notes)
        if len(notes) <= _MOST_NOTES + 1:
            return notes
        return *notes[:_MOST_NOTES], f"{len(notes) - _MOST_NOTES} more samples are copied likewise."

    def offsets(self) -> NDArray[np.int64]:
        with self._finding_offsets:
            if self._offsets is None:
                offsets = np.zeros(self.shape[0] + 1, np.int64)
                for first, part in zip(self._edges, self._parts, strict=False):
                    offsets[first : first + part.shape[0] + 1] = offsets[first] + part.offsets()
                self._offsets = offsets
            return self._offsets

    def read(self, start: int, stop: int) -> tuple[NDArray[Any], NDArray[Any]]:
        pieces = [part.read(*rows) for part, rows in self._visit(start, stop)]
        if not pieces:
            return np.empty(0, np.int32), np.empty(0, np.float32)
        if len(pieces) == 1:
            return pieces[0]
        genes, values = zip(*pieces, strict=True)
        return np.concatenate(genes, dtype=np.int64, casting="unsafe"), np.concatenate(values)

    def stored(self, start: int, stop: int) -> list[StoredEntries]:
        return [it for part, rows in self._visit(start, stop) for it in part.stored(*rows)]

    def estimate_entries(self) -> int:
        return sum(part.estimate_entries() for part in self._parts)

    def sample_values(self) -> NDArray[Any]:
        samples = []
        for number in spread(len(self._parts), _SAMPLED_PARTS):
            samples.append(self._parts[number].sample_values())
            self._parts[number].release_buffers()
        return np.concatenate(samples)

    def release_buffers(self) -> None:
        for part in self._parts:
            part.release_buffers()

    def check_unchanged(self) -> None:
        for part in self._parts:
            part.check_unchanged()

    def opener(self, start: int, stop: int) -> Opener | None:
        """Open only the parts that hold these rows."""
        openers = []
        for part, rows in self._visit(start, stop):
            opener = part.opener(*rows)
            part.release_buffers()
            if opener is None:
                return None
            openers.append(opener)
        return partial(_open_stacked, openers)

    def _visit(self, start: int, stop: int) -> Iterator[tuple[Matrix, tuple[int, int]]]:
        """Yield the parts that hold some rows, and which of their own those are."""
        for number in range(bisect_right(self._edges, start) - 1, bisect_left(self._edges, stop)):
            part, first, last = self._parts[number], self._edges[number], self._last_read.part
            if last is not None and last is not part:
                # Otherwise each thread would keep buffers for every part.
                last.release_buffers()
            self._last_read.part = part
            yield part, (max(start - first, 0), min(stop - first, part.shape[0]))


def _open_stacked(openers: Sequence[Opener], host_bytes: int) -> Matrix:
    return StackedMatrix([opener(host_bytes // len(openers)) for opener in openers])
