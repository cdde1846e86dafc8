"""The dataset: its annotations, its history, and the methods that users call."""

from gpukit.dataset.dataset import Dataset
from gpukit.dataset.opening import open

__all__ = ["Dataset", "open"]
