"""Readers: each turns one kind of input into annotations and a matrix read by rows."""

from gpukit.io.formats import open_source
from gpukit.io.source import Matrix, Source

__all__ = ["Matrix", "Source", "open_source"]
