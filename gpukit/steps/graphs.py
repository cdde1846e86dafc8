"""Graphs in `obsp`: their names, writing them and reading them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.backends.protocol import Graph
from gpukit.errors import InputError
from gpukit.search.points import extremes

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gpukit.backends.protocol import Backend
    from gpukit.engine.task import Workload
    from gpukit.steps.base import StepContext


def graph_keys(key_added: str | None) -> tuple[str, str, str]:
    """Name a graph's entry in `uns`, its connectivities and its distances."""
    if key_added is None:
        return "neighbors", "connectivities", "distances"
    return key_added, f"{key_added}_connectivities", f"{key_added}_distances"


def graph_to_host(backend: Backend, graph: Graph) -> Any:
    """Return a SciPy matrix, with 64-bit indices only if it needs them."""
    index_type = np.int32 if len(graph.weights) < 2**31 else np.int64
    offsets = backend.to_host(graph.offsets.astype(index_type, copy=False))
    indices = backend.to_host(graph.indices).astype(index_type, copy=False)
    return Graph(offsets, indices, backend.to_host(graph.weights)).as_csr()


def expected_edges(work: Workload, neighbors_key: str | None, obsp: str | None = None) -> int:
    """Return a bound on the entries of the graph that `read_graph` will find.

    It is the same before and after `neighbors` has run, so that a plan foresees what is evicted.
    """
    _, name, distances = graph_keys(None if neighbors_key == "neighbors" else neighbors_key)
    if obsp is not None or name not in work.edges:
        return work.edges.get(obsp or name, max(work.edges.values(), default=0))
    return max(work.edges[name], 2 * work.edges.get(distances, 0))


def read_graph(
    context: StepContext,
    neighbors_key: str | None,
    obsp: str | None = None,
    *,
    weighted: bool = True,
    kind: str = "connectivities",
) -> tuple[Any, str]:
    """Return connectivities, or "distances", as a SciPy matrix, and their name in `obsp`.

    The graph is taken from `obsp` every time. Only reading all of it could show that the user has
    not edited it in place, and that takes as long as sending it.
    """
    from scipy import sparse

    name = obsp or _name_in_obsp(context, neighbors_key, kind)
    matrix = sparse.csr_matrix(context.read("obsp", name, asked_by="obsp"))
    return matrix if weighted else matrix != 0, name


def require_intact(matrix: Any, name: str) -> Any:
    """Return `obsp[name]` once its indices are checked, which SciPy's indexing trusts."""
    try:
        matrix.check_format()
    except ValueError:
        raise InputError(f"obsp[{name!r}] is damaged: its indices point outside it.") from None
    return matrix


def subgraph(matrix: Any, name: str, rows: NDArray[Any]) -> Any:
    """Return the part of `obsp[name]` between some cells."""
    if not (part := require_intact(matrix, name)[rows][:, rows]).nnz:
        raise InputError(f"obsp[{name!r}] has no edges between these {len(rows):,} cells.")
    return part


def checked_graph(backend: Backend, matrix: Any, name: str) -> Graph:
    """Check `obsp[name]` and bring it to a backend, where it is not to be written to."""
    graph = _to_backend(backend, matrix)
    # Compared on the host: on a GPU, `any` and each kind of comparison would first be compiled.
    low, high = extremes(graph.weights)
    if not (low >= 0 and 0 < high < np.inf):
        raise InputError(f"obsp[{name!r}] must have edges, with finite weights and none negative.")
    offsets, (low, high) = matrix.indptr, extremes(graph.indices)
    ends, in_range = [offsets[0], offsets[-1]], 0 <= low <= high < graph.size
    if ends != [0, len(graph.indices)] or (offsets[1:] < offsets[:-1]).any() or not in_range:
        raise InputError(f"obsp[{name!r}] is damaged: its indices point outside it.")
    return graph


def symmetric_graph(backend: Backend, matrix: Any, name: str) -> Graph:
    """Return `checked_graph`, or the mean of it and its transpose if they differ."""
    graph = checked_graph(backend, matrix, name)
    if not backend.is_symmetric(graph):
        del graph
        matrix = matrix.astype(np.float32)
        graph = _to_backend(backend, (matrix + matrix.T) / 2)
    return graph


def _name_in_obsp(context: StepContext, neighbors_key: str | None, kind: str) -> str:
    about = context.find("uns", neighbors_key or "neighbors")
    if about is None and neighbors_key not in (None, "neighbors"):
        context.read("uns", str(neighbors_key), asked_by="neighbors_key")
    name = about.get(f"{kind}_key") if hasattr(about, "get") else None
    if not name and neighbors_key not in (None, "neighbors"):
        raise InputError(f"neighbors_key: uns[{neighbors_key!r}] does not describe a graph.")
    name = name or kind
    if name not in context.tables["obsp"]:
        raise InputError(f"There is no graph in obsp[{name!r}]. Run neighbors() first.")
    return str(name)


def _to_backend(backend: Backend, matrix: Any) -> Graph:
    arrays = zip((matrix.indptr, matrix.indices, matrix.data), ("i8", "i4", "f4"), strict=True)
    return Graph(*(backend.asarray(array.astype(dtype, copy=False)) for array, dtype in arrays))
