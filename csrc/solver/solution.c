/* Solutions: filling them in, and keeping them. */
#include <stdlib.h>

#include "solver.h"

flr_status flr_start_solution(flr_context *context, const flr_model *model, const flr_basis *basis,
                              flr_solution *solution) {
    ptrdiff_t length = model->targets * (model->terms + 1);
    double *arrays = FLR_ZEROS(context, double, 2 * length + 2 * model->targets + model->terms);
    FLR_TRY(context->status);
    *solution = (flr_solution){.model = *model,
                               .basis = *basis,
                               .relations = arrays,
                               .theta = arrays + length,
                               .residual_norm = arrays + 2 * length,
                               .total_norm = arrays + 2 * length + model->targets,
                               .weakest = arrays + 2 * length + 2 * model->targets,
                               .condition = INFINITY};
    return FLR_OK;
}

flr_status flr_record_targets(flr_context *context, flr_relation *targets, flr_solution *solution) {
    const flr_model *model = &solution->model;
    const flr_basis *basis = &solution->basis;
    flr_expansion to_raw = flr_expand_to_raw(context, model, basis);
    FLR_TRY(context->status);
    for (ptrdiff_t t = 0; t < model->targets; t++) {
        double *relation = solution->relations + t * (model->terms + 1);
        memcpy(relation, targets[t].vector.hi, (size_t)model->terms * sizeof(double));
        relation[model->terms] = targets[t].vector.hi[flr_width(model) - 1];
        int exponent = flr_column_exponent(model, basis, model->terms + t);
        bool is_raw = targets[t].raw.hi;
        flr_to_units(model, basis, is_raw ? &(flr_expansion){0} : &to_raw,
                     is_raw ? targets[t].raw : targets[t].vector, exponent,
                     solution->theta + t * (model->terms + 1));
        solution->residual_norm[t] = dd_sqrt(targets[t].square).hi;
        solution->total_norm[t] = targets[t].spread;
    }
    return FLR_OK;
}

/* Copy an array to *cursor, and move the cursor on. */
static void *move(char **cursor, const void *array, ptrdiff_t count) {
    void *copy = *cursor;
    if (count)
        memcpy(copy, array, (size_t)count * 8);
    *cursor += count * 8;
    return copy;
}

static double *move_triangle(char **cursor, const double *lower, const flr_factor *factor) {
    double *copy = (double *)*cursor;
    for (ptrdiff_t i = 0; i < factor->rank; i++)
        memcpy(copy + i * factor->rank, lower + i * factor->step, (size_t)(i + 1) * sizeof(double));
    *cursor += factor->rank * factor->rank * 8;
    return copy;
}

void *flr_keep(flr_solution *solution) {
    _Static_assert(sizeof(ptrdiff_t) == 8, "fastlr needs a 64-bit platform");
    const flr_model *model = &solution->model;
    flr_factor *factor = &solution->factor;
    ptrdiff_t variables = model->features + model->targets, row = model->terms + 1;
    ptrdiff_t nulls = factor->size - factor->rank;
    ptrdiff_t count = 3 * variables + (2 * model->targets + nulls + 1) * row + 2 * model->targets +
                      factor->size + (factor->lower.lo ? 2 : 1) * factor->rank * factor->rank;
    char *memory = calloc((size_t)count, 8), *cursor = memory;
    if (!memory)
        return NULL;
    solution->basis.scale = move(&cursor, solution->basis.scale, variables);
    solution->basis.centre = move(&cursor, solution->basis.centre, variables);
    solution->basis.epsilon = move(&cursor, solution->basis.epsilon, variables);
    solution->relations = move(&cursor, solution->relations, model->targets * row);
    solution->theta = move(&cursor, solution->theta, model->targets * row);
    solution->residual_norm = move(&cursor, solution->residual_norm, model->targets);
    solution->total_norm = move(&cursor, solution->total_norm, model->targets);
    solution->dependencies = move(&cursor, solution->dependencies, nulls * row);
    solution->weakest = move(&cursor, solution->weakest, model->terms);
    factor->order = move(&cursor, factor->order, factor->size);
    factor->lower.hi = move_triangle(&cursor, factor->lower.hi, factor);
    if (factor->lower.lo)
        factor->lower.lo = move_triangle(&cursor, factor->lower.lo, factor);
    factor->step = factor->rank;
    return memory;
}
