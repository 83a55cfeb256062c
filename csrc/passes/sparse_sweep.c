/* Sweeps and summaries over the stored entries of sparse terms. Centring stays implicit. */
#include "passes.h"

/* Rows of compressed columns are found by a search in every column, so they come in long blocks. */
static ptrdiff_t block_rows(const flr_design *design) {
    return flr_min(design->rows + 1, design->sources->layout == FLR_CSR ? FLR_MOST_ROWS : 1 << 18);
}

static flr_range stored_rows(const flr_design *design, ptrdiff_t row, ptrdiff_t count) {
    return (flr_range){design->first_row + row, design->first_row + row + count};
}

/* ---- Summary ---- */

typedef struct {
    const flr_basis *basis;
    const flr_summary *summary;
    double *roots, *stored_shares, share;
    ptrdiff_t *stored_rows;
} summary_state;

static void fold(const flr_summary *summary, ptrdiff_t column, double cell, double share) {
    summary->low[column] = fmin(summary->low[column], cell);
    summary->high[column] = fmax(summary->high[column], cell);
    summary->mean[column] += share * cell;
    summary->mean_square[column] += share * cell * cell;
}

static void summarize_entry(void *argument, ptrdiff_t row, ptrdiff_t column, double value) {
    const summary_state *state = argument;
    if (state->roots[row] == 0)
        return;
    double share = state->roots[row] * state->roots[row] * state->share;
    fold(state->summary, column, value * state->basis->scale[column] - state->basis->centre[column],
         share);
    state->stored_shares[column] += share;
    state->stored_rows[column]++;
}

flr_status flr_summarize_entries(flr_context *context, const flr_design *design,
                                 const flr_basis *basis, const flr_summary *summary) {
    ptrdiff_t terms = design->model.terms, length = block_rows(design), dropped = 0;
    summary_state state = {basis,
                           summary,
                           FLR_TAKE(context, double, length),
                           FLR_ZEROS(context, double, terms),
                           1 / (double)design->rows,
                           FLR_ZEROS(context, ptrdiff_t, terms)};
    for (ptrdiff_t row = 0; row < design->rows && !flr_stopped(context, 0); row += length) {
        ptrdiff_t count = flr_min(length, design->rows - row);
        context->kernels->roots(design, basis->root_scale, row, count,
                                (flr_vector){state.roots, NULL}, &dropped);
        flr_visit_entries(design->sources, stored_rows(design, row, count), (flr_range){0, terms},
                          summarize_entry, &state);
    }
    FLR_TRY(context->status);
    double total = summary->mean[flr_width(&design->model) - 1];
    for (ptrdiff_t c = 0; c < terms; c++)
        if (state.stored_rows[c] < summary->rows)
            fold(summary, c, -basis->centre[c], fmax(0, total - state.stored_shares[c]));
    return FLR_OK;
}

/* ---- Products of the stored values with a vector ---- */

typedef struct {
    flr_vector in, out;
} product_state;

static void add_to_row(void *argument, ptrdiff_t row, ptrdiff_t column, double value) {
    const product_state *state = argument;
    dd_add_to(state->out, row, dd_mul(dd_from(value), dd_get(state->in, column)));
}

/* An absent row has a factor of zero, and may hold anything. */
static void add_to_column(void *argument, ptrdiff_t row, ptrdiff_t column, double value) {
    const product_state *state = argument;
    if (state->in.hi[row] != 0)
        dd_add_to(state->out, column, dd_mul(dd_from(value), dd_get(state->in, row)));
}

FLR_INLINE void multiply_lines(flr_source source, flr_range rows, bool transposed, bool masked,
                               const double *in, double *out) {
    bool by_rows = source.layout == FLR_CSR;
    flr_range columns = {0, source.variables};
    flr_range lines = by_rows ? rows : columns, across = by_rows ? columns : rows;
    for (ptrdiff_t line = lines.begin; line < lines.end; line++) {
        flr_range entries = flr_entries(&source, line, across);
        double sum = by_rows == transposed ? in[line - lines.begin] : 0;
        for (ptrdiff_t e = entries.begin; e < entries.end; e++) {
            ptrdiff_t i = flr_index(source.indices, source.long_indices, e) - across.begin;
            double value =
                flr_read(source.values.type, source.values.data + e * source.values.row_step);
            if (by_rows == transposed)
                out[i] += masked && sum == 0 ? 0 : value * sum;
            else
                sum += masked && in[i] == 0 ? 0 : value * in[i];
        }
        if (by_rows != transposed)
            out[line - lines.begin] += sum;
    }
}

/* out += X in, or X' in, over some rows. */
static void multiply(const flr_design *design, flr_range rows, bool transposed, flr_vector in,
                     flr_vector out) {
    flr_source source = *design->sources;
    bool masked = transposed && flr_has_row_weights(design);
    product_state state = {in, out};
    if (out.lo && transposed) {
        flr_visit_entries(&source, rows, (flr_range){0, source.variables}, add_to_column, &state);
    } else if (out.lo) {
        flr_visit_entries(&source, rows, (flr_range){0, source.variables}, add_to_row, &state);
    } else if (source.values.type == FLR_FLOAT64 && !source.long_indices && !masked) {
        /* The same call as below, compiled for SciPy's default types. */
        if ((source.layout == FLR_CSR) == transposed)
            multiply_lines(source, rows, source.layout == FLR_CSR, false, in.hi, out.hi);
        else
            multiply_lines(source, rows, source.layout != FLR_CSR, false, in.hi, out.hi);
    } else {
        multiply_lines(source, rows, transposed, masked, in.hi, out.hi);
    }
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
    flr_vector scratch; /* workers x 3 x block_rows */
} sparse_job;

/* The product with a value, in the precision of `like`. */
static inline dd times(dd a, dd b, flr_vector like) {
    return like.lo ? dd_mul(a, b) : dd_from(a.hi * b.hi);
}

static void sweep_block(const sparse_job *job, ptrdiff_t row, ptrdiff_t count, flr_vector scratch,
                        flr_vector sums) {
    const flr_design *design = job->design;
    const flr_sweep *sweep = job->sweep;
    const flr_kernels *kernels = job->context->kernels;
    flr_vector products = scratch, roots = dd_tail(scratch, job->block_rows);
    double *column = scratch.hi + 2 * job->block_rows;
    ptrdiff_t terms = design->model.terms, one = job->width - 1, dropped = 0;
    bool weighted = flr_has_row_weights(design);
    if (weighted)
        kernels->roots(design, job->basis->root_scale, row, count, roots, &dropped);

    for (ptrdiff_t r = 0, at = row * sweep->count + job->vector; r < count; r++, at += sweep->count)
        dd_set(products, r, sweep->vectors ? job->constant : dd_get(sweep->products, at));
    if (sweep->vectors) {
        multiply(design, stored_rows(design, row, count), false, (flr_vector){job->factors, NULL},
                 products);
        for (ptrdiff_t c = terms; c < one; c++) {
            const double *y =
                kernels->fetch(design, flr_stored_variable(design, c), row, count, column);
            kernels->add_multiple(dd_from(job->factors[c]), (flr_vector){(double *)y, NULL},
                                  products, count);
        }
        for (ptrdiff_t r = 0; weighted && r < count; r++)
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
    multiply(design, stored_rows(design, row, count), true, products, sums);
    for (ptrdiff_t c = terms; c <= one; c++) {
        const double *y =
            c < one ? kernels->fetch(design, flr_stored_variable(design, c), row, count, column)
                    : NULL;
        for (ptrdiff_t r = 0; r < count; r++)
            column[r] = !y ? 1 : products.hi[r] == 0 ? 0 : y[r];
        dd_add_to(sums, c, kernels->dot((flr_vector){column, NULL}, products, count));
    }
}

static void sweep_part(void *argument, ptrdiff_t part, int worker) {
    const sparse_job *job = argument;
    flr_vector sums = dd_tail(job->sums, part * (job->width + 1));
    dd_clear(sums, job->width + 1);
    ptrdiff_t end = flr_min((part + 1) * job->parts.rows, job->design->rows);
    for (ptrdiff_t row = part * job->parts.rows; row < end && !flr_stopped(job->context, worker);
         row += job->block_rows)
        sweep_block(job, row, flr_min(job->block_rows, end - row),
                    dd_tail(job->scratch, worker * 3 * job->block_rows), sums);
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
    double row_cycles =
        8 + 8 * (double)flr_entry_count(design->sources) / (double)(design->sources->rows + 1);
    job.parts = flr_split_rows(context, design->rows, FLR_MOST_ROWS, row_cycles * (precise ? 6 : 1),
                               (job.width + 1) * 8 * (1 + precise));
    job.block_rows = flr_min(block_rows(design), job.parts.rows + 1);
    job.factors = FLR_TAKE(context, double, job.width);
    job.sums = flr_take_vector(context, job.parts.count * (job.width + 1), precise);
    job.scratch = flr_take_vector(context, job.parts.workers * 3 * job.block_rows, precise);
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
