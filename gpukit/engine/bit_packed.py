"""Packing blocks that wait in host memory to about half their size, and unpacking them."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import numpy as np

from gpukit.bitpacking import RUN, Runs, pack_halves, unpack_halves
from gpukit.blocks import PIECE_BYTES, BitPackedBlock, Block
from gpukit.threads import map_threads


def _pieces(block: Block) -> list[tuple[int, Any]]:
    """Return the first run and the words of each piece of a plain block."""
    words, step = block.buffer[block.span.header_bytes :].view(np.uint32), PIECE_BYTES // 4
    return [(at // RUN, words[at : at + step]) for at in range(0, len(words), step)]


def bit_packed(block: Block) -> Block:
    """Return a block of `Layout.PACKED` bit-packed, or as it is if that saves nothing."""
    pieces = _pieces(block)
    parts = map_threads(lambda it: pack_halves(it[1]), pieces)
    starts = [[0, *accumulate(len(it[half].words) for it in parts)] for half in (0, 1)]
    # One large buffer goes back to the system when it is freed. Many small ones might not.
    if (packed := BitPackedBlock.empty(block, starts[0][-1], starts[1][-1], np)) is None:
        return block

    def place(number: int) -> None:
        run = pieces[number][0]
        for whole, part, words in zip(packed.halves(), parts[number], starts, strict=True):
            whole.words[words[number] : words[number + 1]] = part.words
            whole.bounds[run : run + len(part.bounds)] = part.bounds + words[number]
            whole.firsts[run : run + len(part.firsts)] = part.firsts

    map_threads(place, range(len(parts)))
    return packed


def unpacked(block: BitPackedBlock) -> Block:
    """Return a block as the kernels read it."""
    plain = Block(block.span, block.layout, np.empty(block.span.nbytes(block.layout), np.uint8))
    plain.buffer[: block.span.header_bytes] = block.buffer[: block.span.header_bytes]

    def unpack(piece: tuple[int, Any]) -> None:
        run, out = piece
        low, high = (Runs(it.words, it.bounds[run:], it.firsts[run:]) for it in block.halves())
        unpack_halves(low, high, out)

    map_threads(unpack, _pieces(plain))
    return plain
