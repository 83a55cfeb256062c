/* Vectors of any length and triangular systems, in float64 and in double-double. */

FLR_INLINE double dot_plain(const double *a, const double *b, ptrdiff_t count) {
    double total = 0;
    ptrdiff_t i = 0;
    if (count >= 2 * LANES) {
        vec sums[4] = {0};
        for (; i + 4 * LANES <= count; i += 4 * LANES) {
            UNROLL for (int s = 0; s < 4; s++) {
                sums[s] =
                    vec_fma(vec_load(a + i + s * LANES), vec_load(b + i + s * LANES), sums[s]);
            }
        }
        for (; i + LANES <= count; i += LANES)
            sums[0] = vec_fma(vec_load(a + i), vec_load(b + i), sums[0]);
        total = vec_total((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    for (; i < count; i++)
        total += a[i] * b[i];
    return total;
}

FLR_INLINE void add_multiple_plain(double factor, const double *a, double *b, ptrdiff_t count) {
    ptrdiff_t i = 0;
    /* Short vectors stay scalar: a vector load would stall on the stores just before it. */
    for (; count >= 2 * LANES && i + LANES <= count; i += LANES)
        vec_store(b + i, vec_fma(vec_all(factor), vec_load(a + i), vec_load(b + i)));
    for (; i < count; i++)
        b[i] += factor * a[i];
}

/* In a tree, which keeps the additions from waiting on each other. */
FLR_INLINE dd vdd_total(vdd sum) {
    UNROLL for (int span = 1; span < LANES; span *= 2) {
        vdd other = sum;
        vec_exchange(&sum.hi, &other.hi, span);
        vec_exchange(&sum.lo, &other.lo, span);
        sum = vdd_add(sum, other);
    }
    return (dd){sum.hi[0], sum.lo[0]};
}

static dd dot(flr_vector a, flr_vector b, ptrdiff_t count) {
    if (!b.lo)
        return dd_from(dot_plain(a.hi, b.hi, count));
    if (count < LANES) {
        dd total = {0};
        for (ptrdiff_t i = 0; i < count; i++)
            total = dd_mul_add(dd_get(a, i), dd_get(b, i), total);
        return total;
    }
    vdd sums[4] = {0};
    ptrdiff_t i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES) {
        UNROLL for (int s = 0; s < 4; s++) {
            ptrdiff_t at = i + s * LANES;
            sums[s] = vdd_add(sums[s], vdd_loose_mul(vdd_load_if(a.lo, a, at), vdd_load(b, at)));
        }
    }
    vdd sum = i ? vdd_add(vdd_add(sums[0], sums[1]), vdd_add(sums[2], sums[3])) : sums[0];
    for (; i + LANES <= count; i += LANES)
        sum = vdd_add(sum, vdd_loose_mul(vdd_load_if(a.lo, a, i), vdd_load(b, i)));
    if (i < count) { /* the last vector overlaps the one before, whose products are masked */
        static const int64_t KEPT[2 * FLR_MOST_LANES] = {
            [FLR_MOST_LANES] = -1, -1, -1, -1, -1, -1, -1, -1};
        vec_mask kept;
        memcpy(&kept, KEPT + FLR_MOST_LANES - LANES + count - i, sizeof kept);
        vdd last = vdd_loose_mul(vdd_load_if(a.lo, a, count - LANES), vdd_load(b, count - LANES));
        sum = vdd_add(sum, (vdd){(vec)(kept & (vec_mask)last.hi), (vec)(kept & (vec_mask)last.lo)});
    }
    return vdd_total(sum);
}

static void add_multiple(dd factor, flr_vector a, flr_vector b, ptrdiff_t count) {
    if (!b.lo) {
        add_multiple_plain(factor.hi, a.hi, b.hi, count);
        return;
    }
    ptrdiff_t i = 0;
    for (; i + LANES <= count; i += LANES)
        vdd_store(b, i,
                  vdd_add(vdd_load(b, i), vdd_loose_mul(vdd_all(factor), vdd_load_if(a.lo, a, i))));
    for (; i < count; i++)
        dd_set(b, i, dd_mul_add(factor, dd_get(a, i), dd_get(b, i)));
}

static void add_entries(dd factor, const flr_entry *a, ptrdiff_t count, flr_vector b) {
    for (const flr_entry *end = a + count; a < end; a++) {
        dd sum = dd_mul_add(factor, a->value, (dd){b.hi[a->index], b.lo[a->index]});
        b.hi[a->index] = sum.hi;
        b.lo[a->index] = sum.lo;
    }
}

static void multiply_cells(flr_vector a, flr_vector b, flr_vector products, ptrdiff_t count) {
    ptrdiff_t i = 0;
    for (; i + LANES <= count; i += LANES)
        vdd_store(products, i, vdd_normalize(vdd_loose_mul(vdd_load(a, i), vdd_load(b, i))));
    for (; i < count; i++)
        dd_set(products, i, dd_mul(dd_get(a, i), dd_get(b, i)));
}

/* (a, b) = (cosine a + sine b, cosine b - sine a), both in double-double. */
static void rotate(dd cosine, dd sine, flr_vector a, flr_vector b, ptrdiff_t count) {
    vdd c = vdd_all(cosine), s = vdd_all(sine), minus_s = vdd_all(dd_negate(sine));
    ptrdiff_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        vdd x = vdd_load(a, i), y = vdd_load(b, i);
        vdd_store(a, i, vdd_add(vdd_loose_mul(c, x), vdd_loose_mul(s, y)));
        vdd_store(b, i, vdd_add(vdd_loose_mul(c, y), vdd_loose_mul(minus_s, x)));
    }
    for (; i < count; i++) {
        dd x = dd_get(a, i), y = dd_get(b, i);
        dd_set(a, i, dd_mul_add(cosine, x, dd_mul(sine, y)));
        dd_set(b, i, dd_sub(dd_mul(cosine, y), dd_mul(sine, x)));
    }
}

static double largest_product(const double *a, const double *b, ptrdiff_t count, double *squares) {
    vec sums = {0}, most = {0};
    ptrdiff_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        vec product = vec_load(a + i) * vec_load(b + i);
        sums = vec_fma(product, product, sums);
        most = vec_max(most, vec_max(product, -product));
    }
    double largest = 0;
    *squares = vec_total(sums);
    UNROLL for (int lane = 0; lane < LANES; lane++) largest =
        most[lane] > largest ? most[lane] : largest;
    for (; i < count; i++) {
        *squares += (a[i] * b[i]) * (a[i] * b[i]);
        largest = fabs(a[i] * b[i]) > largest ? fabs(a[i] * b[i]) : largest;
    }
    return largest;
}

static void combine(const double mix[4], double *a, double *b, ptrdiff_t count) {
    double aa = mix[0], ab = mix[1], ba = mix[2], bb = mix[3];
    ptrdiff_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        vec x = vec_load(a + i), y = vec_load(b + i);
        vec_store(a + i, vec_fma(vec_all(ab), y, aa * x));
        vec_store(b + i, vec_fma(vec_all(ba), x, bb * y));
    }
    for (; i < count; i++) {
        double x = a[i], y = b[i];
        a[i] = aa * x + ab * y;
        b[i] = ba * x + bb * y;
    }
}

/* ---- Triangles: in float64 a band of LANES rows at a time, then the rest row by row ---- */

/* Per row of a band: its product with x, over the columns before the band. */
FLR_INLINE vec band_products(const double *band, ptrdiff_t step, ptrdiff_t columns,
                             const double *x) {
    vec sums[LANES];
    UNROLL for (int i = 0; i < LANES; i++) sums[i] = (vec){0};
    for (ptrdiff_t c = 0; c < columns; c += LANES) {
        vec values = vec_load(x + c);
        UNROLL for (int i = 0; i < LANES; i++) sums[i] =
            vec_fma(vec_load(band + i * step + c), values, sums[i]);
    }
    return vec_totals(sums);
}

/* Add to x the rows of a band times their factors, over those columns. */
FLR_INLINE void add_band(const double *band, ptrdiff_t step, ptrdiff_t columns, vec factors,
                         double *x) {
    for (ptrdiff_t c = 0; c < columns; c += LANES) {
        vec sums[2] = {vec_load(x + c), {0}};
        UNROLL for (int i = 0; i < LANES; i++) sums[i % 2] =
            vec_fma(vec_all(factors[i]), vec_load(band + i * step + c), sums[i % 2]);
        vec_store(x + c, sums[0] + sums[1]);
    }
}

/* A band's square on the diagonal, without the diagonal and what is above it. Returns
 * the diagonal. */
FLR_INLINE vec load_square(const double *corner, ptrdiff_t step, vec rows[LANES]) {
    vec places, diagonal = {0};
    UNROLL for (int i = 0; i < LANES; i++) places[i] = i;
    UNROLL for (int i = 0; i < LANES; i++) {
        vec row = vec_load(corner + i * step);
        diagonal = vec_select(places == i, row, diagonal);
        rows[i] = vec_select(places < i, row, (vec){0});
    }
    return diagonal;
}

/* The reciprocals keep division off the chain from one row to the next. */
static void forward(flr_vector lower, ptrdiff_t step, ptrdiff_t size, flr_vector x) {
    ptrdiff_t top = 0;
    for (vec columns[LANES]; !x.lo && top + LANES <= size; top += LANES) {
        const double *band = lower.hi + top * step;
        vec inverses = 1 / load_square(band + top, step, columns);
        vec values = (vec_load(x.hi + top) - band_products(band, step, top, x.hi)) * inverses;
        vec_transpose(columns);
        UNROLL for (int i = 0; i < LANES - 1; i++) values =
            vec_fma(vec_all(-values[i]), columns[i] * inverses, values);
        vec_store(x.hi + top, values);
    }
    for (ptrdiff_t i = top; i < size; i++) {
        flr_vector row = dd_tail(lower, i * step);
        if (x.lo)
            dd_set(x, i, dd_div(dd_sub(dd_get(x, i), dot(row, x, i)), dd_get(row, i)));
        else
            x.hi[i] = (x.hi[i] - dot_plain(row.hi, x.hi, i)) * (1 / row.hi[i]);
    }
}

static void backward(flr_vector lower, ptrdiff_t step, ptrdiff_t size, flr_vector x) {
    ptrdiff_t banded = x.lo ? 0 : size / LANES * LANES;
    for (ptrdiff_t i = size - 1; i >= banded; i--) {
        flr_vector row = dd_tail(lower, i * step);
        if (x.lo) {
            dd_set(x, i, dd_div(dd_get(x, i), dd_get(row, i)));
            add_multiple(dd_negate(dd_get(x, i)), row, x, i);
        } else {
            x.hi[i] *= 1 / row.hi[i];
            add_multiple_plain(-x.hi[i], row.hi, x.hi, i);
        }
    }
    for (ptrdiff_t top = banded - LANES; top >= 0; top -= LANES) {
        const double *band = lower.hi + top * step;
        vec rows[LANES], inverses = 1 / load_square(band + top, step, rows);
        vec values = vec_load(x.hi + top) * inverses;
        UNROLL for (int i = LANES - 1; i > 0; i--) values =
            vec_fma(vec_all(-values[i]), rows[i] * inverses, values);
        vec_store(x.hi + top, values);
        add_band(band, step, top, -values, x.hi);
    }
}

static void square(const double *lower, ptrdiff_t step, ptrdiff_t size, double *x) {
    ptrdiff_t banded = size / LANES * LANES;
    vec rows[LANES];
    for (ptrdiff_t top = 0; top < banded; top += LANES) {
        vec values = vec_load(x + top),
            sums = values * load_square(lower + top * (step + 1), step, rows);
        UNROLL for (int i = 1; i < LANES; i++) sums = vec_fma(vec_all(values[i]), rows[i], sums);
        vec_store(x + top, sums);
        add_band(lower + top * step, step, top, values, x);
    }
    for (ptrdiff_t i = banded; i < size; i++) {
        add_multiple_plain(x[i], lower + i * step, x, i);
        x[i] *= lower[i * step + i];
    }
    for (ptrdiff_t i = size - 1; i >= banded; i--)
        x[i] = dot_plain(lower + i * step, x, i + 1);
    for (ptrdiff_t top = banded - LANES; top >= 0; top -= LANES) {
        vec values = vec_load(x + top),
            own = values * load_square(lower + top * (step + 1), step, rows);
        UNROLL for (int i = 0; i < LANES; i++) rows[i] *= values;
        vec_store(x + top,
                  own + vec_totals(rows) + band_products(lower + top * step, step, top, x));
    }
}
