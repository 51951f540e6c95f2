"""What is particular to `torch.func` and autocast. The conformance suite has every op under each."""

import pytest
import torch
from torch.func import functional_call, grad, jacrev, vmap
from torch.fx.experimental.proxy_tensor import make_fx

import nervure as nv
from nervure.errors import DTypeError

G = nv.graph.graph(([0, 1, 2, 2, 0], [0, 1, 2, 0, 1]))


def test_per_sample_gradients_of_a_layer():
    layer, batch = nv.torch.nn.GATConv(4, 3, 2), torch.randn(5, 3, 4)

    def loss(weights, x):
        return functional_call(layer, weights, (G, x)).square().sum()

    weights = dict(layer.named_parameters())
    found = vmap(grad(loss), (None, 0))(weights, batch)
    for i, x in enumerate(batch):
        expected = torch.autograd.grad(loss(weights, x), list(weights.values()))
        torch.testing.assert_close([found[name][i] for name in weights], list(expected))


def test_backward_through_vmap_finds_the_reverse_structure():
    x = torch.randn(3, 2, 4, requires_grad=True)
    vmap(lambda x: nv.graph.ops.copy_u_max(G, x), 1)(x).sum().backward()
    torch.testing.assert_close(x.grad, torch.autograd.grad(nv.graph.ops.copy_u_max(G, x).sum(), x)[0])


def test_a_hessian_by_reverse_mode():
    x = torch.randn(4, dtype=torch.float64)
    ours, theirs = (
        jacrev(jacrev(lambda x, f=f: f(x, 0)[1]))(x) for f in (nv.dense.softmax, torch.nn.functional.softmax)
    )
    torch.testing.assert_close(ours, theirs)


def test_dropout_under_vmap_follows_its_randomness():
    same, different = (
        vmap(nv.dense.dropout, randomness=how)(torch.ones(2, 99)) for how in ("same", "different")
    )
    assert torch.equal(*same)
    assert not torch.equal(*different)


def test_checkpointing_draws_the_same_mask_again():
    x = torch.ones(99, requires_grad=True)
    y = torch.utils.checkpoint.checkpoint(
        lambda x: nv.dense.gelu(nv.dense.dropout(x)), x, use_reentrant=False
    )
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0] == 0, y == 0)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_autocast_lowers_products_and_keeps_losses_and_gradients_wide(compiled):
    x, weight = torch.randn(3, 4), torch.randn(5, 4, requires_grad=True)

    def model(x):
        scores = nv.graph.ops.u_mul_e_sum(G, nv.dense.linear(x, weight), torch.ones(5, 1))
        return scores, nv.dense.cross_entropy(scores, torch.tensor([0, 4, 2]))

    with torch.autocast("cpu", torch.bfloat16):
        scores, loss = (torch.compile(model, fullgraph=True, backend="aot_eager") if compiled else model)(x)
        assert nv.dense.linear(x.double(), weight.double()).dtype == torch.float64
        (found,) = torch.autograd.grad(loss, weight)
    assert (scores.dtype, loss.dtype, found.dtype) == (torch.bfloat16, torch.float32, torch.float32)
    torch.testing.assert_close(found, torch.autograd.grad(model(x)[1], weight)[0], rtol=0, atol=0.05)


def test_a_continuous_convolution_stays_low_with_its_bias():
    xyz = torch.rand(9, 3)
    with torch.autocast("cpu", torch.bfloat16):
        assert nv.torch.nn.ContinuousConv(3, 4, [2, 2, 2])(xyz, xyz, xyz, 1.0).dtype == torch.bfloat16


@pytest.mark.parametrize("wrap", [lambda f: f, vmap])
def test_mixing_devices_names_the_arguments(wrap):
    with pytest.raises(DTypeError, match="input is on cpu, weight is on meta"):
        wrap(lambda x: nv.dense.linear(x, torch.ones(4, 3, device="meta")))(torch.ones(2, 3))


def test_a_numpy_argument_is_read_in_the_forward_pass():
    weight = torch.ones(1, 3).numpy()
    y, back = torch.func.vjp(lambda x: nv.dense.linear(x, weight), torch.ones(3))
    weight[...] = 0
    assert back(y)[0].tolist() == [3, 3, 3]


def test_other_tracers_record_the_op_and_not_its_result():
    x = torch.tensor([-1.0, 2.0])
    assert make_fx(lambda x: nv.dense.relu(x))(x)(-x).tolist() == [1, 0]
    if hasattr(torch.jit, "trace"):
        assert torch.jit.trace(lambda x: nv.dense.relu(x), x)(-x).tolist() == [1, 0]


def test_a_trace_without_gradients_refuses_to_give_one():
    traced = make_fx(lambda x: nv.graph.ops.copy_u_max(G, x))(torch.ones(3, 2))
    with pytest.raises(NotImplementedError, match="traced with no gradient"):
        traced(torch.ones(3, 2, requires_grad=True)).sum().backward()
