"""Tall dense files: loading, SVD, an index beside an exact search, and a degenerate file.

Rows have 256 float32 columns: clusters of intrinsic dimension 16, plus noise of 0.1. The file is
made in a temporary folder, and read from the page cache.
"""

import argparse
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import workloads

import gpukit as gk
from gpukit.device.hardware import find_gpus
from gpukit.device.host import measure_growth

WIDTH, INTRINSIC, CLUSTERS, NOISE = 256, 16, 100, 0.1
STRIDE, CHECKED_QUERIES = 100_000, 1000


def draw(rows, seed, xp):
    model = np.random.default_rng(0)
    centres = xp.asarray(model.standard_normal((CLUSTERS, WIDTH), np.float32))
    bases = xp.asarray(model.standard_normal((CLUSTERS, INTRINSIC, WIDTH), np.float32) / 4)
    rng, each = xp.random.default_rng(seed), -(-rows // CLUSTERS)
    points = centres[:, None] + rng.standard_normal((CLUSTERS, each, INTRINSIC), np.float32) @ bases
    points += NOISE * rng.standard_normal(points.shape, np.float32)
    return workloads.to_host(points.swapaxes(0, 1).reshape(-1, WIDTH)[:rows])


def write(path, rows, xp, *, degenerate=False):
    out = np.lib.format.open_memmap(path, "w+", np.float32, (rows, WIDTH))
    for start in range(0, rows, STRIDE):
        part = draw(min(STRIDE, rows - start), start + 2, xp)
        out[start : start + STRIDE] = part[:, :1] if degenerate else part
    del out
    workloads.free_device_memory(xp)


@contextmanager
def timed(label, nbytes=0):
    with measure_growth() as growth:
        started = time.perf_counter()
        yield
        seconds = time.perf_counter() - started
    rate = f", {nbytes / seconds / 1e9:.1f} GB/s" if nbytes else ""
    print(f"{label}: {seconds:.2f} s{rate}; the process grew by {growth.peak_bytes / 1e9:.2f} GB")


def exact_search(rows, queries, xp):
    """Return the ids of each query's ten nearest rows, by code that gpukit does not share."""
    queries, found = xp.asarray(queries), []
    for start in range(0, len(rows), STRIDE):
        part = xp.asarray(rows[start : start + STRIDE])
        gaps = (part * part).sum(axis=1) - 2 * queries @ part.T
        best = gaps.argpartition(10, axis=1)[:, :10]
        found.append((xp.take_along_axis(gaps, best, 1), best + start))
    gaps, ids = (xp.hstack(it) for it in zip(*found, strict=True))
    return workloads.to_host(xp.take_along_axis(ids, gaps.argsort(axis=1)[:, :10], 1))


def measure_factors(path, xp):
    for _ in range(5 * (xp is not np)):
        with timed("onto the GPU", path.stat().st_size):
            gk.open_vectors(path).to_device().release()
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
    with timed("build_index(check=False)"):
        print(gk.open_vectors(path).build_index(check=False))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["factors", "index", "degenerate"])
    parser.add_argument("--rows", type=int, default=1_000_000, help="default: %(default)s")
    parser.add_argument("--queries", type=int, default=10_000, help="default: %(default)s")
    arguments = parser.parse_args()
    gk.settings.progress, xp = False, np
    if find_gpus():
        import cupy as xp
    warm_up = gk.open_vectors(draw(1000, 0, xp))
    warm_up.svd(1)
    warm_up.build_index()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "vectors.npy"
        write(path, arguments.rows, xp, degenerate=arguments.part == "degenerate")
        if arguments.part == "factors":
            measure_factors(path, xp)
        elif arguments.part == "index":
            measure_index(path, arguments.queries, xp)
        else:
            measure_degenerate(path)


if __name__ == "__main__":
    main()
