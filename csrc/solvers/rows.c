/* The gram of the rows, and the rank. The user's units define the norm, so the gram is in those.
 * Where that cannot show the rows to be independent, a second one has every term at unit size. */
#include <limits.h>

#include "rows.h"

static flr_status weigh_rows(flr_rows *self) {
    flr_context *context = self->context;
    ptrdiff_t rows = self->terms.rows;
    flr_vector roots = self->unit_roots = flr_take_vector(context, rows, true);
    self->present = FLR_TAKE(context, ptrdiff_t, rows);
    FLR_TRY(context->status);
    context->kernels->roots(&self->terms, self->basis.root_scale, 0, rows, roots, &(ptrdiff_t){0});
    bool weighted = flr_has_row_weights(&self->terms);
    self->root_norm =
        dd_sqrt(weighted ? context->kernels->dot(roots, roots, rows) : dd_from((double)rows));
    dd inverse = dd_div(dd_from(1), self->root_norm);
    self->rows = 0;
    for (ptrdiff_t i = 0; i < rows; i++) {
        if (roots.hi[i] != 0)
            self->present[self->rows++] = i;
        dd_set(roots, i, weighted ? dd_mul(dd_get(roots, i), inverse) : inverse);
    }
    return FLR_OK;
}

/* Each row has the rounding of a typical one, times the root of its weight. */
static flr_status spread_rounding(flr_rows *self, double bound, double typical) {
    ptrdiff_t rows = self->terms.rows;
    double *arrays = FLR_TAKE(self->context, double, 2 * rows);
    FLR_TRY(self->context->status);
    for (ptrdiff_t i = 0; i < rows; i++) {
        double root = self->unit_roots.hi[i] * self->root_norm.hi;
        arrays[i] = root * bound;
        arrays[rows + i] = root * typical;
    }
    self->rounding = (flr_rounding){arrays, .typical = arrays + rows};
    return FLR_OK;
}

/* ---- Two ways to scale the terms ---- */

/* By enough for its mean and mean square to show how much. */
static bool varies(double square, double mean) {
    return square - mean * mean > 0x1p-40 * square;
}

/* Gives FLR_NEEDS_PRECISION for bad cells, for sizes whose squares may leave float64, and for large
 * means in terms that cannot be centred here. */
static flr_status take_as_given(flr_rows *self) {
    flr_context *context = self->context;
    const flr_design *design = &self->terms;
    const flr_model *model = &design->model;
    flr_summary summary;
    FLR_TRY(flr_average_as_given(context, design, &self->basis, &summary));
    bool ranged = false; /* which only a term that barely varies has need of */
    for (ptrdiff_t c = 0; model->intercept && c < model->terms; c++)
        ranged |= summary.mean[c] != 0 && !varies(summary.mean_square[c], summary.mean[c]);
    if (ranged)
        FLR_TRY(flr_summarize(context, design, &self->basis, &summary));
    double coarsest = 0, raw = 0, offsets = 0, spreads = 0, widest = 0;
    for (const flr_block *block = design->blocks;
         block < design->blocks + design->block_count && block->first_variable < model->features;
         block++) {
        double epsilon = flr_epsilon(design->exact ? FLR_FLOAT64 : block->values.type);
        ptrdiff_t first = block->first_variable,
                  count = flr_min(block->variables, model->features - first);
        coarsest = fmax(coarsest, epsilon * (double)model->degree);
        flr_fill(self->basis.epsilon + first, count, epsilon);
        if (model->intercept && !flr_is_polynomial(model) &&
            !(flr_walked_kinds(design) && flr_is_walked(design, block)))
            memcpy(self->basis.centre + first, summary.mean + first,
                   (size_t)count * sizeof(double));
    }
    self->as_given = true;
    self->gains = summary.mean;
    self->widths = summary.mean_square;
    for (ptrdiff_t c = 0; c < model->terms; c++) {
        double square = summary.mean_square[c], mean = model->intercept ? summary.mean[c] : 0;
        double centred = square - mean * mean;
        if (ranged && !varies(square, mean))
            centred = pow((summary.high[c] - summary.low[c]) / 2, 2);
        self->widths[c] = centred;
        widest = centred > widest ? centred : widest;
        raw += square;
        spreads += centred;
        if (model->intercept && (flr_is_polynomial(model) || self->basis.centre[c] == 0))
            offsets += mean * mean;
    }
    for (ptrdiff_t c = 0; c < model->terms; c++) {
        summary.mean_square[c] = sqrt(summary.weight * summary.mean_square[c]);
        summary.mean[c] = 1;
    }
    widest = sqrt(summary.weight * widest);
    self->widest = widest;
    if (!(0x1p-100 < widest && raw < 0x1p200 && 0x1p-100 < summary.weight &&
          summary.weight < 0x1p100 && offsets <= FLR_MILD_ROW_OFFSETS * spreads))
        return FLR_NEEDS_PRECISION;
    FLR_TRY(weigh_rows(self));
    double rounding = coarsest * sqrt(raw) / 2;
    return spread_rounding(self, flr_is_narrow(coarsest) ? 0 : rounding,
                           flr_is_narrow(coarsest) ? rounding : 0);
}

/* `unit_gains` gets those that bring each term to unit size, to which the rounding then refers. */
static flr_status take_surveyed(flr_rows *self, double *unit_gains) {
    flr_context *context = self->context;
    const flr_model *model = &self->terms.model;
    const flr_basis *basis = &self->basis;
    FLR_TRY(flr_survey(context, &self->terms, &self->basis));
    if (flr_is_polynomial(model)) /* the norm is that of the raw coefficients */
        flr_fill(basis->centre, model->features, 0);
    FLR_TRY(weigh_rows(self));
    self->as_given = false;
    self->gains = FLR_ZEROS(context, double, model->terms);
    self->widths = FLR_ZEROS(context, double, model->terms);
    flr_summary summary;
    FLR_TRY(flr_summarize(context, &self->terms, basis, &summary));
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
            double gain = unit_gains[c] = flr_unit_scale(spread);
            self->widths[c] = self->root_norm.hi / gain;
            bound_squares += (gain * bound) * (gain * bound);
            typical_squares += (gain * typical) * (gain * typical);
            least = (int)flr_min(least, flr_column_exponent(model, basis, c));
        }
    }
    self->exponent = least == INT_MAX ? 0 : least;
    for (ptrdiff_t c = 0; c < model->terms; c++)
        if (unit_gains[c] != 0)
            self->gains[c] = ldexp(1, least - flr_column_exponent(model, basis, c));
    return spread_rounding(self, sqrt(bound_squares) / 2, sqrt(typical_squares));
}

/* ---- Grams ---- */

static double trace(const flr_gram *gram) {
    double total = 0;
    for (ptrdiff_t i = 0; i < gram->size; i++)
        total += dd_cell(gram, i, i).hi;
    return total;
}

/* Centre the terms: K becomes P K P, with P = I - q q' for the unit roots q. That is singular along
 * q, where no right-hand side has a part, so q gets an eigenvalue of average size. */
static flr_status centre_gram(flr_rows *self, flr_gram *gram) {
    const flr_kernels *kernels = self->context->kernels;
    flr_vector q = self->unit_roots, pull = flr_take_vector(self->context, gram->size, true);
    self->pull = flr_take_vector(self->context, gram->size, true);
    FLR_TRY(self->context->status);
    flr_gram_multiply(kernels, gram, q, pull);
    dd_copy(self->pull, pull, gram->size);
    dd along = kernels->dot(q, pull, gram->size);
    double before = trace(gram), after = before - along.hi;
    after = self->rows > 1 && before > 0 ? fmax(after, before * DBL_EPSILON) : 1;
    gram->noise *= fmax(1, before / after);
    self->lift = after / (double)self->rows;
    along = dd_add(along, dd_from(self->lift));
    kernels->add_multiple(dd_scale(along, -0.5), q, pull, gram->size);
    for (ptrdiff_t i = 0; i < gram->size; i++) {
        flr_vector row = dd_tail(gram->cells, i * gram->step);
        kernels->add_multiple(dd_negate(dd_get(q, i)), pull, row, i + 1);
        kernels->add_multiple(dd_negate(dd_get(pull, i)), q, row, i + 1);
    }
    return FLR_OK;
}

typedef struct {
    flr_rows *rows;
    const double *gains;
    flr_gram *gram;
} gram_job;

static flr_status sum_gram(flr_context *context, void *argument, flr_precision precision) {
    const gram_job *job = argument;
    flr_rows *self = job->rows;
    /* Better sums of rows as given would no more tell the rank in other units. */
    if (self->as_given && precision != FLR_DOUBLE)
        return FLR_NEEDS_PRECISION;
    FLR_TRY(
        flr_gram_of_rows(context, &self->terms, &self->basis, job->gains, precision, job->gram));
    return self->terms.model.intercept ? centre_gram(self, job->gram) : FLR_OK;
}

static flr_status climb(flr_rows *self, const double *gains, flr_gram *gram,
                        flr_status (*use)(flr_context *, void *, flr_precision)) {
    return flr_climb(
        self->context,
        &(flr_ladder){gram, sum_gram, use, &(gram_job){self, gains, gram}, self->rows, FLR_DOUBLE});
}

static flr_status find_rank(flr_context *context, void *argument, flr_precision precision) {
    (void)context;
    return flr_rank_of_rows(((gram_job *)argument)->rows, precision);
}

/* ---- Solving ---- */

flr_extremes flr_extremes_of(const flr_rows *self) {
    const flr_system *system = &self->factored.system;
    flr_extremes extremes = {sqrt(self->factored.conditioning.least), 0};
    for (ptrdiff_t i = 0; i < self->factored.triangle.rank; i++) {
        double norm = system->norms[self->factored.triangle.order[i]];
        extremes.strongest = norm > extremes.strongest ? norm : extremes.strongest;
    }
    return extremes;
}

static double penalty_of(const flr_rows *self, double ridge) {
    return flr_penalty_on(ridge, &self->basis, self->exponent);
}

static flr_status factor_with(flr_rows *self, double penalty) {
    if (penalty == self->latest)
        return FLR_OK;
    self->latest = NAN;
    if (self->as_given && !(penalty < 0x1p200))
        return FLR_NEEDS_PRECISION;
    flr_vector penalties = flr_zero_vector(self->context, self->terms.rows, true);
    FLR_TRY(self->context->status);
    flr_fill(penalties.hi, self->terms.rows, penalty);
    bool all = penalty > 0 || self->rank == self->rows;
    self->factored.system =
        (flr_system){.columns = all ? self->present : self->unit.triangle.order,
                     .size = all ? self->rows : self->rank,
                     .penalty = penalties,
                     .own_units = self->as_given,
                     .rough_factor = self->as_given && !self->request->held_out};
    FLR_TRY(flr_factor_gram(self->context, &self->factored, self->precision));
    return self->factored.triangle.rank < self->rank ? FLR_SWAMPED : FLR_OK;
}

/* A ridge that is small beside the least eigenvalue leaves that as it was, well above
 * the rounding. */
static bool shows_independence(const flr_rows *self, double penalty) {
    double weakest = flr_extremes_of(self).weakest, rounding = 0;
    for (ptrdiff_t i = 0; i < self->terms.rows; i++)
        rounding += self->rounding.float64[i] * self->rounding.float64[i] +
                    self->rounding.typical[i] * self->rounding.typical[i];
    bool unobservable =
        self->request->coefficients_only && !self->rounding.typical[self->present[0]];
    return weakest * weakest > (unobservable ? 0 : 8 * penalty) + 64 * rounding;
}

static flr_status solve_share(void *argument, flr_share *share) {
    flr_rows *self = argument;
    double penalty = penalty_of(self, share->ridge);
    FLR_TRY(factor_with(self, penalty));
    flr_solution *solution = share->solution;
    solution->centred = self->centred;
    solution->rank = self->rank - self->terms.model.intercept;
    solution->rows = self->rows;
    solution->dropped = self->dropped;
    if (self->as_given && self->factored.triangle.rank == self->rows && !self->request->held_out)
        FLR_TRY(flr_project_by_rows(self, share));
    return share->ridges ? FLR_OK : flr_solve_multipliers(self, share, penalty);
}

/* With a single ridge, its factor may be the only one that rows as given need. */
static flr_status prove_rank_as_given(flr_rows *self) {
    const flr_request *request = self->request;
    double penalty = penalty_of(self, request->ridges[0]);
    bool single = request->count == 1 && !request->by_target && !request->held_out;
    if (single && penalty > 0) {
        FLR_TRY(factor_with(self, penalty));
        self->latest = penalty;
        if (shows_independence(self, penalty))
            return FLR_OK;
    }
    self->unit.gram = self->factored.gram;
    FLR_TRY(flr_rank_of_rows(self, FLR_DOUBLE));
    if (single && penalty == 0) {
        self->factored = self->unit;
        self->latest = 0;
    }
    return FLR_OK;
}

static flr_status solve_all(flr_context *context, void *argument, flr_precision precision) {
    flr_rows *self = ((gram_job *)argument)->rows;
    self->precision = precision;
    self->latest = NAN;
    if (self->as_given)
        FLR_TRY(prove_rank_as_given(self));
    FLR_TRY(flr_start_solutions(context, &self->design.model, &self->basis, self->request,
                                self->solutions));
    return flr_solve_shares(context, self->request, self->design.model.targets, solve_share, self,
                            self->solutions);
}

flr_status flr_solve_by_rows(flr_context *context, const flr_design *design, bool thorough,
                             const flr_request *request, flr_solution *solutions) {
    flr_rows self = {context, .request = request, .solutions = solutions, .thorough = thorough};
    FLR_TRY(flr_with_roots(context, design, &self.design, &self.dropped));
    self.terms = flr_terms_alone(&self.design);
    flr_mark mark = flr_set_mark(context);
    flr_status status = take_as_given(&self);
    self.rank = self.rows;
    self.centred = true; /* independent rows span every vector */
    status = status ? status : climb(&self, self.gains, &self.factored.gram, solve_all);
    if (status != FLR_NEEDS_PRECISION || !thorough)
        return status;

    flr_release(context, mark);
    double *unit_gains = FLR_ZEROS(context, double, design->model.terms);
    FLR_TRY(context->status);
    FLR_TRY(take_surveyed(&self, unit_gains));
    self.centred = true;
    FLR_TRY(climb(&self, unit_gains, &self.unit.gram, find_rank));
    return climb(&self, self.gains, &self.factored.gram, solve_all);
}
