"""The search for a ridge strength, against refits of every fold."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_accurate, exact_fit, planted, waves

import fastlr

pytestmark = pytest.mark.filterwarnings("ignore::fastlr.RankWarning")

RIDGES = [0.0, 1e-9, 0.1, 3.0, 1e4]


def held_out(X, y, labels, ridges, weights=None, exact=False, **options):
    """Each row's residual at each strength, from a fit without its fold."""
    residuals = np.empty((len(ridges), *y.shape))
    for label in np.unique(labels):
        test = labels == label
        kept = None if weights is None else weights[~test]
        for step, ridge in enumerate(ridges):
            given = {"weights": kept, "ridge": ridge, **options}
            if exact:
                predicted = exact_fit(X[~test], y[~test], at=X[test], **given).predictions
            else:
                predicted = fastlr.fit(X[~test], y[~test], **given).predict(X[test])
            residuals[step, test] = y[test] - predicted
    return residuals


def labels_for(cv, rows):
    count = rows if cv == "loo" else cv
    return np.repeat(np.arange(count), [len(part) for part in np.array_split(range(rows), count)])


def random(m, n, targets=()):
    rng = np.random.default_rng(m + n)
    X = rng.standard_normal((m, n)) + 1
    y = X @ rng.standard_normal((n, *targets)) + 2 * rng.standard_normal((m, *targets))
    return X, y, rng.uniform(0.2, 5, m)


@pytest.mark.parametrize("cv", [4, "loo"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize(
    ("m", "n", "degree"), [(43, 5, 1), (41, 2, 3), (9, 14, 1), (11, 230, 1), (10, 20, 2)]
)
def test_errors_are_those_of_refits(cv, intercept, weighted, m, n, degree):
    X, y, weights = random(m, n, (2,))
    options = {"weights": weights if weighted else None, "intercept": intercept, "degree": degree}
    search = fastlr.ridge_cv(X, y, RIDGES, cv=cv, keep_residuals=cv == "loo", **options)
    labels = labels_for(cv, m)
    residuals = held_out(X, y, labels, RIDGES, **options)
    errors = np.average(residuals**2, axis=1, weights=options["weights"])
    assert_allclose(search.target_errors, errors, rtol=1e-9)
    assert_allclose(search.errors, errors.mean(axis=1), rtol=1e-9)
    assert search.ridge == RIDGES[np.argmin(search.errors)]
    for step, ridge in enumerate(RIDGES):
        fit = fastlr.fit(X, y, ridge=ridge, **options)
        assert_allclose(search.coefs[step], fit.coef, rtol=1e-9, atol=1e-12)
        assert_allclose(search.intercepts[step], fit.intercept, rtol=1e-9)
    if cv == "loo":
        assert_allclose(search.residuals, residuals, rtol=1e-8)
        return
    for fold in range(cv):
        rows = labels == fold
        w = weights[rows] if weighted else np.ones(rows.sum())
        spread = np.average((y[rows] - np.average(y[rows], 0, w)) ** 2, 0, w)
        assert_allclose(search.fold_errors[:, fold], np.average(residuals[:, rows] ** 2, 1, w))
        assert_allclose(search.fold_variances[fold], spread)
        assert_allclose(search.fold_weights[fold], w.sum())


i, a, b, e = waves(18)
HARD = {
    "timestamp": np.c_[1.7e9 + i, a],
    "units far apart": np.c_[1e-8 * b, 1e8 * a, i],
    "squares out of range": np.c_[1e-170 * b, 1e170 * a, i],
    "nearly collinear": np.c_[a, a + 1e-7 * b],
    "full one-hot set": np.c_[np.eye(3)[np.arange(18) % 3], a],
    "duplicate beside a tiny column": np.c_[1e9 * a, 2e9 * a, 1e-8 * b, i],
    "constant column": np.c_[a, 0 * a + 0.1],
    "only a constant": np.c_[0 * a + 0.1],
    "level with one row": np.c_[a, i == 4],
    "outlier": np.c_[np.where(i == 3, 1e9, a), b],
}


@pytest.mark.parametrize("cv", [3, "loo"])
@pytest.mark.parametrize("name", HARD)
def test_hard_designs_against_exact_arithmetic(cv, name):
    X, y, ridges = HARD[name], 2 * a + 3 * b + e, [0.0, 1e-15, 1.0, 1e16]
    search = fastlr.ridge_cv(X, y, ridges, cv=cv)
    residuals = held_out(X, y, labels_for(cv, len(y)), ridges, exact=True)
    assert_allclose(search.errors, (residuals**2).mean(axis=1), rtol=1e-6)
    assert_accurate(search.fit, exact_fit(X, y, ridge=search.ridge))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "change",
    [
        lambda X, y: (X, y),
        lambda X, y: (X + 300, y + 1e9),
        lambda X, y: (X + 1e9, y),
        lambda X, y: (X * np.geomspace(1e-3, 1e3, X.shape[1]), y),
        lambda X, y: (X * 1e-40, y * 1e40),
        lambda X, y: (X * 1e-120, y * 1e120),
        lambda X, y: (np.vstack([X[1] + 1e-6 * X[0], X[1:]]), y),
        lambda X, y: (scipy.sparse.csr_array(X * (X > 1)), y),
    ],
)
def test_the_path_of_a_wide_search_is_that_of_fits(change, intercept):
    X, y, weights = random(14, 260, (2,))
    X, y = change(X, y)
    options = {"weights": weights * (np.arange(14) != 5), "intercept": intercept}
    search = fastlr.ridge_cv(X, y, RIDGES, cv="loo", **options)
    for step, ridge in enumerate(RIDGES):
        fit = fastlr.fit(X, y, ridge=ridge, **options)
        assert_allclose(search.coefs[step], fit.coef, rtol=0, atol=1e-12 * abs(fit.coef).max())
        assert_allclose(search.intercepts[step], fit.intercept, rtol=1e-10)


def test_leave_one_out_with_many_uneven_units():
    X, y = planted(60, 30, cond=100, offset=10, units=9)
    ridges = [1e-12, 1.0, 1e12]
    search = fastlr.ridge_cv(X, y, ridges, cv="loo", keep_residuals=True)
    assert_allclose(search.residuals, held_out(X, y, np.arange(60), ridges), rtol=1e-7)


@pytest.mark.parametrize("cv", [4, "loo"])
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_choice_ignores_the_unit_of_y(cv, unit):
    X, y, _ = random(30, 12)
    expected = fastlr.ridge_cv(X, y, RIDGES, cv=cv).ridge
    assert expected != RIDGES[0]
    assert fastlr.ridge_cv(X, y * unit, RIDGES, cv=cv).ridge == expected


@pytest.mark.parametrize("cv", [4, "loo"])
@pytest.mark.parametrize("n", [3, 240])
def test_absent_rows_change_nothing(cv, n):
    X, y, weights = random(40, n)
    weights[:12], X[3], y[20], X[39, 1] = 0, np.inf, np.nan, np.nan
    present = np.setdiff1d(np.arange(12, 39), [20])
    search = fastlr.ridge_cv(X, y, RIDGES, cv=cv, weights=weights, missing="drop")
    alone = fastlr.ridge_cv(X[present], y[present], RIDGES, cv=cv, weights=weights[present])
    assert_allclose(search.errors, alone.errors, rtol=1e-10)
    assert (search.fit.n_rows, search.fit.n_dropped) == (26, 2)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, scipy.sparse.csc_array])
@pytest.mark.parametrize("n", [4, 210])
@pytest.mark.parametrize("kind", ["count", "runs", "interleaved", "loo"])
def test_folds_by_label_and_sparse_input(form, n, kind):
    X, y, _ = random(18, n)
    X[X < 1] = 0
    runs, turns = labels_for(3, 18), np.array(list("bca"))[np.arange(18) % 3]
    cv, labels = {
        "count": (3, runs),
        "runs": (runs, runs),
        "interleaved": (turns, turns),
        "loo": ("loo", np.arange(18)),
    }[kind]
    search = fastlr.ridge_cv(form(X), y, RIDGES, cv=cv)
    assert_allclose(search.errors, (held_out(X, y, labels, RIDGES) ** 2).mean(axis=1), rtol=1e-9)


@pytest.mark.parametrize("cv", [3, "loo"])
@pytest.mark.parametrize("n", [3, 210])
def test_many_targets_of_uneven_size_with_a_missing_value(cv, n):
    X, y, weights = random(16, n, (70,))
    y *= np.geomspace(1e-60, 1e60, 70)
    y[15, 40], X[0, 0] = np.nan, 1e6
    search = fastlr.ridge_cv(X, y, RIDGES, cv=cv, weights=weights, missing="drop")
    X, y, weights = X[:15], y[:15], weights[:15]
    residuals = held_out(X, y, labels_for(cv, 15), RIDGES, weights)
    assert_allclose(search.target_errors, np.average(residuals**2, 1, weights), rtol=1e-7)
    assert search.ridge == RIDGES[np.argmin(search.errors)]
    assert_allclose(search.fit.coef, search.coefs[RIDGES.index(search.ridge)], rtol=1e-7)


def test_more_folds_than_are_held_at_once(monkeypatch):
    monkeypatch.setattr("fastlr._models.folds._HELD_CELLS", 0)
    X, y, _ = random(37, 3)
    by_row = fastlr.ridge_cv(X, y, RIDGES, cv="loo")
    assert_allclose(fastlr.ridge_cv(X, y, RIDGES, cv=37).errors, by_row.errors, rtol=1e-12)


def test_tables_with_categories_and_a_column_of_folds():
    X, y, weights = random(30, 2)
    level, turns = np.arange(30) % 2, np.arange(30) % 3
    table = pd.DataFrame({"u": X[:, 0], "v": level, "y": y, "w": weights, "fold": turns})
    search = fastlr.ridge_cv(table, "y", RIDGES, cv="fold", weights="w", categories=["v"])
    expected = fastlr.ridge_cv(np.c_[X[:, 0], level], y, RIDGES, cv=turns, weights=weights)
    assert search.fit.names == ("u", "v[1]")
    assert_allclose(search.errors, expected.errors)


def test_a_search_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="at most 10,000"):
        fastlr.ridge_cv(scipy.sparse.eye_array(10_001), np.ones(10_001), RIDGES)


def test_the_result_pickles_and_owns_its_arrays():
    X, y, _ = random(30, 3)
    ridges = np.array(RIDGES)
    search = pickle.loads(pickle.dumps(fastlr.ridge_cv(X, y, ridges)))
    assert not np.shares_memory(fastlr.ridge_cv(X, y, ridges).ridges, ridges)
    assert search.coefs.shape == (5, 3)
    assert search.fold_errors.shape == (5, 5)
    assert_array_equal(search.fit.coef, search.coefs[RIDGES.index(search.ridge)])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"ridges": []}, ValueError, "one or more"),
        ({"ridges": [1, -1]}, ValueError, "negative"),
        ({"ridges": [1, np.nan]}, ValueError, "ridges has a missing"),
        ({"cv": 1}, ValueError, "at least 2"),
        ({"cv": 21}, ValueError, "there are 20"),
        ({"cv": 2.5}, TypeError, "count of folds"),
        ({"cv": "all"}, ValueError, "count of folds"),
        ({"cv": [0, 1]}, ValueError, "20 rows"),
        ({"cv": [7] * 20}, ValueError, "one fold"),
        ({"keep_residuals": True}, ValueError, "loo"),
        ({"y": np.r_[np.ones(17), np.nan, 1, 1]}, ValueError, "row 17"),
        ({"weights": np.eye(20)[0], "cv": "loo"}, ValueError, "at least 2 rows"),
    ],
)
def test_bad_arguments(options, error, message):
    X, y, _ = random(20, 2)
    with pytest.raises(error, match=message):
        fastlr.ridge_cv(**{"X": X, "y": y, "ridges": [1.0]} | options)
