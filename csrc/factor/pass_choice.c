/* The cheapest pass over the data that refinement can vouch for. */
#include "factor.h"

/* Rounding a residual moves the target, which costs the condition number. Rounding the gradient
 * costs its square, but only of the residual. Neither need average out, since a few repeated rows
 * may carry the weakest direction. */
void flr_add_pass_errors(const flr_solver *solver, flr_pass_kind kind, double square,
                         flr_relation *target) {
    const flr_conditioning *conditioning = solver->conditioning;
    double squares, size = flr_size_in_norms(solver, target, &squares);
    double terms = (double)solver->triangle->rank;
    double gain = conditioning->inflation / conditioning->smallest, residual = sqrt(square);
    double moved = 2 * FLR_SPREAD_ROUNDING * sqrt(squares * conditioning->largest);
    double noise = kind == FLR_NONE_PRECISE ? FLR_FLOAT64_NOISE : 0;
    target->error += (moved * sqrt(gain) + FLR_SWEEP_PILE_UP * noise * residual * gain) / size;
    target->square_error +=
        moved * (2 * residual + terms * moved) + noise * sqrt(terms) * target->penalty.hi;
}

/* Whether such a pass would settle a target, or a better one would leave as much to do. */
static bool suffices(const flr_solver *solver, flr_pass_kind kind, const flr_relation *target) {
    flr_relation after = *target;
    after.error = target->tolerance / 5; /* what the step itself may leave */
    after.square_error = 0;
    flr_add_pass_errors(solver, kind, fabs(target->square.hi) + target->square_error, &after);
    /* Float32 sums may not show a residual that float64 measures well. */
    bool first = solver->system->gram->precision == FLR_SINGLE && target->error > 0x1p-30;
    after.square.hi = first ? INFINITY : fmax(0, target->square.hi - target->square_error);
    return flr_is_settled(solver, &after) ||
           solver->conditioning->contraction * target->error > 16 * after.error;
}

flr_pass_kind flr_choose_pass(const flr_solver *solver, flr_relation *const *relations,
                              ptrdiff_t count) {
    if (solver->system->gram->precision == FLR_DOUBLE_DOUBLE ||
        flr_is_polynomial(&solver->design->model) || flr_walked_kinds(solver->design))
        return FLR_ALL_PRECISE;
    bool tiled =
        count >= FLR_LEAST_TILED_VECTORS && solver->system->gram->size > FLR_WIDEST_BY_COLUMNS;
    flr_pass_kind kind = FLR_NONE_PRECISE;
    for (ptrdiff_t r = 0; r < count; r++) {
        const flr_relation *own = relations[r];
        while (kind < FLR_ALL_PRECISE && !(own->is_target && suffices(solver, kind, own)))
            kind = tiled ? kind + 1 : FLR_ALL_PRECISE;
    }
    return kind;
}

/* In cycles for each column: a pass with so many vectors, against double-double sums and the two
 * products with them that each vector would then need. */
bool flr_outweighs_better_sums(const flr_design *design, flr_pass_kind kind, ptrdiff_t count) {
    double rows = (double)design->rows, width = (double)flr_width(&design->model),
           vectors = (double)count;
    bool walked = flr_walked_kinds(design);
    double pass = !walked && width <= FLR_WIDEST_BY_COLUMNS
                      ? 0.4 * vectors * (double)(design->model.terms + 1) / width
                  : count < FLR_LEAST_TILED_VECTORS || walked ? 1.3 * vectors
                                                              : 0.4 * fmax(vectors, FLR_ROW_GROUP);
    pass *= kind == FLR_NONE_PRECISE ? 0.25 : kind == FLR_GRADIENT_PRECISE ? 0.6 : 1;
    return count > 1 && rows * pass > rows * (width + FLR_ROW_GROUP) / 6 + 3 * width * vectors;
}
