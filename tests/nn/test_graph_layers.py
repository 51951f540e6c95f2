"""Each graph layer against its definition, on both engines. `tests/graph` has the eight commonest."""

import copy
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given

import nervure as nv
import nervure.torch.nn
from nervure.errors import ArgumentError, DTypeError, MissingFieldError, NervureError
from tests.graph import oracles
from tests.graph.oracles import BLOCK, EMPTY, SMALL, assert_close, to_numpy, values
from tests.nn import graph_formulas as f

both_kits = pytest.mark.parametrize("kit", [nv.nn, nv.torch.nn], ids=["nervure", "torch"])
OPEN = {"allow_zero_in_degree": True}
SCALERS = ["identity", "amplification", "attenuation"]


def inputs(ends, names):
    nodes, edges, rng = ends.num_src, len(ends.src), np.random.default_rng(0)
    known = {
        "x": values(nodes, 4), "first": values(nodes, 4, seed=1), "places": values(nodes, 3),
        "e": values(edges, 4, seed=2), "w": abs(values(edges)), "column": abs(values(edges, 1)),
        "etype": rng.integers(3, size=edges), "ntype": rng.integers(2, size=nodes),
        "atoms": rng.integers(3, size=(nodes, 1)), "largest": np.array([1.7]),
    }  # fmt: skip
    return [known[name] for name in names.split()]


# How to build each layer, its inputs after the graph, and its formula.
ON_BLOCKS = {
    "SAGEConv": (lambda nn: nn.SAGEConv(4, 3, "lstm"), "x w", f.sage_lstm),
    "RelGraphConv": (lambda nn: nn.RelGraphConv(4, 3, 4), "x etype column", f.rel_graph),
    "RelGraphConv basis": (
        lambda nn: nn.RelGraphConv(4, 4, 3, "basis", 2, self_loop=False, layer_norm=True), "x etype e",
        f.rel_graph,
    ),
    "RelGraphConv bdd": (lambda nn: nn.RelGraphConv(4, 6, 3, "bdd", 2, bias=False), "x etype", f.rel_graph),
    "HGTConv": (lambda nn: nn.HGTConv(4, 3, 2, 2, 3, 0, True), "x ntype etype", f.hgt),
    "EdgeWeightNorm": (lambda nn: nn.EdgeWeightNorm(eps=0.1), "w", f.edge_weight_norm),
    "EdgeWeightNorm right": (
        lambda nn: nn.EdgeWeightNorm("right"), "w", lambda p, ends, w: w / f.into(ends, w)[ends.dst],
    ),
    "AGNNConv": (lambda nn: nn.AGNNConv(**OPEN), "x", f.agnn),
    "NNConv": (lambda nn: nn.NNConv(4, 3, nn.Linear(4, 12), residual=True), "x e", f.nn_conv("mean")),
    "NNConv max": (lambda nn: nn.NNConv(4, 4, nn.Linear(4, 16), "max", True), "x e", f.nn_conv("max")),
    "GMMConv": (lambda nn: nn.GMMConv(4, 3, 4, 2, residual=True, **OPEN), "x e", f.gmm),
    "CFConv": (lambda nn: nn.CFConv(4, 4, 5, 3), "x e", f.cf),
    "AtomicConv": (lambda nn: nn.AtomicConv(*np.ones((3, 5)), np.array([0.0, 2])), "atoms column", f.atomic),
    "EGATConv": (lambda nn: nn.EGATConv(4, 4, 3, 2, 2, **OPEN), "x e w", f.egat),
    "GatedGCNConv": (lambda nn: nn.GatedGCNConv(4, 4, 4), "x e", f.gated_gcn),
    "EGNNConv": (lambda nn: nn.EGNNConv(4, 5, 3, 4), "x places e", f.egnn),
}  # fmt: skip
LAYERS = ON_BLOCKS | {
    "GatedGraphConv": (lambda nn: nn.GatedGraphConv(4, 5, 2, 4), "x etype", f.gated_graph),
    "GatedGraphConv one type": (lambda nn: nn.GatedGraphConv(4, 5, 2, 1), "x", f.gated_graph),
    "SGConv": (lambda nn: nn.SGConv(4, 3, 2, **OPEN), "x", f.sg),
    "SGConv no narrower": (lambda nn: nn.SGConv(4, 4, 2, **OPEN), "x w", f.sg),
    "TAGConv": (lambda nn: nn.TAGConv(4, 3), "x w", f.tag),
    "TAGConv no narrower": (lambda nn: nn.TAGConv(4, 4), "x", f.tag),
    "APPNPConv": (lambda nn: nn.APPNPConv(3, 0.2), "x", f.appnp),
    "APPNPConv weighted": (lambda nn: nn.APPNPConv(3, 0.2), "x w", f.appnp),
    "ChebConv": (lambda nn: nn.ChebConv(4, 3, 4), "x", f.cheb),
    "ChebConv scaled": (lambda nn: nn.ChebConv(4, 3, 4), "x largest", f.cheb),
    "GCN2Conv": (lambda nn: nn.GCN2Conv(4, 2, **OPEN), "x first", f.gcn2),
    "GCN2Conv two weights": (lambda nn: nn.GCN2Conv(4, 2, 0.1, 1, False, **OPEN), "x first w", f.gcn2),
    "PNAConv": (lambda nn: nn.PNAConv(4, 4, [*f.STATISTICS], SCALERS, 2.5, 0, 2), "x", f.pna),
    "PNAConv edges": (lambda nn: nn.PNAConv(4, 4, [*f.STATISTICS], SCALERS, 2.5, 0, 2, 4), "x e", f.pna),
}  # fmt: skip
every_layer = pytest.mark.parametrize("name", LAYERS)


def listed(out):
    return list(out) if isinstance(out, tuple) else [out]


def randomised(layer):
    """The layer in float64, with every trained number drawn afresh, and its state as PyTorch leaves."""
    trained = {key for key, x in layer.double().named_parameters() if x.requires_grad}
    state = {
        key: values(*x.shape, seed=i) if key in trained else to_numpy(x)
        for i, (key, x) in enumerate(layer.state_dict().items())
    }
    layer.load_state_dict(state)
    return layer, {key: torch.tensor(x, requires_grad=key in trained) for key, x in state.items()}


def agree(kit, layer, call, formula, arrays):
    """`call(layer, *arrays)` has the values and the gradients of `formula(state, *arrays)`."""
    layer, state = randomised(layer)
    mine, theirs = (
        [tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
        for tensor in (nv.tensor if kit is nv.nn else torch.tensor, torch.tensor)
    )
    results = listed(call(layer, *mine)), listed(formula(state, *theirs))
    for got, expected in zip(*results, strict=True):
        assert_close(got, expected)
    for outputs in results:
        sum((out**2).sum() for out in outputs).backward()
    for a, b in [*zip(mine, theirs, strict=True), *[(x, state[key]) for key, x in layer.named_parameters()]]:
        assert_close(*(np.zeros(x.shape) if x.grad is None else x.grad for x in (a, b)))


def check(name, kit, ends, prepare=lambda layer: None):
    (build, names, formula), g = LAYERS[name], ends.graph()
    prepare(layer := build(kit))
    agree(kit, layer, lambda m, *xs: m(g, *xs), lambda p, *xs: formula(p, ends, *xs), inputs(ends, names))
    assert [*g.srcdata, *g.dstdata, *g.edata] == []


@both_kits
@every_layer
def test_values_and_gradients(name, kit):
    check(name, kit, SMALL)
    if name in ON_BLOCKS:
        check(name, kit, BLOCK)


@both_kits
@pytest.mark.parametrize("name", [name for name in LAYERS if not name.startswith(("PNA", "GatedGCN"))])
@pytest.mark.parametrize("ends", [EMPTY["no nodes"], EMPTY["no edges"]], ids=["no nodes", "no edges"])
def test_empty_graphs(ends, name, kit):
    check(name, kit, ends)


@pytest.mark.parametrize("name", ["SAGEConv", "RelGraphConv", "HGTConv", "GatedGraphConv"])
@given(ends=oracles.any_ends(square=True))
def test_layers_that_regroup_edges_take_any_graph(name, ends):
    check(name, nv.torch.nn, ends)


@both_kits
@every_layer
def test_copies_resets_and_numpy_input(name, kit):
    layer, g, arrays = randomised(LAYERS[name][0](kit))[0], SMALL.graph(), inputs(SMALL, LAYERS[name][1])
    expected = listed(layer(g, *arrays))[0]
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_close(listed(twin(g, *arrays))[0], expected)
    layer.reset_parameters()
    fixed = name == "AtomicConv" or not list(layer.parameters())
    assert np.allclose(to_numpy(listed(layer(g, *arrays))[0]), to_numpy(expected)) == fixed


@both_kits
@every_layer
def test_an_input_with_a_row_too_many_or_too_few_is_refused(name, kit):
    layer, g, arrays = LAYERS[name][0](kit).double(), SMALL.graph(), inputs(SMALL, LAYERS[name][1])
    for place, x in enumerate(arrays):
        longer = [] if name.startswith("GCN2") and place == 1 else [np.concatenate([x, x[:1]])]
        for wrong in (x[:-1], *longer):
            with pytest.raises(ArgumentError, match=f"{name.split()[0]}(Tower)?: .*{len(wrong)}"):
                layer(g, *arrays[:place], wrong, *arrays[place + 1 :])


@oracles.slow
@every_layer
def test_float32_stays_float32_and_second_derivatives_exist(name):
    layer, g, arrays = LAYERS[name][0](nv.torch.nn).float(), SMALL.graph(), inputs(SMALL, LAYERS[name][1])
    narrow = [np.float32(x) if x.dtype.kind == "f" else x for x in arrays]
    assert {out.dtype for out in listed(layer(g, *narrow))} == {torch.float32}
    layer, leaves = randomised(layer)[0], [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    assert torch.autograd.gradgradcheck(lambda *xs: layer(g, *xs), leaves, fast_mode=True)


@both_kits
@pytest.mark.parametrize(
    ("name", "path"),
    [("SGConv", "fc"), ("TAGConv", "lin"), ("EGNNConv", "edge_mlp"), ("EGNNConv", "edge_mlp.0"),
     ("PNAConv", "towers.1.M"), ("PNAConv edges", "towers.0.M")],
)  # fmt: skip
def test_a_hooked_linear_layer_is_called(name, path, kit):
    calls = []

    def hook(layer):
        dict(layer.named_modules())[path].register_forward_hook(lambda *_: calls.append(path))

    check(name, kit, SMALL, hook)
    assert calls == [path]


@both_kits
@pytest.mark.parametrize(
    ("width", "options"), [(4, ()), (4, ("basis", 2)), (4, ("bdd", 2)), (68, ("bdd", 2))]
)
def test_typed_linear(width, options, kit):
    layer, arrays = kit.TypedLinear(width, width, 4, *options), [values(7, width), np.arange(7) % 3]
    agree(kit, layer, lambda m, *xs: m(*xs), lambda p, *xs: f.typed(p, "", *xs), arrays)


def test_edge_types_may_be_overwritten_between_calls():
    (layer, state), g = randomised(nv.torch.nn.RelGraphConv(4, 3, 3)), SMALL.graph()
    x, kinds = map(torch.tensor, inputs(SMALL, "x etype"))
    for kind in range(3):
        kinds.numpy()[:4] = kind  # PyTorch does not see this write
        assert_close(layer(g, x, kinds), f.rel_graph(state, SMALL, x, kinds))
    with pytest.raises(ArgumentError, match=r"etypes\[0\] is 2, but there are 2 types"):
        nv.torch.nn.RelGraphConv(4, 3, 2).double()(g, x, kinds)


def test_a_subclass_may_replace_the_message_or_is_told_that_it_cannot():
    class Doubled(nv.torch.nn.RelGraphConv):
        def message(self, edges):
            return {"m": 2 * super().message(edges)["m"]}

    class Ignored(nv.torch.nn.EGNNConv):
        message = Doubled.message

    (layer, state), g = randomised(Doubled(4, 3, 3)), SMALL.graph()
    x, kinds, norm = map(torch.tensor, inputs(SMALL, "x etype column"))
    assert_close(layer(g, x, kinds, norm), f.rel_graph(state, SMALL, x, kinds, 2 * norm))
    assert not g.edata
    with pytest.raises(ArgumentError, match=r"Ignored: .* ignore your message"):
        Ignored(4, 3, 3)(g, x, x)


@both_kits
def test_egnn_has_finite_gradients_where_nodes_coincide(kit):
    places = (nv.tensor if kit is nv.nn else torch.tensor)(np.ones((6, 3)), requires_grad=True)
    h, moved = kit.EGNNConv(4, 5, 3).double()(SMALL.graph(), values(6, 4), places)
    (h.sum() + moved.sum()).backward()
    assert_close(places.grad, np.ones((6, 3)))


@both_kits
def test_sgconv_keeps_its_first_features_if_cached(kit):
    layer, g = kit.SGConv(4, 3, cached=True, **OPEN).double(), SMALL.graph()
    assert_close(layer(g, values(6, 4)), layer(g, values(6, 4, seed=1)))


@both_kits
def test_appnp_drops_edges_only_in_training(kit):
    layer, g, x = kit.APPNPConv(3, 0.2, edge_drop=1).double(), SMALL.graph(), values(6, 4)
    assert_close(layer(g, x), 0.2 * x)
    assert_close(layer.eval()(g, x), f.appnp({}, SMALL, torch.tensor(x)))


@both_kits
def test_members_of_a_batch_keep_their_own_eigenvalue(kit):
    layer, parts, x = kit.ChebConv(4, 3, 3).double(), [SMALL.graph()] * 2, values(2, 6, 4)
    alone = [to_numpy(layer(*given)) for given in zip(parts, x, (1.5, 1.9), strict=True)]
    assert_close(layer(nv.graph.batch(parts), x.reshape(12, 4), [1.5, 1.9]), np.concatenate(alone))


def dense_cheb(p, a, x):
    largest = (1 - torch.linalg.eigvals(f.scaled(a.detach())).real).max()
    return f.polynomials(a, x, largest) @ p["W"].flatten(0, 1) + p["bias"]


DENSE = {
    "both": (
        lambda nn: nn.DenseGraphConv(4, 3), lambda p, a, x: f.scaled(a, 0) @ x @ p["weight"] + p["bias"],
    ),
    "right": (
        lambda nn: nn.DenseGraphConv(4, 5, "right", False),
        lambda p, a, x: a / a.sum(1, True).clamp(1) @ x @ p["weight"],
    ),
    "sage": (
        lambda nn: nn.DenseSAGEConv(4, 3),
        lambda p, a, x: f.affine(p, "fc", (a @ x + x) / (a.sum(1, True) + 1)),
    ),
    "cheb": (lambda nn: nn.DenseChebConv(4, 3, 4), dense_cheb),
}  # fmt: skip


@both_kits
@pytest.mark.parametrize("name", DENSE)
def test_dense_layers(name, kit):
    layer, a = DENSE[name][0](kit), f.adjacency(SMALL).numpy() * 0.7
    agree(kit, layer, lambda m, *xs: m(*xs), DENSE[name][1], [a, values(6, 4)])
    with pytest.raises(ArgumentError, match=r"adj must have .* got shape \(6, 5\)"):
        layer(a[:, :5], values(6, 4))


# Each formula reads one member's rows.
POOLINGS = {
    "SumPooling": (lambda nn: (), lambda p, x: x.sum(0)),
    "AvgPooling": (lambda nn: (), lambda p, x: x.sum(0) / max(len(x), 1)),
    "MaxPooling": (lambda nn: (), lambda p, x: x.amax(0) if len(x) else x.sum(0)),
    "SortPooling": (lambda nn: (3,), f.sort_pooling),
    "Set2Set": (lambda nn: (4, 3, 1), f.set2set),
    "WeightAndSum": (lambda nn: (4,), lambda p, x: (f.affine(p, "atom_weighting.0", x).sigmoid() * x).sum(0)),
    "GlobalAttentionPooling": (
        lambda nn: (nn.Linear(4, 1), nn.Linear(4, 3)),
        lambda p, x: (f.affine(p, "gate_nn", x).softmax(0) * f.affine(p, "feat_nn", x)).sum(0),
    ),
}


@both_kits
@pytest.mark.parametrize("name", POOLINGS)
@pytest.mark.parametrize("sizes", [[5], [2, 0, 6, 1, 0]], ids=str)
def test_pooling(sizes, name, kit):
    layer, formula = getattr(kit, name)(*POOLINGS[name][0](kit)), POOLINGS[name][1]
    g, x = nv.graph.batch([nv.graph.graph([], num_nodes=size) for size in sizes]), values(sum(sizes), 4)
    agree(
        kit,
        layer,
        lambda m, x: m(g, x),
        lambda p, x: torch.stack([formula(p, part) for part in x.split(sizes)]),
        [x],
    )
    assert not g.ndata
    with pytest.raises(ArgumentError, match=rf"{name}: feat has shape \(3, 4\)"):
        layer(g, x[:3])


@both_kits
@pytest.mark.parametrize("mode", ["cat", "max", "lstm"])
def test_jumping_knowledge(mode, kit):
    plain = {"cat": lambda p, *xs: torch.cat(xs, 1), "max": lambda p, *xs: torch.stack(xs).amax(0)}
    layer = kit.JumpingKnowledge(mode, 4, 3)
    agree(kit, layer, lambda m, *xs: m(xs), plain.get(mode, f.jumping_lstm), list(values(3, 5, 4)))


@both_kits
def test_weight_basis(kit):
    layer = kit.WeightBasis((3, 2), 2, 4)
    agree(kit, layer, lambda m: m(), lambda p: torch.einsum("ob,bij->oij", p["w_comp"], p["weight"]), [])


@both_kits
def test_label_propagation(kit):
    g, a, labels, known = (
        SMALL.graph(),
        f.adjacency(SMALL),
        np.array([0, 1, 2, 0, 1, 2]),
        np.arange(6) % 4 < 2,
    )
    symmetric = rows = start = np.eye(3)[labels] * known[:, None]
    for _ in range(3):
        symmetric = np.clip(0.6 * f.scaled(a, 0).numpy() @ symmetric + 0.4 * start, 0, 1)
        rows = 0.6 * (a / a.sum(1, True).clamp(1)).numpy() @ rows + 0.4 * start
        rows = np.where(known[:, None], start, rows / rows.sum(1, keepdims=True).clip(1e-12))
    assert_close(kit.LabelPropagation(3, 0.6)(g, labels, known), symmetric)
    layer = kit.LabelPropagation(3, 0.6, "row", False, True, True)
    assert_close(layer(g, np.eye(3)[labels], np.flatnonzero(known)), rows)


@both_kits
def test_graph_sequential_passes_tuples_on(kit):
    first, second, g = kit.GatedGCNConv(4, 4, 4), kit.GatedGCNConv(4, 4, 4), SMALL.graph()
    chain, arrays = kit.GraphSequential(first, second).double(), inputs(SMALL, "x e")
    assert_close(chain(g, *arrays)[1], second(g, *first(g, *arrays))[1])
    assert_close(chain[:1]([g.reverse()], *arrays)[0], first(g.reverse(), *arrays)[0])
    with pytest.raises(ArgumentError, match="each of 2 layers, got 1"):
        chain([g], *arrays)


EDGES = {
    ("a", "p", "b"): ([0, 1, 2], [0, 0, 1]),
    ("a", "q", "a"): ([2, 2], [0, 1]),
    ("b", "r", "a"): ([1], [0]),
}


@both_kits
@pytest.mark.parametrize("how", ["sum", "mean", "max", "min", "stack", lambda results, _: results[-1]])
@pytest.mark.parametrize("block", [False, True])
def test_hetero_graph_conv(block, how, kit):
    counts, rows = {"a": 3, "b": 2}, 2 if block else 3
    g = (
        nv.graph.create_block(EDGES, counts, {"a": 2, "b": 2})
        if block
        else nv.graph.heterograph(EDGES, counts)
    )
    keys = "p", ("a", "q", "a"), "r"
    layer = kit.HeteroGraphConv({key: kit.GraphConv(4, 3, "none", bias=False) for key in keys}, how)

    def formula(p, a, b, w):
        q = torch.stack([a[2], a[2], 0 * a[2]]) @ p["mods.('a', 'q', 'a').weight"]
        r = torch.stack([w * b[1], 0 * b[1], 0 * b[1]]) @ p["mods.r.weight"]
        found = [
            torch.stack([q, r], 1)[:rows],
            (torch.stack([a[0] + a[1], a[2]]) @ p["mods.p.weight"])[:, None],
        ]
        if callable(how):
            return tuple(x[:, -1] for x in found)
        pick = {"stack": lambda x: x, "max": lambda x: x.max(1)[0], "min": lambda x: x.min(1)[0]}
        return tuple(pick[how](x) if how in pick else getattr(x, how)(1) for x in found)

    def call(layer, a, b, w):
        return tuple(layer(g, {"a": a, "b": b}, mod_kwargs={"r": {"edge_weight": w}}).values())

    agree(kit, layer, call, formula, [values(3, 4), values(2, 4), values(1)])
    assert list(layer(g, {"a": values(3, 4)})) == ["a"]


@both_kits
def test_hetero_linear_and_embedding(kit):
    linear, state = randomised(kit.HeteroLinear({"a": 4, ("a", "p", "b"): 2}, 3))
    out = linear({("a", "p", "b"): values(5, 2)})
    assert_close(out["a", "p", "b"], f.affine(state, "linears.('a', 'p', 'b')", torch.tensor(values(5, 2))))
    table = kit.HeteroEmbedding({"a": 4, 7: 2}, 3)
    table.reset_parameters()
    assert_close(table({7: np.array([1, 1, 0])})[7], to_numpy(table.weight[7])[[1, 1, 0]])
    with pytest.raises(MissingFieldError, match="no sub-layer for the type 'c', only for a, 7"):
        table({"c": np.array([0])})


@both_kits
def test_graphs_from_points(kit):
    x = np.float32([[0], [1], [3], [7]])
    for g, sources in [
        (kit.KNNGraph(1)(x, exclude_self=True), [1, 0, 1, 2]),
        (kit.SegmentedKNNGraph(1)(x, [2, 2], exclude_self=True), [1, 0, 3, 2]),
        (kit.RadiusGraph(2)(x), [0, 1, 1, 2]),
    ]:
        assert g.edges()[0].tolist() == sources
    assert kit.RadiusGraph(2)(x, get_distances=True)[1].tolist() == [[1], [1], [2], [2]]


@both_kits
def test_bad_settings_are_named(kit):
    for build, error, message in [
        (lambda: kit.GraphConv(4, 3, activation="relu"), DTypeError, r"activation .* 'relu'.* nn.ReLU\(\)"),
        (lambda: kit.GATConv(4, 3, 2, activation=kit.ELU), DTypeError, r"activation .* Pass ELU\(\)"),
        (lambda: kit.SAGEConv(4, 3, "mean", feat_drop="half"), DTypeError, "feat_drop must be a number"),
        (lambda: kit.GATv2Conv(4, 3, 2, attn_drop=2), ArgumentError, "attn_drop must be between 0 and 1"),
        (lambda: kit.Dropout(None), DTypeError, "Dropout: p must be a number"),
        (lambda: kit.ELU("1"), DTypeError, "ELU: alpha must be a number"),
        (lambda: kit.APPNPConv(2, "0.1"), DTypeError, "alpha must be a number"),
        (lambda: kit.NNConv(4, 3, None), DTypeError, "edge_func must be a function"),
        (lambda: kit.TypedLinear(4, 3, 2, "basis"), ArgumentError, "num_bases .* None"),
        (lambda: kit.RelGraphConv(4, 3, 2, "bdd"), ArgumentError, "divide both widths, 4 and 3, got 2"),
        (lambda: kit.GatedGraphConv(4, 3, 1, 1), ArgumentError, "out_feats .* 4 or more, got 3"),
        (lambda: kit.GCN2Conv(4, 0), ArgumentError, "layer counts from 1"),
        (lambda: kit.PNAConv(4, 4, "mean", SCALERS, 1), ArgumentError, "aggregators must be a list"),
        (lambda: kit.PNAConv(4, 4, ["mean"], ["log"], 1), ArgumentError, "scalers .* 'log'"),
        (lambda: kit.AtomicConv(np.ones(2), np.ones(3), np.ones(2)), ArgumentError, r"\[2, 3, 2\]"),
        (lambda: kit.HeteroGraphConv([kit.ReLU()]), DTypeError, "mods must be a dict"),
        (lambda: kit.JumpingKnowledge("lstm"), ArgumentError, "in_feats"),
    ]:
        with pytest.raises(error, match=message):
            build()


@both_kits
def test_bad_inputs_are_named(kit):
    g, (x, e, kinds, w), typed = SMALL.graph(), inputs(SMALL, "x e etype w"), nv.graph.heterograph(EDGES)
    uneven = {
        "p": kit.SAGEConv(4, 3, "mean"),
        "q": kit.SAGEConv(4, 3, "mean"),
        "r": kit.SAGEConv(4, 1, "mean"),
    }
    for layer, arguments, message in [
        (kit.RelGraphConv(4, 3, 3), (g, x, -kinds), r"etypes\[0\] is -2, but there are 3 types"),
        (kit.RelGraphConv(4, 3, 3), (g, x, w), "etypes must hold integers"),
        (kit.RelGraphConv(4, 3, 3), (typed, x, kinds), "one edge type"),
        (kit.RelGraphConv(5, 3, 3), (g, x, kinds), r"feat must have shape \(rows, 5\), got shape \(6, 4\)"),
        (kit.HGTConv(4, 3, 2, 2, 3), (g, x, kinds[:6], kinds), r"ntype\[0\] is 2"),
        (kit.GatedGraphConv(4, 4, 1, 3), (g, x), r"etypes must have shape \(8,\).* None"),
        (kit.APPNPConv(1, 0.1), (BLOCK.graph(), values(23, 4)), "23 sources and 11 destinations"),
        (kit.TAGConv(3, 2), (g, x), r"\(nodes, 3\), got \(6, 4\)"),
        (kit.EdgeWeightNorm(), (g, w - 1), "must be positive"),
        (kit.EdgeWeightNorm(), (g, e), r"\(edges,\), got \(8, 4\)"),
        (kit.NNConv(4, 3, abs), (g, x, e), r"4 × 3 numbers .* \(8, 4\)"),
        (kit.EGNNConv(4, 3, 3, 2), (g, x, x), "edge_feat is None"),
        (kit.EGATConv(4, 4, 3, 2, 2), (g, x, e), "no in-edge"),
        (kit.GlobalAttentionPooling(abs), (g, x), r"gate_nn must give .* \(6, 4\)"),
        (kit.JumpingKnowledge("max"), ([x, e],), r"\(6, 4\), \(8, 4\)"),
        (kit.LabelPropagation(1, 0.5), (g, kinds[:6], [6]), r"mask\[0\] is 6"),
        (kit.LabelPropagation(1, 0.5), (g, kinds[:6] - 1), "a class of 0 or more"),
        (kit.HeteroGraphConv(uneven), (typed, {"a": x[:3], "b": x[:2]}), r"\[\(3, 3\), \(3, 1\)\]"),
    ]:
        with pytest.raises(NervureError, match=message):
            layer.double()(*arguments)
