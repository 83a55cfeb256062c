/* Triangular solves with many right-hand sides. Each task takes a strip of them. In float64 nearly
 * all its work is products on the tile. */
#include "linalg.h"

typedef struct {
    flr_context *context;
    const flr_triangle *triangle;
    const flr_matrix *b;
    bool transposed;
    bool lower_sides;  /* b is lower triangular, so each strip starts at its own diagonal */
    flr_vector strips; /* per worker */
    ptrdiff_t strip_cells;
} triangular_job;

static void solve_columns(const triangular_job *job, flr_range columns, flr_vector x) {
    const flr_triangle *triangle = job->triangle;
    const flr_kernels *kernels = job->context->kernels;
    for (ptrdiff_t c = columns.begin; c < columns.end; c++) {
        ptrdiff_t top = job->lower_sides ? c : 0, size = triangle->rank - top;
        for (ptrdiff_t i = 0; i < size; i++)
            dd_set(x, i, dd_from(flr_row(job->b, top + i)[c]));
        (job->transposed ? kernels->backward : kernels->forward)(
            dd_tail(triangle->lower, top * (triangle->step + 1)), triangle->step, size, x);
        for (ptrdiff_t i = 0; i < size; i++)
            flr_row(job->b, top + i)[c] = x.hi[i];
    }
}

/* Take from a few rows of the strip what the solved ones explain, then solve those rows. */
static void solve_band(const triangular_job *job, flr_view strip, ptrdiff_t columns, flr_range band,
                       flr_range solved) {
    const flr_kernels *kernels = job->context->kernels;
    const double *lower = job->triangle->lower.hi;
    ptrdiff_t lanes = kernels->lanes, step = job->triangle->step, rows = band.end - band.begin;
    flr_view a = flr_view_rows(kernels, lower, step);
    flr_view own = flr_view_from(strip, lanes, band.begin, 0);
    if (solved.begin < solved.end)
        kernels->multiply_matrices(&(flr_product){
            flr_view_from(job->transposed ? flr_transposed(a) : a, lanes, band.begin, solved.begin),
            flr_view_from(strip, lanes, solved.begin, 0), own, rows, solved.end - solved.begin,
            columns, .update = FLR_SUBTRACT});
    if (!job->transposed) {
        kernels->solve_rows(own, rows, columns, lower + band.begin * (step + 1), step, 1);
        return;
    }
    /* Read from its last cell backwards, an upper triangle is a lower one. */
    own.cells += (rows - 1) * own.row_step;
    own.row_step = -own.row_step;
    kernels->solve_rows(own, rows, columns, lower + (band.end - 1) * (step + 1), -1, -step);
}

static void solve_strip(void *argument, ptrdiff_t index, int worker) {
    const triangular_job *job = argument;
    ptrdiff_t rank = job->triangle->rank, left = index * FLR_STRIP;
    ptrdiff_t columns = flr_min(FLR_STRIP, job->b->columns - left);
    flr_vector scratch = dd_tail(job->strips, worker * job->strip_cells);
    if (scratch.lo) {
        solve_columns(job, (flr_range){left, left + columns}, scratch);
        return;
    }
    ptrdiff_t first = job->lower_sides ? left : 0, step = flr_round_up(columns, FLR_ROW_GROUP);
    flr_view strip = flr_view_rows(job->context->kernels, scratch.hi, step);
    for (ptrdiff_t i = first; i < rank; i++)
        memcpy(strip.cells + i * step, flr_row(job->b, i) + left, (size_t)step * sizeof(double));
    for (ptrdiff_t done = first; done < rank; done += FLR_STRIP) {
        ptrdiff_t top = job->transposed ? (rank - 1 - done) / FLR_STRIP * FLR_STRIP : done;
        flr_range band = {top, flr_min(top + FLR_STRIP, rank)};
        solve_band(job, strip, columns, band,
                   job->transposed ? (flr_range){band.end, rank} : (flr_range){first, top});
    }
    for (ptrdiff_t i = first; i < rank; i++)
        memcpy(flr_row(job->b, i) + left, strip.cells + i * step, (size_t)columns * sizeof(double));
}

static flr_status solve(triangular_job job) {
    flr_context *context = job.context;
    ptrdiff_t rank = job.triangle->rank, strips = flr_ceil_div(job.b->columns, FLR_STRIP);
    bool twofold = job.triangle->precision == FLR_DOUBLE_DOUBLE;
    job.strip_cells = rank * (twofold ? 1 : flr_min(FLR_STRIP, job.b->step)) + FLR_GAP;
    double cycles = (double)(rank * rank) * (double)job.b->columns / (twofold ? 1 : 16);
    int workers = flr_workers(
        context, flr_min(strips, flr_max(2, FLR_READER_BYTES / 8 / job.strip_cells)), cycles);
    flr_mark mark = flr_set_mark(context);
    job.strips = flr_take_vector(context, workers * job.strip_cells, twofold);
    FLR_TRY(context->status);
    FLR_TRY(flr_parallel_for(context, strips, workers, solve_strip, &job));
    flr_release(context, mark);
    return FLR_OK;
}

flr_status flr_solve_triangle(flr_context *context, const flr_triangle *triangle, bool transposed,
                              const flr_matrix *b) {
    return solve((triangular_job){context, triangle, b, .transposed = transposed});
}

flr_status flr_invert_triangle(flr_context *context, const flr_triangle *triangle,
                               const flr_matrix *inverse) {
    for (ptrdiff_t i = 0; i < triangle->rank; i++)
        flr_row(inverse, i)[i] = 1;
    return solve((triangular_job){context, triangle, inverse, .lower_sides = true});
}

typedef struct {
    const flr_kernels *kernels;
    const flr_triangle *triangle;
    flr_vector vectors;
    ptrdiff_t step;
    dd *squares;
} vectors_job;

static void solve_vector(void *argument, ptrdiff_t index, int worker) {
    (void)worker;
    const vectors_job *job = argument;
    const flr_triangle *triangle = job->triangle;
    flr_vector x = dd_tail(job->vectors, index * job->step);
    job->kernels->forward(triangle->lower, triangle->step, triangle->rank, x);
    if (job->squares)
        job->squares[index] = job->kernels->dot(x, x, triangle->rank);
    job->kernels->backward(triangle->lower, triangle->step, triangle->rank, x);
}

flr_status flr_solve_vectors(flr_context *context, const flr_triangle *triangle, flr_vector vectors,
                             ptrdiff_t step, ptrdiff_t count, dd *squares) {
    const flr_kernels *kernels = context->kernels;
    ptrdiff_t rank = triangle->rank;
    if (vectors.lo || count < FLR_LEAST_TILED_VECTORS)
        return flr_parallel_for(
            context, count, flr_workers(context, count, (double)(count * rank * rank)),
            solve_vector, &(vectors_job){kernels, triangle, vectors, step, squares});
    flr_mark mark = flr_set_mark(context);
    flr_matrix sides = flr_transpose_of(context, &(flr_matrix){vectors.hi, count, rank, step});
    double *sums = FLR_ZEROS(context, double, sides.step);
    FLR_TRY(context->status);
    FLR_TRY(flr_solve_triangle(context, triangle, false, &sides));
    kernels->fold_squares(flr_view_matrix(kernels, &sides), rank, count, NULL, sums, NULL);
    for (ptrdiff_t i = 0; squares && i < count; i++)
        squares[i] = dd_from(sums[i]);
    FLR_TRY(flr_solve_triangle(context, triangle, true, &sides));
    flr_transpose_into(kernels, &(flr_matrix){vectors.hi, count, rank, step}, sides.cells,
                       sides.step);
    flr_release(context, mark);
    return FLR_OK;
}
