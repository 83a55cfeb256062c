/* Moments in a basis that suits them, and the ladder that raises their precision. */
#ifndef FLR_MOMENTS_H
#define FLR_MOMENTS_H

#include "passes/passes.h"

/* ---- ladder.c ---- */

/* Work on a gram that may turn out to need more precision than it was first given. */
typedef struct {
    const flr_gram *gram;
    /* Sum `gram` in at least this precision. NULL if it is given, and the data is gone. Float32
     * sums may give up with FLR_NEEDS_PRECISION. */
    flr_status (*sum)(flr_context *context, void *job, flr_precision precision);
    /* Factor it in this precision and do the work, or give FLR_NEEDS_PRECISION. */
    flr_status (*use)(flr_context *context, void *job, flr_precision precision);
    void *job;
    ptrdiff_t size; /* of the factor */
    flr_precision lowest;
} flr_ladder;

/* Take the steps from the cheapest up, until one can vouch for its result. */
flr_status flr_climb(flr_context *context, const flr_ladder *ladder);

/* ---- moments.c ---- */

/* Choose a basis and sum the moments in it. Refuses bad cells. */
flr_status flr_take_moments(flr_context *context, const flr_design *design, flr_precision precision,
                            flr_moments *moments);

/* Sum them again in a higher precision. */
flr_status flr_retake_moments(flr_context *context, const flr_design *design,
                              flr_precision precision, flr_moments *moments);

/* Whether sums of degree one, taken in a basis that was chosen from other rows, are sound. */
bool flr_suits_basis(const flr_moments *moments);

/* A guess may leave columns of very different sizes. Sums do not mind, but a double-double product
 * on the tile is only as exact as its largest term. Powers of two mend that with no other pass. */
void flr_balance(flr_moments *moments);

/* The square of a column's norm, with `offset` added to it; or less its mean. */
double flr_square_with_offset(const flr_gram *gram, ptrdiff_t column, double offset);
double flr_centred_square(const flr_gram *gram, ptrdiff_t column);

/* ---- sides.c: moments whose targets may be apart ---- */

/* Mergeable moments with the targets apart. */
flr_status flr_sum_sides(flr_context *context, const flr_design *design, flr_moments *moments);

/* The product of a target with a term, with the one (column `terms`) or with itself (the next). */
static inline dd flr_side(const flr_moments *moments, ptrdiff_t target, ptrdiff_t column) {
    ptrdiff_t terms = moments->model.terms, own = terms + target;
    if (moments->sides.hi)
        return dd_get(moments->sides, target * (terms + 2) + column);
    return dd_cell(&moments->gram, own,
                   column < terms    ? column
                   : column == terms ? moments->gram.size - 1
                                     : own);
}

/* The same between two of the terms and the one. */
static inline dd flr_term_cell(const flr_moments *moments, ptrdiff_t i, ptrdiff_t j) {
    ptrdiff_t terms = moments->model.terms, one = moments->gram.size - 1;
    return dd_cell(&moments->gram, i < terms ? i : one, j < terms ? j : one);
}

/* Ordinary moments with some of the targets, whose products with each other may be zeros. */
flr_status flr_moments_of_targets(flr_context *context, const flr_moments *whole, flr_choice choice,
                                  flr_moments *part);

/* For targets that are apart: a column for each, unscaled, of A'y and then its square. A is Z or,
 * with a whitening W, Z W'. */
void flr_read_sides(const flr_kernels *kernels, const flr_moments *moments, flr_choice choice,
                    const flr_banded *whitening, const flr_matrix *sums, double *centres);

/* A'A for the second kind. */
flr_status flr_whiten_gram(flr_context *context, const flr_moments *moments,
                           const flr_banded *whitening, const flr_gram *whitened);

/* ---- indicators.c ---- */

typedef struct {
    struct flr_omission {
        const flr_block *block;
        ptrdiff_t column;
    } *each;
    ptrdiff_t count;
} flr_omissions;

/* In moments of degree one, zero one column of each category that has one for all its levels. */
flr_omissions flr_omit_levels(flr_context *context, const flr_design *design, flr_moments *moments);

/* Fill those columns in again from the rest of the gram, which must have a low half. */
flr_status flr_restore_levels(flr_context *context, flr_omissions omissions, flr_moments *moments);

#endif
