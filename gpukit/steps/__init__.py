"""One file a step: its parameters, its footprint and its run."""
