/* Packing: a block of the user's data becomes a block of Z. Panels come straight from rows that
 * hold their columns side by side, and otherwise from columns, transposed. */

static const double ZEROS[FLR_MOST_ROWS];
static const double MINUS_ONES[FLR_MOST_LANES] = {-1, -1, -1, -1, -1, -1, -1, -1};

/* Whole panels that a block holds row by row, as float64 or float32. A plain block is one too. */
typedef struct {
    const char *start;
    ptrdiff_t columns, row_step, panel_step; /* steps in bytes */
    bool floats;
    const double *scale, *centre;
} row_panels;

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

/* The end of the columns from this one on that are variables in the order of their blocks: the
 * features, or the targets. */
static ptrdiff_t end_of_plain(const flr_design *design, ptrdiff_t column) {
    const flr_model *model = &design->model;
    return model->factors                               ? 0
           : column < model->features || design->stored ? model->features
                                                        : model->features + model->targets;
}

static row_panels rows_from(const flr_packer *packer, const flr_block *block, ptrdiff_t row,
                            ptrdiff_t column) {
    return (row_panels){
        address_of(packer->design, block, flr_stored_variable(packer->design, column), row),
        0,
        block->values.row_step,
        LANES * block->values.column_step,
        block->values.type == FLR_FLOAT32,
        packer->basis->scale + column,
        packer->basis->centre + column};
}

/* The panels among `columns` from `column` on that one block holds row by row. May be none. */
static row_panels find_panels(const flr_packer *packer, ptrdiff_t row, ptrdiff_t rows,
                              ptrdiff_t column, ptrdiff_t columns) {
    const flr_design *design = packer->design;
    ptrdiff_t plain = end_of_plain(design, column);
    bool possible = column + LANES <= plain;
    ptrdiff_t variable = possible ? flr_stored_variable(design, column) : 0;
    const flr_block *block = possible ? row_major_block(design, variable, row, rows) : NULL;
    if (!block)
        return (row_panels){0};
    row_panels panels = rows_from(packer, block, row, column);
    ptrdiff_t available =
        flr_min(block->first_variable + block->variables - variable, plain - column);
    panels.columns = flr_min(available, columns) / LANES * LANES;
    return panels;
}

FLR_INLINE void copy_rows(const row_panels *from, ptrdiff_t r, int count, const flr_packed *packed,
                          bool floats, bool precise, flr_prefetch *prefetch) {
    const char *start = from->start + r * from->row_step;
    flr_vector target = dd_tail(packed->cells, r * LANES);
    for (ptrdiff_t c = 0, at = 0; c < from->columns; c += LANES, at += packed->panel_step) {
        prefetch_step(prefetch);
        vec scale = vec_load(from->scale + c), centre = vec_load(from->centre + c),
            rows[FLR_ROW_GROUP];
        const char *row = start + c * (ptrdiff_t)(floats ? sizeof(float) : sizeof(double));
        UNROLL for (int i = 0; i < count; i++) {
            rows[i] = vec_load_as(floats, row);
            row = i + 1 < count ? step_on(row, from->row_step) : row;
        }
        UNROLL for (int i = 0; i < count; i++)
            put(target, at + i * LANES, precise, rows[i], scale, centre);
    }
}

FLR_INLINE void copy_panels_as(bool floats, bool precise, flr_prefetch *shared, row_panels from,
                               flr_packed packed) {
    flr_prefetch prefetch = *shared;
    ptrdiff_t r = 0;
    for (; r + FLR_ROW_GROUP <= packed.rows; r += FLR_ROW_GROUP)
        copy_rows(&from, r, FLR_ROW_GROUP, &packed, floats, precise, &prefetch);
    for (; r < packed.rows; r++)
        copy_rows(&from, r, 1, &packed, floats, precise, &prefetch);
    *shared = prefetch;
}

__attribute__((noinline)) static void copy_panels(flr_prefetch *prefetch, const row_panels *from,
                                                  const flr_packed *packed) {
    if (packed->cells.lo)
        WITH_FLAG(from->floats, copy_panels_as, true, prefetch, *from, *packed);
    else
        WITH_FLAG(from->floats, copy_panels_as, false, prefetch, *from, *packed);
}

/* A panel whose rows are in two pieces at most, such as the last features and the targets. */
typedef struct {
    uintptr_t starts[2]; /* where lane 0 would be, unless the second is `single` */
    ptrdiff_t row_steps[2];
    lane_set lanes[2];
    bool floats[2], single;
    const int64_t *order;
    vec scale, centre;
} pieced_panel;

static bool find_pieces(const flr_packer *packer, ptrdiff_t row, ptrdiff_t rows, ptrdiff_t column,
                        ptrdiff_t columns, pieced_panel *panel) {
    const flr_design *design = packer->design;
    ptrdiff_t one = flr_width(&design->model) - 1, end = flr_min(columns, LANES);
    ptrdiff_t variables = flr_min(end, one - column), lane = 0;
    if (design->model.factors || design->stored)
        return false;
    row += design->first_row;
    panel->order = design->order ? design->order + row : NULL;
    for (int p = 0; p < 2; p++) {
        panel->lanes[p] = lanes_from(0, 0);
        panel->starts[p] = (uintptr_t)ZEROS;
        panel->row_steps[p] = panel->floats[p] = 0;
        panel->single = true;
        if (lane == variables)
            continue;
        ptrdiff_t variable = flr_stored_variable(design, column + lane);
        const flr_block *block = block_of_rows(design, variable, row, rows);
        if (!block)
            return false;
        ptrdiff_t size = block->values.type == FLR_FLOAT32 ? 4 : 8;
        ptrdiff_t count = block->values.column_step == size
                              ? block->first_variable + block->variables - variable
                              : 1;
        count = flr_min(count, variables - lane);
        panel->single = count == 1 && size == 8;
        panel->lanes[p] = lanes_from(lane, count);
        panel->starts[p] = (uintptr_t)address_in(block, variable, design->order ? 0 : row) -
                           (uintptr_t)(panel->single ? 0 : lane * size);
        panel->row_steps[p] = block->values.row_step;
        panel->floats[p] = size == 4;
        lane += count;
    }
    panel->scale = vec_load_first(false, packer->basis->scale + column, variables);
    panel->centre =
        vec_load_lanes(false, (uintptr_t)MINUS_ONES, lanes_from(variables, end - variables),
                       vec_load_first(false, packer->basis->centre + column, variables));
    return lane == variables;
}

/* A load of one value never straddles two cache lines, as that of a vector's lanes mostly does. */
typedef enum { OF_DOUBLES, OF_FLOATS, OF_ONE_DOUBLE } piece_kind;

FLR_INLINE vec load_piece(piece_kind kind, uintptr_t address, lane_set lanes, vec into) {
    return kind == OF_ONE_DOUBLE
               ? vec_fill_lanes(flr_read(FLR_FLOAT64, (const char *)address), lanes, into)
               : vec_load_lanes(kind == OF_FLOATS, address, lanes, into);
}

FLR_INLINE void join_rows(bool floats, piece_kind second, bool precise, bool ordered,
                          pieced_panel *from, int count, flr_vector cells) {
    UNROLL for (int r = 0; r < count; r++) {
        uintptr_t rows[2];
        UNROLL for (int p = 0; p < 2; p++) {
            rows[p] =
                from->starts[p] + (ordered ? (uintptr_t)(from->order[r] * from->row_steps[p]) : 0);
            from->starts[p] = ordered
                                  ? from->starts[p]
                                  : (uintptr_t)step_on((const char *)rows[p], from->row_steps[p]);
        }
        vec row = vec_load_lanes(floats, rows[0], from->lanes[0], (vec){0});
        put(cells, r * LANES, precise, load_piece(second, rows[1], from->lanes[1], row),
            from->scale, from->centre);
    }
    from->order = ordered ? from->order + count : NULL;
}

FLR_INLINE void join_pieces_as(bool floats, piece_kind second, bool precise, bool ordered,
                               flr_prefetch *shared, pieced_panel from, flr_packed packed) {
    flr_prefetch prefetch = *shared;
    ptrdiff_t r = 0;
    for (; r + FLR_ROW_GROUP <= packed.rows; r += FLR_ROW_GROUP) {
        prefetch_step(&prefetch);
        join_rows(floats, second, precise, ordered, &from, FLR_ROW_GROUP,
                  dd_tail(packed.cells, r * LANES));
    }
    for (; r < packed.rows; r++)
        join_rows(floats, second, precise, ordered, &from, 1, dd_tail(packed.cells, r * LANES));
    *shared = prefetch;
}

FLR_INLINE void join_pieces_with(bool precise, bool ordered, flr_prefetch *prefetch,
                                 const pieced_panel *from, const flr_packed *packed) {
    if (from->single)
        WITH_FLAG(from->floats[0], join_pieces_as, OF_ONE_DOUBLE, precise, ordered, prefetch, *from,
                  *packed);
    else if (from->floats[1])
        WITH_FLAG(from->floats[0], join_pieces_as, OF_FLOATS, precise, ordered, prefetch, *from,
                  *packed);
    else
        WITH_FLAG(from->floats[0], join_pieces_as, OF_DOUBLES, precise, ordered, prefetch, *from,
                  *packed);
}

/* Pack the first panel of `packed` if it is such a one, and return its width. */
__attribute__((noinline)) static ptrdiff_t join_pieces(flr_packer *packer, ptrdiff_t row,
                                                       ptrdiff_t column, const flr_packed *packed) {
    pieced_panel from;
    if (!find_pieces(packer, row, packed->rows, column, packed->columns, &from))
        return 0;
    if (from.order)
        WITH_FLAG(packed->cells.lo, join_pieces_with, true, &packer->prefetch, &from, packed);
    else
        WITH_FLAG(packed->cells.lo, join_pieces_with, false, &packer->prefetch, &from, packed);
    return LANES;
}

FLR_INLINE ptrdiff_t padded_rows(ptrdiff_t rows) {
    return (rows + FLR_ROW_GROUP - 1) / FLR_ROW_GROUP * FLR_ROW_GROUP;
}

/* `scratch` holds two padded columns. */
static column_view view_variable(const flr_packer *packer, ptrdiff_t variable, ptrdiff_t row,
                                 ptrdiff_t rows, double *scratch) {
    const flr_design *design = packer->design;
    ptrdiff_t stored = flr_stored_variable(design, variable);
    double *second = scratch + padded_rows(rows);
    const double *values = fetch(design, stored, row, rows, scratch);
    const double *remainders = fetch_remainders(design, stored, row, rows, values, second);
    return (column_view){values, remainders, packer->basis->scale[variable],
                         packer->basis->centre[variable]};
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
                             bool precise, bool remainders) {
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
                hi[c] = vec_load_first(false, values[c] + r, packed.rows - r);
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

/* View a panel of which `columns` exist. Returns whether any has remainders. */
static bool view_panel(const flr_packer *packer, ptrdiff_t row, ptrdiff_t rows, ptrdiff_t column,
                       ptrdiff_t columns, bool precise, column_view views[LANES]) {
    bool remainders = false;
    row_panels leading = find_columns(packer, row, rows, column, flr_min(columns, LANES));
    view_columns(packer, &leading, 0, leading.columns, rows, views);
    for (ptrdiff_t c = leading.columns; c < LANES; c++) {
        double *scratch = packer->scratch + 2 * c * padded_rows(rows);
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
        transpose_as(packer, views, *packed, precise, true);
    else if (precise)
        transpose_as(packer, views, *packed, true, false);
    else
        transpose_as(packer, views, *packed, false, false);
}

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

FLR_INLINE void turn_across(bool floats, row_panels from, const double *gains, flr_packed into) {
    for (ptrdiff_t t = 0; t < into.rows; t += LANES, from.start += from.panel_step) {
        ptrdiff_t left = into.rows - t;
        vec gain = vec_load_first(false, gains + t, left), square[LANES];
        vec scale = vec_load_first(false, from.scale + t, left) * gain;
        vec centre = -vec_load_first(false, from.centre + t, left) * gain;
        double *cells = into.cells.hi + t * LANES;
        for (ptrdiff_t r = 0; r < into.columns; r += LANES, cells += into.panel_step) {
            const char *row = from.start + r * from.row_step;
            UNROLL for (int i = 0; i < LANES; i++) {
                square[i] = vec_fma(vec_load_first(floats, row, left), scale, centre);
                row = step_on(row, r + i + 1 < into.columns ? from.row_step : 0);
            }
            vec_transpose(square);
            UNROLL for (int i = 0; i < LANES; i++) vec_store(cells + i * LANES, square[i]);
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
