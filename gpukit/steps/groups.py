"""Cells grouped by a column of `obs`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.engine.selection import Selection
from gpukit.errors import InputError

if TYPE_CHECKING:
    from gpukit.steps.base import Scene

# Far above real use; a column of measurements or barcodes would make a group of every cell.
MOST_GROUPS = 10_000


def group_cells(scene: Scene, column: str, *, asked_by: str) -> dict[Any, Selection]:
    """Return the kept cells of each label that occurs, in the order of the categories."""
    import pandas as pd

    labels = pd.Categorical(scene.read("obs", column, asked_by=asked_by))
    if missing := int((labels.codes < 0).sum()):
        raise InputError(f"{asked_by}: {missing:,} cells have no value in obs[{column!r}].")
    sizes = np.bincount(labels.codes, minlength=len(labels.categories))
    if (occurring := np.count_nonzero(sizes)) > MOST_GROUPS:
        raise InputError(
            f"{asked_by}: obs[{column!r}] has {occurring:,} different values, "
            f"and the limit is {MOST_GROUPS:,} groups."
        )
    cells = scene.state.kept.obs
    members = np.split(
        cells.positions[np.argsort(labels.codes, kind="stable")], sizes.cumsum()[:-1]
    )
    return {
        label: Selection(positions, cells.extent)
        for label, positions in zip(labels.categories.tolist(), members, strict=True)
        if len(positions)
    }
