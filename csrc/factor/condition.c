/* The condition of a factor, by power iteration from both ends of the spectrum. */
#include "factor.h"

/* A fixed start that no design is likely to be orthogonal to: correlated columns make the largest
 * eigenvector positive, and the smallest one alternate. */
static void start_vector(ptrdiff_t size, bool inverse, double *x) {
    double square = 0;
    for (ptrdiff_t i = 0; i < size; i++) {
        uint32_t hash = (uint32_t)(i + 1) * 0x9e3779b9u;
        hash = (hash ^ hash >> 15) * 0x85ebca6bu;
        x[i] = (0.25 + (hash >> 8) * 0x1p-24) * (inverse && (i + (i >> 3)) % 2 ? -1 : 1);
        square += x[i] * x[i];
    }
    double shrink = 1 / sqrt(square);
    for (ptrdiff_t i = 0; i < size; i++)
        x[i] *= shrink;
}

typedef struct {
    const flr_kernels *kernels;
    const flr_power_job *power;
} iteration;

/* One end, by products and solves with the factor itself. */
static void iterate(void *argument, ptrdiff_t inverse, int worker) {
    (void)worker;
    const flr_kernels *kernels = ((const iteration *)argument)->kernels;
    const flr_power_job *job = ((const iteration *)argument)->power;
    const double *scales = inverse ? job->norms : job->inverse_norms;
    flr_vector lower = {(double *)job->lower, NULL};
    double *x = job->vectors[inverse], shrink = 1, previous = 0;
    for (int round = 1; round <= FLR_MOST_POWER_ROUNDS; round++) {
        for (ptrdiff_t i = 0; i < job->size; i++)
            x[i] *= shrink * scales[i];
        if (inverse) {
            kernels->forward(lower, job->step, job->size, (flr_vector){x, NULL});
            kernels->backward(lower, job->step, job->size, (flr_vector){x, NULL});
        } else {
            kernels->square(job->lower, job->step, job->size, x);
        }
        for (ptrdiff_t i = 0; i < job->size; i++)
            x[i] *= scales[i];
        double estimate = job->estimates[inverse] = sqrt(flr_dot(kernels, x, x, job->size));
        if (round >= FLR_LEAST_POWER_ROUNDS && !(estimate > FLR_POWER_RISE * previous))
            return;
        previous = estimate;
        shrink = 1 / estimate;
    }
}

static flr_status estimate_ends(flr_context *context, const flr_power_job *job) {
    for (int end = 0; end < 2; end++)
        start_vector(job->size, end, job->vectors[end]);
    if (job->size <= FLR_SMALL_SPECTRUM) {
        ptrdiff_t side = flr_round_up(job->size, FLR_ROW_GROUP);
        flr_mark mark = flr_set_mark(context);
        double *scratch = FLR_TAKE(context, double, 2 * side * side);
        FLR_TRY(context->status);
        context->kernels->small_spectrum(job, scratch);
        flr_release(context, mark);
        return FLR_OK;
    }
    int workers = flr_workers(context, 2, 2 * (double)(job->size * job->size));
    return flr_parallel_for(context, 2, workers, iterate, &(iteration){context->kernels, job});
}

/* Norms that are much alike are best left as they are: that estimates the system's own eigenvalues,
 * which those of the scaled one would only bound. Gives the largest norm if so, and else zero. */
static double common_norm(const flr_system *system, const flr_triangle *triangle) {
    double low = INFINITY, high = 0;
    for (ptrdiff_t i = 0; system->own_units && i < triangle->rank; i++) {
        double norm = system->norms[triangle->order[i]];
        low = norm < low ? norm : low;
        high = norm > high ? norm : high;
    }
    return high <= FLR_ALIKE_NORMS * low ? high : 0;
}

flr_status flr_estimate_condition(flr_context *context, const flr_system *system,
                                  const flr_triangle *triangle, flr_conditioning *result) {
    ptrdiff_t skip = system->centred, size = triangle->rank - skip;
    double *arrays = FLR_ZEROS(context, double, 4 * triangle->rank);
    FLR_TRY(context->status);
    *result = (flr_conditioning){1, 1, .inflation = 1, .trusted = true, .weakest = arrays};
    double estimates[2] = {1, 1};
    flr_power_job job = {triangle->lower.hi + skip * (triangle->step + 1),
                         triangle->step,
                         size,
                         arrays + triangle->rank,
                         arrays + 2 * triangle->rank,
                         {arrays + 3 * triangle->rank, arrays + skip},
                         estimates};
    flr_threshold squares = {0}; /* bound those of any unit combination */
    double common = common_norm(system, triangle), least_norm = INFINITY;
    for (ptrdiff_t i = 0; i < size; i++) {
        const double *row = job.lower + i * triangle->step;
        ptrdiff_t column = triangle->order[skip + i];
        job.norms[i] = common ? common
                       : skip ? sqrt(flr_dot(context->kernels, row, row, i + 1))
                              : system->norms[column];
        least_norm = job.norms[i] < least_norm ? job.norms[i] : least_norm;
        double inverse = job.inverse_norms[i] = 1 / job.norms[i];
        double ratio = system->norms[column] * inverse;
        result->inflation = ratio * ratio > result->inflation ? ratio * ratio : result->inflation;
        flr_threshold own = flr_column_threshold(system, column);
        squares.certain += (own.certain * inverse) * (own.certain * inverse);
        squares.possible += (own.possible * inverse) * (own.possible * inverse);
    }
    if (size)
        FLR_TRY(estimate_ends(context, &job));
    result->largest = estimates[0];
    result->smallest = 1 / estimates[1];
    result->least = result->smallest * least_norm * least_norm;

    double noise = system->gram->noise;
    if (triangle->precision == FLR_DOUBLE)
        noise = (system->gram->precision == FLR_DOUBLE ? noise : 0) + FLR_FLOAT64_NOISE;
    result->contraction = noise * result->inflation * result->largest / result->smallest;
    double rounding =
        fmax(squares.certain, fmin(squares.possible, FLR_DOUBTFUL_SHARE * FLR_DOUBTFUL_SHARE));
    result->trusted =
        triangle->precision == FLR_DOUBLE_DOUBLE ||
        (result->contraction <= (triangle->rank == triangle->size ? flr_most_contraction(system)
                                                                  : FLR_MOST_CONTRACTION) &&
         result->smallest > 4 * rounding);
    return FLR_OK;
}
