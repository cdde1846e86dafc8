// The step of k-means that cuBLAS leaves over.
#include "common.cuh"

// Labels each row by its largest score plus base: the nearest centroid. A warp a row.
KERNEL best_column(const float* scores, const float* bases, int n_rows, int n_columns, int* labels) {
    const i64 row = warp_in_grid();
    if (row >= n_rows) return;
    float best = MINUS_INFINITY;
    int label = 0;
#pragma unroll 4
    for (int column = lane_id(); column < n_columns; column += 32) {
        const float score = scores[row * n_columns + column] + bases[column];
        if (score > best) best = score, label = column;
    }
    for (int step = 16; step; step >>= 1) {
        const float score = __shfl_xor_sync(WHOLE_WARP, best, step);
        const int column = __shfl_xor_sync(WHOLE_WARP, label, step);
        if (score > best || (score == best && column < label)) best = score, label = column;
    }
    if (lane_id() == 0) labels[row] = label;
}
