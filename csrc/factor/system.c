/* The columns to factor, the rounding in them, and the rank rule. */
#include "factor.h"

typedef struct {
    double float64, narrow, typical;
} term_rounding;

/* Each feature in a term adds its own rounding, magnified by as much as centring shrank it. What
 * effects took out of it, from its `gross` norm, leaves its rounding behind too. */
static term_rounding rounding_of_term(const flr_moments *moments, ptrdiff_t term, double norm,
                                      const double *gross_norms) {
    double gross = gross_norms ? gross_norms[term] : 0;
    const flr_model *model = &moments->model;
    const flr_gram *gram = &moments->gram;
    ptrdiff_t one = gram->size - 1;
    int32_t buffer;
    const int32_t *factors;
    ptrdiff_t count = flr_factors(model, term, &buffer, &factors);
    term_rounding total = {.float64 = DBL_EPSILON * gross};
    for (ptrdiff_t k = 0; k < count; k++) {
        ptrdiff_t v = factors[k];
        double centre = moments->basis.centre[v], epsilon = moments->basis.epsilon[v];
        double offset = model->intercept ? centre : 0, gain = 1;
        if (count > 1) {
            double used = flr_square_with_offset(gram, v, model->intercept || !k ? 0 : -centre);
            used = gross_norms ? gross_norms[v] * gross_norms[v] : used;
            if (used == 0)
                return (term_rounding){.float64 = norm};
            gain = fmax(norm, gross) / sqrt(used);
        }
        double bound = gain * epsilon * sqrt(flr_square_with_offset(gram, v, offset));
        if (!flr_is_narrow(epsilon)) {
            total.float64 += bound;
            continue;
        }
        double weight = dd_cell(gram, one, one).hi;
        total.narrow += bound + epsilon * gross;
        total.typical += gross ? flr_typical_rounding(epsilon, 0, gross) : 0;
        double mean = dd_cell(gram, one, v).hi / weight;
        double deviation = sqrt(fmax(0, dd_cell(gram, v, v).hi / weight - mean * mean));
        total.typical +=
            gain * sqrt(weight) * flr_typical_rounding(epsilon, mean + offset, deviation);
    }
    return total;
}

flr_status flr_system_of_terms(flr_context *context, const flr_moments *moments,
                               const double *gross_norms, flr_system *system) {
    const flr_model *model = &moments->model;
    ptrdiff_t width = flr_width(model), size = 0;
    ptrdiff_t *columns = FLR_TAKE(context, ptrdiff_t, width);
    double *norms = FLR_ZEROS(context, double, 4 * width);
    FLR_TRY(context->status);
    double *float64 = norms + width, *narrow = float64 + width, *typical = narrow + width;
    if (model->intercept)
        columns[size++] = width - 1;
    for (ptrdiff_t c = 0; c < width; c++)
        norms[c] = sqrt(fmax(0, dd_cell(&moments->gram, c, c).hi));
    for (ptrdiff_t c = 0; c < model->terms; c++) {
        columns[size++] = c;
        term_rounding rounding = rounding_of_term(moments, c, norms[c], gross_norms);
        float64[c] = rounding.float64;
        narrow[c] = rounding.narrow;
        typical[c] = rounding.typical;
    }
    *system = (flr_system){&moments->gram,   columns, size,
                           model->intercept, norms,   .rounding = {float64, narrow, typical}};
    return FLR_OK;
}

flr_threshold flr_rank_threshold(const flr_system *system, const double *coefficients,
                                 const ptrdiff_t *columns, ptrdiff_t count) {
    /* What double-double sums cannot resolve counts too. A float64 gram never decides a rank. */
    const flr_gram *gram = system->gram;
    double resolution =
        sqrt(gram->precision == FLR_DOUBLE_DOUBLE ? gram->noise : FLR_DOUBLE_DOUBLE_NOISE);
    flr_rounding rounding = system->rounding;
    double float64 = 0, narrow = 0, variance = 0;
    for (ptrdiff_t i = 0; i < count; i++) {
        ptrdiff_t c = columns ? columns[i] : i;
        double size = fabs(coefficients[i]);
        if (size == 0)
            continue;
        float64 +=
            size * (resolution * system->norms[c] + (rounding.float64 ? rounding.float64[c] : 0));
        narrow += rounding.narrow ? size * rounding.narrow[c] : 0;
        variance +=
            rounding.typical ? (size * rounding.typical[c]) * (size * rounding.typical[c]) : 0;
    }
    double certain = float64 + (variance ? FLR_ROUNDING_DEVIATIONS * sqrt(variance) : 0);
    return (flr_threshold){float64, certain,
                           float64 + narrow > certain ? float64 + narrow : certain};
}

flr_status flr_factor_system(flr_context *context, const flr_system *system,
                             flr_precision precision, flr_triangle *triangle,
                             flr_conditioning *conditioning) {
    flr_doubts doubts = {0};
    FLR_TRY(precision == FLR_DOUBLE ? flr_cholesky(context, system, triangle)
                                    : flr_pivoted_cholesky(context, system, triangle, &doubts));
    FLR_TRY(flr_estimate_condition(context, system, triangle, conditioning));
    conditioning->doubts = doubts;
    return FLR_OK;
}

flr_status flr_factor_gram(flr_context *context, flr_factored_gram *factored,
                           flr_precision precision) {
    flr_system system = factored->system;
    double *norms = FLR_TAKE(context, double, factored->gram.size);
    ptrdiff_t *first = system.columns ? NULL : FLR_TAKE(context, ptrdiff_t, system.size);
    FLR_TRY(context->status);
    system.gram = &factored->gram;
    system.norms = norms;
    system.columns = first ? first : system.columns;
    for (ptrdiff_t i = 0; first && i < system.size; i++)
        first[i] = i;
    for (ptrdiff_t i = 0; i < factored->gram.size; i++)
        norms[i] = sqrt(fmax(0, flr_system_cell(&system, i, i).hi));
    FLR_TRY(flr_factor_system(context, &system, precision, &factored->triangle,
                              &factored->conditioning));
    if (precision == FLR_DOUBLE &&
        !(factored->conditioning.trusted &&
          (factored->triangle.rank == system.size || system.allows_suspects)))
        return FLR_NEEDS_PRECISION;
    factored->system = system;
    return FLR_OK;
}
