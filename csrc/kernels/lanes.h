/* A small problem in each lane: Cholesky, the inverse factor, and the bounds of factor/refine.c. No
 * lane branches or affects another. One that fails a test holds anything, and is marked unsound. */

/* The unknowns are the terms, then the one if there is an intercept. */
typedef struct {
    const flr_lanes *lanes;
    ptrdiff_t size, one;
    vec *inverse;   /* size x size: W, the inverse of the factor */
    vec *variances; /* the diagonal of W'W */
    vec *whitened, *solved;
    vec trace, gain; /* of the scaled inverse: its trace, and a bound on the norm of any row */
    vec_mask sound;
} lane_system;

FLR_INLINE vec lane_value(const double *array, ptrdiff_t i) {
    return vec_load(array + i * LANES);
}

/* Of columns of Z. */
FLR_INLINE vec lane_cell(const lane_system *s, ptrdiff_t i, ptrdiff_t j) {
    return lane_value(s->lanes->gram, flr_max(i, j) * (s->one + 1) + flr_min(i, j));
}

FLR_INLINE ptrdiff_t lane_column(const lane_system *s, ptrdiff_t unknown) {
    return unknown < s->lanes->model.terms ? unknown : s->one;
}

FLR_INLINE vec_mask is_moderate(vec value) {
    return (value > 0x1p-200) & (value < 0x1p200);
}

FLR_INLINE vec lane_penalty(const lane_system *s, double ridge, ptrdiff_t unknown) {
    if (unknown == s->lanes->model.terms || ridge == 0)
        return (vec){0};
    vec unit = lane_value(s->lanes->scale, unknown) * vec_load(s->lanes->root_scale);
    return ridge * unit * unit;
}

/* A column's square, about its mean if there is an intercept. */
FLR_INLINE vec lane_spread(const lane_system *s, ptrdiff_t column) {
    vec square = lane_cell(s, column, column), sum = lane_cell(s, s->one, column);
    return s->lanes->model.intercept ? square - sum * sum / lane_cell(s, s->one, s->one) : square;
}

/* `whitened` gets W times a column's products with the first unknowns. Returns its square. */
FLR_INLINE vec whiten_lanes(const lane_system *s, ptrdiff_t column, ptrdiff_t count) {
    vec square = {0};
    for (ptrdiff_t i = 0; i < count; i++) {
        vec sum = {0};
        for (ptrdiff_t j = 0; j <= i; j++)
            sum =
                vec_fma(s->inverse[i * s->size + j], lane_cell(s, column, lane_column(s, j)), sum);
        s->whitened[i] = sum;
        square = vec_fma(sum, sum, square);
    }
    return square;
}

/* `solved` gets W' times that. */
FLR_INLINE void finish_lanes(const lane_system *s, ptrdiff_t count) {
    for (ptrdiff_t j = 0; j < count; j++) {
        vec sum = {0};
        for (ptrdiff_t i = j; i < count; i++)
            sum = vec_fma(s->inverse[i * s->size + j], s->whitened[i], sum);
        s->solved[j] = sum;
    }
}

/* Each row of W is what is left of an unknown after those before it, scaled to unit norm. */
static void invert_lanes(lane_system *s, double ridge) {
    for (ptrdiff_t i = 0; i < s->size; i++) {
        ptrdiff_t column = lane_column(s, i);
        vec square = lane_cell(s, column, column) + lane_penalty(s, ridge, i);
        vec pivot = square - whiten_lanes(s, column, i);
        s->sound &= is_moderate(square) & (pivot > FLR_SMALLEST_PIVOT * square);
        finish_lanes(s, i);
        vec unit = s->inverse[i * s->size + i] = 1 / vec_sqrt(pivot);
        s->variances[i] = unit * unit;
        for (ptrdiff_t j = 0; j < i; j++) {
            vec cell = s->inverse[i * s->size + j] = -s->solved[j] * unit;
            s->variances[j] = vec_fma(cell, cell, s->variances[j]);
        }
    }
    vec largest = s->trace = (vec){0};
    for (ptrdiff_t i = 0; i < s->size; i++) {
        ptrdiff_t column = lane_column(s, i);
        vec scaled = s->variances[i] * (lane_cell(s, column, column) + lane_penalty(s, ridge, i));
        s->trace += scaled;
        largest = vec_max(largest, scaled);
    }
    s->gain = vec_sqrt(largest * s->trace);
}

/* Full rank, well clear of the data's rounding; and without an intercept, no constant in reach. */
static void check_lane_rank(lane_system *s) {
    const flr_lanes *l = s->lanes;
    vec weight = lane_cell(s, s->one, s->one), rounding = {0};
    for (ptrdiff_t c = 0; c < l->model.terms; c++) {
        vec square = lane_cell(s, c, c), centre = lane_value(l->centre, c),
            epsilon = lane_value(l->epsilon, c);
        vec stored = square + centre * (2 * lane_cell(s, s->one, c) + centre * weight);
        rounding += epsilon * epsilon * stored / square;
        s->sound &= is_moderate(lane_value(l->scale, c));
    }
    s->sound &= is_moderate(weight) & (4 * rounding * s->trace < 1) &
                (vec_load(l->noise) * s->trace * (double)s->size < FLR_MOST_CONTRACTION) &
                (s->trace * (double)s->size < l->condition_limit * l->condition_limit);
    if (!l->model.intercept)
        s->sound &= whiten_lanes(s, s->one, s->size) < (1 - FLR_LEAST_SLACK) * weight;
}

/* That of the intercept, which is the fit at the features' zero. */
static vec variance_at_zero(const lane_system *s) {
    ptrdiff_t terms = s->lanes->model.terms;
    vec variance = {0};
    for (ptrdiff_t i = 0; s->lanes->model.intercept && i < s->size; i++) {
        vec sum = i == terms ? s->inverse[i * s->size + i] : (vec){0};
        for (ptrdiff_t j = 0; j <= i && j < terms; j++)
            sum -= s->inverse[i * s->size + j] * lane_value(s->lanes->centre, j);
        variance = vec_fma(sum, sum, variance);
    }
    return variance;
}

/* Leaves the coefficients in `solved`, and returns the residual's square. */
static vec solve_lane_target(lane_system *s, ptrdiff_t column) {
    const flr_lanes *l = s->lanes;
    vec squares = lane_cell(s, column, column), size = lane_spread(s, column), penalty = {0};
    s->sound &= is_moderate(squares);
    vec residual = squares - whiten_lanes(s, column, s->size);
    finish_lanes(s, s->size);
    for (ptrdiff_t i = 0; i < s->size; i++) {
        vec square = s->solved[i] * s->solved[i], own = lane_penalty(s, l->ridge, i);
        squares += square * (lane_cell(s, lane_column(s, i), lane_column(s, i)) + own);
        penalty += square * own;
        size = i < l->model.terms ? vec_max(size, square * lane_spread(s, i)) : size;
    }
    residual -= penalty;
    vec noise = vec_load(l->noise), error = noise * s->gain * vec_sqrt(squares);
    s->sound &= (error * error < l->tolerance * l->tolerance * size) &
                (noise * (squares + 2 * s->trace * penalty) < FLR_SQUARE_TOLERANCE * residual);
    return residual;
}

static void fit_lanes(const flr_lanes *l) {
    ptrdiff_t terms = l->model.terms, size = terms + l->model.intercept;
    vec *scratch = (vec *)l->scratch, *vectors = scratch + size * size;
    lane_system s = {l,
                     size,
                     terms + l->model.targets,
                     scratch,
                     vectors,
                     vectors + size,
                     vectors + 2 * size,
                     .sound = vec_load(l->rows) > (double)size};
    invert_lanes(&s, 0);
    check_lane_rank(&s);
    if (l->ridge > 0)
        invert_lanes(&s, l->ridge);
    vec at_zero = vec_sqrt(variance_at_zero(&s));
    for (ptrdiff_t t = 0; t < l->model.targets; t++) {
        vec residual = solve_lane_target(&s, terms + t), unit = 1 / lane_value(l->scale, terms + t);
        s.sound &= is_moderate(unit);
        vec sigma = l->ridge > 0 ? vec_all(NAN)
                                 : vec_sqrt(residual / (vec_load(l->rows) - (double)size)) * unit;
        vec constant =
            l->model.intercept ? s.solved[terms] + lane_value(l->centre, terms + t) : (vec){0};
        vec_store(l->at_centre + t * LANES, constant * unit);
        double *theta = l->theta + t * (terms + 1) * LANES,
               *stderrs = l->stderrs + t * (terms + 1) * LANES;
        for (ptrdiff_t c = 0; c < terms; c++) {
            vec scale = lane_value(l->scale, c);
            constant -= s.solved[c] * lane_value(l->centre, c);
            vec_store(theta + (1 + c) * LANES, s.solved[c] * scale * unit);
            vec_store(stderrs + (1 + c) * LANES, sigma * vec_sqrt(s.variances[c]) * scale);
        }
        vec_store(theta, constant * unit);
        vec_store(stderrs, sigma * at_zero);
        vec_store(l->r2 + t * LANES, 1 - residual / lane_spread(&s, terms + t));
    }
    vec_store(l->sound, vec_select(s.sound, vec_all(1), (vec){0}));
}
