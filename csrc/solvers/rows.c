/* Fewer rows than terms. The solution of least norm is Z' alpha, where alpha solves a system with
 * the gram of the rows. That gram is built twice: with every term at unit size, to find the rank
 * whatever the units, and in the user's units, which define the norm. */
#include <limits.h>

#include "solvers.h"

typedef struct {
    flr_context *context;
    const flr_design *design;
    const flr_basis *basis;
    flr_vector unit_roots; /* the roots of the weights, scaled to unit norm */
    dd root_norm;
    double *unit_gains, *user_gains; /* per term; zero for a constant */
    int user_exponent;               /* the user's terms times 2^this are the gained ones */
    flr_rounding rounding;           /* of each row, with the unit gains */
    ptrdiff_t *present, rows, dropped;

    flr_factored_gram factored;
    const double *gains; /* of that gram */
    ptrdiff_t *independent, rank;
    /* A row per target, then one for a constant: the residuals at zero coefficients, in the part
     * that some fit can clear, and the part that dependent rows keep any from clearing. */
    flr_vector reachable, lost;
    double *spreads;
    bool centred;

    const flr_request *request;
    flr_solution *solutions;
} wide_problem;

static flr_status weigh_rows(wide_problem *problem) {
    flr_context *context = problem->context;
    ptrdiff_t rows = problem->design->rows;
    flr_vector roots = problem->unit_roots = flr_take_vector(context, rows, true);
    problem->present = FLR_TAKE(context, ptrdiff_t, rows);
    FLR_TRY(context->status);
    context->kernels->roots(problem->design, problem->basis->root_scale, 0, rows, roots,
                            &problem->dropped);
    problem->root_norm = dd_sqrt(context->kernels->dot(roots, roots, rows));
    for (ptrdiff_t i = 0; i < rows; i++) {
        if (roots.hi[i] != 0)
            problem->present[problem->rows++] = i;
        dd_set(roots, i, dd_div(dd_get(roots, i), problem->root_norm));
    }
    return FLR_OK;
}

static flr_status choose_gains(wide_problem *problem) {
    flr_context *context = problem->context;
    const flr_model *model = &problem->design->model;
    const flr_basis *basis = problem->basis;
    problem->unit_gains = FLR_ZEROS(context, double, model->terms);
    problem->user_gains = FLR_ZEROS(context, double, model->terms);
    ptrdiff_t rows = problem->design->rows;
    double *float64 = FLR_TAKE(context, double, 2 * rows);
    flr_summary summary;
    FLR_TRY(flr_summarize(context, problem->design, basis, &summary));
    double bound_squares = 0, typical_squares = 0;
    int least = INT_MAX;
    for (ptrdiff_t c = 0; c < model->terms; c++) {
        double centre = flr_is_polynomial(model) ? 0 : basis->centre[c];
        double size = fmax(fabs(summary.low[c] + centre), fabs(summary.high[c] + centre));
        double spread = model->intercept ? (summary.high[c] - summary.low[c]) / 2 : size;
        double mean = summary.mean[c], bound = 0, typical = 0;
        double deviation = sqrt(fmax(0, summary.mean_square[c] - mean * mean));
        int32_t buffer;
        const int32_t *factors;
        for (ptrdiff_t k = flr_factors(model, c, &buffer, &factors); k--;) {
            double epsilon = basis->epsilon[factors[k]];
            if (flr_is_narrow(epsilon))
                typical += flr_typical_rounding(epsilon, mean + centre, deviation);
            else
                bound += epsilon * size;
        }
        if (spread > bound + FLR_ROUNDING_DEVIATIONS * typical) {
            double gain = problem->unit_gains[c] = flr_unit_scale(spread);
            bound_squares += (gain * bound) * (gain * bound);
            typical_squares += (gain * typical) * (gain * typical);
            least = (int)flr_min(least, flr_column_exponent(model, basis, c));
        }
    }
    problem->user_exponent = least == INT_MAX ? 0 : least;
    for (ptrdiff_t c = 0; c < model->terms; c++)
        if (problem->unit_gains[c] != 0)
            problem->user_gains[c] = ldexp(1, least - flr_column_exponent(model, basis, c));
    double *typical = float64 + rows;
    for (ptrdiff_t i = 0; i < rows; i++) {
        double root = problem->unit_roots.hi[i] * problem->root_norm.hi;
        float64[i] = root * sqrt(bound_squares) / 2;
        typical[i] = root * sqrt(typical_squares);
    }
    problem->rounding = (flr_rounding){float64, .typical = typical};
    return FLR_OK;
}

/* Remove the weighted mean from a vector over the rows. Returns its part along the unit roots. */
static dd remove_mean(const wide_problem *problem, flr_vector vector) {
    const flr_kernels *kernels = problem->context->kernels;
    dd along = kernels->dot(problem->unit_roots, vector, problem->design->rows);
    kernels->add_multiple(dd_negate(along), problem->unit_roots, vector, problem->design->rows);
    return along;
}

static dd centre(const wide_problem *problem, flr_vector vector) {
    return problem->design->model.intercept ? remove_mean(problem, vector) : dd_from(0);
}

static double norm_over_rows(const wide_problem *problem, flr_vector vector) {
    return dd_sqrt(problem->context->kernels->dot(vector, vector, problem->design->rows)).hi;
}

static double trace(const flr_gram *gram) {
    double total = 0;
    for (ptrdiff_t i = 0; i < gram->size; i++)
        total += dd_cell(gram, i, i).hi;
    return total;
}

/* Centre the terms: K becomes P K P, with P = I - q q' for the unit roots q. That is singular along
 * q, where no right-hand side has a part, so q gets an eigenvalue of average size. */
static flr_status centre_gram(const wide_problem *problem, flr_gram *gram) {
    const flr_kernels *kernels = problem->context->kernels;
    flr_vector q = problem->unit_roots, pull = flr_take_vector(problem->context, gram->size, true);
    FLR_TRY(problem->context->status);
    flr_gram_multiply(kernels, gram, q, pull);
    dd along = kernels->dot(q, pull, gram->size);
    double before = trace(gram), after = before - along.hi;
    after = problem->rows > 1 && before > 0 ? fmax(after, before * DBL_EPSILON) : 1;
    gram->noise *= fmax(1, before / after);
    along = dd_add(along, dd_from(after / (double)problem->rows));
    kernels->add_multiple(dd_scale(along, -0.5), q, pull, gram->size);
    for (ptrdiff_t i = 0; i < gram->size; i++) {
        flr_vector row = dd_tail(gram->cells, i * gram->step);
        kernels->add_multiple(dd_negate(dd_get(q, i)), pull, row, i + 1);
        kernels->add_multiple(dd_negate(dd_get(pull, i)), q, row, i + 1);
    }
    return FLR_OK;
}

static flr_status sum_gram(flr_context *context, void *argument, flr_precision precision) {
    wide_problem *problem = argument;
    flr_gram *gram = &problem->factored.gram;
    FLR_TRY(flr_gram_of_rows(context, problem->design, problem->basis, problem->gains, precision,
                             gram));
    return problem->design->model.intercept ? centre_gram(problem, gram) : FLR_OK;
}

static flr_status climb(wide_problem *problem, const double *gains,
                        flr_status (*use)(flr_context *, void *, flr_precision)) {
    problem->gains = gains;
    flr_mark mark = flr_set_mark(problem->context);
    FLR_TRY(flr_climb(problem->context, &(flr_ladder){&problem->factored.gram, sum_gram, use,
                                                      problem, problem->rows, FLR_DOUBLE}));
    flr_release(problem->context, mark);
    return FLR_OK;
}

/* Relations of the targets with coefficients of zero. */
static flr_relation *new_targets(const wide_problem *problem) {
    const flr_model *model = &problem->design->model;
    flr_relation *targets = FLR_ZEROS(problem->context, flr_relation, model->targets);
    flr_vector vectors = flr_zero_vector(problem->context, model->targets * flr_width(model), true);
    for (ptrdiff_t t = 0; !problem->context->status && t < model->targets; t++) {
        targets[t].vector = dd_tail(vectors, t * flr_width(model));
        targets[t].vector.hi[model->terms + t] = -1;
    }
    return targets;
}

/* The residuals of the relations as rounded to float64, centred, a row of `residuals` each. Sets
 * their intercepts. */
static flr_status find_residuals(const wide_problem *problem, flr_relation *targets,
                                 flr_vector residuals) {
    flr_context *context = problem->context;
    const flr_design *design = problem->design;
    ptrdiff_t width = flr_width(&design->model);
    for (ptrdiff_t t = 0; t < design->model.targets; t++) {
        flr_vector vector = targets[t].vector, own = dd_tail(residuals, t * design->rows);
        memset(vector.lo, 0, (size_t)width * sizeof(double));
        vector.hi[width - 1] = 0;
        flr_sweep sweep = {
            .count = 1, .precision = FLR_DOUBLE_DOUBLE, .vectors = vector.hi, .products = own};
        FLR_TRY(flr_sweep_rows(context, design, problem->basis, &sweep));
        dd_set(vector, width - 1, dd_negate(dd_div(centre(problem, own), problem->root_norm)));
    }
    return FLR_OK;
}

/* Add to alpha and to the target's coefficients the step that clears `residual`, which is
 * overwritten. Leaves in `error` a bound on the relative error that remains. */
static flr_status step(const wide_problem *problem, flr_vector residual, flr_vector alpha,
                       flr_relation *target) {
    flr_context *context = problem->context;
    const flr_kernels *kernels = context->kernels;
    const flr_triangle *factor = &problem->factored.triangle;
    const flr_design *design = problem->design;
    flr_mark mark = flr_set_mark(context);
    flr_vector solved = flr_take_vector(context, factor->rank, factor->lower.lo);
    flr_sweep sweep = {.count = 1,
                       .precision = FLR_DOUBLE_DOUBLE,
                       .products = residual,
                       .gradients = flr_take_vector(context, flr_width(&design->model), true)};
    FLR_TRY(context->status);
    for (ptrdiff_t i = 0; i < factor->rank; i++)
        dd_set(solved, i, dd_negate(dd_get(residual, factor->order[i])));
    kernels->forward(factor->lower, factor->step, factor->rank, solved);
    kernels->backward(factor->lower, factor->step, factor->rank, solved);
    dd_clear(residual, design->rows);
    for (ptrdiff_t i = 0; i < factor->rank; i++)
        dd_set(residual, factor->order[i], dd_get(solved, i));
    centre(problem, residual);
    kernels->add_multiple(dd_from(1), residual, alpha, design->rows);
    FLR_TRY(flr_sweep_rows(context, design, problem->basis, &sweep));

    double change = 0, size = DBL_MIN;
    for (ptrdiff_t c = 0; c < design->model.terms; c++) {
        double gain = problem->user_gains[c];
        dd addition = dd_scale(dd_scale(dd_get(sweep.gradients, c), gain), gain);
        dd_add_to(target->vector, c, addition);
        if (gain != 0) {
            change = fmax(change, fabs(addition.hi) / problem->unit_gains[c]);
            size = fmax(size, fabs(target->vector.hi[c]) / problem->unit_gains[c]);
        }
    }
    target->error = problem->factored.conditioning.contraction * change / size;
    flr_release(context, mark);
    return FLR_OK;
}

static flr_status find_rank(flr_context *context, void *argument, flr_precision precision) {
    wide_problem *problem = argument;
    flr_factored_gram *factored = &problem->factored;
    ptrdiff_t count = problem->design->model.targets + 1, length = problem->design->rows;
    factored->system = (flr_system){
        .columns = problem->present, .size = problem->rows, .rounding = problem->rounding};
    FLR_TRY(flr_factor_gram(context, factored, precision));
    ptrdiff_t rank = problem->rank = factored->triangle.rank, nulls = problem->rows - rank;
    memcpy(problem->independent, factored->triangle.order, (size_t)rank * sizeof(ptrdiff_t));

    flr_solver solver = {context, &factored->system, &factored->triangle,
                         .conditioning = &factored->conditioning};
    flr_relation *dependencies =
        flr_new_relations(context, &factored->system, factored->triangle.order + rank, nulls);
    flr_relation *parts = FLR_TAKE(context, flr_relation, count);
    FLR_TRY(flr_regress(&solver, dependencies, nulls));
    dd_copy(problem->lost, problem->reachable, count * length);
    for (ptrdiff_t t = 0; t < count; t++)
        parts[t].vector = dd_tail(problem->reachable, t * length);
    FLR_TRY(flr_least_norm(&solver, NULL, 0, dependencies, parts, count));
    context->kernels->add_multiple(dd_from(-1), problem->reachable, problem->lost, count * length);
    return FLR_OK;
}

/* Find the rank and all else that does not depend on the ridge. */
static flr_status prepare(wide_problem *problem) {
    flr_context *context = problem->context;
    ptrdiff_t count = problem->design->model.targets, length = problem->design->rows;
    problem->reachable = flr_take_vector(context, (count + 1) * length, true);
    problem->lost = flr_take_vector(context, (count + 1) * length, true);
    problem->independent = FLR_TAKE(context, ptrdiff_t, length);
    problem->spreads = FLR_TAKE(context, double, count);
    FLR_TRY(weigh_rows(problem));
    FLR_TRY(choose_gains(problem));
    flr_mark mark = flr_set_mark(context);
    flr_relation *targets = new_targets(problem);
    flr_vector whole = flr_take_vector(context, length, true);
    FLR_TRY(context->status);
    FLR_TRY(find_residuals(problem, targets, problem->reachable));
    dd_copy(dd_tail(problem->reachable, count * length), problem->unit_roots, length);
    FLR_TRY(climb(problem, problem->unit_gains, find_rank));

    double missed = norm_over_rows(problem, dd_tail(problem->lost, count * length));
    problem->centred = problem->design->model.intercept || missed * missed <= FLR_CONSTANT_SHARE;
    for (ptrdiff_t t = 0; t < count; t++) {
        dd_copy(whole, dd_tail(problem->reachable, t * length), length);
        context->kernels->add_multiple(dd_from(1), dd_tail(problem->lost, t * length), whole,
                                       length);
        double mean = problem->centred ? remove_mean(problem, whole).hi : 0;
        double spread = norm_over_rows(problem, whole);
        problem->spreads[t] = spread * spread > FLR_GRAM_RESOLUTION * mean * mean ? spread : 0;
    }
    flr_release(context, mark);
    return FLR_OK;
}

/* Left out, a row's residual is its alpha over its diagonal cell of the inverse system. */
static flr_status hold_out(const wide_problem *problem, ptrdiff_t ridge, double penalty,
                           flr_vector alphas) {
    flr_context *context = problem->context;
    const flr_design *design = problem->design;
    const flr_triangle *triangle = &problem->factored.triangle;
    ptrdiff_t size = triangle->rank;
    if (size < problem->rows || problem->factored.conditioning.contraction > FLR_MOST_CONTRACTION)
        return FLR_OK;
    flr_matrix inverse = flr_zero_matrix(context, size, size);
    double *roots = FLR_TAKE(context, double, size), *norms = FLR_TAKE(context, double, size);
    FLR_TRY(context->status);
    FLR_TRY(flr_invert_triangle(context, triangle, &inverse));
    for (ptrdiff_t i = 0; i < size; i++)
        roots[i] = problem->unit_roots.hi[triangle->order[i]];
    for (ptrdiff_t i = 0; design->model.intercept && i < size; i++)
        flr_axpy(context->kernels, -flr_dot(context->kernels, flr_row(&inverse, i), roots, size),
                 roots, flr_row(&inverse, i), size);
    flr_column_norms(&inverse, norms);
    for (ptrdiff_t t = 0; t < design->model.targets; t++) {
        double *out = problem->request->held_out +
                      ((design->first_target + t) * problem->request->count + ridge) * design->rows;
        for (ptrdiff_t i = 0; i < size; i++) {
            ptrdiff_t at = t * design->rows + triangle->order[i];
            double lost = problem->lost.hi[at], alpha = alphas.hi[at] - (lost ? lost / penalty : 0);
            out[triangle->order[i]] = alpha / norms[i] / norms[i];
        }
    }
    return FLR_OK;
}

static flr_status solve_at(wide_problem *problem, ptrdiff_t index, flr_precision precision) {
    flr_context *context = problem->context;
    const flr_kernels *kernels = context->kernels;
    const flr_model *model = &problem->design->model;
    ptrdiff_t count = model->targets, length = problem->design->rows;
    double ridge = problem->request->ridges[index];
    flr_relation *targets = new_targets(problem);
    flr_vector residuals = flr_take_vector(context, count * length, true);
    flr_vector alphas = flr_zero_vector(context, count * length, true);
    dd *penalties = FLR_TAKE(context, dd, length);
    FLR_TRY(context->status);
    dd root = flr_penalty_root(ridge, problem->basis, problem->user_exponent);
    dd penalty = dd_mul(root, root);
    for (ptrdiff_t i = 0; i < length; i++)
        penalties[i] = penalty;
    problem->factored.system =
        (flr_system){.columns = ridge > 0 ? problem->present : problem->independent,
                     .size = ridge > 0 ? problem->rows : problem->rank,
                     .penalty = penalties};
    FLR_TRY(flr_factor_gram(context, &problem->factored, precision));
    if (problem->factored.triangle.rank < problem->rank)
        return FLR_SWAMPED;

    dd_copy(residuals, problem->reachable, count * length);
    for (int round = 0, settled = 0; !settled; round++) {
        if (round == 2 * FLR_MOST_REFINEMENTS)
            return FLR_SWAMPED;
        settled = true;
        for (ptrdiff_t t = 0; t < count; t++) {
            FLR_TRY(step(problem, dd_tail(residuals, t * length), dd_tail(alphas, t * length),
                         &targets[t]));
            settled &= targets[t].error <= FLR_TOLERANCE / 64;
        }
        FLR_TRY(find_residuals(problem, targets, residuals));
        for (ptrdiff_t t = 0; t < count; t++)
            targets[t].square = kernels->dot(dd_tail(residuals, t * length),
                                             dd_tail(residuals, t * length), length);
        kernels->add_multiple(dd_from(-1), problem->lost, residuals, count * length);
        kernels->add_multiple(penalty, alphas, residuals, count * length);
    }
    /* With independent rows the residual is the penalty's pull, free of the coefficients' rounding.
     */
    for (ptrdiff_t t = 0; t < count; t++) {
        double pull = penalty.hi * norm_over_rows(problem, dd_tail(alphas, t * length));
        targets[t].square =
            problem->rank == problem->rows ? dd_from(pull * pull) : targets[t].square;
        targets[t].spread = problem->spreads[t];
    }
    flr_solution *solution = &problem->solutions[index];
    FLR_TRY(flr_record_targets(context, targets, solution));
    for (ptrdiff_t c = 0; ridge > 0 && c < model->terms; c++)
        flr_finish_penalty(solution, ridge, c, problem->user_exponent);
    solution->centred = problem->centred;
    solution->rank = problem->rank - model->intercept;
    solution->rows = problem->rows;
    solution->dropped = problem->dropped;
    return problem->request->held_out ? hold_out(problem, index, penalty.hi, alphas) : FLR_OK;
}

static flr_status solve_path(flr_context *context, void *argument, flr_precision precision) {
    wide_problem *problem = argument;
    flr_mark mark = flr_set_mark(context);
    for (ptrdiff_t i = 0; i < problem->request->count; i++) {
        FLR_TRY(solve_at(problem, i, precision));
        flr_release(context, mark);
    }
    return FLR_OK;
}

flr_status flr_solve_by_rows(flr_context *context, const flr_design *design,
                             const flr_basis *surveyed, const flr_request *request,
                             flr_solution *solutions) {
    const flr_model *model = &design->model;
    /* The norm is that of the raw coefficients, so powers are taken about zero. */
    flr_basis basis = *surveyed;
    if (flr_is_polynomial(model)) {
        basis.centre = FLR_ZEROS(context, double, model->features + model->targets);
        FLR_TRY(context->status);
        memcpy(basis.centre + model->features, surveyed->centre + model->features,
               (size_t)model->targets * sizeof(double));
    }
    for (ptrdiff_t i = 0; i < request->count; i++)
        FLR_TRY(flr_start_solution(context, model, &basis, &solutions[i]));
    flr_mark mark = flr_set_mark(context);
    wide_problem problem = {context, design, &basis, .request = request, .solutions = solutions};
    FLR_TRY(prepare(&problem));
    FLR_TRY(climb(&problem, problem.user_gains, solve_path));
    flr_release(context, mark);
    return FLR_OK;
}
