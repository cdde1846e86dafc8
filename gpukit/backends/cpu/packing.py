"""Validating, sorting and packing rows as they come from a source. Both backends use it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gpukit.backends.cpu.jit import kernel
from gpukit.blocks import Layout, ValueRange

if TYPE_CHECKING:
    from numpy.typing import NDArray

_FINE, _TOO_NARROW, _BAD_GENE, _NOT_FINITE = range(4)
_INFINITY_BITS = 0x7F800000


class TooNarrowError(Exception):
    """A value does not fit the layout that was tried."""


@dataclass
class BadEntryError(Exception):
    """An entry that no layout can hold. `row` counts from the first row that was given."""

    row: int
    gene: int
    value: float

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.row, self.gene, self.value)


def pack_rows(
    offsets: NDArray[np.int64],
    genes: NDArray[Any],
    values: NDArray[Any],
    n_vars: int,
    layout: Layout,
    out: NDArray[np.uint8],
    first_word: int,
) -> tuple[int, ValueRange]:
    """Write rows as entries into `out`; return their checksum and their range.

    `offsets` start at zero, and `first_word` is where `out` stands in its block. As many entries
    are written as were given: the places of repeats, which are summed, are filled with zeros.
    """
    genes = _read_only(genes, np.int32 if np.can_cast(genes.dtype, np.int32) else np.int64)
    values = _read_only(values, np.float32 if np.can_cast(values.dtype, np.float32) else None)
    words = out.view(np.uint32)
    if layout is Layout.PACKED:
        clean, largest, checksum = pack_clean(offsets, genes, values, n_vars, words, first_word)
        if clean:
            return int(checksum), ValueRange(0.0, float(largest))
    if layout is Layout.SINGLE and values.dtype == np.float32:
        clean, largest, fractional = _pair_clean(
            offsets, genes, values, n_vars, out.view(np.uint64)
        )
        if clean:
            values_seen = ValueRange(0.0, float(np.uint32(largest).view(np.float32)), fractional)
            return int(checksum_words(words, first_word)), values_seen
    if layout is Layout.DOUBLE:
        words[1::4] = 0  # The padding inside an entry counts in the checksum.
    status, at, *seen = _pack_any(offsets, genes, values, n_vars, out.view(layout.dtype))
    if status == _TOO_NARROW:
        raise TooNarrowError
    if status != _FINE:
        row = int(np.searchsorted(offsets, at, side="right")) - 1
        raise BadEntryError(row, int(genes[at]), float(values[at]))
    return int(checksum_words(words, first_word)), ValueRange(*seen)


def _read_only(array: NDArray[Any], dtype: type | None) -> NDArray[Any]:
    """Narrow the kinds of array that Numba sees: it compiles anew for each."""
    if dtype is None and array.dtype not in (np.int32, np.uint32, np.int64):
        dtype = np.float64
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


@kernel
def checksum_words(words: Any, first_word: Any) -> Any:
    """Return the part of a block's checksum that these words make."""
    total = np.uint64(0)
    for i in range(len(words)):
        total += np.uint64(words[i]) * np.uint64(np.uint32(first_word + i + 1))
    return total


@kernel
def _misplaced(genes: Any, n_vars: Any) -> Any:
    """Return 1 unless a row's genes rise strictly and lie within the matrix."""
    faults, following = np.int32((genes[0] < 0) | (genes[-1] >= n_vars)), genes[1:]
    for i in range(len(following)):
        faults = np.int32(faults | np.int32(following[i] <= genes[i]))
    return faults


@kernel
def _pair_clean(offsets: Any, genes: Any, values: Any, n_vars: Any, pairs: Any) -> Any:
    """Store sorted rows of float32. As bits, negatives and NaN are past any finite value."""
    largest, fractional, bits = np.uint32(0), False, values.view(np.uint32)
    for row in range(len(offsets) - 1):
        if offsets[row] < offsets[row + 1] and _misplaced(
            genes[offsets[row] : offsets[row + 1]], n_vars
        ):
            return False, largest, fractional
    for i in range(len(values)):
        largest = max(largest, bits[i])
        fractional |= values[i] != np.floor(values[i])
        pairs[i] = np.uint64(np.uint32(genes[i])) | np.uint64(bits[i]) << np.uint64(32)
    return largest < _INFINITY_BITS, largest, fractional


@kernel
def pack_clean(
    offsets: Any, genes: Any, values: Any, n_vars: Any, words: Any, first_word: Any
) -> Any:
    """Pack sorted rows of small whole numbers, in loops without branches, which vectorise."""
    largest, checksum = np.int32(0), np.uint64(0)
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        if start == stop:
            continue
        row_genes, row_values, row_words = genes[start:stop], values[start:stop], words[start:stop]
        faults = _misplaced(row_genes, n_vars)
        for i in range(len(row_genes)):
            value = row_values[i]
            count = np.int32(value) if (value >= 0) & (value < 65536) else np.int32(1)
            faults = np.int32(faults | np.int32(values.dtype.type(count) != value))
            largest = max(largest, count)
            row_words[i] = np.uint32(row_genes[i]) | np.uint32(count << 16)
        if faults:
            return False, largest, checksum
        checksum += checksum_words(row_words, first_word + start)
    return True, largest, checksum


@kernel
def _pack_any(offsets: Any, genes: Any, values: Any, n_vars: Any, entries: Any) -> Any:
    """Pack rows in any order and of any values; return a status, its entry, and the range."""
    smallest, largest, fractional = 0.0, 0.0, False
    sums = np.zeros(0)
    present = np.zeros(0, np.uint64)
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        ordered, gene = True, -1
        for at in range(start, stop):
            if not 0 <= genes[at] < n_vars:
                return _BAD_GENE, at, smallest, largest, fractional
            if not np.isfinite(np.float64(values[at])):
                return _NOT_FINITE, at, smallest, largest, fractional
            ordered &= genes[at] > gene
            gene = genes[at]
        if not ordered:
            if len(sums) == 0:
                sums, present = np.zeros(n_vars), np.zeros(n_vars // 64 + 2, np.uint64)
            for at in range(start, stop):
                sums[genes[at]] += values[at]
                present[genes[at] >> 6] |= np.uint64(1) << np.uint64(genes[at] & 63)
        word, last_word = 0, len(present) - 1
        for at in range(start, stop):
            if ordered:
                gene, value = genes[at], np.float64(values[at])
            else:
                # Walking the set bits sorts the row in linear time.
                while present[word] == 0 and word < last_word:
                    word += 1
                value = np.float64(0)
                if word < last_word:
                    gene = word * 64 + int(np.int64(trailing_zeros(present[word])))
                    present[word] &= present[word] - np.uint64(1)
                    value, sums[gene] = sums[gene], 0.0
            entries[at].gene = gene
            if entries.itemsize == 4 and not 0 <= value < 65536:
                return _TOO_NARROW, at, smallest, largest, fractional
            entries[at].value = value
            if entries[at].value != value:
                return _TOO_NARROW, at, smallest, largest, fractional
            smallest, largest = min(smallest, value), max(largest, value)
            fractional |= value != np.floor(value)
    return _FINE, 0, smallest, largest, fractional
