// Neighbor candidates on tensor cores: for query x, the points y with the largest x.y - |y|^2 / 2.
//
// Points are float16, stored in the order that the matrix instruction wants them (see
// round_points), so they reach shared memory by a plain copy and registers by 16-byte loads.
// OCTETS is the dimensions in eights; a group is 32 dimensions, and a tile 64 points.
#include "shortlist.cuh"

// Measured best on an H100: 32 queries a warp, and 32 points between two looks at the shortlists.
constexpr int THREADS = 256;
constexpr int QUERIES_A_WARP = 32;
constexpr int UNIT = 256;  // 16-byte words in one group of one tile
constexpr int GROUPS = (OCTETS + 3) / 4;
// Up to 128 dimensions the queries stay in registers; beyond, they are loaded 64 at a time.
constexpr bool RESIDENT = GROUPS <= 4;
constexpr int HELD_GROUPS = RESIDENT ? GROUPS : 2;
constexpr int STAGES_A_TILE = GROUPS / HELD_GROUPS;
constexpr int TILES_A_STAGE = RESIDENT ? 4 / GROUPS : 1;
constexpr int STAGE = TILES_A_STAGE * HELD_GROUPS * UNIT;
constexpr int ROWS = QUERIES_A_WARP / 8;
// Eights of points that are scored between two looks at the shortlists.
constexpr int EIGHTS = RESIDENT ? 4 : 8;

INLINE void multiply8(float (&sum)[4], u32 upper, u32 lower, u32 points) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(upper), "r"(lower), "r"(points));
}

INLINE void multiply16(float (&sum)[4], uint2 upper, uint2 lower, uint2 points) {
#if __CUDA_ARCH__ >= 800 && !PORTABLE
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(points.x), "r"(points.y));
#else
    multiply8(sum, upper.x, lower.x, points.x);
    multiply8(sum, upper.y, lower.y, points.y);
#endif
}

INLINE void multiply_group(float (&sum)[4], uint4 upper, uint4 lower, uint4 points, int octets) {
    if (octets >= 2) multiply16(sum, {upper.x, upper.y}, {lower.x, lower.y}, {points.x, points.y});
    if (octets >= 4) multiply16(sum, {upper.z, upper.w}, {lower.z, lower.w}, {points.z, points.w});
    if (octets == 1) multiply8(sum, upper.x, lower.x, points.x);
    if (octets == 3) multiply8(sum, upper.z, lower.z, points.z);
}

INLINE void start_copy(uint4* to, const uint4* from) {
#if __CUDA_ARCH__ >= 800 && !PORTABLE
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 :: "r"((u32)__cvta_generic_to_shared(to)), "l"(from) : "memory");
#else
    *to = *from;
#endif
}

INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800 && !PORTABLE
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncthreads();
}

// `places` are the queries, in runs of 256 that begin at a multiple of it.
KERNEL __launch_bounds__(THREADS, 2)
search_tensor(const uint4* __restrict__ rounded, const float* __restrict__ base_scores, Probes probes,
              const int* __restrict__ places, Candidate* lists) {
    __shared__ uint4 staged[2][STAGE];
    __shared__ uint4 staged_bases[2][TILES_A_STAGE * 16];
    const int lane = lane_id();
    const int in_launch = warp_in_grid() * QUERIES_A_WARP, query = places[in_launch];
    Shortlists<ROWS> shortlists(lists + (i64)in_launch * LIST_LENGTH);

    uint4 queries[ROWS][HELD_GROUPS];
    const uint4* own = rounded + (i64)(query / 64) * GROUPS * UNIT + query % 64 * 4 + lane;
    auto load_queries = [&](int first_group) {
#pragma unroll
        for (int r = 0; r < ROWS; ++r)
#pragma unroll
            for (int g = 0; g < HELD_GROUPS; ++g) queries[r][g] = own[(first_group + g) * UNIT + 32 * r];
    };
    auto fetch = [&](int stage, int buffer) {
#pragma unroll
        for (int i = 0; i < STAGE; i += THREADS)
            start_copy(staged[buffer] + i + threadIdx.x, rounded + (i64)stage * STAGE + i + threadIdx.x);
        if (threadIdx.x < TILES_A_STAGE * 16)
            start_copy(staged_bases[buffer] + threadIdx.x,
                       (const uint4*)base_scores + stage / STAGES_A_TILE * TILES_A_STAGE * 16 + threadIdx.x);
    };
    // Stages are numbered through all places; `next` walks those of the probed ranges.
    const int n_probes = probes.count(query);
    int probe = 0, next = 0, next_stop = 0;
    auto advance = [&]() {
        if (++next < next_stop) return;
        next = -1;
        if (probe == n_probes) return;
        const int2 places = probes.range(query, probe++);
        next = places.x / (64 * TILES_A_STAGE) * STAGES_A_TILE;
        next_stop = places.y / (64 * TILES_A_STAGE) * STAGES_A_TILE;
    };
    if (RESIDENT) load_queries(0);
    advance();
    fetch(next, 0);

    float scores[ROWS / 2][EIGHTS][4];
    for (int buffer = 0; next >= 0; buffer ^= 1) {
        const int stage = next, part = stage % STAGES_A_TILE;
        advance();
        if (!RESIDENT) load_queries(part * HELD_GROUPS);
        await_copies();
        if (next >= 0) fetch(next, buffer ^ 1);
#pragma unroll 1
        for (int eight = 0; eight < TILES_A_STAGE * 8; eight += EIGHTS) {
            const uint4* points = staged[buffer] + eight / 8 * HELD_GROUPS * UNIT + eight % 8 * 32 + lane;
            const float2* bases = (const float2*)staged_bases[buffer] + 4 * eight + lane % 4;
#pragma unroll
            for (int e = 0; e < EIGHTS; ++e) {
                if (part == 0) {
                    const float2 base = bases[4 * e];
#pragma unroll
                    for (int m = 0; m < ROWS / 2; ++m)
                        for (int i = 0; i < 4; ++i) scores[m][e][i] = i % 2 ? base.y : base.x;
                }
#pragma unroll
                for (int g = 0; g < HELD_GROUPS; ++g) {
                    const uint4 loaded = points[g * UNIT + 32 * e];
#pragma unroll
                    for (int m = 0; m < ROWS / 2; ++m)
                        multiply_group(scores[m][e], queries[2 * m][g], queries[2 * m + 1][g], loaded,
                                       min(4, OCTETS - 4 * g));
                }
            }
            if (part == STAGES_A_TILE - 1) {
                const int first = stage / STAGES_A_TILE * TILES_A_STAGE * 64 + 8 * eight + lane % 4 * 2;
                shortlists.offer<2 * EIGHTS>(
                    [&](int r, int c) { return scores[r / 2][c / 2][r % 2 * 2 + c % 2]; },
                    [&](int c) { return first + c / 2 * 8 + c % 2; });
            }
        }
    }
    shortlists.finish();
}
