"""Finds the bytes of local zarr arrays, so that threads can decode them side by side."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.io.arrays import codecs
from gpukit.io.arrays.base import Array, LibraryArray
from gpukit.io.arrays.chunks import Chunks, Extent
from gpukit.io.arrays.direct import DirectTiles, direct_array
from gpukit.io.arrays.files import can_read_directly
from gpukit.io.arrays.tiles import LibraryTiles, StoredTiles
from gpukit.io.arrays.zarr_folder import ChunkFiles, ShardFiles, ShardIndex

if TYPE_CHECKING:
    import zarr


def any_chunk_grid() -> Any:
    """Let zarr open arrays whose chunks differ in size, for the length of a `with` block."""
    import zarr

    return zarr.config.set({"array.rectilinear_chunks": True})


def file_lengths(stored: zarr.Array) -> Sequence[Sequence[int]]:
    """Return for each axis how far each of the array's files reaches along it."""
    if not _is_regular(stored):
        return stored.write_chunk_sizes  # type: ignore[attr-defined, no-any-return, unused-ignore]
    steps = zip(stored.shape, stored.shards or stored.chunks, strict=True)
    return [[min(step, size - at) for at in range(0, size, max(1, step))] for size, step in steps]


def files(stored: zarr.Array) -> list[Path]:
    """Return a few files that stand for the array. Replacing a chunk changes its folder's time."""
    from zarr.storage import ZipStore

    folder = _folder(stored)
    if folder is None:
        return [Path(stored.store.path).absolute()] if isinstance(stored.store, ZipStore) else []
    grid = [len(lengths) for lengths in file_lengths(stored)]
    corners = [(0,) * len(grid), tuple(max(0, count - 1) for count in grid)]
    ends = [folder / stored.metadata.encode_chunk_key(corner) for corner in corners]
    return [folder / "zarr.json", folder / ".zarray", *ends, *(path.parent for path in ends)]


def array(stored: zarr.Array) -> Array:
    """Return the fastest reader of a one-dimensional array."""
    chunks = _chunks(stored)
    return direct_array(chunks) if chunks else LibraryArray(stored)


def tiles(stored: zarr.Array) -> StoredTiles:
    """Return the fastest reader of a two-dimensional array."""
    chunks = _chunks(stored)
    return DirectTiles(chunks) if chunks else LibraryTiles(stored)


def _is_regular(stored: zarr.Array) -> bool:
    metadata: Any = stored.metadata.to_dict()
    return "chunk_grid" not in metadata or metadata["chunk_grid"]["name"] == "regular"


def _folder(stored: zarr.Array) -> Path | None:
    from zarr.storage import LocalStore

    if not isinstance(stored.store, LocalStore):
        return None
    return Path(stored.store.root, stored.path).absolute()


def layout(
    stored: zarr.Array,
) -> tuple[Sequence[Mapping[str, Any]], Callable[[int, int], Sequence[Extent]]] | None:
    """Return the codecs of a chunk, and what finds chunks; None if only zarr itself can."""
    folder = _folder(stored)
    if folder is None or not can_read_directly() or stored.size == 0:
        return None
    metadata = stored.metadata.to_dict()
    if metadata.get("storage_transformers") or not _is_regular(stored):
        return None
    chain = _chain_of_format_2(stored, metadata) or metadata.get("codecs", ())
    locate: Callable[[int, int], Sequence[Extent]] = ChunkFiles(folder, stored).locate
    if _names(chain) == ["sharding_indexed"]:
        sharding = chain[0]["configuration"]
        index = _shard_index(sharding)
        if index is None:
            return None
        chain, locate = sharding["codecs"], ShardFiles(folder, stored, index).locate
    return chain, locate


def _chunks(stored: zarr.Array) -> Chunks | None:
    """Describe the array's bytes, or return None if only zarr itself can interpret them."""
    if (found := layout(stored)) is None:
        return None
    chain, locate = found
    names = _names(chain)
    decode = codecs.decoder(names[-1]) if names else None
    if names[:1] != ["bytes"] or len(names) != (1 if decode is None else 2):
        return None
    dtype = np.dtype(stored.dtype).newbyteorder(_byte_order(chain[0]))
    return Chunks(stored.shape, stored.chunks, dtype, stored.fill_value or 0, locate, decode)


def _chain_of_format_2(stored: zarr.Array, metadata: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Spell a plain format 2 array's codecs as format 3 does; empty for any other array."""
    if metadata["zarr_format"] != 2 or metadata["filters"]:
        return []
    if stored.ndim > 1 and metadata["order"] != "C":
        return []
    endian = "big" if np.dtype(stored.dtype).str.startswith(">") else "little"
    compressors = [{"name": compressor.codec_id} for compressor in stored.compressors]
    return [{"name": "bytes", "configuration": {"endian": endian}}, *compressors]


def _shard_index(sharding: Mapping[str, Any]) -> ShardIndex | None:
    chain = sharding["index_codecs"]
    if _names(chain) not in (["bytes"], ["bytes", "crc32c"]) or _byte_order(chain[0]) != "<":
        return None
    at_end = _text(sharding.get("index_location", "end")) == "end"
    return ShardIndex(at_end=at_end, has_checksum=len(chain) > 1)


def _names(chain: Sequence[Mapping[str, Any]]) -> list[str]:
    return [codec["name"] for codec in chain]


def _byte_order(codec: Mapping[str, Any]) -> Any:
    return ">" if _text(codec.get("configuration", {}).get("endian")) == "big" else "<"


def _text(option: Any) -> Any:
    """Some versions of zarr give an option as an enum."""
    return getattr(option, "value", option)
