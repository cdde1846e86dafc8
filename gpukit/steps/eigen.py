"""The leading eigenvectors of a covariance matrix, from passes over the cells."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.engine.passes import adopt, summed
from gpukit.errors import InputError, warn

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import NDArray

    from gpukit.backends.protocol import Array, Backend
    from gpukit.engine.tiles import Tiled, Tiles

_MOST_GRAM_GENES = 4096
_CHEAP_GRAM_GENES = 2500
_SPARE_VECTORS = 14
_BASIS_BLOCKS = 8
_MOST_PASSES = 150
# A residual is small enough beside its own eigenvalue, or at float32's noise beside the largest.
_OWN_TOLERANCE, _NOISE = 1e-5, 1e-6


@dataclass(frozen=True)
class Spectrum:
    """Eigenpairs of the scatter matrix of Z, about its mean or about zero."""

    eigenvalues: NDArray[np.float64]
    vectors: NDArray[np.float64]
    #: The column means of Z.
    mean: NDArray[np.float64]
    #: The sum of squares of Z about its mean.
    scatter: float


def forms_gram(n_cells: int, n_genes: int) -> bool:
    """Say whether the genes-by-genes matrix is formed, or only multiplied by.

    Its decomposition is cubic in the genes, which many cells make worth it and few do not.
    """
    return n_genes <= (_MOST_GRAM_GENES if n_cells > 4 * n_genes else _CHEAP_GRAM_GENES)


def basis_size(count: int, n_genes: int) -> int:
    """Return the most vectors that the iterative solver holds."""
    return min(_BASIS_BLOCKS * (count + _SPARE_VECTORS), n_genes)


def leading_spectrum(matrix: Tiled, count: int, *, centre: bool, seed: int) -> Spectrum:
    """Return the `count` largest eigenpairs."""
    cells, genes = len(matrix.cells), len(matrix.genes)
    if forms_gram(cells, genes):
        parts = matrix.each(_gram_or_spectrum, cells, genes, count, centre)
        whole = next((it for it in parts if isinstance(it, Spectrum)), None)
        return whole or matrix.counts.one(_of_gram, summed(parts), cells, genes, count, centre)

    mean, scatter = np.zeros(genes), 0.0

    def multiply(vectors: NDArray[np.float64]) -> NDArray[np.float64]:
        nonlocal mean, scatter
        product, sums, squares = matrix.gram_times(vectors)
        mean = sums / cells
        scatter = _finite(squares - cells * float(mean @ mean))
        return product - np.outer(sums, mean @ vectors) if centre else product

    start = np.random.default_rng(seed).standard_normal((genes, min(count + _SPARE_VECTORS, genes)))
    return Spectrum(*_block_krylov(multiply, start, count), mean, scatter)


def _gram_or_spectrum(tiles: Tiles, cells: int, genes: int, count: int, centre: bool) -> Array:
    """A share with all the cells decomposes its Gram matrix, which then need not travel."""
    gram, backend = tiles.gram(), tiles.counts.backend
    is_whole = len(tiles.cells) == cells
    return _of_gram(backend, gram, cells, genes, count, centre) if is_whole else gram


def _of_gram(
    backend: Backend, padded: Array, cells: int, genes: int, count: int, centre: bool
) -> Spectrum:
    padded = adopt(backend, padded)
    gram, sums = padded[:genes, :genes], padded[genes, :genes]
    mean = backend.to_host(sums) / cells
    scatter = _finite(float(gram.trace()) - cells * float(mean @ mean))
    if centre:
        gram -= backend.xp.outer(sums, sums / cells)
    return Spectrum(*backend.top_eigenpairs(gram, count), mean, scatter)


def _finite(scatter: float) -> float:
    if not np.isfinite(scatter):
        raise InputError("The values are too large for PCA. Normalise, log or scale them first.")
    return scatter


def _block_krylov(
    multiply: Callable[[NDArray[Any]], NDArray[Any]], start: NDArray[Any], count: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Grow a basis by the residuals of its best vectors, restarting from those when it is full.

    A product costs a pass whatever its width, so this needs a tenth of the passes that ARPACK
    would, and unlike LOBPCG it copes with a matrix of low rank.
    """
    size, width = start.shape
    basis, images = np.empty((2, basis_size(count, size), size))
    projected, used, fresh = np.empty((len(basis), len(basis))), 0, start
    for _ in range(_MOST_PASSES):
        for _twice in range(2):
            fresh = np.linalg.qr(fresh - basis[:used].T @ (basis[:used] @ fresh))[0]
        added = slice(used, used + fresh.shape[1])
        basis[added], images[added], used = fresh.T, multiply(fresh).T, added.stop
        projected[added, :used] = images[added] @ basis[:used].T
        eigenvalues, mixes = np.linalg.eigh(projected[:used, :used])
        eigenvalues, mixes = eigenvalues[::-1], np.ascontiguousarray(mixes.T[::-1])
        vectors = mixes[:width] @ basis[:used]
        residuals = mixes[:width] @ images[:used] - eigenvalues[:width, None] * vectors
        # What lies inside the basis is the rounding of the products, which no pass removes.
        residuals -= (residuals @ basis[:used].T) @ basis[:used]
        allowed = np.maximum(_OWN_TOLERANCE * eigenvalues[:width], _NOISE * eigenvalues[0])
        unsettled = np.linalg.norm(residuals, axis=1) > allowed
        if used == size or not unsettled[:count].any():
            break
        fresh = residuals[unsettled][: size - used].T
        if used + fresh.shape[1] > len(basis):
            best = mixes[: len(basis) // 2]
            basis[: len(best)], images[: len(best)] = best @ basis[:used], best @ images[:used]
            used = len(best)
            projected[:used, :used] = np.diag(eigenvalues[:used])
    else:
        warn(f"After {_MOST_PASSES} passes the last PCs are still approximate. Choose fewer genes.")
    return eigenvalues[:count], vectors[:count].T
