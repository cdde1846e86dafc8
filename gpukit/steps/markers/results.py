"""Reading markers back from `uns`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = "names", "scores", "logfoldchanges", "pvals", "pvals_adj"
_FRACTIONS = {"pts": "pct_nz_group", "pts_rest": "pct_nz_reference"}


def require_ranking(entry: Any, key: str) -> Mapping[str, Any]:
    """Return `uns[key]`, given as `entry`, if it holds markers."""
    if not is_ranking(entry):
        raise InputError(f"There are no markers in uns[{key!r}]. Run rank_genes_groups() first.")
    ranking: Mapping[str, Any] = entry
    return ranking


def with_missing_names(entry: Any) -> Any:
    """Return an entry of a file's `uns` with NaN for filtered markers, which are written as ""."""
    if not is_ranking(entry):
        return entry
    groups = entry["names"].dtype.names
    names = [entry["names"][group].astype(object) for group in groups]
    if not any((it == "").any() for it in names):
        return entry
    columns = [np.where(it == "", np.nan, it) for it in names]
    return {**entry, "names": np.rec.fromarrays(columns, dtype=[(it, "O") for it in groups])}


def marker_table(ranking: Mapping[str, Any], groups: Mapping[str, str]) -> pd.DataFrame:
    """Return a row for each ranked gene of some groups, each given by its label and its field."""
    import pandas as pd

    tables = []
    for name in groups.values():
        table = pd.DataFrame({it: ranking[it][name] for it in _COLUMNS if it in ranking})
        for field, column in _FRACTIONS.items():
            if field in ranking:
                fractions = ranking[field][name]
                # A name that genes share does not say whose fraction it is.
                fractions = fractions[~fractions.index.duplicated(keep=False)]
                table = table[table["names"].notna()]
                table = table.assign(**{column: fractions.reindex(table["names"]).to_numpy()})
        tables.append(table)
    joined = pd.concat(tables, ignore_index=True)
    if len(groups) > 1:
        codes = np.repeat(np.arange(len(groups)), list(map(len, tables)))
        joined.insert(0, "group", pd.Categorical.from_codes(codes, list(groups)))
    return joined


def is_ranking(entry: Any) -> bool:
    """Say whether an entry of `uns` holds markers."""
    if not (isinstance(entry, Mapping) and isinstance(entry.get("params"), Mapping)):
        return False
    return isinstance(names := entry.get("names"), np.ndarray) and bool(names.dtype.names)
