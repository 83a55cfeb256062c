/* Moments and relations that meet in a common basis. */
#include "moments.h"

/* How far a variable's centre moves, in `to`'s scale. */
static dd shift_between(const flr_basis *from, const flr_basis *to, ptrdiff_t v) {
    int change = flr_exponent(to->scale[v]) - flr_exponent(from->scale[v]);
    return dd_sum(flr_ldexp(from->centre[v], change), -to->centre[v]);
}

/* The expansion of the columns about `to`'s centres in those about `from`'s, both in
 * `to`'s scale. */
static flr_expansion expand_between(flr_context *context, const flr_model *model,
                                    const flr_basis *from, const flr_basis *to) {
    ptrdiff_t variables = model->features + model->targets;
    dd *deltas = FLR_TAKE(context, dd, variables);
    for (ptrdiff_t v = 0; deltas && v < variables; v++)
        deltas[v] = shift_between(from, to, v);
    return flr_expand(context, model, deltas);
}

static int exponent_change(const flr_model *model, const flr_basis *from, const flr_basis *to,
                           ptrdiff_t column) {
    if (column == flr_width(model) - 1)
        return 0;
    return flr_column_exponent(model, to, column) - flr_column_exponent(model, from, column);
}

/* Add `moments` to `total`, which has a basis of its own. */
static flr_status add_gram(flr_context *context, const flr_moments *moments, flr_moments *total) {
    const flr_model *model = &moments->model;
    ptrdiff_t width = flr_width(model);
    flr_mark mark = flr_set_mark(context);
    flr_expansion expansion = expand_between(context, model, &moments->basis, &total->basis);
    flr_vector half = flr_take_vector(context, width * width, true);
    flr_vector column = flr_take_vector(context, width, true);
    int *changes = FLR_TAKE(context, int, width);
    FLR_TRY(context->status);
    for (ptrdiff_t c = 0; c < width; c++)
        changes[c] = exponent_change(model, &moments->basis, &total->basis, c) +
                     flr_exponent(total->basis.root_scale) -
                     flr_exponent(moments->basis.root_scale);

    for (ptrdiff_t i = 0; i < width; i++) {
        for (ptrdiff_t j = 0; j < width; j++)
            dd_set(half, i * width + j,
                   dd_ldexp(dd_cell(&moments->gram, i, j), changes[i] + changes[j]));
        flr_expand_values(&expansion, dd_tail(half, i * width));
        if (i % 64 == 63 && flr_stopped(context, 0))
            return context->status;
    }
    for (ptrdiff_t j = 0; j < width; j++) {
        for (ptrdiff_t i = 0; i < width; i++)
            dd_set(column, i, dd_get(half, i * width + j));
        flr_expand_values(&expansion, column);
        context->kernels->add_multiple(dd_from(1), column,
                                       dd_tail(total->gram.cells, j * total->gram.step), j + 1);
        if (j % 64 == 63 && flr_stopped(context, 0))
            return context->status;
    }
    flr_release(context, mark);
    return FLR_OK;
}

typedef struct {
    const flr_kernels *kernels;
    const flr_moments *moments, *total;
    flr_expansion expansion;
    flr_vector ones;   /* the products of the one, in the new scale */
    flr_vector shifts; /* what a linear expansion adds for each unit of that product */
    int *changes;
    flr_vector scratch;
} sides_job;

enum { SIDES_A_TASK = 256 };

/* A target's new centre adds a multiple of the one to it. */
static void add_side(const sides_job *job, ptrdiff_t t, flr_vector side) {
    const flr_basis *from = &job->moments->basis, *to = &job->total->basis;
    const flr_model *model = &job->moments->model;
    ptrdiff_t one = model->terms;
    int own = exponent_change(model, from, to, one + t) + job->changes[one];
    dd shift = model->intercept ? shift_between(from, to, model->features + t) : dd_from(0);
    for (ptrdiff_t c = 0; c <= one + 1; c++)
        dd_set(side, c,
               dd_ldexp(flr_side(job->moments, t, c), own + (c <= one ? job->changes[c] : own)));
    dd sum = dd_get(side, one);
    job->kernels->add_multiple(shift, job->ones, side, one + 1);
    dd_add_to(side, one + 1, dd_mul(shift, dd_add(sum, dd_get(side, one))));
    if (flr_is_polynomial(model))
        flr_expand_values(&job->expansion, side);
    else
        job->kernels->add_multiple(dd_get(side, one), job->shifts, side, one);
    job->kernels->add_multiple(dd_from(1), side, dd_tail(job->total->sides, t * (one + 2)),
                               one + 2);
}

static void add_some_sides(void *argument, ptrdiff_t task, int worker) {
    const sides_job *job = argument;
    const flr_model *model = &job->moments->model;
    for (ptrdiff_t t = task * SIDES_A_TASK; t < flr_min((task + 1) * SIDES_A_TASK, model->targets);
         t++)
        add_side(job, t, dd_tail(job->scratch, worker * (model->terms + FLR_GAP)));
}

/* As add_gram, for targets apart. */
static flr_status add_sides(flr_context *context, const flr_moments *moments, flr_moments *total) {
    const flr_basis *from = &moments->basis, *to = &total->basis;
    flr_model model = moments->model;
    model.targets = 0;
    ptrdiff_t one = model.terms, tasks = flr_ceil_div(moments->model.targets, SIDES_A_TASK);
    int root = flr_exponent(to->root_scale) - flr_exponent(from->root_scale);
    int workers =
        flr_workers(context, tasks, (double)moments->model.targets * (double)(10 * one + 100));
    sides_job job = {context->kernels,
                     moments,
                     total,
                     expand_between(context, &model, from, to),
                     flr_take_vector(context, one + 1, true),
                     flr_zero_vector(context, one + 1, true),
                     FLR_TAKE(context, int, one + 1),
                     flr_take_vector(context, workers * (one + FLR_GAP), true)};
    FLR_TRY(context->status);
    for (ptrdiff_t c = 0; c <= one; c++) {
        job.changes[c] = exponent_change(&model, from, to, c) + root;
        dd_set(job.ones, c, dd_ldexp(flr_term_cell(moments, one, c), job.changes[c] + root));
    }
    job.shifts.hi[one] = 1;
    flr_expand_values(&job.expansion, job.shifts);
    return flr_parallel_for(context, tasks, workers, add_some_sides, &job);
}

static flr_status add_moments(flr_context *context, const flr_moments *moments,
                              flr_moments *total) {
    if (!total->sides.hi)
        return add_gram(context, moments, total);
    flr_moments terms;
    FLR_TRY(flr_moments_of_targets(context, moments, (flr_choice){0}, &terms));
    FLR_TRY(add_gram(context, &terms, total));
    return add_sides(context, moments, total);
}

/* The sum of a variable's squares. */
static double square_of(const flr_moments *moments, ptrdiff_t v) {
    const flr_model *model = &moments->model;
    return v < model->features ? dd_cell(&moments->gram, v, v).hi
                               : flr_side(moments, v - model->features, model->terms + 1).hi;
}

/* Centre each variable between the two centres, by weight, and scale it to hold both sides. */
static void choose_basis(const flr_moments *pair[2], flr_basis *basis) {
    const flr_model *model = &pair[0]->model;
    basis->root_scale = fmin(pair[0]->basis.root_scale, pair[1]->basis.root_scale);
    double weights[2];
    for (int s = 0; s < 2; s++) {
        double ratio = basis->root_scale / pair[s]->basis.root_scale;
        weights[s] = flr_term_cell(pair[s], model->terms, model->terms).hi * ratio * ratio;
    }
    int light = weights[1] <= weights[0], heavy = !light;
    for (ptrdiff_t v = 0; v < model->features + model->targets; v++) {
        double shifts[2], scale = INFINITY;
        for (int s = 0; s < 2; s++) {
            shifts[s] = pair[s]->basis.centre[v] / pair[s]->basis.scale[v];
            if (square_of(pair[s], v) > 0)
                scale = fmin(scale, pair[s]->basis.scale[v]);
        }
        double half_gap = shifts[light] / 2 - shifts[heavy] / 2;
        if (half_gap != 0)
            scale = fmin(scale, flr_unit_scale(fabs(half_gap)) / 2);
        basis->scale[v] = isinf(scale) ? pair[heavy]->basis.scale[v] : scale;
        basis->centre[v] = shifts[heavy] * basis->scale[v] + half_gap * basis->scale[v] * 2 *
                                                                 weights[light] /
                                                                 (weights[0] + weights[1]);
        basis->epsilon[v] = fmax(pair[0]->basis.epsilon[v], pair[1]->basis.epsilon[v]);
    }
}

flr_status flr_merge(flr_context *context, const flr_moments *first, const flr_moments *second,
                     flr_moments *merged) {
    const flr_model *model = &first->model;
    bool apart = first->sides.hi || second->sides.hi;
    merged->model = *model;
    merged->sides = apart ? flr_zero_vector(context, model->targets * (model->terms + 2), true)
                          : (flr_vector){0};
    merged->rows = first->rows + second->rows;
    merged->dropped = first->dropped + second->dropped;
    merged->gram =
        flr_zero_gram(context, apart ? model->terms + 1 : flr_width(model), FLR_DOUBLE_DOUBLE);
    merged->gram.noise =
        hypot(fmax(first->gram.noise, second->gram.noise), FLR_DOUBLE_DOUBLE_NOISE / 4);
    FLR_TRY(flr_plain_basis(context, model, &merged->basis));
    choose_basis((const flr_moments *[]){first, second}, &merged->basis);
    FLR_TRY(add_moments(context, first, merged));
    return add_moments(context, second, merged);
}

/* `basis` and `relations` are a solution's, for these targets. */
static flr_status score(flr_context *context, const flr_moments *moments, const flr_basis *basis,
                        const double *relations, double *errors) {
    const flr_model *model = &moments->model;
    ptrdiff_t width = flr_width(model);
    flr_expansion expansion = expand_between(context, model, &moments->basis, basis);
    flr_vector vector = flr_take_vector(context, width, true);
    flr_vector product = flr_take_vector(context, width, true);
    FLR_TRY(context->status);
    for (ptrdiff_t t = 0; t < model->targets; t++) {
        flr_widen_relation(model, relations + t * (model->terms + 1), t, vector);
        flr_expand_coefficients(&expansion, vector);
        for (ptrdiff_t c = 0; c < width; c++)
            dd_set(vector, c,
                   dd_ldexp(dd_get(vector, c), exponent_change(model, &moments->basis, basis, c)));
        flr_gram_multiply(context->kernels, &moments->gram, vector, product);
        double error = context->kernels->dot(vector, product, width).hi /
                       dd_cell(&moments->gram, width - 1, width - 1).hi;
        errors[t] =
            flr_ldexp(sqrt(fmax(error, 0)), -flr_column_exponent(model, basis, model->terms + t));
    }
    return FLR_OK;
}

flr_status flr_score_moments(flr_context *context, const flr_moments *moments,
                             const flr_solution *solution, double *errors) {
    const flr_model *model = &moments->model;
    flr_mark mark = flr_set_mark(context);
    for (ptrdiff_t first = 0; first < model->targets && !flr_stopped(context, 0);
         first += FLR_ROW_GROUP) {
        flr_moments part = *moments;
        flr_basis basis;
        if (moments->sides.hi || model->targets > FLR_ROW_GROUP)
            FLR_TRY(flr_moments_of_targets(
                context, moments,
                (flr_choice){NULL, first, flr_min(FLR_ROW_GROUP, model->targets - first)}, &part));
        FLR_TRY(flr_basis_of_targets(context, &part.model, &solution->basis, first, &basis));
        FLR_TRY(score(context, &part, &basis, solution->relations + first * (model->terms + 1),
                      errors + first));
        flr_release(context, mark);
    }
    return context->status;
}
