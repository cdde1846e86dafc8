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
            _require_same_rows(axis, now[axis], self._names[axis])
        return now

    def write(self, annotations: Annotations) -> None:
        """Show other annotations."""
        adata = self.adata
        has_matrices = adata.X is not None or len(adata.layers) or adata.raw is not None
        if has_matrices and annotations.state.kept != self.annotations.state.kept:
            warn("X, layers and raw of ds.adata were removed, as the cells or genes changed.")
            adata.X, adata.layers, adata.raw = None, {}, None
        self._write(annotations)

    def _write(self, annotations: Annotations) -> None:
        vars(self.adata).update({f"_{slot}": table for slot, table in annotations.slots.items()})
        self.annotations = annotations
        self._names = {axis: annotations[axis].index for axis in AXES}


def _require_same_rows(axis: str, frame: Any, before: Any) -> None:
    """Allow new names, but not rows that were moved, added or removed."""
    names = frame.index
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"ds.{axis} has two columns named {repeated!r}. Rename or remove one.")
    if names.is_(before):
        return
    if len(names) == len(before):
        changed = np.asarray(names, object) != np.asarray(before, object)
        if not changed.any() or not names[changed].isin(before[changed]).any():
            return
    raise InputError(
        f"The rows of ds.{axis} were reordered, added or removed, so they no longer match the "
        "counts. Put them back as they were; to select or reorder, use ds[cells, genes]."
    )
