"""`Plan`, and how it reads."""

from __future__ import annotations

from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

from gpukit.units import format_bytes

if TYPE_CHECKING:
    import pandas as pd

    from gpukit.engine.budget import Budget

_CELL = "padding:2px 12px 2px 0;text-align:left;background:none;white-space:nowrap"


@dataclass(frozen=True, repr=False, eq=False)
class Plan:
    """What a workflow will take, and where its counts will be.

    Attributes
    ----------
    table
        A row a step, with its peak `device_bytes` and `host_bytes`.
    chunk_size
        The cells of a block.
    residency
        Where the counts stay between passes: "device", "host", "disk" or "partial".
    fits
        Whether every step can run within the budgets.
    """

    table: pd.DataFrame
    chunk_size: int
    residency: str
    fits: bool
    _budget: Budget
    #: The verdict first, then what will happen and what was assumed.
    _sentences: tuple[str, ...]

    @property
    def peak_device_bytes(self) -> int:
        """The most GPU memory that any step takes."""
        return int(self.table["device_bytes"].max())

    @property
    def peak_host_bytes(self) -> int:
        """The most host memory that any step takes."""
        return int(self.table["host_bytes"].max())

    def _columns(self) -> list[tuple[str, list[int], int]]:
        """Return the heading, peaks and budget of each kind of memory in use."""
        kinds = (
            ("GPU", "device_bytes", self._budget.device),
            ("host", "host_bytes", self._budget.host),
        )
        return [
            (title, self.table[name].tolist(), budget) for title, name, budget in kinds if budget
        ]

    def __repr__(self) -> str:
        columns = self._columns()
        rows = [("step", *(title for title, _, _ in columns))]
        rows += zip(self.table.index, *(map(format_bytes, it) for _, it, _ in columns), strict=True)
        rows.append(("(budget)", *(format_bytes(budget) for _, _, budget in columns)))
        lines = [f"  {name:<22}" + "".join(f"{it:>10}" for it in sizes) for name, *sizes in rows]
        return "\n".join([*self._sentences, "", *lines])

    def _repr_html_(self) -> str:
        columns = self._columns()
        heads = ["step", *(f"{title} (of {format_bytes(budget)})" for title, _, budget in columns)]
        rows = ["".join(f'<th style="{_CELL}">{head}</th>' for head in heads)]
        for at, name in enumerate(self.table.index):
            cells = [escape(name), *(_bar(peaks[at], budget) for _, peaks, budget in columns)]
            rows.append("".join(f'<td style="{_CELL}">{cell}</td>' for cell in cells))
        verdict, *rest = map(escape, self._sentences)
        table = "".join(f'<tr style="background:none">{row}</tr>' for row in rows)
        return (
            f'<div class="gpukit-plan"><strong>{verdict}</strong><br>{"<br>".join(rest)}'
            f'<table style="margin:6px 0;table-layout:auto">{table}</table></div>'
        )


def _bar(size: int, budget: int) -> str:
    colour, share = "#d6453d" if size > budget else "#3b7dd8", min(size / budget, 1)
    return (
        '<span style="display:inline-block;width:120px;height:9px;margin-right:8px;'
        f'background:linear-gradient(to right,{colour} {share:.1%},#8883 0)"></span>'
        f"{format_bytes(size)}"
    )
