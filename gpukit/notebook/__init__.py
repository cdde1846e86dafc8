"""Jupyter: the dashboard, the magics and reports. Each imports its libraries when it is used."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpukit.dataset import Dataset
    from gpukit.notebook.widgets.dashboard import Dashboard


def dashboard(ds: Dataset) -> Dashboard:
    """Return the dashboard of a dataset, making it the first time."""
    from gpukit.notebook.widgets.registry import dashboard_of

    return dashboard_of(ds)
