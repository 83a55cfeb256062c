/* The choice of a route, by its estimated cost. */
#include "solvers.h"

/* In cycles: a product takes a sixteenth on the tile, and an entry six when it is walked. A pair of
 * walked entries takes twelve, and each cell of the gram about twenty on its way to a factor. */
static double steps_in_direct(const flr_design *design) {
    double rows = (double)design->rows, terms = (double)design->model.terms;
    double size = fmin(rows, terms), cells = flr_cell_count(design);
    bool walked = flr_walked_kinds(design);
    /* Counts follow Zipf's law, so two rows have about a twelfth of their columns in common. */
    double shared = walked && rows < terms ? cells * rows / 2 : 0;
    double pairs = fmin(fmax(cells * cells / fmax(rows, terms) * (walked ? 12 : 1), shared),
                        size * rows * terms / 32);
    double step = cells * (walked ? 6 : 0.5) + 10 * (rows + terms) + 5000;
    return (size * size * (20 + size / 48) + pairs) / step / (double)design->model.targets;
}

flr_route flr_plan(const flr_design *design, const flr_request *request, bool may_iterate) {
    ptrdiff_t terms = design->model.terms, size = flr_min(design->rows, terms);
    if (may_iterate && size > FLR_CHEAP_ITERATION) {
        /* A ridge bounds the error, and leaves no standard errors to lose. */
        bool promising = request->ridges[0] > 0 && flr_walked_kinds(design) &&
                         steps_in_direct(design) > FLR_TYPICAL_STEPS;
        if (promising || size > FLR_LARGEST_DIRECT)
            return FLR_BY_ITERATION;
    }
    bool wide = design->rows < terms && terms > (request->lean ? FLR_FEW_TERMS : FLR_NARROW_TERMS);
    return wide ? FLR_BY_ROWS : FLR_BY_COLUMNS;
}

/* Turns would walk sparse terms, but multiply as many targets by each other as there are terms. */
bool flr_repays_packing(const flr_design *design, ptrdiff_t targets) {
    ptrdiff_t terms = design->model.terms;
    return targets >= FLR_LEAST_PROJECTED &&
           (!flr_walked_kinds(design) || terms <= FLR_WIDEST_UNPACKED || terms <= 2 * targets);
}

/* In cycles beyond those of the products that both ways need. */
bool flr_projector_pays(const flr_design *design, ptrdiff_t targets, bool refined) {
    double m = (double)design->rows, n = (double)design->model.terms, k = (double)targets;
    if (!flr_repays_packing(design, targets))
        return false;
    double in_gram = m * k * k / 32 + k * (35 * n + 600) + (refined ? m * k * (n + 2) * 0.4 : 0);
    double projected = 6000 + m * n / 2 + n * n * (8 + n / 50) +
                       (refined ? (m / 9 + n / 10) * (n + 6) * (n + 6) + 3 * m * n : 0);
    return projected < in_gram;
}

/* What it adds to a pass, in cycles for each cell, that some values must be converted one by one.
 */
static double conversion_cost(const flr_design *design) {
    double cycles = 0;
    for (const flr_block *b = design->blocks; b < design->blocks + design->block_count; b++) {
        flr_type type = b->values.type;
        bool plain = type <= FLR_FLOAT32 && b->kind == FLR_DENSE && !b->mask.data && !b->valid;
        double each = type == FLR_LONG_DOUBLE                            ? 30
                      : type == FLR_FLOAT16 || flr_outgrows_double(type) ? 5
                                                                         : 2;
        cycles += plain || b->first_row ? 0 : each * (double)b->variables;
    }
    return cycles / (double)design->variables;
}

/* In cycles for each cell of the data. Float32 halves the gram, and must pay from that for a second
 * factor, a probing pass, and as many passes of refinement as its contraction needs. */
double flr_single_limit(const flr_design *design, const flr_request *request) {
    double m = (double)design->rows, n = (double)design->model.terms;
    if (n < FLR_LEAST_SINGLE || m < FLR_SINGLE_TALLNESS * n || !request->lean ||
        request->count > 1 || flr_is_polynomial(&design->model) || flr_walked_kinds(design))
        return 0;
    double converting = conversion_cost(design), saved = n / 64 - n * n / m / 40 - 2.5 - converting;
    double pass = 1.2 + converting + 0.2 * (double)design->model.targets;
    double passes = fmin(floor(saved / pass), FLR_MOST_REFINEMENTS - 2);
    if (passes < 1)
        return 0;
    return flr_needs_no_factor(request)
               ? fmin(FLR_ROUGH_CONTRACTION, 10 * pow(request->tolerance, 1 / (passes + 1)))
               : FLR_MEASURED_CONTRACTION;
}

ptrdiff_t flr_step_budget(const flr_design *design) {
    return (ptrdiff_t)fmin(4 * FLR_TYPICAL_STEPS + steps_in_direct(design),
                           FLR_MOST_CONJUGATE_STEPS);
}

bool flr_gram_pays(const flr_design *design, ptrdiff_t steps) {
    double rows = (double)design->rows, targets = (double)design->model.targets;
    double terms = (double)design->model.terms, a_row = flr_cell_count(design) / rows + 2;
    double reads = 1 + (a_row + targets) * (a_row + targets) / a_row / FLR_COLUMNS_A_READ;
    double all_steps = (double)steps * targets;
    return flr_width(&design->model) <= FLR_WIDEST_DESCENT_GRAM &&
           reads * a_row * rows + all_steps * (terms + 1) * (terms + 1) < all_steps * a_row * rows;
}

/* Screening takes a dozen passes or so for one strength, and for a path of them as many products as
 * a gram of a thousand terms. Bounds alone tend to leave half the terms free. */
bool flr_screening_pays(const flr_design *design, ptrdiff_t count, double least_lasso) {
    ptrdiff_t terms = design->model.terms;
    if (design->rows < terms)
        return terms > FLR_NARROW_TERMS;
    return terms > FLR_LARGEST_DIRECT ||
           (terms > FLR_LEAST_SCREENED &&
            (flr_walked_kinds(design) || (count * design->model.targets == 1 && least_lasso > 0)));
}

flr_status flr_fit(flr_context *context, const flr_design *design, const flr_request *request,
                   flr_solution *solutions) {
    ptrdiff_t terms = design->model.terms;
    if (flr_plan(design, request, false) == FLR_BY_ROWS) {
        /* Dependent rows leave degrees of freedom, and so standard errors for the columns
         * to give. */
        flr_mark mark = flr_set_mark(context);
        flr_status status =
            flr_solve_by_rows(context, design, terms > FLR_NARROW_TERMS, request, solutions);
        if (status != FLR_NEEDS_PRECISION && (status != FLR_SWAMPED || terms > FLR_RESCUED_TERMS))
            return status;
        flr_release(context, mark);
    }
    return flr_solve_by_columns(context, design, request, solutions);
}
