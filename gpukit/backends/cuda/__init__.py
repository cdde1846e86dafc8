"""The CUDA backend: CuPy launchers for the kernels in `kernels/`."""
