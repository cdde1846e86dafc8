"""The annotations of the kept cells and genes, and whose each one is."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from gpukit.dataset import columns
from gpukit.dataset.edits import Edit, edited_array, edited_column
from gpukit.engine.selection import Selection
from gpukit.steps.state import ARRAY_SLOTS, AXES, State

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    from gpukit.io.source import Source
    from gpukit.steps.base import Origin
    from gpukit.steps.state import Axis, Key

MAPPING_SLOTS = (*ARRAY_SLOTS, "uns")


@dataclass(frozen=True)
class Annotations:
    """The contents of `ds.adata` at one state. `following.follow` makes those of another."""

    source: Source
    state: State
    slots: dict[str, Any]
    #: The objects that gpukit put outside the frames. Any other there is the user's.
    placed: dict[Key, tuple[Any, Origin]]
    #: The names of a whole axis, once the user has changed any.
    renamed: Mapping[Axis, Any] = field(default_factory=dict)
    #: The user's columns and arrays, hidden rows included. `slots` may be newer.
    edits: dict[Key, Edit] = field(default_factory=dict)
    #: Those of the arrays that are not shown, since they lack some of the kept rows.
    withheld: set[Key] = field(default_factory=set)
    #: The source's columns that were the user's when gpukit wrote it.
    handmade: frozenset[Key] = frozenset()
    #: For markers in the source's `uns`, the groups that its `obs` calls otherwise, or lacks.
    group_labels: Mapping[str, Mapping[str, str | None]] = field(default_factory=dict)
    #: While the cell of `uns["iroot"]` is hidden: its row in the source, and whose the entry was.
    hidden_root: tuple[int, Origin] | None = None

    @classmethod
    def of_source(cls, source: Source) -> Annotations:
        """Return the annotations of a source that was just opened."""
        slots: dict[str, Any] = {axis: getattr(source, axis).copy() for axis in AXES}
        slots |= {slot: dict(getattr(source, slot)) for slot in ARRAY_SLOTS}
        slots["uns"] = copy.deepcopy(source.uns)
        placed: dict[Key, tuple[Any, Origin]] = {
            (slot, name): (it, "source")
            for slot in MAPPING_SLOTS
            for name, it in slots[slot].items()
        }
        return cls(source, State.untouched(*source.matrix.shape), slots, placed)

    def __getitem__(self, slot: str) -> Any:
        return self.slots[slot]

    def __contains__(self, key: Key) -> bool:
        return key[1] in self.slots[key[0]]

    def origin(self, key: Key) -> Origin:
        """Say whose the values of an entry are. What the user has changed is the user's."""
        slot, name = key
        if slot in MAPPING_SLOTS:
            placed, origin = self.placed.get(key, (None, "user"))
            return origin if self.slots[slot].get(name) is placed else "user"
        axis: Any = slot
        if key in self.edits or (known := self.known_column(axis, name)) is None:
            return "user"
        current = columns.array_of(self.slots[slot][name])
        if not columns.same_values(current, self.state.kept[axis].view(known)):
            return "user"
        return "step" if key in self.state.results else "source"

    def is_users(self, key: Key) -> bool:
        """Say whether an entry is there, and the user's."""
        return key in self and self.origin(key) == "user"

    def whole_column(self, axis: Axis, name: str) -> Any:
        """Return a column, or with "index" the names, over the source's whole axis."""
        if name == "index" and name not in self.slots[axis]:
            return self.with_new_names(axis).known_names(axis)
        edit = self.column_edit(axis, name)
        return self.known_column(axis, name) if edit is None else edit.values

    def known_names(self, axis: Axis) -> Any:
        """Return the names of the whole axis, as they were last noted."""
        return self.renamed.get(axis, columns.array_of(getattr(self.source, axis).index))

    def known_column(self, axis: Axis, name: str) -> Any:
        """Return a whole column as it was last noted, or as a step or the source gave it."""
        if edit := self.edits.get((axis, name)):
            return edit.values
        if result := self.state.results.get((axis, name)):
            return result.value
        frame = getattr(self.source, axis)
        return columns.array_of(frame[name]) if name in frame else None

    def known_array(self, key: Key) -> Edit | None:
        """Return an array of the user's or the source's, as it was last noted."""
        table, extent = getattr(self.source, key[0]), self.state.kept[ARRAY_SLOTS[key[0]]].extent
        if key in self.edits or key[1] not in table or key in self.state.results:
            return self.edits.get(key)
        return Edit.of(table[key[1]], Selection.everything(extent))

    def column_edit(self, axis: Axis, name: str) -> Edit | None:
        """Return a column with its hidden rows; None if it is as a step or the source gave it."""
        key, kept = (axis, name), self.state.kept[axis]
        current, known = columns.array_of(self.slots[axis][name]), self.known_column(axis, name)
        older = self.edits.get(key)
        if older is None and known is not None:
            if columns.is_identical(current, kept.view(known)):
                return None
            older = Edit.of(known, Selection.everything(kept.extent))
            edit = edited_column(current, kept, self.state.base[axis], older)
            return None if edit is older else edit
        older = older or next(self._under_former_names(axis, current), None)
        return edited_column(current, kept, self.state.base[axis], older)

    def with_new_names(self, axis: Axis) -> Annotations:
        """Note the names that the rows have now, so that they have them when they come back."""
        current, ranks = columns.array_of(self.slots[axis].index), self.state.kept[axis].ranks()
        names = columns.overlay(current, ranks, self.known_names(axis))
        return replace(self, renamed={**self.renamed, axis: names})

    def with_edits_noted(self, axis: Axis) -> Annotations:
        """Note what the user has done along an axis, before its rows change."""
        names, kept = list(self.slots[axis]), self.state.kept[axis]
        found = columns.map_columns(partial(self.column_edit, axis), names, len(kept))
        edits = {
            key: it
            for key, it in self.edits.items()
            if ARRAY_SLOTS.get(key[0], key[0]) != axis or (key in self.withheld and key not in self)
        }
        edits |= {(axis, name): it for name, it in zip(names, found, strict=True) if it}
        for slot in (slot for slot, along in ARRAY_SLOTS.items() if along == axis):
            for name, array in self.slots[slot].items():
                if self.origin(key := (slot, name)) != "step":
                    older, placed = self.known_array(key), self.placed.get(key, (None,))[0]
                    how = {"square": slot.endswith("p"), "in_place": array is placed}
                    former = ((slot, at[1]) for at, it in self.placed.items() if it[0] is array)
                    known = older or next(filter(None, map(self.known_array, former)), None)
                    edit = edited_array(array, kept, known, **how)
                    if edit is not older or key in self.edits:
                        edits[key] = edit
        return replace(self, edits=edits, withheld={it for it in self.withheld if it not in self})

    def nbytes(self) -> int:
        """Return the host memory of the annotations, and of the snapshots behind them."""
        state = self.state
        held = [self.slots[axis] for axis in AXES] + [self.source.obs, self.source.var]
        held += [it for slot in ARRAY_SLOTS for it in self.slots[slot].values()]
        held += [it for slot in ARRAY_SLOTS for it in getattr(self.source, slot).values()]
        held += [result.value for result in state.results.values()]
        held += [*self.renamed.values(), *(edit.values for edit in self.edits.values())]
        held += [it for transform in state.transforms for it in vars(transform).values()]
        held += [state.factors, state.base.obs.positions, state.kept.obs.positions]
        remembered = 32 * state.base.obs.extent  # The store keeps the latest totals of each cell.
        return remembered + sum(map(columns.nbytes, {id(it): it for it in held}.values()))

    def shallow_copy(self) -> Annotations:
        """Return the same entries in containers of their own."""
        slots: dict[str, Any] = {axis: self.slots[axis].copy(deep=False) for axis in AXES}
        slots |= {slot: dict(self.slots[slot]) for slot in MAPPING_SLOTS}
        own = {"placed": dict(self.placed), "edits": dict(self.edits)}
        return replace(self, slots=slots, withheld=set(self.withheld), **own)  # type: ignore[arg-type]

    def detached_from(self, other: Annotations) -> Annotations:
        """Return a copy that has nothing in common with the other that a user could change."""
        own = self.shallow_copy()
        own.slots.update({axis: self.slots[axis].copy() for axis in AXES})
        for slot in MAPPING_SLOTS:
            for name, value in self.slots[slot].items():
                if slot == "uns" or value is other[slot].get(name):
                    own.slots[slot][name] = copy.deepcopy(value)
                    own.placed[slot, name] = own.slots[slot][name], self.origin((slot, name))
        for key, edit in self.edits.items():
            if key[0] in ARRAY_SLOTS and edit.values is other[key[0]].get(key[1]):
                own.edits[key] = replace(edit, values=copy.deepcopy(edit.values))
        return own

    def _under_former_names(self, axis: Axis, current: Any) -> Iterator[Edit]:
        """Yield the columns that are gone, and had these values: it was the name that changed."""
        kept, known = self.state.kept[axis], (*self.edits, *self.state.results)
        names = [name for slot, name in known if slot == axis] + list(getattr(self.source, axis))
        for name in dict.fromkeys(names):
            if name not in self.slots[axis]:
                values = self.known_column(axis, name)
                if columns.is_same_column(current, kept.view(values)):
                    whole = Edit.of(values, Selection.everything(kept.extent))
                    yield self.edits.get((axis, name), whole)
