// Connectivities from neighbor lists: a weight for each listed pair, then their union as CSR.
#include "common.cuh"

// Finds the bandwidth at which a cell's weights sum to log2(k), to umap-learn's tolerance.
KERNEL umap_weights(const float* all_distances, int n_points, int count, float* weights) {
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

// The lists are sorted, so a cell's squared bandwidth, the median of its squares, is at hand.
KERNEL gauss_weights(const int* ids, const float* distances, i64 n_edges, int count, float* weights) {
    const i64 edge = thread_in_grid();
    if (edge >= n_edges) return;
    const auto square = [&](i64 at) { return (double)distances[at] * distances[at]; };
    const auto width = [&](i64 point) {
        return (square(point * count + (count - 1) / 2) + square(point * count + count / 2)) / 2;
    };
    const double own = width(edge / count), other = width(ids[edge]), both = own + other;
    weights[edge] = both > 0 ? sqrt(2 * sqrt(own * other) / both) * exp(-square(edge) / both) : square(edge) == 0;
}

// Both lists are sorted by id here, so one walk counts what they share.
KERNEL jaccard_weights(const int* __restrict__ ids, i64 n_edges, int count, float* weights) {
    const i64 edge = thread_in_grid();
    if (edge >= n_edges) return;
    const int *own = ids + edge / count * count, *other = ids + (i64)ids[edge] * count;
    int shared = 0;
    for (int i = 0, j = 0; i < count && j < count;) {
        const int mine = own[i], theirs = other[j];
        shared += mine == theirs, i += mine <= theirs, j += mine >= theirs;
    }
    weights[edge] = (float)shared / (2 * count - shared);
}

KERNEL sort_lists(const int* __restrict__ ids, i64 n_edges, int count, int* sorted) {
    const i64 edge = thread_in_grid();
    if (edge >= n_edges) return;
    const i64 start = edge / count * count;
    int rank = 0;
    for (int i = 0; i < count; ++i) rank += ids[start + i] < ids[edge];
    sorted[start + rank] = ids[edge];
}

// How the weights of a pair's two directions become one; a missing direction is zero.
enum Union { FUZZY, LARGER, MEAN };

struct Edge { int from, to; float weight; };

// Gives each edge of the union a place in its row. With `edges` null it only counts them, and
// `cursors` start at zero; otherwise they start at the row offsets.
KERNEL place_edges(const int* ids, const float* weights, i64 n_edges, int count, Union rule,
                   u64* cursors, Edge* edges) {
    const i64 edge = thread_in_grid();
    if (edge >= n_edges) return;
    const int from = edge / count, to = ids[edge];
    float back = -1;
    for (i64 i = (i64)to * count; i < (i64)(to + 1) * count; ++i)
        if (ids[i] == from) back = weights[i];
    const float low = fmaxf(fminf(weights[edge], back), 0), high = fmaxf(weights[edge], back);
    const float weight = rule == FUZZY ? high + low - high * low : rule == LARGER ? high : (high + low) / 2;
    if (weight == 0) return;
    u64 place = atomicAdd(cursors + from, 1ull);
    if (edges) edges[place] = {from, to, weight};
    if (back >= 0) return;
    place = atomicAdd(cursors + to, 1ull);
    if (edges) edges[place] = {to, from, weight};
}

// Sorts each row, which also undoes the chance order of the atomics. Rows longer than `longest`,
// as of a cell with thousands of copies, are only copied: the launcher sorts those.
KERNEL order_edges(const Edge* edges, i64 n_edges, const i64* offsets, int longest, int* indices,
                   float* weights) {
    const i64 at = thread_in_grid();
    if (at >= n_edges) return;
    const Edge edge = edges[at];
    const i64 start = offsets[edge.from], stop = offsets[edge.from + 1];
    i64 place = start;
    if (stop - start > longest) place = at;
    else for (i64 i = start; i < stop; ++i) place += edges[i].to < edge.to;
    indices[place] = edge.to;
    weights[place] = edge.weight;
}

// Sums a mark of each edge less the mark of its reverse, which is zero for a symmetric graph.
KERNEL asymmetry(const i64* offsets, const int* indices, const float* weights, int n_points, u64* out) {
    const i64 point = thread_in_grid();
    u64 sum = 0;
    if (point < n_points)
        for (i64 edge = offsets[point]; edge < offsets[point + 1]; ++edge) {
            const u64 weight = __float_as_uint(weights[edge]);
            sum += weight * scramble(scramble(point) + indices[edge]);
            sum -= weight * scramble(scramble(indices[edge]) + point);
        }
    sum = warp_sum(sum);
    if (lane_id() == 0) atomicAdd(out, sum);
}
