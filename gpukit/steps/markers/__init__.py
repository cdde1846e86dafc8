"""Marker genes."""

from gpukit.steps.markers.step import RankGenesGroups

__all__ = ["RankGenesGroups"]
