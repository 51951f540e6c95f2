import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import leaky_relu

import nervure as nv
from nervure.errors import ArgumentError, DTypeError
from nervure.graph import ops
from tests.graph import oracles
from tests.graph.oracles import BLOCK, EMPTY, HUBS, SMALL, assert_agrees, both_engines, slow, values

FORMS = ["gat", "gatv2", "dot"]
every_form = pytest.mark.parametrize("form", FORMS)


def weights_of(edges, form, a, b, *more, slope=0.2):
    """The softmax's weights (E, H, 1) for the op's positional arrays."""
    u, v = torch.from_numpy(edges.src), torch.from_numpy(edges.dst)
    if form == "gat":
        scores = leaky_relu((a * more[0]).sum(-1)[u] + (b * more[1]).sum(-1)[v], slope)
    elif form == "gatv2":
        scores = (leaky_relu(a[u] + b[v], slope) * more[0]).sum(-1)
    else:
        scores = (a[v] * b[u]).sum(-1) / a.shape[-1] ** 0.5
    return oracles.softmax(edges.dst, scores)[..., None]


def oracle(edges, form, *arrays, factor=1, slope=0.2):
    value = arrays[2] if form == "dot" else arrays[0]
    sent = oracles.on_edges(edges, value, "u") * weights_of(edges, form, *arrays, slope=slope) * factor
    return oracles.reduced(edges.dst, edges.num_dst, sent, "sum")


def operands(edges, form, heads=2, width=3, dtype=np.float64):
    rows = {
        "gat": [(edges.num_src,), (edges.num_dst,), (), ()],
        "gatv2": [(edges.num_src,), (edges.num_dst,), ()],
        "dot": [(edges.num_dst,), (edges.num_src,), (edges.num_src,)],
    }
    arrays = [values(*lead, heads, width, seed=i) for i, lead in enumerate(rows[form])]
    return [(x if x.ndim == 3 else x / width**0.5).astype(dtype) for x in arrays]


def attention(edges, form, **options):
    """The op on a graph, with the same dropout on every call."""
    g, function = edges.graph(), getattr(ops, f"{form}_attention")

    def call(*arrays, **more):
        nv.manual_seed(1)
        torch.manual_seed(1)
        return function(g, *arrays, **options, **more)

    return call


def check(edges, form, arrays, **options):
    assert_agrees(attention(edges, form), lambda *xs: oracle(edges, form, *xs), arrays, **options)


@both_engines
@every_form
@pytest.mark.parametrize("order", [1, 2], ids=["fused", "composed"])
@pytest.mark.parametrize("edges", [SMALL, BLOCK, HUBS], ids=["small", "block", "hubs"])
def test_values_and_derivatives(edges, order, form, tensor):
    check(edges, form, operands(edges, form), order=order, tensor=tensor)


@every_form
@pytest.mark.parametrize(
    ("heads", "width"),
    [
        (8, 8),
        *[
            pytest.param(*shape, marks=slow)
            for shape in [
                (1, 1),
                (8, 1),
                (1, 7),
                (1, 47),
                (3, 7),
                (4, 16),
                (8, 16),
                (4, 32),
                (4, 64),
                (19, 2),
                (2, 602),
            ]
        ],
    ],
)
def test_heads_and_widths(heads, width, form):
    edges = oracles.with_degrees([1300, 0, 3, 30, 1, 17], 40)
    check(edges, form, operands(edges, form, heads, width, np.float32))


@every_form
@pytest.mark.parametrize("edges", EMPTY.values(), ids=EMPTY)
@pytest.mark.parametrize("order", [1, 2])
def test_empty_graphs(order, edges, form):
    check(edges, form, operands(edges, form), order=order)


@given(oracles.any_ends(), st.sampled_from(FORMS))
def test_any_graph(edges, form):
    check(edges, form, operands(edges, form))


@given(
    st.lists(st.sampled_from([0, 1, 2, 511, 512, 513, 1024, 1100]), min_size=1, max_size=5),
    st.sampled_from(FORMS),
)
def test_rows_on_either_side_of_a_cut(degrees, form):
    edges = oracles.with_degrees(degrees, 5)
    check(edges, form, operands(edges, form))


@every_form
@pytest.mark.parametrize("dropout", [0, 0.4])
def test_gradcheck(dropout, form):
    oracles.assert_gradcheck(attention(SMALL, form, dropout=dropout), operands(SMALL, form))


@both_engines
@every_form
@pytest.mark.parametrize("edges", [BLOCK, HUBS], ids=["block", "hubs"])
def test_dropout_drops_the_weights_that_it_reports(edges, form, tensor):
    arrays, function = operands(edges, form), attention(edges, form, dropout=0.25)
    kept = oracles.to_numpy(function(*map(tensor, arrays), get_attention=True)[1]) != 0
    assert abs(kept.mean() - 0.75) < 4 * (0.75 * 0.25 / kept.size) ** 0.5
    assert (kept[:, 0] != kept[:, 1]).any()
    factor = torch.tensor(kept / 0.75)
    for order in (1, 2):
        got = oracles.derivatives(function, arrays, tensor, order)
        expected = oracles.derivatives(
            lambda *xs: oracle(edges, form, *xs, factor=factor), arrays, torch.tensor, order
        )
        for mine, theirs in zip(got, expected, strict=True):
            oracles.assert_close(mine, theirs)


@slow
@every_form
@pytest.mark.parametrize(("heads", "width"), [(8, 8), (19, 2), (1, 47)])
def test_dropout_in_float32(heads, width, form):
    edges = oracles.with_degrees([1300, 0, 3, 30], 40)
    arrays, function = operands(edges, form, heads, width, np.float32), attention(edges, form, dropout=0.5)
    factor = 2.0 * (function(*map(torch.tensor, arrays), get_attention=True)[1] != 0)
    got = oracles.derivatives(function, arrays, torch.tensor, 1)
    wide = [x.astype(np.float64) for x in arrays]
    expected = oracles.derivatives(lambda *xs: oracle(edges, form, *xs, factor=factor), wide, torch.tensor, 1)
    for mine, theirs in zip(got, expected, strict=True):
        oracles.assert_close(mine, theirs)


def test_dropout_draws_afresh_and_may_drop_everything():
    g, arrays = BLOCK.graph(), operands(BLOCK, "gat")
    first, second = (ops.gat_attention(g, *arrays, dropout=0.5) for _ in range(2))
    assert not np.array_equal(first, second)
    assert not ops.gat_attention(g, *arrays, dropout=1).any()


@every_form
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("edges", [SMALL, BLOCK, HUBS], ids=["small", "block", "hubs"])
def test_one_array_may_serve_both_ends(edges, order, form):
    function, arrays = attention(edges, form), operands(edges, form)
    if form == "dot":
        pair = lambda x: function(None, x, x), lambda x: oracle(edges, form, x[: edges.num_dst], x, x)
        assert_agrees(*pair, arrays[2:], order=order)
    else:
        pair = (
            lambda x, *a: function(x, None, *a),
            lambda x, *a: oracle(edges, form, x, x[: edges.num_dst], *a),
        )
        assert_agrees(*pair, [arrays[0], *arrays[2:]], order=order)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("places", [(0, 0, 1), (0, 1, 1), (0, 1, 0), (0, 0, 0)], ids=str)
def test_query_key_and_value_may_be_one_array(places, order):
    function = attention(SMALL, "dot")
    assert_agrees(
        lambda *xs: function(*[xs[i] for i in places]),
        lambda *xs: oracle(SMALL, "dot", *[xs[i] for i in places]),
        operands(SMALL, "dot")[:2],
        order=order,
    )


@every_form
@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize("order", [1, 2])
def test_only_one_input_needs_a_gradient(order, place, form):
    function, arrays = attention(BLOCK, form), operands(BLOCK, form)
    tensors = list(map(torch.tensor, arrays))
    assert_agrees(
        lambda x: function(*arrays[:place], x, *arrays[place + 1 :]),
        lambda x: oracle(BLOCK, form, *tensors[:place], x, *tensors[place + 1 :]),
        [arrays[place]],
        order=order,
    )


@pytest.mark.parametrize("width", [0, 1, 5])
def test_values_may_be_of_another_width_than_keys(width):
    query, key, _ = operands(HUBS, "dot")
    check(HUBS, "dot", [query, key, values(HUBS.num_src, 2, width)])


@pytest.mark.parametrize("form", ["gat", "gatv2"])
@pytest.mark.parametrize("slope", [0, 1.5, -0.5])
def test_negative_slope(slope, form):
    function = attention(BLOCK, form, negative_slope=slope)
    assert_agrees(function, lambda *xs: oracle(BLOCK, form, *xs, slope=slope), operands(BLOCK, form))


def test_scale():
    query, key, value = operands(BLOCK, "dot")
    expected = attention(BLOCK, "dot")(query * 2 * 3**0.5, key, value)
    oracles.assert_close(attention(BLOCK, "dot", scale=2)(query, key, value), expected)


@both_engines
@every_form
def test_bias_edge_weight_and_returned_weights(form, tensor):
    function, arrays = attention(HUBS, form), operands(HUBS, form)
    assert_agrees(
        lambda bias, *xs: function(*xs, bias=bias),
        lambda bias, *xs: oracle(HUBS, form, *xs) + bias,
        [values(2, 3, seed=9), *arrays],
        tensor=tensor,
    )
    assert_agrees(
        lambda w, *xs: function(*xs, edge_weight=w),
        lambda w, *xs: oracle(HUBS, form, *xs, factor=w[:, None, None]),
        [values(len(HUBS.src)), *arrays],
        tensor=tensor,
    )
    assert_agrees(
        lambda *xs: function(*xs, get_attention=True)[1],
        lambda *xs: weights_of(HUBS, form, *xs),
        arrays,
        tensor=tensor,
    )


@every_form
def test_large_scores_do_not_overflow(form):
    check(HUBS, form, [40 * x for x in operands(HUBS, form)], order=0)


@every_form
def test_nan_reaches_only_the_nodes_and_head_that_read_it(form):
    arrays = operands(HUBS, form)
    arrays[1 if form == "dot" else 0][7, 1, 0] = np.nan
    check(HUBS, form, arrays, order=0)
    poisoned = np.isnan(attention(HUBS, form)(*arrays))
    assert not poisoned[:, 0].any()
    assert set(np.flatnonzero(poisoned[:, 1].all(1))) == set(HUBS.dst[HUBS.src == 7])


def test_a_score_of_minus_infinity_masks_its_edge():
    query, key, value = operands(HUBS, "dot")
    key[1, :, 0] = -np.inf
    check(HUBS, "dot", [abs(query), key, value], order=0)


@every_form
def test_strided_inputs(form):
    function, arrays = attention(BLOCK, form), operands(BLOCK, form)
    np.testing.assert_array_equal(function(*map(np.asfortranarray, arrays)), function(*arrays))


def test_bad_arguments_are_named():
    g, (src, dst, left, right) = BLOCK.graph(), operands(BLOCK, "gat")
    for arrays, options, error, message in [
        ((dst, dst, left, right), {}, ArgumentError, r"feat_src has shape \(11, 2, 3\).* 23 source"),
        ((src, src, left, right), {}, ArgumentError, r"feat_dst has shape \(23, 2, 3\).* 11 destination"),
        ((src[:, 0], dst, left, right), {}, ArgumentError, r"\(nodes, heads, width\)"),
        ((src, dst[:, :1], left, right), {}, ArgumentError, "same heads"),
        ((src, dst, left.T, right), {}, ArgumentError, r"attn_l must have shape \(2, 3\)"),
        ((src, dst, left, None), {}, ArgumentError, "attn_r"),
        ((src, dst, left, right.astype(np.float32)), {}, DTypeError, "one dtype"),
        ((src, dst, left, right), {"dropout": 1.5}, ArgumentError, "1.5"),
        ((src, dst, left, right), {"dropout": np.nan}, ArgumentError, "nan"),
        ((src, dst, left, right), {"bias": values(5)}, ArgumentError, "bias"),
        ((src, dst, left, right), {"edge_weight": values(40, 2)}, ArgumentError, "one number an edge"),
    ]:
        with pytest.raises(error, match=message):
            ops.gat_attention(g, *arrays, **options)
    with pytest.raises(ArgumentError, match="same rows and heads"):
        ops.dot_attention(g, dst, src, dst)
    with pytest.raises(ArgumentError, match="feat_dst is None"):
        ops.gatv2_attention(oracles.random_ends(23, 30, 5).graph(), src, None, left)


@pytest.mark.parametrize("get_attention", [False, True])
def test_both_routes_refuse_the_same_arguments_by_name(get_attention):
    g, z, vector = SMALL.graph(), np.ones((6, 2, 4), np.float32), np.ones((2, 4), np.float32)
    for options, message in [
        ({"bias": np.ones((2, 4))}, "feat_src is float32, attn is float32, bias is float64"),
        ({"dropout": None}, "dropout must be a number, got None"),
        ({"negative_slope": "steep"}, "negative_slope must be a number, got 'steep'"),
    ]:
        with pytest.raises(DTypeError, match=f"^gatv2_attention: .*{message}"):
            ops.gatv2_attention(g, z, None, vector, get_attention=get_attention, **options)
