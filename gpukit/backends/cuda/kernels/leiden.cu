// The moving and refining phases of Leiden, a warp a node.
//
// Nodes go in BATCHES batches. One kernel lets a batch decide, reading only; another applies the
// decisions. Weights are integers, so atomic sums are exact, and the result has no chance in it.
#include "common.cuh"

struct Level {
    const i64* offsets;
    const int* indices;
    // float where `scale` is not zero, which saves a copy of the cells' graph; otherwise i64.
    const void* weights;
    const i64* volumes;
    // Hash tables for nodes of high degree, empty between uses. Nodes that take turns share one.
    const i64* table_starts;
    int* table_labels;
    u64* table_sums;
    double scale;
    double penalty;  // resolution over total volume
    i64 size;

    INLINE i64 weight(i64 edge) const {
        return scale ? (i64)ceil(((const float*)weights)[edge] * scale) : ((const i64*)weights)[edge];
    }
};

// Each run of BATCHES consecutive nodes gives one to every batch, in an order that `salt` picks.
INLINE int batch_of(int node, u32 salt) { return (node - scramble(node / BATCHES + salt)) % BATCHES; }
INLINE i64 node_of_warp(int batch, u32 salt) {
    return warp_in_grid() * BATCHES + (scramble(warp_in_grid() + salt) + batch) % BATCHES;
}

KERNEL sum_weights(Level level, i64* volumes) {
    const i64 node = warp_in_grid();
    if (node >= level.size) return;
    i64 sum = 0;
    for (i64 edge = level.offsets[node] + lane_id(); edge < level.offsets[node + 1]; edge += 32)
        sum += level.weight(edge);
    sum = warp_sum(sum);
    if (lane_id() == 0) volumes[node] = sum;
}

// The size of the hash table of each run of BATCHES nodes.
KERNEL table_slots(Level level, u64* slots) {
    const i64 node = thread_in_grid();
    if (node >= level.size) return;
    const u64 degree = level.offsets[node + 1] - level.offsets[node];
    if (degree > 32) atomicMax(slots + node / BATCHES, 2 * degree);
}

// Calls `visit(label, weight)`, on some lane, for each label among a node's neighbors but -1.
template <typename LabelOf, typename Visit>
INLINE void visit_labels(const Level& level, int node, LabelOf label_of, Visit visit) {
    const i64 start = level.offsets[node], degree = level.offsets[node + 1] - start;
    const auto label_at = [&](i64 i) {
        const int other = level.indices[start + i];
        return other == node ? -1 : label_of(other);
    };
    if (degree <= 32) {
        const int label = lane_id() < degree ? label_at(lane_id()) : -1;
        const i64 weight = label < 0 ? 0 : level.weight(start + lane_id());
        i64 sum = 0;
        for (int lane = 0; lane < degree; ++lane) {
            const i64 theirs = __shfl_sync(WHOLE_WARP, weight, lane);
            if (__shfl_sync(WHOLE_WARP, label, lane) == label) sum += theirs;
        }
        if (label >= 0) visit(label, sum);
        return;
    }
    int* labels = level.table_labels + level.table_starts[node / BATCHES];
    u64* sums = level.table_sums + level.table_starts[node / BATCHES];
    const u32 slots = 2 * degree;
    for (i64 i = lane_id(); i < degree; i += 32) {
        const int label = label_at(i);
        if (label < 0) continue;
        u32 slot = __umulhi(scramble(label), slots);
        for (int found; (found = atomicCAS(labels + slot, -1, label)) != -1 && found != label;)
            slot = slot + 1 == slots ? 0 : slot + 1;
        atomicAdd(sums + slot, (u64)level.weight(start + i));
    }
    __syncwarp();
    for (u32 slot = lane_id(); slot < slots; slot += 32) {
        // Atomics act in the second-level cache, so these loads pass the first.
        const int label = __ldcg(labels + slot);
        if (label < 0) continue;
        visit(label, (i64)__ldcg(sums + slot));
        labels[slot] = -1, sums[slot] = 0;
    }
}

// The best label so far. Equal gains are settled by the labels, never by the order of arrival.
struct Choice {
    double gain = -1e300;
    int label = -1;

    INLINE void offer(double other_gain, int other, u32 salt) {
        if (other_gain > gain || (other_gain == gain && scramble(other + salt) > scramble(label + salt)))
            gain = other_gain, label = other;
    }
    INLINE void agree(u32 salt) {
        for (int step = 16; step; step >>= 1)
            offer(__shfl_xor_sync(WHOLE_WARP, gain, step), __shfl_xor_sync(WHOLE_WARP, label, step), salt);
    }
};

// Community size + node is the node's own, to leave for when every other choice is a loss.
KERNEL choose_moves(Level level, int batch, u32 salt, const int* communities, const i64* totals,
                    u8* active, int* choices) {
    const i64 node = node_of_warp(batch, salt);
    if (node >= level.size || !active[node]) return;
    const int own = communities[node];
    const double cost = level.penalty * level.volumes[node];
    Choice best;
    i64 to_own = 0;
    visit_labels(level, node, [&](int other) { return communities[other]; }, [&](int label, i64 weight) {
        if (label == own) to_own = weight;
        else best.offer(weight - cost * totals[label], label, salt);
    });
    if (totals[level.size + node] == 0) best.offer(0, level.size + node, salt);
    best.agree(salt);
    for (int step = 16; step; step >>= 1) to_own = max(to_own, __shfl_xor_sync(WHOLE_WARP, to_own, step));
    if (lane_id() == 0) {
        active[node] = 0;
        if (best.gain > to_own - cost * (totals[own] - level.volumes[node])) choices[node] = best.label;
    }
}

KERNEL apply_moves(Level level, int batch, u32 salt, int* communities, u64* totals, u8* active,
                   int* choices, int* n_moves) {
    const i64 node = node_of_warp(batch, salt);
    if (node >= level.size) return;
    const int chosen = choices[node];
    if (chosen < 0) return;
    for (i64 edge = level.offsets[node] + lane_id(); edge < level.offsets[node + 1]; edge += 32)
        active[level.indices[edge]] = 1;
    __syncwarp();
    if (lane_id() == 0) {
        atomicAdd(totals + communities[node], (u64)-level.volumes[node]);
        atomicAdd(totals + chosen, (u64)level.volumes[node]);
        atomicAdd(n_moves, 1);
        communities[node] = chosen, choices[node] = -1, active[node] = 1;
    }
}

// A node that is alone joins a neighbor's part of its community. No one ever leaves a part, and
// none joins a lone node that may be moving at the same moment, so every part is connected.
KERNEL choose_joins(Level level, int batch, u32 salt, const int* communities, const int* parts,
                    const i64* totals, const u8* alone, int* choices) {
    const i64 node = node_of_warp(batch, salt);
    if (node >= level.size || !alone[node]) return;
    const int own = communities[node];
    const double cost = level.penalty * level.volumes[node];
    Choice best;
    visit_labels(
        level, node,
        [&](int other) {
            const bool unsteady = alone[other] && batch_of(other, salt) == batch;
            return communities[other] == own && !unsteady ? parts[other] : -1;
        },
        [&](int label, i64 weight) { if (weight) best.offer(weight - cost * totals[label], label, salt); });
    best.agree(salt);
    if (lane_id() == 0 && best.gain >= 0) choices[node] = best.label;
}

KERNEL apply_joins(Level level, int* parts, u64* totals, u8* alone, int* choices) {
    const i64 node = thread_in_grid();
    if (node >= level.size || choices[node] < 0) return;
    const int chosen = choices[node];
    atomicAdd(totals + chosen, (u64)level.volumes[node]);
    parts[node] = chosen, choices[node] = -1, alone[node] = alone[chosen] = 0;
}

// Numbers the edges that leave parts `first` to `last`, by the parts at their ends. With `keys` null
// it only counts each part's, and `cursors` start at zero; otherwise at the sums of those counts.
KERNEL edges_between(Level level, const int* parts, i64 n_parts, int first, int last, u64* cursors,
                     i64 base, i64* keys, i64* weights) {
    const i64 node = warp_in_grid();
    if (node >= level.size || parts[node] < first || parts[node] > last) return;
    const int own = parts[node];
    const i64 stop = level.offsets[node + 1];
    for (i64 start = level.offsets[node]; start < stop; start += 32) {
        const i64 edge = start + lane_id();
        const int other = edge < stop ? parts[level.indices[edge]] : own;
        const u32 leaving = __ballot_sync(WHOLE_WARP, other != own);
        u64 place = lane_id() == 0 && leaving ? atomicAdd(cursors + own, (u64)__popc(leaving)) : 0;
        place = __shfl_sync(WHOLE_WARP, place, 0) - base + __popc(leaving & ((1u << lane_id()) - 1));
        if (keys && other != own) keys[place] = own * n_parts + other, weights[place] = level.weight(edge);
    }
}

// Marks the first of each run of equal keys, in their sorted `order`.
KERNEL mark_runs(const i64* keys, const i64* order, i64 count, int* begins) {
    const i64 at = thread_in_grid();
    if (at < count) begins[at] = at == 0 || keys[order[at]] != keys[order[at - 1]];
}

// Makes one edge of each run. `runs` counts them from one, and the sums start at zero.
KERNEL sum_runs(const i64* keys, const i64* order, i64 count, const int* runs, const i64* weights,
                i64 n_parts, u64* degrees, int* indices, u64* sums) {
    const i64 at = thread_in_grid();
    if (at >= count) return;
    atomicAdd(sums + runs[at] - 1, (u64)weights[order[at]]);
    if (at && runs[at] == runs[at - 1]) return;
    const i64 key = keys[order[at]];
    indices[runs[at] - 1] = key % n_parts;
    atomicAdd(degrees + key / n_parts, 1ull);
}
