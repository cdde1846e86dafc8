"""A figure that the kernel redraws, as a widget that needs no `hv.extension`."""

from typing import Any

import holoviews as hv
import traitlets
from jupyter_bokeh import BokehModel

from gpukit.plot.style import tidy


class LiveFigure(BokehModel):
    """BokehJS must be in the page before it is shown."""

    def __init__(self, figure: Any) -> None:
        self._plot = hv.renderer("bokeh").get_plot(figure)
        super().__init__(tidy(self._plot.state), _view_count=0)

    @traitlets.observe("_view_count")
    def _catch_up(self, change: Any) -> None:
        """Bring a reloaded page up to date: it starts from the state that was first sent."""
        if change.old is not None and change.new > max(change.old, 1):
            self.update_from_model(self._plot.state)

    def close(self) -> None:
        # The base class fails when it is closed twice, as it is again when it is collected.
        if self.comm is not None:
            super().close()
            self._plot.cleanup()
