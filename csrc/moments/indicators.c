/* The indicators of all levels of a category add up to the one, so their gram is singular and plain
 * sums cannot be vouched for. Those of all levels but the heaviest can, and that one follows. */
#include "moments.h"

static bool has_all_levels(const flr_block *block) {
    return block->kind == FLR_CATEGORICAL && block->first_level == 0 && block->first_row == 0;
}

static ptrdiff_t heaviest_level(const flr_moments *moments, const flr_block *block) {
    ptrdiff_t one = moments->gram.size - 1, heaviest = block->first_variable;
    double total = dd_cell(&moments->gram, one, one).hi, most = 0;
    for (ptrdiff_t v = block->first_variable; v < block->first_variable + block->variables; v++) {
        double sum = dd_cell(&moments->gram, one, v).hi + moments->basis.centre[v] * total;
        if (sum / moments->basis.scale[v] > most) {
            most = sum / moments->basis.scale[v];
            heaviest = v;
        }
    }
    return heaviest;
}

flr_omissions flr_omit_levels(flr_context *context, const flr_design *design,
                              flr_moments *moments) {
    flr_omissions omissions = {FLR_TAKE(context, struct flr_omission, design->block_count), 0};
    for (ptrdiff_t s = 0; !context->status && s < design->block_count; s++) {
        if (!has_all_levels(&design->blocks[s]))
            continue;
        ptrdiff_t column = heaviest_level(moments, &design->blocks[s]);
        omissions.each[omissions.count++] = (struct flr_omission){&design->blocks[s], column};
        for (ptrdiff_t c = 0; c < moments->gram.size; c++)
            dd_set_cell(&moments->gram, column, c, dd_from(0));
    }
    return omissions;
}

/* The omitted column of Z as a combination of its fellows and the one. */
static void express(const flr_moments *moments, struct flr_omission omission, flr_vector vector) {
    const flr_basis *basis = &moments->basis;
    ptrdiff_t first = omission.block->first_variable, one = moments->gram.size - 1;
    dd_clear(vector, one + 1);
    vector.hi[one] = basis->scale[omission.column];
    for (ptrdiff_t v = first; v < first + omission.block->variables; v++) {
        double ratio = basis->scale[omission.column] / basis->scale[v];
        vector.hi[v] = v == omission.column ? 0 : -ratio;
        dd_add_to(vector, one, dd_from(-ratio * basis->centre[v]));
    }
}

flr_status flr_restore_levels(flr_context *context, flr_omissions omissions, flr_moments *moments) {
    flr_gram *gram = &moments->gram;
    flr_vector vector = flr_take_vector(context, gram->size, true);
    flr_vector product = flr_take_vector(context, gram->size, true);
    FLR_TRY(context->status);
    for (ptrdiff_t i = 0; i < omissions.count; i++) {
        ptrdiff_t column = omissions.each[i].column;
        express(moments, omissions.each[i], vector);
        flr_gram_multiply(context->kernels, gram, vector, product);
        dd_set(product, column, context->kernels->dot(vector, product, gram->size));
        for (ptrdiff_t c = 0; c < gram->size; c++)
            dd_set_cell(gram, column, c, dd_get(product, c));
    }
    return FLR_OK;
}
