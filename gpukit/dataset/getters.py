"""The methods of `Dataset` that return values and change nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from gpukit.backends.selection import backend_name, describe_backend
from gpukit.dataset import chunks, expression
from gpukit.dataset.ranked_groups import choose_groups
from gpukit.dataset.spellings import respell
from gpukit.errors import DeviceError, InputError
from gpukit.steps import checks
from gpukit.steps.markers.results import marker_table, require_ranking

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    import pandas as pd

    from gpukit.dataset.dataset import Dataset

# AnnData's.
_CHUNK_SIZE = 6000


class Getters:
    """Values are normalised and logged as far as was asked, and never scaled."""

    def obs_df(
        self,
        keys: str | Iterable[str] = (),
        obsm_keys: Iterable[tuple[str, int | str]] = (),
        *,
        layer: str | None = None,
        gene_symbols: str | None = None,
        **other: Any,
    ) -> pd.DataFrame:
        """Return a table with a row for each cell, as `sc.get.obs_df` does.

        Parameters
        ----------
        keys
            Columns of `obs`, and genes by name or symbol.
        obsm_keys
            Pairs of a key of `obsm` and one of its columns, such as `("X_umap", 0)`.
        layer
            "counts" for the counts. By default the values, normalised and logged if they were.
        gene_symbols
            A column of `var` to look the genes up in.

        Examples
        --------
        >>> import gpukit as gk
        >>> gk.open(gk.simulate(100, 200)).obs_df(["sample", "MT-CO1"]).shape
        (100, 2)
        """
        given = respell(self.obs_df, locals())
        keys, layer = given["keys"], given["layer"]
        checks.refuse_others("obs_df", given["other"], use_raw=(False, None))
        names = [checks.text("keys", it) for it in checks.several(keys)]
        dataset, pairs = cast("Dataset", self), checks.several(obsm_keys)
        with dataset._exclusive(changing=False):
            return expression.cell_table(dataset, names, pairs, layer, gene_symbols)

    def rank_genes_groups_df(
        self,
        group: str | Iterable[str] | None,
        *,
        key: str = "rank_genes_groups",
        pval_cutoff: float | None = None,
        log2fc_min: float | None = None,
        log2fc_max: float | None = None,
        gene_symbols: str | None = None,
    ) -> pd.DataFrame:
        """Return markers as a table, as `sc.get.rank_genes_groups_df` does.

        Parameters
        ----------
        group
            One group, several, or None for all. With several, the table has a column `group`.
            Groups that you renamed in `obs` go by their new names.
        key
            Where in `uns` the markers are.
        pval_cutoff
            Keeps the genes whose adjusted p-value is below it.
        log2fc_min, log2fc_max
            Keep the genes whose log fold change is between them.
        gene_symbols
            A column of `var` to add to the table.

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200)).normalize_total().log1p()
        >>> list(ds.rank_genes_groups("sample").rank_genes_groups_df("sample_1"))
        ['names', 'scores', 'logfoldchanges', 'pvals', 'pvals_adj']
        """
        dataset, key = cast("Dataset", self), checks.text("key", key)
        ranking = require_ranking(dataset.uns.get(key), key)
        groups = choose_groups(dataset._live.read(), dataset._entries, key, group)
        table = marker_table(ranking, groups)
        for name, bound, column, comparison in (
            ("pval_cutoff", pval_cutoff, "pvals_adj", "lt"),
            ("log2fc_min", log2fc_min, "logfoldchanges", "gt"),
            ("log2fc_max", log2fc_max, "logfoldchanges", "lt"),
        ):
            if bound is not None:
                if column not in table:
                    raise InputError(f"{name} cannot be used: uns[{key!r}] has no {column}.")
                table = table[getattr(table[column], comparison)(checks.number(name, bound))]
        if gene_symbols is not None:
            symbols = expression.symbol_column(dataset.var, gene_symbols)
            symbols = symbols[~symbols.index.duplicated(keep=False)]
            place = len(table.columns) - sum(it.startswith("pct_nz") for it in table)
            table.insert(place, gene_symbols, symbols.reindex(table["names"]).array)
        return table.reset_index(drop=True)

    def chunked_X(
        self,
        chunk_size: int | None = None,
        *,
        genes: Any = None,
        layer: str | None = None,
        device: bool = False,
    ) -> Iterator[tuple[Any, int, int]]:
        """Yield `(matrix, start, end)`: the rows `start:end` of the dataset, as SciPy CSR.

        The loop may use the dataset, or stop at any time. If it changes the cells, the genes or
        the values, the next chunk is a `GpukitError`.

        Parameters
        ----------
        chunk_size
            The rows of each chunk but the last; by default 6,000.
        genes
            A mask, names, symbols or positions. By default all that are kept.
        layer
            "counts" for the counts. By default the values, normalised and logged if they were.
        device
            Whether to give CuPy's CSR, on the GPU.

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200))
        >>> [(matrix.shape, start, end) for matrix, start, end in ds.chunked_X(60)]
        [((60, 200), 0, 60), ((40, 200), 60, 100)]
        """
        size = checks.whole("chunk_size", chunk_size, 1, optional=True) or _CHUNK_SIZE
        if checks.flag("device", device) and backend_name() != "cuda":
            raise DeviceError(
                f"device=True needs a GPU, but the backend is {describe_backend()}. "
                "Leave it out for SciPy matrices."
            )
        dataset = cast("Dataset", self)
        return chunks.chunked(dataset, min(size, len(dataset)), genes, layer, device=bool(device))
