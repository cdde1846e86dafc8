// What makes the tensor-core search exact: known rounding, a float32 re-rank, and a proof.
#include "common.cuh"

struct __align__(8) Candidate { float score; int point; };

INLINE u32 to_half(float value, float& rounded) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    asm("cvt.f32.f16 %0, %1;" : "=f"(rounded) : "h"(bits));
    return bits;
}

// The largest size of a coordinate less the centre's, a warp a point at a time. `out` starts at zero.
KERNEL largest_offset(const float* points, int n_points, int dims, const float* centre, u32* out) {
    float largest = 0;
    for (i64 point = warp_in_grid(); point < n_points; point += gridDim.x * blockDim.x / 32)
        for (int dim = lane_id(); dim < dims; dim += 32)
            largest = fmaxf(largest, fabsf(points[point * dims + dim] - centre[dim]));
    for (int step = 16; step; step >>= 1) largest = fmaxf(largest, __shfl_xor_sync(WHOLE_WARP, largest, step));
    if (lane_id() == 0) atomicMax(out, __float_as_uint(largest));
}

// Writes (points[order[place]] - centre) * gain as float16, a warp a place. Words go by tile of 64
// points, group of 32 dimensions, point, and lane of the four that share a point in the matrix
// instruction; that lane's four words hold two dimensions of each octet.
KERNEL round_points(const float* points, const int* order, int dims, const float* centre,
                    float gain, int groups, u32* rounded, float* base_scores, float* errors) {
    const i64 place = warp_in_grid();
    const float* point = order[place] >= 0 ? points + (i64)order[place] * dims : nullptr;
    double square = 0, error = 0;
    for (int pair = lane_id(); pair < 16 * groups; pair += 32) {
        u32 word = 0;
        for (int dim = 2 * pair; point && dim < min(dims, 2 * pair + 2); ++dim) {
            const float exact = (point[dim] - centre[dim]) * gain;
            float near;
            word |= to_half(exact, near) << dim % 2 * 16;
            square += (double)near * near;
            error += (double)(exact - near) * (exact - near);
        }
        rounded[((place / 64 * groups + pair / 16) * 64 + place % 64) * 16 + pair % 4 * 4 + pair / 4 % 4] = word;
    }
    square = warp_sum(square), error = warp_sum(error);
    if (lane_id() == 0) {
        base_scores[place] = point ? -square / 2 : MINUS_INFINITY;
        errors[place] = sqrt(error);
    }
}

// Ranks a query's candidates, from every share of the points, by direct differences. A warp a query.
KERNEL rerank(const float* __restrict__ points, const int* __restrict__ order, int dims,
              const int* queries, int n_queries, const Candidate* lists, int list_length,
              int lists_a_share, int n_shares, int kept, int count, int* ids, float* distances) {
    extern __shared__ u64 all_keys[];
    const i64 query = warp_in_grid();
    if (query >= n_queries) return;
    const int n_candidates = n_shares * kept, self = order[queries[query]];
    if (self < 0) return;
    u64* keys = all_keys + threadIdx.x / 32 * n_candidates;
    for (int i = lane_id(); i < n_candidates; i += 32) {
        const int place = lists[((i64)(i / kept) * lists_a_share + query) * list_length + i % kept].point;
        const int other = place < 0 ? self : order[place];
        float square = 0;
        for (int dim = 0; dim < dims; ++dim) {
            const float gap = points[(i64)self * dims + dim] - points[(i64)other * dims + dim];
            square += gap * gap;
        }
        keys[i] = other == self ? ~0ull : (u64)__float_as_uint(square) << 32 | other;
    }
    __syncwarp();
    for (int i = lane_id(); i < n_candidates; i += 32) {
        const u64 key = keys[i];
        int rank = 0;
        for (int j = 0; j < n_candidates; ++j) rank += keys[j] < key;
        if (rank < count) {
            ids[(i64)self * count + rank] = (u32)key;
            distances[(i64)self * count + rank] = sqrtf(__uint_as_float(key >> 32));
        }
    }
}

// Shows that no point left off a query's shortlist can be nearer than its last neighbor.
//
// Suppose one were. Then its norm is at most the query's plus that distance, which bounds both its
// rounding to float16 and the error of its score. Its score was at most the bar, so its distance
// has a lower bound. If that bound is past the last neighbor, there is no such point.
KERNEL prove(const int* order, int dims, const int* queries, int n_queries, const Candidate* lists,
             int list_length, int kept, int count, const float* distances, const float* base_scores,
             const float* errors, float gain, double largest_norm, bool* unproved) {
    const i64 query = thread_in_grid();
    if (query >= n_queries) return;
    const i64 place = queries[query];
    if (order[place] < 0) return;
    const double ulp = 0x1p-23, half_rounding = 0x1p-11, slack = 1 + 0x1p-9;
    const double bar = lists[query * list_length + kept].score;
    const double last = distances[(i64)order[place] * count + count - 1] * (gain * (1 + (dims + 4) * ulp));
    const double norm = sqrt(-2.0 * base_scores[place]);
    const double subnormal_rounding = sqrt((double)dims) * 0x1p-25;
    const double own_rounding = errors[place] * slack + norm * ulp;
    const double other_norm = (fmin(norm + own_rounding + last, largest_norm) + subnormal_rounding) * slack;
    const double other_rounding = other_norm * half_rounding * slack + subnormal_rounding;
    // Tensor cores truncate each term to the precision of the largest: under one ulp a dimension.
    const double score_error = 2 * (dims + 8) * ulp * (norm + other_norm) * (norm + other_norm) / 2;
    const double least = sqrt(fmax(norm * norm - 2 * (bar + score_error), 0.0)) - own_rounding - other_rounding;
    unproved[place] = !(last == 0 || least > last);
}
