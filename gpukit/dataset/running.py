"""Running a task on a dataset."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from gpukit.dataset import columns, events
from gpukit.engine.budget import Footprint
from gpukit.engine.dispatch import backend_for, dispatch
from gpukit.engine.pipeline import visit
from gpukit.engine.task import Task, Workload
from gpukit.steps.base import Reads, StepContext
from gpukit.steps.filters import is_narrowed

if TYPE_CHECKING:
    from gpukit.dataset.annotations import Annotations
    from gpukit.engine.session import Cost
    from gpukit.engine.store import Store

_Value = TypeVar("_Value")


def workload(store: Store, now: Annotations, backend: str) -> Workload:
    """Measure the sizes that a task would meet."""
    obs, var, kept = now["obs"], now["var"], now.state.kept
    by_cell: list[Any] = [obs, *now["obsm"].values(), *now["obsp"].values()]
    return Workload(
        backend,
        *now.source.matrix.shape,
        entries=store.size.entries,
        cells=len(kept.obs),
        genes=len(kept.var),
        bytes_a_cell=sum(map(columns.nbytes, by_cell)) / len(kept.obs),
        seen=store.values is not None,
        transforms=tuple(it.step.name for it in now.state.transforms),
        has_totals=store.remembers(backend, ("cells", kept.var)) and not is_narrowed(now.state),
        marked={name: int(var[name].sum()) for name, it in var.dtypes.items() if it.kind == "b"},
        widths={name: it.shape[1] for name, it in now["obsm"].items() if it.ndim == 2},
        edges={name: int(it.size) for name, it in now["obsp"].items()},
        levels={
            name: len(it.categories) for name, it in obs.dtypes.items() if hasattr(it, "categories")
        },
    )


def run_task(
    store: Store, now: Annotations, task: Task[StepContext, _Value], size: int | None = None
) -> tuple[_Value, Reads, Cost]:
    """Return what a task gives, what it read, and what it cost. `size` is `now.nbytes()`."""
    work, reads = workload(store, now, backend_for(task)), Reads()
    context = partial(StepContext, state=now.state, tables=now, reads=reads)
    value, cost = dispatch(task, store, work, size or now.nbytes(), context)
    events.note_cost(cost)
    return value, reads, cost


class ToDevice(Task[StepContext, object]):
    """A pass for no other end than that the blocks stay."""

    name: ClassVar[str] = "to_device"

    def footprint(self, work: Workload) -> Footprint:
        return Footprint(device=2**20)

    def run(self, context: StepContext) -> object:
        return context.counts.each(visit)
