"""Standard errors, summaries and intervals, against statsmodels and exact arithmetic."""

import json
import pickle
from fractions import Fraction
from html.parser import HTMLParser

import mpmath
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from reference import planted, solved, waves

import fastlr

pytestmark = pytest.mark.filterwarnings("ignore::fastlr.RankWarning")

KINDS = ["classic", "HC0", "HC1", "HC2", "HC3", "cluster"]
i, a, b, e = waves()


def sample(m=120, n=4, targets=()):
    """X, y with noise that grows along the first column, weights and clusters."""
    rng = np.random.default_rng(m + n)
    X = rng.standard_normal((m, n)) + 2
    noise = (rng.standard_normal((*targets, m)) * X[:, 0]).T
    y = X @ rng.standard_normal((n, *targets)) + noise
    return X, y, rng.uniform(0.2, 5, m), rng.integers(0, 17, m)


def fit(X, y, cov, clusters=None, **options):
    clusters = np.arange(len(y)) % 11 if clusters is None else clusters
    return fastlr.fit(X, y, cov=cov, clusters=clusters if cov == "cluster" else None, **options)


def peer(X, y, cov, clusters, weights=None, intercept=True):
    design = np.c_[np.ones(len(X)), X] if intercept else X
    model = sm.WLS(y, design, 1.0 if weights is None else weights, hasconst=intercept)
    if cov == "classic":
        return model.fit()
    return model.fit(
        cov_type=cov, use_t=True, cov_kwds={"groups": clusters} if cov == "cluster" else {}
    )


def exact_errors(X, y, cov="classic", degree=1, at=None):
    """Standard errors of theta, or of the means at some rows, from 120 digits."""

    def terms(X):
        rows = np.vectorize(mpmath.mpf, otypes=[object])(X.astype(float).reshape(len(X), -1))
        return np.hstack([rows[:, :1] ** 0, *(rows**power for power in range(1, degree + 1))])

    with mpmath.workdps(120):
        A = terms(X)
        (m, p), inverse = A.shape, np.array((mpmath.matrix((A.T @ A).tolist()) ** -1).tolist())
        shares = A @ inverse
        residuals = y - A @ (y @ shares)
        if cov == "classic":
            covariance = inverse * (residuals @ residuals / (m - p))
        else:
            power = {"HC2": 0.5, "HC3": 1}.get(cov, 0)
            scores = shares * (residuals / (1 - (shares * A).sum(axis=1)) ** power)[:, None]
            factor = Fraction(m, m - p) if cov == "HC1" else 1
            if cov == "cluster":
                scores = np.array([scores[label::11].sum(axis=0) for label in range(11)])
                factor = Fraction(11 * (m - 1), 10 * (m - p))
            covariance = scores.T @ scores * float(factor)
        rows = np.eye(p, dtype=int) if at is None else terms(at)
        return np.array([float(mpmath.sqrt(row @ covariance @ row)) for row in rows])


def errors_of_means(model, X):
    low, high = model.interval(X, kind="confidence")
    return (high - low) / 2 / scipy.special.stdtrit(model.summary().df, 0.975)


@pytest.mark.parametrize("cov", KINDS)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("degree", [1, 2])
def test_summary_agrees_with_statsmodels(cov, weighted, intercept, degree):
    X, y, weights, clusters = sample(n=3)
    options = {"weights": weights if weighted else None, "intercept": intercept}
    model = fit(X, y, cov, clusters, degree=degree, **options)
    found = model.summary(0.9)
    expected = peer(fastlr.polynomial_features(X, degree), y, cov, clusters, **options)
    low, high = expected.conf_int(0.1).T
    for name, value in {
        "estimate": expected.params,
        "stderr": expected.bse,
        "t": expected.tvalues,
        "p": expected.pvalues,
        "low": low,
        "high": high,
        "sigma": np.sqrt(expected.scale),
        "r2": expected.rsquared,
        "r2_adjusted": expected.rsquared_adj,
        "f": expected.fvalue,
        "f_p": expected.f_pvalue,
        "df_residual": expected.df_resid,
    }.items():
        assert_allclose(getattr(found, name), value, rtol=1e-8, err_msg=name)
    assert list(found.names) == ["intercept"] * intercept + list(model.names)
    assert not found.notes
    assert_allclose(model.covariance, expected.cov_params(), rtol=1e-8)


@pytest.mark.parametrize("cov", KINDS[:-1])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("weight", [None, 1e-30, 1.0])
def test_intervals_agree_with_statsmodels(cov, intercept, degree, weight):
    X, y, weights, _ = sample(n=2)
    weights, new = weight and weight * weights, 3 * X[:7] - 1
    new_weights = weight and weights[:7]
    model = fit(X, y, cov, weights=weights, intercept=intercept, degree=degree)
    terms = fastlr.polynomial_features(new, degree)
    expected = peer(fastlr.polynomial_features(X, degree), y, cov, None, weights, intercept)
    expected = expected.get_prediction(
        np.c_[np.ones(7), terms] if intercept else terms, weights=new_weights
    )
    for kind in "prediction", "confidence":
        limits = expected.conf_int(obs=kind == "prediction", alpha=0.2).T
        assert_allclose(model.interval(new, 0.8, kind, weights=new_weights), limits, rtol=1e-9)


@pytest.mark.parametrize(
    "name",
    [
        "Norris",
        "Pontius",
        "NoInt1",
        "NoInt2",
        "Filip",
        "Longley",
        *(f"Wampler{n}" for n in "12345"),
    ],
)
def test_nist_standard_errors_have_12_digits(reference_data, isa, name):
    table = np.loadtxt(reference_data / "nist" / f"{name}.csv", delimiter=",", skiprows=1)
    certified = json.loads((reference_data / "nist" / "certified.json").read_text())[name]
    options = {"degree": certified["degree"], "intercept": certified["intercept"]}
    found = fastlr.fit(table[:, 1:], table[:, 0], **options).summary()
    stderr = np.array(certified["stderr"], float)
    if not stderr.any():  # exact in decimal, so only the rounding of y is left
        assert (found.stderr < 1e-12 * abs(found.estimate)).all()
        assert "exact" in found.notes[0]
        return
    assert_allclose(found.stderr, stderr, rtol=1e-12)
    assert_allclose(found.sigma, float(certified["residual_sd"]), rtol=1e-12)
    assert_allclose(found.f, float(certified["F"]), rtol=1e-11)


@pytest.mark.parametrize("cov", ["classic", "HC3", "cluster"])
@pytest.mark.parametrize("cond", [1, 1e3, 2e4, 1e6, 1e9])
@pytest.mark.parametrize("noise", [1, 1e-11])
def test_six_digits_at_any_condition(cov, cond, noise):
    X, y = planted(60, 5, cond=cond, offset=10, units=6, noise=noise)
    model = fit(X, y, cov)
    assert_allclose(model.stderr, exact_errors(X, y, cov), rtol=1e-6)
    if noise == 1:
        assert_allclose(errors_of_means(model, X[:5]), exact_errors(X, y, cov, at=X[:5]), 1e-6)


@pytest.mark.parametrize("cond", [10, 5e3, 1e5, 1e8])
def test_six_digits_on_many_rows(cond):
    X, y, _ = solved(100, 12, cond=cond)
    copies, free = 1000, 100 - 13
    expected = exact_errors(X, y) * np.sqrt(free / (100 * copies - 13))
    found = fastlr.fit(np.tile(X, (copies, 1)), np.tile(y, copies)).stderr
    assert_allclose(found, expected, rtol=1e-6)


HARD = {
    "timestamp": (1.7e9 + i, 0.5 * i + e, 1),
    "float32": (np.float32(np.c_[2000 + a, b]), 2 * a + 3 * b + e, 1),
    "quintic in years": (1990 + i / 6, a, 5),
    "outlier": (np.c_[np.where(i == 30, 1e8, a), b], 2 * a + e, 1),
    "one quiet group": (
        np.c_[i < 100, (i < 100) * a, (i >= 100) * a],
        np.where(i < 100, e, 1e-7 * e),
        1,
    ),
}


@pytest.mark.parametrize("cov", KINDS)
@pytest.mark.parametrize("name", HARD)
def test_hard_designs(cov, name):
    X, y, degree = HARD[name]
    assert_allclose(fit(X, y, cov, degree=degree).stderr, exact_errors(X, y, cov, degree), 1e-6)


@pytest.mark.parametrize("cov", ["classic", "HC3", "cluster"])
@pytest.mark.parametrize(
    ("x_unit", "y_unit", "w_unit", "degree"),
    [
        (1e200, 1, 1, 1),
        (1e-200, 1, 1e-300, 1),
        (1, 1e200, 1e300, 1),
        (1, 1e-200, 1, 1),
        (1e-200, 1e-200, 1, 2),
        (1e-25, 1e25, 1e-25, 2),
    ],
)
def test_extreme_units(cov, x_unit, y_unit, w_unit, degree):
    X, y, weights, _ = sample(n=1)
    plain = fit(X, y, cov, weights=weights, degree=degree)
    model = fit(X * x_unit, y * y_unit, cov, weights=weights * w_unit, degree=degree)
    units = np.divide.accumulate([y_unit] + [x_unit] * degree)
    assert_allclose(model.stderr, plain.stderr * units, rtol=1e-10)
    assert_allclose(model.summary().p, plain.summary().p, rtol=1e-9)
    assert_allclose(model.summary().f, plain.summary().f, rtol=1e-9)
    limits = plain.interval(X[:3], weights=weights[:3])
    found = model.interval(X[:3] * x_unit, weights=weights[:3] * w_unit)
    assert_allclose(found, np.multiply(limits, y_unit), rtol=1e-10)


def test_rows_of_weight_zero_are_not_counted():
    model = fastlr.fit(a, 2 * a + e, weights=1.0 * (i < 100))
    assert model.stderr[1] == pytest.approx(0.001001924839, rel=1e-9)
    assert model.summary().df_residual == 98


@pytest.mark.parametrize("cov", KINDS)
def test_absent_rows_and_their_clusters_change_nothing(cov):
    X, y, weights, clusters = sample()
    weights[clusters == 3], X[clusters == 3] = 0, np.inf
    y[clusters == 5], X[np.argmax(clusters == 6), 1] = np.nan, np.nan
    kept = np.isfinite(X).all(axis=1) & np.isfinite(y)
    labels = np.where(clusters == 5, np.nan, clusters)
    found = fit(X, y, cov, labels, weights=weights, missing="drop").summary()
    expected = peer(X[kept], y[kept], cov, clusters[kept], weights[kept])
    assert_allclose(found.stderr, expected.bse, rtol=1e-10)
    assert_allclose(found.p, expected.pvalues, rtol=1e-9)
    assert "missing" in found.notes[0]


@pytest.mark.parametrize("cov", KINDS)
@pytest.mark.parametrize("k", [1, 3, 40])
def test_several_targets_are_each_their_own_fit(cov, k):
    X, y, weights, clusters = sample(targets=(k,))
    model = fit(X, y, cov, clusters, weights=weights)
    last = fit(X, y[:, -1], cov, clusters, weights=weights)
    found, expected = model.summary(), last.summary()
    for name in [
        "estimate",
        "stderr",
        "t",
        "p",
        "low",
        "high",
        "sigma",
        "r2",
        "r2_adjusted",
        "f",
        "f_p",
    ]:
        assert getattr(found, name).shape == (*np.shape(getattr(expected, name)), k)
        assert_allclose(getattr(found, name)[..., -1], getattr(expected, name), rtol=1e-9)
    assert_allclose(np.array(model.interval(X[:5]))[..., -1], last.interval(X[:5]))
    assert_allclose(model.covariance[..., -1], last.covariance)
    assert str(found).count("intercept") == min(k, 20)
    assert_array_equal(found.to_frame().loc[f"y{k - 1}", "p"], found.p[:, -1])


@pytest.mark.parametrize("cov", KINDS)
@pytest.mark.parametrize("form", [scipy.sparse.csr_array, scipy.sparse.csc_array])
def test_sparse_input(cov, form):
    X, y, weights, clusters = sample()
    X[X < 2] = 0
    dense, sparse = (fit(each, y, cov, clusters, weights=weights) for each in (X, form(X)))
    assert_allclose(sparse.stderr, dense.stderr, rtol=1e-10)
    assert_allclose(sparse.interval(form(X)), dense.interval(X), rtol=1e-10)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("cov", ["HC3", "cluster"])
def test_many_rows_and_more_clusters_than_are_summed_at_once(form, cov, monkeypatch):
    X, y, weights, _ = sample(100_000, 3)
    clusters = np.random.default_rng(0).integers(0, 25_000, len(y))
    weights[::9] = 0
    kept = weights > 0
    shares = np.linalg.pinv(np.c_[np.ones(len(y)), X] * np.sqrt(weights)[:, None])
    if cov == "cluster":
        expected = peer(X[kept], y[kept], cov, clusters[kept], weights[kept]).bse
    else:
        leverages = (shares.T * np.c_[np.ones(len(y)), X]).sum(axis=1) * np.sqrt(weights)
        residuals = (y - fastlr.fit(X, y, weights=weights).predict(X)) * np.sqrt(weights)
        expected = np.linalg.norm(shares * residuals / (1 - leverages), axis=1)
    assert_allclose(fit(form(X), y, cov, clusters, weights=weights).stderr, expected, rtol=1e-9)


levels = np.eye(5)[np.arange(200) % 5]
DEPENDENT = {  # X, the columns of an equivalent X of full rank, and what is identified in theta
    "duplicate": (np.c_[a, b, 3 * a], [0, 1], [0, 2]),
    "Kelvin": (np.c_[a + 273.15, a, 1e-8 * b], [1, 2], [3]),
    "full one-hot set": (np.c_[levels, a], [1, 2, 3, 4, 5], [6]),
    "constant": (np.c_[a, 0 * a + 0.1], [0], [1]),
    "tiny constant": (np.c_[a, 0 * a + 1e-30], [0], [1]),
    "zeros": (np.c_[a, 0 * a], [0], [0, 1]),
    "more columns than rows": (
        np.c_[a, np.outer(b, np.arange(1, 200) % 4 + 1)][:60],
        [0, 1],
        [0, 1],
    ),
}


@pytest.mark.parametrize("cov", ["classic", "HC3", "cluster"])
@pytest.mark.parametrize("name", DEPENDENT)
def test_only_identified_coefficients_have_errors(cov, name):
    X, columns, known = DEPENDENT[name]
    y = (2 * a + 3 * b + e)[: len(X)]
    model, reduced = fit(X, y, cov), fit(X[:, columns], y, cov)
    found, expected = model.summary(), reduced.summary()
    assert np.flatnonzero(np.isfinite(found.stderr)).tolist() == known
    places = [[-1, *columns].index(j - 1) for j in known]
    assert_allclose(found.stderr[known], expected.stderr[places], rtol=1e-8)
    assert_array_equal(np.isnan(found.p), np.isnan(found.stderr))
    assert found.df_residual == expected.df_residual
    assert found.f == pytest.approx(expected.f, rel=1e-7)
    assert "Not identified" in str(found)
    assert_allclose(model.interval(X), reduced.interval(X[:, columns]), atol=1e-9)
    broken = X[:1] + 1e-3 * np.eye(X.shape[1])[np.isnan(found.stderr[1:]).argmax()]
    assert np.isnan(model.interval(broken)).all()


def test_a_float32_column_does_not_blur_the_dependencies_of_others():
    table = pd.DataFrame({"a": a, "shifted": a + 1e-6, "b": np.float32(b)})
    assert np.isnan(fastlr.fit(table, e).stderr).tolist() == [True, True, True, False]


@pytest.mark.parametrize("cov", ["HC2", "HC3"])
def test_a_row_of_leverage_one_costs_only_its_own_coefficient(cov):
    X, y = np.c_[a, i == 7], 2 * a + e
    model = fit(X, y, cov)
    assert_allclose(model.stderr, [*fit(a[i != 7], y[i != 7], cov).stderr, np.nan])
    assert "'x1': they rest on a row of leverage one" in str(model.summary())
    assert np.isnan(model.summary().f)
    assert np.isnan(model.interval(X[6:9])[0]).tolist() == [False, True, False]


def test_too_few_clusters_for_an_f_test():
    X, y, _, clusters = sample()
    found = fit(X, y, "cluster", clusters % 3).summary()
    assert_allclose(found.stderr, peer(X, y, "cluster", clusters % 3).bse)
    assert (found.df, np.isnan(found.f), np.isnan(found.f_p)) == (2, True, True)
    assert "No F test" in str(found)


@pytest.mark.parametrize(
    ("shape", "options", "reason"),
    [
        ((30, 2), {"ridge": 1}, "ridge"),
        ((30, 2), {"solver": "gd"}, "gradient descent"),
        ((3, 2), {}, "no residual degrees of freedom"),
        ((3, 2), {"cov": "HC1"}, "no residual degrees of freedom"),
        ((5, 9), {"cov": "HC3"}, "no residual degrees of freedom"),
        ((5, 300), {"cov": "HC3"}, "no residual degrees of freedom"),
    ],
)
def test_where_errors_do_not_apply(shape, options, reason):
    X, y, _, _ = sample(*shape)
    model = fastlr.fit(X, y, **options)
    found = model.summary()
    for name in ["stderr", "t", "p", "low", "high", "sigma", "r2_adjusted", "f", "f_p"]:
        assert np.isnan(getattr(found, name)).all(), name
    assert np.isnan(model.stderr).all()
    assert np.isnan(model.covariance).all()
    assert_array_equal(found.estimate, model.theta)
    assert reason in str(found)
    assert "nan" not in str(found)
    with pytest.raises(ValueError, match=reason):
        model.interval(X)


@pytest.mark.parametrize("cov", KINDS)
def test_degenerate_fits_are_quiet(cov):
    exact = fit(i, 2 * i + 1, cov).summary()
    assert (exact.stderr < 1e-20).all()
    assert "exact" in str(exact)
    assert "exact" in str(fit(i, 0 * i, cov).summary())
    assert np.isnan(fit(0 * i, a, cov, intercept=False).summary().stderr).all()
    mean_only = fit(np.empty((200, 0)), a, cov).summary()
    assert mean_only.stderr == pytest.approx(
        peer(np.empty((200, 0)), a, cov, np.arange(200) % 11).bse
    )
    assert np.isnan(mean_only.f)


def test_interval_of_rows_with_missing_values():
    X, y, _, _ = sample()
    new = np.array([X[0], X[1] * np.nan])
    with pytest.raises(ValueError, match="missing value in row 1"):
        fastlr.fit(X, y).interval(new)
    low, high = fastlr.fit(X, y, missing="drop").interval(new)
    assert_array_equal([low, high], np.c_[fastlr.fit(X, y).interval(X[0]), [np.nan, np.nan]])


def test_tables_name_their_clusters():
    X, y, weights, clusters = sample(n=2)
    table = pd.DataFrame({"u": X[:, 0], "v": X[:, 1], "y": y, "w": weights})
    table["firm"] = [f"firm {label}" for label in clusters]
    model = fastlr.fit(table, "y", weights="w", cov="cluster", clusters="firm")
    expected = fit(X, y, "cluster", clusters, weights=weights)
    assert model.names == ("u", "v")
    assert_allclose(model.stderr, expected.stderr)
    assert_allclose(
        model.interval(table.iloc[:, ::-1], weights="w"), expected.interval(X, weights=weights)
    )


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_to_frame(library):
    found = fastlr.fit(np.c_[a, b], e).summary()
    frame = found.to_frame(library)
    names = frame.index if library == "pandas" else frame["name"]
    assert np.asarray(names).tolist() == ["intercept", "x0", "x1"]
    assert_array_equal(np.asarray(frame["stderr"]), found.stderr)


def test_names_stay_text():
    name = "<script>x</script> & $y$\x1b[2J\n"
    found = fastlr.fit(pd.DataFrame({name: a, "twice": 2 * a}), pd.DataFrame({name: e})).summary()
    tags, text, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), text.append
    parser.feed(found._repr_html_())
    assert tags == {"p", "span", "table", "thead", "tbody", "tr", "th", "td"}
    assert "".join(text).count("<script>x</script> & $y$") == 3  # the target, its row, the note
    assert "\x1b" not in str(found)


@pytest.mark.parametrize("cov", KINDS)
def test_statistics_survive_pickling_and_cannot_be_changed(cov):
    X, y, _, _ = sample()
    model = fit(X, y, cov)
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.stderr, model.stderr)
    assert str(copy.summary()) == str(pickle.loads(pickle.dumps(model.summary())))
    with pytest.raises(ValueError, match="read-only"):
        model.stderr[0] = 0


def test_stderr_needs_no_scipy(run_python):
    printed = run_python("""
        import sys
        sys.modules["scipy"] = None
        import fastlr
        model = fastlr.fit([1, 2, 3, 4], [1, 3, 2, 4], cov="cluster", clusters=[0, 1, 1, 0])
        print(model.stderr.shape)
        try:
            model.summary()
        except ImportError as error:
            print(error)
    """)
    assert printed.startswith("(2,)\nThis needs scipy")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov": "HC4"}, "cov must be one of"),
        ({"cov": None}, "cov must be one of"),
        ({"cov": "cluster"}, "needs clusters"),
        ({"clusters": i}, 'needs cov="cluster"'),
        ({"cov": "HC1", "ridge": 1}, "ridge"),
        ({"cov": "HC1", "solver": "gd"}, 'needs solver="normal"'),
        ({"cov": "cluster", "clusters": i[1:]}, "200 rows but clusters has 199"),
        ({"cov": "cluster", "clusters": 0 * i}, "at least 2 clusters"),
        ({"cov": "cluster", "clusters": np.where(i == 9, np.nan, i)}, "row 9"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        fastlr.fit(a, e, **options)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"level": 95}, ValueError, "between 0 and 1"),
        ({"level": np.nan}, ValueError, "between 0 and 1"),
        ({"level": "high"}, TypeError, "level must be a number"),
        ({"kind": "mean"}, ValueError, "kind must be"),
        ({"weights": -i}, ValueError, "negative value in row 1"),
    ],
)
def test_bad_intervals(options, error, message):
    with pytest.raises(error, match=message):
        fastlr.fit(a, e).interval(a, **options)


def test_a_model_of_a_constant_alone_says_why_it_has_no_f():
    summary = fastlr.fit(np.ones(9), np.sin(np.arange(9)), intercept=False).summary()
    assert np.isnan(summary.f)
    assert summary.notes == ("No F test: the model holds nothing but a constant.",)
