"""The dataset: its annotations, its history, and the methods that users call."""

from gpukit.dataset.dataset import Dataset, open

__all__ = ["Dataset", "open"]
