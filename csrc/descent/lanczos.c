/* The ends of the Hessian's spectrum, from the tridiagonal matrix of Lanczos's method. */
#include "descent.h"

/* Sylvester's law of inertia: the count of negative pivots of the matrix less x. */
static ptrdiff_t eigenvalues_below(const flr_list *lanczos, double x) {
    ptrdiff_t count = 0;
    double pivot = 1;
    for (ptrdiff_t i = 0; i < lanczos->count; i += 2) {
        double link = lanczos->values[i + 1];
        pivot = lanczos->values[i] - x - (link ? link * (link / pivot) : 0);
        count += pivot < 0;
    }
    return count;
}

double flr_extreme_eigenvalue(const flr_list *lanczos, bool largest) {
    double low = 0, high = 0;
    for (ptrdiff_t i = 0; i < lanczos->count; i++)
        high = fmax(high, 3 * lanczos->values[i]);
    for (int bits = 0; bits < 100 && high - low > 1e-12 * high; bits++) {
        double middle = low / 2 + high / 2;
        *(eigenvalues_below(lanczos, middle) >= (largest ? lanczos->count / 2 : 1) ? &high : &low) =
            middle;
    }
    return largest ? high : low;
}

flr_status flr_stable_rate(const flr_quadratic *quadratic, double *rate) {
    enum { MOST_STEPS = 60 };
    flr_context *context = quadratic->context;
    ptrdiff_t length = quadratic->length;
    double *vector = FLR_ZEROS(context, double, 4 * length), cells[2 * MOST_STEPS];
    FLR_TRY(context->status);
    double *previous = vector + length, *rest = previous + length, *product = rest + length;
    for (ptrdiff_t c = 0; c < length; c++)
        product[c] = flr_random((uint64_t)c);
    flr_scaled_gradient(quadratic, product, rest);
    flr_list lanczos = {.values = cells};
    double largest = 0, link = 0;
    for (ptrdiff_t step = 0; step < flr_min(length + 1, MOST_STEPS); step++) {
        double norm = flr_norm(rest, length, 1), curvature, before = largest;
        for (ptrdiff_t c = 0; c < length; c++) {
            previous[c] = vector[c];
            vector[c] = rest[c] / norm;
        }
        flr_scaled_step(quadratic, vector, rest);
        FLR_TRY(flr_curve(quadratic, rest, product, &curvature));
        if (!(0 < curvature && curvature < INFINITY))
            break;
        flr_scaled_gradient(quadratic, product, rest);
        flr_axpy(context->kernels, -curvature, vector, rest, length);
        flr_axpy(context->kernels, -link, previous, rest, length);
        cells[lanczos.count++] = curvature;
        cells[lanczos.count++] = link;
        link = flr_norm(rest, length, 1);
        largest = flr_extreme_eigenvalue(&lanczos, true);
        if (!(fmin(link, largest - before) > 1e-9 * largest))
            break;
    }
    *rate = largest ? 2 / largest : 0;
    return FLR_OK;
}
