"""`gspmm` and `gsddmm`. Each operator, broadcast and width compiles kernels, so the full matrix is slow."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nervure as nv
from nervure.errors import ArgumentError, DTypeError
from nervure.graph import ops
from tests.graph import oracles
from tests.graph.oracles import (
    BLOCK,
    EMPTY,
    HUBS,
    OPERATORS,
    REDUCERS,
    SMALL,
    assert_agrees,
    assert_gradcheck,
    both_engines,
    slow,
    values,
)

SPMM = [("copy", "u"), ("copy", "e"), *[(name, "ue") for name in OPERATORS]]
PAIRS = ["".join(pair) for pair in itertools.permutations("uve", 2)]
SDDMM = [("copy", "u"), ("copy", "v"), *itertools.product([*OPERATORS, "dot"], PAIRS)]
BROADCASTS = [
    ((), ()),
    ((5,), ()),
    ((), (5,)),
    ((2, 3), (2, 1)),
    ((2, 3), (3,)),
    ((2, 1), (1, 3)),
    ((1,), (2, 3)),
    ((2, 1, 3), (4, 1)),
    ((3, 2, 5), (3, 1, 5)),
]


def case(edges, name, targets, reducer=None, shapes=((3,), (3,)), dtype=np.float64):
    """The named op on a graph, its oracle, and operands for both."""
    title = f"copy_{targets}" if name == "copy" else f"{targets[0]}_{name}_{targets[1]}"
    function, g = getattr(ops, f"{title}_{reducer}" if reducer else title), edges.graph()

    def oracle(lhs, rhs=None):
        sent = oracles.messages(edges, name, lhs, rhs, targets)
        return oracles.reduced(edges.dst, edges.num_dst, sent, reducer) if reducer else sent

    arrays = [values(edges.rows(t), *shapes[i], dtype=dtype, seed=i) for i, t in enumerate(targets)]
    return lambda *operands: function(g, *operands), oracle, arrays


@pytest.mark.parametrize("reducer", REDUCERS)
@pytest.mark.parametrize(("name", "targets"), SPMM)
def test_gspmm_and_its_derivatives(name, targets, reducer):
    assert_agrees(*case(SMALL, name, targets, reducer), order=2)
    assert_agrees(*case(BLOCK, name, targets, reducer), order=2, tensor=nv.tensor)


@pytest.mark.parametrize(
    ("name", "targets"), [pytest.param(n, t, marks=[] if t in "uve" else slow) for n, t in SDDMM]
)
def test_gsddmm_and_its_derivatives(name, targets):
    assert_agrees(*case(SMALL, name, targets), order=2)
    assert_agrees(*case(BLOCK, name, targets), order=2, tensor=nv.tensor)


@pytest.mark.parametrize(("name", "targets"), SDDMM)
def test_gsddmm_values(name, targets):
    assert_agrees(*case(BLOCK, name, targets), order=0)


@slow
@pytest.mark.parametrize("reducer", REDUCERS)
@pytest.mark.parametrize(("name", "targets"), SPMM)
def test_gspmm_passes_gradcheck(name, targets, reducer):
    function, _, arrays = case(SMALL, name, targets, reducer)
    assert_gradcheck(function, arrays)


@slow
@pytest.mark.parametrize(("name", "targets"), SDDMM)
def test_gsddmm_passes_gradcheck(name, targets):
    function, _, arrays = case(SMALL, name, targets)
    assert_gradcheck(function, arrays)


@pytest.mark.parametrize("shapes", BROADCASTS[1:5], ids=str)
def test_weighted_sums_broadcast(shapes):
    assert_agrees(*case(BLOCK, "mul", "ue", "sum", shapes))


@slow
@pytest.mark.parametrize("shapes", BROADCASTS, ids=str)
@pytest.mark.parametrize("reducer", [*REDUCERS, None])
@pytest.mark.parametrize("name", OPERATORS)
def test_every_operator_broadcasts(name, reducer, shapes):
    assert_agrees(*case(BLOCK, name, "ue" if reducer else "vu", reducer, shapes), order=2)


@pytest.mark.parametrize("shapes", [((), ()), ((2, 3), (3,)), ((2, 1, 3), (4, 3)), ((1,), ())], ids=str)
def test_dot_keeps_its_last_axis(shapes):
    assert_agrees(*case(BLOCK, "dot", "uv", None, shapes))


MAIN = [("copy", "u", "sum"), ("mul", "ue", "sum"), ("copy", "u", "max"), ("dot", "uv", None)]


def main_case(edges, name, targets, reducer, width, dtype=np.float32):
    return case(edges, name, targets, reducer, ((width,), (width if name == "dot" else 1,)), dtype)


@pytest.mark.parametrize(
    "width", [0, 1, 7, 602, *[pytest.param(w, marks=slow) for w in (8, 16, 17, 47, 64, 65, 128, 129, 256)]]
)
@pytest.mark.parametrize(("name", "targets", "reducer"), MAIN)
def test_widths(name, targets, reducer, width):
    assert_agrees(*main_case(oracles.with_degrees([700, 0, 3, 30], 9), name, targets, reducer, width))


@pytest.mark.parametrize(("name", "targets", "reducer"), [*MAIN, ("copy", "e", "mean"), ("div", "ue", "min")])
def test_hubs_that_are_split(name, targets, reducer):
    assert_agrees(*case(HUBS, name, targets, reducer), order=2)


def test_a_hub_gradient_that_sums_over_columns():
    assert_agrees(*case(HUBS, "mul", "ue", "sum", ((1,), (5,))))


@pytest.mark.parametrize("edges", EMPTY.values(), ids=EMPTY)
@pytest.mark.parametrize(("name", "targets", "reducer"), [*MAIN, ("div", "ue", "mean"), ("mul", "ue", "min")])
def test_empty_graphs(name, targets, reducer, edges):
    assert_agrees(*case(edges, name, targets, reducer), order=2)


@pytest.mark.parametrize("shapes", [((0,), (1,)), ((1,), (0,)), ((2, 0), (2, 1)), ((0, 3), (3,))], ids=str)
@pytest.mark.parametrize("reducer", ["sum", "max", None])
def test_empty_features(reducer, shapes):
    assert_agrees(*case(SMALL, "mul", "ue", reducer, shapes))


@given(oracles.any_ends(), st.sampled_from(SPMM), st.sampled_from(REDUCERS))
def test_any_graph(edges, message, reducer):
    assert_agrees(*case(edges, *message, reducer))


@given(st.lists(st.sampled_from([0, 1, 2, 255, 256, 257, 434, 435, 436, 870, 1000]), min_size=1, max_size=6))
def test_rows_on_either_side_of_a_cut(degrees):
    edges = oracles.with_degrees(degrees, 5)
    for reducer in ("sum", "max"):
        assert_agrees(*main_case(edges, "copy", "u", reducer, 602), order=0)


@given(oracles.any_ends())
def test_a_sum_is_the_product_with_the_adjacency_matrix(edges):
    matrix, x = np.zeros((edges.num_dst, edges.num_src)), values(edges.num_src, 3)
    np.add.at(matrix, (edges.dst, edges.src), 1)
    oracles.assert_close(ops.copy_u_sum(edges.graph(), x), matrix @ x)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
def test_strided_operands(convert):
    g, x, w = BLOCK.graph(), convert(values(6, 46)).T[::2, ::2], convert(values(40, 5))[:, 1:4]
    packed = [np.ascontiguousarray(array) for array in (x, w)]
    np.testing.assert_array_equal(ops.u_mul_e_sum(g, x, w), ops.u_mul_e_sum(g, *packed))


def test_reversed_repeated_read_only_and_misaligned_operands():
    g, x = BLOCK.graph(), values(23, 3)
    misaligned = np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    for view in (x[::-1, ::-1], np.broadcast_to(x[0], x.shape), misaligned):
        np.testing.assert_array_equal(ops.copy_u_sum(g, view), ops.copy_u_sum(g, view.copy()))


@pytest.mark.parametrize("edges", [BLOCK, HUBS], ids=["block", "hubs"])
@pytest.mark.parametrize("reducer", REDUCERS)
def test_nan_and_infinities_are_values(reducer, edges):
    function, oracle, [w] = case(edges, "copy", "e", reducer)
    w[edges.dst == 0, 0] = np.inf if reducer == "min" else -np.inf
    w[np.flatnonzero(edges.dst == 0)[len(w) // 8 if edges is HUBS else 0], 1] = np.nan
    w[np.flatnonzero(edges.dst == 3)[-1], 2] = np.inf
    w[np.flatnonzero(edges.dst == 3)[0], 1] = -np.inf
    assert_agrees(function, oracle, [w])
    assert np.isnan(function(w)).sum() == 1


@both_engines
@pytest.mark.parametrize("edges", [SMALL, HUBS], ids=["small", "hubs"])
@pytest.mark.parametrize("reducer", ["max", "min"])
def test_the_highest_edge_id_wins_a_tie(reducer, edges, tensor):
    w = tensor(np.ones((len(edges.src), 3)), requires_grad=True)
    ops.gspmm(edges.graph(), "copy_rhs", reducer, None, w).sum().backward()
    expected = np.zeros(w.shape)
    expected[[np.flatnonzero(edges.dst == v)[-1] for v in np.unique(edges.dst)]] = 1
    np.testing.assert_array_equal(oracles.to_numpy(w.grad), expected)


def test_a_divisor_of_zero_that_no_edge_reads_has_no_gradient():
    function, oracle, [x, y] = case(SMALL, "div", "uv")
    y[4:] = 0
    assert_agrees(function, oracle, [x, y], order=2)


@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize("reducer", ["sum", "max", None])
def test_one_operand_may_be_a_numpy_constant(reducer, place):
    function, oracle, arrays = case(BLOCK, "div", "ue", reducer)
    constant = arrays.pop(place)

    def partial(f, fixed):
        return lambda x: f(x, fixed) if place else f(fixed, x)

    for tensor in (nv.tensor, torch.tensor):
        pair = partial(function, constant), partial(oracle, torch.tensor(constant))
        assert_agrees(*pair, arrays, order=2, tensor=tensor)


def test_the_general_forms_equal_the_named_ones():
    g, x, y, w = BLOCK.graph(), values(23, 3), values(11, 3), values(40, 3)
    np.testing.assert_array_equal(ops.gspmm(g, "sub", "min", x, w), ops.u_sub_e_min(g, x, w))
    np.testing.assert_array_equal(ops.gspmm(g, "copy_lhs", "sum", x, None), ops.copy_u_sum(g, x))
    np.testing.assert_array_equal(ops.gsddmm(g, "dot", x, y), ops.u_dot_v(g, x, y))
    np.testing.assert_array_equal(ops.gsddmm(g, "copy_rhs", None, y), y[BLOCK.dst])
    np.testing.assert_array_equal(ops.gsddmm(g, "sub", w, x, "e", "u"), w - x[BLOCK.src])
    np.testing.assert_array_equal(ops.gsddmm(g, "mul", x, x, "u", "u"), x[BLOCK.src] ** 2)


@pytest.mark.parametrize(
    ("lhs", "rhs", "error", "message"),
    [
        (values(6, 3), values(8, 4), ArgumentError, r"\(6, 3\) and \(8, 4\) do not broadcast"),
        (values(5, 3), values(8, 3), ArgumentError, r"\(5, 3\).* 6 source nodes"),
        (values(6, 3), values(9), ArgumentError, r"\(9,\).* 8 edges"),
        (values(6, 3), None, ArgumentError, "is None"),
        (values(), values(8), ArgumentError, r"shape \(\)"),
        (values(6), values(8, dtype=np.float32), DTypeError, "float64.* float32"),
        (values(6, dtype=np.int64), values(8, dtype=np.int64), DTypeError, "int64"),
        (values(6, dtype=np.float16), values(8, dtype=np.float32), DTypeError, "float16.* float32"),
        (values(6, dtype=">f8"), values(8, dtype=">f8"), DTypeError, "f8"),
        (torch.ones(6).bfloat16(), torch.ones(8).half(), DTypeError, "bfloat16.* float16"),
        (torch.ones(6).to_sparse(), torch.ones(8), DTypeError, "sparse"),
        (torch.ones(6), nv.tensor(values(8, dtype=np.float32)), DTypeError, "one framework"),
        ([1.0] * 6, values(8), DTypeError, "list"),
    ],
)
@pytest.mark.parametrize("reducer", ["mean", "max"])
def test_bad_operands_are_named(reducer, lhs, rhs, error, message):
    with pytest.raises(error, match=message):
        ops.gspmm(SMALL.graph(), "mul", reducer, lhs, rhs)


def test_bad_choices_are_named():
    g, x = SMALL.graph(), values(6, 3)
    with pytest.raises(ArgumentError, match="'prod'"):
        ops.gspmm(g, "copy_lhs", "prod", x, None)
    with pytest.raises(ArgumentError, match="'dot'"):
        ops.gspmm(g, "dot", "sum", x, x)
    with pytest.raises(ArgumentError, match=r"rhs_target.*'w'"):
        ops.gsddmm(g, "add", x, x, "u", "w")
    with pytest.raises(ArgumentError, match="last axes must be equal"):
        ops.u_dot_v(g, x, x[:, :1])
    with pytest.raises(DTypeError, match="must be a Graph"):
        ops.copy_u_sum(x, g)


@pytest.mark.parametrize("convert", [np.asarray, nv.tensor, torch.tensor], ids=["numpy", "nervure", "torch"])
def test_a_wrong_dtype_is_reported_under_the_callers_names(convert):
    g = SMALL.graph()
    x, ids, w = convert(values(6, 2)), convert(np.ones((6, 2), np.int64)), convert(np.ones(8, np.float32))
    with pytest.raises(DTypeError, match=r"^copy_u_max: x must be .* or float64, got int64"):
        ops.copy_u_max(g, ids)
    with pytest.raises(DTypeError, match=r"^u_mul_e_sum: .* x is float64, y is float32"):
        ops.u_mul_e_sum(g, x, w)
    with pytest.raises(DTypeError, match=r"^segment_reduce: value must be .* or float64, got int64"):
        ops.segment_reduce(range(4), ids)
    with pytest.raises(DTypeError, match=r"^gather_mm: .* a is float64, b is float32"):
        ops.gather_mm(x, w.reshape(2, 2, 2), idx_b=[0] * 6)
