// Encoding rows for inverted lists, and scanning the lists. A codebook covers PART dimensions, and
// where PART is 0 a row's code is its coordinates. On the device, codes are padded to groups of 32 bytes.
#include "least_keys.cuh"

INLINE float gap_part(float query, float point) { return BY_PRODUCT ? -query * point : (query - point) * (query - point); }

#if PART
constexpr int CODEWORDS = 256;

// Finds the codeword nearest to each part of each point, less its centroid. A thread block keeps to one codebook.
KERNEL encode(const float* __restrict__ points, const int* __restrict__ homes, int n_points,
              const float* __restrict__ centroids, const float* __restrict__ codebooks, int books, u8* codes) {
    const int book = blockIdx.x % books;
    const i64 point = (i64)(blockIdx.x / books) * blockDim.x + threadIdx.x;
    if (point >= n_points) return;
    float rest[PART];
    for (int dim = 0; dim < PART; ++dim)
        rest[dim] = points[(point * books + book) * PART + dim] - centroids[((i64)homes[point] * books + book) * PART + dim];
    float least = -MINUS_INFINITY;
    int nearest = 0;
#pragma unroll 4
    for (int code = 0; code < CODEWORDS; ++code) {
        float gap = 0;
        for (int dim = 0; dim < PART; ++dim) {
            const float difference = rest[dim] - codebooks[(book * CODEWORDS + code) * PART + dim];
            gap += difference * difference;
        }
        if (gap < least) least = gap, nearest = code;
    }
    codes[point * books + book] = nearest;
}

// What each code of 32 codebooks adds to a gap. A codebook has a bank of shared memory to itself.
__shared__ float table[CODEWORDS * 32];

// `codewords` are by dimension, code and codebook. Codebooks past the last add nothing.
INLINE void fill_table(const float* query, const float* centroid, const float* codewords, int book, int books) {
    constexpr int CODES_A_THREAD = 32 * CODEWORDS / THREADS;
    float sums[CODES_A_THREAD] = {};
#pragma unroll 1
    for (int dim = 0; dim < PART && book < books; ++dim) {
        const float asked = query[book * PART + dim], centre = centroid[book * PART + dim];
#pragma unroll
        for (int i = 0; i < CODES_A_THREAD; ++i) {
            const float word = codewords[dim * 32 * CODEWORDS + i * THREADS + threadIdx.x];
            sums[i] += BY_PRODUCT ? gap_part(asked, centre + word) : gap_part(asked - centre, word);
        }
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < CODES_A_THREAD; ++i) table[i * THREADS + threadIdx.x] = sums[i];
    __syncthreads();
}

// At step s, lane l looks up byte s ^ l, so no two lanes ever meet in a bank.
INLINE float look_up(const uint4* group) {
    const int lane = lane_id();
    const uint4 low = group[lane >> 4], high = group[lane >> 4 ^ 1];
    u32 words[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (int bit = 1; bit <= 2; ++bit)
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            if (i & bit) continue;
            const u32 one = words[i], other = words[i | bit];
            words[i] = lane >> 2 & bit ? other : one, words[i | bit] = lane >> 2 & bit ? one : other;
        }
    float sum = 0;
#pragma unroll
    for (int step = 0; step < 32; ++step) {
        const u32 code = __byte_perm(words[step / 4], 0, 0x3210 ^ 0x1111 * (lane & 3)) >> 8 * (step % 4) & 255;
        sum += *(const float*)((const char*)table + ((code << 7 | lane << 2) ^ step << 2));
    }
    return sum;
}
#endif

// Offers the rows of each query's probed lists, as far as they are on the device: `places` says where.
KERNEL __launch_bounds__(THREADS, 2)
scan_lists(const float* __restrict__ queries, int n_queries, int width, const u64* __restrict__ probed, int probes,
           const int2* __restrict__ places, const uint4* __restrict__ codes, const u32* __restrict__ ids, int groups,
           const float* __restrict__ centroids, const float* __restrict__ codewords, u64* keys, u64* pools, int count) {
    for (i64 number = blockIdx.x; number < n_queries; number += gridDim.x) {
        const float* query = queries + number * width;
        LeastKeys least(keys, pools, count, number);
        for (int probe = 0; probe < probes; ++probe) {
            const i64 list = (u32)probed[number * (probes + 1) + probe];
            const int stop = places[list].y;
            for (int first = places[list].x; first < stop; first += RUN) {
                float gaps[GAPS_A_THREAD] = {};
                const int own = first + threadIdx.x;
#if PART
                for (int group = 0; group < groups; ++group) {
                    fill_table(query, centroids + list * width, codewords + (i64)group * PART * 32 * CODEWORDS,
                               32 * group + lane_id(), width / PART);
#pragma unroll
                    for (int i = 0; i < GAPS_A_THREAD; ++i)
                        if (const i64 row = own + i * THREADS; row < stop) gaps[i] += look_up(codes + 2 * (row * groups + group));
                }
#else
#pragma unroll
                for (int i = 0; i < GAPS_A_THREAD; ++i) {
                    const i64 row = own + i * THREADS;
#pragma unroll 4
                    for (int quad = 0; quad < 2 * groups && row < stop; ++quad) {
                        const float4 asked = ((const float4*)query)[quad], point = ((const float4*)codes)[2 * row * groups + quad];
                        gaps[i] += gap_part(asked.x, point.x) + gap_part(asked.y, point.y) + gap_part(asked.z, point.z) +
                                   gap_part(asked.w, point.w);
                    }
                }
#endif
#pragma unroll
                for (int i = 0; i < GAPS_A_THREAD; ++i)
                    if (const int row = own + i * THREADS; row < stop) least.offer(gaps[i], [&] { return ids[row]; });
                least.thin_out();
            }
        }
        least.finish();
    }
}
