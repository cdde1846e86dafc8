"""Time and memory of `ds.write` as the cells grow tenfold under one host budget.

Usage: python benchmarks/writing.py [--cells 20000 200000] [--budget 256MB] [--folder DIR]
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from measuring import REPEATS

import gpukit as gk
from gpukit.device.host import measure_growth

SIMULATED_CELLS, GENES = 5000, 20_000


def make_source(path, cells):
    """Repeat simulated cells, which costs a write the same as distinct ones."""
    import anndata

    simulated = gk.simulate(SIMULATED_CELLS, GENES, seed=0)
    rows = np.arange(cells) % SIMULATED_CELLS
    obs = simulated.obs.iloc[rows].set_axis([f"cell{number}" for number in range(cells)])
    adata = anndata.AnnData(simulated.X[rows], obs=obs, var=simulated.var)
    with anndata.settings.override(allow_write_nullable_strings=True):
        adata.write_h5ad(path)
    return adata.X.nnz


def measure(source, target, budget):
    """Return a write's wall and CPU seconds, and its bytes beside the resident counts."""
    gk.settings.host_budget, gk.settings.progress = budget, False
    ds = gk.open(source).calculate_qc_metrics().normalize_total(target_sum=1e4).log1p()
    ds[:10].write(target, overwrite=True)  # Imports and compiles.
    times = []
    with measure_growth() as growth:
        for _ in range(REPEATS):
            started = np.array([time.perf_counter(), time.process_time()])
            ds.write(target, overwrite=True)
            times.append([time.perf_counter(), time.process_time()] - started)
    return np.median(times, axis=0), growth.peak_bytes, str(ds.residency)


def in_new_process(function, *arguments):
    """Keep memory that an earlier run freed from hiding what this one takes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="+", default=[20_000, 200_000])
    parser.add_argument("--budget", default="256MB")
    parser.add_argument("--folder", help="where to write; by default the temporary folder")
    options = parser.parse_args()
    print("| Cells | Entries | Format | Seconds | CPU seconds | Added memory | Counts |")
    print("|---" * 7 + "|")
    for cells in options.cells:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            source = Path(folder, "source.h5ad")
            entries = in_new_process(make_source, source, cells)
            for kind in ("h5ad", "zarr"):
                target = Path(folder, f"written.{kind}")
                seconds, added, counts = in_new_process(measure, source, target, options.budget)
                print(
                    f"| {cells:,} | {entries:,} | {kind} | {seconds[0]:.1f} | {seconds[1]:.1f} "
                    f"| {added / 1e6:.0f} MB | {counts} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
