"""The parts of UMAP that both backends have in common: the start, and the course of the epochs.

Single numbers are worked out on the host, since CuPy compiles a kernel for each operation.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit import progress

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import NDArray

    from gpukit.backends.protocol import Array, UmapOptions

    #: `diffuse(gain, keep, fade, now, out)` sets `out` to
    #: gain * (the weighted mean of each cell's neighbors in `now`) + keep * now + fade * out.
    Diffuse = Callable[[np.float32, np.float32, np.float32, Array, Array], object]

#: Cells in the very same place feel no force between them, so each is first moved up to this far.
JITTER = np.float32(3e-3)
_SIDE = 10
_ROUNDS, _DEGREE = 6, 16
# Modes of the graph with eigenvalues below this are damped.
_CUTOFF = 0.98
# In standard deviations: how far out the start may place a cell.
_REACH = 3


def first_layout(xp: Any, start: Array, options: UmapOptions, diffuse: Diffuse) -> Array:
    """Return a new array. With `options.spectral`, `start` is a first guess at the spectrum."""
    now = _smoothest_modes(xp, start, diffuse) if options.spectral else start
    extremes = [[float(it.min()), float(it.max())] for it in xp.ascontiguousarray(now.T)]
    low, high = np.array(extremes, np.float32).T.copy()
    return (now - xp.asarray(low)) * xp.asarray(_SIDE / np.maximum(high - low, 1e-30))


def run_epochs(
    xp: Any,
    now: Array,
    options: UmapOptions,
    move: Callable[[int, NDArray[np.float32], Array, Array], object],
) -> Array:
    """Call `move(epoch, forces, before, after)` for each epoch. Forces are a, b, gamma and step."""
    spare = xp.empty_like(now)
    with progress.track(options.epochs, "epochs") as advance:
        for epoch in range(options.epochs):
            step = options.alpha * (1 - epoch / options.epochs)
            move(epoch, np.array((options.a, options.b, options.gamma, step), "f4"), now, spare)
            now, spare = spare, now
            advance(1)
    return now


def _smoothest_modes(xp: Any, modes: Array, diffuse: Diffuse) -> Array:
    """Move towards the graph's leading eigenvectors, by Chebyshev-filtered subspace iteration.

    It stops early on purpose. In an atlas, dozens of eigenvalues are all but 1, and converged
    vectors would each single out one small cluster; these keep the arrangement that they began in.
    """
    half_width, middle = (_CUTOFF + 1) / 2, (_CUTOFF - 1) / 2
    with progress.track(_ROUNDS, "rounds") as advance:
        for _ in range(_ROUNDS):
            modes, older = _whitened(xp, modes), xp.zeros_like(modes)
            for order in range(_DEGREE):
                gain = (2 if order else 1) / half_width
                diffuse(np.float32(gain), np.float32(-gain * middle), np.float32(-1), modes, older)
                modes, older = older, modes
            advance(1)
    return xp.tanh(_whitened(xp, modes) / _REACH)


def _whitened(xp: Any, modes: Array) -> Array:
    """Give the columns zero mean, unit variance and no correlation, each against those before."""
    rows = xp.ascontiguousarray(modes.T, xp.float64)
    for number in range(len(rows)):
        row = rows[number]
        row -= float(row.sum()) / len(row)
        if number:
            row -= (rows[:number] @ row / len(row)) @ rows[:number]
        row /= max(math.sqrt(float(row @ row) / len(row)), 1e-30)
    return xp.ascontiguousarray(rows.T, xp.float32)
