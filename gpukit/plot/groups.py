"""An `obs` column as groups of cells, each with its label and colour."""

from dataclasses import dataclass
from typing import Any

import colorcet
import numpy as np
import pandas as pd
from bokeh.palettes import Dark2, Set2
from numpy.typing import NDArray

from gpukit.errors import InputError

# Two palettes, so that a sample in a stacked bar is not taken for a cluster.
_FOR_NUMBERS: list[str] = colorcet.b_glasbey_category10
_FOR_NAMES: list[str] = [*Set2[7], *Dark2[7], *colorcet.b_glasbey_bw_minc_20_maxl_70]
_MISSING_LABEL, _MISSING_COLOUR = "(missing)", "#c5cbd3"


@dataclass(frozen=True)
class Groups:
    """The groups that have cells, in the column's own order. `codes` has one entry a cell."""

    name: str
    codes: NDArray[np.intp]
    labels: list[str]
    colours: list[str]

    def __len__(self) -> int:
        return len(self.labels)

    def members(self, places: list[int]) -> list[NDArray[np.intp]]:
        """Return the cells of each of these groups."""
        # Narrow codes are sorted by radix, several times faster.
        order = np.argsort(self.codes.astype(np.min_scalar_type(len(self))), kind="stable")
        cells = np.split(order, np.bincount(self.codes).cumsum()[:-1])
        return [cells[at] for at in places]


def read_groups(obs: pd.DataFrame, name: str, *, most: int) -> Groups:
    """Group the cells by a column. Cells without a value make a last, grey group."""
    if not isinstance(name, str) or name not in obs:
        known = ", ".join(map(repr, obs.columns)) or "none"
        raise InputError(f"obs has no column {name!r}. Its columns: {known}.")
    column = pd.Categorical(obs[name])
    n_values = len(column.categories)
    codes = np.where(column.codes < 0, np.intp(n_values), column.codes)
    present = np.bincount(codes, minlength=n_values + 1) > 0
    places = np.flatnonzero(present).tolist()
    if len(places) > most:
        raise InputError(
            f"obs[{name!r}] has {len(places):,} different values, and this plot can show "
            f"{most:,}. Choose a column of categories, or plot a subset of the cells."
        )
    labels = [str(column.categories[at]) if at < n_values else _MISSING_LABEL for at in places]
    colours = [_colour(column.categories, at) for at in places]
    return Groups(name, (np.cumsum(present) - 1)[codes], labels, colours)


def _colour(categories: Any, place: int) -> str:
    if place == len(categories):
        return _MISSING_COLOUR
    label = str(categories[place])
    if label.isdecimal():
        # By its number, so that it keeps its colour in a subset that lacks the clusters before it.
        return _FOR_NUMBERS[int(label) % len(_FOR_NUMBERS)]
    return _FOR_NAMES[place % len(_FOR_NAMES)]
