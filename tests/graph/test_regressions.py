"""Wrong answers that users of graph libraries have met, each with the right one."""

import ml_dtypes
import numpy as np
import pytest
import torch

import nervure as nv
from nervure.graph import function as fn
from nervure.graph import graph, ops
from tests.graph.oracles import both_engines, listed, to_numpy


def passed(g, x, reducer):
    g.ndata["x"] = x
    g.update_all(fn.copy_u("x", "m"), getattr(fn, reducer)("m", "h"))
    return g.ndata["h"]


def direct(g, x, reducer):
    return getattr(ops, f"copy_u_{reducer}")(g, x)


both_routes = pytest.mark.parametrize("route", [direct, passed])


def gradient(y, x, create_graph=False):
    grad = torch.autograd.grad if isinstance(x, torch.Tensor) else nv.grad
    return grad([y], [x], create_graph=create_graph)[0]


@both_engines
@both_routes
def test_the_maximum_of_no_messages_is_zero_and_has_no_gradient(route, tensor):
    x = tensor(np.float32([[1], [2], [3]]), requires_grad=True)
    out = route(graph(([1], [2]), num_nodes=3), x, "max")
    assert listed([out, gradient(out.sum(), x)]) == [[[0], [0], [2]], [[0], [1], [0]]]


def test_an_infinite_message_is_a_value():
    g = graph(([0, 1], [1, 2]))
    g.ndata["d"], g.edata["w"] = np.float32([0, np.inf, np.inf]), np.float32([1, 2])
    g.update_all(fn.u_add_e("d", "w", "m"), fn.min("m", "h"))
    assert listed(g.ndata["h"]) == [0, 1, np.inf]


@both_routes
@pytest.mark.parametrize("position", range(3))
def test_a_nan_message_wins_wherever_it_comes(position, route):
    x = np.float32([1, 2, 3])
    x[position] = np.nan
    np.testing.assert_array_equal(route(graph(([0, 1, 2], [2, 2, 2])), x, "max"), [0, 0, np.nan])


@pytest.mark.parametrize(("dtype", "total"), [(np.float16, 3000), (ml_dtypes.bfloat16, 3008)])
@both_routes
def test_a_hub_is_summed_in_float32_and_rounded_once(route, dtype, total):
    g, x = graph((np.arange(1, 3001), np.zeros(3000, int))), np.ones((3001, 1), dtype)
    summed, mean = route(g, x, "sum"), route(g, x, "mean")
    assert (summed.dtype, float(summed[0, 0]), mean.dtype, float(mean[0, 0])) == (dtype, total, dtype, 1)


def test_the_softmax_of_a_hub_in_bfloat16_sums_to_one():
    g = graph((np.arange(1, 3001), np.zeros(3000, int)))
    weights = ops.edge_softmax(g, torch.zeros(3000, dtype=torch.bfloat16))
    assert weights.dtype == torch.bfloat16
    np.testing.assert_allclose(weights.float(), 1 / 3000, rtol=2**-8)


@both_engines
def test_second_derivative_of_a_sum(tensor):
    x = tensor(np.float32([1, 2, 0]), requires_grad=True)
    first = gradient((passed(graph(([0, 1], [2, 2])), x, "sum") ** 2).sum(), x, create_graph=True)
    assert listed([first, gradient(first.sum(), x)]) == [[6, 6, 0], [4, 4, 0]]


@both_engines
def test_a_softmax_inside_a_larger_loss_keeps_its_second_derivative(tensor):
    z = tensor(np.float32([0, 1]), requires_grad=True)
    first = gradient(ops.edge_softmax(graph(([0, 1], [2, 2])), z)[0] + (z**2).sum(), z, create_graph=True)
    np.testing.assert_allclose(to_numpy(gradient(first[0], z)), [2.0909, -0.0909], atol=1e-4)
