/* Multi-way clustering subtracts one covariance from others, and may leave negative eigenvalues.
 * They are set to zero in the user's units (Cameron, Gelbach and Miller, 2011). */
#include <limits.h>

#include "inference.h"

flr_status flr_find_signed_root(flr_context *context, const flr_gram *gram, double bound,
                                flr_matrix *root, int8_t *signs) {
    ptrdiff_t size = gram->size;
    flr_vector lift = flr_zero_vector(context, size, true);
    double *lower = FLR_ZEROS(context, double, 2 * size * size + size);
    *root = flr_zero_matrix(context, size, size);
    FLR_TRY(context->status);
    memset(signs, 0, (size_t)size);
    if (bound == 0)
        return FLR_OK;
    flr_fill(lift.hi, size, 2 * bound);
    flr_factored_gram lifted = {*gram, .system = {.size = size, .penalty = lift}};
    FLR_TRY(flr_factor_gram(context, &lifted, FLR_DOUBLE));
    for (ptrdiff_t i = 0; i < size; i++)
        memcpy(lower + i * size, lifted.triangle.lower.hi + i * lifted.triangle.step,
               (size_t)(i + 1) * sizeof(double));
    double *vectors = lower + size * size, *values = vectors + size * size;
    FLR_TRY(flr_svd(context, lower, size, size, values, vectors));
    for (ptrdiff_t i = 0; i < size; i++) {
        double value = values[i] * values[i] - 2 * bound;
        if (fabs(value) <= FLR_EIGENVALUE_NOISE * bound)
            continue;
        signs[i] = value > 0 ? 1 : -1;
        flr_axpy(context->kernels, sqrt(fabs(value)), vectors + i * size, flr_row(root, i), size);
    }
    return FLR_OK;
}

/* The mixture that makes two rows orthogonal and keeps the sum of their signed squares: a rotation
 * if their signs agree, and a hyperbolic one if not. False if they are orthogonal already. */
static bool find_mixture(double first, double second, double cross, bool agree, double mix[4]) {
    if (!(fabs(cross) > 16 * DBL_EPSILON * sqrt(first) * sqrt(second)))
        return false;
    double ratio = (agree ? second - first : second + first) / (2 * cross);
    double root = agree ? hypot(1, ratio) : fabs(ratio) * sqrt(1 - 1 / ratio / ratio);
    double tangent = -copysign(1, ratio) / (fabs(ratio) + root);
    double cosine = 1 / sqrt(1 + (agree ? tangent : -tangent) * tangent), sine = tangent * cosine;
    memcpy(mix, (double[]){cosine, sine, agree ? -sine : sine, cosine}, 4 * sizeof(double));
    return isfinite(cosine);
}

/* One-sided Jacobi for an indefinite matrix (Veselic, 1993). The rows of `shown` end as its
 * eigenvectors, whatever the sizes of its columns, and those of `root` are mixed alike. */
static flr_status orthogonalize(flr_context *context, const flr_matrix *shown, double *root,
                                const int8_t *signs) {
    const flr_kernels *kernels = context->kernels;
    ptrdiff_t size = shown->rows, length = shown->columns;
    for (int sweep = 0, changed = true; changed && sweep < FLR_MOST_CLIPPING_SWEEPS; sweep++) {
        changed = false;
        for (ptrdiff_t i = 0; i < size && !flr_stopped(context, 0); i++) {
            for (ptrdiff_t j = 0; signs[i] && j < i; j++) {
                double *a = flr_row(shown, i), *b = flr_row(shown, j), mix[4];
                if (!signs[j] ||
                    !find_mixture(flr_dot(kernels, a, a, length), flr_dot(kernels, b, b, length),
                                  flr_dot(kernels, a, b, length), signs[i] == signs[j], mix))
                    continue;
                kernels->combine(mix, a, b, length);
                kernels->combine(mix, root + i * size, root + j * size, size);
                changed = true;
            }
        }
    }
    return context->status;
}

flr_status flr_clip_root(flr_context *context, const flr_solution *solution, bool with_intercept,
                         double *root, const int8_t *signs) {
    ptrdiff_t size = solution->factor.triangle.rank, terms = solution->model.terms;
    flr_mark mark = flr_set_mark(context);
    flr_matrix inverse, shown = flr_zero_matrix(context, size, terms + 1);
    FLR_TRY(flr_factor_inverse_root(context, &solution->factor, &inverse));
    FLR_TRY(flr_multiply(context, flr_view_rows(context->kernels, root, size), &inverse, &shown));
    shown.columns = terms + with_intercept;
    int largest = with_intercept ? 0 : INT_MIN;
    for (ptrdiff_t c = 0; c < terms; c++)
        largest = (int)flr_max(largest, flr_column_exponent(&solution->model, &solution->basis, c));
    for (ptrdiff_t c = 0; c < shown.columns; c++) {
        int own = c < terms ? flr_column_exponent(&solution->model, &solution->basis, c) : 0;
        double unit = flr_power_of_two(own - largest + 200, 400);
        for (ptrdiff_t i = 0; i < size; i++)
            flr_row(&shown, i)[c] *= unit;
    }
    FLR_TRY(orthogonalize(context, &shown, root, signs));
    for (ptrdiff_t i = 0; i < size; i++)
        if (signs[i] < 0)
            flr_fill(root + i * size, size, 0);
    flr_release(context, mark);
    return FLR_OK;
}
