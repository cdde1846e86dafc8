"""Launch every kernel on small, awkward sizes, for compute-sanitizer to watch.

compute-sanitizer --tool memcheck --error-exitcode 1 python scripts/exercise_kernels.py
"""

import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
from anndata import AnnData
from scipy import sparse

import gpukit as gk
from gpukit.backends.cuda.backend import cuda_backend


def count_kernels():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(0.5, 1, 9001), (151, 9001)).astype(np.float64)
    counts[7] = 0
    for values in (counts, counts / 2, counts / 3):  # Packed, float32 and float64 blocks.
        ds = gk.open(AnnData(sparse.csr_matrix(values)))
        ds.obs["group"], ds.var["mt"] = ["a", "b"] * 75 + ["a"], np.arange(9001) < 9
        ds.calculate_qc_metrics(percent_top=[20]).filter_cells(min_genes=1).normalize_total()
        ds.log1p().highly_variable_genes(n_top_genes=61).scale(max_value=10).pca(5)
        ds.neighbors().morans_i()
        ds.rank_genes_groups("group", method="wilcoxon", tie_correct=True)
        ds.scrublet("group", sim_doublet_ratio=30).aggregate("group", ["var", "count_nonzero"])
        ds.regress_out("group").pca(3).regress_out(["total_counts", "pct_counts_mt", "n_genes"])
        ds.pca(3).highly_variable_genes(flavor="pearson_residuals", batch_key="group")


def packing_kernels():
    rng, gpu = np.random.default_rng(0), cuda_backend(0)
    counts = rng.poisson(rng.gamma(0.5, 1, 901), (151, 901)).astype(np.float64)
    with tempfile.TemporaryDirectory() as folder:
        for number, values in enumerate((counts / 3, counts / 2, counts * 70_001, counts)):
            path = Path(folder, f"{number}.gpukit")
            gk.open(AnnData(sparse.csr_matrix(values))).filter_genes(min_cells=9).write(path)
            ds = gk.open(path).calculate_qc_metrics()
        with gpu.session(10**9):
            ds._store.device.bit_pack(ds.residency.device_bytes // 2)
        ds.calculate_qc_metrics()
        # Without its folder's checksums, as BPCells writes it.
        for name in 8 * ("index_data", "index_idx", "index_starts", "val_data", "val_idx"):
            sound = (file := path / "counts" / name).read_bytes()
            data = np.frombuffer(sound, np.uint8).copy()
            data[rng.integers(8, len(data), size=3)] = rng.integers(256, size=3)
            file.write_bytes(data)
            with suppress(gk.InputError):
                gk.open(path / "counts").calculate_qc_metrics()
            file.write_bytes(sound)


def graph_kernels():
    ds = gk.open(AnnData(sparse.csr_matrix((2101, 2), dtype=np.float32)))
    for dims, k, method, algorithm in (
        (2, 15, "gauss", "exact"),
        (200, 60, "jaccard", "exact"),
        (50, 15, "umap", "ivf"),
    ):
        ds.obsm["points"] = np.random.default_rng(0).normal(size=(2101, dims))
        ds.neighbors(k, use_rep="points", method=method, algorithm=algorithm)
    ds.obs["sample"], ds.obs["lane"] = np.arange(2101) % 3, np.arange(2101) % 2
    for key, nclust in (("sample", 70), (["sample", "lane"], 300)):
        ds.harmony_integrate(key, basis="points", nclust=nclust, max_iter_harmony=1)
    ds.leiden(n_iterations=1).umap(maxiter=5)
    ds.diffmap().dpt(root="0").tsne(use_rep="points", maxiter=5)
    cuda_backend(0).portable = True
    ds.neighbors(use_rep="points")


def index_kernels():
    rows = np.random.default_rng(0).normal(size=(2101, 133)).astype(np.float32)
    for kind, metric in (("ivfpq", "euclidean"), ("ivfflat", "inner_product")):
        index = gk.open_vectors(rows).build_index(kind, metric=metric, min_recall=0.2, check=False)
        index.search(rows[:7], 3, probes=1000)


if __name__ == "__main__":
    warnings.simplefilter("ignore", gk.GpukitWarning)
    # A pool would hide an access just past an array.
    with gk.settings.override(backend="cuda", allocator="plain", chunk_size=97, progress=False):
        count_kernels()
        packing_kernels()
        graph_kernels()
        index_kernels()
    print("Every kernel ran.")
