"""Where the chunks of a stored array lie, whatever the file format."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import numpy as np

    from gpukit.io.arrays.codecs import Decoder

#: A chunk's file, address and size; None if it was never written.
Extent: TypeAlias = tuple[str, int, int] | None


@dataclass(frozen=True)
class Chunks:
    """A grid of equal chunks, numbered row by row. Those at the edges are stored whole."""

    shape: tuple[int, ...]
    chunk_shape: tuple[int, ...]
    dtype: np.dtype[Any]
    #: The value of every element of an unwritten chunk.
    fill: Any
    #: Finds the chunks from its first argument up to its second.
    locate: Callable[[int, int], Sequence[Extent]]
    #: None where chunks are stored as they are.
    decode: Decoder | None

    @property
    def elements(self) -> int:
        """The number of elements in a chunk."""
        return math.prod(self.chunk_shape)


def grid_shape(shape: Sequence[int], chunk_shape: Sequence[int]) -> tuple[int, ...]:
    """Count the chunks along each axis."""
    return tuple(-(-length // step) for length, step in zip(shape, chunk_shape, strict=True))


def runs(
    extents: Sequence[Extent], most_bytes: float = math.inf
) -> Iterator[tuple[int, int, Extent]]:
    """Join neighbouring chunks into single reads: yield the first, the end, and their extent."""
    first = 0
    while first < len(extents):
        stop, extent = first + 1, extents[first]
        if extent is not None:
            path, address, size = extent
            while stop < len(extents) and (after := extents[stop]) is not None:
                if after[1] != address + size or after[0] != path or size + after[2] > most_bytes:
                    break
                size += after[2]
                stop += 1
            extent = path, address, size
        yield first, stop, extent
        first = stop
