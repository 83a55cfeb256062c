"""The benchmark's references, verdicts and output, on tiny data. No time is ever asserted."""

import itertools
import json
import os
import subprocess
import sys
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from fastlr.bench import (
    _accuracy,
    _cli,
    _draws,
    _jobs,
    _problems,
    _reference,
    _ridge_problems,
    _speed,
    _survey,
    _sweep,
    _timing,
)
from fastlr.bench import _contenders as contenders
from fastlr.bench._refinement import refined_coef
from fastlr.bench._report import duration, markdown, ratio

LIMITS = (1e10, 1e11)


def tiny(job):
    most = (1000, 6, 5) if job.shape[0] >= job.shape[1] else (12, 30)
    return replace(job, shape=tuple(map(min, job.shape, most)))


def cells(output):
    lines = [line for line in output.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def bench(*arguments):
    return _cli.main(_cli.parse([str(argument) for argument in arguments]))


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(_timing, "PAUSE", 0)
    monkeypatch.setattr(_timing, "TOO_SLOW_TO_REPEAT", 0)


@pytest.fixture
def _tiny_jobs(monkeypatch):
    jobs = [tiny(job) for job in _jobs.JOBS if job.quick][:3:2]
    monkeypatch.setattr(_speed, "JOBS", jobs)


def test_moments_are_exact_across_chunks_and_magnitudes(monkeypatch):
    monkeypatch.setattr(_reference, "CHUNK_ROWS", 7)
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30, 3)) * [1e-30, 1, 1e30] * 10.0 ** rng.integers(-9, 9, (30, 1))
    y = rng.standard_normal(30)
    Z = np.frompyfunc(Fraction, 1, 1)(np.c_[np.ones(30), X, y])
    assert (_reference.exact_moments(X, y) == Z.T @ Z).all()


def test_exact_solution_survives_nearly_equal_columns():
    i = np.arange(40.0)
    X = np.c_[i, i + 2.0**-40 * (i % 3)]
    moments = _reference.exact_moments(X, 3 * X[:, 0] - 2 * X[:, 1] + 7)
    assert _reference.exact_coef(moments, intercept=True).tolist() == [3, -2]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("make", [_problems.normal, _problems.single_precision, _problems.cubic])
def test_the_cheap_reference_agrees_with_the_exact_one(make, intercept):
    problem = make(3000, 3)
    exact = _problems.ExactProblem(problem.features, problem.y)
    assert exact.digits(problem.solution(intercept), intercept=intercept) > 14.8


@pytest.mark.parametrize("cond", [1e3, 1e9])
def test_the_planted_condition_number_holds_after_scaling(cond):
    X = _problems.conditioned(2000, 8, cond).X
    assert cond / 2 < np.linalg.cond((X - X.mean(axis=0)) / X.std(axis=0)) < cond * 2


@pytest.mark.parametrize(
    ("found", "digits"), [([1, 2], 15), ([1.002, 2], 3), ([9, 2], 0), ([np.nan, 2], 0)]
)
def test_correct_digits(found, digits):
    assert _reference.correct_digits(np.array(found), np.array([1.0, 2])) == pytest.approx(digits)


@pytest.mark.parametrize("job", _jobs.JOBS, ids=lambda job: job.name)
def test_every_contender_solves_the_job_that_it_is_timed_on(job):
    results = _speed.run_job(tiny(job), LIMITS, budget=0)
    assert [r.contender for r in results] == [c.name for c in job.contenders]
    for contender, result in zip(job.contenders, results, strict=True):
        ours = result.contender == "fastlr"
        if result.note.endswith("is not installed"):
            continue
        if not ours and any(word in job.name for word in ("cond", "duplicate", "timestamp")):
            continue  # Peers may get these wrong: that is what the jobs show.
        assert result.seconds is not None, result
        if contender.judge:
            theirs = 1 if job.name.startswith("lasso") else 4 if "float32" in job.name else 9
            assert result.digits > (12 if ours else theirs), result


def test_job_names_are_distinct():
    assert len({job.name for job in _jobs.JOBS}) == len(_jobs.JOBS)


def test_missing_failing_and_wrong_peers_are_shown_as_such():
    def peer(name, prepare):
        return contenders.Contender(name, prepare, contenders.through_origin)

    absent = peer("absent", lambda p: __import__("no_such_peer"))
    broken = peer("broken", lambda p: lambda: 1 / 0)
    sloppy = peer("sloppy", lambda p: lambda: p.solution(False) * 1.001)
    job = _jobs.Job("{}", (200, 9), (contenders.fit, absent, broken, sloppy))
    _, _, _, *rows = cells(_speed.report(_speed.run_job(job, LIMITS, budget=0)))
    assert rows[0][-1] == "no_such_peer is not installed"
    assert rows[1][-1] == "failed: ZeroDivisionError: division by zero"
    assert 3 <= float(rows[2][3]) < 3.5


def test_wins_and_losses_show():
    times = {"fastlr": 2.0, "slow": 8.0, "quick": 1.0}
    results = [_speed.Result("job", name, seconds) for name, seconds in times.items()]
    _speed.compare(results, limit=1.5)
    assert [row[2:] for row in cells(_speed.report(results))[2:]] == [
        ["2 s", "at 75% of the limit"],
        ["8 s", "4× faster"],
        ["1 s", "2× slower"],
    ]


def test_the_limit_is_the_longer_of_reading_and_arithmetic():
    problem = _problems.normal(100, 3)
    assert _speed.least_seconds(problem, (1, 1e9)) == 3200
    assert _speed.least_seconds(problem, (1e9, 1)) == 909


@pytest.mark.parametrize(
    ("times", "cliffs"), [([10, 11, 12, 13], []), ([10, 11, 30, 31], [2]), ([20, 11, 12, 13], [0])]
)
def test_cliffs(times, cliffs):
    points = [_sweep.Point("columns", "", 1000, 30 + i, t, 1) for i, t in enumerate(times)]
    _sweep.mark_cliffs(points)
    assert [i for i, point in enumerate(points) if point.cliff] == cliffs


def test_formatting():
    assert [duration(t) for t in (6.04e-6, 0.0123, 1234)] == ["6.04 µs", "12.3 ms", "1,234 s"]
    assert [ratio(r) for r in (1500, 1, 0.4)] == ["1,500× faster", "level", "2.5× slower"]
    table = markdown(["a", "empty", "b"], [["x|y", "", "1"]], right={2})
    assert table.splitlines() == ["| a    |   b |", "| ---- | --: |", r"| x\|y |   1 |"]


def test_calls_are_repeated_after_a_warm_up_unless_too_slow(monkeypatch):
    calls = itertools.count()
    assert _timing.best_time(lambda: next(calls), budget=0)[1] == 0
    assert next(calls) == 1
    monkeypatch.setattr(_timing, "TOO_SLOW_TO_REPEAT", float("inf"))
    assert _timing.best_time(lambda: next(calls), budget=0)[1] == 2
    assert next(calls) >= 5


def test_fair_environment():
    slowed = {"OPENBLAS_CORETYPE": "Prescott", "OPENBLAS_L2_SIZE": "1", "HOME": "h"}
    held = {"FASTLR_ISA": "avx2", "OPENBLAS_CORETYPE": "Haswell"}
    assert _timing.fair_environment(slowed, avx2=False) == {"HOME": "h"}
    assert _timing.fair_environment(slowed, avx2=True) == {"HOME": "h"} | held
    assert _timing.fair_environment(held, avx2=False) == held


def test_only_takes_shapes_as_they_are_typed():
    names = [job.name for job in _speed.select("FIT 2000000x32$|^predict", full=False)]
    assert names == ["fit 2,000,000 × 32", "predict 100 × 5"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "nothing"], "no job matches 'nothing'"),
        (["--seed", "1"], "needs --survey"),
        (["--survey", "--seed", "-1"], "from 0 up"),
        (["--only", "("], "not a regular expression"),
        (["--chart", "chart.bmp"], "must end in .svg or .png"),
        (["--json", "no/such/directory.json"], "cannot write"),
    ],
)
def test_bad_options_are_refused_before_the_run(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit):
        _cli.parse(arguments)
    assert message in capsys.readouterr().err


@pytest.mark.usefixtures("_tiny_jobs")
def test_speed_mode(tmp_path, capsys):
    assert bench("--json", tmp_path / "r.json", "--chart", tmp_path / "c.svg") == 0
    output = capsys.readouterr()
    saved = json.loads((tmp_path / "r.json").read_text())
    assert [row[1] for row in cells(output.out)[2:]] == [r["contender"] for r in saved["results"]]
    assert len(saved["results"]) == 12
    assert saved["machine"]["bytes_per_second"] > 0
    assert "[2/2]" in output.err
    assert "Correct digits" in (tmp_path / "c.svg").read_text(encoding="utf-8")


@pytest.mark.usefixtures("_tiny_jobs")
def test_a_failure_of_fastlr_sets_the_status(monkeypatch, capsys):
    monkeypatch.setattr("fastlr.fit", lambda X, y: 1 / 0)
    assert bench() == 1
    assert "ZeroDivisionError" in capsys.readouterr().out


@pytest.mark.usefixtures("_tiny_jobs")
def test_an_interrupted_run_reports_the_finished_jobs(capsys):
    def interrupt(m, n):
        raise KeyboardInterrupt

    _speed.JOBS[1] = replace(_speed.JOBS[1], make=interrupt)
    assert bench() == 130
    assert len(cells(capsys.readouterr().out)) == 2 + 6


def test_accuracy_mode(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(_accuracy, "CONDS", [1.0, 1e6])
    assert bench("--accuracy", "--chart", tmp_path / "c.png") == 0
    header, _, *rows = cells(capsys.readouterr().out)
    easy, hard = (dict(zip(header, row, strict=True)) for row in rows)
    assert float(easy["normal equation"]) > 13
    assert float(hard["normal equation"]) < 7 < float(hard["np.linalg.lstsq"])
    assert float(hard["fastlr"]) >= 12
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")


def test_sweep_mode(monkeypatch, tmp_path, capsys):
    for name, value in {"WIDTHS": [1, 3], "HEIGHTS": [10, 50], "FIXED_ROWS": 40}.items():
        monkeypatch.setattr(_sweep, name, value)
    assert bench("--sweep", "--full", "--chart", tmp_path / "c.svg") == 0
    header, _, *rows = cells(capsys.readouterr().out)
    assert [row[0] for row in rows] == ["40 × 1", "40 × 2", "40 × 3", "10 × 8", "50 × 8"]
    assert len(header) == 5
    assert all(all(row) for row in rows)


def test_only_takes_a_group():
    assert _speed.select("awkward", full=False) == _jobs.AWKWARD


def rational_coef(X, y, ridge):
    X, y = (np.frompyfunc(Fraction, 1, 1)(values) for values in (X, y))
    wide = X.shape[0] < X.shape[1]
    gram = X @ X.T if wide else X.T @ X
    system = np.c_[gram + Fraction(ridge) * np.eye(len(gram), dtype=object), y if wide else X.T @ y]
    for k in range(len(system)):
        row = system[k] / system[k, k]
        system -= np.outer(system[:, k], row)
        system[k] = row
    return (X.T @ system[:, -1] if wide else system[:, -1]).astype(float)


@pytest.mark.parametrize("ridge", [0, 1e-9, 0.01])
@pytest.mark.parametrize("shape", [(200, 6), (8, 8), (6, 40)])
def test_the_refined_reference_agrees_with_exact_arithmetic(shape, ridge):
    p = _ridge_problems.planted(*shape, cond=1e6, ridge=ridge)
    assert np.linalg.cond(p.X) == pytest.approx(1e6)
    assert p.digits(rational_coef(p.X, p.y, ridge), intercept=False) > 14.5


@pytest.mark.parametrize("shape", [(40, 8), (8, 40)])
def test_the_refined_reference_takes_sparse_data(shape):
    p = _ridge_problems.word_counts(*shape, ridge=0.1)
    [coef] = refined_coef(p.X, p.y[None], np.array([0.1]))
    assert _reference.correct_digits(coef, rational_coef(p.X.toarray(), p.y, 0.1)) > 14.5


def test_the_last_target_is_judged_too():
    p = _ridge_problems.planted(30, 3, 7)
    coef = np.linalg.pinv(p.X) @ p.y
    assert p.digits(coef, intercept=False) > 13
    coef[:, -1] *= 1.001
    assert p.digits(coef, intercept=False) < 4


def test_the_survey_draws_what_it_says():
    assert _survey.draws(1) == _survey.draws(1) != _survey.draws(2)
    dense = [d for seed in range(10) for d in _survey.draws(seed) if not d.words]
    assert len(dense) >= 800
    assert all(20 <= d.rows <= 500_000 and 2 <= d.columns <= 2_000 for d in dense)
    assert all(d.multiplications <= 4e9 and d.rows * (d.columns + d.targets) <= 2e7 for d in dense)
    assert {d.cond for d in dense if d.dtype == "float32"} == {1, 30, 1e3}
    traits = [(d.dtype == "float32", d.ridge > 0, d.order == "F", d.targets == 1) for d in dense]
    assert np.mean(traits, axis=0) == pytest.approx([1 / 3, 1 / 3, 1 / 2, 0.6], abs=0.1)


@pytest.mark.parametrize("ridge", [0, 0.01])
@pytest.mark.parametrize("shape", [(30, 4), (4, 30)])
@pytest.mark.parametrize(
    "traits", [{}, {"targets": 50, "order": "F"}, {"dtype": "float32"}, {"words": 200}], ids=str
)
def test_every_peer_of_the_survey_solves_its_problem(shape, ridge, traits):
    draw = _draws.Draw(*shape, seed=0, ridge=ridge, cond=3, **traits)
    problem = draw.make()
    for peer in _survey.peers(draw):
        coef = peer.prepare(problem)()
        single = draw.dtype == "float32" and "float64" not in peer.name
        assert coef.dtype == ("float32" if single else "float64")
        assert peer.judge(problem, coef) > (4 if single else 10), peer.name


def test_the_peer_keeps_its_digits_or_is_the_most_accurate():
    rough, good, close, slow = (
        _survey.Run("", *pair) for pair in [(0.1, 6), (1, 10), (2, 11), (60, 12)]
    )
    assert _survey.shortlist([rough, good, close, slow], 10) == [good, close]
    assert _survey.shortlist([rough, good, close, slow], 13) == [slow]


def test_the_survey_reports_dense_and_sparse_apart():
    def case(speedup, words=0):
        draw = _draws.Draw(20, 2, 0, 0, words=words)
        return _survey.Case(draw, _survey.Run("SVD", speedup, 11), _survey.Run("fastlr", 1, 14))

    text = _survey.report([case(8), case(0.95), case(0.25), case(4), case(100, words=9)])
    assert "Dense: 4 problems. Ahead on 50%, ahead or level (0.9× or more) on 75%." in text
    assert "Geometric mean 1.66×, worst 0.25×." in text
    assert "Sparse: 1 problems. Ahead on 100%" in text
    assert cells(text)[2] == ["20 × 2, κ = 1", "1 s", "14.0", "SVD", "250 ms", "11.0", "4× slower"]


@pytest.fixture
def _tiny_survey(monkeypatch):
    draws = [_draws.Draw(30, 4, 0, 0, cond=1e6), _draws.Draw(10, 30, 0, 1.0, words=9)]
    monkeypatch.setattr(_survey, "draws", {7: draws}.get)
    monkeypatch.setattr(_survey, "BUDGET", 0)


@pytest.mark.usefixtures("_tiny_survey")
def test_survey_mode(tmp_path):
    files = "--json", tmp_path / "r.json", "--chart", tmp_path / "c.svg"
    assert bench("--survey", "--seed", 7, *files) == 0
    dense, sparse = json.loads((tmp_path / "r.json").read_text())["results"]
    assert dense["peer"]["name"] in ("SVD", "np.linalg.lstsq", "pivoted QR")
    assert min(dense["ours"]["digits"], sparse["ours"]["digits"]) >= 12
    assert "Sparse: ahead on" in (tmp_path / "c.svg").read_text(encoding="utf-8")


@pytest.mark.usefixtures("_tiny_survey")
def test_a_failure_in_the_survey_is_a_loss_and_sets_the_status(monkeypatch, capsys):
    monkeypatch.setattr("fastlr.fit", lambda *data, **options: 1 / 0)
    assert bench("--survey", "--seed", 7) == 1
    output = capsys.readouterr().out
    assert "Ahead on 0%" in output
    assert "ZeroDivisionError" in output


def test_the_command_sheds_a_setting_that_would_slow_numpy(tmp_path):
    command = [sys.executable, "-m", "fastlr.bench", "--only", "import", "--json", tmp_path / "r"]
    environment = os.environ | {"OPENBLAS_CORETYPE": "Prescott"}
    environment.pop("FASTLR_ISA", None)
    subprocess.run(command, env=environment, check=True, capture_output=True)
    saved = json.loads((tmp_path / "r").read_text())
    assert saved["machine"]["openblas_coretype"] is None
    assert [result["job"] for result in saved["results"]] == ["import fastlr"]
