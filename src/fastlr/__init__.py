"""Fast and accurate linear least squares."""

from fastlr._descent import Descent, gradient_descent
from fastlr._errors import ConvergenceError, ConvergenceWarning, DivergenceError, RankWarning
from fastlr._fit import fit
from fastlr._kernels import cost, gradient, gram, polynomial_features, solve_gram
from fastlr._load import load
from fastlr._lstsq import lstsq
from fastlr._many import fit_groups, fit_rolling
from fastlr._many.result import Fits
from fastlr._model import Fit
from fastlr._ridge import RidgeSearch, ridge_cv
from fastlr._runtime import VERSION as __version__
from fastlr._runtime import get_num_threads, machine_limits, set_num_threads, show_config
from fastlr._statistics.summary import Summary
from fastlr._stream import Accumulator, fit_batches

__all__ = [
    "Accumulator",
    "ConvergenceError",
    "ConvergenceWarning",
    "Descent",
    "DivergenceError",
    "Fit",
    "Fits",
    "RankWarning",
    "RidgeSearch",
    "Summary",
    "__version__",
    "cost",
    "fit",
    "fit_batches",
    "fit_groups",
    "fit_rolling",
    "get_num_threads",
    "gradient",
    "gradient_descent",
    "gram",
    "load",
    "lstsq",
    "machine_limits",
    "polynomial_features",
    "ridge_cv",
    "set_num_threads",
    "show_config",
    "solve_gram",
]
