/* The choice of a route, and the turns of the targets along it. */
#include "solvers.h"

flr_route flr_plan(const flr_design *design, bool may_iterate) {
    ptrdiff_t terms = design->model.terms;
    if (may_iterate && flr_min(design->rows, terms) > FLR_LARGEST_DIRECT)
        return FLR_BY_ITERATION;
    return design->rows < terms && terms > FLR_NARROW_TERMS ? FLR_BY_ROWS : FLR_BY_COLUMNS;
}

/* In cycles: a product takes a sixteenth on the tile, and an entry six when it is walked. */
ptrdiff_t flr_step_budget(const flr_design *design) {
    double rows = (double)design->rows, terms = (double)design->model.terms;
    double size = fmin(rows, terms), cells = flr_cell_count(design);
    double direct = (size * size * size / 3 + cells * cells / fmax(rows, terms)) / 16;
    double step = cells * (flr_walked_kinds(design) ? 6 : 0.5) + 10 * (rows + terms);
    return (ptrdiff_t)fmin(FLR_NARROW_DESCENT + direct / step, FLR_MOST_CONJUGATE_STEPS);
}

bool flr_gram_pays(const flr_design *design, ptrdiff_t steps) {
    double rows = (double)design->rows, targets = (double)design->model.targets;
    double terms = (double)design->model.terms, a_row = flr_cell_count(design) / rows + 2;
    double reads = 1 + (a_row + targets) * (a_row + targets) / a_row / FLR_COLUMNS_A_READ;
    double all_steps = (double)steps * targets;
    return flr_width(&design->model) <= FLR_WIDEST_DESCENT_GRAM &&
           reads * a_row * rows + all_steps * (terms + 1) * (terms + 1) < all_steps * a_row * rows;
}

/* Put a turn's targets among all of them. All else comes from the latest turn. */
static void add_turn(const flr_solution *part, ptrdiff_t first, flr_solution *all) {
    ptrdiff_t row = part->model.terms + 1;
    size_t bytes = (size_t)part->model.targets * sizeof(double);
    memcpy(all->relations + first * row, part->relations, bytes * (size_t)row);
    memcpy(all->theta + first * row, part->theta, bytes * (size_t)row);
    memcpy(all->residual_norm + first, part->residual_norm, bytes);
    memcpy(all->total_norm + first, part->total_norm, bytes);
    all->centred = part->centred;
    all->constant = part->constant;
    all->rank = part->rank;
    all->rows = part->rows;
    all->dropped = part->dropped;
    all->factor = part->factor;
}

static flr_status fit_in_turns(flr_context *context, const flr_design *design,
                               const flr_basis *basis, flr_route route, flr_request request,
                               flr_solution *solutions) {
    flr_solution *parts = FLR_TAKE(context, flr_solution, request.count);
    for (ptrdiff_t i = 0; i < request.count; i++)
        FLR_TRY(flr_start_solution(context, &design->model, basis, &solutions[i]));
    flr_mark mark = flr_set_mark(context);
    for (flr_turn turn = {.whole = design}; flr_next_turn(&turn);) {
        flr_release(context, mark);
        flr_basis own;
        FLR_TRY(flr_basis_of_turn(context, &turn, basis, &own));
        FLR_TRY((route == FLR_BY_ROWS ? flr_solve_by_rows : flr_solve_by_columns)(
            context, &turn.design, &own, &request, parts));
        if (turn.first && parts->rank != solutions->rank && !request.keep_doubtful) {
            request.keep_doubtful = true; /* some target has a use for a doubtful column */
            turn = (flr_turn){.whole = design};
            continue;
        }
        for (ptrdiff_t i = 0; i < request.count; i++)
            add_turn(&parts[i], turn.first, &solutions[i]);
    }
    memcpy(basis->centre, parts->basis.centre, (size_t)design->model.features * sizeof(double));
    return FLR_OK;
}

flr_status flr_fit_design(flr_context *context, const flr_design *design,
                          const flr_request *request, flr_solution *solutions) {
    flr_route route = flr_plan(design, false);
    if (route == FLR_BY_COLUMNS && design->model.targets <= flr_turn_size(design))
        return flr_solve_by_columns(context, design, NULL, request, solutions);
    flr_basis basis;
    FLR_TRY(flr_survey(context, design, &basis));
    /* All targets go the same way, because the two ways differ in their basis. */
    flr_mark mark = flr_set_mark(context);
    flr_status status = fit_in_turns(context, design, &basis, route, *request, solutions);
    if (status != FLR_SWAMPED || design->model.terms > FLR_RESCUED_TERMS)
        return status;
    flr_release(context, mark);
    return fit_in_turns(context, design, &basis, FLR_BY_COLUMNS, *request, solutions);
}

flr_status flr_fit(flr_context *context, const flr_design *design, const double *ridges,
                   ptrdiff_t count, flr_solution *solutions) {
    return flr_fit_design(context, design,
                          &(flr_request){ridges, count, .tolerance = FLR_TOLERANCE}, solutions);
}
