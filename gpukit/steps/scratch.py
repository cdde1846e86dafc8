"""The footprints that several steps share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpukit.backends.cuda.shapes import PARTIAL_SUM_BYTES
from gpukit.engine.budget import Footprint
from gpukit.threads import thread_count

if TYPE_CHECKING:
    from gpukit.steps.base import Workload

# Thread blocks that sum by gene on the largest GPUs; each writes its sums out once.
_MOST_SHARES = 1024


def summing(
    work: Workload, *, a_cell: float, a_gene: float, host_a_cell: float, kept_a_cell: float
) -> Footprint:
    """Return the footprint of a pass that sums, from its bytes for each cell and gene.

    `a_cell` and `a_gene` are on the backend; `kept_a_cell` is the part of `host_a_cell` that stays.
    """
    on_backend = int(a_cell * work.n_obs + a_gene * work.n_vars)
    kept = int(kept_a_cell * work.n_obs + 100 * work.n_vars)
    host = int(host_a_cell * work.n_obs + (300 + a_gene) * work.n_vars)
    share = 24 * work.n_vars
    if work.backend == "cpu":
        return Footprint(0, host + on_backend + thread_count() * share, kept)
    shares = min(work.n_obs // 32 + 1, _MOST_SHARES, max(PARTIAL_SUM_BYTES // share, 1))
    return Footprint(on_backend + shares * share + 2**16, host, kept)
