/* From a design to a descent: set up, descend for each target, verify, and report. */
#include "descent.h"

typedef struct {
    flr_context *context;
    const flr_design *design;
    flr_descent_options *options; /* with the ridge of the target at hand */
    flr_columns columns, raw;     /* the second always has the raw powers */
    bool centred_powers;
    flr_quadratic quadratic;
    flr_run_state run, spare;
    flr_probe probe;
    bool probed, dependent; /* the second at any ridge */
    flr_solution direct;    /* unset until it is needed */
    flr_descent *descent;
} descent_job;

static flr_status set_up(descent_job *job, bool centred_powers) {
    flr_context *context = job->context;
    const flr_descent_options *options = job->options;
    job->centred_powers = centred_powers;
    job->probed = job->dependent = false;
    FLR_TRY(flr_describe_columns(context, job->design, options->scaling, centred_powers,
                                 options->on_gram, &job->columns));
    job->raw = job->columns;
    if (centred_powers)
        FLR_TRY(
            flr_describe_columns(context, job->design, options->scaling, false, false, &job->raw));
    FLR_TRY(flr_start_quadratic(context, &job->columns, options->ridge, &job->quadratic));
    FLR_TRY(flr_new_run(&job->quadratic, &job->run));
    return flr_new_run(&job->quadratic, &job->spare);
}

/* ---- Between points and the user's units ---- */

static void aim_at(descent_job *job, ptrdiff_t target) {
    flr_quadratic *quadratic = &job->quadratic;
    flr_aim(quadratic, target);
    quadratic->scaled = false;
    if (job->options->least_norm && job->probe.null_vector)
        flr_scale_for_least_norm(quadratic, &job->probe);
    else if (job->options->least_norm && job->options->ridge &&
             3 * job->columns.summary.rows < 2 * job->design->model.terms)
        flr_scale_for_few_rows(quadratic);
    else if (job->options->learning_rate || job->options->scaling == FLR_UNSCALED)
        flr_scale_features(quadratic, job->options->scaling);
}

static int target_exponent(const flr_quadratic *quadratic) {
    return flr_exponent(quadratic->basis.scale[quadratic->design.model.features]);
}

/* Turn `count` points into rows of theta, in place. */
static flr_status to_units(const descent_job *job, double *points, ptrdiff_t count) {
    const flr_quadratic *quadratic = &job->quadratic;
    const flr_model *model = &quadratic->design.model;
    flr_mark mark = flr_set_mark(job->context);
    flr_vector vector = flr_take_vector(job->context, flr_width(model), true);
    flr_expansion to_raw = flr_expand_to_raw(job->context, model, &quadratic->basis);
    FLR_TRY(job->context->status);
    for (ptrdiff_t i = 0; i < count; i++) {
        double *point = points + i * quadratic->length;
        flr_point_to_relation(quadratic, point);
        flr_widen_relation(model, point, 0, vector);
        flr_to_units(model, &quadratic->basis, &to_raw, vector, target_exponent(quadratic), point);
    }
    flr_release(job->context, mark);
    return FLR_OK;
}

/* `theta` may be NULL, for zeros. */
static flr_status from_units(const descent_job *job, const double *theta, double *point) {
    const flr_quadratic *quadratic = &job->quadratic;
    const flr_model *model = &quadratic->design.model;
    int exponent = target_exponent(quadratic);
    flr_mark mark = flr_set_mark(job->context);
    flr_vector vector = flr_zero_vector(job->context, flr_width(model), true);
    flr_expansion from_raw = flr_expand_from_raw(job->context, model, &quadratic->basis);
    FLR_TRY(job->context->status);
    vector.hi[model->terms] = -1;
    vector.hi[model->terms + 1] = theta ? flr_ldexp(theta[0], exponent) : 0;
    for (ptrdiff_t c = 0; theta && c < model->terms; c++)
        vector.hi[c] =
            flr_ldexp(theta[1 + c], exponent - flr_column_exponent(model, &quadratic->basis, c));
    flr_expand_coefficients(&from_raw, vector);
    flr_narrow_relation(model, vector.hi, point);
    flr_relation_to_point(quadratic, point);
    flr_release(job->context, mark);
    return FLR_OK;
}

/* ---- Verifying ---- */

static flr_status probe_once(descent_job *job, ptrdiff_t target) {
    if (job->probed)
        return FLR_OK;
    job->probed = true;
    ptrdiff_t limit = job->options->least_norm ? job->options->max_iter : FLR_MOST_CONJUGATE_STEPS;
    FLR_TRY(flr_run_probe(&job->spare, &job->quadratic, limit, &job->probe));
    job->dependent |= job->probe.null_vector != NULL;
    aim_at(job, target);
    return FLR_OK;
}

/* Whether the normal equation is as quick as a few steps. */
static bool is_narrow(const flr_design *design) {
    return flr_min(design->rows, design->model.terms) <= FLR_NARROW_DESCENT;
}

static double tolerance_of(const descent_job *job) {
    bool within_reach = flr_min(job->design->rows, job->design->model.terms) <= FLR_LARGEST_DIRECT;
    return job->options->in_place_of_direct && within_reach ? FLR_TOLERANCE
                                                            : FLR_ITERATIVE_TOLERANCE;
}

/* Leaves no theta if the direct route refuses the problem. */
static flr_status solve_directly(descent_job *job) {
    flr_request request = {&job->options->ridge, 1, .tolerance = FLR_TOLERANCE};
    flr_status status =
        job->direct.theta ? FLR_OK : flr_fit(job->context, job->design, &request, &job->direct);
    if (status)
        job->direct.theta = NULL;
    return status == FLR_SWAMPED ? FLR_OK : status;
}

/* Where the normal equation will judge the result anyway, it shows whether that is unique. */
static flr_status probe_unless_unique(descent_job *job) {
    if (is_narrow(job->design)) {
        FLR_TRY(solve_directly(job));
        if (job->direct.theta && job->direct.rank == job->design->model.terms)
            return FLR_OK;
    }
    return probe_once(job, 0);
}

/* Any solution will do where it is not unique, unless the least norm is asked for. */
static flr_status compare_with_direct(descent_job *job, ptrdiff_t target, bool *right) {
    const flr_quadratic *quadratic = &job->quadratic;
    const flr_model *model = &job->design->model;
    flr_solution *direct = &job->direct;
    *right = false;
    FLR_TRY(solve_directly(job));
    if (!direct->theta)
        return FLR_OK;
    ptrdiff_t length = quadratic->length, v = model->features + target;
    double blur =
        direct->rank < model->terms ? flr_norm(quadratic->blur, length, 1) * job->run.parts : 0;
    if (blur && !job->options->ridge && !job->options->least_norm) {
        double best = direct->residual_norm[target] / sqrt(job->columns.summary.weight) *
                      (job->columns.basis.root_scale / direct->basis.root_scale) *
                      (job->columns.basis.scale[v] / direct->basis.scale[v]);
        *right = sqrt(job->run.mean_square) <= hypot(best * (1 + FLR_SQUARE_TOLERANCE) + blur,
                                                     FLR_ITERATIVE_TOLERANCE * quadratic->spread);
        return FLR_OK;
    }
    double *theta = memcpy(job->spare.point, job->run.point, (size_t)length * sizeof(double));
    FLR_TRY(to_units(job, theta, 1));
    double error = 0, size = quadratic->spread;
    for (ptrdiff_t c = 0; c < model->terms; c++) {
        double exact = direct->theta[target * length + 1 + c];
        int exponent = target_exponent(quadratic) - flr_column_exponent(model, &job->raw.basis, c);
        error = fmax(error, flr_ldexp(fabs(theta[1 + c] - exact), exponent) * job->raw.spreads[c]);
        size = fmax(size, flr_ldexp(fabs(exact), exponent) * job->raw.spreads[c]);
    }
    *right = error <= tolerance_of(job) * size + 4 * blur;
    return FLR_OK;
}

/* Automatic steps go on until they are right. The user's own steps are only measured, by taking
 * automatic ones from where they ended. */
static flr_status polish(descent_job *job, ptrdiff_t target, double *error) {
    flr_quadratic *quadratic = &job->quadratic;
    if (!job->options->learning_rate && job->options->scaling != FLR_UNSCALED)
        return flr_polish(&job->run, &job->probe, job->options->least_norm, error);
    flr_run_state *spare = &job->spare;
    quadratic->scaled = false;
    flr_reset_run(spare, &(flr_descent_options){.max_iter = FLR_MOST_CONJUGATE_STEPS});
    memcpy(spare->point, job->run.point, (size_t)quadratic->length * sizeof(double));
    FLR_TRY(flr_take_steps(spare));
    FLR_TRY(flr_polish(spare, &job->probe, false, error));
    double size = flr_size_of_point(quadratic, spare->point), distance = 0;
    for (ptrdiff_t c = 0; c < quadratic->length - 1; c++)
        distance = fmax(distance, fabs(spare->point[c] - job->run.point[c]));
    *error += distance / size;
    aim_at(job, target);
    return FLR_OK;
}

/* Where the normal equation is as quick as a few steps, it decides. Otherwise the bound on the
 * error does, but a cheap direct solution overrules a bound that fails or rests on a dependency. */
static flr_status verify(descent_job *job, ptrdiff_t target, bool *right) {
    ptrdiff_t size = flr_min(job->design->rows, job->design->model.terms);
    bool narrow = is_narrow(job->design);
    *right = false;
    if (narrow && !(job->options->least_norm && job->probed))
        FLR_TRY(compare_with_direct(job, target, right));
    if (*right)
        return FLR_OK;
    FLR_TRY(probe_once(job, target));
    double error = INFINITY;
    if (job->probe.smallest > 0)
        FLR_TRY(polish(job, target, &error));
    /* Raw powers can pass for dependent when they are not. */
    bool raw = flr_is_polynomial(&job->design->model) && !job->centred_powers;
    *right = error <= tolerance_of(job) && !(raw && job->probe.null_vector);
    bool doubted = !*right || job->probe.null_vector || raw;
    return narrow || (doubted && size <= FLR_CHEAP_DIRECT && !job->options->in_place_of_direct)
               ? compare_with_direct(job, target, right)
               : FLR_OK;
}

/* Steps cannot weigh whether a weak direction of a narrow type is rounding or signal. So its values
 * count as exact, unless the normal equation is cheap and finds a dependency. */
static flr_status settle_narrow_types(descent_job *job, flr_design *design) {
    const flr_model *model = &design->model;
    bool narrow = false;
    for (const flr_block *block = design->blocks; block < design->blocks + design->block_count;
         block++)
        narrow |= block->first_variable < model->features &&
                  flr_is_narrow(flr_epsilon(block->values.type));
    if (narrow && flr_min(design->rows, model->terms) <= FLR_CHEAP_DIRECT &&
        !job->options->in_place_of_direct)
        FLR_TRY(solve_directly(job));
    const flr_solution *direct = &job->direct;
    design->exact |=
        narrow &&
        (!direct->theta || direct->rank == flr_min(model->terms, direct->rows - model->intercept));
    return FLR_OK;
}

/* ---- Results ---- */

/* Costs are summed from the falls backwards, from the last one, which is measured. Nothing cancels
 * that way, however good the fit. */
static flr_status record_trajectory(descent_job *job, const double *start,
                                    flr_trajectory *trajectory) {
    flr_run_state *run = &job->run;
    ptrdiff_t steps = run->falls.count, length = job->quadratic.length;
    FLR_TRY(flr_append(job->context, &run->falls, &run->cost, 1));
    double *costs = run->falls.values;
    for (ptrdiff_t i = steps; i--;)
        costs[i] += costs[i + 1];
    for (ptrdiff_t i = 0; i <= steps; i++)
        costs[i] = flr_ldexp(costs[i], -2 * target_exponent(&job->quadratic));
    *trajectory = (flr_trajectory){run->stop, steps, costs, run->path.values};
    FLR_TRY(to_units(job, run->path.values, run->path.count / length));
    for (ptrdiff_t c = 0; run->path.count && c < length; c++)
        run->path.values[c] = start ? start[c] : 0;
    return FLR_OK;
}

static flr_status descend_target(descent_job *job, ptrdiff_t target) {
    const flr_descent_options *options = job->options;
    flr_quadratic *quadratic = &job->quadratic;
    flr_run_state *run = &job->run;
    flr_solution *solution = &job->descent->solution;
    ptrdiff_t length = quadratic->length;
    const double *start = options->starts ? options->starts + target * length : NULL;
    aim_at(job, target);
    flr_reset_run(run, options);
    run->gradient_goal =
        options->least_norm ? job->probe.smallest * quadratic->spread * FLR_TOLERANCE / 2 : 0;
    run->distance_goal = options->least_norm ? quadratic->spread * FLR_TOLERANCE / 2 : 0;
    FLR_TRY(from_units(job, start, run->point));
    /* A constant target is its own centre, and no step could get that close to it. */
    if (options->least_norm && !job->columns.spreads[job->design->model.terms + target])
        flr_fill(run->point, length, 0);
    FLR_TRY(flr_take_steps(run));
    if (options->verify && run->stop == FLR_STOP_ROUNDING) {
        bool right;
        FLR_TRY(verify(job, target, &right));
        run->stop = right ? FLR_STOP_ROUNDING : FLR_STOP_STALLED;
    }
    if (run->stop == FLR_STOP_DIVERGED)
        FLR_TRY(flr_stable_rate(quadratic, &job->descent->stable_rate));

    double *relation =
        memcpy(solution->relations + target * length, run->point, (size_t)length * sizeof(double));
    flr_point_to_relation(quadratic, relation);
    FLR_TRY(to_units(
        job, memcpy(solution->theta + target * length, run->point, (size_t)length * sizeof(double)),
        1));
    solution->residual_norm[target] = sqrt(run->mean_square * job->columns.summary.weight);
    return record_trajectory(job, start, &job->descent->trajectories[target]);
}

static flr_status change_ridge(descent_job *job, double ridge) {
    flr_set_ridge(&job->quadratic, job->options->ridge = ridge);
    job->probed = false;
    job->probe = (flr_probe){0};
    job->direct.theta = NULL;
    return job->options->least_norm ? probe_unless_unique(job) : FLR_OK;
}

static bool has_constant_term(const flr_columns *columns) {
    bool found = false;
    for (ptrdiff_t c = 0; c < columns->design->model.terms; c++)
        found |= columns->deviations[c] == 0 && columns->spreads[c] > 0;
    return found;
}

/* Whether every row that is present has a term that is not zero. */
static flr_status has_no_empty_row(const descent_job *job, bool *none) {
    flr_design terms = flr_terms_alone(job->design);
    double *vector = FLR_ZEROS(job->context, double, terms.model.terms + 1);
    double *products = FLR_TAKE(job->context, double, terms.rows);
    FLR_TRY(job->context->status);
    for (ptrdiff_t c = 0; c < terms.model.terms; c++)
        vector[c] = flr_random((uint64_t)c);
    FLR_TRY(flr_sweep_rows(job->context, &terms, &job->columns.basis,
                           &(flr_sweep){1, FLR_DOUBLE, vector, .products.hi = products}));
    ptrdiff_t filled = 0;
    for (ptrdiff_t r = 0; r < terms.rows; r++)
        filled += products[r] != 0;
    *none = filled == job->columns.summary.rows;
    return FLR_OK;
}

/* Without an intercept: whether the terms span a constant. Sparse rows that are far fewer than the
 * terms are taken to, unless one is empty. Most other designs miss it by far, which shows as soon
 * as descent towards it has all but stopped. */
static flr_status find_constant(descent_job *job, bool *spanned) {
    *spanned = job->direct.theta ? job->direct.centred : has_constant_term(&job->columns);
    if (*spanned || job->direct.theta)
        return FLR_OK;
    if (flr_walked_kinds(job->design) && 2 * job->columns.summary.rows <= job->design->model.terms)
        return has_no_empty_row(job, spanned);
    flr_quadratic quadratic;
    flr_run_state run;
    FLR_TRY(flr_start_quadratic(job->context, &job->columns, 0, &quadratic));
    FLR_TRY(flr_new_run(&quadratic, &run));
    flr_aim(&quadratic, FLR_AIM_AT_ONE);
    /* It has no ridge to shorten its way. */
    ptrdiff_t limit = job->options->learning_rate
                          ? FLR_NARROW_DESCENT
                          : FLR_CHEAP_DIRECT + 4 * job->descent->trajectories->steps;
    flr_reset_run(&run, &(flr_descent_options){.max_iter = limit});
    run.cost_goal = FLR_CONSTANT_SHARE / 2;
    run.relative_goal = FLR_LEAST_SLACK;
    FLR_TRY(flr_take_steps(&run));
    if (FLR_CONSTANT_SHARE < run.mean_square && run.mean_square < FLR_LEAST_SLACK) {
        run.relative_goal = FLR_CONSTANT_SHARE; /* a term with a large offset hides the way on */
        FLR_TRY(flr_take_steps(&run));
    }
    *spanned = run.mean_square <= FLR_CONSTANT_SHARE;
    return FLR_OK;
}

static flr_status finish(descent_job *job) {
    const flr_model *model = &job->design->model;
    const flr_columns *columns = &job->columns;
    flr_descent *descent = job->descent;
    flr_solution *solution = &descent->solution;
    if (!model->intercept)
        FLR_TRY(find_constant(job, &solution->centred));
    const double *spreads = solution->centred ? columns->deviations : columns->spreads;
    for (ptrdiff_t t = 0; t < model->targets; t++)
        solution->total_norm[t] = spreads[model->terms + t] * sqrt(columns->summary.weight);
    solution->rows = columns->summary.rows;
    solution->dropped = columns->summary.dropped;

    bool dependent = job->dependent;
    for (ptrdiff_t c = 0; c < model->terms; c++) {
        dependent |= !job->quadratic.gains[c];
        double shift, divisor, centre = flr_is_polynomial(model) ? 0 : job->raw.basis.centre[c];
        int exponent = flr_column_exponent(model, &job->raw.basis, c);
        flr_scale_term(&job->raw, job->options->scaling, c, &shift, &divisor);
        descent->means[c] = flr_ldexp(shift + centre, -exponent);
        descent->scales[c] =
            job->options->scaling == FLR_UNSCALED ? 1 : flr_ldexp(divisor, -exponent);
    }
    solution->factor.condition = dependent ? INFINITY : NAN;
    return FLR_OK;
}

flr_status flr_descend(flr_context *context, const flr_design *design,
                       const flr_descent_options *options, flr_descent *descent) {
    const flr_model *model = &design->model;
    flr_design own = *design;
    flr_descent_options rules = *options;
    descent_job job = {context, &own, &rules, .descent = descent};
    if (options->verify)
        FLR_TRY(settle_narrow_types(&job, &own));
    /* A ridge and the user's own steps are tied to the raw powers. Centred ones converge sooner. */
    FLR_TRY(set_up(&job, flr_is_polynomial(model) && options->scaling != FLR_UNSCALED &&
                             !options->learning_rate && !options->ridge));
    if (options->least_norm)
        FLR_TRY(probe_unless_unique(&job));
    if (job.probe.null_vector && job.centred_powers) { /* the least norm is tied to them too */
        FLR_TRY(set_up(&job, false));
        FLR_TRY(probe_once(&job, 0));
    }
    *descent = (flr_descent){.trajectories = FLR_TAKE(context, flr_trajectory, model->targets),
                             .means = FLR_TAKE(context, double, model->terms),
                             .scales = FLR_TAKE(context, double, model->terms)};
    FLR_TRY(flr_start_solution(context, model, &job.columns.basis, &descent->solution));
    for (ptrdiff_t t = 0; t < model->targets; t++) {
        if (options->ridges && options->ridges[t] != rules.ridge)
            FLR_TRY(change_ridge(&job, options->ridges[t]));
        FLR_TRY(descend_target(&job, t));
    }
    return finish(&job);
}
