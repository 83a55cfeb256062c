"""Fair timing: the same rules for every contender."""

import math
import time
import timeit
from collections.abc import Callable, Mapping
from typing import Any

PAUSE = 0.1  # OpenBLAS threads spin for up to 70 ms after a call, and would slow the next one.
TOO_SLOW_TO_REPEAT = 1.5
SHORTEST_SAMPLE = 1e-3


def pause() -> None:
    """Let the previous contender's threads fall asleep."""
    time.sleep(PAUSE)


def best_time(call: Callable[[], Any], budget: float) -> tuple[float, Any]:
    """The least time of one call within about `budget` seconds, and the call's answer.

    The first call is a warm-up, unless it is too slow to repeat. Short calls are timed in loops.
    """
    start = time.perf_counter()
    answer = call()
    best = time.perf_counter() - start
    if best > TOO_SLOW_TO_REPEAT:
        return best, answer

    timer, samples = timeit.Timer(call), 0
    while samples < 2 or time.perf_counter() - start < budget:
        loops = math.ceil(SHORTEST_SAMPLE / max(best, 1e-7))
        best = min(best, timer.timeit(loops) / loops)
        samples += 1
    return best, answer


def fair_environment(environment: Mapping[str, str], *, avx2: bool) -> dict[str, str]:
    """`environment` with NumPy free to use the whole processor, or both sides held to AVX2."""
    handicaps = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    fair = {name: value for name, value in environment.items() if name not in handicaps}
    if avx2 or fair.get("FASTLR_ISA") == "avx2":
        fair |= {"FASTLR_ISA": "avx2", "OPENBLAS_CORETYPE": "Haswell"}
    return fair
