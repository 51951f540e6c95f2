"""Stand-ins for libraries. Workers import this module to unpickle them."""

import numpy as np

from benchmarks.workload import Case


def doubles(arrays):
    return Case(lambda: arrays["x"] * 2)


def adds(arrays):
    return Case(lambda: arrays["x"] + arrays["x"])


def spoils_one_element(arrays):
    return Case(lambda: np.append(arrays["x"][:-1] * 2, np.float32(0)))


def wastes_80_mb(arrays):
    return Case(lambda: arrays["x"] * (np.ones(10_000_000)[0] + 1))


def raises(arrays):
    raise RuntimeError("no such kernel")
