/* A projector from the factor of the columns, with W its inverse.
 *
 * Where the condition allows, A is Z itself and u = W Z'y. Otherwise A = Z W' is computed in
 * double-double, so that it spans the columns of Z to the last bit, and a second Cholesky factor
 * makes it orthonormal. That is the CholeskyQR2 of Fukaya and others (2014) with an exact first
 * product. It spares every target the square of the condition number. */
#include <stdlib.h>

#include "projector.h"

typedef struct {
    const flr_factorization *factorization;
    flr_slabs slabs;
    flr_banded whitening; /* W over the terms and the one, then any row that picks the one */
    flr_matrix explained; /* if mapped: A' Z times each relation */
} source;

static ptrdiff_t one_of(const flr_factorization *factorization) {
    return factorization->moments->gram.size - 1;
}

/* A row of W over the columns of the gram. */
static void widen(const source *from, ptrdiff_t i, flr_vector vector) {
    const flr_model *model = &from->factorization->moments->model;
    dd_clear(vector, flr_width(model));
    memcpy(vector.hi, flr_row(&from->whitening.matrix, i), (size_t)model->terms * sizeof(double));
    vector.hi[flr_width(model) - 1] = flr_row(&from->whitening.matrix, i)[model->terms];
}

static flr_status invert(flr_projector *self, source *from, const flr_triangle *triangle) {
    flr_context *context = self->context;
    const flr_factorization *factorization = from->factorization;
    ptrdiff_t size = self->size = triangle->rank, terms = self->design->model.terms;
    flr_matrix whitening = flr_zero_matrix(context, size + !self->spares_last, terms + 1);
    flr_mark mark = flr_set_mark(context);
    flr_matrix inverse = flr_zero_matrix(context, size, size);
    FLR_TRY(context->status);
    FLR_TRY(flr_invert_triangle(context, triangle, &inverse));
    for (ptrdiff_t i = 0; i < size; i++)
        for (ptrdiff_t k = 0; k <= i; k++)
            flr_row(&whitening, i)[flr_min(triangle->order[k], terms)] = flr_row(&inverse, i)[k];
    if (!self->spares_last)
        flr_row(&whitening, size)[terms] = 1 / factorization->system.norms[one_of(factorization)];
    flr_release(context, mark);
    return flr_find_bands(context, whitening, &from->whitening);
}

/* The raw powers have their own norms, which their expansion in the basis gives. */
static flr_status find_widths(flr_projector *self, const flr_moments *moments) {
    flr_context *context = self->context;
    const flr_model *model = &moments->model;
    ptrdiff_t width = flr_width(model);
    flr_vector vector = flr_take_vector(context, width, true),
               image = flr_take_vector(context, width, true);
    flr_expansion from_raw = flr_is_polynomial(model)
                                 ? flr_expand_from_raw(context, model, &moments->basis)
                                 : (flr_expansion){0};
    self->widths = FLR_TAKE(context, double, model->terms);
    FLR_TRY(context->status);
    for (ptrdiff_t c = 0; c < model->terms; c++) {
        dd square = dd_cell(&moments->gram, c, c), sum = dd_cell(&moments->gram, width - 1, c);
        if (flr_is_polynomial(model)) {
            dd_clear(vector, width);
            vector.hi[c] = 1;
            flr_expand_coefficients(&from_raw, vector);
            flr_gram_multiply(context->kernels, &moments->gram, vector, image);
            square = context->kernels->dot(vector, image, width);
            sum = dd_get(image, width - 1);
        }
        if (model->intercept)
            square = dd_sub(
                square, dd_div(dd_mul(sum, sum), dd_cell(&moments->gram, width - 1, width - 1)));
        self->widths[c] =
            flr_ldexp(dd_sqrt(square).hi, -flr_column_exponent(model, &moments->basis, c));
    }
    return FLR_OK;
}

/* Independent features: the coefficients are W'u, in other units. */
static flr_status map_directly(flr_projector *self, const source *from) {
    const flr_basis *basis = &from->factorization->moments->basis;
    ptrdiff_t terms = self->design->model.terms;
    flr_matrix *map = &self->map, whitening = from->whitening.matrix;
    *map = flr_zero_matrix(self->context, terms + 2, self->size + 1);
    FLR_TRY(self->context->status);
    flr_transpose_into(self->context->kernels,
                       &(flr_matrix){flr_row(map, 1), terms + 1, self->size, map->step},
                       whitening.cells, whitening.step);
    memcpy(map->cells, flr_row(map, terms + 1), (size_t)self->size * sizeof(double));
    for (ptrdiff_t c = 0; c < terms; c++) {
        double *row = flr_row(map, 1 + c);
        if (basis->centre[c] != 0)
            flr_axpy(self->context->kernels, -basis->centre[c], row, map->cells, self->size);
        for (ptrdiff_t i = 0; i < self->size; i++)
            row[i] *= basis->scale[c];
    }
    return FLR_OK;
}

/* Otherwise each whitened column is solved as if it were a target, by all the means of the factor.
 * Its sums follow from the gram. */
static flr_status moments_of_whitened(const flr_projector *self, const source *from,
                                      flr_moments *moments) {
    flr_context *context = self->context;
    const flr_moments *given = from->factorization->moments;
    ptrdiff_t terms = given->model.terms, width = given->gram.size, one = terms + self->size;
    *moments = *given;
    moments->model.targets = self->size;
    moments->gram = flr_zero_gram(context, one + 1, FLR_DOUBLE_DOUBLE);
    moments->gram.noise = given->gram.noise;
    flr_vector vector = flr_take_vector(context, width, true),
               image = flr_take_vector(context, width, true);
    FLR_TRY(flr_plain_basis(context, &moments->model, &moments->basis));
    flr_copy_features(&moments->basis, &given->basis, &given->model);
    for (ptrdiff_t c = 0; c < terms; c++) {
        dd_copy(dd_tail(moments->gram.cells, c * moments->gram.step),
                dd_tail(given->gram.cells, c * given->gram.step), c + 1);
        dd_set_cell(&moments->gram, one, c, dd_cell(&given->gram, width - 1, c));
    }
    dd_set_cell(&moments->gram, one, one, dd_cell(&given->gram, width - 1, width - 1));
    for (ptrdiff_t i = 0; i < self->size && !flr_stopped(context, 0); i++) {
        widen(from, i, vector);
        flr_gram_multiply(context->kernels, &given->gram, vector, image);
        dd_copy(dd_tail(moments->gram.cells, (terms + i) * moments->gram.step), image, terms);
        dd_set_cell(&moments->gram, one, terms + i, dd_get(image, width - 1));
        dd_set_cell(&moments->gram, terms + i, terms + i,
                    context->kernels->dot(vector, image, width));
    }
    return context->status;
}

static flr_status map_by_solving(flr_projector *self, source *from) {
    flr_context *context = self->context;
    const flr_model *model = &self->design->model;
    ptrdiff_t size = self->size, length = model->terms + 1, kept = flr_relation_rows(model);
    self->shortfalls = self->ridge > 0 && !self->request->coefficients_only ? size : 0;
    flr_matrix *map = &self->map;
    *map = flr_zero_matrix(context, length + kept + self->shortfalls, size + 1);
    from->explained = flr_zero_matrix(context, self->shortfalls, size + 1);
    flr_mark mark = flr_set_mark(context);
    flr_vector relation = flr_take_vector(context, length, true);
    flr_moments moments;
    flr_solution solved;
    FLR_TRY(moments_of_whitened(self, from, &moments));
    FLR_TRY(flr_solve_moments(context, &moments,
                              &(flr_request){&self->ridge, 1, DBL_EPSILON,
                                             .coefficients_only = true, .keep_doubtful = true},
                              &solved));
    flr_transpose_into(context->kernels, &(flr_matrix){map->cells, length, size, map->step},
                       solved.theta, length);
    flr_transpose_into(context->kernels, &(flr_matrix){flr_row(map, length), kept, size, map->step},
                       solved.relations + length - kept, length);
    for (ptrdiff_t j = 0; j < self->shortfalls; j++) {
        dd_copy(relation, (flr_vector){solved.relations + j * length, NULL}, length);
        for (ptrdiff_t i = 0, row = model->terms; i < size; i++, row++) {
            dd sum = context->kernels->dot(dd_tail(moments.gram.cells, row * moments.gram.step),
                                           relation, model->terms);
            flr_row(&from->explained, i)[j] =
                dd_mul_add(dd_cell(&moments.gram, moments.gram.size - 1, row),
                           dd_get(relation, model->terms), sum)
                    .hi;
        }
    }
    flr_release(context, mark);
    return FLR_OK;
}

/* The gram of the whitened columns gains the penalty's, unless the map has dealt with the ridge. */
static flr_status finish(flr_projector *self, const flr_gram *summed) {
    flr_context *context = self->context;
    const source *from = self->source;
    ptrdiff_t size = self->size, top = self->map.rows - self->shortfalls;
    flr_gram gram = *summed;
    gram.noise = FLR_FLOAT64_NOISE;
    flr_matrix coefficients = {flr_row(&self->map, 1), self->design->model.terms, size,
                               self->map.step};
    double root_scale = self->solution->basis.root_scale;
    if (self->rules.penalized && self->ridge > 0)
        FLR_TRY(
            flr_add_gram_of(context, &coefficients, self->ridge * root_scale * root_scale, &gram));
    for (ptrdiff_t i = 0; i < self->shortfalls; i++)
        for (ptrdiff_t j = 0; j < size; j++)
            flr_row(&self->map, top + i)[j] =
                dd_cell(&gram, i, j).hi - flr_row(&from->explained, i)[j];
    FLR_TRY(flr_orthonormalize(self, &gram, false));
    if (!self->shortfalls)
        return FLR_OK;
    /* So far they are products with the whitened columns, which must become coordinates too. */
    flr_matrix products = {flr_row(&self->map, top), size, size + 1, self->map.step}, coordinates;
    FLR_TRY(flr_product_of(context,
                           &(flr_matrix){self->whiten.cells, size, size, self->whiten.step},
                           &products, &coordinates));
    memcpy(products.cells, coordinates.cells, (size_t)(size * products.step) * sizeof(double));
    return FLR_OK;
}

/* Whether the units and the ridge leave the matrices within float64. */
static bool is_tame(const flr_factorization *factorization, double ridge) {
    const flr_moments *moments = factorization->moments;
    bool tame = factorization->triangle.rank && abs(flr_exponent(moments->basis.root_scale)) < 50 &&
                ridge < 0x1p100;
    for (ptrdiff_t c = 0; c < moments->model.terms; c++)
        tame &= abs(flr_column_exponent(&moments->model, &moments->basis, c)) < 100;
    return tame;
}

/* The most that a dependency may leave of its column. */
static double inexactness(const flr_factorization *factorization) {
    double most = 0;
    for (ptrdiff_t d = 0; d < factorization->triangle.size - factorization->triangle.rank; d++) {
        const flr_relation *dependency = &factorization->dependencies[d];
        double left = sqrt(fabs(dependency->square.hi)) + dependency->noise;
        most = left ? fmax(most, left / factorization->system.norms[dependency->column]) : most;
    }
    return most;
}

/* Take A = Z if the bound on that allows. Otherwise whiten, in the precision that suffices. */
static flr_status choose_columns(flr_projector *self, source *from,
                                 const flr_conditioning *conditioning, bool mapped, bool shrinks) {
    flr_context *context = self->context;
    const flr_moments *moments = from->factorization->moments;
    double pile_up, tolerance = self->request->tolerance, map_gain = flr_map_gain(self);
    FLR_TRY(flr_find_pile_up(context, self->design, &moments->basis, &pile_up));
    double gain = sqrt(conditioning->inflation / conditioning->smallest);
    double noise = (moments->gram.precision == FLR_DOUBLE ? moments->gram.noise * pile_up : 0) +
                   FLR_FLOAT64_NOISE;
    bool whitens = mapped || FLR_TYPICAL_COEFFICIENTS * noise * gain * map_gain > tolerance;
    /* Whitening in float64 rounds Z, as a QR would. That errs with the coefficients, and with the
     * residual as far as the rows do not average it out. */
    double moved = FLR_SPREAD_ROUNDING * sqrt(conditioning->inflation);
    double of_residual = moved * gain / sqrt(fmin((double)self->size, FLR_CARRYING_ROWS));
    bool fair = !mapped && !shrinks && !self->sides &&
                FLR_FAIR_MARGIN * of_residual * map_gain <= tolerance;
    FLR_TRY(flr_open_slabs(context, self->design, &moments->basis,
                           whitens ? &from->whitening : NULL,
                           whitens && !fair ? FLR_DOUBLE_DOUBLE : FLR_DOUBLE, self->slabs));
    self->slabs->pile_up = pile_up;
    self->rules.target_noise = 3 * FLR_FLOAT64_NOISE * pile_up;
    if (!whitens) {
        self->whiten = from->whitening.matrix;
        self->slabs->columns -= self->spares_last && !moments->model.intercept;
        self->rules.errors =
            (flr_error_model){gain, noise * gain * sqrt(conditioning->inflation), 0, 0};
        self->rules.square_noise = noise * conditioning->inflation;
        return FLR_OK;
    }
    double of_gram = pile_up > 1 ? FLR_FLOAT64_NOISE * pile_up : DBL_EPSILON / 2;
    double of_map =
        mapped || self->sides ? moments->gram.noise * gain * gain : 0; /* it saw only the gram */
    self->rules.errors =
        (flr_error_model){1, fair ? 2 * moved : 0, of_gram + of_map, fair ? of_residual : 0};
    self->rules.shortfall_gain = 2;
    self->finish = finish;
    return FLR_OK;
}

flr_status flr_start_column_projector(const flr_factorization *factorization, flr_projector *self,
                                      bool shrinks, bool *possible) {
    flr_context *context = self->context;
    const flr_moments *moments = factorization->moments;
    bool polynomial = flr_is_polynomial(&moments->model),
         dependent = factorization->triangle.rank < factorization->triangle.size;
    double left = inexactness(factorization);
    *possible = is_tame(factorization, self->ridge) &&
                left <= (shrinks ? FLR_FLOAT64_DEPENDENCY : FLR_TOLERANCE);
    if (!*possible)
        return FLR_OK;
    /* Many ridges need the eigenvalues near their least, which then stands in for the least norm.
     */
    flr_penalized penalized;
    bool penalizes = self->ridge > 0 && !polynomial && (shrinks || !dependent);
    flr_status status =
        penalizes ? flr_penalize(&factorization->solver, &moments->model, self->ridge, &penalized)
                  : FLR_OK;
    if (penalizes && dependent && status != FLR_NO_MEMORY && status != FLR_INTERRUPTED)
        penalizes =
            !status && penalized.conditioning.smallest * FLR_MOST_CONTRACTION > FLR_FLOAT64_NOISE;
    else
        FLR_TRY(status);
    const flr_solver *solver = penalizes ? &penalized.solver : &factorization->solver;
    bool mapped = polynomial || (dependent && !penalizes);
    if (!(*possible = !mapped || left <= FLR_TOLERANCE))
        return FLR_OK;
    if (mapped &&
        shrinks) /* the map is then that of the least norm, where every ridge's fit lies */
        self->ridge = 0;
    if (mapped && moments->gram.precision == FLR_DOUBLE)
        return FLR_NEEDS_PRECISION;
    source *from = self->source = FLR_ZEROS(context, source, 1);
    FLR_TRY(context->status);
    from->factorization = factorization;
    self->rules.penalized = shrinks || penalizes;
    self->rules.interpolates = !shrinks && flr_is_saturated(factorization, self->ridge);
    self->slabs = &from->slabs;
    self->spares_last = !shrinks && (moments->model.intercept || !factorization->constant);
    FLR_TRY(invert(self, from, solver->triangle));
    FLR_TRY(find_widths(self, moments));
    FLR_TRY(mapped ? map_by_solving(self, from) : map_directly(self, from));
    return choose_columns(self, from, solver->conditioning, mapped, shrinks);
}
