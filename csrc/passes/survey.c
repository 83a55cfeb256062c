/* Choosing a basis from the data, and finding the cell at fault when sums come out non-finite. */
#include "passes.h"

enum { SCAN_ROWS = 1 << 16 };

static ptrdiff_t scan_rows(const flr_design *design) {
    return flr_min(design->rows, design->sparse_kinds ? SCAN_ROWS : FLR_MOST_ROWS);
}

/* From the heaviest row that is present. */
static flr_status scale_weights(flr_context *context, const flr_design *design, flr_basis *basis) {
    ptrdiff_t block_rows = scan_rows(design), dropped = 0;
    double *roots = FLR_TAKE(context, double, block_rows), largest = 0;
    FLR_TRY(context->status);
    for (ptrdiff_t row = 0, blocks = 1; row < design->rows; row += block_rows, blocks++) {
        ptrdiff_t count = flr_min(block_rows, design->rows - row);
        context->kernels->roots(design, 1, row, count, (flr_vector){roots, NULL}, &dropped);
        for (ptrdiff_t i = 0; i < count; i++)
            largest = roots[i] > largest && roots[i] < INFINITY ? roots[i] : largest;
        if (blocks % 16 == 0 && flr_stopped(context, 0))
            return context->status;
    }
    basis->root_scale = largest > 0 ? flr_unit_scale(largest) / 2 : 1;
    return FLR_OK;
}

static void place_variable(const flr_design *design, const flr_summary *summary, ptrdiff_t v,
                           flr_basis *basis) {
    double low = summary->low[v], high = summary->high[v], mean = summary->mean[v];
    if (!(low <= high && isfinite(low) && isfinite(high) && isfinite(mean)))
        return;
    const flr_model *model = &design->model;
    bool feature = v < model->features;
    /* A walked feature is in no product, and can be centred only if it has no implicit zeros. */
    bool walked =
        feature && flr_walked_kinds(design) && flr_is_walked(design, flr_block_at(design, v, 0));
    bool centred = walked ? model->intercept && (low > 0 || high < 0)
                          : model->intercept || (feature && flr_is_polynomial(model));
    double shift = !centred ? 0 : mean < low ? low : mean > high ? high : mean;
    double above = high / 2 - shift / 2, below = shift / 2 - low / 2;
    double reach = above > below ? above : below;
    basis->scale[v] = reach > 0 ? flr_unit_scale(reach) / 2 : flr_unit_scale(fabs(shift));
    basis->centre[v] = shift * basis->scale[v];
    /* A centre of few bits keeps the sums of counts and indicators exact. */
    if (reach > 0 && !flr_has_weights(design))
        basis->centre[v] = flr_round_to_fraction_bits(basis->centre[v], 16);
}

void flr_note_roundings(const flr_design *design, flr_basis *basis) {
    const flr_block *block = NULL;
    for (ptrdiff_t v = 0; v < design->model.features + design->model.targets; v++) {
        ptrdiff_t stored = flr_stored_variable(design, v);
        if (!block || stored < block->first_variable || stored >= flr_variables_of(block).end)
            block = flr_block_at(design, stored, 0);
        basis->epsilon[v] = flr_epsilon(design->exact ? FLR_FLOAT64 : block->values.type);
    }
}

static flr_status survey(flr_context *context, const flr_design *design, flr_basis *basis,
                         flr_summary *plain, bool *suspect) {
    flr_design linear = *design;
    linear.model.terms = design->model.features;
    linear.model.factors = NULL;
    FLR_TRY(flr_plain_basis(context, &design->model, basis));
    flr_mark mark = flr_set_mark(context);
    if (flr_has_weights(design))
        FLR_TRY(scale_weights(context, design, basis));
    flr_summary summary;
    FLR_TRY(flr_summarize(context, &linear, basis, &summary));
    *suspect = !summary.rows || !isfinite(summary.weight);
    for (ptrdiff_t v = 0; v < design->model.features + design->model.targets; v++) {
        *suspect |= !isfinite(summary.mean[v]);
        place_variable(design, &summary, v, basis);
    }
    flr_note_roundings(design, basis);
    if (plain)
        *plain = summary;
    else
        flr_release(context, mark);
    return FLR_OK;
}

flr_status flr_survey(flr_context *context, const flr_design *design, flr_basis *basis) {
    bool suspect;
    FLR_TRY(survey(context, design, basis, NULL, &suspect));
    return suspect ? flr_find_fault(context, design) : FLR_OK;
}

/* Walked features that a basis only scales, and mildly, need no second walk. */
flr_status flr_survey_and_summarize(flr_context *context, const flr_design *design,
                                    flr_basis *basis, flr_summary *summary) {
    bool suspect;
    flr_split split;
    flr_summary packed;
    FLR_TRY(survey(context, design, basis, summary, &suspect));
    FLR_TRY(suspect ? flr_find_fault(context, design) : FLR_OK);
    FLR_TRY(flr_split_design(context, design, basis, &split));
    bool follows = flr_largest_walked_centre(context->kernels, &split, basis) == 0;
    for (ptrdiff_t c = 0; c < design->model.features; c++) {
        double scale = basis->scale[c];
        follows &= 0x1p-200 < scale && scale < 0x1p200;
        summary->low[c] *= scale;
        summary->high[c] *= scale;
        summary->mean[c] *= scale;
        summary->mean_square[c] *= scale * scale;
    }
    if (!follows)
        return flr_summarize(context, design, basis, summary);
    FLR_TRY(flr_summarize(context, &split.packed, &split.basis, &packed));
    for (ptrdiff_t c = 0; c < split.width; c++) {
        summary->low[split.columns[c]] = packed.low[c];
        summary->high[split.columns[c]] = packed.high[c];
        summary->mean[split.columns[c]] = packed.mean[c];
        summary->mean_square[split.columns[c]] = packed.mean_square[c];
    }
    return FLR_OK;
}

flr_status flr_survey_targets(flr_context *context, const flr_design *design,
                              const flr_basis *features, flr_basis *basis) {
    flr_design targets = flr_targets_alone(design);
    flr_basis own;
    FLR_TRY(flr_plain_basis(context, &design->model, basis));
    FLR_TRY(flr_survey(context, &targets, &own));
    flr_copy_features(basis, features, &design->model);
    for (ptrdiff_t t = 0; t < design->model.targets; t++)
        flr_copy_variable(basis, design->model.features + t, &own, t);
    return FLR_OK;
}

/* From the middle rows, because they are typical of sorted data too. With nothing to centre, little
 * data is best tried as it is. */
flr_status flr_guess_basis(flr_context *context, const flr_design *design, ptrdiff_t rows,
                           flr_basis *basis) {
    if (!design->model.intercept && design->rows * design->variables <= FLR_UNSCALED_CELLS) {
        FLR_TRY(flr_plain_basis(context, &design->model, basis));
        flr_note_roundings(design, basis);
        return FLR_OK;
    }
    ptrdiff_t count = flr_min(design->rows, rows);
    flr_design sample = flr_row_range(design, (design->rows - count) / 2, count);
    bool suspect;
    return survey(context, &sample, basis, NULL, &suspect);
}

/* Equal rows have equal products with a random vector, and unequal ones all but never. */
flr_status flr_find_pile_up(flr_context *context, const flr_design *design, const flr_basis *basis,
                            double *pile_up) {
    enum { SAMPLES = 3, ROWS = 64, LONG_RUN = 32, PLACES = 1 << 10 };
    flr_design terms = flr_terms_alone(design);
    ptrdiff_t width = flr_width(&terms.model), count = flr_min(ROWS, terms.rows);
    ptrdiff_t samples = terms.rows < ROWS / 2 ? 0 : terms.rows < 16 * ROWS ? 1 : SAMPLES;
    double *vector = FLR_TAKE(context, double, width), products[ROWS], repeats = 1;
    FLR_TRY(context->status);
    for (ptrdiff_t c = 0; samples && c < width; c++)
        vector[c] = flr_random((uint64_t)c);
    for (ptrdiff_t s = 0; s < samples; s++) {
        flr_design sample =
            flr_row_range(&terms, (terms.rows - count) * (2 * s + 1) / (2 * samples), count);
        FLR_TRY(flr_sweep_rows(context, &sample, basis,
                               &(flr_sweep){1, FLR_DOUBLE, vector, .products.hi = products}));
        uint64_t seen[PLACES / 64] = {0};
        ptrdiff_t distinct = 0, present = 0;
        for (ptrdiff_t r = 0; r < count; r++) {
            uint64_t place =
                         flr_bits(products[r]) * 0x9e3779b97f4a7c15u / (UINT64_MAX / PLACES + 1),
                     bit = (uint64_t)1 << place % 64;
            distinct += !(seen[place / 64] & bit);
            present += products[r] != 0;
            seen[place / 64] |= bit;
        }
        repeats = fmax(repeats, (double)present / (double)distinct);
    }
    *pile_up = repeats > 2 ? FLR_MOST_PILE_UP * sqrt(fmin(repeats / LONG_RUN, 1)) : 1;
    return FLR_OK;
}

/* What is wrong with a row, given its weight and the probe of its variables. */
static flr_status fault_of_row(const flr_design *design, double weight, double flag) {
    if (weight == 0)
        return FLR_OK;
    if (isinf(flag) || isinf(weight))
        return FLR_INFINITE;
    if (weight < 0)
        return FLR_NEGATIVE_WEIGHT;
    return isnan(flag + weight) && !design->drop_missing ? FLR_MISSING : FLR_OK;
}

/* The first variable that shows the fault, or else the weights. */
static ptrdiff_t variable_at_fault(const flr_context *context, const flr_design *design,
                                   ptrdiff_t row, flr_status fault) {
    ptrdiff_t v = 0;
    for (double scratch; v < design->variables; v++) {
        double value = *context->kernels->fetch(design, v, row, 1, &scratch);
        if (fault == FLR_INFINITE ? isinf(value) : fault == FLR_MISSING && isnan(value))
            break;
    }
    return v;
}

flr_status flr_find_fault(flr_context *context, const flr_design *design) {
    ptrdiff_t block_rows = scan_rows(design);
    double *flags = FLR_TAKE(context, double, 2 * block_rows);
    FLR_TRY(context->status);
    flr_status first = FLR_OK;
    bool any_present = false;
    for (ptrdiff_t row = 0; row < design->rows; row += block_rows) {
        if (flr_stopped(context, 0))
            return context->status;
        ptrdiff_t count = flr_min(block_rows, design->rows - row);
        context->kernels->probe(design, row, count, flags);
        if (!design->weighted && flr_dot(context->kernels, flags, flags, count) == 0) {
            any_present = true;
            continue;
        }
        const double *weights =
            design->weighted
                ? context->kernels->fetch(design, design->variables, row, count, flags + block_rows)
                : NULL;
        for (ptrdiff_t i = 0; i < count; i++) {
            double weight = weights ? weights[i] : 1;
            flr_status fault = fault_of_row(design, weight, flags[i]);
            any_present |= weight > 0 && flags[i] == 0;
            if (fault && !first) {
                first = fault;
                ptrdiff_t at = design->first_row + row + i;
                context->fault = (flr_fault){design->order ? (ptrdiff_t)design->order[at] : at,
                                             variable_at_fault(context, design, row + i, fault), 0};
            }
            if (fault && fault == first)
                context->fault.count++;
        }
    }
    return first ? first : any_present ? FLR_OK : FLR_NO_ROWS;
}
