"""The examples' networks train with the losses of an eager PyTorch run."""

from functools import partial

import numpy as np
import pytest
import torch

import nervure as nv
from examples import jax_gcn, torch_gat


def test_a_gcn_in_jax_under_jit():
    src, dst, x, labels = map(torch.from_numpy, jax_gcn.communities())
    g, layers = nv.graph.graph((src, dst), num_nodes=len(x)).add_self_loop(), []
    for weight in jax_gcn.initial_weights():
        layers.append(nv.torch.nn.GraphConv(*weight.shape, bias=False))
        layers[-1].load_state_dict({"weight": weight})
    optimizer, expected = torch.optim.SGD([layer.weight for layer in layers], jax_gcn.RATE), []
    for _ in range(40):
        loss = torch.nn.functional.cross_entropy(layers[1](g, layers[0](g, x).relu()), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        expected.append(loss.item())
    np.testing.assert_allclose(jax_gcn.train(40), expected, rtol=1e-4)
    assert expected[-1] < expected[0] / 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "bfloat16", "tolerance"), [("inductor", False, 1e-4), ("aot_eager", True, 2e-2)]
)
def test_a_compiled_gat(backend, bfloat16, tolerance):
    torch.compiler.reset()
    expected = torch_gat.train(lambda model: model, 30, bfloat16)
    got = torch_gat.train(partial(torch.compile, fullgraph=True, backend=backend), 30, bfloat16)
    np.testing.assert_allclose(got, expected, rtol=tolerance)
    assert expected[-1] < expected[0] / 3
