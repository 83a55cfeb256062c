/* Moments go into the lanes of a vector, and the fits that are sound come out. */
#include "batch.h"

flr_status flr_start_queue(flr_context *context, const flr_design *design,
                           const flr_request *request, flr_fits *fits, flr_queue *queue) {
    const flr_model *model = &design->model;
    ptrdiff_t width = flr_width(model), row = model->terms + 1, targets = model->targets;
    *queue = (flr_queue){context->kernels, fits,
                         .lanes = {*model, request->ridges[0], request->tolerance,
                                   .condition_limit = fits->condition_limit}};
    flr_lanes *l = &queue->lanes;
    struct {
        double **array;
        ptrdiff_t length;
    } arrays[] = {{&l->gram, width * width},
                  {&l->noise, 1},
                  {&l->rows, 1},
                  {&l->scale, width},
                  {&l->centre, width},
                  {&l->epsilon, width},
                  {&l->root_scale, 1},
                  {&l->theta, targets * row},
                  {&l->stderrs, targets * row},
                  {&l->at_centre, targets},
                  {&l->r2, targets},
                  {&l->sound, 1},
                  {&l->scratch, row * (row + 3)}};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        *arrays[i].array = FLR_ZEROS(context, double, arrays[i].length * context->kernels->lanes);
    return context->status;
}

void flr_enqueue(flr_queue *queue, const flr_moments *moments, ptrdiff_t index, bool *solved) {
    const flr_lanes *l = &queue->lanes;
    ptrdiff_t lanes = queue->kernels->lanes, lane = queue->count++, width = moments->gram.size;
    queue->waiting[lane].index = index;
    queue->waiting[lane].solved = solved;
    for (ptrdiff_t i = 0; i < width; i++)
        for (ptrdiff_t j = 0; j <= i; j++)
            l->gram[(i * width + j) * lanes + lane] =
                moments->gram.cells.hi[i * moments->gram.step + j];
    for (ptrdiff_t v = 0; v < width - 1; v++) {
        l->scale[v * lanes + lane] = moments->basis.scale[v];
        l->centre[v * lanes + lane] = moments->basis.centre[v];
        l->epsilon[v * lanes + lane] = moments->basis.epsilon[v];
    }
    l->root_scale[lane] = moments->basis.root_scale;
    l->noise[lane] = moments->gram.noise + FLR_FLOAT64_NOISE;
    l->rows[lane] = (double)moments->rows;
    if (queue->count == lanes)
        flr_flush(queue);
}

static void store_lane(const flr_queue *queue, ptrdiff_t lane) {
    const flr_lanes *l = &queue->lanes;
    const flr_fits *fits = queue->fits;
    ptrdiff_t lanes = queue->kernels->lanes, terms = l->model.terms, row = terms + 1;
    ptrdiff_t index = queue->waiting[lane].index, first = index * l->model.targets;
    for (ptrdiff_t i = 0; i < l->model.targets * row; i++) {
        fits->local[first * row + i] = fits->theta[first * row + i] = l->theta[i * lanes + lane];
        fits->stderrs[first * row + i] = l->stderrs[i * lanes + lane];
    }
    for (ptrdiff_t t = 0; t < l->model.targets; t++) {
        fits->local[(first + t) * row] = l->at_centre[t * lanes + lane];
        fits->r2[first + t] = l->r2[t * lanes + lane];
    }
    for (ptrdiff_t v = 0; v < terms; v++)
        fits->origin[index * terms + v] = l->centre[v * lanes + lane] / l->scale[v * lanes + lane];
    fits->rank[index] = terms;
    fits->rows[index] = (int64_t)l->rows[lane];
}

void flr_flush(flr_queue *queue) {
    if (queue->count)
        queue->kernels->fit_lanes(&queue->lanes);
    for (ptrdiff_t lane = 0; lane < queue->count; lane++)
        if ((*queue->waiting[lane].solved = queue->lanes.sound[lane]))
            store_lane(queue, lane);
    queue->count = 0;
}
