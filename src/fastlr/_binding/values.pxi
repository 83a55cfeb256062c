# Arrays as C structures, and back. A view is valid for as long as the caller holds the object that
# it came from.

cdef object empty = np.empty
cdef object ndarray = np.ndarray
cdef object FLOAT64 = np.dtype(np.float64), FLOAT32 = np.dtype(np.float32)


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


def are_finite_doubles(array):
    if array.dtype != FLOAT64:
        return False
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, PyBUF_STRIDES)
    cdef const double *values = <const double *>buffer.buf
    cdef bint good = PyBuffer_IsContiguous(&buffer, b"C") and <size_t>values % sizeof(double) == 0
    cdef ptrdiff_t i
    for i in range(buffer.len // 8 if good else 0):
        good &= isfinite(values[i])
    PyBuffer_Release(&buffer)
    return good


cdef inline double *all_doubles(array) except? NULL:
    return doubles(array, array.size)


cdef inline int64_t *integers(array, ptrdiff_t count) except? NULL:
    return <int64_t *>elements(array, FLR_INT64, count)


cdef object copy_doubles(const double *values, shape):
    array = empty(shape)
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, PyBUF_C_CONTIGUOUS)
    if buffer.len:
        memcpy(buffer.buf, values, buffer.len)
    PyBuffer_Release(&buffer)
    return array


cdef flr_model view_model(schema, ptrdiff_t targets, bint intercept) except *:
    cdef ptrdiff_t features = schema.width
    cdef flr_model model = flr_model(features, targets, features, 1, NULL, intercept)
    factors = schema.factors
    if factors is not None:
        model.terms, model.degree = factors.shape
        model.factors = <int32_t *>elements(factors, FLR_INT32, model.terms * model.degree)
    return model


cdef bint have_same_terms(const flr_model *first, const flr_model *second) noexcept:
    return (first.features == second.features and first.terms == second.terms
            and first.degree == second.degree)


cdef flr_basis view_basis(dict basis, const flr_model *model) except *:
    cdef ptrdiff_t count = model.features + model.targets
    return flr_basis(doubles(basis["scale"], count), doubles(basis["centre"], count),
                     doubles(basis["epsilon"], count), basis["root_scale"])


cdef dict copy_basis(const flr_basis *basis, const flr_model *model):
    cdef ptrdiff_t count = model.features + model.targets
    return {"scale": copy_doubles(basis.scale, count), "centre": copy_doubles(basis.centre, count),
            "epsilon": copy_doubles(basis.epsilon, count), "root_scale": basis.root_scale}
