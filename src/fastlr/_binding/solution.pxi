# A solution and its factor: one block of memory, whose arrays are viewed only when asked for.

cdef class Solution:
    cdef flr_solution c
    cdef bytes memory
    cdef Solution sibling  # which holds the factor, if this does not
    cdef object borrowed, relations  # the room of the targets, if not the memory; what follows from it
    cdef readonly object schema

    def __init__(self, schema, dict state):
        cdef flr_solution *c = &self.c
        cdef flr_triangle *triangle = &c.factor.triangle
        c.model = c.factor.model = view_model(schema, len(state["theta"]), state["intercept"])
        c.factor.model.targets = 0
        c.basis = view_basis(state["basis"], &c.model)
        order, lower = state["order"], state["factor"]
        cdef ptrdiff_t row = c.model.terms + 1, halves = len(lower), rank = lower.shape[1]
        c.relations = doubles(state["relations"], c.model.targets * row)
        c.theta = doubles(state["theta"], c.model.targets * row)
        c.residual_norm = doubles(state["residual_norm"], c.model.targets)
        c.total_norm = doubles(state["total_norm"], c.model.targets)
        c.rank, c.rows, c.dropped = state["rank"], state["rows"], state["dropped"]
        c.absorbed = state.get("absorbed", 0)
        c.centred = c.model.intercept or "constant" in state
        if len(state.get("constant", ())):
            c.constant = doubles(state["constant"], c.model.terms)
        triangle.size, triangle.rank, triangle.step = len(order), rank, rank
        if not (1 <= halves <= 2 and rank <= triangle.size <= row
                and np.all((0 <= order) & (order < row))):
            raise ValueError("The factor does not match the model.")
        triangle.order = <ptrdiff_t *>integers(order, triangle.size)
        triangle.lower.hi = doubles(lower, halves * rank * rank)
        if halves == 2:
            triangle.lower.lo, triangle.precision = triangle.lower.hi + rank * rank, FLR_DOUBLE_DOUBLE
        c.factor.dependencies = doubles(state["dependencies"], (triangle.size - rank) * row)
        c.factor.weakest = doubles(state["weakest"], c.model.terms)
        c.factor.condition = state["condition"]
        self.keep(schema, None)

    @property
    def state(self):
        cdef flr_solution *c = self.whole()
        cdef flr_triangle *triangle = &c.factor.triangle
        cdef ptrdiff_t row = c.model.terms + 1, halves = 2 if triangle.lower.lo else 1
        state = {
            "intercept": c.model.intercept,
            "basis": copy_basis(&c.basis, &c.model),
            "relations": copy_doubles(c.relations, (c.model.targets, row)),
            "theta": self.theta,
            "residual_norm": copy_doubles(c.residual_norm, c.model.targets),
            "total_norm": copy_doubles(c.total_norm, c.model.targets),
            "rank": c.rank,
            "rows": c.rows,
            "dropped": c.dropped,
            "absorbed": c.absorbed,
            "condition": c.factor.condition,
            "order": self.order(),
            "factor": copy_doubles(triangle.lower.hi, (halves, triangle.rank, triangle.rank)),
            "dependencies": copy_doubles(c.factor.dependencies, (triangle.size - triangle.rank, row)),
            "weakest": self.weakest,
        }
        if c.centred and not c.model.intercept:
            state["constant"] = copy_doubles(c.constant, c.model.terms if c.constant else 0)
        return state

    cdef int keep(self, schema, Solution sibling) except -1:
        """Take the arrays of `c` into memory of its own."""
        cdef flr_solution *shared = NULL if sibling is None else &sibling.c
        self.memory = PyBytes_FromStringAndSize(NULL, flr_kept_size(&self.c, shared))
        flr_keep(&self.c, shared, PyBytes_AsString(self.memory))
        self.schema, self.sibling = schema, sibling
        return 0

    cdef flr_solution *whole(self) except NULL:
        """With its relations, which many targets are spared until they are needed."""
        with cython.critical_section(self):
            if not self.c.relations:
                relations = empty(self.c.model.targets * (self.c.model.terms + 1))
                if not self.c.relations:  # or another thread was quicker
                    self.relations = relations
                    flr_restore_relations(&self.c, all_doubles(relations))
        return &self.c

    cdef object view(self, const double *start, ptrdiff_t count):
        if self.borrowed is not None:
            return self.borrowed[start - self.c.theta:][:count]
        return view_doubles(start, count, self.memory)

    cdef object order(self):
        cdef flr_triangle *triangle = &self.c.factor.triangle
        return np.array([triangle.order[i] for i in range(triangle.size)], np.int64)

    # ---- The estimates ----

    @property
    def terms(self):
        return self.c.model.terms

    @property
    def targets(self):
        return self.c.model.targets

    @property
    def intercept(self):
        return self.c.model.intercept

    @property
    def centred(self):
        return self.c.centred

    @property
    def rows(self):
        return self.c.rows

    @property
    def dropped(self):
        return self.c.dropped

    @property
    def absorbed(self):
        return self.c.absorbed

    @property
    def theta(self):
        cdef ptrdiff_t targets = self.c.model.targets, row = self.c.model.terms + 1
        return self.view(self.c.theta, targets * row).reshape(targets, row)

    def theta_from(self, bint skip_intercept, bint single_target):
        if single_target:
            return self.view(self.c.theta + skip_intercept, self.c.model.terms + 1 - skip_intercept)
        return self.theta[:, int(skip_intercept):].T

    def residual_norms(self, double divisor=1, bint squared=False):
        norms = empty(self.c.model.targets)
        cdef double *out = doubles(norms, self.c.model.targets)
        cdef double *scales = self.c.basis.scale + self.c.model.features
        cdef ptrdiff_t t
        for t in range(self.c.model.targets):
            out[t] = self.c.residual_norm[t] / divisor / self.c.basis.root_scale / scales[t]
            out[t] *= out[t] if squared else 1
        return norms

    @property
    def r2(self):
        return r_squared(self.c.residual_norm, self.c.total_norm, self.c.model.targets)

    @property
    def exact_targets(self):
        return [t for t in range(self.c.model.targets)
                if self.c.residual_norm[t] <= 1e-14 * self.c.total_norm[t]]

    # ---- The factor ----

    @property
    def factored(self):
        return self.c.factor.triangle.size > 0

    @property
    def has_root(self):
        return self.factored and not self.c.model.factors

    @property
    def rank(self):
        return self.c.rank

    @property
    def condition(self):
        return self.c.factor.condition

    @property
    def faint_ridge(self):
        return self.c.factor.faint_ridge

    @property
    def weakest(self):
        return copy_doubles(self.c.factor.weakest, self.c.model.terms)

    def dependencies(self):
        cdef flr_triangle *triangle = &self.c.factor.triangle
        members = np.empty((triangle.size - triangle.rank, self.c.model.terms + 1), np.bool_)
        cdef void *out = elements(members, FLR_BOOL, members.size)
        cdef Call call
        begin(&call)
        with nogil:
            call.status = flr_find_members(&call.context, &self.c.factor, out)
        end(&call, None)
        return self.order()[triangle.rank:], members

    def describe_constant(self, ptrdiff_t term):
        if not (self.c.model.intercept and 0 <= term < self.c.model.features):
            return "other"
        # A column that varies at all is scaled by its spread, which leaves its centre huge.
        cdef double centre = self.c.basis.centre[term]
        return "ones" if centre == self.c.basis.scale[term] else "rounded" if abs(centre) > 4 else "other"

    def root(self):
        root = empty((self.c.factor.triangle.rank - self.c.model.intercept, self.c.model.terms))
        cdef double *out = all_doubles(root)
        cdef Call call
        begin(&call)
        with nogil:
            call.status = flr_factor_root(&call.context, &self.c.factor, out)
        end(&call, None)
        return root

    def variance_inflation(self):
        inflations = empty(self.c.model.terms)
        cdef double *out = all_doubles(inflations)
        cdef Call call
        begin(&call)
        with nogil:
            call.status = flr_variance_inflation(&call.context, &self.c, out)
        end(&call, None)
        return inflations

    def spectrum(self, left=None):
        cdef ptrdiff_t count = self.c.factor.triangle.rank - self.c.model.intercept
        values = empty(count)
        cdef double *out = doubles(values, count)
        cdef double *vectors = NULL if left is None else doubles(left, count * count)
        cdef Call call
        begin(&call)
        with nogil:
            call.status = flr_factor_spectrum(&call.context, &self.c.factor, out, vectors)
        end(&call, None)
        return values


cdef object r_squared(const double *residuals, const double *totals, ptrdiff_t count):
    scores = empty(count)
    cdef double *out = doubles(scores, count)
    cdef ptrdiff_t t
    for t in range(count):
        out[t] = flr_r_squared(residuals[t], totals[t])
    return scores


def singular_values(matrix):
    cdef ptrdiff_t rows = matrix.shape[0], columns = matrix.shape[1]
    values = empty(rows)
    cdef double *given = all_doubles(matrix)
    cdef double *out = doubles(values, min(rows, columns))
    cdef Call call
    begin(&call)
    with nogil:
        call.status = flr_svd(&call.context, given, rows, columns, out, NULL)
    end(&call, None)
    return values


cdef c_bool numpy_svd(const double *matrix, ptrdiff_t rows, ptrdiff_t columns, c_bool squared,
                      double *values, double *left) except 0 with gil:
    """An exception stays pending, as that of a signal handler does."""
    given = copy_doubles(matrix, (rows, columns))
    if squared:
        found, vectors = np.linalg.eigh(given @ given.T)
        found, vectors = found[::-1].copy(), vectors[:, ::-1]
    elif left:
        vectors, found, _ = np.linalg.svd(given, full_matrices=False)
    else:
        found = np.linalg.svd(given, compute_uv=False)
    memcpy(values, doubles(found, rows), found.nbytes)
    if left:
        vectors = vectors.T.copy()
        memcpy(left, doubles(vectors, rows * rows), vectors.nbytes)
    return True


flr_set_fast_svd(numpy_svd)
