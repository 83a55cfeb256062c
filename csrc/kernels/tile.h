/* The cross product of a block with itself, a register tile at a time. */

/* A tile of the result: `rows` columns of panel `a` against `panels` panels from `b` on. */
typedef struct {
    flr_vector a, b, out;
    ptrdiff_t depth, panel_step, out_step;
} tile;

FLR_INLINE void sum_tile(bool single, int rows, int panels, int sets, tile t,
                         vec sums[][LANES][TILE_PANELS], flr_prefetch *shared) {
    UNROLL for (int i = 0; i < rows; i++) {
        __builtin_prefetch(t.out.hi + i * t.out_step, 1);
        __builtin_prefetch(t.out.hi + i * t.out_step + (panels << single) * LANES - 1, 1);
        UNROLL for (int s = 0; s < sets; s++) {
            UNROLL for (int p = 0; p < panels; p++) sums[s][i][p] = (vec){0};
        }
    }
    flr_prefetch prefetch = *shared;
    const double *a = t.a.hi, *b = t.b.hi;
    for (ptrdiff_t left = t.depth; left > 0; left -= FLR_ROW_GROUP) {
        prefetch_step(&prefetch);
        UNROLL for (int r = 0; r < FLR_ROW_GROUP; r++, a += LANES, b += LANES) {
            vec right[TILE_PANELS];
            UNROLL for (int p = 0; p < panels; p++) right[p] = vec_load(b + p * t.panel_step);
            UNROLL for (int i = 0; i < rows; i++) {
                vec *sum = sums[r % sets][i], factor = vec_all_as(single, a, i);
                UNROLL for (int p = 0; p < panels; p++) sum[p] =
                    vec_accumulate_as(single, factor, right[p], sum[p]);
            }
        }
    }
    *shared = prefetch;
}

FLR_INLINE void plain_tile_of(int rows, int panels, tile t, flr_prefetch *prefetch) {
    /* A small tile keeps several sets of sums, or it would wait on the latency of each addition. */
    int sets = rows * panels <= 3 ? 4 : rows * panels <= 6 ? 2 : 1;
    vec sums[4][LANES][TILE_PANELS];
    sum_tile(false, rows, panels, sets, t, sums, prefetch);
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int p = 0; p < panels; p++) {
            UNROLL for (int s = 1; s < sets; s++) sums[0][i][p] += sums[s][i][p];
            double *out = t.out.hi + i * t.out_step + p * LANES;
            vec_store(out, vec_load(out) + sums[0][i][p]);
        }
    }
}

/* Float32 panels are twice as wide. Of the sums, so many rows and columns are wanted. */
FLR_INLINE void single_tile_of(int panels, ptrdiff_t rows, ptrdiff_t columns, tile t,
                               flr_prefetch *prefetch) {
    vec sums[1][LANES][TILE_PANELS];
    sum_tile(true, LANES, panels, 1, t, sums, prefetch);
    UNROLL for (int i = 0; i < LANES; i++) {
        UNROLL for (int half = 0; half < 2 * panels; half++) {
            double *out = t.out.hi + i * t.out_step + half * LANES;
            if (i < rows && (half + 1 < 2 * panels || half * LANES < columns))
                vec_store(out, vec_load(out) + vec_widen(sums[0][i][half / 2], half % 2));
        }
    }
}

/* A double-double tile, one panel wide. The norms of its columns bound the sums. */
FLR_INLINE void precise_tile_of(bool has_lo, int rows, tile t, const double *a_norms, vec b_norms,
                                flr_prefetch *shared) {
    vdd sums[LANES];
    vec lows[LANES]; /* of whole row groups: a second level keeps their own rounding small */
    UNROLL for (int i = 0; i < rows; i++) {
        sums[i].hi = 3 * a_norms[i] * b_norms;
        lows[i] = (vec){0};
    }
    flr_prefetch prefetch = *shared;
    for (ptrdiff_t group = 0; group < t.depth; group += FLR_ROW_GROUP) {
        prefetch_step(&prefetch);
        UNROLL for (int i = 0; i < rows; i++) sums[i].lo = -(vec){0};
        UNROLL for (int r = 0; r < FLR_ROW_GROUP; r++) {
            ptrdiff_t at = (group + r) * LANES;
            vdd right = vdd_load_if(has_lo, t.b, at);
            UNROLL for (int i = 0; i < rows; i++) {
                vdd left = {vec_all(t.a.hi[at + i]), vec_all(has_lo ? t.a.lo[at + i] : 0)};
                sums[i] = vdd_anchored_fma(left, has_lo, right, has_lo, sums[i]);
                sums[i].lo = vec_hold(sums[i].lo);
            }
        }
        UNROLL for (int i = 0; i < rows; i++) lows[i] += sums[i].lo;
    }
    *shared = prefetch;
    UNROLL for (int i = 0; i < rows; i++) {
        vdd sum = {sums[i].hi - 3 * a_norms[i] * b_norms, lows[i]};
        sum = vdd_loose_add(vdd_load(t.out, i * t.out_step), sum);
        vdd_store(t.out, i * t.out_step, vdd_sum(sum.hi, sum.lo));
    }
}

FLR_INLINE void plain_tile_with(int rows, ptrdiff_t panels, tile t, flr_prefetch *prefetch) {
    WITH_CONSTANT(panels, TILE_PANELS, plain_tile_of(rows, constant, t, prefetch))
}

__attribute__((noinline)) static void plain_tile(ptrdiff_t rows, ptrdiff_t panels, const tile *t,
                                                 flr_prefetch *prefetch) {
    WITH_CONSTANT(rows, LANES, plain_tile_with(constant, panels, *t, prefetch))
}

__attribute__((noinline)) static void single_tile(ptrdiff_t rows, ptrdiff_t columns, const tile *t,
                                                  flr_prefetch *prefetch) {
    WITH_CONSTANT(flr_ceil_div(columns, 2 * LANES), TILE_PANELS,
                  single_tile_of(constant, rows, columns, *t, prefetch))
}

__attribute__((noinline)) static void precise_tile(ptrdiff_t rows, const tile *t,
                                                   const double *a_norms, vec b_norms,
                                                   flr_prefetch *prefetch) {
    WITH_CONSTANT(rows, LANES,
                  WITH_FLAG(t->a.lo, precise_tile_of, constant, *t, a_norms, b_norms, prefetch))
}

static void cross(const flr_packed *packed, flr_range rows, flr_range columns, const flr_gram *gram,
                  flr_prefetch *prefetch) {
    bool precise = gram->cells.lo, single = gram->precision == FLR_SINGLE;
    ptrdiff_t width = precise ? LANES : (TILE_PANELS * LANES) << single;
    tile t = {.depth = packed->rows, .panel_step = packed->panel_step, .out_step = gram->step};
    double norms[FLR_BAND];
    for (ptrdiff_t top = rows.begin; top < rows.end; top += FLR_BAND) {
        ptrdiff_t bottom = top + FLR_BAND < rows.end ? top + FLR_BAND : rows.end;
        for (ptrdiff_t i = top; precise && i < bottom; i += LANES)
            vec_store(norms + (i - top), panel_norms(packed, i));

        for (ptrdiff_t j = columns.begin; j < columns.end && j < bottom; j += width) {
            vec b_norms = !precise   ? (vec){0}
                          : j >= top ? vec_load(norms + (j - top))
                                     : panel_norms(packed, j);
            t.b = dd_tail(packed->cells, (j / LANES >> single) * t.panel_step);
            for (ptrdiff_t i = top > j ? top : j; i < bottom; i += LANES) {
                ptrdiff_t height = bottom - i < LANES ? bottom - i : LANES;
                ptrdiff_t length = flr_min(width, flr_min(i + LANES, columns.end) - j);
                t.a = dd_tail(packed->cells, (i / LANES >> single) * t.panel_step +
                                                 (i / LANES & single) * (LANES / 2));
                t.out = dd_tail(gram->cells, i * gram->step + j);
                if (precise)
                    precise_tile(height, &t, norms + (i - top), b_norms, prefetch);
                else if (single)
                    single_tile(height, length, &t, prefetch);
                else
                    plain_tile(height, flr_ceil_div(length, LANES), &t, prefetch);
            }
        }
    }
}

static void cross_pair(const flr_packed *a, const flr_packed *b, flr_vector out, ptrdiff_t step,
                       flr_prefetch *prefetch) {
    tile t = {.depth = a->rows, .panel_step = b->panel_step, .out_step = step};
    double norms[FLR_BAND];
    for (ptrdiff_t top = 0; top < a->columns; top += FLR_BAND) {
        ptrdiff_t bottom = flr_min(top + FLR_BAND, a->columns);
        for (ptrdiff_t i = top; out.lo && i < bottom; i += LANES)
            vec_store(norms + (i - top), panel_norms(a, i));
        for (ptrdiff_t j = 0; j < b->columns; j += out.lo ? LANES : TILE_PANELS * LANES) {
            vec b_norms = out.lo ? panel_norms(b, j) : (vec){0};
            t.b = dd_tail(b->cells, j / LANES * b->panel_step);
            for (ptrdiff_t i = top; i < bottom; i += LANES) {
                ptrdiff_t height = flr_min(LANES, bottom - i);
                t.a = dd_tail(a->cells, i / LANES * a->panel_step);
                t.out = dd_tail(out, i * step + j);
                if (out.lo)
                    precise_tile(height, &t, norms + (i - top), b_norms, prefetch);
                else
                    plain_tile(height, flr_min(TILE_PANELS, flr_ceil_div(b->columns - j, LANES)),
                               &t, prefetch);
            }
        }
    }
}

/* A tile that packs `b` as it goes, and whose last row is the squares of b. */
FLR_INLINE void packing_tile_of(bool floats, int rows, int panels, tile t, row_panels from,
                                flr_prefetch *shared) {
    vec sums[LANES][TILE_PANELS], centres[TILE_PANELS];
    int size = floats ? 4 : 8;
    UNROLL for (int p = 0; p < panels; p++) {
        centres[p] = vec_load(from.centre + p * LANES);
        UNROLL for (int i = 0; i < rows; i++) sums[i][p] = (vec){0};
    }
    flr_prefetch prefetch = *shared;
    for (ptrdiff_t r = 0; r < t.depth; r++, from.start += from.row_step) {
        if (r % FLR_ROW_GROUP == 0)
            prefetch_step(&prefetch);
        vec right[TILE_PANELS];
        UNROLL for (int p = 0; p < panels; p++) {
            if (p * LANES * size % 64 == 0) /* two tiles on */
                prefetch_near(from.start, (2 * TILE_PANELS + p) * LANES * size);
            right[p] = vec_load_as(floats, from.start + p * LANES * size) - centres[p];
            sums[rows - 1][p] = vec_accumulate(right[p], right[p], sums[rows - 1][p]);
        }
        UNROLL for (int p = 0; p < panels; p++) {
            if (t.b.hi)
                vec_store(t.b.hi + p * t.panel_step + r * LANES, right[p]);
        }
        UNROLL for (int i = 0; i < rows - 1; i++) {
            vec factor = vec_all(t.a.hi[r * LANES + i]);
            UNROLL for (int p = 0; p < panels; p++) sums[i][p] =
                vec_accumulate(factor, right[p], sums[i][p]);
        }
    }
    *shared = prefetch;
    UNROLL for (int p = 0; p < panels; p++) {
        for (ptrdiff_t r = t.depth; t.b.hi && r % FLR_ROW_GROUP; r++)
            vec_store(t.b.hi + p * t.panel_step + r * LANES, (vec){0});
        UNROLL for (int i = 0; i < rows; i++) {
            double *out = t.out.hi + i * t.out_step + p * LANES;
            vec_store(out, vec_load(out) + sums[i][p]);
        }
    }
}

FLR_INLINE void packing_tile_with(int rows, ptrdiff_t panels, const tile *t, const row_panels *from,
                                  flr_prefetch *prefetch) {
    WITH_CONSTANT(panels, TILE_PANELS,
                  WITH_FLAG(from->floats, packing_tile_of, rows, constant, *t, *from, prefetch))
}

__attribute__((noinline)) static void packing_tile(ptrdiff_t rows, ptrdiff_t panels, const tile *t,
                                                   const row_panels *from, flr_prefetch *prefetch) {
    WITH_CONSTANT(rows, LANES, packing_tile_with(constant, panels, t, from, prefetch))
}

/* The columns of `a` past its whole panels ride with the packing. */
static ptrdiff_t cross_data(flr_packer *packer, ptrdiff_t row, ptrdiff_t column,
                            const flr_packed *a, const flr_packed *b, double *out, ptrdiff_t step) {
    row_panels from = find_panels(packer, row, a->rows, column, b->columns);
    flr_packed whole = *a, part = *b;
    whole.columns = a->columns / LANES * LANES;
    tile t = {dd_tail(a->cells, a->columns / LANES * a->panel_step),
              {whole.columns ? b->cells.hi : NULL, NULL},
              .depth = a->rows,
              .panel_step = b->panel_step,
              .out_step = step};
    for (ptrdiff_t j = 0; j < from.columns; j += part.columns) {
        part.columns = flr_min(TILE_PANELS * LANES, from.columns - j);
        t.out.hi = out + whole.columns * step + j;
        packing_tile(a->columns - whole.columns + 1, part.columns / LANES, &t, &from,
                     &packer->prefetch);
        cross_pair(&whole, &part, (flr_vector){out + j, NULL}, step, &packer->prefetch);
        from.start += part.columns / LANES * from.panel_step;
        from.centre += part.columns;
    }
    return from.columns;
}

static void add_squares(const flr_packed *packed, flr_vector sums) {
    for (ptrdiff_t c = 0; c < packed->columns; c += LANES) {
        flr_vector panel = dd_tail(packed->cells, c / LANES * packed->panel_step);
        vec norms = panel_norms(packed, c), anchor = 3 * norms * norms, hi = anchor, lo = {0};
        for (ptrdiff_t group = 0; group < packed->rows; group += FLR_ROW_GROUP) {
            vdd sum = {hi, {0}};
            UNROLL for (int r = 0; r < FLR_ROW_GROUP; r++) {
                vdd cells = vdd_load_if(panel.lo, panel, (group + r) * LANES);
                sum = vdd_anchored_fma(cells, true, cells, true, sum);
            }
            hi = sum.hi;
            lo += sum.lo;
        }
        vdd total = vdd_loose_add(vdd_load(sums, c), (vdd){hi - anchor, lo});
        vdd_store(sums, c, vdd_sum(total.hi, total.lo));
    }
}
