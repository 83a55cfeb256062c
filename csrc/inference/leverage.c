/* Leverages, and what else the hat matrix gives. */
#include "inference.h"

flr_design flr_design_of(const flr_matrix *matrix, flr_block *block) {
    *block = (flr_block){.rows = matrix->rows,
                         .variables = matrix->columns,
                         .values = {(const char *)matrix->cells, matrix->step * 8, 8, FLR_FLOAT64}};
    return (flr_design){{matrix->columns, 0, matrix->columns, .degree = 1},
                        block,
                        1,
                        .rows = matrix->rows,
                        .variables = matrix->columns};
}

flr_status flr_start_whitener(flr_context *context, const flr_design *design,
                              const flr_factor *factor, flr_whitener *whitener) {
    *whitener = (flr_whitener){context, flr_without_targets(design), .factor = factor};
    FLR_TRY(flr_factor_whitening(context, factor, &whitener->whitening));
    whitener->gain = flr_whitening_gain(context->kernels, factor, &whitener->whitening);
    whitener->error = flr_whitening_error(factor, whitener->gain);
    return FLR_OK;
}

flr_status flr_pick_rows(flr_context *context, const flr_design *design, const ptrdiff_t *rows,
                         ptrdiff_t count, flr_design *picked) {
    int64_t *order = FLR_TAKE(context, int64_t, count);
    double *roots = design->roots.hi ? FLR_TAKE(context, double, count) : NULL;
    FLR_TRY(context->status);
    for (ptrdiff_t i = 0; i < count; i++) {
        ptrdiff_t row = design->first_row + rows[i];
        order[i] = design->order ? design->order[row] : row;
        if (roots)
            roots[i] = design->roots.hi[rows[i]];
    }
    *picked = *design;
    picked->first_row = 0;
    picked->rows = count;
    picked->order = order;
    picked->roots = (flr_vector){roots, NULL};
    return FLR_OK;
}

static flr_status whiten(const flr_whitener *whitener, const flr_design *design,
                         void (*consume)(void *, const flr_row_products *), void *job) {
    const flr_matrix *w = &whitener->whitening;
    return flr_multiply_rows(whitener->context, design, &whitener->factor->basis,
                             &(flr_product_pass){w->cells, w->rows, w->step, consume, .job = job});
}

typedef struct {
    const flr_kernels *kernels;
    double *slacks;
} slack_job;

static void write_slacks(void *argument, const flr_row_products *products) {
    const slack_job *job = argument;
    for (ptrdiff_t r = 0; r < products->values.rows; r++) {
        const double *row = flr_row(&products->values, r);
        job->slacks[products->first_row + r] =
            1 - flr_dot(job->kernels, row, row, products->values.columns);
    }
}

flr_status flr_slacks(const flr_whitener *whitener, const flr_design *design, double *slacks) {
    return whiten(whitener, design, write_slacks, &(slack_job){whitener->context->kernels, slacks});
}

static void copy_rows(void *matrix, const flr_row_products *products) {
    for (ptrdiff_t r = 0; r < products->values.rows; r++)
        memcpy(flr_row(matrix, products->first_row + r), flr_row(&products->values, r),
               (size_t)products->values.columns * sizeof(double));
}

/* The products are columns of the hat matrix. Add their squares, but for the diagonal. */
static void add_other_squares(void *rows, const flr_row_products *products) {
    const ptrdiff_t *own = rows;
    for (ptrdiff_t r = 0; r < products->values.rows; r++) {
        const double *hat = flr_row(&products->values, r);
        for (ptrdiff_t i = 0; i < products->values.columns; i++)
            products->sums[i] += own[i] == products->first_row + r ? 0 : hat[i] * hat[i];
    }
}

/* The hat matrix H has H H = H, so h (1 - h) is the sum of the other squares in a column of it. */
flr_status flr_small_slacks(const flr_whitener *whitener, const ptrdiff_t *rows, ptrdiff_t count,
                            double *slacks, flr_matrix *whitened) {
    flr_context *context = whitener->context;
    const flr_matrix *w = &whitener->whitening;
    *whitened = flr_zero_matrix(context, count, w->rows);
    flr_mark mark = flr_set_mark(context);
    flr_matrix vectors = flr_zero_matrix(context, count, w->columns);
    flr_design picked;
    FLR_TRY(flr_pick_rows(context, &whitener->design, rows, count, &picked));
    FLR_TRY(whiten(whitener, &picked, copy_rows, whitened));
    FLR_TRY(flr_multiply(context, flr_view_matrix(context->kernels, whitened), w, &vectors));
    flr_fill(slacks, count, 0);
    FLR_TRY(
        flr_multiply_rows(context, &whitener->design, &whitener->factor->basis,
                          &(flr_product_pass){vectors.cells, count, vectors.step, add_other_squares,
                                              (void *)rows, .sum_count = count, .totals = slacks}));
    for (ptrdiff_t i = 0; i < count; i++) {
        const double *row = flr_row(whitened, i);
        bool alone = slacks[i] <= whitener->error * whitener->error;
        slacks[i] = alone ? 0 : slacks[i] / flr_dot(context->kernels, row, row, w->rows);
    }
    flr_release(context, mark);
    return FLR_OK;
}

flr_status flr_project_out(flr_context *context, const flr_design *design, const flr_factor *factor,
                           flr_precision precision, double *values) {
    flr_mark mark = flr_set_mark(context);
    double *vector = FLR_TAKE(context, double, factor->model.terms + 1);
    double *explained = FLR_TAKE(context, double, design->rows);
    FLR_TRY(context->status);
    FLR_TRY(
        flr_sweep_rows(context, design, &factor->basis,
                       &(flr_sweep){1, precision, .products.hi = values, .gradients.hi = vector}));
    FLR_TRY(flr_factor_regress(context, factor, vector));
    FLR_TRY(flr_sweep_rows(context, design, &factor->basis,
                           &(flr_sweep){1, FLR_DOUBLE, vector, .products.hi = explained}));
    flr_axpy(context->kernels, -1, explained, values, design->rows);
    flr_release(context, mark);
    return FLR_OK;
}
