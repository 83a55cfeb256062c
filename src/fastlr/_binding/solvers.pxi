# The ways from a design or its moments to solutions.

cdef class Path:
    """Room for a solution at each of several ridges."""
    cdef flr_solution *solutions
    cdef const double *ridges
    cdef ptrdiff_t count

    def __cinit__(self, ridges):
        self.count, self.ridges = len(ridges), doubles(ridges, len(ridges))
        self.solutions = <flr_solution *>calloc(self.count, sizeof(flr_solution))
        if not self.solutions or not self.count:
            raise MemoryError

    def __dealloc__(self):
        free(self.solutions)

    cdef list keep(self, Call *call, schema, Design design):
        """End the call that filled it."""
        try:
            check(call, design)
            first = keep_solution(self.solutions, schema, None)
            return [first] + [keep_solution(self.solutions + i, schema, first)
                              for i in range(1, self.count)]
        finally:
            flr_close(&call.context)


cdef Solution keep_solution(const flr_solution *found, schema, Solution sibling):
    cdef Solution solution = Solution.__new__(Solution)
    solution.c = found[0]
    solution.keep(schema, sibling)
    if not found.finite:
        warn_of_overflow(found.theta, found.model.targets, found.model.terms + 1, schema)
    return solution


cdef inline flr_request request_for(const double *ridges, ptrdiff_t count, bint lean) noexcept:
    cdef flr_request request
    memset(&request, 0, sizeof(request))
    request.ridges, request.count, request.tolerance, request.lean = ridges, count, FLR_TOLERANCE, lean
    return request


cdef tuple ROUTES = tuple(Route)


def plan(Design design not None, double ridge, bint lean):
    cdef flr_request request = request_for(&ridge, 1, lean)
    return ROUTES[flr_plan(&design.c, &request, lean)]


cdef object fit(Design design, ridge, bint lean, bint coefficients_only):
    cdef ptrdiff_t targets = design.c.model.targets
    cdef double single = 0 if type(ridge) is ndarray else ridge
    cdef flr_request request = request_for(&single, 1, lean)
    request.coefficients_only = coefficients_only
    if type(ridge) is ndarray:
        request.ridges, request.by_target = doubles(ridge, targets), True
    room = empty(flr_room(&design.c.model)) if targets > 1 else None
    if room is not None:
        request.room = all_doubles(room)
    cdef flr_solution found
    cdef Solution solution
    cdef Call call
    begin(&call)
    try:
        with nogil:
            call.status = flr_fit(&call.context, &design.c, &request, &found)
        check(&call, design)
        if coefficients_only:
            return coefficients_of(&found, room, design)
        solution = keep_solution(&found, design.schema, None)
    finally:
        flr_close(&call.context)
    if not found.relations:
        room.flags.writeable = False
        solution.borrowed = room
    return solution


cdef object coefficients_of(const flr_solution *found, room, Design design):
    cdef ptrdiff_t targets = found.model.targets, terms = found.model.terms
    if not found.finite:
        warn_of_overflow(found.theta, targets, terms + 1, design.schema)
    if design.single_target:
        return copy_doubles(found.theta + 1, terms)
    cdef ptrdiff_t count = targets * (terms + 1)
    theta = copy_doubles(found.theta, count) if found.relations else room[:count]
    return theta.reshape(targets, terms + 1)[:, 1:].T


def fit_design(Design design not None, ridge, bint lean=False):
    return fit(design, ridge, lean, False)


def solve_design(Design design not None, ridge):
    return fit(design, ridge, True, True)


def fit_path(Design design not None, ridges):
    cdef Path path = Path(ridges)
    cdef flr_request request = request_for(path.ridges, path.count, False)
    cdef Call call
    begin(&call)
    with nogil:
        call.status = flr_fit(&call.context, &design.c, &request, path.solutions)
    return path.keep(&call, design.schema, design)


def solve_path(Moments moments not None, ridges, ptrdiff_t dropped=0):
    cdef Path path = Path(ridges)
    cdef flr_moments given = moments.c
    given.dropped = dropped
    cdef Call call
    begin(&call)
    with nogil:
        call.status = flr_solve(&call.context, &given, path.ridges, path.count, path.solutions)
    return path.keep(&call, moments.schema, None)


def leave_one_out(Design design not None, ridges, bint keep_residuals):
    cdef Path path = Path(ridges)
    errors = empty((path.count, design.targets))
    residuals = np.full((path.count, design.rows, design.targets), np.nan) if keep_residuals else None
    cdef double *errors_out = all_doubles(errors)
    cdef double *residuals_out = all_doubles(residuals) if keep_residuals else NULL
    cdef Call call
    begin(&call)
    with nogil:
        call.status = flr_leave_one_out(&call.context, &design.c, path.ridges, path.count,
                                        path.solutions, errors_out, residuals_out)
    return path.keep(&call, design.schema, design), errors, residuals


def solve_normal_equation(gram, sides, double epsilon):
    cdef ptrdiff_t size = len(gram), count = sides.size
    theta = empty(sides.shape)
    cdef flr_normal_equation equation = flr_normal_equation(
        doubles(gram, size * size), doubles(sides, count), size, count // max(size, 1), epsilon,
        doubles(theta, count), False)
    cdef Call call
    begin(&call)
    with nogil:
        call.status = flr_solve_gram(&call.context, &equation)
    end(&call, None)
    return theta, equation.lossy


# ---- Descent ----

def gram_pays(Design design not None, ptrdiff_t steps):
    return flr_gram_pays(&design.c, steps)


def step_budget(Design design not None):
    return flr_step_budget(&design.c)


cdef c_bool report_steps(void *listener, ptrdiff_t steps) except 0 with gil:
    (<object>listener)(steps)
    return True


def run_descent(Design design not None, ridge, rules, bint on_gram, bint verify, listener):
    cdef ptrdiff_t terms = design.c.model.terms, targets = design.c.model.targets
    cdef flr_descent_options options
    memset(&options, 0, sizeof(options))
    options.ridge, options.on_gram, options.verify = np.max(ridge), on_gram, verify
    if type(ridge) is ndarray:
        options.ridges = doubles(ridge, targets)
    options.learning_rate, options.max_iter = rules.learning_rate or 0, rules.max_iter
    options.tol, options.cost_tol = rules.tol or 0, rules.cost_tol or 0
    options.scaling = <flr_feature_scaling><int>SCALINGS.index(rules.scale)
    options.keep_path, options.least_norm = rules.keep_path, rules.least_norm
    options.in_place_of_direct = rules.budget is not None
    if rules.starts is not None:
        options.starts = doubles(rules.starts, targets * (terms + 1))
    options.report, options.listener = report_steps, <void *>listener
    cdef flr_descent descent
    cdef flr_trajectory *found
    cdef Call call
    begin(&call)
    try:
        with nogil:
            call.status = flr_descend(&call.context, &design.c, &options, &descent)
        check(&call, design)
        trajectories = []
        for found in descent.trajectories[:targets]:
            path = copy_doubles(found.path, (found.steps + 1, terms + 1)) if found.path else None
            trajectories.append(
                Trajectory(STOPS[found.stop], copy_doubles(found.costs, found.steps + 1), path))
        return (keep_solution(&descent.solution, design.schema, None), trajectories,
                copy_doubles(descent.means, terms), copy_doubles(descent.scales, terms),
                descent.stable_rate)
    finally:
        flr_close(&call.context)
