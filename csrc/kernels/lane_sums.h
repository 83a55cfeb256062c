/* The sums of small problems, one in each lane: from their rows, or from running sums. Every array
 * has a whole vector in place of each value, and no lane affects another. */

typedef struct {
    ptrdiff_t width;
    vec *gram; /* of Z, with rows `width` apart; the lower triangle is set */
    vec *centre;
    vec rows;     /* that are present */
    double noise; /* of the gram and its factor */

    /* If the rows are at hand: the variables as stored, or zeros if absent, then the weight. */
    ptrdiff_t length;
    vec *cells, *lows;
    flr_prefetch *prefetch; /* two steps a row at the least */
    vec *spare;             /* what is left of the scratch memory */
} lane_sums;

static lane_sums start_lane_sums(const flr_lanes *l, double noise) {
    ptrdiff_t width = flr_width(&l->model), padded = flr_round_up(width, LANES);
    vec *gram = (vec *)l->scratch, *centre = gram + width * padded;
    lane_sums s = {width, gram, centre, .noise = noise + FLR_FLOAT64_NOISE,
                   .spare = centre + padded};
    /* One by one: a load of them all would wait for the stores of the last results. */
    UNROLL for (int i = 0; i < LANES; i++) s.rows[i] =
        (double)*(const volatile ptrdiff_t *)&l->rows[i];
    return s;
}

/* ---- From rows ---- */

/* Each lane takes its own rows of `from`. */
static void turn_into_lanes(const double *from, ptrdiff_t panel_step, const ptrdiff_t *firsts,
                            const lane_sums *s, vec *to) {
    const double *starts[LANES];
    flr_prefetch prefetch = *s->prefetch;
    UNROLL for (int i = 0; i < LANES; i++) starts[i] = from + firsts[i] * LANES;
    for (ptrdiff_t r = 0, width = s->width, length = s->length; r < length; r++, to += width) {
        prefetch_step(&prefetch);
        for (ptrdiff_t c = 0, at = r * LANES; c < width - 1; c += LANES, at += panel_step) {
            vec square[LANES];
            UNROLL for (int i = 0; i < LANES; i++) square[i] = vec_load(starts[i] + at);
            vec_transpose(square);
            UNROLL for (int i = 0; i < LANES; i++) {
                if (c + i < width - 1)
                    to[c + i] = square[i];
            }
        }
    }
    *s->prefetch = prefetch;
}

/* As the kernel `roots` has it: a missing value drops its row, but a bad one spoils the lane. */
FLR_INLINE vec weight_after_dropping(const vec *row, ptrdiff_t variables, vec weight) {
    vec sum = weight, largest = weight;
    for (ptrdiff_t c = 0; c < variables; c++) {
        largest = vec_max(vec_max(vec_max((vec){0}, largest), row[c]), -row[c]);
        sum += 0 * row[c];
    }
    vec_mask bad = ((largest == INFINITY) | (weight < 0)) & (weight != 0);
    return vec_select(bad, vec_all(NAN), vec_select(sum == sum, weight, (vec){0}));
}

static void weigh_lanes(const flr_lanes *l, const double *weights, const ptrdiff_t *firsts,
                        lane_sums *s) {
    ptrdiff_t variables = s->width - 1;
    vec lengths = s->rows, present = {0}, square[LANES];
    for (ptrdiff_t r = 0; r < s->length; r++) {
        if (weights && r % LANES == 0) {
            UNROLL for (int i = 0; i < LANES; i++) square[i] = vec_load(weights + firsts[i] + r);
            vec_transpose(square);
        }
        vec *row = s->cells + r * s->width;
        vec weight =
            vec_select(lengths > (double)r, weights ? square[r % LANES] : vec_all(1), (vec){0});
        row[variables] = weight =
            l->drop_missing ? weight_after_dropping(row, variables, weight) : weight;
        vec_mask absent = weight == 0;
        present += vec_select(absent, (vec){0}, vec_all(1));
        for (ptrdiff_t c = 0; vec_bits(absent) && c < variables; c++) {
            row[c] = vec_select(absent, (vec){0}, row[c]);
            if (s->lows)
                s->lows[r * s->width + c] = vec_select(absent, (vec){0}, s->lows[r * s->width + c]);
        }
    }
    s->rows = present;
}

/* The weighted means, or zeros without an intercept. */
static void centre_lanes(const flr_lanes *l, const lane_sums *s) {
    ptrdiff_t one = s->width - 1;
    const vec *end = s->cells + s->length * s->width;
    vec weight = {0};
    for (const vec *row = s->cells; l->model.intercept && row < end; row += s->width)
        weight += row[one];
    vec share = 1 / weight;
    for (ptrdiff_t c = 0; c < one; c++) {
        vec sum = {0};
        for (const vec *row = s->cells; l->model.intercept && row < end; row += s->width)
            sum += row[c] * row[one];
        s->centre[c] = l->model.intercept ? sum * share : sum;
    }
}

FLR_INLINE void write_lane_z(bool weighted, lane_sums s, vec *restrict z) {
    ptrdiff_t one = s.width - 1;
    for (ptrdiff_t at = 0; at < s.length * s.width; at += s.width) {
        vec root = z[at + one] = weighted ? vec_sqrt(s.cells[at + one]) : s.cells[at + one];
        for (ptrdiff_t c = 0; c < one; c++)
            z[at + c] = (s.lows ? (s.cells[at + c] - s.centre[c]) + s.lows[at + c]
                                : s.cells[at + c] - s.centre[c]) *
                        root;
    }
}

/* As many columns a side as leave registers for the operands. */
enum { LANE_TILE = LANES * TILE_PANELS > 12 ? 4 : 3 };

FLR_INLINE void lane_tile_of(bool diagonal, int rows, const vec *z, ptrdiff_t i, ptrdiff_t j,
                             ptrdiff_t length, const lane_sums *s) {
    vec sums[LANE_TILE][LANE_TILE] = {0};
    ptrdiff_t width = s->width;
    flr_prefetch prefetch = *s->prefetch;
    for (const vec *end = z + length * width; z < end; z += width) {
        if (diagonal)
            prefetch_step(&prefetch);
        UNROLL for (int a = 0; a < rows; a++) {
            int columns = diagonal ? a + 1 : LANE_TILE;
            UNROLL for (int b = 0; b < columns; b++) sums[a][b] =
                vec_fma(z[i + a], z[(diagonal ? i : j) + b], sums[a][b]);
        }
    }
    *s->prefetch = prefetch;
    UNROLL for (int a = 0; a < rows; a++) {
        int columns = diagonal ? a + 1 : LANE_TILE;
        UNROLL for (int b = 0; b < columns; b++) s->gram[(i + a) * width + j + b] += sums[a][b];
    }
}

static void cross_lanes(const vec *z, const lane_sums *s) {
    ptrdiff_t width = s->width;
    for (ptrdiff_t i = 0; i < width; i++)
        for (ptrdiff_t j = 0; j <= i; j++)
            s->gram[i * width + j] = (vec){0};
    for (ptrdiff_t r = 0; r < s->length;
         r += FLR_DOUBLE_DOUBLE_ROWS, z += FLR_DOUBLE_DOUBLE_ROWS * width) {
        ptrdiff_t length = flr_min(FLR_DOUBLE_DOUBLE_ROWS, s->length - r);
        for (ptrdiff_t i = 0; i < width; i += LANE_TILE)
            for (ptrdiff_t j = 0; j <= i; j += LANE_TILE)
                WITH_CONSTANT(flr_min(LANE_TILE, width - i), LANE_TILE,
                              WITH_FLAG(i == j, lane_tile_of, constant, z, i, j, length, s))
    }
}

static lane_sums sum_lane_rows(const flr_lanes *l, const flr_packed *data, const double *weights,
                               const ptrdiff_t *firsts, flr_prefetch *prefetch) {
    lane_sums s = start_lane_sums(l, FLR_FLOAT64_NOISE);
    s.prefetch = prefetch;
    for (int i = 0; i < LANES; i++)
        s.length = flr_max(s.length, l->rows[i]);
    s.cells = s.spare;
    s.spare += s.length * s.width;
    turn_into_lanes(data->cells.hi, data->panel_step, firsts, &s, s.cells);
    if (data->cells.lo) {
        s.lows = s.spare;
        s.spare += s.length * s.width;
        turn_into_lanes(data->cells.lo, data->panel_step, firsts, &s, s.lows);
    }
    weigh_lanes(l, weights, firsts, &s);
    centre_lanes(l, &s);
    bool as_stored = !l->model.intercept && !weights;
    if (!as_stored)
        WITH_FLAG(weights, write_lane_z, s, s.spare);
    cross_lanes(as_stored ? s.cells : s.spare, &s);
    return s;
}

/* In double-double: Z'(Z v) over the terms and the one, for the relation v of a target that has
 * these coefficients. Returns |Z v|^2. `room` holds a row of pairs. */
static vec lane_gradient(const lane_sums *s, const flr_model *model, ptrdiff_t column,
                         const vec *coefficients, vdd *restrict gradient, vdd *restrict room) {
    ptrdiff_t terms = model->terms;
    vec square = {0};
    for (ptrdiff_t c = 0; c <= terms; c++)
        gradient[c] = (vdd){0};
    for (ptrdiff_t at = 0; at < s->length * s->width; at += s->width) {
        vdd residual = {model->intercept ? coefficients[terms] : (vec){0}, {0}};
        for (ptrdiff_t c = 0; c <= terms; c++) {
            ptrdiff_t v = c < terms ? c : column;
            vdd cell = vdd_sum(s->cells[at + v], -s->centre[v]);
            room[c] = cell = s->lows ? vdd_sum(cell.hi, cell.lo + s->lows[at + v]) : cell;
            residual =
                vdd_loose_add(residual, c < terms ? vdd_loose_mul(cell, (vdd){coefficients[c], {0}})
                                                  : (vdd){-cell.hi, -cell.lo});
        }
        residual = vdd_sum(residual.hi, residual.lo);
        vdd weighted = vdd_loose_mul(residual, (vdd){s->cells[at + s->width - 1], {0}});
        square = vec_fma(weighted.hi, residual.hi, square);
        for (ptrdiff_t c = 0; c <= terms; c++)
            gradient[c] =
                vdd_loose_add(gradient[c], c < terms ? vdd_loose_mul(room[c], weighted) : weighted);
    }
    return square;
}

/* ---- From running sums ---- */

/* For some columns of panel `a` against panel `b`, whose rows are `row_step` apart. */
FLR_INLINE void run_tile_of(int columns, const double *a, const double *b, ptrdiff_t rows,
                            ptrdiff_t row_step, double *grams, ptrdiff_t step,
                            ptrdiff_t gram_step) {
    vec sums[LANES];
    UNROLL for (int i = 0; i < columns; i++) sums[i] = vec_load(grams + i * step);
    for (ptrdiff_t at = 0; rows--; at += row_step) {
        grams += gram_step;
        UNROLL for (int i = 0; i < columns; i++) vec_store(
            grams + i * step, sums[i] = vec_fma(vec_all(a[at + i]), vec_load(b + at), sums[i]));
    }
}

static void run_sums(const flr_packed *packed, double *grams, ptrdiff_t step, ptrdiff_t gram_step) {
    flr_packed p = *packed;
    const double *first = p.cells.hi + (gram_step < 0 ? p.rows - 1 : 0) * LANES;
    for (ptrdiff_t i = 0; i < p.columns; i += LANES)
        for (ptrdiff_t j = 0; j <= i; j += LANES)
            WITH_CONSTANT(flr_min(LANES, p.columns - i), LANES,
                          run_tile_of(constant, first + i / LANES * p.panel_step,
                                      first + j / LANES * p.panel_step, p.rows,
                                      gram_step < 0 ? -LANES : LANES, grams + i * step + j, step,
                                      gram_step))
}

static lane_sums add_lane_sums(const flr_lanes *l, const double *const *firsts,
                               const double *const *seconds, ptrdiff_t step) {
    lane_sums s = start_lane_sums(l, FLR_RUNNING_NOISE);
    for (ptrdiff_t i = 0; i < s.width; i++) {
        for (ptrdiff_t j = 0; j <= i; j += LANES) {
            vec square[LANES];
            UNROLL for (int k = 0; k < LANES; k++) square[k] =
                vec_load(firsts[k] + i * step + j) + vec_load(seconds[k] + i * step + j);
            vec_transpose(square);
            UNROLL for (int k = 0; k < LANES; k++) s.gram[i * s.width + j + k] = square[k];
        }
    }
    for (ptrdiff_t v = 0; v < s.width - 1; v++)
        s.centre[v] = vec_all(l->basis->centre[v]);
    return s;
}
