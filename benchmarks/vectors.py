"""Tall dense files: loading, SVD, an index beside an exact search, and a degenerate file.

Rows have 256 float32 columns: clusters of intrinsic dimension 16, plus noise of 0.1. The file is
made in a temporary folder, and read from the page cache. `--rows 50000000` makes it 51 GB, of
which `factors` takes the first 40.
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import workloads
from measuring import driver_peak

import gpukit as gk
from gpukit.device.hardware import find_gpus
from gpukit.device.host import measure_growth

WIDTH, INTRINSIC, CLUSTERS, NOISE = 256, 16, 100, 0.1
STRIDE, CHECKED_QUERIES = 100_000, 1000
MOST_FACTORED_ROWS = 40 * 10**9 // (4 * WIDTH)


def draw(rows, seed, xp):
    model = np.random.default_rng(0)
    centres = xp.asarray(model.standard_normal((CLUSTERS, WIDTH), np.float32))
    bases = xp.asarray(model.standard_normal((CLUSTERS, INTRINSIC, WIDTH), np.float32) / 4)
    rng, each = xp.random.default_rng(seed), -(-rows // CLUSTERS)
    points = centres[:, None] + rng.standard_normal((CLUSTERS, each, INTRINSIC), np.float32) @ bases
    points += NOISE * rng.standard_normal(points.shape, np.float32)
    return workloads.to_host(points.swapaxes(0, 1).reshape(-1, WIDTH)[:rows])


def resize(path, rows):
    """Give a file a header and a length for so many rows; return where they begin."""
    path.touch()
    with path.open("r+b") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, WIDTH)}
        np.lib.format.write_array_header_1_0(file, header)
        file.truncate(file.tell() + 4 * rows * WIDTH)
        return file.tell()


def write(path, rows, xp, *, degenerate=False):
    first = resize(path, rows)

    def write_run(start):
        run = draw(min(STRIDE, rows - start), start + 2, xp)
        if degenerate:
            run[:] = run[:, :1].copy()
        os.pwrite(file.fileno(), run.data, first + 4 * start * WIDTH)

    with timed("writing"), path.open("r+b") as file, ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(write_run, range(0, rows, STRIDE)))
    workloads.free_device_memory(xp)


@contextmanager
def timed(label, nbytes=0):
    with measure_growth() as growth, driver_peak() if find_gpus() else nullcontext() as driver:
        started = time.perf_counter()
        yield
        seconds = time.perf_counter() - started
    rate = f", {nbytes / seconds / 1e9:.1f} GB/s" if nbytes else ""
    on_device = f", and the device's use by {driver.bytes / 1e9:.2f}" if driver else ""
    grew = f"the process grew by {growth.peak_bytes / 1e9:.2f} GB{on_device}"
    print(f"{label}: {seconds:.2f} s{rate}; {grew}", flush=True)


def exact_search(rows, queries, xp):
    """Return the ids of each query's ten nearest rows, by code that gpukit does not share."""
    queries, each, found = xp.asarray(queries), xp.arange(len(queries)), []
    for start in range(0, len(rows), STRIDE):
        part = xp.asarray(rows[start : start + STRIDE])
        gaps = (part * part).sum(axis=1) - 2 * queries @ part.T
        for _ in range(10):
            best = gaps.argmin(axis=1)
            found.append((gaps[each, best], best + start))
            gaps[each, best] = np.inf
    gaps, ids = (xp.stack(it, axis=1) for it in zip(*found, strict=True))
    return workloads.to_host(xp.take_along_axis(ids, gaps.argsort(axis=1)[:, :10], 1))


def measure_factors(path, xp):
    for _ in range(5 * (xp is not np)):
        with timed("onto the GPU", path.stat().st_size):
            vectors = gk.open_vectors(path).to_device()
        assert vectors.residency.state == "device"
        vectors.release()
    budget = {"host_budget": "500MB"} if xp is np else {"device_budget": "8GB"}
    with gk.settings.override(**budget):
        with timed("audit"):
            gk.open_vectors(path).audit()
        with timed(f"svd(50) with {budget}"):
            gk.open_vectors(path).svd(50)


def measure_index(path, n_queries, xp):
    rows, queries = np.load(path, mmap_mode="r"), draw(n_queries, 1, xp)
    with timed("build_index"):
        index = gk.open_vectors(rows).build_index(min_recall=0.9)
    print(index)
    for _ in range(3):
        with timed(f"{n_queries:,} queries"):
            ids = index.search(queries, 10, candidates=100)[1]
    with timed(f"{CHECKED_QUERIES:,} queries, exactly"):
        truth = exact_search(rows, queries[:CHECKED_QUERIES], xp)
    print(f"recall@10: {(truth[:, :, None] == ids[: len(truth), None]).any(axis=2).mean():.3f}")


def measure_degenerate(path):
    with timed("the refusal"):
        try:
            gk.open_vectors(path).build_index()
        except gk.InputError as error:
            print(error)
    # By the cosine such rows are only two distinct points, and fall into two lists.
    with timed("build_index(check=False)"):
        print(gk.open_vectors(path).build_index(metric="cosine", check=False))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["factors", "index", "degenerate"])
    parser.add_argument("--rows", type=int, default=1_000_000, help="default: %(default)s")
    parser.add_argument("--queries", type=int, default=10_000, help="default: %(default)s")
    arguments = parser.parse_args()
    gk.settings.progress, xp = False, np
    if find_gpus():
        import cupy as xp
    warm_up = gk.open_vectors(draw(1000, 0, xp))
    warm_up.svd(1)
    warm_up.build_index()
    warm_up.release()
    with tempfile.TemporaryDirectory() as folder:
        path, parts, rows = Path(folder) / "vectors.npy", arguments.parts, arguments.rows
        if parts != ["degenerate"]:
            write(path, rows if "index" in parts else min(rows, MOST_FACTORED_ROWS), xp)
        if "index" in parts:
            with gk.settings.override(device_budget="8GB"):
                measure_index(path, arguments.queries, xp)
            workloads.free_device_memory(xp)
        if "factors" in parts:
            resize(path, min(rows, MOST_FACTORED_ROWS))
            measure_factors(path, xp)
        if "degenerate" in parts:
            write(path, rows, xp, degenerate=True)
            with gk.settings.override(device_budget="8GB"):
                measure_degenerate(path)


if __name__ == "__main__":
    main()
