"""The dashboards that are open.

ipywidgets keeps a widget until it is closed, and a dashboard keeps its dataset. So a dataset has
only one, and running a notebook cell again closes those that it made for earlier datasets.
"""

from IPython import get_ipython

from gpukit.dataset import Dataset
from gpukit.notebook.widgets.dashboard import Dashboard

#: Each with the notebook cell that made it, and the number of that run.
_open: dict[Dataset, tuple[Dashboard, str | None, int]] = {}


def dashboard_of(ds: Dataset) -> Dashboard:
    """Return the open dashboard of a dataset, or a new one."""
    shell = get_ipython()
    cell = getattr(shell, "parent_header", {}).get("metadata", {}).get("cellId")
    run = getattr(shell, "execution_count", 0)
    for other, (dashboard, its_cell, its_run) in list(_open.items()):
        if other is not ds and cell and cell == its_cell and run != its_run:
            dashboard.close()
    if ds not in _open:
        _open[ds] = Dashboard(ds, on_close=lambda: _open.pop(ds, None)), cell, run
    return _open[ds][0]
