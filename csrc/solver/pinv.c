/* From any solution to the one that the pseudo-inverse gives: that of least norm. */
#include <limits.h>

#include "solver.h"

/* The most members that a search may take, so that all of them cost a few factorisations. */
static ptrdiff_t search_limit(const flr_factor *factor) {
    double share = 2 * (double)factor->rank / sqrt((double)(factor->size - factor->rank));
    return flr_max(48, (ptrdiff_t)share);
}

/* Forward selection: express `doubtful`, to within `slack`, by the members that `vector` is sure of
 * and by as few others as will do. Adds the expression to `vector`; or `doubtful` itself, if
 * the search is too long. */
static flr_status express(const flr_solver *solver, flr_vector doubtful, double slack,
                          flr_vector vector) {
    flr_context *context = solver->context;
    flr_system kept = *solver->system;
    kept.columns = solver->factor->order;
    kept.size = solver->factor->rank;
    flr_elimination elimination;
    flr_vector pull = flr_take_vector(context, kept.gram->size, true);
    flr_vector solution = flr_take_vector(context, kept.size, true);
    FLR_TRY(flr_start_elimination(context, &kept, &elimination));
    const flr_factor *factor = &elimination.factor;
    flr_gram_multiply(context->kernels, kept.gram, doubtful, pull);
    dd unexplained = context->kernels->dot(doubtful, pull, kept.gram->size);

    for (ptrdiff_t rank = 0; rank < kept.size && unexplained.hi > slack * slack; rank++) {
        if (rank == search_limit(solver->factor)) {
            context->kernels->add_multiple(dd_from(1), doubtful, vector, kept.gram->size);
            return FLR_OK;
        }
        ptrdiff_t best = rank;
        double best_gain = -1;
        for (ptrdiff_t i = rank; i < kept.size; i++) {
            ptrdiff_t column = factor->order[i];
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
        dd share = dd_div(dd_get(pull, factor->order[rank]),
                          dd_get(factor->lower, rank * (factor->step + 1)));
        dd_set(solution, rank, share);
        unexplained = dd_sub(unexplained, dd_mul(share, share));
        for (ptrdiff_t i = rank + 1; i < kept.size; i++)
            dd_add_to(pull, factor->order[i],
                      dd_mul(dd_negate(share), dd_get(factor->lower, i * factor->step + rank)));
    }
    context->kernels->backward(factor->lower, factor->step, factor->rank, solution);
    for (ptrdiff_t i = 0; i < factor->rank; i++)
        dd_add_to(vector, factor->order[i], dd_get(solution, i));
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
    gram.noise = fmax(FLR_PRECISE_NOISE, gram.noise * fmin(1, error));
    system.gram = &gram;
    return flr_rounding_of(&system, dependency);
}

/* How much of a dependency may be noise. The rank rule bounds that, but loosely for columns with
 * large offsets, and removing more than noise would falsify the dependency. The noise is what the
 * members explain of the rounding, which the unexplained rest measures if any rows are to spare. */
static double noise_in(const flr_solver *solver, const flr_relation *dependency, ptrdiff_t rows) {
    flr_system exact = *solver->system;
    exact.rounding = NULL;
    double noise = flr_rounding_of(&exact, dependency), square = fmax(dependency->square.hi, 0);
    noise *= 1 + dependency->error / sqrt(FLR_PRECISE_NOISE);
    double spare = (double)(rows - solver->factor->rank);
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
    for (ptrdiff_t i = system->centred; i < solver->factor->rank; i++) {
        ptrdiff_t column = solver->factor->order[i];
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

/* Whether any dependency has a part in this column. */
static bool is_involved(flr_vector images, ptrdiff_t count, ptrdiff_t width, ptrdiff_t column) {
    for (ptrdiff_t i = 0; i < count; i++)
        if (images.hi[i * width + column] != 0)
            return true;
    return false;
}

/* log2 of a column's weight in the norm. */
static int norm_exponent(const flr_solver *solver, const flr_model *model, double ridge,
                         ptrdiff_t column) {
    return model ? (int)flr_min(flr_column_exponent(model, solver->basis, column),
                                flr_heaviest_exponent(ridge, solver->basis))
                 : 0;
}

static double size_of(flr_vector vector, ptrdiff_t width) {
    double size = 0;
    for (ptrdiff_t c = 0; c < width; c++)
        size += fabs(vector.hi[c]);
    return size;
}

/* Add the shares of a polynomial's dependencies to a relation, both in raw powers, where the
 * relation already has its `raw`, and in the basis. `moved` is scratch. */
static void move_polynomial(const flr_givens *shares, flr_vector images, flr_vector copies,
                            ptrdiff_t width, flr_vector moved, flr_relation *relation) {
    dd_copy(moved, relation->vector, width);
    for (ptrdiff_t j = 0; j < shares->unknowns; j++) {
        dd share = dd_negate(dd_get(shares->row, j));
        shares->kernels->add_multiple(share, dd_tail(images, j * width), relation->raw, width);
        shares->kernels->add_multiple(share, dd_tail(copies, j * width), moved, width);
    }
    /* Least in raw powers may be huge in the basis, where predictions would then cancel. The
     * vector as it was predicts the same for every row that keeps to the dependencies. */
    if (size_of(moved, width) <= 0x1p16 * size_of(relation->vector, width))
        dd_copy(relation->vector, moved, width);
}

flr_status flr_least_norm(const flr_solver *solver, const flr_model *model, double ridge,
                          const flr_relation *dependencies, flr_relation *vectors,
                          ptrdiff_t count) {
    flr_context *context = solver->context;
    const flr_factor *factor = solver->factor;
    ptrdiff_t nulls = factor->size - factor->rank, width = solver->system->gram->size;
    if (!nulls)
        return FLR_OK;
    bool polynomial = model && model->factors;
    flr_vector raws = flr_take_vector(context, polynomial ? count * width : 0, true);
    flr_mark mark = flr_set_mark(context);
    flr_vector copies = flr_take_vector(context, polynomial ? nulls * width : 0, true);
    flr_vector moved = flr_take_vector(context, width, true);
    flr_expansion to_raw =
        model ? flr_expand_to_raw(context, model, solver->basis) : (flr_expansion){0};
    flr_vector images = flr_take_vector(context, (nulls + count) * width, true);
    ptrdiff_t *columns = FLR_TAKE(context, ptrdiff_t, factor->size), involved = 0;
    flr_givens givens = flr_start_givens(context, nulls, count);
    FLR_TRY(context->status);
    for (ptrdiff_t i = 0; i < nulls + count; i++) {
        flr_vector image = dd_tail(images, i * width);
        dd_copy(image, i < nulls ? dependencies[i].vector : vectors[i - nulls].vector, width);
        flr_expand_coefficients(&to_raw, image);
    }

    if (polynomial) {
        for (ptrdiff_t j = 0; j < nulls; j++)
            dd_copy(dd_tail(copies, j * width), dependencies[j].vector, width);
        FLR_TRY(flr_reduce_dependencies(solver, model, &to_raw, dependencies, images, copies));
    }

    /* The dependent columns come first: their rows form a triangle already. */
    int least = INT_MAX, most = INT_MIN;
    for (ptrdiff_t i = 0; i < factor->size; i++) {
        ptrdiff_t position = (i + factor->rank) % factor->size, column = factor->order[position];
        if (position >= solver->system->centred && is_involved(images, nulls, width, column)) {
            int exponent = norm_exponent(solver, model, ridge, column);
            least = exponent < least ? exponent : least;
            most = exponent > most ? exponent : most;
            columns[involved++] = column;
        }
    }
    for (ptrdiff_t i = 0; i < involved; i++) {
        int exponent = norm_exponent(solver, model, ridge, columns[i]);
        double unit = flr_power_of_two(exponent - (least + most) / 2, 800);
        for (ptrdiff_t j = 0; j < nulls + count; j++)
            dd_set(givens.row, j, dd_scale(dd_get(images, j * width + columns[i]), unit));
        flr_add_givens_row(&givens);
        if (nulls > 64 && flr_stopped(context, 0))
            return context->status;
    }
    for (ptrdiff_t v = 0; v < count; v++) {
        flr_solve_givens(&givens, v);
        if (polynomial) {
            vectors[v].raw = dd_tail(raws, v * width);
            dd_copy(vectors[v].raw, dd_tail(images, (nulls + v) * width), width);
            move_polynomial(&givens, images, copies, width, moved, &vectors[v]);
        } else {
            for (ptrdiff_t j = 0; j < nulls; j++)
                context->kernels->add_multiple(dd_negate(dd_get(givens.row, j)),
                                               dependencies[j].vector, vectors[v].vector, width);
        }
        if (nulls > 64 && flr_stopped(context, 0))
            return context->status;
    }
    flr_release(context, mark);
    return FLR_OK;
}
