"""What is timed, against whom, and the goal that fastlr sets itself on each job."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from . import _contenders as c
from . import _many as many
from . import _problems as data


@dataclass(frozen=True)
class Job:
    title: str  # The shape goes in place of {}.
    shape: tuple[int, int]
    contenders: tuple[c.Contender, ...]  # fastlr first
    # The speed-up required over the fastest of each set of peers.
    goals: dict[tuple[c.Contender, ...], float] = field(default_factory=dict)
    make: Callable[[int, int], data.Problem] = data.normal
    has_limit: bool = False  # Whether one pass and one factorisation are all that it takes.
    required_share: float | None = None
    required_seconds: float | None = None
    quick: bool = False

    @property
    def name(self) -> str:
        return self.title.format("{:,} × {:,}".format(*self.shape))


FASTEST = (c.normal_equation, c.intelex)
EVERYONE = (c.fit, c.numpy_lstsq, c.normal_equation, c.scipy_gelsy, c.scikit_learn, c.intelex)
GROUP_PEERS = (many.numpy_batched_groups, many.statsmodels_groups, many.polars_groups)
ROLLING_PEERS = (many.numpy_loop_rolling, many.numpy_batched_rolling, many.statsmodels_rolling)
TALL, WIDE = (2_000_000, 32), (20_000, 2_000)


def duel(
    title: str, shape: tuple[int, int], ours: c.Contender, peer: c.Contender, speedup: float
) -> Job:
    return Job(title, shape, (ours, peer), {(peer,): speedup})


def on(make: Callable[[int, int], data.Problem], job: Job) -> Job:
    return replace(job, make=make)


def beside(peers: tuple[c.Contender, ...], job: Job) -> Job:
    return replace(job, contenders=job.contenders + peers)


def hard(
    title: str, shape: tuple[int, int], make: Callable[[int, int], data.Problem], speedup: float
) -> Job:
    return on(make, beside(FASTEST, duel(title, shape, c.fit, c.numpy_lstsq, speedup)))


fit = partial(Job, contenders=EVERYONE, has_limit=True)
tuned_fit = partial(fit, "fit {}", required_share=0.7)
cond_1e3, cond_1e9 = partial(data.conditioned, cond=1e3), partial(data.conditioned, cond=1e9)

JOBS = [
    Job("fit {}", (100, 5), EVERYONE, {(c.numpy_lstsq,): 1.2, FASTEST: 1}, quick=True),
    fit("fit {}", (10_000, 20), goals={FASTEST: 2.5}, quick=True),
    tuned_fit((4_000_000, 8), goals={FASTEST: 4}, quick=True),
    tuned_fit(TALL, goals={FASTEST: 3}),
    fit("fit {}, column-major", TALL, goals={FASTEST: 2.5}, make=data.column_major),
    fit("fit {}, float32", TALL, goals={FASTEST: 2}, make=data.single_precision),
    fit("fit {}", (50_000, 100), quick=True),
    tuned_fit((500_000, 100), goals={FASTEST: 1.8}),
    tuned_fit((100_000, 500), goals={FASTEST: 1.15}),
    tuned_fit(WIDE, goals={FASTEST: 1}),
    duel("lstsq {}", TALL, c.lstsq, c.numpy_lstsq, 40),
    Job("fit {}, cond 1e9", (200_000, 16), EVERYONE, make=cond_1e9, quick=True),
    hard("fit {}, cond 1e3", TALL, cond_1e3, 25),
    hard("fit {}, cond 1e9", TALL, cond_1e9, 8),
    hard("fit {}, duplicate column", TALL, data.duplicate_column, 10),
    hard("fit {}, duplicate column", WIDE, data.duplicate_column, 2),
    duel("gradient {}", (4_000_000, 8), c.gradient, c.numpy_gradient, 2.5),
    duel("gradient {}", TALL, c.gradient, c.numpy_gradient, 2),
    duel("gradient {}", (100_000, 500), c.gradient, c.numpy_gradient, 1.5),
    duel("gradient {}", (100, 5), c.gradient, c.numpy_gradient, 1 / 1.5),
    duel("predict {}", (100, 5), c.predict, c.numpy_predict, 1 / 1.5),
    duel("descent {}, 1,500 steps", TALL, c.descent, c.numpy_descent, 500),
    on(data.single_precision, duel("fit {}, float32", (60_000, 12_000), c.fit, c.scipy_lsqr, 1.5)),
    on(data.sparse, duel("sparse {}", (1_000_000, 100_000), c.fit, c.scipy_lsqr, 2)),
    *(
        Job("both methods {}", (30_000, n), (c.by_normal_equation, c.by_descent))
        for n in (100, 300, 1_000, 3_000, 10_000)
    ),
    on(data.cubic, duel("degree 3, {}", (200_000, 8), c.cubic, c.scikit_learn_cubic, 15)),
    on(data.column_major, duel("pandas frame {}", TALL, c.pandas_frame, c.plain_array, 1 / 1.3)),
    on(data.column_major, duel("Polars frame {}", TALL, c.polars_frame, c.plain_array, 1 / 1.3)),
    on(data.column_major, duel("Parquet {}", TALL, c.parquet_fit, c.parquet_read, 1 / 1.5)),
    duel("summary {}", (1_000_000, 20), c.summary, c.statsmodels_summary, 30),
    duel("ridge search {}", (20_000, 50), c.ridge_search, c.scikit_learn_ridge_search, 30),
    beside(
        GROUP_PEERS,
        duel("groups of 50, {}", (1_000_000, 4), many.groups, many.numpy_loop_groups, 10),
    ),
    beside(
        ROLLING_PEERS,
        duel("rolling 250, {}", (1_000_000, 4), many.rolling, many.polars_rolling, 2),
    ),
    Job("import fastlr", (1, 1), (c.fresh_import,), required_seconds=0.03),
]
