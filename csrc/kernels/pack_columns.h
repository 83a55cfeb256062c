/* Panels from columns of any kind, transposed in registers. */

/* One column on its way into a panel: its cells will be (values + remainders) * scale - centre. */
typedef struct {
    const double *values, *remainders;
    double scale, centre;
} column_view;

FLR_INLINE ptrdiff_t padded_rows(ptrdiff_t rows) {
    return (rows + FLR_ROW_GROUP - 1) / FLR_ROW_GROUP * FLR_ROW_GROUP;
}

/* `scratch` holds two padded columns. */
FLR_INLINE column_view view_variable(const flr_packer *packer, ptrdiff_t variable, ptrdiff_t row,
                                     ptrdiff_t rows, double *scratch) {
    const flr_design *design = packer->design;
    ptrdiff_t stored = flr_stored_variable(design, variable);
    column_view view = {find_doubles(design, stored, row, rows), NULL,
                        packer->basis->scale[variable], packer->basis->centre[variable]};
    if (view.values)
        return view;
    view.values = fetch(design, stored, row, rows, scratch);
    view.remainders =
        fetch_remainders(design, stored, row, rows, view.values, scratch + padded_rows(rows));
    return view;
}

/* Polynomial terms are products of cached features: as first factors, then as later ones. */
static flr_vector cached_feature(const flr_packer *packer, ptrdiff_t feature, bool first,
                                 ptrdiff_t rows) {
    bool apart = first && !packer->design->model.intercept;
    double *hi = packer->scratch + 2 * padded_rows(rows) * (LANES + 2 * feature + apart);
    return (flr_vector){hi, hi + padded_rows(rows)};
}

static void cache_features(const flr_packer *packer, ptrdiff_t row, ptrdiff_t rows) {
    const flr_model *model = &packer->design->model;
    for (ptrdiff_t feature = 0; feature < model->features; feature++) {
        column_view view = view_variable(packer, feature, row, rows, packer->scratch);
        const double *remainders = view.remainders ? view.remainders : ZEROS;
        for (int first = 0; first <= !model->intercept; first++) {
            flr_vector cache = cached_feature(packer, feature, first, rows);
            for (ptrdiff_t r = 0; r < padded_rows(rows); r += LANES)
                vdd_store(cache, r,
                          centred(vec_load_first(false, view.values + r, rows - r),
                                  vec_load_first(false, remainders + r, rows - r),
                                  vec_all(view.scale), vec_all(first ? 0 : view.centre)));
        }
    }
}

static column_view view_term(const flr_packer *packer, ptrdiff_t term, ptrdiff_t rows, bool precise,
                             double *scratch) {
    const flr_model *model = &packer->design->model;
    const int32_t *factors = model->factors + term * model->degree;
    flr_vector product = cached_feature(packer, factors[0], true, rows);
    flr_vector out = {scratch, scratch + padded_rows(rows)};
    for (ptrdiff_t k = 1; k < model->degree && factors[k] >= 0; k++, product = out) {
        flr_vector factor = cached_feature(packer, factors[k], false, rows);
        for (ptrdiff_t r = 0; r < padded_rows(rows); r += LANES) {
            if (precise)
                vdd_store(out, r,
                          vdd_normalize(vdd_loose_mul(vdd_load(product, r), vdd_load(factor, r))));
            else
                vec_store(out.hi + r, vec_load(product.hi + r) * vec_load(factor.hi + r));
        }
    }
    return (column_view){product.hi, precise ? product.lo : NULL, 1, 0};
}

static column_view view_column(const flr_packer *packer, ptrdiff_t column, ptrdiff_t row,
                               ptrdiff_t rows, bool precise, double *scratch) {
    const flr_model *model = &packer->design->model;
    if (column == model->terms + model->targets)
        return (column_view){ZEROS, NULL, 0, -1};
    if (column >= model->terms)
        column += model->features - model->terms;
    else if (model->factors)
        return view_term(packer, column, rows, precise, scratch);
    return view_variable(packer, column, row, rows, scratch);
}

FLR_INLINE void transpose_as(flr_packer *packer, const column_view views[LANES], flr_packed packed,
                             bool precise, bool remainders, bool whole) {
    vec scale, centre;
    const double *values[LANES];
    UNROLL for (int c = 0; c < LANES; c++) {
        scale[c] = views[c].scale;
        centre[c] = views[c].centre;
        values[c] = views[c].values;
    }
    flr_prefetch prefetch = packer->prefetch;
    for (ptrdiff_t group = 0; group < packed.rows; group += FLR_ROW_GROUP) {
        prefetch_step(&prefetch);
        UNROLL for (int part = 0; part < FLR_ROW_GROUP; part += LANES) {
            ptrdiff_t r = group + part;
            vec hi[LANES], lo[LANES];
            UNROLL for (int c = 0; c < LANES; c++) {
                hi[c] = vec_load_first(false, values[c] + r, whole ? LANES : packed.rows - r);
                lo[c] = remainders && views[c].remainders
                            ? vec_load_first(false, views[c].remainders + r, packed.rows - r)
                            : (vec){0};
            }
            vec_transpose(hi);
            vec_transpose(lo);
            UNROLL for (int i = 0; i < LANES; i++) {
                ptrdiff_t at = (r + i) * LANES;
                if (!remainders)
                    put(packed.cells, at, precise, hi[i], scale, centre);
                else if (precise)
                    vdd_store(packed.cells, at, centred(hi[i], lo[i], scale, centre));
                else
                    vec_store(packed.cells.hi + at, centred(hi[i], lo[i], scale, centre).hi);
            }
        }
    }
    packer->prefetch = prefetch;
}

static const double *widen_floats(const char *values, ptrdiff_t rows, double *scratch) {
    for (ptrdiff_t r = 0; r < rows; r += LANES)
        vec_store(scratch + r, vec_load_first(true, values + r * 4, rows - r));
    return scratch;
}

/* Of so many columns from `column` on, those that one block holds as plain floats, each in one
 * piece. Here the steps are from one column to the next, and from one panel to the next. */
static row_panels find_columns(const flr_packer *packer, ptrdiff_t row, ptrdiff_t rows,
                               ptrdiff_t column, ptrdiff_t columns) {
    const flr_design *design = packer->design;
    ptrdiff_t plain = end_of_plain(design, column);
    if (column + 1 >= plain || rows < LANES || design->order)
        return (row_panels){0};
    ptrdiff_t variable = flr_stored_variable(design, column);
    const flr_block *block = block_of_rows(design, variable, design->first_row + row, rows);
    bool floats = block && block->values.type == FLR_FLOAT32;
    if (!block || block->values.row_step != (floats ? 4 : 8))
        return (row_panels){0};
    ptrdiff_t available =
        flr_min(plain - column, block->first_variable + block->variables - variable);
    return (row_panels){address_of(design, block, variable, row),
                        flr_min(columns, available),
                        block->values.column_step,
                        LANES * block->values.column_step,
                        floats,
                        packer->basis->scale + column,
                        packer->basis->centre + column};
}

/* The last square of a panel overlaps the one before it, so no column is read past its end. */
FLR_INLINE void turn_panels_as(bool floats, bool precise, flr_prefetch *shared, row_panels from,
                               flr_packed packed) {
    flr_prefetch prefetch = *shared;
    for (ptrdiff_t c = 0; c + LANES <= from.columns; c += LANES, from.start += from.panel_step) {
        vec scale = vec_load(from.scale + c), centre = vec_load(from.centre + c), square[LANES];
        for (ptrdiff_t next = 0; next < packed.rows; next += LANES) {
            ptrdiff_t r = flr_min(next, packed.rows - LANES);
            const char *values = from.start + r * (floats ? 4 : 8);
            if (next % FLR_ROW_GROUP == 0)
                prefetch_step(&prefetch);
            UNROLL for (int i = 0; i < LANES; i++) {
                square[i] = vec_load_as(floats, values);
                values = i + 1 < LANES ? step_on(values, from.row_step) : values;
            }
            vec_transpose(square);
            UNROLL for (int i = 0; i < LANES; i++)
                put(packed.cells, (r + i) * LANES, precise, square[i], scale, centre);
        }
        packed.cells = dd_tail(packed.cells, packed.panel_step);
    }
    *shared = prefetch;
}

/* Pack the whole panels of such columns that `packed` starts with, and return their width. */
__attribute__((noinline)) static ptrdiff_t turn_panels(flr_packer *packer, ptrdiff_t row,
                                                       ptrdiff_t column, const flr_packed *packed) {
    if (packed->columns < LANES)
        return 0;
    row_panels from = find_columns(packer, row, packed->rows, column, packed->columns);
    if (packed->cells.lo)
        WITH_FLAG(from.floats, turn_panels_as, true, &packer->prefetch, from, *packed);
    else
        WITH_FLAG(from.floats, turn_panels_as, false, &packer->prefetch, from, *packed);
    return from.columns / LANES * LANES;
}

/* View `count` of such columns, from the `first` on. */
FLR_INLINE void view_columns(const flr_packer *packer, const row_panels *from, ptrdiff_t first,
                             ptrdiff_t count, ptrdiff_t rows, column_view views[LANES]) {
    for (ptrdiff_t c = 0; c < count; c++) {
        const char *values = from->start + (first + c) * from->row_step;
        views[c] = (column_view){
            from->floats ? widen_floats(values, rows, packer->scratch + 2 * c * padded_rows(rows))
                         : (const double *)values,
            NULL, from->scale[first + c], from->centre[first + c]};
    }
}

FLR_INLINE void turn_rows(bool floats, row_panels from, ptrdiff_t rows, double *scratch) {
    lane_set lanes = lanes_from(0, from.columns);
    for (ptrdiff_t next = 0; next < rows; next += LANES) {
        ptrdiff_t r = flr_min(next, rows - LANES);
        const char *values = from.start + r * from.row_step;
        vec square[LANES];
        UNROLL for (int i = 0; i < LANES; i++) {
            square[i] = vec_load_lanes(floats, (uintptr_t)values, lanes, (vec){0});
            values = i + 1 < LANES ? step_on(values, from.row_step) : values;
        }
        vec_transpose(square);
        UNROLL for (int c = 0; c < LANES; c++) {
            if (c < from.columns)
                vec_store(scratch + 2 * c * padded_rows(rows) + r, square[c]);
        }
    }
}

/* View up to so many columns that lie row by row, if they repay a transpose. Returns their count.
 */
static ptrdiff_t view_rows(const flr_packer *packer, ptrdiff_t row, ptrdiff_t rows,
                           ptrdiff_t column, ptrdiff_t columns, double *scratch,
                           column_view *views) {
    row_panels from = find_rows(packer, row, rows, column, columns);
    if (2 * from.columns < LANES || from.columns < 2 || rows < LANES)
        return 0;
    WITH_FLAG(from.floats, turn_rows, from, rows, scratch);
    for (ptrdiff_t c = 0; c < from.columns; c++)
        views[c] =
            (column_view){scratch + 2 * c * padded_rows(rows), NULL, from.scale[c], from.centre[c]};
    return from.columns;
}

/* View a panel of which `columns` exist. Returns whether any has remainders. */
static bool view_panel(const flr_packer *packer, ptrdiff_t row, ptrdiff_t rows, ptrdiff_t column,
                       ptrdiff_t columns, bool precise, column_view views[LANES]) {
    bool remainders = false;
    row_panels leading = find_columns(packer, row, rows, column, flr_min(columns, LANES));
    view_columns(packer, &leading, 0, leading.columns, rows, views);
    for (ptrdiff_t c = leading.columns; c < LANES; c++) {
        double *scratch = packer->scratch + 2 * c * padded_rows(rows);
        bool starts_array = c < columns && (!c || column + c == packer->design->model.terms);
        ptrdiff_t turned = starts_array ? view_rows(packer, row, rows, column + c,
                                                    flr_min(columns, LANES) - c, scratch, views + c)
                                        : 0;
        if (turned) {
            c += turned - 1;
            continue;
        }
        views[c] = c < columns ? view_column(packer, column + c, row, rows, precise, scratch)
                               : (column_view){ZEROS, NULL, 0, 0};
        remainders |= views[c].remainders != NULL;
    }
    return remainders;
}

/* Pack the first panel of `packed`. */
static void transpose_panel(flr_packer *packer, ptrdiff_t row, ptrdiff_t column,
                            const flr_packed *packed) {
    column_view views[LANES];
    bool precise = packed->cells.lo;
    bool remainders =
        view_panel(packer, row, packed->rows, column, packed->columns, precise, views);
    if (remainders)
        transpose_as(packer, views, *packed, precise, true, false);
    else if (precise)
        transpose_as(packer, views, *packed, true, false, false);
    else if (packed->rows % FLR_ROW_GROUP)
        transpose_as(packer, views, *packed, false, false, false);
    else
        transpose_as(packer, views, *packed, false, false, true);
}
