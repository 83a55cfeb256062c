/* Solutions: filling them in, and keeping them. */
#include "factor.h"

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
                               .centred = model->intercept,
                               .factor = {*model, *basis, .condition = INFINITY,
                                          .weakest = arrays + 2 * length + 2 * model->targets}};
    solution->factor.model.targets = 0;
    return FLR_OK;
}

flr_status flr_record_targets(flr_context *context, flr_relation *targets, flr_solution *solution) {
    const flr_model *model = &solution->model;
    const flr_basis *basis = &solution->basis;
    flr_expansion to_raw = flr_expand_to_raw(context, model, basis);
    FLR_TRY(context->status);
    for (ptrdiff_t t = 0; t < model->targets; t++) {
        flr_narrow_relation(model, targets[t].vector.hi,
                            solution->relations + t * (model->terms + 1));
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

static double *move_triangle(char **cursor, const double *lower, const flr_triangle *triangle) {
    double *copy = (double *)*cursor;
    for (ptrdiff_t i = 0; i < triangle->rank; i++) {
        memcpy(copy + i * triangle->rank, lower + i * triangle->step,
               (size_t)(i + 1) * sizeof(double));
        flr_fill(copy + i * (triangle->rank + 1) + 1, triangle->rank - i - 1, 0);
    }
    *cursor += triangle->rank * triangle->rank * 8;
    return copy;
}

static ptrdiff_t cells_in(const flr_factor *factor) {
    const flr_triangle *triangle = &factor->triangle;
    return (triangle->size - triangle->rank + 1) * (factor->model.terms + 1) + triangle->size +
           (triangle->lower.lo ? 2 : 1) * triangle->rank * triangle->rank;
}

static void move_factor(char **cursor, flr_factor *factor) {
    flr_triangle *triangle = &factor->triangle;
    factor->dependencies = move(cursor, factor->dependencies,
                                (triangle->size - triangle->rank) * (factor->model.terms + 1));
    factor->weakest = move(cursor, factor->weakest, factor->model.terms);
    triangle->order = move(cursor, triangle->order, triangle->size);
    triangle->lower.hi = move_triangle(cursor, triangle->lower.hi, triangle);
    if (triangle->lower.lo)
        triangle->lower.lo = move_triangle(cursor, triangle->lower.lo, triangle);
    triangle->step = triangle->rank;
}

size_t flr_kept_size(const flr_solution *solution, const flr_solution *sibling) {
    _Static_assert(sizeof(ptrdiff_t) == 8, "fastlr needs a 64-bit platform");
    const flr_model *model = &solution->model;
    ptrdiff_t variables = model->features + model->targets, row = model->terms + 1;
    return 8 * (size_t)(3 * variables + (2 * model->targets + 1) * row + 2 * model->targets +
                        (sibling ? 0 : cells_in(&solution->factor)));
}

void flr_keep(flr_solution *solution, const flr_solution *sibling, char *cursor) {
    const flr_model *model = &solution->model;
    ptrdiff_t variables = model->features + model->targets, row = model->terms + 1;
    solution->basis.scale = move(&cursor, solution->basis.scale, variables);
    solution->basis.centre = move(&cursor, solution->basis.centre, variables);
    solution->basis.epsilon = move(&cursor, solution->basis.epsilon, variables);
    solution->relations = move(&cursor, solution->relations, model->targets * row);
    solution->theta = move(&cursor, solution->theta, model->targets * row);
    solution->residual_norm = move(&cursor, solution->residual_norm, model->targets);
    solution->total_norm = move(&cursor, solution->total_norm, model->targets);
    if (solution->constant)
        solution->constant = move(&cursor, solution->constant, model->terms);
    if (sibling)
        solution->factor = sibling->factor;
    else
        move_factor(&cursor, &solution->factor);
    solution->factor.basis = solution->basis;
}
