/* Linear algebra on small matrices, which knows nothing of designs. */
#ifndef FLR_LINALG_H
#define FLR_LINALG_H

#include "kernels/kernels.h"

/* ---- matrix.c ---- */

/* Row-major, with rows padded by zeros to whole vectors. */
typedef struct {
    double *cells;
    ptrdiff_t rows, columns, step;
} flr_matrix;

/* A step for rows of this length: whole vectors, and not a multiple of the cache's own period. */
static inline ptrdiff_t flr_padded_step(ptrdiff_t columns) {
    ptrdiff_t step = flr_round_up(columns, FLR_ROW_GROUP);
    return step + (step % 256 == 0 ? FLR_ROW_GROUP : 0);
}

static inline flr_matrix flr_zero_matrix(flr_context *context, ptrdiff_t rows, ptrdiff_t columns) {
    ptrdiff_t step = flr_padded_step(columns);
    return (flr_matrix){FLR_ZEROS(context, double, rows *step), rows, columns, step};
}

/* Scratch with a row of so many cells for each worker. */
static inline flr_matrix flr_worker_rows(flr_context *context, int workers, ptrdiff_t cells) {
    ptrdiff_t step = flr_round_up(cells, FLR_ROW_GROUP) + FLR_GAP;
    return (flr_matrix){FLR_TAKE(context, double, workers *step), workers, cells, step};
}

static inline double *flr_row(const flr_matrix *matrix, ptrdiff_t i) {
    return matrix->cells + i * matrix->step;
}

static inline flr_view flr_view_matrix(const flr_kernels *kernels, const flr_matrix *matrix) {
    return flr_view_rows(kernels, matrix->cells, matrix->step);
}

static inline double flr_dot(const flr_kernels *kernels, const double *a, const double *b,
                             ptrdiff_t count) {
    return kernels->dot((flr_vector){(double *)a, NULL}, (flr_vector){(double *)b, NULL}, count).hi;
}

/* b += factor a */
static inline void flr_axpy(const flr_kernels *kernels, double factor, const double *a, double *b,
                            ptrdiff_t count) {
    kernels->add_multiple(dd_from(factor), (flr_vector){(double *)a, NULL}, (flr_vector){b, NULL},
                          count);
}

static inline void flr_fill(double *values, ptrdiff_t count, double value) {
    for (ptrdiff_t i = 0; i < count; i++)
        values[i] = value;
}

/* A number from -1 to 1 that depends on the seed alone: the output function of SplitMix64. */
static inline double flr_random(uint64_t seed) {
    seed = (seed + 1) * 0x9e3779b97f4a7c15u;
    seed = (seed ^ seed >> 30) * 0xbf58476d1ce4e5b9u;
    seed = (seed ^ seed >> 27) * 0x94d049bb133111ebu;
    return (double)(int64_t)(seed ^ seed >> 31) * 0x1p-63;
}

/* The norm of values `step` apart, even where their squares would leave float64. */
double flr_norm(const double *values, ptrdiff_t count, ptrdiff_t step);

/* The same for each column. */
void flr_column_norms(const flr_matrix *matrix, double *norms);

/* Write the transpose of a row-major array with rows `step` apart, which has the matrix's shape. */
void flr_transpose_into(const flr_kernels *kernels, const flr_matrix *matrix, const double *from,
                        ptrdiff_t step);

/* c = a b, on all the threads. */
flr_status flr_multiply(flr_context *context, flr_view a, const flr_matrix *b, const flr_matrix *c);

/* A matrix that knows where its zeros are. Each band of rows has up to two ranges of columns that
 * are not all zeros: the last panel is often full where the rest is a triangle. */
typedef struct {
    flr_matrix matrix;
    ptrdiff_t height;
    struct flr_band {
        flr_range ranges[2];
        int count;
    } *bands;
} flr_banded;

flr_status flr_find_bands(flr_context *context, flr_matrix matrix, flr_banded *banded);

/* c = a b on this thread. The product gives all but a and its rows, and b is zero past its depth.
 */
void flr_multiply_banded(const flr_kernels *kernels, const flr_banded *a,
                         const flr_product *product);

/* Likewise c = b a' for `count` rows of b. A c in double-double must start as zeros. */
void flr_multiply_by_banded(const flr_kernels *kernels, flr_view b, const flr_banded *a,
                            const flr_matrix *a_transposed, flr_view c, ptrdiff_t count);

/* gram += factor matrix' matrix, in float64. */
flr_status flr_add_gram_of(flr_context *context, const flr_matrix *matrix, double factor,
                           const flr_gram *gram);

/* New matrices: a b, which skips the zeros of a and those below b, and a transpose. */
flr_status flr_product_of(flr_context *context, const flr_matrix *a, const flr_matrix *b,
                          flr_matrix *c);
flr_matrix flr_transpose_of(flr_context *context, const flr_matrix *matrix);

/* ---- triangular.c ---- */

/* b = L^-1 b or, if transposed, L'^-1 b, with a row for each of the triangle's rank. */
flr_status flr_solve_triangle(flr_context *context, const flr_triangle *triangle, bool transposed,
                              const flr_matrix *b);

/* x = (L L')^-1 x for each of `count` vectors, `step` apart and in the precision of the triangle.
 * Unless it is NULL, `squares` gets |L^-1 x|^2 for each. */
flr_status flr_solve_vectors(flr_context *context, const flr_triangle *triangle, flr_vector vectors,
                             ptrdiff_t step, ptrdiff_t count, dd *squares);

/* L^-1, into a square matrix of zeros. */
flr_status flr_invert_triangle(flr_context *context, const flr_triangle *triangle,
                               const flr_matrix *inverse);

/* ---- svd.c ---- */

/* The eigenvalues of matrix matrix' in falling order, with errors relative to the largest, and the
 * eigenvectors as rows. Only where a fast SVD is set. */
bool flr_has_gram_spectrum(void);
flr_status flr_gram_spectrum(const double *matrix, ptrdiff_t rows, ptrdiff_t columns,
                             double *values, double *vectors);

/* ---- givens.c ---- */

/* Least squares in double-double, a row at a time. Unlike a gram, it bears rows of very different
 * sizes. A row holds the unknowns' columns, then the right-hand sides. */
typedef struct {
    const flr_kernels *kernels;
    ptrdiff_t unknowns, width;
    flr_vector upper, row;
} flr_givens;

flr_givens flr_start_givens(flr_context *context, ptrdiff_t unknowns, ptrdiff_t sides);

/* Add what the caller has written to `row`. */
void flr_add_givens_row(const flr_givens *givens);

/* Leaves the solution for one side in `row`. */
void flr_solve_givens(const flr_givens *givens, ptrdiff_t side);

#endif
