/* Products and triangular solves of whole matrices, in float64. */

typedef struct {
    flr_view a, b, c;
    ptrdiff_t depth;
    flr_update update;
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

static void multiply_matrices(const flr_product *product) {
    enum { WIDTH = TILE_PANELS * LANES };
    _Alignas(64) double buffer[DEPTH * WIDTH];
    const flr_product p = *product;
    bool compact = p.b.row_step > 2 * WIDTH && p.rows > LANES;
    for (ptrdiff_t k = 0; k < p.depth || k == 0; k += DEPTH) {
        product_tile t = {.depth = flr_min(DEPTH, p.depth - k),
                          .update = k && p.update == FLR_SET ? FLR_ADD : p.update};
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

static void solve_rows(flr_view b, ptrdiff_t rows, ptrdiff_t columns, const double *lower,
                       ptrdiff_t row_step, ptrdiff_t column_step) {
    enum { CHAINS = 4 };
    for (ptrdiff_t r = 0; r < rows; r++) {
        const double *row = lower + r * row_step;
        double inverse = row[r * column_step] == 0 ? 0 : 1 / row[r * column_step];
        for (ptrdiff_t c = 0; c < columns; c += LANES) {
            double *panel = b.cells + c / LANES * b.panel_step;
            vec sums[CHAINS] = {0};
            ptrdiff_t k = 0;
            for (; k + CHAINS <= r; k += CHAINS) {
                UNROLL for (int s = 0; s < CHAINS; s++) {
                    sums[s] = vec_fma(vec_all(row[(k + s) * column_step]),
                                      vec_load(panel + (k + s) * b.row_step), sums[s]);
                }
            }
            for (; k < r; k++)
                sums[0] = vec_fma(vec_all(row[k * column_step]), vec_load(panel + k * b.row_step),
                                  sums[0]);
            vec sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
            double *own = panel + r * b.row_step;
            vec_store(own, (vec_load(own) - sum) * inverse);
        }
    }
}

static void scatter_rows(const flr_packed *packed, const ptrdiff_t *places, double *sums,
                         ptrdiff_t step) {
    flr_packed p = *packed;
    for (ptrdiff_t r = 0; r < p.rows; r++) {
        if (places[r] < 0)
            continue;
        double *out = sums + places[r] * step;
        for (ptrdiff_t c = 0, at = r * LANES; c < p.columns; c += LANES, at += p.panel_step)
            vec_store(out + c, vec_load(out + c) + vec_load(p.cells.hi + at));
    }
}
