"""The terms of a polynomial."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain, combinations_with_replacement
from typing import TYPE_CHECKING

import numpy as np

from fastlr._fastlr import MOST_DEGREE
from fastlr._types import Schema, linear_schema

if TYPE_CHECKING:
    from numpy.typing import NDArray

MOST_TERMS = 1_000_000


def array_schema(width: int, degree: int) -> Schema:
    if degree == 1:
        return linear_schema(width)
    return Schema(width, polynomial_factors(width, range(width), degree))


def polynomial_factors(width: int, powered: Sequence[int], degree: int) -> NDArray[np.int32] | None:
    """`Schema.factors`: every feature alone, then the products of those that are `powered`."""
    if degree == 1 or not powered:
        return None
    count = _count_terms(len(powered), degree) + width - len(powered)
    if count > MOST_TERMS or degree > MOST_DEGREE:
        size = f"{count:,}" if count < math.inf else "more than 1e100"
        raise ValueError(
            f"degree={degree} on {len(powered):,} features gives {size} terms. "
            f"The limits are {MOST_TERMS:,} terms and degree {MOST_DEGREE}."
        )
    factors = np.full((int(count), degree), -1, np.int32)
    factors[:width, 0] = range(width)
    done = width
    for power in range(2, degree + 1):
        products = chain.from_iterable(combinations_with_replacement(powered, power))
        rows = np.fromiter(products, np.int32).reshape(-1, power)
        factors[done : done + len(rows), :power] = rows
        done += len(rows)
    return factors


def _count_terms(features: int, degree: int) -> float:
    if min(features, degree) > 350:
        return math.inf
    count = math.comb(features + degree, degree) - 1
    return count if count <= 10**100 else math.inf
