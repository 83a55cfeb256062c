# One call into the core: its context, Ctrl-C, and its status as an exception.

cdef struct Call:
    flr_status status
    flr_context context

cdef extern from "Python.h":
    # Declared without `except`, so that a handler's exception stays pending until `check`.
    int run_signal_handlers "PyErr_CheckSignals"()

cdef unsigned long main_thread = threading.main_thread().ident


def _become_main_thread():
    global main_thread
    main_thread = PyThread_get_thread_ident()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_become_main_thread)


cdef int interrupted() noexcept nogil:
    with gil:
        return run_signal_handlers()


cdef inline void begin(Call *call) noexcept:
    # Python runs signal handlers on its main thread alone, so no other needs to take the GIL.
    if <unsigned long>PyThread_get_thread_ident() == main_thread:
        flr_open(&call.context, interrupted)
    else:
        flr_open(&call.context, NULL)


cdef int check(Call *call, Design design) except -1:
    cdef flr_fault fault = call.context.fault
    if call.status == FLR_OK:
        return 0
    if call.status == FLR_INTERRUPTED:
        return -1
    if call.status == FLR_NO_MEMORY:
        raise MemoryError("fastlr could not allocate its working memory.")
    if call.status == FLR_INDEFINITE:
        raise ValueError("XtX is not positive semi-definite, so it is not X.T @ X for any X.")
    if call.status == FLR_BAD_THETA:
        raise ValueError(f"theta has a missing or infinite value in row {fault.row}.")
    if call.status == FLR_NO_ROWS:
        raise _errors.no_rows(design)
    if call.status == FLR_SWAMPED:
        raise _errors.swamped(design)
    kind = {FLR_MISSING: "missing", FLR_INFINITE: "infinite", FLR_NEGATIVE_WEIGHT: "negative"}
    raise _errors.bad_cell(design, kind[call.status], fault.row, fault.variable, fault.count)


cdef inline int end(Call *call, Design design) except -1:
    flr_close(&call.context)
    return check(call, design)


cdef int warn_of_overflow(const double *theta, ptrdiff_t count, ptrdiff_t length, Design design) except -1:
    cdef ptrdiff_t i
    for i in range(count * length):
        if isinf(theta[i]):
            _errors.warn(_errors.overflow(design, i % length), RuntimeWarning)
            break
    return 0
