/* The normal equation: the cheapest moments first, and better ones when the factor asks. */
#include "solvers.h"

typedef struct {
    const flr_design *design; /* NULL when only the moments are at hand */
    bool has_basis, summed;
    flr_moments moments;
    const flr_request *request;
    flr_solution *solutions;
} columns_job;

static flr_status sum_moments(flr_context *context, void *argument, flr_precision precision) {
    columns_job *job = argument;
    bool again = job->summed;
    job->summed = true;
    return (job->has_basis ? flr_sum_moments
            : again        ? flr_retake_moments
                           : flr_take_moments)(context, job->design, precision, &job->moments);
}

static flr_status factor_and_solve(flr_context *context, void *argument, flr_precision precision) {
    const columns_job *job = argument;
    const flr_request *request = job->request;
    flr_factorization factorization;
    FLR_TRY(flr_factor_moments(context, &job->moments, request->one_pass ? NULL : job->design,
                               request, precision, &factorization));
    for (ptrdiff_t i = 0; i < request->count; i++) {
        FLR_TRY(flr_factor_solve(&factorization, request->ridges[i], &job->solutions[i]));
        if (i && flr_stopped(context, 0))
            return context->status;
    }
    return FLR_OK;
}

static flr_precision first_precision(const flr_design *design, const flr_request *request) {
    bool polynomial = flr_is_polynomial(&design->model);
    ptrdiff_t width = flr_width(&design->model);
    ptrdiff_t tiny = polynomial ? FLR_TINY_POLYNOMIAL : FLR_TINY_PRODUCTS;
    bool penalized = request->count > 1 || request->ridges[0] > 0;
    bool hopeless = design->rows < width || (penalized && polynomial);
    return design->rows <= tiny / (width * width) || hopeless ? FLR_DOUBLE_DOUBLE : FLR_DOUBLE;
}

flr_status flr_solve_by_columns(flr_context *context, const flr_design *design,
                                const flr_basis *basis, const flr_request *request,
                                flr_solution *solutions) {
    columns_job job = {design, basis, .request = request, .solutions = solutions};
    if (basis)
        job.moments.basis = *basis;
    return flr_climb(context, &(flr_ladder){&job.moments.gram, sum_moments, factor_and_solve, &job,
                                            design->model.terms + design->model.intercept,
                                            first_precision(design, request)});
}

flr_status flr_solve_moments(flr_context *context, const flr_moments *moments,
                             const flr_request *request, flr_solution *solutions) {
    columns_job job = {.moments = *moments, .request = request, .solutions = solutions};
    return flr_climb(context,
                     &(flr_ladder){&moments->gram, .use = factor_and_solve, .job = &job,
                                   .size = moments->model.terms + moments->model.intercept});
}

flr_status flr_solve(flr_context *context, const flr_moments *moments, const double *ridges,
                     ptrdiff_t count, flr_solution *solutions) {
    return flr_solve_moments(context, moments,
                             &(flr_request){ridges, count, .tolerance = FLR_TOLERANCE}, solutions);
}

/* Float64 sums that suffice for their own rows err little in every direction, relative to those
 * rows' spread in it. Other rows only add to that spread, so the sums can pass for exact. */
static flr_status promote_sums(flr_context *context, void *argument, flr_precision precision) {
    (void)precision;
    columns_job *job = argument;
    flr_gram *gram = &job->moments.gram;
    if (gram->precision == FLR_DOUBLE_DOUBLE)
        return FLR_OK;
    flr_omissions omissions = flr_omit_levels(context, job->design, &job->moments);
    flr_moments trial = job->moments;
    trial.model.intercept |= omissions.count > 0; /* the one stands in for the omitted levels */
    flr_mark mark = flr_set_mark(context);
    flr_request request = {&(double){0}, 1, FLR_TOLERANCE, .rough_condition = true};
    FLR_TRY(flr_solve_moments(context, &trial, &request, &(flr_solution){0}));
    flr_release(context, mark);
    gram->cells.lo = FLR_ZEROS(context, double, gram->size * gram->step);
    gram->precision = FLR_DOUBLE_DOUBLE;
    gram->noise = FLR_DOUBLE_DOUBLE_NOISE;
    return flr_restore_levels(context, omissions, &job->moments);
}

flr_status flr_mergeable_moments(flr_context *context, const flr_design *design,
                                 flr_moments *moments) {
    /* Float64 sums are worth a try with twice as many rows as columns, unless they save little. */
    ptrdiff_t width = flr_width(&design->model);
    bool hopeless =
        flr_is_polynomial(&design->model) || design->rows < flr_min(8 * width, 2 * width + 200);
    columns_job job = {.design = design};
    FLR_TRY(flr_climb(context, &(flr_ladder){&job.moments.gram, sum_moments, promote_sums, &job,
                                             width, hopeless ? FLR_DOUBLE_DOUBLE : FLR_DOUBLE}));
    *moments = job.moments;
    return FLR_OK;
}
