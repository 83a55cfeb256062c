/* Norms and products of matrices. */
#include "linalg.h"

static bool is_in_range(double square) {
    return 0x1p-900 < square && square < INFINITY;
}

double flr_norm(const double *values, ptrdiff_t count, ptrdiff_t step) {
    double square = 0, largest = 0;
    for (ptrdiff_t i = 0; i < count; i++)
        square += values[i * step] * values[i * step];
    if (is_in_range(square) || isnan(square))
        return sqrt(square);
    for (ptrdiff_t i = 0; i < count; i++)
        largest = fmax(largest, fabs(values[i * step]));
    double scale = flr_unit_scale(largest);
    square = 0;
    for (ptrdiff_t i = 0; i < count; i++)
        square += (values[i * step] * scale) * (values[i * step] * scale);
    return sqrt(square) / scale;
}

void flr_column_norms(const flr_matrix *matrix, double *norms) {
    flr_fill(norms, matrix->columns, 0);
    for (ptrdiff_t i = 0; i < matrix->rows; i++) {
        const double *row = flr_row(matrix, i);
        for (ptrdiff_t c = 0; c < matrix->columns; c++)
            norms[c] += row[c] * row[c];
    }
    for (ptrdiff_t c = 0; c < matrix->columns; c++)
        norms[c] = is_in_range(norms[c]) ? sqrt(norms[c])
                                         : flr_norm(matrix->cells + c, matrix->rows, matrix->step);
}

void flr_transpose_into(const flr_matrix *matrix, const double *from, ptrdiff_t step) {
    for (ptrdiff_t left = 0; left < matrix->columns; left += FLR_ROW_GROUP)
        for (ptrdiff_t i = 0; i < matrix->rows; i++)
            for (ptrdiff_t c = left; c < flr_min(left + FLR_ROW_GROUP, matrix->columns); c++)
                flr_row(matrix, i)[c] = from[c * step + i];
}

void flr_write_symmetric(const double *lower, ptrdiff_t step, ptrdiff_t size, double *matrix) {
    enum { SIDE = 32 }; /* of squares that stay in the cache */
    for (ptrdiff_t top = 0; top < size; top += SIDE)
        for (ptrdiff_t j = 0; j < flr_min(top + SIDE, size); j++)
            for (ptrdiff_t i = flr_max(top, j); i < flr_min(top + SIDE, size); i++)
                matrix[i * size + j] = matrix[j * size + i] = lower[i * step + j];
}

typedef struct {
    const flr_kernels *kernels;
    flr_product whole;
    ptrdiff_t cells_across;
} product_job;

enum { CELL_COLUMNS = 2 * FLR_BAND };

static void multiply_cell(void *argument, ptrdiff_t cell, int worker) {
    (void)worker;
    const product_job *job = argument;
    ptrdiff_t lanes = job->kernels->lanes;
    ptrdiff_t top = cell / job->cells_across * FLR_BAND;
    ptrdiff_t left = cell % job->cells_across * CELL_COLUMNS;
    flr_product part = job->whole;
    part.a = flr_view_from(part.a, lanes, top, 0);
    part.b = flr_view_from(part.b, lanes, 0, left);
    part.c = flr_view_from(part.c, lanes, top, left);
    part.rows = flr_min(FLR_BAND, part.rows - top);
    part.columns = flr_min(CELL_COLUMNS, part.columns - left);
    job->kernels->multiply_matrices(&part);
}

flr_status flr_multiply(flr_context *context, flr_view a, const flr_matrix *b,
                        const flr_matrix *c) {
    const flr_kernels *kernels = context->kernels;
    product_job job = {kernels,
                       {a, flr_view_matrix(kernels, b), flr_view_matrix(kernels, c), c->rows,
                        b->rows, c->columns, FLR_SET},
                       flr_ceil_div(c->columns, CELL_COLUMNS)};
    ptrdiff_t cells = flr_ceil_div(c->rows, FLR_BAND) * job.cells_across;
    double cycles = (double)c->rows * (double)b->rows * (double)c->columns / 8;
    return flr_parallel_for(context, cells, flr_workers(context, cells, cycles), multiply_cell,
                            &job);
}
