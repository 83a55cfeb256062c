/* Blocks that hold their columns one after another. Vectors then run along the rows, so that few
 * columns leave no lane idle. */

FLR_INLINE vec put_column(bool precise, bool plain, bool weighted, column_view view,
                          flr_vector roots, ptrdiff_t rows, flr_vector out) {
    vec scale = vec_all(view.scale), centre = vec_all(view.centre), zero = {0}, squares[2] = {0};
    for (ptrdiff_t r = 0; r < padded_rows(rows); r += LANES) {
        vec values =
            plain ? vec_load(view.values + r) : vec_load_first(false, view.values + r, rows - r);
        vdd cell = precise ? vdd_sum(values * scale, -centre)
                           : (vdd){vec_fma(values, scale, -centre), zero};
        if (!plain && view.remainders)
            cell = centred(values, vec_load_first(false, view.remainders + r, rows - r), scale,
                           centre);
        if (weighted || !plain) {
            vdd root = {
                vec_load_first(false, (weighted ? roots.hi : ONES) + (weighted ? r : 0), rows - r),
                weighted && precise ? vec_load_first(false, roots.lo + r, rows - r) : zero};
            cell = precise ? vdd_loose_mul(cell, root) : (vdd){cell.hi * root.hi, zero};
            cell = (vdd){vec_select(root.hi == 0, zero, cell.hi),
                         vec_select(root.hi == 0, zero, cell.lo)};
        }
        vec_store(out.hi + r, cell.hi);
        if (precise)
            vec_store(out.lo + r, cell.lo);
        vec sum = vec_fma(cell.hi, cell.hi, squares[0]);
        squares[0] = squares[1];
        squares[1] = sum;
    }
    return squares[0] + squares[1];
}

FLR_INLINE vec put_any_column(bool precise, column_view view, flr_vector roots, ptrdiff_t rows,
                              flr_vector out) {
    return roots.hi ? put_column(precise, false, true, view, roots, rows, out)
           : view.remainders || rows % FLR_ROW_GROUP
               ? put_column(precise, false, false, view, roots, rows, out)
               : put_column(precise, true, false, view, roots, rows, out);
}

static void pack_columns(flr_packer *packer, ptrdiff_t row, ptrdiff_t column, flr_vector roots,
                         const flr_column_block *into) {
    if (packer->design->model.factors && !column)
        cache_features(packer, row, into->rows);
    for (ptrdiff_t first = 0; first < into->count; first += LANES) {
        column_view views[LANES];
        vec squares[LANES] = {0};
        view_panel(packer, row, into->rows, column + first, into->count - first, into->cells.lo,
                   views);
        for (ptrdiff_t c = 0; c < flr_min(LANES, into->count - first); c++)
            squares[c] = WITH_FLAG(into->cells.lo, put_any_column, views[c], roots, into->rows,
                                   dd_tail(into->cells, (first + c) * padded_rows(into->rows)));
        if (into->norms)
            vec_store(into->norms + first, vec_sqrt(vec_totals(squares)));
    }
}

/* ---- Products with a vector, in double-double ---- */

FLR_INLINE void multiply_some_rows(bool has_lo, int chains, const flr_column_block *block,
                                   ptrdiff_t r, const double *vector, vec anchor,
                                   flr_vector products) {
    vdd sums[4];
    UNROLL for (int s = 0; s < chains; s++) sums[s] = (vdd){anchor, {0}};
    for (ptrdiff_t c = 0, at = r; c < block->count; c++, at += padded_rows(block->rows)) {
        if (vector[c] == 0) /* a bad cell still spoils the anchor */
            continue;
        vdd factor = {vec_all(vector[c]), {0}};
        UNROLL for (int s = 0; s < chains; s++) sums[s] = vdd_anchored_fma(
            vdd_load_if(has_lo, block->cells, at + s * LANES), has_lo, factor, false, sums[s]);
    }
    UNROLL for (int s = 0; s < chains; s++)
        vdd_store(products, r + s * LANES, vdd_sum(sums[s].hi - anchor, sums[s].lo));
}

FLR_INLINE void multiply_columns_as(bool has_lo, flr_column_block block, const double *vector,
                                    flr_vector products, flr_prefetch *shared) {
    vec bounds = {0};
    for (ptrdiff_t c = 0; c < block.count; c += LANES) {
        vec sizes = vec_load(block.norms + c) * vec_load(vector + c);
        bounds += vec_max(sizes, -sizes);
    }
    vec anchor = vec_all(3 * vec_total(bounds));
    flr_prefetch prefetch = *shared;
    ptrdiff_t r = 0;
    for (; r + 4 * LANES <= padded_rows(block.rows); r += 4 * LANES) {
        prefetch_step(&prefetch);
        multiply_some_rows(has_lo, 4, &block, r, vector, anchor, products);
    }
    for (; r < padded_rows(block.rows); r += LANES)
        multiply_some_rows(has_lo, 1, &block, r, vector, anchor, products);
    *shared = prefetch;
}

static void multiply_columns(const flr_column_block *block, const double *vector,
                             flr_vector products, flr_prefetch *prefetch) {
    WITH_FLAG(block->cells.lo, multiply_columns_as, *block, vector, products, prefetch);
}

/* All lanes of a column start from one anchor, so what they gain adds up exactly. */
FLR_INLINE void gather_columns_of(bool has_lo, int count, flr_vector cells, ptrdiff_t rows,
                                  vec anchors, flr_vector products, flr_vector sums,
                                  flr_prefetch *shared) {
    vec hi[LANES], lo[LANES];
    UNROLL for (int c = 0; c < LANES; c++) {
        hi[c] = vec_all(c < count ? anchors[c] : 0);
        lo[c] = (vec){0};
    }
    flr_prefetch prefetch = *shared;
    for (ptrdiff_t r = 0; r < rows; r += LANES) {
        if (r % FLR_ROW_GROUP == 0)
            prefetch_step(&prefetch);
        vdd factors = vdd_load(products, r);
        UNROLL for (int c = 0; c < count; c++) {
            vdd sum = vdd_anchored_fma(vdd_load_if(has_lo, cells, c * rows + r), has_lo, factors,
                                       true, (vdd){hi[c], lo[c]});
            hi[c] = sum.hi;
            lo[c] = sum.lo;
        }
    }
    *shared = prefetch;
    UNROLL for (int c = 0; c < count; c++) hi[c] -= anchors[c];
    vdd total = vdd_loose_add(vdd_load(sums, 0), (vdd){vec_totals(hi), vec_totals(lo)});
    vdd_store(sums, 0, vdd_sum(total.hi, total.lo));
}

static void multiply_columns_transposed(const flr_column_block *block, flr_range columns,
                                        flr_vector products, flr_vector sums,
                                        flr_prefetch *prefetch) {
    ptrdiff_t rows = padded_rows(block->rows);
    double norm = sqrt(dot_plain(products.hi, products.hi, rows));
    for (ptrdiff_t c = columns.begin; c < columns.end; c += LANES)
        WITH_CONSTANT(flr_min(LANES, columns.end - c), LANES,
                      WITH_FLAG(block->cells.lo, gather_columns_of, constant,
                                dd_tail(block->cells, c * rows), rows,
                                3 * norm * vec_load_first(false, block->norms + c, constant),
                                products, dd_tail(sums, c), prefetch))
}
