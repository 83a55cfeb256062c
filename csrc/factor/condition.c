/* The condition of a factor, by power iteration from both ends of the spectrum. */
#include "factor.h"

/* The factor without the one, with its rows scaled to unit norm on the fly. */
typedef struct {
    const flr_kernels *kernels;
    flr_vector lower;
    ptrdiff_t step, size;
    double *norms, *inverse_norms;
} scaled_factor;

/* The largest eigenvalue of the scaled gram or of its inverse; `x` ends as the eigenvector. */
static double iterate(const scaled_factor *factor, bool inverse, double *x) {
    ptrdiff_t size = factor->size;
    const double *scales = inverse ? factor->norms : factor->inverse_norms;
    /* A fixed start that no design is likely to be orthogonal to: correlated columns make the
     * largest eigenvector positive, and the smallest one alternate. */
    double square = 0, estimate = 0;
    for (ptrdiff_t i = 0; i < size; i++) {
        uint32_t hash = (uint32_t)(i + 1) * 0x9e3779b9u;
        hash = (hash ^ hash >> 15) * 0x85ebca6bu;
        x[i] = (0.25 + (hash >> 8) * 0x1p-24) * (inverse && (i + (i >> 3)) % 2 ? -1 : 1);
        square += x[i] * x[i];
    }
    for (int round = 1;; round++) {
        double shrink = 1 / sqrt(square), previous = estimate;
        for (ptrdiff_t i = 0; i < size; i++)
            x[i] *= shrink * scales[i];
        if (inverse) {
            factor->kernels->forward(factor->lower, factor->step, size, (flr_vector){x, NULL});
            factor->kernels->backward(factor->lower, factor->step, size, (flr_vector){x, NULL});
        } else {
            factor->kernels->square(factor->lower.hi, factor->step, size, x);
        }
        square = 0;
        for (ptrdiff_t i = 0; i < size; i++) {
            x[i] *= scales[i];
            square += x[i] * x[i];
        }
        estimate = sqrt(square);
        if ((round >= 3 && !(estimate > 1.05 * previous)) || round == 16 || size == 1)
            return estimate;
    }
}

typedef struct {
    scaled_factor factor;
    double *vectors[2], estimates[2];
} estimate_job;

static void estimate_end(void *argument, ptrdiff_t inverse, int worker) {
    (void)worker;
    estimate_job *job = argument;
    job->estimates[inverse] = iterate(&job->factor, inverse, job->vectors[inverse]);
}

/* Gershgorin's bound on how far the eigenvalues lie from one. `sums` is scratch, of zeros. */
static double spectral_radius(const scaled_factor *factor, double *sums) {
    for (ptrdiff_t i = 0; i < factor->size; i++) {
        const double *row = factor->lower.hi + i * factor->step;
        for (ptrdiff_t j = 0; j < i; j++) {
            double product = 0;
            for (ptrdiff_t k = 0; k <= j; k++)
                product += row[k] * factor->lower.hi[j * factor->step + k];
            double correlation =
                fabs(product) * factor->inverse_norms[i] * factor->inverse_norms[j];
            sums[i] += correlation;
            sums[j] += correlation;
        }
    }
    double radius = 0;
    for (ptrdiff_t i = 0; i < factor->size; i++)
        radius = sums[i] <= radius ? radius : sums[i];
    return radius;
}

flr_status flr_estimate_condition(flr_context *context, const flr_system *system,
                                  const flr_triangle *triangle, flr_conditioning *result) {
    ptrdiff_t skip = system->centred, size = triangle->rank - skip;
    double *arrays = FLR_ZEROS(context, double, 4 * triangle->rank);
    FLR_TRY(context->status);
    *result = (flr_conditioning){1, 1, 1, .trusted = true, .weakest = arrays};
    estimate_job job = {{context->kernels, dd_tail(triangle->lower, skip * (triangle->step + 1)),
                         triangle->step, size, arrays + triangle->rank,
                         arrays + 2 * triangle->rank},
                        {arrays + 3 * triangle->rank, arrays + skip},
                        {1, 1}};
    flr_threshold squares = {0}; /* bound those of any unit combination */
    for (ptrdiff_t i = 0; i < size; i++) {
        flr_vector row = {job.factor.lower.hi + i * triangle->step, NULL};
        ptrdiff_t column = triangle->order[skip + i];
        job.factor.norms[i] = sqrt(context->kernels->dot(row, row, i + 1).hi);
        double inverse = job.factor.inverse_norms[i] = 1 / job.factor.norms[i];
        double ratio = system->norms[column] * inverse;
        result->inflation = ratio * ratio > result->inflation ? ratio * ratio : result->inflation;
        flr_threshold own = flr_column_threshold(system, column);
        squares.certain += (own.certain * inverse) * (own.certain * inverse);
        squares.possible += (own.possible * inverse) * (own.possible * inverse);
    }
    double radius =
        system->rough_condition && size <= 16 ? spectral_radius(&job.factor, job.vectors[0]) : 1;
    bool bounded = radius < 0.9;
    if (size && !bounded)
        FLR_TRY(flr_parallel_for(context, 2, flr_workers(context, 2, 2 * (double)(size * size)),
                                 estimate_end, &job));
    result->largest = bounded ? 1 + radius : job.estimates[0];
    result->smallest = bounded ? 1 - radius : 1 / job.estimates[1];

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
