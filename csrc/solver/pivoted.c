/* Pivoted Cholesky in double-double, which decides the rank. */
#include "solver.h"

enum { STRIP = 32 };

flr_status flr_start_elimination(flr_context *context, const flr_system *system,
                                 flr_elimination *elimination) {
    ptrdiff_t size = system->size;
    flr_factor factor = {size, 0, size, FLR_TAKE(context, ptrdiff_t, size),
                         flr_take_vector(context, size * size, true)};
    *elimination = (flr_elimination){context, system, factor, size, FLR_TAKE(context, dd, size)};
    FLR_TRY(context->status);
    for (ptrdiff_t i = 0; i < size; i++) {
        factor.order[i] = system->columns[i];
        elimination->remaining[i] = flr_system_cell(system, factor.order[i], factor.order[i]);
    }
    return FLR_OK;
}

static void exchange(flr_elimination *elimination, ptrdiff_t a, ptrdiff_t b) {
    flr_factor *factor = &elimination->factor;
    ptrdiff_t column = factor->order[a];
    factor->order[a] = factor->order[b];
    factor->order[b] = column;
    dd held = elimination->remaining[a];
    elimination->remaining[a] = elimination->remaining[b];
    elimination->remaining[b] = held;
    for (ptrdiff_t k = 0; a != b && k < factor->rank; k++) {
        held = dd_get(factor->lower, a * factor->step + k);
        dd_set(factor->lower, a * factor->step + k, dd_get(factor->lower, b * factor->step + k));
        dd_set(factor->lower, b * factor->step + k, held);
    }
}

static void extend_strip(void *argument, ptrdiff_t strip, int worker) {
    (void)worker;
    const flr_elimination *elimination = argument;
    const flr_factor *factor = &elimination->factor;
    ptrdiff_t rank = factor->rank, top = rank + 1 + strip * STRIP;
    flr_vector pivot_row = dd_tail(factor->lower, rank * factor->step);
    for (ptrdiff_t i = top; i < flr_min(top + STRIP, elimination->live); i++) {
        flr_vector row = dd_tail(factor->lower, i * factor->step);
        dd cell = dd_cell(elimination->system->gram, factor->order[i], factor->order[rank]);
        cell = dd_sub(cell, elimination->context->kernels->dot(row, pivot_row, rank));
        cell = dd_div(cell, dd_get(pivot_row, rank));
        dd_set(row, rank, cell);
        elimination->remaining[i] = dd_sub(elimination->remaining[i], dd_mul(cell, cell));
    }
}

flr_status flr_eliminate(flr_elimination *elimination, ptrdiff_t position) {
    flr_context *context = elimination->context;
    flr_factor *factor = &elimination->factor;
    ptrdiff_t rank = factor->rank, below = elimination->live - rank - 1;
    exchange(elimination, rank, position);
    dd_set(factor->lower, rank * (factor->step + 1), dd_sqrt(elimination->remaining[rank]));
    ptrdiff_t strips = flr_ceil_div(below, STRIP);
    int workers = flr_workers(context, strips, 4 * (double)(below * (rank + 32)));
    FLR_TRY(flr_parallel_for(context, strips, workers, extend_strip, elimination));
    factor->rank++;
    return FLR_OK;
}

/* How far a candidate's unexplained part stands above its own rounding, squared. */
static double clearance(const flr_elimination *elimination, const double *units,
                        ptrdiff_t position) {
    double unit = units[elimination->factor.order[position]];
    return unit > 0 ? elimination->remaining[position].hi / unit / unit : 0;
}

/* The earliest column that is nearly as clear as the best, so that of two alike the later is the
 * redundant one. */
static ptrdiff_t choose_pivot(const flr_elimination *elimination, const double *units) {
    const flr_factor *factor = &elimination->factor;
    double best = 0;
    for (ptrdiff_t i = factor->rank; i < elimination->live; i++)
        best = fmax(best, clearance(elimination, units, i));
    ptrdiff_t chosen = -1;
    for (ptrdiff_t i = factor->rank; i < elimination->live; i++)
        if (clearance(elimination, units, i) >= best / 16 || best == 0)
            chosen = chosen < 0 || factor->order[i] < factor->order[chosen] ? i : chosen;
    return chosen;
}

static bool is_dependent(const flr_elimination *elimination, const double *units,
                         ptrdiff_t position, double *coefficients) {
    const flr_factor *factor = &elimination->factor;
    double own = clearance(elimination, units, position);
    if (own <= 1 || own > 0x1p40) /* pivoting keeps the other members' shares far below this */
        return own <= 1;
    memcpy(coefficients, factor->lower.hi + position * factor->step,
           (size_t)factor->rank * sizeof(double));
    elimination->context->kernels->backward(factor->lower, factor->step, factor->rank,
                                            (flr_vector){coefficients, NULL});
    double rounding = units[factor->order[position]];
    for (ptrdiff_t k = 0; k < factor->rank; k++)
        rounding += fabs(coefficients[k]) * units[factor->order[k]];
    return elimination->remaining[position].hi <= rounding * rounding;
}

flr_status flr_pivoted_cholesky(flr_context *context, const flr_system *system,
                                flr_factor *factor) {
    flr_elimination elimination;
    double *units = FLR_TAKE(context, double, system->gram->size);
    double *coefficients = FLR_TAKE(context, double, system->size);
    FLR_TRY(flr_start_elimination(context, system, &elimination));
    for (ptrdiff_t i = 0; i < system->size; i++)
        units[system->columns[i]] = flr_unit_rounding(system, system->columns[i]);
    if (system->centred)
        FLR_TRY(flr_eliminate(&elimination, 0));
    while (elimination.factor.rank < elimination.live) {
        ptrdiff_t position = choose_pivot(&elimination, units);
        if (is_dependent(&elimination, units, position, coefficients))
            exchange(&elimination, position, --elimination.live);
        else
            FLR_TRY(flr_eliminate(&elimination, position));
        if (system->size > 256 && flr_stopped(context, 0))
            return context->status;
    }
    *factor = elimination.factor;
    return FLR_OK;
}
