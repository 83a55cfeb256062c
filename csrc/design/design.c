#include "design.h"

static bool is_mostly_zeros(const flr_block *block) {
    return flr_is_sparse(block) ||
           (block->kind == FLR_CATEGORICAL && block->variables >= FLR_LEAST_WALKED_LEVELS);
}

void flr_index_blocks(flr_design *design) {
    design->sparse_kinds = 0;
    for (ptrdiff_t b = 0; b < design->block_count; b++)
        if (is_mostly_zeros(&design->blocks[b]))
            design->sparse_kinds |= 1u << design->blocks[b].kind;
}

bool flr_is_walked(const flr_design *design, const flr_block *block) {
    return flr_walked_kinds(design) >> block->kind & 1 && is_mostly_zeros(block);
}

static double entries_a_row(const flr_block *block) {
    return (double)flr_entry_count(block) / (double)flr_max(block->rows, 1);
}

double flr_cell_count(const flr_design *design) {
    double a_row = (double)design->model.terms;
    for (ptrdiff_t b = 0; flr_walked_kinds(design) && b < design->block_count; b++)
        if (flr_is_walked(design, &design->blocks[b]))
            a_row += entries_a_row(&design->blocks[b]) - (double)design->blocks[b].variables;
    return a_row * (double)design->rows;
}

bool flr_next_turn(flr_turn *turn) {
    turn->first += turn->design.model.targets;
    ptrdiff_t left = turn->whole->model.targets - turn->first;
    turn->design =
        flr_target_range(turn->whole, turn->first, flr_min(left, flr_turn_size(turn->whole)));
    return left > 0;
}

flr_status flr_choose_targets(flr_context *context, const flr_design *design, flr_choice choice,
                              flr_design *chosen) {
    *chosen = flr_target_range(design, choice.first, choice.count);
    if (!choice.picks && !design->stored)
        return FLR_OK;
    ptrdiff_t features = design->model.features;
    ptrdiff_t *stored = FLR_TAKE(context, ptrdiff_t, features + choice.count);
    FLR_TRY(context->status);
    for (ptrdiff_t v = 0; v < features + choice.count; v++)
        stored[v] = flr_stored_variable(
            design, v < features ? v : features + flr_chosen(choice, v - features));
    chosen->stored = stored;
    return FLR_OK;
}

/* The products among the packed features, by their places there. No walked feature is in one. */
static const int32_t *renumber_factors(flr_context *context, const flr_split *split) {
    const flr_model *whole = &split->whole->model, *packed = &split->packed.model;
    int32_t *places = FLR_TAKE(context, int32_t, whole->features);
    int32_t *factors = FLR_TAKE(context, int32_t, packed->terms * packed->degree);
    for (ptrdiff_t f = 0; !context->status && f < packed->features; f++)
        places[split->columns[f]] = (int32_t)f;
    for (ptrdiff_t i = 0; !context->status && i < packed->terms * packed->degree; i++) {
        ptrdiff_t term = split->columns[i / packed->degree];
        int32_t feature = whole->factors[term * whole->degree + i % packed->degree];
        factors[i] = feature < 0 ? feature : places[feature];
    }
    return factors;
}

flr_status flr_split_design(flr_context *context, const flr_design *design, const flr_basis *basis,
                            flr_split *split) {
    const flr_model *whole = &design->model;
    *split = (flr_split){design, FLR_TAKE(context, const flr_block *, design->block_count),
                         .packed = *design};
    FLR_TRY(context->status);
    flr_model *model = &split->packed.model;
    for (const flr_block *block = design->blocks; block < design->blocks + design->block_count;
         block++) {
        if (!flr_is_walked(design, block))
            continue;
        split->walked[split->walked_count++] = block;
        split->entries_a_row += entries_a_row(block);
        model->features -= block->variables;
        model->terms -= block->variables;
    }
    split->width = flr_width(model);
    split->columns = FLR_TAKE(context, ptrdiff_t, split->width);
    ptrdiff_t *stored = FLR_ZEROS(context, ptrdiff_t, split->width);
    FLR_TRY(flr_plain_basis(context, model, &split->basis));
    split->basis.root_scale = basis->root_scale;

    for (ptrdiff_t c = 0, column = 0, b = 0; c < split->width; c++, column++) {
        while (b < split->walked_count && split->walked[b]->first_variable == column)
            column += split->walked[b++]->variables;
        split->columns[c] = column;
    }
    for (ptrdiff_t v = 0; v < model->features + model->targets; v++) {
        ptrdiff_t variable =
            v < model->features ? split->columns[v] : v - model->features + whole->features;
        stored[v] = flr_stored_variable(design, variable);
        flr_copy_variable(&split->basis, v, basis, variable);
    }
    if (split->walked_count) {
        split->packed.stored = stored;
        split->packed.sparse_kinds = 0;
    }
    if (flr_is_polynomial(whole))
        model->factors = renumber_factors(context, split);
    return context->status;
}

bool flr_holds_floats(const flr_design *design) {
    const flr_block *first = design->blocks;
    return first->kind == FLR_DENSE && first->values.type <= FLR_FLOAT32 && !first->mask.data &&
           !first->valid && first->variables >= design->model.terms && !design->model.factors &&
           !design->order;
}
