"""Choosing the variable genes."""

from gpukit.steps.variable_genes.step import HighlyVariableGenes

__all__ = ["HighlyVariableGenes"]
