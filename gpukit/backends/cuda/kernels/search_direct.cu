// Neighbor candidates by plain float32 differences: exact, and needing no tensor cores.
//
// A thread block takes 256 queries, and one share of the points so that few queries still fill
// the GPU. Queries and candidates are places in `order`, where -1 is padding.
#include "shortlist.cuh"

constexpr int THREADS = 256;
constexpr int HELD_DIMS = 16;

// Copies some dimensions of COUNT points, transposed. A point of -1 is infinitely far away.
template <int COUNT, typename Point>
INLINE void stage(float (*to)[COUNT + 4], const float* points, int dims, int first_dim, Point point_at) {
    const int dim = threadIdx.x % HELD_DIMS;
    if (first_dim + dim >= dims) return;
#pragma unroll 4
    for (int i = threadIdx.x / HELD_DIMS; i < COUNT; i += THREADS / HELD_DIMS) {
        const int point = point_at(i);
        to[dim][i] = point < 0 ? 1e30f : points[(i64)point * dims + first_dim + dim];
    }
}

KERNEL __launch_bounds__(THREADS, 2)
search_direct(const float* __restrict__ points, const int* __restrict__ order, Probes probes, int dims,
              const int* __restrict__ queries, int n_queries, Candidate* lists) {
    __shared__ __align__(16) float staged_queries[HELD_DIMS][THREADS + 4];
    __shared__ __align__(16) float staged_points[HELD_DIMS][64 + 4];
    __shared__ int query_points[THREADS];
    const int lane = lane_id(), warp = threadIdx.x / 32;
    query_points[threadIdx.x] = order[queries[min((int)thread_in_grid(), n_queries - 1)]];
    Shortlists<4> shortlists(lists + (((i64)blockIdx.y * gridDim.x + blockIdx.x) * THREADS + 32 * warp) * LIST_LENGTH);

    bool queries_staged = false;
    auto scan = [&](int first, int stop) {
        float scores[4][16] = {};
        for (int first_dim = 0; first_dim < dims; first_dim += HELD_DIMS) {
            __syncthreads();
            if (dims > HELD_DIMS || !queries_staged)
                stage<THREADS>(staged_queries, points, dims, first_dim, [&](int i) { return query_points[i]; });
            stage<64>(staged_points, points, dims, first_dim,
                      [&](int i) { return first + i < stop ? order[first + i] : -1; });
            queries_staged = true;
            __syncthreads();
#pragma unroll 1
            for (int dim = 0; dim < min(HELD_DIMS, dims - first_dim); ++dim) {
                float own[4];
                for (int r = 0; r < 4; ++r) own[r] = staged_queries[dim][32 * warp + 8 * r + lane / 4];
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    const float4 loaded = ((const float4*)staged_points[dim])[4 * i + lane % 4];
                    const float others[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
                    for (int n = 0; n < 16; ++n) {
                        const float gap = own[n / 4] - others[n % 4];
                        scores[n / 4][4 * i + n % 4] -= gap * gap;
                    }
                }
            }
        }
        shortlists.offer<16>([&](int r, int c) { return scores[r][c]; },
                             [&](int c) { return first + c / 4 * 16 + lane % 4 * 4 + c % 4; });
    };
    const int leader = queries[blockIdx.x * THREADS];
    for (int probe = 0; probe < probes.count(leader); ++probe) {
        const int2 places = probes.range(leader, probe);
        const i64 length = places.y - places.x;
        const int stop = places.x + length * (blockIdx.y + 1) / gridDim.y;
        for (int first = places.x + length * blockIdx.y / gridDim.y; first < stop; first += 64) scan(first, stop);
    }
    shortlists.finish();
}
