/* Moments and relations that meet in a common basis. */
#include "moments.h"

/* The expansion of the columns about `to`'s centres in those about `from`'s, both in `to`'s scale.
 */
static flr_expansion expand_between(flr_context *context, const flr_model *model,
                                    const flr_basis *from, const flr_basis *to) {
    ptrdiff_t variables = model->features + model->targets;
    dd *deltas = FLR_TAKE(context, dd, variables);
    for (ptrdiff_t v = 0; deltas && v < variables; v++) {
        int change = flr_exponent(to->scale[v]) - flr_exponent(from->scale[v]);
        deltas[v] = dd_sum(flr_ldexp(from->centre[v], change), -to->centre[v]);
    }
    return flr_expand(context, model, deltas);
}

static int exponent_change(const flr_model *model, const flr_basis *from, const flr_basis *to,
                           ptrdiff_t column) {
    if (column == flr_width(model) - 1)
        return 0;
    return flr_column_exponent(model, to, column) - flr_column_exponent(model, from, column);
}

/* Add `moments` to `total`, which has a basis of its own. */
static flr_status add_moments(flr_context *context, const flr_moments *moments,
                              flr_moments *total) {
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

static double diagonal(const flr_moments *moments, ptrdiff_t column) {
    return dd_cell(&moments->gram, column, column).hi;
}

/* Centre each variable between the two centres, by weight, and scale it to hold both sides. */
static void choose_basis(const flr_moments *sides[2], flr_basis *basis) {
    const flr_model *model = &sides[0]->model;
    basis->root_scale = fmin(sides[0]->basis.root_scale, sides[1]->basis.root_scale);
    double weights[2];
    for (int s = 0; s < 2; s++) {
        double ratio = basis->root_scale / sides[s]->basis.root_scale;
        weights[s] = diagonal(sides[s], flr_width(model) - 1) * ratio * ratio;
    }
    int light = weights[1] <= weights[0], heavy = !light;
    for (ptrdiff_t v = 0; v < model->features + model->targets; v++) {
        ptrdiff_t column = v < model->features ? v : v - model->features + model->terms;
        double shifts[2], scale = INFINITY;
        for (int s = 0; s < 2; s++) {
            shifts[s] = sides[s]->basis.centre[v] / sides[s]->basis.scale[v];
            if (diagonal(sides[s], column) > 0)
                scale = fmin(scale, sides[s]->basis.scale[v]);
        }
        double half_gap = shifts[light] / 2 - shifts[heavy] / 2;
        if (half_gap != 0)
            scale = fmin(scale, flr_unit_scale(fabs(half_gap)) / 2);
        basis->scale[v] = isinf(scale) ? sides[heavy]->basis.scale[v] : scale;
        basis->centre[v] = shifts[heavy] * basis->scale[v] + half_gap * basis->scale[v] * 2 *
                                                                 weights[light] /
                                                                 (weights[0] + weights[1]);
        basis->epsilon[v] = fmax(sides[0]->basis.epsilon[v], sides[1]->basis.epsilon[v]);
    }
}

flr_status flr_merge(flr_context *context, const flr_moments *first, const flr_moments *second,
                     flr_moments *merged) {
    merged->model = first->model;
    merged->rows = first->rows + second->rows;
    merged->dropped = first->dropped + second->dropped;
    merged->gram = flr_zero_gram(context, first->gram.size, FLR_DOUBLE_DOUBLE);
    merged->gram.noise =
        hypot(fmax(first->gram.noise, second->gram.noise), FLR_DOUBLE_DOUBLE_NOISE / 4);
    FLR_TRY(flr_plain_basis(context, &first->model, &merged->basis));
    choose_basis((const flr_moments *[]){first, second}, &merged->basis);
    FLR_TRY(add_moments(context, first, merged));
    return add_moments(context, second, merged);
}

flr_status flr_score_moments(flr_context *context, const flr_moments *moments,
                             const flr_solution *solution, double *errors) {
    const flr_basis *basis = &solution->basis;
    const flr_model *model = &moments->model;
    ptrdiff_t width = flr_width(model);
    flr_expansion expansion = expand_between(context, model, &moments->basis, basis);
    flr_vector vector = flr_take_vector(context, width, true);
    flr_vector product = flr_take_vector(context, width, true);
    FLR_TRY(context->status);
    for (ptrdiff_t t = 0; t < model->targets; t++) {
        flr_widen_relation(model, solution->relations + t * (model->terms + 1), t, vector);
        flr_expand_coefficients(&expansion, vector);
        for (ptrdiff_t c = 0; c < width; c++)
            dd_set(vector, c,
                   dd_ldexp(dd_get(vector, c), exponent_change(model, &moments->basis, basis, c)));
        flr_gram_multiply(context->kernels, &moments->gram, vector, product);
        double error =
            context->kernels->dot(vector, product, width).hi / diagonal(moments, width - 1);
        errors[t] =
            flr_ldexp(sqrt(fmax(error, 0)), -flr_column_exponent(model, basis, model->terms + t));
    }
    return FLR_OK;
}
