"""Writing the workloads to disk, faster than anndata would and in the same formats."""

import os
import zlib
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import anndata
import google_crc32c
import h5py
import numpy as np
import workloads
import zarr
from numcodecs import zstd
from scipy import sparse

# anndata's default for a large matrix: zarr 3, shards of zstd chunks of about a megabyte.
CHUNK, SHARD = 2**18, 2**25


def write_shard(path, values):
    """Write one shard: its chunks, then their index, then the index's checksum."""
    values = np.pad(values, (0, -len(values) % CHUNK)) if len(values) % CHUNK else values
    index = np.full((SHARD // CHUNK, 2), 2**64 - 1, "<u8")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for number, chunk in enumerate(values.reshape(-1, CHUNK)):
            index[number] = file.tell(), file.write(zstd.compress(chunk, 3))
        file.write(index.tobytes() + google_crc32c.value(index.tobytes()).to_bytes(4, "little"))


def write_zarr(path, cells, xp, *, index_type=np.int32, distinct_shards=None):
    """Draw the counts into a store; return each gene's exact total.

    With `distinct_shards`, only so many are drawn, and then repeated as hard links: as much to
    decode, in a fraction of the time to write.
    """
    lengths, totals, running = [], [], deque()
    genes, values = xp.empty(0, np.int32), xp.empty(0, np.float32)

    def write(number, genes, values):
        write_shard(path / f"X/indices/c/{number}", workloads.to_host(genes).astype(index_type))
        write_shard(path / f"X/data/c/{number}", workloads.to_host(values))

    with ThreadPoolExecutor(os.cpu_count()) as threads:

        def submit(size):
            nonlocal genes, values
            running.append(threads.submit(write, len(totals), genes[:size], values[:size]))
            totals.append(
                workloads.to_host(
                    xp.bincount(genes[:size], values[:size].astype(np.float64), workloads.GENES)
                )
            )
            genes, values = genes[size:], values[size:]
            if len(running) > os.cpu_count():
                running.popleft().result()

        for block in workloads.draw_blocks(cells, xp):
            lengths.append(workloads.to_host(block[0]))
            genes, values = xp.concatenate([genes, block[1]]), xp.concatenate([values, block[2]])
            while len(genes) >= SHARD and len(totals) != distinct_shards:
                submit(SHARD)
            if len(totals) == distinct_shards:
                break
        else:
            submit(len(genes))
        for future in running:
            future.result()

    offsets, total = np.concatenate([[0], *lengths]).cumsum(), np.sum(totals, axis=0)
    if len(totals) == distinct_shards:
        # The last cell is cut short at the end of its shard, so that the whole can be repeated.
        period = np.append(offsets[offsets < distinct_shards * SHARD], distinct_shards * SHARD)
        repeats = round(cells / (len(period) - 1))
        offsets = np.concatenate([[0], np.tile(np.diff(period), repeats)]).cumsum()
        total *= repeats
        for name, number in product(
            ("indices", "data"), range(distinct_shards, repeats * distinct_shards)
        ):
            (path / f"X/{name}/c/{number}").hardlink_to(
                path / f"X/{name}/c/{number % distinct_shards}"
            )
    write_metadata(path, offsets, index_type)
    return total.astype(np.int64)


def write_metadata(path, offsets, index_type):
    obs, var = workloads.annotations(len(offsets) - 1)
    root = zarr.open_group(path, mode="a", attributes=encoding("anndata"))
    matrix = root.create_group(
        "X", attributes={**encoding("csr_matrix"), "shape": [len(obs), len(var)]}
    )
    layout = {"shape": (int(offsets[-1]),), "chunks": (CHUNK,), "shards": (SHARD,)}
    matrix.create_array("indices", dtype=index_type, **layout)
    matrix.create_array("data", dtype=np.float32, **layout)
    matrix.create_array("indptr", data=offsets)
    anndata.io.write_elem(root, "obs", obs)
    anndata.io.write_elem(root, "var", var)


def write_gzip_h5ad(path, adata):
    """Write what `write_h5ad(compression="gzip")` would, compressing on every core."""
    anndata.AnnData(sparse.csr_matrix(adata.shape), adata.obs, adata.var).write_h5ad(path)
    with h5py.File(path, "a") as file, ThreadPoolExecutor() as threads:
        for name in ("indptr", "indices", "data"):
            values = getattr(adata.X, name)
            del file["X"][name]
            stored = file["X"].create_dataset(
                name, values.shape, values.dtype, maxshape=(None,), compression="gzip"
            )
            (size,) = stored.chunks
            chunks = np.pad(values, (0, -len(values) % size)).reshape(-1, size)
            for number, coded in enumerate(threads.map(partial(zlib.compress, level=4), chunks)):
                stored.id.write_direct_chunk((number * size,), coded)


def encoding(kind):
    return {"encoding-type": kind, "encoding-version": "0.1.0"}
