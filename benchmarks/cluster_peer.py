"""The peer's way from zarr to PCA on Dask: rapids-singlecell's or, without a GPU, scanpy's."""

import gc
import importlib.util
import signal
import sys
import time
import traceback
from contextlib import contextmanager
from functools import partial

import anndata
import distributed
import numpy as np
import workloads
import zarr

# As in the peer's own guide to Dask.
PEER_CHUNK = 20_000
WARM_UP_SECONDS = 120
ZARR_PYTHON = zarr.config.get("codec_pipeline.path")
ZARRS = "zarrs.ZarrsCodecPipeline"
WAYS = {
    "peer, keeping its blocks at once, with zarrs": (True, ZARRS),
    "peer, keeping its blocks at once": (True, ZARR_PYTHON),
    "peer, keeping them after filtering": (False, ZARR_PYTHON),
}

say = partial(print, flush=True)


class OutOfTime(BaseException):
    """Passes through `except Exception` in libraries."""


def import_peer(loader):
    if loader is None:
        return importlib.import_module("rapids_singlecell")
    sys.path.append(str(loader.parent))
    return importlib.import_module(loader.stem).import_rapids_singlecell()


def prepare_peer(loader):
    """On a worker: import the peer, and give it the RMM pool that its guide asks for."""
    import cupy as cp
    import rmm
    from rmm.allocators.cupy import rmm_cupy_allocator

    import_peer(loader)
    gc.collect()
    size = int(0.85 * cp.cuda.Device().mem_info[0]) // 256 * 256
    rmm.mr.set_current_device_resource(rmm.mr.PoolMemoryResource(rmm.mr.CudaMemoryResource(), size))
    cp.cuda.set_allocator(rmm_cupy_allocator)


def decode_with(pipeline):
    zarr.config.set({"codec_pipeline.path": pipeline})


def peer_to_pca(peer, path, *, keep_at_once):
    """Its guide keeps the blocks after filtering. Keeping them at once spares it four readings."""
    started = time.perf_counter()

    def reached(stage):
        say(f"      {stage} at {time.perf_counter() - started:.1f} s")

    def keep(stage):
        adata.X = adata.X.persist()
        distributed.wait(adata.X)
        reached(stage)

    root, pp = zarr.open(path, mode="r"), peer.pp
    adata = anndata.AnnData(
        anndata.experimental.read_elem_lazy(root["X"], chunks=(PEER_CHUNK, -1)),
        obs=anndata.io.read_elem(root["obs"]),
        var=anndata.io.read_elem(root["var"]),
    )
    if on_gpu := peer.__name__ != "scanpy":
        peer.get.anndata_to_GPU(adata)
    if keep_at_once:
        keep("read")
    adata.var["mt"] = adata.var_names.str.startswith("MT-")
    scanpy_only = {} if on_gpu else {"inplace": True, "percent_top": None}
    pp.calculate_qc_metrics(adata, qc_vars=["mt"], **scanpy_only)
    reached("QC")
    pp.filter_cells(adata, min_genes=workloads.MIN_GENES)
    pp.filter_genes(adata, min_cells=3)
    keep("filtered")
    pp.normalize_total(adata, target_sum=1e4)
    pp.log1p(adata)
    pp.highly_variable_genes(adata, n_top_genes=2000)
    reached("variable genes")
    pp.pca(adata, n_comps=50)
    workloads.to_host(adata.obsm["X_pca"].compute())
    return time.perf_counter() - started, workloads.to_host(adata.uns["pca"]["variance"])


@contextmanager
def time_limit(seconds):
    def expire(*_):
        raise OutOfTime

    signal.signal(signal.SIGALRM, expire)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)


def measure_peer(client, small, path, ours, variance, *, on_gpu, loader, seconds, ways):
    """Run the first `ways` once each, after a warm-up. Running out of time gives a bound.

    `ours` is gpukit's time from packed counts, and `seconds` is for all ways together.
    """
    label, started = "peer's warm-up", None
    try:
        # The peer computes on the default client.
        with time_limit(WARM_UP_SECONDS), distributed.Client(client.scheduler.address):
            if on_gpu:
                client.run(prepare_peer, loader)
            peer = import_peer(loader) if on_gpu else importlib.import_module("scanpy")
            say(f"   {label}")
            peer_to_pca(peer, small, keep_at_once=True)
            signal.alarm(seconds)
            if not (has_zarrs := importlib.util.find_spec("zarrs")):
                say("   zarrs is not installed, so the peer's fastest way is left out")
            usable = [it for it, (_, pipeline) in WAYS.items() if has_zarrs or pipeline != ZARRS]
            for label in usable[:ways]:
                keep_at_once, pipeline = WAYS[label]
                decode_with(pipeline)
                client.run(decode_with, pipeline)
                gc.collect()
                started = time.perf_counter()
                taken, found = peer_to_pca(peer, path, keep_at_once=keep_at_once)
                say(f"{label}: {taken:.2f} s, {taken / ours:.1f} times gpukit's (target: 10)")
                say(f"   PC variances differ by at most {np.abs(found / variance - 1).max():.1e}")
    except OutOfTime:
        say(f"{label}: out of time")
        if started:
            taken = time.perf_counter() - started
            say(f"   after {taken:.1f} s, so over {taken / ours:.1f} times gpukit's")
    except Exception:
        say(f"{label}: failed\n{traceback.format_exc(limit=-12)}")
