"""What `ds.plot` offers."""

from typing import TYPE_CHECKING

import holoviews as hv

from gpukit.plot import clusters, qc
from gpukit.plot.display import prepare_holoviews

if TYPE_CHECKING:
    from gpukit.dataset.dataset import Dataset


class Plots:
    """Figures of a dataset as it is now. They combine with `+` and restyle with `.opts`."""

    def __init__(self, dataset: "Dataset") -> None:
        prepare_holoviews()
        self._dataset = dataset

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}()" for name in vars(Plots) if not name.startswith("_"))
        return f"<Plots: {figures}>"

    def qc(self, *, by: str | None = None) -> hv.Layout:
        """Show counts, genes and the mitochondrial share of the kept cells.

        Each gets a histogram, or with `by` a violin for every value of that `obs` column. A last
        panel shows counts against genes. Needs `calculate_qc_metrics()`.
        """
        return qc.overview(self._dataset.obs, by)

    def cluster_sizes(self, key: str = "leiden", *, by: str | None = None) -> hv.Bars:
        """Show the cells in each cluster of `obs[key]`, stacked by the values of `obs[by]`."""
        return clusters.sizes(self._dataset.obs, key, by)
