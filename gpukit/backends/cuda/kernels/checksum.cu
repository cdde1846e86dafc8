// The checksum that blocks.Receipt defines.
#include "common.cuh"

KERNEL checksum(const u32* words, u32 n_words, u64* out) {
    __shared__ u64 warp_totals[32];
    const u32 first = thread_in_grid(), stride = gridDim.x * blockDim.x, n_quads = n_words / 4;
    u64 total = 0;
#pragma unroll 4
    for (u32 quad = first; quad < n_quads; quad += stride) {
        const uint4 loaded = __ldg((const uint4*)words + quad);
        const u32 at = 4 * quad;
        total += (u64)loaded.x * (at + 1) + (u64)loaded.y * (at + 2) + (u64)loaded.z * (at + 3) +
                 (u64)loaded.w * (at + 4);
    }
    const u32 tail = 4 * n_quads + first;
    if (tail < n_words) total += (u64)words[tail] * (tail + 1);

    total = warp_sum(total);
    if (lane_id() == 0) warp_totals[threadIdx.x / 32] = total;
    __syncthreads();
    if (threadIdx.x < 32) {
        total = warp_sum(threadIdx.x < blockDim.x / 32 ? warp_totals[threadIdx.x] : 0);
        if (threadIdx.x == 0) atomicAdd(out, total);
    }
}
