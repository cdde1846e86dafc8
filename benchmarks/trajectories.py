"""Diffusion maps, pseudotime, PAGA, Moran's I and t-SNE.

`gpu` times them at a million cells. `cpu` times them beside scanpy, at 100,000. `truth` compares
pseudotime with the true time of a simulated tree, on whichever backend there is. `real` compares
the results with scanpy's and openTSNE's, on the files in the folder that GPUKIT_TEST_DATA names.
"""

import argparse
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import workloads
from anndata import AnnData
from measuring import median_seconds, step_times
from scipy import sparse
from scipy.stats import spearmanr

import gpukit as gk

DIMENSIONS, SAMPLE = 50, 20_000
# Each branch's parent. The first is the trunk.
PARENTS = -1, 0, 0, 1, 1, 2, 2
# scanpy would take many minutes for all genes.
SCANPYS_GENES = 200


def tree(cells, length=30):
    """Return cells along seven straight branches, with noise that falls from 1 to 0.25."""
    rng = np.random.default_rng(0)
    steps = length * np.linalg.qr(rng.normal(size=(DIMENSIONS, len(PARENTS))))[0].T
    starts, depths = np.zeros_like(steps), np.zeros(len(PARENTS))
    for branch, parent in list(enumerate(PARENTS))[1:]:
        starts[branch], depths[branch] = starts[parent] + steps[parent], depths[parent] + 1
    branches, along = rng.integers(len(PARENTS), size=cells), rng.random(cells)
    points = rng.standard_normal((cells, DIMENSIONS), np.float32)
    points *= np.geomspace(1, 0.25, DIMENSIONS, dtype=np.float32)
    points += starts[branches] + along[:, None] * steps[branches]
    obs = workloads.annotations(cells)[0]
    obs["branch"], obs["time"] = pd.Categorical(branches.astype(str)), depths[branches] + along
    empty = sparse.csr_matrix((cells, 100), dtype=np.float32)
    return AnnData(empty, obs=obs, obsm={"X_pca": points})


def seconds_of(run, repeats):
    """Return the median after a warm-up or, with no repeats, the time of one run."""
    return median_seconds(lambda _: run(), repeats=repeats)[0]


def agreement(obs):
    return spearmanr(obs["time"], obs["dpt_pseudotime"]).statistic


def first_cell(adata):
    return int(adata.obs["time"].argmin())


def gpu(cells, repeats):
    import cupy as cp

    gk.settings.backend = "cuda"

    def report(name, ds, run, aim):
        seconds = seconds_of(run, repeats)
        print(f"{name}, {len(ds):,} cells: {seconds:.3f} s (aim at 1M: {aim} s)", flush=True)

    ds = gk.open(tree(cells)).neighbors()
    root = ds.obs_names[first_cell(ds)]
    report("diffmap, tree", ds, ds.diffmap, 1.5)
    report("dpt", ds, lambda: ds.dpt(root=root), 0.3)
    report("dpt from a group", ds, lambda: ds.dpt(root=("branch", "0")), 0.3)
    print(f"  residual {ds.uns['diffmap_residuals'].max():.1e}, time {agreement(ds.obs):.4f}")

    adata = workloads.counts_in_memory(cells, cp)[0]
    workloads.free_device_memory(cp)
    ds = workloads.to_pca(gk.open(adata)).neighbors().leiden()
    report("diffmap, 40 types", ds, ds.diffmap, 1.5)
    print(f"  residual {ds.uns['diffmap_residuals'].max():.1e}")
    report("paga", ds, ds.paga, 0.3)
    report(f"morans_i, {ds.n_vars:,} genes", ds, ds.morans_i, 3)
    report("tsne", ds, ds.tsne, 5)
    first = ds.obsm["X_tsne"].copy()
    print(f"  the same again: {np.array_equal(first, ds.tsne().obsm['X_tsne'])}")


def cpu(cells, repeats):
    import scanpy as sc

    gk.settings.backend = "cpu"

    def compare(name, ours, theirs):
        mine, other = seconds_of(ours, repeats), seconds_of(theirs, repeats)
        print(f"{name}: gpukit {mine:.2f} s, scanpy {other:.2f} s", flush=True)

    small = gk.open(gk.simulate(300, 200)).log1p().pca(10).neighbors().leiden()
    small.diffmap().dpt(root="cell_0").paga().tsne(maxiter=3).morans_i()  # Compiles.
    sc.metrics.morans_i(small.obsp["connectivities"], small.to_anndata().X.T.tocsr())

    ds = gk.open(tree(cells)).neighbors()
    ds.uns["iroot"] = first_cell(ds)
    adata = ds.adata.copy()
    compare("diffmap, tree", ds.diffmap, lambda: sc.tl.diffmap(adata))
    gap = np.abs(ds.uns["diffmap_evals"] - adata.uns["diffmap_evals"]).max()
    print(f"  eigenvalues within {gap:.1e}, residual {ds.uns['diffmap_residuals'].max():.1e}")
    compare("dpt", ds.dpt, lambda: sc.tl.dpt(adata))
    print(f"  against the true time: {agreement(ds.obs):.4f} and {agreement(adata.obs):.4f}")

    ds = workloads.to_pca(gk.open(workloads.counts_in_memory(cells)[0])).neighbors().leiden()
    adata = ds.adata.copy()
    compare("diffmap, 40 types", ds.diffmap, lambda: sc.tl.diffmap(adata))
    ones = [int((it.uns["diffmap_evals"] > 1 - 1e-6).sum()) for it in (ds, adata)]
    print(f"  eigenvalues of 1: {ones[0]} and {ones[1]}")
    compare("paga", ds.paga, lambda: sc.tl.paga(adata))

    genes = ds.var_names[:: ds.n_vars // SCANPYS_GENES][:SCANPYS_GENES]
    graph, values = ds.obsp["connectivities"], ds.to_anndata(genes).X.T.tocsr()
    name = f"morans_i, {len(genes)} genes"
    compare(name, lambda: ds.morans_i(genes), lambda: sc.metrics.morans_i(graph, values))
    print(f"morans_i, {ds.n_vars:,} genes: gpukit {seconds_of(ds.morans_i, 0):.2f} s", flush=True)
    compare("tsne", ds.tsne, lambda: sc.tl.tsne(adata, n_jobs=-1))


def truth(cells, _repeats):
    import scanpy as sc

    adata = tree(cells)
    ds = gk.open(adata).neighbors().diffmap().dpt(root=adata.obs_names[first_cell(adata)])
    print(f"gpukit, {cells:,} cells: Spearman {agreement(ds.obs):.4f} with the true time")
    value, residual = ds.uns["diffmap_evals"][1], ds.uns["diffmap_residuals"].max()
    print(f"  second eigenvalue {value:.6f}, residual {residual:.1e}; ms: {step_times(ds)}")
    # The cells are in no order, so the first are a sample.
    sample = adata[:SAMPLE].copy()
    sc.pp.neighbors(sample, use_rep="X_pca", transformer="sklearn")
    sample.uns["iroot"] = first_cell(sample)
    sc.tl.diffmap(sample)
    sc.tl.dpt(sample)
    print(f"scanpy, {len(sample):,} cells: {agreement(sample.obs):.4f}")
    print(f"  second eigenvalue {sample.uns['diffmap_evals'][1]:.6f}")


def real(_cells, _repeats):
    import scanpy as sc
    from openTSNE import TSNE
    from sklearn.manifold import trustworthiness

    for name, method in ("worm", "gauss"), ("pbmc3k", "umap"):
        ds = gk.open(Path(os.environ["GPUKIT_TEST_DATA"]) / f"{name}.h5ad")
        ds.filter_genes(min_cells=3).normalize_total(target_sum=1e4).log1p()
        ds.highly_variable_genes(n_top_genes=2000).scale(max_value=10).pca()
        ds.neighbors(method=method).leiden()
        ds.uns["iroot"] = int(ds.obs["embryo_time"].argmin()) if name == "worm" else 0
        adata = ds.to_anndata()
        adata.X = adata.X.astype(float)
        for step in "diffmap", "dpt", "paga":
            getattr(sc.tl, step)(adata)
            getattr(ds, step)()
        gaps = {
            "eigenvalues": ds.uns["diffmap_evals"] - adata.uns["diffmap_evals"],
            "pseudotime": ds.obs["dpt_pseudotime"] - adata.obs["dpt_pseudotime"],
            "paga": ds.uns["paga"]["connectivities"] - adata.uns["paga"]["connectivities"],
            "morans_i": ds.morans_i() - sc.metrics.morans_i(adata),
        }
        print(name, *(f"{key} within {abs(gap).max():.1e}" for key, gap in gaps.items()), sep=", ")
        pcs = ds.obsm["X_pca"]
        layouts = ds.tsne().obsm["X_tsne"], np.asarray(TSNE(random_state=0).fit(pcs))
        mine, other = (trustworthiness(pcs, it, n_neighbors=15) for it in layouts)
        print(f"  trustworthiness: gpukit {mine:.4f}, openTSNE {other:.4f}", flush=True)


if __name__ == "__main__":
    parts = {"gpu": gpu, "cpu": cpu, "truth": truth, "real": real}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--cells", type=int, help="by default 100,000 for cpu, and else a million")
    parser.add_argument("--repeats", type=int, help="after a warm-up; by default 3 for gpu, else 0")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    gk.settings.progress = False
    repeats = 3 * (given.part == "gpu") if given.repeats is None else given.repeats
    parts[given.part](given.cells or (100_000 if given.part == "cpu" else 1_000_000), repeats)
