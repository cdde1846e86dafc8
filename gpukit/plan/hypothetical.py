"""A plan for data, or a machine, that is not there."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gpukit.backends.selection import current_backend, describe_backend
from gpukit.blocks import Layout
from gpukit.config import settings
from gpukit.engine.budget import DEVICE_SHARE, HOST_SHARE, Budget, CountsSize
from gpukit.engine.session import current_budget
from gpukit.plan.planner import make_plan
from gpukit.steps import checks
from gpukit.steps.base import Workload
from gpukit.steps.workflow import Workflow
from gpukit.units import format_bytes, parse_bytes

if TYPE_CHECKING:
    from gpukit.plan.plan import Plan

_ANNOTATION_BYTES_A_ROW = 100
# An index and a value, as stored and as decoded.
_READ_BYTES_AN_ENTRY = 16


def estimate(
    *,
    n_obs: int,
    n_vars: int,
    nnz: int,
    device_memory: float | str | None = None,
    host_memory: float | str | None = None,
    **parameters: Any,
) -> Plan:
    """Plan the standard workflow for a file of ordinary counts with `nnz` entries.

    `device_memory` and `host_memory` are what the machine has free, of which gpukit takes its usual
    share; left out, they are this machine's. The other keywords are those of `Dataset.run`.

    >>> estimate(n_obs=10**6, n_vars=20_000, nnz=2e9, device_memory="16GB", host_memory="64GB").fits
    True
    """
    n_obs, n_vars = checks.whole("n_obs", n_obs, 1, 2**31 - 1), checks.whole("n_vars", n_vars, 1)
    nnz = checks.whole("nnz", nnz, 0, n_obs * n_vars)
    steps = Workflow.of(parameters).steps()
    if device_memory is None:
        here, memory = current_backend()
        backend, label, budget = here.name, describe_backend(), current_budget(memory, 0)
    else:
        free = parse_bytes(device_memory)
        backend, label = "cuda", f"a GPU with {format_bytes(free)}"
        budget = Budget(max(1, int(DEVICE_SHARE * free)), current_budget(None, 0).host)
    if host_memory is not None:
        budget = Budget(budget.device, max(1, int(HOST_SHARE * parse_bytes(host_memory))))

    entry_bytes = Layout.narrowest(n_vars).dtype.itemsize
    size = CountsSize(n_obs, n_vars, nnz, entry_bytes, read_bytes_per_entry=_READ_BYTES_AN_ENTRY)
    chunk_size = min(settings.chunk_size or size.planned_chunk_size(backend, budget), n_obs)
    work = Workload(backend, n_obs, n_vars, nnz, n_obs, n_vars, _ANNOTATION_BYTES_A_ROW)
    held = 2 * _ANNOTATION_BYTES_A_ROW * (n_obs + n_vars)
    assumption = "Counts are taken to be whole and under 65,536, and all to pass the filters."
    return make_plan(steps, size, work, budget, chunk_size, held, label, [assumption])
