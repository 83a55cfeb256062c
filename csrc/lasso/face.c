/* A Cholesky factor that gains and loses columns, several at a time. */
#include "lasso.h"

enum { BAND = 32, ARRIVALS_A_TASK = 16 };

static flr_vector row_of(const flr_face *face, ptrdiff_t i) {
    return dd_tail(face->upper, i * face->hessian->step);
}

static flr_vector arrival(const flr_face *face, ptrdiff_t i) {
    return dd_tail(face->arriving, i * face->hessian->step);
}

static dd quotient(const flr_face *face, dd a, dd b) {
    return face->upper.lo ? dd_div(a, b) : dd_from(a.hi / b.hi);
}

flr_status flr_start_face(flr_context *context, const flr_hessian *hessian, flr_precision precision,
                          flr_face *face) {
    bool precise = precision == FLR_DOUBLE_DOUBLE;
    ptrdiff_t size = hessian->size;
    *face = (flr_face){context, hessian, .members = FLR_TAKE(context, ptrdiff_t, size)};
    if (hessian->cells.hi) {
        face->upper = flr_take_vector(context, size * hessian->step, precise);
        face->shares = FLR_TAKE(context, double, size);
        face->arriving =
            flr_zero_vector(context, flr_min(size, FLR_MOST_ARRIVALS) * hessian->step, precise);
    }
    return context->status;
}

/* ---- Solving ---- */

/* x = U'^-1 x, for the square of U over this range. */
static void forward(const flr_face *face, flr_range range, flr_vector x) {
    for (ptrdiff_t i = range.begin; i < range.end; i++) {
        flr_vector row = row_of(face, i);
        dd value = quotient(face, dd_get(x, i), dd_get(row, i));
        dd_set(x, i, value);
        face->context->kernels->add_multiple(dd_negate(value), dd_tail(row, i + 1),
                                             dd_tail(x, i + 1), range.end - i - 1);
    }
}

void flr_solve_face(const flr_face *face, flr_vector x) {
    forward(face, (flr_range){0, face->size}, x);
    for (ptrdiff_t i = face->size; i--;) {
        flr_vector row = row_of(face, i);
        dd known =
            face->context->kernels->dot(dd_tail(row, i + 1), dd_tail(x, i + 1), face->size - i - 1);
        dd left = x.lo ? dd_sub(dd_get(x, i), known) : dd_from(x.hi[i] - known.hi);
        dd_set(x, i, quotient(face, left, dd_get(row, i)));
    }
}

void flr_multiply_face(const flr_face *face, const double *x, double *product) {
    const flr_kernels *kernels = face->context->kernels;
    flr_fill(product, face->size, 0);
    for (ptrdiff_t i = 0; i < face->size; i++) {
        const double *row = row_of(face, i).hi + i;
        flr_axpy(kernels, flr_dot(kernels, row, x + i, face->size - i), row, product + i,
                 face->size - i);
    }
}

/* ---- Extending ---- */

typedef struct {
    const flr_face *face;
    const flr_candidate *candidates;
    ptrdiff_t count, per_task;
} arrivals_job;

/* Each candidate's products with the members, times U^-1. In float64 they share their reads of U,
 * a band of it at a time. */
static void solve_arrivals(void *argument, ptrdiff_t task, int worker) {
    (void)worker;
    const arrivals_job *job = argument;
    const flr_face *face = job->face;
    const flr_kernels *kernels = face->context->kernels;
    ptrdiff_t first = task * job->per_task, count = flr_min(job->per_task, job->count - first);
    ptrdiff_t size = face->size, step = face->hessian->step;
    for (ptrdiff_t c = first; c < first + count; c++) {
        flr_vector cells = dd_tail(face->hessian->cells, job->candidates[c].term * step);
        for (ptrdiff_t i = 0; i < size; i++)
            dd_set(arrival(face, c), i, dd_get(cells, face->members[i]));
    }
    ptrdiff_t band = face->upper.lo || job->count == 1 ? size : BAND;
    double *rows = arrival(face, first).hi;
    for (ptrdiff_t top = 0, end; top < size; top = end) {
        end = flr_min(top + band, size);
        for (ptrdiff_t c = first; c < first + count; c++)
            forward(face, (flr_range){top, end}, arrival(face, c));
        if (end < size)
            kernels->multiply_matrices(
                &(flr_product){flr_view_rows(kernels, rows + top, step),
                               flr_view_rows(kernels, row_of(face, top).hi + end, step),
                               flr_view_rows(kernels, rows + end, step), count, BAND, size - end,
                               .update = FLR_SUBTRACT});
    }
}

/* Its cell of the Hessian with another term, less what their first `known` coordinates explain. */
static dd unexplained(const flr_face *face, ptrdiff_t term, flr_vector own, ptrdiff_t other_term,
                      flr_vector other, ptrdiff_t known) {
    return dd_sub(dd_get(face->hessian->cells, term * face->hessian->step + other_term),
                  face->context->kernels->dot(own, other, known));
}

/* The sum of the norms of the members' parts in a candidate with these coordinates. The columns of
 * U from `before` on are still in `admitted`. */
static double gross_norm(const flr_face *face, const double *own, const flr_vector *admitted,
                         ptrdiff_t before) {
    const flr_kernels *kernels = face->context->kernels;
    double *shares = memcpy(face->shares, own, (size_t)face->size * sizeof *own), sum = 0;
    for (ptrdiff_t i = face->size; i--;) {
        if (i >= before) {
            shares[i] /= admitted[i - before].hi[i];
            flr_axpy(kernels, -shares[i], admitted[i - before].hi, shares, i);
        } else {
            const double *row = row_of(face, i).hi + i;
            shares[i] -= flr_dot(kernels, row + 1, shares + i + 1, before - i - 1);
            shares[i] /= *row;
        }
        sum += fabs(shares[i]) * face->hessian->norms[face->members[i]];
    }
    return sum;
}

flr_status flr_extend_face(flr_face *face, const flr_price *prices, const flr_candidate *candidates,
                           ptrdiff_t count, double doubt) {
    if (!face->upper.hi) {
        for (ptrdiff_t c = 0; c < count; c++)
            face->members[face->size++] = candidates[c].term;
        return FLR_OK;
    }
    ptrdiff_t before = face->size, tasks = flr_ceil_div(count, ARRIVALS_A_TASK);
    bool precise = face->upper.lo;
    int workers = flr_workers(face->context, tasks,
                              (double)(count * before * (before + 200)) / (precise ? 1 : 16));
    arrivals_job job = {face, candidates, count, flr_ceil_div(tasks, workers) * ARRIVALS_A_TASK};
    FLR_TRY(flr_parallel_for(face->context, flr_ceil_div(count, job.per_task), workers,
                             solve_arrivals, &job));

    flr_vector admitted[FLR_MOST_ARRIVALS];
    double whitened_slopes[FLR_MOST_ARRIVALS];
    for (ptrdiff_t c = 0; c < count; c++) {
        ptrdiff_t term = candidates[c].term, size = face->size;
        flr_vector own = arrival(face, c);
        double slope = candidates[c].slope, norm = face->hessian->norms[term];
        for (ptrdiff_t i = before; i < size; i++) {
            flr_vector other = admitted[i - before];
            dd_set(own, i,
                   quotient(face, unexplained(face, term, own, face->members[i], other, i),
                            dd_get(other, i)));
            slope -= own.hi[i] * whitened_slopes[i - before];
        }
        dd pivot = dd_add(unexplained(face, term, own, term, own, size), prices[term].ridge);
        double share = precise ? FLR_LEAST_PRECISE_PIVOT : FLR_ROUGH_PIVOT, gross = norm;
        if (pivot.hi < FLR_SUSPECT_PIVOT * share * norm * norm)
            gross = fmax(norm, gross_norm(face, own.hi, admitted, before) / FLR_GROSS_ALLOWANCE);
        double least = share * gross * gross;
        if (size == before && fabs(slope) > doubt * gross * FLR_GROSS_ALLOWANCE)
            pivot = pivot.hi > least ? pivot : dd_from(least);
        else if (!(pivot.hi > FLR_PIVOT_MARGIN * least) ||
                 (candidates[c].slope != 0 && (slope > 0) != (candidates[c].slope > 0)))
            continue;
        dd_set(own, size, precise ? dd_sqrt(pivot) : dd_from(sqrt(pivot.hi)));
        whitened_slopes[size - before] = slope / own.hi[size];
        admitted[size - before] = own;
        face->members[face->size++] = term;
    }
    for (ptrdiff_t i = 0; i < face->size; i++)
        for (ptrdiff_t j = flr_max(i, before); j < face->size; j++)
            dd_set(row_of(face, i), j, dd_get(admitted[j - before], i));
    return FLR_OK;
}

/* ---- Shrinking ---- */

/* Rotate a row that leaves into one that stays, so as to clear its first cell. */
static void absorb_row(const flr_face *face, flr_vector kept, flr_vector gone, ptrdiff_t length) {
    const flr_kernels *kernels = face->context->kernels;
    dd a = dd_get(kept, 0), b = dd_get(gone, 0);
    if (kept.lo) {
        dd radius = dd_sqrt(dd_mul_add(a, a, dd_mul(b, b)));
        kernels->rotate(dd_div(a, radius), dd_div(b, radius), kept, gone, length);
        return;
    }
    double inverse = 1 / sqrt(a.hi * a.hi + b.hi * b.hi);
    double cosine = a.hi * inverse, sine = b.hi * inverse;
    kernels->combine((double[]){cosine, sine, -sine, cosine}, kept.hi, gone.hi, length);
}

/* Copy the cells of a row from its diagonal on, without those of the columns that leave. `passed`
 * of them lie before the diagonal. */
static void close_gaps(const double *from, double *to, ptrdiff_t row, ptrdiff_t size,
                       const ptrdiff_t *leaving, ptrdiff_t passed, ptrdiff_t count) {
    for (ptrdiff_t gaps = flr_max(passed, 1); gaps <= count; gaps++) {
        ptrdiff_t begin = flr_max(row, leaving[gaps - 1] + 1);
        ptrdiff_t end = gaps < count ? leaving[gaps] : size;
        memmove(to + begin - gaps, from + begin, (size_t)(end - begin) * sizeof(double));
    }
}

void flr_shrink_face(flr_face *face, const ptrdiff_t *leaving, ptrdiff_t count) {
    ptrdiff_t size = face->size;
    for (ptrdiff_t i = *leaving, passed = 0; face->upper.hi && i < size; i++) {
        if (passed < count && leaving[passed] == i) {
            passed++;
            continue;
        }
        for (ptrdiff_t p = 0; p < passed; p++)
            absorb_row(face, dd_tail(row_of(face, i), i), dd_tail(row_of(face, leaving[p]), i),
                       size - i);
    }
    for (ptrdiff_t i = 0, passed = 0; i < size; i++) {
        if (passed < count && leaving[passed] == i) {
            passed++;
            continue;
        }
        double *halves[] = {face->upper.hi, face->upper.lo};
        for (ptrdiff_t h = 0, step = face->hessian->step; h < 2 && halves[h]; h++)
            close_gaps(halves[h] + i * step, halves[h] + (i - passed) * step, i, size, leaving,
                       passed, count);
        face->members[i - passed] = face->members[i];
    }
    face->size -= count;
}
