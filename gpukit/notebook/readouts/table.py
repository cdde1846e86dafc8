"""A table that reads well in a notebook and in a terminal."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

_CELL = "padding:2px 18px 2px 0;text-align:left;background:none"


@dataclass(frozen=True, repr=False)
class Table:
    """Rows of text under a row of headings."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __repr__(self) -> str:
        rows = [self.headings, *self.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _repr_html_(self) -> str:
        rows = "".join([_row("th", self.headings), *(_row("td", row) for row in self.rows)])
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f'<table style="margin:4px 0;table-layout:auto">{rows}</table></div>'
        )


def _row(tag: str, texts: Sequence[str]) -> str:
    cells = "".join(f'<{tag} style="{_CELL}">{escape(text)}</{tag}>' for text in texts)
    return f'<tr style="background:none">{cells}</tr>'
