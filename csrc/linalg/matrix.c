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

void flr_transpose_into(const flr_kernels *kernels, const flr_matrix *matrix, const double *from,
                        ptrdiff_t step) {
    kernels->transpose(flr_view_rows(kernels, from, step), flr_view_matrix(kernels, matrix),
                       matrix->columns, matrix->rows, NULL);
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
                        b->rows, c->columns, .update = FLR_SET},
                       flr_ceil_div(c->columns, CELL_COLUMNS)};
    ptrdiff_t cells = flr_ceil_div(c->rows, FLR_BAND) * job.cells_across;
    double cycles = (double)c->rows * (double)b->rows * (double)c->columns / 8;
    return flr_parallel_for(context, cells, flr_workers(context, cells, cycles), multiply_cell,
                            &job);
}

static bool is_blank(const double *panel) {
    uint64_t bits = 0;
    for (int c = 0; c < FLR_ROW_GROUP; c++)
        bits |= flr_bits(panel[c]);
    return !(bits << 1);
}

/* Of some rows within these columns: those from the first panel to the last cell that is not zero.
 */
static flr_range span_of(const flr_matrix *matrix, flr_range rows, flr_range columns) {
    flr_range span = {columns.end, columns.begin};
    for (ptrdiff_t i = rows.end; i-- > rows.begin;) {
        const double *row = flr_row(matrix, i);
        ptrdiff_t first = columns.begin, last = flr_round_up(columns.end, FLR_ROW_GROUP);
        while (first < span.begin && is_blank(row + first))
            first += FLR_ROW_GROUP;
        while (last > span.end && is_blank(row + last - FLR_ROW_GROUP))
            last -= FLR_ROW_GROUP;
        for (last = flr_min(last, columns.end); last > span.end && row[last - 1] == 0;)
            last--;
        span = (flr_range){flr_min(first, span.begin), flr_max(last, span.end)};
    }
    return span.begin < span.end ? span : (flr_range){0, 0};
}

/* The rows down to the last that is not all zeros in so many columns from `left` on. */
static ptrdiff_t rows_in_use(const flr_matrix *matrix, ptrdiff_t left, ptrdiff_t count) {
    for (ptrdiff_t rows = matrix->rows; rows; rows--)
        for (ptrdiff_t c = left; c < left + count; c += FLR_ROW_GROUP)
            if (!is_blank(flr_row(matrix, rows - 1) + c))
                return rows;
    return 0;
}

flr_status flr_find_bands(flr_context *context, flr_matrix matrix, flr_banded *banded) {
    ptrdiff_t height = FLR_ROW_GROUP * (matrix.columns <= FLR_FINELY_BANDED ? 1 : 3);
    ptrdiff_t edge = (matrix.columns - 1) / FLR_ROW_GROUP * FLR_ROW_GROUP;
    *banded = (flr_banded){matrix, height,
                           FLR_TAKE(context, struct flr_band, flr_ceil_div(matrix.rows, height))};
    FLR_TRY(context->status);
    for (ptrdiff_t top = 0; top < matrix.rows; top += height) {
        flr_range rows = {top, flr_min(top + height, matrix.rows)};
        flr_range main = span_of(&matrix, rows, (flr_range){0, edge});
        flr_range last = span_of(&matrix, rows, (flr_range){edge, matrix.columns});
        banded->bands[top / height] =
            !main.end || !last.end                  ? (struct flr_band){{main.end ? main : last}, 1}
            : main.end + FLR_ROW_GROUP > last.begin ? (struct flr_band){{{main.begin, last.end}}, 1}
                                                    : (struct flr_band){{main, last}, 2};
    }
    return FLR_OK;
}

void flr_multiply_banded(const flr_kernels *kernels, const flr_banded *a, const flr_product *p) {
    const struct flr_band *band = a->bands;
    for (ptrdiff_t top = 0; top < a->matrix.rows; top += a->height, band++)
        for (const flr_range *range = band->ranges; range < band->ranges + band->count; range++)
            kernels->multiply_matrices(&(flr_product){
                flr_view_rows(kernels, flr_row(&a->matrix, top) + range->begin, a->matrix.step),
                flr_view_below(p->b, range->begin), flr_view_below(p->c, top),
                flr_min(a->height, a->matrix.rows - top),
                flr_max(0, flr_min(range->end, p->depth) - range->begin), p->columns,
                range == band->ranges ? FLR_SET : FLR_ADD, p->prefetch});
}

void flr_multiply_by_banded(const flr_kernels *kernels, flr_view b, const flr_banded *a,
                            const flr_matrix *a_transposed, flr_view c, ptrdiff_t count) {
    ptrdiff_t lanes = kernels->lanes;
    const struct flr_band *band = a->bands;
    for (ptrdiff_t left = 0; left < a->matrix.rows; left += a->height, band++)
        for (const flr_range *range = band->ranges; range < band->ranges + band->count; range++)
            kernels->multiply_matrices(&(flr_product){
                flr_view_from(b, lanes, 0, range->begin),
                flr_view_from(flr_view_matrix(kernels, a_transposed), lanes, range->begin, left),
                flr_view_from(c, lanes, 0, left), count, range->end - range->begin,
                flr_min(a->height, a->matrix.rows - left),
                .update = range == band->ranges ? FLR_SET : FLR_ADD});
}

enum { THIN_STRIP = FLR_STRIP / 2 }; /* to waste little beside a diagonal */

typedef struct {
    const flr_kernels *kernels;
    const flr_banded *a;
    const flr_matrix *b, *c;
    flr_matrix strips; /* for each worker */
} banded_job;

static void multiply_strip(void *argument, ptrdiff_t strip, int worker) {
    const banded_job *job = argument;
    ptrdiff_t left = strip * THIN_STRIP, count = flr_min(THIN_STRIP, job->b->columns - left);
    ptrdiff_t depth = rows_in_use(job->b, left, count);
    double *own = flr_row(&job->strips, worker);
    for (ptrdiff_t i = 0; i < depth; i++)
        memcpy(own + i * THIN_STRIP, flr_row(job->b, i) + left,
               (size_t)flr_round_up(count, FLR_ROW_GROUP) * sizeof(double));
    flr_multiply_banded(
        job->kernels, job->a,
        &(flr_product){.b = flr_view_rows(job->kernels, own, THIN_STRIP),
                       flr_view_rows(job->kernels, job->c->cells + left, job->c->step),
                       .depth = depth,
                       count});
}

flr_status flr_product_of(flr_context *context, const flr_matrix *a, const flr_matrix *b,
                          flr_matrix *c) {
    ptrdiff_t strips = flr_ceil_div(b->columns, THIN_STRIP);
    int workers = flr_workers(context, strips,
                              (double)a->rows * (double)a->columns * (double)b->columns / 16);
    flr_matrix product = flr_zero_matrix(context, a->rows, b->columns);
    flr_mark mark = flr_set_mark(context);
    flr_banded banded;
    banded_job job = {context->kernels, &banded, b, &product,
                      flr_worker_rows(context, workers, b->rows * THIN_STRIP)};
    FLR_TRY(flr_find_bands(context, *a, &banded));
    FLR_TRY(flr_parallel_for(context, strips, workers, multiply_strip, &job));
    flr_release(context, mark);
    *c = product;
    return FLR_OK;
}

flr_matrix flr_transpose_of(flr_context *context, const flr_matrix *matrix) {
    flr_matrix transposed = flr_zero_matrix(context, matrix->columns, matrix->rows);
    if (transposed.cells)
        flr_transpose_into(context->kernels, &transposed, matrix->cells, matrix->step);
    return transposed;
}

typedef struct {
    const flr_kernels *kernels;
    const flr_matrix *matrix;
    double factor;
    const flr_gram *gram;
    flr_matrix strips; /* for each worker */
} gram_job;

static void square_strip(void *argument, ptrdiff_t strip, int worker) {
    const gram_job *job = argument;
    const flr_matrix *matrix = job->matrix;
    ptrdiff_t left = strip * THIN_STRIP, count = flr_min(THIN_STRIP, matrix->columns - left);
    flr_view rest = flr_view_rows(job->kernels, matrix->cells + left, matrix->step);
    double *sums = flr_row(&job->strips, worker);
    job->kernels->multiply_matrices(&(flr_product){
        flr_transposed(rest), rest, flr_view_rows(job->kernels, sums, THIN_STRIP),
        matrix->columns - left, rows_in_use(matrix, left, count), count, .update = FLR_SET});
    for (ptrdiff_t i = left; i < matrix->columns; i++, sums += THIN_STRIP)
        flr_axpy(job->kernels, job->factor, sums, job->gram->cells.hi + i * job->gram->step + left,
                 count);
}

flr_status flr_add_gram_of(flr_context *context, const flr_matrix *matrix, double factor,
                           const flr_gram *gram) {
    ptrdiff_t size = matrix->columns, strips = flr_ceil_div(size, THIN_STRIP);
    int workers = flr_workers(context, strips, (double)(size * size) * (double)matrix->rows / 32);
    flr_mark mark = flr_set_mark(context);
    gram_job job = {context->kernels, matrix, factor, gram,
                    flr_worker_rows(context, workers, size * THIN_STRIP)};
    FLR_TRY(context->status);
    FLR_TRY(flr_parallel_for(context, strips, workers, square_strip, &job));
    flr_release(context, mark);
    return FLR_OK;
}
