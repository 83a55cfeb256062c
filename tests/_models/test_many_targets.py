"""Many targets share one factor and one product, and each keeps the promises of a single one."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_accurate, correct_digits, exact_fit, planted

import fastlr

pytestmark = pytest.mark.filterwarnings("ignore::fastlr.RankWarning")

SEEDS = 60


def targets_of_every_kind(rng, X, count):
    """Noisy, nearly perfect, perfect, pure noise, constant and zero, in any units and offsets."""
    X = np.asarray(X, float)
    spread = X.std(axis=0)
    signal = (X - X.mean(axis=0)) / np.where(spread, spread, 1)
    Y = signal @ rng.standard_normal((X.shape[1], count))
    Y += rng.standard_normal(Y.shape) * rng.choice([1e3, 1, 0.3, 1e-3, 1e-7, 0], count)
    Y += rng.choice([0, 0, 3, 1e4, 1e9], count)
    Y *= 10.0 ** rng.choice([0, 0, -30, 5, 100], count)
    Y[:, rng.integers(count)] = 0
    Y[:, rng.integers(count)] = 7
    Y[:, rng.integers(count)] = X[:, 0]
    return Y


def draw(seed, wide, **fixed):
    """X, Y and options, with each property of the problem drawn on its own."""
    rng = np.random.default_rng(seed)
    if wide:
        m = int(rng.integers(3, 14))
        X = rng.standard_normal((m, int(rng.choice([20, 60, 230]))))
        X[1] = X[0] + rng.choice([1, 1e-2, 1e-5, 0]) * X[1]
        X = (X + rng.choice([0, 3, 1e4])) * 10.0 ** rng.uniform(-1, 1, X.shape[1])
    else:
        n = int(rng.integers(1, 9))
        m = int(rng.choice([n + 2, 40, 300]))
        X, _ = planted(
            m,
            n,
            cond=10 ** rng.uniform(0, rng.choice([2, 9])) if n > 1 else 1,
            rank=n - 1 if n > 2 and rng.random() < 0.2 else None,
            offset=rng.choice([0, 2, 1e3]),
            units=rng.choice([0, 3]),
            seed=seed,
        )
    options = {"intercept": rng.random() < 0.6, "ridge": rng.choice([0, 0, 1e-6, 0.01, 50])}
    options |= fixed
    if not options["intercept"]:  # Offsets would then take the condition number past 1e9.
        X = X - X[0] * (0.99 if wide else 1)
    if rng.random() < 0.35:
        options["weights"] = rng.uniform(0.1, 3, m) ** rng.choice([1, 6])
        options["weights"][-1] *= m < 20
    Y = targets_of_every_kind(rng, X, int(rng.choice([7, 40, 90])))
    order = rng.choice(["C", "F"], 2)
    return np.asarray(X, order=order[0]), np.asarray(Y, order=order[1]), options


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_target_has_twelve_digits(seed, wide):
    X, Y, options = draw(seed, wide)
    assert_accurate(fastlr.fit(X, Y, **options), exact_fit(X, Y, **options))


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("seed", range(SEEDS))
def test_solve_has_twelve_digits_for_every_target(seed, wide):
    X, Y, options = draw(10_000 + seed, wide, intercept=False)
    del options["intercept"]
    exact = exact_fit(X, Y, intercept=False, **options)
    assert correct_digits(fastlr.solve(X, Y, **options), exact) >= 12


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_each_target_takes_its_own_ridge(seed, wide):
    X, Y, options = draw(20_000 + seed, wide)
    rng = np.random.default_rng(seed)
    strengths = np.r_[10.0 ** rng.uniform(-6, 6, 6), rng.choice([0, 1])]
    ridges = rng.choice(strengths, Y.shape[1])
    fit = fastlr.fit(X, Y, **options | {"ridge": ridges})
    for ridge in np.unique(ridges):
        chosen = ridges == ridge
        part = replace(
            exact := exact_fit(X, Y[:, chosen], **options | {"ridge": ridge}),
            coef=fit.coef[:, chosen],
            intercept=fit.intercept[chosen],
            rss=fit.rss[chosen],
        )
        assert_accurate(part, exact)


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_polynomials_through_many_series(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 1, (60, rng.integers(1, 3))) + rng.choice([0, 2000])
    options = {"degree": int(rng.integers(2, 5)), "ridge": rng.choice([0, 0, 0.01])}
    Y = targets_of_every_kind(rng, np.c_[x, (x - x.mean(axis=0)) ** 2], 50)
    fit, exact = fastlr.fit(x, Y, **options), exact_fit(x, Y, at=x[:5], **options)
    assert_accurate(fit, exact)
    size = np.abs(exact.y_mean) * 1e-4 + exact.y_scale
    assert np.all(np.abs(fit.predict(x[:5]) - exact.predictions) <= 1e-11 * size)


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.uint8, np.int64])
def test_targets_of_any_type(isa, dtype):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((101, 5))
    Y = (100 + 5 * X @ rng.standard_normal((5, 131)) + rng.standard_normal((101, 131))).astype(
        dtype
    )
    for held in Y, np.asfortranarray(Y), Y[:, ::2]:
        assert_accurate(fastlr.fit(X, held), exact_fit(X, held))


@pytest.fixture
def series():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 6)) + 3
    return X, X @ rng.standard_normal((6, 3000)) + rng.standard_normal((200, 3000))


def test_sparse_features_give_the_fit_of_dense_ones(series):
    X, Y = series
    X = X * (X > 3.5)
    assert_allclose(
        fastlr.fit(scipy.sparse.csr_array(X), Y).theta, fastlr.fit(X, Y).theta, rtol=0, atol=1e-11
    )


def test_a_missing_target_is_named_or_drops_its_row(series):
    X, Y = series
    Y[17, 2500] = np.nan
    with pytest.raises(ValueError, match=r"row 17.*2500|2500.*row 17"):
        fastlr.fit(X, Y)
    kept = np.arange(len(X)) != 17
    fit = fastlr.fit(X, Y, missing="drop")
    assert fit.n_rows == 199
    assert_allclose(fit.theta, fastlr.fit(X[kept], Y[kept]).theta, rtol=0, atol=1e-11)


def test_the_bits_are_the_same_on_any_number_of_threads(series, set_threads):
    results = []
    for count in 1, 2, 5:
        set_threads(count)
        results.append([(fit := fastlr.fit(*series)).theta.tobytes(), fit.rss.tobytes()])
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("cov", ["classic", "HC1"])
def test_statistics_are_those_of_each_target_alone(series, cov):
    X, Y = series
    fit = fastlr.fit(X, Y, cov=cov)
    for target in 0, 1234, 2999:
        alone = fastlr.fit(X, Y[:, target], cov=cov)
        assert_allclose(fit.stderr[:, target], alone.stderr, rtol=1e-9)
        assert_allclose(fit.r2[target], alone.r2, rtol=1e-9)
        assert_allclose(fit.predict(X)[:, target], alone.predict(X), rtol=0, atol=1e-11)


@pytest.mark.parametrize("ridge", [0, np.geomspace(0.01, 100, 3000)], ids=["none", "one each"])
def test_the_fit_can_be_saved(series, tmp_path, ridge):
    X, Y = series
    fit = fastlr.fit(X, Y, ridge=ridge)
    fit.save(tmp_path / "fit.npz")
    for restored in fastlr.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(fit)):
        assert_array_equal(restored.theta, fit.theta)
        assert_array_equal(restored.predict(X), fit.predict(X))


def test_targets_along_the_weakest_direction_keep_their_digits():
    X, Y, options = draw(10_391, wide=True, intercept=False)
    exact = exact_fit(X, Y, **options)
    assert correct_digits(fastlr.solve(X, Y, weights=options["weights"]), exact) >= 12


@pytest.mark.parametrize("seed", range(SEEDS))
def test_streams_keep_ten_digits_for_every_target(seed):
    X, Y, options = draw(30_000 + seed, wide=False)
    exact = exact_fit(X, Y, **options)
    weights = options.pop("weights", np.ones(len(X)))
    cuts = np.split(np.arange(len(X)), [1, len(X) // 2])
    fit = fastlr.fit_batches([(X[rows], Y[rows], weights[rows]) for rows in cuts], **options)
    assert correct_digits(fit.coef, exact) >= 10
    assert np.all(np.abs(fit.rss - exact.rss) <= 1e-9 * exact.rss + 1e-24 * exact.y_squares)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_stream_of_tables_with_new_levels_and_powers(series, tmp_path, intercept):
    X, Y = series
    table = {"a": X[:, 0] + 1e3, "b": X[:, 1], "kind": np.repeat([*"pqrs"], 50)}
    options = {"degree": 2, "intercept": intercept}
    stream = fastlr.Accumulator(**options)
    for rows in slice(120, 200), slice(0, 120):
        stream.update({name: column[rows] for name, column in table.items()}, Y[rows])
        stream.save(tmp_path / "stream.npz")
        stream = fastlr.load(tmp_path / "stream.npz")
    found, whole = stream.solve(), fastlr.fit(table, Y, **options)
    assert found.names == whole.names
    assert_allclose(found.predict(table), whole.predict(table), rtol=0, atol=1e-9)
    assert_allclose(found.stderr, whole.stderr, rtol=1e-6)
    assert_allclose(found.r2, whole.r2, rtol=1e-8)


def test_a_stream_grows_linearly_with_its_targets():
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((20, 3)), rng.standard_normal((20, 50_000))
    stream = fastlr.Accumulator().update(X[:9], Y[:9]).update(X[9:], Y[9:])
    assert len(pickle.dumps(stream)) < 120 * Y.shape[1]
    assert_allclose(stream.solve().theta, fastlr.fit(X, Y).theta, rtol=0, atol=1e-11)


def test_targets_whose_squares_underflow_keep_their_statistics(series):
    X, Y = series
    tiny, usual = fastlr.fit(X, Y[:, :60] * 1e-170), fastlr.fit(X, Y[:, :60])
    assert_allclose(tiny.r2, usual.r2, rtol=1e-9)
    assert_allclose(tiny.stderr * 1e170, usual.stderr, rtol=1e-9)


@pytest.mark.parametrize("intercept", [False, True])
def test_targets_that_float32_has_rounded_keep_their_rss(isa, intercept):
    rng = np.random.default_rng(0)
    X = np.float32(rng.standard_normal((150, 5)) + intercept)
    Y = X @ np.float32(rng.standard_normal((5, 70)))
    assert_accurate(fastlr.fit(X, Y, intercept=intercept), exact_fit(X, Y, intercept=intercept))


@pytest.mark.parametrize("targets", [1, 40])
def test_a_square_system_leaves_no_residual(targets):
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((14, 14)), rng.standard_normal((14, targets))
    fit = fastlr.fit(X, Y, intercept=False)
    assert_accurate(fit, exact_fit(X, Y, intercept=False))
    assert not fit.rss.any()


@pytest.mark.parametrize("cond", [300, 1e3, 3e3])
def test_whitening_holds_when_rows_repeat(cond):
    rng = np.random.default_rng(0)
    X, _ = planted(20, 12, cond=cond, seed=0)
    Y = rng.standard_normal((20, 60))
    fit = fastlr.fit(np.tile(X, (64, 1)), np.tile(Y, (64, 1)), intercept=False)
    assert correct_digits(fit.coef, exact_fit(X, Y, intercept=False)) >= 12


def test_columns_in_very_different_units_without_an_intercept():
    rng = np.random.default_rng(0)
    a, b, c = rng.standard_normal((3, 150))
    Y = rng.standard_normal((150, 100))
    for X in np.c_[a * 0 + 1, 1.7e18 + 6e10 * np.arange(150), a], np.c_[a, a + 1e-7 * b, 1e18 * c]:
        assert correct_digits(fastlr.solve(X, Y), exact_fit(X, Y, intercept=False)) >= 12


@pytest.mark.parametrize("repeats", [150, 1500])
@pytest.mark.parametrize(("offset", "ridge"), [(1000, 0), (30, 0.3)])
def test_runs_of_repeated_rows(isa, repeats, offset, ridge):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((20, 9)) + offset * rng.standard_normal((20, 1))
    Y = X @ rng.standard_normal((9, 60))
    fit = fastlr.fit(X.repeat(repeats, 0), Y.repeat(repeats, 0), ridge=ridge)
    assert_accurate(fit, exact_fit(X, Y, weights=np.full(20, float(repeats)), ridge=ridge))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_ridge_for_each_target_with_a_repeated_row_or_column(axis):
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((16, 16)), rng.standard_normal((16, 12))
    X.swapaxes(0, axis)[1] = X.swapaxes(0, axis)[0]
    ridges = np.geomspace(1e-3, 1e3, 12)
    for coef, y, ridge in zip(fastlr.solve(X, Y, ridge=ridges).T, Y.T, ridges, strict=True):
        assert correct_digits(coef, exact_fit(X, y, ridge=ridge, intercept=False)) >= 12


@pytest.mark.parametrize("n", [8, 16, 40])
def test_one_close_target_among_others_is_refined_in_its_own_units(isa, n):
    rng = np.random.default_rng(n)
    X = rng.standard_normal((400, n))
    for noise in np.geomspace(1e-2, 1e-4, 9):
        Y = 1000 * rng.standard_normal((400, 8))
        Y[:, 0] = 1000 * X @ rng.standard_normal(n) / n**0.5 + noise * Y[:, 0]
        coef = fastlr.fit(X, Y, intercept=False).coef
        assert_allclose(coef, np.linalg.lstsq(X, Y, rcond=None)[0], atol=1e-8)


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_long_or_numerous_targets_have_the_digits_of_single_ones(seed):
    rng = np.random.default_rng(seed)
    n, k = int(rng.choice([3, 7, 8, 23, 60])), int(rng.choice([9, 50, 190, 700]))
    m = int(rng.choice([n + 5, 150, 400, 7000]))
    X, _ = planted(m, n, cond=10 ** rng.uniform(0, 6), seed=seed)
    Y = targets_of_every_kind(rng, X, k)
    options = {"intercept": seed % 2 == 0, "ridge": rng.choice([0, 0.01])}
    if seed % 3 == 0:
        options["weights"] = rng.uniform(0.1, 3, m)
    fit = fastlr.fit(np.asarray(X, order=rng.choice(["C", "F"])), Y, **options)
    for t in rng.choice(k, 9, replace=False):
        alone = fastlr.fit(X, Y[:, t], **options)
        spread = Y[:, t].std() if options["intercept"] else np.sqrt(np.mean(Y[:, t] ** 2))
        size = max(abs(alone.coef * X.std(axis=0)).max(), spread)
        assert abs((fit.coef[:, t] - alone.coef) * X.std(axis=0)).max() <= 2e-12 * size
        assert_allclose(fit.rss[t], alone.rss, rtol=2e-9, atol=1e-27 * (Y[:, t] ** 2).sum())


@pytest.mark.parametrize("named", [dict, pd.Series])
def test_ridges_by_name_find_their_targets(named):
    table = pd.DataFrame(np.random.default_rng(0).standard_normal((30, 3)), columns=[*"xyz"])
    fit = fastlr.fit(table, ["y", "z"], ridge=named({"z": 100.0, "y": 0.0}))
    assert_array_equal(fit.coef, fastlr.fit(table, ["y", "z"], ridge=[0, 100]).coef)
    with pytest.raises(ValueError, match="ridge names 'x' and 'y', but y has the columns 'y' and"):
        fastlr.fit(table, ["y", "z"], ridge=named({"x": 1.0, "y": 2.0}))
    with pytest.raises(ValueError, match="y has no names"):
        fastlr.fit(table["x"], table[["y", "z"]].to_numpy(), ridge=named({"z": 1.0, "y": 2.0}))


def test_a_summary_names_exact_targets_and_stays_short():
    rng = np.random.default_rng(0)
    Y = rng.standard_normal((30, 500))
    Y[:, 300] = 0
    text = str(fastlr.fit(rng.standard_normal(30), Y).summary())
    assert "The fit of 'y300' is exact" in text
    assert "Not shown: 480 more targets" in text
    assert text.count("sigma") == 20
