"""The survey's problems, drawn at random from a seed."""

from dataclasses import dataclass

import numpy as np

from ._ridge_problems import RidgeProblem, planted, word_counts

CONDS = (1.0, 30.0, 1e3, 1e6)
MOST_MULTIPLICATIONS, MOST_VALUES, MOST_WORDS = 4e9, 2e7, 2e6


@dataclass(frozen=True)
class Draw:
    rows: int
    columns: int
    seed: int
    ridge: float
    targets: int = 1
    cond: float = 1.0
    dtype: str = "float64"
    order: str = "C"
    words: int = 0  # In a row of sparse counts; 0 for dense data.

    @property
    def multiplications(self) -> int:
        return self.rows * self.columns * (min(self.rows, self.columns) + self.targets)

    @property
    def name(self) -> str:
        traits = {
            f"{self.rows:,} × {self.columns:,}": True,
            f"{self.targets:,} targets": self.targets > 1,
            f"{self.words} words a row": self.words,
            f"κ = {self.cond:.3g}".replace("+0", ""): not self.words,
            f"ridge {self.ridge:g}": self.ridge,
            self.dtype: self.dtype != "float64",
            "column-major": self.order == "F",
        }
        return ", ".join(trait for trait, holds in traits.items() if holds)

    def make(self) -> RidgeProblem:
        m, n, k, ridge, seed = self.rows, self.columns, self.targets, self.ridge, self.seed
        if self.words:
            return word_counts(m, n, words=self.words, ridge=ridge, seed=seed)
        return planted(
            m, n, k, cond=self.cond, ridge=ridge, dtype=self.dtype, order=self.order, seed=seed
        )


def _log_uniform(rng: np.random.Generator, low: int, high: int) -> int:
    return round(low * float((high / low) ** rng.random()))


def dense(rng: np.random.Generator) -> Draw:
    while True:
        single = rng.random() < 1 / 3
        draw = Draw(
            rows=_log_uniform(rng, 20, 500_000),
            columns=_log_uniform(rng, 2, 2_000),
            seed=int(rng.integers(2**32)),
            ridge=0.01 if rng.random() < 1 / 3 else 0.0,
            targets=1 if rng.random() < 0.6 else _log_uniform(rng, 2, 20_000),
            cond=float(rng.choice(CONDS[:-1] if single else CONDS)),
            dtype="float32" if single else "float64",
            order="F" if rng.random() < 0.5 else "C",
        )
        values = draw.rows * (draw.columns + draw.targets)
        if draw.multiplications <= MOST_MULTIPLICATIONS and values <= MOST_VALUES:
            return draw


def sparse(rng: np.random.Generator) -> Draw:
    while True:
        draw = Draw(
            rows=_log_uniform(rng, 200, 100_000),
            columns=_log_uniform(rng, 100, 50_000),
            seed=int(rng.integers(2**32)),
            ridge=float(rng.choice([0.1, 1, 10])),
            words=_log_uniform(rng, 10, 200),
        )
        if draw.rows * draw.words <= MOST_WORDS:
            return draw
