/* The singular values of a small factor, in less time than it takes to call LAPACK. */
#include "solver.h"

enum { MOST_SWEEPS = 30 };

/* Rotate two rows until they are orthogonal. Returns whether they were far from it. */
static bool rotate(double *first, double *second, ptrdiff_t length) {
    double a = 0, b = 0, cross = 0;
    for (ptrdiff_t k = 0; k < length; k++) {
        a += first[k] * first[k];
        b += second[k] * second[k];
        cross += first[k] * second[k];
    }
    if (cross * cross <= 0x1p-96 * a * b + 0x1p-400)
        return false;
    double half = (b - a) / 2, radius = sqrt(half * half + cross * cross);
    double along = fabs(half) + radius, shrink = 1 / sqrt(2 * radius * along);
    double cosine = along * shrink, sine = (half < 0 ? -cross : cross) * shrink;
    for (ptrdiff_t k = 0; k < length; k++) {
        double held = first[k];
        first[k] = cosine * held - sine * second[k];
        second[k] = sine * held + cosine * second[k];
    }
    return true;
}

flr_status flr_singular_values(flr_context *context, const flr_solution *solution, double *values) {
    const flr_factor *factor = &solution->factor;
    ptrdiff_t skip = solution->model.intercept, size = factor->rank - skip;
    double *rows = FLR_ZEROS(context, double, size *size), least = INFINITY;
    FLR_TRY(context->status);
    const double *scale = solution->basis.scale;
    for (ptrdiff_t i = 0; i < size; i++)
        least = fmin(least, scale[factor->order[skip + i]]);
    double largest = 0;
    for (ptrdiff_t i = 0; i < size; i++) {
        const double *lower = factor->lower.hi + (skip + i) * factor->step + skip;
        double unit = least / scale[factor->order[skip + i]];
        for (ptrdiff_t j = 0; j <= i; j++) {
            double cell = rows[j * size + i] = lower[j] * unit;
            largest = fabs(cell) > largest ? fabs(cell) : largest;
        }
    }
    double shrink = flr_unit_scale(largest);
    for (ptrdiff_t i = 0; i < size * size; i++)
        rows[i] *= shrink;

    /* Pairs that follow each other share no row, so the processor overlaps their rotations. */
    for (int sweep = 0, moved = true; moved && sweep < MOST_SWEEPS; sweep++) {
        moved = false;
        for (ptrdiff_t sum = 1; sum < 2 * size - 2; sum++)
            for (ptrdiff_t i = flr_max(0, sum - size + 1); 2 * i < sum; i++)
                moved |= rotate(rows + i * size, rows + (sum - i) * size, size);
    }
    for (ptrdiff_t i = 0; i < size; i++) {
        double square = 0;
        for (ptrdiff_t k = 0; k < size; k++)
            square += rows[i * size + k] * rows[i * size + k];
        double value = sqrt(square) / shrink / solution->basis.root_scale / least;
        ptrdiff_t place = i;
        for (; place && values[place - 1] < value; place--)
            values[place] = values[place - 1];
        values[place] = value;
    }
    return FLR_OK;
}
