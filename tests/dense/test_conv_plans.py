import tracemalloc

import numpy as np
import pytest

import nervure as nv
from nervure.errors import ArgumentError
from tests.dense.convolutions import Case
from tests.dense.elementwise import assert_close, derivatives

CASES = {
    "direct": Case((4, 64, 28, 28), 64, (3, 3), 2, 1),
    "planar": Case((2, 32, 112, 112), 32, (3, 3), 1, 1, 1, 32),
    "Winograd": Case((4, 64, 28, 28), 64, (3, 3), 1, 1),
}
each_algorithm = pytest.mark.parametrize("name", CASES)


def step(case, arrays):
    return derivatives(case.ours, arrays, nv.tensor)


def convolutions(plan):
    return [step for step in plan.steps if step.name.startswith("convolution")]


@each_algorithm
def test_a_plan_names_the_algorithm_and_its_tiles(name):
    case = CASES[name]
    plan = nv.plan(case.ours, *case.arrays())
    (only,) = plan.steps
    assert only.tiles.startswith(name)
    assert "boxes of" in only.split
    assert only.tiles in str(plan)


def test_operations_leave_out_the_padding():
    case = Case((2, 3, 4), 5, (3,), 1, 1)
    meetings = 2 + 3 + 3 + 2
    found = convolutions(nv.plan(step, case, case.arrays()))
    assert [each.operations for each in found] == [2 * 2 * 3 * 5 * meetings] * 3
    assert [each.backward for each in found] == [False, True, True]


def test_an_empty_batch_costs_nothing():
    case = Case((0, 3, 4), 5, (3,))
    assert nv.plan(case.ours, *case.arrays()).operations == 0


@each_algorithm
def test_a_limit_shrinks_the_plan_and_keeps_the_result(name):
    case, arrays = CASES[name], CASES[name].arrays()
    limit = nv.plan(step, case, arrays).scratch * 3 // 4
    assert nv.plan(step, case, arrays, memory_limit=limit).scratch <= limit
    expected = step(case, arrays)
    with nv.memory_limit(limit):
        for got, want in zip(step(case, arrays), expected, strict=True):
            assert_close(got, want, np.float32)


@each_algorithm
def test_the_stated_scratch_is_what_a_call_allocates(name):
    case, arrays = CASES[name], CASES[name].arrays()
    nv.set_num_threads(1)
    stated = nv.plan(case.ours, *arrays).scratch
    nv.empty_cache()
    tracemalloc.start()
    out = case.ours(*arrays)
    used = tracemalloc.get_traced_memory()[1] - out.nbytes
    tracemalloc.stop()
    assert stated <= used <= stated + (16 << 10)  # alignment, and Python's own objects


def test_a_limit_that_nothing_meets_says_what_would_do():
    case = CASES["direct"]
    with nv.memory_limit(1000), pytest.raises(ArgumentError, match=r"needs (\d+) bytes") as caught:
        case.ours(*case.arrays())
    least = int(str(caught.value).split("needs ")[1].split()[0])
    assert nv.plan(case.ours, *case.arrays(), memory_limit=least).scratch <= least


def test_the_limit_also_holds_when_nan_calls_for_the_direct_algorithm():
    case = CASES["planar"]
    x, weight, bias = case.arrays()
    weight[0] = np.nan
    with nv.memory_limit(10_000), pytest.raises(ArgumentError, match="NaN or infinity: needs"):
        case.ours(x, weight, bias)
