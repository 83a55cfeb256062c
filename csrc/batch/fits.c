#include "batch.h"

flr_problems flr_take_problems(flr_context *context, ptrdiff_t count) {
    return (flr_problems){count, FLR_TAKE(context, flr_range, count),
                          FLR_TAKE(context, int64_t, count), FLR_ZEROS(context, bool, count)};
}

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

/* All but theta, the rank and the rows. Without a solution they are NaN. */
static flr_status store_statistics(flr_context *context, const flr_design *design,
                                   const flr_solution *solution, double ridge, flr_fits *fits,
                                   ptrdiff_t index) {
    const flr_model *model = &design->model;
    ptrdiff_t row = model->terms + 1, length = model->targets * row;
    ptrdiff_t first = index * (design->variables - model->features) + design->first_target;
    double *stderrs = fits->stderrs + first * row, *local = fits->local + first * row;
    double *origin = fits->origin + index * model->features, *r2 = fits->r2 + first;
    flr_fill(stderrs, length, NAN);
    if (!solution) {
        flr_fill(local, length, NAN);
        flr_fill(origin, model->features, 0);
        flr_fill(r2, model->targets, NAN);
        return FLR_OK;
    }
    if (design->first_target == 0) {
        for (ptrdiff_t v = 0; v < model->features; v++)
            origin[v] = solution->basis.centre[v] / solution->basis.scale[v];
        if (isfinite(solution->factor.condition) &&
            solution->factor.condition > fits->condition_limit)
            __atomic_fetch_add(&fits->ill_conditioned, 1, __ATOMIC_RELAXED);
    }
    FLR_TRY(write_local(context, solution, origin, local));
    for (ptrdiff_t t = 0; t < model->targets; t++)
        r2[t] = flr_r_squared(solution->residual_norm[t], solution->total_norm[t]);
    return ridge == 0 ? flr_standard_errors(context, solution, NULL, stderrs, NULL) : FLR_OK;
}

flr_status flr_store_fit(flr_context *context, const flr_design *design, flr_status outcome,
                         const flr_solution *solution, double ridge, flr_fits *fits,
                         ptrdiff_t index) {
    const flr_model *model = &design->model;
    ptrdiff_t row = model->terms + 1, length = model->targets * row;
    double *theta =
        fits->theta + (index * (design->variables - model->features) + design->first_target) * row;
    if (outcome == FLR_OK && solution->rows < fits->least_rows)
        outcome = FLR_NO_ROWS;
    if (outcome == FLR_NO_ROWS || outcome == FLR_SWAMPED) {
        flr_fill(theta, length, NAN);
        fits->rank[index] = outcome == FLR_SWAMPED ? FLR_SWAMPED_RANK : 0;
        fits->rows[index] = 0;
    } else {
        FLR_TRY(outcome);
        memcpy(theta, solution->theta, (size_t)length * sizeof *theta);
        if (!flr_are_finite(theta, length))
            __atomic_store_n(&fits->overflowed, true, __ATOMIC_RELAXED);
        if (design->first_target == 0) {
            fits->rank[index] = solution->rank;
            fits->rows[index] = solution->rows;
        }
    }
    return fits->stderrs
               ? store_statistics(context, design, outcome ? NULL : solution, ridge, fits, index)
               : FLR_OK;
}

void flr_copy_fit(const flr_design *design, const flr_fits *fits, ptrdiff_t from, ptrdiff_t to) {
    ptrdiff_t features = design->model.features, targets = design->variables - features;
    ptrdiff_t length = targets * (design->model.terms + 1);
    struct {
        double *cells;
        ptrdiff_t length;
    } arrays[] = {{fits->theta, length},
                  {fits->stderrs, length},
                  {fits->local, length},
                  {fits->origin, features},
                  {fits->r2, targets}};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        memcpy(arrays[i].cells + to * arrays[i].length, arrays[i].cells + from * arrays[i].length,
               (size_t)arrays[i].length * sizeof(double));
    fits->rank[to] = fits->rank[from];
    fits->rows[to] = fits->rows[from];
}
