"""A million cells to PCA and neighbors on the GPU, beside rapids-singlecell and PyTorch."""

import argparse

import cupy as cp
import numpy as np
import workloads
from anndata import AnnData
from measuring import driver_peak, median_seconds, rmm_pool, step_times

import gpukit as gk


def measure_gpukit(adata, totals):
    """Return the figures, and the dataset."""
    from_host, ds = median_seconds(lambda _: workloads.to_pca(gk.open(adata)))
    print("gpukit from the host, ms:", step_times(ds))
    del ds
    resident, ds = median_seconds(workloads.to_pca, lambda: gk.open(adata).to_device())
    print("gpukit resident, ms:", step_times(ds))
    del ds
    with driver_peak() as seen:
        ds = workloads.to_pca(gk.open(adata))
    print(f"gpukit's peak as the driver sees it, pool reserve included: {seen.bytes / 1e9:.2f} GB")
    peak = max(record.peak_device_bytes for record in ds.history)
    return (from_host, resident, peak / 1e9, wrong_totals(ds, adata, totals)), ds.release()


def measure_peer(adata, totals):
    """Return the same figures for rapids-singlecell, on an RMM pool, and its PC variances."""
    import rapids_singlecell as rsc

    def on_host():
        return AnnData(adata.X, obs=adata.obs.copy(), var=adata.var.copy())

    def uploaded(data):
        rsc.get.anndata_to_GPU(data)
        cp.cuda.Device().synchronize()
        return data

    def steps(data):
        workloads.to_pca_with(rsc.pp, data)
        cp.cuda.Device().synchronize()
        return data.var, workloads.to_host(data.uns["pca"]["variance"])

    with rmm_pool() as counted:
        from_host, _ = median_seconds(lambda data: steps(uploaded(data)), on_host)
        resident, (var, variance) = median_seconds(steps, lambda: uploaded(on_host()))
    peak = counted.allocation_counts.peak_bytes
    return (
        from_host,
        resident,
        peak / 1e9,
        wrong_totals(AnnData(var=var), adata, totals),
    ), variance


def wrong_totals(result, adata, totals):
    """Count the genes whose total is not the exact one."""
    exact = totals[adata.var_names.get_indexer(result.var.index)]
    return int((result.var["total_counts"].to_numpy(np.float64) != exact).sum())


def measure_neighbors(ds):
    """Time the whole call, and check a sample of cells against a float64 search."""

    def without_graph():
        return ds.rewind() if ds.history[-1].name == "neighbors" else ds

    seconds, _ = median_seconds(lambda it: it.neighbors(n_neighbors=15), without_graph)
    points = cp.asarray(ds.obsm["X_pca"], np.float64)
    sample = np.random.default_rng(0).choice(len(points), 1000, replace=False)
    found = ds.obsp["distances"].indices.reshape(-1, 14)
    exact = 0
    for row in sample.tolist():
        nearest = ((points - points[row]) ** 2).sum(axis=1).argsort()[1:15]
        exact += set(nearest.tolist()) == set(found[row].tolist())
    print(
        f"neighbors: {seconds:.3f} s; {exact} of {len(sample)} sampled cells equal a float64 search"
    )


def measure_torch_search(points):
    """Time float32 matmul and top-k, once after a short warm-up."""
    import torch

    points = torch.as_tensor(points, device="cuda")
    base = -(points**2).sum(dim=1) / 2

    def search(queries):
        found = [torch.addmm(base, part, points.T).topk(15).indices for part in queries.split(4096)]
        torch.cuda.synchronize()
        return found

    warm_up_then_all = iter((points[:8192], points))
    seconds, _ = median_seconds(search, lambda: next(warm_up_then_all), repeats=1)
    print(f"PyTorch matmul and top-k, search alone: {seconds:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=1_000_000)
    parser.add_argument("--alone", action="store_true", help="leave out the peer and PyTorch")
    arguments = parser.parse_args()
    gk.settings.backend, gk.settings.progress = "cuda", False
    adata, totals = workloads.counts_in_memory(arguments.cells, cp)
    workloads.free_device_memory(cp)
    print(f"{adata.shape}, {adata.X.nnz:,} entries")

    figures = {}
    figures["gpukit"], ds = measure_gpukit(adata, totals)
    measure_neighbors(ds)
    workloads.free_device_memory(cp)
    ds.release()
    if not arguments.alone:
        figures["peer"], variance = measure_peer(adata, totals)
        gap = np.abs(variance / ds.uns["pca"]["variance"] - 1).max()
        print(f"PC variances differ from the peer's by at most {gap:.1e}, relative")
        measure_torch_search(ds.obsm["X_pca"])
    print(f"{'':8}{'from host, s':>14}{'resident, s':>14}{'peak GB':>14}{'wrong totals':>14}")
    for name, row in figures.items():
        print(f"{name:8}" + "".join(f"{figure:>14.4g}" for figure in row))


if __name__ == "__main__":
    main()
