"""The Memory panel's table of Dask workers."""

from collections.abc import Mapping
from html import escape

from gpukit.engine.cluster.budgets import Worker
from gpukit.engine.cluster.machines import Machine
from gpukit.engine.residency import Residency
from gpukit.notebook.widgets import parts
from gpukit.units import format_bytes

_PLACES = {
    "disk": "on disk",
    "host": "in host memory",
    "device": "on the GPU",
    "partial": "in more than one place",
}


def workers_html(readings: Mapping[Worker, Machine | None], where: Residency) -> str:
    """Show each worker's part of this dataset, and its memory against its budgets."""
    if not readings:
        return ""
    on_gpu = any(worker.gpu for worker in readings)
    shares = {it.name: it for it in where.workers}
    headings = "Worker", "Host", "These counts", *["GPU memory"] * on_gpu, "Host memory"
    rows = ["".join(f"<th>{heading}</th>" for heading in headings)]
    for worker, reading in readings.items():
        counts = "none"
        if share := shares.get(worker.name):
            held = share.device_bytes + share.host_bytes
            counts = f"{format_bytes(held)} " * bool(held) + _PLACES[share.state]
        cells = [escape(worker.name), escape(worker.host), counts]
        if on_gpu:
            gpu = reading.gpu if reading else None
            cells.append(_meter(gpu.held if gpu else None, worker.budget.device))
        cells.append(_meter(reading.resident if reading else None, worker.budget.host))
        rows.append("".join(f"<td>{cell}</td>" for cell in cells))
    table = "".join(f"<tr>{row}</tr>" for row in rows)
    return (
        '<div class="gk-heading">Workers, against their budgets</div>'
        f'<div class="gk-workers tex2jax_ignore mathjax_ignore"><table>{table}</table></div>'
    )


def _meter(used: int | None, budget: int) -> str:
    if used is None:
        return "no answer"
    return f"{format_bytes(used)} of {format_bytes(budget)}{parts.meter(used / budget)}"
