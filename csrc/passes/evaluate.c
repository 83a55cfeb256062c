/* Passes over the data as given: cross products, costs, gradients and terms. */
#include "passes/passes.h"

ptrdiff_t flr_first_bad(const flr_context *context, const double *values, ptrdiff_t count) {
    flr_vector vector = {(double *)values, NULL};
    if (isfinite(context->kernels->dot(vector, vector, count).hi))
        return count;
    ptrdiff_t i = 0;
    while (i < count && isfinite(values[i]))
        i++;
    return i;
}

flr_status flr_cross_products(flr_context *context, const flr_design *design, double *gram,
                              double *sides) {
    ptrdiff_t terms = design->model.terms, targets = design->model.targets;
    flr_mark mark = flr_set_mark(context);
    flr_turn turn = {.whole = design};
    flr_next_turn(&turn); /* even without targets there is one */
    do {
        flr_moments moments;
        FLR_TRY(flr_plain_basis(context, &turn.design.model, &moments.basis));
        FLR_TRY(flr_sum_moments(context, &turn.design, FLR_DOUBLE, &moments));
        double trace = 0;
        for (ptrdiff_t c = 0; c < moments.gram.size; c++)
            trace += dd_cell(&moments.gram, c, c).hi;
        if (!isfinite(trace) || !moments.rows)
            FLR_TRY(flr_find_fault(context, design));
        if (turn.first == 0)
            flr_write_symmetric(moments.gram.cells.hi, moments.gram.step, terms, gram);
        for (ptrdiff_t c = 0; c < terms; c++)
            for (ptrdiff_t t = 0; t < turn.design.model.targets; t++)
                sides[c * targets + turn.first + t] = dd_cell(&moments.gram, terms + t, c).hi;
        flr_release(context, mark);
    } while (flr_next_turn(&turn));
    return FLR_OK;
}

static flr_status gradient_of_turn(flr_context *context, const flr_design *design,
                                   const double *theta, double *costs, double *gradients) {
    const flr_model *model = &design->model;
    ptrdiff_t width = flr_width(model), count = model->targets, skip = model->intercept;
    ptrdiff_t length = skip + model->terms;
    flr_basis basis;
    double *vectors = FLR_ZEROS(context, double, count * (2 * width + 1));
    FLR_TRY(flr_plain_basis(context, model, &basis));
    double *sums = vectors + count * width, *squares = sums + count * width;
    for (ptrdiff_t t = 0; t < count; t++) {
        double *vector = vectors + t * width;
        memcpy(vector, theta + t * length + skip, (size_t)model->terms * sizeof(double));
        vector[model->terms + t] = -1;
        vector[width - 1] = skip ? theta[t * length] : 0;
    }
    flr_sweep sweep = {.count = count,
                       .vectors = vectors,
                       .gradients.hi = gradients ? sums : NULL,
                       .squares.hi = costs ? squares : NULL};
    FLR_TRY(flr_sweep_rows(context, design, &basis, &sweep));
    if (flr_first_bad(context, sums, count * (width + 1)) < count * (width + 1))
        FLR_TRY(flr_find_fault(context, design));

    double rows = (double)design->rows;
    for (ptrdiff_t t = 0; t < count; t++) {
        if (costs)
            costs[t] = squares[t] / (2 * rows);
        for (ptrdiff_t i = 0; gradients && i < length; i++)
            gradients[t * length + i] = sums[t * width + (i < skip ? width - 1 : i - skip)] / rows;
    }
    return FLR_OK;
}

flr_status flr_gradient(flr_context *context, const flr_design *design, const double *theta,
                        double *costs, double *gradients) {
    ptrdiff_t count = design->model.targets, length = design->model.intercept + design->model.terms;
    ptrdiff_t bad = flr_first_bad(context, theta, count * length);
    if (bad < count * length) {
        context->fault.row = bad % length;
        return FLR_BAD_THETA;
    }
    flr_mark mark = flr_set_mark(context);
    for (flr_turn turn = {.whole = design}; flr_next_turn(&turn);) {
        FLR_TRY(gradient_of_turn(context, &turn.design, theta + turn.first * length,
                                 costs ? costs + turn.first : NULL,
                                 gradients ? gradients + turn.first * length : NULL));
        flr_release(context, mark);
    }
    return FLR_OK;
}

flr_status flr_write_terms(flr_context *context, const flr_design *design, double *terms) {
    ptrdiff_t count = design->model.terms, rows, columns;
    flr_streaming_block(design, count + 1, &rows, &columns);
    flr_basis basis;
    FLR_TRY(flr_plain_basis(context, &design->model, &basis));
    flr_reader *reader =
        flr_open_readers(context, design, &basis, 1, rows, columns, FLR_DOUBLE).each;
    FLR_TRY(context->status);
    for (ptrdiff_t row = 0; row < design->rows && !flr_stopped(context, 0); row += rows) {
        flr_turn_to(reader, row, flr_min(rows, design->rows - row));
        for (ptrdiff_t first = 0; first < count; first += columns) {
            flr_pack_rows(reader, row, first, flr_min(columns, count - first));
            flr_unpack_rows(reader, (flr_vector){terms + row * count + first, NULL}, count);
        }
    }
    return context->status;
}
