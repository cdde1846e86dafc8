"""Running a task on the attached cluster or, without one, in this process."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from gpukit import progress
from gpukit.backends.selection import backend_name, own_backend
from gpukit.config import settings
from gpukit.device.host import measure_growth
from gpukit.engine.budget import driver_bytes
from gpukit.engine.cluster.attach import attached
from gpukit.engine.cluster.passes import ClusterPasses
from gpukit.engine.cluster.placement import Placement
from gpukit.engine.passes import CLUSTER
from gpukit.engine.session import Cost, current_budget, exclusive, execute
from gpukit.errors import MemoryBudgetError
from gpukit.units import format_bytes

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from gpukit.engine.cluster.attach import AttachedCluster
    from gpukit.engine.cluster.budgets import Worker
    from gpukit.engine.store import Store
    from gpukit.engine.task import Task, Workload

_Context = TypeVar("_Context")
_Result = TypeVar("_Result")


def working_backend() -> str:
    """Return "cuda" or "cpu": what the next step runs on, here or on the workers."""
    cluster = attached()
    return backend_name() if cluster is None else cluster.workers()[0].backend


def backend_for(task: Task[Any, Any]) -> str:
    """Return "cuda" or "cpu". The driver of a cluster leaves the GPUs to the workers."""
    return own_backend()[0].name if task.runs_on == "driver" else working_backend()


def dispatch(
    task: Task[_Context, _Result],
    store: Store,
    work: Workload,
    result_bytes: int,
    context_of: Callable[[Any], _Context],
) -> tuple[_Result, Cost]:
    """Run a task within the budgets, beside `result_bytes` on the host.

    `work` is for `backend_for(task)`. `context_of` makes what the task is given from its `Passes`,
    which are `Counts` for a task that runs on the driver.
    """
    name = task.name
    if task.runs_on == "driver" or (cluster := attached()) is None:
        need = task.footprint(work)
        return execute(name, store, need, result_bytes, lambda it: task.run(context_of(it)))
    with exclusive(), progress.activity(name):
        workers = cluster.workers()
        backend = workers[0].backend
        _require_room(name, driver_bytes(task.footprint(work), result_bytes), result_bytes)
        placement = _place(store, cluster, workers)
        need = task.worker_footprint(work, len(placement.shares))
        passes = ClusterPasses(name, store, placement, workers, need)
        with measure_growth() as growth:
            result = task.run(context_of(passes))
    costs = tuple(passes.costs.values())
    device = max((it.peak_device_bytes for it in costs), default=0)
    host = max([result_bytes + growth.peak_bytes, *(it.peak_host_bytes for it in costs)])
    return result, Cost(backend, placement.chunk_size, device, host, costs)


def _require_room(name: str, need: int, result_bytes: int) -> None:
    if need > (budget := current_budget(None, result_bytes).host):
        raise MemoryBudgetError(
            f"{name} needs at least {format_bytes(need * 1.005)} of host memory in this process, "
            f"which gathers the workers' results, and {format_bytes(budget)} may be used. Free "
            "some, raise gk.settings.host_budget, or work on fewer cells."
        )


def _place(store: Store, cluster: AttachedCluster, workers: Sequence[Worker]) -> Placement:
    """Cut the rows for these workers, and free what steps without them left in this process."""
    matrix = store.source.matrix
    if store.host.blocks or store.device.blocks:
        store.drop_blocks()
    if store.placement is None or store.placement.cluster is not cluster:
        store.placement = Placement(cluster, matrix.shape[0], in_memory=matrix.in_memory)
    placement = store.placement
    placement.cut_for(workers)
    conditions = workers[0].backend, len(placement.shares), settings.chunk_size
    if conditions != placement.computed_under:
        store.remembered = {key: it for key, it in store.remembered.items() if key[0] != CLUSTER}
        placement.computed_under = conditions
    return placement
