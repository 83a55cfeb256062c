/* A small problem in each lane: Cholesky without roots, the inverse factor, and the bounds and the
 * refinement of factor/refine.c. A lane that fails a test holds anything, and is marked unsound. */

/* The unknowns are the terms, then the one if there is an intercept. */
typedef struct {
    const flr_lanes *lanes;
    lane_sums sums;
    ptrdiff_t terms, size;
    /* The inverse of the system is W'D W. Below its diagonal, this has W, which has ones there; on
     * it, D. No root is then in the chain from one row to the next. */
    vec *inverse;
    vec *variances; /* the diagonal of W'D W */
    vec *penalties, *side, *solved, *coefficients;
    vdd *gradient;
    vec share;       /* the reciprocal of the total weight */
    vec trace, most; /* of the scaled inverse: its trace and its largest cell */
    vec_mask centred, sound;
} lane_system;

/* Of columns of Z. */
FLR_INLINE vec lane_cell(const lane_system *s, ptrdiff_t i, ptrdiff_t j) {
    return s->sums.gram[flr_max(i, j) * s->sums.width + flr_min(i, j)];
}

FLR_INLINE ptrdiff_t lane_column(const lane_system *s, ptrdiff_t unknown) {
    return unknown < s->terms ? unknown : s->sums.width - 1;
}

FLR_INLINE vec lane_diagonal(const lane_system *s, ptrdiff_t unknown) {
    return s->sums.gram[lane_column(s, unknown) * (s->sums.width + 1)] + s->penalties[unknown];
}

FLR_INLINE vec_mask is_moderate(vec value) {
    return (value > 0x1p-200) & (value < 0x1p200);
}

/* A column's square about its mean. */
FLR_INLINE vec lane_variation(const lane_system *s, ptrdiff_t column) {
    return lane_cell(s, column, column) -
           squared(lane_cell(s, s->sums.width - 1, column)) * s->share;
}

FLR_INLINE vec lane_spread(const lane_system *s, ptrdiff_t column) {
    return s->lanes->model.intercept ? lane_variation(s, column) : lane_cell(s, column, column);
}

/* Over the first unknowns, `solved` gets the inverse times `side`. Returns their product. */
FLR_INLINE vec solve_lanes(const lane_system *s, const vec *side, ptrdiff_t count) {
    vec square = {0};
    for (ptrdiff_t i = 0; i < count; i++) {
        const vec *row = s->inverse + i * s->size;
        vec sum = side[i];
        for (ptrdiff_t j = 0; j < i; j++)
            sum = vec_fma(row[j], side[j], sum);
        vec part = s->solved[i] = sum * row[i];
        square = vec_fma(sum, part, square);
        for (ptrdiff_t j = 0; j < i; j++)
            s->solved[j] = vec_fma(row[j], part, s->solved[j]);
    }
    return square;
}

/* Each row of W is what is left of an unknown after those before it. Ahead of a ridge, it is enough
 * that there are as many independent ones as rows. */
FLR_INLINE void invert_lanes(lane_system *s, double ridge) {
    const flr_basis *basis = s->lanes->basis;
    for (ptrdiff_t i = 0; i < s->size; i++) {
        double unit = i < s->terms ? basis->scale[i] * basis->root_scale : 0;
        s->penalties[i] = vec_all(ridge * unit * unit);
        vec square = lane_diagonal(s, i);
        vec pivot = square - solve_lanes(s, s->sums.gram + lane_column(s, i) * s->sums.width, i);
        vec_mask spare =
            s->sums.rows <=
            (ridge < s->lanes->ridge && i < s->terms ? (double)(i + s->size - s->terms) : -1);
        s->sound &= is_moderate(square) & (spare | (pivot > FLR_SMALLEST_PIVOT * square));
        vec weight = s->variances[i] = s->inverse[i * s->size + i] =
            vec_select(spare, (vec){0}, 1 / pivot);
        for (ptrdiff_t j = 0; j < i; j++) {
            vec cell = s->inverse[i * s->size + j] = -s->solved[j];
            s->variances[j] = vec_fma(cell * cell, weight, s->variances[j]);
        }
    }
    s->most = s->trace = (vec){0};
    for (ptrdiff_t i = 0; i < s->size; i++) {
        vec scaled = s->variances[i] * lane_diagonal(s, i);
        s->trace += scaled;
        s->most = vec_max(s->most, scaled);
    }
    s->sound &= s->sums.noise * (double)s->size * s->trace < FLR_MOST_CONTRACTION;
}

/* Regress a column of Z, into `solved`. Returns what that leaves of its square, with any penalty.
 * `gross` gets the squares that cancel in it. */
FLR_INLINE vec regress_lanes(const lane_system *s, ptrdiff_t column, vec *gross) {
    for (ptrdiff_t i = 0; i < s->size; i++)
        s->side[i] = lane_cell(s, column, lane_column(s, i));
    *gross = lane_cell(s, column, column);
    vec left = *gross - solve_lanes(s, s->side, s->size);
    for (ptrdiff_t i = 0; i < s->size; i++)
        *gross = vec_fma(squared(s->solved[i]), lane_diagonal(s, i), *gross);
    return left;
}

/* Full rank, well clear of the data's rounding; and no doubt whether the terms span a constant. */
FLR_INLINE void check_lane_rank(lane_system *s) {
    const flr_lanes *l = s->lanes;
    ptrdiff_t one = s->sums.width - 1;
    vec weight = lane_cell(s, one, one), rounding = {0}, gross;
    for (ptrdiff_t c = 0; c < s->terms; c++) {
        vec centre = s->sums.centre[c];
        vec stored = lane_cell(s, c, c) + centre * (2 * lane_cell(s, one, c) + centre * weight);
        rounding = vec_fma(l->basis->epsilon[c] * l->basis->epsilon[c] * stored, s->variances[c],
                           rounding);
    }
    s->sound &= (4 * (double)s->size * rounding < 1) &
                (s->sums.rows >= (l->ridge > 0 ? 1 : (double)s->size));
    if (l->model.intercept || !l->fits->stderrs)
        return;
    vec left = regress_lanes(s, one, &gross);
    s->centred = (left + s->sums.noise * gross <= FLR_CONSTANT_SHARE * weight) |
                 (s->sums.rows <= (double)s->size);
    s->sound &= s->centred | (left > FLR_LEAST_SLACK * weight);
}

/* One Newton step, for the lanes that are not yet `settled`. It gains the six digits that are
 * missing at the most. */
static vec refine_lanes(lane_system *s, ptrdiff_t column, vec_mask settled, vec residual) {
    vec square = lane_gradient(&s->sums, &s->lanes->model, column, s->coefficients, s->gradient,
                               s->gradient + s->terms + 1);
    for (ptrdiff_t i = 0; i < s->size; i++) {
        vdd slope = vdd_loose_add(s->gradient[i], vdd_loose_mul((vdd){s->penalties[i], {0}},
                                                                (vdd){s->coefficients[i], {0}}));
        s->side[i] = slope.hi + slope.lo;
    }
    vec drop = solve_lanes(s, s->side, s->size), refined = square - drop, penalty = {0};
    for (ptrdiff_t i = 0; i < s->size; i++) {
        vec step = s->solved[i], before = s->coefficients[i];
        refined += s->penalties[i] * step * (2 * before - step);
        penalty += s->penalties[i] * squared(before);
        s->coefficients[i] = vec_select(settled, before, before - step);
    }
    vec contraction = s->sums.noise * (double)s->size * s->trace;
    vec doubt = contraction * (drop + 2 * vec_sqrt(drop * penalty)) + s->sums.noise * square;
    vec allowed =
        FLR_SQUARE_TOLERANCE * refined + FLR_DATA_RESOLUTION * lane_cell(s, column, column);
    if (s->lanes->fits->stderrs)
        s->sound &= settled | (doubt <= allowed);
    return vec_select(settled, residual, vec_select(refined > doubt, refined, (vec){0}));
}

/* Put a tilt back: into `solved`, and into the target's square and sum. Returns the squares that
 * cancelled in taking it off. */
static vec untilt_lanes(const lane_system *s, ptrdiff_t column) {
    const double *tilt = s->lanes->tilts + (column - s->terms) * (s->terms + 1);
    ptrdiff_t width = s->sums.width, one = width - 1;
    vec *square = &s->sums.gram[column * (width + 1)], *sum = &s->sums.gram[one * width + column],
        gross = {0};
    for (ptrdiff_t i = 0; i < s->size; i++) {
        ptrdiff_t own = lane_column(s, i);
        vec product = s->side[i], diagonal = tilt[i] * tilt[i] * lane_cell(s, own, own);
        for (ptrdiff_t j = 0; j < i; j++)
            product = vec_fma(vec_all(tilt[j]), lane_cell(s, own, j), product);
        *square += 2 * tilt[i] * product + diagonal;
        *sum += tilt[i] * lane_cell(s, one, own);
        gross += diagonal;
        s->solved[i] += tilt[i];
    }
    return gross;
}

/* Into `coefficients`. Returns the residual's square. */
FLR_INLINE vec solve_lane_target(lane_system *s, ptrdiff_t column) {
    const flr_lanes *l = s->lanes;
    vec gross, residual = regress_lanes(s, column, &gross), penalty = {0};
    if (l->tilts) { /* its rounding changes the residual's norm, and its square by twice as much */
        vec cancelled = untilt_lanes(s, column),
            share = vec_all(2 * FLR_FLOAT64_NOISE / FLR_SQUARE_TOLERANCE);
        s->sound &=
            (squared(share) * cancelled < residual) & (cancelled < 0x1p16 * lane_spread(s, column));
    }
    vec size = lane_spread(s, column);
    s->sound &= is_moderate(lane_cell(s, column, column));
    for (ptrdiff_t i = 0; i < s->size; i++) {
        vec square = squared(s->coefficients[i] = s->solved[i]);
        penalty = vec_fma(square, s->penalties[i], penalty);
        size = i < s->terms ? vec_max(size, square * lane_spread(s, i)) : size;
    }
    residual -= penalty;
    if (!l->model.intercept)
        size *= vec_min(vec_all(1), FLR_EXCUSED_OFFSET * FLR_EXCUSED_OFFSET *
                                        lane_variation(s, column) / lane_cell(s, column, column));
    double noise = s->sums.noise;
    vec_mask settled =
        noise * noise * s->most * s->trace * gross < l->tolerance * l->tolerance * size;
    if (l->fits->stderrs)
        settled &= noise * (gross + 2 * s->trace * penalty) < FLR_SQUARE_TOLERANCE * residual;
    if (s->sums.cells && vec_bits(s->sound & ~settled))
        return refine_lanes(s, column, settled, residual);
    s->sound &= settled;
    return residual;
}

/* That of the intercept, which is the fit at the features' zero. */
FLR_INLINE vec variance_at_zero(const lane_system *s) {
    vec variance = {0};
    for (ptrdiff_t i = 0; s->lanes->model.intercept && i < s->size; i++) {
        vec sum = i == s->terms ? vec_all(1) : -s->sums.centre[i];
        for (ptrdiff_t j = 0; j < i; j++)
            sum = vec_fma(-s->inverse[i * s->size + j], s->sums.centre[j], sum);
        variance = vec_fma(sum * sum, s->inverse[i * s->size + i], variance);
    }
    return variance;
}

/* Write so many values to a row of `array` for each lane's fit. An unsound one will be overwritten.
 */
FLR_INLINE void store_lanes(const flr_lanes *l, const vec *values, ptrdiff_t count, double *array,
                            ptrdiff_t step) {
    for (ptrdiff_t c = 0; c < count; c += LANES) {
        vec square[LANES];
        UNROLL for (int i = 0; i < LANES; i++) square[i] = c + i < count ? values[c + i] : (vec){0};
        vec_transpose(square);
        UNROLL for (int i = 0; i < LANES; i++)
            vec_store_first(array + l->index[i] * step + c, square[i], count - c);
    }
}

FLR_INLINE void fit_lane_target(lane_system *s, ptrdiff_t t) {
    const flr_lanes *l = s->lanes;
    const flr_fits *fits = l->fits;
    ptrdiff_t terms = s->terms, column = terms + t, row = terms + 1, step = l->model.targets * row;
    double unit = 1 / l->basis->scale[column];
    vec residual = solve_lane_target(s, column), *values = s->side;
    vec constant = l->model.intercept ? s->coefficients[terms] + s->sums.centre[column] : (vec){0},
        at_zero = constant;
    for (ptrdiff_t c = 0; c < terms; c++) {
        at_zero -= s->coefficients[c] * s->sums.centre[c];
        values[1 + c] = s->coefficients[c] * (l->basis->scale[c] * unit) + 0.0;
    }
    values[0] = at_zero * unit + 0.0;
    store_lanes(l, values, row, fits->theta + t * row, step);
    if (!fits->stderrs)
        return;
    values[0] = constant * unit;
    store_lanes(l, values, row, fits->local + t * row, step);

    vec total = vec_select(s->centred, lane_variation(s, column), lane_cell(s, column, column));
    s->sound &= s->sums.noise * lane_cell(s, column, column) < FLR_SQUARE_TOLERANCE * total;
    vec r2 = 1 - residual / total, freedom = s->sums.rows - (double)s->size;
    vec noise =
        l->ridge > 0 ? vec_all(NAN) : vec_select(freedom > 0, residual / freedom, vec_all(NAN));
    values[0] = vec_sqrt(noise * variance_at_zero(s)) * unit;
    for (ptrdiff_t c = 0; c < terms; c++)
        values[1 + c] = vec_sqrt(noise * s->variances[c]) * (l->basis->scale[c] * unit);
    store_lanes(l, values, row, fits->stderrs + t * row, step);
    UNROLL for (int i = 0; i < LANES; i++) fits->r2[l->index[i] * l->model.targets + t] = r2[i];
}

__attribute__((noinline)) static unsigned fit_lanes(const flr_lanes *l, const lane_sums *sums) {
    bool intercept = l->model.intercept;
    ptrdiff_t terms = l->model.terms, size = terms + intercept, row = terms + 1;
    vec *vectors = sums->spare + size * size, weight = sums->gram[sums->width * sums->width - 1];
    lane_system s = {l,
                     *sums,
                     terms,
                     size,
                     sums->spare,
                     vectors,
                     vectors + row,
                     vectors + 2 * row,
                     vectors + 3 * row,
                     vectors + 4 * row,
                     (vdd *)(vectors + 5 * row),
                     1 / weight,
                     .centred = vec_all(intercept) > 0,
                     .sound = is_moderate(weight)};
    /* Where nothing reports the rank, a ridge leaves it no effect but on a narrow type's rounding.
     */
    bool ranks = l->ridge == 0 || l->fits->stderrs;
    for (ptrdiff_t c = 0; c < terms; c++)
        ranks |= flr_is_narrow(l->basis->epsilon[c]);
    for (int pass = !ranks; pass <= (l->ridge > 0); pass++) {
        invert_lanes(&s, pass ? l->ridge : 0);
        if (!pass)
            check_lane_rank(&s);
    }
    for (ptrdiff_t t = 0; t < l->model.targets; t++)
        fit_lane_target(&s, t);
    for (ptrdiff_t c = 0; c < terms; c++)
        s.side[c] = sums->centre[c] * (1 / l->basis->scale[c]);
    if (l->fits->stderrs)
        store_lanes(l, s.side, terms, l->fits->origin, terms);
    UNROLL for (int i = 0; i < LANES; i++) {
        l->fits->rank[l->index[i]] = flr_min(size, (int64_t)sums->rows[i]) - intercept;
        l->fits->rows[l->index[i]] = (int64_t)sums->rows[i];
    }
    return vec_bits(s.sound);
}

static unsigned fit_rows(const flr_lanes *l, const flr_packed *data, const double *weights,
                         const ptrdiff_t *firsts, flr_prefetch *prefetch) {
    lane_sums sums = sum_lane_rows(l, data, weights, firsts, prefetch);
    return fit_lanes(l, &sums);
}

static unsigned fit_sums(const flr_lanes *l, const double *const *firsts,
                         const double *const *seconds, ptrdiff_t step) {
    lane_sums sums = add_lane_sums(l, firsts, seconds, step);
    return fit_lanes(l, &sums);
}
