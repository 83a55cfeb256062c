/* A projector from the factor of the rows, with W its inverse and P what centres: u = W P y, and
 * the coefficients are Z' (W P)' u. Where the condition asks, the rows of W P Z are made
 * orthonormal, as the columns are in column_projector.c. */
#include "projector.h"
#include "rows.h"

/* W P over all the rows, then the unit roots. `along` gets W times those. */
static flr_status find_whitening(const flr_rows *rows, flr_projector *self, flr_vector centred,
                                 double *along) {
    flr_context *context = rows->context;
    const flr_triangle *triangle = &rows->factored.triangle;
    ptrdiff_t size = self->size, length = rows->terms.rows;
    flr_mark mark = flr_set_mark(context);
    flr_matrix inverse = flr_zero_matrix(context, size, size);
    FLR_TRY(context->status);
    FLR_TRY(flr_invert_triangle(context, triangle, &inverse));
    for (ptrdiff_t i = 0; i < size; i++) {
        flr_vector row = dd_tail(centred, i * length);
        for (ptrdiff_t k = 0; k <= i; k++)
            row.hi[triangle->order[k]] = flr_row(&inverse, i)[k];
        along[i] = rows->terms.model.intercept ? flr_remove_mean(rows, row).hi : 0;
        memcpy(flr_row(&self->whiten, i), row.hi, (size_t)length * sizeof(double));
    }
    memcpy(flr_row(&self->whiten, size), rows->unit_roots.hi, (size_t)length * sizeof(double));
    flr_release(context, mark);
    return FLR_OK;
}

typedef struct {
    const flr_rows *rows;
    const flr_projector *projector;
    flr_vector transposed; /* (W P)', with the step of the map */
    flr_readers readers;
    double *lows; /* of a band of the map, for each reader */
} map_job;

/* A band of the terms. */
static void map_terms(void *argument, ptrdiff_t band, int worker) {
    const map_job *job = argument;
    const flr_matrix *map = &job->projector->map;
    flr_reader *reader = &job->readers.each[worker];
    const flr_kernels *kernels = reader->kernels;
    ptrdiff_t first = band * FLR_BAND, length = job->rows->terms.rows;
    ptrdiff_t count = flr_min(FLR_BAND, job->rows->terms.model.terms - first);
    flr_vector out = {flr_row(map, 1 + first),
                      job->lows ? job->lows + worker * FLR_BAND * map->step : NULL};
    if (out.lo)
        flr_fill(out.lo, count * map->step, 0);
    bool triangular = job->rows->rows == length && !job->rows->terms.model.intercept;
    for (ptrdiff_t row = 0; row < length; row += kernels->depth) {
        ptrdiff_t left = triangular ? row : 0;
        flr_turn_to(reader, row, flr_min(kernels->depth, length - row));
        flr_pack_rows(reader, row, first, count);
        kernels->multiply_matrices(&(flr_product){
            flr_transposed(flr_view_packed(kernels, &reader->packed)),
            flr_view_vectors(kernels, dd_tail(job->transposed, row * map->step + left), map->step),
            flr_view_vectors(kernels, dd_tail(out, left), map->step), count, reader->packed.rows,
            job->projector->size - left, .update = FLR_ADD});
    }
}

/* The rows of the map for the intercept, and for the constant beside the centred terms. */
static flr_status map_constants(const flr_rows *rows, const flr_projector *self) {
    flr_context *context = rows->context;
    const flr_matrix *map = &self->map;
    ptrdiff_t size = self->size, terms = rows->terms.model.terms;
    double *sums = FLR_TAKE(context, double, terms + 1), *constant = flr_row(map, terms + 1);
    FLR_TRY(context->status);
    FLR_TRY(flr_sweep_rows(
        context, &rows->terms, &rows->basis,
        &(flr_sweep){1, FLR_DOUBLE, .products.hi = rows->unit_roots.hi, .gradients.hi = sums}));
    constant[size] = 1 / rows->root_norm.hi;
    for (ptrdiff_t c = 0; c < terms; c++)
        flr_axpy(context->kernels, -sums[c] * constant[size], flr_row(map, 1 + c), constant, size);
    memcpy(map->cells, constant, (size_t)(size + 1) * sizeof(double));
    for (ptrdiff_t c = 0; c < terms; c++)
        flr_axpy(context->kernels, -rows->basis.centre[c], flr_row(map, 1 + c), map->cells, size);
    return FLR_OK;
}

static flr_status find_map(const flr_rows *rows, flr_projector *self, flr_vector centred,
                           flr_precision precision) {
    flr_context *context = rows->context;
    const flr_kernels *kernels = context->kernels;
    const flr_matrix *map = &self->map;
    ptrdiff_t size = self->size, length = rows->terms.rows, terms = rows->terms.model.terms,
              bands = flr_ceil_div(terms, FLR_BAND);
    bool precise = precision == FLR_DOUBLE_DOUBLE;
    flr_mark mark = flr_set_mark(context);
    map_job job = {rows, self,
                   .transposed = flr_zero_vector(context, length * map->step,
                                                 precise && rows->terms.model.intercept)};
    int workers =
        flr_workers(context, bands, (double)(size * length) * (double)terms / (precise ? 3 : 8));
    job.readers = flr_open_readers(context, &rows->terms, &rows->basis, workers, kernels->depth,
                                   FLR_BAND, precision);
    job.lows = precise ? FLR_TAKE(context, double, job.readers.count * FLR_BAND * map->step) : NULL;
    FLR_TRY(context->status);
    kernels->transpose(flr_view_vectors(kernels, centred, length),
                       flr_view_vectors(kernels, job.transposed, map->step), size, length, NULL);
    FLR_TRY(flr_parallel_for(context, bands, job.readers.count, map_terms, &job));
    if (self->shortfalls)
        memcpy(flr_row(map, terms + 2), job.transposed.hi,
               (size_t)(length * map->step) * sizeof(double));
    flr_release(context, mark);

    return rows->terms.model.intercept ? map_constants(rows, self) : FLR_OK;
}

static flr_status orthonormalize(const flr_rows *rows, flr_projector *self, const double *along,
                                 bool shrinks) {
    flr_context *context = rows->context;
    ptrdiff_t size = self->size, terms = rows->terms.model.terms;
    flr_gram gram = flr_zero_gram(context, size, FLR_DOUBLE);
    gram.noise = FLR_FLOAT64_NOISE;
    FLR_TRY(context->status);
    FLR_TRY(flr_add_gram_of(
        context, &(flr_matrix){flr_row(&self->map, 1), terms, size, self->map.step}, 1, &gram));
    if (self->ridge > 0)
        FLR_TRY(flr_add_gram_of(
            context,
            &(flr_matrix){flr_row(&self->map, terms + 2), self->shortfalls, size, self->map.step},
            self->ridge, &gram));
    for (ptrdiff_t i = 0; i < size; i++)
        flr_axpy(context->kernels, (rows->lift + self->ridge) * along[i], along,
                 gram.cells.hi + i * gram.step, i + 1);
    return flr_orthonormalize(self, &gram, !shrinks);
}

flr_status flr_project_by_rows(const flr_rows *rows, flr_share *share) {
    flr_context *context = rows->context;
    const flr_model *model = &rows->terms.model;
    ptrdiff_t size = rows->rows, length = rows->terms.rows, count = share->choice.count;
    double tolerance = rows->request->tolerance,
           noise = rows->factored.gram.noise + FLR_FLOAT64_NOISE;
    flr_extremes extremes = flr_extremes_of(rows);
    double condition = extremes.strongest / extremes.weakest;
    double reach = rows->widest / extremes.strongest * FLR_TYPICAL_COEFFICIENTS;
    bool mild = noise * condition * condition * reach <= tolerance;
    bool fair = FLR_SPREAD_ROUNDING * condition * reach <= tolerance;
    /* The harder the rows, the more refinement a projector spares each target. */
    double share_needed = FLR_PROJECTED_SHARE * (mild ? 1 : fair ? 0.6 : 0.3);
    bool pays = share->ridges
                    ? flr_has_gram_spectrum()
                    : count >= FLR_LEAST_PROJECTED && count >= share_needed * (double)size;
    if (!pays || flr_is_polynomial(model) ||
        size * model->terms > flr_max(FLR_MAP_BYTES / 8, count * model->terms))
        return FLR_OK;

    flr_projector self = {context,
                          &rows->design,
                          rows->request,
                          share->solution,
                          share->ridge,
                          .size = size,
                          .shortfalls = share->ridge > 0 || share->ridges ? length : 0,
                          .widths = rows->widths,
                          .rules = {.shortfall_gain = 1 / extremes.weakest, .interpolates = true}};
    self.whiten = flr_zero_matrix(context, size + 1, length);
    self.map = flr_zero_matrix(context, model->terms + 2 + self.shortfalls, size + 1);
    flr_vector centred =
        flr_zero_vector(context, size * length, !mild && !fair && model->intercept);
    double *along = FLR_TAKE(context, double, size);
    FLR_TRY(context->status);
    FLR_TRY(find_whitening(rows, &self, centred, along));
    FLR_TRY(find_map(rows, &self, centred, mild || fair ? FLR_DOUBLE : FLR_DOUBLE_DOUBLE));
    if (!mild)
        FLR_TRY(orthonormalize(rows, &self, along, share->ridges));
    self.rules.errors = (flr_error_model){0.5 / extremes.weakest, 0,
                                          mild   ? noise * condition * condition
                                          : fair ? FLR_SPREAD_ROUNDING * condition
                                                 : noise,
                                          0};
    return flr_project(&self, share->ridges, &share->choice);
}
