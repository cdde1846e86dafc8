"""The methods of `Dataset` from neighbors on, with scanpy's arguments."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from gpukit.dataset.preprocessing import StepMethods
from gpukit.dataset.ranked_groups import require_same_groups
from gpukit.steps import checks
from gpukit.steps.dendrogram import Dendrogram
from gpukit.steps.leiden import Leiden
from gpukit.steps.markers import FilterRankGenesGroups, RankGenesGroups
from gpukit.steps.markers.results import require_ranking
from gpukit.steps.naming import Annotate, AnnotateRegion
from gpukit.steps.neighbors import Neighbors
from gpukit.steps.transfer import TransferLabels
from gpukit.steps.umap import Umap

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from numpy.typing import ArrayLike

    from gpukit.dataset.dataset import Dataset


class GraphAnalysis(StepMethods):
    """Each works in place and returns the dataset."""

    def neighbors(
        self,
        n_neighbors: int = 15,
        n_pcs: int | None = None,
        *,
        use_rep: str | None = None,
        method: str = "umap",
        metric: str | None = "euclidean",
        algorithm: str = "auto",
        min_recall: float = 0.98,
        random_state: int = 0,
        key_added: str | None = None,
        check: bool = True,
        **other: Any,
    ) -> Dataset:
        """Build the graph of each cell's nearest neighbors, for `leiden` and `umap`.

        Writes `obsp["distances"]`, `obsp["connectivities"]` and `uns["neighbors"]`, which has the
        `algorithm` that ran, its measured `recall`, and `worst_recall`, that of the worst 1%.

        Parameters
        ----------
        n_neighbors
            The size of a neighborhood. As in scanpy, the cell itself counts as one.
        n_pcs
            Use only the first so many PCs.
        use_rep
            The key of `obsm` to search, such as "X_pca_harmony", or "X" for the genes. By default
            the PCs.
        method
            How distances become connectivities: "umap", "gauss" or "jaccard".
        metric
            "euclidean" or "cosine".
        algorithm
            "exact", "ivf" (approximate), or "auto", which is exact unless the data is large.
        min_recall
            The fraction of the true neighbors that the approximate search must find.
        random_state
            The seed.
        key_added
            Write `obsp["{key}_distances"]`, `obsp["{key}_connectivities"]` and `uns[key]` instead.
        check
            Whether a `use_rep` other than the PCs is audited first, as in `Vectors.neighbors`.

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200)).normalize_total().log1p().pca(5)
        >>> ds.neighbors(n_neighbors=10).obsp["distances"][0].nnz
        9
        """
        return self._call(
            Neighbors,
            locals(),
            knn=(True,),
            transformer=(None, "sklearn"),
            metric_kwds=({},),
            distances=(None,),
        )

    def leiden(
        self,
        resolution: float = 1,
        *,
        restrict_to: tuple[str, Sequence[str]] | None = None,
        random_state: int = 0,
        key_added: str | None = None,
        use_weights: bool = True,
        n_iterations: int = 2,
        neighbors_key: str | None = None,
        obsp: str | None = None,
        **other: Any,
    ) -> Dataset:
        """Cluster the cells on the neighbor graph.

        Writes `obs[key_added]`, where "0" is the largest cluster, and `uns[key_added]`.

        Parameters
        ----------
        resolution
            A higher one gives more clusters.
        restrict_to
            A column and some of its clusters, to be split. `("leiden", ["3"])` splits cluster 3
            into "3,0", "3,1" and so on. The other cells keep their labels.
        random_state
            The seed.
        key_added
            The column for the clusters: by default "leiden", or "leiden_R" with `restrict_to`.
            Naming the restricted column replaces it.
        use_weights
            Whether the graph's edges count by their weights, or all alike.
        n_iterations
            How often the algorithm runs over its own result; -1 goes on until nothing improves.
        neighbors_key, obsp
            Another graph: the `key_added` that `neighbors` was given, or a key of `obsp`.

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200)).normalize_total().log1p().pca(5).neighbors()
        >>> ds.leiden(resolution=0.5).obs["leiden"].value_counts().idxmax()
        '0'
        >>> "0,0" in set(ds.leiden(restrict_to=("leiden", ["0"])).obs["leiden_R"])
        True
        """
        return self._call(
            Leiden,
            locals(),
            flavor=("igraph", None),
            directed=(False, None),
            objective_function=("modularity",),
            adjacency=(None,),
            partition_type=(None,),
            n_jobs=(None,),
        )

    def umap(
        self,
        *,
        min_dist: float = 0.5,
        spread: float = 1.0,
        n_components: int = 2,
        maxiter: int | None = None,
        alpha: float = 1.0,
        gamma: float = 1.0,
        negative_sample_rate: int = 5,
        init_pos: Any = "spectral",
        random_state: int = 0,
        a: float | None = None,
        b: float | None = None,
        key_added: str | None = None,
        neighbors_key: str | None = "neighbors",
        **other: Any,
    ) -> Dataset:
        """Lay out the neighbor graph with UMAP.

        Writes `obsm["X_umap"]` and `uns["umap"]`.

        Parameters
        ----------
        min_dist, spread
            How closely similar cells may lie, and the scale of the whole embedding. A lower
            `min_dist` gives tighter clusters.
        n_components
            The number of dimensions.
        maxiter
            The number of epochs: by default 500 up to 10,000 cells, and 200 for more.
        alpha
            The learning rate at the start.
        gamma, negative_sample_rate
            How hard random cells push a cell away, and how many do for each neighbor that pulls it.
        init_pos
            Where cells start: "spectral", "random", a key of `obsm`, an array, or "paga" for the
            layout of their groups from `paga`.
        random_state
            The seed.
        a, b
            The shape of UMAP's curve. By default they follow from `min_dist` and `spread`.
        key_added
            One key for both results, in place of the usual ones.
        neighbors_key
            For another graph, the `key_added` that `neighbors` was given.

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200)).normalize_total().log1p().pca(5).neighbors()
        >>> ds.umap(min_dist=0.3).obsm["X_umap"].shape
        (100, 2)
        """
        if isinstance(init_pos, str) and init_pos == "auto":
            init_pos = "spectral"
        return self._call(
            Umap, locals(), method=("umap",), rep=(None,), compatibility_layout=(True,)
        )

    def annotate(
        self,
        names: Mapping[str, str] | Mapping[int, str],
        *,
        groupby: str = "leiden",
        key_added: str = "cell_type",
        **other: Any,
    ) -> Dataset:
        """Name clusters. The names stay when the clusters, the embedding or the cells change.

        Each call adds to `obs[key_added]`, where a cluster without a name keeps its number, and a
        named region its name. If naming other clusters replaces earlier names, a warning says so,
        and they are kept in `obs["{key_added}_previous"]`. `obs["{key_added}_named_by"]` says
        which cluster or region each name came from.

        Parameters
        ----------
        names
            A dict from clusters to names. Several clusters may get the same name.
        groupby
            The column of `obs` that holds the clusters.
        key_added
            The column of `obs` for the names. They take the colours of their clusters.

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200))
        >>> ds = ds.annotate({"sample_1": "control"}, groupby="sample", key_added="arm")
        >>> ds.obs["arm"].cat.categories.tolist()
        ['control', 'sample_2', 'sample_3']
        """
        return self._call(Annotate, locals())

    def annotate_region(
        self,
        polygon: ArrayLike,
        name: str,
        *,
        basis: str = "umap",
        key_added: str = "cell_type",
        **other: Any,
    ) -> Dataset:
        """Name all cells inside a polygon on an embedding. The others keep what they have.

        Parameters
        ----------
        polygon
            The corners, as pairs of x and y. The last is joined to the first.
        name
            What to call the cells.
        basis
            The first two columns of `obsm["X_{basis}"]` or `obsm[basis]` are x and y.
        key_added
            The column of `obs` for the names, as in `annotate`.

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200)).normalize_total().log1p().pca(5)
        >>> right = [(0, -99), (99, -99), (99, 99), (0, 99)]
        >>> ds = ds.annotate_region(right, "high", basis="pca", key_added="side")
        >>> bool(((ds.obs["side"] == "high") == (ds.obsm["X_pca"][:, 0] >= 0)).all())
        True
        """
        return self._call(AnnotateRegion, locals())

    def transfer_labels(
        self,
        reference: Any,
        key: str,
        *,
        use_rep: str,
        n_neighbors: int = 15,
        metric: str = "euclidean",
        algorithm: str = "auto",
        key_added: str | None = None,
        **other: Any,
    ) -> Dataset:
        """Label each cell by a vote of its nearest cells in a reference.

        Writes the labels to `obs[key_added]`, and their fraction of the votes to
        `obs["{key_added}_confidence"]`. `uns[key_added]` has the `algorithm` that ran, and its
        measured `recall`.

        Parameters
        ----------
        reference
            A dataset or an AnnData whose cells have labels.
        key
            The column of `reference.obs` that holds them.
        use_rep
            The key of `obsm` to compare cells in. It must be the same space in both, such as one
            model's embedding. PCs that were computed apart are not.
        n_neighbors
            How many reference cells vote.
        metric
            "euclidean" or "cosine".
        algorithm
            "exact", "ivf" (approximate), or "auto", which is exact unless the data is large.
        key_added
            The column for the labels; by default "predicted_{key}".

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200)).normalize_total().log1p().pca(5)
        >>> atlas, new = ds[:70], ds[70:]
        >>> new = new.transfer_labels(atlas, "cell_type", use_rep="X_pca", n_neighbors=5)
        >>> new.obs.filter(like="predicted").columns.tolist()
        ['predicted_cell_type', 'predicted_cell_type_confidence']
        """
        return self._call(TransferLabels, locals())

    def rank_genes_groups(
        self,
        groupby: str,
        *,
        mask_var: Any = None,
        groups: Any = "all",
        reference: str = "rest",
        n_genes: int | None = None,
        rankby_abs: bool = False,
        pts: bool = False,
        key_added: str | None = None,
        method: str | None = "t-test",
        corr_method: str = "benjamini-hochberg",
        tie_correct: bool = False,
        **other: Any,
    ) -> Dataset:
        """Find the marker genes of each group of cells, on the logged values.

        Writes `names`, `scores`, `logfoldchanges`, `pvals` and `pvals_adj` to `uns[key_added]`, as
        scanpy does. `rank_genes_groups_df` gives them as a table.

        Parameters
        ----------
        groupby
            The column of `obs` that holds the groups.
        mask_var
            The genes to test: a boolean column of `var`, or a mask. By default all.
        groups
            A list of the groups to test, or "all".
        reference
            The group to compare with, or "rest" for all other cells.
        n_genes
            How many genes to keep for each group. By default all.
        rankby_abs
            Whether to rank by the size of the score, whichever its sign.
        pts
            Whether to add `pts` and `pts_rest`, the fractions of cells that have each gene.
        key_added
            Where in `uns` to write; by default "rank_genes_groups".
        method
            "t-test", "t-test_overestim_var" or "wilcoxon".
        corr_method
            How p-values are adjusted: "benjamini-hochberg" or "bonferroni".
        tie_correct
            Whether the Wilcoxon test corrects for ties.

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200)).normalize_total().log1p()
        >>> ds = ds.rank_genes_groups("sample", method="wilcoxon", n_genes=5)
        >>> ds.rank_genes_groups_df("sample_1").columns.tolist()
        ['names', 'scores', 'logfoldchanges', 'pvals', 'pvals_adj']
        """
        return self._call(
            RankGenesGroups,
            locals(),
            use_raw=(False, None),
            layer=(None,),
            mean_in_log_space=(True,),
        )

    def filter_rank_genes_groups(
        self,
        *,
        key: str | None = "rank_genes_groups",
        groupby: str | None = None,
        key_added: str = "rank_genes_groups_filtered",
        min_in_group_fraction: float = 0.25,
        min_fold_change: float = 1,
        max_out_group_fraction: float = 0.5,
        compare_abs: bool = False,
        **other: Any,
    ) -> Dataset:
        """Copy the markers to `uns[key_added]`, with NaN for the names of those that fail a test.

        Parameters
        ----------
        key
            Where in `uns` the markers are; by default "rank_genes_groups".
        groupby
            The column of `obs` that holds the groups; by default the one that was ranked.
        key_added
            Where in `uns` to write.
        min_in_group_fraction
            A marker is detected in more than this fraction of its group's cells.
        min_fold_change
            Its log2 fold change against all other cells is above this.
        max_out_group_fraction
            It is detected in less than this fraction of the other cells.
        compare_abs
            Whether a fold change counts in either direction.

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200)).normalize_total().log1p()
        >>> ds = ds.rank_genes_groups("sample").filter_rank_genes_groups(min_fold_change=2)
        >>> len(ds.rank_genes_groups_df(None, key="rank_genes_groups_filtered").dropna()) < 20
        True
        """
        key = checks.text("key", key, optional=True) or "rank_genes_groups"
        dataset = cast("Dataset", self)
        ranked_by = require_ranking(dataset.uns.get(key), key)["params"]["groupby"]
        if groupby in (None, ranked_by):
            groupby = ranked_by  # The footprint depends on its groups.
            require_same_groups(dataset._live.read(), dataset._entries, key)
        return self._call(FilterRankGenesGroups, locals(), use_raw=(False, None))

    def dendrogram(
        self,
        groupby: str | Sequence[str],
        *,
        n_pcs: int | None = None,
        use_rep: str | None = None,
        var_names: Sequence[str] | None = None,
        cor_method: str = "pearson",
        linkage_method: str = "complete",
        optimal_ordering: bool = False,
        key_added: str | None = None,
        **other: Any,
    ) -> Dataset:
        """Arrange groups of cells in a tree, by the correlation of their mean PCs.

        Parameters
        ----------
        groupby
            A column of `obs`, or several whose labels are joined by "_".
        n_pcs, use_rep
            The coordinates to average, as in `neighbors`.
        var_names
            Genes whose logged values are averaged instead.
        cor_method
            "pearson", "kendall" or "spearman".
        linkage_method, optimal_ordering
            As in `scipy.cluster.hierarchy.linkage`.
        key_added
            Where in `uns` to write; by default "dendrogram_{groupby}".

        Examples
        --------
        >>> import gpukit as gk
        >>> ds = gk.open(gk.simulate(100, 200)).normalize_total().log1p().pca(5)
        >>> sorted(ds.dendrogram("sample").uns["dendrogram_sample"]["categories_ordered"])
        ['sample_1', 'sample_2', 'sample_3']
        """
        return self._call(Dendrogram, locals(), use_raw=(False, None))
