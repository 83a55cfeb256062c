"""Gradient descent against the textbook loop and exact solutions."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_accurate, correct_digits, exact_fit, planted, solved, waves

import fastlr
from fastlr import ConvergenceError, ConvergenceWarning, DivergenceError, gradient_descent
from fastlr._models import descent

i, a, b, e = waves()
SCALES = ["std", "range", None]


@pytest.fixture(params=[False, True], ids=["data", "moments"])
def backend(request, monkeypatch):
    """Take fixed steps on the data, then on its moments."""
    monkeypatch.setattr(descent, "gram_pays", lambda design, steps: request.param)


def scaled(X, scale, w, intercept):
    """The matrix that the textbook descends on, and the means and scales that made it."""
    mean = np.average(X, axis=0, weights=w)
    deviation = np.sqrt(np.average((X - mean) ** 2, axis=0, weights=w))
    scales = {"std": deviation, "range": np.ptp(X[w > 0], axis=0), None: 1 + 0 * mean}[scale]
    means = mean * (intercept and scale is not None)
    return np.c_[np.full(len(X), intercept), (X - means) / scales], means, scales


def textbook(X, y, rate, steps, scale=None, weights=None, intercept=True, ridge=0, theta0=None):
    """The path in the data's units and the costs, in extended precision."""
    w = np.ones(len(y)) if weights is None else weights
    A, means, scales = scaled(X.astype(np.longdouble), scale, w, intercept)
    penalty = np.r_[0, ridge / scales**2]
    start = np.zeros(A.shape[1]) if theta0 is None else np.r_[[0] * (not intercept), theta0]
    theta, path, costs = np.r_[start[0] + means @ start[1:], start[1:] * scales], [], []
    for _ in range(steps + 1):
        r, coef = A @ theta - y, theta[1:] / scales
        path.append(np.r_[theta[0] - means @ coef, coef][int(not intercept) :])
        costs.append((w @ r**2 + penalty @ theta**2) / (2 * w.sum()))
        theta = theta - rate * (A.T @ (w * r) + penalty * theta) / w.sum()
    return np.array(path, float), np.array(costs, float)


def modest(seed=0, m=60, n=3):
    rng = np.random.default_rng(seed)
    X = rng.normal(0.5, 1, (m, n)) * np.linspace(0.5, 1.5, n)
    return X, X @ rng.normal(size=n) + 2 + rng.normal(size=m), rng.integers(0, 4, m) * 0.7


# Fixed rates


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("plain", [True, False])
def test_fixed_steps_are_the_textbooks(scale, intercept, plain, backend):
    X, y, w = modest()
    options = {"scale": scale, "intercept": intercept}
    if not plain:
        options |= {"weights": w, "ridge": 3.0, "theta0": np.arange(3.0 + intercept) - 1}
    run = gradient_descent(X, y, learning_rate=0.1, max_iter=80, tol=0, keep_path=True, **options)
    path, costs = textbook(X, y, 0.1, 80, **options)
    assert_allclose(run.path, path, rtol=0, atol=1e-13)
    assert_allclose(run.costs, costs, rtol=1e-12)
    assert_array_equal(run.theta, run.path[-1])
    _, means, scales = scaled(X, scale, options.get("weights", np.ones(len(y))), intercept)
    assert_allclose([run.means, run.scales], [means, scales], rtol=1e-14)
    assert (run.n_iter, run.stop_reason, run.converged) == (80, "max_iter", False)
    assert (run.learning_rate, run.method, run.rank, run.cond) == (0.1, "gd", None, None)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("intercept", [True, False])
def test_fixed_steps_with_a_degree_are_on_the_raw_powers(scale, intercept, backend):
    X, y, _ = modest(n=2)
    options = {"scale": scale, "intercept": intercept, "ridge": 2.0}
    options["theta0"] = np.linspace(-1, 1, 9 + intercept)
    run = gradient_descent(X, y, degree=3, learning_rate=1e-3, max_iter=50, tol=0, **options)
    path, costs = textbook(fastlr.polynomial_features(X, 3), y, 1e-3, 50, **options)
    assert_allclose(run.theta, path[-1], rtol=0, atol=1e-12)
    assert_allclose(run.costs, costs, rtol=1e-12)


def test_costs_stay_right_near_a_perfect_fit(backend):
    X = modest()[0]
    y = X @ [1, -2, 3] + 4
    run = gradient_descent(X, y, learning_rate=0.5, max_iter=400, tol=0)
    costs = textbook(X, y, 0.5, 400, "std")[1]
    assert_allclose(np.sqrt(run.costs), np.sqrt(costs), rtol=1e-12, atol=1e-14)
    assert np.all(np.diff(run.costs) <= 0)
    assert (run.n_iter, run.stop_reason, run.converged) == (400, "max_iter", True)


def test_the_course(reference_data, backend):
    expected = json.loads((reference_data / "course/expected.json").read_text())
    x, y = np.loadtxt(reference_data / "course/ex1data1.txt", delimiter=",").T
    known = {key: np.array(text, float) for key, text in expected["ex1data1"]["recomputed"].items()}
    run = gradient_descent(x, y, learning_rate=0.01, scale=None, max_iter=1500, tol=0)
    assert_allclose(run.theta, known["gd_theta"], rtol=1e-11)
    ends = [known["cost_at_theta_0_0"], known["gd_final_cost"]]
    assert_allclose(run.costs[[0, 1500]], ends, rtol=1e-11)

    early = gradient_descent(x, y, learning_rate=0.01, scale=None, cost_tol=1e-3)
    assert_allclose(early.theta, [-2.15, 1.02], atol=0.005)
    full = gradient_descent(x, y, learning_rate=0.01, scale=None)
    assert_allclose(full.theta, known["normal_equation_theta"], rtol=1e-12)

    houses = np.loadtxt(reference_data / "course/ex1data2.txt", delimiter=",")
    theta = np.array(expected["ex1data2"]["recomputed"]["normal_equation_theta"], float)
    for rate in (None, 0.1):
        run = gradient_descent(houses[:, :2], houses[:, 2], learning_rate=rate)
        assert_allclose(run.theta, theta, rtol=1e-12)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("n", [1, 3, 40])
def test_divergence_is_caught_early_and_names_the_stable_rate(scale, n, backend):
    X, y, _ = modest(m=200, n=n)
    A = scaled(X, scale, np.ones(len(y)), True)[0]
    stable = 2 / np.linalg.eigvalsh(A.T @ A / len(y))[-1]
    with pytest.raises(DivergenceError) as caught:
        gradient_descent(X, y, scale=scale, learning_rate=1.05 * stable)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.stable_rate == pytest.approx(stable, rel=1e-6)
    assert error.fit.n_iter < 50
    assert (error.fit.converged, error.fit.stop_reason) == (False, "diverged")
    named = float(re.search(r"stable rate is ([\d.e-]*\d)", str(error))[1])
    assert 0.998 * stable < named <= error.stable_rate
    assert gradient_descent(X, y, scale=scale, learning_rate=0.95 * named).converged


def test_unscaled_data():
    assert gradient_descent(i, 0.5 * i + e).coef == pytest.approx([0.5000039475], abs=1e-10)
    for x, rate in [(i, 0.01), (i, 1e300), (1e200 * i, 1e-3)]:
        with pytest.raises(DivergenceError, match='scale="std"'):
            gradient_descent(x, 0.5 * i + e, learning_rate=rate, scale=None)


# Reaching the minimum


@given(
    n=st.integers(1, 12),
    cond=st.sampled_from([1, 30, 1e3]),
    offset=st.sampled_from([0, 1e6]),
    units=st.sampled_from([0, 100]),
    noise=st.sampled_from([0, 0.1, 100]),
    weighted=st.booleans(),
    ridge=st.sampled_from([0, 1e-3, 50]),
    seed=st.integers(0, 1000),
)
def test_defaults_reach_the_exact_solution(n, weighted, ridge, seed, **shape):
    X, y = planted(80, n, seed=seed, **shape)
    weights = np.random.default_rng(seed).integers(0, 9, 80) / 3 if weighted else None
    run = fastlr.fit(X, y, weights=weights, ridge=ridge, solver="gd")
    assert correct_digits(run.coef, exact_fit(X, y, weights=weights, ridge=ridge)) >= 8
    assert (run.converged, run.stop_reason, run.learning_rate) == (True, "rounding", None)


def test_many_columns_at_a_condition_of_1000():
    X, y, exact = solved(200, 50, cond=1e3)
    assert_accurate(gradient_descent(X, y), exact, 8)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("rate", [None, 0.1])
@pytest.mark.parametrize("intercept", [True, False])
def test_scaling_never_changes_the_problem(scale, rate, intercept):
    X, y, w = modest()
    options = {"weights": w, "ridge": 5.0, "intercept": intercept}
    run = gradient_descent(X, y, scale=scale, learning_rate=rate, **options)
    assert_accurate(run, exact_fit(X, y, **options), 12)
    assert run.r2 == pytest.approx(fastlr.fit(X, y, **options).r2, rel=1e-12)
    assert run.costs[-1] == pytest.approx((run.rss + 5 * run.coef @ run.coef) / (2 * w.sum()))


HARD = {
    "timestamp": (1.7e9 + i, 0.5 * i + e),
    "units far apart": (np.c_[1e8 * a, 1e-8 * b], 2 * a + 3 * b + e),
    "float32": (np.float32(np.c_[2000 + a, b]), np.float32(2 * a + 3 * b + e)),
    "tiny": (1e-170 * np.c_[a, b], 2 * a + 3 * b + e),
    "huge": (1e170 * np.c_[a, b], 1e100 * (2 * a + 3 * b + e)),
    "tiny target": (np.c_[a, b], 1e-140 * (2 * a + 3 * b + e)),
    "far target": (np.c_[a, b], 1e12 + 2 * a + 3 * b + e),
    "constant column": (np.c_[a, 0 * a + 0.1], 2 * a + 5 + e),
}


@pytest.mark.parametrize("rate", [None, 0.5])
@pytest.mark.parametrize("case", HARD)
def test_offsets_and_units(case, rate, backend):
    X, y = HARD[case]
    assert_accurate(gradient_descent(X, y, learning_rate=rate), exact_fit(X, y), 12)


def test_nearly_collinear_columns():
    run = gradient_descent(np.c_[a, a + 1e-7 * b], 2 * a + 3 * b + e)
    assert_allclose(run.coef, [-29992189.85, 29992191.85], rtol=1e-7)


@pytest.mark.parametrize("cond", [1e6, 1e8])
def test_a_perfect_fit_is_followed_along_its_weak_directions(cond):
    X, y = planted(200, 8, cond=cond, noise=0)
    assert correct_digits(gradient_descent(X, y).coef, exact_fit(X, y)) >= 7


def test_fixed_steps_go_on_along_a_nearly_flat_valley(backend):
    X, y = np.c_[a, a + 1e-9 * b], 2 * a + 3 * b + e
    run = gradient_descent(X, y, learning_rate=0.5, max_iter=300, tol=0)
    assert_allclose(run.theta, textbook(X, y, 0.5, 300, "std")[0][-1], rtol=0, atol=1e-12)
    assert not run.converged


def test_a_stall_is_an_error():
    with pytest.raises(ConvergenceError, match=r'stalled .* pass scale="std"'):
        gradient_descent(*HARD["tiny"], scale=None)


DEPENDENT = {
    "duplicate": np.c_[a, b, a],
    "one-hot": np.c_[np.eye(5)[np.arange(200) % 5], a],
    "kelvin": np.c_[a, a + 273.15, b],
    "kelvin in float32": np.float32(np.c_[a, a + 273.15, b]),
    "constant but for rounding": np.c_[(a + 0.1) - a + 1, a],
    "few rows": np.random.default_rng(0).normal(size=(200, 300)),
}


@pytest.mark.filterwarnings("ignore::fastlr.RankWarning")
@pytest.mark.parametrize("rate", [None, 0.2])
@pytest.mark.parametrize("noise", [0, 100])
@pytest.mark.parametrize("case", DEPENDENT)
def test_dependent_columns_predict_alike_from_small_coefficients(case, noise, rate, backend):
    X, y = DEPENDENT[case], 2 * a + 3 * b + noise * e
    run, normal = gradient_descent(X, y, learning_rate=rate), fastlr.fit(X, y)
    assert_allclose(run.predict(X), normal.predict(X), atol=1e-4 if X.itemsize == 4 else 1e-11)
    assert_allclose(run.coef, normal.coef, atol=0.1)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_polynomial_in_calendar_years(intercept):
    x = 1990 + i / 6
    y, options = ((x - 2005) / 10) ** 3 + e, {"degree": 5, "intercept": intercept}
    run = gradient_descent(x, y, theta0=np.zeros(5 + intercept), **options)
    assert_allclose(run.predict(x), exact_fit(x, y, at=x, **options).predictions, atol=1e-11)
    assert_allclose(run.scales, fastlr.polynomial_features(x, 5).std(axis=0), rtol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("ridge", [0, 2])
def test_a_polynomial_starts_at_theta0(intercept, ridge):
    X, y, _ = modest(n=2)
    theta0, options = np.linspace(1, 2, 5 + intercept), {"degree": 2, "intercept": intercept}
    run = gradient_descent(X, y, theta0=theta0, ridge=ridge, **options)
    start = fastlr.cost(fastlr.polynomial_features(X, 2), y, theta0, intercept=intercept)
    assert run.costs[0] == pytest.approx(start + ridge * sum(theta0[-5:] ** 2) / 120, rel=1e-12)
    assert_accurate(run, exact_fit(X, y, ridge=ridge, **options), 11)


@pytest.mark.parametrize("rate", [None, 0.5])
@pytest.mark.parametrize("value", [0, 0.1, 1e30])
def test_a_constant_target(value, rate):
    run = gradient_descent(np.c_[a, b], np.full(200, value), learning_rate=rate)
    assert_allclose(run.theta, [value, 0, 0], atol=1e-14 * value)
    assert np.isnan(run.r2)


def test_a_constant_column_has_scale_one_and_can_stand_for_the_intercept(backend):
    X, y = np.c_[0 * a + 0.3, a], 2 * a + 5 + e
    run = gradient_descent(X, y, learning_rate=0.5, intercept=False)
    assert_allclose(run.scales, [1, a.std()], rtol=1e-14)
    assert_accurate(run, exact_fit(X, y, intercept=False), 12)


def test_scales_are_right_far_from_zero_without_an_intercept():
    assert_allclose(gradient_descent(1.7e9 + i, e, intercept=False).scales, i.std(), rtol=1e-14)


# Stopping


@pytest.mark.parametrize("scale", SCALES)
def test_tol_bounds_the_gradient_relative_to_its_start(scale, backend):
    X, y, _ = modest()
    run = gradient_descent(X, y, learning_rate=0.1, scale=scale, tol=1e-4, keep_path=True)
    A = scaled(X, scale, np.ones(len(y)), True)[0]
    sizes = np.linalg.norm((run.path[:, :1] + run.path[:, 1:] @ X.T - y) @ A, axis=1)
    assert sizes[-1] <= 1e-4 * sizes[0] < sizes[-2]
    assert (run.stop_reason, run.converged) == ("tol", True)


@pytest.mark.parametrize("rate", [None, 0.1])
def test_cost_tol_stops_at_the_first_small_fall(rate):
    X, y = planted(100, 20, cond=5)
    run = gradient_descent(X, 1000 * y, learning_rate=rate, cost_tol=1.0)
    falls = -np.diff(run.costs)
    assert falls[-1] < 1 <= falls[:-1].min()
    assert (run.stop_reason, run.converged) == ("cost_tol", True)


@pytest.mark.parametrize("rate", [None, 0.1])
def test_a_given_limit_warns_and_the_default_one_raises(rate, monkeypatch):
    X, y = planted(100, 20, cond=100)
    with pytest.warns(ConvergenceWarning, match="max_iter=5 ") as caught:
        short = gradient_descent(X, y, learning_rate=rate, max_iter=5)
    assert [warning.filename for warning in caught] == [__file__]
    assert (short.n_iter, short.converged, short.stop_reason) == (5, False, "max_iter")

    monkeypatch.setattr(descent, "MOST_FIXED_STEPS", 5)
    monkeypatch.setattr(descent, "MOST_CONJUGATE_STEPS", 5)
    with pytest.raises(ConvergenceError, match="did not converge in 5 steps") as error:
        gradient_descent(X, y, learning_rate=rate)
    assert_array_equal(error.value.fit.theta, short.theta)


@pytest.mark.parametrize("steps", [0, 1, 500])
def test_conjugate_steps_can_be_counted_exactly_too(steps):
    X, y, _ = modest()
    run = gradient_descent(X, y, max_iter=steps, tol=0, keep_path=True)
    assert run.n_iter == steps
    assert_allclose(run.costs, [fastlr.cost(X, y, t, intercept=True) for t in run.path], rtol=1e-12)


def test_ctrl_c_stops_a_long_run(run_python):
    code = """
        import signal, numpy as np, fastlr
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        x = np.arange(100.0)
        try:
            fastlr.gradient_descent(x, x, learning_rate=1e-12, max_iter=10**12)
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run_python(code) == "stopped"


def test_progress(capsys):
    gradient_descent(a, b, learning_rate=0.01, max_iter=25, tol=0, progress=True)
    assert "25/25" in capsys.readouterr().err


# Inputs and the result


@pytest.mark.parametrize("rate", [None, 0.3])
def test_several_targets_descend_as_each_would_alone(rate, backend):
    X, y, w = modest()
    Y, theta0 = np.c_[y, 1e-9 * X[:, 0] ** 2, 1e9 - y], np.arange(12.0).reshape(4, 3)
    options = {"learning_rate": rate, "weights": w, "ridge": 1.0, "keep_path": True}
    run = gradient_descent(X, Y, theta0=theta0, **options)
    assert run.path.shape == (run.n_iter + 1, 4, 3)
    assert_accurate(run, exact_fit(X, Y, weights=w, ridge=1.0), 12)
    for k in range(3):
        alone = gradient_descent(X, Y[:, k], theta0=theta0[:, k], **options)
        assert_allclose(run.costs[:3, k], alone.costs[:3], rtol=1e-9)
        assert_allclose(run.path[:3, :, k], alone.path[:3], rtol=1e-7)


@pytest.mark.parametrize("rate", [None, 0.3])
def test_missing_values(rate, backend):
    X, y, _ = modest()
    Y = np.c_[y, -y]
    X[4, 1] = Y[9, 1] = np.nan
    with pytest.raises(ValueError, match="X has a missing value in row 4, column 1"):
        gradient_descent(X, Y, learning_rate=rate)
    run = gradient_descent(X, Y, learning_rate=rate, missing="drop")
    assert_accurate(run, exact_fit(np.delete(X, [4, 9], 0), np.delete(Y, [4, 9], 0)), 12)
    assert (run.n_rows, run.n_dropped) == (58, 2)
    assert np.isnan(run.predict(X)[4]).all()


def test_a_table():
    table = pd.DataFrame({"a": a, "kind": np.array(list("pq"))[(b > 0) * 1], "y": a + b, "w": i})
    options = {"weights": "w", "degree": 2, "categories": {"kind": ["q", "p"]}}
    run, normal = gradient_descent(table, "y", **options), fastlr.fit(table, "y", **options)
    assert run.names == normal.names
    assert_allclose(run.predict(table.iloc[:, ::-1]), normal.predict(table), atol=1e-12)


def test_the_result_is_immutable_and_pickles():
    run = gradient_descent(*modest()[:2], learning_rate=0.5, keep_path=True)
    copy = pickle.loads(pickle.dumps(run))
    assert repr(copy) == repr(run)
    assert repr(run).startswith("Descent(intercept=")
    for name in ("theta", "costs", "path", "means", "scales"):
        assert_array_equal(getattr(copy, name), getattr(run, name))
        with pytest.raises(ValueError, match="read-only"):
            getattr(copy, name)[0] = 0


def test_auto_follows_the_plan_unless_a_solver_is_named(monkeypatch):
    X = np.random.default_rng(0).normal(size=(9, 9))
    assert fastlr.fit(X, X[0], ridge=1).method == "cholesky"
    monkeypatch.setattr("fastlr._models.least_squares._iterates", lambda design, spec: True)
    assert fastlr.fit(X, X[0], ridge=1).method == "gd"
    assert fastlr.fit(X, X[0], ridge=1, solver="normal").method == "cholesky"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"learning_rate": 0}, ValueError, "learning_rate must be above zero"),
        ({"learning_rate": -1}, ValueError, "learning_rate must be finite and not negative"),
        ({"learning_rate": "auto"}, TypeError, "learning_rate must be a number"),
        ({"scale": "minmax"}, ValueError, "scale must be"),
        ({"max_iter": 1e3}, TypeError, "max_iter must be an integer"),
        ({"max_iter": -1}, ValueError, "max_iter must be"),
        ({"tol": np.nan}, ValueError, "tol must be finite"),
        ({"cost_tol": -1}, ValueError, "cost_tol must be"),
        ({"theta0": [1]}, ValueError, r"shape \(1,\), but X and y need \(2,\)"),
        ({"theta0": [1, np.inf]}, ValueError, "theta0 has an infinite value in row 1"),
        ({"theta0": [1, 1e300]}, ValueError, "theta0 is so far"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        gradient_descent(a, b, **options)


@pytest.mark.parametrize("X", [np.eye(2), [[3.0, 4.0]], np.sin(np.arange(12) ** 2).reshape(3, 4)])
def test_the_stable_rate_without_an_intercept_and_with_few_rows(X):
    X = np.array(X)
    with pytest.raises(fastlr.DivergenceError) as caught:
        fastlr.gradient_descent(X, np.ones(len(X)), intercept=False, scale=None, learning_rate=50)
    assert caught.value.stable_rate == pytest.approx(2 * len(X) / np.linalg.norm(X, 2) ** 2)


def test_a_large_constant_target_has_no_slopes():
    X = np.random.default_rng(0).standard_normal((5, 2))
    assert fastlr.fit(X, np.full(5, 1.7e18), solver="gd").theta.tolist() == [1.7e18, 0, 0]
