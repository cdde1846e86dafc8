"""`uns["gpukit"]`: the history and the state as plain data, as docs/writing.md lays it out.

Every later release must read what this writes. Add keys freely; a change that an older reader
would misread needs a higher `FORMAT_VERSION`, and the code that reads the lower ones stays.
"""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.dataset.history import Record
from gpukit.io.writing.digests import value_digest

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from gpukit.dataset.annotations import Annotations

KEY = "gpukit"
FORMAT_VERSION = 1
_MOST_LISTED = 100
_HISTORY: dict[str, type] = {
    "name": object,
    "params": object,
    "seconds": float,
    "backend": object,
    "chunk_size": int,
    "peak_device_bytes": int,
    "peak_host_bytes": int,
}


def describe_history(history: Sequence[Record]) -> dict[str, Any]:
    """Return what every written file holds."""
    import pandas as pd

    rows = [{**vars(it), "params": json.dumps(it.params, default=_plain)} for it in history]
    table = pd.DataFrame(rows, pd.Index(map(str, range(len(rows))), object), list(_HISTORY))
    return {
        "format_version": FORMAT_VERSION,
        "history": table.astype(_HISTORY),
    }


def read_history(about: Mapping[str, Any]) -> tuple[Record, ...]:
    """Return the records."""
    records = []
    for row in about["history"][list(_HISTORY)].to_dict("records"):
        params = json.loads(row.pop("params")).items()
        plain = {name: _as_argument(it) for name, it in params}
        row |= {"name": str(row["name"]), "backend": str(row["backend"])}
        records.append(Record(params=plain, **row))
    return tuple(records)


def describe_state(now: Annotations, place: str, digests: Mapping[str, str]) -> dict[str, Any]:
    """Return what it takes to resume, over the kept cells and genes."""
    state, genes = now.state, now.state.kept.var
    described: dict[str, Any] = {
        "matrix": place,
        "shape": np.array([len(state.kept.obs), len(genes)]),
        "matrix_digest": digests[place],
        "x_digest": digests["X"],
        "results": json.dumps(_results(now)),
    }
    if state.factors is not None:
        described["factors"] = state.kept.obs.take(state.factors)
    if state.log_base is not None:
        described["log_base"] = float(state.log_base)
    if scaling := state.scaling:
        described["scaling"] = {
            "mean": genes.take(scaling.mean),
            "std": genes.take(scaling.std),
            "zero_center": scaling.zero_center,
            **({} if scaling.max_value is None else {"max_value": scaling.max_value}),
        }
    return described


def _results(now: Annotations) -> list[dict[str, Any]]:
    """List what steps made and the user has left as it was. One run's entries share a number."""
    runs: dict[int, int] = {}
    return [
        {
            "key": key,
            "step": made.step.name,
            "run": runs.setdefault(id(made.step), len(runs)),
            "built_on": sorted(made.built_on, key=str),
            "digest": value_digest(now[key[0]][key[1]]),
        }
        for key, made in now.state.made.items()
        if key[1] in now[key[0]] and now.origin(key) == "step"
    ]


def _as_argument(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(value)
    return ... if value == "..." else value


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        small = value.size <= _MOST_LISTED
        return value.tolist() if small else f"<{value.dtype} array of shape {value.shape}>"
    return "..." if value is ... else str(value)
