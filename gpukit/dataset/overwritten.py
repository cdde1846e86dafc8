"""The user's entries that share a name with a step's, through a rewind."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.dataset import columns
from gpukit.steps.state import ARRAY_SLOTS, AXES

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from gpukit.dataset.annotations import Annotations
    from gpukit.dataset.history import Stage
    from gpukit.steps.state import Axis, Key, State


def displaced(now: Annotations, after: State) -> dict[Key, Any]:
    """Return the user's entries that a step overwrites, and edited columns of results it drops.

    Arrays are too large to keep.
    """
    dropped = [it for it in now.state.made if it[0] in AXES and it not in after.made]
    keys = now.users_among(after) + [it for it in dropped if _is_users(now, it)]
    return {
        (slot, name): now[slot][name] if slot == "uns" else columns.array_of(now[slot][name]).copy()
        for slot, name in keys
        if slot not in ARRAY_SLOTS
    }


def undo(now: Annotations, stages: Sequence[Stage]) -> Annotations:
    """Go back to before these stages, with what they displaced and the edits made since."""
    import pandas as pd

    state = stages[0].before
    moved = now.moved_to(state, {}, spared=now.users_among(state))
    earliest = {key: stage for stage in reversed(stages) for key in stage.displaced}
    for key, stage in earliest.items():
        slot: Any = key[0]
        name, values = key[1], stage.displaced[key]
        if slot == "uns":
            if not _is_users(now, key):
                moved[slot][name] = copy.deepcopy(values)
            continue
        values = columns.overlay(values, _rows(state, stage.before, slot), None)
        if _is_users(now, key):
            current = columns.array_of(now[slot][name])
            values = columns.overlay(current, _rows(state, now.state, slot), values)
        moved[slot][name] = pd.Series(values, moved[slot].index, values.dtype)
    return moved


def _is_users(now: Annotations, key: Key) -> bool:
    return key[1] in now[key[0]] and now.origin(key) == "user"


def _rows(state: State, other: State, axis: Axis) -> NDArray[np.intp]:
    """Return where each kept row is among those of the other state, or -1."""
    return np.asarray(state.kept[axis].take(other.kept[axis].ranks()), np.intp)
