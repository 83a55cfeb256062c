/* A ridge for each target. Targets that share a ridge share a factor, and where there are many
 * ridges, one eigendecomposition serves them all. */
#include <stdlib.h>

#include "projector.h"

/* In u the system is the identity. A larger ridge adds the gram of what it penalizes: the
 * coefficients or, through the rows, the multipliers that the shortfalls give. */
flr_status flr_diagonalize_penalty(flr_projector *self, double **spectrum) {
    flr_context *context = self->context;
    bool by_rows = !self->slabs;
    ptrdiff_t size = self->size, count = by_rows ? self->shortfalls : self->design->model.terms;
    const double *penalized = flr_row(&self->map, by_rows ? self->map.rows - count : 1);
    double *values = *spectrum = FLR_TAKE(context, double, size),
           root_scale = self->solution->basis.root_scale;
    flr_matrix rotation = flr_zero_matrix(context, size + 1, size + 1), whiten = self->whiten,
               map = self->map;
    flr_mark mark = flr_set_mark(context);
    double *root = FLR_TAKE(context, double, size *count),
           *vectors = FLR_TAKE(context, double, size *size);
    FLR_TRY(context->status);
    flr_transpose_into(context->kernels, &(flr_matrix){root, size, count, count}, penalized,
                       map.step);
    FLR_TRY(flr_gram_spectrum(root, size, count, values, vectors));
    for (ptrdiff_t i = 0; i < size; i++) {
        values[i] = fmax(values[i], 0) * root_scale * root_scale;
        memcpy(flr_row(&rotation, i), vectors + i * size, (size_t)size * sizeof(double));
    }
    flr_row(&rotation, size)[size] = 1;
    flr_release(context, mark);
    FLR_TRY(flr_product_of(context, &rotation, &whiten, &self->whiten));
    flr_matrix transposed = flr_transpose_of(context, &rotation);
    FLR_TRY(context->status);
    return flr_product_of(context, &map, &transposed, &self->map);
}

typedef struct {
    double ridge;
    ptrdiff_t target;
} entry;

static int by_ridge(const void *first, const void *second) {
    const entry *a = first, *b = second;
    return a->ridge != b->ridge ? (a->ridge > b->ridge) - (a->ridge < b->ridge)
                                : (a->target > b->target) - (a->target < b->target);
}

/* `picks` gets the chosen targets by rising ridge. Returns how many ridges they have. */
static ptrdiff_t sort_by_ridge(const double *ridges, flr_choice choice, entry *entries,
                               ptrdiff_t *picks) {
    for (ptrdiff_t i = 0; i < choice.count; i++)
        entries[i] = (entry){ridges[flr_chosen(choice, i)], flr_chosen(choice, i)};
    qsort(entries, (size_t)choice.count, sizeof *entries, by_ridge);
    ptrdiff_t distinct = 0;
    for (ptrdiff_t i = 0; i < choice.count; i++) {
        picks[i] = entries[i].target;
        distinct += !i || entries[i].ridge != entries[i - 1].ridge;
    }
    return distinct;
}

static bool has_many_values(const double *ridges, ptrdiff_t count, double *least) {
    double seen[FLR_FEW_RIDGES + 1];
    int distinct = 0;
    *least = INFINITY;
    for (ptrdiff_t t = 0; t < count; t++) {
        *least = ridges[t] < *least ? ridges[t] : *least;
        bool known = distinct > FLR_FEW_RIDGES;
        for (int i = 0; !known && i < distinct; i++)
            known = seen[i] == ridges[t];
        if (!known)
            seen[distinct++] = ridges[t];
    }
    return distinct > FLR_FEW_RIDGES;
}

static flr_status solve_by_target(flr_context *context, const flr_request *request,
                                  ptrdiff_t targets, flr_share_solver *solve, void *job,
                                  flr_solution *solution) {
    const double *ridges = request->ridges;
    entry *entries = FLR_TAKE(context, entry, targets);
    ptrdiff_t *picks = FLR_TAKE(context, ptrdiff_t, targets);
    FLR_TRY(context->status);
    flr_mark mark = flr_set_mark(context);
    flr_share share = {0, ridges, {NULL, 0, targets}, solution};
    if (has_many_values(ridges, targets, &share.ridge))
        FLR_TRY(solve(job, &share));
    /* Far above the least ridge the eigenvalues may be too rough, so what is left starts again. */
    flr_choice left;
    for (int round = 0;; round++) {
        bool many = sort_by_ridge(ridges, share.choice, entries, picks) > FLR_FEW_RIDGES;
        left = (flr_choice){picks, 0, share.choice.count};
        flr_release(context, mark);
        if (!many || round == FLR_MOST_REFINEMENTS)
            break;
        ptrdiff_t least = 0;
        while (entries[least].ridge == entries[0].ridge) /* no eigenvalues can help these */
            least++;
        FLR_TRY(solve(job, &(flr_share){entries[0].ridge, NULL, {picks, 0, least}, solution}));
        share =
            (flr_share){entries[least].ridge, ridges, flr_part_of(left, least, targets), solution};
        FLR_TRY(solve(job, &share));
    }
    for (ptrdiff_t first = 0, end = 0; first < left.count; first = end) {
        while (end < left.count && entries[end].ridge == entries[first].ridge)
            end++;
        FLR_TRY(solve(
            job, &(flr_share){entries[first].ridge, NULL, {picks, first, end - first}, solution}));
        flr_release(context, mark);
        if (flr_stopped(context, 0))
            return context->status;
    }
    return FLR_OK;
}

flr_status flr_solve_shares(flr_context *context, const flr_request *request, ptrdiff_t targets,
                            flr_share_solver *solve, void *job, flr_solution *solutions) {
    if (request->by_target)
        return solve_by_target(context, request, targets, solve, job, solutions);
    flr_mark mark = flr_set_mark(context);
    for (ptrdiff_t i = 0; i < request->count; i++) {
        FLR_TRY(
            solve(job, &(flr_share){request->ridges[i], NULL, {NULL, 0, targets}, &solutions[i]}));
        flr_release(context, mark);
        if (i && flr_stopped(context, 0))
            return context->status;
    }
    return FLR_OK;
}
