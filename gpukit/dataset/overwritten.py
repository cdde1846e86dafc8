"""The user's entries that share a name with a step's, through a rewind."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.dataset import columns
from gpukit.steps.state import ARRAY_SLOTS

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpukit.dataset.annotations import Annotations
    from gpukit.dataset.history import Stage
    from gpukit.steps.state import Key, State


def displaced(now: Annotations, after: State) -> dict[Key, Any]:
    """Return the user's entries that a step overwrites, but for arrays, which are too large."""
    return {
        (slot, name): now[slot][name] if slot == "uns" else columns.array_of(now[slot][name]).copy()
        for slot, name in now.users_among(after)
        if slot not in ARRAY_SLOTS
    }


def undo(now: Annotations, stages: Sequence[Stage]) -> Annotations:
    """Go back to before these stages, with what they displaced and the edits made since."""
    import pandas as pd

    state = stages[0].before
    earliest = {key: stage for stage in reversed(stages) for key in stage.displaced}
    edited = [it for it in earliest if it[1] in now[it[0]] and now.origin(it) == "user"]
    moved = now.moved_to(state, {}, spared=now.users_among(state))
    for key, stage in earliest.items():
        if key in edited:
            continue
        slot: Any = key[0]
        if slot == "uns":
            moved[slot][key[1]] = copy.deepcopy(stage.displaced[key])
        else:
            rows = state.kept[slot].take(stage.before.kept[slot].ranks()).astype(np.intp)
            values = columns.overlay(stage.displaced[key], rows, None)
            moved[slot][key[1]] = pd.Series(values, moved[slot].index, values.dtype)
    return moved
