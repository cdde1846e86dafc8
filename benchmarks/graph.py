"""Neighbors, Leiden, UMAP and markers on the GPU, at a million cells and more.

Points beyond the million are drawn from a Gaussian fitted to each cluster of its PCs.
The part `first` times a new machine's first run instead.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import threading
import time

import anndata
import cupy as cp
import numpy as np
import workloads
import xxhash
from measuring import median_seconds, step_times
from scipy import sparse

import gpukit as gk


def timed(ds, name, *args, repeats=3, **options):
    """Time a step from the same state each time, and say whether every run gave the same bits."""
    length, digests = len(ds.history), set()

    def fresh():
        if len(ds.history) > length:
            digests.add(digest(ds, name))
            ds.rewind(length)

    seconds, _ = median_seconds(lambda _: getattr(ds, name)(*args, **options), fresh, repeats)
    same = len(digests | {digest(ds, name)}) == 1
    peak = (ds.history[-1].peak_device_bytes - ds.residency.device_bytes) / 1e9
    shown = ", ".join([*map(str, args), *(f"{key}={it}" for key, it in options.items())])
    print(f"{name}({shown}), {ds.shape[0]:,} cells: {seconds:.3f} s, {peak:.2f} GB, same: {same}")


def digest(ds, name):
    if name == "neighbors":
        result = ds.obsp["connectivities"].data
    elif name == "leiden":
        result = ds.obs["leiden"].cat.codes.to_numpy()
    else:
        result = ds.obsm["X_umap"] if name == "umap" else ds.uns[name]["scores"]
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(result).view(np.uint8))


def points_like(ds, cells, dims):
    """Open a dataset whose only content is `obsm["X_pca"]`."""
    fitted, codes = ds.obsm["X_pca"][:, :dims], ds.obs["leiden"].cat.codes.to_numpy()
    labels = cp.asarray(np.random.default_rng(0).choice(codes, cells))
    points, on_device = (
        cp.random.default_rng(0).standard_normal((cells, dims), np.float32),
        cp.asarray(fitted),
    )
    for label in range(codes.max() + 1):
        members, rows = on_device[cp.asarray(codes == label)], cp.flatnonzero(labels == label)
        root = cp.linalg.cholesky(cp.cov(members.T) + 1e-6 * cp.eye(dims)).astype(np.float32)
        points[rows] = points[rows] @ root.T + members.mean(axis=0)
    empty = sparse.csr_matrix((cells, 100), dtype=np.float32)
    with anndata.settings.override(check_uniqueness=False):  # That takes half a minute for 50M.
        opened = gk.open(anndata.AnnData(empty, obs=workloads.annotations(cells)[0]))
    opened.obsm["X_pca"] = points.get()
    del points, on_device, labels
    workloads.free_device_memory(cp)
    return opened


def report_recall(ds):
    """Check the recorded recall against a search that shares no code with gpukit's."""
    points, graph = cp.asarray(ds.obsm["X_pca"]), ds.obsp["distances"]
    norms, found = (points**2).sum(axis=1), 0
    rows = np.random.default_rng(1).choice(len(points), 500, replace=False).tolist()
    for row in rows:
        listed = cp.asarray(graph.indices[graph.indptr[row] : graph.indptr[row + 1]])
        squares = norms - 2 * (points @ points[row])
        within = squares[squares <= squares[listed].max()]
        found += int((squares[listed] <= cp.sort(within)[len(listed)]).sum())
    recorded = ds.uns["neighbors"]["recall"]
    print(f"  recall recorded {recorded:.4f}, checked {found / len(rows) / len(listed):.4f}")


def report_jaccard(ds):
    graph, lists = ds.obsp["connectivities"], ds.obsp["distances"].indices.reshape(ds.shape[0], -1)
    worst = 0.0
    for row in np.random.default_rng(2).choice(len(lists), 200, replace=False):
        stored = slice(*graph.indptr[row : row + 2])
        weights = dict(zip(graph.indices[stored].tolist(), graph.data[stored], strict=True))
        for other in {*lists[row].tolist(), *weights}:
            shared = len(np.intersect1d(lists[row], lists[other]))
            directions = int(other in lists[row]) + int(row in lists[other])
            expected = shared / (2 * lists.shape[1] - shared) * directions / 2
            worst = max(worst, abs(weights.get(other, 0) - expected))
    print(f"  {ds.uns['neighbors']['algorithm']}; 200 rows within {worst:.1e} of a count")


def compare_with_igraph(ds):
    for backend in ("cuda", "cpu"):
        with gk.settings.override(backend=backend):
            started = time.perf_counter()
            modularity = ds.leiden().uns["leiden"]["modularity"]
        seconds = time.perf_counter() - started
        print(f"  200,000 cells on {backend}: Q {modularity:.5f}, {seconds:.2f} s")


def draw(ds, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 9), layout="tight")
    colours = ds.obs["leiden"].cat.codes % 20
    figure.subplots().scatter(*ds.obsm["X_umap"][::4].T, c=colours[::4], s=0.3, lw=0, cmap="tab20")
    figure.savefig(path, dpi=100)


def measure(ds, picture=None):
    """Run everything on a dataset that has PCs."""
    timed(ds, "neighbors")
    timed(ds, "leiden")
    print(
        f"  modularity {ds.uns['leiden']['modularity']:.5f}, {ds.obs['leiden'].nunique()} clusters"
    )
    timed(ds, "umap")
    timed(ds, "rank_genes_groups", "leiden")
    timed(ds, "rank_genes_groups", "leiden", method="wilcoxon", repeats=1)
    if picture:
        draw(ds, picture)
    ds.release()
    for cells, repeats in ((1_300_000, 3), (11_400_000, 1)):
        larger = points_like(ds, cells, 50)
        timed(larger, "neighbors", algorithm="ivf", repeats=repeats)
        report_recall(larger)
    larger = points_like(ds, 2_900_000, 15)
    timed(larger, "neighbors", 40, method="jaccard", repeats=1)
    report_jaccard(larger)
    compare_with_igraph(ds[:200_000].pca(mask_var=ds.var["highly_variable"].to_numpy()).neighbors())


def first_run():
    """Run the standard steps on a few cells, and print each compilation as it ends."""
    from cupy.cuda import compiler

    compile_program, spent = compiler._NVRTCProgram.compile, []

    def watched(program, *args, **options):
        began = time.perf_counter()
        result = compile_program(program, *args, **options)
        spent.append(time.perf_counter() - began)
        name = re.search(r"(?:__global__ void|\nKERNEL)\s+(?:__\w+\(.*?\)\s+)?(\w+)\(", program.src)
        print(f"  {spent[-1]:5.2f} s, {threading.current_thread().name}: {name and name[1]}")
        return result

    compiler._NVRTCProgram.compile = watched
    adata, started = gk.simulate(5000, 3000), time.perf_counter()
    ds = gk.open(adata).run().rank_genes_groups("leiden")
    print(f"{time.perf_counter() - started:.1f} s; ms: {step_times(ds)}")
    print(f"{len(spent)} compilations, {sum(spent):.1f} s; Q {ds.uns['leiden']['modularity']!r}")


def first_runs():
    """Start with no compiled kernels, CuPy's or the driver's, and then again with them."""
    with tempfile.TemporaryDirectory() as folder:
        caches = {name: f"{folder}/{name}" for name in ("CUPY_CACHE_DIR", "CUDA_CACHE_PATH")}
        for label in ("Empty kernel cache", "Next process"):
            print(label, flush=True)
            subprocess.run([sys.executable, __file__, "once"], env=os.environ | caches, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", default="speed", choices=["speed", "first", "once"])
    parser.add_argument("--picture", help="where to save the UMAP of the million cells")
    arguments = parser.parse_args()
    gk.settings.backend, gk.settings.progress = "cuda", False
    if arguments.part != "speed":
        {"first": first_runs, "once": first_run}[arguments.part]()
        return
    adata, _ = workloads.counts_in_memory(1_000_000, cp)
    workloads.free_device_memory(cp)
    measure(workloads.to_pca(gk.open(adata)), arguments.picture)


if __name__ == "__main__":
    main()
