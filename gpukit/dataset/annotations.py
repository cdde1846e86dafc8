"""The annotations of the kept cells and genes, and whose each one is."""

from __future__ import annotations

import copy
import warnings
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.dataset import columns
from gpukit.errors import warn
from gpukit.steps.state import ARRAY_SLOTS, AXES, State
from gpukit.threads import map_threads

if TYPE_CHECKING:
    from collections.abc import Collection, Mapping

    from numpy.typing import NDArray

    from gpukit.engine.selection import Selection
    from gpukit.io.source import Source
    from gpukit.steps.base import Origin
    from gpukit.steps.state import Axis, Key

MAPPING_SLOTS = (*ARRAY_SLOTS, "uns")


@dataclass(frozen=True)
class Annotations:
    """The contents of `ds.adata` at one state. Moving to another state makes new ones."""

    source: Source
    state: State
    slots: dict[str, Any]
    #: The objects that gpukit put outside the frames. Any other there is the user's.
    placed: dict[Key, tuple[Any, Origin]]
    #: The names of a whole axis, once the user has changed any.
    renamed: Mapping[Axis, Any] = field(default_factory=dict)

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

    def origin(self, key: Key) -> Origin:
        """Say whose the values of an entry are. What the user has changed is the user's."""
        slot, name = key
        if slot in MAPPING_SLOTS:
            placed, origin = self.placed.get(key, (None, "user"))
            return origin if self.slots[slot].get(name) is placed else "user"
        axis: Any = slot
        known, current = self._known_column(axis, name), columns.array_of(self.slots[slot][name])
        if known is None or not columns.same_values(current, self.state.kept[axis].take(known)):
            return "user"
        return "step" if key in self.state.made else "source"

    def whole_column(self, axis: Axis, name: str, earlier: Any = None) -> Any:
        """Return a column, or with "index" the names, over the source's whole axis."""
        frame, ranks = self.slots[axis], self.state.kept[axis].ranks()
        if name == "index" and name not in frame:
            current, known = frame.index, self._known_names(axis)
        else:
            current, known = frame[name], self._known_column(axis, name)
        return columns.overlay(
            columns.array_of(current), ranks, known if earlier is None else earlier
        )

    def with_new_names(self, axis: Axis) -> Annotations:
        """Note the names that the rows have now, so that they have them when they come back."""
        current, ranks = columns.array_of(self.slots[axis].index), self.state.kept[axis].ranks()
        names = columns.overlay(current, ranks, self._known_names(axis))
        return replace(self, renamed={**self.renamed, axis: names})

    def nbytes(self) -> int:
        """Return the host memory of the annotations, and of the snapshots behind them."""
        state = self.state
        held = [self.slots[axis] for axis in AXES] + [self.source.obs, self.source.var]
        held += [it for slot in ARRAY_SLOTS for it in self.slots[slot].values()]
        held += [it for slot in ARRAY_SLOTS for it in getattr(self.source, slot).values()]
        held += [made.value for made in state.made.values()]
        held += self.renamed.values()
        held += [state.factors, state.base.obs.positions, state.kept.obs.positions]
        remembered = 32 * state.base.obs.extent  # The store keeps the latest totals of each cell.
        return remembered + sum(map(columns.nbytes, {id(it): it for it in held}.values()))

    def detached(self) -> Annotations:
        """Return a copy that shares nothing that the user could change."""
        slots = {slot: copy.deepcopy(table) for slot, table in self.slots.items()}
        placed = {
            (slot, name): (slots[slot][name], origin)
            for (slot, name), (value, origin) in self.placed.items()
            if self.slots[slot].get(name) is value
        }
        return replace(self, slots=slots, placed=placed)

    def users_among(self, state: State) -> list[Key]:
        """Name the user's entries that a move to this state would overwrite."""
        return [
            key
            for key, made in state.made.items()
            if self.state.made.get(key) is not made
            and key[1] in self.slots[key[0]]
            and self.origin(key) == "user"
        ]

    def moved_to(
        self, state: State, arrays: Mapping[Key, Any], spared: Collection[Key] = ()
    ) -> Annotations:
        """Follow a state. `arrays` are its new results that it does not hold itself."""
        before = self.state
        slots: dict[str, Any] = {axis: self.slots[axis].copy(deep=False) for axis in AXES}
        slots |= {slot: dict(self.slots[slot]) for slot in MAPPING_SLOTS}
        moved = Annotations(self.source, state, slots, dict(self.placed), self.renamed)
        stale = [key for key, made in before.made.items() if state.made.get(key) is not made]
        fresh = [key for key, made in state.made.items() if before.made.get(key) is not made]
        fresh = [key for key in fresh if key not in spared]
        gone = [
            key
            for key in stale
            if (key not in state.made or key[0] in ARRAY_SLOTS)
            and key[1] in slots[key[0]]
            and self.origin(key) == "step"
        ]
        for key in gone:
            moved._remove(key)
        for axis in AXES:
            if before.kept[axis] != state.kept[axis]:
                moved._reindex(axis, self)
        for key in gone:
            if key not in state.made:
                moved._restore(key)
        moved._set_columns({key: state.made[key].value for key in fresh if key[0] in AXES})
        for key in fresh:
            if key[0] == "uns":
                moved._place(key, state.made[key].value, "step")
            elif key[0] in ARRAY_SLOTS:
                slots[key[0]].pop(key[1], None)
        for key, array in arrays.items():
            moved._place(key, array, "step")
        return moved

    def _known_names(self, axis: Axis) -> Any:
        return self.renamed.get(axis, columns.array_of(getattr(self.source, axis).index))

    def _known_column(self, axis: Axis, name: str) -> Any:
        if made := self.state.made.get((axis, name)):
            return made.value
        frame = getattr(self.source, axis)
        return columns.array_of(frame[name]) if name in frame else None

    def _set_columns(self, whole: Mapping[Any, Any]) -> None:
        """Put in the kept part of columns that cover the whole axis, copying them side by side."""
        import pandas as pd

        taken = map_threads(lambda key: self.state.kept[key[0]].take(whole[key]), whole)
        for (axis, name), values in zip(whole, taken, strict=True):
            frame = self.slots[axis]
            with warnings.catch_warnings(action="ignore", category=pd.errors.PerformanceWarning):
                frame[name] = pd.Series(values, frame.index, values.dtype, copy=False)

    def _place(self, key: Key, value: Any, origin: Origin) -> None:
        value = copy.deepcopy(value) if key[0] == "uns" else value
        self.slots[key[0]][key[1]], self.placed[key] = value, (value, origin)

    def _remove(self, key: Key) -> None:
        slot, name = key
        self.placed.pop(key, None)
        # A column of the source keeps its place, for `_restore` to fill.
        if slot not in AXES or name not in getattr(self.source, slot):
            del self.slots[slot][name]

    def _restore(self, key: Key) -> None:
        """Put back what the source has under this key, if anything."""
        slot, name = key
        if name in (table := getattr(self.source, slot)):
            if slot in AXES:
                self._set_columns({key: columns.array_of(table[name])})
            elif slot in ARRAY_SLOTS:
                rows = self.state.kept[ARRAY_SLOTS[slot]].positions
                self._place(key, self._taken(slot, table[name], rows), "source")
            else:
                self._place(key, table[name], "source")

    def _taken(self, slot: str, array: Any, rows: NDArray[Any]) -> Any:
        taken = columns.take_array(array, rows, square=slot.endswith("p"))
        if hasattr(taken, "iloc"):
            taken.index = self.slots[ARRAY_SLOTS[slot]].index
        return taken

    def _reindex(self, axis: Axis, before: Annotations) -> None:
        old, new = before.state.kept[axis], self.state.kept[axis]
        rows = new.positions if old.is_everything else new.take(old.ranks())
        returning = bool((rows < 0).any())
        if returning:
            self.slots[axis] = self._widened_frame(axis, rows, new)
        else:
            self.slots[axis] = columns.take_rows(self.slots[axis], rows)
        for slot in (slot for slot, along in ARRAY_SLOTS.items() if along == axis):
            for name, array in list(self.slots[slot].items()):
                key, origin = (slot, name), before.origin((slot, name))
                if not returning:
                    self._place(key, self._taken(slot, array, rows), origin)
                elif origin == "source":
                    self._restore(key)
                else:
                    self._remove(key)
                    noun = "cells" if axis == "obs" else "genes"
                    warn(f"{slot}[{name!r}] was removed: it lacks the {noun} that came back.")

    def _widened_frame(self, axis: Axis, rows: NDArray[Any], new: Selection) -> Any:
        import pandas as pd

        def widened(current: Any, known: Any) -> Any:
            fallback = None if known is None else new.take(known)
            return columns.overlay(columns.array_of(current), rows.astype(np.intp), fallback)

        frame = self.slots[axis]
        names = widened(frame.index, self._known_names(axis))
        return columns.build_frame(
            [(name, widened(it, self._known_column(axis, name))) for name, it in frame.items()],
            pd.Index(names, dtype=names.dtype, name=frame.index.name),
        )
