# Arrays and the tuples of _types.py as C structures, and back. A view is valid for as long as the
# caller holds the object that it came from.

cdef object empty = np.empty
cdef object ndarray = np.ndarray


cdef flr_type element_type(const Py_buffer *buffer) noexcept:
    cdef char code = buffer.format[strlen(buffer.format) - 1]
    cdef int size = 0 if buffer.itemsize == 1 else 1 if buffer.itemsize == 2 else 2 if buffer.itemsize == 4 else 3
    if code == b"d":
        return FLR_FLOAT64
    if code == b"f":
        return FLR_FLOAT32
    if code == b"e":
        return FLR_FLOAT16
    if code == b"g":
        return FLR_LONG_DOUBLE
    if code == b"?":
        return FLR_BOOL
    return <flr_type>(<int>(FLR_INT8 if code >= b"a" else FLR_UINT8) + size)


cdef int view_array(array, flr_array *view, ptrdiff_t *rows, ptrdiff_t *columns) except -1:
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, PyBUF_RECORDS_RO)
    view.data = <const char *>buffer.buf
    view.type = element_type(&buffer)
    view.row_step = buffer.strides[0]
    view.column_step = buffer.strides[1] if buffer.ndim == 2 else 0
    rows[0] = buffer.shape[0]
    columns[0] = buffer.shape[1] if buffer.ndim == 2 else 1
    PyBuffer_Release(&buffer)
    return 0


cdef void *elements(array, flr_type wanted, ptrdiff_t count) except? NULL:
    """The memory of a contiguous array, which must hold `count` values of the type."""
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
    cdef void *memory = buffer.buf
    cdef bint fits = (element_type(&buffer) == wanted and buffer.len == count * buffer.itemsize
                      and buffer.format[0] not in b"<>!" and <size_t>memory % buffer.itemsize == 0)
    PyBuffer_Release(&buffer)
    if not fits:
        raise ValueError(f"Expected {count} aligned values, got {array.dtype} of shape {array.shape}.")
    return memory


cdef inline double *doubles(array, ptrdiff_t count) except? NULL:
    return <double *>elements(array, FLR_FLOAT64, count)


cdef object copy_doubles(const double *values, ptrdiff_t count):
    array = empty(count)
    memcpy(doubles(array, count), values, count * sizeof(double))
    return array


cdef int set_terms(flr_model *model, factors) except -1:
    model.terms, model.degree, model.factors = model.features, 1, NULL
    if factors is not None:
        model.terms, model.degree = factors.shape
        model.factors = <int32_t *>elements(factors, FLR_INT32, model.terms * model.degree)
    return 0


cdef flr_model view_model(model) except *:
    cdef flr_model view
    view.features, view.targets, view.intercept = model.features, model.targets, model.intercept
    set_terms(&view, model.factors)
    return view


cdef flr_basis view_basis(basis, const flr_model *model) except *:
    cdef ptrdiff_t count = model.features + model.targets
    return flr_basis(doubles(basis.scale, count), doubles(basis.centre, count),
                     doubles(basis.epsilon, count), basis.root_scale)


cdef object copy_basis(const flr_basis *basis, const flr_model *model):
    cdef ptrdiff_t count = model.features + model.targets
    return Basis(copy_doubles(basis.scale, count), copy_doubles(basis.centre, count),
                 copy_doubles(basis.epsilon, count), basis.root_scale)


cdef flr_moments view_moments(moments) except *:
    cdef flr_moments view
    view.model = view_model(moments.model)
    view.basis = view_basis(moments.basis, &view.model)
    cdef ptrdiff_t width = flr_width(&view.model)
    cdef double *cells = doubles(moments.gram, 2 * width * width)
    view.gram = flr_gram(flr_vector(cells, cells + width * width), width, width, moments.noise)
    view.rows, view.dropped = moments.rows, moments.dropped
    return view


cdef void copy_triangle(const double *lower, const flr_gram *gram, double *out) noexcept nogil:
    """Write the whole symmetric matrix, in squares that stay in the cache."""
    cdef ptrdiff_t size = gram.size, top, i, j
    for top in range(0, size, 32):
        for j in range(min(top + 32, size)):
            for i in range(max(top, j), min(top + 32, size)):
                out[i * size + j] = out[j * size + i] = lower[i * gram.step + j]


cdef object copy_moments(const flr_moments *moments, model):
    cdef ptrdiff_t width = moments.gram.size
    gram = empty((2, width, width))
    cdef double *cells = doubles(gram, 2 * width * width)
    copy_triangle(moments.gram.cells.hi, &moments.gram, cells)
    copy_triangle(moments.gram.cells.lo, &moments.gram, cells + width * width)
    return Moments(model, copy_basis(&moments.basis, &moments.model), gram, moments.gram.noise,
                   moments.rows, moments.dropped)
