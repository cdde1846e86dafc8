"""Figures that show in a notebook with no set-up call and no network.

`hv.extension` fetches its scripts from the internet, or else adds 7 MB to the notebook. A figure
that is drawn once needs only BokehJS, so it is shown this way until the user calls `hv.extension`,
whose display hook then replaces this one.
"""

import json
import uuid
from typing import Any

import holoviews as hv
import holoviews.plotting.bokeh
from bokeh.embed import json_item
from bokeh.models import Plot, Toolbar
from bokeh.resources import Resources
from holoviews.core.dimension import LabelledData
from IPython import get_ipython

_HOOK_GROUP = "html+js"
_COMPONENTS = ["bokeh", "bokeh-widgets", "bokeh-tables"]

# The download is for a page that lacks the output with BokehJS: Colab gives each output its own.
_FIGURE = """<div id="{id}" class="gpukit-figure"></div>
<script>
(async () => {{
  for (const src of window.Bokeh ? [] : {urls}) {{
    await new Promise((done) => document.head.append(
      Object.assign(document.createElement("script"), {{src, onload: done, onerror: done}})));
  }}
  Bokeh.embed.embed_item({item});
}})();
</script>"""


def prepare_holoviews() -> None:
    """Do what `hv.extension("bokeh")` would, leaving alone whatever the user has set up."""
    if hv.Store.current_backend not in hv.Store.renderers:
        hv.Store.set_current_backend("bokeh")
    if get_ipython() is not None and not hv.Store._display_hooks.get(_HOOK_GROUP):
        hv.Store.set_display_hook(_HOOK_GROUP, LabelledData, _DisplayHook())


def figure_html(figure: Any) -> str:
    """Write the HTML that draws a figure in a page that has BokehJS."""
    model = hv.render(figure, backend="bokeh")
    for plot in model.select({"type": Plot}):
        plot.output_backend = "canvas"
    for toolbar in model.select({"type": Toolbar}):
        toolbar.update(logo=None, autohide=True)
    target = f"gpukit-{uuid.uuid4().hex}"
    return _FIGURE.format(
        id=target,
        urls=json.dumps(Resources(mode="cdn", components=_COMPONENTS).js_files),
        # A name that holds "</script>" must not end the script.
        item=json.dumps(json_item(model, target)).replace("<", "\\u003c"),
    )


def bokeh_html() -> str:
    """Write the HTML that puts BokehJS in a page."""
    scripts = "\n".join(Resources(mode="inline", components=_COMPONENTS).js_raw)
    return f"<script>if (!window.Bokeh) {{\n{scripts}\n}}</script>"


class _DisplayHook:
    """Sends BokehJS with the first figure, and again when a rerun of that cell has wiped it."""

    def __init__(self) -> None:
        self._carrier: tuple[str | None, int] | None = None

    def __call__(self, figure: Any) -> tuple[dict[str, str], dict[str, str]]:
        html = figure_html(figure)
        shell = get_ipython()
        cell = getattr(shell, "parent_header", {}).get("metadata", {}).get("cellId")
        run = (cell, shell.execution_count)
        if self._carrier is None or (cell and cell == self._carrier[0] and run != self._carrier):
            self._carrier = run
            html = bokeh_html() + html
        return {"text/html": html}, {}
