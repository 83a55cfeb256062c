/* What the passes over the data share, and what they offer the solver beyond fastlr.h. */
#ifndef FLR_PASSES_H
#define FLR_PASSES_H

#include "kernels/kernels.h"
#include "runtime/runtime.h"

/* The relative error of a double-double gram, and so the finest rounding that the rank test sees.
 */
#define FLR_PRECISE_NOISE 0x1p-100

static inline flr_design flr_row_range(const flr_design *design, ptrdiff_t row, ptrdiff_t count) {
    flr_design range = *design;
    range.first_row += row;
    range.rows = count;
    return range;
}

/* Whether passes should walk the stored entries of the features rather than pack them. */
static inline bool flr_has_sparse_terms(const flr_design *design) {
    return design->model.features && flr_is_sparse(design->sources) && !design->model.factors &&
           !design->order;
}

/* ---- reader.c ---- */

/* The rows in equal parts, cut by shape alone so that no result depends on the workers. */
typedef struct {
    ptrdiff_t count, rows;
    int workers;
} flr_parts;

/* Each part is a multiple of `block_rows`, and needs `bytes` for its result. */
flr_parts flr_split_rows(const flr_context *context, ptrdiff_t rows, ptrdiff_t block_rows,
                         double row_cycles, ptrdiff_t bytes);

/* One worker's means to read weighted blocks of Z. */
typedef struct {
    double gap[FLR_GAP];
    const flr_kernels *kernels;
    flr_packer packer;
    flr_block block;
    flr_vector roots;
    flr_run *runs;
    ptrdiff_t most_runs;
    ptrdiff_t present, dropped; /* rows counted so far */
} flr_reader;

typedef struct {
    flr_reader *each;
    int count; /* may be fewer than asked for, to bound memory */
} flr_readers;

flr_readers flr_open_readers(flr_context *context, const flr_design *design, const flr_basis *basis,
                             int workers, ptrdiff_t rows, ptrdiff_t columns, bool precise);

static inline bool flr_has_row_weights(const flr_design *design) {
    return design->weighted || design->drop_missing;
}

/* Turn to these rows: count them, and take the roots of their weights if they have any. */
void flr_turn_to(flr_reader *reader, ptrdiff_t row, ptrdiff_t count);

/* Pack and weigh some columns of the rows last turned to, which start at `row`. */
void flr_read_block(flr_reader *reader, ptrdiff_t row, ptrdiff_t column, ptrdiff_t count);

/* Have these rows prefetched over about `steps` prefetch steps of the kernels. */
void flr_expect_rows(flr_reader *reader, ptrdiff_t row, ptrdiff_t count, ptrdiff_t steps);

bool flr_is_row_major(const flr_design *design);

/* The rows of a block with about this many cells. */
ptrdiff_t flr_rows_in(ptrdiff_t cells, ptrdiff_t columns, ptrdiff_t least);

/* The rows and columns of a block that is read once or twice, in the data's own orientation. */
void flr_streaming_block(const flr_design *design, ptrdiff_t columns, ptrdiff_t *block_rows,
                         ptrdiff_t *block_columns);

/* ---- survey.c ---- */

/* As flr_survey, but from a few rows and refusing nothing: a guess that moments must confirm. */
flr_status flr_guess_basis(flr_context *context, const flr_design *design, flr_basis *basis);

/* ---- cross.c ---- */

flr_gram flr_zero_gram(flr_context *context, ptrdiff_t size, bool precise);

/* product = gram vector, in double-double. */
void flr_gram_multiply(const flr_kernels *kernels, const flr_gram *gram, flr_vector vector,
                       flr_vector product);

/* Cut a lower triangle into square cells, enough to share among `workers`. Returns their side. */
ptrdiff_t flr_cell_side(const flr_kernels *kernels, ptrdiff_t size, int workers, ptrdiff_t *cells);
void flr_cell_ranges(ptrdiff_t index, ptrdiff_t side, ptrdiff_t size, flr_range *rows,
                     flr_range *columns);

/* The gram of the rows of Z, over its terms, each multiplied by its gain: a power of two or zero.
 */
flr_status flr_cross_rows(flr_context *context, const flr_design *design, const flr_basis *basis,
                          const double *gains, bool precise, flr_gram *gram);

/* ---- sparse_*.c: the same passes for sparse terms ---- */

/* A target column of Z as stored, exactly. `scratch` holds twice `count` values. */
static inline flr_vector flr_fetch_target(const flr_kernels *kernels, const flr_design *design,
                                          ptrdiff_t column, ptrdiff_t row, ptrdiff_t count,
                                          double *scratch) {
    ptrdiff_t variable = flr_stored_variable(design, column);
    const double *hi = kernels->fetch(design, variable, row, count, scratch);
    const double *lo = kernels->fetch_remainders(design, variable, row, count, hi, scratch + count);
    return (flr_vector){(double *)hi, (double *)lo};
}

/* Parts and long blocks of rows for walking the entries, each of which takes so many cycles. A part
 * needs `bytes` for its result, and a worker `row_bytes` for each row of a block. */
flr_parts flr_split_entries(const flr_context *context, const flr_design *design, double cycles,
                            ptrdiff_t bytes, ptrdiff_t row_bytes, ptrdiff_t *block_rows);

/* Fill an empty summary with sums, which are not yet normalized. */
flr_status flr_summarize_entries(flr_context *context, const flr_design *design,
                                 const flr_basis *basis, flr_summary *summary);

flr_status flr_sweep_entries(flr_context *context, const flr_design *design, const flr_basis *basis,
                             const flr_sweep *sweep);

/* Whether walking the entries beats packing, for a gram of this size summed over `lines`. */
bool flr_entries_are_few(const flr_design *design, ptrdiff_t size, ptrdiff_t lines);

/* Always in double-double. With gains it is the gram of the rows. The basis may centre only those
 * features that are stored in every row that is present, as flr_survey's does. */
flr_status flr_cross_entries(flr_context *context, const flr_design *design, const double *gains,
                             flr_moments *moments);

#endif
