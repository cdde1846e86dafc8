"""What the steps so far have made of a source. Immutable, so history can keep every state."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from gpukit.engine.selection import Selection
from gpukit.engine.values import Values

if TYPE_CHECKING:
    from collections.abc import Hashable, Iterator, Mapping

    import numpy as np
    from numpy.typing import NDArray

    from gpukit.steps.base import Step
    from gpukit.steps.transforms import Transform

Axis: TypeAlias = Literal["obs", "var"]
#: A place in the AnnData: ("obs", "leiden"), ("obsm", "X_pca"), ("uns", "pca").
Key: TypeAlias = tuple[str, str]
#: What a result can be built on: a key, or "cells", "genes", "values" or "transforms".
Basis: TypeAlias = Key | str

AXES: tuple[Axis, Axis] = ("obs", "var")
#: The slots of arrays, which are too large for history to keep, each with its axis.
ARRAY_SLOTS: dict[str, Axis] = {"obsm": "obs", "obsp": "obs", "varm": "var", "varp": "var"}
NOUNS = {"obs": "cells", "var": "genes"}


def names_for_copy(name: str) -> Iterator[str]:
    """Yield, without end, where a column that a step overwrites may be kept."""
    return (f"{name}_previous" + (f"_{number}" if number > 1 else "") for number in count(1))


def describe(key: Key) -> str:
    """Name a key in a message."""
    return f"{key[0]}[{key[1]!r}]"


@dataclass(frozen=True)
class Kept:
    """Cells and genes of the source."""

    obs: Selection
    var: Selection

    def __getitem__(self, axis: Axis) -> Selection:
        return self.obs if axis == "obs" else self.var

    def with_axis(self, axis: Axis, selection: Selection) -> Kept:
        """Replace one axis."""
        return Kept(selection, self.var) if axis == "obs" else Kept(self.obs, selection)


@dataclass(frozen=True, eq=False)
class Result:
    """One entry of the AnnData that a step made."""

    step: Step
    #: A column over the source's whole axis, or an entry of `uns`. For an array None, unless
    #: running the step again would not give it.
    value: Any
    #: A change to any of these drops it. Snapshots have none.
    built_on: frozenset[Basis] = frozenset()
    #: Equal for columns that measure the same thing, whenever they were taken.
    recipe: Hashable = None
    #: Where a column holds real values, if not everywhere.
    covers: Selection | None = None


@dataclass(frozen=True, eq=False)
class Filter:
    """A threshold or a query, and its verdict where it stands among the filters."""

    axis: Axis
    #: A threshold's keyword; for a query the columns that it reads, or "name=" and the user's.
    name: str | frozenset[str]
    test: float | str
    #: The columns that a query read, over the whole axis, each with its recipe.
    columns: Mapping[str, tuple[Any, Hashable]] = field(default_factory=dict)
    #: What an earlier version of a query turned down, and its columns no longer speak of.
    barred: NDArray[np.bool_] | None = None
    #: Over the whole axis. None until it has been evaluated.
    passes: NDArray[np.bool_] | None = None

    @property
    def is_query(self) -> bool:
        """Whether it is a query, and not a threshold."""
        return isinstance(self.test, str)

    def __str__(self) -> str:
        return str(self.test) if self.is_query else f"{self.name}={self.test}"


@dataclass(frozen=True, eq=False)
class State:
    """Masks, factors and results. The counts themselves never change."""

    #: What filters start from: all of the source, or a subset.
    base: Kept
    kept: Kept
    filters: tuple[Filter, ...] = ()
    #: What each cell's counts are multiplied by, once normalised.
    factors: NDArray[np.float64] | None = None
    #: Whether the genes had been narrowed to the variable ones when it was first normalised.
    narrowed_first: bool = False
    #: The genes whose totals those were made from. None if that was before the file was written.
    totalled: Selection | None = None
    #: The base of the logarithm, once logged.
    log_base: float | None = None
    #: What PCA and distances apply to the values, in this order.
    transforms: tuple[Transform, ...] = ()
    results: Mapping[Key, Result] = field(default_factory=dict)
    #: The scores that queries read before the file was written, as in `Filter.columns`, by the
    #: filter's name.
    queried_scores: Mapping[Hashable, Mapping[str, tuple[Any, Hashable]]] = field(
        default_factory=dict
    )

    @classmethod
    def untouched(cls, n_obs: int, n_vars: int) -> State:
        """Return the state of a source that was just opened."""
        everything = Kept(Selection.everything(n_obs), Selection.everything(n_vars))
        return cls(everything, everything)

    @property
    def values(self) -> Values:
        """The counts, normalised and logged as far as was asked."""
        return Values(self.factors, 0.0 if self.log_base is None else 1 / math.log(self.log_base))

    def differences(self, other: State) -> set[Basis]:
        """Name what results could be built on that is not the same in the other state."""
        same = {
            "cells": self.kept.obs == other.kept.obs,
            "genes": self.kept.var == other.kept.var,
            "values": self.values == other.values,
            "transforms": len(self.transforms) == len(other.transforms)
            and all(it.same_as(other.transforms[at]) for at, it in enumerate(self.transforms)),
        }
        return {name for name, unchanged in same.items() if not unchanged}
