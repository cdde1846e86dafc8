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

KERNEL densify(Block block, const int* rows, int n_rows, Reading reading,
               const int* __restrict__ column_of_gene, const Affine* __restrict__ affine,
               const float* __restrict__ background, int n_columns, float* out) {
    // Few genes are wanted, so their entries queue until a whole warp can transform them.
    __shared__ int queued_columns[8][64];
    __shared__ Value queued_values[8][64];
    const i64 line = warp_in_grid();
    if (line >= n_rows) return;
    const int lane = lane_id(), row = rows[line] - block.first_row;
    int* columns = queued_columns[threadIdx.x / 32];
    Value* values = queued_values[threadIdx.x / 32];
    out += line * n_columns;
    for (int column = lane; column < n_columns; column += 32) out[column] = background[column];

    const double factor = reading.factor(rows[line]);
    int head = 0, tail = 0;
    auto drain = [&]() {
        __syncwarp();
        if (head + lane < tail) {
            const int slot = (head + lane) & 63;
            const Affine map = affine[columns[slot]];
            const double value = (reading.transform(values[slot], factor) - map.shift) * map.gain;
            out[columns[slot]] = fmin(fmax(value, map.low), map.high);
        }
        head += 32;
        __syncwarp();
    };

    constexpr int IN_FLIGHT = 4;
    const int stop = block.offsets[row + 1];
    for (int at = block.offsets[row]; at < stop; at += 32 * IN_FLIGHT) {
        Entry loaded[IN_FLIGHT];
        int column[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) loaded[i] = load_entry(block, at + 32 * i + lane, stop);
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i)
            column[i] = loaded[i].value != 0 ? column_of_gene[loaded[i].gene] : -1;
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) {
            const u32 wanted = __ballot_sync(WHOLE_WARP, column[i] >= 0);
            if (column[i] >= 0) {
                const int slot = (tail + __popc(wanted & ((1u << lane) - 1))) & 63;
                columns[slot] = column[i];
                values[slot] = loaded[i].value;
            }
            tail += __popc(wanted);
            if (tail - head >= 32) drain();
        }
    }
    drain();
}
