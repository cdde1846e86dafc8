"""The names that ranked groups have now, after the user assigned another column to `obs`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpukit.dataset import columns
from gpukit.errors import InputError, warn
from gpukit.io.writing.digests import value_digest
from gpukit.steps import checks
from gpukit.steps.markers.results import is_ranking

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from gpukit.dataset.annotations import Annotations
    from gpukit.dataset.history import HistoryEntry
    from gpukit.io.source import Source


def choose_groups(
    now: Annotations, entries: Sequence[HistoryEntry], key: str, group: Any
) -> dict[str, str]:
    """Map the groups that were asked for, or with None all, to their names in `uns[key]`.

    A group answers to the name that it was ranked under too, unless another has taken that.
    """
    stored, column = _present_labels(now, entries, key), _groupby(now["uns"][key])
    lost, taken = [name for name, it in stored.items() if it is None], set(stored.values())
    present = {
        it if it is not None else f"formerly {name}" if name in taken else name: name
        for name, it in stored.items()
    }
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


def require_same_groups(now: Annotations, entries: Sequence[HistoryEntry], key: str) -> None:
    """Refuse to look up ranked groups by names that `obs` has given to other cells, or to none."""
    if moved := [name for name, it in _present_labels(now, entries, key).items() if it != name]:
        column = _groupby(now["uns"][key])
        raise InputError(
            f"The cells that were ranked as {moved[0]!r} are no longer that group of "
            f"obs[{column!r}]. Run rank_genes_groups({column!r}) again."
        )


def describe_labels(now: Annotations, entries: Sequence[HistoryEntry]) -> dict[str, str]:
    """Return the entry of `uns["gpukit"]["resume"]`; none if all groups have their first names."""
    noted = {}
    for key, ranking in now["uns"].items():
        if isinstance(key, str) and is_ranking(ranking) and not now.is_users(("uns", key)):
            labels = _present_labels(now, entries, key)
            if changed := {name: it for name, it in labels.items() if it != name}:
                noted[key] = {"labels": changed, "digest": _digest(ranking, now["obs"])}
    return {"group_labels": json.dumps(noted)} if noted else {}


def read_labels(source: Source, described: Mapping[str, Any]) -> dict[str, dict[str, str | None]]:
    """Return what `describe_labels` noted, unless another program has changed either side."""
    return {
        key: dict(it["labels"])
        for key, it in json.loads(described.get("group_labels", "{}")).items()
        if is_ranking(ranking := source.uns.get(key, {}))
        and _groupby(ranking) in source.obs
        and _digest(ranking, source.obs) == it["digest"]
    }


def _digest(ranking: Mapping[str, Any], obs: pd.DataFrame) -> str:
    return value_digest({"names": ranking["names"], "labels": _as_text(obs[_groupby(ranking)])})


def _groupby(ranking: Mapping[str, Any]) -> str:
    return str(ranking["params"].get("groupby"))


def _as_text(column: Any) -> pd.Categorical:
    labels = pd.Categorical(column)
    codes, names = pd.factorize(labels.categories.map(str))
    return pd.Categorical.from_codes(np.append(codes, -1)[labels.codes], names)


def _present_labels(
    now: Annotations, entries: Sequence[HistoryEntry], key: str
) -> dict[str, str | None]:
    """Return the label that each ranked group has in `obs`, or None if the group is gone.

    That is a label which its very cells have, or else its own name while most of them have that.
    """
    stored, column = now["uns"][key]["names"].dtype.names, _groupby(now["uns"][key])
    if column not in now["obs"]:
        return {name: name for name in stored}
    labels = _as_text(now["obs"][column])
    then, first = _when_ranked(now, entries, key, column)
    if then is None or len(then) != len(labels) or len(first) != len(stored):
        used = set(labels.categories[columns.in_use(labels)])
        return {name: name if name in used else None for name in stored}
    pairs = pd.DataFrame({"old": _as_text(then), "new": labels})
    sizes = pairs.groupby(["old", "new"], observed=True, dropna=False).size().reset_index(name="n")
    totals = sizes.groupby("old", observed=True, dropna=False)["n"].transform("sum")
    shared = sizes["old"].duplicated(keep=False) | sizes["new"].duplicated(keep=False)
    own = {old: new for old, new, _ in sizes[~shared].dropna().to_numpy()}
    most = {old: new for old, new, _ in sizes[2 * sizes["n"] > totals].dropna().to_numpy()}
    return {
        name: own.get(old, name if most.get(old) == name else None)
        for name, old in zip(stored, first, strict=True)
    }


def _when_ranked(
    now: Annotations, entries: Sequence[HistoryEntry], key: str, column: str
) -> tuple[Any, Sequence[str | None]]:
    """Return the column as it was, if that is known, and each ranked group's label in it."""
    if now.origin(("uns", key)) == "user":
        return None, ()
    result, made = (now.state.results.get(it) for it in (("uns", key), ("obs", column)))
    runs = {id(it.step): it for it in entries}
    # `rename_categories` renames the fields that the user sees, and keeps their order.
    first = (result.value if result else now.source.uns[key])["names"].dtype.names
    if result and id(result.step) in runs:
        return runs[id(result.step)].columns.get(("obs", column)), first
    # The markers came with the file, and so did their column. A step may have replaced that.
    whole = columns.array_of(now.source.obs.get(column))
    if whole is None and made and (result or id(made.step) not in runs):
        whole = made.value
    labels = now.group_labels.get(key, {})
    then = None if whole is None else now.state.kept.obs.view(whole)
    return then, [labels.get(it, it) for it in first]
