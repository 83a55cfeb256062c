/* The table of kernels for the instruction set FLR_ISA. The build compiles this once for each. */
#include "simd.h"

/* clang-format off */
#include "vectors.h"
#include "fetch.h"
#include "pack_rows.h"
#include "pack_columns.h"
#include "pack.h"
#include "products.h"
#include "statistics.h"
#include "columns.h"
#include "tile.h"
#include "narrow.h"
#include "matrices.h"
#include "verdicts.h"
#include "lane_sums.h"
#include "lanes.h"
#include "spectrum.h"
/* clang-format on */

/* Several streams at once draw more from memory than one does. */
static double read_all(const double *values, ptrdiff_t count) {
    enum { STREAMS = 4 };
    vec sums[STREAMS] = {0};
    for (ptrdiff_t i = 0; i < count / STREAMS; i += LANES) {
        UNROLL for (int s = 0; s < STREAMS; s++) {
            sums[s] += vec_load(values + s * (count / STREAMS) + i);
        }
    }
    return vec_total(sums[0] + sums[1] + sums[2] + sums[3]);
}

static double spin(ptrdiff_t count) {
    vec sums[LANES * TILE_PANELS], factor = vec_all(1 / (double)count), total = {0};
    UNROLL for (int s = 0; s < LANES * TILE_PANELS; s++) sums[s] = vec_all(s);
    for (ptrdiff_t i = 0; i < count; i++) {
        UNROLL for (int s = 0; s < LANES * TILE_PANELS; s++) {
            sums[s] = vec_fma(sums[s], factor, factor);
        }
    }
    UNROLL for (int s = 0; s < LANES * TILE_PANELS; s++) total += sums[s];
    return vec_total(total);
}

#define TABLE(isa) NAMED_TABLE(isa)
#define NAMED_TABLE(isa) flr_kernels_##isa
#define NAME(isa) QUOTED(isa)
#define QUOTED(isa) #isa

const flr_kernels TABLE(FLR_ISA) = {
    .name = NAME(FLR_ISA),
    .lanes = LANES,
    .tile_columns = TILE_PANELS * LANES,
    .depth = DEPTH,
    .pack = pack,
    .pack_across = pack_across,
    .fetch = fetch,
    .fetch_remainders = fetch_remainders,
    .probe = probe,
    .roots = roots,
    .weigh = weigh,
    .round_to_single = round_to_single,
    .cross = cross,
    .sum_rows = sum_rows,
    .finish_sums = finish_sums,
    .cross_pair = cross_pair,
    .cross_data = cross_data,
    .add_squares = add_squares,
    .multiply = multiply,
    .multiply_transposed = multiply_transposed,
    .pack_columns = pack_columns,
    .multiply_columns = multiply_columns,
    .multiply_columns_transposed = multiply_columns_transposed,
    .multiply_data = multiply_data,
    .multiply_data_transposed = multiply_data_transposed,
    .summarize = summarize,
    .multiply_matrices = multiply_matrices,
    .transpose = transpose,
    .fold_squares = fold_squares,
    .solve_rows = solve_rows,
    .factor_upper = factor_upper,
    .scatter_rows = scatter_rows,
    .dot = dot,
    .add_multiple = add_multiple,
    .multiply_cells = multiply_cells,
    .sum_data = sum_data,
    .add_entries = add_entries,
    .rotate = rotate,
    .largest_product = largest_product,
    .combine = combine,
    .forward = forward,
    .backward = backward,
    .square = square,
    .small_spectrum = small_spectrum,
    .judge_strip = judge_strip,
    .fit_rows = fit_rows,
    .fit_sums = fit_sums,
    .run_sums = run_sums,
    .read_all = read_all,
    .spin = spin,
};
