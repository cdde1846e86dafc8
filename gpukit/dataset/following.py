"""The annotations following a change of state: results come and go, and so do rows."""

from __future__ import annotations

import copy
import numbers
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpukit.dataset import columns
from gpukit.errors import warn
from gpukit.steps.state import ARRAY_SLOTS, AXES, NOUNS, describe

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterator, Mapping

    from numpy.typing import NDArray

    from gpukit.dataset.annotations import Annotations
    from gpukit.steps.base import Origin
    from gpukit.steps.state import Axis, Key, State

_MOST_NAMED = 3
_ROOT = "uns", "iroot"


def follow(
    now: Annotations,
    state: State,
    arrays: Mapping[Key, Any],
    spared: Collection[Key] = (),
    tell: Callable[[str], None] = warn,
) -> Annotations:
    """Return the annotations at a state. `arrays` are new results, which the state may not hold.

    The user's entries in `spared` stay in place of the state's results. `tell` is given a
    sentence for each entry that rows come back without.
    """
    before = now.state
    moving = [axis for axis in AXES if before.kept[axis] != state.kept[axis]]
    for axis in moving:
        now = now.with_edits_noted(axis)
    moved = replace(now.shallow_copy(), state=state)
    fresh = [key for key, it in state.results.items() if before.results.get(key) is not it]
    fresh = [key for key in fresh if key not in spared]
    gone = [
        key
        for key, result in before.results.items()
        if state.results.get(key) is not result
        and (key not in state.results or key[0] in ARRAY_SLOTS)
        and key in now
        and now.origin(key) == "step"
    ]
    for key in gone:
        moved.placed.pop(key, None)
        # A column of the source keeps its place, for `_restore` to fill.
        if key[0] not in AXES or key[1] not in getattr(now.source, key[0]):
            del moved[key[0]][key[1]]
    for key in (*fresh, *arrays):
        moved.edits.pop(key, None)
        moved.withheld.discard(key)
        if key[0] in ARRAY_SLOTS:
            moved[key[0]].pop(key[1], None)
    for axis in moving:
        for gap in list(_move_rows(now, moved, axis, {*fresh, *gone})):
            tell(gap)
    if "obs" in moving:
        moved = _move_root(now, moved, tell)
    for key in gone:
        if key not in state.results:
            _restore(moved, key)
    set_columns(moved, {key: state.results[key].value for key in fresh if key[0] in AXES})
    for key in fresh:
        if key[0] == "uns":
            _place(moved, key, state.results[key].value, "step")
    for key, array in arrays.items():
        _place(moved, key, array, "step")
    return moved


def set_columns(now: Annotations, whole: Mapping[Any, Any]) -> None:
    """Put in the kept part of columns that cover the whole axis, copying them side by side."""

    def shown(key: tuple[Axis, str]) -> Any:
        return _as_in_subset(now, key[0], now.state.kept[key[0]].take(whole[key]), whole[key])

    taken = columns.map_columns(shown, whole, max(map(len, whole.values()), default=0))
    for (axis, name), values in zip(whole, taken, strict=True):
        columns.assign(now[axis], name, values)


def _as_in_subset(now: Annotations, axis: Axis, values: Any, whole: Any, shown: Any = None) -> Any:
    """Leave out the categories that only rows outside a subset have, unless they are `shown`."""
    base = now.state.base[axis]
    if base.is_everything or not (columns.is_categorical(values) and columns.is_categorical(whole)):
        return values
    wanted = values.categories.isin(whole.categories[columns.in_use(base.view(whole))])
    if columns.is_categorical(shown):
        wanted |= values.categories.isin(shown.categories)
    return values.set_categories(values.categories[wanted])


def _place(now: Annotations, key: Key, value: Any, origin: Origin) -> None:
    if key[0] == "uns":
        value = _copy_result(value) if origin == "step" else copy.deepcopy(value)
    now[key[0]][key[1]], now.placed[key] = value, (value, origin)


def _copy_result(value: Any) -> Any:
    """A step's arrays hold only numbers and text, which `deepcopy` would visit one by one."""
    if type(value) is dict:
        return {name: _copy_result(it) for name, it in value.items()}
    return value.copy() if isinstance(value, np.ndarray) else copy.deepcopy(value)


def _place_rows(now: Annotations, key: Key, array: Any, rows: NDArray[Any], origin: Origin) -> None:
    taken = columns.take_array(array, rows, square=key[0].endswith("p"))
    if isinstance(taken, pd.DataFrame):
        taken.index = now[ARRAY_SLOTS[key[0]]].index
    _place(now, key, taken, origin)


def _restore(now: Annotations, key: Key) -> None:
    """Put back what the source has under this key, if anything."""
    slot, name = key
    if name in (table := getattr(now.source, slot)):
        if slot in AXES:
            set_columns(now, {key: columns.array_of(table[name])})
        elif slot in ARRAY_SLOTS:
            rows = now.state.kept[ARRAY_SLOTS[slot]].positions
            _place_rows(now, key, table[name], rows, "source")
        else:
            _place(now, key, table[name], "source")


def _move_rows(
    now: Annotations, moved: Annotations, axis: Axis, replaced: set[Key]
) -> Iterator[str]:
    """Change the rows of `moved`, and yield what the user must be told of."""
    old, new = now.state.kept[axis], moved.state.kept[axis]
    rows = new.positions if old.is_everything else new.take(old.ranks())
    returning = rows[:0] if old.is_everything else new.positions[rows < 0]
    if len(returning):
        moved.slots[axis] = _widened_frame(now, moved, axis, rows.astype(np.intp))
    else:
        moved.slots[axis] = columns.take_rows(moved[axis], rows)
    keys = [(slot, name) for slot in ARRAY_SLOTS for name in moved[slot]] + sorted(moved.withheld)
    for key in (key for key in keys if ARRAY_SLOTS[key[0]] == axis):
        origin = now.origin(key) if key in now else "user"
        if key in moved and not len(returning):
            _place_rows(moved, key, moved[key[0]][key[1]], rows, origin)
        elif origin == "step" or (known := now.known_array(key)) is None:
            del moved[key[0]][key[1]]
        elif known.rows.holds(new):
            _place_rows(moved, key, known.values, new.take(known.rows.ranks()), origin)
            moved.withheld.discard(key)
        elif key in moved:
            del moved[key[0]][key[1]]
            moved.withheld.add(key)
            yield (
                f"{describe(key)} was removed: it lacks the {NOUNS[axis]} that came back. It "
                "returns when they are filtered out again, as after ds.rewind()."
            )
    if len(returning):
        yield from _gaps(moved, axis, returning, replaced)
        if (names := moved.renamed.get(axis)) is not None:
            same = np.asarray(getattr(now.source, axis).index, object) == np.asarray(names, object)
            if old.view(same).mean() < 0.5 and len(missed := returning[same[returning]]):
                yield _came_back(moved, axis, missed, "with their older names")


def _move_root(now: Annotations, moved: Annotations, tell: Callable[[str], None]) -> Annotations:
    """Keep `uns["iroot"]`, a position among the kept cells, on its cell."""
    root, old = now.hidden_root, now.state.kept.obs.positions
    if _ROOT in now:
        at = now["uns"]["iroot"]
        is_position = isinstance(at, numbers.Real) and 0 <= float(at) < len(old) and at % 1 == 0
        root = (int(old[int(at)]), now.origin(_ROOT)) if is_position else None
    if root is not None and len(found := np.flatnonzero(moved.state.kept.obs.positions == root[0])):
        _place(moved, _ROOT, int(found[0]), root[1])
        root = None
    elif root is not None and _ROOT in now:
        del moved["uns"]["iroot"]
        name = str(now["obs"].index[int(at)])
        tell(f"uns['iroot'] was removed, as its cell, {name!r}, is no longer among those kept.")
    return replace(moved, hidden_root=root)


def _widened_frame(now: Annotations, moved: Annotations, axis: Axis, rows: NDArray[Any]) -> Any:
    new, frame = moved.state.kept[axis], moved[axis]

    def widened(column: Any, known: Any) -> Any:
        current = columns.array_of(column)
        values = columns.overlay(current, rows, None if known is None else new.view(known))
        return _as_in_subset(moved, axis, values, known, current)

    names = widened(frame.index, now.known_names(axis))
    return columns.build_frame(
        [(name, widened(it, now.known_column(axis, name))) for name, it in frame.items()],
        pd.Index(names, dtype=names.dtype, name=frame.index.name),
    )


def _gaps(
    moved: Annotations, axis: Axis, returning: NDArray[Any], replaced: set[Key]
) -> Iterator[str]:
    """Name the rows that were hidden when an entry was made or changed."""
    reached = {
        key: result.covers.mask()
        for key, result in moved.state.results.items()
        if key[0] == axis and result.covers is not None
    }
    for key, edit in list(moved.edits.items()):
        if ARRAY_SLOTS.get(key[0], key[0]) == axis and key in moved:
            reached[key] = edit.reached
            moved.edits[key] = replace(edit, reached=edit.reached | moved.state.kept[axis].mask())
    gaps: dict[tuple[str, bytes], list[Key]] = {}
    for key, marks in reached.items():
        if key in moved and key not in replaced and len(missed := returning[~marks[returning]]):
            has_values = key in moved.edits and (
                key[0] != axis or not pd.isna(moved.edits[key].values.take(missed)).all()
            )
            how = "with values from before you edited" if has_values else "without a value in"
            gaps.setdefault((how, missed.tobytes()), []).append(key)
    for (how, positions), keys in gaps.items():
        missed = np.frombuffer(positions, np.intp)
        yield _came_back(moved, axis, missed, f"{how} {', '.join(map(describe, keys))}")


def _came_back(moved: Annotations, axis: Axis, missed: NDArray[Any], how: str) -> str:
    names = [repr(str(it)) for it in moved.known_names(axis).take(missed[:_MOST_NAMED])]
    return (
        f"{len(missed):,} {NOUNS[axis]} came back {how}, as a filter hid them at the time: "
        f"{', '.join(names)}" + (" and others." if len(missed) > _MOST_NAMED else ".")
    )
