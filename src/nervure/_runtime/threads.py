"""How many threads kernels use. Imported with the package, so that no fork goes unseen."""

import operator
import os
import sys

from nervure.errors import ArgumentError, DTypeError

MAX_THREADS = 1024


def _forked_before_import() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None or multiprocessing.parent_process() is None:
        return False
    return multiprocessing.get_start_method(allow_none=True) != "spawn"


def _default() -> int:
    for variable in ("NERVURE_NUM_THREADS", "OMP_NUM_THREADS"):
        value = os.environ.get(variable, "").strip()
        if value.isdecimal() and int(value) > 0:
            return min(int(value), MAX_THREADS)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


# A forked child is nearly always one of several loader workers, so it starts with one thread.
forked = _forked_before_import()
_count = 1 if forked else _default()


def _after_fork() -> None:
    global forked, _count
    forked, _count = True, 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def get_num_threads() -> int:
    """The most threads that one op uses."""
    return _count


def set_num_threads(count: int) -> None:
    """Set the most threads that one op uses, for the whole process. Results do not depend on it.

    The default is `NERVURE_NUM_THREADS`, else `OMP_NUM_THREADS`, else the CPUs that the process may use.
    """
    global _count
    try:
        count = operator.index(count)
    except TypeError:
        raise DTypeError(f"set_num_threads: count must be an integer, got {count!r}.") from None
    if not 1 <= count <= MAX_THREADS:
        raise ArgumentError(f"set_num_threads: count must be from 1 to {MAX_THREADS}, got {count}.")
    _count = count
