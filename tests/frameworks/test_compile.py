"""Declared ops under `torch.compile` and `torch.export`."""

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import nervure as nv
from nervure._frameworks import apply, named
from tests.frameworks.sample_ops import Shuffle, product, sample_partial, sample_shuffle, sample_three

named("torch")  # registers the operators, as any eager call or `nervure.torch` does


@pytest.fixture(autouse=True)
def _fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)


def ours(x, weight, bias, forward, back):
    exp, double, _ = apply(sample_three, apply(sample_shuffle, x, Shuffle(forward, back)))
    return nv.dense.linear(product(exp, double, 0.5), weight, bias).square().sum()


def plain(x, weight, bias, forward, back):
    return ((x[forward].exp() * x[forward]) @ weight.T + bias).square().sum()


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_one_graph_serves_every_size_with_right_gradients(backend):
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend=counter)
    for rows in (5, 9, 17):
        leaves = [torch.randn(shape, requires_grad=True) for shape in ((rows, 3), (4, 3), (4,))]
        order = torch.randperm(rows)
        got, want = (f(*leaves, order, order.argsort()) for f in (compiled, plain))
        torch.testing.assert_close(got, want)
        grads = [torch.autograd.grad(loss, leaves) for loss in (got, want)]
        torch.testing.assert_close(*grads, rtol=1e-4, atol=1e-4)
    assert counter.frame_count == 1


def test_a_numpy_constant_is_compiled_in():
    b, x = np.arange(3.0), torch.ones(3, dtype=torch.float64, requires_grad=True)
    torch.compile(lambda x: product(x, b).sum(), fullgraph=True, backend="aot_eager")(x).backward()
    assert x.grad.tolist() == [0, 1, 2]


def test_a_missing_derivative_raises_under_the_compiler_too():
    x = torch.ones(3, requires_grad=True)
    compiled = torch.compile(lambda x: apply(sample_partial, x, x, form="smooth"), backend="aot_eager")
    with pytest.raises(Exception, match="no derivative with respect to y"):
        compiled(x).sum().backward()


def test_the_operators_pass_pytorchs_own_checks():
    x, weight = torch.randn(2, 5, 3, requires_grad=True), torch.randn(4, 3, requires_grad=True)
    for operator, arguments in (
        (torch.ops.nervure.sample_three, (x,)),
        (torch.ops.nervure.linear, (x, weight, None, None, False, True)),
    ):
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


def test_a_layer_exports():
    layer, x = nv.torch.nn.Linear(3, 4), torch.randn(5, 3)
    program = torch.export.export(layer, (x,))
    assert "nervure.linear" in str(program.graph)
    torch.testing.assert_close(program.module()(x), x @ layer.weight.T + layer.bias)
