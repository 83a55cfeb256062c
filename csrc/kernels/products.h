/* Products of a block with vectors, and its column statistics. */

static void multiply_plain(flr_block block, const double *vector, double *products,
                           flr_prefetch *shared) {
    flr_prefetch prefetch = *shared;
    for (ptrdiff_t r = 0; r < block.rows; r += FLR_ROW_GROUP) {
        vec sums[FLR_ROW_GROUP];
        UNROLL for (int i = 0; i < FLR_ROW_GROUP; i++) sums[i] = (vec){0};
        const double *cells = block.cells.hi + r * LANES;
        for (ptrdiff_t c = 0; c < block.columns; c += LANES, cells += block.panel_step) {
            prefetch_step(&prefetch);
            vec factors = vec_load(vector + c);
            UNROLL for (int i = 0; i < FLR_ROW_GROUP; i++) {
                sums[i] = vec_fma(vec_load(cells + i * LANES), factors, sums[i]);
            }
        }
        UNROLL for (int i = 0; i < FLR_ROW_GROUP; i += LANES) {
            vec_store(products + r + i, vec_load(products + r + i) + vec_totals(sums + i));
        }
    }
    *shared = prefetch;
}

static void multiply_precise(flr_block block, const double *vector, flr_vector products,
                             flr_prefetch *shared) {
    flr_prefetch prefetch = *shared;
    for (ptrdiff_t r = 0; r < block.rows; r += LANES) {
        vec hi[LANES], lo[LANES];
        UNROLL for (int i = 0; i < LANES; i++) hi[i] = lo[i] = (vec){0};
        for (ptrdiff_t c = 0, at = r * LANES; c < block.columns; c += LANES) {
            prefetch_step(&prefetch);
            vec factors = vec_load(vector + c);
            UNROLL for (int i = 0; i < LANES; i++) {
                vdd cells = vdd_load(block.cells, at + i * LANES);
                vec product = cells.hi * factors;
                vec error =
                    vec_fma(cells.lo, factors, vec_product_excess(cells.hi, factors, product));
                vdd sum = vdd_loose_add((vdd){hi[i], lo[i]}, (vdd){product, error});
                hi[i] = sum.hi;
                lo[i] = sum.lo;
            }
            at += block.panel_step;
        }
        vec_transpose(hi);
        vdd total = vdd_load(products, r);
        total.lo += vec_totals(lo);
        UNROLL for (int i = 0; i < LANES; i++) total = vdd_loose_add(total, (vdd){hi[i], {0}});
        vdd_store(products, r, vdd_sum(total.hi, total.lo));
    }
    *shared = prefetch;
}

static void multiply(const flr_block *block, const double *vector, flr_vector products,
                     flr_prefetch *prefetch) {
    if (block->cells.lo)
        multiply_precise(*block, vector, products, prefetch);
    else
        multiply_plain(*block, vector, products.hi, prefetch);
}

static void multiply_transposed_plain(flr_block block, const double *products, double *sums,
                                      flr_prefetch *shared) {
    flr_prefetch prefetch = *shared;
    for (ptrdiff_t r = 0; r < block.rows; r += FLR_ROW_GROUP) {
        vec factors[FLR_ROW_GROUP];
        UNROLL for (int i = 0; i < FLR_ROW_GROUP; i++) factors[i] = vec_all(products[r + i]);
        const double *cells = block.cells.hi + r * LANES;
        for (ptrdiff_t c = 0; c < block.columns; c += LANES, cells += block.panel_step) {
            prefetch_step(&prefetch);
            vec parts[2] = {vec_load(cells) * factors[0], vec_load(cells + LANES) * factors[1]};
            UNROLL for (int i = 2; i < FLR_ROW_GROUP; i++) {
                parts[i % 2] = vec_fma(vec_load(cells + i * LANES), factors[i], parts[i % 2]);
            }
            vec_store(sums + c, vec_load(sums + c) + (parts[0] + parts[1]));
        }
    }
    *shared = prefetch;
}

static void multiply_transposed_precise(flr_block block, flr_vector products, flr_vector sums,
                                        flr_prefetch *shared) {
    flr_prefetch prefetch = *shared;
    for (ptrdiff_t c = 0; c < block.columns; c += LANES) {
        flr_vector panel = dd_tail(block.cells, c / LANES * block.panel_step);
        vdd parts[2] = {0};
        for (ptrdiff_t group = 0; group < block.rows; group += FLR_ROW_GROUP) {
            prefetch_step(&prefetch);
            UNROLL for (int i = 0; i < FLR_ROW_GROUP; i++) {
                ptrdiff_t r = group + i;
                vdd factor = {vec_all(products.hi[r]), vec_all(products.lo[r])};
                parts[i % 2] =
                    vdd_loose_add(parts[i % 2], vdd_loose_mul(vdd_load(panel, r * LANES), factor));
            }
        }
        vdd_store(sums, c, vdd_add(vdd_load(sums, c), vdd_loose_add(parts[0], parts[1])));
    }
    *shared = prefetch;
}

static void multiply_transposed(const flr_block *block, flr_vector products, flr_vector sums,
                                flr_prefetch *prefetch) {
    if (block->cells.lo)
        multiply_transposed_precise(*block, products, sums, prefetch);
    else
        multiply_transposed_plain(*block, products.hi, sums.hi, prefetch);
}

static void summarize(const flr_block *block, const double *shares, const flr_summary *summary) {
    const double *panel = block->cells.hi;
    for (ptrdiff_t c = 0; c < block->columns; c += LANES, panel += block->panel_step) {
        vec low = vec_load(summary->low + c), high = vec_load(summary->high + c);
        vec mean = {0}, mean_square = {0};
        for (ptrdiff_t r = 0; r < block->rows; r++) {
            if (shares[r] == 0)
                continue;
            vec cells = vec_load(panel + r * LANES), weighted = cells * shares[r];
            low = vec_select(cells < low, cells, low);
            high = vec_select(cells > high, cells, high);
            mean += weighted;
            mean_square = vec_fma(weighted, cells, mean_square);
        }
        vec_store(summary->low + c, low);
        vec_store(summary->high + c, high);
        vec_store(summary->mean + c, vec_load(summary->mean + c) + mean);
        vec_store(summary->mean_square + c, vec_load(summary->mean_square + c) + mean_square);
    }
}
