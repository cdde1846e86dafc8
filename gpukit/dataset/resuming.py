"""The dataset that an opened source starts as."""

from __future__ import annotations

from gpukit.dataset.annotations import Annotations
from gpukit.dataset.dataset import Dataset
from gpukit.engine.store import Store
from gpukit.io import Source


def dataset_of(source: Source) -> Dataset:
    """Return the dataset of a source that was just opened."""
    return Dataset(Store(source), Annotations.of_source(source), ())
