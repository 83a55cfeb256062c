#include "batch.h"

/* Theta for the features less the origin. */
static flr_status write_local(flr_context *context, const flr_solution *solution,
                              const double *origin, double *local) {
    const flr_model *model = &solution->model;
    const flr_basis *basis = &solution->basis;
    ptrdiff_t row = model->terms + 1, variables = model->features + model->targets;
    dd *deltas = FLR_TAKE(context, dd, variables);
    flr_vector vector = flr_take_vector(context, flr_width(model), false);
    FLR_TRY(context->status);
    for (ptrdiff_t v = 0; v < variables; v++)
        deltas[v] =
            dd_sum(v < model->features ? origin[v] * basis->scale[v] : 0, -basis->centre[v]);
    flr_expansion to_origin = flr_expand(context, model, deltas);
    FLR_TRY(context->status);
    for (ptrdiff_t t = 0; t < model->targets; t++) {
        flr_widen_relation(model, solution->relations + t * row, t, vector);
        flr_to_units(model, basis, &to_origin, vector,
                     flr_column_exponent(model, basis, model->terms + t), local + t * row);
    }
    return FLR_OK;
}

flr_status flr_store_fit(flr_context *context, const flr_design *design, flr_status outcome,
                         const flr_solution *solution, double ridge, flr_fits *fits,
                         ptrdiff_t index) {
    const flr_model *model = &design->model;
    ptrdiff_t row = model->terms + 1, length = model->targets * row;
    ptrdiff_t first = index * (design->variables - model->features) + design->first_target;
    double *theta = fits->theta + first * row, *stderrs = fits->stderrs + first * row;
    double *local = fits->local + first * row, *origin = fits->origin + index * model->features;
    double *r2 = fits->r2 + first;
    if (outcome == FLR_NO_ROWS || outcome == FLR_SWAMPED) {
        flr_fill(theta, length, NAN);
        flr_fill(stderrs, length, NAN);
        flr_fill(local, length, NAN);
        flr_fill(origin, model->features, 0);
        flr_fill(r2, model->targets, NAN);
        fits->rank[index] = outcome == FLR_SWAMPED ? FLR_SWAMPED_RANK : 0;
        fits->rows[index] = 0;
        return FLR_OK;
    }
    FLR_TRY(outcome);
    if (design->first_target == 0) {
        for (ptrdiff_t v = 0; v < model->features; v++)
            origin[v] = solution->basis.centre[v] / solution->basis.scale[v];
        fits->rank[index] = solution->rank;
        fits->rows[index] = solution->rows;
        if (isfinite(solution->factor.condition) &&
            solution->factor.condition > fits->condition_limit)
            __atomic_fetch_add(&fits->ill_conditioned, 1, __ATOMIC_RELAXED);
    }
    memcpy(theta, solution->theta, (size_t)length * sizeof *theta);
    FLR_TRY(write_local(context, solution, origin, local));
    for (ptrdiff_t t = 0; t < model->targets; t++)
        r2[t] = flr_r_squared(solution->residual_norm[t], solution->total_norm[t]);
    if (ridge == 0)
        return flr_standard_errors(context, solution, NULL, stderrs, NULL);
    flr_fill(stderrs, length, NAN);
    return FLR_OK;
}
