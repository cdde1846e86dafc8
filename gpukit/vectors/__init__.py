"""Tall dense matrices, such as embeddings."""

from gpukit.vectors.vectors import Vectors, open_vectors

__all__ = ["Vectors", "open_vectors"]
