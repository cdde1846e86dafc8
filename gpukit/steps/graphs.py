"""Graphs in `obsp`: their names, writing them and reading them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.errors import InputError

if TYPE_CHECKING:
    from gpukit.backends.protocol import Array, Backend
    from gpukit.steps.base import Scene, Workload
    from gpukit.steps.state import Key


def graph_keys(key_added: str | None) -> tuple[str, str, str]:
    """Name a graph's entry in `uns`, its connectivities and its distances."""
    if key_added is None:
        return "neighbors", "connectivities", "distances"
    return key_added, f"{key_added}_connectivities", f"{key_added}_distances"


def csr_graph(backend: Backend, weights: Array, indices: Array, offsets: Array) -> Any:
    """Bring a square matrix to the host, with 64-bit indices only if it needs them."""
    from scipy import sparse

    index_type, size = np.int32 if len(weights) < 2**31 else np.int64, len(offsets) - 1
    arrays = weights, indices.astype(index_type, copy=False), offsets.astype(index_type, copy=False)
    return sparse.csr_matrix(tuple(map(backend.to_host, arrays)), shape=(size, size))


def expected_edges(work: Workload, neighbors_key: str | None, obsp: str | None = None) -> int:
    """Return the entries of the graph that `read_graph` will find, or else of the largest."""
    name = obsp or graph_keys(None if neighbors_key == "neighbors" else neighbors_key)[1]
    return work.edges.get(name, max(work.edges.values(), default=0))


def read_graph(scene: Scene, neighbors_key: str | None, obsp: str | None = None) -> tuple[Any, Key]:
    """Return connectivities as CSR, not to be written to, and where they came from."""
    from scipy import sparse

    name = obsp
    if name is None:
        about = scene.tables["uns"].get(neighbors_key or "neighbors")
        if about is None and neighbors_key not in (None, "neighbors"):
            scene.read("uns", str(neighbors_key), asked_by="neighbors_key")
        name = about.get("connectivities_key") if hasattr(about, "get") else None
        name = name or "connectivities"
        if name not in scene.tables["obsp"]:
            raise InputError(f"There is no graph in obsp[{name!r}]. Run neighbors() first.")
    graph = sparse.csr_matrix(scene.read("obsp", name, asked_by="obsp"))
    if (
        not graph.nnz
        or not 0 <= graph.data.min() <= graph.data.max() < np.inf
        or not graph.data.max()
    ):
        raise InputError(f"obsp[{name!r}] must have edges, with finite weights and none negative.")
    return graph, ("obsp", name)
