// The best columns in each row of a matrix product. A thread block takes a row at a time.
#include "least_keys.cuh"

// A gap is its row's term plus its column's, less the product. Without `ids`, a column is its own id.
template <typename Real>
INLINE void shortlist(const Real* products, const Real* row_terms, const Real* column_terms, const i64* ids,
                      int n_rows, int n_columns, u64* keys, u64* pools, int count) {
    for (i64 row = blockIdx.x; row < n_rows; row += gridDim.x) {
        LeastKeys least(keys, pools, count, row);
        for (int first = 0; first < n_columns; first += RUN) {
            float gaps[GAPS_A_THREAD];
#pragma unroll
            for (int i = 0; i < GAPS_A_THREAD; ++i)
                if (const int column = first + i * THREADS + threadIdx.x; column < n_columns)
                    gaps[i] = row_terms[row] + column_terms[column] - products[row * n_columns + column];
#pragma unroll
            for (int i = 0; i < GAPS_A_THREAD; ++i)
                if (const int column = first + i * THREADS + threadIdx.x; column < n_columns)
                    least.offer(gaps[i], [&] { return (u32)(ids ? ids[column] : column); });
            least.thin_out();
        }
        least.finish();
    }
}

#define SHORTLIST_KERNEL(name, Real)                                                                     \
    KERNEL __launch_bounds__(THREADS, 2)                                                                 \
    name(const Real* products, const Real* row_terms, const Real* column_terms, const i64* ids,          \
         int n_rows, int n_columns, u64* keys, u64* pools, int count) {                                  \
        shortlist(products, row_terms, column_terms, ids, n_rows, n_columns, keys, pools, count);        \
    }

SHORTLIST_KERNEL(shortlist_float32, float)
SHORTLIST_KERNEL(shortlist_float64, double)
