/* The kernels: one source, compiled into one table per instruction set. */
#ifndef FLR_KERNELS_H
#define FLR_KERNELS_H

#include "design/design.h"

/* A block of Z in panels of `lanes` columns, each stored row by row: cell (r, c) is at
 * (c / lanes) * panel_step + r * lanes + c % lanes. Rows are padded with zeros to a whole group,
 * and columns to a whole panel. Work on a block is double-double if its result has a lo. */
typedef struct {
    flr_vector cells;
    ptrdiff_t rows, columns, panel_step;
} flr_packed;

/* A block of Z whose columns follow each other, each padded with zeros to a whole group of rows. */
typedef struct {
    flr_vector cells;
    ptrdiff_t rows, count;
    double *norms; /* of the columns, padded to whole vectors; optional but for products */
} flr_column_block;

/* A matrix in any of the layouts that the tile reads. With L lanes, cell (i, k) is at
 *
 *     (i / L) * band_step + (i % L) * row_step + (k / L) * panel_step + (k % L) * lane_step. */
typedef struct {
    double *cells;
    ptrdiff_t band_step, row_step, panel_step, lane_step;
    double *lows; /* if set, the low halves of double-double cells, laid out alike */
} flr_view;

typedef enum { FLR_SET, FLR_ADD, FLR_SUBTRACT } flr_update;

/* Memory that the next block will come from. Kernels request `rate` cache lines of it for each
 * row group and panel that they work on, so that reading overlaps with arithmetic. */
typedef struct {
    uintptr_t begin, end;
} flr_run;

typedef struct {
    flr_run current;
    const flr_run *next, *last;
    ptrdiff_t rate;
} flr_prefetch;

/* c = a b, c += a b or c -= a b. The rows of b and c are whole vectors at an even step, padded like
 * those of a packed block. If c has lows, the product is double-double and is always added. */
typedef struct {
    flr_view a, b, c;
    ptrdiff_t rows, depth, columns;
    flr_update update;
    flr_prefetch *prefetch; /* optional: a step for each panel of a float64 tile's depth */
} flr_product;

/* One worker's means to read Z. */
typedef struct {
    const flr_design *design;
    const flr_basis *basis;
    bool as_given;   /* a promise that the basis changes no feature */
    double *scratch; /* flr_pack_scratch doubles */
    flr_prefetch prefetch;
} flr_packer;

static inline ptrdiff_t flr_pack_scratch(const flr_model *model, ptrdiff_t lanes, ptrdiff_t rows) {
    return 2 * rows * (lanes + (model->factors ? 2 * model->features : 0));
}

/* Of a sparse vector. */
typedef struct {
    dd value;
    ptrdiff_t index;
} flr_entry;

/* Power iteration on the gram of a Cholesky factor whose rows are scaled to unit norm, and on its
 * inverse. Each has a vector, which starts with unit norm, and gets an estimate of its largest
 * eigenvalue. The second vector ends as the eigenvector. */
typedef struct {
    const double *lower;
    ptrdiff_t step, size;
    double *norms, *inverse_norms;
    double *vectors[2], *estimates;
} flr_power_job;

/* The error of a projector's u is taken to be the root of the summed squares of four parts. */
typedef struct {
    double of_target;       /* times |y| */
    double of_coefficients; /* times the norm of the coefficients, each times its term's width */
    double of_whitened;     /* times |u| */
    double of_residual;     /* times the norm of what u leaves of y */
} flr_error_model;

/* What its targets are judged by. */
typedef struct {
    flr_error_model errors;
    double tolerance;
    double target_noise;   /* of what u leaves of y, relative to its square */
    double square_noise;   /* and relative to the coefficients' squares */
    double map_gain;       /* the most that a scaled coefficient magnifies an error of u */
    double shortfall_gain; /* and the shortfalls */
    bool interpolates;     /* the shortfalls are all of the residual */
    bool penalized;        /* what u explains includes the penalty */
    bool has_shortfalls, shrinks, intercept, centred, coefficients_only;
} flr_standards;

typedef enum { FLR_SETTLED, FLR_NEEDS_RESIDUAL, FLR_UNSETTLED } flr_verdict;

typedef struct {
    const double *squares, *along; /* |y|^2, and y along the roots of the weights */
    /* Squares: of u, of the scaled coefficients and their largest, of the plain ones, and of
     * the shortfalls. */
    double explained[FLR_STRIP], scaled[FLR_STRIP], largest[FLR_STRIP], plain[FLR_STRIP];
    double shortfall[FLR_STRIP];
    double ridge[FLR_STRIP];                       /* in the basis */
    double shrinking[FLR_STRIP], drift[FLR_STRIP]; /* errors from its own ridge, in theta and u */
    double zero[FLR_STRIP];                        /* one if y is, and not only its square */

    double verdict[FLR_STRIP], total_norm[FLR_STRIP], residual_norm[FLR_STRIP], error[FLR_STRIP];
} flr_strip;

enum { FLR_MOST_LANES = 8 };

/* Small linear problems, one in each lane of a vector. */
typedef struct {
    flr_model model;
    double ridge, tolerance;
    bool drop_missing;
    const flr_fits *fits;
    double *scratch; /* flr_lanes_scratch doubles */

    /* The problems at hand. A lane that has none must repeat another's. */
    int64_t index[FLR_MOST_LANES]; /* of the fit */
    ptrdiff_t rows[FLR_MOST_LANES];
    const flr_basis *basis;
    /* If set, targets x (terms + 1): coefficients whose fit was taken off each target before it was
     * summed, in float64. Not with a ridge. */
    const double *tilts;
} flr_lanes;

/* For problems of up to so many rows. */
static inline ptrdiff_t flr_lanes_scratch(const flr_model *model, ptrdiff_t lanes, ptrdiff_t rows) {
    ptrdiff_t width = flr_round_up(flr_width(model), FLR_MOST_LANES);
    return lanes * width * (2 * width + 16 + 3 * flr_round_up(rows, FLR_MOST_LANES));
}

typedef struct flr_kernels {
    const char *name;
    ptrdiff_t lanes, tile_columns;
    ptrdiff_t depth; /* rows of a block at which a tile runs at its peak */

    /* Fill `packed` from this row and column of Z on, before weighting. */
    void (*pack)(flr_packer *packer, ptrdiff_t row, ptrdiff_t column, const flr_packed *packed);

    /* The transpose, with each term times its gain, and no rows of padding. Returns false, having
     * done nothing, unless one block holds the terms as plain floats and no row has a weight. */
    bool (*pack_across)(const flr_packer *packer, ptrdiff_t row, ptrdiff_t term,
                        const double *gains, const flr_packed *into);

    /* One variable as stored, in `scratch` or where it lies. */
    const double *(*fetch)(const flr_design *design, ptrdiff_t variable, ptrdiff_t row,
                           ptrdiff_t count, double *scratch);

    /* What `fetch` rounded away to give `values`, or NULL if nothing. */
    const double *(*fetch_remainders)(const flr_design *design, ptrdiff_t variable, ptrdiff_t row,
                                      ptrdiff_t count, const double *values, double *scratch);

    /* Per row: infinity if a variable is infinite, else NaN if one is missing, else zero. */
    void (*probe)(const flr_design *design, ptrdiff_t row, ptrdiff_t count, double *flags);

    /* The scaled square roots of the weights: zero for an absent row, NaN for a bad one. Adds to
     * the count of dropped rows, and returns that of the present ones. */
    ptrdiff_t (*roots)(const flr_design *design, double root_scale, ptrdiff_t row, ptrdiff_t count,
                       flr_vector roots, ptrdiff_t *dropped);

    /* Multiply each row by its root. A root of zero clears the row, whatever it holds. */
    void (*weigh)(const flr_packed *packed, flr_vector roots);

    /* The block in float32, for a single gram. Each panel of `to` takes in two of `from`. */
    void (*round_to_single)(const flr_packed *from, const flr_packed *to);

    /* Add the lower triangle of block' block, within these rows and columns, to `gram`. Ranges
     * begin on a panel. Cells above the diagonal, up to the end of its panel, may change too. */
    void (*cross)(const flr_packed *packed, flr_range rows, flr_range columns, const flr_gram *gram,
                  flr_prefetch *prefetch);

    /* Pack the rows from this one on in `room`, weighted if there are roots, and add their float64
     * gram. Its squares on the diagonal are out of order until the sums are finished. */
    void (*sum_rows)(flr_packer *packer, ptrdiff_t row, flr_vector roots, const flr_packed *room,
                     const flr_gram *gram);
    void (*finish_sums)(const flr_gram *gram);

    /* out += a' b, for two blocks of the same rows. Both have a lo, or neither. */
    void (*cross_pair)(const flr_packed *a, const flr_packed *b, flr_vector out, ptrdiff_t step,
                       flr_prefetch *prefetch);

    /* The same in float64, and the squares of b in the next row of `out`, while packing b from
     * this row and column on. It takes only whole panels that lie row by row, and returns their
     * width. Rows are neither weighted nor scaled, and `b` is scratch. */
    ptrdiff_t (*cross_data)(flr_packer *packer, ptrdiff_t row, ptrdiff_t column,
                            const flr_packed *a, const flr_packed *b, double *out, ptrdiff_t step);

    /* Per column, add the sum of its squares in double-double. */
    void (*add_squares)(const flr_packed *packed, flr_vector sums);

    /* products += block vector; sums += block' products. Vectors are padded like the block. */
    void (*multiply)(const flr_packed *packed, const double *vector, flr_vector products,
                     flr_prefetch *prefetch);
    void (*multiply_transposed)(const flr_packed *packed, flr_vector products, flr_vector sums,
                                flr_prefetch *prefetch);

    /* Fill a block of columns, weighted if there are roots. The earlier columns of the same rows
     * must be the last that were packed. */
    void (*pack_columns)(flr_packer *packer, ptrdiff_t row, ptrdiff_t column, flr_vector roots,
                         const flr_column_block *into);

    /* products = block vector; sums += block' products, for these columns. In double-double. */
    void (*multiply_columns)(const flr_column_block *block, const double *vector,
                             flr_vector products, flr_prefetch *prefetch);
    void (*multiply_columns_transposed)(const flr_column_block *block, flr_range columns,
                                        flr_vector products, flr_vector sums,
                                        flr_prefetch *prefetch);

    /* As `multiply`, in float64 and straight from the data: one vector is not worth packing for.
     * Rows are not weighted, but with `masked` those whose product is zero may hold anything. */
    void (*multiply_data)(flr_packer *packer, ptrdiff_t row, ptrdiff_t rows, const double *vector,
                          double *products);
    void (*multiply_data_transposed)(flr_packer *packer, ptrdiff_t row, ptrdiff_t rows,
                                     const double *products, bool masked, double *sums);

    /* Fold the rows with a non-zero share into the arrays of `summary`, padded like the block. */
    void (*summarize)(const flr_packed *packed, const double *shares, const flr_summary *summary);

    /* The same without the range, straight from the data and with one share for all rows. It takes
     * only whole panels of plain floats, as they are stored, and returns their width. */
    ptrdiff_t (*sum_data)(flr_packer *packer, ptrdiff_t row, ptrdiff_t rows, ptrdiff_t column,
                          ptrdiff_t columns, double share, const flr_summary *summary);

    void (*multiply_matrices)(const flr_product *product);

    /* to = (from times the gain of each column, unless `gains` is NULL)'. Both have their rows in
     * whole vectors. No cell outside the shape is written. */
    void (*transpose)(flr_view from, flr_view to, ptrdiff_t rows, ptrdiff_t columns,
                      const double *gains);

    /* Per column, add the sum of the squares. With `weights`, each row is multiplied by its own,
     * and `largest` is raised to the largest square. The results are padded like the rows. */
    void (*fold_squares)(flr_view cells, ptrdiff_t rows, ptrdiff_t columns, const double *weights,
                         double *sums, double *largest);

    /* b = L^-1 b, for the lower triangle with cell (i, k) at i * row_step + k * column_step. A zero
     * on its diagonal clears the row. */
    void (*solve_rows)(flr_view b, ptrdiff_t rows, ptrdiff_t columns, const double *lower,
                       ptrdiff_t row_step, ptrdiff_t column_step);

    /* Factor the upper triangle of a symmetric matrix in place, as U'U. A pivot that is not above
     * its floor gives a row of zeros. Rows are whole vectors, and what is below the diagonal is
     * lost. */
    void (*factor_upper)(double *cells, ptrdiff_t step, ptrdiff_t size, const double *floors);

    /* Add each row times its factor to row places[r] of `sums`. A factor of zero skips the row. */
    void (*scatter_rows)(const flr_packed *packed, const double *factors, const ptrdiff_t *places,
                         double *sums, ptrdiff_t step);

    /* On vectors of any length. They are double-double if `b` is; `a` may be plain even so. */
    dd (*dot)(flr_vector a, flr_vector b, ptrdiff_t count);
    void (*add_multiple)(dd factor, flr_vector a, flr_vector b,
                         ptrdiff_t count); /* b += factor a */
    void (*rotate)(dd cosine, dd sine, flr_vector a, flr_vector b, ptrdiff_t count);

    /* b += factor a, for a sparse a and in double-double. */
    void (*add_entries)(dd factor, const flr_entry *a, ptrdiff_t count, flr_vector b);

    /* Cell by cell, all in double-double. */
    void (*multiply_cells)(flr_vector a, flr_vector b, flr_vector products, ptrdiff_t count);

    /* The largest |a b| over the cells, in float64. *squares gets the sum of the squares. */
    double (*largest_product)(const double *a, const double *b, ptrdiff_t count, double *squares);

    /* (a, b) = (mix[0] a + mix[1] b, mix[2] a + mix[3] b), in float64. */
    void (*combine)(const double mix[4], double *a, double *b, ptrdiff_t count);

    /* x = L^-1 x, x = L'^-1 x and, in plain float64, x = L L' x, for a lower triangle. */
    void (*forward)(flr_vector lower, ptrdiff_t step, ptrdiff_t size, flr_vector x);
    void (*backward)(flr_vector lower, ptrdiff_t step, ptrdiff_t size, flr_vector x);
    void (*square)(const double *lower, ptrdiff_t step, ptrdiff_t size, double *x);

    /* For up to FLR_SMALL_SPECTRUM rows, with scratch for two squares of whole row groups. */
    void (*small_spectrum)(const flr_power_job *job, double *scratch);

    /* Fill in the results for so many targets. */
    void (*judge_strip)(const flr_standards *rules, flr_strip *strip, ptrdiff_t count);

    /* The next two fit the problem in each lane, and store those that keep their promises. They
     * return a bit for each such lane.
     *
     * A problem is given by its first row in `data`, which holds the variables as stored, and in
     * `weights` unless that is NULL. Both can be read for as long as the longest, and a little
     * more. */
    unsigned (*fit_rows)(const flr_lanes *lanes, const flr_packed *data, const double *weights,
                         const ptrdiff_t *firsts, flr_prefetch *prefetch);

    /* Or by two grams that add up to its own, with rows `step` apart. */
    unsigned (*fit_sums)(const flr_lanes *lanes, const double *const *firsts,
                         const double *const *seconds, ptrdiff_t step);

    /* A gram for each row of a block: that before it, plus the row's own. They are `gram_step`
     * apart, after the one at `grams`; if that step is negative, the rows are taken from the last
     * back. */
    void (*run_sums)(const flr_packed *packed, double *grams, ptrdiff_t step, ptrdiff_t gram_step);

    /* Probes of the machine: read an array; do a tile's arithmetic `count` times. */
    double (*read_all)(const double *values, ptrdiff_t count);
    double (*spin)(ptrdiff_t count);
} flr_kernels;

static inline flr_view flr_view_packed(const flr_kernels *kernels, const flr_packed *packed) {
    ptrdiff_t lanes = kernels->lanes;
    return (flr_view){packed->cells.hi, lanes * lanes, lanes, packed->panel_step, 1,
                      packed->cells.lo};
}

static inline flr_view flr_view_rows(const flr_kernels *kernels, const double *cells,
                                     ptrdiff_t step) {
    return (flr_view){(double *)cells, kernels->lanes * step, step, kernels->lanes, 1, NULL};
}

static inline flr_view flr_view_vectors(const flr_kernels *kernels, flr_vector cells,
                                        ptrdiff_t step) {
    return (flr_view){cells.hi, kernels->lanes * step, step, kernels->lanes, 1, cells.lo};
}

static inline flr_view flr_transposed(flr_view view) {
    return (flr_view){view.cells,     view.panel_step, view.lane_step,
                      view.band_step, view.row_step,   view.lows};
}

/* The part from any row on, of a float64 view whose rows are at an even step. */
static inline flr_view flr_view_below(flr_view view, ptrdiff_t row) {
    view.cells += row * view.row_step;
    return view;
}

/* The part from a corner on, which must lie on a multiple of the lanes. */
static inline flr_view flr_view_from(flr_view view, ptrdiff_t lanes, ptrdiff_t row,
                                     ptrdiff_t column) {
    ptrdiff_t offset = row / lanes * view.band_step + column / lanes * view.panel_step;
    view.cells += offset;
    view.lows = view.lows ? view.lows + offset : NULL;
    return view;
}

#endif
