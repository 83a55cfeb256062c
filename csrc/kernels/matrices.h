/* Products, transposes and triangular solves of whole matrices. */

typedef struct {
    flr_view a, b, c;
    ptrdiff_t depth;
    flr_update update;
    flr_prefetch *prefetch; /* optional */
} product_tile;

/* Cells of `a` are broadcast one by one, so it needs no packing in any layout. */
FLR_INLINE void product_tile_of(int rows, int panels, product_tile t) {
    vec sums[LANES][TILE_PANELS];
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int p = 0; p < panels; p++) sums[i][p] = (vec){0};
    }
    const double *b = t.b.cells;
    for (ptrdiff_t k = 0, panel = 0; k < t.depth; k += LANES, panel += t.a.panel_step) {
        const double *a = t.a.cells + panel;
        if (t.prefetch)
            prefetch_step(t.prefetch);
        for (ptrdiff_t left = t.depth - k < LANES ? t.depth - k : LANES; left; left--) {
            vec right[TILE_PANELS];
            UNROLL for (int p = 0; p < panels; p++) right[p] = vec_load(b + p * t.b.panel_step);
            UNROLL for (int i = 0; i < rows; i++) {
                vec factor = vec_all(a[i * t.a.row_step]);
                UNROLL for (int p = 0; p < panels; p++) sums[i][p] =
                    vec_accumulate(factor, right[p], sums[i][p]);
            }
            a += t.a.lane_step;
            b += t.b.row_step;
        }
    }
    vec sign = vec_all(t.update == FLR_SUBTRACT ? -1 : 1);
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int p = 0; p < panels; p++) {
            double *out = t.c.cells + i * t.c.row_step + p * t.c.panel_step;
            vec_store(out,
                      t.update == FLR_SET ? sums[i][p] : vec_fma(sign, sums[i][p], vec_load(out)));
        }
    }
}

FLR_INLINE void product_tile_with(int rows, ptrdiff_t panels, product_tile t) {
    WITH_CONSTANT(panels, TILE_PANELS, product_tile_of(rows, constant, t))
}

__attribute__((noinline)) static void run_product_tile(ptrdiff_t rows, ptrdiff_t panels,
                                                       const product_tile *t) {
    WITH_CONSTANT(rows, LANES, product_tile_with(constant, panels, *t))
}

/* A tile's part of `b` side by side, where rows far apart would evict each other from the cache. */
static flr_view compacted(flr_view b, ptrdiff_t depth, ptrdiff_t panels, double *buffer) {
    for (ptrdiff_t k = 0; k < depth; k++)
        for (ptrdiff_t p = 0; p < panels; p++)
            vec_store(buffer + (k * TILE_PANELS + p) * LANES,
                      vec_load(b.cells + k * b.row_step + p * b.panel_step));
    return (flr_view){buffer, .row_step = TILE_PANELS * LANES, .panel_step = LANES};
}

static void multiply_plainly(const flr_product p) {
    enum { WIDTH = TILE_PANELS * LANES };
    _Alignas(64) double buffer[DEPTH * WIDTH];
    bool compact = p.b.row_step > 2 * WIDTH && p.rows > LANES;
    ptrdiff_t depth = p.depth <= DEPTH ? DEPTH : flr_tile_depth(WIDTH, DEPTH);
    for (ptrdiff_t k = 0; k < p.depth || k == 0; k += depth) {
        product_tile t = {.depth = flr_min(depth, p.depth - k),
                          .update = k && p.update == FLR_SET ? FLR_ADD : p.update,
                          .prefetch = p.prefetch};
        for (ptrdiff_t j = 0; j < p.columns; j += WIDTH) {
            ptrdiff_t panels = flr_ceil_div(flr_min(WIDTH, p.columns - j), LANES);
            t.b = flr_view_from(p.b, LANES, k, j);
            t.b = compact ? compacted(t.b, t.depth, panels, buffer) : t.b;
            for (ptrdiff_t i = 0; i < p.rows; i += LANES) {
                t.a = flr_view_from(p.a, LANES, i, k);
                t.c = flr_view_from(p.c, LANES, i, j);
                run_product_tile(flr_min(LANES, p.rows - i), panels, &t);
            }
        }
    }
}

/* ---- In double-double ---- */

/* One panel wide. The norms of the rows of `a` and of the columns of `b` bound the sums. */
FLR_INLINE void precise_product_tile_of(int rows, product_tile t, vec a_norms, vec b_norms) {
    vdd sums[LANES];
    UNROLL for (int i = 0; i < rows; i++) sums[i] = (vdd){3 * a_norms[i] * b_norms, {0}};
    const double *b = t.b.cells;
    for (ptrdiff_t k = 0, panel = 0; k < t.depth; k += LANES, panel += t.a.panel_step) {
        const double *a = t.a.cells + panel;
        for (ptrdiff_t left = t.depth - k < LANES ? t.depth - k : LANES; left; left--) {
            vdd right = {vec_load(b), {0}};
            UNROLL for (int i = 0; i < rows; i++) {
                vdd factor = {vec_all(a[i * t.a.row_step]), {0}};
                sums[i] = vdd_anchored_fma(factor, false, right, false, sums[i]);
                sums[i].lo = vec_hold(sums[i].lo);
            }
            a += t.a.lane_step;
            b += t.b.row_step;
        }
    }
    flr_vector out = {t.c.cells, t.c.lows};
    UNROLL for (int i = 0; i < rows; i++) {
        vdd sum = {sums[i].hi - 3 * a_norms[i] * b_norms, sums[i].lo};
        sum = vdd_loose_add(vdd_load(out, i * t.c.row_step), sum);
        vdd_store(out, i * t.c.row_step, vdd_sum(sum.hi, sum.lo));
    }
}

__attribute__((noinline)) static void
run_precise_product_tile(ptrdiff_t rows, const product_tile *t, vec a_norms, vec b_norms) {
    WITH_CONSTANT(rows, LANES, precise_product_tile_of(constant, *t, a_norms, b_norms))
}

static vec norms_of_columns(flr_view panel, ptrdiff_t rows) {
    vec sums[2] = {0};
    for (ptrdiff_t r = 0; r < rows; r += 2) {
        vec even = vec_load(panel.cells + r * panel.row_step);
        vec odd = r + 1 < rows ? vec_load(panel.cells + (r + 1) * panel.row_step) : (vec){0};
        sums[0] = vec_fma(even, even, sums[0]);
        sums[1] = vec_fma(odd, odd, sums[1]);
    }
    return vec_sqrt(sums[0] + sums[1]);
}

/* Of a band of `a`, which has either its rows or its columns in whole vectors. */
static vec norms_of_rows(flr_view band, ptrdiff_t rows, ptrdiff_t depth) {
    if (band.lane_step != 1)
        return norms_of_columns(flr_transposed(band), depth);
    vec sums[LANES] = {0};
    for (ptrdiff_t k = 0; k < depth; k += LANES, band.cells += band.panel_step) {
        UNROLL for (int i = 0; i < LANES; i++) {
            vec cells = vec_load(band.cells + (i < rows ? i : 0) * band.row_step);
            sums[i] = vec_fma(cells, cells, sums[i]);
        }
    }
    return vec_sqrt(vec_totals(sums));
}

static void multiply_precisely(const flr_product p) {
    vec a_norms[FLR_BAND / LANES];
    for (ptrdiff_t top = 0; top < p.rows; top += FLR_BAND) {
        ptrdiff_t rows = flr_min(FLR_BAND, p.rows - top);
        for (ptrdiff_t k = 0; k < p.depth; k += DEPTH) {
            product_tile t = {.depth = flr_min(DEPTH, p.depth - k)};
            for (ptrdiff_t i = 0; i < rows; i += LANES)
                a_norms[i / LANES] =
                    norms_of_rows(flr_view_from(p.a, LANES, top + i, k), rows - i, t.depth);
            for (ptrdiff_t j = 0; j < p.columns; j += LANES) {
                t.b = flr_view_from(p.b, LANES, k, j);
                vec b_norms = norms_of_columns(t.b, t.depth);
                for (ptrdiff_t i = 0; i < rows; i += LANES) {
                    t.a = flr_view_from(p.a, LANES, top + i, k);
                    t.c = flr_view_from(p.c, LANES, top + i, j);
                    run_precise_product_tile(flr_min(LANES, rows - i), &t, a_norms[i / LANES],
                                             b_norms);
                }
            }
        }
    }
}

static flr_view lows_of(flr_view view) {
    view.cells = view.lows;
    return view;
}

static void multiply_matrices(const flr_product *product) {
    const flr_product p = *product;
    if (!p.c.lows) {
        multiply_plainly(p);
        return;
    }
    /* Products with low halves need only float64. They go first: the last step normalizes. */
    if (p.a.lows)
        multiply_plainly((flr_product){lows_of(p.a), p.b, lows_of(p.c), p.rows, p.depth, p.columns,
                                       .update = FLR_ADD});
    if (p.b.lows)
        multiply_plainly((flr_product){p.a, lows_of(p.b), lows_of(p.c), p.rows, p.depth, p.columns,
                                       .update = FLR_ADD});
    multiply_precisely(p);
}

/* ---- Other operations ---- */

FLR_INLINE void transpose_square(const double *in, ptrdiff_t in_step, double *out,
                                 ptrdiff_t out_step, ptrdiff_t rows, ptrdiff_t columns,
                                 const double *gains) {
    vec square[LANES], gain = gains ? vec_load_first(false, gains, columns) : vec_all(1);
    UNROLL for (int i = 0; i < LANES; i++) square[i] =
        i < rows ? vec_load_first(false, in + i * in_step, columns) * gain : (vec){0};
    vec_transpose(square);
    UNROLL for (int j = 0; j < LANES; j++) {
        if (j < columns)
            vec_store_first(out + j * out_step, square[j], rows);
    }
}

FLR_INLINE void transpose_cells(flr_view from, flr_view to, ptrdiff_t rows, ptrdiff_t columns,
                                const double *gains) {
    for (ptrdiff_t c = 0; c < columns;
         c += LANES, from.cells += from.panel_step, to.cells += to.band_step) {
        const double *in = from.cells, *own = gains ? gains + c : NULL;
        double *out = to.cells;
        for (ptrdiff_t r = 0; r < rows; r += LANES, in += from.band_step, out += to.panel_step)
            if (r + LANES <= rows && c + LANES <= columns)
                transpose_square(in, from.row_step, out, to.row_step, LANES, LANES, own);
            else
                transpose_square(in, from.row_step, out, to.row_step, rows - r, columns - c, own);
    }
}

static void transpose(flr_view from, flr_view to, ptrdiff_t rows, ptrdiff_t columns,
                      const double *gains) {
    transpose_cells(from, to, rows, columns, gains);
    if (from.lows && to.lows)
        transpose_cells(lows_of(from), lows_of(to), rows, columns, gains);
}

FLR_INLINE void fold_squares_as(bool weighted, flr_view cells, ptrdiff_t rows, ptrdiff_t columns,
                                const double *weights, double *sums, double *largest) {
    enum { CHAINS = 4 };
    for (ptrdiff_t c = 0; c < columns; c += LANES, cells.cells += cells.panel_step) {
        vec parts[CHAINS] = {0}, most = weighted ? vec_load(largest + c) : (vec){0};
        for (ptrdiff_t r = 0; r < rows; r += CHAINS) {
            vec squares[CHAINS];
            UNROLL for (int s = 0; s < CHAINS; s++) {
                vec cell = r + s < rows ? vec_load(cells.cells + (r + s) * cells.row_step) *
                                              (weighted ? weights[r + s] : 1)
                                        : (vec){0};
                parts[s] = vec_fma(cell, cell, parts[s]);
                squares[s] = cell * cell;
            }
            if (weighted)
                most = vec_max(most, vec_max(vec_max(squares[0], squares[1]),
                                             vec_max(squares[2], squares[3])));
        }
        vec_store(sums + c, vec_load(sums + c) + ((parts[0] + parts[1]) + (parts[2] + parts[3])));
        if (weighted)
            vec_store(largest + c, most);
    }
}

static void fold_squares(flr_view cells, ptrdiff_t rows, ptrdiff_t columns, const double *weights,
                         double *sums, double *largest) {
    WITH_FLAG(weights, fold_squares_as, cells, rows, columns, weights, sums, largest);
}

/* A band of rows at a time: the tile takes off what the solved ones explain. */
static void solve_rows(flr_view b, ptrdiff_t rows, ptrdiff_t columns, const double *lower,
                       ptrdiff_t row_step, ptrdiff_t column_step) {
    for (ptrdiff_t top = 0; top < rows; top += LANES) {
        ptrdiff_t height = flr_min(LANES, rows - top);
        const double *band = lower + top * row_step, *corner = band + top * column_step;
        product_tile t = {{(double *)band, 0, row_step, LANES * column_step, column_step, NULL},
                          .depth = top,
                          .update = FLR_SUBTRACT};
        for (ptrdiff_t c = 0; top && c < columns; c += TILE_PANELS * LANES) {
            t.b = flr_view_from(b, LANES, 0, c);
            t.c = flr_view_below(t.b, top);
            run_product_tile(height, flr_min(TILE_PANELS, flr_ceil_div(columns - c, LANES)), &t);
        }
        double inverses[LANES];
        for (ptrdiff_t i = 0; i < height; i++) {
            double pivot = corner[i * (row_step + column_step)];
            inverses[i] = pivot == 0 ? 0 : 1 / pivot;
        }
        for (ptrdiff_t c = 0; c < columns; c += LANES) {
            double *own = b.cells + c / LANES * b.panel_step + top * b.row_step;
            vec solved[LANES];
            UNROLL for (int i = 0; i < LANES; i++) {
                if (i >= height)
                    break;
                vec sum = {0};
                UNROLL for (int k = 0; k < i; k++) sum =
                    vec_fma(vec_all(corner[i * row_step + k * column_step]), solved[k], sum);
                solved[i] = (vec_load(own + i * b.row_step) - sum) * inverses[i];
                vec_store(own + i * b.row_step, solved[i]);
            }
        }
    }
}

/* The rows of one band, once those above it have been taken off. Its square on the diagonal stays
 * in registers, since each row waits for the root of the one before. */
static void factor_band(double *corner, ptrdiff_t step, ptrdiff_t rows, ptrdiff_t columns,
                        const double *floors) {
    double inverses[LANES];
    vec square[LANES];
    UNROLL for (int i = 0; i < LANES; i++) square[i] =
        i < rows ? vec_load(corner + i * step) : (vec){0};
    UNROLL for (int i = 0; i < LANES; i++) {
        if (i >= rows)
            continue;
        double pivot = square[i][i], root = pivot > floors[i] ? __builtin_sqrt(pivot) : 0;
        inverses[i] = root > 0 ? 1 / root : 0;
        square[i] *= inverses[i];
        square[i][i] = root;
        vec_store(corner + i * step, square[i]);
        UNROLL for (int k = i + 1; k < LANES; k++) square[k] =
            vec_fma(vec_all(-square[i][k]), square[i], square[k]);
    }
    for (ptrdiff_t c = LANES; c < columns; c += LANES) {
        vec panel[LANES];
        UNROLL for (int i = 0; i < LANES; i++) {
            panel[i] = vec_load(corner + i * step + c);
            UNROLL for (int k = 0; k < i; k++) panel[i] =
                vec_fma(vec_all(-corner[k * step + i]), panel[k], panel[i]);
            panel[i] *= inverses[i];
            vec_store(corner + i * step + c, panel[i]);
        }
    }
}

static void factor_upper(double *cells, ptrdiff_t step, ptrdiff_t size, const double *floors) {
    flr_view upper = {cells, LANES * step, step, LANES, 1, NULL};
    for (ptrdiff_t top = 0; top < size; top += LANES) {
        ptrdiff_t rows = flr_min(LANES, size - top);
        product_tile t = {flr_transposed(flr_view_from(upper, LANES, 0, top)), .depth = top,
                          .update = FLR_SUBTRACT};
        for (ptrdiff_t c = top; top && c < size; c += TILE_PANELS * LANES) {
            t.b = flr_view_from(upper, LANES, 0, c);
            t.c = flr_view_from(upper, LANES, top, c);
            run_product_tile(rows, flr_min(TILE_PANELS, flr_ceil_div(size - c, LANES)), &t);
        }
        factor_band(cells + top * (step + 1), step, rows, size - top, floors + top);
    }
}

static void scatter_rows(const flr_packed *packed, const double *factors, const ptrdiff_t *places,
                         double *sums, ptrdiff_t step) {
    flr_packed p = *packed;
    for (ptrdiff_t r = 0; r < p.rows; r++) {
        if (factors[r] == 0)
            continue;
        vec factor = vec_all(factors[r]);
        double *out = sums + places[r] * step;
        for (ptrdiff_t c = 0, at = r * LANES; c < p.columns; c += LANES, at += p.panel_step)
            vec_store(out + c, vec_fma(factor, vec_load(p.cells.hi + at), vec_load(out + c)));
    }
}
