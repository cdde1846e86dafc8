"""Decoders that fill a given buffer with one chunk, and release the GIL meanwhile."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

Bytes: TypeAlias = "NDArray[np.uint8]"
#: Decodes its first argument into all of its second, or raises.
Decoder: TypeAlias = Callable[[Bytes, Bytes], None]

_BLOSC_SIZES = struct.Struct("<4xI4xI")
_RARE_LAST_BYTE = 0x9D


def decoder(name: str) -> Decoder | None:
    """Return the decoder for a compressor, or None if it is not one of the usual ones."""
    if name in {"zlib", "gzip"}:
        return _inflater(name)
    if name == "zstd":
        return _zstd()
    return _blosc() if name == "blosc" else None


def shuffled_zlib(itemsize: int) -> Decoder:
    """Return the decoder for HDF5's shuffle filter followed by its gzip filter."""
    from deflate import zlib_decompress

    def decode(coded: Bytes, out: Bytes) -> None:
        planes = _whole(zlib_decompress(coded.data, len(out)), out).reshape(itemsize, -1)
        # A plane at a time is several times faster than one transposed copy.
        for byte in range(itemsize):
            out[byte::itemsize] = planes[byte]

    return decode


def _inflater(name: str) -> Decoder:
    import deflate

    inflate = deflate.zlib_decompress if name == "zlib" else deflate.gzip_decompress

    def decode(coded: Bytes, out: Bytes) -> None:
        out[:] = _whole(inflate(coded.data, len(out)), out)

    return decode


def _blosc() -> Decoder:
    from numcodecs.blosc import decompress

    def decode(coded: Bytes, out: Bytes) -> None:
        # Blosc trusts its header, and would read past the end of a truncated chunk.
        decoded_size, coded_size = _BLOSC_SIZES.unpack_from(coded.data)
        if decoded_size != len(out) or coded_size > len(coded):
            raise OSError("its sizes are not those in its Blosc header")
        decompress(coded, out)

    return decode


def _zstd() -> Decoder:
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
