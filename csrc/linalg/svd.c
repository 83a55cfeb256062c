/* The one SVD. One-sided Jacobi rotations keep each singular value to its own relative accuracy,
 * whatever the sizes of the columns (Demmel and Veselic, "Jacobi's method is more accurate than
 * QR", 1992). They are slow on a large matrix, so a fast SVD goes first and stands if it
 * can vouch. */
#include "linalg.h"

enum { MOST_SWEEPS = 60, GROUP = 16 };

static flr_fast_svd *fast_svd;

void flr_set_fast_svd(flr_fast_svd *svd) {
    fast_svd = svd;
}

bool flr_has_gram_spectrum(void) {
    return fast_svd;
}

flr_status flr_gram_spectrum(const double *matrix, ptrdiff_t rows, ptrdiff_t columns,
                             double *values, double *vectors) {
    return fast_svd(matrix, rows, columns, true, values, vectors) ? FLR_OK : FLR_INTERRUPTED;
}

/* Each column is held as a unit vector and a size, so that no square leaves float64. */
typedef struct {
    const flr_kernels *kernels;
    flr_matrix units; /* a row per column */
    double *sizes;
    double *floors;   /* of columns beyond the rank, which rotate down to their own rounding */
    double tolerance; /* for the cosine between two columns */
    ptrdiff_t groups, turn;
    bool moved;
} jacobi_job;

static void normalize(const jacobi_job *job, ptrdiff_t column) {
    double *unit = flr_row(&job->units, column), length = flr_norm(unit, job->units.columns, 1);
    job->sizes[column] =
        job->sizes[column] * length > job->floors[column] ? job->sizes[column] * length : 0;
    for (ptrdiff_t i = 0; i < job->units.columns; i++)
        unit[i] = job->sizes[column] ? unit[i] / length : 0;
}

/* Make two columns orthogonal. Returns whether they were far from it. */
static bool rotate(const jacobi_job *job, ptrdiff_t a, ptrdiff_t b) {
    ptrdiff_t big = job->sizes[a] >= job->sizes[b] ? a : b, small = a + b - big;
    double *first = flr_row(&job->units, big), *second = flr_row(&job->units, small);
    double cosine =
        job->sizes[small] ? flr_dot(job->kernels, first, second, job->units.columns) : 0;
    if (!(fabs(cosine) > job->tolerance))
        return false;
    double ratio = job->sizes[small] / job->sizes[big], half = (1 - ratio * ratio) / 2;
    /* The tangent of the angle is step * ratio. */
    double step = cosine / (half + sqrt(half * half + (cosine * ratio) * (cosine * ratio)));
    double share = step * ratio * ratio, shrink = 1 / sqrt(1 + step * share);
    double grown = sqrt(1 + share * (2 * cosine + share)), left = 1 + step * (step - 2 * cosine);
    bool cancels = left < 0.25;
    left = cancels ? 1 : sqrt(left);
    job->kernels->combine((double[]){1 / grown, share / grown, -step / left, 1 / left}, first,
                          second, job->units.columns);
    job->sizes[big] *= grown * shrink;
    job->sizes[small] *= left * shrink;
    if (cancels)
        normalize(job, small);
    return true;
}

/* In each turn a group of columns meets another, or itself, and no two tasks share a group. */
static void rotate_groups(void *argument, ptrdiff_t group, int worker) {
    (void)worker;
    jacobi_job *job = argument;
    ptrdiff_t partner = (job->turn + job->groups - group) % job->groups, count = job->units.rows;
    bool moved = false;
    for (ptrdiff_t a = group * GROUP; a < flr_min((group + 1) * GROUP, count); a++)
        for (ptrdiff_t b = flr_max(partner * GROUP, a + 1);
             b < flr_min((partner + 1) * GROUP, count); b++)
            moved |= rotate(job, a, b);
    if (moved)
        __atomic_store_n(&job->moved, true, __ATOMIC_RELAXED);
}

static flr_status orthogonalize(flr_context *context, jacobi_job *job) {
    ptrdiff_t count = job->units.rows;
    int workers = flr_workers(context, job->groups / 2,
                              (double)(count * GROUP) * (double)(job->units.columns + 100) / 4);
    job->moved = true;
    for (int sweep = 0; job->moved && sweep < MOST_SWEEPS; sweep++) {
        job->moved = false;
        for (job->turn = 0; job->turn < job->groups; job->turn++)
            FLR_TRY(flr_parallel_for(context, job->groups, workers, rotate_groups, job));
        for (ptrdiff_t c = 0; c < count; c++)
            normalize(job, c);
    }
    return FLR_OK;
}

/* Among columns of like size, a small value comes from near dependence. Its vector is then as good
 * from a fast SVD as from any, though the value itself is not. */
static bool has_like_sizes(const jacobi_job *job) {
    double least = INFINITY, most = 0;
    for (ptrdiff_t c = 0; c < job->units.rows; c++) {
        least = job->sizes[c] ? fmin(least, job->sizes[c]) : least;
        most = fmax(most, job->sizes[c]);
    }
    return most / 100 <= least;
}

flr_status flr_svd(flr_context *context, const double *matrix, ptrdiff_t rows, ptrdiff_t columns,
                   double *values, double *left) {
    bool tries_fast = fast_svd && rows && columns > FLR_SMALL_SVD;
    if (tries_fast && !fast_svd(matrix, rows, columns, false, values, left))
        return FLR_INTERRUPTED;
    if (!rows || (tries_fast && values[rows - 1] >= FLR_SVD_REACH * values[0]))
        return FLR_OK;

    /* The values alone of a very wide matrix come from its rows, which are far fewer pairs. */
    bool by_rows = !left && columns > FLR_RESCUED_TERMS && columns > 2 * rows;
    ptrdiff_t count = by_rows ? rows : columns, length = by_rows ? columns : rows;
    flr_mark mark = flr_set_mark(context);
    jacobi_job job = {context->kernels,
                      flr_zero_matrix(context, count, length),
                      FLR_TAKE(context, double, count),
                      FLR_ZEROS(context, double, count),
                      (4 + sqrt((double)length)) * 4 * DBL_EPSILON,
                      .groups = flr_ceil_div(count, GROUP)};
    FLR_TRY(context->status);
    for (ptrdiff_t i = 0; by_rows && i < rows; i++)
        memcpy(flr_row(&job.units, i), matrix + i * columns, (size_t)columns * sizeof(double));
    if (!by_rows)
        flr_transpose_into(context->kernels, &job.units, matrix, columns);
    for (ptrdiff_t c = 0; c < count; c++) {
        job.sizes[c] = 1;
        normalize(&job, c);
        job.floors[c] = count > length ? job.sizes[c] * job.tolerance : 0;
    }
    if (!(tries_fast && left && has_like_sizes(&job))) {
        FLR_TRY(orthogonalize(context, &job));
        for (ptrdiff_t i = 0; i < rows; i++) {
            ptrdiff_t largest = 0;
            for (ptrdiff_t c = 1; c < count; c++)
                largest = job.sizes[c] > job.sizes[largest] ? c : largest;
            values[i] = job.sizes[largest];
            job.sizes[largest] = -1;
            if (left)
                memcpy(left + i * rows, flr_row(&job.units, largest),
                       (size_t)rows * sizeof(double));
        }
    }
    flr_release(context, mark);
    return FLR_OK;
}
