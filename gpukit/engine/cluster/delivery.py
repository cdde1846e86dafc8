"""Getting shares of rows to their workers: by telling them where to read, or else by sending."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from gpukit import progress
from gpukit.engine.cluster import holdings
from gpukit.errors import MemoryBudgetError
from gpukit.units import format_bytes

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from gpukit.engine.cluster.link import Link
    from gpukit.engine.cluster.placement import Share
    from gpukit.engine.store import Store


def deliver(link: Link, store: Store, shares: Sequence[Share]) -> None:
    """Have workers open these shares. It ends early, with `link.lost` set, if one is lost."""
    matrix = store.source.matrix
    # A worker takes what it finds for the original, so only the driver can tell of a change.
    matrix.check_unchanged()
    with progress.track(sum(share.stop - share.start for share in shares)) as advance:
        orders = {}
        for number, share in enumerate(shares):
            part = holdings.Part(share.key, store.source.label, share.start, type(store))
            if opener := matrix.opener(share.start, share.stop):
                orders[number] = share.worker, partial(holdings.open_part, part, opener)
                continue
            if (starts := _send(link, store, share, advance)) is None:
                return
            joining = partial(holdings.join_pieces, part, starts, matrix.joiner(part.label))
            orders[number] = share.worker, joining
        link.exchange(orders, lambda _: advance(0))
    try:
        matrix.check_unchanged()
    except BaseException:
        store.release()
        raise


def _send(
    link: Link, store: Store, share: Share, advance: Callable[[int], object]
) -> list[int] | None:
    """Send a share a piece at a time. Return where each began; None if the worker was lost."""
    matrix, worker, starts, sent = store.source.matrix, share.worker, [], 0
    try:
        for rows, piece in matrix.pieces(share.start, share.stop):
            sent += sum(array.nbytes for array in piece)
            if sent > worker.budget.host:
                link.drop(share.key)
                raise MemoryBudgetError(
                    f"Workers cannot read {store.source.label} themselves, and the rows for worker "
                    f"{worker.name} do not fit in its {format_bytes(worker.budget.host)} of host "
                    "memory. Add workers, or write it to a file that they all see and open that."
                )
            taking = partial(holdings.take_piece, share.key, rows.start, piece)
            if not link.exchange({0: (worker, taking)}, lambda _: advance(0)):
                return None
            starts.append(rows.start)
            advance(len(rows))
    finally:
        matrix.release_buffers()
    return starts
