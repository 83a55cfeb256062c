"""What importing fastlr loads, and how it picks an instruction set."""

import pytest

import fastlr
from fastlr import _fastlr

PRINT_ISA = "from fastlr import _fastlr; print(_fastlr.get_isa())"


def test_an_array_user_loads_nothing_heavy(run_python):
    code = """
        import sys
        import numpy

        before = set(sys.modules)
        import fastlr

        repr(fastlr.fit([1, 2, 4], [2, 3, 7]).predict([5]))
        packages = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(*(name for name in packages - sys.stdlib_module_names if "cython" not in name))
    """
    assert set(run_python(code).split()) <= {"fastlr", "numpy", "threadpoolctl"}


def test_the_best_instruction_set_is_the_default(run_python):
    available = _fastlr.available_isas()
    assert available == ["baseline", "avx2", "avx512"][: len(available)]
    assert run_python(PRINT_ISA) == available[-1]


@pytest.mark.parametrize("name", ["baseline", "avx2", "avx512"])
def test_the_environment_lowers_the_instruction_set_and_never_raises_it(run_python, name):
    available = _fastlr.available_isas()
    assert run_python(PRINT_ISA, FASTLR_ISA=name) == (name if name in available else available[-1])


def test_show_config_names_the_instruction_set_and_the_threads(isa, set_threads, capsys):
    set_threads(13)
    fastlr.show_config()
    printed = capsys.readouterr().out
    assert isa in printed
    assert "13" in printed.split()
