// Rank sums, for Wilcoxon's test. A key is a gene, a value and a group: see backends.protocol.
#include "entries.cuh"

// Appends a key for each entry of genes first_gene to stop_gene, in no fixed order. A warp a row.
KERNEL rank_keys(Block block, const int* rows, int n_rows, Reading reading, const int* groups,
                 u32 first_gene, u32 stop_gene, u64* keys, u64* n_keys) {
    if (warp_in_grid() >= n_rows) return;
    const int row = rows[warp_in_grid()], local = row - block.first_row;
    const int bound = first_at_or_past(block, local, lane_id() ? stop_gene : first_gene, ~0u);
    const int start = __shfl_sync(WHOLE_WARP, bound, 0), stop = __shfl_sync(WHOLE_WARP, bound, 1);
    int count = 0;
    for (int at = start + lane_id(); at < stop; at += 32) count += load_entry(block, at, stop).value != 0;
    count = warp_sum(count);
    u64 place = __shfl_sync(WHOLE_WARP, lane_id() ? 0 : atomicAdd(n_keys, (u64)count), 0);
    for (int at = start; at < stop; at += 32) {
        const Entry entry = load_entry(block, at + lane_id(), stop);
        const u32 present = __ballot_sync(WHOLE_WARP, entry.value != 0);
        const u64 value = rank_key(entry.value * reading.factor(row));
        if (entry.value != 0)
            keys[place + __popc(present & ((1u << lane_id()) - 1))] =
                ((u64)(entry.gene - first_gene) << 32 | value) << GROUP_BITS | groups[row];
        place += __popc(present);
    }
}

// How far the run of keys with the same gene and value reaches from `at`, in one direction.
INLINE i64 run_reach(const u64* keys, i64 at, i64 direction, i64 room) {
    const auto ties = [&](i64 step) { return step <= room && (keys[at + direction * step] ^ keys[at]) >> GROUP_BITS == 0; };
    i64 reach = 0, step = 1;
    for (; ties(reach + step); step *= 2) reach += step;
    for (step /= 2; step; step /= 2)
        if (ties(reach + step)) reach += step;
    return reach;
}

KERNEL rank_sums(const u64* keys, i64 n_keys, const i64* starts, i64 n_cells, int n_groups,
                 u64* twice_ranks, u64* ties) {
    const i64 at = thread_in_grid();
    if (at >= n_keys) return;
    const i64 gene = keys[at] >> (32 + GROUP_BITS), start = starts[gene], stop = starts[gene + 1];
    const i64 below = run_reach(keys, at, -1, at - start), above = run_reach(keys, at, 1, stop - 1 - at);
    const bool positive = keys[at] >> (31 + GROUP_BITS) & 1;
    const i64 first_rank = at - below - start + 1 + (positive ? n_cells - (stop - start) : 0);
    atomicAdd(twice_ranks + gene * n_groups + (keys[at] & ((1 << GROUP_BITS) - 1)), 2 * first_rank + below + above);
    if (below == 0 && above > 0) {
        // The run's length cubed, less its length, can pass 64 bits: it is added in two parts.
        const u64 length = above + 1, excess = length * length - 1;
        atomicAdd(ties + 2 * gene, (excess >> 32) * length);
        atomicAdd(ties + 2 * gene + 1, (excess & 0xffffffffu) * length);
    }
}
