# Absorbed effects.

cdef class Absorber:
    cdef flr_effects c
    cdef Design design
    cdef object owners
    cdef readonly object alone, singletons, components

    def __init__(self, Design design not None, codes, sizes):
        cdef ptrdiff_t count = len(sizes), rows = design.c.rows
        cdef ptrdiff_t columns = design.c.model.terms + design.c.model.targets
        starts = np.array([0, *sizes], np.int64).cumsum()
        halves, states = np.zeros((2, columns * starts[-1])), np.zeros(columns, np.uint8)
        self.design, self.owners = design, (starts, codes, halves, states)
        self.alone, self.singletons = np.zeros(rows, np.bool_), np.zeros(count, np.int64)
        self.components = np.zeros((count, count), np.int64)
        self.c = flr_effects(
            count, rows, integers(starts, count + 1), <int32_t *>elements(codes, FLR_INT32, count * rows),
            <c_bool *>elements(self.alone, FLR_BOOL, rows),
            flr_vector(all_doubles(halves[0]), all_doubles(halves[1])),
            <uint8_t *>elements(states, FLR_UINT8, columns))
        cdef flr_effect_counts counts = flr_effect_counts(
            integers(self.singletons, count), integers(self.components, count * count))
        cdef Call call
        begin(&call)
        with nogil:
            call.status = flr_survey_effects(&call.context, &design.c, &self.c, &counts)
        end(&call, design)

    def nested_in(self, labels, used):
        nested = np.zeros(self.c.count, np.bool_)
        cdef const int64_t *clusters = integers(labels, self.c.rows)
        cdef const c_bool *rows = <c_bool *>elements(used, FLR_BOOL, self.c.rows)
        cdef c_bool *out = <c_bool *>elements(nested, FLR_BOOL, self.c.count)
        cdef Call call
        begin(&call)
        with nogil:
            call.status = flr_find_nesting(&call.context, &self.c, rows, clusters, out)
        end(&call, None)
        return nested

    def fit(self, ridge, ptrdiff_t rank, ptrdiff_t dropped):
        cdef ptrdiff_t targets = self.design.c.model.targets
        ridges = np.array(ridge, ndmin=1)
        cdef flr_request request = request_for(doubles(ridges, targets if ridges.size > 1 else 1), 1, False)
        request.by_target = ridges.size > 1
        values, scores = empty((targets, self.c.starts[self.c.count])), empty(targets)
        cdef double *values_out = all_doubles(values)
        cdef double *scores_out = all_doubles(scores)
        cdef flr_solution found
        cdef Call call
        begin(&call)
        try:
            with nogil:
                call.status = flr_fit_absorbed(&call.context, &self.design.c, &self.c, &request,
                                               &found, values_out, scores_out)
            check(&call, self.design)
            found.absorbed, found.dropped = rank - 1, dropped
            if not found.factor.triangle.size:  # the rows need not show their own dependencies
                found.rank = max(0, min(found.rank, found.rows - rank))
            return keep_solution(&found, self.design.schema, None), values, scores
        finally:
            flr_close(&call.context)
