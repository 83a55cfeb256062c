/* Products of Z with many vectors at once: whitened rows, and predictions of many targets. */
#include "passes.h"

typedef struct {
    flr_context *context;
    const flr_product_pass *pass;
    flr_split split;
    const flr_basis *basis;
    flr_matrix vectors; /* a row per column of Z */
    flr_matrix packed_vectors;
    flr_readers readers;
    flr_parts parts;
    ptrdiff_t block_rows, block_columns;
    flr_matrix values; /* a block of rows per worker */
    flr_matrix sums;   /* a row per part */
} products_job;

typedef struct {
    const products_job *job;
    const flr_row_products *products;
} entry_state;

static void add_entry(void *argument, ptrdiff_t row, ptrdiff_t column, dd value) {
    const products_job *job = ((const entry_state *)argument)->job;
    const flr_row_products *products = ((const entry_state *)argument)->products;
    double root = products->roots ? products->roots[row] : 1;
    if (root != 0)
        flr_axpy(job->context->kernels, value.hi * job->basis->scale[column] * root,
                 flr_row(&job->vectors, column), flr_row(&products->values, row), job->pass->count);
}

static void multiply_block(const products_job *job, flr_reader *reader,
                           const flr_row_products *products) {
    const flr_kernels *kernels = reader->kernels;
    ptrdiff_t row = products->first_row, rows = products->values.rows, width = job->split.width;
    flr_turn_to(reader, row, rows);
    for (ptrdiff_t c = 0; c < width; c += job->block_columns) {
        flr_pack_rows(reader, row, c, flr_min(job->block_columns, width - c));
        kernels->multiply_matrices(&(flr_product){
            flr_view_packed(kernels, &reader->packed),
            flr_view_rows(kernels, flr_row(&job->packed_vectors, c), job->packed_vectors.step),
            flr_view_matrix(kernels, &products->values), rows, reader->packed.columns,
            job->pass->count, .update = c ? FLR_ADD : FLR_SET});
    }
    flr_walk(&job->split, (flr_range){row, row + rows}, (flr_range){0, job->vectors.rows},
             add_entry, &(entry_state){job, products});
}

static void multiply_part(void *argument, ptrdiff_t part, int worker) {
    const products_job *job = argument;
    const flr_design *design = job->split.whole;
    flr_reader *reader = &job->readers.each[worker];
    flr_row_products products = {
        part * job->parts.rows,
        {flr_row(&job->values, worker * job->block_rows), 0, job->pass->count, job->values.step},
        flr_has_row_weights(design) ? reader->roots.hi : NULL,
        flr_row(&job->sums, part)};
    ptrdiff_t end = flr_min(products.first_row + job->parts.rows, design->rows);
    for (; products.first_row < end && !flr_stopped(job->context, worker);
         products.first_row += job->block_rows) {
        products.values.rows = flr_min(job->block_rows, end - products.first_row);
        multiply_block(job, reader, &products);
        job->pass->consume(job->pass->job, &products);
    }
}

/* The rows of the packed columns, with the centres of the walked ones folded into the one's. */
static flr_status gather_packed_vectors(flr_context *context, products_job *job) {
    const flr_split *split = &job->split;
    ptrdiff_t count = job->pass->count;
    flr_matrix *packed = &job->packed_vectors;
    *packed = split->walked_count ? flr_zero_matrix(context, split->width, count) : job->vectors;
    FLR_TRY(context->status);
    for (ptrdiff_t c = 0; split->walked_count && c < split->width; c++)
        flr_axpy(context->kernels, 1, flr_row(&job->vectors, split->columns[c]), flr_row(packed, c),
                 count);
    for (ptrdiff_t b = 0; b < split->walked_count; b++) {
        flr_range features = flr_variables_of(split->walked[b]);
        for (ptrdiff_t c = features.begin; c < features.end; c++)
            if (job->basis->centre[c] != 0)
                flr_axpy(context->kernels, -job->basis->centre[c], flr_row(&job->vectors, c),
                         flr_row(packed, split->width - 1), count);
    }
    return FLR_OK;
}

flr_status flr_multiply_rows(flr_context *context, const flr_design *design, const flr_basis *basis,
                             const flr_product_pass *pass) {
    flr_mark mark = flr_set_mark(context);
    flr_design all_packed = *design;
    all_packed.sparse_kinds = 0;
    products_job job = {context, pass, .basis = basis};
    FLR_TRY(flr_split_design(context, design, basis, &job.split));
    if (flr_largest_walked_centre(context->kernels, &job.split, basis) > FLR_MILD_CENTRE)
        FLR_TRY(flr_split_design(context, &all_packed, basis, &job.split));
    job.vectors = flr_zero_matrix(context, flr_width(&design->model), pass->count);
    FLR_TRY(context->status);
    flr_transpose_into(context->kernels, &job.vectors, pass->vectors, pass->step);
    FLR_TRY(gather_packed_vectors(context, &job));

    ptrdiff_t columns = flr_round_up(pass->count, FLR_ROW_GROUP) + pass->spare;
    job.block_rows =
        flr_min(flr_rows_in(FLR_SLAB_BYTES / 32, columns + 1, FLR_ROW_GROUP), FLR_BAND);
    job.block_rows = flr_min(job.block_rows, flr_round_up(design->rows + 1, FLR_ROW_GROUP));
    job.block_columns = flr_min(job.split.width, FLR_MOST_ROWS);
    double row_cycles =
        ((double)job.split.width + 4 * job.split.entries_a_row) * (1 + (double)columns / 8);
    job.parts =
        flr_split_rows(context, design->rows, job.block_rows, row_cycles, 8 * pass->sum_count);
    int workers = (int)flr_min(job.parts.workers,
                               flr_max(2, FLR_READER_BYTES / 8 / (job.block_rows * (columns + 1))));
    job.readers = flr_open_readers(context, &job.split.packed, &job.split.basis, workers,
                                   job.block_rows, job.block_columns, FLR_DOUBLE);
    job.values = flr_zero_matrix(context, job.readers.count * job.block_rows, columns);
    job.sums = flr_zero_matrix(context, job.parts.count, pass->sum_count);
    FLR_TRY(context->status);
    FLR_TRY(flr_parallel_for(context, job.parts.count, job.readers.count, multiply_part, &job));
    for (ptrdiff_t part = 0; part < job.parts.count; part++)
        flr_axpy(context->kernels, 1, flr_row(&job.sums, part), pass->totals, pass->sum_count);
    flr_release(context, mark);
    return FLR_OK;
}
