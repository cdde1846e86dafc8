"""Tall dense matrices, such as embeddings."""

from gpukit.vectors.index import Index, load_index
from gpukit.vectors.vectors import Vectors, open_vectors

__all__ = ["Index", "Vectors", "load_index", "open_vectors"]
