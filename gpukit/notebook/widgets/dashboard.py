"""The panels, together and alone."""

from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from gpukit.dataset import Dataset
from gpukit.engine.cluster.attach import describe_engine
from gpukit.notebook.widgets import parts
from gpukit.notebook.widgets.annotate import AnnotatePanel
from gpukit.notebook.widgets.code import CodeBox
from gpukit.notebook.widgets.figure import bokeh_loader
from gpukit.notebook.widgets.graph import GraphPanel
from gpukit.notebook.widgets.memory import MemoryPanel
from gpukit.notebook.widgets.qc import QcPanel
from gpukit.notebook.widgets.session import Session


class Dashboard(widgets.VBox):
    """Widgets for one dataset. They follow what is done to it from cells.

    Attributes
    ----------
    memory, qc, graph, annotate
        One panel alone, with its progress and code, to be shown by itself.
    """

    children: tuple[Any, ...]

    def __init__(self, ds: Dataset, on_close: Callable[[], object]) -> None:
        self._on_close = on_close
        self._session = session = Session(ds)
        loader = bokeh_loader()
        self._title, style, code = widgets.HTML(), parts.stylesheet(), CodeBox(session)
        panels: dict[str, Any] = {
            "Memory": MemoryPanel(session),
            "QC": QcPanel(session),
            "Graph": GraphPanel(session),
            "Annotate": (annotate := AnnotatePanel(session)),
        }
        tabs = widgets.Tab([it.widget for it in panels.values()], titles=list(panels))
        tabs.selected_index = 2 if "connectivities" in ds.obsp else int("total_counts" in ds.obs)
        tabs.observe(lambda it: annotate.open() if it.new == 3 else None, "selected_index")
        self._open_annotate = annotate.open

        def framed(body: widgets.Widget) -> list[widgets.Widget]:
            return [loader, style, self._title, session.job.widget, body, code.widget]

        super().__init__(framed(tabs), _dom_classes=["gk"])
        self.memory, self.qc, self.graph, self._annotate = (
            widgets.VBox(framed(it.widget), _dom_classes=["gk"]) for it in panels.values()
        )
        session.start(self._retitle, code.refresh, *(it.refresh for it in panels.values()))

    @property
    def annotate(self) -> widgets.VBox:
        """The panel for naming clusters and regions, which is first drawn when it is asked for."""
        self._open_annotate()
        return self._annotate

    def close(self) -> None:
        """Cancel any work, remove the widgets, and let go of the dataset."""
        if getattr(self, "comm", None) is None:
            return
        self._session.stop()
        self._on_close()
        super().close()
        alone = self.memory, self.qc, self.graph, self._annotate
        inner, self.children = (*self.children, *alone, self.layout), ()
        parts.close_all(*inner, spare=bokeh_loader())
        # IPython's `Out` keeps what a cell once showed.
        del self._session, self._on_close, self._open_annotate

    def __repr__(self) -> str:
        return "<gpukit dashboard: it shows in Jupyter, with a running kernel>"

    def _retitle(self) -> None:
        ds = self._session.ds
        (cells, genes), source = ds.shape, ds._store.source
        name = Path(source.label).name if isinstance(source.location, str) else source.label
        facts = f"{cells:,} cells × {genes:,} genes · {describe_engine()}"
        self._title.value = (
            f'<div class="gk-title"><b>{escape(name)}</b><span>{escape(facts)}</span></div>'
        )
