// The `count` least gaps of one query, out of a stream that a whole thread block looks at.
//
// A key is a gap's bits above an id, so ties are broken the same way in any order of arrival.
// Between launches a query has a row of `count` keys, in no order, and then its bar.
#include "common.cuh"

constexpr int GAPS_A_THREAD = RUN / THREADS;
constexpr u64 NO_KEY = ~0ull;

__shared__ int pooled;
__shared__ int histogram[256];

struct LeastKeys {
    u64* kept;
    u64* pool;  // this thread block's; it holds 2 * count keys, and a run more
    int count;
    u64 bar;  // no key above this is wanted

    INLINE LeastKeys(u64* keys, u64* pools, int count, i64 query)
        : kept(keys + query * (count + 1)), pool(pools + blockIdx.x * (2ll * count + RUN)), count(count),
          bar(kept[count]) {
        move(kept, count, pool);
    }

    // At most RUN gaps are offered between two calls of `thin_out`. NaN counts as infinity.
    template <typename Id> INLINE void offer(float gap, Id id) {
        const u64 high = (u64)rank_key(fminf(gap, -MINUS_INFINITY)) << 32;
        if (high > bar) return;
        if (const u64 key = high | id(); key <= bar) pool[atomicAdd(&pooled, 1)] = key;
    }

    INLINE void thin_out() {
        if (const int length = settled_length(); length > 2 * count) {
            lower_bar(length);
            move(pool, length, kept);
            move(kept, count, pool);
        }
    }

    INLINE void finish() {
        const int length = settled_length();
        if (length > count) lower_bar(length);
        move(pool, length, kept);
        if (threadIdx.x == 0) kept[count] = bar;
    }

    static INLINE int settled_length() {
        __syncthreads();
        const int length = pooled;
        __syncthreads();
        return length;
    }

    // Copies the keys that the bar lets through.
    INLINE void move(const u64* from, int length, u64* to) {
        if (threadIdx.x == 0) pooled = 0;
        __syncthreads();
        for (int i = threadIdx.x; i < length; i += THREADS) {
            const u64 key = from[i];
            if (key > bar || key == NO_KEY) continue;
            if (const int slot = atomicAdd(&pooled, 1); slot < count) to[slot] = key;
        }
        __syncthreads();
    }

    // Radix selection, a byte at a time, until exactly `count` keys pass.
    INLINE void lower_bar(int length) {
        u64 prefix = 0;
        for (int shift = 56, wanted = count;; shift -= 8) {
            if (threadIdx.x < 256) histogram[threadIdx.x] = 0;
            __syncthreads();
            for (int i = threadIdx.x; i < length; i += THREADS)
                if (const u64 key = pool[i]; (key ^ prefix) >> shift < 256) atomicAdd(histogram + (key >> shift & 255), 1);
            __syncthreads();

            int own = 0;
            for (int i = 0; i < 8; ++i) own += histogram[8 * lane_id() + i];
            int reached = own;
            for (int step = 1; step < 32; step *= 2) {
                const int earlier = __shfl_up_sync(WHOLE_WARP, reached, step);
                if (lane_id() >= step) reached += earlier;
            }
            const int lane = __ffs(__ballot_sync(WHOLE_WARP, reached >= wanted)) - 1;
            wanted -= __shfl_sync(WHOLE_WARP, reached - own, lane);
            int digit = 8 * lane;
            while (histogram[digit] < wanted) wanted -= histogram[digit++];
            const bool all_pass = histogram[digit] == wanted;
            __syncthreads();

            prefix |= (u64)digit << shift;
            if (all_pass || shift == 0) {
                bar = prefix | ((1ull << shift) - 1);
                return;
            }
        }
    }
};
