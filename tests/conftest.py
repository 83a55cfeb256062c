"""Fixtures and Hypothesis settings shared by all tests."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import fastlr
from fastlr import _fastlr

pytest.register_assert_rewrite("reference")

# The fixtures below set a mode that may stay the same for all examples of a test.
settings.register_profile(
    "quick",
    max_examples=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), max_examples=1000, derandomize=False
)
settings.load_profile("quick")  # for the other: pytest --hypothesis-profile=thorough


@pytest.fixture(scope="session")
def reference_data():
    """The folder of published data sets, which is not part of the repository."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("FASTLR_REFERENCE_DATA") or default)
    if not folder.is_dir():
        reason = f"no reference data in {folder}; set FASTLR_REFERENCE_DATA to its folder"
        if os.environ.get("FASTLR_REQUIRE_REFERENCE_DATA") == "1":
            pytest.fail(reason)
        pytest.skip(reason)
    return folder


@pytest.fixture(params=_fastlr.available_isas())
def isa(request):
    """Run the test on each instruction set that this machine has."""
    before = _fastlr.get_isa()
    _fastlr.set_isa(request.param)
    yield request.param
    _fastlr.set_isa(before)


@pytest.fixture
def set_threads():
    """`fastlr.set_num_threads`, undone after the test."""
    before = fastlr.get_num_threads()
    yield fastlr.set_num_threads
    fastlr.set_num_threads(before)


@pytest.fixture(params=[1, 2, 5], ids="{}threads".format)
def threads(request, set_threads):
    """Run the test on several thread counts."""
    set_threads(request.param)
    return request.param


@pytest.fixture(scope="session")
def run_python():
    """Run code in a new interpreter and return what it prints. Keywords set the environment."""

    def run(code, **variables):
        controls = {"FASTLR_ISA", "FASTLR_NUM_THREADS", "OMP_NUM_THREADS"}
        inherited = {name: value for name, value in os.environ.items() if name not in controls}
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(code)],
            env=inherited | variables,
            capture_output=True,
            text=True,
            timeout=120,  # only a hang takes this long
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
