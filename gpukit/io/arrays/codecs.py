"""Decoders that fill a given buffer with whole chunks, and release the GIL meanwhile."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

Bytes: TypeAlias = "NDArray[np.uint8]"
#: Decodes adjoining chunks, of the given sizes, into all of a row each; or raises.
Decoder: TypeAlias = Callable[[Bytes, Sequence[int], Bytes], None]
_ChunkDecoder: TypeAlias = Callable[[Bytes, Bytes], None]

_BLOSC_SIZES = struct.Struct("<4xI4xI")
_RARE_LAST_BYTE = 0x9D


def decoder(name: str) -> Decoder | None:
    """Return the decoder for a compressor, or None if it is not one of the usual ones."""
    if name == "zlib":
        return zlib(shuffled=1)
    if name == "blosc":
        return partial(_one_by_one, from_blosc)
    makers = {"gzip": _gzip, "zstd": _zstd}
    return partial(_one_by_one, makers[name]()) if name in makers else None


def zlib(*, shuffled: int) -> Decoder:
    """Return the decoder for HDF5's gzip filter, after its shuffle of items that wide."""
    from gpukit.io.arrays.inflate import inflate_chunks

    return partial(inflate_chunks, shuffled=shuffled)


def _one_by_one(decode: _ChunkDecoder, coded: Bytes, sizes: Sequence[int], rows: Bytes) -> None:
    for row, size, end in zip(rows, sizes, accumulate(sizes), strict=True):
        decode(coded[end - size : end], row)


def _gzip() -> _ChunkDecoder:
    from deflate import gzip_decompress

    def decode(coded: Bytes, out: Bytes) -> None:
        out[:] = _whole(gzip_decompress(coded.data, len(out)), out)

    return decode


def from_blosc(coded: Bytes, out: Bytes | None = None) -> Any:
    """Decode a chunk, into all of `out` if that is given."""
    from numcodecs.blosc import decompress

    # Blosc trusts its header, and would read past the end of a truncated chunk.
    if len(coded) < _BLOSC_SIZES.size:
        raise OSError("it ends within its Blosc header")
    decoded_size, coded_size = _BLOSC_SIZES.unpack_from(coded.data)
    if coded_size > len(coded) or (out is not None and decoded_size != len(out)):
        raise OSError("its sizes are not those in its Blosc header")
    return decompress(coded, out)


def _zstd() -> _ChunkDecoder:
    from numcodecs.zstd import decompress

    def decode(coded: Bytes, out: Bytes) -> None:
        # numcodecs accepts a chunk that is too short, which would leave stale bytes at the end.
        out[-1] = _RARE_LAST_BYTE
        decompress(coded, out)
        if out[-1] == _RARE_LAST_BYTE:
            _whole(decompress(coded), out)

    return decode


def _whole(decoded: Any, out: Bytes) -> Bytes:
    if len(decoded) != len(out):
        raise OSError(f"a chunk holds {len(decoded):,} bytes where {len(out):,} are expected")
    return np.frombuffer(decoded, np.uint8)
