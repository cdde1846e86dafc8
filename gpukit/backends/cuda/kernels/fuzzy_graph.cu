// UMAP's connectivities from neighbor lists: weights, then their fuzzy union as CSR.
#include "common.cuh"

// Finds the bandwidth at which a cell's weights sum to log2(k), to umap-learn's tolerance.
KERNEL directed_weights(const float* all_distances, int n_points, int count, float* weights) {
    const i64 point = thread_in_grid();
    if (point >= n_points) return;
    const float* distances = all_distances + point * count;
    float nearest = 0, total = 0;
    for (int i = count - 1; i >= 0; --i) {
        total += distances[i];
        if (distances[i] > 0) nearest = distances[i];
    }
    auto weight = [&](int i, float bandwidth) {
        return distances[i] > nearest ? expf((nearest - distances[i]) / bandwidth) : 1.0f;
    };
    const float target = log2f(count + 1);
    float low = 0, high = 0, bandwidth = 1;
    for (int round = 0; round < 64; ++round) {
        float sum = 0;
        for (int i = 0; i < count; ++i) sum += weight(i, bandwidth);
        if (fabsf(sum - target) < 1e-5f) break;
        (sum > target ? high : low) = bandwidth;
        bandwidth = high == 0 ? 2 * bandwidth : (low + high) / 2;
    }
    bandwidth = fmaxf(bandwidth, 1e-3f * total / (count + 1));
    for (int i = 0; i < count; ++i) weights[point * count + i] = weight(i, bandwidth);
}

struct Edge { int from, to; float weight; };

// Gives each edge of the union a place in its row. With `edges` null it only counts them, and
// `cursors` start at zero; otherwise they start at the row offsets.
KERNEL place_edges(const int* ids, const float* weights, i64 n_edges, int count, u64* cursors, Edge* edges) {
    const i64 edge = thread_in_grid();
    if (edge >= n_edges) return;
    const int from = edge / count, to = ids[edge];
    float back = -1;
    for (i64 i = (i64)to * count; i < (i64)(to + 1) * count; ++i)
        if (ids[i] == from) back = weights[i];
    const float forth = weights[edge];
    const float weight = back < 0 ? forth : __fadd_rn(forth, back) - __fmul_rn(forth, back);
    if (weight == 0) return;
    u64 place = atomicAdd(cursors + from, 1ull);
    if (edges) edges[place] = {from, to, weight};
    if (back >= 0) return;
    place = atomicAdd(cursors + to, 1ull);
    if (edges) edges[place] = {to, from, weight};
}

// Sorts each row, which also undoes the chance order of the atomics.
KERNEL order_edges(const Edge* edges, i64 n_edges, const i64* offsets, int* indices, float* weights) {
    const i64 at = thread_in_grid();
    if (at >= n_edges) return;
    const Edge edge = edges[at];
    const i64 start = offsets[edge.from], stop = offsets[edge.from + 1];
    i64 place = start;
    for (i64 i = start; i < stop; ++i) place += edges[i].to < edge.to;
    indices[place] = edge.to;
    weights[place] = edge.weight;
}
