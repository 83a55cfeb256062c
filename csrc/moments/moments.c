/* Taking moments in a basis that keeps them sound, and reading them. */
#include "moments.h"

typedef enum { SOUND, HAS_ZERO_COLUMNS, UNSOUND } soundness;

/* Whether a guessed basis kept the sums finite, in range and nearly centred. */
static soundness soundness_of(const flr_moments *moments) {
    const flr_gram *gram = &moments->gram;
    ptrdiff_t one = gram->size - 1;
    double weight = dd_cell(gram, one, one).hi;
    soundness result = 0x1p-200 < weight && weight < 0x1p200 ? SOUND : UNSOUND;
    for (ptrdiff_t c = 0; c < one && result != UNSOUND; c++) {
        double square = dd_cell(gram, c, c).hi, sum = dd_cell(gram, one, c).hi;
        bool centred = !moments->model.intercept || sum * sum <= 0.9 * square * weight;
        if (square == 0) /* about zero, that may be an underflow */
            result = moments->basis.centre[c] == 0 ? HAS_ZERO_COLUMNS : result;
        else if (!(0x1p-300 < square && square < 0x1p300 && centred))
            result = UNSOUND;
    }
    return result;
}

bool flr_suits_basis(const flr_moments *moments) {
    return soundness_of(moments) == SOUND;
}

/* Whether a full survey agrees that the columns with no sums hold only zeros. */
static bool confirms_zeros(const flr_moments *moments, const flr_basis *surveyed) {
    for (ptrdiff_t c = 0; c < moments->gram.size - 1; c++)
        if (dd_cell(&moments->gram, c, c).hi == 0 && moments->basis.centre[c] == 0 &&
            (surveyed->centre[c] != 0 || surveyed->scale[c] != 1))
            return false;
    return true;
}

void flr_balance(flr_moments *moments) {
    const flr_gram *gram = &moments->gram;
    ptrdiff_t one = gram->size - 1;
    double weight = dd_cell(gram, one, one).hi;
    for (ptrdiff_t c = 0; c < one; c++) {
        double square = dd_cell(gram, c, c).hi;
        if (square == 0 ||
            (square < FLR_MOST_IMBALANCE * weight && weight < FLR_MOST_IMBALANCE * square))
            continue;
        double factor = flr_unit_scale(sqrt(square / weight));
        if (!isnormal(moments->basis.scale[c] * factor * 0x1p-3) ||
            !isnormal(moments->basis.scale[c] * factor * 0x1p3))
            continue;
        moments->basis.scale[c] *= factor;
        moments->basis.centre[c] *= factor;
        for (ptrdiff_t j = 0; j <= one; j++)
            dd_set_cell(gram, c, j,
                        dd_scale(dd_cell(gram, c, j), j == c ? factor * factor : factor));
    }
}

/* One pass as a rule, in a basis guessed from a few rows. A bad guess costs two more. */
flr_status flr_take_moments(flr_context *context, const flr_design *design, flr_precision precision,
                            flr_moments *moments) {
    if (flr_is_polynomial(&design->model) || flr_walked_kinds(design)) {
        FLR_TRY(flr_survey(context, design, &moments->basis));
        return flr_sum_moments(context, design, precision, moments);
    }
    FLR_TRY(flr_guess_basis(context, design, FLR_GUESSED_ROWS, &moments->basis));
    FLR_TRY(flr_sum_moments(context, design, precision, moments));
    soundness result = soundness_of(moments);
    if (result != SOUND) {
        flr_basis surveyed;
        FLR_TRY(flr_survey(context, design, &surveyed));
        if (result == UNSOUND || !confirms_zeros(moments, &surveyed)) {
            moments->basis = surveyed;
            return flr_sum_moments(context, design, precision, moments);
        }
    }
    flr_balance(moments);
    return FLR_OK;
}

/* Data that lies about zero is left uncentred, because it then packs exactly, which halves the
 * arithmetic in double-double. */
flr_status flr_retake_moments(flr_context *context, const flr_design *design,
                              flr_precision precision, flr_moments *moments) {
    const flr_gram *gram = &moments->gram;
    ptrdiff_t one = gram->size - 1;
    double weight = dd_cell(gram, one, one).hi;
    bool about_zero = !flr_is_polynomial(&design->model);
    for (ptrdiff_t c = 0; about_zero && c < one; c++) {
        double mean = dd_cell(gram, one, c).hi / weight, offset = mean + moments->basis.centre[c];
        about_zero = offset * offset <= 3 * (dd_cell(gram, c, c).hi / weight - mean * mean);
    }
    if (about_zero)
        moments->basis.centre = FLR_ZEROS(context, double, one);
    FLR_TRY(context->status);
    return flr_sum_moments(context, design, precision, moments);
}

double flr_square_with_offset(const flr_gram *gram, ptrdiff_t column, double offset) {
    ptrdiff_t one = gram->size - 1;
    double sum = dd_cell(gram, one, column).hi, weight = dd_cell(gram, one, one).hi;
    return fmax(0, dd_cell(gram, column, column).hi + offset * (2 * sum + offset * weight));
}

static double centred_square(dd square, dd sum, dd weight) {
    return fmax(0, dd_sub(square, dd_mul(sum, dd_div(sum, weight))).hi);
}

double flr_centred_square(const flr_gram *gram, ptrdiff_t column) {
    ptrdiff_t one = gram->size - 1;
    return centred_square(dd_cell(gram, column, column), dd_cell(gram, one, column),
                          dd_cell(gram, one, one));
}

double flr_target_deviations(const flr_moments *moments, double *deviations) {
    const flr_model *model = &moments->model;
    ptrdiff_t one = model->terms;
    dd weight = flr_term_cell(moments, one, one);
    for (ptrdiff_t t = 0; t < model->targets; t++)
        deviations[t] =
            sqrt(centred_square(flr_side(moments, t, one + 1), flr_side(moments, t, one), weight) /
                 weight.hi) /
            moments->basis.scale[model->features + t];
    return sqrt(weight.hi) / moments->basis.root_scale;
}
