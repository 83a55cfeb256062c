/* A normal equation that the user summed, and that is only as good as its own rounding. */
#include "solvers.h"

static flr_status refuse(flr_context *context, flr_status status, ptrdiff_t row, ptrdiff_t column) {
    context->fault = (flr_fault){row, column, 1};
    return status;
}

/* What can be seen cell by cell. The factor finds the rest. */
static flr_status check_cells(flr_context *context, const flr_normal_equation *equation,
                              const double *norms) {
    ptrdiff_t size = equation->size;
    const double *gram = equation->gram;
    double slack = sqrt(equation->epsilon);
    for (ptrdiff_t i = 0; i < size; i++)
        for (ptrdiff_t j = i; j < size; j++)
            if (fabs(gram[i * size + j] - gram[j * size + i]) > slack * norms[i] * norms[j])
                return refuse(context, FLR_ASYMMETRIC, i, j);
    for (ptrdiff_t i = 0; i < size; i++)
        for (ptrdiff_t j = i; j < size; j++)
            if (fabs(gram[i * size + j]) > (1 + slack) * norms[i] * norms[j] ||
                gram[i * (size + 1)] < 0)
                return refuse(context, FLR_INDEFINITE, i, j);
    return FLR_OK;
}

/* Present some of the sides as the targets of moments, each scaled to unit size. */
static void load_sides(const flr_normal_equation *equation, ptrdiff_t first, flr_moments *moments) {
    ptrdiff_t size = equation->size;
    for (ptrdiff_t t = 0; t < moments->model.targets; t++) {
        double *row = moments->gram.cells.hi + (size + t) * moments->gram.step, largest = 0;
        for (ptrdiff_t c = 0; c < size; c++) {
            row[c] = equation->sides[c * equation->targets + first + t] * moments->basis.scale[c];
            largest = fabs(row[c]) > largest ? fabs(row[c]) : largest;
        }
        moments->basis.scale[size + t] = flr_unit_scale(largest);
        for (ptrdiff_t c = 0; c < size; c++)
            row[c] *= moments->basis.scale[size + t];
        row[size + t] = 1;
    }
}

/* Whether any side has a part along the dependencies, beyond the rounding of the sums. No data
 * gives it one, so the gram must have lost a direction that the data had. */
static bool has_lost_signal(const flr_moments *moments, const flr_factor *factor) {
    ptrdiff_t size = moments->model.terms;
    for (ptrdiff_t d = 0; d < factor->triangle.size - factor->triangle.rank; d++) {
        const double *dependency = factor->dependencies + d * (size + 1);
        for (ptrdiff_t t = 0; t < moments->model.targets; t++) {
            const double *side = moments->gram.cells.hi + (size + t) * moments->gram.step;
            double along = 0, gross = 0;
            for (ptrdiff_t c = 0; c < size; c++) {
                along += dependency[c] * side[c];
                gross += fabs(dependency[c]);
            }
            if (fabs(along) > 4 * moments->gram.noise * gross)
                return true;
        }
    }
    return false;
}

/* Remove that part, as the pseudo-inverse does: at right angles in the user's units. */
static flr_status project_sides(flr_context *context, const flr_moments *moments,
                                const flr_factor *factor) {
    ptrdiff_t size = moments->model.terms, count = factor->triangle.size - factor->triangle.rank;
    const double *scale = moments->basis.scale;
    double *sides = moments->gram.cells.hi + size * moments->gram.step;
    flr_givens givens = flr_start_givens(context, count, moments->model.targets);
    FLR_TRY(context->status);
    for (ptrdiff_t c = 0; c < size && !flr_stopped(context, 0); c++) {
        for (ptrdiff_t j = 0; j < givens.width; j++)
            dd_set(givens.row, j,
                   dd_from(j < count ? factor->dependencies[j * (size + 1) + c] * scale[c]
                                     : sides[(j - count) * moments->gram.step + c] / scale[c]));
        flr_add_givens_row(&givens);
    }
    for (ptrdiff_t t = 0; t < moments->model.targets; t++) {
        flr_solve_givens(&givens, t);
        for (ptrdiff_t d = 0; d < count; d++)
            for (ptrdiff_t c = 0; c < size; c++)
                sides[t * moments->gram.step + c] -= givens.row.hi[d] *
                                                     factor->dependencies[d * (size + 1) + c] *
                                                     scale[c] * scale[c];
    }
    return context->status;
}

static flr_status solve_turn(flr_context *context, flr_normal_equation *equation,
                             const flr_turn *turn, const double *norms) {
    ptrdiff_t size = equation->size;
    flr_moments moments = {turn->design.model, .rows = size};
    moments.gram = flr_zero_gram(context, flr_width(&moments.model), FLR_DOUBLE_DOUBLE);
    moments.gram.noise = FLR_GIVEN_GRAM_ROUNDINGS * equation->epsilon;
    FLR_TRY(flr_plain_basis(context, &moments.model, &moments.basis));
    double *scale = moments.basis.scale;
    for (ptrdiff_t i = 0; i < size; i++) {
        scale[i] = flr_unit_scale(norms[i]);
        for (ptrdiff_t j = 0; j <= i; j++)
            moments.gram.cells.hi[i * moments.gram.step + j] =
                equation->gram[i * size + j] * scale[i] * scale[j];
    }
    load_sides(equation, turn->first, &moments);

    flr_request request = {&(double){0}, 1, FLR_TOLERANCE, .coefficients_only = true};
    flr_solution solution;
    context->fault.count = 0;
    FLR_TRY(flr_solve_moments(context, &moments, &request, &solution));
    if (has_lost_signal(&moments, &solution.factor)) {
        equation->lossy = true;
        FLR_TRY(project_sides(context, &moments, &solution.factor));
        FLR_TRY(flr_solve_moments(context, &moments, &request, &solution));
    }
    double condition = solution.factor.condition;
    equation->lossy |= isfinite(condition) &&
                       condition * condition * equation->epsilon >
                           fmax(FLR_LOSSY_GRAM_ERROR, FLR_GIVEN_GRAM_ROUNDINGS * equation->epsilon);
    for (ptrdiff_t c = 0; c < size; c++)
        for (ptrdiff_t t = 0; t < moments.model.targets; t++)
            equation->theta[c * equation->targets + turn->first + t] =
                solution.theta[t * (size + 1) + 1 + c];
    return FLR_OK;
}

flr_status flr_solve_gram(flr_context *context, flr_normal_equation *equation) {
    ptrdiff_t size = equation->size;
    double *norms = FLR_TAKE(context, double, size);
    FLR_TRY(context->status);
    for (ptrdiff_t i = 0; i < size; i++)
        norms[i] = sqrt(fabs(equation->gram[i * (size + 1)]));
    FLR_TRY(check_cells(context, equation, norms));
    equation->lossy = false;
    flr_design shape = {{size, equation->targets, size, .degree = 1}, .rows = size};
    flr_mark mark = flr_set_mark(context);
    for (flr_turn turn = {.whole = &shape}; size && flr_next_turn(&turn);) {
        FLR_TRY(solve_turn(context, equation, &turn, norms));
        flr_release(context, mark);
    }
    return FLR_OK;
}
