/* The inverse of a solution's factor, and what it leaves undetermined, for statistics. */
#include "solver.h"

typedef struct {
    const flr_kernels *kernels;
    flr_model model; /* without targets, so that the one is column `terms` */
    const flr_basis *basis;
    const flr_factor *factor;
    flr_expansion to_raw;
    flr_vector scratch; /* two rows per worker */
    double *in_basis, *in_units;
} inverse_job;

static flr_status start_job(flr_context *context, const flr_model *model, const flr_basis *basis,
                            const flr_factor *factor, int workers, inverse_job *job) {
    *job = (inverse_job){context->kernels, *model, basis, .factor = factor};
    job->model.targets = 0;
    job->to_raw = flr_expand_to_raw(context, &job->model, basis);
    job->scratch = flr_take_vector(context, 2 * workers * (model->terms + 1), true);
    return context->status;
}

/* Row i of the inverse, over the terms and the one. */
static flr_vector inverse_row(const inverse_job *job, ptrdiff_t i, int worker) {
    const flr_factor *factor = job->factor;
    ptrdiff_t length = job->model.terms + 1;
    flr_vector vector = dd_tail(job->scratch, 2 * worker * length), row = dd_tail(vector, length);
    if (!factor->lower.lo)
        vector.lo = row.lo = NULL;
    dd_clear(vector, 2 * length);
    row.hi[i] = 1;
    job->kernels->backward(factor->lower, factor->step, i + 1, row);
    for (ptrdiff_t k = 0; k <= i; k++)
        dd_set(vector, factor->order[k], dd_get(row, k));
    return vector;
}

static void write_row(void *argument, ptrdiff_t i, int worker) {
    const inverse_job *job = argument;
    ptrdiff_t length = job->model.terms + 1;
    flr_vector vector = inverse_row(job, i, worker);
    for (ptrdiff_t c = 0; c < length; c++)
        job->in_basis[i * length + c] = vector.hi[c] * job->basis->root_scale;
    flr_to_units(&job->model, job->basis, &job->to_raw, vector,
                 -flr_exponent(job->basis->root_scale), job->in_units + i * length);
}

flr_status flr_inverse_roots(flr_context *context, const flr_model *model, const flr_basis *basis,
                             const flr_factor *factor, double *in_basis, double *in_units) {
    ptrdiff_t rank = factor->rank;
    int workers = flr_workers(context, rank, (double)(rank * rank * rank) / 8);
    inverse_job job;
    FLR_TRY(start_job(context, model, basis, factor, workers, &job));
    job.in_basis = in_basis;
    job.in_units = in_units;
    return flr_parallel_for(context, rank, workers, write_row, &job);
}

/* The relative rounding of the coarsest feature that a dependency has a term of. */
static double coarsest_epsilon(const flr_solution *solution, const double *dependency) {
    double epsilon = DBL_EPSILON;
    for (ptrdiff_t c = 0; c < solution->model.terms; c++) {
        int32_t buffer;
        const int32_t *factors;
        for (ptrdiff_t k = flr_factors(&solution->model, c, &buffer, &factors);
             dependency[c] != 0 && k--;)
            epsilon = fmax(epsilon, solution->basis.epsilon[factors[k]]);
    }
    return epsilon;
}

flr_status flr_find_members(flr_context *context, const flr_solution *solution, bool *members) {
    flr_model model = solution->model;
    model.targets = 0;
    ptrdiff_t length = model.terms + 1;
    flr_expansion to_raw = flr_expand_to_raw(context, &model, &solution->basis);
    flr_vector raw = flr_take_vector(context, length, true);
    double *gross = FLR_TAKE(context, double, length); /* what raw would be if nothing cancelled */
    FLR_TRY(context->status);
    for (ptrdiff_t d = 0; d < solution->factor.size - solution->factor.rank; d++) {
        const double *dependency = solution->dependencies + d * length;
        for (ptrdiff_t c = 0; c < length; c++) {
            dd_set(raw, c, dd_from(dependency[c]));
            gross[c] = fabs(dependency[c]) + (c == model.terms);
        }
        flr_expand_coefficients(&to_raw, raw);
        for (ptrdiff_t s = 0; s < to_raw.count; s++)
            gross[to_raw.steps[s].low] +=
                fabs(to_raw.steps[s].factor.hi) * gross[to_raw.steps[s].high];
        double rounding = 64 * coarsest_epsilon(solution, dependency);
        for (ptrdiff_t c = 0; c < length; c++)
            members[d * length + (c + 1) % length] = fabs(raw.hi[c]) > rounding * gross[c];
    }
    return FLR_OK;
}

flr_status flr_standard_errors(flr_context *context, const flr_solution *solution, double *errors) {
    const flr_model *model = &solution->model;
    const flr_factor *factor = &solution->factor;
    ptrdiff_t length = model->terms + 1, freedom = solution->rows - factor->rank;
    ptrdiff_t nulls = factor->size - factor->rank;
    double *variances = FLR_ZEROS(context, double, length);
    bool *members = FLR_TAKE(context, bool, nulls *length);
    inverse_job job;
    FLR_TRY(start_job(context, model, &solution->basis, factor, 1, &job));
    for (ptrdiff_t i = 0; i < factor->rank; i++) {
        flr_vector row = inverse_row(&job, i, 0);
        flr_expand_coefficients(&job.to_raw, row);
        for (ptrdiff_t c = 0; c < length; c++)
            variances[c] += row.hi[c] * row.hi[c];
        if (i % 64 == 63 && flr_stopped(context, 0))
            return context->status;
    }
    if (nulls)
        FLR_TRY(flr_find_members(context, solution, members));
    for (ptrdiff_t i = 0; i < nulls * length; i++)
        if (members[i])
            variances[(i + model->terms) % length] = NAN; /* the one comes last here */
    for (ptrdiff_t t = 0; t < model->targets; t++) {
        double sigma =
            freedom > 0 && factor->size ? solution->residual_norm[t] / sqrt((double)freedom) : NAN;
        for (ptrdiff_t c = 0; c < length; c++)
            dd_set(job.scratch, c, dd_from(sigma * sqrt(variances[c])));
        flr_to_units(&job.model, job.basis, &(flr_expansion){0}, job.scratch,
                     flr_column_exponent(model, job.basis, model->terms + t), errors + t * length);
    }
    return FLR_OK;
}
