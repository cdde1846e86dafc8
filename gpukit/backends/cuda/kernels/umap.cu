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

KERNEL umap_epoch(const i64* offsets, const int* __restrict__ indices, const float* __restrict__ weights,
                  int n_cells, float to_rate, int epoch, Forces forces, int n_negatives, u32 seed,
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
    const int degree = offsets[cell + 1] - start;
    // The last edge has the last word, so each epoch begins at another.
    const int first = __umulhi(random, degree);
    const auto edge_at = [&](int i) { return start + (first + i < degree ? first + i : first + i - degree); };
    const auto is_due = [&](i64 edge) {
        const float rate = weights[edge] * to_rate;
        return floorf((epoch + 1) * rate) > floorf(epoch * rate);
    };
    for (int i = 0;; ++i) {
        // Skipping is a loop of its own, so that a warp does the costly part together.
        while (i < degree && !is_due(edge_at(i))) ++i;
        if (i >= degree) break;
        const Position neighbor = before[indices[edge_at(i)]];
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
    const i64 cell = thread_in_grid();
    if (cell >= n_cells) return;
    Position sum = {};
    float total = 0;
    for (i64 edge = offsets[cell]; edge < offsets[cell + 1]; ++edge) {
        const Position other = now[indices[edge]];
        total += weights[edge];
        for (int d = 0; d < DIMS; ++d) sum.at[d] += weights[edge] * other.at[d];
    }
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
