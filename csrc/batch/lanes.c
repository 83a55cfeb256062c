/* Short problems go into the lanes of a vector. Their rows are packed once for a few hundred of
 * them, and those of like length share a vector. */
#include "batch.h"

enum { MOST_WAITING = 256, BUCKETS = 64 };

typedef struct {
    const flr_kernels *kernels;
    flr_problems problems;
    flr_lanes lanes;
    flr_design plain; /* without weights */
    flr_reader *reader;
    flr_packed data;
    double *weights;

    ptrdiff_t count, longest, total; /* the last two of their lengths */
    struct {
        ptrdiff_t problem, first; /* its first row in `data` */
    } waiting[MOST_WAITING];
    flr_range unread; /* rows of the design, which go at the end of `data` */
} queue;

flr_lanes flr_start_lanes(flr_context *context, const flr_design *design,
                          const flr_request *request, const flr_fits *fits, ptrdiff_t rows) {
    ptrdiff_t cells = flr_lanes_scratch(&design->model, context->kernels->lanes, rows);
    return (flr_lanes){design->model,
                       request->ridges[0],
                       request->tolerance,
                       design->drop_missing,
                       fits,
                       .scratch = FLR_TAKE(context, double, cells)};
}

static void read_rows(queue *self) {
    flr_reader *reader = self->reader;
    for (flr_range *rows = &self->unread; rows->begin < rows->end;
         rows->begin += reader->packed.rows) {
        ptrdiff_t count = flr_min(FLR_MOST_ROWS, flr_length(*rows));
        reader->packed =
            (flr_packed){dd_tail(self->data.cells, self->data.rows * self->kernels->lanes), count,
                         self->data.columns, self->data.panel_step};
        self->kernels->pack(&reader->packer, rows->begin, 0, &reader->packed);
        if (self->weights) {
            double *to = self->weights + self->data.rows;
            memmove(
                to,
                self->kernels->fetch(&self->plain, self->plain.variables, rows->begin, count, to),
                (size_t)count * sizeof(double));
        }
        self->data.rows += count;
    }
}

static ptrdiff_t length_of(const queue *self, ptrdiff_t place) {
    return flr_length(self->problems.rows[self->waiting[place].problem]);
}

/* The places of those waiting, roughly by length. */
static void sort_by_length(const queue *self, int *places) {
    for (int i = 0; i < self->count; i++)
        places[i] = i;
    if (self->count <= self->kernels->lanes || self->total == self->count * self->longest)
        return;
    int starts[BUCKETS + 1] = {0}, shift = 0;
    while (self->longest >> shift >= BUCKETS)
        shift++;
    for (int i = 0; i < self->count; i++)
        starts[1 + (length_of(self, i) >> shift)]++;
    for (int bucket = 1; bucket < BUCKETS; bucket++)
        starts[bucket] += starts[bucket - 1];
    for (int i = 0; i < self->count; i++)
        places[starts[length_of(self, i) >> shift]++] = i;
}

static void flush(queue *self) {
    flr_lanes *l = &self->lanes;
    int places[MOST_WAITING], lanes = (int)self->kernels->lanes;
    read_rows(self);
    ptrdiff_t ahead = flr_min(self->data.rows, self->plain.rows - self->unread.end);
    flr_expect_rows(self->reader, self->unread.end, ahead, 2 * self->data.rows / lanes);
    sort_by_length(self, places);
    for (const int *own = places; own < places + self->count; own += lanes) {
        ptrdiff_t firsts[FLR_MOST_LANES], count = flr_min(lanes, places + self->count - own);
        for (int i = 0; i < lanes; i++) {
            int place = own[i < count ? i : 0];
            firsts[i] = self->waiting[place].first;
            l->rows[i] = length_of(self, place);
            l->index[i] = self->problems.indexes[self->waiting[place].problem];
        }
        unsigned sound = self->kernels->fit_rows(l, &self->data, self->weights, firsts,
                                                 &self->reader->packer.prefetch);
        for (int i = 0; i < count; i++)
            self->problems.solved[self->waiting[own[i]].problem] = sound >> i & 1;
    }
    self->count = self->longest = self->total = self->data.rows = 0;
    self->unread = (flr_range){0};
}

static void enqueue(queue *self, ptrdiff_t problem) {
    flr_range rows = self->problems.rows[problem];
    if (rows.begin > self->unread.end) {
        read_rows(self);
        self->unread.begin = rows.begin;
    }
    self->unread.end = rows.end;
    self->waiting[self->count].problem = problem;
    self->waiting[self->count++].first = self->data.rows + rows.begin - self->unread.begin;
    self->total += flr_length(rows);
    self->longest = flr_max(self->longest, flr_length(rows));
}

/* With fewer rows than unknowns, only a ridge can leave a lane anything to vouch for. */
static bool suits_a_lane(const flr_design *design, const flr_request *request,
                         flr_problems problems, ptrdiff_t i) {
    ptrdiff_t length = flr_length(problems.rows[i]),
              size = design->model.terms + design->model.intercept;
    bool may_be_short = request->ridges[0] > 0;
    return !problems.solved[i] && length >= (may_be_short ? 1 : size) &&
           length <= FLR_LONGEST_IN_LANES;
}

flr_status flr_fit_in_lanes(flr_context *context, const flr_design *design,
                            const flr_request *request, const flr_fits *fits,
                            flr_problems problems) {
    ptrdiff_t lanes = context->kernels->lanes, variables = design->variables, longest = 0,
              total = 0;
    for (ptrdiff_t i = 0; i < problems.count; i++) {
        ptrdiff_t length =
            suits_a_lane(design, request, problems, i) ? flr_length(problems.rows[i]) : 0;
        longest = flr_max(longest, length);
        total += length;
    }
    if (!longest)
        return FLR_OK;
    flr_mark mark = flr_set_mark(context);
    queue self = {context->kernels, problems,
                  flr_start_lanes(context, design, request, fits, longest), .plain = *design};
    self.plain.weighted = self.plain.drop_missing = false;
    flr_basis basis;
    FLR_TRY(flr_plain_basis(context, &design->model, &basis));
    flr_note_roundings(design, &basis);
    self.lanes.basis = &basis;
    self.reader =
        flr_open_readers(context, &self.plain, &basis, 1, FLR_MOST_ROWS, 0, FLR_DOUBLE_DOUBLE).each;
    FLR_TRY(context->status);
    /* A queue that is full takes more only until it fills its last vector. */
    ptrdiff_t panels = flr_ceil_div(variables, lanes), full = FLR_LANE_CELLS / (panels * lanes);
    ptrdiff_t room = flr_min(total, full + lanes * longest) + longest + 2 * FLR_ROW_GROUP;
    self.data = (flr_packed){
        flr_take_vector(context, panels * (room * lanes + 8), self.reader->packed.cells.lo), 0,
        variables, room * lanes + 8};
    self.weights = design->weighted ? FLR_TAKE(context, double, room) : NULL;
    FLR_TRY(context->status);
    for (ptrdiff_t i = 0, flushes = 0; i < problems.count; i++) {
        if (!suits_a_lane(design, request, problems, i))
            continue;
        enqueue(&self, i);
        ptrdiff_t held = self.data.rows + flr_length(self.unread);
        bool even =
            8 * self.total >= 7 * self.count * self.longest; /* so more would not sort better */
        bool is_full =
            (held >= full || (even && held >= FLR_MOST_ROWS)) && !(self.count & (lanes - 1));
        if (self.count < MOST_WAITING && !is_full)
            continue;
        flush(&self);
        if (++flushes % 16 == 0 && flr_stopped(context, 0))
            return context->status;
    }
    flush(&self);
    flr_release(context, mark);
    return FLR_OK;
}
