"""A million cells from zarr to PCA: in this process, through one Dask worker, and by the peer.

The peer is rapids-singlecell on the same cluster or, with --backend cpu, scanpy.
"""

import argparse
import gc
import importlib
import signal
import sys
import tempfile
import time
import traceback
from contextlib import contextmanager
from pathlib import Path

import anndata
import distributed
import numpy as np
import stores
import workloads
import zarr
from measuring import median_seconds, step_times

import gpukit as gk
from gpukit import progress
from gpukit.dataset import events

# As in the peer's own guide to Dask.
PEER_CHUNK = 20_000
SMALL_SHARE = 20


class OutOfTime(BaseException):
    """Passes through `except Exception` in libraries."""


def say(*words):
    print(*words, flush=True)


def measure_gpukit(label, path, repeats):
    """Return the seconds, and the results without their counts."""
    seconds, ds = median_seconds(lambda _: workloads.to_pca(gk.open(path)), repeats=repeats)
    say(f"{label}: {seconds:.2f} s; last run, ms: {step_times(ds)}")
    return seconds, ds.release()


def compare(local, shared):
    same = local.obs.equals(shared.obs) and local.var["highly_variable"].equals(
        shared.var["highly_variable"]
    )
    gap = np.abs(local.obsm["X_pca"] - shared.obsm["X_pca"]).max() if same else np.nan
    say(f"   QC and variable genes {'equal' if same else 'DIFFER'}; PCs differ by {gap:.1e}")


def start_counting(dask_worker):
    """On a worker: count the bytes of every message, heartbeats included."""
    from distributed.comm import tcp

    moved, encode, decode = np.zeros(2, np.int64), tcp.to_frames, tcp.from_frames

    async def from_frames(frames, *args, **kwargs):
        moved[0] += sum(memoryview(frame).nbytes for frame in frames)
        return await decode(frames, *args, **kwargs)

    async def to_frames(*args, **kwargs):
        frames = await encode(*args, **kwargs)
        moved[1] += sum(memoryview(frame).nbytes for frame in frames)
        return frames

    dask_worker.moved, tcp.to_frames, tcp.from_frames = moved, to_frames, from_frames


def measure_traffic(client, path):
    """Print the bytes to and from the workers in each step, and how many passes it makes."""

    def moved():
        return sum(client.run(lambda dask_worker: dask_worker.moved.copy()).values())

    def watch(_activity, done, _total):
        nonlocal passes
        passes += done == 0

    def note(_ds, record):
        nonlocal before, passes
        if record is not None:
            sent, received = (now := moved()) - before
            say(f"   {record.name:24}{passes:>8}{sent:>14,}{received:>14,}")
            before, passes = now, 0

    ds = gk.open(path)
    say(f"{f'Bytes at {ds.shape[0]:,} cells':27}{'passes':>8}{'to workers':>14}{'back':>14}")
    before, passes = moved(), 0
    events.listeners.append(note)
    try:
        with progress.watched_by(watch):
            workloads.to_pca(ds)
    finally:
        events.listeners.remove(note)
        ds.release()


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
    signal.alarm(max(int(seconds), 1))
    try:
        yield
    finally:
        signal.alarm(0)


def measure_peer(client, small, path, ours, variance, arguments):
    """One run, after a warm-up on the small store. Running out of time still gives a bound."""
    started, keep_at_once = None, not arguments.peer_rereads
    try:
        # The peer computes on the default client.
        with time_limit(arguments.peer_seconds), distributed.Client(client.scheduler.address):
            if arguments.backend == "cuda":
                client.run(prepare_peer, arguments.peer_loader)
                peer = import_peer(arguments.peer_loader)
            else:
                import scanpy as peer
            say(f"   {peer.__name__}, warming up")
            peer_to_pca(peer, small, keep_at_once=True)
            say(f"   {peer.__name__}, keeping its blocks {'at once' if keep_at_once else 'late'}")
            started = time.perf_counter()
            seconds, found = peer_to_pca(peer, path, keep_at_once=keep_at_once)
    except OutOfTime:
        seconds = time.perf_counter() - started if started else 0
        say(f"peer: stopped after {seconds:.1f} s, so over {seconds / ours:.1f} times gpukit's")
    except Exception:
        say(f"peer: failed\n{traceback.format_exc(limit=-12)}")
    else:
        say(f"peer: {seconds:.2f} s, {seconds / ours:.1f} times gpukit's (target: 5 or more)")
        say(f"   PC variances differ by at most {np.abs(found / variance - 1).max():.1e}, relative")


def make_stores(folder, arguments):
    xp = importlib.import_module("cupy") if arguments.backend == "cuda" else np
    small, path = folder / "small.zarr", arguments.store or folder / "counts.zarr"
    if not path.exists():
        stores.write_zarr(path, arguments.cells, xp)
    stores.write_zarr(small, max(arguments.cells // SMALL_SHARE, 1000), xp)
    workloads.free_device_memory(xp)
    return small, path


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--cells", type=int, default=1_000_000)
    parser.add_argument("--store", type=Path, help="a zarr store to use; made if it is not there")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave out the peer")
    parser.add_argument("--peer-seconds", type=int, default=60, help="with imports and warm-up")
    parser.add_argument("--peer-rereads", action="store_true", help="it keeps only filtered blocks")
    parser.add_argument(
        "--peer-loader",
        type=lambda text: Path(text).resolve(),
        help="a Python file whose import_rapids_singlecell() every process calls",
    )
    return parser.parse_args()


def main():
    arguments, started = parse(), time.perf_counter()
    gk.settings.backend, gk.settings.progress = arguments.backend, False
    with tempfile.TemporaryDirectory() as folder:
        small, path = make_stores(Path(folder), arguments)
        say(f"stores ready at {time.perf_counter() - started:.0f} s")
        alone, local = measure_gpukit("local engine", path, arguments.repeats)
        client = gk.start_dask(1)
        with client.cluster, client:
            say(f"{type(client.cluster).__name__} ready at {time.perf_counter() - started:.0f} s")
            ours, shared = measure_gpukit("one worker", path, arguments.repeats)
            say(f"   {ours / alone:.2f} times the local engine's (target: 1.3 or less)")
            compare(local, shared)
            client.run(start_counting)
            for store in (small, path):
                measure_traffic(client, store)
            gk.settings.client = None
            if not arguments.alone:
                measure_peer(client, small, path, ours, local.uns["pca"]["variance"], arguments)
    say(f"finished at {time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    main()
