/* Moments of many targets. No fit needs the products of the targets with each other, so each has
 * only a row of its own, and a few of them make a gram with the terms when one is needed. */
#include "moments.h"
#include "passes/targets.h"

flr_status flr_moments_of_targets(flr_context *context, const flr_moments *whole, flr_choice choice,
                                  flr_moments *part) {
    ptrdiff_t features = whole->model.features, terms = whole->model.terms, count = choice.count,
              one = terms + count;
    *part = (flr_moments){whole->model, .rows = whole->rows, .dropped = whole->dropped};
    part->model.targets = count;
    FLR_TRY(flr_plain_basis(context, &part->model, &part->basis));
    flr_copy_features(&part->basis, &whole->basis, &whole->model);
    flr_gram *gram = &part->gram;
    *gram = flr_zero_gram(context, one + 1, FLR_DOUBLE_DOUBLE);
    gram->noise = whole->gram.noise;
    FLR_TRY(context->status);
    for (ptrdiff_t i = 0; i <= terms; i++)
        for (ptrdiff_t j = 0; j <= i; j++)
            dd_set_cell(gram, i < terms ? i : one, j < terms ? j : one, flr_term_cell(whole, i, j));
    for (ptrdiff_t t = 0; t < count; t++) {
        ptrdiff_t target = flr_chosen(choice, t);
        flr_copy_variable(&part->basis, features + t, &whole->basis, features + target);
        for (ptrdiff_t c = 0; c < terms; c++)
            dd_set_cell(gram, terms + t, c, flr_side(whole, target, c));
        dd_set_cell(gram, one, terms + t, flr_side(whole, target, terms));
        dd_set_cell(gram, terms + t, terms + t, flr_side(whole, target, terms + 1));
    }
    return FLR_OK;
}

static flr_status sum_turn(flr_context *context, const flr_design *design, ptrdiff_t first,
                           ptrdiff_t count, flr_moments *moments) {
    const flr_kernels *kernels = context->kernels;
    const flr_basis *basis = &moments->basis;
    flr_design terms = flr_terms_alone(design), turn = flr_target_range(design, first, count);
    ptrdiff_t v = design->model.features + first;
    flr_target_sums sums = {
        flr_targets_alone(&turn),
        .basis = {basis->scale + v, basis->centre + v, basis->epsilon + v, basis->root_scale}};
    flr_mark mark = flr_set_mark(context);
    FLR_TRY(flr_cross_targets_exactly(context, &terms, basis, &sums));
    ptrdiff_t cells = sums.rows * sums.step;
    for (ptrdiff_t part = 1; part < sums.parts; part++)
        kernels->add_multiple(dd_from(1), dd_tail(sums.cells, part * cells), sums.cells, cells);
    kernels->transpose(
        flr_view_vectors(kernels, sums.cells, sums.step),
        flr_view_vectors(kernels, dd_tail(moments->sides, first * sums.rows), sums.rows), sums.rows,
        count, NULL);
    flr_release(context, mark);
    return FLR_OK;
}

flr_status flr_sum_sides(flr_context *context, const flr_design *given, flr_moments *moments) {
    const flr_model *model = &given->model;
    ptrdiff_t size = flr_max(FLR_WIDEST_STRIP, FLR_TURN_BYTES / 16 / (model->terms + 2)),
              dropped = 0;
    *moments = (flr_moments){0};
    flr_design design;
    FLR_TRY(flr_survey(context, given, &moments->basis));
    FLR_TRY(flr_with_roots(context, given, &design, &dropped));
    flr_design terms = flr_terms_alone(&design);
    FLR_TRY(flr_sum_moments(context, &terms, FLR_DOUBLE_DOUBLE, moments));
    moments->model = *model;
    moments->dropped = dropped;
    moments->sides = flr_take_vector(context, model->targets * (model->terms + 2), true);
    FLR_TRY(context->status);
    for (ptrdiff_t first = 0; first < model->targets; first += size)
        FLR_TRY(sum_turn(context, &design, first, flr_min(size, model->targets - first), moments));
    return FLR_OK;
}

void flr_read_sides(const flr_kernels *kernels, const flr_moments *moments, flr_choice choice,
                    const flr_banded *whitening, const flr_matrix *sums, double *centres) {
    ptrdiff_t width = moments->model.terms + 1, last = sums->rows - 1;
    for (ptrdiff_t t = 0; t < choice.count; t++) {
        ptrdiff_t target = flr_chosen(choice, t), v = moments->model.features + target;
        flr_vector side = dd_tail(moments->sides, target * (width + 1));
        double unit = 1 / moments->basis.scale[v];
        for (ptrdiff_t i = 0; i < last; i++)
            flr_row(sums, i)[t] =
                unit *
                (whitening
                     ? kernels->dot((flr_vector){flr_row(&whitening->matrix, i), NULL}, side, width)
                           .hi
                     : side.hi[i]);
        /* A square that underflows must not pass for that of zeros. */
        flr_row(sums, last)[t] =
            side.hi[width] == 0 ? 0 : fmax(side.hi[width] * unit * unit, DBL_MIN);
        centres[t] = moments->basis.centre[v] * unit;
    }
}

flr_status flr_whiten_gram(flr_context *context, const flr_moments *moments,
                           const flr_banded *whitening, const flr_gram *whitened) {
    flr_vector image = flr_take_vector(context, moments->gram.size, true);
    double *no_lows = FLR_ZEROS(context, double, moments->gram.size);
    FLR_TRY(context->status);
    for (ptrdiff_t i = 0; i < whitened->size && !flr_stopped(context, 0); i++) {
        flr_vector row = dd_tail(whitened->cells, i * whitened->step);
        flr_gram_multiply(context->kernels, &moments->gram,
                          (flr_vector){flr_row(&whitening->matrix, i), no_lows}, image);
        for (ptrdiff_t j = 0; j <= i; j++)
            row.hi[j] = context->kernels
                            ->dot((flr_vector){flr_row(&whitening->matrix, j), NULL}, image,
                                  moments->gram.size)
                            .hi;
    }
    return context->status;
}
