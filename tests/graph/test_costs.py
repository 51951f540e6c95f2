import numpy as np
import pytest

import nervure as nv
from nervure.errors import ArgumentError
from nervure.graph import ops
from tests.graph.oracles import BLOCK, HUBS, values

X, Y, W = values(23, 3), values(11, 3), values(40, 1)


def last_step(function, *arrays, ends=BLOCK):
    return nv.plan(function, ends.graph(), *arrays).steps[-1]


@pytest.mark.parametrize(
    ("function", "arrays", "per_edge"),
    [
        (ops.copy_u, [X], 0),
        (ops.copy_u_sum, [X], 3),
        (ops.copy_u_max, [X], 3),
        (ops.u_add_v, [X, Y], 3),
        (ops.u_dot_v, [X, Y], 6),
        (ops.u_mul_e_sum, [X, W], 6),
        (ops.edge_softmax, [values(40, 3)], 15),
        (ops.dot_attention, [values(11, 2, 3), values(23, 2, 3), values(23, 2, 3, seed=1)], 32),
    ],
)
def test_operations_follow_the_edges(function, arrays, per_edge):
    assert last_step(function, *arrays).operations == 40 * per_edge


def test_a_source_is_read_once_for_each_edge():
    assert last_step(ops.copy_u_sum, X).bytes == 40 * (3 * 8 + 4) + 11 * 3 * 8


def test_typed_products():
    plan = nv.plan(ops.gather_mm, values(40, 3), values(2, 3, 5), idx_b=np.arange(40) % 2)
    assert plan.operations == 2 * 40 * 3 * 5


def test_a_backward_pass_has_costs_too():
    def step(g, x, z):
        (ops.copy_u_max(g, x).sum() + ops.dot_attention(g, None, z, z, dropout=0.5).sum()).backward()

    leaves = [nv.tensor(x, requires_grad=True) for x in (X, values(23, 2, 3))]
    steps = [step for step in nv.plan(step, BLOCK.graph(), *leaves).steps if step.backward]
    assert len(steps) == 2
    assert all(step.operations for step in steps)


def test_scratch_over_the_limit_is_refused():
    g, x = HUBS.graph(), values(30, 3)
    g.create_formats_()
    scratch = nv.plan(ops.copy_u_sum, g, x).scratch
    assert 0 < scratch < 1000
    with pytest.raises(ArgumentError, match=f"needs {scratch} bytes"):
        nv.plan(ops.copy_u_sum, g, x, memory_limit=scratch - 1)
