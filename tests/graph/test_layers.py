"""Each layer against its formula, written with PyTorch's indexing on DGL's parameter names."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch.nn import functional

import nervure as nv
import nervure.torch.nn
from nervure.errors import ArgumentError, DTypeError
from tests.graph import oracles
from tests.graph.oracles import BLOCK, EMPTY, SMALL, assert_close, on_edges, values

both_kits = pytest.mark.parametrize("kit", [nv.nn, nv.torch.nn], ids=["nervure", "torch"])
OPEN = {"allow_zero_in_degree": True}


def affine(p, name, x):
    return functional.linear(x, p[f"{name}.weight"], p.get(f"{name}.bias"))


def aggregate(ends, x, reducer, w=1):
    return oracles.reduced(ends.dst, ends.num_dst, on_edges(ends, x, "u") * w, reducer)


def counts(index, rows):
    return torch.tensor(np.bincount(index, minlength=rows), dtype=torch.float64)[:, None]


def gcn(out_power, in_power):
    def formula(p, ends, src, dst, w=1):
        near = aggregate(ends, src / counts(ends.src, ends.num_src).clamp(1) ** out_power, "sum", w)
        return near / counts(ends.dst, ends.num_dst).clamp(1) ** in_power @ p["weight"] + p["bias"]

    return formula


def sage_mean(p, ends, src, dst, w=1):
    return affine(p, "fc_self", dst) + affine(p, "fc_neigh", aggregate(ends, src, "mean", w))


def sage_pool(p, ends, src, dst):
    near = aggregate(ends, affine(p, "fc_pool", src).relu(), "max")
    return affine(p, "fc_self", dst) + affine(p, "fc_neigh", near)


def sage_gcn(p, ends, src, dst):
    mean = (aggregate(ends, src, "sum") + dst) / (counts(ends.dst, ends.num_dst) + 1)
    return affine(p, "fc_neigh", mean) + p["bias"]


def attention(score, residual=False):
    def formula(p, ends, src, dst, w=None):
        names = ("fc", "fc") if "fc.weight" in p else ("fc_src", "fc_dst")
        u, v = (affine(p, name, x).unflatten(1, (2, -1)) for name, x in zip(names, (src, dst), strict=True))
        weights = oracles.softmax(ends.dst, score(p, on_edges(ends, u, "u"), on_edges(ends, v, "v")))
        out = aggregate(ends, u, "sum", (weights if w is None else weights * w)[..., None]).flatten(1)
        if residual:
            out = out + (affine(p, "res_fc", dst) if "res_fc.weight" in p else dst)
        return (out + p.get("bias", 0)).unflatten(1, (2, -1))

    return formula


def gat(p, u, v):
    return functional.leaky_relu((u * p["attn_l"] + v * p["attn_r"]).sum(-1), 0.2)


def gatv2(p, u, v):
    return (functional.leaky_relu(u + v, 0.2) * p["attn"]).sum(-1)


def dot(p, u, v):
    return (u * v).sum(-1) / u.shape[-1] ** 0.5


def gin(p, ends, src, dst, w=1):
    return affine(p, "apply_func", (1 + p["eps"]) * dst + aggregate(ends, src, "mean", w))


def gine(p, ends, src, dst, e):
    sent = (on_edges(ends, src, "u") + e).relu()
    return (1 + p["eps"]) * dst + oracles.reduced(ends.dst, ends.num_dst, sent, "sum")


def edge_conv(p, ends, src, dst, training=True):
    u, v = on_edges(ends, src, "u"), on_edges(ends, dst, "v")
    sent = affine(p, "theta", v - u) + affine(p, "phi", v)
    if "bn.weight" in p:
        names = "running_mean", "running_var", "weight", "bias"
        sent = functional.batch_norm(sent, *[p[f"bn.{name}"] for name in names], training)
    return oracles.reduced(ends.dst, ends.num_dst, sent, "max")


def linear(name, outputs, bias=True):
    return {f"{name}.weight": (outputs, 4), **({f"{name}.bias": (outputs,)} if bias else {})}


GCN = {"weight": (4, 3), "bias": (3,)}
SAGE = linear("fc_neigh", 3, False) | linear("fc_self", 3)
GAT = {"attn_l": (1, 2, 3), "attn_r": (1, 2, 3)}
GATV2 = linear("fc_src", 6) | linear("fc_dst", 6) | {"attn": (1, 2, 3)}
EDGE = linear("theta", 3) | linear("phi", 3)
BN = {f"bn.{name}": (3,) for name in ("weight", "bias", "running_mean", "running_var")}

# How to build each layer on four features, its formula, its keys, and the name and width of any edge input.
WEIGHTED = ("edge_weight", 1)
LAYERS = {
    "GraphConv": (lambda nn: nn.GraphConv(4, 3, **OPEN), gcn(0.5, 0.5), GCN, None),
    "GraphConv left": (lambda nn: nn.GraphConv(4, 3, "left", **OPEN), gcn(1, 0), GCN, None),
    "GraphConv none": (lambda nn: nn.GraphConv(4, 3, "none", **OPEN), gcn(0, 0), GCN, WEIGHTED),
    "GraphConv right, no narrower": (
        lambda nn: nn.GraphConv(4, 4, "right", **OPEN), gcn(0, 1), {"weight": (4, 4), "bias": (4,)}, None,
    ),
    "SAGEConv mean": (lambda nn: nn.SAGEConv(4, 3, "mean"), sage_mean, SAGE, WEIGHTED),
    "SAGEConv mean, no narrower": (
        lambda nn: nn.SAGEConv(4, 4, "mean"), sage_mean, linear("fc_neigh", 4, False) | linear("fc_self", 4),
        None,
    ),
    "SAGEConv pool": (lambda nn: nn.SAGEConv(4, 3, "pool"), sage_pool, SAGE | linear("fc_pool", 4), None),
    "SAGEConv gcn": (
        lambda nn: nn.SAGEConv(4, 3, "gcn"), sage_gcn, linear("fc_neigh", 3, False) | {"bias": (3,)}, None,
    ),
    "GATConv": (
        lambda nn: nn.GATConv(4, 3, 2, **OPEN), attention(gat), GAT | linear("fc", 6, False) | {"bias": (6,)},
        WEIGHTED,
    ),
    "GATConv pair, residual": (
        lambda nn: nn.GATConv((4, 4), 3, 2, residual=True, **OPEN), attention(gat, True),
        GAT | linear("fc_src", 6, False) | linear("fc_dst", 6, False) | linear("res_fc", 6), None,
    ),
    "GATConv identity residual": (
        lambda nn: nn.GATConv(4, 2, 2, residual=True, **OPEN), attention(gat, True),
        dict.fromkeys(GAT, (1, 2, 2)) | linear("fc", 4, False) | {"bias": (4,)}, None,
    ),
    "GATv2Conv": (
        lambda nn: nn.GATv2Conv(4, 3, 2, residual=True, **OPEN), attention(gatv2, True),
        GATV2 | linear("res_fc", 6), None,
    ),
    "DotGatConv": (lambda nn: nn.DotGatConv(4, 3, 2, **OPEN), attention(dot), linear("fc", 6, False), None),
    "GINConv": (
        lambda nn: nn.GINConv(nn.Linear(4, 3), "mean", learn_eps=True), gin,
        linear("apply_func", 3) | {"eps": (1,)}, WEIGHTED,
    ),
    "GINEConv": (lambda nn: nn.GINEConv(init_eps=0.5), gine, {"eps": (1,)}, ("edge_feat", 4)),
    "EdgeConv": (lambda nn: nn.EdgeConv(4, 3, **OPEN), edge_conv, EDGE, None),
    "EdgeConv batch norm": (
        lambda nn: nn.EdgeConv(4, 3, True, **OPEN), edge_conv, EDGE | BN | {"bn.num_batches_tracked": ()},
        None,
    ),
}  # fmt: skip
every_layer = pytest.mark.parametrize("name", LAYERS)


def loaded(name, kit):
    """The layer in float64, and its state as PyTorch leaves. Loading is strict, so it checks every key."""
    build, _, keys, _ = LAYERS[name]
    layer = build(kit).double()
    state = {key: values(*shape, seed=i) / 2 for i, (key, shape) in enumerate(keys.items())}
    if "bn.weight" in state:
        state |= {"bn.running_var": abs(state["bn.running_var"]), "bn.num_batches_tracked": np.array(0)}
    layer.load_state_dict(state)
    trained = dict(layer.named_parameters())
    return layer, {key: torch.tensor(x, requires_grad=key in trained) for key, x in state.items()}


def check(name, kit, ends, *, pair=False, prepare=None, **options):
    (layer, state), (_, formula, _, extra), g = loaded(name, kit), LAYERS[name], ends.graph()
    if prepare:
        prepare(layer)
    arrays = [values(ends.num_src, 4), *[values(ends.num_dst, 4, seed=1)] * pair]
    arrays += [values(len(ends.src), extra[1])] if extra else []
    mine, theirs = (
        [tensor(x, requires_grad=True) for x in arrays]
        for tensor in (nv.tensor if kit is nv.nn else torch.tensor, torch.tensor)
    )
    got = layer(g, tuple(mine[:2]) if pair else mine[0], **({extra[0]: mine[-1]} if extra else {}))
    dst = theirs[1] if pair else theirs[0][: ends.num_dst]
    expected = formula(state, ends, theirs[0], dst, *theirs[1 + pair :], **options)
    assert_close(got, expected)
    for out in (got, expected):
        (out**2).sum().backward()
    trained = [(x, state[key]) for key, x in layer.named_parameters()]
    for a, b in [*zip(mine, theirs, strict=True), *trained]:
        assert_close(*(np.zeros(x.shape) if x.grad is None else x.grad for x in (a, b)))
    assert [*g.srcdata, *g.dstdata, *g.edata] == []
    return layer, state


@both_kits
@every_layer
def test_values_and_gradients(name, kit):
    check(name, kit, SMALL)
    check(name, kit, BLOCK)
    check(name, kit, BLOCK, pair=True)


@both_kits
@every_layer
@pytest.mark.parametrize("ends", [EMPTY["no nodes"], EMPTY["no edges"]], ids=["no nodes", "no edges"])
def test_empty_graphs(ends, name, kit):
    check(name, kit, ends)


@oracles.slow
@pytest.mark.parametrize("name", [name for name in LAYERS if LAYERS[name][3] is None])
def test_second_derivatives(name):
    layer, g = loaded(name, nv.torch.nn)[0], SMALL.graph()
    leaf = torch.tensor(values(6, 4), requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: layer(g, x), [leaf], fast_mode=True)


@both_kits
@every_layer
def test_copies_resets_and_numpy_input(name, kit):
    layer, extra, g = loaded(name, kit)[0], LAYERS[name][3], SMALL.graph()
    options = {extra[0]: values(8, extra[1])} if extra else {}
    expected = layer(g, values(6, 4), **options)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_close(twin(g, values(6, 4), **options), expected)
    layer.reset_parameters()
    assert not np.allclose(*map(oracles.to_numpy, (layer(g, values(6, 4), **options), expected)))


@both_kits
@pytest.mark.parametrize("name", ["SAGEConv gcn", "EdgeConv batch norm"])
def test_degrees_do_not_widen_float32(name, kit):
    out = LAYERS[name][0](kit)(SMALL.graph(), values(6, 4, dtype=np.float32))
    assert oracles.to_numpy(out).dtype == np.float32


@both_kits
@pytest.mark.parametrize("hooked", [False, True])
def test_edge_conv_keeps_the_running_statistics_of_its_messages(hooked, kit):
    shapes, name = [], "EdgeConv batch norm"

    def hook(layer):
        layer.bn.register_forward_hook(lambda _, inputs, out: shapes.append(tuple(out.shape)))

    layer, state = check(name, kit, BLOCK, prepare=hook if hooked else None)
    assert_close(layer.bn.running_mean, state["bn.running_mean"])
    assert_close(layer.bn.running_var, state["bn.running_var"])
    assert (int(layer.bn.num_batches_tracked), shapes) == (1, [(40, 3)] * hooked)
    check(name, kit, BLOCK, prepare=lambda layer: layer.eval(), training=False)


def test_edge_conv_measures_small_differences_between_large_features():
    ends, layer = oracles.ends(range(1000), np.arange(1000) ^ 1, 1000, 1000), nv.torch.nn.EdgeConv(4, 3, True)
    x = torch.tensor(np.repeat(100 * values(500, 4), 2, 0) + values(1000, 4) / 4).float()
    torch.nn.init.zeros_(layer.phi.weight)
    state = {key: array.double() for key, array in layer.state_dict().items()}
    expected = edge_conv(state, ends, x.double(), x.double())
    # The messages are 400 times smaller than the features, so their squares are lost in float32 sums.
    assert_close(layer(ends.graph(), x).var(0), expected.var(0))


@both_kits
def test_gatv2_may_share_its_projection(kit):
    layer = kit.GATv2Conv(4, 3, 2, share_weights=True, **OPEN).double()
    state = {key: torch.tensor(oracles.to_numpy(x)) for key, x in layer.state_dict().items()}
    assert (state.keys(), len(list(layer.parameters()))) == (GATV2.keys(), 3)
    x = torch.tensor(values(23, 4))
    assert_close(layer(BLOCK.graph(), x.numpy()), attention(gatv2)(state, BLOCK, x, x[:11]))


@both_kits
@pytest.mark.parametrize("name", ["GATConv pair, residual", "GATv2Conv", "DotGatConv"])
def test_attention_weights_and_extra_axes(name, kit):
    layer, g, x = loaded(name, kit)[0], SMALL.graph(), values(6, 3, 4)
    out, weights = layer(g, x, get_attention=True)
    assert (tuple(out.shape), tuple(weights.shape)) == ((6, 3, 2, 3), (8, 3, 2, 1))
    assert_close(out[:, 1], layer(g, x[:, 1]))
    assert_close(oracles.to_numpy(weights)[SMALL.dst == 2].sum(0), np.ones((3, 2, 1)))


@both_kits
@pytest.mark.parametrize("option", ["feat_drop", "attn_drop"])
def test_dropout_acts_only_in_training(option, kit):
    layer, g, x = kit.GATConv(4, 3, 2, **{option: 0.5}, **OPEN).double(), BLOCK.graph(), values(23, 4)
    assert not np.array_equal(*(oracles.to_numpy(layer(g, x)) for _ in range(2)))
    layer.eval()
    assert np.array_equal(*(oracles.to_numpy(layer(g, x)) for _ in range(2)))


@both_kits
def test_activation_norm_and_a_weight_from_outside(kit):
    g, x, weight = SMALL.graph(), values(6, 4), values(4, 3)
    layer = kit.GraphConv(4, 3, weight=False, bias=False, activation=abs, **OPEN)
    expected = gcn(0.5, 0.5)({"weight": torch.tensor(weight), "bias": 0}, SMALL, torch.tensor(x), None)
    assert_close(layer(g, x, weight), abs(expected))
    sage = kit.SAGEConv(4, 3, "mean", norm=lambda h: -h, activation=abs).double()
    assert (oracles.to_numpy(sage(g, x)) < 0).all()


@both_kits
@pytest.mark.parametrize(
    ("name", "sizes"),
    [("GraphConv", ()), ("EdgeConv", ()), ("GATConv", (2,)), ("GATv2Conv", (2,)), ("DotGatConv", (2,))],
)
def test_a_node_without_in_edges_is_refused_until_allowed(name, sizes, kit):
    layer, g, x = getattr(kit, name)(4, 3, *sizes).double(), SMALL.graph(), values(6, 4)
    with pytest.raises(ArgumentError, match=rf"{name}: node 4 has no in-edge \(2 in all\).*add_self_loop"):
        layer(g, x)
    assert len(layer(g.add_self_loop(), x)) == 6
    layer.set_allow_zero_in_degree(True)
    assert len(layer(g, x)) == 6


@both_kits
def test_bad_arguments_are_named(kit):
    g, sage, conv = SMALL.graph(), kit.SAGEConv(4, 3, "mean").double(), kit.GraphConv(4, 3, **OPEN).double()
    for call, error, message in [
        (lambda: sage(g, values(5, 4)), ArgumentError, r"SAGEConv: feat has shape \(5, 4\).* 6 source"),
        (lambda: sage(g, values(6, 5)), ArgumentError, r"4\).* \(6, 5\)"),
        (lambda: conv(g, values(6, 5)), ArgumentError, r"\(6, 5\).* \(4, 3\)"),
        (lambda: sage(g, values(6)), ArgumentError, r"got shape \(6,\)"),
        (lambda: sage(g, (values(6, 4), values(2, 4))), ArgumentError, r"\(2, 4\).* 6 destination"),
        (lambda: sage(oracles.ends([0], [2], 1, 3).graph(), values(1, 4)), ArgumentError, "pair"),
        (lambda: sage(g, values(6, 4), values(7)), ArgumentError, r"edge_weight has shape \(7,\).* 8 edges"),
        (lambda: sage(values(6, 4), g), DTypeError, "must be a Graph"),
        (lambda: conv(g, values(6, 4), values(4, 3)), ArgumentError, "weight=False"),
        (lambda: kit.GraphConv(4, 3, "sym"), ArgumentError, "'sym'"),
        (lambda: kit.SAGEConv(4, 3, "gru"), ArgumentError, "'gru'"),
        (lambda: kit.GINConv(None, "min"), ArgumentError, "'min'"),
        (lambda: kit.GATConv(4, 3, 0), ArgumentError, "num_heads .* 0"),
    ]:
        with pytest.raises(error, match=message):
            call()


@both_kits
def test_features_of_the_wrong_width_are_not_broadcast(kit):
    g, x, thin = SMALL.graph(), values(6, 4), values(6, 1)
    for layer, arguments, message in [
        (kit.SAGEConv(4, 8, "gcn"), [(x, thin)], r"SAGEConv: .* one width.* \(6, 4\) and \(6, 1\)"),
        (kit.GINConv(), [(x, thin)], r"GINConv: .* one width.* \(6, 4\) and \(6, 1\)"),
        (kit.GINEConv(), [(x, thin), values(8, 4)], r"GINEConv: .* one width"),
        (kit.SAGEConv(4, 3, "mean"), [(x, x[:, None])], r"SAGEConv: .* \(6, 4\) and \(6, 1, 4\)"),
        (kit.SAGEConv(4, 3, "mean"), [(x, x, x)], "SAGEConv: .* a tuple of 3"),
        (
            kit.GraphConv(4, 4, weight=False, **OPEN),
            [thin],
            r"GraphConv: feat has shape \(6, 1\).* width of 4",
        ),
        (
            kit.GraphConv(4, 3, weight=False, **OPEN),
            [x, values(4, 1)],
            r"weight has shape \(4, 1\).* width of 3",
        ),
    ]:
        with pytest.raises(ArgumentError, match=message):
            layer.double()(g, *arguments)
