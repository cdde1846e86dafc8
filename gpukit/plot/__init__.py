"""HoloViews figures, built from small summaries."""

from gpukit.plot.plots import Plots

__all__ = ["Plots"]
