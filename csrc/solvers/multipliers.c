/* Solving targets through the rows. Each step solves for multipliers that clear the residuals, and
 * adds Z' times them to the coefficients, which so stay in the span of the rows. */
#include "rows.h"

/* A turn of targets. Arrays have a row for each. */
typedef struct {
    const flr_rows *rows;
    const flr_share *share;
    double penalty;
    flr_choice turn;
    flr_precision precision; /* of the passes over the data */
    flr_solution part;
    flr_relation *targets; /* their vectors are over the terms and the one */
    flr_vector given;      /* the weighted targets, centred, as far as any fit can reach them */
    flr_vector lost;       /* the rest, if rows are dependent */
    dd *means;             /* what centring took, along the unit roots */
    flr_vector multipliers, residuals, additions;
} turn_job;

static flr_vector row_of(const turn_job *job, flr_vector array, ptrdiff_t t) {
    return dd_tail(array, t * job->rows->terms.rows);
}

static double norm_of(const turn_job *job, flr_vector array, ptrdiff_t t) {
    const double *own = row_of(job, array, t).hi;
    return sqrt(flr_dot(job->rows->context->kernels, own, own, job->rows->terms.rows));
}

static flr_status read_targets(turn_job *job) {
    flr_context *context = job->rows->context;
    const flr_kernels *kernels = context->kernels;
    ptrdiff_t length = job->rows->terms.rows, count = job->turn.count;
    flr_mark mark = flr_set_mark(context);
    flr_design chosen;
    flr_basis basis;
    FLR_TRY(flr_choose_targets(context, &job->rows->design, job->turn, &chosen));
    flr_design alone = flr_targets_alone(&chosen);
    FLR_TRY(flr_plain_basis(context, &alone.model, &basis));
    basis.root_scale = job->rows->basis.root_scale;
    flr_reader *reader =
        flr_open_readers(context, &alone, &basis, 1, FLR_MOST_ROWS, count, FLR_DOUBLE_DOUBLE).each;
    FLR_TRY(context->status);
    dd_clear(job->given, count * length);
    for (ptrdiff_t row = 0; row < length; row += FLR_MOST_ROWS) {
        flr_turn_to(reader, row, flr_min(FLR_MOST_ROWS, length - row));
        flr_pack_rows(reader, row, 0, count);
        kernels->transpose(flr_view_packed(kernels, &reader->packed),
                           flr_view_vectors(kernels, dd_tail(job->given, row), length),
                           reader->packed.rows, count, NULL);
    }
    flr_release(context, mark);
    return flr_first_bad(context, job->given.hi, count * length) < count * length
               ? flr_find_fault(context, &chosen)
               : FLR_OK;
}

static void scale_and_centre(turn_job *job, ptrdiff_t t) {
    const flr_rows *rows = job->rows;
    ptrdiff_t length = rows->terms.rows, v = job->part.model.features + t;
    flr_vector given = row_of(job, job->given, t), spare = row_of(job, job->residuals, t);
    double largest = 0;
    for (ptrdiff_t i = 0; i < length; i++)
        largest = fabs(given.hi[i]) > largest ? fabs(given.hi[i]) : largest;
    double scale = job->part.basis.scale[v] = flr_unit_scale(largest);
    job->part.basis.epsilon[v] = DBL_EPSILON;
    for (ptrdiff_t i = 0; i < length; i++)
        dd_set(given, i, dd_scale(dd_get(given, i), scale));
    flr_vector *centred = rows->terms.model.intercept ? &job->given : &job->residuals;
    dd_copy(spare, given, length);
    bool centres =
        rows->terms.model.intercept || (rows->centred && !rows->request->coefficients_only);
    dd mean = centres ? flr_remove_mean(rows, row_of(job, *centred, t)) : dd_from(0);
    double spread = norm_of(job, *centred, t);
    job->means[t] = rows->terms.model.intercept ? mean : dd_from(0);
    if (spread < 16 * FLR_DOUBLE_DOUBLE_NOISE * fabs(job->means[t].hi)) /* a constant */
        dd_clear(given, length);
    job->targets[t].spread = spread * spread > FLR_GRAM_RESOLUTION * mean.hi * mean.hi ? spread : 0;
}

/* The residuals, less the pull of the ridge, which the next step is to clear. Sets each square, and
 * the coefficient of the one. */
static flr_status find_residuals(turn_job *job) {
    const flr_rows *rows = job->rows;
    const flr_kernels *kernels = rows->context->kernels;
    ptrdiff_t length = rows->terms.rows, count = job->turn.count, one = rows->terms.model.terms;
    for (ptrdiff_t t = 0; t < count; t++)
        job->targets[t].vector.hi[one] = 0;
    flr_vector fitted = {job->additions.hi,
                         job->precision == FLR_DOUBLE ? NULL : job->additions.lo};
    FLR_TRY(flr_sweep_rows(rows->context, &rows->terms, &rows->basis,
                           &(flr_sweep){count, job->precision, job->targets->vector.hi, fitted,
                                        .by_vector = true, .tiled = rows->as_given}));
    dd_copy(job->residuals, job->given, count * length);
    kernels->add_multiple(dd_from(-1), fitted, job->residuals, count * length);
    for (ptrdiff_t t = 0; t < count; t++) {
        flr_vector own = row_of(job, job->residuals, t);
        if (rows->terms.model.intercept)
            job->targets[t].vector.hi[one] = dd_div(flr_remove_mean(rows, own), rows->root_norm).hi;
        if (!job->lost.hi)
            continue;
        kernels->add_multiple(dd_from(1), row_of(job, job->lost, t), own, length);
        job->targets[t].square = kernels->dot(own, own, length);
        kernels->add_multiple(dd_from(-1), row_of(job, job->lost, t), own, length);
    }
    kernels->add_multiple(dd_from(-job->penalty), job->multipliers, job->residuals, count * length);
    return FLR_OK;
}

/* The residuals become the change of the multipliers. */
static flr_status solve_for_change(turn_job *job) {
    const flr_rows *rows = job->rows;
    flr_context *context = rows->context;
    const flr_triangle *factor = &rows->factored.triangle;
    ptrdiff_t length = rows->terms.rows, count = job->turn.count;
    flr_vector solved = {job->additions.hi, factor->lower.lo ? job->additions.lo : NULL};
    for (ptrdiff_t t = 0; t < count; t++)
        for (ptrdiff_t i = 0; i < factor->rank; i++)
            dd_set(solved, t * length + i, dd_get(job->residuals, t * length + factor->order[i]));
    FLR_TRY(flr_solve_vectors(context, factor, solved, length, count, NULL));
    dd_clear(job->residuals, count * length);
    for (ptrdiff_t t = 0; t < count; t++) {
        for (ptrdiff_t i = 0; i < factor->rank; i++)
            dd_set(job->residuals, t * length + factor->order[i], dd_get(solved, t * length + i));
        if (rows->terms.model.intercept)
            flr_remove_mean(rows, row_of(job, job->residuals, t));
    }
    context->kernels->add_multiple(dd_from(1), job->residuals, job->multipliers, count * length);
    return FLR_OK;
}

/* Bounds on relative errors: what further steps can remove, and what float64 passes leave. */
typedef struct {
    double remaining, floor;
} bounds;

static bounds add_change(const turn_job *job, flr_extremes extremes, ptrdiff_t t) {
    const flr_rows *rows = job->rows;
    const flr_kernels *kernels = rows->context->kernels;
    ptrdiff_t terms = rows->terms.model.terms;
    double *coefficients = job->targets[t].vector.hi,
           *addition = job->additions.hi + t * (terms + 1);
    for (ptrdiff_t c = 0; !rows->as_given && c < terms; c++)
        addition[c] = addition[c] * rows->gains[c] * rows->gains[c];
    flr_axpy(kernels, 1, addition, coefficients, terms);
    if (rows->terms.model.intercept)
        coefficients[terms] -=
            dd_div(kernels->dot(rows->pull, row_of(job, job->residuals, t), rows->terms.rows),
                   rows->root_norm)
                .hi;
    double squares, change = kernels->largest_product(addition, rows->widths, terms, &squares);
    double size =
        fmax(kernels->largest_product(coefficients, rows->widths, terms, &squares), DBL_MIN);
    double remaining = 64 * rows->factored.conditioning.contraction * change / size;
    if (!rows->as_given)
        return (bounds){remaining, 0};
    double target = norm_of(job, job->given, t), multipliers = norm_of(job, job->multipliers, t);
    size = fmax(size, target);
    double gain = rows->widest / extremes.weakest / size;
    double unsolved = (rows->factored.gram.noise + FLR_FLOAT64_NOISE) * extremes.strongest *
                      extremes.strongest * norm_of(job, job->residuals, t);
    bounds error = {fmin(remaining, unsolved * gain),
                    FLR_SPREAD_ROUNDING *
                        (rows->widest * rows->widest * multipliers / size + sqrt(squares) * gain)};
    if (job->penalty == 0 || multipliers == 0 || rows->request->coefficients_only)
        return error;
    /* The residual is a multiple of the multipliers, which so have a tolerance of their own. */
    gain = 2 * rows->request->tolerance / FLR_SQUARE_TOLERANCE /
           (extremes.weakest * extremes.weakest * multipliers);
    return (bounds){fmax(error.remaining, unsolved * gain),
                    fmax(error.floor, FLR_SPREAD_ROUNDING * (target + sqrt(squares)) * gain)};
}

/* Gives FLR_NEEDS_PRECISION if float64 passes will not do, and FLR_SWAMPED if nothing does. */
static flr_status iterate(turn_job *job) {
    const flr_rows *rows = job->rows;
    ptrdiff_t length = rows->terms.rows, count = job->turn.count;
    flr_extremes extremes = flr_extremes_of(rows);
    memset(job->targets->vector.hi, 0,
           (size_t)(count * (rows->terms.model.terms + 1)) * sizeof(double));
    dd_clear(job->multipliers, count * length);
    dd_copy(job->residuals, job->given, count * length);
    for (int round = 0; round < 2 * FLR_MOST_REFINEMENTS; round++) {
        FLR_TRY(solve_for_change(job));
        FLR_TRY(flr_sweep_rows(rows->context, &rows->terms, &rows->basis,
                               &(flr_sweep){count, job->precision, .products = job->residuals,
                                            .gradients.hi = job->additions.hi, .by_vector = true,
                                            .tiled = rows->as_given}));
        bool settled = true;
        for (ptrdiff_t t = 0; t < count; t++) {
            bounds error = add_change(job, extremes, t);
            if (job->precision == FLR_DOUBLE && !(error.floor <= rows->request->tolerance))
                return FLR_NEEDS_PRECISION;
            settled &= error.remaining <= rows->request->tolerance;
        }
        if (!settled || !rows->as_given)
            FLR_TRY(find_residuals(job));
        if (settled)
            return FLR_OK;
    }
    return rows->as_given ? FLR_NEEDS_PRECISION : FLR_SWAMPED;
}

/* Left out, a row's residual is its multiplier over its diagonal cell of the inverse system. */
static void hold_out(const turn_job *job, const double *norms) {
    const flr_rows *rows = job->rows;
    const flr_triangle *triangle = &rows->factored.triangle;
    ptrdiff_t ridge = job->share->solution - rows->solutions, length = rows->terms.rows;
    for (ptrdiff_t t = 0; t < job->turn.count; t++) {
        double *out = rows->request->held_out +
                      (flr_chosen(job->turn, t) * rows->request->count + ridge) * length;
        for (ptrdiff_t i = 0; i < triangle->rank; i++) {
            ptrdiff_t at = t * length + triangle->order[i];
            double multiplier =
                job->multipliers.hi[at] + (job->lost.hi ? job->lost.hi[at] / job->penalty : 0);
            out[triangle->order[i]] = multiplier / norms[i] / norms[i];
        }
    }
}

/* The roots of those cells, unless the factor cannot vouch for them. */
static flr_status find_inverse_diagonal(const flr_rows *rows, double **norms) {
    flr_context *context = rows->context;
    const flr_triangle *triangle = &rows->factored.triangle;
    ptrdiff_t size = triangle->rank;
    if (size < rows->rows || rows->factored.conditioning.contraction > FLR_MOST_CONTRACTION)
        return FLR_OK;
    flr_matrix inverse = flr_zero_matrix(context, size, size);
    double *roots = FLR_TAKE(context, double, size);
    *norms = FLR_TAKE(context, double, size);
    FLR_TRY(context->status);
    FLR_TRY(flr_invert_triangle(context, triangle, &inverse));
    for (ptrdiff_t i = 0; i < size; i++)
        roots[i] = rows->unit_roots.hi[triangle->order[i]];
    for (ptrdiff_t i = 0; rows->terms.model.intercept && i < size; i++)
        flr_axpy(context->kernels, -flr_dot(context->kernels, flr_row(&inverse, i), roots, size),
                 roots, flr_row(&inverse, i), size);
    flr_column_norms(&inverse, *norms);
    return FLR_OK;
}

/* The residual is the ridge's pull and what is lost, which are free of the coefficients' errors.
 * Only inexact dependencies move it further than those errors do, and then it is as measured. */
static double residual_norm(const turn_job *job, ptrdiff_t t) {
    const flr_rows *rows = job->rows;
    double pull = job->penalty * flr_norm(row_of(job, job->multipliers, t).hi, rows->terms.rows, 1);
    if (!job->lost.hi)
        return pull;
    double implied = hypot(pull, norm_of(job, job->lost, t));
    if (rows->as_given)
        return implied;
    double squares, measured = dd_sqrt(job->targets[t].square).hi;
    rows->context->kernels->largest_product(job->targets[t].vector.hi, rows->widths,
                                            rows->terms.model.terms, &squares);
    return fabs(measured - implied) <= rows->request->tolerance * sqrt(squares) ? implied
                                                                                : measured;
}

static void record(turn_job *job, ptrdiff_t t) {
    const flr_rows *rows = job->rows;
    flr_solution *part = &job->part;
    flr_model single = {part->model.features, 0,
                        part->model.terms,    part->model.degree,
                        part->model.factors,  part->model.intercept};
    ptrdiff_t terms = single.terms, v = single.features + t;
    double *relation = job->targets[t].vector.hi, *theta = part->theta + t * (terms + 1);
    dd mean = dd_div(job->means[t], rows->root_norm),
       constant = dd_add(dd_from(relation[terms]), dd_from(mean.lo));
    part->basis.centre[v] = mean.hi;
    relation[terms] = constant.hi;
    int exponent = flr_exponent(part->basis.scale[v]);
    flr_to_units(&single, &part->basis, &(flr_expansion){0}, job->targets[t].vector, exponent,
                 theta);
    if (single.intercept) {
        double shift = flr_is_polynomial(&single)
                           ? 0
                           : flr_dot(rows->context->kernels, part->basis.centre, relation, terms);
        theta[0] = flr_ldexp((mean.hi - shift) + constant.hi, -exponent) + 0.0;
    }
    part->residual_norm[t] = residual_norm(job, t);
    part->total_norm[t] = job->targets[t].spread;
}

static flr_status solve_turn(turn_job *job, const double *inverse_norms) {
    const flr_rows *rows = job->rows;
    flr_context *context = rows->context;
    flr_model model = rows->terms.model;
    ptrdiff_t count = model.targets = job->turn.count, cells = count * rows->terms.rows;
    flr_basis basis;
    FLR_TRY(flr_plain_basis(context, &model, &basis));
    flr_copy_features(&basis, &rows->basis, &model);
    FLR_TRY(flr_start_solution(context, &model, &basis, &job->part));
    job->targets = FLR_ZEROS(context, flr_relation, count);
    job->means = FLR_TAKE(context, dd, count);
    job->given = flr_take_vector(context, cells, true);
    job->multipliers = flr_take_vector(context, cells, true);
    job->residuals = flr_take_vector(context, cells, true);
    job->additions = (flr_vector){FLR_TAKE(context, double, count *(model.terms + 1)),
                                  FLR_TAKE(context, double, cells)};
    job->lost = rows->rank < rows->rows ? flr_take_vector(context, cells, true) : (flr_vector){0};
    FLR_TRY(context->status);
    FLR_TRY(read_targets(job));
    for (ptrdiff_t t = 0; t < count; t++) {
        job->targets[t].vector.hi = job->part.relations + t * (model.terms + 1);
        scale_and_centre(job, t);
    }
    if (job->lost.hi)
        FLR_TRY(flr_split_off_lost(rows, job->given, job->lost, count));
    flr_status status;
    while ((status = iterate(job)) == FLR_NEEDS_PRECISION && job->precision == FLR_DOUBLE)
        job->precision = FLR_DOUBLE_DOUBLE;
    FLR_TRY(status);
    for (ptrdiff_t t = 0; t < count; t++)
        record(job, t);
    for (ptrdiff_t c = 0; !rows->as_given && job->share->ridge > 0 && c < model.terms; c++)
        flr_finish_penalty(&job->part, job->share->ridge, c, rows->exponent);
    flr_place_targets(&job->part, job->turn, job->share->solution);
    if (inverse_norms)
        hold_out(job, inverse_norms);
    return FLR_OK;
}

flr_status flr_solve_multipliers(const flr_rows *self, const flr_share *share, double penalty) {
    flr_context *context = self->context;
    double *norms = NULL;
    if (self->request->held_out)
        FLR_TRY(find_inverse_diagonal(self, &norms));
    flr_extremes extremes = flr_extremes_of(self);
    bool mild = self->as_given && FLR_SPREAD_ROUNDING * extremes.strongest <=
                                      self->request->tolerance * extremes.weakest;
    turn_job job = {self, share, penalty, .precision = mild ? FLR_DOUBLE : FLR_DOUBLE_DOUBLE};
    ptrdiff_t size =
        flr_max(1, flr_min(2 * FLR_STRIP, FLR_SLAB_BYTES / 8 / self->terms.model.terms));
    flr_mark mark = flr_set_mark(context);
    for (ptrdiff_t first = 0; first < share->choice.count; first += size) {
        job.turn = flr_part_of(share->choice, first, size);
        FLR_TRY(solve_turn(&job, norms));
        flr_release(context, mark);
        if (first && flr_stopped(context, 0))
            return context->status;
    }
    return FLR_OK;
}
