/* Moments of many targets. No fit needs the products of the targets with each other, so each has
 * only a row of its own, and they meet the terms in a gram a turn at a time. */
#include "moments.h"

dd flr_side(const flr_moments *moments, ptrdiff_t target, ptrdiff_t column) {
    ptrdiff_t terms = moments->model.terms, own = terms + target;
    if (moments->sides.hi)
        return dd_get(moments->sides, target * (terms + 2) + column);
    return dd_cell(&moments->gram, own,
                   column < terms    ? column
                   : column == terms ? moments->gram.size - 1
                                     : own);
}

static flr_status start_part(flr_context *context, const flr_moments *whole, ptrdiff_t first,
                             ptrdiff_t count, flr_moments *part) {
    *part = (flr_moments){whole->model, .rows = whole->rows, .dropped = whole->dropped};
    part->model.targets = count;
    return flr_basis_of_targets(context, &part->model, &whole->basis, first, &part->basis);
}

flr_status flr_moments_of_targets(flr_context *context, const flr_moments *whole, ptrdiff_t first,
                                  ptrdiff_t count, flr_moments *part) {
    ptrdiff_t terms = whole->model.terms, one = terms + count;
    FLR_TRY(start_part(context, whole, first, count, part));
    flr_gram *gram = &part->gram;
    *gram = flr_zero_gram(context, one + 1, FLR_DOUBLE_DOUBLE);
    gram->noise = whole->gram.noise;
    FLR_TRY(context->status);
    for (ptrdiff_t i = 0; i <= terms; i++)
        for (ptrdiff_t j = 0; j <= i; j++)
            dd_set_cell(gram, i < terms ? i : one, j < terms ? j : one, flr_term_cell(whole, i, j));
    for (ptrdiff_t t = 0; t < count; t++) {
        for (ptrdiff_t c = 0; c < terms; c++)
            dd_set_cell(gram, terms + t, c, flr_side(whole, first + t, c));
        dd_set_cell(gram, one, terms + t, flr_side(whole, first + t, terms));
        dd_set_cell(gram, terms + t, terms + t, flr_side(whole, first + t, terms + 1));
    }
    return FLR_OK;
}

typedef struct {
    const flr_design *design;
    flr_moments *whole;
} sides_job;

static flr_status sum_turn(flr_context *context, void *argument, ptrdiff_t turn) {
    const sides_job *job = argument;
    flr_moments *whole = job->whole, part;
    ptrdiff_t terms = whole->model.terms, size = flr_targets_a_gram(&whole->model);
    ptrdiff_t first = turn * size, count = flr_min(size, whole->model.targets - first);
    flr_design design = flr_target_range(job->design, first, count);
    flr_mark mark = flr_set_mark(context);
    FLR_TRY(start_part(context, whole, first, count, &part));
    FLR_TRY(flr_sum_moments(context, &design, FLR_DOUBLE_DOUBLE, &part));
    for (ptrdiff_t t = 0; t < count; t++)
        for (ptrdiff_t c = 0; c < terms + 2; c++)
            dd_set(whole->sides, (first + t) * (terms + 2) + c, flr_side(&part, t, c));
    flr_release(context, mark);
    return FLR_OK;
}

flr_status flr_sum_sides(flr_context *context, const flr_design *design, flr_moments *moments) {
    const flr_model *model = &design->model;
    ptrdiff_t size = flr_targets_a_gram(model), turns = flr_ceil_div(model->targets, size);
    flr_design terms = flr_terms_alone(design);
    *moments = (flr_moments){0};
    FLR_TRY(flr_survey(context, design, &moments->basis));
    FLR_TRY(flr_sum_moments(context, &terms, FLR_DOUBLE_DOUBLE, moments));
    moments->model = *model;
    moments->sides = flr_take_vector(context, model->targets * (model->terms + 2), true);
    FLR_TRY(context->status);
    double cycles = (double)design->rows * pow((double)(model->terms + size), 2) / 4;
    return flr_take_turns(context, turns, cycles, sum_turn, &(sides_job){design, moments});
}
