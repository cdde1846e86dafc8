"""A dataset as an ordinary AnnData, with its matrices."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gpukit.dataset.transition import workload
from gpukit.engine import extraction
from gpukit.engine.budget import Footprint
from gpukit.engine.selection import Selection
from gpukit.engine.session import current_budget, execute
from gpukit.errors import MemoryBudgetError
from gpukit.steps.scratch import summing
from gpukit.steps.subset import resolve_positions
from gpukit.units import format_bytes

if TYPE_CHECKING:
    from anndata import AnnData

    from gpukit.dataset.annotations import Annotations
    from gpukit.engine.pipeline import Counts
    from gpukit.engine.store import Store


def to_anndata(store: Store, now: Annotations, genes: Any) -> AnnData:
    """Copy the annotations, the counts and the values."""
    from anndata import AnnData

    picked = None if genes is None else resolve_positions(genes, now["var"].index, "genes")
    state, held = now.state, now.nbytes()
    if picked is not None:
        chosen = Selection(state.kept.var.positions[picked], state.kept.var.extent)
        state = replace(state, kept=state.kept.with_axis("var", chosen))
    cells, kept_genes = state.kept.obs, state.kept.var

    def counting(backend: str) -> Footprint:
        return summing(
            workload(store, now, backend), a_cell=60, a_gene=8, host_a_cell=48, kept_a_cell=0
        )

    def measure(counts: Counts) -> int:
        entries = extraction.count_entries(counts, cells, kept_genes)
        index_bytes = 4 if entries < 2**31 else 8
        return entries * (2 * index_bytes + 4 + extraction.count_dtype(counts).itemsize)

    def extract(counts: Counts) -> tuple[Any, Any]:
        raw = extraction.extract_counts(counts, cells, kept_genes)
        return extraction.transformed(raw, cells.positions, state.values), raw

    size = execute("to_anndata", store, counting, held, measure)[0] + held
    if size + held > (budget := current_budget(None, held).host):
        raise MemoryBudgetError(
            f"The AnnData would take {format_bytes(size)}, and {format_bytes(budget)} of host "
            "memory may be used. Ask for fewer genes with to_anndata(genes=...), or use ds.adata, "
            "which has everything but the matrices."
        )
    need = size + 3 * store.size.block_bytes(store.chunk_size)

    def extracting(backend: str) -> Footprint:
        return replace(counting(backend), host=counting(backend).host + need)

    (values, raw), _ = execute("to_anndata", store, extracting, held, extract)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(Observation|Variable) names are not unique")
        return AnnData(values, layers={"counts": raw}, **now.moved_to(state, {}).detached().slots)
