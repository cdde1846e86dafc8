"""Keeping the user's AnnData and the dataset's annotations in step.

AnnData cannot change shape in place by public means, and its constructor hashes every cell's name,
which at a million cells takes longer than PCA. So its private slots are written directly.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.dataset.annotations import MAPPING_SLOTS
from gpukit.errors import InputError, warn
from gpukit.steps.state import AXES

if TYPE_CHECKING:
    from anndata import AnnData

    from gpukit.dataset.annotations import Annotations


class Mirror:
    """One AnnData for the dataset's whole life."""

    def __init__(self, annotations: Annotations) -> None:
        from anndata import AnnData

        self.adata: AnnData = AnnData()
        self._write(annotations)

    def peek(self) -> Annotations:
        """Return the annotations, with whatever the user has done to them."""
        slots = {slot: getattr(self.adata, f"_{slot}") for slot in (*AXES, *MAPPING_SLOTS)}
        return replace(self.annotations, slots=slots)

    def read(self) -> Annotations:
        """Return the same, if they still match the counts."""
        now = self.peek()
        for axis in AXES:
            if _was_renamed(axis, now[axis], self._names[axis]):
                now = now.with_new_names(axis)
        return now

    def write(self, annotations: Annotations) -> None:
        """Show other annotations."""
        adata = self.adata
        if self._has_matrices() and annotations.state.kept != self.annotations.state.kept:
            warn("X, layers and raw of ds.adata were removed, as the cells or genes changed.")
            adata.X, adata.layers, adata.raw = None, {}, None
        self._write(annotations)

    def warn_of_matrices(self, result: str) -> None:
        """Say so if the user has put matrices in the AnnData, which no copy takes along."""
        if self._has_matrices():
            warn(f"X, layers and raw that were put in ds.adata are not part of {result}.")

    def _has_matrices(self) -> bool:
        return self.adata.X is not None or len(self.adata.layers) > 0 or self.adata.raw is not None

    def _write(self, annotations: Annotations) -> None:
        vars(self.adata).update({f"_{slot}": table for slot, table in annotations.slots.items()})
        self.annotations = annotations
        self._names = {axis: annotations[axis].index for axis in AXES}


def _was_renamed(axis: str, frame: Any, before: Any) -> bool:
    """Allow new names, but not rows that were moved, added or removed."""
    names = frame.index
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"ds.{axis} has two columns named {repeated!r}. Rename or remove one.")
    if names.is_(before):
        return False
    if len(names) == len(before):
        changed = np.asarray(names, object) != np.asarray(before, object)
        if not changed.any() or not names[changed].isin(before[changed]).any():
            return bool(changed.any())
    raise InputError(
        f"The rows of ds.{axis} were reordered, added or removed, so they no longer match the "
        "counts. Put them back as they were; to select or reorder, use ds[cells, genes]."
    )
