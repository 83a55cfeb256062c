/* Power iteration at both ends of a small spectrum. With the gram and its inverse written out, a
 * round is one product of whole vectors, where a triangular solve would wait for each row. */

enum { MOST_PANELS = FLR_SPECTRUM_VECTORS, SMALL_SIZE = MOST_PANELS * LANES };
typedef vec small_row[MOST_PANELS];

/* T'T, for a lower triangle T. */
FLR_INLINE void gram_of_triangle(int panels, small_row *triangle, ptrdiff_t size, small_row *gram) {
    for (ptrdiff_t j = 0; j < size; j++) {
        small_row sums = {0};
        for (ptrdiff_t i = j; i < size; i++) {
            vec factor = vec_all(((const double *)triangle[i])[j]);
            UNROLL for (int p = 0; p < panels; p++) sums[p] =
                vec_fma(factor, triangle[i][p], sums[p]);
        }
        UNROLL for (int p = 0; p < panels; p++) gram[j][p] = sums[p];
    }
}

/* x becomes the matrix times x times `shrink`. Returns its norm. */
FLR_INLINE double power_round(int panels, small_row *matrix, ptrdiff_t size, double shrink,
                              double *x) {
    small_row sums = {0};
    vec squares = {0};
    for (ptrdiff_t j = 0; j < size; j++) {
        UNROLL for (int p = 0; p < panels; p++) sums[p] =
            vec_fma(vec_all(x[j]), matrix[j][p], sums[p]);
    }
    UNROLL for (int p = 0; p < panels; p++) {
        sums[p] *= shrink;
        squares = vec_fma(sums[p], sums[p], squares);
        vec_store(x + p * LANES, sums[p]);
    }
    return sqrt(vec_total(squares));
}

FLR_INLINE void small_spectrum_of(int panels, const flr_power_job *job) {
    small_row lower[SMALL_SIZE], inverse[SMALL_SIZE], grams[2][SMALL_SIZE];
    ptrdiff_t size = job->size;
    double unit[2 * SMALL_SIZE] = {[SMALL_SIZE] =
                                       1}; /* every row of the identity is a part of it */
    for (ptrdiff_t i = 0; i < size; i++) {
        const double *row = job->lower + i * job->step;
        double *cells = (double *)lower[i];
        small_row sums;
        UNROLL for (int p = 0; p < panels; p++) {
            sums[p] = vec_load(unit + SMALL_SIZE - i + p * LANES) * job->norms[i];
            lower[i][p] = (vec){0};
        }
        for (ptrdiff_t k = 0; k <= i; k++)
            cells[k] = row[k] * job->inverse_norms[i];
        for (ptrdiff_t k = 0; k < i; k++) {
            UNROLL for (int p = 0; p < panels; p++) sums[p] =
                vec_fma(vec_all(-row[k]), inverse[k][p], sums[p]);
        }
        UNROLL for (int p = 0; p < panels; p++) inverse[i][p] = sums[p] * (1 / row[i]);
    }
    gram_of_triangle(panels, lower, size, grams[0]);
    gram_of_triangle(panels, inverse, size, grams[1]);

    double x[2][SMALL_SIZE], shrinks[2];
    for (int end = 0; end < 2; end++) {
        for (ptrdiff_t i = 0; i < size; i++)
            x[end][i] = job->vectors[end][i];
        shrinks[end] = 1;
        job->estimates[end] = 0;
    }
    for (int round = 1, rising = true; round <= FLR_MOST_POWER_ROUNDS && rising; round++) {
        rising = round < FLR_LEAST_POWER_ROUNDS;
        UNROLL for (int end = 0; end < 2; end++) {
            double estimate = power_round(panels, grams[end], size, shrinks[end], x[end]);
            rising |= estimate > FLR_POWER_RISE * job->estimates[end];
            job->estimates[end] = estimate;
            shrinks[end] = 1 / estimate;
        }
    }
    for (ptrdiff_t i = 0; i < size; i++)
        job->vectors[1][i] = x[1][i];
}

static void small_spectrum(const flr_power_job *job) {
    ptrdiff_t panels = flr_ceil_div(job->size, LANES);
    WITH_CONSTANT(panels, MOST_PANELS, small_spectrum_of(constant, job))
}
