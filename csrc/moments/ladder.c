/* The one place where precision rises. The steps, as (sums, factor), are
 *
 *     (float64, float64)    (double-double, float64)    (double-double, double-double)
 *
 * Within a step, refinement on the data or on better sums may add digits to what the factor gives.
 * A cheaper type joins as a lower value of flr_precision. */
#include "moments.h"

flr_status flr_climb(flr_context *context, const flr_ladder *ladder) {
    for (flr_precision sums = ladder->lowest;; sums++) {
        if (ladder->sum)
            FLR_TRY(ladder->sum(context, ladder->job, sums));
        sums = ladder->gram->precision;
        flr_mark mark = flr_set_mark(context);
        flr_precision factor = ladder->size <= FLR_SMALL_SYSTEM ? sums : FLR_DOUBLE;
        for (; factor <= sums; factor++) {
            flr_status status = ladder->use(context, ladder->job, factor);
            if (status != FLR_NEEDS_PRECISION)
                return status;
            flr_release(context, mark);
        }
        if (!ladder->sum || sums == FLR_DOUBLE_DOUBLE)
            return FLR_NEEDS_PRECISION;
    }
}
