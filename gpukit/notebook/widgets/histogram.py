"""A histogram whose kept part changes in place."""

from typing import Any

import holoviews as hv
from bokeh.models import BoxAnnotation, ColumnDataSource, HoverTool, NumeralTickFormatter
from numpy.typing import NDArray

from gpukit.dataset.qc_preview import Limits
from gpukit.plot.live import LiveFigure
from gpukit.plot.qc import Metric
from gpukit.plot.style import ACCENT, soften, styled

_LOST = "#e3a49c"
#: The margins that the slider's track has too, in the style sheet.
_LEFT, _RIGHT = 64, 16


class LiveHistogram:
    """A move sends only the heights of the bars, straight to Bokeh: HoloViews would redo it all."""

    def __init__(self, metric: Metric, edges: NDArray[Any], totals: NDArray[Any]) -> None:
        self._metric, self._ends = metric, (float(edges[0]), float(edges[-1]))
        columns = {"left": edges[:-1], "right": edges[1:], "all": totals, "kept": totals}
        self._source = ColumnDataSource({name: it.tolist() for name, it in columns.items()})
        self._window = BoxAnnotation(
            fill_color=ACCENT, fill_alpha=0.06, line_color=ACCENT, line_alpha=0.5, level="underlay"
        )
        everything = styled(
            hv.Histogram((edges, totals), kdims=metric.dimension, vdims="Cells"),
            height=200,
            min_width=220,
            toolbar=None,
            default_tools=[],
            logx=metric.log,
            xlim=self._ends,
            padding=(0, (0, 0.06)),
            color=_LOST,
            line_color=_LOST,
            labelled=["y"],
            hooks=[soften, self._add_kept],
        )
        self.widget = LiveFigure(everything)

    def show(self, kept: NDArray[Any], limits: Limits) -> None:
        if kept.tolist() != self._source.data["kept"]:
            self._source.patch({"kept": [(slice(len(kept)), kept.tolist())]})
        first, last = self._ends
        left, right = (
            end if limit is None else min(max(limit, first), last)
            for limit, end in zip(limits, self._ends, strict=True)
        )
        self._window.update(left=left, right=max(left, right))

    def _add_kept(self, plot: Any, _element: Any) -> None:
        figure, tallest = plot.state, max(*self._source.data["all"], 1)
        figure.update(min_border_left=_LEFT, min_border_right=_RIGHT, min_border_top=4)
        figure.yaxis.formatter = NumeralTickFormatter(format="0.[0]a")
        sides = {"left": "left", "right": "right", "bottom": 0, "source": self._source}
        figure.quad(top="kept", color=ACCENT, **sides)
        whole_columns = figure.quad(top=tallest, color=None, **sides)
        tooltips = [
            (self._metric.label, "@left{0,0.[00]} to @right{0,0.[00]}"),
            ("Cells kept", "@kept{0,0} of @all{0,0}"),
        ]
        figure.add_tools(HoverTool(renderers=[whole_columns], tooltips=tooltips))
        figure.add_layout(self._window)
