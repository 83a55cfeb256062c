/* Fewer rows than terms. The solution of least norm is Z' alpha, where alpha solves a system with
 * the gram of the rows. That gram is built twice: with every term at unit size, to find the rank
 * whatever the units, and in the user's units, which define the norm. */
#include <limits.h>

#include "solver.h"

enum { MOST_STEPS = 10 };

typedef struct {
    flr_context *context;
    const flr_design *design;
    const flr_basis *basis;
    flr_vector unit_roots; /* the roots of the weights, scaled to unit norm */
    dd root_norm;
    double *unit_gains, *user_gains; /* per term; zero for a constant */
    int user_exponent;               /* the user's terms times 2^this are the gained ones */
    double *row_rounding;            /* with the unit gains */
    ptrdiff_t *present, rows, dropped;
} wide_problem;

/* The gram of the rows, with its factor. */
typedef struct {
    flr_gram gram;
    flr_system system;
    flr_factor factor;
    flr_conditioning conditioning;
    flr_solver solver;
} row_system;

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
    problem->row_rounding = FLR_TAKE(context, double, problem->design->rows);
    flr_summary summary;
    FLR_TRY(flr_summarize(context, problem->design, basis, &summary));
    double rounding = 0;
    int least = INT_MAX;
    for (ptrdiff_t c = 0; c < model->terms; c++) {
        int32_t buffer;
        const int32_t *factors;
        double epsilon = 0, low = summary.low[c], high = summary.high[c];
        for (ptrdiff_t k = flr_factors(model, c, &buffer, &factors); k--;)
            epsilon += basis->epsilon[factors[k]];
        double centre = model->factors ? 0 : basis->centre[c];
        double size = fmax(fabs(low + centre), fabs(high + centre));
        double spread = model->intercept ? (high - low) / 2 : size;
        if (spread > epsilon * size) {
            double gain = problem->unit_gains[c] = flr_unit_scale(spread);
            rounding += (gain * epsilon * size) * (gain * epsilon * size);
            least = (int)flr_min(least, flr_column_exponent(model, basis, c));
        }
    }
    problem->user_exponent = least == INT_MAX ? 0 : least;
    for (ptrdiff_t c = 0; c < model->terms; c++)
        if (problem->unit_gains[c] != 0)
            problem->user_gains[c] = ldexp(1, least - flr_column_exponent(model, basis, c));
    for (ptrdiff_t i = 0; i < problem->design->rows; i++)
        problem->row_rounding[i] =
            problem->unit_roots.hi[i] * problem->root_norm.hi * sqrt(rounding) / 2;
    return FLR_OK;
}

/* Remove the weighted mean from a vector over the rows. Returns its part along the unit roots. */
static dd centre(const wide_problem *problem, flr_vector vector) {
    const flr_kernels *kernels = problem->context->kernels;
    if (!problem->design->model.intercept)
        return dd_from(0);
    dd along = kernels->dot(problem->unit_roots, vector, problem->design->rows);
    kernels->add_multiple(dd_negate(along), problem->unit_roots, vector, problem->design->rows);
    return along;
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

/* Build and factor the system, whose columns, rounding and penalty the caller has set. */
static flr_status factor_rows(const wide_problem *problem, const double *gains, row_system *rows) {
    flr_context *context = problem->context;
    double *norms = FLR_TAKE(context, double, problem->design->rows);
    rows->system.gram = &rows->gram;
    rows->system.norms = norms;
    rows->solver =
        (flr_solver){context, &rows->system, &rows->factor, .conditioning = &rows->conditioning};
    flr_mark mark = flr_set_mark(context);
    for (bool precise = false;; precise = true) {
        FLR_TRY(
            flr_cross_rows(context, problem->design, problem->basis, gains, precise, &rows->gram));
        if (problem->design->model.intercept)
            FLR_TRY(centre_gram(problem, &rows->gram));
        for (ptrdiff_t i = 0; i < rows->gram.size; i++)
            norms[i] = sqrt(fmax(0, flr_system_cell(&rows->system, i, i).hi));
        FLR_TRY(
            flr_factor_system(context, &rows->system, precise, &rows->factor, &rows->conditioning));
        if (precise || (rows->conditioning.trusted && rows->factor.rank == rows->factor.size))
            return FLR_OK;
        flr_release(context, mark);
    }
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
        flr_sweep sweep = {.count = 1, .precise = true, .vectors = vector.hi, .products = own};
        FLR_TRY(flr_run_sweep(context, design, problem->basis, &sweep));
        dd_set(vector, width - 1, dd_negate(dd_div(centre(problem, own), problem->root_norm)));
    }
    return FLR_OK;
}

/* Add to alpha and to the target's coefficients the step that clears `residual`, which is
 * overwritten. Leaves in `error` a bound on the relative error that remains. */
static flr_status step(const wide_problem *problem, const row_system *rows, flr_vector residual,
                       flr_vector alpha, flr_relation *target) {
    flr_context *context = problem->context;
    const flr_kernels *kernels = context->kernels;
    const flr_factor *factor = &rows->factor;
    const flr_design *design = problem->design;
    flr_mark mark = flr_set_mark(context);
    flr_vector solved = flr_take_vector(context, factor->rank, factor->lower.lo);
    flr_sweep sweep = {.count = 1,
                       .precise = true,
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
    FLR_TRY(flr_run_sweep(context, design, problem->basis, &sweep));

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
    target->error = rows->conditioning.contraction * change / size;
    flr_release(context, mark);
    return FLR_OK;
}

/* Find the rank, and the part of each residual that dependent rows keep any fit from clearing.
 * `independent` gets the rows to solve with. */
static flr_status find_lost_parts(const wide_problem *problem, flr_vector residuals,
                                  flr_vector lost, ptrdiff_t *independent, ptrdiff_t *rank) {
    flr_context *context = problem->context;
    ptrdiff_t count = problem->design->model.targets, length = problem->design->rows;
    flr_mark mark = flr_set_mark(context);
    row_system rows = {.system = {.columns = problem->present,
                                  .size = problem->rows,
                                  .rounding = problem->row_rounding}};
    FLR_TRY(factor_rows(problem, problem->unit_gains, &rows));
    *rank = rows.factor.rank;
    memcpy(independent, rows.factor.order, (size_t)*rank * sizeof *independent);
    ptrdiff_t nulls = problem->rows - *rank;
    flr_relation *dependencies =
        flr_new_relations(context, &rows.system, rows.factor.order + *rank, nulls);
    flr_relation *parts = FLR_TAKE(context, flr_relation, count);
    FLR_TRY(flr_regress(&rows.solver, dependencies, nulls));
    dd_copy(lost, residuals, count * length);
    for (ptrdiff_t t = 0; t < count; t++)
        parts[t].vector = dd_tail(residuals, t * length);
    FLR_TRY(flr_least_norm(&rows.solver, NULL, 0, dependencies, parts, count));
    context->kernels->add_multiple(dd_from(-1), residuals, lost, count * length);
    flr_release(context, mark);
    return FLR_OK;
}

flr_status flr_solve_wide(flr_context *context, const flr_design *design, const flr_basis *surveyed,
                          double ridge, flr_solution *solution) {
    const flr_kernels *kernels = context->kernels;
    const flr_model *model = &design->model;
    ptrdiff_t count = model->targets, length = design->rows, width = flr_width(model);
    /* The norm is that of the raw coefficients, so powers are taken about zero. */
    flr_basis basis = *surveyed;
    if (model->factors) {
        basis.centre = FLR_ZEROS(context, double, model->features + count);
        FLR_TRY(context->status);
        memcpy(basis.centre + model->features, surveyed->centre + model->features,
               (size_t)count * sizeof(double));
    }
    FLR_TRY(flr_start_solution(context, model, &basis, solution));
    flr_mark mark = flr_set_mark(context);
    wide_problem problem = {context, design, .basis = &basis};
    flr_relation *targets = FLR_ZEROS(context, flr_relation, count);
    flr_vector vectors = flr_zero_vector(context, count * width, true);
    flr_vector residuals = flr_take_vector(context, count * length, true);
    flr_vector lost = flr_take_vector(context, count * length, true);
    flr_vector alphas = flr_zero_vector(context, count * length, true);
    ptrdiff_t *independent = FLR_TAKE(context, ptrdiff_t, length), rank;
    dd *penalties = FLR_TAKE(context, dd, length);
    FLR_TRY(weigh_rows(&problem));
    FLR_TRY(choose_gains(&problem));
    for (ptrdiff_t t = 0; t < count; t++) {
        targets[t].vector = dd_tail(vectors, t * width);
        targets[t].vector.hi[model->terms + t] = -1;
    }
    FLR_TRY(find_residuals(&problem, targets, residuals));
    for (ptrdiff_t t = 0; t < count; t++) {
        flr_vector own = dd_tail(residuals, t * length);
        targets[t].spread = sqrt(kernels->dot(own, own, length).hi);
    }
    FLR_TRY(find_lost_parts(&problem, residuals, lost, independent, &rank));

    dd root = flr_penalty_root(ridge, &basis, problem.user_exponent);
    dd penalty = dd_mul(root, root);
    for (ptrdiff_t i = 0; i < length; i++)
        penalties[i] = penalty;
    row_system rows = {.system = {.columns = ridge > 0 ? problem.present : independent,
                                  .size = ridge > 0 ? problem.rows : rank,
                                  .penalty = penalties}};
    FLR_TRY(factor_rows(&problem, problem.user_gains, &rows));
    if (rows.factor.rank < rank)
        return FLR_SWAMPED;

    for (int round = 0, settled = 0; !settled; round++) {
        if (round == MOST_STEPS)
            return FLR_SWAMPED;
        settled = true;
        for (ptrdiff_t t = 0; t < count; t++) {
            FLR_TRY(step(&problem, &rows, dd_tail(residuals, t * length),
                         dd_tail(alphas, t * length), &targets[t]));
            settled &= targets[t].error <= 1e-14;
        }
        FLR_TRY(find_residuals(&problem, targets, residuals));
        kernels->add_multiple(dd_from(-1), lost, residuals, count * length);
        kernels->add_multiple(penalty, alphas, residuals, count * length);
    }
    /* At the solution, the residual is what was lost less the penalty's pull. */
    kernels->add_multiple(dd_negate(penalty), alphas, lost, count * length);
    for (ptrdiff_t t = 0; t < count; t++)
        targets[t].square =
            kernels->dot(dd_tail(lost, t * length), dd_tail(lost, t * length), length);
    FLR_TRY(flr_record_targets(context, targets, solution));
    for (ptrdiff_t c = 0; ridge > 0 && c < model->terms; c++)
        flr_finish_penalty(solution, ridge, c, problem.user_exponent);
    solution->rank = rank - model->intercept;
    solution->rows = problem.rows;
    solution->dropped = problem.dropped;
    flr_release(context, mark);
    return FLR_OK;
}
