"""The limits of float64, and a norm that keeps within them."""

from __future__ import annotations

import numpy as np

from fastlr._types import Floats

EPSILON = float(np.finfo(float).eps)
# An SVD errs by the rounding of its largest value, so it vouches only for those this close to it.
SVD_REACH = 1e-7


def norms(vectors: Floats) -> Floats:
    """Along the last axis, even where squares would leave float64."""
    lengths: Floats = np.sqrt(np.einsum("...i,...i", vectors, vectors))
    extreme = (lengths < 1e-140) | (lengths == np.inf)
    if extreme.any():
        lengths[extreme] = np.hypot.reduce(vectors[extreme], axis=-1, initial=0)
    return lengths
