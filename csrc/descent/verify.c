/* The error of a point is at most its gradient over the Hessian's smallest eigenvalue. A target may
 * have too little along the weakest direction for its own steps to find that, but a random start
 * does not. What descent towards zero cannot remove of such a start is a dependency. */
#include "descent.h"

static double norm(const flr_quadratic *quadratic, const double *vector) {
    return flr_norm(vector, quadratic->length, 1);
}

/* What the rank rule allows a combination, as a root mean square. */
static double rounding_of(const flr_quadratic *quadratic, const double *point) {
    const flr_columns *columns = quadratic->columns;
    double sum = 0, variance = 0, coarsest = 0;
    for (ptrdiff_t v = 0; v < columns->design->model.features; v++)
        coarsest = fmax(coarsest, columns->basis.epsilon[v]);
    for (ptrdiff_t c = 0; c < quadratic->length - 1; c++) {
        double own =
            fabs(point[c]) * (columns->roundings[c] * quadratic->gains[c] + 4 * DBL_EPSILON);
        sum += own;
        variance += own * own;
    }
    return flr_is_narrow(coarsest) ? sqrt(variance) : sum;
}

flr_status flr_run_probe(flr_run_state *run, flr_quadratic *quadratic, ptrdiff_t max_iter,
                         flr_probe *probe) {
    /* A ridge alone may lift the spectrum far enough. */
    *probe = (flr_probe){.smallest = 1};
    for (ptrdiff_t c = 0; c < quadratic->length - 1; c++)
        if (quadratic->gains[c])
            probe->smallest = fmin(probe->smallest, quadratic->penalties[c]);
    if (probe->smallest >= FLR_AMPLE_PENALTY)
        return FLR_OK;

    flr_aim(quadratic, FLR_AIM_AT_ZERO);
    quadratic->scaled = false;
    flr_reset_run(run, &(flr_descent_options){.max_iter = max_iter});
    run->point_goal = FLR_PROBE_RISK;
    run->keeps_lanczos = true;
    for (ptrdiff_t c = 0; c < quadratic->length; c++) {
        double draw = flr_random((uint64_t)c); /* kept off zero, which a short point would notice */
        run->point[c] = quadratic->gains[c] ? draw + copysign(0.25, draw) : 0;
    }
    FLR_TRY(flr_take_steps(run));
    if (run->stop != FLR_STOP_ROUNDING)
        return FLR_OK;
    /* Ritz values approach the smallest eigenvalue from above. Steps too late to count among them
     * show a weaker direction only by their own curvature, which is a rougher guide. */
    double smallest = run->lanczos.count ? flr_extreme_eigenvalue(&run->lanczos, false) / 2 : 1;
    smallest = run->flattest < smallest ? run->flattest / 100 : smallest;
    if (norm(quadratic, run->point) <= FLR_PROBE_RISK) {
        probe->smallest = fmax(probe->smallest, smallest);
        return FLR_OK;
    }
    double unconverged =
        fmin(norm(quadratic, run->gradient) / sqrt(smallest), 1e3 * DBL_EPSILON * run->parts);
    if (probe->smallest > 0 ||
        sqrt(run->mean_square) > rounding_of(quadratic, run->point) + 2 * unconverged)
        return FLR_OK; /* not a dependency, but a direction too weak to travel */
    probe->smallest = smallest;
    probe->null_vector = FLR_TAKE(quadratic->context, double, quadratic->length);
    FLR_TRY(quadratic->context->status);
    double noise = 4 * (norm(quadratic, run->gradient) + DBL_EPSILON * run->parts) / smallest;
    for (ptrdiff_t c = 0; c < quadratic->length; c++)
        probe->null_vector[c] =
            fabs(run->point[c]) > fmin(noise, FLR_PROBE_RISK / 16) ? run->point[c] : 0;
    return FLR_OK;
}

/* log2 of the change in a coordinate for a unit of the user's coefficient. */
static double log_stretch(const flr_quadratic *quadratic, ptrdiff_t term) {
    const flr_columns *columns = quadratic->columns;
    return log2(quadratic->norms[term]) -
           flr_column_exponent(&columns->design->model, &columns->basis, term);
}

/* Any scaling of the other columns leads to the same solution, so they keep the one that
 * is best. */
void flr_scale_for_least_norm(flr_quadratic *quadratic, const flr_probe *probe) {
    ptrdiff_t terms = quadratic->length - 1, members = 0;
    double sum = 0;
    for (ptrdiff_t c = 0; c < terms; c++) {
        members += probe->null_vector[c] != 0;
        sum += probe->null_vector[c] ? log_stretch(quadratic, c) : 0;
    }
    for (ptrdiff_t c = 0; c <= terms; c++) {
        bool member = c < terms && probe->null_vector[c];
        quadratic->stretch[c] =
            member ? exp2(log_stretch(quadratic, c) - sum / (double)members) : 1;
    }
    quadratic->scaled = true;
    quadratic->leans = false;
}

double flr_size_of_point(const flr_quadratic *quadratic, const double *point) {
    double size = quadratic->spread;
    for (ptrdiff_t c = 0; c < quadratic->length - 1; c++)
        size = fabs(point[c]) > size ? fabs(point[c]) : size;
    return size;
}

/* The least norm is at right angles to every dependency, in the user's units. This is how far the
 * point would have to move along a random one, over the share of them all that it stands for. */
static double distance_from_least_norm(const flr_quadratic *quadratic, const double *point,
                                       const double *null_vector) {
    double along = 0, square = 0, members = 0, largest = 0;
    for (ptrdiff_t c = 0; c < quadratic->length - 1; c++) {
        double own = null_vector[c] / quadratic->stretch[c];
        along += own * point[c] / quadratic->stretch[c];
        square += own * own;
        members += own != 0;
        largest = fmax(largest, fabs(null_vector[c]));
    }
    return square ? fabs(along) / square * largest * sqrt(members) : 0;
}

flr_status flr_polish(flr_run_state *run, const flr_probe *probe, bool least_norm, double *error) {
    const flr_quadratic *quadratic = run->quadratic;
    double size = flr_size_of_point(quadratic, run->point), smallest = probe->smallest;
    /* A dependency that holds only to within rounding leaves a slope that no step should follow. */
    double blur = probe->null_vector ? rounding_of(quadratic, probe->null_vector) /
                                           norm(quadratic, probe->null_vector) * run->parts
                                     : 0;
    double contraction = 4 * DBL_EPSILON * run->steepest / smallest;
    *error = (fmin(norm(quadratic, run->gradient) / smallest,
                   flr_distance_by_ridge(quadratic, run->gradient)) +
              DBL_EPSILON * run->level / smallest) /
             size;
    for (int round = 0;
         round < FLR_MOST_REFINEMENTS && *error > FLR_TOLERANCE && contraction < 0.25; round++) {
        run->precision = FLR_DOUBLE_DOUBLE;
        run->gradient_goal = fmax(smallest * size * FLR_TOLERANCE / 2, blur);
        run->distance_goal = size * FLR_TOLERANCE * 0.9;
        FLR_TRY(flr_take_round(run));
        double before = *error;
        *error = (fmin(fmax(run->remaining - blur, 0) / smallest, run->distance) +
                  contraction * run->moved) /
                 size;
        if (run->stop != FLR_STOP_ROUNDING || !(*error < before / 2))
            break;
    }
    if (least_norm && probe->null_vector)
        *error += distance_from_least_norm(quadratic, run->point, probe->null_vector) / size;
    return FLR_OK;
}
