"""The choice of an algorithm, from the shapes and the memory limit alone."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from nervure._runtime import memory
from nervure._runtime.convert import convert_into
from nervure._watch import Cost, check_limit, scratch_limit
from nervure.dense._cpu.conv import direct, planar, winograd_plan
from nervure.dense._cpu.conv.direct_plan import pairs
from nervure.dense._cpu.conv.geometry import Geometry, Plan

ALGORITHMS = (direct.plan, planar.plan, winograd_plan.plan)
_THRIFTS = [1 << power for power in range(12)]  # by how much a plan's blocks are smaller than its best


def _fitting(
    algorithm: Callable[[Geometry, bool, int], Plan | None], g: Geometry, gradient: bool, limit: float
) -> Plan | None:
    """The algorithm's first plan within the limit, or else its smallest."""
    offers = []
    for thrift in _THRIFTS:
        offer = algorithm(g, gradient, thrift)
        if offer is None or offer.scratch <= limit:
            return offer
        offers.append(offer)
    return min(offers, key=lambda plan: plan.scratch)


@lru_cache(maxsize=512)
def plans(g: Geometry, gradient: bool, limit: int | None) -> tuple[Plan, Plan]:
    """The fastest plan that fits, or else the smallest, and the direct one that stands behind it."""
    most = math.inf if limit is None else limit
    offers = [plan for each in ALGORITHMS if (plan := _fitting(each, g.simplified(), gradient, most))]
    return min(offers, key=lambda plan: (max(plan.scratch, most), plan.cycles)), offers[0]


def run(
    g: Geometry, gradient: bool, x: np.ndarray, y: np.ndarray, weight: np.ndarray, bias: np.ndarray
) -> None:
    """Fill `y` or, for the gradient, `weight` and `bias`. No axis may be empty."""
    fastest, exact = plans(g, gradient, scratch_limit())
    operand = memory.empty(weight.shape, g.dtype) if gradient and g.half else weight
    if not fastest.run(x, y, operand, bias):
        check_limit("convolution of NaN or infinity", exact.scratch)
        exact.run(x, y, operand, bias)
    if operand is not weight:
        convert_into(weight, operand)


def cost(g: Geometry, gradient: bool) -> Cost:
    """Operations are those of the definition, less the padding's, whichever algorithm runs."""
    if 0 in (g.batch, g.weights, *g.source, *g.target):
        return Cost(0, scratch=0)
    plan, _ = plans(g, gradient, scratch_limit())
    operations = 2 * pairs(g) * g.groups * g.out_channels * g.in_channels
    return Cost(operations, scratch=plan.scratch, tiles=plan.tiles, split=plan.split)
