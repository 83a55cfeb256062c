/* The range and the first two moments of each column of a block. */

static void summarize(const flr_packed *packed, const double *shares, const flr_summary *summary) {
    const double *panel = packed->cells.hi;
    for (ptrdiff_t c = 0; c < packed->columns; c += LANES, panel += packed->panel_step) {
        vec low = vec_load(summary->low + c), high = vec_load(summary->high + c);
        vec mean = {0}, mean_square = {0};
        for (ptrdiff_t r = 0; r < packed->rows; r++) {
            if (shares[r] == 0)
                continue;
            vec cells = vec_load(panel + r * LANES), weighted = cells * shares[r];
            low = vec_min(low, cells);
            high = vec_max(high, cells);
            mean += weighted;
            mean_square += weighted * cells; /* an addition has half the latency of an FMA */
        }
        vec_store(summary->low + c, low);
        vec_store(summary->high + c, high);
        vec_store(summary->mean + c, vec_load(summary->mean + c) + mean);
        vec_store(summary->mean_square + c, vec_load(summary->mean_square + c) + mean_square);
    }
}

FLR_INLINE void add_shares(const flr_summary *summary, ptrdiff_t c, double share, vec sums,
                           vec squares) {
    vec_store(summary->mean + c, vec_fma(vec_all(share), sums, vec_load(summary->mean + c)));
    vec_store(summary->mean_square + c,
              vec_fma(vec_all(share), squares, vec_load(summary->mean_square + c)));
}

FLR_INLINE void sum_along_rows(bool floats, row_panels from, ptrdiff_t rows, double share,
                               flr_summary summary, flr_prefetch *shared) {
    flr_prefetch prefetch = *shared;
    for (ptrdiff_t c = 0; c < from.columns; c += LANES, from.start += from.panel_step) {
        vec sums = {0}, squares = {0};
        const char *row = from.start;
        for (ptrdiff_t r = 0; r < rows; r++, row += from.row_step) {
            if (r % FLR_ROW_GROUP == 0)
                prefetch_step(&prefetch);
            vec cells = vec_load_as(floats, row);
            sums += cells;
            squares += cells * cells;
        }
        add_shares(&summary, c, share, sums, squares);
    }
    *shared = prefetch;
}

FLR_INLINE void sum_along_columns(bool floats, row_panels run, ptrdiff_t rows, double share,
                                  flr_summary summary) {
    for (ptrdiff_t first = 0; first + LANES <= run.columns;
         first += LANES, run.start += run.panel_step) {
        vec sums[LANES] = {0}, squares[LANES] = {0}, cells[LANES];
        for (ptrdiff_t r = 0; r < rows; r += LANES) {
            load_columns(floats, &run, r, rows, cells);
            UNROLL for (int c = 0; c < LANES; c++) {
                sums[c] += cells[c];
                squares[c] = vec_accumulate(cells[c], cells[c], squares[c]);
            }
        }
        add_shares(&summary, first, share, vec_totals(sums), vec_totals(squares));
    }
}

static ptrdiff_t sum_data(flr_packer *packer, ptrdiff_t row, ptrdiff_t rows, ptrdiff_t column,
                          ptrdiff_t columns, double share, const flr_summary *summary) {
    row_panels from = find_panels(packer, row, rows, column, columns);
    if (from.columns) {
        WITH_FLAG(from.floats, sum_along_rows, from, rows, share, *summary, &packer->prefetch);
        return from.columns;
    }
    from = find_columns(packer, row, rows, column, columns);
    WITH_FLAG(from.floats, sum_along_columns, from, rows, share, *summary);
    return from.columns / LANES * LANES;
}
