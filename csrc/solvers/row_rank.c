/* The rank of the rows, and what dependent ones keep any fit from reaching. */
#include "rows.h"

/* Centre a vector over the rows, whose part `along` the roots is set, and multiply Z' by it. */
static flr_status combine_rows(const flr_rows *self, flr_vector centred, double *sums, dd *along) {
    *along = self->terms.model.intercept ? flr_remove_mean(self, centred) : dd_from(0);
    FLR_TRY(flr_sweep_rows(
        self->context, &self->terms, &self->basis,
        &(flr_sweep){1, FLR_DOUBLE_DOUBLE, .products = centred, .gradients.hi = sums}));
    sums[self->terms.model.terms] = 0;
    return FLR_OK;
}

/* By the gram of the rows as given, centred as rows.c has it. */
static flr_status multiply(const void *source, const double *vector, flr_vector product,
                           dd *square) {
    const flr_rows *self = source;
    flr_context *context = self->context;
    ptrdiff_t length = self->terms.rows, terms = self->terms.model.terms;
    double *sums = FLR_TAKE(context, double, terms + 1);
    dd along;
    FLR_TRY(context->status);
    dd_copy(product, (flr_vector){(double *)vector, NULL}, length);
    FLR_TRY(combine_rows(self, product, sums, &along));
    *square =
        dd_from(flr_dot(context->kernels, sums, sums, terms) + self->lift * along.hi * along.hi);
    FLR_TRY(flr_sweep_rows(context, &self->terms, &self->basis,
                           &(flr_sweep){1, FLR_DOUBLE_DOUBLE, sums, .products = product}));
    if (self->terms.model.intercept) {
        flr_remove_mean(self, product);
        context->kernels->add_multiple(dd_mul(along, dd_from(self->lift)), self->unit_roots,
                                       product, length);
    }
    return FLR_OK;
}

/* In the user's units a small term may be all that tells rows apart, so each must vanish in its
 * own. */
static flr_status check_each_term(const flr_rows *self, const flr_relation *dependency) {
    flr_context *context = self->context;
    ptrdiff_t length = self->terms.rows, terms = self->terms.model.terms;
    flr_mark mark = flr_set_mark(context);
    flr_vector vector = flr_take_vector(context, length, true);
    double *sums = FLR_TAKE(context, double, terms + 1);
    FLR_TRY(context->status);
    dd_copy(vector, dependency->vector, length);
    FLR_TRY(combine_rows(self, vector, sums, &(dd){0}));
    for (ptrdiff_t c = 0; c < terms; c++)
        if (fabs(sums[c]) > DBL_EPSILON * self->widths[c])
            return FLR_NEEDS_PRECISION;
    flr_release(context, mark);
    return FLR_OK;
}

static flr_solver solver_of(const flr_rows *self) {
    return (flr_solver){self->context,
                        &self->unit.system,
                        &self->unit.triangle,
                        &self->unit.conditioning,
                        .multiply = self->as_given ? multiply : NULL,
                        .source = self};
}

flr_status flr_split_off_lost(const flr_rows *self, flr_vector vectors, flr_vector lost,
                              ptrdiff_t count) {
    flr_context *context = self->context;
    ptrdiff_t length = self->terms.rows;
    flr_relation *parts = FLR_ZEROS(context, flr_relation, count);
    FLR_TRY(context->status);
    dd_copy(lost, vectors, count * length);
    for (ptrdiff_t t = 0; t < count; t++)
        parts[t].vector = dd_tail(vectors, t * length);
    flr_solver solver = solver_of(self);
    FLR_TRY(flr_least_norm(&solver, NULL, 0, self->dependencies, parts, count));
    context->kernels->add_multiple(dd_from(-1), vectors, lost, count * length);
    return FLR_OK;
}

flr_status flr_rank_of_rows(flr_rows *self, flr_precision precision) {
    flr_context *context = self->context;
    flr_factored_gram *unit = &self->unit;
    ptrdiff_t length = self->terms.rows;
    unit->system = (flr_system){.columns = self->present,
                                .size = self->rows,
                                .rounding = self->rounding,
                                .allows_suspects = self->as_given && self->thorough,
                                .own_units = self->as_given,
                                .rough_factor = self->as_given};
    FLR_TRY(flr_factor_gram(context, unit, precision));
    self->rank = unit->triangle.rank;
    ptrdiff_t count = self->rows - self->rank;
    if (!count)
        return FLR_OK;
    flr_solver solver = solver_of(self);
    self->dependencies =
        flr_new_relations(context, &unit->system, unit->triangle.order + self->rank, count);
    flr_vector constant = flr_take_vector(context, 2 * length, true),
               lost = dd_tail(constant, length);
    FLR_TRY(context->status);
    FLR_TRY(flr_regress(&solver, self->dependencies, count));
    for (ptrdiff_t d = 0; self->as_given && d < count; d++)
        FLR_TRY(check_each_term(self, &self->dependencies[d]));
    dd_copy(constant, self->unit_roots, length);
    FLR_TRY(flr_split_off_lost(self, constant, lost, 1));
    self->centred = self->terms.model.intercept ||
                    context->kernels->dot(lost, lost, length).hi <= FLR_CONSTANT_SHARE;
    return FLR_OK;
}
