/* The interface of include/fastlr.h, whose callers are not trusted as the binding is. */
#include "include/fastlr.h"

#include "solvers/solvers.h"

static bool is_valid(const fastlr_matrix *matrix) {
    return matrix && matrix->data && matrix->rows > 0 && matrix->columns > 0 &&
           (unsigned)matrix->type <= FASTLR_INT64;
}

static fastlr_status check(const fastlr_matrix *X, const fastlr_matrix *y,
                           const fastlr_matrix *weights, double ridge, const double *coef) {
    if (!is_valid(X) || !is_valid(y) || (weights && !is_valid(weights)) || !coef)
        return FASTLR_BAD_ARGUMENT;
    if (y->rows != X->rows || (weights && (weights->rows != X->rows || weights->columns != 1)))
        return FASTLR_BAD_SHAPE;
    if (!(0 <= ridge && ridge < INFINITY))
        return FASTLR_BAD_RIDGE;
    return flr_min(X->rows, X->columns) > FLR_LARGEST_SYSTEM ? FASTLR_TOO_LARGE : FASTLR_OK;
}

static flr_block block_of(const fastlr_matrix *matrix, ptrdiff_t first_variable) {
    static const flr_type TYPES[] = {FLR_FLOAT64, FLR_FLOAT32, FLR_INT64};
    return (flr_block){
        FLR_DENSE,
        0,
        matrix->rows,
        first_variable,
        matrix->columns,
        .values = {matrix->data, matrix->row_stride, matrix->column_stride, TYPES[matrix->type]}};
}

static fastlr_status explain(flr_status status, const flr_context *context,
                             const flr_design *design, fastlr_place *place) {
    if (status == FLR_NO_ROWS || status == FLR_SWAMPED || status == FLR_NO_MEMORY)
        return status == FLR_NO_ROWS   ? FASTLR_NO_ROWS
               : status == FLR_SWAMPED ? FASTLR_SWAMPED
                                       : FASTLR_NO_MEMORY;
    const flr_block *block = flr_block_at(design, context->fault.variable, 0);
    if (place)
        *place = (fastlr_place){block - design->blocks, context->fault.row,
                                context->fault.variable - block->first_variable};
    return status == FLR_MISSING    ? FASTLR_MISSING
           : status == FLR_INFINITE ? FASTLR_INFINITE
                                    : FASTLR_NEGATIVE_WEIGHT;
}

static fastlr_status solve(const fastlr_matrix *X, const fastlr_matrix *y,
                           const fastlr_matrix *weights, double ridge, double *coef,
                           fastlr_place *place) {
    fastlr_status result = check(X, y, weights, ridge, coef);
    if (result)
        return result;
    ptrdiff_t terms = X->columns, targets = y->columns;
    flr_block blocks[] = {block_of(X, 0), block_of(y, terms),
                          block_of(weights ? weights : y, terms + targets)};
    flr_design design = {{terms, targets, terms, 1, NULL, false},
                         blocks,
                         weights ? 3 : 2,
                         .rows = X->rows,
                         .variables = terms + targets,
                         .weighted = weights};
    flr_context context;
    flr_open(&context, NULL);
    flr_request request = {&ridge,
                           1,
                           FLR_TOLERANCE,
                           .lean = true,
                           .coefficients_only = true,
                           .room = targets > 1 ? FLR_TAKE(&context, double, flr_room(&design.model))
                                               : NULL};
    flr_solution solution;
    flr_status status =
        context.status ? FLR_NO_MEMORY : flr_fit(&context, &design, &request, &solution);
    if (status)
        result = explain(status, &context, &design, place);
    else
        flr_transpose_into(context.kernels, &(flr_matrix){coef, terms, targets, targets},
                           solution.theta + 1, terms + 1);
    flr_close(&context);
    return result;
}

const void *flr_public_api(void) {
    static const fastlr_api API = {FASTLR_API_VERSION, solve};
    return &API;
}

uintptr_t flr_public_solve(void) {
    return (uintptr_t)solve;
}
