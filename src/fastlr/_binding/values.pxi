# Arrays as C structures, and back. A view is valid for as long as the caller holds the object that
# it came from.

# NumPy's own interface, because the buffer protocol takes longer than a tiny fit's arithmetic.
cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyArrayObject:
        pass
    enum: NPY_BOOL, NPY_HALF, NPY_FLOAT, NPY_DOUBLE, NPY_LONGDOUBLE, NPY_ARRAY_WRITEABLE
    int _import_array() except -1
    bint PyArray_Check(object)
    bint PyArray_CheckExact(object)
    bint PyArray_ISCARRAY_RO(PyArrayObject *)
    bint PyArray_ISNOTSWAPPED(PyArrayObject *)
    bint PyArray_ISINTEGER(PyArrayObject *)
    bint PyArray_ISSIGNED(PyArrayObject *)
    int PyArray_TYPE(PyArrayObject *)
    int PyArray_NDIM(PyArrayObject *)
    char *PyArray_BYTES(PyArrayObject *)
    Py_ssize_t PyArray_SIZE(PyArrayObject *)
    Py_ssize_t PyArray_ITEMSIZE(PyArrayObject *)
    Py_ssize_t PyArray_DIM(PyArrayObject *, int)
    Py_ssize_t PyArray_STRIDE(PyArrayObject *, int)
    object PyArray_SimpleNew(int, Py_ssize_t *, int)
    object PyArray_SimpleNewFromData(int, Py_ssize_t *, int, void *)
    void PyArray_CLEARFLAGS(PyArrayObject *, int)
    int PyArray_SetBaseObject(PyArrayObject *, object) except -1  # steals the reference

_import_array()

cdef object ndarray = np.ndarray
cdef object numpy_empty = np.empty


cdef object empty(shape):
    if type(shape) is not int:
        return numpy_empty(shape)
    cdef Py_ssize_t length = shape
    return PyArray_SimpleNew(1, &length, NPY_DOUBLE)


cdef object view_doubles(const double *values, Py_ssize_t count, owner):
    """A vector that cannot be written to, and that keeps its owner alive."""
    vector = PyArray_SimpleNewFromData(1, &count, NPY_DOUBLE, <void *>values)
    PyArray_CLEARFLAGS(<PyArrayObject *>vector, NPY_ARRAY_WRITEABLE)
    Py_INCREF(owner)
    PyArray_SetBaseObject(<PyArrayObject *>vector, owner)
    return vector


cdef int element_type(given) noexcept:
    """An flr_type, or -1 for anything but an array of real numbers in native byte order."""
    cdef PyArrayObject *array = <PyArrayObject *>given
    if not (PyArray_Check(given) and PyArray_ISNOTSWAPPED(array)):
        return -1
    cdef int number = PyArray_TYPE(array), size = PyArray_ITEMSIZE(array)
    if PyArray_ISINTEGER(array):
        return <int>(FLR_INT8 if PyArray_ISSIGNED(array) else FLR_UINT8) + min(size // 2, 3)
    return (FLR_FLOAT64 if number == NPY_DOUBLE else FLR_FLOAT32 if number == NPY_FLOAT
            else FLR_FLOAT16 if number == NPY_HALF else FLR_LONG_DOUBLE if number == NPY_LONGDOUBLE
            else FLR_BOOL if number == NPY_BOOL else -1)


cdef int view_array(given, flr_array *view, ptrdiff_t *rows, ptrdiff_t *columns) except -1:
    cdef PyArrayObject *array = <PyArrayObject *>given
    cdef int kind = element_type(given)
    if kind < 0 or not 1 <= PyArray_NDIM(array) <= 2:
        raise TypeError("Expected a vector or a matrix of real numbers in native byte order.")
    view.data, view.type = PyArray_BYTES(array), <flr_type>kind
    rows[0] = PyArray_DIM(array, 0)
    columns[0] = PyArray_DIM(array, 1) if PyArray_NDIM(array) == 2 else 1
    # The stride of an axis of length one may be anything.
    view.column_step = (PyArray_STRIDE(array, 1) if columns[0] > 1
                        else PyArray_ITEMSIZE(array) * (PyArray_NDIM(array) - 1))
    view.row_step = PyArray_STRIDE(array, 0) if rows[0] > 1 else columns[0] * PyArray_ITEMSIZE(array)
    return 0


cdef inline bint is_contiguous(array, flr_type wanted) noexcept:
    return element_type(array) == <int>wanted and PyArray_ISCARRAY_RO(<PyArrayObject *>array)


cdef void *elements(array, flr_type wanted, ptrdiff_t count) except? NULL:
    """The memory of a contiguous array, which must hold `count` values of the type."""
    if not (is_contiguous(array, wanted) and PyArray_SIZE(<PyArrayObject *>array) == count):
        raise ValueError(f"Expected {count} aligned values, got {array.dtype} of shape {array.shape}.")
    return PyArray_BYTES(<PyArrayObject *>array)


cdef inline double *doubles(array, ptrdiff_t count) except? NULL:
    return <double *>elements(array, FLR_FLOAT64, count)


def are_finite_doubles(array):
    if not is_contiguous(array, FLR_FLOAT64):
        return False
    cdef const double *values = <const double *>PyArray_BYTES(<PyArrayObject *>array)
    cdef bint good = True
    cdef ptrdiff_t i
    for i in range(PyArray_SIZE(<PyArrayObject *>array)):
        good &= isfinite(values[i])
    return good


cdef inline double *all_doubles(array) except? NULL:
    return doubles(array, array.size)


cdef inline int64_t *integers(array, ptrdiff_t count) except? NULL:
    return <int64_t *>elements(array, FLR_INT64, count)


cdef object copy_doubles(const double *values, shape):
    array = empty(shape)
    cdef Py_ssize_t count = PyArray_SIZE(<PyArrayObject *>array)
    if count:
        memcpy(PyArray_BYTES(<PyArrayObject *>array), values, count * sizeof(double))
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
