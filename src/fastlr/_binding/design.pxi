# A design, and the passes over it.

cdef class Design:
    cdef flr_design c
    cdef flr_source few[3]
    cdef flr_source *sources
    cdef object owners  # of the memory that the sources view
    cdef readonly object schema, factors
    cdef readonly bint single_target

    def __cinit__(self):
        self.c.sources = self.sources = self.few

    def __init__(self, features, targets, weights, schema, bint intercept, bint drop_missing):
        self.owners = (features, targets, weights)
        cdef ptrdiff_t count = source_count(features) + source_count(targets) + source_count(weights)
        if count > 3:
            self.c.sources = self.sources = <flr_source *>calloc(count, sizeof(flr_source))
            if not self.sources:
                raise MemoryError
        self.c.rows = -1
        self.c.model.features = self.add(features, 0, "X")
        self.c.model.targets = self.add(targets, self.c.model.features, "y")
        self.c.variables = self.c.model.features + self.c.model.targets
        self.c.weighted = self.add(weights, self.c.variables, "weights")
        self.c.drop_missing = drop_missing
        self.c.model.intercept = intercept
        self.single_target = self.c.model.targets == 1 and (
            targets if type(targets) is ndarray else targets[0].values).ndim == 1
        self.schema = schema
        self.factors = schema.factors
        set_terms(&self.c.model, self.factors)

    def __dealloc__(self):
        if self.sources != self.few:
            free(self.sources)

    cdef ptrdiff_t add(self, columns, ptrdiff_t first_variable, name) except -1:
        """Add the sources of an array or a list of Source. Returns their count of variables."""
        cdef flr_source *source = self.sources + self.c.source_count
        cdef ptrdiff_t variable = first_variable, rows = self.c.rows
        if type(columns) is ndarray:
            view_array(columns, &source.values, &source.rows, &source.variables)
            source.first_variable, rows = variable, source.rows
            variable += source.variables
            self.c.source_count += source.variables > 0
        elif columns is not None:
            for piece in columns:
                source = self.sources + self.c.source_count
                view_source(piece, source)
                variable += 0 if source.first_row else source.variables
                source.first_variable = variable - source.variables
                rows = source.first_row + source.rows
                if source.variables:
                    self.c.source_count += 1
                else:
                    memset(source, 0, sizeof(flr_source))
        if self.c.rows >= 0 and rows != self.c.rows:
            raise ValueError(f"X has {self.c.rows} rows but {name} has {rows}.")
        self.c.rows = rows
        return variable - first_variable

    @property
    def rows(self):
        return self.c.rows

    @property
    def terms(self):
        return self.c.model.terms

    @property
    def cells(self):
        if self.sparse and self.factors is None:
            return flr_entry_count(self.c.sources)
        return self.c.rows * self.c.model.terms

    @property
    def weighted(self):
        return self.c.weighted

    @property
    def sparse(self):
        return self.c.source_count > 0 and self.c.sources[0].starts != NULL

    @property
    def drop_missing(self):
        return self.c.drop_missing

    @property
    def model(self):
        return Model(self.c.model.features, self.c.model.targets, self.factors, self.c.model.intercept)

    def take_as_exact(self):
        self.c.exact = True

    def select(self, ptrdiff_t first, ptrdiff_t count, order=None):
        cdef Design part = Design.__new__(Design)
        part.c = self.c
        part.owners = (self, order)
        part.schema, part.factors, part.single_target = self.schema, self.factors, self.single_target
        cdef ptrdiff_t available = self.c.rows if order is None else len(order)
        if not 0 <= first <= first + count <= available:
            raise IndexError(f"Rows {first} to {first + count} are not among {available}.")
        if order is not None:
            part.c.order = <int64_t *>elements(order, FLR_INT64, available)
        part.c.first_row += first
        part.c.rows = count
        return part

    def reweighted(self, weights):
        cdef Design whole = self
        while type(whole.owners[0]) is Design:
            whole = whole.owners[0]
        features, targets, _ = whole.owners
        whole = Design(features, targets, weights, self.schema, self.c.model.intercept,
                       self.c.drop_missing)
        whole.c.first_target, whole.c.model.targets = self.c.first_target, self.c.model.targets
        return whole

    def target(self, ptrdiff_t index, ptrdiff_t count=1):
        if not 0 <= index < index + count <= self.c.model.targets:
            raise IndexError(f"There is no target {index + count - 1}.")
        cdef Design part = self.select(0, self.c.rows)
        part.c.first_target += index
        part.c.model.targets = count
        return part

    def check(self):
        cdef Call call
        begin(&call)
        with nogil:
            call.status = flr_find_fault(&call.context, &self.c)
        end(&call, self)

    def fit(self, double ridge):
        cdef Solution solution = Solution.__new__(Solution)
        cdef Call call
        begin(&call)
        with nogil:
            call.status = flr_fit(&call.context, &self.c, ridge, &solution.c)
        return solution.keep(&call, self.factors, self)

    def gather(self, bint serial=False):
        cdef flr_moments moments
        cdef Call call
        begin(&call)
        call.context.serial = serial
        try:
            with nogil:
                call.status = flr_gather(&call.context, &self.c, &moments)
            check(&call, self)
            return copy_moments(&moments, self.model)
        finally:
            flr_close(&call.context)

    def gram(self, basis=None):
        cdef ptrdiff_t width = flr_width(&self.c.model)
        gram = empty((width, width))
        cdef double *out = doubles(gram, width * width)
        cdef flr_moments moments
        cdef bint plain = basis is None
        if not plain:
            moments.basis = view_basis(basis, &self.c.model)
        cdef Call call
        begin(&call)
        with nogil:
            call.status = flr_plain_basis(&call.context, &self.c.model, &moments.basis) if plain else FLR_OK
            if call.status == FLR_OK:
                call.status = flr_accumulate(&call.context, &self.c, False, &moments)
            if call.status == FLR_OK:
                copy_triangle(moments.gram.cells.hi, &moments.gram, out)
        end(&call, self)
        return gram

    def gradient(self, theta, bint with_slopes):
        cdef ptrdiff_t count = self.c.model.targets * (self.c.model.terms + self.c.model.intercept)
        cdef double *given = doubles(theta, count)
        result = empty(count if with_slopes else self.c.model.targets)
        cdef double *out = doubles(result, count if with_slopes else self.c.model.targets)
        cdef Call call
        begin(&call)
        with nogil:
            call.status = flr_gradient(&call.context, &self.c, given, NULL if with_slopes else out,
                                       out if with_slopes else NULL)
        end(&call, self)
        return result

    def expand(self):
        terms = empty((self.c.rows, self.c.model.terms))
        cdef double *out = doubles(terms, terms.size)
        cdef Call call
        begin(&call)
        with nogil:
            call.status = flr_write_terms(&call.context, &self.c, out)
        end(&call, self)
        return terms

    def survey(self):
        cdef flr_basis basis
        cdef Call call
        begin(&call)
        try:
            with nogil:
                call.status = flr_survey(&call.context, &self.c, &basis)
            check(&call, self)
            return copy_basis(&basis, &self.c.model)
        finally:
            flr_close(&call.context)

    def summarize(self, basis):
        cdef flr_basis given = view_basis(basis, &self.c.model)
        cdef ptrdiff_t width = flr_width(&self.c.model)
        cdef flr_summary s
        cdef Call call
        begin(&call)
        try:
            with nogil:
                call.status = flr_summarize(&call.context, &self.c, &given, &s)
            check(&call, self)
            return ColumnSummary(copy_doubles(s.low, width), copy_doubles(s.high, width),
                                 copy_doubles(s.mean, width), copy_doubles(s.mean_square, width),
                                 s.weight, s.rows, s.dropped)
        finally:
            flr_close(&call.context)

    cdef int sweep(self, basis, vectors, flr_sweep *sweep) except -1:
        cdef flr_basis given = view_basis(basis, &self.c.model)
        sweep.count = len(vectors)
        sweep.vectors = doubles(vectors, sweep.count * flr_width(&self.c.model))
        cdef Call call
        begin(&call)
        with nogil:
            call.status = flr_run_sweep(&call.context, &self.c, &given, sweep)
        return end(&call, self)

    def multiply(self, basis, vectors, bint precise=False):
        cdef flr_sweep sweep
        memset(&sweep, 0, sizeof(sweep))
        sweep.precise = precise
        products = empty((self.c.rows, len(vectors)))
        sweep.products.hi = doubles(products, products.size)
        self.sweep(basis, vectors, &sweep)
        return products

    def multiply_twice(self, basis, vectors, bint precise=False):
        cdef flr_sweep sweep
        memset(&sweep, 0, sizeof(sweep))
        sweep.precise = precise
        gradients, squares = empty((len(vectors), flr_width(&self.c.model))), empty(len(vectors))
        sweep.gradients.hi = doubles(gradients, gradients.size)
        sweep.squares.hi = doubles(squares, squares.size)
        self.sweep(basis, vectors, &sweep)
        return gradients, squares


cdef inline ptrdiff_t source_count(columns) except -1:
    return 0 if columns is None else 1 if type(columns) is ndarray else len(columns)


cdef int view_source(piece, flr_source *source) except -1:
    cdef ptrdiff_t rows, columns
    cdef flr_array index
    view_array(piece.values, &source.values, &rows, &columns)
    source.layout = <flr_layout><int>piece.layout
    source.rows, source.variables = piece.shape
    source.first_row, source.first_level = piece.first_row, piece.first_level
    if piece.mask is not None:
        view_array(piece.mask, &source.mask, &rows, &columns)
    source.first_bit, source.ticks_per_second = piece.first_bit, piece.ticks_per_second
    if piece.valid is not None:
        source.valid = <unsigned char *>elements(piece.valid, FLR_UINT8, len(piece.valid))
    if piece.starts is not None:
        view_array(piece.starts, &index, &rows, &columns)
        source.long_indices = index.type == FLR_INT64
        source.starts = elements(piece.starts, index.type, rows)
        source.indices = elements(piece.indices, index.type, len(piece.indices))
    return 0
