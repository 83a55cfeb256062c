/* A factor as a small stand-in for the data: a root of its gram, and its singular values. */
#include <limits.h>

#include "factor.h"

flr_status flr_factor_coordinates(flr_context *context, const flr_factor *factor,
                                  flr_matrix *coordinates) {
    const flr_triangle *triangle = &factor->triangle;
    ptrdiff_t length = factor->model.terms + 1;
    *coordinates = flr_zero_matrix(context, length, triangle->rank);
    FLR_TRY(context->status);
    for (ptrdiff_t i = 0; i < triangle->rank; i++) {
        const double *row = triangle->lower.hi + i * triangle->step;
        memcpy(flr_row(coordinates, triangle->order[i]), row, (size_t)(i + 1) * sizeof(double));
        for (ptrdiff_t d = triangle->rank; d < triangle->size; d++) {
            double share = factor->dependencies[(d - triangle->rank) * length + triangle->order[i]];
            if (share != 0)
                flr_axpy(context->kernels, share, row, flr_row(coordinates, triangle->order[d]),
                         i + 1);
        }
    }
    return FLR_OK;
}

/* log2 of what takes a term's coordinates to the user's units. */
static int unit_exponent(const flr_factor *factor, ptrdiff_t term) {
    return -flr_column_exponent(&factor->model, &factor->basis, term) -
           flr_exponent(factor->basis.root_scale);
}

/* The root over 2^shift, with no column scaled by more than 2^reach either way. */
static flr_status write_root(flr_context *context, const flr_factor *factor, int shift, int reach,
                             double *root) {
    const flr_model *model = &factor->model;
    ptrdiff_t terms = model->terms, skip = model->intercept;
    flr_mark mark = flr_set_mark(context);
    flr_matrix coordinates;
    flr_expansion from_raw = flr_is_polynomial(model)
                                 ? flr_expand_from_raw(context, model, &factor->basis)
                                 : (flr_expansion){0};
    FLR_TRY(flr_factor_coordinates(context, factor, &coordinates));
    for (ptrdiff_t s = from_raw.count; s--;)
        flr_axpy(context->kernels, from_raw.steps[s].factor.hi,
                 flr_row(&coordinates, from_raw.steps[s].low),
                 flr_row(&coordinates, from_raw.steps[s].high), coordinates.columns);
    for (ptrdiff_t c = 0; c < terms; c++) {
        int exponent = (int)flr_max(-reach, flr_min(unit_exponent(factor, c) - shift, reach));
        for (ptrdiff_t i = skip; i < coordinates.columns; i++)
            flr_row(&coordinates, c)[i] = flr_ldexp(flr_row(&coordinates, c)[i], exponent);
    }
    flr_transpose_into(context->kernels,
                       &(flr_matrix){root, coordinates.columns - skip, terms, terms},
                       coordinates.cells + skip, coordinates.step);
    flr_release(context, mark);
    return FLR_OK;
}

flr_status flr_factor_root(flr_context *context, const flr_factor *factor, double *root) {
    return write_root(context, factor, 0, INT_MAX, root);
}

flr_status flr_factor_spectrum(flr_context *context, const flr_factor *factor, double *values,
                               double *left) {
    enum { REACH = 900 }; /* leaves room for the sums of any count of rows */
    ptrdiff_t terms = factor->model.terms, rows = factor->triangle.rank - factor->model.intercept;
    if (rows <= 0)
        return FLR_OK;
    ptrdiff_t least = INT_MAX, most = INT_MIN;
    for (ptrdiff_t c = 0; c < terms; c++) {
        least = flr_min(least, unit_exponent(factor, c));
        most = flr_max(most, unit_exponent(factor, c));
    }
    int shift = (int)flr_max((least + most) / 2, most - REACH); /* the largest are never cut */
    flr_mark mark = flr_set_mark(context);
    double *root = FLR_TAKE(context, double, rows *terms);
    FLR_TRY(context->status);
    FLR_TRY(write_root(context, factor, shift, REACH, root));
    FLR_TRY(flr_svd(context, root, rows, terms, values, left));
    for (ptrdiff_t i = 0; i < rows; i++)
        values[i] = flr_ldexp(values[i], shift);
    flr_release(context, mark);
    return FLR_OK;
}

/* The eigenvalues of the inverse gram err relative to the largest, so columns of any size do them
 * no harm. They serve while that error, times the ridge, stays far below one. */
flr_status flr_spectrum_for_ridges(flr_context *context, const flr_factor *factor, double ridge,
                                   double *values, double *left) {
    const flr_model *model = &factor->model;
    ptrdiff_t skip = model->intercept, size = factor->triangle.rank - skip;
    if (size < model->terms || size <= FLR_SMALL_SVD || !flr_has_gram_spectrum())
        return flr_factor_spectrum(context, factor, values, left);
    flr_mark mark = flr_set_mark(context);
    double *inverse = FLR_TAKE(context, double, size * (2 * size + 2)),
           *vectors = inverse + size * size;
    double *squares = vectors + size * size, *units = squares + size, trace = 0;
    flr_matrix root;
    FLR_TRY(context->status);
    FLR_TRY(flr_factor_inverse_root(context, factor, &root));
    for (ptrdiff_t c = 0; c < size; c++)
        units[c] =
            flr_ldexp(factor->basis.root_scale, flr_column_exponent(model, &factor->basis, c));
    for (ptrdiff_t i = 0; i < size; i++) {
        for (ptrdiff_t c = 0; c < size; c++)
            inverse[i * size + c] = flr_row(&root, skip + i)[c] * units[c];
        trace += flr_dot(context->kernels, inverse + i * size, inverse + i * size, size);
    }
    bool serves = trace > 0x1p-500 &&
                  trace * fmax(ridge, 0x1p-500) * DBL_EPSILON <= FLR_SQUARE_TOLERANCE / 100;
    if (serves)
        FLR_TRY(flr_gram_spectrum(inverse, size, size, squares, vectors));
    for (ptrdiff_t i = 0; serves && i < size; i++) {
        values[size - 1 - i] = 1 / sqrt(fmax(squares[i], squares[0] * DBL_EPSILON * DBL_EPSILON));
        memcpy(left + (size - 1 - i) * size, vectors + i * size, (size_t)size * sizeof(double));
    }
    flr_release(context, mark);
    return serves ? FLR_OK : flr_factor_spectrum(context, factor, values, left);
}
