"""Seeded counts that behave like a droplet experiment."""

import numbers
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpukit.errors import InputError
from gpukit.threads import map_threads

if TYPE_CHECKING:
    from anndata import AnnData

_TYPE_SHARES = {
    "CD4 T": 0.30,
    "CD14 monocyte": 0.22,
    "B": 0.15,
    "CD8 T": 0.12,
    "NK": 0.09,
    "CD16 monocyte": 0.06,
    "dendritic": 0.04,
    "platelet": 0.02,
}
_SAMPLE_DEPTHS = {"sample_1": 1.0, "sample_2": 1.4, "sample_3": 0.7}
_MITO_GENES = "CO1 CO2 CO3 ND4 ATP6 CYB ND1 ND2 ND3 ND5 ND4L ND6 ATP8".split()  # noqa: SIM905
_FACTORS = 12
_POOR_SHARE = 0.04
_BLOCK_VALUES = 1 << 21


def simulate(n_obs: int, n_vars: int, seed: int = 0) -> "AnnData":
    """Make `n_obs` cells by `n_vars` genes of raw counts, as float32 CSR.

    `obs["cell_type"]` holds eight types of unequal size, each with its marker genes, and
    `obs["sample"]` three samples of unequal depth. The `MT-` genes take a few percent of a
    cell's counts; about one cell in 25 is shallow and much higher in them.

    >>> simulate(100, 500).shape
    (100, 500)
    """
    _require_whole("n_obs", n_obs, least=1)
    _require_whole("n_vars", n_vars, least=1)
    _require_whole("seed", seed, least=0)
    n_obs, n_vars = int(n_obs), int(n_vars)

    import anndata
    import pandas as pd
    import scipy.sparse
    from threadpoolctl import threadpool_limits

    gene_rng, cell_rng, count_rng = np.random.default_rng(seed).spawn(3)
    genes = _draw_genes(n_vars, gene_rng)
    cells = _draw_cells(n_obs, n_vars, cell_rng)

    # A generator a block, so that the counts do not depend on the number of threads.
    step = max(1, _BLOCK_VALUES // n_vars)
    rows = [slice(start, start + step) for start in range(0, n_obs, step)]
    with threadpool_limits(1, user_api="blas"):
        blocks = map_threads(
            lambda job: _draw_counts(genes, cells, *job),
            zip(rows, count_rng.spawn(len(rows)), strict=True),
        )

    obs = pd.DataFrame(
        {
            "cell_type": pd.Categorical.from_codes(cells.types, list(_TYPE_SHARES)),
            "sample": pd.Categorical.from_codes(cells.samples, list(_SAMPLE_DEPTHS)),
        },
        index=[f"cell_{number}" for number in range(n_obs)],
    )
    counts = scipy.sparse.vstack(blocks, format="csr")
    return anndata.AnnData(counts, obs=obs, var=pd.DataFrame(index=genes.names))


@dataclass(frozen=True)
class _Genes:
    """The nuclear genes, then the mitochondrial ones."""

    names: list[str]
    log_levels: NDArray[np.float32]  # cell types by nuclear genes
    loadings: NDArray[np.float32]  # factors by nuclear genes
    mito_weights: NDArray[np.float64]


@dataclass(frozen=True)
class _Cells:
    types: NDArray[np.int64]
    samples: NDArray[np.int64]
    depths: NDArray[np.float64]
    mito_shares: NDArray[np.float64]


def _require_whole(name: str, value: object, *, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number from {least} up, not {value!r}.")


def _draw_genes(n_vars: int, rng: np.random.Generator) -> _Genes:
    mito = _MITO_GENES[: (n_vars + 8) // 10]
    n_nuclear, n_types = n_vars - len(mito), len(_TYPE_SHARES)

    # The cap stops one gene from taking most of a cell.
    log_levels = np.tile(np.minimum(rng.normal(0, 1.7, n_nuclear), 4.5), (n_types, 1))
    markers = rng.permutation(n_nuclear)[: min(n_nuclear // 3, 500 + n_nuclear // 20)]
    marked_types = np.arange(len(markers)) % n_types
    log_levels[:, markers] = rng.normal(-0.3, 0.9, len(markers))
    log_levels[marked_types, markers] += rng.uniform(1.2, 3.0, len(markers))

    # Strengths fall off, so that the principal components are well apart.
    strengths = np.geomspace(0.6, 0.25, _FACTORS)[:, None]
    touched = rng.random((_FACTORS, n_nuclear)) < 0.08
    loadings = rng.normal(0, 1, (_FACTORS, n_nuclear)) * strengths * touched

    mito_weights = np.geomspace(1, 0.1, len(mito))
    return _Genes(
        names=[f"GENE{number}" for number in range(n_nuclear)] + [f"MT-{name}" for name in mito],
        log_levels=log_levels.astype(np.float32),
        loadings=loadings.astype(np.float32),
        mito_weights=mito_weights / mito_weights.sum(),
    )


def _draw_cells(n_obs: int, n_vars: int, rng: np.random.Generator) -> _Cells:
    types = rng.choice(len(_TYPE_SHARES), n_obs, p=list(_TYPE_SHARES.values()))
    samples = rng.integers(len(_SAMPLE_DEPTHS), size=n_obs)
    sample_depths = np.array(list(_SAMPLE_DEPTHS.values()))[samples]
    depths = (2000 + 0.05 * n_vars) * sample_depths * rng.lognormal(0, 0.35, n_obs)
    mito_shares = np.minimum(rng.lognormal(np.log(0.03), 0.35, n_obs), 0.5)

    poor = rng.random(n_obs) < _POOR_SHARE
    depths[poor] *= rng.uniform(0.04, 0.3, poor.sum())
    mito_shares[poor] = rng.uniform(0.15, 0.5, poor.sum())
    return _Cells(types, samples, depths, mito_shares)


def _draw_counts(genes: _Genes, cells: _Cells, rows: slice, rng: np.random.Generator) -> Any:
    import scipy.sparse

    depths, mito_shares = cells.depths[rows], cells.mito_shares[rows]
    factors = rng.standard_normal((len(depths), _FACTORS), dtype=np.float32)
    nuclear = factors @ genes.loadings
    nuclear += genes.log_levels[cells.types[rows]]
    np.exp(nuclear, out=nuclear)
    nuclear *= (depths * (1 - mito_shares) / nuclear.sum(axis=1)).astype(np.float32)[:, None]
    mito = np.outer(depths * mito_shares, genes.mito_weights)
    rates = np.hstack([nuclear, mito], dtype=np.float32)

    # A Poisson count is zero unless its first event comes in time, and most do not. Drawing that
    # wait first leaves the costly Poisson draw to the entries that are stored.
    rates -= rng.standard_exponential(rates.shape, dtype=np.float32)
    stored = np.flatnonzero(rates > 0)
    values = (1 + rng.poisson(rates.ravel()[stored])).astype(np.float32)
    n_rows, n_vars = rates.shape
    indptr = np.searchsorted(stored, np.arange(n_rows + 1) * n_vars)
    return scipy.sparse.csr_matrix(
        (values, (stored % n_vars).astype(np.int32), indptr.astype(np.int32)), shape=rates.shape
    )
