/* Panels straight from rows that hold their columns side by side. */

static const double ZEROS[FLR_MOST_ROWS];
static const double ONES[FLR_MOST_LANES] = {1, 1, 1, 1, 1, 1, 1, 1};
static const double MINUS_ONES[FLR_MOST_LANES] = {-1, -1, -1, -1, -1, -1, -1, -1};

/* Whole panels that a block holds row by row, as float64 or float32. A plain block is one too. */
typedef struct {
    const char *start;
    ptrdiff_t columns, row_step, panel_step; /* steps in bytes */
    bool floats;
    const double *scale, *centre;
} row_panels;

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

/* Of so many columns from `column` on, those that one block holds row by row. May be none. */
static row_panels find_rows(const flr_packer *packer, ptrdiff_t row, ptrdiff_t rows,
                            ptrdiff_t column, ptrdiff_t columns) {
    const flr_design *design = packer->design;
    ptrdiff_t plain = end_of_plain(design, column);
    bool possible = column + 1 < plain;
    ptrdiff_t variable = possible ? flr_stored_variable(design, column) : 0;
    const flr_block *block = possible ? row_major_block(design, variable, row, rows) : NULL;
    if (!block)
        return (row_panels){0};
    row_panels panels = rows_from(packer, block, row, column);
    ptrdiff_t available =
        flr_min(block->first_variable + block->variables - variable, plain - column);
    panels.columns = flr_min(available, columns);
    return panels;
}

/* The whole panels among them. */
static row_panels find_panels(const flr_packer *packer, ptrdiff_t row, ptrdiff_t rows,
                              ptrdiff_t column, ptrdiff_t columns) {
    row_panels panels =
        columns < LANES ? (row_panels){0} : find_rows(packer, row, rows, column, columns);
    panels.columns -= panels.columns % LANES;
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
