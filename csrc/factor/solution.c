/* Solutions: filling them in, and keeping them. */
#include "factor.h"

static flr_solution lay_out(const flr_model *model, const flr_basis *basis, double *theta,
                            double *weakest) {
    double *norms = theta + model->targets * (model->terms + 1);
    flr_solution solution = {.model = *model,
                             .basis = *basis,
                             .theta = theta,
                             .residual_norm = norms,
                             .total_norm = norms + model->targets,
                             .centred = model->intercept,
                             .factor = {*model, *basis, .condition = INFINITY, .weakest = weakest}};
    solution.factor.model.targets = 0;
    return solution;
}

flr_status flr_start_solution(flr_context *context, const flr_model *model, const flr_basis *basis,
                              flr_solution *solution) {
    ptrdiff_t length = model->targets * (model->terms + 1);
    double *arrays = FLR_ZEROS(context, double, model->terms + 2 * length + 2 * model->targets);
    FLR_TRY(context->status);
    *solution = lay_out(model, basis, arrays + model->terms + length, arrays);
    solution->relations = arrays + model->terms;
    return FLR_OK;
}

/* The tasks that solve the targets are the first to write their cells. */
static flr_status borrow(flr_context *context, const flr_model *model, double *room,
                         flr_solution *solution) {
    ptrdiff_t variables = model->features + model->targets;
    double *constants = room + model->targets * (model->terms + 3),
           *scale = constants + model->targets;
    *solution = lay_out(model, &(flr_basis){scale, scale + variables, scale + 2 * variables, 1},
                        room, FLR_ZEROS(context, double, model->terms));
    solution->constants = constants;
    return context->status;
}

flr_status flr_start_solutions(flr_context *context, const flr_model *model,
                               const flr_basis *features, const flr_request *request,
                               flr_solution *solutions) {
    /* A relation follows from theta unless the units have taken that out of range. */
    bool borrows = request->room && request->count == 1 && !flr_is_polynomial(model) &&
                   flr_are_moderate(features->scale, model->features, 128);
    for (flr_solution *own = solutions; own < solutions + request->count; own++) {
        flr_basis basis;
        if (!borrows)
            FLR_TRY(flr_plain_basis(context, model, &basis));
        FLR_TRY(borrows ? borrow(context, model, request->room, own)
                        : flr_start_solution(context, model, &basis, own));
        flr_copy_features(&own->basis, features, model);
        own->factor.basis = own->basis;
        own->finite = true;
    }
    return FLR_OK;
}

void flr_derive_relation(flr_solution *solution, ptrdiff_t target, double constant) {
    ptrdiff_t terms = solution->model.terms;
    const double *scale = solution->basis.scale, *theta = solution->theta + target * (terms + 1);
    double *relation = solution->relations + target * (terms + 1);
    for (ptrdiff_t c = 0; c < terms; c++)
        relation[c] = theta[1 + c] * scale[terms + target] / scale[c];
    relation[terms] = constant;
}

void flr_restore_relations(flr_solution *solution, double *relations) {
    solution->relations = relations;
    for (ptrdiff_t t = 0; t < solution->model.targets; t++)
        flr_derive_relation(solution, t, solution->constants[t]);
}

void flr_place_targets(const flr_solution *part, flr_choice choice, flr_solution *whole) {
    ptrdiff_t features = part->model.features, length = part->model.terms + 1;
    size_t bytes = (size_t)length * sizeof(double);
    for (ptrdiff_t i = 0; i < choice.count; i++) {
        ptrdiff_t t = flr_chosen(choice, i);
        memcpy(whole->theta + t * length, part->theta + i * length, bytes);
        if (!flr_are_finite(part->theta + i * length, length))
            __atomic_store_n(&whole->finite, false, __ATOMIC_RELAXED);
        if (whole->relations)
            memcpy(whole->relations + t * length, part->relations + i * length, bytes);
        else
            whole->constants[t] = part->relations[(i + 1) * length - 1];
        whole->residual_norm[t] = part->residual_norm[i];
        whole->total_norm[t] = part->total_norm[i];
        flr_copy_variable(&whole->basis, features + t, &part->basis, features + i);
    }
}

flr_status flr_record_targets(flr_context *context, flr_relation *targets, flr_solution *solution) {
    const flr_model *model = &solution->model;
    const flr_basis *basis = &solution->basis;
    bool linear = !flr_is_polynomial(model);
    flr_expansion to_raw = linear ? (flr_expansion){0} : flr_expand_to_raw(context, model, basis);
    FLR_TRY(context->status);
    for (ptrdiff_t t = 0, one = flr_width(model) - 1; t < model->targets; t++) {
        flr_vector vector = targets[t].vector;
        flr_narrow_relation(model, vector.hi, solution->relations + t * (model->terms + 1));
        if (linear && model->intercept) {
            dd shift =
                context->kernels->dot((flr_vector){basis->centre, NULL}, vector, model->terms);
            dd_add_to(vector, one, dd_sub(dd_from(basis->centre[model->terms + t]), shift));
        }
        bool is_raw = targets[t].raw.hi;
        flr_to_units(model, basis, is_raw ? &(flr_expansion){0} : &to_raw,
                     is_raw ? targets[t].raw : vector,
                     flr_column_exponent(model, basis, model->terms + t),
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
    ptrdiff_t own = solution->relations ? 3 * variables + model->targets * (2 * row + 2) : 0;
    return 8 * (size_t)(own + row + (sibling ? 0 : cells_in(&solution->factor)));
}

void flr_keep(flr_solution *solution, const flr_solution *sibling, char *cursor) {
    const flr_model *model = &solution->model;
    ptrdiff_t variables = model->features + model->targets, row = model->terms + 1;
    if (solution->relations) {
        solution->basis.scale = move(&cursor, solution->basis.scale, variables);
        solution->basis.centre = move(&cursor, solution->basis.centre, variables);
        solution->basis.epsilon = move(&cursor, solution->basis.epsilon, variables);
        solution->relations = move(&cursor, solution->relations, model->targets * row);
        solution->theta = move(&cursor, solution->theta, model->targets * row);
        solution->residual_norm = move(&cursor, solution->residual_norm, model->targets);
        solution->total_norm = move(&cursor, solution->total_norm, model->targets);
    }
    if (solution->constant)
        solution->constant = move(&cursor, solution->constant, model->terms);
    if (sibling)
        solution->factor = sibling->factor;
    else
        move_factor(&cursor, &solution->factor);
    solution->factor.basis = solution->basis;
}
