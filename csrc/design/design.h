/* Parts of a design: ranges of its rows and targets, and its blocks by the way they are read.
 *
 * A pass either packs a block, a few rows at a time, or walks its stored entries. It does both to a
 * design that has blocks of both kinds, and multiplies block by block. */
#ifndef FLR_DESIGN_H
#define FLR_DESIGN_H

#include "basis.h"
#include "runtime/runtime.h"

static inline flr_design flr_row_range(const flr_design *design, ptrdiff_t row, ptrdiff_t count) {
    flr_design range = *design;
    range.first_row += row;
    range.rows = count;
    if (range.roots.hi)
        range.roots = dd_tail(range.roots, row);
    return range;
}

static inline flr_design flr_target_range(const flr_design *design, ptrdiff_t first,
                                          ptrdiff_t count) {
    flr_design range = *design;
    range.first_target += first;
    range.model.targets = count;
    return range;
}

/* The terms without the targets, and the other way round. Missing cells of either still count. */
static inline flr_design flr_terms_alone(const flr_design *design) {
    return flr_target_range(design, 0, 0);
}

static inline flr_design flr_targets_alone(const flr_design *design) {
    flr_design alone = *design;
    alone.model = (flr_model){0, design->model.targets, 0, 1, NULL, design->model.intercept};
    alone.first_target += design->model.features;
    alone.stored = design->stored ? design->stored + design->model.features : NULL;
    alone.sparse_kinds = 0;
    return alone;
}

/* Whether the terms are one array of plain floats, which is as quick to read again as a copy. */
bool flr_holds_floats(const flr_design *design);

/* Some of the targets: `count` of them from `first` on, in `picks` unless that is NULL. */
typedef struct {
    const ptrdiff_t *picks;
    ptrdiff_t first, count;
} flr_choice;

static inline ptrdiff_t flr_chosen(flr_choice choice, ptrdiff_t i) {
    return choice.picks ? choice.picks[choice.first + i] : choice.first + i;
}

/* At most `count` of them, from the i-th on. */
static inline flr_choice flr_part_of(flr_choice choice, ptrdiff_t i, ptrdiff_t count) {
    return (flr_choice){choice.picks, choice.first + i, flr_min(count, choice.count - i)};
}

flr_status flr_choose_targets(flr_context *context, const flr_design *design, flr_choice choice,
                              flr_design *chosen);

static inline ptrdiff_t flr_turn_size(const flr_design *design) {
    return flr_max(FLR_LEAST_TURN, flr_min(design->model.terms, design->rows));
}

/* Targets take turns, so that the products among them never outgrow those with the terms:
 *
 *     for (flr_turn turn = {.whole = design}; flr_next_turn(&turn);)
 */
typedef struct {
    const flr_design *whole;
    flr_design design; /* with the targets of this turn */
    ptrdiff_t first;   /* of them, among those of the whole */
} flr_turn;

bool flr_next_turn(flr_turn *turn);

static inline flr_status flr_basis_of_turn(flr_context *context, const flr_turn *turn,
                                           const flr_basis *whole, flr_basis *basis) {
    return flr_basis_of_targets(context, &turn->design.model, whole, turn->first, basis);
}

static inline bool flr_has_weights(const flr_design *design) {
    return design->weighted || design->roots.hi;
}

/* Whether any row may have a weight other than one, which includes being absent. */
static inline bool flr_has_row_weights(const flr_design *design) {
    return flr_has_weights(design) || design->drop_missing;
}

/* A bit for each kind of block that is walked. Products need their features packed, and compressed
 * entries are found only in the order of their rows. */
static inline unsigned flr_walked_kinds(const flr_design *design) {
    bool compressed = !flr_is_polynomial(&design->model) && !design->order;
    return design->sparse_kinds & (compressed ? ~0u : 1u << FLR_CATEGORICAL);
}

bool flr_is_walked(const flr_design *design, const flr_block *block);

/* How many values of the terms a pass over all the rows visits. */
double flr_cell_count(const flr_design *design);

typedef struct {
    const flr_design *whole;
    const flr_block **walked;
    ptrdiff_t walked_count;
    double entries_a_row; /* in those, on average */

    flr_design packed; /* the other features, their products, the targets and the one */
    flr_basis basis;   /* of `packed` */
    ptrdiff_t width;
    ptrdiff_t *columns; /* where each column of `packed` is in the whole */
} flr_split;

flr_status flr_split_design(flr_context *context, const flr_design *design, const flr_basis *basis,
                            flr_split *split);

/* Visit the entries of a walked block within these rows and features of the design. */
FLR_INLINE void flr_walk_block(const flr_design *design, const flr_block *block, flr_range rows,
                               flr_range features, flr_visitor *visit, void *state) {
    flr_range stored_rows = {design->first_row + rows.begin, design->first_row + rows.end};
    flr_range columns = {flr_max(features.begin - block->first_variable, 0),
                         flr_min(features.end - block->first_variable, block->variables)};
    if (columns.begin >= columns.end)
        return;
    if (block->kind == FLR_CATEGORICAL)
        flr_visit_levels(block, design->order, stored_rows, columns, visit, state);
    else
        flr_visit_entries(block, stored_rows, columns, visit, state);
}

/* The same for all of them. Each row's entries come in the order of their features. */
FLR_INLINE void flr_walk(const flr_split *split, flr_range rows, flr_range features,
                         flr_visitor *visit, void *state) {
    for (ptrdiff_t b = 0; b < split->walked_count; b++)
        flr_walk_block(split->whole, split->walked[b], rows, features, visit, state);
}

#endif
