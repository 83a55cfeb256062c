/* Packing: a block of the user's data becomes a block of Z, each panel by the quickest way that
 * serves for it. */

typedef struct {
    const flr_basis *basis;
    const flr_packed *packed;
    ptrdiff_t column;
} scatter_state;

static void scatter_entry(void *argument, ptrdiff_t row, ptrdiff_t column, dd value) {
    const scatter_state *state = argument;
    ptrdiff_t c = column - state->column;
    dd_set(state->packed->cells, c / LANES * state->packed->panel_step + row * LANES + c % LANES,
           flr_centred(value, state->basis->scale[column], state->basis->centre[column]));
}

/* Pack the whole panels of sparse terms that `packed` starts with, and return their width. */
static ptrdiff_t scatter_panels(const flr_packer *packer, ptrdiff_t row, ptrdiff_t column,
                                const flr_packed *packed) {
    const flr_design *design = packer->design;
    if (!(flr_walked_kinds(design) & (1u << FLR_CSR | 1u << FLR_CSC)) ||
        column >= design->model.features)
        return 0;
    const flr_block *block = flr_block_at(design, column, 0);
    ptrdiff_t available = block->first_variable + block->variables - column;
    if (!flr_is_sparse(block))
        return 0;
    ptrdiff_t width = (available < packed->columns ? available : packed->columns) / LANES * LANES;
    for (ptrdiff_t c = 0; c < width; c += LANES) {
        vec centre = vec_load(packer->basis->centre + column + c), zero = {0};
        for (ptrdiff_t r = 0, at = c / LANES * packed->panel_step; r < packed->rows; r++)
            put(packed->cells, at + r * LANES, packed->cells.lo, zero, zero, centre);
    }
    scatter_state state = {packer->basis, packed, column};
    flr_walk_block(design, block, (flr_range){row, row + packed->rows},
                   (flr_range){column, column + width}, scatter_entry, &state);
    return width;
}

static void pack(flr_packer *packer, ptrdiff_t row, ptrdiff_t column, const flr_packed *packed) {
    if (packer->design->model.factors && column < packer->design->model.terms)
        cache_features(packer, row, packed->rows);
    for (ptrdiff_t done = 0; done < packed->columns;) {
        flr_packed rest = {dd_tail(packed->cells, done / LANES * packed->panel_step), packed->rows,
                           packed->columns - done, packed->panel_step};
        row_panels panels = find_panels(packer, row, rest.rows, column + done, rest.columns);
        if (panels.columns)
            copy_panels(&packer->prefetch, &panels, &rest);
        ptrdiff_t width =
            panels.columns ? panels.columns : turn_panels(packer, row, column + done, &rest);
        width = width ? width : join_pieces(packer, row, column + done, &rest);
        width = width ? width : scatter_panels(packer, row, column + done, &rest);
        if (!width)
            transpose_panel(packer, row, column + done, &rest);
        done += width ? width : LANES;
    }
    for (ptrdiff_t r = packed->rows; r % FLR_ROW_GROUP; r++) {
        for (ptrdiff_t c = 0, at = r * LANES; c < packed->columns; c += LANES) {
            vec_store(packed->cells.hi + at, (vec){0});
            if (packed->cells.lo)
                vec_store(packed->cells.lo + at, (vec){0});
            at += packed->panel_step;
        }
    }
}

/* ---- Across: the terms are the rows of the block ---- */

FLR_INLINE void copy_across(bool floats, row_panels from, const double *gains, flr_packed into) {
    for (ptrdiff_t t = 0; t < into.rows; t++, from.start += from.row_step) {
        vec scale = vec_all(from.scale[t] * gains[t]), centre = vec_all(-from.centre[t] * gains[t]);
        double *cells = into.cells.hi + t * LANES;
        for (ptrdiff_t r = 0; r < into.columns; r += LANES, cells += into.panel_step)
            vec_store(cells, vec_fma(vec_load_first(floats, from.start + r * (floats ? 4 : 8),
                                                    into.columns - r),
                                     scale, centre));
    }
}

/* A band of rows at a time, while the next is fetched: rows far apart defeat the processor's own.
 */
FLR_INLINE void turn_across(bool floats, row_panels from, const double *gains, flr_packed into) {
    for (ptrdiff_t r = 0; r < into.columns; r += LANES, into.cells.hi += into.panel_step) {
        const char *first = from.start + r * from.row_step;
        for (ptrdiff_t t = 0; t < into.rows; t += LANES, first += from.panel_step) {
            ptrdiff_t left = into.rows - t;
            vec gain = vec_load_first(false, gains + t, left), square[LANES];
            vec scale = vec_load_first(false, from.scale + t, left) * gain;
            vec centre = -vec_load_first(false, from.centre + t, left) * gain;
            const char *row = first;
            UNROLL for (int i = 0; i < LANES; i++) {
                square[i] = vec_fma(vec_load_first(floats, row, left), scale, centre);
                prefetch_near(row, LANES * from.row_step);
                row = step_on(row, r + i + 1 < into.columns ? from.row_step : 0);
            }
            vec_transpose(square);
            UNROLL for (int i = 0; i < LANES; i++)
                vec_store(into.cells.hi + (t + i) * LANES, square[i]);
        }
    }
}

static bool pack_across(const flr_packer *packer, ptrdiff_t row, ptrdiff_t term,
                        const double *gains, const flr_packed *into) {
    const flr_design *design = packer->design;
    if (into->cells.lo || flr_has_row_weights(design) || design->model.factors || design->stored)
        return false;
    row_panels from = find_columns(packer, row, into->columns, term, into->rows);
    const flr_block *block = row_major_block(design, term, row, into->columns);
    if (from.columns == into->rows)
        WITH_FLAG(from.floats, copy_across, from, gains, *into);
    else if (block && term + into->rows <= block->first_variable + block->variables)
        WITH_FLAG(block->values.type == FLR_FLOAT32, turn_across,
                  rows_from(packer, block, row, term), gains, *into);
    else
        return false;
    return true;
}

static void weigh(const flr_packed *packed, flr_vector factors) {
    flr_packed b = *packed;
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

static void round_to_single(const flr_packed *from, const flr_packed *to) {
    for (ptrdiff_t p = 0; p < flr_round_up(from->columns, 2 * LANES) / LANES; p++) {
        const double *in = from->cells.hi + p * from->panel_step;
        double *out = to->cells.hi + p / 2 * to->panel_step + p % 2 * (LANES / 2);
        bool exists = p * LANES < from->columns;
        for (ptrdiff_t at = 0, end = padded_rows(from->rows) * LANES; at < end; at += LANES)
            vec_store_floats(out + at, exists ? vec_load(in + at) : (vec){0});
    }
}
