from types import SimpleNamespace

import holoviews as hv
import pytest
from holoviews.core.dimension import LabelledData

from gpukit.plot import display


@pytest.fixture
def show(monkeypatch):
    """Give a function that shows a figure from a notebook cell, and returns the HTML."""
    shell = SimpleNamespace()
    monkeypatch.setattr(display, "get_ipython", lambda: shell)
    monkeypatch.setitem(hv.Store._display_hooks, "html+js", {})

    def from_cell(cell, run):
        shell.parent_header, shell.execution_count = {"metadata": {"cellId": cell}}, run
        display.prepare_holoviews()
        return hv.Curve([1, 2])._repr_mimebundle_()[0]["text/html"]

    return from_cell


def test_a_notebook_holds_bokehjs_once(show):
    runs = [("a", 1), ("a", 1), ("b", 2), ("a", 3), ("b", 4)]
    carried = [display.bokeh_html() in show(cell, run) for cell, run in runs]
    assert carried == [True, False, False, True, False]


def test_the_users_own_extension_is_left_alone(show):
    hv.Store.set_display_hook("html+js", LabelledData, lambda _: ({"text/html": "own"}, {}))
    assert show("a", 1) == "own"
