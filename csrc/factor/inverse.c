/* The inverse of a factor, and what it leaves undetermined. */
#include "factor.h"

typedef struct {
    const flr_kernels *kernels;
    const flr_triangle *triangle;
    flr_expansion expansion;
    flr_matrix inverse; /* of the triangle, if the blocked kernels have made it */
    flr_vector scratch; /* two rows per worker */
    flr_matrix *out;
} inverse_job;

static void write_row(void *argument, ptrdiff_t i, int worker) {
    const inverse_job *job = argument;
    const flr_triangle *triangle = job->triangle;
    ptrdiff_t length = job->out->columns;
    flr_vector vector = dd_tail(job->scratch, 2 * worker * length), row = dd_tail(vector, length);
    dd_clear(vector, 2 * length);
    if (job->inverse.cells) {
        row.hi = flr_row(&job->inverse, i);
    } else {
        row.hi[i] = 1;
        job->kernels->backward(triangle->lower, triangle->step, i + 1, row);
    }
    for (ptrdiff_t k = 0; k <= i; k++)
        dd_set(vector, triangle->order[k], dd_get(row, k));
    flr_expand_coefficients(&job->expansion, vector);
    memcpy(flr_row(job->out, i), vector.hi, (size_t)length * sizeof(double));
}

/* A double-double factor goes row by row, since the expansion needs the low halves. */
static flr_status invert(flr_context *context, const flr_factor *factor, bool raw,
                         flr_matrix *out) {
    const flr_triangle *triangle = &factor->triangle;
    ptrdiff_t rank = triangle->rank, length = factor->model.terms + 1;
    bool blocked = triangle->precision == FLR_DOUBLE && rank > FLR_SMALL_SYSTEM;
    int workers = flr_workers(context, rank, (double)(rank * rank * (blocked ? 4 : rank)));
    *out = flr_zero_matrix(context, rank, length);
    flr_mark mark = flr_set_mark(context);
    inverse_job job = {context->kernels, triangle, .out = out};
    job.scratch = flr_take_vector(context, 2 * workers * length, triangle->lower.lo);
    if (raw)
        job.expansion = flr_expand_to_raw(context, &factor->model, &factor->basis);
    if (blocked)
        job.inverse = flr_zero_matrix(context, rank, rank);
    FLR_TRY(context->status);
    if (blocked)
        FLR_TRY(flr_invert_triangle(context, triangle, &job.inverse));
    FLR_TRY(flr_parallel_for(context, rank, workers, write_row, &job));
    flr_release(context, mark);
    return FLR_OK;
}

flr_status flr_factor_whitening(flr_context *context, const flr_factor *factor,
                                flr_matrix *whitening) {
    return invert(context, factor, false, whitening);
}

flr_status flr_factor_inverse_root(flr_context *context, const flr_factor *factor,
                                   flr_matrix *root) {
    return invert(context, factor, true, root);
}

double flr_whitening_gain(const flr_kernels *kernels, const flr_factor *factor,
                          const flr_matrix *whitening) {
    const flr_triangle *triangle = &factor->triangle;
    double square = 0;
    for (ptrdiff_t k = 0; k < triangle->rank; k++) {
        const double *row = triangle->lower.hi + k * triangle->step;
        double own = flr_norm(flr_row(whitening, k) + triangle->order[k], triangle->rank - k,
                              whitening->step);
        square += own * own * flr_dot(kernels, row, row, k + 1);
    }
    return sqrt(square);
}

flr_status flr_factor_regress(flr_context *context, const flr_factor *factor, double *vector) {
    const flr_triangle *triangle = &factor->triangle;
    flr_mark mark = flr_set_mark(context);
    flr_vector x = flr_take_vector(context, triangle->rank, triangle->lower.lo);
    FLR_TRY(context->status);
    for (ptrdiff_t i = 0; i < triangle->rank; i++)
        dd_set(x, i, dd_from(vector[triangle->order[i]]));
    context->kernels->forward(triangle->lower, triangle->step, triangle->rank, x);
    context->kernels->backward(triangle->lower, triangle->step, triangle->rank, x);
    flr_fill(vector, factor->model.terms + 1, 0);
    for (ptrdiff_t i = 0; i < triangle->rank; i++)
        vector[triangle->order[i]] = x.hi[i];
    flr_release(context, mark);
    return FLR_OK;
}

/* The relative rounding of the coarsest feature that a dependency has a term of. */
static double coarsest_epsilon(const flr_factor *factor, const double *dependency) {
    double epsilon = DBL_EPSILON;
    for (ptrdiff_t c = 0; c < factor->model.terms; c++) {
        int32_t buffer;
        const int32_t *factors;
        for (ptrdiff_t k = flr_factors(&factor->model, c, &buffer, &factors);
             dependency[c] != 0 && k--;)
            epsilon = fmax(epsilon, factor->basis.epsilon[factors[k]]);
    }
    return epsilon;
}

flr_status flr_find_members(flr_context *context, const flr_factor *factor, bool *members) {
    flr_model model = factor->model;
    ptrdiff_t length = model.terms + 1;
    flr_expansion to_raw = flr_expand_to_raw(context, &model, &factor->basis);
    flr_vector raw = flr_take_vector(context, length, true);
    double *gross = FLR_TAKE(context, double, length); /* what raw would be if nothing cancelled */
    FLR_TRY(context->status);
    for (ptrdiff_t d = 0; d < factor->triangle.size - factor->triangle.rank; d++) {
        const double *dependency = factor->dependencies + d * length;
        for (ptrdiff_t c = 0; c < length; c++) {
            dd_set(raw, c, dd_from(dependency[c]));
            gross[c] = fabs(dependency[c]) + (c == model.terms);
        }
        flr_expand_coefficients(&to_raw, raw);
        for (ptrdiff_t s = 0; s < to_raw.count; s++)
            gross[to_raw.steps[s].low] +=
                fabs(to_raw.steps[s].factor.hi) * gross[to_raw.steps[s].high];
        double rounding = 64 * coarsest_epsilon(factor, dependency);
        for (ptrdiff_t c = 0; c < length; c++)
            members[d * length + (c + 1) % length] = fabs(raw.hi[c]) > rounding * gross[c];
    }
    return FLR_OK;
}
