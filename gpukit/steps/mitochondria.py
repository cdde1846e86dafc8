"""Finding the mitochondrial genes by their names."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.steps.genes import symbol_columns

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gpukit.steps.base import Tables

# "MT-CO1", "mt-Co1" and the fly's "mt:CoI", also after a genome, as in "GRCh38_MT-CO1". Seurat
# turns underscores into dashes, and R turns dashes into dots. Those forms, and any longer prefix,
# count only before the name of a mitochondrial gene.
_GENE = r"(?:nd\d|cox?[\di]|atp(?:ase)?\d|cyt?-?b|rnr\d|[ls]rrna|trna|t[a-z]\d?(?![a-z0-9]))"
_MITOCHONDRIAL = rf"(?:[a-z0-9]+_+)?mt[-:]|(?:.*[^a-z0-9])?mt[-:._]{_GENE}"


def find_mitochondrial(tables: Tables, n_vars: int) -> NDArray[np.bool_]:
    """Mark them over the whole axis: by the index or, failing that, by a column of symbols."""
    for name in ("index", *symbol_columns(tables["var"])):
        if (marks := _matches(tables.whole_column("var", name))).any():
            return marks
    return np.zeros(n_vars, bool)


def _matches(names: Any) -> NDArray[np.bool_]:
    import pandas as pd

    text = pd.Series(names).astype(str)
    # The pattern is slow, and few names need it.
    marks = np.array(text.str.lower().str.contains("mt", regex=False, na=False), bool)
    marks[marks] = text[marks].str.match(_MITOCHONDRIAL, case=False)
    return marks
