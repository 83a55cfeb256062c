/* Packing: a block of the user's data becomes a block of Z. Panels come straight from rows that
 * hold their columns side by side, and otherwise from columns, transposed. */

static const double ZEROS[FLR_MOST_ROWS];

/* One column on its way into a panel: its cells will be (values + remainders) * scale - centre. */
typedef struct {
    const double *values, *remainders;
    double scale, centre;
} column_view;

FLR_INLINE vdd centred(vec values, vec remainders, vec scale, vec centre) {
    vdd sum = vdd_sum(values * scale, -centre);
    return vdd_sum(sum.hi, vec_fma(remainders, scale, sum.lo));
}

FLR_INLINE void put(flr_vector cells, ptrdiff_t at, bool precise, vec values, vec scale,
                    vec centre) {
    if (precise)
        vdd_store(cells, at, vdd_sum(values * scale, -centre));
    else
        vec_store(cells.hi + at, vec_fma(values, scale, -centre));
}

FLR_INLINE void copy_rows_as(flr_packer *packer, const char *start, ptrdiff_t row_step,
                             ptrdiff_t variable, flr_block block, bool floats, bool precise) {
    const double *scales = packer->basis->scale + variable;
    const double *centres = packer->basis->centre + variable;
    ptrdiff_t size = floats ? sizeof(float) : sizeof(double);
    flr_prefetch prefetch = packer->prefetch;
    for (ptrdiff_t r = 0; r < block.rows; r += FLR_ROW_GROUP) {
        ptrdiff_t at = r * LANES, left = block.rows - r;
        for (ptrdiff_t c = 0; c < block.columns; c += LANES, at += block.panel_step) {
            vec scale = vec_load(scales + c), centre = vec_load(centres + c);
            const char *from = start + r * row_step + c * size;
            prefetch_step(&prefetch);
            UNROLL for (int i = 0; i < FLR_ROW_GROUP; i++) {
                if (__builtin_expect(i >= left, 0))
                    break;
                const char *cell = from + i * row_step;
                put(block.cells, at + i * LANES, precise,
                    floats ? vec_load_floats(cell) : vec_load(cell), scale, centre);
            }
        }
    }
    packer->prefetch = prefetch;
}

/* Pack the whole panels at the start of `block` that one row-major source holds. Returns the count
 * of their columns. */
static ptrdiff_t pack_from_rows(flr_packer *packer, ptrdiff_t row, ptrdiff_t column,
                                flr_block block) {
    const flr_design *design = packer->design;
    if (design->model.factors || column + LANES > design->model.features)
        return 0;
    const flr_source *source = row_major_source(design, column, row, block.rows);
    if (!source)
        return 0;
    ptrdiff_t available = source->first_variable + source->variables - column;
    block.columns = (available < block.columns ? available : block.columns) / LANES * LANES;

    const char *start = address_of(design, source, column, row);
    ptrdiff_t step = source->values.row_step;
    bool floats = source->values.type == FLR_FLOAT32;
    if (block.cells.lo)
        copy_rows_as(packer, start, step, column, block, floats, true);
    else if (floats)
        copy_rows_as(packer, start, step, column, block, true, false);
    else
        copy_rows_as(packer, start, step, column, block, false, false);
    return block.columns;
}

FLR_INLINE ptrdiff_t padded_rows(ptrdiff_t rows) {
    return (rows + FLR_ROW_GROUP - 1) / FLR_ROW_GROUP * FLR_ROW_GROUP;
}

/* `values`, in a place where whole row groups can be read. */
static const double *padded(const double *values, ptrdiff_t rows, double *scratch) {
    if (!values || rows % FLR_ROW_GROUP == 0)
        return values;
    if (values != scratch) {
        memcpy(scratch, values, (size_t)rows * sizeof *values);
    }
    for (ptrdiff_t r = rows; r % FLR_ROW_GROUP; r++)
        scratch[r] = 0;
    return scratch;
}

/* `scratch` holds two padded columns. */
static column_view view_variable(const flr_packer *packer, ptrdiff_t variable, ptrdiff_t row,
                                 ptrdiff_t rows, double *scratch) {
    const flr_design *design = packer->design;
    ptrdiff_t stored = flr_stored_variable(design, variable);
    double *second = scratch + padded_rows(rows);
    return (column_view){padded(fetch(design, stored, row, rows, scratch), rows, scratch),
                         padded(fetch_remainders(design, stored, row, rows, second), rows, second),
                         packer->basis->scale[variable], packer->basis->centre[variable]};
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
            for (ptrdiff_t r = 0; r < rows; r += LANES)
                vdd_store(cache, r,
                          centred(vec_load(view.values + r), vec_load(remainders + r),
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
        for (ptrdiff_t r = 0; r < rows; r += LANES) {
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
                               const flr_block *block, double *scratch) {
    const flr_model *model = &packer->design->model;
    if (column == model->terms + model->targets)
        return (column_view){ZEROS, NULL, 0, -1};
    if (column >= model->terms)
        column += model->features - model->terms;
    else if (model->factors)
        return view_term(packer, column, block->rows, block->cells.lo, scratch);
    return view_variable(packer, column, row, block->rows, scratch);
}

FLR_INLINE void transpose_as(flr_packer *packer, const column_view views[LANES], flr_block block,
                             bool precise, bool remainders) {
    vec scale, centre;
    const double *values[LANES];
    UNROLL for (int c = 0; c < LANES; c++) {
        scale[c] = views[c].scale;
        centre[c] = views[c].centre;
        values[c] = views[c].values;
    }
    flr_prefetch prefetch = packer->prefetch;
    for (ptrdiff_t group = 0; group < block.rows; group += FLR_ROW_GROUP) {
        prefetch_step(&prefetch);
        UNROLL for (int part = 0; part < FLR_ROW_GROUP; part += LANES) {
            ptrdiff_t r = group + part;
            vec hi[LANES], lo[LANES];
            UNROLL for (int c = 0; c < LANES; c++) {
                hi[c] = vec_load(values[c] + r);
                lo[c] =
                    vec_load((remainders && views[c].remainders ? views[c].remainders : ZEROS) + r);
            }
            vec_transpose(hi);
            vec_transpose(lo);
            UNROLL for (int i = 0; i < LANES; i++) {
                ptrdiff_t at = (r + i) * LANES;
                if (!remainders)
                    put(block.cells, at, precise, hi[i], scale, centre);
                else if (precise)
                    vdd_store(block.cells, at, centred(hi[i], lo[i], scale, centre));
                else
                    vec_store(block.cells.hi + at, centred(hi[i], lo[i], scale, centre).hi);
            }
        }
    }
    packer->prefetch = prefetch;
}

/* Pack the first panel of `block`. */
static void pack_from_columns(flr_packer *packer, ptrdiff_t row, ptrdiff_t column,
                              flr_block block) {
    column_view views[LANES];
    bool remainders = false;
    for (int c = 0; c < LANES; c++) {
        double *scratch = packer->scratch + 2 * c * padded_rows(block.rows);
        views[c] = c < block.columns ? view_column(packer, column + c, row, &block, scratch)
                                     : (column_view){ZEROS, NULL, 0, 0};
        remainders |= views[c].remainders != NULL;
    }
    if (block.cells.lo || remainders)
        transpose_as(packer, views, block, block.cells.lo, remainders);
    else
        transpose_as(packer, views, block, false, false);
}

static void pack(flr_packer *packer, ptrdiff_t row, ptrdiff_t column, const flr_block *block) {
    if (packer->design->model.factors && column < packer->design->model.terms)
        cache_features(packer, row, block->rows);
    for (ptrdiff_t done = 0; done < block->columns;) {
        flr_block rest = {dd_tail(block->cells, done / LANES * block->panel_step), block->rows,
                          block->columns - done, block->panel_step};
        ptrdiff_t packed = pack_from_rows(packer, row, column + done, rest);
        if (!packed)
            pack_from_columns(packer, row, column + done, rest);
        done += packed ? packed : LANES;
    }
    for (ptrdiff_t r = block->rows; r % FLR_ROW_GROUP; r++) {
        for (ptrdiff_t c = 0, at = r * LANES; c < block->columns; c += LANES) {
            vec_store(block->cells.hi + at, (vec){0});
            if (block->cells.lo)
                vec_store(block->cells.lo + at, (vec){0});
            at += block->panel_step;
        }
    }
}

static void weigh(const flr_block *block, flr_vector factors) {
    flr_block b = *block;
    for (ptrdiff_t c = 0; c < b.columns; c += LANES) {
        flr_vector panel = dd_tail(b.cells, c / LANES * b.panel_step);
        for (ptrdiff_t r = 0; r < b.rows; r++) {
            vdd root = vdd_all(dd_get(factors, r)), zero = {0};
            vec_mask absent = root.hi == 0;
            if (panel.lo) {
                vdd product = vdd_loose_mul(vdd_load(panel, r * LANES), root);
                vdd_store(panel, r * LANES,
                          (vdd){vec_select(absent, zero.hi, product.hi),
                                vec_select(absent, zero.lo, product.lo)});
            } else {
                vec product = vec_load(panel.hi + r * LANES) * root.hi;
                vec_store(panel.hi + r * LANES, vec_select(absent, zero.hi, product));
            }
        }
    }
}
