"""The user's entries that a step would overwrite: kept under another name, and put back."""

from __future__ import annotations

import copy
import logging
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from gpukit.dataset import columns
from gpukit.dataset.edits import Edit, edited_array
from gpukit.dataset.following import follow, set_columns
from gpukit.engine.selection import Selection
from gpukit.errors import warn
from gpukit.steps.naming import BY_HAND
from gpukit.steps.state import ARRAY_SLOTS, AXES, NOUNS, describe, names_for_copy

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from gpukit.dataset.annotations import Annotations
    from gpukit.dataset.history import HistoryEntry
    from gpukit.steps.base import Origin
    from gpukit.steps.state import Axis, Key, State

_log = logging.getLogger("gpukit")


class _DisplacedArray(NamedTuple):
    """An array of the user's or the source's, with its hidden rows."""

    edit: Edit
    origin: Origin
    #: False for the source's own values.
    is_edited: bool


def set_aside(now: Annotations, state: State, step: str) -> tuple[Annotations, dict[Key, Any]]:
    """Copy the user's columns that the state's new results would overwrite.

    Also return what a rewind needs: an entry of `uns`, an array, or a column, the name of its new
    copy and its type, which is None for names that a step gave.
    """
    saved = now.shallow_copy()
    displaced: dict[Key, Any] = {}
    for key in _overwritten(now, state):
        slot: Any = key[0]
        if slot in AXES:
            # Naming adds to a column, and itself keeps the names that it replaces.
            new, adds = state.results[key].value, step in BY_HAND
            if edit := _worth_keeping(now, slot, key[1], new):
                is_held = adds or columns.same_values(edit.values, new)
                kept_as = None if is_held else _keep(saved, key, edit, step)
                if not adds or now.is_users(key):
                    displaced[key] = edit, kept_as, now[slot][key[1]].dtype
            elif not adds and (older := now.state.results.get(key)) and older.step.name in BY_HAND:
                edit = Edit.of(older.value, Selection.everything(len(older.value)))
                displaced[key] = edit, _keep(saved, key, edit, step), None
        elif slot in ARRAY_SLOTS and (array := _array_to_keep(now, key)):
            displaced[key] = array
            if array.is_edited:
                _log.warning(
                    "%s replaced your %s. ds.rewind() brings it back.", step, describe(key)
                )
        elif slot == "uns" and now.origin(key) == "user":
            displaced[key] = now[slot][key[1]]
    return saved, displaced


def undo(
    now: Annotations, entries: Sequence[HistoryEntry], tell: Callable[[str], None]
) -> Annotations:
    """Go back to before these steps, with what they displaced and the edits made since."""
    state, before = entries[0].before, now.shallow_copy()
    types: dict[Key, Any] = {}
    arrays: dict[Key, _DisplacedArray] = {}
    earliest = {key: it for entry in reversed(entries) for key, it in entry.displaced.items()}
    for key, displaced in earliest.items():
        slot: Any = key[0]
        if now.is_users(key):
            continue
        if slot == "uns":
            before[slot][key[1]] = copy.deepcopy(displaced)
            continue
        if slot in ARRAY_SLOTS:
            arrays[key] = displaced
            continue
        edit, kept_as, dtype = displaced
        if dtype is None:  # Names from a step: the state has them, so an unedited copy can go.
            if kept_as in before[slot] and before.column_edit(slot, kept_as) is edit:
                del before[slot][kept_as], before.edits[slot, kept_as]
            continue
        types[key] = dtype
        if kept_as is not None and kept_as in before[slot]:
            edit = before.column_edit(slot, kept_as)
            del before[slot][kept_as]
            before.edits.pop((slot, kept_as), None)
        before.edits[key] = edit
        set_columns(before, {key: edit.values})
    spared = [key for key in _overwritten(before, state) if before.is_users(key)]
    moved = follow(before, state, {}, spared, tell)
    for (slot, name), dtype in types.items():
        # Over the whole axis it is nullable, for the rows that it never had.
        if dtype.kind in "biu" and not (column := moved[slot][name]).hasnans:
            moved[slot][name] = column.astype(dtype) if column.dtype.kind == dtype.kind else column
    for key, array in arrays.items():
        _put_back(moved, key, array, tell)
    return moved


def _overwritten(now: Annotations, state: State) -> list[Key]:
    fresh = (key for key, it in state.results.items() if now.state.results.get(key) is not it)
    return [key for key in fresh if key in now or key in now.withheld]


def _array_to_keep(now: Annotations, key: Key) -> _DisplacedArray | None:
    """A step's own array is not kept, since a rewind computes it again."""
    if key not in now:
        return _DisplacedArray(now.edits[key], "user", is_edited=True)
    if (origin := now.origin(key)) == "step":
        return None
    slot, older = key[0], now.known_array(key)
    array, kept = now[slot][key[1]], now.state.kept[ARRAY_SLOTS[slot]]
    in_place = array is now.placed.get(key, (None,))[0]
    edit = edited_array(array, kept, older, square=slot.endswith("p"), in_place=in_place)
    return _DisplacedArray(edit, origin, edit is not older or key in now.edits)


def _put_back(
    now: Annotations, key: Key, array: _DisplacedArray, tell: Callable[[str], None]
) -> None:
    slot, axis, edit = key[0], ARRAY_SLOTS[key[0]], array.edit
    kept = now.state.kept[axis]
    if array.is_edited:
        now.edits[key] = edit
    if not edit.rows.holds(kept):
        now[slot].pop(key[1], None)
        now.withheld.add(key)
        tell(
            f"Your {describe(key)} lacks some of the kept {NOUNS[axis]}. It returns when they are "
            "filtered out again."
        )
        return
    # Copies and subsets share the history, so each gets values of its own.
    if edit.rows == kept:
        values = copy.deepcopy(edit.values)
    else:
        rows = kept.take(edit.rows.ranks())
        values = columns.take_array(edit.values, rows, square=slot.endswith("p"))
    if isinstance(values, pd.DataFrame):
        values.index = now[axis].index
    now[slot][key[1]], now.placed[key] = values, (values, array.origin)
    now.withheld.discard(key)


def _worth_keeping(now: Annotations, axis: Axis, name: str, new: Any) -> Edit | None:
    """The source's columns are too, if they were made by hand, such as names of clusters."""
    if (origin := now.origin((axis, name))) != "source":
        return now.column_edit(axis, name) if origin == "user" else None
    old = now.known_column(axis, name)
    named = columns.is_categorical(new) and any(
        isinstance(it, str) and not it.isdecimal() and it not in new.categories
        for it in pd.Series(old).astype(object).dropna().drop_duplicates()
    )
    by_hand = named or (axis, name) in now.handmade
    return Edit.of(old, Selection.everything(len(old))) if by_hand else None


def _keep(now: Annotations, key: Any, edit: Edit, step: str) -> str | None:
    """Return the name of the new copy; None if an earlier run of the cell left the same one."""
    axis, name = key
    current, frame = columns.array_of(now[axis][name]), now[axis]
    for kept_as in names_for_copy(name):
        is_new = kept_as not in frame and (axis, kept_as) not in now.state.results
        if is_new or columns.same_values(current, columns.array_of(frame.get(kept_as, current))):
            break
    if is_new:
        now.edits[axis, kept_as] = edit
        columns.assign(frame, kept_as, current.copy())
    warn(f"{step} replaced {describe(key)}. Yours is kept as {describe((axis, kept_as))}.")
    return kept_as if is_new else None
