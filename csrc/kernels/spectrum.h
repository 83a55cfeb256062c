/* Power iteration at both ends of a small spectrum. With the inverse of the factor written out, the
 * bands of a round are independent, where a triangular solve would wait for each row. Triangles
 * here have whole bands, with zeros above the diagonal. */

static void copy_scaled(const flr_power_job *job, ptrdiff_t side, double *lower) {
    for (ptrdiff_t i = 0; i < side; i++) {
        ptrdiff_t length = i < job->size ? i + 1 : 0;
        double scale = length ? job->inverse_norms[i] : 0;
        const double *row = job->lower + (length ? i : 0) * job->step;
        for (ptrdiff_t c = 0; c <= i; c += LANES)
            vec_store(lower + i * side + c, vec_load_first(false, row + c, length - c) * scale);
    }
}

static void invert_small(const double *lower, ptrdiff_t side, double *inverse) {
    vec places, rows[LANES];
    UNROLL for (int i = 0; i < LANES; i++) places[i] = i;
    for (ptrdiff_t top = 0; top < side; top += LANES) {
        const double *band = lower + top * side;
        vec diagonal = load_square(band + top, side, rows);
        vec inverses = vec_select(diagonal == 0, diagonal, 1 / diagonal);
        for (ptrdiff_t c = 0; c <= top; c += LANES) {
            UNROLL for (int i = 0; i < LANES; i++) rows[i] =
                vec_select(places == i, vec_all(c == top ? -1 : 0), (vec){0});
            for (ptrdiff_t k = c; k < top; k++) {
                vec known = vec_load(inverse + k * side + c);
                UNROLL for (int i = 0; i < LANES; i++) rows[i] =
                    vec_fma(vec_all(band[i * side + k]), known, rows[i]);
            }
            UNROLL for (int i = 0; i < LANES; i++) {
                UNROLL for (int k = 0; k < i; k++) rows[i] =
                    vec_fma(vec_all(band[i * side + top + k]), rows[k], rows[i]);
                rows[i] *= -inverses[i];
                vec_store(inverse + (top + i) * side + c, rows[i]);
            }
        }
    }
}

/* image = T'T x times `shrink`. Returns its norm. */
FLR_INLINE double power_round(const double *triangle, ptrdiff_t side, double shrink,
                              const double *x, double *image) {
    for (ptrdiff_t top = 0; top < side; top += LANES) {
        const double *band = triangle + top * side;
        vec_store(image + top, (vec){0});
        add_band(band, side, top + LANES, band_products(band, side, top + LANES, x) * shrink,
                 image);
    }
    vec squares = {0};
    for (ptrdiff_t c = 0; c < side; c += LANES)
        squares = vec_fma(vec_load(image + c), vec_load(image + c), squares);
    return sqrt(vec_total(squares));
}

static void small_spectrum(const flr_power_job *job, double *scratch) {
    ptrdiff_t side = flr_round_up(job->size, LANES);
    double *triangles[2] = {scratch, scratch + side * side}, shrinks[2] = {1, 1};
    _Alignas(64) double x[2][2][FLR_SMALL_SPECTRUM];
    copy_scaled(job, side, triangles[0]);
    invert_small(triangles[0], side, triangles[1]);
    for (int end = 0; end < 2; end++) {
        for (ptrdiff_t c = 0; c < side; c += LANES)
            vec_store(x[0][end] + c, vec_load_first(false, job->vectors[end] + c, job->size - c));
        job->estimates[end] = 0;
    }
    int rounds = 0;
    for (bool rising = true; rounds < FLR_MOST_POWER_ROUNDS && rising;) {
        rising = ++rounds < FLR_LEAST_POWER_ROUNDS;
        UNROLL for (int end = 0; end < 2; end++) {
            double estimate = power_round(triangles[end], side, shrinks[end], x[!(rounds % 2)][end],
                                          x[rounds % 2][end]);
            rising |= estimate > FLR_POWER_RISE * job->estimates[end];
            job->estimates[end] = estimate;
            shrinks[end] = 1 / estimate;
        }
    }
    for (ptrdiff_t c = 0; c < side; c += LANES)
        vec_store_first(job->vectors[1] + c, vec_load(x[rounds % 2][1] + c), job->size - c);
}
