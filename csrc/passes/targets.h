/* Passes over many targets that multiply them by a few columns, and never by each other. */
#ifndef FLR_TARGETS_H
#define FLR_TARGETS_H

#include "slabs.h"

/* A'Y for a turn of targets, then a row with their squares. Parts of the rows have their
 * own sums. */
typedef struct {
    flr_design targets; /* alone */
    flr_basis basis;    /* theirs */
    ptrdiff_t rows, step, parts;
    flr_vector cells; /* parts x rows x step */
    double noise;     /* of a sum, relative to the norms of its two columns */
} flr_target_sums;

/* How many targets to take in a turn. `slabs` may be NULL. */
ptrdiff_t flr_targets_a_turn(const flr_slabs *slabs);

/* Begin with the targets of `design`, unscaled and, if there is an intercept, roughly centred. */
flr_status flr_start_target_sums(flr_context *context, const flr_design *design, double root_scale,
                                 flr_target_sums *sums);

/* Choose the parts, and take room for their sums. */
flr_status flr_shape_target_sums(const flr_slabs *slabs, flr_target_sums *sums, bool with_gram);

/* Unless it is NULL, `gram` gets A'A in the same pass. Bad cells make the squares non-finite. */
flr_status flr_cross_targets(flr_slabs *slabs, const flr_target_sums *sums, flr_gram *gram);

/* The tasks of such a pass. Each takes a strip of the targets over one part of the rows of a slab.
 */
typedef struct {
    flr_context *context;
    const flr_slabs *slabs;
    const flr_target_sums *sums;
    const uint8_t *verdicts;
    flr_readers readers;
    ptrdiff_t columns, strip, strips, block_rows;
    flr_matrix scratch; /* a strip of the sums for each reader */
    ptrdiff_t sample_row;
} flr_strips;

/* Sums over few rows are better taken by the task that uses them, while they are in its cache. */
static inline bool flr_sums_can_wait(const flr_slabs *slabs, const flr_target_sums *sums) {
    return flr_is_packed_once(slabs) && sums->parts == 1 && !sums->cells.lo;
}

flr_status flr_open_strips(flr_slabs *slabs, const flr_target_sums *sums, flr_strips *strips);
flr_target_sums flr_sum_strip(const flr_strips *strips, ptrdiff_t strip, int worker);

/* Where A is the identity, the sums are the weighted targets themselves, and so are read when
 * needed: a strip from `first` on, and their squares. */
flr_readers flr_open_strip_readers(flr_context *context, const flr_target_sums *sums, int workers);
void flr_copy_targets(flr_reader *reader, ptrdiff_t first, const flr_packed *into, double *squares);

/* The totals over the parts, for as many targets as `into` has columns. */
void flr_total_sums(const flr_kernels *kernels, const flr_target_sums *sums, ptrdiff_t first,
                    const flr_matrix *into);

/* Given coefficients V in place of the first part's A'Y, put |Y - A V|^2 in place of the squares,
 * for the targets whose verdict asks for it. The others' columns may hold anything. */
flr_status flr_square_residuals(flr_slabs *slabs, const flr_target_sums *sums,
                                const uint8_t *verdicts);

/* ---- exact_targets.c: both passes in double-double, with A = Z ---- */

/* These give `sums`, whose targets and basis are set, new cells. */
flr_status flr_cross_targets_exactly(flr_context *context, const flr_design *terms,
                                     const flr_basis *basis, flr_target_sums *sums);

/* The only row is |Y + Z V|^2. */
flr_status flr_square_residuals_exactly(flr_context *context, const flr_design *terms,
                                        const flr_basis *basis, const flr_matrix *v,
                                        const uint8_t *verdicts, flr_target_sums *sums);

#endif
