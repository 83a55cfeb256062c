/* The kernels: one source, compiled into one table per instruction set. */
#ifndef FLR_KERNELS_H
#define FLR_KERNELS_H

#include "basis.h"
#include "dd.h"
#include "fastlr.h"
#include "sources.h"

enum {
    FLR_ROW_GROUP = 8,   /* kernels take rows in groups of this many; a multiple of all `lanes` */
    FLR_MOST_ROWS = 256, /* in a block */
};

/* A block of Z in panels of `lanes` columns, each stored row by row: cell (r, c) is at
 * (c / lanes) * panel_step + r * lanes + c % lanes. Rows are padded with zeros to a whole group,
 * and columns to a whole panel. Work on a block is double-double if its result has a lo. */
typedef struct {
    flr_vector cells;
    ptrdiff_t rows, columns, panel_step;
} flr_block;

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

/* One worker's means to read Z. */
typedef struct {
    const flr_design *design;
    const flr_basis *basis;
    bool as_given;   /* a promise that the basis changes nothing */
    double *scratch; /* flr_pack_scratch doubles */
    flr_prefetch prefetch;
} flr_packer;

static inline ptrdiff_t flr_pack_scratch(const flr_model *model, ptrdiff_t lanes, ptrdiff_t rows) {
    return 2 * rows * (lanes + (model->factors ? 2 * model->features : 0));
}

typedef struct flr_kernels {
    const char *name;
    ptrdiff_t lanes, tile_columns;
    ptrdiff_t depth; /* rows of a block at which a tile's operands fill the first-level cache */

    /* Fill `block` from this row and column of Z on, before weighting. */
    void (*pack)(flr_packer *packer, ptrdiff_t row, ptrdiff_t column, const flr_block *block);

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
    void (*weigh)(const flr_block *block, flr_vector roots);

    /* Add the lower triangle of block' block, within these rows and columns, to `gram`. Ranges
     * begin on a panel. Cells above the diagonal, up to the end of its panel, may change too. */
    void (*cross)(const flr_block *block, flr_range rows, flr_range columns, const flr_gram *gram,
                  flr_prefetch *prefetch);

    /* products += block vector; sums += block' products. Vectors are padded like the block. */
    void (*multiply)(const flr_block *block, const double *vector, flr_vector products,
                     flr_prefetch *prefetch);
    void (*multiply_transposed)(const flr_block *block, flr_vector products, flr_vector sums,
                                flr_prefetch *prefetch);

    /* The same in float64, straight from the data: one vector is not worth packing for. Rows are
     * not weighted, but with `masked` those whose product is zero may hold anything. */
    void (*multiply_data)(flr_packer *packer, ptrdiff_t row, ptrdiff_t rows, const double *vector,
                          double *products);
    void (*multiply_data_transposed)(flr_packer *packer, ptrdiff_t row, ptrdiff_t rows,
                                     const double *products, bool masked, double *sums);

    /* Fold the rows with a non-zero share into the arrays of `summary`, padded like the block. */
    void (*summarize)(const flr_block *block, const double *shares, const flr_summary *summary);

    /* block = L^-1 block, for a lower triangle with a row for each of the block's. A zero on its
     * diagonal clears the row. */
    void (*solve_block)(const flr_block *block, const double *lower, ptrdiff_t step);

    /* On vectors of any length. They are double-double if `b` is; `a` may be plain even so. */
    dd (*dot)(flr_vector a, flr_vector b, ptrdiff_t count);
    void (*add_multiple)(dd factor, flr_vector a, flr_vector b,
                         ptrdiff_t count); /* b += factor a */
    void (*rotate)(dd cosine, dd sine, flr_vector a, flr_vector b, ptrdiff_t count);

    /* x = L^-1 x, x = L'^-1 x and, in plain float64, x = L L' x, for a lower triangle. */
    void (*forward)(flr_vector lower, ptrdiff_t step, ptrdiff_t size, flr_vector x);
    void (*backward)(flr_vector lower, ptrdiff_t step, ptrdiff_t size, flr_vector x);
    void (*square)(const double *lower, ptrdiff_t step, ptrdiff_t size, double *x);

    /* Probes of the machine: read an array; do a tile's arithmetic `count` times. */
    double (*read_all)(const double *values, ptrdiff_t count);
    double (*spin)(ptrdiff_t count);
} flr_kernels;

#endif
