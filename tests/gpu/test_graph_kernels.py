"""The graph ops give the CPU's values and gradients, on graphs with hubs, and never make the host wait."""

import gc

import numpy as np
import pytest
import torch

import nervure as nv
from nervure._device import faults
from nervure._frameworks import bridge_of
from nervure.errors import ArgumentError, HostFallbackWarning
from nervure.graph import _relation, ops
from nervure.graph._generalised import send
from nervure.graph._gpu import attention_backward, pieces, reducers, scores, typed
from tests.conformance.sample import normal, uniform
from tests.gpu.device import DEVICE, HALVES, TOLERANCES, assert_close, compare, there, waits

slow = pytest.mark.slow
DEGREES = [0, 19, 1, 0, 8, 7, 3, 12, 0]  # in spans of 4: hubs with and without a remainder, and almost one
NODES, EDGES = len(DEGREES), sum(DEGREES)
_rng = np.random.default_rng(0)
DST = _rng.permutation(np.repeat(np.arange(NODES), DEGREES))
SRC = _rng.permutation(np.repeat(np.arange(NODES), [9, 0, 2, 22, 1, 0, 5, 3, 8]))
ROWS = {"u": NODES, "v": NODES, "e": EDGES}


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "_SPANS", (4, 4))
    monkeypatch.setattr(pieces, "_BLOCK", 8)
    monkeypatch.setattr(pieces, "_MERGERS", 2)
    monkeypatch.setattr(reducers, "MERGED", 2)
    monkeypatch.setattr(typed, "_LEAST_SPAN", 64)


def check(function, inputs, graph=None, **options):
    """`function(g, *inputs)` on both devices."""
    host = nv.graph.graph((SRC, DST), num_nodes=NODES) if graph is None else graph
    device = host.to(DEVICE)
    return compare(lambda *xs: function(host if xs[0].is_cpu else device, *xs), inputs, **options)


def operands(name, lhs, rhs=None):
    targets = [part for part in name.split("_") if part in ROWS]
    first = [normal(ROWS[targets[0]], *lhs)]
    return first if rhs is None else [*first, uniform(ROWS[targets[1]], *rhs) + 1]


@pytest.mark.parametrize("degrees", [[], [0], [7], [8], [0, 0, 41, 0], [9, 9, 8, 3, 15, 16, 1] * 3], ids=str)
def test_pieces_cover_each_row_once_and_in_order(degrees):
    ptr = np.cumsum([0, *degrees])
    plan = pieces.pieces_of(there(ptr), sum(degrees))
    table = plan.table.cpu().numpy()
    for row, degree in enumerate(degrees):
        own = sorted((low, length, home) for r, low, length, home in table if r == row and length >= 0)
        assert [slot for low, length, _ in own for slot in range(low, low + length)] == [
            *range(*ptr[row:][:2])
        ]
        homes = [ptr[row] // 4 + i for i in range(degree // 4)] if degree >= 8 else [-1]
        assert [home for *_, home in own] == homes
    hubs, parts = sum(degree >= 8 for degree in degrees), sum(d // 4 for d in degrees if d >= 8)
    assert (table[:hubs, 2] < -1).all()
    assert sorted(set(table[hubs : hubs + parts, 3]) & set(range(plan.homes))) == sorted(
        table[hubs:][:parts, 3]
    )


def test_a_graph_is_cut_once_and_its_plan_dies_with_it(monkeypatch):
    cuts, cut = [], pieces._cut
    monkeypatch.setattr(pieces, "_cut", lambda *arguments: cuts.append(1) or cut(*arguments))
    monkeypatch.setattr(pieces, "_plans", type(pieces._plans)())
    g, x = nv.graph.graph((SRC, DST), num_nodes=NODES).to(DEVICE), there(normal(NODES, 2))
    ops.copy_u_sum(g, ops.copy_u_max(g, x))
    assert len(cuts) == len(pieces._plans) == 1
    del g
    gc.collect()
    assert not pieces._plans


@pytest.mark.parametrize(
    ("name", "lhs", "rhs"),
    [
        ("copy_u_sum", (70,), None),
        ("copy_e_mean", (), None),
        ("u_mul_e_mean", (3, 4), (3, 1)),
        ("u_div_e_sum", (5,), (1,)),
        ("u_sub_e_max", (2, 3), (2, 1)),
        ("copy_e_min", (3,), None),
        ("u_dot_v", (2, 70), (2, 70)),
        ("e_div_v", (3,), (3,)),
        ("u_add_v", (2, 1, 3, 1), (2, 1, 2)),
        ("u_mul_e_min", (2, 1, 2, 1), (2, 1, 2)),
    ],
)
def test_messages(name, lhs, rhs):
    check(getattr(ops, name), operands(name, lhs, rhs))


@slow
@pytest.mark.parametrize("name", [name for name in ops.__all__ if name[:2] in ("u_", "v_", "e_", "co")])
def test_every_named_op(name):
    shapes = [(2, 3)] if "copy" in name else [(2, 3), (1, 3)] if "dot" in name else [(1, 3), (2, 1)]
    check(getattr(ops, name), operands(name, *shapes))


@pytest.mark.parametrize("dtype", [*HALVES, torch.float64], ids=str)
@pytest.mark.parametrize("name", ["u_mul_e_mean", "u_add_e_max"])
def test_messages_in_other_dtypes(name, dtype):
    check(getattr(ops, name), operands(name, (16,), (16,)), dtype=dtype)


@pytest.mark.parametrize("reducer", ["max", "min"])
def test_ties_nans_and_infinities_win_as_on_the_cpu(reducer):
    x = np.zeros((EDGES, 5))
    x[:, 1], x[:, 2], x[::5, 3], x[:, 4] = np.inf, -np.inf, np.nan, np.arange(EDGES) % 3
    function = getattr(ops, f"copy_e_{reducer}")
    check(lambda g, x: function(g, x).nan_to_num(7, 8, 9) + function(g, x).clamp(-1, 1).nan_to_num(), [x])
    g, leaf = nv.graph.graph((SRC, DST), num_nodes=NODES).to(DEVICE), there(x).requires_grad_()
    function(g, leaf).sum().backward()
    for node in np.flatnonzero(DEGREES):
        own = np.flatnonzero(node == DST)
        nans = own[own % 5 == 0]
        winners = [own[-1]] * 3 + [(nans if len(nans) else own)[-1]]
        assert own[leaf.grad.cpu().numpy()[own, :4].argmax(0)].tolist() == winners


def test_a_maximum_without_gradient():
    with torch.no_grad():
        x = normal(NODES, 3)
        g = nv.graph.graph((SRC, DST), num_nodes=NODES)
        np.testing.assert_array_equal(ops.copy_u_max(g.to(DEVICE), there(x)).cpu(), ops.copy_u_max(g, x))


def test_winners_are_added_in_order_on_request():
    torch.use_deterministic_algorithms(True)
    try:
        check(ops.copy_u_max, [normal(NODES, 3)])
    finally:
        torch.use_deterministic_algorithms(False)


def test_norms_at_both_ends():
    def function(g, x, w):
        relation, bridge = g._relations[0], bridge_of("test", x=x)
        norms = [relation.norm(bridge, side, x, root=True) for side in ("out", "in")]
        return send("test", relation, "mul", x, w, "ue", "sum", norms=norms)

    check(function, operands("u_e", (4,), (1,)))


@pytest.mark.parametrize(("nodes", "edges", "width"), [(0, 0, 2), (3, 0, 2), (3, 2, 0)])
def test_nothing(nodes, edges, width):
    def function(g, x, w):
        attended = ops.dot_attention(g, None, x.new_ones(nodes, 1, 2), x[:, None])
        return (
            ops.u_mul_e_mean(g, x, w),
            ops.u_div_e_max(g, x, w),
            ops.u_dot_e(g, x, w),
            attended,
            ops.edge_softmax(g, w),
        )

    g = nv.graph.graph((np.arange(edges), np.arange(edges)), num_nodes=nodes)
    check(function, [normal(nodes, width), normal(edges, width)], g)


def test_wide_indices(monkeypatch):
    monkeypatch.setattr(_relation, "_LARGEST_NARROW", 0)
    check(ops.copy_u_max, [normal(NODES, 2)])


@pytest.mark.parametrize(
    ("side", "dtype"), [("src", torch.float32), *[("dst", half) for half in HALVES]], ids=str
)
def test_edge_softmax(side, dtype):
    check(lambda g, x: ops.edge_softmax(g, x, norm_by=side), [4 * normal(EDGES, 3, 1)], dtype=dtype)


def test_edge_softmax_of_logits_that_are_not_finite():
    x, hub = 1e4 * normal(EDGES, 4), np.flatnonzero(DST == 1)
    x[hub[:9], 0], x[hub, 1], x[hub[5], 2], x[hub[11], 3], x[DST == 2] = (
        -np.inf,
        -np.inf,
        np.inf,
        np.nan,
        -np.inf,
    )
    check(ops.edge_softmax, [x])


def test_edge_softmax_of_some_edges_and_across_types():
    eids = np.array([4, 0, 9, 30, 31])
    check(lambda g, x: ops.edge_softmax(g, x, eids), [normal(5, 2)], most_waits=None)
    g = nv.graph.heterograph({("a", "x", "b"): ([0, 1, 1], [0, 0, 1]), ("b", "y", "b"): ([0, 1], [1, 0])})
    check(lambda g, x, y: [*ops.edge_softmax(g, {"x": x, "y": y}).values()], [normal(3, 2), normal(2, 2)], g)


def attention(form, heads, width, own_query=True, own_key=True, **options):
    """The function, and its inputs. The last is the bias."""
    depth = width + 2 if form == "dot" and own_key else width
    value, query = normal(NODES, heads, width), normal(NODES, heads, depth, seed=1)
    vectors = [
        normal(heads, width, seed=seed) for seed in range(2, 2 + {"gat": 2, "gatv2": 1, "dot": 0}[form])
    ]
    keys = [normal(NODES, heads, depth, seed=4)] * (form == "dot" and own_key)

    def function(g, value, *rest):
        query, rest = (rest[0], rest[1:]) if own_query else (None, rest)
        arrays = (query, rest[0] if keys else value, value) if form == "dot" else (value, query, *rest[:-1])
        return getattr(ops, f"{form}_attention")(g, *arrays, bias=rest[-1], **options)

    return function, [value, *[query] * own_query, *keys, *vectors, normal(heads, width, seed=5)]


@pytest.mark.parametrize(
    ("form", "heads", "width", "options"),
    [
        ("gat", 3, 5, {"own_query": False, "dropout": 0.4, "seed": 2**40 + 1}),
        ("gatv2", 2, 32, {}),
        ("dot", 2, 3, {}),
        ("dot", 1, 4, {"own_query": False, "own_key": False}),
        pytest.param("gat", 1, 600, {"dropout": 1.0, "seed": 1}, marks=slow),
        pytest.param("gatv2", 3, 1, {"own_query": False, "negative_slope": -0.5}, marks=slow),
        pytest.param("dot", 5, 16, {"own_query": False, "dropout": 0.5, "seed": 3}, marks=slow),
    ],
)
def test_attention(form, heads, width, options, monkeypatch):
    monkeypatch.setattr(attention_backward, "_PROGRAMS", 2)
    check(*attention(form, heads, width, **options))


@pytest.mark.parametrize("dtype", [*HALVES, pytest.param(torch.float64, marks=slow)], ids=str)
def test_attention_in_other_dtypes(dtype):
    check(*attention("gatv2", 2, 8), dtype=dtype)


@pytest.mark.parametrize("dtype", [torch.float32, *HALVES], ids=str)
def test_attention_weights_are_dropped_as_on_the_cpu(dtype):
    g, x = nv.graph.graph((SRC, DST), num_nodes=NODES), torch.tensor(normal(NODES, 3, 2)).to(dtype)
    here, moved = (
        ops.dot_attention(g, None, x, x, dropout=0.5, seed=9, get_attention=True)[1]
        for g, x in [(g, x), (g.to(DEVICE), there(x))]
    )
    assert torch.equal(moved.cpu() == 0, here == 0)
    assert_close([moved], [here], TOLERANCES[dtype])


@pytest.mark.parametrize("form", ["gat", *[pytest.param(form, marks=slow) for form in ("gatv2", "dot")]])
def test_attention_reads_no_node_without_edges_between_two_sets(form):
    g = nv.graph.heterograph({("a", "to", "b"): (SRC, DST)}, {"a": NODES, "b": NODES})
    function, inputs = attention(form, 1, 2)
    inputs[0][1], inputs[1][3] = np.nan, np.inf
    assert all(x.isfinite().all() for x in check(function, inputs, g))


def test_heads_too_wide_for_registers_go_to_the_host(monkeypatch):
    monkeypatch.setattr(scores, "_WIDEST", 2)
    with pytest.warns(HostFallbackWarning, match="with heads wider than 2"):
        check(*attention("gatv2", 1, 3), most_waits=None)


@pytest.mark.parametrize("place", [there, torch.tensor, np.ndarray.tolist], ids=["device", "host", "list"])
def test_segments(place):
    lengths = np.array(DEGREES)
    given = place(lengths)

    def function(x):
        sizes = lengths if x.is_cpu else given
        return ops.segment_reduce(sizes, x, "mean"), ops.segment_softmax(sizes, x)

    compare(function, [normal(EDGES, 2)])


@pytest.mark.parametrize("place", [there, torch.tensor], ids=["device", "host"])
@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ([2, -1, 4], r"seglen\[1\] is -1, but a length must be from 0 to the 5 rows"),
        ([2**62, 2**62], rf"seglen\[0\] is {2**62}"),
        ([1, 2], "seglen sums to 3, but there are 5 rows"),
        ([4, 4, 1], "seglen sums to 9"),
        ([], "seglen sums to 0"),
    ],
)
def test_bad_lengths(lengths, message, place):
    def call():
        ops.segment_reduce(place(np.array(lengths, np.int64)), there(normal(5, 2)))
        faults.settle()

    with pytest.raises(ArgumentError, match=message):
        call()


@pytest.mark.parametrize("dtype", [torch.float32, *HALVES, torch.float64], ids=str)
def test_segment_mm(dtype):
    lengths, (depth, width) = np.array([0, 200, 3, 0, 64, 0]), (136, 144) if dtype in HALVES else (70, 67)
    inputs = [normal(267, depth), normal(6, depth, width) / 8]
    compare(lambda a, b: ops.segment_mm(a, b, lengths), inputs, dtype=dtype)


@pytest.mark.parametrize(("rows", "depth", "width"), [(150, 3, 1), (0, 2, 2), (4, 0, 2)])
@pytest.mark.parametrize("on_host", [False, True])
def test_gather_mm(rows, depth, width, on_host):
    kinds = np.arange(rows) ** 2 % 4
    compare(
        lambda a, b, there: ops.gather_mm(a, b, idx_b=kinds if on_host else there),
        [normal(rows, depth), normal(4, depth, width)],
        [kinds],
    )


def batch():
    sizes = [3, 0, 9, 1]
    return nv.graph.batch([nv.graph.graph((np.arange(n), np.arange(n)), num_nodes=n) for n in sizes])


def test_readouts():
    def function(g, x):
        g.ndata["x"] = x
        return nv.graph.broadcast_edges(g, nv.graph.mean_nodes(g, "x")), nv.graph.softmax_nodes(g, "x")

    check(function, [normal(13, 2)], batch())
    g, rows = batch().to(DEVICE), there(normal(4, 2))
    with waits() as found:
        repeated = nv.graph.broadcast_nodes(g, rows)
    assert not found
    np.testing.assert_array_equal(repeated.cpu(), np.repeat(normal(4, 2), [3, 0, 9, 1], 0))


@pytest.mark.parametrize(("descending", "sortby"), [(True, None), (False, None), (True, -1), (False, 0)])
def test_topk(descending, sortby):
    def function(g, x):
        g.ndata["x"] = x
        return nv.graph.topk_nodes(g, "x", 4, descending=descending, sortby=sortby)

    x = np.round(normal(13, 2))
    x[5] = np.nan
    check(function, [x], batch())
