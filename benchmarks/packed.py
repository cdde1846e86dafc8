"""Packed counts: reading and writing `.gpukit` folders, beside the standard formats.

With a GPU, if there is one:
atlas    4.7M cells, `gk.open(path).run()`, packed and from zarr
budget   the same within 24 GB of GPU memory
cold     its QC from a cold disk, beside a plain read of the files
write    writing it, beside a plain write of as many bytes; then its results only
large    11.4M cells with 1.95e10 entries, to PCA
samples  the atlas given 21 times, to PCA
graph    neighbors, Leiden and UMAP of 50M points
largest  the same at a low recall, of the most points whose plan fits
h5ad     1M cells from a plain h5ad to PCA, and whether packed counts give the same bits

On the CPU:
formats  writing 300,000 cells in each format
million  1M cells to PCA within 8 GB, packed and from zarr
scanpy   100,000 cells to PCA, packed and from h5ad, beside scanpy

Each part runs in a process of its own, and reads from the page cache unless it says cold.
"""

import argparse
import os
import shutil
import tempfile
import time
from bisect import bisect_left
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import stores
import workloads
from measuring import median_seconds, step_times
from memory import ATLAS_CELLS

import gpukit as gk
from gpukit.device.hardware import find_gpus

# Gives the 1,710 entries a cell of the peer's 11.4M cells.
LARGE_DEPTH = 3_080
PLAIN_BYTES = 2**23


@dataclass
class Inputs:
    """Makes each input at its first use."""

    folder: Path
    scale: float
    shards: int | None
    repeats: int

    def path(self, cells, kind):
        cells = round(cells * self.scale)
        path = self.folder / f"{cells}-{self.shards or 'all'}.{kind}"
        if path.exists():
            return path
        if kind == "gpukit":
            in_new_process(pack, self.path(cells / self.scale, "zarr"), path)
        else:
            draft = path.with_name(f"draft.{kind}")
            shutil.rmtree(draft, ignore_errors=True)
            in_new_process(draw, draft, cells, self.shards)
            draft.rename(path)
        return path

    def time(self, run, prepare=lambda: None):
        """Return the median seconds and the last result, and print the processor time."""
        spent = []

        def counted(given):
            started = time.process_time()
            result = run(given)
            spent.append(time.process_time() - started)
            return result

        timed = median_seconds(counted, prepare, self.repeats)
        print(f"[{np.median(spent[1:] or spent):.2f} CPU s]", end=" ")
        return timed


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def drawing_module():
    return import_module("cupy" if find_gpus() else "numpy")


def draw(path, cells, shards):
    if path.suffix == ".h5ad":
        workloads.counts_in_memory(cells, drawing_module())[0].write_h5ad(path)
    else:
        stores.write_zarr(path, cells, drawing_module(), distinct_shards=shards)


def pack(source, target):
    with gk.settings.override(progress=False):
        gk.open(source).write(target)


def files_of(folder):
    return [it for it in folder.rglob("*") if it.is_file()]


def size_of(path):
    return sum(it.stat().st_size for it in (files_of(path) if path.is_dir() else [path]))


def run_all(path):
    return gk.open(path).run(min_genes=workloads.MIN_GENES)


def to_pca(source):
    return workloads.to_pca(gk.open(source))


def report(inputs, label, run):
    """Time `run()`, which returns a dataset; return the seconds, and its PCs."""
    seconds, ds = inputs.time(lambda _: run())
    print(f"{label}, {len(ds):,} cells: {seconds:.2f} s; counts: {ds.residency}")
    print(f"  ms: {step_times(ds)}", flush=True)
    return seconds, ds.obsm["X_pca"]


def compare(inputs, run, cells, other, packed=None):
    paths = packed or inputs.path(cells, "gpukit"), inputs.path(cells, other)
    (fast, scores), (slow, expected) = (
        report(inputs, f"{it.suffix} of {size_of(it) / 1e9:.2f} GB", lambda it=it: run(it))
        for it in paths
    )
    print(f"{slow / fast:.2f} times as fast; the same bits: {np.array_equal(scores, expected)}")
    return fast


def packed_h5ad(inputs, cells):
    """Pack the h5ad itself, whose cells are never repeated as a store's may be."""
    source = inputs.path(cells, "h5ad")
    if not (target := source.with_suffix(".h5ad.gpukit")).exists():
        in_new_process(pack, source, target)
    return target


def atlas(inputs):
    compare(inputs, run_all, ATLAS_CELLS, "zarr")


def budget(inputs):
    path = inputs.path(ATLAS_CELLS, "gpukit")
    gk.settings.device_budget = "24GB"
    report(inputs, "To PCA within 24 GB", lambda: to_pca(path))
    report(inputs, "To UMAP within 24 GB", lambda: run_all(path))


def cold(inputs):
    path = inputs.path(ATLAS_CELLS, "gpukit")

    def evict():
        for name in files_of(path):
            with name.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def read_part(part):
        with part[0].open("rb", buffering=0) as file:
            return len(os.pread(file.fileno(), PLAIN_BYTES, part[1]))

    def read_plainly(_):
        parts = [(it, at) for it in files_of(path) for at in range(0, size_of(it), PLAIN_BYTES)]
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            return sum(threads.map(read_part, parts))

    plain, size = inputs.time(read_plainly, evict)
    seconds, _ = inputs.time(lambda _: gk.open(path).calculate_qc_metrics(), evict)
    print(f"Cold QC: {seconds:.2f} s, {seconds / plain:.2f} times a read of {size / 1e9:.2f} GB")


def time_plain_write(inputs, size):
    path, data = inputs.folder / "plain", np.random.default_rng(0).bytes(PLAIN_BYTES)

    def write_plainly(_):
        with path.open("wb") as file:
            for at in range(0, size, PLAIN_BYTES):
                file.write(data[: size - at])
            file.flush()
            os.fsync(file.fileno())

    try:
        return inputs.time(write_plainly, lambda: path.unlink(missing_ok=True))[0]
    finally:
        path.unlink()


def report_write(inputs, ds, name, *, again=False, **options):
    """Time writing where nothing is yet. With `again`, also resume and write over it."""
    with tempfile.TemporaryDirectory(dir=inputs.folder) as folder:
        path = Path(folder, name)

        def remove():
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

        seconds, size = inputs.time(lambda _: ds.write(path, **options), remove)[0], size_of(path)
        if again:
            resumed = gk.open(path)
            over, _ = inputs.time(lambda _: resumed.write(path, overwrite=True))
            print(f"Results over unchanged counts: {over:.2f} s")
    ratio = seconds / time_plain_write(inputs, size)
    print(
        f"{len(ds):,} cells as {name} {options or ''}: {seconds:.2f} s, {size / 1e9:.2f} GB, "
        f"{ratio:.2f} times a plain write",
        flush=True,
    )


def write(inputs):
    ds = run_all(inputs.path(ATLAS_CELLS, "gpukit"))
    report_write(inputs, ds, "atlas.gpukit", again=True)
    report_write(inputs, ds, "results.h5ad", counts=False)


def draw_large(path, cells):
    """Draw a tenth of the cells, and write them ten times over into one folder."""
    gk.settings.progress, workloads.MEDIAN_DEPTH = False, LARGE_DEPTH
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        tenth = workloads.counts_in_memory(cells // 10, drawing_module())[0]
        gk.open(tenth).write(part := Path(folder, "tenth.gpukit"))
        del tenth
        gk.open({f"part{number}": part for number in range(10)}).write(path)


def large(inputs):
    cells = round(11_400_000 * inputs.scale)
    if not (path := inputs.folder / f"{cells}-large.gpukit").exists():
        in_new_process(draw_large, path, cells)
    workloads.MIN_GENES = 650  # As with the deeper cells, about one in a hundred goes.
    report(inputs, f"{size_of(path) / 1e9:.1f} GB to PCA", lambda: to_pca(path))
    print(f"  {np.fromfile(path / 'counts/idxptr', '<u8')[-1]:.3g} entries")


def samples(inputs):
    path = inputs.path(ATLAS_CELLS, "gpukit")
    started = time.perf_counter()
    ds = to_pca({f"sample{number}": path for number in range(21)})
    peak = max(it.peak_host_bytes for it in ds.history)
    print(f"{len(ds):,} cells, once: {time.perf_counter() - started:.1f} s; counts: {ds.residency}")
    print(f"  {peak / 1e9:.1f} GB on the host; ms: {step_times(ds)}")


def time_graph(inputs, cells, **options):
    from graph import points_like, report_recall

    model = run_all(inputs.path(1_000_000, "gpukit")).release()
    ds, started = points_like(model, cells, 50), time.perf_counter()
    ds.neighbors(**options).leiden().umap()
    print(f"{cells:,} points, once: {time.perf_counter() - started:.1f} s; ms: {step_times(ds)}")
    peaks = (f"{it.name} {it.peak_device_bytes / 1e9:.1f}" for it in ds.history)
    print(f"  {ds.obs['leiden'].nunique()} clusters; GB on the device:", *peaks, flush=True)
    report_recall(ds.release())


def graph(inputs):
    time_graph(inputs, round(50_000_000 * inputs.scale))


def largest(inputs):
    def plan(millions):
        return gk.estimate(n_obs=millions * 10**6, n_vars=100, nnz=millions * 10**6)

    millions = bisect_left(range(1, 1000), True, key=lambda it: not plan(it).fits)
    print(plan(millions + 1))
    # A low recall saves minutes, and leaves fewer neighbors mutual: the graph is only the larger.
    time_graph(inputs, round(millions * 10**6 * inputs.scale), min_recall=0.3)


def h5ad(inputs):
    compare(inputs, to_pca, 1_000_000, "h5ad", packed_h5ad(inputs, 1_000_000))


def formats(inputs):
    gk.settings.backend = "cpu"
    ds = gk.open(inputs.path(300_000, "gpukit")).normalize_total(target_sum=1e4).log1p()
    for name in ("a.gpukit", "a.zarr", "a.h5ad"):
        report_write(inputs, ds, name)
    report_write(inputs, ds, "a.h5ad", compression="gzip")


def million(inputs):
    gk.settings.backend, gk.settings.host_budget = "cpu", "8GB"
    compare(inputs, to_pca, 1_000_000, "zarr")


def scanpy(inputs):
    import scanpy as sc

    gk.settings.backend = "cpu"
    fast = compare(inputs, to_pca, 100_000, "h5ad", packed_h5ad(inputs, 100_000))
    path = inputs.path(100_000, "h5ad")
    seconds, _ = inputs.time(lambda _: workloads.to_pca_with(sc.pp, sc.read_h5ad(path)).shape)
    print(f"scanpy: {seconds:.2f} s, {seconds / fast:.2f} times as long as from packed counts")


PARTS = (atlas, budget, cold, write, large, samples, graph, largest, h5ad, formats, million, scanpy)


def run_part(part, inputs):
    gk.settings.progress = False
    if not inputs.repeats:  # Compile every kernel first, as any second use finds them.
        few = run_all(inputs.path(3000 / inputs.scale, "gpukit")).neighbors(algorithm="ivf")
        for name in ("few.gpukit", "few.zarr"):
            few.write(inputs.folder / name, overwrite=True)
        del few
    part(inputs)


def main():
    parts = {it.__name__: it for it in PARTS}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--folder", type=Path, help="where to keep the inputs between runs")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every number of cells")
    parser.add_argument("--shards", type=int, help="draw only so many shards, and repeat them")
    parser.add_argument("--repeats", type=int, default=3, help="after a warm-up; 0 times one run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.folder or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        inputs = Inputs(folder, arguments.scale, arguments.shards, arguments.repeats)
        for name in arguments.parts:
            print(f"== {name}", flush=True)
            in_new_process(run_part, parts[name], inputs)


if __name__ == "__main__":
    main()
