"""`gk.open`."""

from __future__ import annotations

from typing import Any

from gpukit.dataset.dataset import Dataset
from gpukit.dataset.resuming import dataset_of
from gpukit.io import open_source


def open(source: Any, *, layer: str | None = None, use_raw: bool = False) -> Dataset:
    """Open an h5ad file, a zarr store or an AnnData. Only the annotations are read.

    `layer` or `use_raw` say where the counts are, if not in `X`. The source is never changed.
    """
    source = open_source(source, layer=layer, use_raw=use_raw)
    return dataset_of(source)
