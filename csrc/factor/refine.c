/* Solving and refining relations. Every step is the same Newton step on a gradient Z'(Z v); only
 * the block of the gradient differs: a column of the gram, a product with it, or a pass over the
 * data. Targets and suspected dependencies are treated alike. */
#include "factor.h"

flr_relation *flr_new_relations(flr_context *context, const flr_system *system,
                                const ptrdiff_t *columns, ptrdiff_t count) {
    ptrdiff_t width = system->gram->size;
    flr_relation *relations = FLR_TAKE(context, flr_relation, count);
    flr_vector vectors = flr_zero_vector(context, count * width, true);
    for (ptrdiff_t i = 0; !context->status && i < count; i++)
        relations[i] = (flr_relation){.column = columns[i],
                                      .vector = dd_tail(vectors, i * width),
                                      .spread = system->norms[columns[i]]};
    return relations;
}

double flr_size_in_norms(const flr_solver *solver, const flr_relation *relation, double *squares) {
    const double *norms = solver->system->norms;
    double largest = relation->spread;
    *squares = norms[relation->column] * norms[relation->column];
    for (ptrdiff_t i = 0; i < solver->triangle->rank; i++) {
        ptrdiff_t column = solver->triangle->order[i];
        double size = fabs(relation->vector.hi[column]) * norms[column];
        largest = size > largest && i >= solver->system->centred ? size : largest;
        *squares += size * size;
    }
    return largest;
}

/* The errors that a gram or factor with this contraction leaves. Those of its cells are not
 * aligned, so they act on the coefficients as noise of one size would, and not as the largest
 * eigenvalue. */
static void assume_errors(const flr_solver *solver, flr_relation *relation, double contraction) {
    const flr_conditioning *conditioning = solver->conditioning;
    if (solver->system->gram->precision == FLR_SINGLE) /* the target's cells were not measured */
        contraction += solver->system->gram->noise;
    double noise =
        contraction * conditioning->smallest / (conditioning->largest * conditioning->inflation);
    double squares, size = flr_size_in_norms(solver, relation, &squares);
    relation->error = relation->spread > 0
                          ? contraction * fmin(1, sqrt(squares) / size / conditioning->largest)
                          : 0;
    relation->square_error = noise * squares + 2 * contraction * relation->penalty.hi;
}

/* Room for a round of Newton steps: for each relation, the gradient and the square at
 * its vector. */
typedef struct {
    const flr_solver *solver;
    flr_relation **relations;
    ptrdiff_t count, width;
    flr_vector gradients, squares, steps;
    dd *drops; /* of the squares */
    flr_vector scratch;
} newton;

/* The pull of the penalty on a relation's coefficients, in the scratch. */
static flr_vector pull_on(const newton *self, const flr_relation *relation) {
    self->solver->context->kernels->multiply_cells(self->solver->system->penalty, relation->vector,
                                                   self->scratch, self->width);
    return self->scratch;
}

static void find_penalty(const newton *self, flr_relation *relation) {
    if (self->solver->system->penalty.hi)
        relation->penalty = self->solver->context->kernels->dot(pull_on(self, relation),
                                                                relation->vector, self->width);
}

/* The gradients include the pull of the penalty. */
static flr_status take_steps(const newton *self) {
    const flr_solver *solver = self->solver;
    const flr_system *system = solver->system;
    const flr_triangle *triangle = solver->triangle;
    for (ptrdiff_t r = 0; r < self->count; r++) {
        flr_vector gradient = dd_tail(self->gradients, r * self->width),
                   step = dd_tail(self->steps, r * self->width);
        for (ptrdiff_t i = 0; i < triangle->rank; i++)
            dd_set(step, i, dd_get(gradient, triangle->order[i]));
    }
    FLR_TRY(flr_solve_vectors(solver->context, triangle, self->steps, self->width, self->count,
                              self->drops));
    for (ptrdiff_t r = 0; r < self->count; r++) {
        flr_relation *relation = self->relations[r];
        flr_vector step = dd_tail(self->steps, r * self->width);
        dd square = dd_sub(dd_add(dd_get(self->squares, r), relation->penalty), self->drops[r]);
        double change = 0, contraction = solver->conditioning->contraction, squares;
        for (ptrdiff_t i = 0; i < triangle->rank; i++) {
            dd_add_to(relation->vector, triangle->order[i], dd_negate(dd_get(step, i)));
            double size = fabs(step.hi[i]) * system->norms[triangle->order[i]];
            change = size > change ? size : change;
        }
        find_penalty(self, relation);
        relation->square = dd_sub(square, relation->penalty);
        relation->error =
            change > 0 ? contraction * change / flr_size_in_norms(solver, relation, &squares) : 0;
        relation->square_error =
            contraction * self->drops[r].hi + 2 * relation->error * relation->penalty.hi;
    }
    return FLR_OK;
}

/* Given the gradients of the squares alone. */
static flr_status refine(const newton *self) {
    for (ptrdiff_t r = 0; self->solver->system->penalty.hi && r < self->count; r++)
        self->solver->context->kernels->add_multiple(dd_from(1), pull_on(self, self->relations[r]),
                                                     dd_tail(self->gradients, r * self->width),
                                                     self->width);
    return take_steps(self);
}

/* The residual that a float64 factor may take for rounding. That of a narrow type is left to a
 * better factor, which asks the targets. */
static double excused(const flr_solver *solver, const flr_relation *suspect) {
    flr_threshold threshold = flr_relation_threshold(solver->system, suspect);
    return solver->system->has_targets ? threshold.exact : threshold.certain;
}

bool flr_is_settled(const flr_solver *solver, const flr_relation *relation) {
    if (relation->is_target)
        return relation->error <= relation->tolerance &&
               relation->square_error <=
                   FLR_SQUARE_TOLERANCE * fabs(relation->square.hi) + relation->negligible;
    if (solver->triangle->precision == FLR_DOUBLE_DOUBLE)
        return relation->error <= FLR_DEPENDENCY_TOLERANCE;
    double rounding = excused(solver, relation);
    return relation->error <= FLR_DEPENDENCY_TOLERANCE &&
           relation->square_error <= rounding * rounding / 100;
}

static bool is_independent(const flr_solver *solver, const flr_relation *relation) {
    if (relation->is_target || solver->triangle->precision == FLR_DOUBLE_DOUBLE)
        return false;
    double rounding = excused(solver, relation);
    return relation->square.hi - 8 * relation->square_error > rounding * rounding;
}

/* From coefficients of zero, where the gradient is a column of the gram. */
static flr_status solve_by_gram(const newton *self) {
    const flr_gram *gram = self->solver->system->gram;
    for (ptrdiff_t r = 0; r < self->count; r++) {
        flr_relation *relation = self->relations[r];
        dd_clear(relation->vector, gram->size);
        relation->vector.hi[relation->column] = -1;
        relation->penalty = dd_from(0);
        for (ptrdiff_t c = 0; c < gram->size; c++)
            dd_set(self->gradients, r * self->width + c,
                   dd_negate(dd_cell(gram, relation->column, c)));
        dd_set(self->squares, r, dd_cell(gram, relation->column, relation->column));
    }
    FLR_TRY(take_steps(self));
    for (ptrdiff_t r = 0; r < self->count; r++)
        assume_errors(self->solver, self->relations[r], self->solver->conditioning->contraction);
    return FLR_OK;
}

static void multiply_by_gram(void *argument, ptrdiff_t r, int worker) {
    (void)worker;
    const newton *self = argument;
    const flr_kernels *kernels = self->solver->context->kernels;
    flr_vector vector = self->relations[r]->vector,
               gradient = dd_tail(self->gradients, r * self->width);
    flr_gram_multiply(kernels, self->solver->system->gram, vector, gradient);
    dd_set(self->squares, r, kernels->dot(vector, gradient, self->width));
}

/* Keep only the relations that are not settled. */
static void drop_settled(newton *self) {
    ptrdiff_t left = 0;
    for (ptrdiff_t r = 0; r < self->count; r++)
        if (!flr_is_settled(self->solver, self->relations[r]))
            self->relations[left++] = self->relations[r];
    self->count = left;
}

/* The gram is better than the factor. Two steps at least bring the solution to its level. */
static flr_status refine_by_gram(newton *self) {
    flr_context *context = self->solver->context;
    for (int round = 0; self->count && round < FLR_MOST_REFINEMENTS; round++) {
        int workers =
            flr_workers(context, self->count, (double)(self->count * self->width * self->width));
        FLR_TRY(flr_parallel_for(context, self->count, workers, multiply_by_gram, self));
        FLR_TRY(refine(self));
        if (round)
            drop_settled(self);
    }
    return self->count && self->solver->system->rough_factor ? FLR_NEEDS_PRECISION : FLR_OK;
}

/* A pass without centres has no low halves to pack or multiply. It cancels as many digits as the
 * centres outweigh the spread, which a float64 factor can spare. */
static bool can_skip_centring(const flr_solver *solver) {
    const flr_model *model = &solver->design->model;
    bool can = solver->triangle->precision == FLR_DOUBLE && !flr_is_polynomial(model);
    for (ptrdiff_t v = 0; can && v < model->features + model->targets; v++)
        can = fabs(solver->basis->centre[v]) <= FLR_MILD_CENTRE;
    return can;
}

static flr_status refine_by_data(const newton *self, flr_pass_kind kind) {
    const flr_solver *solver = self->solver;
    flr_context *context = solver->context;
    ptrdiff_t count = self->count, width = self->width, one = width - 1;
    flr_mark mark = flr_set_mark(context);
    flr_basis basis = *solver->basis;
    flr_expansion uncentre = {0};
    if (kind == FLR_ALL_PRECISE && can_skip_centring(solver)) {
        uncentre = flr_expand_to_raw(context, &solver->design->model, &basis);
        basis.centre = FLR_ZEROS(context, double, width);
    }
    double *vectors = FLR_TAKE(context, double, count *width);
    flr_sweep sweep = {.count = count,
                       .precision = kind == FLR_NONE_PRECISE ? FLR_DOUBLE : FLR_DOUBLE_DOUBLE,
                       .vectors = vectors,
                       .gradients = self->gradients,
                       .squares = self->squares,
                       .of_factors = !flr_is_polynomial(&solver->design->model),
                       .plain_products = kind != FLR_ALL_PRECISE,
                       .tiled = solver->triangle->precision == FLR_DOUBLE};
    FLR_TRY(context->status);
    for (ptrdiff_t i = 0; i < count; i++) {
        /* Move the relation to the nearest that the pass can take in float64. */
        flr_vector vector = self->relations[i]->vector;
        memset(vector.lo, 0, (size_t)width * sizeof(double));
        dd constant = dd_get(vector, one);
        flr_expand_coefficients(&uncentre, vector);
        memcpy(vectors + i * width, vector.hi, (size_t)width * sizeof(double));
        dd_set(vector, one, dd_sub(constant, dd_from(vector.lo[one])));
        find_penalty(self, self->relations[i]);
    }
    FLR_TRY(flr_sweep_rows(context, solver->design, &basis, &sweep));
    for (ptrdiff_t i = 0; i < count; i++)
        flr_expand_values(&uncentre, dd_tail(sweep.gradients, i * width));
    flr_release(context, mark);
    FLR_TRY(refine(self));
    for (ptrdiff_t i = 0; kind != FLR_ALL_PRECISE && i < count; i++)
        flr_add_pass_errors(solver, kind, fabs(self->relations[i]->square.hi), self->relations[i]);
    return FLR_OK;
}

static flr_status refine_by_source(const newton *self) {
    for (ptrdiff_t r = 0; r < self->count; r++) {
        flr_vector vector = self->relations[r]->vector;
        dd square;
        memset(vector.lo, 0, (size_t)self->width * sizeof(double));
        FLR_TRY(self->solver->multiply(self->solver->source, vector.hi,
                                       dd_tail(self->gradients, r * self->width), &square));
        dd_set(self->squares, r, square);
    }
    return refine(self);
}

/* A suspect that is merely close to dependent shows it in a few rows, which saves a whole pass. */
static flr_status screen_on_sample(const flr_solver *solver, const flr_relation *suspect) {
    flr_design sample = flr_row_range(solver->design, 0, solver->design->rows / 64);
    double square = 0, rounding = excused(solver, suspect);
    flr_sweep sweep = {.count = 1,
                       .precision = FLR_DOUBLE_DOUBLE,
                       .vectors = suspect->vector.hi,
                       .squares.hi = &square};
    if (sample.rows)
        FLR_TRY(flr_sweep_rows(solver->context, &sample, solver->basis, &sweep));
    double excuse =
        rounding * rounding + 64 * solver->conditioning->contraction * suspect->square_error;
    return square > excuse ? FLR_NEEDS_PRECISION : FLR_OK;
}

/* Only a target that is barely settled by float64 sums need ask whether rows repeat. */
static flr_status allow_for_repeats(const flr_solver *solver, flr_relation *relations,
                                    ptrdiff_t count) {
    double pile_up = 0;
    for (flr_relation *own = relations; own < relations + count; own++) {
        flr_relation worst = *own;
        worst.error *= FLR_MOST_PILE_UP;
        worst.square_error *= FLR_MOST_PILE_UP;
        if (!own->is_target || flr_is_settled(solver, &worst) || !flr_is_settled(solver, own))
            continue;
        if (!pile_up)
            FLR_TRY(flr_find_pile_up(solver->context, solver->design, solver->basis, &pile_up));
        own->error *= pile_up;
        own->square_error *= pile_up;
    }
    return FLR_OK;
}

flr_status flr_regress(const flr_solver *solver, flr_relation *relations, ptrdiff_t count) {
    flr_context *context = solver->context;
    const flr_gram *gram = solver->system->gram;
    ptrdiff_t width = gram->size;
    flr_mark mark = flr_set_mark(context);
    newton self = {solver,
                   FLR_TAKE(context, flr_relation *, count),
                   count,
                   width,
                   flr_take_vector(context, count * (width + 1), true),
                   .steps = flr_take_vector(context, count * width, solver->triangle->lower.lo),
                   .drops = FLR_TAKE(context, dd, count),
                   flr_take_vector(context, solver->system->penalty.hi ? width : 0, true)};
    FLR_TRY(context->status);
    self.squares = dd_tail(self.gradients, count * width);
    for (ptrdiff_t r = 0; r < count; r++)
        self.relations[r] = &relations[r];
    FLR_TRY(solve_by_gram(&self));
    if (gram->precision == FLR_DOUBLE && solver->design)
        FLR_TRY(allow_for_repeats(solver, relations, count));
    if (gram->precision > solver->triangle->precision) {
        FLR_TRY(refine_by_gram(&self));
        for (self.count = 0; self.count < count; self.count++) {
            flr_relation *relation = self.relations[self.count] = &relations[self.count];
            if (relation->is_target)
                assume_errors(solver, relation,
                              solver->conditioning->contraction * gram->noise / FLR_FLOAT64_NOISE);
        }
    }

    for (int round = 0;; round++) {
        for (ptrdiff_t r = 0; r < self.count; r++)
            if (is_independent(solver, self.relations[r]))
                return FLR_NEEDS_PRECISION;
        drop_settled(&self);
        if (!self.count)
            break;
        const flr_relation *first = self.relations[0];
        if (solver->multiply && gram->precision == FLR_DOUBLE && round < FLR_MOST_REFINEMENTS &&
            FLR_ROWS_A_SUSPECT * self.count <= width) {
            FLR_TRY(refine_by_source(&self));
            continue;
        }
        bool can_climb = gram->precision != FLR_DOUBLE_DOUBLE;
        flr_pass_kind kind =
            solver->design ? flr_choose_pass(solver, self.relations, self.count) : FLR_ALL_PRECISE;
        bool too_costly =
            solver->design && (flr_outweighs_better_sums(solver->design, kind, self.count) ||
                               (solver->prefers_projector && kind != FLR_NONE_PRECISE &&
                                first->is_target && 2 * self.count > count));
        /* Each pass starts from float64 coefficients, which bounds what it can reach. */
        bool futile =
            first->is_target && solver->conditioning->contraction * DBL_EPSILON > first->tolerance;
        if (!solver->design || (can_climb && (too_costly || futile)) ||
            round == FLR_MOST_REFINEMENTS) {
            if (can_climb)
                return FLR_NEEDS_PRECISION;
            break;
        }
        if (round == 0 && !first->is_target && solver->triangle->precision == FLR_DOUBLE)
            FLR_TRY(screen_on_sample(solver, first));
        FLR_TRY(refine_by_data(&self, kind));
    }
    flr_release(context, mark);
    return FLR_OK;
}

flr_status flr_measure_square(const flr_solver *solver, flr_relation *relation) {
    flr_context *context = solver->context;
    const flr_gram *gram = solver->system->gram;
    if (!solver->design && gram->precision == FLR_DOUBLE)
        return FLR_NEEDS_PRECISION;
    flr_mark mark = flr_set_mark(context);
    flr_vector product = flr_take_vector(context, gram->size, true), rest = relation->vector;
    FLR_TRY(context->status);
    dd square = dd_from(0);
    if (solver->design) { /* the pass takes the high half, and the gram the low one */
        FLR_TRY(flr_sweep_rows(context, solver->design, solver->basis,
                               &(flr_sweep){1, FLR_DOUBLE_DOUBLE, rest.hi, .gradients = product,
                                            .squares = {&square.hi, &square.lo}}));
        rest = (flr_vector){rest.lo, NULL};
        square = dd_add(square, dd_scale(context->kernels->dot(rest, product, gram->size), 2));
    }
    flr_gram_multiply(context->kernels, gram, rest, product);
    relation->square = dd_add(square, context->kernels->dot(rest, product, gram->size));
    flr_release(context, mark);
    return FLR_OK;
}
