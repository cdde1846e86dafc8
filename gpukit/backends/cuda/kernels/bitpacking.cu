// BP-128 as bitpacking.py describes it. A warp takes a run, and each lane four values in a row.
#include "entries.cuh"

constexpr int RUN = 128;

// What decoding found. `largest` holds the bits of a double.
struct Report { u64 unsound, too_narrow, fractional, largest, checksum; };

// bitpacking.Runs. The bounds count from the first, modulo 2^32, and are not trusted.
struct Runs {
    const u32* words;
    const u32* bounds;
    const u32* firsts;
    u64 n_words;
};

// The same answer in every lane: false if the run's bounds fit no width, or leave the words.
INLINE bool unpack_run(const Runs& runs, int run, u32 (&values)[4]) {
    const u32 start = runs.bounds[run] - runs.bounds[0];
    const u32 length = runs.bounds[run + 1] - runs.bounds[run];
    if (length > RUN || length % 4 || (u64)start + length > runs.n_words) return false;
    const u32 width = length / 4, bit = lane_id() * width, shift = bit % 32;
    const u32* words = runs.words + start + bit / 32 * 4;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const u32 low = width ? __ldg(words + i) : 0;
        const u32 high = shift + width > 32 ? __ldg(words + 4 + i) : 0;
        values[i] = __funnelshift_r(low, high, shift) & (u32)((1ull << width) - 1);
    }
    if (width == 32) return true;
    u32 before = 1;
    if (runs.firsts) {
        u32 total = 0;
#pragma unroll
        for (int i = 0; i < 4; ++i) values[i] = total += (values[i] >> 1) ^ (0u - (values[i] & 1));
        for (int step = 1; step < 32; step *= 2) {
            const u32 earlier = __shfl_up_sync(WHOLE_WARP, total, step);
            if (lane_id() >= step) total += earlier;
        }
        before = runs.firsts[run] + total - values[3];
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] += before;
    return true;
}

INLINE void store_entry(Entry* entry, u32 gene, Value value) {
#if VALUE_BYTES == 8
    // The padding counts in the checksum.
    *(uint4*)entry = make_uint4(gene, 0, __double2loint(value), __double2hiint(value));
#else
    *entry = {(decltype(entry->gene))gene, value};
#endif
}

// Writes `count` entries, from place `skip` of the first run on. Where `float_bytes` is not zero,
// the values are no runs: their `words` are the floats themselves.
KERNEL decode(Runs genes, Runs values, int float_bytes, int skip, int count, u32 n_vars,
              Entry* entries, Report* report) {
    const int run = warp_in_grid();
    if ((i64)run * RUN >= skip + count) return;
    u32 gene[4], whole[4] = {};
    if (!unpack_run(genes, run, gene) || (!float_bytes && !unpack_run(values, run, whole))) {
        report->unsound = 1;
        return;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int at = run * RUN + 4 * lane_id() + i - skip;
        if (at < 0 || at >= count) continue;
        Value value;
        bool fits;
        if (VALUE_BYTES == 2 && !float_bytes) {
            value = whole[i], fits = whole[i] < 65536;
        } else {
            const double stored = float_bytes == 8   ? ((const double*)values.words)[at]
                                  : float_bytes == 4 ? (double)((const float*)values.words)[at]
                                                     : (double)whole[i];
            // As bits, negatives and NaN are past any finite value. The host deals with those.
            if ((u32)__double2hiint(stored) >= 0x7ff00000u) report->unsound = 1;
            value = (Value)(VALUE_BYTES == 2 ? fmin(fmax(stored, 0.0), 65535.0) : stored);
            fits = value == stored;
        }
        if (gene[i] >= n_vars) report->unsound = 1;
        if (!fits) report->too_narrow = 1;
        store_entry(entries + at, gene[i], value);
    }
}

// A warp a row: checks that its genes rise, and adds to the block's receipt.
KERNEL inspect_rows(Block block, u32 header_words, Report* report) {
    constexpr int WORDS = sizeof(Entry) / 4;
    const int row = warp_in_grid();
    if (row >= block.n_rows) return;
    const int start = block.offsets[row], stop = block.offsets[row + 1];
    u64 checksum = 0;
    Value largest = 0;
    bool falls = false, fractional = false;
#pragma unroll 4
    for (int at = start + lane_id(); at < stop; at += 32) {
        const Entry entry = block.entries[at];
        falls |= at > start && block.entries[at - 1].gene >= entry.gene;
        if (VALUE_BYTES > 2) fractional |= entry.value != floor((double)entry.value);
        if (entry.value > largest) largest = entry.value;
        const u32* words = (const u32*)(block.entries + at);
        for (int i = 0; i < WORDS; ++i)
            checksum += (u64)words[i] * (header_words + (u32)at * WORDS + i + 1);
    }
    if (falls) report->unsound = 1;
    if (fractional) report->fractional = 1;
    const u64 bits = __double_as_longlong((double)largest);
    if (bits > *(volatile u64*)&report->largest) atomicMax(&report->largest, bits);
    checksum = warp_sum(checksum);
    if (lane_id() == 0) atomicAdd(&report->checksum, checksum);
}

// A warp a page, for bitpacking.page_checksums. Pages are whole.
KERNEL page_checksums(const uint4* quads, int n_pages, int page_words, u64* out) {
    const i64 page = warp_in_grid();
    if (page >= n_pages) return;
    u64 total = 0;
#pragma unroll 8
    for (int at = 4 * lane_id(); at < page_words; at += 4 * 32) {
        const uint4 quad = __ldg(quads + (page * page_words + at) / 4);
        const u32 words[4] = {quad.x, quad.y, quad.z, quad.w};
        for (int i = 0; i < 4; ++i) total += (u64)words[i] * ((2 * (at + i) + 1) * 2654435761u);
    }
    total = warp_sum(total);
    if (lane_id() == 0) out[page] = total;
}

// The inverse of packing both halves of each word. A faulty run is left to the block's checksum.
KERNEL unpack_halves(Runs low, Runs high, int count, u32* out) {
    const int run = warp_in_grid();
    if ((i64)run * RUN >= count) return;
    u32 lows[4] = {}, highs[4] = {};
    unpack_run(low, run, lows);
    unpack_run(high, run, highs);
    const int at = run * RUN + 4 * lane_id();
    for (int i = 0; i < 4; ++i) lows[i] |= highs[i] << 16;
    if (at + 4 <= count) *(uint4*)(out + at) = make_uint4(lows[0], lows[1], lows[2], lows[3]);
    else for (int i = 0; i < 4; ++i) if (at + i < count) out[at + i] = lows[i];
}

// The bits of each of `count` words that are packed.
struct Field { const u32* words; int count; u32 shift, mask; int differences; };

// Returns the run's width, and each lane's values as they are stored.
INLINE int code_run(const Field& field, int run, u32 (&coded)[4], u32& first) {
    u32 plain[4], bits = 0;
    for (int i = 0; i < 4; ++i) {
        const int at = min(run * RUN + 4 * lane_id() + i, field.count - 1);
        plain[i] = field.words[at] >> field.shift & field.mask;
    }
    first = plain[0];
    u32 before = __shfl_up_sync(WHOLE_WARP, plain[3], 1);
    if (lane_id() == 0) before = first;
    for (int i = 0; i < 4; ++i) {
        const u32 step = plain[i] - before;
        coded[i] = field.differences ? step << 1 ^ (0u - (step >> 31)) : plain[i] - 1 & field.mask;
        bits |= coded[i], before = plain[i];
    }
    for (int step = 16; step; step >>= 1) bits |= __shfl_xor_sync(WHOLE_WARP, bits, step);
    if (bits >> 31) for (int i = 0; i < 4; ++i) coded[i] = plain[i];
    return 32 - __clz(bits);
}

// Writes a zero, and then each run's words: their running sums are the bounds.
KERNEL run_lengths(Field field, int* lengths) {
    const int run = warp_in_grid();
    if ((i64)run * RUN >= field.count) return;
    u32 coded[4], first;
    const int width = code_run(field, run, coded, first);
    if (lane_id() == 0) lengths[run + 1] = 4 * width;
    if (lane_id() == 0 && run == 0) lengths[0] = 0;
}

KERNEL pack_runs(Field field, u32* words, const int* bounds, u32* firsts) {
    __shared__ u32 of_warps[8][RUN];
    const int run = warp_in_grid();
    if ((i64)run * RUN >= field.count) return;
    u32 coded[4], first, *packed = of_warps[threadIdx.x / 32];
    const int width = code_run(field, run, coded, first);
    const int word = lane_id() * width / 32 * 4, shift = lane_id() * width % 32;
    for (int at = lane_id(); at < RUN; at += 32) packed[at] = 0;
    __syncwarp();
    for (int i = 0; i < 4; ++i) {
        atomicOr(packed + word + i, coded[i] << shift);
        if (shift + width > 32) atomicOr(packed + word + 4 + i, coded[i] >> (32 - shift));
    }
    __syncwarp();
    for (int at = lane_id(); at < 4 * width; at += 32) words[bounds[run] + at] = packed[at];
    if (field.differences && lane_id() == 0) firsts[run] = first;
}

// A warp a row. `float_bytes` is zero where the values are to be uint32.
KERNEL kept_entries(Block block, const int* rows, int n_rows, const int* of_gene, const int* starts,
                    u32* genes, void* values, int float_bytes) {
    const int number = warp_in_grid();
    if (number >= n_rows) return;
    const int row = rows[number] - block.first_row, stop = block.offsets[row + 1];
    int filled = starts[number];
    for (int first = block.offsets[row]; first < stop; first += 32) {
        const Entry entry = load_entry(block, first + lane_id(), stop);
        const int gene = entry.value != 0 ? of_gene[entry.gene] : -1;
        const u32 kept = __ballot_sync(WHOLE_WARP, gene >= 0);
        const int at = filled + __popc(kept & ((1u << lane_id()) - 1));
        filled += __popc(kept);
        if (gene < 0) continue;
        genes[at] = gene;
        if (float_bytes == 8) ((double*)values)[at] = entry.value;
        else if (float_bytes == 4) ((float*)values)[at] = entry.value;
        else ((u32*)values)[at] = entry.value;
    }
}
