"""What a backend does. Arrays typed `Array` are the backend's own: NumPy's or CuPy's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from contextlib import AbstractContextManager

    from numpy.typing import NDArray

    from gpukit.backends.harmony import HarmonyKernels
    from gpukit.backends.trajectories import TrajectoryKernels
    from gpukit.bitpacking import Runs
    from gpukit.blocks import BitPackedBlock, Block, ValueRange

Array: TypeAlias = Any

#: How many gene sets `cell_sums` totals at once, beside the kept genes.
SETS_AT_ONCE = 3
#: The low bits of a rank key, which name the cell's group.
GROUP_BITS = 14
#: The most neighbors that `marked_neighbors` looks at.
MOST_COUNTED = 1000


class DeviceFullError(MemoryError):
    """The GPU refused an allocation. The step can be tried again with less on it."""


@dataclass(frozen=True)
class Reading:
    """How a kernel turns a stored value into the one it works on, in the order of the fields."""

    #: A multiplier for every row of the matrix.
    factors: Array | None = None
    #: If not zero, x becomes log(1 + x) times this.
    log_gain: float = 0.0
    #: If not zero, x becomes exp(x times this) - 1.
    exp_gain: float = 0.0
    #: An upper limit for every gene.
    ceilings: Array | None = None
    #: A limit for every row: x becomes 1 above it, and 0 otherwise.
    thresholds: Array | None = None


@dataclass(frozen=True)
class Columns:
    """How genes become the columns of a dense tile."""

    #: int32: each gene's column, or -1.
    of_gene: Array
    #: float64, a row a column: shift, gain, low, high. x becomes clip((x - shift) * gain).
    affine: Array
    #: float32: what a zero becomes in each column.
    background: Array


class Grouping(NamedTuple):
    """Where a sum by group puts each entry: each row's group, and each gene's column or -1."""

    labels: Array
    of_gene: Array


class NullModel(NamedTuple):
    """Pearson residuals' negative binomial: the mean is a row's total times a gene's fraction."""

    totals: Array
    fractions: Array
    #: 1 / theta, and the bound on a residual.
    dispersion: float
    clip: float


class Fit(NamedTuple):
    """A regression, and the scaling of its residuals, for the columns of a tile. All float32."""

    #: For every row of the matrix: a weight for each row of `coefficients`, or its one int32 row.
    design: Array
    coefficients: Array
    #: A row of shifts and one of gains, and the bounds after them.
    scaling: Array
    low: float
    high: float


@dataclass(frozen=True)
class Keys:
    """uint64 keys that sort by gene, then by float32 value, then by group."""

    #: From the top: the gene, the value's bits made to sort as numbers do, and GROUP_BITS.
    buffer: Array
    #: One uint64: how many have been written.
    count: Array


@dataclass(frozen=True)
class Graph:
    """A square CSR matrix. On a GPU: int64 offsets, int32 indices and float32 weights."""

    offsets: Array
    indices: Array
    weights: Array

    @property
    def size(self) -> int:
        """The number of nodes."""
        return len(self.offsets) - 1

    def as_csr(self) -> Any:
        """Wrap arrays that are on the host."""
        from scipy import sparse

        return sparse.csr_matrix((self.weights, self.indices, self.offsets), (self.size,) * 2)


@dataclass(frozen=True)
class UmapOptions:
    """The parameters of a layout, under umap-learn's names."""

    a: float
    b: float
    gamma: float
    alpha: float
    negatives: int
    epochs: int
    seed: int
    #: Whether to start from the graph's spectrum, for which the given start is a hint.
    spectral: bool


class Portion(NamedTuple):
    """One of so many about equal parts of a search's queries. The backend says which they are."""

    number: int
    of: int

    @property
    def is_whole(self) -> bool:
        """Whether there is no other."""
        return self.of == 1


WHOLE = Portion(0, 1)


@dataclass
class Usage:
    """The most device memory that gpukit held during a session."""

    peak_device_bytes: int = 0


class Backend(Protocol):
    """Kernels over one block. `rows` are int32 rows of the whole matrix, all inside the block."""

    name: str
    #: The array module.
    xp: Any
    harmony: HarmonyKernels

    def session(self, device_budget: int) -> AbstractContextManager[Usage]:
        """Set up the device and its allocator for a step, and translate its errors."""

    def asarray(self, array: NDArray[Any]) -> Array:
        """Bring a host array to the backend."""

    def to_host(self, array: Array, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Bring an array to the host, into the contiguous `out` if that is given."""

    def keep_pace(self) -> None:
        """Wait for all but the latest queued work, so that progress and interrupts are timely."""

    def checksum(self, block: Block, out: Array) -> None:
        """Add the block's checksum to the single uint64 in `out`."""

    def kept_entries(
        self, block: Block, rows: Array, of_gene: Array, starts: Array, out: tuple[Array, Array]
    ) -> None:
        """Copy these rows' entries to `out`, each row's from its int32 start on, zeros left out.

        `of_gene` is int32: each gene's new number, or -1 to leave it out. `out` takes those as
        uint32, and the values as uint32, float32 or float64, which must hold them.
        """

    def pack_runs(self, values: Array, *, differences: bool) -> Runs:
        """Return `bitpacking.pack` of contiguous uint32, on the host."""

    def cell_sums(self, block: Block, flags: Array, out: Array) -> None:
        """Fill the block's columns of `out`: genes detected, total, and a total for each set.

        Bit 0 of a gene's flags says that it is kept; the next bits, which sets it is in.
        """

    def top_sums(self, block: Block, flags: Array, top: int, out: Array) -> None:
        """Fill the block's part of `out` with each cell's sum over its `top` largest kept genes."""

    def gene_totals(self, block: Block, rows: Array, out: Array) -> None:
        """Add to the rows of `out`: cells detected, and each total in a coarse and a fine part.

        Coarse parts are multiples of 1/256, so their sum is exact in any order.
        """

    def gene_moments(self, block: Block, rows: Array, reading: Reading, out: Array) -> None:
        """Add each gene's sum and sum of squares to the two rows of `out`."""

    def group_sums(
        self,
        block: Block,
        rows: Array,
        reading: Reading,
        grouping: Grouping,
        power: int,
        scales: Array,
        out: Array,
    ) -> None:
        """Add to the int64 `out` each entry to the power 0, 1 or 2, times its column's scale."""

    def weighted_sums(
        self, block: Block, rows: Array, reading: Reading, weights: Array, out: Array
    ) -> None:
        """Add to the rows of `out` each gene's sums, weighted by the two float32 of every row."""

    def residual_sums(self, block: Block, rows: Array, model: NullModel, out: Array) -> None:
        """Add to the rows of `out` each entry's residual and its square, less those of a zero."""

    def subtract_fit(self, tile: Array, rows: Array, fit: Fit) -> None:
        """Replace the columns of a tile, which may be part of a wider one, by their residuals."""

    def densify(
        self, block: Block, rows: Array, reading: Reading, columns: Columns, out: Array
    ) -> None:
        """Write these rows into the float32 tile `out`, whose width is a multiple of four."""

    def add_gram(self, tile: Array, out: Array) -> None:
        """Add `tile.T @ tile` to the float64 `out`; only the lower triangle need be right."""

    def top_eigenpairs(self, matrix: Array, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the largest eigenvalues, descending, and their vectors, from a lower triangle."""

    def rank_keys(
        self, block: Block, rows: Array, reading: Reading, groups: Array, genes: range, out: Keys
    ) -> None:
        """Append a key for each entry of these genes, its value times its factor, in any order."""

    def rank_sums(
        self, keys: Array, starts: Array, n_cells: int, n_groups: int
    ) -> tuple[Array, Array]:
        """From sorted keys, and where each gene's begin, rank the values among `n_cells`.

        Return twice the sum of the keys' ranks, genes by groups, and for each gene the sum of
        t^3 - t over its runs of t tied keys.
        """

    def nearest(self, points: Array, count: int, rows: NDArray[Any] | None) -> tuple[Array, Array]:
        """Return the nearest others of these rows, or of all: int32 ids and float32 distances.

        Points are float32, with no coordinate above 1 in size. The nearest comes first.
        """

    def nearest_portion(
        self, points: Array, count: int, portion: Portion
    ) -> tuple[NDArray[Any], Array, Array]:
        """Return the rows of a portion, and their `nearest`."""

    def marked_neighbors(
        self, points: Array, first_marked: int, count: int, advance: Callable[[int], object]
    ) -> NDArray[Any]:
        """Count, among each point's nearest and with itself, the rows from `first_marked` on.

        Points are float32, about the origin. Ties go to unmarked rows. `advance` hears of progress.
        """

    def list_search(self, points: Array, count: int, seed: int) -> ListSearch:
        """Prepare an approximate `nearest`."""

    def connectivities(self, ids: Array, distances: Array, method: str) -> Graph:
        """Weigh neighbor lists by "umap", "gauss" or "jaccard", and make them symmetric."""

    def is_symmetric(self, graph: Graph) -> bool:
        """Compare a graph with its transpose."""

    def leiden(
        self, graph: Graph, resolution: float, iterations: int, seed: int
    ) -> tuple[Array, float]:
        """Return the clusters of a symmetric graph, from 0 without gaps, and their modularity."""

    def embed(self, graph: Graph, start: NDArray[Any], options: UmapOptions) -> Array:
        """Return the UMAP layout of a symmetric graph, in the shape of the float32 `start`."""

    def trajectories(self) -> TrajectoryKernels:
        """Import the kernels of diffusion maps, Moran's I and t-SNE."""


class ListSearch(Protocol):
    """Inverted lists. Effort is a whole number, and the number of points is enough for anything."""

    def efforts(
        self, rows: NDArray[Any], neighbors: NDArray[Any], min_recall: float
    ) -> NDArray[Any]:
        """Learn from the true neighbors of some rows; return the least effort that finds each."""

    def rows(self, portion: Portion) -> NDArray[Any]:
        """Return the rows of a portion, ascending."""

    def run(self, effort: int, portion: Portion) -> tuple[Array, Array]:
        """Return what `Backend.nearest` would for those rows, as far as this effort finds it."""


class DeviceWriter(Protocol):
    """Fills a new device buffer from host threads."""

    buffer: Array

    def staging(self, nbytes: int) -> NDArray[Any]:
        """Return this thread's pinned bytes, to be filled and then given to `write`."""

    def write(self, offset: int, data: NDArray[Any]) -> None:
        """Copy bytes to their place in the buffer, and wait until they are there."""


class UploadedEntries(NamedTuple):
    """Entries on the device as a file holds them. Bounds count from their first, modulo 2^32."""

    genes: Runs
    #: Runs, or the entries' floats.
    values: Runs | Array
    #: The first entry's place in its run, and how many there are.
    skip: int
    entries: int


class Decoded(NamedTuple):
    """What decoding a block found."""

    page_sums: NDArray[Any]
    #: Whether bounds or genes are out of range, genes do not rise, or a value is not from 0 up.
    unsound: bool
    too_narrow: bool
    #: The entries' part of the block's checksum.
    checksum: int
    values: ValueRange


class DeviceCodec(Protocol):
    """Packing and unpacking on the device."""

    def decode(
        self, uploaded: Array, entries: Sequence[UploadedEntries], n_vars: int, block: Block
    ) -> Decoded:
        """Fill a block that has its offsets, from views of whole pages that are not trusted."""

    def bit_packed(self, block: Block) -> Block:
        """Return a block of `Layout.PACKED` bit-packed, or as it is if that saves nothing."""

    def unpacked(self, block: BitPackedBlock) -> Block:
        """Return a block as the kernels read it."""


class DeviceMemory(Protocol):
    """The memory of a backend that is not the host's."""

    #: Whether it is the same RAM as the host's, as on a DGX Spark.
    is_unified: bool
    codec: DeviceCodec

    @property
    def epoch(self) -> object:
        """Changes when buffers from before can no longer stay."""

    def writer(self, nbytes: int) -> DeviceWriter:
        """Allocate a block's buffer."""

    def capacity(self) -> int:
        """Return the bytes that are free, or gpukit's already."""

    def pinned_bytes(self) -> int:
        """Return the host memory that transfers hold."""

    def unpin(self) -> None:
        """Give that back. Pinning is slow, so it is otherwise kept from one dataset to the next."""

    def trim(self) -> None:
        """Give what is not in use back to the driver."""
