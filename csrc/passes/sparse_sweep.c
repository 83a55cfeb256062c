/* Sweeps block by block: the packed columns by an ordinary sweep of a few thousand rows, and the
 * others by their stored entries, whose centring stays implicit. */
#include "passes.h"

enum { ROWS_A_WALK = 256 };

flr_parts flr_split_entries(const flr_context *context, const flr_split *split, double cycles,
                            ptrdiff_t bytes, ptrdiff_t row_bytes, ptrdiff_t *block_rows) {
    ptrdiff_t rows = split->whole->rows, searches = 0;
    for (ptrdiff_t b = 0; b < split->walked_count; b++)
        searches += split->walked[b]->kind == FLR_CSC ? split->walked[b]->variables : 0;
    double repaying = FLR_ENTRIES_A_SEARCH * (double)searches / (split->entries_a_row + 1);
    ptrdiff_t longest = (ptrdiff_t)fmin(fmax(repaying, FLR_CSR_ROWS), FLR_MOST_CSC_ROWS);
    ptrdiff_t shortest =
        searches ? flr_min(flr_min((ptrdiff_t)repaying, longest - 1), rows / 2) + 1 : FLR_MOST_ROWS;
    flr_parts parts = flr_split_rows(
        context, rows, shortest, 6 + (double)split->width + cycles * split->entries_a_row, bytes);
    *block_rows = flr_min(longest, parts.rows + 1);
    parts.workers =
        (int)flr_min(parts.workers, flr_max(1, FLR_READER_BYTES / (*block_rows * row_bytes)));
    return parts;
}

double flr_largest_walked_centre(const flr_kernels *kernels, const flr_split *split,
                                 const flr_basis *basis) {
    double largest = 0, unused;
    for (ptrdiff_t b = 0; b < split->walked_count; b++) {
        const double *centres = basis->centre + split->walked[b]->first_variable;
        largest = fmax(largest, kernels->largest_product(centres, centres,
                                                         split->walked[b]->variables, &unused));
    }
    return sqrt(largest);
}

/* ---- Products of the stored values with a vector ---- */

typedef struct {
    flr_vector in, out;
} product_state;

/* In the precision of `like`. */
static inline dd times(dd a, dd b, flr_vector like) {
    return like.lo ? dd_mul(a, b) : dd_from(a.hi * b.hi);
}

static void add_to_row(void *argument, ptrdiff_t row, ptrdiff_t column, dd value) {
    const product_state *state = argument;
    dd_add_to(state->out, row, times(value, dd_get(state->in, column), state->out));
}

/* An absent row has a factor of zero, and may hold anything. */
static void add_to_column(void *argument, ptrdiff_t row, ptrdiff_t column, dd value) {
    const product_state *state = argument;
    if (state->in.hi[row] != 0)
        dd_add_to(state->out, column, times(value, dd_get(state->in, row), state->out));
}

FLR_INLINE void multiply_lines(flr_block block, flr_type type, bool long_indices, flr_range rows,
                               bool transposed, const double *restrict in, double *restrict out) {
    bool by_rows = block.kind == FLR_CSR;
    flr_range columns = {0, block.variables};
    flr_range lines = by_rows ? rows : columns, across = by_rows ? columns : rows;
    ptrdiff_t step = block.values.row_step;
    for (ptrdiff_t line = 0; line < lines.end - lines.begin; line++) {
        flr_range entries = flr_entries(&block, lines.begin + line, across);
        const char *value = block.values.data + entries.begin * step;
        double factor = by_rows == transposed ? in[line] : 0, sum = 0;
        if (by_rows && transposed && factor == 0)
            continue;
        for (ptrdiff_t e = entries.begin; e < entries.end; e++, value += step) {
            ptrdiff_t i = flr_index(block.indices, long_indices, e) - across.begin;
            if (by_rows == transposed)
                out[i] += flr_read(type, value) * factor;
            else if (by_rows || in[i] != 0)
                sum += flr_read(type, value) * in[i];
        }
        if (by_rows != transposed)
            out[line] += sum;
    }
}

/* The same call in every branch, so that each is compiled for its constants. */
FLR_INLINE void multiply_as(flr_block block, flr_type type, flr_range rows, bool transposed,
                            const double *in, double *out) {
    if (block.kind == FLR_CSR && block.long_indices)
        multiply_lines(block, type, true, rows, transposed, in, out);
    else if (block.kind == FLR_CSR)
        multiply_lines(block, type, false, rows, transposed, in, out);
    else if (block.long_indices)
        multiply_lines(block, type, true, rows, transposed, in, out);
    else
        multiply_lines(block, type, false, rows, transposed, in, out);
}

/* A missing level spoils its row, as a NaN would. */
FLR_INLINE void multiply_levels(flr_block block, flr_type type, flr_range rows, bool transposed,
                                const double *restrict in, double *restrict out) {
    const char *codes = block.values.data + rows.begin * block.values.row_step;
    for (ptrdiff_t r = 0; r < rows.end - rows.begin; r++, codes += block.values.row_step) {
        ptrdiff_t code = (ptrdiff_t)flr_read(type, codes), column = code - block.first_level;
        if ((size_t)column < (size_t)block.variables)
            out[transposed ? column : r] += in[transposed ? r : column];
        else if (code < 0 && (!transposed || in[r] != 0))
            out[transposed ? 0 : r] = NAN;
    }
}

/* out += X in, or X' in, for one block over some rows. Vectors over features span all of them. */
FLR_INLINE void multiply(const flr_design *design, flr_block block, flr_range rows, bool transposed,
                         flr_vector in, flr_vector out) {
    if (out.lo || design->order) {
        flr_walk_block(design, &block, rows, (flr_range){0, design->model.features},
                       transposed ? add_to_column : add_to_row, &(product_state){in, out});
        return;
    }
    rows = (flr_range){design->first_row + rows.begin, design->first_row + rows.end};
    *(transposed ? &out.hi : &in.hi) += block.first_variable;
    if (block.kind == FLR_CATEGORICAL && block.values.type == FLR_INT16)
        multiply_levels(block, FLR_INT16, rows, transposed, in.hi, out.hi);
    else if (block.kind == FLR_CATEGORICAL)
        multiply_levels(block, block.values.type, rows, transposed, in.hi, out.hi);
    else if (block.values.type == FLR_FLOAT64)
        multiply_as(block, FLR_FLOAT64, rows, transposed, in.hi, out.hi);
    else if (block.values.type == FLR_FLOAT32)
        multiply_as(block, FLR_FLOAT32, rows, transposed, in.hi, out.hi);
    else if (block.values.type == FLR_INT64)
        multiply_as(block, FLR_INT64, rows, transposed, in.hi, out.hi);
    else
        multiply_as(block, block.values.type, rows, transposed, in.hi, out.hi);
}

/* ---- Both products in one walk over compressed rows ---- */

/* Side by side, so that a row's second product finds in the cache what its first one fetched. */
typedef struct {
    double factor, sum;
} column_pair;

typedef struct {
    flr_range rows;
    const double *roots; /* NULL without weights */
    double *products;    /* what the other columns add to each weighted row; then its product */
    double constant;     /* what centring adds to every row */
    column_pair *pairs;
} row_walk;

/* A few rows at a time: their first products then wait for memory together. */
FLR_INLINE void walk_rows_as(flr_block block, flr_type type, bool long_indices, row_walk walk) {
    ptrdiff_t step = block.values.row_step, count = walk.rows.end - walk.rows.begin;
    flr_range columns = {0, block.variables};
    block.kind = FLR_CSR;
    block.long_indices = long_indices;
    for (ptrdiff_t first = 0; first < count; first += ROWS_A_WALK) {
        ptrdiff_t end = flr_min(first + ROWS_A_WALK, count);
        for (ptrdiff_t r = first; r < end; r++) {
            flr_range entries = flr_entries(&block, walk.rows.begin + r, columns);
            double root = walk.roots ? walk.roots[r] : 1, sums[2] = {walk.constant, 0};
            _Pragma("GCC unroll 4") for (ptrdiff_t e = entries.begin; e < entries.end; e++) {
                double other = sums[1]; /* two chains of additions, in turn */
                sums[1] =
                    sums[0] + flr_read(type, block.values.data + e * step) *
                                  walk.pairs[flr_index(block.indices, long_indices, e)].factor;
                sums[0] = other;
            }
            double sum = sums[0] + sums[1];
            walk.products[r] = root == 0 ? 0 : walk.products[r] + sum * root;
        }
        for (ptrdiff_t r = first; r < end; r++) {
            flr_range entries = flr_entries(&block, walk.rows.begin + r, columns);
            double factor = walk.products[r] * (walk.roots ? walk.roots[r] : 1);
            if (factor == 0)
                continue;
            _Pragma("GCC unroll 4") for (ptrdiff_t e = entries.begin; e < entries.end; e++) {
                walk.pairs[flr_index(block.indices, long_indices, e)].sum +=
                    flr_read(type, block.values.data + e * step) * factor;
            }
        }
    }
}

FLR_INLINE void walk_rows_of(flr_block block, flr_type type, row_walk walk) {
    if (block.long_indices)
        walk_rows_as(block, type, true, walk);
    else
        walk_rows_as(block, type, false, walk);
}

static void walk_rows(flr_block block, row_walk walk) {
    if (block.values.type == FLR_FLOAT64)
        walk_rows_of(block, FLR_FLOAT64, walk);
    else if (block.values.type == FLR_FLOAT32)
        walk_rows_of(block, FLR_FLOAT32, walk);
    else if (block.values.type == FLR_INT64)
        walk_rows_of(block, FLR_INT64, walk);
    else
        walk_rows_of(block, block.values.type, walk);
}

/* ---- Sweep ---- */

typedef struct {
    flr_split split;
    const flr_basis *basis;
    const flr_sweep *sweep;
    flr_precision precision;
    bool centred; /* some walked feature is */
    flr_parts parts;
    ptrdiff_t vector, width, block_rows;
    double *factors;       /* the vector, for the walked features as stored */
    dd constant;           /* and what their centring adds to every row */
    double *packed_vector; /* the rest of it */
    flr_vector sums;       /* parts x (width + 1): the gradient, as stored if walked; the square */
    flr_vector scratch;    /* workers x 3 x block_rows */
    column_pair *pairs;    /* workers x width, if one walk serves both products */
} sparse_job;

/* A worker's view of some rows. */
typedef struct {
    flr_range range;
    ptrdiff_t count;
    flr_design packed;
    flr_basis basis;
    flr_vector roots; /* unset without weights */
    flr_vector products, walked;
    column_pair *pairs;
} row_block;

/* `values` times the roots of the weights, which is in `walked` if there are any. */
static flr_vector weighted(const row_block *rows, flr_vector values) {
    if (!rows->roots.hi)
        return values;
    for (ptrdiff_t r = 0; r < rows->count; r++)
        dd_set(rows->walked, r,
               rows->roots.hi[r] == 0
                   ? dd_from(0)
                   : times(dd_get(values, r), dd_get(rows->roots, r), rows->roots));
    return rows->walked;
}

static flr_status take_products(flr_context *context, const sparse_job *job,
                                const row_block *rows) {
    const flr_split *split = &job->split;
    flr_sweep packed = {1, job->precision, job->packed_vector, .products = rows->products};
    FLR_TRY(flr_sweep_rows(context, &rows->packed, &rows->basis, &packed));
    if (rows->pairs) {
        ptrdiff_t first = rows->packed.first_row;
        walk_rows(**split->walked, (row_walk){{first, first + rows->count},
                                              rows->roots.hi,
                                              rows->products.hi,
                                              job->constant.hi,
                                              rows->pairs});
        return FLR_OK;
    }
    flr_fill(rows->walked.hi, rows->count, job->constant.hi);
    flr_fill(rows->walked.lo, rows->walked.lo ? rows->count : 0, job->constant.lo);
    for (ptrdiff_t b = 0; b < split->walked_count; b++)
        multiply(split->whole, *split->walked[b], rows->range, false,
                 (flr_vector){job->factors, NULL}, rows->walked);
    context->kernels->add_multiple(dd_from(1), weighted(rows, rows->walked), rows->products,
                                   rows->count);
    return FLR_OK;
}

static flr_status add_gradients(flr_context *context, const sparse_job *job, const row_block *rows,
                                flr_vector sums) {
    const flr_split *split = &job->split;
    flr_mark mark = flr_set_mark(context);
    flr_sweep packed = {1, job->precision, .products = rows->products,
                        .gradients = flr_take_vector(context, split->width, sums.lo)};
    FLR_TRY(context->status);
    FLR_TRY(flr_sweep_rows(context, &rows->packed, &rows->basis, &packed));
    for (ptrdiff_t c = 0; c < split->width; c++)
        dd_add_to(sums, split->columns[c], dd_get(packed.gradients, c));
    flr_release(context, mark);
    if (rows->pairs)
        return FLR_OK;
    flr_vector factors = weighted(rows, rows->products);
    for (ptrdiff_t b = 0; b < split->walked_count; b++)
        multiply(split->whole, *split->walked[b], rows->range, true, factors, sums);
    return FLR_OK;
}

static flr_status sweep_block(flr_context *context, const sparse_job *job, flr_range range,
                              column_pair *pairs, flr_vector sums) {
    const flr_sweep *sweep = job->sweep;
    flr_vector scratch = dd_tail(job->scratch, context->worker * 3 * job->block_rows);
    ptrdiff_t count = range.end - range.begin, dropped = 0;
    row_block rows = {range,
                      count,
                      flr_row_range(&job->split.packed, range.begin, count),
                      job->split.basis,
                      .products = scratch,
                      .walked = dd_tail(scratch, job->block_rows),
                      .pairs = pairs};
    if (flr_has_row_weights(job->split.whole)) { /* found once, since that may read every block */
        rows.packed.roots = rows.roots = dd_tail(scratch, 2 * job->block_rows);
        rows.basis.root_scale = 1;
        context->kernels->roots(job->split.whole, job->basis->root_scale, range.begin, count,
                                rows.roots, &dropped);
    }

    if (sweep->vectors)
        FLR_TRY(take_products(context, job, &rows));
    for (ptrdiff_t r = 0; sweep->products.hi && r < count; r++) {
        ptrdiff_t place =
            flr_product_place(sweep, job->split.whole->rows, range.begin + r, job->vector);
        if (sweep->vectors)
            dd_set(sweep->products, place, dd_get(rows.products, r));
        else
            dd_set(rows.products, r, dd_get(sweep->products, place));
    }
    if (sweep->squares.hi)
        dd_add_to(sums, job->width, context->kernels->dot(rows.products, rows.products, count));
    return sweep->gradients.hi ? add_gradients(context, job, &rows, sums) : FLR_OK;
}

static flr_status sweep_part(flr_context *context, void *argument, ptrdiff_t part) {
    const sparse_job *job = argument;
    flr_vector sums = dd_tail(job->sums, part * (job->width + 1));
    const flr_block *block = *job->split.walked;
    flr_range paired = job->pairs ? flr_variables_of(block) : (flr_range){0, 0};
    dd_clear(sums, paired.begin);
    dd_clear(dd_tail(sums, paired.end), job->width + 1 - paired.end);
    column_pair *pairs = job->pairs ? job->pairs + context->worker * (job->width + FLR_GAP) : NULL;
    for (ptrdiff_t c = 0; pairs && c < block->variables; c++)
        pairs[c] = (column_pair){job->factors[block->first_variable + c], 0};
    ptrdiff_t end = flr_min((part + 1) * job->parts.rows, job->split.whole->rows);
    for (ptrdiff_t row = part * job->parts.rows; row < end && !flr_stopped(context, 0);
         row += job->block_rows)
        FLR_TRY(sweep_block(context, job, (flr_range){row, flr_min(row + job->block_rows, end)},
                            pairs, sums));
    for (ptrdiff_t c = 0; pairs && c < block->variables; c++)
        sums.hi[block->first_variable + c] = pairs[c].sum;
    return context->status;
}

static void load_vector(sparse_job *job, const double *vector) {
    const flr_split *split = &job->split;
    job->constant = dd_from(0);
    for (ptrdiff_t c = 0; c < split->width; c++)
        job->packed_vector[c] = vector[split->columns[c]];
    for (ptrdiff_t b = 0; b < split->walked_count; b++) {
        flr_range features = flr_variables_of(split->walked[b]);
        for (ptrdiff_t c = features.begin; c < features.end; c++)
            job->factors[c] = vector[c] * job->basis->scale[c];
        for (ptrdiff_t c = features.begin; job->centred && c < features.end; c++)
            if (job->basis->centre[c] != 0)
                job->constant =
                    dd_mul_add(dd_from(-job->basis->centre[c]), dd_from(vector[c]), job->constant);
    }
}

static void store_sums(const flr_kernels *kernels, const sparse_job *job) {
    const flr_sweep *sweep = job->sweep;
    ptrdiff_t length = job->width + 1, one = job->width - 1;
    for (ptrdiff_t part = 1; part < job->parts.count; part++)
        kernels->add_multiple(dd_from(1), dd_tail(job->sums, part * length), job->sums, length);
    if (sweep->squares.hi)
        dd_set(sweep->squares, job->vector, dd_get(job->sums, job->width));
    if (!sweep->gradients.hi)
        return;
    for (ptrdiff_t b = 0; b < job->split.walked_count; b++) {
        flr_range features = flr_variables_of(job->split.walked[b]);
        for (ptrdiff_t c = features.begin; c < features.end; c++)
            job->sums.hi[c] *= job->basis->scale[c];
        for (ptrdiff_t c = features.begin; job->sums.lo && c < features.end; c++)
            job->sums.lo[c] *= job->basis->scale[c];
        for (ptrdiff_t c = features.begin; job->centred && c < features.end; c++)
            if (job->basis->centre[c] != 0)
                dd_set(job->sums, c,
                       dd_mul_add(dd_from(-job->basis->centre[c]), dd_get(job->sums, one),
                                  dd_get(job->sums, c)));
    }
    dd_copy(dd_tail(sweep->gradients, job->vector * job->width), job->sums, job->width);
}

flr_status flr_sweep_entries(flr_context *context, const flr_design *design, const flr_basis *basis,
                             const flr_sweep *sweep) {
    flr_mark mark = flr_set_mark(context);
    sparse_job job = {.basis = basis, .sweep = sweep, .width = flr_width(&design->model)};
    FLR_TRY(flr_split_design(context, design, basis, &job.split));
    double centre = flr_largest_walked_centre(context->kernels, &job.split, basis);
    job.centred = centre != 0;
    job.precision = centre > FLR_MILD_CENTRE ? FLR_DOUBLE_DOUBLE : sweep->precision;
    bool precise = job.precision == FLR_DOUBLE_DOUBLE;
    ptrdiff_t size = (ptrdiff_t)sizeof(double) * (1 + precise);
    bool paired = job.split.walked_count == 1 && (*job.split.walked)->kind == FLR_CSR &&
                  sweep->vectors && sweep->gradients.hi && !precise;
    job.parts =
        flr_split_entries(context, &job.split, precise ? 48 : 6,
                          (job.width + 1) * size * (paired ? 3 : 1), 3 * size, &job.block_rows);
    if (paired)
        job.pairs = FLR_TAKE(context, column_pair, job.parts.workers * (job.width + FLR_GAP));
    job.factors = FLR_TAKE(context, double, job.width);
    job.packed_vector = FLR_TAKE(context, double, job.split.width);
    job.sums = flr_take_vector(context, job.parts.count * (job.width + 1), precise);
    job.scratch = flr_take_vector(context, job.parts.workers * 3 * job.block_rows, precise);
    FLR_TRY(context->status);
    for (job.vector = 0; job.vector < sweep->count; job.vector++) {
        if (sweep->vectors)
            load_vector(&job, sweep->vectors + job.vector * job.width);
        FLR_TRY(flr_for_each(context, job.parts.count, job.parts.workers, sweep_part, &job));
        store_sums(context->kernels, &job);
    }
    flr_release(context, mark);
    return FLR_OK;
}
