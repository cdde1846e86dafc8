"""The sizes that launches are cut to. The plan reads them too, so nothing here needs a GPU."""

from __future__ import annotations

from dataclasses import dataclass

#: Threads of a block that sums by gene.
GENE_THREADS = 256
#: Queries of a search's thread block.
QUERIES_A_BLOCK = 256
#: Up to here direct differences are as fast as tensor cores, whose proofs would mostly fail.
MOST_DIRECT_DIMS = 8
#: Leiden's nodes move in this many batches a sweep; more is closer to one at a time.
LEIDEN_BATCHES = 16
#: The most that k-means holds of scores at a time.
SCORE_BYTES = 2**27
SAMPLES_A_CENTROID = 64
#: An inverted list is cut at this many times the mean length.
LONGEST_LIST = 4
LISTS_RANKED_AT_ONCE = 512
#: The most that the shortlists of one launch take.
SHORTLIST_BYTES = 2**27
#: The most that the partial sums of one launch take, unless one of them alone is more.
PARTIAL_SUM_BYTES = 2**26
#: A thread block that keeps a query's least distances: its threads, and how many they take at once.
LEAST_KEYS = {"THREADS": 512, "RUN": 8192}
#: The most of those that run at once.
LEAST_KEYS_BLOCKS = 512
#: An index's codes are padded to a multiple of this on the device.
CODE_GROUP_BYTES = 32
#: The most of an index's lists that is on the device at a time, unless one list alone is more.
LIST_BATCH_BYTES = 2**29
#: Queries times the lists that each probes, in one pass over the lists.
PROBES_AT_ONCE = 2**23


def ceil_div(size: int, step: int) -> int:
    """Return how many steps cover the size."""
    return -(-size // step)


def gap_rows(points: int) -> int:
    """Return how many queries' gaps to all points are held at once: 512 MB, but at least 64."""
    return min(max(2**27 // points, 64), points)


def leiden_sorted_edges(edges: int) -> int:
    """Return how many of a graph's edges Leiden sorts at a time, at 48 bytes each."""
    return min(max(edges // 8, 2**23), edges)


def padded_code_bytes(code_bytes: int) -> int:
    """Return the size of a row's code on the device."""
    return ceil_div(code_bytes, CODE_GROUP_BYTES) * CODE_GROUP_BYTES


def least_keys_bytes(queries: int, count: int) -> int:
    """Return what keeping the `count` least distances of each query takes, and reading them out."""
    pools = min(queries, LEAST_KEYS_BLOCKS) * (2 * count + LEAST_KEYS["RUN"])
    return 8 * pools + 26 * queries * (count + 1)


@dataclass(frozen=True)
class SearchShape:
    """A search for the `count` nearest others of `size` points."""

    size: int
    dims: int
    count: int

    @property
    def padded_size(self) -> int:
        """The points, in whole thread blocks."""
        return ceil_div(self.size, QUERIES_A_BLOCK) * QUERIES_A_BLOCK

    @property
    def centroids(self) -> int:
        """The centroids of an approximate search."""
        return max(1, min(self.size // 1024, 4096))

    @property
    def octets(self) -> int:
        """The dimensions in eights; past 128, padded to a multiple of 64."""
        return ceil_div(self.dims, 8) if self.dims <= 128 else ceil_div(self.dims, 64) * 8

    @property
    def groups(self) -> int:
        """The dimensions in 32s."""
        return ceil_div(self.octets, 4)

    @property
    def kept(self) -> int:
        """Candidates a query. The spare ones carry the proof; wide points need more."""
        spare = max(12, self.count // 4) if self.dims <= 128 else max(32, self.count // 2)
        return ceil_div(self.count + 1 + spare, 32) * 32

    @property
    def list_length(self) -> int:
        """The slots of a query's shortlist, as in shortlist.cuh."""
        return 2 * self.kept + 64

    @property
    def most_blocks(self) -> int:
        """The thread blocks whose shortlists are held at once."""
        return max(1, SHORTLIST_BYTES // (8 * self.list_length * QUERIES_A_BLOCK))
