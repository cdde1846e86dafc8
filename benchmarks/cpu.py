"""On the CPU: an h5ad file to PCA beside scanpy, and plans against measured memory."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import workloads


def with_gpukit(path):
    import gpukit as gk

    gk.settings.backend, gk.settings.progress = "cpu", False
    return workloads.to_pca(gk.open(path)).uns["pca"]["variance"]


def with_scanpy(path):
    import scanpy as sc

    return workloads.to_pca_with(sc.pp, sc.read_h5ad(path)).uns["pca"]["variance"]


def measure(tool, warm_up, path):
    """Print the time after a warm-up on few cells, and the whole process's peak memory."""
    to_pca = {"gpukit": with_gpukit, "scanpy": with_scanpy}[tool]
    to_pca(warm_up)
    started = time.perf_counter()
    variance = to_pca(path)
    seconds, peak = (
        time.perf_counter() - started,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )
    print(f"{tool}: {seconds:.2f} s, {peak * 1024 / 1e9:.2f} GB; first PC variances {variance[:3]}")


def larger_store(folder, cells, shards):
    import numpy as np
    import stores

    path = folder / f"{cells}-{shards or 'all'}.zarr"
    if not (path / "var").exists():
        stores.write_zarr(path, cells, np, distinct_shards=shards)
    return path


def compare_plans(warm_up, path, budgets, stop_at_pca):
    from planned_memory import empty_heap, reset_high_water, run_planned

    import gpukit as gk

    gk.settings.backend, gk.settings.progress = "cpu", False
    gk.open(warm_up).run().neighbors(algorithm="ivf", key_added="ivf")
    for budget in budgets:
        empty_heap()
        reset_high_water()
        run_planned("on the CPU", path, host_budget=budget, stop_at_pca=stop_at_pca, verbose=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "plans", "draw", "gpukit", "scanpy"])
    parser.add_argument("--folder", type=Path, help="where to keep the inputs between runs")
    parser.add_argument("--cells", type=int, help="for plans: a zarr store of so many cells")
    parser.add_argument("--shards", type=int, help="draw only so many shards, and repeat them")
    parser.add_argument("--to-pca", action="store_true", help="for plans: stop after PCA")
    parser.add_argument("--budgets", nargs="+", default=["", "1GB", "600MB"], help='"" is none')
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder, part = arguments.folder or Path(temporary), arguments.part
        folder.mkdir(parents=True, exist_ok=True)
        warm_up, path = folder / "few.h5ad", folder / "100k.h5ad"

        def in_own_process(name):
            subprocess.run([sys.executable, __file__, name, "--folder", folder], check=True)

        if part == "draw":
            adata = workloads.counts_in_memory(100_000)[0]
            adata[:3000].copy().write_h5ad(warm_up)
            adata.write_h5ad(path)
        elif not path.exists():
            in_own_process("draw")
        if part == "speed":
            for tool in ("gpukit", "scanpy") * 3:
                in_own_process(tool)
        elif part == "plans":
            if arguments.cells:
                path = larger_store(folder, arguments.cells, arguments.shards)
            compare_plans(warm_up, path, [it or None for it in arguments.budgets], arguments.to_pca)
        elif part != "draw":
            measure(part, warm_up, path)


if __name__ == "__main__":
    main()
