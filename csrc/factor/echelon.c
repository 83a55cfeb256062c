/* The dependencies of a polynomial, in raw powers and with exact zeros.
 *
 * Raw powers differ in size by so much that the least norm would magnify the rounding that is left
 * where a coefficient should cancel. So each dependency is cleared of the others' leading terms,
 * which leaves it as sparse as it truly is, and whatever is within its error becomes zero. */
#include "factor.h"

/* Bound the error of each raw coefficient by what it would be if nothing cancelled. */
static void bound_errors(const flr_solver *solver, const flr_expansion *to_raw,
                         const flr_relation *dependency, double *errors) {
    double share = 64 * dependency->noise / (solver->system->norms[dependency->column] + DBL_MIN) /
                   sqrt(solver->conditioning->smallest);
    for (ptrdiff_t c = 0; c < solver->system->gram->size; c++)
        errors[c] = fmin(share, 0x1p-20) * fabs(dependency->vector.hi[c]);
    for (ptrdiff_t s = 0; s < to_raw->count; s++)
        errors[to_raw->steps[s].low] +=
            fabs(to_raw->steps[s].factor.hi) * errors[to_raw->steps[s].high];
}

static void flush(flr_vector image, const double *errors, ptrdiff_t width) {
    for (ptrdiff_t c = 0; c < width; c++)
        if (fabs(image.hi[c]) <= errors[c])
            dd_set(image, c, dd_from(0));
}

flr_status flr_reduce_dependencies(const flr_solver *solver, const flr_model *model,
                                   const flr_expansion *to_raw, const flr_relation *dependencies,
                                   flr_vector images, flr_vector vectors) {
    flr_context *context = solver->context;
    ptrdiff_t count = solver->triangle->size - solver->triangle->rank, width = flr_width(model);
    double *errors = FLR_TAKE(context, double, count *width);
    bool *leads = FLR_ZEROS(context, bool, count);
    FLR_TRY(context->status);
    for (ptrdiff_t d = 0; d < count; d++) {
        bound_errors(solver, to_raw, &dependencies[d], errors + d * width);
        flush(dd_tail(images, d * width), errors + d * width, width);
    }
    for (ptrdiff_t c = model->terms; c-- && !flr_stopped(context, 0);) {
        ptrdiff_t pivot = -1;
        double best = 0;
        for (ptrdiff_t d = 0; d < count; d++) {
            double clearance = fabs(images.hi[d * width + c]) / errors[d * width + c];
            if (!leads[d] && clearance > best) {
                pivot = d;
                best = clearance;
            }
        }
        if (pivot < 0)
            continue;
        leads[pivot] = true;
        flr_vector lead = dd_tail(images, pivot * width);
        for (ptrdiff_t d = 0; d < count; d++) {
            flr_vector image = dd_tail(images, d * width);
            if (d == pivot || image.hi[c] == 0)
                continue;
            dd factor = dd_negate(dd_div(dd_get(image, c), dd_get(lead, c)));
            double *own = errors + d * width, *other = errors + pivot * width;
            double doubt = (own[c] + fabs(factor.hi) * other[c]) / fabs(lead.hi[c]);
            for (ptrdiff_t k = 0; k < width; k++)
                own[k] +=
                    lead.hi[k] == 0 ? 0 : fabs(factor.hi) * other[k] + doubt * fabs(lead.hi[k]);
            context->kernels->add_multiple(factor, lead, image, width);
            context->kernels->add_multiple(factor, dd_tail(vectors, pivot * width),
                                           dd_tail(vectors, d * width), width);
            flush(image, own, width);
        }
    }
    return context->status;
}
