/* Products of a block with vectors. */

static row_panels panels_of(const flr_packed *packed) {
    return (row_panels){.start = (const char *)packed->cells.hi,
                        .columns = packed->columns,
                        .row_step = LANES * sizeof(double),
                        .panel_step = packed->panel_step * (ptrdiff_t)sizeof(double)};
}

/* Row i of a group in one panel. Rows from `count` on repeat the first, for they may not exist. */
FLR_INLINE vec load_row(const row_panels *panels, const char *start, ptrdiff_t column, int i,
                        ptrdiff_t count, bool floats, bool as_given) {
    vec cells = vec_load_as(floats, start + (i < count ? i : 0) * panels->row_step);
    return as_given ? cells
                    : vec_fma(cells, vec_load(panels->scale + column),
                              -vec_load(panels->centre + column));
}

FLR_INLINE void multiply_group(const row_panels *panels, ptrdiff_t r, ptrdiff_t count, bool floats,
                               bool as_given, const double *vector, double *products,
                               flr_prefetch *prefetch) {
    vec sums[FLR_ROW_GROUP];
    UNROLL for (int i = 0; i < FLR_ROW_GROUP; i++) sums[i] = (vec){0};
    const char *start = panels->start + r * panels->row_step;
    for (ptrdiff_t c = 0; c < panels->columns; c += LANES, start += panels->panel_step) {
        prefetch_step(prefetch);
        vec factors = vec_load(vector + c);
        UNROLL for (int i = 0; i < FLR_ROW_GROUP; i++) sums[i] = vec_accumulate(
            load_row(panels, start, c, i, count, floats, as_given), factors, sums[i]);
    }
    UNROLL for (int part = 0; part < FLR_ROW_GROUP / LANES; part++) {
        double *out = products + r + part * LANES;
        vec_store(out, vec_load(out) + vec_totals(sums + part * LANES));
    }
}

FLR_INLINE void multiply_panels(row_panels panels, ptrdiff_t rows, bool floats, bool as_given,
                                const double *vector, double *products, flr_prefetch *shared) {
    flr_prefetch prefetch = *shared;
    ptrdiff_t r = 0;
    for (; r + FLR_ROW_GROUP <= rows; r += FLR_ROW_GROUP)
        multiply_group(&panels, r, FLR_ROW_GROUP, floats, as_given, vector, products, &prefetch);
    if (r < rows)
        multiply_group(&panels, r, rows - r, floats, as_given, vector, products, &prefetch);
    *shared = prefetch;
}

static vec panel_norms(const flr_packed *packed, ptrdiff_t column) {
    const double *panel = packed->cells.hi + column / LANES * packed->panel_step;
    vec sums[FLR_ROW_GROUP] = {0};
    for (ptrdiff_t r = 0; r < packed->rows; r += FLR_ROW_GROUP, panel += FLR_ROW_GROUP * LANES) {
        UNROLL for (int i = 0; i < FLR_ROW_GROUP; i++) {
            vec cells = vec_load(panel + i * LANES);
            sums[i] = vec_fma(cells, cells, sums[i]);
        }
    }
    return vec_sqrt(((sums[0] + sums[1]) + (sums[2] + sums[3])) +
                    ((sums[4] + sums[5]) + (sums[6] + sums[7])));
}

FLR_INLINE void multiply_precise(bool has_lo, flr_packed packed, const double *vector,
                                 flr_vector products, flr_prefetch *shared) {
    vec bounds = {0};
    for (ptrdiff_t c = 0; c < packed.columns; c += LANES) {
        vec sizes = panel_norms(&packed, c) * vec_load(vector + c);
        bounds += vec_select(sizes < 0, -sizes, sizes);
    }
    /* In the middle of a binade, so that all lanes round to one grid and add up exactly. */
    vec anchor = vec_all(6 / flr_unit_scale(vec_total(bounds)));
    flr_prefetch prefetch = *shared;
    for (ptrdiff_t r = 0; r < packed.rows; r += LANES) {
        vec hi[LANES], lo[LANES];
        UNROLL for (int i = 0; i < LANES; i++) {
            hi[i] = anchor;
            lo[i] = (vec){0};
        }
        for (ptrdiff_t c = 0, at = r * LANES; c < packed.columns;
             c += LANES, at += packed.panel_step) {
            prefetch_step(&prefetch);
            vdd factors = {vec_load(vector + c), {0}};
            UNROLL for (int i = 0; i < LANES; i++) {
                vdd sum = vdd_anchored_fma(vdd_load_if(has_lo, packed.cells, at + i * LANES),
                                           has_lo, factors, false, (vdd){hi[i], lo[i]});
                hi[i] = sum.hi;
                lo[i] = sum.lo;
            }
        }
        UNROLL for (int i = 0; i < LANES; i++) hi[i] -= anchor;
        vdd total = vdd_loose_add(vdd_load(products, r), (vdd){vec_totals(hi), vec_totals(lo)});
        vdd_store(products, r, vdd_sum(total.hi, total.lo));
    }
    *shared = prefetch;
}

static void multiply(const flr_packed *packed, const double *vector, flr_vector products,
                     flr_prefetch *prefetch) {
    if (products.lo)
        WITH_FLAG(packed->cells.lo, multiply_precise, *packed, vector, products, prefetch);
    else
        multiply_panels(panels_of(packed), padded_rows(packed->rows), false, true, vector,
                        products.hi, prefetch);
}

FLR_INLINE vec masked_fma(vec cells, vec factors, vec sum, bool masked) {
    return vec_accumulate(masked ? vec_select(factors == 0, factors, cells) : cells, factors, sum);
}

FLR_INLINE void gather_group(const row_panels *panels, ptrdiff_t r, ptrdiff_t count, bool floats,
                             bool as_given, bool masked, const double *products, double *sums,
                             flr_prefetch *prefetch) {
    vec factors[FLR_ROW_GROUP];
    UNROLL for (int i = 0; i < FLR_ROW_GROUP; i++) factors[i] = vec_all(products[r + i]);
    const char *start = panels->start + r * panels->row_step;
    for (ptrdiff_t c = 0; c < panels->columns; c += LANES, start += panels->panel_step) {
        prefetch_step(prefetch);
        vec parts[2] = {0};
        UNROLL for (int i = 0; i < FLR_ROW_GROUP; i++) parts[i % 2] =
            masked_fma(load_row(panels, start, c, i, count, floats, as_given), factors[i],
                       parts[i % 2], masked);
        vec_store(sums + c, vec_load(sums + c) + (parts[0] + parts[1]));
    }
}

FLR_INLINE void gather_panels(row_panels panels, ptrdiff_t rows, bool floats, bool as_given,
                              bool masked, const double *products, double *sums,
                              flr_prefetch *shared) {
    flr_prefetch prefetch = *shared;
    ptrdiff_t r = 0;
    for (; r + FLR_ROW_GROUP <= rows; r += FLR_ROW_GROUP)
        gather_group(&panels, r, FLR_ROW_GROUP, floats, as_given, masked, products, sums,
                     &prefetch);
    if (r < rows)
        gather_group(&panels, r, rows - r, floats, as_given, masked, products, sums, &prefetch);
    *shared = prefetch;
}

FLR_INLINE void multiply_transposed_precise(bool has_lo, flr_packed packed, flr_vector products,
                                            flr_vector sums, flr_prefetch *shared) {
    enum { CHAINS = 4 };
    double norm = sqrt(dot_plain(products.hi, products.hi, packed.rows));
    flr_prefetch prefetch = *shared;
    for (ptrdiff_t c = 0; c < packed.columns; c += LANES) {
        flr_vector panel = dd_tail(packed.cells, c / LANES * packed.panel_step);
        vec anchor = 3 * norm * panel_norms(&packed, c);
        vdd parts[CHAINS], total = vdd_load(sums, c);
        UNROLL for (int s = 0; s < CHAINS; s++) parts[s] = (vdd){anchor, {0}};
        for (ptrdiff_t group = 0; group < packed.rows; group += FLR_ROW_GROUP) {
            prefetch_step(&prefetch);
            UNROLL for (int i = 0; i < FLR_ROW_GROUP; i++) {
                ptrdiff_t r = group + i;
                vdd factor = {vec_all(products.hi[r]), vec_all(products.lo[r])};
                parts[i % CHAINS] = vdd_anchored_fma(vdd_load_if(has_lo, panel, r * LANES), has_lo,
                                                     factor, true, parts[i % CHAINS]);
            }
        }
        UNROLL for (int s = 0; s < CHAINS; s++) total =
            vdd_loose_add(total, (vdd){parts[s].hi - anchor, parts[s].lo});
        vdd_store(sums, c, vdd_sum(total.hi, total.lo));
    }
    *shared = prefetch;
}

static void multiply_transposed(const flr_packed *packed, flr_vector products, flr_vector sums,
                                flr_prefetch *prefetch) {
    if (products.lo)
        WITH_FLAG(packed->cells.lo, multiply_transposed_precise, *packed, products, sums, prefetch);
    else
        gather_panels(panels_of(packed), padded_rows(packed->rows), false, true, false, products.hi,
                      sums.hi, prefetch);
}

/* ---- Straight from the data, by the same two routes as packing ---- */

/* View a panel in float64, with any remainders added in. */
static void view_plain_panel(const flr_packer *packer, ptrdiff_t row, ptrdiff_t rows,
                             ptrdiff_t column, column_view views[LANES]) {
    ptrdiff_t columns = flr_width(&packer->design->model) - column;
    if (!view_panel(packer, row, rows, column, columns, false, views))
        return;
    for (int c = 0; c < LANES; c++) {
        column_view view = views[c];
        double *cells = packer->scratch + 2 * c * padded_rows(rows);
        for (ptrdiff_t r = 0; view.remainders && r < padded_rows(rows); r += LANES)
            vec_store(cells + r, centred(vec_load_first(false, view.values + r, rows - r),
                                         vec_load_first(false, view.remainders + r, rows - r),
                                         vec_all(view.scale), vec_all(view.centre))
                                     .hi);
        if (view.remainders)
            views[c] = (column_view){cells, NULL, 1, 0};
    }
}

/* Add a panel's columns to the products or, if transposed, its products to the sums. */
FLR_INLINE void multiply_views(const column_view views[LANES], int count, ptrdiff_t rows,
                               bool transposed, bool masked, const double *in, double *out,
                               flr_prefetch *shared) {
    vec scales[LANES], centres[LANES], others[LANES];
    const double *values[LANES];
    UNROLL for (int c = 0; c < LANES; c++) {
        values[c] = views[c].values;
        scales[c] = vec_all(views[c].scale);
        centres[c] = vec_all(-views[c].centre);
        others[c] = vec_all(transposed ? 0 : in[c]);
    }
    flr_prefetch prefetch = *shared;
    for (ptrdiff_t group = 0; group < rows; group += FLR_ROW_GROUP) {
        prefetch_step(&prefetch);
        UNROLL for (int part = 0; part < FLR_ROW_GROUP; part += LANES) {
            vec products = vec_load((transposed ? in : out) + group + part);
            UNROLL for (int c = 0; c < count; c++) {
                vec cells =
                    vec_fma(vec_load_first(false, values[c] + group + part, rows - group - part),
                            scales[c], centres[c]);
                if (transposed)
                    others[c] = masked_fma(cells, products, others[c], masked);
                else
                    products = vec_fma(cells, others[c], products);
            }
            if (!transposed)
                vec_store(out + group + part, products);
        }
    }
    *shared = prefetch;
    if (transposed)
        vec_store(out, vec_load(out) + vec_totals(others));
}

/* A vector from row r on, of each column in the first panel of a run. */
FLR_INLINE void load_columns(bool floats, const row_panels *run, ptrdiff_t r, ptrdiff_t rows,
                             vec cells[LANES]) {
    const char *values = run->start + r * (floats ? 4 : 8);
    if (r + LANES <= rows) {
        UNROLL for (int c = 0; c < LANES; c++, values = step_on(values, run->row_step)) cells[c] =
            vec_load_as(floats, values);
        return;
    }
    lane_set lanes = lanes_from(0, rows - r);
    UNROLL for (int c = 0; c < LANES; c++, values = step_on(values, run->row_step)) cells[c] =
        vec_load_lanes(floats, (uintptr_t)values, lanes, (vec){0});
}

/* The arguments of a product with the data, in either direction. */
typedef struct {
    flr_packer *packer;
    ptrdiff_t rows;
    const double *in;
    double *out;
    bool as_given; /* the basis does not change the columns at hand */
} product;

FLR_INLINE void by_rows_as(bool as_given, bool floats, bool transposed, bool masked,
                           const row_panels *panels, product p) {
    if (transposed)
        gather_panels(*panels, p.rows, floats, as_given, masked, p.in, p.out, &p.packer->prefetch);
    else
        multiply_panels(*panels, p.rows, floats, as_given, p.in, p.out, &p.packer->prefetch);
}

FLR_INLINE void by_rows(bool floats, bool transposed, bool masked, const row_panels *panels,
                        product p) {
    WITH_FLAG(p.as_given && !masked, by_rows_as, floats, transposed, masked, panels, p);
}

FLR_INLINE void by_columns(ptrdiff_t count, bool transposed, bool masked, const column_view *views,
                           product p) {
    WITH_CONSTANT(flr_ceil_div(count, 2), LANES / 2,
                  multiply_views(views, 2 * constant, p.rows, transposed, masked, p.in, p.out,
                                 &p.packer->prefetch));
}

/* Whole panels of plain columns that the basis leaves as they are. */
FLR_INLINE void multiply_run(bool floats, bool transposed, row_panels run, product p) {
    flr_prefetch prefetch = p.packer->prefetch;
    for (ptrdiff_t first = 0; first + LANES <= run.columns;
         first += LANES, run.start += run.panel_step) {
        vec others[LANES];
        UNROLL for (int c = 0; c < LANES; c++) others[c] =
            vec_all(transposed ? 0 : p.in[first + c]);
        for (ptrdiff_t r = 0; r < p.rows; r += LANES) {
            if (r % FLR_ROW_GROUP == 0)
                prefetch_step(&prefetch);
            vec products = vec_load((transposed ? p.in : p.out) + r), cells[LANES];
            load_columns(floats, &run, r, p.rows, cells);
            UNROLL for (int c = 0; c < LANES; c++) {
                if (transposed)
                    others[c] = vec_accumulate(cells[c], products, others[c]);
                else
                    products = vec_fma(cells[c], others[c], products);
            }
            if (!transposed)
                vec_store(p.out + r, products);
        }
        if (transposed)
            vec_store(p.out + first, vec_load(p.out + first) + vec_totals(others));
    }
    p.packer->prefetch = prefetch;
}

/* Whole panels of plain columns, or else one panel of any kind. Returns their width. */
FLR_INLINE ptrdiff_t by_other_panels(bool masked, bool transposed, ptrdiff_t row, ptrdiff_t column,
                                     product p) {
    ptrdiff_t left = flr_width(&p.packer->design->model) - column, done = 0;
    row_panels run = find_columns(p.packer, row, p.rows, column, left);
    if (run.columns >= LANES && p.as_given && !masked) {
        WITH_FLAG(run.floats, multiply_run, transposed, run, p);
        return run.columns / LANES * LANES;
    }
    flr_packed joined = {{p.packer->scratch, NULL}, p.rows, flr_min(left, LANES), 0};
    /* Narrow data goes by columns in any layout, so that a table and an array give the same bits.
     */
    if (column && left > 2 && !run.columns && join_pieces(p.packer, row, column, &joined)) {
        row_panels panel = panels_of(&joined);
        by_rows_as(true, false, transposed, masked, &panel, p);
        return LANES;
    }
    do {
        column_view views[LANES];
        if (done + LANES <= run.columns)
            view_columns(p.packer, &run, done, LANES, p.rows, views);
        else
            view_plain_panel(p.packer, row, p.rows, column, views);
        by_columns(flr_min(left, LANES), transposed, masked, views, p);
        p.in += transposed ? 0 : LANES;
        p.out += transposed ? LANES : 0;
        done += LANES;
    } while (done + LANES <= run.columns);
    return done;
}

FLR_INLINE void multiply_data_as(bool masked, bool transposed, ptrdiff_t row, product p) {
    ptrdiff_t width = flr_width(&p.packer->design->model);
    for (ptrdiff_t c = 0, done; c < width; c += done) {
        row_panels panels = find_panels(p.packer, row, p.rows, c, width - c);
        p.as_given &= c < p.packer->design->model.features;
        done = panels.columns;
        if (done)
            WITH_FLAG(panels.floats, by_rows, transposed, masked, &panels, p);
        else
            done = by_other_panels(masked, transposed, row, c, p);
        p.in += transposed ? 0 : done;
        p.out += transposed ? done : 0;
    }
}

static void multiply_data(flr_packer *packer, ptrdiff_t row, ptrdiff_t rows, const double *vector,
                          double *products) {
    if (packer->design->model.factors)
        cache_features(packer, row, rows);
    multiply_data_as(false, false, row,
                     (product){packer, rows, vector, products, packer->as_given});
    for (ptrdiff_t r = rows; r % FLR_ROW_GROUP; r++)
        products[r] = 0;
}

/* Follows multiply_data on the same rows, and relies on the features that it cached. */
static void multiply_data_transposed(flr_packer *packer, ptrdiff_t row, ptrdiff_t rows,
                                     const double *products, bool masked, double *sums) {
    WITH_FLAG(masked, multiply_data_as, true, row,
              (product){packer, rows, products, sums, packer->as_given});
}
