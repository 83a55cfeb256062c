/* What the passes over the data share, and what they offer the solvers beyond core.h. */
#ifndef FLR_PASSES_H
#define FLR_PASSES_H

#include "linalg/linalg.h"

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
    flr_packed packed;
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
                             int workers, ptrdiff_t rows, ptrdiff_t columns,
                             flr_precision precision);

/* Turn to these rows: count them, and take the roots of their weights if they have any. */
void flr_turn_to(flr_reader *reader, ptrdiff_t row, ptrdiff_t count);

/* The roots of the rows last turned to, if any may differ from one. */
static inline flr_vector flr_roots_of(const flr_reader *reader) {
    return flr_has_row_weights(reader->packer.design) ? reader->roots : (flr_vector){0};
}

/* Pack and weigh some columns of the rows last turned to, which start at `row`. */
void flr_pack_rows(flr_reader *reader, ptrdiff_t row, ptrdiff_t column, ptrdiff_t count);

/* Copy the rows last packed to rows `step` apart. */
void flr_unpack_rows(const flr_reader *reader, flr_vector rows, ptrdiff_t step);

/* Have the features and these targets prefetched, over about `steps` steps of the kernels. */
void flr_expect_block(flr_reader *reader, flr_range rows, flr_range targets, ptrdiff_t steps);

static inline void flr_expect_rows(flr_reader *reader, ptrdiff_t row, ptrdiff_t count,
                                   ptrdiff_t steps) {
    flr_range all = {0, reader->packer.design->model.targets};
    flr_expect_block(reader, (flr_range){row, row + count}, all, steps);
}

/* A copy that knows the roots of its weights, since finding them may read every target. Adds
 * to the count of dropped rows. */
flr_status flr_with_roots(flr_context *context, const flr_design *design, flr_design *copy,
                          ptrdiff_t *dropped);

bool flr_is_row_major(const flr_design *design);

/* The rows of a block with about this many cells. */
ptrdiff_t flr_rows_in(ptrdiff_t cells, ptrdiff_t columns, ptrdiff_t least);

/* The rows and columns of a block that is read once or twice, in the data's own orientation. */
void flr_streaming_block(const flr_design *design, ptrdiff_t columns, ptrdiff_t *block_rows,
                         ptrdiff_t *block_columns);

/* ---- survey.c ---- */

/* Fill in the epsilon of each variable. */
void flr_note_roundings(const flr_design *design, flr_basis *basis);

/* Adding a large number and taking it off again rounds away the bits that do not fit beside it. */
static inline double flr_round_to_fraction_bits(double value, int bits) {
    double large = 1.5 * flr_power_of_two(52 - bits, 1000);
    return fabs(value) < large / 3 ? (value + large) - large : value;
}

/* As flr_survey, but from so many rows and refusing nothing: a guess that moments must confirm. */
flr_status flr_guess_basis(flr_context *context, const flr_design *design, ptrdiff_t rows,
                           flr_basis *basis);

/* As flr_survey for the targets, with the features and the weights in a basis that is given. */
flr_status flr_survey_targets(flr_context *context, const flr_design *design,
                              const flr_basis *features, flr_basis *basis);

/* The rounding errors of rows that repeat do not average out. From a few samples, this is the
 * factor by which a float64 sum may therefore err more than usual: exactly one if few rows repeat.
 */
flr_status flr_find_pile_up(flr_context *context, const flr_design *design, const flr_basis *basis,
                            double *pile_up);

/* ---- evaluate.c ---- */

/* The position of the first value that is not finite, or `count`. */
ptrdiff_t flr_first_bad(const flr_context *context, const double *values, ptrdiff_t count);

/* ---- gram.c ---- */

flr_gram flr_zero_gram(flr_context *context, ptrdiff_t size, flr_precision precision);

/* Add the corner of `part` that `total` has room for, with this sign. */
void flr_add_gram(const flr_kernels *kernels, const flr_gram *part, double sign, flr_gram *total);

/* product = gram vector, in double-double. */
void flr_gram_multiply(const flr_kernels *kernels, const flr_gram *gram, flr_vector vector,
                       flr_vector product);

/* Cut a lower triangle into square cells, enough to share among `workers`. Returns their side. */
ptrdiff_t flr_cell_side(ptrdiff_t tile_columns, ptrdiff_t size, int workers, ptrdiff_t *cells);
void flr_cell_ranges(ptrdiff_t index, ptrdiff_t side, ptrdiff_t size, flr_range *rows,
                     flr_range *columns);

/* The gram of the rows of Z, over its terms, each multiplied by its gain: a power of two
 * or zero. */
flr_status flr_gram_of_rows(flr_context *context, const flr_design *design, const flr_basis *basis,
                            const double *gains, flr_precision precision, flr_gram *gram);

/* Either gram, by packing every block. Without gains it is that of the columns, and counts the rows
 * too. */
flr_status flr_packed_gram(flr_context *context, const flr_design *design, const double *gains,
                           flr_precision precision, flr_moments *moments);

/* ---- sweep.c ---- */

static inline ptrdiff_t flr_product_place(const flr_sweep *sweep, ptrdiff_t rows, ptrdiff_t row,
                                          ptrdiff_t vector) {
    return sweep->by_vector ? vector * rows + row : row * sweep->count + vector;
}

/* ---- products.c ---- */

/* Some rows of Z times all the vectors, and the roots of their weights, if they have any. */
typedef struct {
    ptrdiff_t first_row;
    flr_matrix values; /* a column per vector, then the spare ones from a whole vector on */
    const double *roots;
    double *sums; /* to add to */
} flr_row_products;

/* Products of Z with many vectors, on the tile, handed over a few rows at a time. */
typedef struct {
    const double *vectors; /* count x width, `step` apart */
    ptrdiff_t count, step;
    void (*consume)(void *job, const flr_row_products *products); /* on any thread */
    void *job;
    ptrdiff_t spare;     /* columns for the consumer's own use */
    ptrdiff_t sum_count; /* sums over all the rows, which do not depend on the threads */
    double *totals;
} flr_product_pass;

flr_status flr_multiply_rows(flr_context *context, const flr_design *design, const flr_basis *basis,
                             const flr_product_pass *pass);

/* ---- gather.c ---- */

/* List the chosen terms in the order that the next needs, and choose any more that it needs. */
flr_status flr_pick_terms(flr_context *context, const flr_design *design, const flr_basis *basis,
                          bool *chosen, flr_choice *terms);

/* A design and a basis whose Z has only those terms. The design must have one target, and know its
 * roots. */
flr_status flr_gather_terms(flr_context *context, const flr_design *design, const flr_basis *basis,
                            flr_choice terms, flr_design *part, flr_basis *part_basis);

/* ---- sparse_*.c: the same passes for a design with blocks that are walked ---- */

/* Parts and long blocks of rows for walking the entries, each of which takes so many cycles. A part
 * needs `bytes` for its result, and a worker `row_bytes` for each row of a block. */
flr_parts flr_split_entries(const flr_context *context, const flr_split *split, double cycles,
                            ptrdiff_t bytes, ptrdiff_t row_bytes, ptrdiff_t *block_rows);

/* Fill the features of a summary with sums, which are not yet normalized. Those that are not walked
 * count as zeros. */
flr_status flr_summarize_entries(flr_context *context, const flr_split *split,
                                 const flr_basis *basis, flr_summary *summary);

/* The plain basis, and a summary in it that lacks the range. Its sums may overflow. */
flr_status flr_average_as_given(flr_context *context, const flr_design *design, flr_basis *basis,
                                flr_summary *summary);

/* flr_survey, and the summary in that basis, for a design of degree one. */
flr_status flr_survey_and_summarize(flr_context *context, const flr_design *design,
                                    flr_basis *basis, flr_summary *summary);

/* Walking leaves the centres to be taken off afterwards, which loses digits if one is large. */
double flr_largest_walked_centre(const flr_kernels *kernels, const flr_split *split,
                                 const flr_basis *basis);

flr_status flr_sweep_entries(flr_context *context, const flr_design *design, const flr_basis *basis,
                             const flr_sweep *sweep);

/* Whether walking beats packing, for the gram of the columns or of the rows. */
bool flr_entries_are_few(const flr_split *split, bool of_rows);

/* As flr_packed_gram. The basis may centre only those walked features that are stored in every row
 * that is present, as flr_survey's does. */
flr_status flr_sparse_gram(flr_context *context, const flr_split *split, const double *gains,
                           flr_precision precision, flr_moments *moments);

#endif
