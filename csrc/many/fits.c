#include "many.h"

static void fill(double *values, ptrdiff_t count, double value) {
    for (ptrdiff_t i = 0; i < count; i++)
        values[i] = value;
}

flr_status flr_store_fit(flr_context *context, const flr_model *model, flr_status outcome,
                         const flr_solution *solution, double ridge, flr_fits *fits,
                         ptrdiff_t index) {
    ptrdiff_t row = model->terms + 1, length = model->targets * row;
    double *theta = fits->theta + index * length, *errors = fits->errors + index * length;
    double *local = fits->local + index * length, *origin = fits->origin + index * model->features;
    double *r2 = fits->r2 + index * model->targets;
    if (outcome == FLR_NO_ROWS || outcome == FLR_SWAMPED) {
        fill(theta, length, NAN);
        fill(errors, length, NAN);
        fill(local, length, NAN);
        fill(origin, model->features, 0);
        fill(r2, model->targets, NAN);
        fits->rank[index] = fits->rows[index] = 0;
        return FLR_OK;
    }
    FLR_TRY(outcome);
    const flr_basis *basis = &solution->basis;
    memcpy(theta, solution->theta, (size_t)length * sizeof *theta);
    for (ptrdiff_t v = 0; v < model->features; v++)
        origin[v] = basis->centre[v] / basis->scale[v];
    for (ptrdiff_t t = 0; t < model->targets; t++, local += row) {
        const double *relation = solution->relations + t * row;
        int exponent = flr_column_exponent(model, basis, model->terms + t);
        local[0] =
            flr_ldexp(relation[model->terms] + basis->centre[model->features + t], -exponent);
        for (ptrdiff_t c = 0; c < model->terms; c++)
            local[1 + c] = flr_ldexp(relation[c], flr_column_exponent(model, basis, c) - exponent);
        double residual = solution->residual_norm[t], total = solution->total_norm[t];
        r2[t] = total == 0 ? residual == 0 : 1 - (residual / total) * (residual / total);
    }
    fits->rank[index] = solution->rank;
    fits->rows[index] = solution->rows;
    if (isfinite(solution->condition) && solution->condition > fits->condition_limit)
        __atomic_fetch_add(&fits->ill_conditioned, 1, __ATOMIC_RELAXED);
    if (ridge == 0)
        return flr_standard_errors(context, solution, errors);
    fill(errors, length, NAN);
    return FLR_OK;
}

typedef struct {
    flr_context *context;
    flr_serial_task *task;
    void *job;
} each_job;

static void run_one(void *argument, ptrdiff_t index, int worker) {
    const each_job *each = argument;
    flr_context own;
    flr_open_within(&own, each->context, worker);
    flr_status status = each->task(&own, each->job, index);
    flr_close(&own);
    if (status)
        __atomic_compare_exchange_n(&each->context->status, &(int){FLR_OK}, (int)status, false,
                                    __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

flr_status flr_for_each(flr_context *context, ptrdiff_t tasks, double cycles, flr_serial_task *task,
                        void *job) {
    return flr_parallel_for(context, tasks, flr_workers(context, tasks, cycles), run_one,
                            &(each_job){context, task, job});
}
