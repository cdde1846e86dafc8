"""A row for each worker of the cluster."""

from collections.abc import Mapping

from gpukit.engine.cluster.attach import attached
from gpukit.engine.cluster.budgets import Worker
from gpukit.engine.cluster.machines import Machine
from gpukit.errors import GpukitError
from gpukit.notebook.readouts.table import Table
from gpukit.units import format_bytes


def workers_in_use() -> dict[Worker, Machine | None]:
    """Measure the workers. A cluster that cannot be used has none; `describe_engine` says why."""
    try:
        return cluster.machines() if (cluster := attached()) else {}
    except GpukitError:
        return {}


def workers_table(readings: Mapping[Worker, Machine | None]) -> Table:
    """Show what each holds, against its budgets."""
    on_gpu = any(worker.gpu for worker in readings)
    rows = []
    for worker, reading in readings.items():
        device, host, counts = (
            map(
                format_bytes,
                (reading.gpu.held if reading.gpu else 0, reading.resident, reading.counts),
            )
            if reading
            else ("no answer",) * 3
        )
        gpu = [f"{device} of {format_bytes(worker.budget.device)}"] * on_gpu
        where = worker.name, worker.address, str(worker.threads)
        rows.append((*where, *gpu, f"{host} of {format_bytes(worker.budget.host)}", counts))
    memory = *["GPU memory"] * on_gpu, "host memory", "counts"
    return Table(("worker", "address", "threads", *memory), rows)
