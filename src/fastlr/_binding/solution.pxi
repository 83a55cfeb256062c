# A solution: one block of memory, whose arrays are viewed only when asked for.

cdef object frombuffer = np.frombuffer


cdef class Solution:
    cdef flr_solution c
    cdef char *memory
    cdef object factors

    def __init__(self, *, model, basis, relations, theta, residual_norm, total_norm, rank, rows,
                 dropped, condition, order, factor, dependencies, weakest):
        cdef flr_solution *c = &self.c
        c.model = view_model(model)
        c.basis = view_basis(basis, &c.model)
        cdef ptrdiff_t row = c.model.terms + 1, halves = len(factor)
        c.relations = doubles(relations, c.model.targets * row)
        c.theta = doubles(theta, c.model.targets * row)
        c.residual_norm = doubles(residual_norm, c.model.targets)
        c.total_norm = doubles(total_norm, c.model.targets)
        c.rank, c.rows, c.dropped, c.condition = rank, rows, dropped, condition
        c.factor.size, c.factor.rank, c.factor.step = len(order), factor.shape[1], factor.shape[1]
        if not (1 <= halves <= 2 and c.factor.rank <= c.factor.size <= row
                and np.all((0 <= order) & (order < row))):
            raise ValueError("The factor does not match the model.")
        c.factor.order = <ptrdiff_t *>elements(order, FLR_INT64, c.factor.size)
        c.factor.lower.hi = doubles(factor, halves * c.factor.rank * c.factor.rank)
        c.factor.lower.lo = c.factor.lower.hi + c.factor.rank * c.factor.rank if halves == 2 else NULL
        c.dependencies = doubles(dependencies, (c.factor.size - c.factor.rank) * row)
        c.weakest = doubles(weakest, c.model.terms)
        self.factors = model.factors
        self.memory = <char *>flr_keep(c)
        if not self.memory:
            raise MemoryError

    cdef Solution keep(self, Call *call, factors, Design design):
        """End the call that filled this solution."""
        if call.status == FLR_OK:
            self.memory = <char *>flr_keep(&self.c)
            call.status = FLR_OK if self.memory else FLR_NO_MEMORY
        end(call, design)
        self.factors = factors
        warn_of_overflow(self.c.theta, self.c.model.targets, self.c.model.terms + 1, design)
        return self

    def __dealloc__(self):
        free(self.memory)

    def __getbuffer__(self, Py_buffer *buffer, int flags):
        cdef flr_factor *factor = &self.c.factor
        cdef double *last = factor.lower.lo if factor.lower.lo else factor.lower.hi
        PyBuffer_FillInfo(buffer, self, self.memory,
                          <char *>(last + factor.rank * factor.rank) - self.memory, True, flags)

    cdef object view(self, const void *start, ptrdiff_t count, dtype=np.float64):
        return frombuffer(self, dtype, count, <const char *>start - self.memory)

    cdef object view_rows(self, const double *start, ptrdiff_t count):
        return self.view(start, count * (self.c.model.terms + 1)).reshape(count, self.c.model.terms + 1)

    @property
    def model(self):
        return Model(self.c.model.features, self.c.model.targets, self.factors, self.c.model.intercept)

    @property
    def basis(self):
        return copy_basis(&self.c.basis, &self.c.model)

    @property
    def relations(self):
        return self.view_rows(self.c.relations, self.c.model.targets)

    @property
    def theta(self):
        return self.view_rows(self.c.theta, self.c.model.targets)

    def theta_from(self, bint skip_intercept, bint single_target):
        if single_target:
            return self.view(self.c.theta + skip_intercept, self.c.model.terms + 1 - skip_intercept)
        return self.theta[:, int(skip_intercept):].T

    @property
    def residual_norm(self):
        return self.view(self.c.residual_norm, self.c.model.targets)

    @property
    def rss(self):
        squares = empty(self.c.model.targets)
        cdef double *out = doubles(squares, self.c.model.targets)
        cdef double *scales = self.c.basis.scale + self.c.model.features
        cdef ptrdiff_t t
        for t in range(self.c.model.targets):
            out[t] = self.c.residual_norm[t] / self.c.basis.root_scale / scales[t]
            out[t] *= out[t]
        return squares

    @property
    def total_norm(self):
        return self.view(self.c.total_norm, self.c.model.targets)

    @property
    def rank(self):
        return self.c.rank

    @property
    def rows(self):
        return self.c.rows

    @property
    def dropped(self):
        return self.c.dropped

    @property
    def condition(self):
        return self.c.condition

    @property
    def order(self):
        return self.view(self.c.factor.order, self.c.factor.size, np.int64)

    @property
    def factor(self):
        cdef ptrdiff_t halves = 2 if self.c.factor.lower.lo else 1, rank = self.c.factor.rank
        return self.view(self.c.factor.lower.hi, halves * rank * rank).reshape(halves, rank, rank)

    @property
    def dependencies(self):
        return self.view_rows(self.c.dependencies, self.c.factor.size - self.c.factor.rank)

    @property
    def weakest(self):
        return self.view(self.c.weakest, self.c.model.terms)

    def parts(self):
        names = ("model basis relations theta residual_norm total_norm rank rows dropped condition "
                 "order factor dependencies weakest")
        return {name: getattr(self, name) for name in names.split()}

    def predict(self, Design design, bint flat):
        cdef ptrdiff_t targets = self.c.model.targets
        if (design.c.model.features != self.c.model.features
                or design.c.model.terms != self.c.model.terms or design.c.model.targets):
            raise ValueError("The design does not match the model.")
        result = empty(design.c.rows) if flat else empty((design.c.rows, targets))
        cdef double *out = doubles(result, design.c.rows * targets)
        cdef Call call
        begin(&call)
        with nogil:
            call.status = flr_predict(&call.context, &design.c, &self.c, out)
        end(&call, design)
        return result

    def errors(self, moments):
        cdef flr_moments given = view_moments(moments)
        if moments.model != self.model:
            raise ValueError("The moments are of another model.")
        result = empty(self.c.model.targets)
        cdef double *out = doubles(result, self.c.model.targets)
        cdef Call call
        begin(&call)
        with nogil:
            call.status = flr_errors(&call.context, &given, &self.c.basis, self.c.relations, out)
        end(&call, None)
        return result

    def members(self):
        members = empty((self.c.factor.size - self.c.factor.rank, self.c.model.terms + 1), np.bool_)
        cdef void *out = elements(members, FLR_BOOL, members.size)
        cdef Call call
        begin(&call)
        with nogil:
            call.status = flr_find_members(&call.context, &self.c, out)
        end(&call, None)
        return members

    def singular_values(self):
        cdef ptrdiff_t count = self.c.factor.rank - self.c.model.intercept
        values = empty(count)
        cdef double *out = doubles(values, count)
        cdef Call call
        begin(&call)
        call.status = flr_singular_values(&call.context, &self.c, out)
        end(&call, None)
        return values

    def inverse_roots(self):
        roots = empty((2, self.c.factor.rank, self.c.model.terms + 1))
        cdef ptrdiff_t half = roots.size // 2
        cdef double *out = doubles(roots, 2 * half)
        cdef Call call
        begin(&call)
        with nogil:
            call.status = flr_inverse_roots(&call.context, &self.c.model, &self.c.basis,
                                            &self.c.factor, out, out + half)
        end(&call, None)
        return roots[0], roots[1]
