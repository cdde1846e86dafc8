"""What a step is, what it is given, and what it gives back."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

from gpukit.engine.sums import cell_totals
from gpukit.errors import InputError
from gpukit.steps.contents import matrix_name, where_counts_are

if TYPE_CHECKING:
    from collections.abc import Hashable, Mapping

    from gpukit.blocks import ValueRange
    from gpukit.engine.budget import Footprint, Spread
    from gpukit.engine.passes import Passes
    from gpukit.engine.selection import Selection
    from gpukit.steps.state import Axis, Basis, Key, State

Origin = Literal["step", "source", "user"]


class Tables(Protocol):
    """The annotations as the user sees them: of the kept cells and genes."""

    def __getitem__(self, slot: str) -> Any:
        """Return a frame ("obs", "var") or a mapping ("obsm", "uns" and so on)."""

    def origin(self, key: Key) -> Origin:
        """Say whose the values of an entry are."""

    def whole_column(self, axis: Axis, name: str, earlier: Any = None) -> Any:
        """Return a column over the source's whole axis, from `earlier` where nothing is known."""


@dataclass
class Scene:
    """What a step works from. It changes none of it."""

    counts: Passes
    state: State
    tables: Tables
    #: What was read that the user made, and a script therefore cannot.
    user_inputs: list[Key] = field(default_factory=list)

    def read(self, slot: str, name: str, *, asked_by: str) -> Any:
        """Return an annotation, or say which argument named one that is missing."""
        table = self.tables[slot]
        if name not in table:
            known = ", ".join(map(repr, list(table)[:30])) or "nothing"
            raise InputError(f"{asked_by}: {name!r} is not in {slot}, which has {known}.")
        if self.tables.origin((slot, name)) == "user":
            self.user_inputs.append((slot, name))
        return table[name]

    def value_range(self) -> ValueRange:
        """Return what kind of numbers the source holds, making a pass if none has yet."""
        if self.counts.store.values is None:
            cell_totals(self.counts, self.state.kept.var)
        assert self.counts.store.values is not None
        return self.counts.store.values

    def log_base(self) -> float:
        """Return the base of the logarithm that gpukit took, or that the source says it had."""
        stored = dict(self.tables["uns"].get("log1p") or {}).get("base")
        return float(self.state.log_base or stored or math.e)

    def require_counts(self, step: str, needed: str = "counts") -> None:
        """Refuse negative values."""
        if (smallest := self.value_range().smallest) < 0:
            source = self.counts.store.source
            raise InputError(
                f"{step} needs {needed}, but {matrix_name(source)} has negative values, down to "
                f"{smallest:.3g}, so it was probably scaled. {where_counts_are(source)}"
            )


@dataclass
class Outcome:
    """What a step made. The dataset takes it over only if the whole step succeeded."""

    state: State
    #: Columns are over the source's whole axis; arrays, over the kept cells or genes.
    entries: dict[Key, Any] = field(default_factory=dict)
    built_on: frozenset[Basis] = frozenset()
    #: See `Made`. An entry without a recipe is like no other.
    recipes: dict[Key, Hashable] = field(default_factory=dict)
    covers: Selection | None = None


@dataclass(frozen=True)
class Workload:
    """The sizes that footprints are functions of."""

    backend: str
    #: The source's shape.
    n_obs: int
    n_vars: int
    entries: int
    #: How many are kept.
    cells: int
    genes: int
    #: Host bytes that the annotations take for each kept cell; a filter copies them.
    bytes_a_cell: float = 0
    #: Whether a pass has seen every value, and whether the values are scaled.
    seen: bool = False
    scaled: bool = False
    #: Whether each cell's total over the kept genes is at hand, without a pass.
    has_totals: bool = False
    #: How many genes each boolean column of `var` marks.
    marked: Mapping[str, int] = field(default_factory=dict)
    #: The width of each array in `obsm`.
    widths: Mapping[str, int] = field(default_factory=dict)
    #: The entries of each graph in `obsp`.
    edges: Mapping[str, int] = field(default_factory=dict)
    #: How many values each categorical column of `obs` takes.
    levels: Mapping[str, int] = field(default_factory=dict)
    #: Of how many equal shares of the rows this is one.
    shares: int = 1

    def share(self, count: int) -> Workload:
        """Return what one of `count` workers meets. All kept cells may lie in its rows."""
        rows, entries = -(-self.n_obs // count), -(-self.entries // count)
        return replace(self, n_obs=rows, entries=entries, cells=min(self.cells, rows), shares=count)


@dataclass(kw_only=True)
class Step(ABC):
    """The fields are the arguments of the `Dataset` method of the same name, checked and plain."""

    name: ClassVar[str]
    #: Arguments that a script cannot spell. Each has its own name as its `repr`.
    outside: ClassVar[tuple[str, ...]] = ()
    runs_on: ClassVar[Spread] = "rows"

    @abstractmethod
    def footprint(self, work: Workload) -> Footprint:
        """Return the most memory that `run` and its results take, beside the counts."""

    def worker_footprint(self, work: Workload, workers: int) -> Footprint:
        """Return the footprint on each worker that takes part, of so many."""
        return self.footprint(work.share(workers) if self.runs_on == "rows" else work)

    @abstractmethod
    def run(self, scene: Scene) -> Outcome:
        """Compute."""

    def after(self, work: Workload) -> Workload:
        """Foresee the sizes that the next step meets, erring upward."""
        return work

    @property
    def params(self) -> dict[str, Any]:
        """The arguments."""
        return {item.name: getattr(self, item.name) for item in fields(self)}
