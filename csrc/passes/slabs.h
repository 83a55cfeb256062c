/* The columns A that multiply many targets. They are packed in layers of rows. */
#ifndef FLR_SLABS_H
#define FLR_SLABS_H

#include "passes.h"

typedef struct {
    flr_context *context;
    flr_design terms;
    const flr_basis *basis;
    /* If set, A = Z times its transpose, rounded from `precision`. Otherwise A = Z. */
    const flr_banded *whitening;
    flr_precision precision;
    flr_matrix transposed;
    ptrdiff_t columns, depth, panel_step, layer_step;
    /* As a rule all tasks share a slab of so many layers. But if one task can take all the targets,
     * layers are `fleeting`: each is packed as it is used, and the slab is all of them. */
    ptrdiff_t layers;
    bool fleeting;
    double *cells;
    ptrdiff_t loaded; /* the slab at hand, or -1 */
    flr_readers readers;
    double *lows;   /* a layer for each reader */
    double pile_up; /* for the caller to set */
} flr_slabs;

flr_status flr_open_slabs(flr_context *context, const flr_design *design, const flr_basis *basis,
                          const flr_banded *whitening, flr_precision precision, flr_slabs *slabs);

static inline ptrdiff_t flr_count_layers(const flr_slabs *slabs) {
    return flr_ceil_div(slabs->terms.rows, slabs->depth);
}

/* A projector holds the scratch of several kinds of task at once, so each has half the room. */
static inline ptrdiff_t flr_workers_with_room(ptrdiff_t bytes_each) {
    return flr_max(2, FLR_READER_BYTES / 2 / (bytes_each + 1));
}

/* To pack a row, and multiply it by so many targets. */
static inline double flr_row_cycles(const flr_slabs *slabs, ptrdiff_t targets) {
    double width = (double)slabs->columns;
    return width * (slabs->whitening ? 1 + width / 8 : 1) + (double)targets * (1 + width / 16);
}

flr_status flr_load_slab(flr_slabs *slabs, ptrdiff_t slab);

static inline ptrdiff_t flr_layers_loaded(const flr_slabs *slabs) {
    return flr_min(slabs->layers, flr_count_layers(slabs) - slabs->loaded * slabs->layers);
}

typedef struct {
    flr_packed block;
    ptrdiff_t row; /* its first, in the design */
} flr_layer;

/* Of the slab at hand. A fleeting one is packed now, and lasts until the worker reads another. */
flr_layer flr_read_layer(const flr_slabs *slabs, ptrdiff_t layer, int worker);

static inline bool flr_is_packed_once(const flr_slabs *slabs) {
    return !slabs->fleeting && slabs->layers == flr_count_layers(slabs);
}

/* If it is, A may become A times the transpose of a matrix. */
flr_status flr_turn_slabs(flr_slabs *slabs, const flr_banded *by);

#endif
