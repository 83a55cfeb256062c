"""Threads and the instruction set."""

from __future__ import annotations

import math
import os
import sys
from typing import NamedTuple

import numpy as np
import threadpoolctl

from fastlr._errors import warn
from fastlr._fastlr import (
    available_isas,
    get_isa,
    get_threads,
    measure_limits,
    set_isa,
    set_threads,
    unpinned_processors,
)
from fastlr._options import read_count

VERSION = "0.1.0"
_ISAS = ("baseline", "avx2", "avx512")
_MOST_THREADS = 1024


def set_num_threads(count: int) -> None:
    """Set how many threads a call may use. Results do not depend on it, to the last bit.

    Parameters
    ----------
    count : int

    Examples
    --------
    >>> fastlr.set_num_threads(fastlr.get_num_threads())
    """
    set_threads(read_count("The number of threads", count, 1, _MOST_THREADS))


def get_num_threads() -> int:
    """How many threads a call may use.

    At import this is ``FASTLR_NUM_THREADS``, else ``OMP_NUM_THREADS``, else the number of
    processors that the process's affinity and container quota allow. That OpenMP has pinned the
    importing thread does not lower it.

    Returns
    -------
    int

    Examples
    --------
    >>> fastlr.get_num_threads() >= 1
    True
    """
    return get_threads()


def get_include() -> str:
    """The folder of `fastlr.h` and `fastlr.pxd`, through which C and Cython call `solve`.

    Returns
    -------
    str

    Examples
    --------
    >>> import os
    >>> sorted(os.listdir(fastlr.get_include()))
    ['fastlr.h', 'fastlr.pxd']
    """
    return os.path.join(os.path.dirname(__file__), "include")


def show_config() -> None:
    """Print the version, the instruction set and the number of threads.

    Examples
    --------
    >>> fastlr.show_config()  # doctest: +ELLIPSIS
    fastlr ...
    instruction set: ...
    threads: ...
    """
    print(f"fastlr {VERSION}, NumPy {np.__version__}, Python {sys.version.split()[0]}")
    available = ", ".join(available_isas())
    print(f"instruction set: {get_isa()} (available: {available})")
    print(f"threads: {get_num_threads()}")


class Limits(NamedTuple):
    bytes_per_second: float
    flops_per_second: float


def machine_limits() -> Limits:
    """Measure the read bandwidth and the peak float64 rate, with fastlr's threads and kernels.

    It takes about a second and 512 MB.

    Returns
    -------
    Limits
        The named pair ``(bytes_per_second, flops_per_second)``.

    Examples
    --------
    >>> fastlr.machine_limits().flops_per_second > 1e6
    True
    """
    return Limits(*measure_limits())


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _container_quota(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> float:
    """The processors that our Linux control group and those above it allow, version 1 or 2."""
    quota = math.inf
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, files = root, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = f"{root}/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        names = group.rstrip("/").split("/")[1:]
        while names and not os.path.isdir("/".join([mount, *names])):
            del names[0]  # a container mounts its own group as the root
        for depth in range(len(names) + 1):
            folder = "/".join([mount, *names[:depth]])
            pair = " ".join(_read(f"{folder}/{file}") for file in files).split()
            if len(pair) == 2 and pair[0].isdigit():
                quota = min(quota, int(pair[0]) / int(pair[1]))
    return quota


def _processors() -> float:
    if sys.platform != "linux":
        return os.cpu_count() or 1
    return min(unpinned_processors() or len(os.sched_getaffinity(0)), _container_quota())


def _default_threads() -> int:
    for name in ("FASTLR_NUM_THREADS", "OMP_NUM_THREADS"):
        value = os.environ.get(name, "").partition(",")[0].strip()
        if value.isdecimal() and int(value):
            return min(int(value), _MOST_THREADS)
    return math.ceil(min(_processors(), _MOST_THREADS))


def _default_isa() -> str:
    available = available_isas()
    wanted = os.environ.get("FASTLR_ISA", "").strip().lower()
    wanted = "baseline" if wanted in ("sse2", "neon") else wanted
    if wanted and wanted not in _ISAS:
        warn(f"FASTLR_ISA={wanted!r} is not one of {_ISAS}, and is ignored.", RuntimeWarning)
    return wanted if wanted in available else available[-1]


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = internal_api = "fastlr"
    filename_prefixes = ("_fastlr",)
    check_symbols = ("flr_set_threads",)

    def get_num_threads(self) -> int:
        return get_threads()

    def set_num_threads(self, num_threads: int) -> None:
        set_threads(min(num_threads, _MOST_THREADS))

    def get_version(self) -> str:
        return VERSION


set_threads(_default_threads())
set_isa(_default_isa())
threadpoolctl.register(_Controller)
