/* A given model on data: costs, gradients, predictions and terms. */
#include "passes/passes.h"

/* The position of the first value that is not finite, or `count`. */
static ptrdiff_t first_bad(const flr_context *context, const double *values, ptrdiff_t count) {
    flr_vector vector = {(double *)values, NULL};
    if (isfinite(context->kernels->dot(vector, vector, count).hi))
        return count;
    ptrdiff_t i = 0;
    while (i < count && isfinite(values[i]))
        i++;
    return i;
}

static flr_status gradient_of_few(flr_context *context, const flr_design *design,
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
    FLR_TRY(flr_run_sweep(context, design, &basis, &sweep));
    if (first_bad(context, sums, count * (width + 1)) < count * (width + 1))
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

/* A few targets at a time: each one's vector spans the columns of all the others in its turn. */
flr_status flr_gradient(flr_context *context, const flr_design *design, const double *theta,
                        double *costs, double *gradients) {
    enum { TURN = 32 };
    ptrdiff_t count = design->model.targets, length = design->model.intercept + design->model.terms;
    ptrdiff_t bad = first_bad(context, theta, count * length);
    if (bad < count * length) {
        context->fault.row = bad % length;
        return FLR_BAD_THETA;
    }
    flr_mark mark = flr_set_mark(context);
    for (ptrdiff_t first = 0; first < count; first += TURN) {
        flr_design part = *design;
        part.first_target += first;
        part.model.targets = flr_min(TURN, count - first);
        FLR_TRY(gradient_of_few(context, &part, theta + first * length,
                                costs ? costs + first : NULL,
                                gradients ? gradients + first * length : NULL));
        flr_release(context, mark);
    }
    return FLR_OK;
}

flr_status flr_predict(flr_context *context, const flr_design *design, const flr_solution *solution,
                       double *predictions) {
    const flr_model *model = &solution->model;
    const flr_basis *basis = &solution->basis;
    ptrdiff_t length = model->terms + 1, count = model->targets;
    double *vectors = FLR_TAKE(context, double, count *length);
    FLR_TRY(context->status);
    for (ptrdiff_t t = 0; t < count; t++) {
        double unit = 1 / basis->scale[model->features + t], *vector = vectors + t * length;
        for (ptrdiff_t c = 0; c < length; c++)
            vector[c] = solution->relations[t * length + c] * unit;
        vector[model->terms] += basis->centre[model->features + t] * unit;
    }
    flr_design every_row = *design;
    every_row.model.intercept = model->intercept;
    every_row.weighted = every_row.drop_missing = false;
    flr_sweep sweep = {.count = count, .vectors = vectors, .products.hi = predictions};
    FLR_TRY(flr_run_sweep(context, &every_row, basis, &sweep));
    if (first_bad(context, predictions, design->rows * count) == design->rows * count)
        return FLR_OK;
    flr_status fault = flr_find_fault(context, design);
    return fault == FLR_NO_ROWS ? FLR_OK : fault;
}

flr_status flr_write_terms(flr_context *context, const flr_design *design, double *terms) {
    ptrdiff_t count = design->model.terms, lanes = context->kernels->lanes, rows, columns;
    flr_streaming_block(design, count + 1, &rows, &columns);
    flr_basis basis;
    FLR_TRY(flr_plain_basis(context, &design->model, &basis));
    flr_reader *reader = flr_open_readers(context, design, &basis, 1, rows, columns, false).each;
    FLR_TRY(context->status);
    const flr_block *block = &reader->block;
    for (ptrdiff_t row = 0; row < design->rows && !flr_stopped(context, 0); row += rows) {
        flr_turn_to(reader, row, flr_min(rows, design->rows - row));
        for (ptrdiff_t first = 0; first < count; first += columns) {
            flr_read_block(reader, row, first, flr_min(columns, count - first));
            for (ptrdiff_t r = 0; r < block->rows; r++)
                for (ptrdiff_t c = 0, at = r * lanes; c < block->columns; at += block->panel_step)
                    for (ptrdiff_t lane = 0; lane < lanes && c < block->columns; lane++)
                        terms[(row + r) * count + first + c++] = block->cells.hi[at + lane];
        }
    }
    return context->status;
}
