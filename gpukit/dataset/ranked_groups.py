"""The names that ranked groups have now, after the user assigned another column to `obs`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpukit.dataset import columns
from gpukit.errors import InputError, warn
from gpukit.steps import checks

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpukit.dataset.annotations import Annotations
    from gpukit.dataset.history import HistoryEntry


def choose_groups(
    now: Annotations, entries: Sequence[HistoryEntry], key: str, group: Any
) -> dict[str, str]:
    """Map the groups that were asked for, or with None all, to their names in `uns[key]`.

    A group answers to the name that it was ranked under too, unless another has taken that.
    """
    ranking = now["uns"][key]
    stored, column = ranking["names"].dtype.names, str(ranking["params"].get("groupby"))
    present, lost = {name: name for name in stored}, []
    if column in now["obs"]:
        labels = _as_text(now["obs"][column])
        renamed = _new_names(now, entries, key, column, labels)
        free = set(labels.categories[columns.in_use(labels)]) - set(renamed.values())
        lost = [name for name in stored if name not in renamed and name not in free]
        renamed |= {name: f"formerly {name}" for name in lost if name in renamed.values()}
        present = {renamed.get(name, name): name for name in stored}
    known = {name: name for name in stored} | present
    asked = list(present) if group is None else list(map(str, checks.several(group)))
    if not asked or not known.keys() >= set(asked):
        raise InputError(
            f"group must be among the ranked ones, {list(present)[:30]}, not {group!r}."
        )
    chosen = {name: known[name] for name in asked}
    if gone := [name for name in chosen.values() if name in lost]:
        warn(
            f"obs[{column!r}] no longer has the groups {gone[:30]}, so these are the markers of "
            f"its former groups. Run rank_genes_groups({column!r}) again."
        )
    if moved := [name for name, it in chosen.items() if name != it and name in stored]:
        warn(
            f"{moved[0]!r} is the group that obs[{column!r}] calls so now. It was ranked as "
            f"{chosen[moved[0]]!r}, and has that name in uns[{key!r}]."
        )
    return chosen


def _as_text(column: Any) -> pd.Categorical:
    labels = pd.Categorical(column)
    codes, names = pd.factorize(labels.categories.map(str))
    return pd.Categorical.from_codes(np.append(codes, -1)[labels.codes], names)


def _new_names(
    now: Annotations, entries: Sequence[HistoryEntry], key: str, column: str, labels: pd.Categorical
) -> dict[str, str]:
    """Return, for each ranked group whose very cells have a label of their own, that label."""
    if now.origin(("uns", key)) == "user":
        return {}
    result = now.state.results.get(("uns", key))
    if entry := next((it for it in entries if result and it.step is result.step), None):
        then = entry.columns.get(("obs", column))
    else:  # The markers came with the file, and so did their column.
        made = now.state.results.get(("obs", column))
        whole = made.value if made else columns.array_of(now.source.obs.get(column))
        then = None if whole is None else now.state.kept.obs.view(whole)
    # `rename_categories` renames the fields that the user sees, and keeps their order.
    first = (result.value if result else now.source.uns[key])["names"].dtype.names
    stored = now["uns"][key]["names"].dtype.names
    if then is None or len(then) != len(labels) or len(first) != len(stored):
        return {}
    old = _as_text(then)
    pairs = pd.DataFrame({"old": old.codes, "new": labels.codes}).drop_duplicates()
    shared = pairs["old"].duplicated(keep=False) | pairs["new"].duplicated(keep=False)
    codes = pairs[~shared & (pairs.min(axis=1) >= 0)]
    names = dict(zip(old.categories[codes["old"]], labels.categories[codes["new"]], strict=True))
    return {name: names[it] for name, it in zip(stored, first, strict=True) if it in names}
