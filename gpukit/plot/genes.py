"""Genes by the names that people know them by."""

import difflib

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpukit.errors import InputError

_SYMBOL_COLUMNS = ("gene_symbols", "gene_symbol", "feature_name", "gene_name", "symbol")
_ENSEMBL_ID = r"ENS[A-Z]*G\d"


def gene_labels(var: pd.DataFrame) -> NDArray[np.object_]:
    """Return the names, or the symbols where the names are Ensembl ids."""
    names = var.index.astype(str)
    columns = {str(name).lower(): name for name in var.columns}
    symbols = next((columns[name] for name in _SYMBOL_COLUMNS if name in columns), None)
    if symbols is None:
        return np.asarray(names, object)
    replaced = names.str.match(_ENSEMBL_ID) & var[symbols].notna().to_numpy()
    return np.where(replaced, np.asarray(var[symbols].astype(str), object), names.to_numpy(object))


def find_gene(var: pd.DataFrame, name: str, columns: pd.Index) -> int:
    """Return the position of a gene that was asked for where one of `columns` would also do."""
    labels = gene_labels(var)
    found = np.flatnonzero((var.index == name) | (labels == name))
    if len(found) == 1:
        return int(found[0])
    if len(found):
        raise InputError(
            f"{len(found)} genes are named {name!r}. Tell them apart by their ids, or call "
            "ds.adata.var_names_make_unique()."
        )
    known = {str(it).lower(): it for it in (*labels, *columns)}
    close = [repr(known[it]) for it in difflib.get_close_matches(name.lower(), known, cutoff=0.75)]
    hint = f" Did you mean {' or '.join(close)}?" if close else ""
    raise InputError(f"{name!r} is neither a column of obs nor one of the kept genes.{hint}")
