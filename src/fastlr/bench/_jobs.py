"""What is timed, and against whom."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from . import _awkward as a
from . import _contenders as c
from . import _lasso as lasso
from . import _many as many
from . import _panels as panels
from . import _problems as data
from . import _ridge_problems as ridge_data

Contenders = tuple[c.Contender, ...]  # fastlr first


@dataclass(frozen=True)
class Job:
    title: str  # The shape goes in place of {}.
    shape: tuple[int, ...]  # Rows, columns and, if there are several, targets.
    contenders: Contenders
    make: Callable[..., data.Problem] = data.normal
    has_limit: bool = False  # Whether one pass and one factorisation are all that it takes.
    quick: bool = False
    group: str = "core"

    @property
    def name(self) -> str:
        m, n, *targets = self.shape
        return self.title.format(f"{m:,} × {n:,}" + "".join(f", {k:,} targets" for k in targets))


def each(
    title: str, shapes: list[tuple[int, ...]], rivals: Contenders, make: Callable[..., data.Problem]
) -> list[Job]:
    return [Job(title, shape, rivals, make) for shape in shapes]


def grouped(group: str, *jobs: Job) -> list[Job]:
    return [replace(job, group=group) for job in jobs]


def stacks(groups: int, shape: tuple[int, int], ridge: float = 0.0) -> Job:
    title = f"stack of {groups:,}, {{}}" + ", ridge" * bool(ridge)
    make = partial(ridge_data.stack, groups=groups, ridge=ridge)
    return Job(title, shape, (many.stack, many.numpy_stack, many.numba_stack), make)


def lassos(title: str, shape: tuple[int, int], *contenders: c.Contender) -> list[Job]:
    return [
        Job(
            f"{title} {{}}, correlation {r}",
            shape,
            contenders,
            partial(lasso.correlated, correlation=r),
        )
        for r in (0.5, 0.95)
    ]


def absorbing(title: str, rows: int, make: Callable[..., data.Problem]) -> Job:
    return Job(f"absorb {{}}, {title}", (rows, 2), (panels.absorb, *panels.PYFIXEST), make)


EVERYONE = (c.fit, c.numpy_lstsq, c.normal_equation, c.scipy_gelsy, c.scikit_learn, c.intelex)
FEW = (c.fit, c.numpy_lstsq, c.normal_equation, c.intelex)
PINV, RIDGE, SOLVE = (a.fit, a.pinv), (a.fit, a.normal_equation), (a.solve, a.dposv)
LOO = (a.leave_one_out, a.scikit_learn_leave_one_out)
TABLE = (a.table, replace(c.fit, name="fit on CSR"))
PLAIN = replace(c.fit, name="a plain fit")
GROUPS = (
    many.groups,
    many.numpy_loop_groups,
    many.numpy_batched_groups,
    many.statsmodels_groups,
    many.polars_groups,
)
ROLLING = (
    many.rolling,
    many.polars_rolling,
    many.numpy_loop_rolling,
    many.numpy_batched_rolling,
    many.statsmodels_rolling,
    many.numba_rolling,
)

TALL, WIDE, MILLION = (2_000_000, 32), (20_000, 2_000), (1_000_000, 4)
PIXELS, VOXELS, ROBUST = (300, 20, 100_000), (3_000, 1_000, 5_000), (700_000, 24)
FLAT: list[tuple[int, ...]] = [(200, 5_000), (1_000, 20_000)]

fit = partial(Job, contenders=EVERYONE, has_limit=True)
no_ridge = partial(ridge_data.normal, ridge=0.0)
cond_50 = partial(ridge_data.planted, cond=50, ridge=1.0)
cond_1e3, cond_1e9 = partial(data.conditioned, cond=1e3), partial(data.conditioned, cond=1e9)
embeddings = partial(ridge_data.planted, cond=200, ridge=1.0, dtype="float32")
flights = partial(ridge_data.table, smaller=(100, 16, 12, 3))

CORE = [
    Job("fit {}", (100, 5), EVERYONE, quick=True),
    fit("fit {}", (10_000, 20), quick=True),
    fit("fit {}", (4_000_000, 8), quick=True),
    fit("fit {}", TALL),
    fit("fit {}, column-major", TALL, make=data.column_major),
    fit("fit {}, float32", TALL, make=data.single_precision),
    fit("fit {}", (50_000, 100), quick=True),
    fit("fit {}", (500_000, 100)),
    fit("fit {}", (100_000, 500)),
    fit("fit {}", WIDE),
    *each(
        "ridge {}, float32, cond 200",
        [(100_000, 768, 10), (100_000, 768, 100)],
        (a.centred_ridge, a.scikit_learn_ridge),
        embeddings,
    ),
    Job("lstsq {}", TALL, (c.lstsq, c.numpy_lstsq)),
    Job("fit {}, cond 1e9", (200_000, 16), EVERYONE, cond_1e9, quick=True),
    Job("fit {}, cond 1e3", TALL, FEW, cond_1e3),
    Job("fit {}, cond 1e9", TALL, FEW, cond_1e9),
    *each("fit {}, duplicate column", [TALL, WIDE], FEW, data.duplicate_column),
    *each(
        "gradient {}",
        [(4_000_000, 8), TALL, (100_000, 500), (100, 5)],
        (c.gradient, c.numpy_gradient),
        data.normal,
    ),
    Job("predict {}", (100, 5), (c.predict, c.numpy_predict)),
    Job("descent {}, 1,500 steps", TALL, (c.descent, c.numpy_descent)),
    Job("fit {}, float32", (60_000, 12_000), (c.fit, c.scipy_lsqr), data.single_precision),
    Job("sparse {}", (1_000_000, 100_000), (c.fit, c.scipy_lsqr), data.sparse),
    *(
        Job("both methods {}", (30_000, n), (c.by_normal_equation, c.by_descent))
        for n in (100, 300, 1_000, 3_000, 10_000)
    ),
    Job("degree 3, {}", (200_000, 8), (c.cubic, c.scikit_learn_cubic), data.cubic),
    Job("column-major {}", TALL, (c.fit, c.row_major_array), data.column_major),
    Job("pandas frame {}", TALL, (c.pandas_frame, c.row_major_array), data.column_major),
    Job("Polars frame {}", TALL, (c.polars_frame, c.row_major_array), data.column_major),
    Job("Parquet {}", TALL, (c.parquet_fit, c.parquet_read), data.column_major),
    Job("summary {}", (1_000_000, 20), (c.summary, c.statsmodels_summary)),
    Job("ridge search {}", (20_000, 50), (c.ridge_search, c.scikit_learn_ridge_search)),
    Job("import fastlr", (1, 1), (c.fresh_import,)),
]

SMALL = grouped(
    "small",
    stacks(200_000, (30, 3)),
    stacks(20_000, (50, 4)),
    stacks(200_000, (4, 4)),
    stacks(2_000, (20, 64), ridge=1.0),
    Job("groups of 50, {}", MILLION, GROUPS),
    Job("rolling 250, {}", MILLION, ROLLING),
    Job("rolling by time, {}", MILLION, (many.rolling_by_time, many.polars_rolling)),
    *each("solve {}", [(3, 3), (100, 5), (50, 32)], SOLVE, no_ridge),
)

AWKWARD = grouped(
    "awkward",
    Job("fit {}", PIXELS, PINV, no_ridge),
    Job("fit {}, cond 300", PIXELS, PINV, partial(ridge_data.planted, cond=300)),
    Job("cubics {}", (100, 3, 200_000), (a.cubics, a.polyfit), ridge_data.series),
    *each("ridge {}, cond 50", [(3_000, 1_000, 500), VOXELS], RIDGE, cond_50),
    Job("ridge {}, a strength each", VOXELS, (a.fit, a.eigh), ridge_data.strength_each),
    *each("ridge {}", FLAT, RIDGE, ridge_data.normal),
    *each("leave-one-out {}", FLAT, LOO, ridge_data.normal),
    *each("leave-one-out {}, repeated row", FLAT, LOO, ridge_data.repeated_row),
    Job("leave-one-out {}, timestamp", (3_000, 1_000), LOO, ridge_data.timestamp),
    Job("solve {}, ridge", (20, 64), SOLVE, ridge_data.normal),
    Job("solve_gram {}", (100, 5), (a.solve_gram, c.normal_equation)),
    *each(
        "word counts {}",
        [(20_000, 5_000), (3_000, 30_000)],
        (a.fit, a.scikit_learn_lsqr),
        ridge_data.word_counts,
    ),
    *each(
        "table {} levels", [(100_000, n) for n in (1_000, 3_000, 10_000)], TABLE, ridge_data.table
    ),
    Job("flights table {} levels", (330_000, 4_000), TABLE, flights),
    Job("HC1 errors {}", ROBUST, (a.hc1, PLAIN)),
    Job("cluster errors {}", ROBUST, (a.clustered, PLAIN)),
)

MODELS = grouped(
    "models",
    *lassos("lasso search", (500_000, 100), lasso.search, lasso.scikit_learn_search),
    *lassos("lasso path", (20_000, 1_000), lasso.path, lasso.scikit_learn_path),
    *lassos("lasso path", (500, 20_000), lasso.path, lasso.skglm_path),
    Job("NNLS {}", (200, 8, 10_000), (lasso.nonnegative, lasso.scipy_nnls), lasso.mixtures),
    absorbing("random firms", 1_000_000, partial(panels.workers, moves="random")),
    absorbing("firms in a cycle", 1_000_000, partial(panels.workers, moves="cycle")),
    absorbing("3% move", 1_000_000, partial(panels.workers, moves="few")),
    absorbing("flights", 327_346, panels.flights),
)

JOBS = [*CORE, *SMALL, *AWKWARD, *MODELS]
