/* The fit within the effects, and then the effects themselves. */
#include "absorb.h"

typedef struct {
    const flr_request *request;
    flr_within within;
    flr_projection projection;
    flr_precision precision; /* that the columns are projected for */

    /* The targets at hand. */
    flr_turn turn;
    double ridge;
    flr_moments moments;
    flr_solution part;
} absorbing_job;

/* The sums are those of Z in the basis of the data, so the solution comes out in that too. */
static flr_status sum_moments(flr_context *context, void *argument, flr_precision precision) {
    absorbing_job *job = argument;
    flr_within *within = &job->within;
    if (precision > job->precision)
        FLR_TRY(flr_project_columns(&job->projection, job->precision = precision));
    within->block.values.type = precision == FLR_DOUBLE ? FLR_FLOAT64 : FLR_LONG_DOUBLE;
    flr_design design =
        flr_target_range(&within->design, job->turn.first, job->turn.design.model.targets);
    flr_moments *moments = &job->moments;
    *moments = (flr_moments){.basis = within->basis};
    FLR_TRY(flr_sum_moments(context, &design, precision, moments));
    moments->model = job->turn.design.model;
    moments->gram.noise = precision == FLR_DOUBLE
                              ? moments->gram.noise * (1 + job->projection.cancellation / 8)
                              : FLR_STALLED_PROJECTION / 16;
    return flr_basis_of_turn(context, &job->turn, within->source_basis, &moments->basis);
}

static flr_status solve_moments(flr_context *context, void *argument, flr_precision precision) {
    absorbing_job *job = argument;
    bool in_turns = job->turn.design.model.targets < job->turn.whole->model.targets;
    flr_request request = {&job->ridge, 1, job->request->tolerance, .keep_doubtful = in_turns,
                           .gross_norms = job->projection.norms};
    flr_factorization factorization;
    FLR_TRY(flr_factor_moments(context, &job->moments, NULL, &request, precision, &factorization));
    return flr_factor_solve(&factorization, job->ridge, &job->part);
}

/* Targets take turns, one at a time if each has its own ridge. */
static flr_status solve_targets(flr_context *context, absorbing_job *job, flr_solution *solution) {
    const flr_design *design = job->within.source;
    ptrdiff_t targets = design->model.targets;
    if (design->model.terms > FLR_LARGEST_SYSTEM)
        return FLR_TOO_MANY_TERMS;
    ptrdiff_t size = job->request->by_target ? 1 : flr_max(FLR_LEAST_TURN, design->model.terms);
    FLR_TRY(flr_start_solutions(context, &design->model, job->within.source_basis,
                                &(flr_request){.count = 1}, solution));
    for (ptrdiff_t first = 0; first < targets; first += size) {
        flr_mark mark = flr_set_mark(context);
        flr_precision before = job->precision;
        flr_choice turn = flr_part_of((flr_choice){.count = targets}, first, size);
        job->turn = (flr_turn){design, flr_target_range(design, first, turn.count), first};
        job->ridge = job->request->ridges[job->request->by_target ? first : 0];
        FLR_TRY(flr_climb(context, &(flr_ladder){&job->moments.gram, sum_moments, solve_moments,
                                                 job, design->model.terms + 1, before}));
        flr_place_targets(&job->part, turn, solution);
        if (!first) {
            solution->factor = job->part.factor;
            solution->rank = job->part.rank;
            solution->rows = job->part.rows;
        } else if (job->precision == before) { /* or else it may hold a preconditioner */
            flr_release(context, mark);
        }
    }
    return FLR_OK;
}

/* What the effects leave of the rows is dependent, but only to within the projection's error. So
 * the rows serve only with a ridge that outweighs that. */
static bool goes_by_rows(const absorbing_job *job) {
    const flr_design *design = job->within.source;
    const flr_basis *basis = job->within.source_basis;
    if (flr_is_polynomial(&design->model) || flr_plan(design, job->request, false) != FLR_BY_ROWS)
        return false;
    double least = INFINITY, square = 0;
    for (ptrdiff_t t = 0; t < (job->request->by_target ? design->model.targets : 1); t++)
        least = fmin(least, job->request->ridges[t]);
    for (ptrdiff_t c = 0; c < design->model.terms; c++)
        square += pow(job->projection.norms[c] / basis->scale[c] / basis->root_scale, 2);
    return least > DBL_EPSILON * square;
}

static flr_status solve_by_rows(flr_context *context, absorbing_job *job, flr_solution *solution) {
    flr_within *within = &job->within;
    const flr_model *model = &within->source->model;
    const flr_basis *basis = within->source_basis;
    ptrdiff_t terms = model->terms;
    flr_solution own;
    FLR_TRY(flr_project_columns(&job->projection, FLR_DOUBLE_DOUBLE));
    within->block.values.type = FLR_LONG_DOUBLE;
    within->in_units = true;
    FLR_TRY(flr_solve_by_rows(context, &within->design, true, job->request, &own));
    FLR_TRY(flr_start_solution(context, model, basis, solution));
    memcpy(solution->theta, own.theta, (size_t)(model->targets * (terms + 1)) * sizeof(double));
    for (ptrdiff_t t = 0, v = terms; t < model->targets; t++, v++) {
        flr_derive_relation(solution, t, 0);
        double shift =
            flr_dot(context->kernels, basis->centre, solution->relations + t * (terms + 1), terms);
        double unit =
            basis->scale[v] / own.basis.scale[v] * (basis->root_scale / own.basis.root_scale);
        solution->theta[t * (terms + 1)] = (basis->centre[v] - shift) / basis->scale[v];
        solution->residual_norm[t] = own.residual_norm[t] * unit;
        solution->total_norm[t] = own.total_norm[t] * unit;
    }
    solution->rank = own.rank;
    solution->rows = own.rows;
    return FLR_OK;
}

/* ---- The effects ---- */

/* A target's projection, less those of the terms that explain it. */
static flr_status combine_projections(flr_context *context, const flr_effects *effects,
                                      const flr_solution *solution, ptrdiff_t target,
                                      double *values) {
    ptrdiff_t terms = solution->model.terms, levels = flr_all_levels(effects);
    flr_vector sums = {values, FLR_ZEROS(context, double, levels)};
    FLR_TRY(context->status);
    flr_fill(values, levels, 0);
    double unit = 1 / solution->basis.scale[solution->model.features + target];
    for (ptrdiff_t c = 0; c <= terms; c++) {
        ptrdiff_t column = c < terms ? c : terms + target;
        flr_vector own = dd_tail(effects->projections, column * levels);
        own.lo = effects->states[column] == FLR_PROJECTED ? NULL : own.lo;
        double share = c < terms ? -flr_relation_cell(solution, target, c) : 1;
        context->kernels->add_multiple(dd_from(share * unit), own, sums, levels);
    }
    return FLR_OK;
}

/* Within each set of levels that rows connect, move an effect's weighted mean to the first one. */
static flr_status normalize(flr_context *context, const flr_projection *projection,
                            ptrdiff_t effect, ptrdiff_t targets, double *values) {
    const flr_effects *effects = projection->within->effects;
    ptrdiff_t firsts = flr_level_count(effects, 0), count = flr_level_count(effects, effect);
    const double *weights = projection->eliminated.level_weights + effects->starts[effect];
    int32_t *parents = FLR_TAKE(context, int32_t, firsts + count);
    double *totals = FLR_ZEROS(context, double, count), *means = FLR_TAKE(context, double, count);
    FLR_TRY(context->status);
    flr_connect_levels(effects, 0, effect, projection->weights, parents);
    for (ptrdiff_t level = 0; level < count; level++)
        totals[parents[firsts + level] - firsts] += weights[level];
    for (; targets--; values += flr_all_levels(effects)) {
        double *own = values + effects->starts[effect];
        flr_fill(means, count, 0);
        for (ptrdiff_t level = 0; level < count; level++) {
            ptrdiff_t root = parents[firsts + level] - firsts;
            means[root] += weights[level] == 0 ? 0 : weights[level] / totals[root] * own[level];
        }
        for (ptrdiff_t level = 0; level < count; level++)
            own[level] -= means[parents[firsts + level] - firsts];
        for (ptrdiff_t level = 0; level < firsts; level++)
            values[level] += parents[level] < firsts ? 0 : means[parents[level] - firsts];
    }
    return FLR_OK;
}

static flr_status find_effects(flr_context *context, const flr_projection *projection,
                               const flr_solution *solution, double *values) {
    const flr_effects *effects = projection->within->effects;
    ptrdiff_t levels = flr_all_levels(effects), targets = solution->model.targets;
    flr_mark mark = flr_set_mark(context);
    for (ptrdiff_t t = 0; t < targets; t++, flr_release(context, mark))
        FLR_TRY(combine_projections(context, effects, solution, t, values + t * levels));
    for (ptrdiff_t k = 1; k < effects->count; k++, flr_release(context, mark))
        FLR_TRY(normalize(context, projection, k, targets, values));
    for (ptrdiff_t level = 0; level < levels; level++)
        for (ptrdiff_t t = 0; projection->eliminated.level_weights[level] == 0 && t < targets; t++)
            values[t * levels + level] = NAN;
    return FLR_OK;
}

/* About the targets' means, over the rows that are used. */
static flr_status find_r_squared(flr_context *context, const flr_within *within,
                                 const flr_solution *solution, double *scores) {
    flr_design targets = flr_targets_alone(within->source);
    targets.roots = within->design.roots;
    const flr_basis *whole = within->source_basis;
    ptrdiff_t first = solution->model.features;
    flr_basis basis = {whole->scale + first, whole->centre + first, whole->epsilon + first,
                       whole->root_scale};
    flr_summary summary;
    FLR_TRY(flr_summarize(context, &targets, &basis, &summary));
    for (ptrdiff_t t = 0; t < targets.model.targets; t++) {
        double variance = summary.mean_square[t] - summary.mean[t] * summary.mean[t];
        bool varies = summary.low[t] < summary.high[t] && variance > 0;
        scores[t] =
            flr_r_squared(solution->residual_norm[t], varies ? sqrt(variance * summary.weight) : 0);
    }
    return FLR_OK;
}

flr_status flr_fit_absorbed(flr_context *context, const flr_design *design,
                            const flr_effects *effects, const flr_request *request,
                            flr_solution *solution, double *values, double *scores) {
    flr_basis basis;
    absorbing_job job = {request, .precision = FLR_DOUBLE};
    FLR_TRY(flr_survey(context, design, &basis));
    FLR_TRY(flr_start_within(context, design, &basis, effects, &job.within));
    FLR_TRY(flr_start_projection(context, &job.within, &job.projection));
    FLR_TRY(flr_project_columns(&job.projection, FLR_DOUBLE));
    FLR_TRY((goes_by_rows(&job) ? solve_by_rows : solve_targets)(context, &job, solution));
    FLR_TRY(find_effects(context, &job.projection, solution, values));
    return find_r_squared(context, &job.within, solution, scores);
}
