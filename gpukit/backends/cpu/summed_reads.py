"""Reading part of a block from a file, and its checksum while the bytes are in the cache.

Loading is bound by memory bandwidth, and a second look at a whole piece would fetch it again.
The loop is compiled, since from Python each small read would wait twice for the GIL.
"""

from __future__ import annotations

import ctypes
import os
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite.binding import add_symbol
from numba import types

from gpukit.backends.cpu.jit import kernel
from gpukit.backends.cpu.packing import checksum_words

if TYPE_CHECKING:
    from numpy.typing import NDArray

_STEP_WORDS = 2**18

add_symbol("pread", ctypes.cast(ctypes.CDLL(None).pread, ctypes.c_void_p).value)
_pread = types.ExternalFunction(
    "pread", types.intp(types.intc, types.intp, types.intp, types.int64)
)


def read_summed(path: str, address: int, words: NDArray[np.uint32], first_word: int) -> int | None:
    """Fill `words` and return their checksum; None on any fault, which a plain read can name."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return None
    try:
        is_whole, checksum = _read(descriptor, address, words, first_word, _STEP_WORDS)
    finally:
        os.close(descriptor)
    return int(checksum) if is_whole else None


@kernel
def _read(descriptor: Any, address: Any, words: Any, first_word: Any, step: Any) -> Any:
    checksum = np.uint64(0)
    for at in range(0, len(words), step):
        part = words[at : at + step]
        target, nbytes = np.intp(part.ctypes.data), 4 * len(part)
        if _pread(np.intc(descriptor), target, nbytes, address + 4 * at) != nbytes:
            return False, checksum
        checksum += checksum_words(part, first_word + at)
    return True, checksum
