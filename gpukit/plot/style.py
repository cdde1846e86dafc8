"""The look that all figures share."""

import math
import re
from typing import Any

from bokeh.models import (
    BasicTickFormatter,
    ColorBar,
    CustomJSTickFormatter,
    FixedTicker,
    LogAxis,
    LogColorMapper,
    LogTickFormatter,
)

ACCENT = "#3b7dbf"

_INK = "#3c4450"
_HEIGHT = 270
_RULE = "#c5cbd3"
_TEX_OPENER = re.compile(r"\$(?=\$)|\\(?=[\[(])")


def styled(element: Any, **options: Any) -> Any:
    """Give an element the shared look, then `options`."""
    shared = {
        "responsive": True,
        "height": _HEIGHT,
        "min_width": 280,
        "show_grid": True,
        "gridstyle": {"xgrid_line_color": None, "ygrid_line_color": "#eceff3"},
        "show_frame": False,
        "default_tools": ["xbox_zoom", "save", "reset"],
        "active_tools": [],
        # Panels that both count cells would otherwise be forced onto one scale.
        "shared_axes": False,
        "hooks": [_soften],
    }
    return element.opts(backend="bokeh", **(shared | options))


def plain(text: str) -> str:
    """Keep Bokeh from reading a name on an axis as TeX."""
    return _TEX_OPENER.sub("\\g<0>\N{ZERO WIDTH SPACE}", text)


def fit_labels(labels: list[str], *, room: int, height: int = _HEIGHT) -> dict[str, int]:
    """Give options that slant the labels of an x axis when they need more letters than `room`."""
    longest = max(map(len, labels))
    if len(labels) * (longest + 1) <= room:
        return {"height": height}
    return {"xrotation": 45, "height": height + 5 * min(longest, 60)}


def _soften(plot: Any, _element: Any) -> None:
    figure = plot.state
    for axis in figure.axis:
        axis.update(
            axis_label_text_font_style="normal",
            axis_label_text_color=_INK,
            major_label_text_color=_INK,
            axis_line_color=_RULE,
            major_tick_line_color=_RULE,
            minor_tick_line_color=None,
        )
        if isinstance(axis.formatter, BasicTickFormatter | LogTickFormatter):
            axis.formatter = _in_full()
    for axis, grid, span in (
        (figure.xaxis[0], figure.xgrid, figure.x_range),
        (figure.yaxis[0], figure.ygrid, figure.y_range),
    ):
        if isinstance(axis, LogAxis) and 0 < 5 * span.start < span.end:
            axis.ticker = grid.ticker = _log_ticks(span.start, span.end)
    for bar in figure.select({"type": ColorBar}):
        bar.formatter = _in_full()
        if isinstance(bar.color_mapper, LogColorMapper):
            bar.ticker = _log_ticks(bar.color_mapper.low, bar.color_mapper.high)


def _in_full() -> CustomJSTickFormatter:
    """Write 100,000 where Bokeh would write 1.000e+5."""
    return CustomJSTickFormatter(code="return tick.toLocaleString('en-US')")


def _log_ticks(low: float, high: float) -> FixedTicker:
    """Place ticks at 1, 2 and 5. Over a short range Bokeh's own crowd together at one end."""
    first, last = math.log10(low), math.log10(high)
    leads = (1, 2, 5) if last - first < 2.5 else (1,)
    powers = range(math.floor(first), math.ceil(last) + 1)
    return FixedTicker(ticks=[lead * 10.0**power for power in powers for lead in leads])
