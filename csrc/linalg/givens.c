/* Least squares by Givens rotations. */
#include "linalg.h"

flr_givens flr_start_givens(flr_context *context, ptrdiff_t unknowns, ptrdiff_t sides) {
    ptrdiff_t width = unknowns + sides;
    return (flr_givens){context->kernels, unknowns, width,
                        flr_zero_vector(context, unknowns * width, true),
                        flr_zero_vector(context, width, true)};
}

void flr_add_givens_row(const flr_givens *givens) {
    for (ptrdiff_t j = 0; j < givens->unknowns; j++) {
        if (givens->row.hi[j] == 0)
            continue;
        flr_vector upper = dd_tail(givens->upper, j * (givens->width + 1));
        flr_vector row = dd_tail(givens->row, j);
        if (upper.hi[0] == 0) {
            dd_copy(upper, row, givens->width - j);
            return;
        }
        double scale = flr_unit_scale(fmax(fabs(upper.hi[0]), fabs(row.hi[0])));
        dd a = dd_scale(dd_get(upper, 0), scale), b = dd_scale(dd_get(row, 0), scale);
        dd length = dd_sqrt(dd_mul_add(a, a, dd_mul(b, b)));
        givens->kernels->rotate(dd_div(a, length), dd_div(b, length), upper, row,
                                givens->width - j);
    }
}

void flr_solve_givens(const flr_givens *givens, ptrdiff_t side) {
    for (ptrdiff_t j = givens->unknowns; j--;) {
        flr_vector upper = dd_tail(givens->upper, j * givens->width);
        dd known = givens->kernels->dot(dd_tail(upper, j + 1), dd_tail(givens->row, j + 1),
                                        givens->unknowns - j - 1);
        dd rest = dd_sub(dd_get(upper, givens->unknowns + side), known);
        dd_set(givens->row, j, upper.hi[j] == 0 ? dd_from(0) : dd_div(rest, dd_get(upper, j)));
    }
}
