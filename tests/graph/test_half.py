"""The graph ops in float16 and bfloat16, against float64 PyTorch on the same rounded inputs."""

import tracemalloc
from functools import partial

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn.functional import leaky_relu

import nervure as nv
from nervure.errors import DTypeError
from nervure.graph import function as fn
from nervure.graph import ops, sparse
from tests.graph import oracles
from tests.graph.oracles import BLOCK, EMPTY, HUBS, SMALL, slow, values

BF16, F16 = torch.bfloat16, torch.float16
NUMPY = {BF16: ml_dtypes.bfloat16, F16: np.float16, torch.float32: np.float32}
halves = pytest.mark.parametrize("dtype", [BF16, pytest.param(F16, marks=slow)], ids=str)
both_halves = pytest.mark.parametrize("dtype", [BF16, F16], ids=str)
# Both ends have hubs, and every destination is also a source.
SQUARE_HUBS = HUBS._replace(num_dst=HUBS.num_src)


def half(dtype, *shape, seed=0):
    return torch.tensor(values(*shape, seed=seed)).to(dtype)


def as_numpy(x):
    return x.detach().float().numpy().astype(NUMPY[x.dtype])


def assert_rounded(got, expected, slack=1e-5):
    """Within one rounding of each value, and `slack` times the largest, which covers float32's sums."""
    info, expected = torch.finfo(got.dtype), expected.detach()
    largest = float(expected[expected.isfinite()].abs().max()) if expected.isfinite().any() else 0
    floor = slack * largest + info.smallest_normal * info.eps / 2 + 1e-15  # the oracle's own zero
    torch.testing.assert_close(got.detach().double(), expected, rtol=info.eps / 2, atol=floor, equal_nan=True)


def agree(ours, oracle, arrays, roundings=0, grad_roundings=0):
    """Values and gradients are the oracle's, rounded once, unless `roundings` of intermediates come first."""
    dtype, eps = arrays[0].dtype, torch.finfo(arrays[0].dtype).eps
    mine, theirs = (
        [x.detach().to(to or x.dtype).requires_grad_() for x in arrays] for to in (None, torch.float64)
    )
    got, expected = ours(*mine), oracle(*theirs)
    assert got.dtype == dtype
    assert_rounded(got, expected, 1e-5 + roundings * eps / 2)
    upstream = half(dtype, *got.shape, seed=9)
    got.backward(upstream)
    expected.backward(upstream.double())
    for x, y in zip(mine, theirs, strict=True):
        assert_rounded(x.grad, y.grad, 1e-4 + grad_roundings * eps / 2)
    plain = ours(*map(as_numpy, arrays))
    assert plain.dtype == NUMPY[dtype]
    assert_rounded(torch.tensor(plain.astype(np.float32)).to(dtype), expected, 1e-5 + roundings * eps / 2)


def check_spmm(ends, name, reducer, lhs, rhs, dtype):
    g, arrays = ends.graph(), [half(dtype, ends.num_src, *lhs), half(dtype, len(ends.src), *rhs, seed=1)]

    def ours(x, w=None):
        return ops.gspmm(g, "copy_lhs" if name == "copy" else name, reducer, x, w)

    def oracle(x, w=None):
        sent = oracles.messages(ends, name, x, w, "ue")
        return oracles.reduced(ends.dst, ends.num_dst, sent, reducer)

    composed = name == "div" or (name == "mul" and reducer in ("max", "min"))
    agree(ours, oracle, arrays[: 1 if name == "copy" else 2], grad_roundings=4 * composed)


@halves
@pytest.mark.parametrize(
    ("name", "reducer", "lhs", "rhs"),
    [("copy", "sum", (128,), ()), ("mul", "mean", (2, 7), (2, 1)), ("add", "max", (7,), (1,))],
)
def test_spmm_on_hubs(name, reducer, lhs, rhs, dtype):
    check_spmm(HUBS, name, reducer, lhs, rhs, dtype)


@slow
@both_halves
@pytest.mark.parametrize("reducer", oracles.REDUCERS)
@pytest.mark.parametrize("name", ["copy", *oracles.OPERATORS])
def test_every_message_and_reducer(name, reducer, dtype):
    check_spmm(BLOCK, name, reducer, (5,), (5,), dtype)


@slow
@both_halves
@pytest.mark.parametrize("width", [1, 8, 16, 47, 64, 131, 602])
def test_every_tile(width, dtype):
    check_spmm(HUBS, "mul", "sum", (width,), (), dtype)


@slow
@pytest.mark.parametrize(
    ("name", "reducer", "rhs"), [("sub", "min", 32), ("add", "max", 1), ("mul", "mean", 32)]
)
def test_bfloat16_read_in_pairs(name, reducer, rhs):
    check_spmm(HUBS, name, reducer, (32,), (rhs,), BF16)


@halves
@pytest.mark.parametrize(
    ("name", "targets", "width"),
    [("dot", "uv", 67), *(pytest.param(name, "ev", 19, marks=slow) for name in ("add", "sub", "mul", "dot"))],
)
def test_sddmm(name, targets, width, dtype):
    g, arrays = HUBS.graph(), [half(dtype, HUBS.rows(target), width) for target in targets]
    agree(
        lambda a, b: ops.gsddmm(g, name, a, b, *targets),
        lambda a, b: oracles.messages(HUBS, name, a, b, targets),
        arrays,
    )


def test_a_piece_of_a_hub_may_exceed_float16():
    x = np.float16([[1000], [-1000], [3]])
    g = nv.graph.create_block((np.repeat([0, 1, 2], [5000, 5000, 1]), np.zeros(10001, int)), 3, 1)
    assert ops.copy_u_sum(g, x).tolist() == [[3]]


@halves
def test_the_gradient_of_a_source_that_wins_everywhere(dtype):
    g = nv.graph.create_block((np.zeros(3000, int), np.arange(3000)), 1, 3000)
    x = half(dtype, 1, 7).requires_grad_()
    ops.u_add_e_max(g, x, half(dtype, 3000, 1)).sum().backward()
    assert torch.equal(x.grad, torch.full((1, 7), 3000.0).to(dtype))


@both_halves
def test_nan_infinity_and_overflow(dtype):
    largest = torch.finfo(dtype).max
    x = torch.tensor([[torch.nan], [torch.inf], [-torch.inf], [largest], [1]], dtype=dtype)
    g = nv.graph.create_block(([0, 4, 1, 4, 1, 2, 3, 3], [0, 0, 1, 1, 2, 2, 3, 3]), 5, 5)
    np.testing.assert_array_equal(ops.copy_u_sum(g, x).float()[:, 0], [np.nan, np.inf, np.nan, np.inf, 0])


@halves
@pytest.mark.parametrize("ends", EMPTY.values(), ids=EMPTY)
def test_empty_graphs(ends, dtype):
    check_spmm(ends, "mul", "mean", (2, 7), (2, 1), dtype)
    x, logits = half(dtype, ends.num_src, 2, 5), half(dtype, len(ends.src), 3)
    out = ops.dot_attention(ends.graph(), half(dtype, ends.num_dst, 2, 5), x, x + 1)
    assert (out.dtype, ops.edge_softmax(ends.graph(), logits).dtype) == (dtype, dtype)
    assert not out.any()


@halves
@pytest.mark.parametrize("width", [3, *(pytest.param(width, marks=slow) for width in (1, 8, 37))])
def test_edge_softmax_on_hubs(width, dtype):
    logits = 4 * half(dtype, len(HUBS.src), width)
    logits[np.flatnonzero(HUBS.dst == 0)[:8500]] = -torch.inf  # whole pieces of the first hub
    # The gradient reads the rounded weights twice. Their error scales with the upstream gradient, which is
    # several times the result.
    agree(partial(ops.edge_softmax, HUBS.graph()), partial(oracles.softmax, HUBS.dst), [logits], 0, 6)
    assert_rounded(ops.edge_softmax(HUBS.graph(), logits), oracles.softmax(HUBS.dst, logits.double()), 1e-8)


@halves
def test_segments_and_readouts(dtype):
    lengths, x = [5000, 0, 3], half(dtype, 5003, 3).abs()
    member = np.repeat(np.arange(3), lengths)
    g = nv.graph.batch([nv.graph.graph(([], []), num_nodes=count) for count in lengths])
    g.ndata["x"] = x
    agree(partial(ops.segment_reduce, lengths), lambda x: oracles.reduced(member, 3, x, "sum"), [x])
    agree(partial(nv.graph.broadcast_nodes, g), lambda x: x[member], [x[:3]])
    assert_rounded(nv.graph.sum_nodes(g, "x"), oracles.reduced(member, 3, x.double(), "sum"))
    for weights in (ops.segment_softmax(lengths, x), nv.graph.softmax_nodes(g, "x")):
        assert_rounded(weights, oracles.softmax(member, x.double()))
    assert torch.equal(nv.graph.topk_nodes(g, "x", 2)[0][0], x[:5000].topk(2, 0).values)


@halves
@pytest.mark.parametrize("consecutive", [False, True])
def test_typed_products(consecutive, dtype):
    lengths = [9000, 0, 1, 300]
    kinds = np.repeat(np.arange(4), lengths)
    kinds = kinds if consecutive else np.random.default_rng(0).permutation(kinds)
    ours = partial(ops.segment_mm, seglen_a=lengths) if consecutive else partial(ops.gather_mm, idx_b=kinds)
    arrays = [half(dtype, len(kinds), 19), half(dtype, 4, 19, 5)]
    agree(ours, lambda a, b: (a[:, None] @ b[kinds])[:, 0], arrays)


def attended(ends, form, value, *rest):
    u, v = ends.src, ends.dst
    if form == "dot":
        query, key, bias = rest
        scores = (key[u] * query[v]).sum(-1) * key.shape[2] ** -0.5
    elif form == "gat":
        left, right, bias = rest
        scores = leaky_relu((value[u] * left).sum(-1) + (value[v] * right).sum(-1), 0.2)
    else:
        own, vector, bias = rest
        scores = (leaky_relu(value[u] + own[v], 0.2) * vector).sum(-1)
    return oracles.reduced(v, ends.num_dst, value[u] * oracles.softmax(v, scores)[..., None], "sum") + bias


def attention_case(ends, form, dtype, small, heads=2, width=5, **options):
    """The op and its inputs, of which the parameters have the dtype `small`."""
    g = ends.graph()
    x, y, z = (half(dtype, ends.num_src, heads, width, seed=seed) for seed in range(3))
    a, b, bias = (half(small, heads, width, seed=seed) / 2 for seed in range(3))
    calls = {
        "gat": (lambda x, a, b, **rest: ops.gat_attention(g, x, None, a, b, **rest), [x, a, b]),
        "gatv2": (partial(ops.gatv2_attention, g), [x, y, a]),
        "dot": (lambda value, query, key, **rest: ops.dot_attention(g, query, key, value, **rest), [x, y, z]),
    }
    call, arrays = calls[form]
    return lambda *xs: call(*xs[:-1], bias=xs[-1], **options), [*arrays, bias]


@halves
@pytest.mark.parametrize("form", ["gat", *(pytest.param(form, marks=slow) for form in ("gatv2", "dot"))])
def test_fused_attention_on_hubs(form, dtype):
    ours, arrays = attention_case(SQUARE_HUBS, form, dtype, dtype)
    # With one array for both ends, the destinations' share of its gradient is rounded first.
    agree(ours, partial(attended, SQUARE_HUBS, form), arrays, 0, form == "gat")


@halves
def test_attention_takes_float32_parameters(dtype):
    ours, arrays = attention_case(SMALL, "gat", dtype, torch.float32)
    arrays[-1] = arrays[-1].to(dtype)
    agree(ours, partial(attended, SMALL, "gat"), arrays, 0, 1)
    with pytest.raises(DTypeError, match=r"gat_attention: .*feat_src is b?float16, attn_l is float64"):
        ours(arrays[0], arrays[1].double(), *arrays[2:])


@slow
@both_halves
@pytest.mark.parametrize("form", ["gat", "gatv2", "dot"])
@pytest.mark.parametrize(("heads", "width"), [(1, 1), (16, 19)])
def test_attention_of_other_shapes(heads, width, form, dtype):
    ours, arrays = attention_case(SMALL, form, dtype, dtype, heads, width)
    agree(ours, partial(attended, SMALL, form), arrays, 0, form == "gat")


@slow
@both_halves
@pytest.mark.parametrize("form", ["gat", "gatv2", "dot"])
def test_attention_in_separate_passes_and_its_second_derivative(form, dtype):
    unit = np.ones(len(SMALL.src), np.float32)
    ours, arrays = attention_case(SMALL, form, dtype, torch.float32, edge_weight=unit)
    oracle = partial(attended, SMALL, form)
    agree(ours, oracle, arrays, 6, 12)

    def second(function, leaves):
        leaves = [x.requires_grad_() for x in leaves]
        (first,) = torch.autograd.grad(function(*leaves).square().sum(), leaves[0], create_graph=True)
        return torch.autograd.grad(first.sum(), leaves[1])[0]

    expected = second(oracle, [x.double() for x in arrays])
    got = second(attention_case(SMALL, form, dtype, torch.float32)[0], arrays)
    assert_rounded(got, expected, 12 * torch.finfo(dtype).eps)


@slow
@both_halves
@pytest.mark.parametrize("get_attention", [False, True])
def test_dropout_draws_the_same_in_every_dtype(get_attention, dtype):
    def dropped(x):
        torch.manual_seed(0)
        out = ops.dot_attention(SMALL.graph(), x, x, x, dropout=0.5, get_attention=get_attention)
        return out[0] if get_attention else out

    x = half(dtype, 6, 2, 5)
    assert_rounded(dropped(x), dropped(x.double()), 1e-5 + 3 * get_attention * torch.finfo(dtype).eps)


@halves
def test_a_message_function_sums_its_gradient_in_float32(dtype):
    g = nv.graph.graph((np.zeros(3000, int), np.arange(3000)))
    g.ndata["x"] = x = half(dtype, 3000, 3).requires_grad_()
    g.apply_edges(lambda edges: {"m": edges.src["x"]})
    g.edata["m"].sum().backward()
    assert torch.equal(x.grad[0], torch.full((3,), 3000.0).to(dtype))


@both_halves
def test_a_mean_across_relations_counts_degrees_in_float32(dtype):
    many, few = np.zeros(70_000, int), np.zeros(10_000, int)
    g = nv.graph.heterograph({("a", "p", "c"): (many, many), ("b", "q", "c"): (few, few)})
    g.ndata["x"] = {"a": np.ones((1, 1), NUMPY[dtype]), "b": np.full((1, 1), 9, NUMPY[dtype])}
    g.update_all(fn.copy_u("x", "m"), fn.mean("m", "h"))
    h = g.nodes["c"].data["h"]
    assert (h.dtype, float(h[0, 0])) == (NUMPY[dtype], 2)


@both_halves
@pytest.mark.parametrize("width", [64, 33])
def test_rows_are_gathered_bit_for_bit(width, dtype):
    g, ids = nv.graph.graph(([], []), num_nodes=3000), np.random.default_rng(0).permutation(3000)
    g.ndata["x"] = x = torch.randint(-(2**15), 2**15, (3000, width), dtype=torch.int16).view(dtype)
    assert torch.equal(g.subgraph(ids).ndata["x"].view(torch.int16), x.view(torch.int16)[ids])


@halves
def test_sparse_matrices_keep_their_dtype(dtype):
    val, x = as_numpy(half(dtype, len(HUBS.src)).abs()), as_numpy(half(dtype, HUBS.num_dst, 3))
    a, dense = sparse.from_coo(HUBS.src, HUBS.dst, val), np.zeros((HUBS.num_src, HUBS.num_dst))
    np.add.at(dense, (HUBS.src, HUBS.dst), val.astype(np.float64))
    merged = (a / 64).coalesce()
    exact = merged.to_dense().astype(np.float64)
    for got, expected in [
        (a @ x, dense @ x.astype(np.float64)),
        (a.sum(), dense.sum()),
        (merged.to_dense(), dense / 64),
        ((merged.T @ merged).to_dense(), exact.T @ exact),
    ]:
        assert got.dtype == val.dtype
        assert_rounded(torch.tensor(np.float32(got)).to(dtype), torch.tensor(expected))


def test_tensors_carry_half_precision_through_the_backward_pass():
    g, x = HUBS.graph(), half(BF16, HUBS.num_src, 128)
    leaf = nv.tensor(as_numpy(x), requires_grad=True)
    ops.copy_u_sum(g, leaf).sum().backward()
    expected = np.bincount(HUBS.src).astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(leaf.grad.numpy()[:, 0], expected, strict=True)


def test_a_sum_makes_no_float32_copy():
    g, x = oracles.random_ends(4000, 4000, 20_000).graph(), np.ones((4000, 128), ml_dtypes.bfloat16)
    ops.copy_u_sum(g, x)
    nv.empty_cache()
    tracemalloc.start()
    try:
        ops.copy_u_sum(g, x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert x.nbytes <= peak < 1.5 * x.nbytes
