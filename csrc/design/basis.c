#include "basis.h"

#include "runtime/runtime.h"

flr_status flr_plain_basis(flr_context *context, const flr_model *model, flr_basis *basis) {
    ptrdiff_t variables = model->features + model->targets;
    double *arrays = FLR_ZEROS(context, double, 3 * variables);
    FLR_TRY(context->status);
    *basis = (flr_basis){arrays, arrays + variables, arrays + 2 * variables, 1};
    for (ptrdiff_t v = 0; v < variables; v++)
        arrays[v] = 1;
    return FLR_OK;
}

bool flr_keeps_features(const flr_model *model, const flr_basis *basis) {
    uint64_t changes = 0;
    for (ptrdiff_t v = 0; v < model->features; v++)
        changes |= (flr_bits(basis->scale[v]) ^ flr_bits(1)) | flr_bits(basis->centre[v]) << 1;
    return !changes;
}

flr_status flr_basis_of_targets(flr_context *context, const flr_model *model,
                                const flr_basis *whole, ptrdiff_t first, flr_basis *basis) {
    FLR_TRY(flr_plain_basis(context, model, basis));
    basis->root_scale = whole->root_scale;
    for (ptrdiff_t v = 0; v < model->features + model->targets; v++)
        flr_copy_variable(basis, v, whole, v < model->features ? v : v + first);
    return FLR_OK;
}

/* The column that is the product of these factors. */
static ptrdiff_t find_column(const flr_model *model, const int32_t *wanted, ptrdiff_t count) {
    if (count == 0)
        return flr_width(model) - 1;
    ptrdiff_t low = 0, high = model->terms - 1;
    while (low < high) {
        ptrdiff_t middle = (low + high) / 2;
        int32_t buffer;
        const int32_t *factors;
        ptrdiff_t difference = flr_factors(model, middle, &buffer, &factors) - count;
        for (ptrdiff_t k = 0; k < count && !difference; k++)
            difference = factors[k] - wanted[k];
        if (difference < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The binomial theorem for the centred powers of one variable in one column. */
static void expand_column(const flr_model *model, ptrdiff_t column, ptrdiff_t variable, dd delta,
                          flr_expansion *expansion) {
    int32_t buffer, rest[FLR_MOST_DEGREE];
    const int32_t *factors;
    ptrdiff_t count = flr_factors(model, column, &buffer, &factors), power = 0, first = 0;
    for (ptrdiff_t k = count - 1; k >= !model->intercept; k--) {
        if (factors[k] == variable) {
            power++;
            first = k;
        }
    }
    dd factor = delta;
    for (ptrdiff_t k = 1; k <= power; k++) {
        if (k > 1)
            factor = dd_div(dd_mul(factor, delta), dd_from((double)k));
        if (k < power)
            factor = dd_mul(factor, dd_from((double)(power - k + 1)));
        for (ptrdiff_t i = 0; i < count - k; i++)
            rest[i] = factors[i < first ? i : i + k];
        expansion->steps[expansion->count++] =
            (struct flr_expansion_step){column, find_column(model, rest, count - k), factor};
    }
}

flr_expansion flr_expand(flr_context *context, const flr_model *model, const dd *deltas) {
    flr_expansion expansion = {
        FLR_TAKE(context, struct flr_expansion_step, model->terms * model->degree + model->targets),
        0};
    for (ptrdiff_t v = 0; !context->status && v < model->features + model->targets; v++) {
        if (deltas[v].hi == 0)
            continue;
        if (model->factors && v < model->features)
            for (ptrdiff_t column = 0; column < model->terms; column++)
                expand_column(model, column, v, deltas[v], &expansion);
        else if (model->intercept)
            expansion.steps[expansion.count++] = (struct flr_expansion_step){
                v - model->features + model->terms, flr_width(model) - 1, deltas[v]};
    }
    return expansion;
}

static flr_expansion expand_by_centres(flr_context *context, const flr_model *model,
                                       const flr_basis *basis, double sign) {
    ptrdiff_t variables = model->features + model->targets;
    dd *deltas = FLR_TAKE(context, dd, variables);
    for (ptrdiff_t v = 0; deltas && v < variables; v++)
        deltas[v] = dd_from(sign * basis->centre[v]);
    return flr_expand(context, model, deltas);
}

flr_expansion flr_expand_to_raw(flr_context *context, const flr_model *model,
                                const flr_basis *basis) {
    return expand_by_centres(context, model, basis, -1);
}

flr_expansion flr_expand_from_raw(flr_context *context, const flr_model *model,
                                  const flr_basis *basis) {
    return expand_by_centres(context, model, basis, 1);
}

void flr_expand_coefficients(const flr_expansion *expansion, flr_vector vector) {
    for (ptrdiff_t s = 0; s < expansion->count; s++) {
        const struct flr_expansion_step *step = &expansion->steps[s];
        if (!vector.lo)
            vector.hi[step->low] += step->factor.hi * vector.hi[step->high];
        else if (vector.hi[step->high] != 0)
            dd_add_to(vector, step->low, dd_mul(step->factor, dd_get(vector, step->high)));
    }
}

void flr_expand_values(const flr_expansion *expansion, flr_vector vector) {
    for (ptrdiff_t s = expansion->count; s--;) {
        const struct flr_expansion_step *step = &expansion->steps[s];
        dd_add_to(vector, step->high, dd_mul(step->factor, dd_get(vector, step->low)));
    }
}

void flr_to_units(const flr_model *model, const flr_basis *basis, const flr_expansion *to_raw,
                  flr_vector vector, int exponent, double *theta) {
    flr_expand_coefficients(to_raw, vector);
    /* Adding zero turns a negative zero positive. */
    theta[0] = flr_ldexp(vector.hi[flr_width(model) - 1], -exponent) + 0.0;
    /* The common case is a plain product, exact unless it leaves the normal range. */
    bool plain = !model->factors && -500 < exponent && exponent < 500 &&
                 flr_are_moderate(basis->scale, model->terms, 256);
    double unit = flr_power_of_two(-exponent, 500);
    for (ptrdiff_t c = 0; plain && c < model->terms; c++)
        theta[1 + c] = vector.hi[c] * (basis->scale[c] * unit) + 0.0;
    for (ptrdiff_t c = 0; !plain && c < model->terms; c++)
        theta[1 + c] =
            flr_ldexp(vector.hi[c], flr_column_exponent(model, basis, c) - exponent) + 0.0;
}

void flr_widen_relation(const flr_model *model, const double *relation, ptrdiff_t target,
                        flr_vector vector) {
    dd_clear(vector, flr_width(model));
    memcpy(vector.hi, relation, (size_t)model->terms * sizeof(double));
    vector.hi[model->terms + target] = -1;
    vector.hi[flr_width(model) - 1] = relation[model->terms];
}

double flr_typical_rounding(double epsilon, double mean, double deviation) {
    /* Over many binades, the root mean square of the spacing is this share of epsilon times that of
     * the values. Far from zero they lie in one binade or two. */
    double spacing = 0.735 * epsilon * sqrt(mean * mean + deviation * deviation);
    if (fabs(mean) > 4 * deviation)
        spacing = epsilon *
                  hypot(1 / flr_unit_scale(fabs(mean) - deviation),
                        1 / flr_unit_scale(fabs(mean) + deviation)) /
                  sqrt(2);
    return spacing / sqrt(12);
}
