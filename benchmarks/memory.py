"""Files to results within budgets: reading speed, the atlas, and plans against measured memory.

Inputs are made in a temporary folder, which needs 30 GB, and are read from the page cache.
"""

import argparse
import tempfile
from pathlib import Path

import anndata
import numpy as np
import stores
import workloads
from measuring import median_seconds, rmm_pool
from planned_memory import run_planned

import gpukit as gk

ATLAS_CELLS = 4_729_695


def reading_speed(label, path, entries):
    seconds, _ = median_seconds(lambda _: gk.open(path).calculate_qc_metrics())
    print(f"{label} to QC: {seconds:.2f} s, {8 * entries / seconds / 1e9:.1f} GB/s decoded")


def peer_from_file(warm_up, path):
    import rapids_singlecell as rsc

    def to_pca(source):
        adata = anndata.read_h5ad(source)
        rsc.get.anndata_to_GPU(adata)
        return workloads.to_pca_with(rsc.pp, adata).uns["pca"]["variance"]

    sources = iter((warm_up, path))
    with rmm_pool():
        return median_seconds(to_pca, lambda: next(sources), repeats=1)[0]


def files(folder, cells, xp, *, with_peer):
    small, gzipped, plain = (folder / f"{name}.h5ad" for name in ("small", "gzipped", "plain"))
    adata, totals = workloads.counts_in_memory(cells, xp)
    entries, small_entries = adata.X.nnz, int(adata.X.indptr[cells // 10])
    adata[: cells // 10].write_h5ad(small)
    stores.write_gzip_h5ad(gzipped, anndata.read_h5ad(small))
    adata.write_h5ad(plain)
    del adata
    stores.write_zarr(folder / "counts.zarr", cells, xp)
    workloads.free_device_memory(xp)
    for budget in (None, "2GB", "600MB"):
        run_planned(f"{cells // 10:,} cells", small, device_budget=budget)

    seconds = median_seconds(lambda _: workloads.to_pca(gk.open(plain)))[0]
    print(f"plain h5ad to PCA: {seconds:.2f} s")
    if with_peer:
        print(f"plain h5ad to PCA, peer: {peer_from_file(small, plain):.2f} s")
    reading_speed("zarr", folder / "counts.zarr", entries)
    reading_speed("gzip h5ad", gzipped, small_entries)
    roomy = run_planned(f"{cells:,} cells", plain)
    for budgets in ({"device_budget": "8GB"}, {"device_budget": "4GB", "host_budget": "4GB"}):
        tight = run_planned(f"{cells:,} cells", plain, **budgets)
        print(f"   {tight.wrong_totals(totals)} wrong totals; {tight.difference_from(roomy)}")


def atlas(folder, cells, xp, *, distinct_shards):
    narrow, wide = folder / "atlas.zarr", folder / "atlas64.zarr"
    totals = stores.write_zarr(narrow, cells, xp, distinct_shards=distinct_shards)
    stores.write_zarr(wide, cells, xp, index_type=np.int64, distinct_shards=distinct_shards)
    workloads.free_device_memory(xp)
    print(*str(gk.open(narrow).estimate()).splitlines()[1:4], sep="\n")
    roomy = run_planned("atlas", narrow)
    print(f"   {roomy.wrong_totals(totals)} wrong totals")
    for label, path, options in (
        ("atlas with int64 indices", wide, {"stop_at_pca": True}),
        ("atlas", narrow, {"device_budget": "12GB"}),
        ("atlas", narrow, {"device_budget": "30GB"}),
    ):
        print("  ", run_planned(label, path, **options).difference_from(roomy))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["files", "atlas"])
    parser.add_argument("--cells", type=int, help="in place of a million, or of the atlas's")
    parser.add_argument("--alone", action="store_true", help="leave out the peer")
    parser.add_argument("--shards", type=int, help="draw only so many shards, and repeat them")
    arguments = parser.parse_args()
    gk.settings.progress, xp = False, np
    if gk.estimate(n_obs=1, n_vars=1, nnz=1).peak_device_bytes:
        import cupy as xp
    # Compile every kernel first, as any second use finds them.
    gk.open(workloads.counts_in_memory(3000, xp)[0]).run().neighbors(
        algorithm="ivf", key_added="ivf"
    )
    with tempfile.TemporaryDirectory() as folder:
        if arguments.part == "files":
            files(Path(folder), arguments.cells or 1_000_000, xp, with_peer=not arguments.alone)
        else:
            atlas(
                Path(folder), arguments.cells or ATLAS_CELLS, xp, distinct_shards=arguments.shards
            )


if __name__ == "__main__":
    main()
