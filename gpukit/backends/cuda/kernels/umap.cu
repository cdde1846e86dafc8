// UMAP's layout in DIMS dimensions.
//
// In an epoch a cell moves only itself, against where all others stood when the epoch began. So
// there is no race and no atomic, and the same seed gives the same bits.
#include "common.cuh"

struct __align__(DIMS == 2 ? 8 : 4) Position { float at[DIMS]; };

struct Forces { float a, b, gamma, step; };

// Moves `own` by a multiple of its offset from `other`: `strength(squared distance)`.
template <typename Strength>
INLINE void nudge(Position& own, const Position& other, float step, Strength strength) {
    float square = 0;
    for (int d = 0; d < DIMS; ++d) square += (own.at[d] - other.at[d]) * (own.at[d] - other.at[d]);
    if (square < 1e-30f) return;
    const float multiple = strength(square);
    for (int d = 0; d < DIMS; ++d)
        own.at[d] += step * fminf(fmaxf(multiple * (own.at[d] - other.at[d]), -4.0f), 4.0f);
}

// Writes a bit for each edge: whether it pulls in this epoch. A warp takes 128 edges.
KERNEL mark_due(const float* __restrict__ weights, i64 n_edges, float to_rate, int epoch, u32* due) {
    const i64 first = 128 * warp_in_grid() + lane_id();
    float rates[4];
    for (int i = 0; i < 4; ++i) rates[i] = first + 32 * i < n_edges ? weights[first + 32 * i] * to_rate : 0;
    for (int i = 0; i < 4; ++i) {
        const u32 bits = __ballot_sync(WHOLE_WARP, floorf((epoch + 1) * rates[i]) > floorf(epoch * rates[i]));
        if (lane_id() == 0 && first + 32 * i < n_edges) due[first / 32 + i] = bits;
    }
}

KERNEL umap_epoch(const i64* offsets, const int* __restrict__ indices, const u32* __restrict__ due,
                  int n_cells, int epoch, Forces forces, int n_negatives, u32 seed,
                  const Position* __restrict__ before, Position* after) {
    const i64 cell = thread_in_grid();
    if (cell >= n_cells) return;
    const auto attraction = [&](float square) {
        const float power = forces.a * __powf(square, forces.b);
        return __fdividef(-2 * forces.b * power, square * (power + 1));
    };
    const auto repulsion = [&](float square) {
        const float power = forces.a * __powf(square, forces.b);
        return __fdividef(2 * forces.gamma * forces.b, (0.001f + square) * (power + 1));
    };

    Position own = before[cell];
    u32 random = scramble(scramble(seed + epoch) + cell);
    const i64 start = offsets[cell];
    int end = offsets[cell + 1] - start;
    // The last edge has the last word, so each epoch begins at another, and goes round.
    const int first = __umulhi(random, end);
    u32 bits = 0;
    for (int from = first, next = first;; bits &= bits - 1) {
        // Skipping is a loop of its own, so that a warp does the costly part together.
        while (!bits) {
            if (next == end && end != first) next = 0, end = first;
            if (next == end) break;
            const int shift = (start + next) % 32, count = min(end - next, 32 - shift);
            bits = (due[(start + next) / 32] >> shift) & (WHOLE_WARP >> (32 - count));
            from = next, next += count;
        }
        if (!bits) break;
        const Position neighbor = before[indices[start + from + __ffs(bits) - 1]];
        nudge(own, neighbor, forces.step, attraction);
        for (int done = 0; done < n_negatives; done += 5) {
            u32 others[5];
            Position loaded[5];
            for (int n = 0; n < 5; ++n) {
                others[n] = __umulhi(scramble(random += 0x9e3779b9u), n_cells);
                loaded[n] = before[others[n]];
            }
            for (int n = 0; n < 5; ++n)
                if (done + n < n_negatives && others[n] != cell) nudge(own, loaded[n], forces.step, repulsion);
        }
        // The edge's twin in the neighbor's row pulls on this cell as well.
        nudge(own, neighbor, forces.step, attraction);
    }
    after[cell] = own;
}

// out = gain * (the weighted mean of each cell's neighbors in `now`) + keep * now + fade * out.
KERNEL diffuse(const i64* offsets, const int* __restrict__ indices, const float* __restrict__ weights,
               int n_cells, float gain, float keep, float fade, const Position* __restrict__ now, Position* out) {
    // Rows differ much in length, so a warp fetches the edges of all its cells together.
    constexpr int FETCHED = DIMS < 10 ? 128 : 1280 / (DIMS + 1);
    __shared__ Position others[8][FETCHED];
    __shared__ float pulls[8][FETCHED];
    const i64 cell = thread_in_grid(), warp = threadIdx.x / 32;
    const i64 start = offsets[min(cell, (i64)n_cells)], stop = offsets[min(cell + 1, (i64)n_cells)];
    const i64 end = __shfl_sync(WHOLE_WARP, stop, 31);
    Position sum = {};
    float total = 0;
    for (i64 first = __shfl_sync(WHOLE_WARP, start, 0); first < end; first += FETCHED) {
#pragma unroll
        for (int done = 0; done < FETCHED; done += 32) {
            const int at = min(done + lane_id(), FETCHED - 1);
            const i64 edge = min(first + at, end - 1);
            const Position other = now[indices[edge]];
            if (at == done + lane_id()) others[warp][at] = other, pulls[warp][at] = weights[edge];
        }
        __syncwarp();
        const auto place = [&](i64 edge) { return (int)min(max(edge - first, 0ll), (i64)FETCHED); };
        for (int at = place(start); at < place(stop); ++at) {
            total += pulls[warp][at];
            for (int d = 0; d < DIMS; ++d) sum.at[d] += pulls[warp][at] * others[warp][at].at[d];
        }
        __syncwarp();
    }
    if (cell >= n_cells) return;
    for (int d = 0; d < DIMS; ++d) {
        const float mean = total > 0 ? sum.at[d] / total : 0;
        out[cell].at[d] = gain * mean + keep * now[cell].at[d] + fade * out[cell].at[d];
    }
}

// Cells in the very same place feel no force between them, so each is moved a little.
KERNEL jitter(float* coordinates, i64 size, u32 seed, float width) {
    const i64 at = thread_in_grid();
    if (at < size) coordinates[at] += width * 0x1p-32f * scramble(scramble(at) + seed);
}
