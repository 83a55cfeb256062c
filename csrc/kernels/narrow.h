/* The float64 gram of a block, without the products that whole tiles would waste on the diagonal
 * and in the last panel. That panel, the edge, is packed column by column. */

/* Products of a vector with its rotations by none to half the lanes make up its whole square. */
enum { TURNS = LANES / 2 + 1 };

/* The edge against itself. */
FLR_INLINE void corner_tile_of(int count, const double *edge, ptrdiff_t rows, double *out,
                               ptrdiff_t step, flr_prefetch *shared) {
    vec sums[LANES][LANES] = {0};
    flr_prefetch prefetch = *shared;
    for (ptrdiff_t r = 0; r < rows; r += LANES) {
        if (r % FLR_ROW_GROUP == 0)
            prefetch_step(&prefetch);
        vec cells[LANES];
        UNROLL for (int i = 0; i < count; i++) {
            cells[i] = vec_load(edge + i * rows + r);
            UNROLL for (int j = 0; j < count; j++) {
                if (j <= i)
                    sums[i][j] = vec_fma(cells[i], cells[j], sums[i][j]);
            }
        }
    }
    *shared = prefetch;
    UNROLL for (int i = 0; i < count; i++)
        vec_store(out + i * step, vec_load(out + i * step) + vec_totals(sums[i]));
}

/* A panel against itself and against the edge, while it is being packed if `from` is the data. */
typedef struct {
    row_panels from;
    double *packed;
    const double *edge;
    ptrdiff_t rows, step;
    double *square, *beside; /* in the gram */
    bool adds_one;           /* the edge ends with a column of ones, which needs no products */
} diagonal_tile;

FLR_INLINE void diagonal_tile_of(bool floats, bool packs, int riders, diagonal_tile t,
                                 flr_prefetch *shared) {
    ptrdiff_t ahead =
        t.from.row_step <= FLR_NEAR_BYTES / FLR_NEAR_ROWS ? FLR_NEAR_ROWS * t.from.row_step : 0;
    vec turned[TURNS] = {0}, sums[LANES] = {0}, total = {0};
    vec scale = packs ? vec_load(t.from.scale) : total,
        centre = packs ? vec_load(t.from.centre) : total;
    flr_prefetch prefetch = *shared;
    for (ptrdiff_t group = 0; group < t.rows; group += FLR_ROW_GROUP) {
        prefetch_step(&prefetch);
        UNROLL for (int r = 0; r < FLR_ROW_GROUP; r++, t.packed += LANES, t.edge++) {
            vec cells = packs ? vec_fma(vec_load_as(floats, t.from.start), scale, -centre)
                              : vec_load(t.packed);
            if (packs) {
                vec_store(t.packed, cells);
                prefetch_near(t.from.start, ahead);
                t.from.start = step_on(t.from.start, t.from.row_step);
            }
            UNROLL for (int k = 0; k < TURNS; k++) turned[k] =
                vec_accumulate(cells, vec_rotate(cells, k), turned[k]);
            UNROLL for (int i = 0; i < riders; i++) sums[i] =
                vec_accumulate(cells, vec_all(t.edge[i * t.rows]), sums[i]);
            total = vec_hold(total + cells);
        }
    }
    *shared = prefetch;
    UNROLL for (int k = 0; k < TURNS; k++)
        vec_store(t.square + k * t.step, vec_load(t.square + k * t.step) + turned[k]);
    UNROLL for (int i = 0; i < riders; i++, t.beside += t.step)
        vec_store(t.beside, vec_load(t.beside) + sums[i]);
    if (t.adds_one)
        vec_store(t.beside, vec_load(t.beside) + total);
}

FLR_INLINE void diagonal_tile_with(int riders, const diagonal_tile *t, flr_prefetch *prefetch) {
    if (t->from.start)
        WITH_FLAG(t->from.floats, diagonal_tile_of, true, riders, *t, prefetch);
    else
        diagonal_tile_of(false, false, riders, *t, prefetch);
}

__attribute__((noinline)) static void run_diagonal_tile(ptrdiff_t riders, const diagonal_tile *t,
                                                        flr_prefetch *prefetch) {
    if (!riders)
        diagonal_tile_with(0, t, prefetch);
    WITH_CONSTANT(riders, LANES, diagonal_tile_with(constant, t, prefetch))
}

static void cross_below_diagonal(const flr_packed *packed, const flr_gram *gram,
                                 flr_prefetch *prefetch) {
    tile t = {.depth = packed->rows, .panel_step = packed->panel_step, .out_step = gram->step};
    for (ptrdiff_t j = 0; j + LANES < packed->columns; j += TILE_PANELS * LANES) {
        t.b.hi = packed->cells.hi + j / LANES * t.panel_step;
        for (ptrdiff_t i = j + LANES; i < packed->columns; i += LANES) {
            t.a.hi = packed->cells.hi + i / LANES * t.panel_step;
            t.out.hi = gram->cells.hi + i * gram->step + j;
            plain_tile(LANES, flr_min(TILE_PANELS, (i - j) / LANES), &t, prefetch);
        }
    }
}

static void sum_rows(flr_packer *packer, ptrdiff_t row, flr_vector roots, const flr_packed *room,
                     const flr_gram *gram) {
    ptrdiff_t whole = (gram->size - 1) / LANES * LANES, rows = padded_rows(room->rows);
    flr_packed panels = {room->cells, room->rows, whole, room->panel_step};
    flr_column_block edge = {dd_tail(room->cells, whole / LANES * room->panel_step), room->rows,
                             gram->size - whole, NULL};
    row_panels from =
        roots.hi || rows > room->rows ? (row_panels){0} : find_panels(packer, row, rows, 0, whole);
    flr_packed rest = {dd_tail(room->cells, from.columns / LANES * room->panel_step), room->rows,
                       whole - from.columns, room->panel_step};
    flr_prefetch prefetch = packer->prefetch; /* which would only slow packing down */
    packer->prefetch = (flr_prefetch){0};
    if (rest.columns)
        pack(packer, row, from.columns, &rest);
    if (roots.hi)
        weigh(&rest, roots);
    pack_columns(packer, row, whole, roots, &edge);

    double *beside = gram->cells.hi + whole * gram->step;
    WITH_CONSTANT(
        edge.count, LANES,
        corner_tile_of(constant, edge.cells.hi, rows, beside + whole, gram->step, &prefetch))
    for (ptrdiff_t c = 0; c < whole; c += LANES) {
        diagonal_tile t = {
            {0},        room->cells.hi + c / LANES * room->panel_step, edge.cells.hi, rows,
            gram->step, gram->cells.hi + c * (gram->step + 1),         beside + c,    !roots.hi};
        if (c < from.columns)
            t.from = (row_panels){from.start + c / LANES * from.panel_step,
                                  LANES,
                                  from.row_step,
                                  0,
                                  from.floats,
                                  from.scale + c,
                                  from.centre + c};
        run_diagonal_tile(edge.count - t.adds_one, &t, &prefetch);
    }
    cross_below_diagonal(&panels, gram, &prefetch);
}

static void finish_sums(const flr_gram *gram) {
    for (ptrdiff_t c = 0; c + LANES < gram->size; c += LANES) {
        double *square = gram->cells.hi + c * (gram->step + 1), turned[TURNS][LANES];
        UNROLL for (int k = 0; k < TURNS; k++)
            vec_store(turned[k], vec_load(square + k * gram->step));
        UNROLL for (int i = 0; i < LANES; i++) {
            UNROLL for (int j = 0; j < LANES; j++) square[i * gram->step + j] =
                j > i           ? 0
                : i - j < TURNS ? turned[i - j][j]
                                : turned[LANES - i + j][i];
        }
    }
}
