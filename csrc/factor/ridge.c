/* The ridge penalty, which is on the raw coefficients in the user's units. */
#include <limits.h>

#include "factor.h"

/* Exponents of the root of a penalty, within which its square and its products stay in float64. */
enum { HEAVIEST = 200, LIGHTEST = -900 };

/* ridge = fraction * 4^exponent */
static double split_ridge(double ridge, int *exponent) {
    double fraction = frexp(ridge, exponent);
    bool odd = *exponent % 2;
    *exponent = (*exponent - odd) / 2;
    return odd ? 2 * fraction : fraction;
}

int flr_heaviest_exponent(double ridge, const flr_basis *basis) {
    if (ridge == 0)
        return INT_MAX;
    int own;
    split_ridge(ridge, &own);
    return HEAVIEST - own - flr_exponent(basis->root_scale);
}

/* The penalty is the fraction times the square of what this returns. */
static double unit_of_penalty(double ridge, const flr_basis *basis, int exponent,
                              double *fraction) {
    int own;
    *fraction = split_ridge(ridge, &own);
    exponent += own + flr_exponent(basis->root_scale);
    return flr_power_of_two((int)flr_max(LIGHTEST, flr_min(exponent, HEAVIEST)), 1000);
}

double flr_penalty_on(double ridge, const flr_basis *basis, int exponent) {
    double fraction, unit = unit_of_penalty(ridge, basis, exponent, &fraction);
    return fraction * unit * unit;
}

dd flr_penalty_root(double ridge, const flr_basis *basis, int exponent) {
    double fraction, unit = unit_of_penalty(ridge, basis, exponent, &fraction);
    return dd_scale(dd_sqrt(dd_from(fraction)), unit);
}

void flr_finish_penalty(flr_solution *solution, double ridge, ptrdiff_t term, int exponent) {
    int heaviest = flr_heaviest_exponent(ridge, &solution->basis);
    const flr_model *model = &solution->model;
    for (ptrdiff_t t = 0; exponent > heaviest && t < model->targets; t++) {
        double *coefficient = &solution->theta[t * (model->terms + 1) + 1 + term];
        *coefficient = ldexp(*coefficient, 2 * (heaviest - exponent));
    }
}

static dd term_penalty_root(const flr_solver *solver, const flr_model *model, double ridge,
                            ptrdiff_t term) {
    return flr_penalty_root(ridge, solver->basis, flr_column_exponent(model, solver->basis, term));
}

/* The penalty only lifts the scaled eigenvalues: the least by its smallest share of a column's
 * square or more, and by no more than it lifts the old eigenvector. Returns whether that bound is
 * good enough or close enough to spare a new estimate. */
static bool lift_condition(flr_penalized *self, const flr_triangle *triangle) {
    flr_conditioning *conditioning = &self->conditioning;
    double least = 1, along = 0, square = 0;
    for (ptrdiff_t i = self->system.centred; i < triangle->rank; i++) {
        ptrdiff_t c = triangle->order[i];
        double share = self->system.penalty.hi[c] / (self->system.norms[c] * self->system.norms[c]);
        double part = conditioning->weakest[i] * conditioning->weakest[i];
        least = share < least ? share : least;
        along += share * part;
        square += part;
    }
    double before = conditioning->smallest, after = before + least * (1 - before);
    conditioning->smallest = after;
    conditioning->contraction *= before / after;
    return conditioning->contraction <=
               FLR_TOLERANCE * conditioning->largest / FLR_TYPICAL_COEFFICIENTS ||
           (before * square + along <= 2 * after * square && along <= square / 2);
}

flr_status flr_penalize(const flr_solver *solver, const flr_model *model, double ridge,
                        flr_penalized *self) {
    flr_context *context = solver->context;
    ptrdiff_t width = flr_width(model);
    flr_vector penalty = flr_zero_vector(context, width, true);
    double *norms = FLR_TAKE(context, double, width);
    FLR_TRY(context->status);
    for (ptrdiff_t c = 0; c < width; c++) {
        if (c < model->terms)
            penalty.hi[c] =
                flr_penalty_on(ridge, solver->basis, flr_column_exponent(model, solver->basis, c));
        norms[c] = sqrt(solver->system->norms[c] * solver->system->norms[c] + penalty.hi[c]);
    }
    *self = (flr_penalized){*solver->system, .solver = *solver};
    self->system.norms = norms;
    self->system.rounding = (flr_rounding){0};
    self->system.penalty = penalty;
    self->solver.system = &self->system;
    self->solver.triangle = &self->triangle;
    self->solver.conditioning = &self->conditioning;
    self->conditioning = *solver->conditioning;
    if (solver->triangle->rank == solver->triangle->size &&
        solver->triangle->precision == FLR_DOUBLE && lift_condition(self, solver->triangle))
        return flr_cholesky(context, &self->system, &self->triangle);
    FLR_TRY(flr_factor_system(context, &self->system, solver->triangle->precision, &self->triangle,
                              &self->conditioning));
    bool sound = self->triangle.rank == self->triangle.size &&
                 self->conditioning.contraction <= flr_most_contraction(&self->system);
    return sound ? FLR_OK : FLR_NEEDS_PRECISION;
}

static flr_status solve_penalized(const flr_solver *solver, const flr_model *model, double ridge,
                                  flr_relation *targets) {
    flr_penalized penalized;
    FLR_TRY(flr_penalize(solver, model, ridge, &penalized));
    if (solver->system->gram->precision == FLR_SINGLE) /* as measured, which a penalty lessens */
        penalized.conditioning.contraction = solver->conditioning->contraction;
    bool refinable = solver->design || penalized.triangle.precision == FLR_DOUBLE;
    if (!refinable && penalized.conditioning.contraction > targets->tolerance)
        return FLR_NEEDS_PRECISION;
    return flr_regress(&penalized.solver, targets, model->targets);
}

/* image = L' (the factored part of `vector`) */
static void multiply_by_root(const flr_solver *solver, flr_vector vector, flr_vector image) {
    const flr_triangle *triangle = solver->triangle;
    dd_clear(image, triangle->rank);
    for (ptrdiff_t i = 0; i < triangle->rank; i++)
        solver->context->kernels->add_multiple(dd_get(vector, triangle->order[i]),
                                               dd_tail(triangle->lower, i * triangle->step), image,
                                               i + 1);
}

/* Stack the factor on the rows of the penalty. This keeps the digits that a gram would lose where
 * the raw coefficients of a polynomial cancel, or where a faint penalty meets dependent columns. */
static flr_status solve_stacked(const flr_solver *solver, const flr_model *model, double ridge,
                                const flr_relation *dependencies, flr_relation *targets) {
    flr_context *context = solver->context;
    const flr_triangle *triangle = solver->triangle;
    ptrdiff_t rank = triangle->rank, nulls = triangle->size - rank, width = flr_width(model);
    FLR_TRY(flr_regress(solver, targets, model->targets));
    flr_givens givens = flr_start_givens(context, triangle->size, model->targets);
    flr_expansion to_raw = flr_expand_to_raw(context, model, solver->basis);
    flr_vector images = flr_take_vector(context, (nulls + model->targets) * rank, true);
    flr_vector vector = flr_take_vector(context, width, true);
    FLR_TRY(context->status);
    for (ptrdiff_t j = 0; j < nulls + model->targets && !flr_stopped(context, 0); j++)
        multiply_by_root(solver, j < nulls ? dependencies[j].vector : targets[j - nulls].vector,
                         dd_tail(images, j * rank));
    FLR_TRY(context->status);
    for (ptrdiff_t i = 0; i < rank; i++) {
        for (ptrdiff_t j = 0; j < givens.width; j++)
            dd_set(givens.row, j,
                   j < i      ? dd_from(0)
                   : j < rank ? dd_get(triangle->lower, j * triangle->step + i)
                              : dd_get(images, (j - rank) * rank + i));
        flr_add_givens_row(&givens);
    }
    for (ptrdiff_t term = 0; term < model->terms; term++) {
        dd_clear(vector, width);
        dd_set(vector, term, term_penalty_root(solver, model, ridge, term));
        flr_expand_values(&to_raw, vector);
        for (ptrdiff_t j = 0; j < givens.width; j++)
            dd_set(givens.row, j,
                   j < triangle->size ? dd_get(vector, triangle->order[j]) : dd_from(0));
        flr_add_givens_row(&givens);
        if (flr_stopped(context, 0))
            return context->status;
    }

    for (ptrdiff_t t = 0; t < model->targets; t++) {
        flr_solve_givens(&givens, t);
        for (ptrdiff_t j = 0; j < triangle->size; j++)
            dd_set(targets[t].vector, triangle->order[j], dd_get(givens.row, j));
        /* The residual grows by the distance from the unpenalized fit. */
        multiply_by_root(solver, targets[t].vector, vector);
        for (ptrdiff_t j = 0; j < nulls; j++)
            context->kernels->add_multiple(dd_get(givens.row, rank + j), dd_tail(images, j * rank),
                                           vector, rank);
        context->kernels->add_multiple(dd_from(-1), dd_tail(images, (nulls + t) * rank), vector,
                                       rank);
        targets[t].square = dd_add(targets[t].square, context->kernels->dot(vector, vector, rank));
        if (flr_stopped(context, 0))
            return context->status;
    }
    return FLR_OK;
}

flr_status flr_solve_ridge(const flr_solver *solver, const flr_model *model, double ridge,
                           const flr_relation *dependencies, flr_relation *targets) {
    flr_mark mark = flr_set_mark(solver->context);
    flr_status status = flr_is_polynomial(model) ? FLR_NEEDS_PRECISION
                                                 : solve_penalized(solver, model, ridge, targets);
    flr_release(solver->context, mark);
    if (status == FLR_NEEDS_PRECISION && solver->triangle->precision == FLR_DOUBLE_DOUBLE)
        return solve_stacked(solver, model, ridge, dependencies, targets);
    return status;
}
