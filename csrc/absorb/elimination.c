/* The normal equation of the effects, with the largest one eliminated. It is never formed: a group
 * of d rows would give it d^2 entries, and a product with it needs only one walk over the rows. */
#include "absorb.h"

static ptrdiff_t other_effect(const flr_eliminated *self, ptrdiff_t i) {
    return i + (i >= self->largest);
}

static void sort_rows(const flr_eliminated *self, const double *weights) {
    const flr_effects *effects = self->effects;
    const int32_t *groups = flr_codes_of(effects, self->largest);
    ptrdiff_t *ends = self->starts + 1;
    for (ptrdiff_t r = 0; r < effects->rows; r++)
        ends[groups[r] + 1] += !weights || weights[r] != 0;
    for (ptrdiff_t g = 0; g < self->groups; g++)
        ends[g + 1] += ends[g];
    for (ptrdiff_t r = 0; r < effects->rows; r++) {
        if (weights && weights[r] == 0)
            continue;
        ptrdiff_t place = ends[groups[r]]++;
        if (weights)
            self->weights[place] = weights[r];
        for (ptrdiff_t i = 0; i < self->others; i++)
            self->neighbours[place * self->others + i] =
                (int32_t)flr_first_node(self, i) + flr_codes_of(effects, other_effect(self, i))[r];
    }
}

/* A node with the weight w in a group of weight W gains w (W - w) / W. */
static flr_status weigh_levels(flr_context *context, void *argument, ptrdiff_t i) {
    const flr_eliminated *self = argument;
    ptrdiff_t effect = other_effect(self, i), first = flr_first_node(self, i);
    ptrdiff_t count = flr_level_count(self->effects, effect);
    const double *totals = self->level_weights + self->effects->starts[self->largest];
    double *weights = self->level_weights + self->effects->starts[effect];
    double *diagonal = self->inverse_diagonal + first, *own = FLR_ZEROS(context, double, count);
    FLR_TRY(context->status);
    for (ptrdiff_t g = 0; g < self->groups; g++) {
        double inverse = 1 / totals[g];
        for (ptrdiff_t r = self->starts[g]; r < self->starts[g + 1]; r++)
            own[self->neighbours[r * self->others + i] - first] +=
                self->weights ? self->weights[r] : 1;
        for (ptrdiff_t r = self->starts[g]; r < self->starts[g + 1]; r++) {
            ptrdiff_t level = self->neighbours[r * self->others + i] - first;
            weights[level] += own[level];
            diagonal[level] += own[level] * ((totals[g] - own[level]) * inverse);
            own[level] = 0;
        }
    }
    for (ptrdiff_t level = 0; level < count; level++)
        diagonal[level] = diagonal[level] > 0 ? 1 / diagonal[level] : 0;
    return FLR_OK;
}

flr_status flr_eliminate_largest(flr_context *context, const flr_effects *effects,
                                 const double *weights, flr_eliminated *self) {
    ptrdiff_t largest = 0, others = effects->count - 1, rows = effects->rows;
    for (ptrdiff_t k = 1; k <= others; k++)
        largest = flr_level_count(effects, k) > flr_level_count(effects, largest) ? k : largest;
    ptrdiff_t groups = flr_level_count(effects, largest), nodes = flr_all_levels(effects) - groups;
    flr_parts parts =
        flr_split_rows(context, groups, 1, (double)(rows * 6 * others) / (double)groups + 20,
                       (nodes + 1) * (ptrdiff_t)sizeof(flr_quad));
    *self =
        (flr_eliminated){context,
                         effects,
                         largest,
                         groups,
                         nodes,
                         others,
                         FLR_ZEROS(context, ptrdiff_t, groups + 2),
                         FLR_TAKE(context, int32_t, rows *others),
                         weights && others ? FLR_TAKE(context, double, rows) : NULL,
                         FLR_ZEROS(context, double, groups + nodes),
                         FLR_ZEROS(context, double, nodes),
                         .moves = FLR_ZEROS(context, bool, groups),
                         .parts = parts,
                         .part_sums = FLR_TAKE(context, flr_quad, parts.count * (nodes + FLR_GAP)),
                         .vectors = FLR_TAKE(context, flr_quad, 5 * nodes)};
    FLR_TRY(context->status);
    double *totals = self->level_weights + effects->starts[largest];
    const int32_t *codes = flr_codes_of(effects, largest);
    for (ptrdiff_t r = 0; r < rows; r++)
        totals[codes[r]] += weights ? weights[r] : 1;
    if (!others) /* and so no rows to walk */
        return FLR_OK;
    sort_rows(self, weights);
    for (ptrdiff_t g = 0; g < groups; g++) {
        ptrdiff_t first = self->starts[g], end = self->starts[g + 1];
        for (ptrdiff_t i = (first + 1) * others; i < end * others && !self->moves[g]; i++)
            self->moves[g] = self->neighbours[i] != self->neighbours[i - others];
    }
    return flr_for_each(context, others, flr_workers(context, others + 1, (double)(10 * rows)),
                        weigh_levels, self);
}

/* ---- The product ---- */

typedef struct {
    const flr_eliminated *eliminated;
    const flr_quad *values;
    const double *totals;
    double *means;
} spread_job;

FLR_INLINE flr_quad row_value(const flr_quad *values, const int32_t *nodes, ptrdiff_t others,
                              flr_quad sum) {
    for (ptrdiff_t i = 0; i < others; i++)
        for (int c = 0; c < FLR_QUAD; c++)
            sum.of[c] += values[nodes[i]].of[c];
    return sum;
}

FLR_INLINE void spread_groups(spread_job job, flr_range groups, ptrdiff_t others, bool weighted,
                              flr_quad *restrict sums) {
    const flr_eliminated self = *job.eliminated;
    ptrdiff_t levels = flr_all_levels(self.effects), first = self.effects->starts[self.largest];
    bool outgrows_cache = 2 * self.nodes * (ptrdiff_t)sizeof *sums > flr_cache_bytes[1];
    for (ptrdiff_t g = groups.begin; g < groups.end; g++) {
        ptrdiff_t later = g + FLR_GROUPS_AHEAD;
        if (outgrows_cache && later < groups.end && self.moves[later])
            for (ptrdiff_t i = self.starts[later] * others; i < self.starts[later + 1] * others;
                 i++) {
                __builtin_prefetch(job.values + self.neighbours[i]);
                __builtin_prefetch(sums + self.neighbours[i], 1);
            }
        if (!job.totals && !self.moves[g])
            continue;
        flr_range rows = {self.starts[g], self.starts[g + 1]};
        flr_quad mean = {{0}};
        for (int c = 0; job.totals && c < FLR_QUAD; c++)
            mean.of[c] = job.totals[c * levels + first + g];
        for (ptrdiff_t r = rows.begin; r < rows.end; r++) {
            flr_quad own =
                row_value(job.values, self.neighbours + r * others, others, (flr_quad){{0}});
            for (int c = 0; c < FLR_QUAD; c++)
                mean.of[c] -= weighted ? own.of[c] * self.weights[r] : own.of[c];
        }
        double weight = self.level_weights[first + g], inverse = weight == 0 ? 0 : 1 / weight;
        for (int c = 0; c < FLR_QUAD; c++)
            mean.of[c] *= inverse;
        for (int c = 0; job.means && c < FLR_QUAD; c++)
            job.means[c * levels + first + g] = mean.of[c];
        for (ptrdiff_t r = rows.begin; !job.means && r < rows.end; r++) {
            const int32_t *nodes = self.neighbours + r * others;
            flr_quad own = row_value(job.values, nodes, others, mean);
            for (ptrdiff_t i = 0; i < others; i++)
                for (int c = 0; c < FLR_QUAD; c++)
                    sums[nodes[i]].of[c] += weighted ? own.of[c] * self.weights[r] : own.of[c];
        }
    }
}

FLR_INLINE void spread_with(const spread_job *job, flr_range groups, ptrdiff_t others,
                            flr_quad *sums) {
    if (job->eliminated->weights)
        spread_groups(*job, groups, others, true, sums);
    else
        spread_groups(*job, groups, others, false, sums);
}

static void spread_part(void *argument, ptrdiff_t part, int worker) {
    (void)worker;
    const spread_job *job = argument;
    const flr_eliminated *self = job->eliminated;
    flr_quad *sums = self->part_sums + part * (self->nodes + FLR_GAP);
    flr_range groups = {part * self->parts.rows,
                        flr_min((part + 1) * self->parts.rows, self->groups)};
    memset(sums, 0, (size_t)self->nodes * sizeof *sums);
    if (self->others == 1)
        spread_with(job, groups, 1, sums);
    else if (self->others == 2)
        spread_with(job, groups, 2, sums);
    else
        spread_with(job, groups, self->others, sums);
}

flr_status flr_spread_nodes(const flr_eliminated *self, const flr_quad *values,
                            const double *totals, double *means, flr_quad *sums) {
    FLR_TRY(flr_parallel_for(self->context, self->parts.count, self->parts.workers, spread_part,
                             &(spread_job){self, values, totals, means}));
    if (means)
        return FLR_OK;
    memcpy(sums, self->part_sums, (size_t)self->nodes * sizeof *sums);
    for (ptrdiff_t part = 1; part < self->parts.count; part++)
        flr_axpy(self->context->kernels, 1, self->part_sums[part * (self->nodes + FLR_GAP)].of,
                 sums->of, FLR_QUAD * self->nodes);
    return FLR_OK;
}
