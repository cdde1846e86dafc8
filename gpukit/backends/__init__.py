"""Where the arithmetic happens: one protocol, on the CPU or on a GPU."""
