"""The machine: its GPUs, its memory and its health."""
