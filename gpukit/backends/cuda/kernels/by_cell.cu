// Results for each cell, a warp a row.
#include "entries.cuh"

KERNEL cell_sums(Block block, const u8* __restrict__ flags, double* out, i64 n_obs) {
    const int row = warp_in_grid();
    if (row >= block.n_rows) return;
    RowSum sums[5] = {};
    visit_row(block, row, [&](Entry entry) {
        const u32 flag = flags[entry.gene];
        const RowSum value = flag & 1 ? entry.value : 0;
        sums[0] += flag & 1;
        sums[1] += value;
        if (flag > 1)
            for (int set = 1; set <= 3; ++set) sums[1 + set] += flag >> set & 1 ? value : 0;
    });
    for (int i = 0; i < 5; ++i) {
        const RowSum sum = warp_sum(sums[i]);
        if (lane_id() == 0) out[i * n_obs + block.first_row + row] = sum;
    }
}

// Values that are not negative are in the same order as their bits.
INLINE u64 bits_of(u16 value) { return value; }
INLINE u64 bits_of(float value) { return __float_as_uint(value); }
INLINE u64 bits_of(double value) { return __double_as_longlong(value); }

// Bisects for the `top`-th largest value, reading the row from cache each time.
KERNEL top_sums(Block block, const u8* __restrict__ flags, int top, double* out) {
    const int row = warp_in_grid();
    if (row >= block.n_rows) return;
    u64 any_bits = 0, cut = 0;
    visit_row(block, row, [&](Entry entry) { any_bits |= bits_of(entry.value); });
    for (int step = 16; step; step >>= 1) any_bits |= __shfl_xor_sync(WHOLE_WARP, any_bits, step);
    while (any_bits) {
        const u64 bit = 1ull << (63 - __clzll(any_bits));
        any_bits ^= bit;
        int reaching = 0;
        visit_row(block, row, [&](Entry entry) {
            reaching += bits_of(entry.value) >= (cut | bit) && flags[entry.gene] & 1;
        });
        if (warp_sum(reaching) >= top) cut |= bit;
    }
    int above = 0;
    RowSum sum = 0;
    visit_row(block, row, [&](Entry entry) {
        if (bits_of(entry.value) > cut && flags[entry.gene] & 1) above += 1, sum += entry.value;
    });
    const double at_cut = VALUE_BYTES == 2   ? (double)cut
                          : VALUE_BYTES == 4 ? (double)__uint_as_float(cut)
                                             : __longlong_as_double(cut);
    const double total = warp_sum(sum) + (top - warp_sum(above)) * at_cut;
    if (lane_id() == 0) out[block.first_row + row] = total;
}

struct __align__(16) Affine { double shift, gain, low, high; };

// A thread block builds a window of one row's columns in shared memory, so that memory sees only
// whole writes. The grid is rows by windows.
KERNEL densify(Block block, const int* rows, Reading reading, const int* __restrict__ column_of_gene,
               const Affine* __restrict__ affine, const float* __restrict__ background,
               int n_columns, int window, float* out) {
    extern __shared__ __align__(16) float line[];
    const int row = rows[blockIdx.x], first = blockIdx.y * window;
    const int start = block.offsets[row - block.first_row], stop = block.offsets[row - block.first_row + 1];
    const double factor = reading.factor(row);
    const u32 width = min(window, n_columns - first);
    for (int i = threadIdx.x; i < width / 4; i += blockDim.x)
        ((float4*)line)[i] = ((const float4*)(background + first))[i];
    __syncthreads();

    constexpr int IN_FLIGHT = 4;
    for (int at = start + threadIdx.x; at < stop; at += IN_FLIGHT * blockDim.x) {
        Entry loaded[IN_FLIGHT];
        u32 columns[IN_FLIGHT], wanted = 0;
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) loaded[i] = load_entry(block, at + i * blockDim.x, stop);
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) {
            columns[i] = (loaded[i].value != 0 ? column_of_gene[loaded[i].gene] : -1) - first;
            wanted |= (columns[i] < width) << i;
        }
        // Few genes are wanted. Each lane takes its next one, so that lanes transform together.
        for (; wanted; wanted &= wanted - 1) {
            u32 column = 0;
            Value stored = 0;
#pragma unroll
            for (int i = IN_FLIGHT - 1; i >= 0; --i)
                if (wanted >> i & 1) column = columns[i], stored = loaded[i].value;
            const Affine map = affine[first + column];
            const double value = (reading.transform(stored, factor) - map.shift) * map.gain;
            line[column] = fmin(fmax(value, map.low), map.high);
        }
    }
    __syncthreads();
    float4* target = (float4*)(out + (i64)blockIdx.x * n_columns + first);
    for (int i = threadIdx.x; i < width / 4; i += blockDim.x) target[i] = ((const float4*)line)[i];
}
