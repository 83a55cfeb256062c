/* From moments to a solution: factor, regress, then the least norm. */
#include "solver.h"

/* Up to this size a double-double factor of double-double moments costs next to nothing. */
enum { SMALL_SYSTEM = 32 };

/* Errors in the coefficients of a polynomial grow on the way to raw powers, by as much as its
 * centres outweigh the spread. The basis needs that many more digits, up to what double-double
 * holds. */
static double tolerance_in_basis(const flr_moments *moments, double tolerance) {
    double offset = 0;
    for (ptrdiff_t v = 0; moments->model.factors && v < moments->model.features; v++)
        offset = fmax(offset, fabs(moments->basis.centre[v]));
    return offset ? fmax(tolerance / pow(1 + 4 * offset, (double)moments->model.degree), 1e-28)
                  : tolerance;
}

/* The squared norm of a term or target of degree one, with `offset` added. */
static double square_with_offset(const flr_gram *gram, ptrdiff_t column, double offset) {
    ptrdiff_t one = gram->size - 1;
    double sum = dd_cell(gram, one, column).hi, weight = dd_cell(gram, one, one).hi;
    return fmax(0, dd_cell(gram, column, column).hi + offset * (2 * sum + offset * weight));
}

static double centred_square(const flr_gram *gram, ptrdiff_t column) {
    ptrdiff_t one = gram->size - 1;
    dd sum = dd_cell(gram, one, column), mean = dd_div(sum, dd_cell(gram, one, one));
    return dd_sub(dd_cell(gram, column, column), dd_mul(sum, mean)).hi;
}

/* The norm of the rounding in a term: each factor adds its epsilon, magnified by as much as
 * centring shrank it. */
static double term_rounding(const flr_moments *moments, const double *norms, ptrdiff_t term) {
    const flr_model *model = &moments->model;
    int32_t buffer;
    const int32_t *factors;
    ptrdiff_t count = flr_factors(model, term, &buffer, &factors);
    double total = 0;
    for (ptrdiff_t k = 0; k < count; k++) {
        ptrdiff_t v = factors[k];
        double centre = moments->basis.centre[v], epsilon = moments->basis.epsilon[v];
        double stored = square_with_offset(&moments->gram, v, model->intercept ? centre : 0);
        if (count == 1)
            return epsilon * sqrt(stored);
        double used = square_with_offset(&moments->gram, v, model->intercept || !k ? 0 : -centre);
        total += used > 0 ? epsilon * sqrt(stored / used) : 1;
    }
    return total * norms[term];
}

static flr_status describe(flr_context *context, const flr_moments *moments, flr_system *system) {
    const flr_model *model = &moments->model;
    ptrdiff_t width = flr_width(model), size = 0;
    ptrdiff_t *columns = FLR_TAKE(context, ptrdiff_t, width);
    double *norms = FLR_ZEROS(context, double, 2 * width);
    FLR_TRY(context->status);
    double *rounding = norms + width;
    if (model->intercept)
        columns[size++] = width - 1;
    for (ptrdiff_t c = 0; c < width; c++)
        norms[c] = sqrt(fmax(0, dd_cell(&moments->gram, c, c).hi));
    for (ptrdiff_t c = 0; c < model->terms; c++) {
        columns[size++] = c;
        rounding[c] = term_rounding(moments, norms, c);
    }
    *system =
        (flr_system){&moments->gram, columns, size, model->intercept, norms, rounding, NULL, false};
    return FLR_OK;
}

static void describe_target(const flr_moments *moments, bool has_data, flr_relation *target) {
    const flr_model *model = &moments->model;
    ptrdiff_t column = target->column;
    double centre = moments->basis.centre[column - model->terms + model->features];
    target->is_target = true;
    /* A gram resolves residuals down to the rounding of y, and the data gives their digits too. */
    target->negligible =
        (has_data ? 1e-36 : 2e-29) * square_with_offset(&moments->gram, column, centre);
    if (model->intercept)
        target->spread = sqrt(fmax(0, centred_square(&moments->gram, column)));
}

/* Keep what statistics and the diagnosis need. */
static flr_status record_factor(const flr_solver *solver, const flr_relation *dependencies,
                                flr_solution *solution) {
    const flr_factor *factor = solver->factor;
    const flr_conditioning *conditioning = solver->conditioning;
    ptrdiff_t terms = solution->model.terms, one = flr_width(&solution->model) - 1;
    ptrdiff_t nulls = factor->size - factor->rank;
    solution->dependencies = FLR_TAKE(solver->context, double, nulls *(terms + 1));
    FLR_TRY(solver->context->status);
    solution->rank = factor->rank - solution->model.intercept;
    solution->condition =
        nulls ? INFINITY : sqrt(fmax(1, conditioning->largest / conditioning->smallest));
    solution->factor = *factor;
    for (ptrdiff_t i = solution->model.intercept; i < factor->rank; i++)
        solution->weakest[factor->order[i]] = conditioning->weakest[i];
    for (ptrdiff_t d = 0; d < nulls; d++) {
        double *row = solution->dependencies + d * (terms + 1);
        memcpy(row, dependencies[d].vector.hi, (size_t)terms * sizeof(double));
        row[terms] = dependencies[d].vector.hi[one];
    }
    if (solution->model.intercept)
        solution->factor.order[0] = terms;
    return FLR_OK;
}

static flr_status attempt(flr_context *context, const flr_moments *moments,
                          const flr_system *system, const flr_design *design,
                          const flr_request *request, bool precise, flr_solution *solution) {
    const flr_model *model = &moments->model;
    double ridge = request->ridge;
    flr_factor factor;
    flr_conditioning conditioning;
    FLR_TRY(flr_factor_system(context, system, precise, &factor, &conditioning));
    if (!conditioning.trusted)
        return FLR_NEEDS_PRECISION;
    flr_solver solver = {context,
                         system,
                         &factor,
                         &conditioning,
                         design,
                         &moments->basis,
                         tolerance_in_basis(moments, request->tolerance)};

    ptrdiff_t nulls = factor.size - factor.rank, count = nulls + model->targets;
    ptrdiff_t *columns = FLR_TAKE(context, ptrdiff_t, count);
    FLR_TRY(context->status);
    for (ptrdiff_t i = 0; i < count; i++)
        columns[i] = i < nulls ? factor.order[factor.rank + i] : model->terms + i - nulls;
    flr_relation *dependencies = flr_new_relations(context, system, columns, count);
    FLR_TRY(context->status);
    flr_relation *targets = dependencies + nulls;
    for (ptrdiff_t t = 0; t < model->targets; t++)
        describe_target(moments, design, &targets[t]);

    FLR_TRY(flr_regress(&solver, dependencies, ridge > 0 ? nulls : count));
    for (ptrdiff_t d = 0; d < nulls; d++) {
        double rounding = flr_rounding_of(system, &dependencies[d]);
        if (dependencies[d].square.hi < -0x1p20 * rounding * rounding)
            return FLR_INDEFINITE;
        FLR_TRY(flr_prune(&solver, &dependencies[d], moments->rows));
        if (d % 64 == 63 && flr_stopped(context, 0))
            return context->status;
    }
    if (ridge > 0)
        FLR_TRY(flr_solve_ridge(&solver, model, ridge, dependencies, targets));
    FLR_TRY(flr_least_norm(&solver, model, ridge, dependencies, targets, model->targets));

    FLR_TRY(flr_start_solution(context, model, &moments->basis, solution));
    solution->rows = moments->rows;
    solution->dropped = moments->dropped;
    FLR_TRY(flr_record_targets(context, targets, solution));
    for (ptrdiff_t c = 0; ridge > 0 && c < model->terms; c++)
        flr_finish_penalty(solution, ridge, c, flr_column_exponent(model, &moments->basis, c));
    return record_factor(&solver, dependencies, solution);
}

flr_status flr_solve_moments(flr_context *context, const flr_moments *moments,
                             const flr_design *design, const flr_request *request,
                             flr_solution *solution) {
    flr_system system;
    FLR_TRY(describe(context, moments, &system));
    system.rough_condition = request->rough_condition;
    bool precise = moments->gram.cells.lo;
    if (!precise || system.size > SMALL_SYSTEM) {
        flr_mark mark = flr_set_mark(context);
        flr_status status = attempt(context, moments, &system, design, request, false, solution);
        if (status != FLR_NEEDS_PRECISION || !precise)
            return status;
        flr_release(context, mark);
    }
    return attempt(context, moments, &system, design, request, true, solution);
}

flr_status flr_solve(flr_context *context, const flr_moments *moments, double ridge,
                     flr_solution *solution) {
    return flr_solve_moments(context, moments, NULL,
                             &(flr_request){.ridge = ridge, .tolerance = FLR_TOLERANCE}, solution);
}
