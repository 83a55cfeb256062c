/* Sweeps over the stored entries of sparse terms. Centring stays implicit. */
#include "passes.h"

enum {
    CSR_BLOCK_ROWS = 1 << 13, /* long enough that one vector at a time holds the cache */
    CSC_BLOCK_ROWS = 1 << 19,
    ENTRIES_A_SEARCH = 128,
    ROWS_A_WALK = 16,
    SCRATCH_BUDGET = 36 << 20, /* bytes for the blocks of all workers */
};

flr_parts flr_split_entries(const flr_context *context, const flr_design *design, double cycles,
                            ptrdiff_t bytes, ptrdiff_t row_bytes, ptrdiff_t *block_rows) {
    const flr_source *source = design->sources;
    double per_row = (double)flr_entry_count(source) / (double)(source->rows + 1);
    ptrdiff_t longest = CSR_BLOCK_ROWS, shortest = FLR_MOST_ROWS;
    if (source->layout == FLR_CSC) {
        /* A block is found by a search in every column, which enough entries must repay. */
        double repaying = ENTRIES_A_SEARCH * (double)source->variables / (per_row + 1);
        longest = (ptrdiff_t)fmin(fmax(repaying, CSR_BLOCK_ROWS), CSC_BLOCK_ROWS);
        shortest = flr_min(flr_min((ptrdiff_t)repaying, longest - 1), design->rows / 2) + 1;
    }
    flr_parts parts = flr_split_rows(context, design->rows, shortest, 8 + cycles * per_row, bytes);
    *block_rows = flr_min(longest, parts.rows + 1);
    parts.workers =
        (int)flr_min(parts.workers, flr_max(1, SCRATCH_BUDGET / (*block_rows * row_bytes)));
    return parts;
}

/* ---- Products of the stored values with a vector ---- */

typedef struct {
    flr_vector in, out;
} product_state;

static void add_to_row(void *argument, ptrdiff_t row, ptrdiff_t column, dd value) {
    const product_state *state = argument;
    dd_add_to(state->out, row, dd_mul(value, dd_get(state->in, column)));
}

/* An absent row has a factor of zero, and may hold anything. */
static void add_to_column(void *argument, ptrdiff_t row, ptrdiff_t column, dd value) {
    const product_state *state = argument;
    if (state->in.hi[row] != 0)
        dd_add_to(state->out, column, dd_mul(value, dd_get(state->in, row)));
}

FLR_INLINE void multiply_lines(flr_source source, flr_type type, bool long_indices, flr_range rows,
                               bool transposed, const double *restrict in, double *restrict out) {
    bool by_rows = source.layout == FLR_CSR;
    flr_range columns = {0, source.variables};
    flr_range lines = by_rows ? rows : columns, across = by_rows ? columns : rows;
    ptrdiff_t step = source.values.row_step;
    for (ptrdiff_t line = 0; line < lines.end - lines.begin; line++) {
        flr_range entries = flr_entries(&source, lines.begin + line, across);
        const char *value = source.values.data + entries.begin * step;
        double factor = by_rows == transposed ? in[line] : 0, sum = 0;
        if (by_rows && transposed && factor == 0)
            continue;
        for (ptrdiff_t e = entries.begin; e < entries.end; e++, value += step) {
            ptrdiff_t i = flr_index(source.indices, long_indices, e) - across.begin;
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
FLR_INLINE void multiply_as(flr_source source, flr_type type, flr_range rows, bool transposed,
                            const double *in, double *out) {
    if (source.layout == FLR_CSR && source.long_indices)
        multiply_lines(source, type, true, rows, transposed, in, out);
    else if (source.layout == FLR_CSR)
        multiply_lines(source, type, false, rows, transposed, in, out);
    else if (source.long_indices)
        multiply_lines(source, type, true, rows, transposed, in, out);
    else
        multiply_lines(source, type, false, rows, transposed, in, out);
}

/* out += X in, or X' in, over some rows. */
FLR_INLINE void multiply(const flr_design *design, flr_range rows, bool transposed, flr_vector in,
                         flr_vector out) {
    flr_source source = *design->sources;
    product_state state = {in, out};
    if (out.lo)
        flr_visit_entries(&source, rows, (flr_range){0, source.variables},
                          transposed ? add_to_column : add_to_row, &state);
    else if (source.values.type == FLR_FLOAT64)
        multiply_as(source, FLR_FLOAT64, rows, transposed, in.hi, out.hi);
    else if (source.values.type == FLR_FLOAT32)
        multiply_as(source, FLR_FLOAT32, rows, transposed, in.hi, out.hi);
    else if (source.values.type == FLR_INT64)
        multiply_as(source, FLR_INT64, rows, transposed, in.hi, out.hi);
    else
        multiply_as(source, source.values.type, rows, transposed, in.hi, out.hi);
}

/* ---- Both products in one walk over compressed rows ---- */

/* Side by side, so that a row's second product finds in the cache what its first one fetched. */
typedef struct {
    double factor, sum;
} column_pair;

typedef struct {
    flr_range rows;
    const double *roots; /* NULL without weights */
    double *products;    /* what the other columns add to each row; then its weighted product */
    column_pair *pairs;
} row_walk;

/* A few rows at a time: their first products then wait for memory together. */
FLR_INLINE void walk_rows_as(flr_source source, flr_type type, bool long_indices, row_walk walk) {
    ptrdiff_t step = source.values.row_step, count = walk.rows.end - walk.rows.begin;
    flr_range columns = {0, source.variables};
    source.layout = FLR_CSR;
    source.long_indices = long_indices;
    for (ptrdiff_t first = 0; first < count; first += ROWS_A_WALK) {
        ptrdiff_t end = flr_min(first + ROWS_A_WALK, count);
        for (ptrdiff_t r = first; r < end; r++) {
            flr_range entries = flr_entries(&source, walk.rows.begin + r, columns);
            double root = walk.roots ? walk.roots[r] : 1, sum = 0;
            _Pragma("GCC unroll 4") for (ptrdiff_t e = entries.begin; e < entries.end; e++) {
                sum += flr_read(type, source.values.data + e * step) *
                       walk.pairs[flr_index(source.indices, long_indices, e)].factor;
            }
            walk.products[r] = root == 0 ? 0 : (walk.products[r] + sum) * root;
        }
        for (ptrdiff_t r = first; r < end; r++) {
            flr_range entries = flr_entries(&source, walk.rows.begin + r, columns);
            double factor = walk.products[r] * (walk.roots ? walk.roots[r] : 1);
            if (factor == 0)
                continue;
            _Pragma("GCC unroll 4") for (ptrdiff_t e = entries.begin; e < entries.end; e++) {
                walk.pairs[flr_index(source.indices, long_indices, e)].sum +=
                    flr_read(type, source.values.data + e * step) * factor;
            }
        }
    }
}

FLR_INLINE void walk_rows_of(flr_source source, flr_type type, row_walk walk) {
    if (source.long_indices)
        walk_rows_as(source, type, true, walk);
    else
        walk_rows_as(source, type, false, walk);
}

static void walk_rows(flr_source source, row_walk walk) {
    if (source.values.type == FLR_FLOAT64)
        walk_rows_of(source, FLR_FLOAT64, walk);
    else if (source.values.type == FLR_FLOAT32)
        walk_rows_of(source, FLR_FLOAT32, walk);
    else if (source.values.type == FLR_INT64)
        walk_rows_of(source, FLR_INT64, walk);
    else
        walk_rows_of(source, source.values.type, walk);
}

/* ---- Sweep ---- */

typedef struct {
    flr_context *context;
    const flr_design *design;
    const flr_basis *basis;
    const flr_sweep *sweep;
    flr_parts parts;
    ptrdiff_t vector, width, block_rows;
    double *factors;    /* the vector, for the variables as stored */
    dd constant;        /* and what it adds to every row */
    flr_vector sums;    /* parts x (width + 1): the gradient as stored, then the square */
    flr_vector scratch; /* workers x 4 x block_rows */
    column_pair *pairs; /* workers x width, if one walk serves both products */
} sparse_job;

/* The product with a value, in the precision of `like`. */
static inline dd times(dd a, dd b, flr_vector like) {
    return like.lo ? dd_mul(a, b) : dd_from(a.hi * b.hi);
}

static void sweep_block(const sparse_job *job, ptrdiff_t row, ptrdiff_t count, flr_vector scratch,
                        column_pair *pairs, flr_vector sums) {
    const flr_design *design = job->design;
    const flr_sweep *sweep = job->sweep;
    const flr_kernels *kernels = job->context->kernels;
    flr_vector products = scratch, roots = dd_tail(scratch, job->block_rows);
    double *column = scratch.hi + 2 * job->block_rows;
    ptrdiff_t terms = design->model.terms, one = job->width - 1, dropped = 0;
    flr_range rows = {design->first_row + row, design->first_row + row + count};
    bool weighted = flr_has_row_weights(design);
    if (weighted)
        kernels->roots(design, job->basis->root_scale, row, count, roots, &dropped);

    for (ptrdiff_t r = 0; !sweep->vectors && r < count; r++)
        dd_set(products, r, dd_get(sweep->products, (row + r) * sweep->count + job->vector));
    if (sweep->vectors) {
        dd constant = job->constant;
        for (ptrdiff_t r = 0; r < count; r++)
            dd_set(products, r, constant);
        for (ptrdiff_t c = terms; c < one; c++) {
            flr_vector y = flr_fetch_target(kernels, design, c, row, count, column);
            kernels->add_multiple(dd_from(job->factors[c]), y, products, count);
        }
        if (pairs)
            walk_rows(*design->sources,
                      (row_walk){rows, weighted ? roots.hi : NULL, products.hi, pairs});
        else
            multiply(design, rows, false, (flr_vector){job->factors, NULL}, products);
        for (ptrdiff_t r = 0; weighted && !pairs && r < count; r++)
            dd_set(products, r,
                   roots.hi[r] == 0 ? dd_from(0)
                                    : times(dd_get(products, r), dd_get(roots, r), roots));
        for (ptrdiff_t r = 0; sweep->products.hi && r < count; r++)
            dd_set(sweep->products, (row + r) * sweep->count + job->vector, dd_get(products, r));
    }
    if (sweep->squares.hi)
        dd_add_to(sums, job->width, kernels->dot(products, products, count));
    if (!sweep->gradients.hi)
        return;

    for (ptrdiff_t r = 0; weighted && r < count; r++)
        dd_set(products, r, times(dd_get(products, r), dd_get(roots, r), roots));
    if (!pairs)
        multiply(design, rows, true, products, sums);
    for (ptrdiff_t c = terms; c < one; c++) {
        flr_vector y = flr_fetch_target(kernels, design, c, row, count, column);
        flr_vector present = {weighted ? column : y.hi, y.lo};
        for (ptrdiff_t r = 0; weighted && r < count; r++)
            dd_set(present, r, roots.hi[r] == 0 ? dd_from(0) : dd_get(y, r));
        dd_add_to(sums, c, kernels->dot(present, products, count));
    }
    for (ptrdiff_t r = 0; r < count; r++)
        column[r] = 1;
    dd_add_to(sums, one, kernels->dot((flr_vector){column, NULL}, products, count));
}

static void sweep_part(void *argument, ptrdiff_t part, int worker) {
    const sparse_job *job = argument;
    flr_vector sums = dd_tail(job->sums, part * (job->width + 1));
    dd_clear(sums, job->width + 1);
    ptrdiff_t paired = job->pairs ? job->design->model.terms : 0;
    column_pair *pairs = job->pairs ? job->pairs + worker * (job->width + FLR_GAP) : NULL;
    for (ptrdiff_t c = 0; c < paired; c++)
        pairs[c] = (column_pair){job->factors[c], 0};
    ptrdiff_t end = flr_min((part + 1) * job->parts.rows, job->design->rows);
    for (ptrdiff_t row = part * job->parts.rows; row < end && !flr_stopped(job->context, worker);
         row += job->block_rows)
        sweep_block(job, row, flr_min(job->block_rows, end - row),
                    dd_tail(job->scratch, worker * 4 * job->block_rows), pairs, sums);
    for (ptrdiff_t c = 0; c < paired; c++)
        sums.hi[c] = pairs[c].sum;
}

static void load_vector(sparse_job *job, const double *vector) {
    job->constant = dd_from(vector[job->width - 1]);
    for (ptrdiff_t c = 0; c < job->width - 1; c++) {
        job->factors[c] = vector[c] * job->basis->scale[c];
        if (job->basis->centre[c] != 0)
            job->constant =
                dd_mul_add(dd_from(-job->basis->centre[c]), dd_from(vector[c]), job->constant);
    }
}

static void store_sums(const sparse_job *job) {
    const flr_sweep *sweep = job->sweep;
    ptrdiff_t length = job->width + 1, one = job->width - 1;
    for (ptrdiff_t part = 1; part < job->parts.count; part++)
        job->context->kernels->add_multiple(dd_from(1), dd_tail(job->sums, part * length),
                                            job->sums, length);
    if (sweep->squares.hi)
        dd_set(sweep->squares, job->vector, dd_get(job->sums, job->width));
    for (ptrdiff_t c = 0; sweep->gradients.hi && c <= one; c++) {
        dd sum = dd_scale(dd_get(job->sums, c), c < one ? job->basis->scale[c] : 1);
        if (c < one && job->basis->centre[c] != 0)
            sum = dd_mul_add(dd_from(-job->basis->centre[c]), dd_get(job->sums, one), sum);
        dd_set(sweep->gradients, job->vector * job->width + c, sum);
    }
}

flr_status flr_sweep_entries(flr_context *context, const flr_design *design, const flr_basis *basis,
                             const flr_sweep *sweep) {
    flr_mark mark = flr_set_mark(context);
    sparse_job job = {.context = context, .design = design, .basis = basis, .sweep = sweep};
    job.width = flr_width(&design->model);
    /* Implicit centring cancels as many digits as the centre outweighs the spread. */
    bool precise = sweep->precise;
    for (ptrdiff_t c = 0; c < job.width - 1; c++)
        precise |= fabs(basis->centre[c]) > 256;
    ptrdiff_t size = (ptrdiff_t)sizeof(double) * (1 + precise);
    bool paired =
        design->sources->layout == FLR_CSR && sweep->vectors && sweep->gradients.hi && !precise;
    job.parts =
        flr_split_entries(context, design, precise ? 48 : 6,
                          (job.width + 1) * size * (paired ? 3 : 1), 4 * size, &job.block_rows);
    if (paired)
        job.pairs = FLR_TAKE(context, column_pair, job.parts.workers * (job.width + FLR_GAP));
    job.factors = FLR_TAKE(context, double, job.width);
    job.sums = flr_take_vector(context, job.parts.count * (job.width + 1), precise);
    job.scratch = flr_take_vector(context, job.parts.workers * 4 * job.block_rows, precise);
    FLR_TRY(context->status);
    for (job.vector = 0; job.vector < sweep->count; job.vector++) {
        if (sweep->vectors)
            load_vector(&job, sweep->vectors + job.vector * job.width);
        FLR_TRY(flr_parallel_for(context, job.parts.count, job.parts.workers, sweep_part, &job));
        store_sums(&job);
    }
    flr_release(context, mark);
    return FLR_OK;
}
