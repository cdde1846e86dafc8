// The KEPT best scores of each of a warp's queries, out of a long stream.
//
// Four neighboring lanes share a query; a lane serves ROWS queries. A score that beats its query's
// bar is appended to the lane's quarter of a list in global memory, with no atomic and no wait.
// When a quarter grows long, the warp cuts the list back to its best and raises the bar.
#include "common.cuh"

struct __align__(8) Candidate { float score; int point; };

// Which places a thread block's queries are compared with: some inverted lists, or all there are.
struct Probes {
    const int* list_of_block;  // for each 256 places; null when the search is exact
    const int* n_probed;       // for each list
    const int* probed;         // for each list, a row of all lists, nearest first
    const int* starts;         // where each list begins, a multiple of 256
    int n_lists;
    int n_places;

    INLINE int count(int query) const { return list_of_block ? n_probed[list_of_block[query / 256]] : 1; }
    INLINE int2 range(int query, int probe) const {
        if (!list_of_block) return {0, n_places};
        const int list = probed[(i64)list_of_block[query / 256] * n_lists + probe];
        return {starts[list], starts[list + 1]};
    }
};

// A quarter is cut when it passes KEPT / 2, and takes at most 16 more before that is noticed.
constexpr int LIST_LENGTH = 2 * KEPT + 64;

// Moves the KEPT best to the front. Returns a bar that none of the others is above.
__device__ __noinline__ float cut_list(Candidate* list, int in_my_quarter) {
    constexpr int HELD = LIST_LENGTH / 32;
    const int lane = lane_id();
    Candidate held[HELD];
    u32 keys[HELD], bar = 0;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < HELD; ++i) {
        const int slot = 32 * i + lane;
        held[i] = slot / 4 < in_my_quarter ? list[slot] : Candidate{MINUS_INFINITY, -1};
        keys[i] = rank_key(held[i].score);
    }
    __syncwarp();
#pragma unroll 1
    for (u32 bit = 1u << 31; bit; bit >>= 1) {
        int reaching = 0;
#pragma unroll
        for (int i = 0; i < HELD; ++i) reaching += keys[i] >= (bar | bit);
#if __CUDA_ARCH__ >= 800
        reaching = __reduce_add_sync(WHOLE_WARP, reaching);
#else
        reaching = warp_sum(reaching);
#endif
        if (reaching >= KEPT) bar |= bit;
        if (reaching == KEPT) break;
    }
    int written = 0;
#pragma unroll 1
    for (int ties = 0; ties < 2 && written < KEPT; ++ties) {
#pragma unroll
        for (int i = 0; i < HELD; ++i) {
            const bool stays = ties ? keys[i] == bar : keys[i] > bar;
            const u32 staying = __ballot_sync(WHOLE_WARP, stays);
            const int slot = written + __popc(staying & ((1u << lane) - 1));
            if (stays && slot < KEPT) list[slot] = held[i];
            written += __popc(staying);
        }
    }
    __syncwarp();
    return __uint_as_float(bar >> 31 ? bar ^ 0x80000000u : ~bar);
}

// Row r of lane l is the warp's query 8 r + l / 4.
template <int ROWS> struct Shortlists {
    Candidate* lists;
    float bars[ROWS];
    int lengths[ROWS];

    INLINE Shortlists(Candidate* of_warp) : lists(of_warp) {
        for (int r = 0; r < ROWS; ++r) bars[r] = MINUS_INFINITY, lengths[r] = 0;
    }

    // `score(r, c)` is that of the point `point(c)`, for the lane's COLUMNS points.
    template <int COLUMNS, typename Score, typename Point> INLINE void offer(Score score, Point point) {
        bool hit[ROWS], any_hit = false;
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            float best = score(r, 0);
#pragma unroll
            for (int c = 1; c < COLUMNS; ++c) best = fmaxf(best, score(r, c));
            any_hit |= hit[r] = best > bars[r];
        }
        if (!__any_sync(WHOLE_WARP, any_hit)) return;

        bool too_long = false;
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            if (!hit[r]) continue;
            Candidate* quarter = lists + (8 * r + lane_id() / 4) * LIST_LENGTH + lane_id() % 4;
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c)
                if (score(r, c) > bars[r]) quarter[4 * lengths[r]++] = {score(r, c), point(c)};
            too_long |= lengths[r] > KEPT / 2;
        }
        if (__any_sync(WHOLE_WARP, too_long)) cut_longer_than(KEPT / 2);
    }

    INLINE void cut_longer_than(int length) {
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            for (u32 waiting = __ballot_sync(WHOLE_WARP, lengths[r] > length); waiting;) {
                const int query = (__ffs(waiting) - 1) / 4;
                waiting &= ~(15u << 4 * query);
                const int in_quarter = __shfl_sync(WHOLE_WARP, lengths[r], 4 * query + lane_id() % 4);
                const float bar = cut_list(lists + (8 * r + query) * LIST_LENGTH, in_quarter);
                if (lane_id() / 4 == query) bars[r] = fmaxf(bars[r], bar), lengths[r] = KEPT / 4;
            }
        }
    }

    // Leaves KEPT candidates at the front of each list (point -1 is none), and then its bar.
    INLINE void finish() {
        cut_longer_than(-1);
        if (lane_id() % 4 == 0)
            for (int r = 0; r < ROWS; ++r) lists[(8 * r + lane_id() / 4) * LIST_LENGTH + KEPT] = {bars[r], -1};
    }
};
