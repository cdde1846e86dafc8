"""The largest eigenpairs of a symmetric matrix, by LAPACK.

`scipy.linalg.eigh` gives the same, but holds the GIL for up to seconds. So its routine is called
through `scipy.linalg.cython_lapack`.
"""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

import numpy as np
from numba.extending import get_cython_function_address

from gpukit.imports import import_meanwhile

if TYPE_CHECKING:
    from numpy.typing import NDArray


def top_eigenpairs(matrix: NDArray[Any], count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return them from the largest down. Only the lower triangle is read."""
    from threadpoolctl import ThreadpoolController

    size, count = len(matrix), int(count)
    if not 1 <= count <= size or matrix.shape != (size, size):
        raise ValueError(f"A matrix of shape {matrix.shape} has no {count} eigenpairs.")
    own = np.array(np.asarray_chkfinite(matrix), np.float64, order="C")
    found, values, vectors = np.zeros(1, np.intc), np.empty(size), np.empty((count, size))
    problem = b"V", b"I", b"U", size, own, size, 0.0, 0.0, size - count + 1, size, 0.0
    results = found, values, vectors, size, np.empty(2 * size, np.intc)

    # Lengths of -1 ask how long the two work arrays should be.
    floats, integers = np.zeros(1), np.zeros(1, np.intc)
    _dsyevr(*problem, *results, floats, -1, integers, -1)
    floats, integers = np.empty(int(floats[0])), np.empty(integers[0], np.intc)
    # This lists the loaded libraries, which could deadlock with an import in another thread.
    libraries = ThreadpoolController()

    def solve() -> None:
        # Its thousands of short parallel sections gain little, and crawl when a core is shared.
        with libraries.limit(limits=1, user_api="blas"):
            _dsyevr(*problem, *results, floats, len(floats), integers, len(integers))

    import_meanwhile(solve)
    return values[: found[0]][::-1], vectors[: found[0]][::-1].T


def _dsyevr(*arguments: NDArray[Any] | bytes | float) -> None:
    """Pass each argument by reference, and a last one for the status."""
    status = np.zeros(1, np.intc)
    arrays = [np.asarray(it, np.intc if isinstance(it, int) else None) for it in arguments]
    address = get_cython_function_address("scipy.linalg.cython_lapack", "dsyevr")
    routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (len(arrays) + 1))(address)
    routine(*(it.ctypes.data for it in (*arrays, status)))
    if status[0]:
        raise np.linalg.LinAlgError(f"LAPACK's dsyevr failed with the status {status[0]}.")
