/* From any solution to the one that the pseudo-inverse gives: that of least norm. */
#include <limits.h>

#include "factor.h"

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
    const flr_triangle *triangle = solver->triangle;
    ptrdiff_t nulls = triangle->size - triangle->rank, width = solver->system->gram->size;
    if (!nulls)
        return FLR_OK;
    bool polynomial = model && flr_is_polynomial(model);
    flr_vector raws = flr_take_vector(context, polynomial ? count * width : 0, true);
    flr_mark mark = flr_set_mark(context);
    flr_vector copies = flr_take_vector(context, polynomial ? nulls * width : 0, true);
    flr_vector moved = flr_take_vector(context, width, true);
    flr_expansion to_raw =
        model ? flr_expand_to_raw(context, model, solver->basis) : (flr_expansion){0};
    flr_vector images = flr_take_vector(context, (nulls + count) * width, true);
    ptrdiff_t *columns = FLR_TAKE(context, ptrdiff_t, triangle->size), involved = 0;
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
    for (ptrdiff_t i = 0; i < triangle->size; i++) {
        ptrdiff_t position = (i + triangle->rank) % triangle->size,
                  column = triangle->order[position];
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
