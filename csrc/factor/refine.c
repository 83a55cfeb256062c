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

static dd penalty_of(const flr_solver *solver, const flr_relation *relation) {
    dd total = {0};
    for (ptrdiff_t i = 0; solver->system->penalty && i < solver->triangle->rank; i++) {
        ptrdiff_t column = solver->triangle->order[i];
        dd coefficient = dd_get(relation->vector, column);
        total =
            dd_mul_add(dd_mul(solver->system->penalty[column], coefficient), coefficient, total);
    }
    return total;
}

/* The largest coefficient, and the sum of all their squares, in units of the columns' norms. */
static double size_in_norms(const flr_solver *solver, const flr_relation *relation,
                            double *squares) {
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

/* One Newton step from the gradient and the square at the relation's vector. `step` is scratch in
 * the precision of the factor. Returns the largest change, and leaves in *drop that of the square.
 */
static double newton_step(const flr_solver *solver, flr_relation *relation, flr_vector gradient,
                          dd square, flr_vector step, double *drop) {
    const flr_kernels *kernels = solver->context->kernels;
    const flr_system *system = solver->system;
    const flr_triangle *triangle = solver->triangle;
    for (ptrdiff_t i = 0; i < triangle->rank; i++) {
        ptrdiff_t column = triangle->order[i];
        dd slope = dd_get(gradient, column);
        if (system->penalty)
            slope = dd_mul_add(system->penalty[column], dd_get(relation->vector, column), slope);
        dd_set(step, i, slope);
    }
    kernels->forward(triangle->lower, triangle->step, triangle->rank, step);
    dd explained = kernels->dot(step, step, triangle->rank);
    kernels->backward(triangle->lower, triangle->step, triangle->rank, step);

    square = dd_sub(dd_add(square, penalty_of(solver, relation)), explained);
    double largest = 0;
    for (ptrdiff_t i = 0; i < triangle->rank; i++) {
        dd_add_to(relation->vector, triangle->order[i], dd_negate(dd_get(step, i)));
        double size = fabs(step.hi[i]) * system->norms[triangle->order[i]];
        largest = size > largest ? size : largest;
    }
    relation->square = dd_sub(square, penalty_of(solver, relation));
    *drop = explained.hi;
    return largest;
}

/* The errors that a gram or factor with this contraction leaves. */
static void assume_errors(const flr_solver *solver, flr_relation *relation, double contraction) {
    const flr_conditioning *conditioning = solver->conditioning;
    double noise =
        contraction * conditioning->smallest / (conditioning->largest * conditioning->inflation);
    double squares;
    size_in_norms(solver, relation, &squares);
    relation->error = relation->spread > 0 ? contraction : 0;
    relation->square_error = noise * squares + 2 * contraction * penalty_of(solver, relation).hi;
}

static void refine(const flr_solver *solver, flr_relation *relation, flr_vector gradient, dd square,
                   flr_vector step) {
    double contraction = solver->conditioning->contraction, drop, squares;
    double change = newton_step(solver, relation, gradient, square, step, &drop);
    relation->error =
        change > 0 ? contraction * change / size_in_norms(solver, relation, &squares) : 0;
    relation->square_error =
        contraction * drop + 2 * relation->error * penalty_of(solver, relation).hi;
}

static bool is_settled(const flr_solver *solver, const flr_relation *relation) {
    if (relation->is_target)
        return relation->error <= relation->tolerance &&
               relation->square_error <=
                   FLR_SQUARE_TOLERANCE * fabs(relation->square.hi) + relation->negligible;
    if (solver->triangle->precision == FLR_DOUBLE_DOUBLE)
        return true;
    double rounding = flr_relation_threshold(solver->system, relation).certain;
    return relation->error <= FLR_DEPENDENCY_TOLERANCE &&
           relation->square_error <= rounding * rounding / 100;
}

static bool is_independent(const flr_solver *solver, const flr_relation *relation) {
    if (relation->is_target || solver->triangle->precision == FLR_DOUBLE_DOUBLE)
        return false;
    double rounding = flr_relation_threshold(solver->system, relation).certain;
    return relation->square.hi - 8 * relation->square_error > rounding * rounding;
}

typedef struct {
    const flr_solver *solver;
    flr_relation *relations;
    flr_vector gradients, steps; /* per worker */
} gram_job;

static void solve_by_gram(void *argument, ptrdiff_t index, int worker) {
    const gram_job *job = argument;
    const flr_solver *solver = job->solver;
    const flr_kernels *kernels = solver->context->kernels;
    const flr_gram *gram = solver->system->gram;
    flr_relation *relation = &job->relations[index];
    flr_vector gradient = dd_tail(job->gradients, worker * gram->size);
    flr_vector step = dd_tail(job->steps, worker * gram->size);

    dd_clear(relation->vector, gram->size);
    relation->vector.hi[relation->column] = -1;
    for (ptrdiff_t c = 0; c < gram->size; c++)
        dd_set(gradient, c, dd_negate(dd_cell(gram, relation->column, c)));
    double drop, contraction = solver->conditioning->contraction;
    newton_step(solver, relation, gradient, dd_cell(gram, relation->column, relation->column), step,
                &drop);
    assume_errors(solver, relation, contraction);
    if (gram->precision == solver->triangle->precision)
        return;

    /* The gram is better than the factor. Two steps at least bring the solution to its level. */
    for (int i = 0; i < 2 || (i < FLR_MOST_REFINEMENTS && !is_settled(solver, relation)); i++) {
        flr_gram_multiply(kernels, gram, relation->vector, gradient);
        refine(solver, relation, gradient, kernels->dot(relation->vector, gradient, gram->size),
               step);
    }
    if (relation->is_target)
        assume_errors(solver, relation, contraction * gram->noise / FLR_FLOAT64_NOISE);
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

static flr_status refine_by_data(const flr_solver *solver, flr_relation **relations,
                                 ptrdiff_t count, flr_vector step) {
    flr_context *context = solver->context;
    ptrdiff_t width = solver->system->gram->size, one = width - 1;
    flr_mark mark = flr_set_mark(context);
    flr_basis basis = *solver->basis;
    flr_expansion uncentre = {0};
    if (can_skip_centring(solver)) {
        uncentre = flr_expand_to_raw(context, &solver->design->model, &basis);
        basis.centre = FLR_ZEROS(context, double, width);
    }
    double *vectors = FLR_TAKE(context, double, count *width);
    flr_sweep sweep = {.count = count,
                       .precision = FLR_DOUBLE_DOUBLE,
                       .vectors = vectors,
                       .gradients = flr_take_vector(context, count * width, true),
                       .squares = flr_take_vector(context, count, true)};
    FLR_TRY(context->status);
    for (ptrdiff_t i = 0; i < count; i++) {
        /* Move the relation to the nearest that the pass can take in float64. */
        flr_vector vector = relations[i]->vector;
        memset(vector.lo, 0, (size_t)width * sizeof(double));
        dd constant = dd_get(vector, one);
        flr_expand_coefficients(&uncentre, vector);
        memcpy(vectors + i * width, vector.hi, (size_t)width * sizeof(double));
        dd_set(vector, one, dd_sub(constant, dd_from(vector.lo[one])));
    }
    FLR_TRY(flr_sweep_rows(context, solver->design, &basis, &sweep));
    for (ptrdiff_t i = 0; i < count; i++) {
        flr_vector gradient = dd_tail(sweep.gradients, i * width);
        flr_expand_values(&uncentre, gradient);
        refine(solver, relations[i], gradient, dd_get(sweep.squares, i), step);
    }
    flr_release(context, mark);
    return FLR_OK;
}

/* A suspect that is merely close to dependent shows it in a few rows, which saves a whole pass. */
static flr_status screen_on_sample(const flr_solver *solver, const flr_relation *suspect) {
    flr_design sample = flr_row_range(solver->design, 0, solver->design->rows / 64);
    double square = 0, rounding = flr_relation_threshold(solver->system, suspect).certain;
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

flr_status flr_regress(const flr_solver *solver, flr_relation *relations, ptrdiff_t count) {
    flr_context *context = solver->context;
    const flr_gram *gram = solver->system->gram;
    int workers = flr_workers(context, count, (double)(count * gram->size * gram->size));
    gram_job job = {solver, relations, flr_take_vector(context, workers * gram->size, true),
                    flr_take_vector(context, workers * gram->size, solver->triangle->lower.lo)};
    flr_relation **open = FLR_TAKE(context, flr_relation *, count);
    FLR_TRY(context->status);
    FLR_TRY(flr_parallel_for(context, count, workers, solve_by_gram, &job));

    for (int round = 0;; round++) {
        ptrdiff_t unsettled = 0;
        for (ptrdiff_t i = 0; i < count; i++) {
            if (is_independent(solver, &relations[i]))
                return FLR_NEEDS_PRECISION;
            if (!is_settled(solver, &relations[i]))
                open[unsettled++] = &relations[i];
        }
        if (!unsettled)
            return FLR_OK;
        bool can_climb = gram->precision == FLR_DOUBLE;
        bool too_costly = FLR_COLUMNS_A_REFINEMENT * (unsettled - 1) > gram->size;
        /* Each pass starts from float64 coefficients, which bounds what it can reach. */
        bool futile = open[0]->is_target &&
                      solver->conditioning->contraction * DBL_EPSILON > open[0]->tolerance;
        if (!solver->design || (can_climb && (too_costly || futile)) ||
            round == FLR_MOST_REFINEMENTS)
            return can_climb ? FLR_NEEDS_PRECISION : FLR_OK;
        if (round == 0 && !open[0]->is_target)
            FLR_TRY(screen_on_sample(solver, open[0]));
        FLR_TRY(refine_by_data(solver, open, unsettled, job.steps));
    }
}

flr_status flr_measure_square(const flr_solver *solver, flr_relation *relation) {
    flr_context *context = solver->context;
    const flr_gram *gram = solver->system->gram;
    if (solver->design) {
        flr_sweep sweep = {1, FLR_DOUBLE_DOUBLE, relation->vector.hi,
                           .squares = {&relation->square.hi, &relation->square.lo}};
        return flr_sweep_rows(context, solver->design, solver->basis, &sweep);
    }
    if (gram->precision == FLR_DOUBLE)
        return FLR_NEEDS_PRECISION;
    flr_mark mark = flr_set_mark(context);
    flr_vector product = flr_take_vector(context, gram->size, true);
    FLR_TRY(context->status);
    flr_gram_multiply(context->kernels, gram, relation->vector, product);
    relation->square = context->kernels->dot(relation->vector, product, gram->size);
    flr_release(context, mark);
    return FLR_OK;
}
