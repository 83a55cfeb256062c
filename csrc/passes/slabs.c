#include "slabs.h"

flr_status flr_open_slabs(flr_context *context, const flr_design *design, const flr_basis *basis,
                          const flr_banded *whitening, flr_precision precision, flr_slabs *slabs) {
    const flr_kernels *kernels = context->kernels;
    ptrdiff_t width = design->model.terms + 1;
    *slabs =
        (flr_slabs){context,
                    flr_terms_alone(design),
                    basis,
                    whitening,
                    precision,
                    .columns = whitening ? whitening->matrix.rows : width,
                    .depth = flr_min(design->rows <= kernels->depth
                                         ? kernels->depth
                                         : flr_tile_depth(kernels->tile_columns, kernels->depth),
                                     flr_round_up(design->rows, FLR_ROW_GROUP)),
                    .loaded = -1};
    slabs->panel_step = slabs->depth * kernels->lanes + 8;
    /* Whitened, they may have the one twice: as the intercept, and on its own. */
    slabs->layer_step = flr_round_up(width + 1, FLR_ROW_GROUP) / kernels->lanes * slabs->panel_step;
    if (!design->rows) /* a stream */
        return FLR_OK;
    ptrdiff_t targets = design->model.targets, layers = flr_count_layers(slabs);
    slabs->fleeting = targets <= FLR_FLEETING_TARGETS && width <= FLR_WIDEST_IN_PARTS &&
                      layers >= FLR_LEAST_FLEETING;
    slabs->layers =
        slabs->fleeting
            ? layers
            : flr_min(layers, flr_max(FLR_CHUNK_LAYERS, FLR_SLAB_BYTES / 8 / slabs->layer_step));
    ptrdiff_t own_layers =
        slabs->fleeting + (whitening ? 1 + 2 * (precision == FLR_DOUBLE_DOUBLE) : 0);
    slabs->readers = flr_open_readers(
        context, &slabs->terms, basis,
        flr_workers(
            context,
            flr_min(slabs->layers, flr_workers_with_room(8 * own_layers * slabs->layer_step)),
            (double)design->rows * flr_row_cycles(slabs, slabs->fleeting ? targets : 0)),
        slabs->depth, whitening ? width : 0, precision);
    slabs->cells =
        FLR_TAKE(context, double,
                 (slabs->fleeting ? slabs->readers.count : slabs->layers) * slabs->layer_step);
    if (whitening)
        slabs->transposed = flr_transpose_of(context, &whitening->matrix);
    if (precision == FLR_DOUBLE_DOUBLE)
        slabs->lows = FLR_TAKE(context, double, slabs->readers.count * slabs->layer_step);
    return context->status;
}

static flr_layer place_of(const flr_slabs *slabs, ptrdiff_t layer, int worker) {
    ptrdiff_t row = (slabs->loaded * slabs->layers + layer) * slabs->depth;
    return (flr_layer){
        {{slabs->cells + (slabs->fleeting ? worker : layer) * slabs->layer_step, NULL},
         flr_min(slabs->depth, slabs->terms.rows - row),
         slabs->columns,
         slabs->panel_step},
        row};
}

static void fill_layer(void *argument, ptrdiff_t index, int worker) {
    const flr_slabs *slabs = argument;
    flr_reader *reader = &slabs->readers.each[worker];
    flr_layer layer = place_of(slabs, index, worker);
    flr_packed into = layer.block;
    if (!slabs->whitening)
        reader->packed = into;
    flr_turn_to(reader, layer.row, into.rows);
    flr_pack_rows(reader, layer.row, 0, slabs->terms.model.terms + 1);
    if (!slabs->whitening)
        return;
    into.cells.lo = slabs->lows ? slabs->lows + worker * slabs->layer_step : NULL;
    if (into.cells.lo || into.rows % FLR_ROW_GROUP)
        dd_clear(into.cells, slabs->layer_step);
    flr_multiply_by_banded(reader->kernels, flr_view_packed(reader->kernels, &reader->packed),
                           slabs->whitening, &slabs->transposed,
                           flr_view_packed(reader->kernels, &into), into.rows);
}

flr_status flr_load_slab(flr_slabs *slabs, ptrdiff_t slab) {
    bool ready = slabs->loaded == slab || slabs->fleeting;
    slabs->loaded = slab;
    return ready ? FLR_OK
                 : flr_parallel_for(slabs->context, flr_layers_loaded(slabs), slabs->readers.count,
                                    fill_layer, slabs);
}

flr_layer flr_read_layer(const flr_slabs *slabs, ptrdiff_t layer, int worker) {
    if (slabs->fleeting)
        fill_layer((void *)slabs, layer, worker);
    return place_of(slabs, layer, worker);
}

typedef struct {
    const flr_slabs *slabs;
    const flr_banded *by;
    flr_matrix transposed, copies;
} turning_job;

static void turn_layer(void *argument, ptrdiff_t layer, int worker) {
    const turning_job *job = argument;
    const flr_kernels *kernels = job->slabs->context->kernels;
    flr_packed block = place_of(job->slabs, layer, worker).block, copy = block;
    copy.cells.hi = flr_row(&job->copies, worker);
    dd_copy(copy.cells, block.cells, job->slabs->layer_step);
    flr_multiply_by_banded(kernels, flr_view_packed(kernels, &copy), job->by, &job->transposed,
                           flr_view_packed(kernels, &block), block.rows);
}

flr_status flr_turn_slabs(flr_slabs *slabs, const flr_banded *by) {
    flr_context *context = slabs->context;
    FLR_TRY(flr_load_slab(slabs, 0));
    flr_mark mark = flr_set_mark(context);
    int workers =
        flr_workers(context, flr_min(slabs->layers, flr_workers_with_room(8 * slabs->layer_step)),
                    (double)(slabs->terms.rows * slabs->columns * slabs->columns) / 16);
    turning_job job = {slabs, by, flr_transpose_of(context, &by->matrix),
                       flr_worker_rows(context, workers, slabs->layer_step)};
    FLR_TRY(context->status);
    FLR_TRY(flr_parallel_for(context, slabs->layers, workers, turn_layer, &job));
    flr_release(context, mark);
    slabs->columns = by->matrix.rows;
    return FLR_OK;
}
