// A block's entries, as blocks.py lays them out. VALUE_BYTES (2, 4 or 8) names the layout.
#include "common.cuh"

#if VALUE_BYTES == 2
typedef u16 Value;
struct __align__(4) Entry { u16 gene; Value value; };
// A packed row has at most 65,536 genes of at most 65,535 counts, so its total fits.
typedef u32 RowSum;
#elif VALUE_BYTES == 4
typedef float Value;
struct __align__(8) Entry { u32 gene; Value value; };
typedef double RowSum;
#else
typedef double Value;
struct __align__(16) Entry { u32 gene; Value value; };
typedef double RowSum;
#endif

struct Block {
    const int* offsets;
    const Entry* entries;
    int first_row;
    int n_rows;
};

// One load of the entry's whole width; zero past `stop`.
INLINE Entry load_entry(const Block& block, int at, int stop) {
#if VALUE_BYTES == 2
    u32 word = at < stop ? __ldg((const u32*)block.entries + at) : 0;
    return {(u16)word, (u16)(word >> 16)};
#elif VALUE_BYTES == 4
    uint2 words = at < stop ? __ldg((const uint2*)block.entries + at) : make_uint2(0, 0);
    return {words.x, __uint_as_float(words.y)};
#else
    uint4 words = at < stop ? __ldg((const uint4*)block.entries + at) : make_uint4(0, 0, 0, 0);
    return {words.x, __hiloint2double(words.w, words.z)};
#endif
}

// A warp visits a row's entries that are not zero, with several loads in flight a lane.
template <typename Visit> INLINE void visit_row(const Block& block, int row, Visit visit) {
    constexpr int IN_FLIGHT = VALUE_BYTES == 8 ? 4 : 8;
    const int stop = block.offsets[row + 1];
    for (int at = block.offsets[row] + lane_id(); at < stop; at += 32 * IN_FLIGHT) {
        Entry loaded[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) loaded[i] = load_entry(block, at + 32 * i, stop);
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i)
            if (loaded[i].value != 0) visit(loaded[i]);
    }
}

// The fields of backends.protocol.Reading.
struct Reading {
    const double* factors;
    const double* ceilings;
    const double* thresholds;
    double log_gain;
    double exp_gain;

    INLINE double factor(int row) const { return factors ? factors[row] : 1.0; }

    // The logarithm is float32, as scanpy's is: most GPUs are 32 times slower in float64.
    INLINE double transform(Value stored, double factor) const {
        double value = stored * factor;
        if (log_gain != 0) value = log1pf((float)value) * log_gain;
        if (exp_gain != 0) value = expm1(value * exp_gain);
        return value;
    }
};

INLINE int first_at_or_past(const Block& block, int row, u32 gene, u32 n_vars) {
    int low = block.offsets[row], high = block.offsets[row + 1];
    if (gene == 0) return low;
    if (gene >= n_vars) return high;
    while (low < high) {
        const int middle = low + (high - low) / 2;
        if (block.entries[middle].gene < gene) low = middle + 1;
        else high = middle;
    }
    return low;
}
