import copy
import pickle
import threading

import numpy as np
import pytest
import torch

import nervure as nv
from nervure.errors import ArgumentError, DTypeError


def ones(*shape):
    return np.ones(shape, np.float32)


def test_a_linear_layer_reports_its_operations_and_bytes():
    (step,) = nv.plan(nv.dense.linear, ones(2, 50, 30), ones(20, 30), bias=ones(20)).steps
    assert (step.name, step.backward, step.shapes) == ("linear", False, ((2, 50, 30), (20, 30), (20,)))
    assert step.operations == 100 * 20 * (2 * 30 + 1)
    assert step.bytes == 4 * (100 * 30 + 20 * 30 + 20 + 100 * 20)
    assert step.split == "1 block of 100 x 20 x 30"


@pytest.mark.parametrize("make", [nv.tensor, torch.tensor])
def test_a_plan_covers_the_backward_pass(make):
    x, w = make(ones(10, 30), requires_grad=True), make(ones(20, 30), requires_grad=True)
    plan = nv.plan(lambda: nv.dense.linear(x, w).backward(make(ones(10, 20))))
    assert [(step.name, step.backward) for step in plan.steps] == [("linear", False), ("linear_grad", True)]
    assert plan.operations == 3 * 2 * 10 * 20 * 30


def test_the_tensors_own_arithmetic_is_planned_too():
    a = nv.tensor(np.eye(6) * 2, requires_grad=True)
    plan = nv.plan(lambda: ((a @ a).exp() + a.inv()).sum().backward())
    forward = [(step.name, step.operations) for step in plan.steps if not step.backward]
    assert forward == [("matmul", 432), ("exp", 36), ("inv", 144 + 432), ("add", 36), ("sum", 36)]
    assert sum(step.name == "matmul" for step in plan.steps if step.backward) == 4


def test_plans_are_values():
    small, large = (nv.plan(nv.dense.linear, ones(rows, 8), ones(4, 8)) for rows in (3, 300))
    assert pickle.loads(pickle.dumps(small)) == copy.deepcopy(small) == small != large
    assert sorted([large, small]) == [small, large]
    assert len({small, copy.copy(small), large}) == 2


def test_a_plan_prints_as_a_table_with_a_total():
    model = nv.nn.Sequential(nv.nn.Linear(500, 40, bias=False), nv.nn.Linear(40, 10, bias=False))
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")]
        for line in str(nv.plan(model, ones(100, 500))).splitlines()
    )
    assert header == ["Op", "Inputs", "Operations", "Bytes", "Scratch", "Tiles", "Split"]
    assert [row[:4] for row in rows] == [
        ["linear", "100x500, 40x500", "4 M", "296 kB"],
        ["linear", "100x40, 10x40", "80 k", "21.6 kB"],
        ["Total", "", "4.08 M", "318 kB"],
    ]


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_a_product_shrinks_to_fit_and_keeps_its_values(dtype):
    x, w = (np.random.default_rng(seed).integers(-3, 4, (48, 40000)).astype(dtype) for seed in (0, 1))
    free, expected = nv.plan(nv.dense.linear, x, w).scratch, nv.dense.linear(x, w)
    assert free > 100_000
    for limit in (free - 1, free // 3, 0):
        assert nv.plan(nv.dense.linear, x, w, memory_limit=limit).scratch <= limit
        with nv.memory_limit(limit):
            np.testing.assert_array_equal(nv.dense.linear(x, w), expected)


def test_what_cannot_fit_is_refused():
    spaced = ones(100, 60)[:, ::2]  # must be copied
    with nv.memory_limit(1000):
        with pytest.raises(
            ArgumentError, match="linear: needs 12000 bytes of scratch memory, but the limit is 1000"
        ):
            nv.dense.linear(spaced, ones(4, 30))
        with pytest.raises(ArgumentError, match="matmul: needs 12000 bytes"):
            nv.tensor(ones(100, 60))[:, ::2] @ ones(30, 4)
    assert nv.dense.linear(spaced, ones(4, 30))[0, 0] == 30


def test_the_least_of_nested_limits_holds_on_this_thread_only():
    spaced, results = ones(100, 60)[:, ::2], []
    with nv.memory_limit(10), nv.memory_limit(10**9):
        other = threading.Thread(target=lambda: results.append(nv.dense.linear(spaced, ones(4, 30))))
        other.start()
        other.join()
        with pytest.raises(ArgumentError, match="limit is 10"):
            nv.plan(nv.dense.linear, spaced, ones(4, 30), memory_limit=10**8)
    assert results[0].shape == (100, 4)


def test_bad_arguments():
    with pytest.raises(DTypeError, match=r"Write plan\(f, x\)"):
        nv.plan(ones(3))
    with pytest.raises(DTypeError, match="whole number of bytes"):
        nv.memory_limit("1 GB")
    with pytest.raises(ArgumentError, match="got -1"):
        nv.plan(print, memory_limit=-1)
