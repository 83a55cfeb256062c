/* Clearing a dependency of the columns that only rounding has put in it. The least norm would
 * multiply them by a large coefficient. */
#include "factor.h"

/* The most members that a search may take, so that all of them cost a few factorisations. */
static ptrdiff_t search_limit(const flr_triangle *triangle) {
    double share = 2 * (double)triangle->rank / sqrt((double)(triangle->size - triangle->rank));
    return flr_max(48, (ptrdiff_t)share);
}

/* Forward selection: express `doubtful`, to within `slack`, by the members that `vector` is sure of
 * and by as few others as will do. Adds the expression to `vector`; or `doubtful` itself, if
 * the search is too long. */
static flr_status express(const flr_solver *solver, flr_vector doubtful, double slack,
                          flr_vector vector) {
    flr_context *context = solver->context;
    flr_system kept = *solver->system;
    kept.columns = solver->triangle->order;
    kept.size = solver->triangle->rank;
    flr_elimination elimination;
    flr_vector pull = flr_take_vector(context, kept.gram->size, true);
    flr_vector solution = flr_take_vector(context, kept.size, true);
    FLR_TRY(flr_start_elimination(context, &kept, &elimination));
    const flr_triangle *triangle = &elimination.triangle;
    flr_gram_multiply(context->kernels, kept.gram, doubtful, pull);
    dd unexplained = context->kernels->dot(doubtful, pull, kept.gram->size);

    for (ptrdiff_t rank = 0; rank < kept.size && unexplained.hi > slack * slack; rank++) {
        if (rank == search_limit(solver->triangle)) {
            context->kernels->add_multiple(dd_from(1), doubtful, vector, kept.gram->size);
            return FLR_OK;
        }
        ptrdiff_t best = rank;
        double best_gain = -1;
        for (ptrdiff_t i = rank; i < kept.size; i++) {
            ptrdiff_t column = triangle->order[i];
            double gain = vector.hi[column] != 0 || (kept.centred && i == 0)
                              ? INFINITY
                              : pull.hi[column] * pull.hi[column] / elimination.remaining[i].hi;
            if (gain > best_gain && elimination.remaining[i].hi > 0) {
                best = i;
                best_gain = gain;
            }
        }
        if (best_gain < 0)
            break;
        FLR_TRY(flr_eliminate(&elimination, best));
        dd share = dd_div(dd_get(pull, triangle->order[rank]),
                          dd_get(triangle->lower, rank * (triangle->step + 1)));
        dd_set(solution, rank, share);
        unexplained = dd_sub(unexplained, dd_mul(share, share));
        for (ptrdiff_t i = rank + 1; i < kept.size; i++)
            dd_add_to(pull, triangle->order[i],
                      dd_mul(dd_negate(share), dd_get(triangle->lower, i * triangle->step + rank)));
    }
    context->kernels->backward(triangle->lower, triangle->step, triangle->rank, solution);
    for (ptrdiff_t i = 0; i < triangle->rank; i++)
        dd_add_to(vector, triangle->order[i], dd_get(solution, i));
    return FLR_OK;
}

/* A noisy gram hides a residual as large as the root of its noise, but it places the members of a
 * dependency far better than that. */
static double rounding_of_members(const flr_solver *solver, const flr_relation *dependency) {
    const flr_conditioning *conditioning = solver->conditioning;
    flr_system system = *solver->system;
    flr_gram gram = *system.gram;
    double error =
        gram.noise * conditioning->inflation * conditioning->largest / conditioning->smallest;
    gram.noise = fmax(FLR_DOUBLE_DOUBLE_NOISE, gram.noise * fmin(1, error));
    system.gram = &gram;
    return flr_relation_threshold(&system, dependency).possible;
}

/* How much of a dependency may be noise. The rank rule bounds that, but loosely for columns with
 * large offsets, and removing more than noise would falsify the dependency. The noise is what the
 * members explain of the rounding, which the unexplained rest measures if any rows are to spare. */
static double noise_in(const flr_solver *solver, const flr_relation *dependency, ptrdiff_t rows) {
    flr_system exact = *solver->system;
    exact.rounding = (flr_rounding){0};
    double noise = flr_relation_threshold(&exact, dependency).certain,
           square = fmax(dependency->square.hi, 0);
    noise *= 1 + dependency->error / sqrt(FLR_DOUBLE_DOUBLE_NOISE);
    double spare = (double)(rows - solver->triangle->rank);
    if (spare > 0)
        noise += 2 * sqrt(square * (double)rows / spare) * (1 + 32 / (spare * spare));
    double rounding = rounding_of_members(solver, dependency);
    return fmin(noise, sqrt(fmax(rounding * rounding - square, rounding * rounding / 4)));
}

flr_status flr_prune(const flr_solver *solver, flr_relation *dependency, ptrdiff_t rows) {
    const flr_system *system = solver->system;
    flr_mark mark = flr_set_mark(solver->context);
    flr_vector doubtful = flr_zero_vector(solver->context, system->gram->size, true);
    FLR_TRY(solver->context->status);
    double slack = dependency->noise = noise_in(solver, dependency, rows), moved = 0;
    /* No other columns can make up for more than this much of one. */
    double sure =
        2 * slack * sqrt(solver->conditioning->inflation / solver->conditioning->smallest);
    for (ptrdiff_t i = system->centred; i < solver->triangle->rank; i++) {
        ptrdiff_t column = solver->triangle->order[i];
        double size = fabs(dependency->vector.hi[column]) * system->norms[column];
        if (size <= sure) {
            moved += size;
            dd_set(doubtful, column, dd_get(dependency->vector, column));
            dd_set(dependency->vector, column, dd_from(0));
        }
    }
    if (moved > slack)
        FLR_TRY(express(solver, doubtful, slack, dependency->vector));
    flr_release(solver->context, mark);
    return FLR_OK;
}
