/* The one place where precision rises. The steps, as (sums, factor), are
 *
 *     (float32, float64)          (float64, float64)
 *     (double-double, float64)    (double-double, double-double)
 *
 * Within a step, refinement on the data or on better sums may add digits to what the factor gives.
 */
#include "moments.h"

flr_status flr_climb(flr_context *context, const flr_ladder *ladder) {
    for (flr_precision sums = ladder->lowest;; sums++) {
        flr_status status = ladder->sum ? ladder->sum(context, ladder->job, sums) : FLR_OK;
        if (status == FLR_NEEDS_PRECISION && sums == FLR_SINGLE)
            continue;
        FLR_TRY(status);
        sums = ladder->gram->precision;
        flr_mark mark = flr_set_mark(context);
        flr_precision best = sums == FLR_SINGLE ? FLR_DOUBLE : sums;
        flr_precision factor = ladder->size <= FLR_SMALL_SYSTEM ? best : FLR_DOUBLE;
        for (; factor <= best; factor++) {
            status = ladder->use(context, ladder->job, factor);
            if (status != FLR_NEEDS_PRECISION)
                return status;
            flr_release(context, mark);
        }
        if (!ladder->sum || sums == FLR_DOUBLE_DOUBLE)
            return FLR_NEEDS_PRECISION;
    }
}
