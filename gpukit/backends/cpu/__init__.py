"""The CPU backend: Numba kernels on threads, and libraries."""
