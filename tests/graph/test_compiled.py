"""Graph layers under `torch.compile(fullgraph=True)`, on a new graph at every step."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import nervure as nv
import nervure.torch.nn as nn
from nervure.errors import ArgumentError
from nervure.graph import function as fn
from nervure.graph import ops
from tests.graph import oracles
from tests.graph.oracles import SMALL, slow, values
from tests.versions import newer_compiler


class TwoLayers(torch.nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def forward(self, g, x):
        return self.second(g, torch.tanh(self.first(g, x).flatten(1)))


class Passing(torch.nn.Module):
    def forward(self, g, x):
        with g.local_scope():
            g.ndata["x"] = x
            g.apply_edges(fn.u_dot_v("x", "x", "score"))
            g.edata["weight"] = ops.edge_softmax(g, g.edata["score"])
            g.update_all(fn.u_mul_e("x", "weight", "m"), fn.sum("m", "h"))
            return g.ndata["h"]


MODELS = {
    "gcn": lambda: TwoLayers(nn.GraphConv(4, 4), nn.GraphConv(4, 3)),
    "sage": lambda: TwoLayers(nn.SAGEConv(4, 4, "pool"), nn.SAGEConv(4, 3, "gcn")),
    "attention": lambda: TwoLayers(nn.GATConv(4, 2, 2), nn.GATv2Conv(4, 3, 2)),
    "edges": lambda: TwoLayers(nn.GINConv(), nn.EdgeConv(4, 3, batch_norm=True)),
    "passing": Passing,
}


@pytest.fixture(autouse=True)
def _nothing_compiled():
    torch.compiler.reset()


def gradients(function, model, ends):
    """On a graph of its own, so that no format is cached yet."""
    x = torch.tensor(values(ends.num_src, 4), requires_grad=True)
    g = nv.graph.graph(tuple(map(torch.from_numpy, ends[:2])), num_nodes=ends.num_src).add_self_loop()
    out = function(g, x)
    return out, *torch.autograd.grad((out**2).sum(), [x, *model.parameters()])


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        ("gcn", "aot_eager"),
        pytest.param("gcn", "inductor", marks=slow),
        *[pytest.param(name, "aot_eager", marks=slow) for name in MODELS if name not in ("gcn", "passing")],
        pytest.param("passing", "aot_eager", marks=[slow, newer_compiler]),
    ],
)
def test_a_new_graph_at_each_step_needs_no_new_compilation(name, backend):
    model, counter, frames = MODELS[name]().double(), CompileCounterWithBackend(backend), []
    compiled = torch.compile(model, fullgraph=True, backend=counter)
    for step in range(6):
        ends = oracles.random_ends(20 + 7 * step, 20 + 7 * step, 50 + 31 * step, seed=step)
        for got, expected in zip(
            gradients(compiled, model, ends), gradients(model, model, ends), strict=True
        ):
            oracles.assert_close(got, expected)
        frames.append(counter.frame_count)
    # The second size is what tells PyTorch that sizes vary.
    assert frames == [1, 2, 2, 2, 2, 2]


@slow
def test_what_cannot_be_traced_runs_between_compiled_parts():
    def step(g, x):
        g = nv.graph.graph(g.add_self_loop().edges())
        g.remove_edges(g.edge_ids([1], [2]))
        g.ndata["x"] = 2 * x
        g.update_all(fn.copy_u("x", "m"), lambda nodes: {"h": nodes.mailbox["m"].sum(1)})
        g.pull([2, 5], fn.copy_u("h", "m"), fn.sum("m", "h"))
        g.apply_edges(fn.u_add_v("h", "x", "e"), g.in_edges([2], "eid"))
        return g.ndata["h"] + ops.copy_e_sum(g, g.edata["e"]) / g.in_degrees(2)

    versions = step, torch.compile(step, backend="aot_eager")
    pair = [lambda x, f=f: f(nv.graph.graph(SMALL[:2], num_nodes=6, framework="torch"), x) for f in versions]
    expected, got = (oracles.derivatives(f, [values(6, 3)], torch.tensor, 1) for f in pair)
    for mine, theirs in zip(got, expected, strict=True):
        oracles.assert_close(mine, theirs)


def test_checks_of_values_survive_compilation():
    layer = nn.GraphConv(4, 3).double()

    @torch.compile(fullgraph=True, backend="aot_eager")
    def step(src, dst, x):
        return layer(nv.graph.graph((src, dst), num_nodes=len(x)), x)

    x, ring = torch.tensor(values(6, 4)), torch.arange(8) % 6
    src, dst = map(torch.from_numpy, SMALL[:2])
    oracles.assert_close(step(src, ring, x), layer(nv.graph.graph((src, ring)), x))
    with pytest.raises(ArgumentError, match=r"src\[5\] is 6"):
        step(src + 2, ring, x)
    with pytest.raises(ArgumentError, match="node 4 has no in-edge"):
        step(src, dst, x)
