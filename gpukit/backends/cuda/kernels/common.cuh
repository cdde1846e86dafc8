// Types and warp helpers. No CUDA header is needed, so NVRTC alone compiles every kernel.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__
#define MINUS_INFINITY __int_as_float(0xff800000)

constexpr u32 WHOLE_WARP = 0xffffffffu;

INLINE int lane_id() { return threadIdx.x & 31; }
INLINE i64 thread_in_grid() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
INLINE i64 warp_in_grid() { return thread_in_grid() >> 5; }

// Every lane gets the same bits, since each adds the same pairs.
template <typename T> INLINE T warp_sum(T value) {
    for (int step = 16; step; step >>= 1) value += __shfl_xor_sync(WHOLE_WARP, value, step);
    return value;
}

// Scrambles bits well enough to stand in for random numbers.
INLINE u32 scramble(u32 bits) {
    bits = (bits ^ bits >> 16) * 0x7feb352du;
    bits = (bits ^ bits >> 15) * 0x846ca68bu;
    return bits ^ bits >> 16;
}

// Bits that are in the same order as the numbers.
INLINE u32 rank_key(float score) {
    const u32 bits = __float_as_uint(score);
    return bits >> 31 ? ~bits : bits | 0x80000000u;
}
