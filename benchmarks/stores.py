"""Writing the workloads to disk, faster than anndata would and in the same formats."""

import os
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import anndata
import google_crc32c
import numpy as np
import workloads
import zarr
from numcodecs import zstd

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


def write_zarr(path, cells, xp, wide_twin=None):
    """Draw the counts into a store with int32 indices, and one with int64; return gene totals."""
    lengths, totals = [np.zeros(1, np.int64)], np.zeros(workloads.GENES, np.int64)
    genes, values = xp.empty(0, np.int32), xp.empty(0, np.float32)
    running, shards = deque(), 0

    def write(number, genes, values):
        genes = workloads.to_host(genes)
        write_shard(path / f"X/indices/c/{number}", genes)
        write_shard(path / f"X/data/c/{number}", workloads.to_host(values))
        if wide_twin:
            write_shard(wide_twin / f"X/indices/c/{number}", genes.astype(np.int64))
            (wide_twin / "X/data/c").mkdir(parents=True, exist_ok=True)
            (wide_twin / f"X/data/c/{number}").hardlink_to(path / f"X/data/c/{number}")

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        for block in workloads.draw_blocks(cells, xp):
            lengths.append(workloads.to_host(block[0]))
            totals += workloads.to_host(block[3])
            genes, values = xp.concatenate([genes, block[1]]), xp.concatenate([values, block[2]])
            while len(genes) >= SHARD:
                running.append(threads.submit(write, shards, genes[:SHARD], values[:SHARD]))
                genes, values, shards = genes[SHARD:], values[SHARD:], shards + 1
            while len(running) > os.cpu_count() + 2:
                running.popleft().result()
        write(shards, genes, values)
        for future in running:
            future.result()

    offsets, (obs, var) = np.concatenate(lengths).cumsum(), workloads.annotations(cells)
    for store, index_type in [(path, np.int32)] + [(wide_twin, np.int64)] * bool(wide_twin):
        root = zarr.open_group(store, mode="a", attributes=encoding("anndata"))
        matrix = root.create_group(
            "X", attributes={**encoding("csr_matrix"), "shape": [cells, len(var)]}
        )
        for name, dtype in (("indices", index_type), ("data", np.float32)):
            matrix.create_array(
                name, shape=(int(offsets[-1]),), dtype=dtype, chunks=(CHUNK,), shards=(SHARD,)
            )
        matrix.create_array("indptr", data=offsets)
        anndata.io.write_elem(root, "obs", obs)
        anndata.io.write_elem(root, "var", var)
    return totals


def encoding(kind):
    return {"encoding-type": kind, "encoding-version": "0.1.0"}
