"""Values, and first and second derivatives, against PyTorch. One expression runs on both engines."""

import array_api_compat
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import nervure as nv

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def derivatives(make, grad, expression, arrays, orders):
    """The value, then each order's gradients of a fixed weighted sum of squares of the order before."""
    inputs = [make(a, requires_grad=True) for a in arrays]
    xp = array_api_compat.array_namespace(*inputs)
    names = {"xp": xp, "np": np, "T": make, **dict(zip("abc", inputs, strict=False))}
    level = [eval(expression, names)]
    found = list(level)
    for _ in range(orders):
        weights = [make(np.cos(np.arange(x.numel())).reshape(tuple(x.shape))) for x in level]
        loss = sum((x * (x + 1) * w).sum() for x, w in zip(level, weights, strict=True))
        level = grad(loss + sum(x.sum() for x in inputs), inputs, create_graph=True)
        found += level
    return [x.detach().numpy() for x in found]


def check(expression, *arrays, orders=2):
    ours = derivatives(nv.tensor, nv.grad, expression, arrays, orders)
    theirs = derivatives(torch.tensor, torch.autograd.grad, expression, arrays, orders)
    for got, want in zip(ours, theirs, strict=True):
        # Both are float64, and differ only in the order of their sums.
        np.testing.assert_allclose(got, want, rtol=1e-8, atol=1e-9, strict=True)


def draw(*shapes):
    rng = np.random.default_rng(0)
    return [np.asarray(rng.uniform(0.1, 0.9, shape)) for shape in shapes]


UNARY = """abs acos asin atan ceil cos cosh exp expm1 floor log log1p log2 log10 negative positive reciprocal
round sign sin sinh sqrt square tan tanh trunc""".split()  # noqa: SIM905
BINARY = [
    *(f"a {op} b" for op in ("+", "-", "*", "/", "**", "%")),
    *(f"xp.{name}(a, b)" for name in ("maximum", "minimum", "logaddexp", "atan2")),
    "xp.where(a > b, a, b)",
]
EXPRESSIONS = """
2 - a; 2 / a; 2**a; a**2; a**0 * a; a**1; a**-1.5; -a; abs(a - 0.5); a % 0.3; a.sigmoid(); a.rsqrt()
(a - 0.5).relu(); a.clamp(0.3, 0.6); a.clamp(max=0.6); a.clamp(a[0], a[1] + 1); a.masked_fill(a > 0.5, 2.0)
a.softmax(1); a.log_softmax(-1); a.norm(); a.norm(1, 1); a.norm(3, (0, 2), True); a.norm(float("inf"), 1)
a.var(); a.var(False); a.var(1, False, True); a.std((0, 2)); a.std(1, correction=0); xp.var(a, axis=1)
a.max(); a.max(1).values; a.min(-1, True)[0]; a.max(a[0]); a.logsumexp((0, 1)); a.cumsum(1); a.prod(1)
xp.cumulative_sum(a, axis=2, include_initial=True); a.sum(dim=1, keepdim=True); a.amin((0, 1))
a.reshape(-1, 5); a.view((6, -1)); a.flatten(1); a.flatten(); a.permute(2, 0, 1); a.transpose(0, -1); a.mT
a[0].T; a[0].t(); a.unsqueeze(-1); a[:1].squeeze(); a[:1].squeeze(1); a[:, :1].expand(2, -1, 4, -1)
a.repeat(2, 1, 2, 1); a.flip(0, 2); a.clone(); a.mT.contiguous(); a.unbind(1)[2]; sum(a); a * a.size(1)
xp.concat([a, a[:, :1] * 2], axis=1); xp.concat([a, a], axis=None); xp.stack([a, a * a], axis=-1)
xp.moveaxis(a, 0, 2); xp.roll(a, 2, axis=2); xp.tril(a); xp.triu(a, k=1); xp.sort(a, descending=True)
xp.take(a, T([2, 0, 2]), axis=1); xp.repeat(a, 2, axis=1); xp.broadcast_to(a, (2, 2, 3, 5)); xp.vecdot(a, a)
a.gather(2, T([[[4, 4], [0, 1]]])); a.index_select(2, T([1, 1])); xp.linalg.vector_norm(a, axis=1)
a[1]; a[1, 2, -1]; a[..., ::2]; a[None, :, 1:]; a[:0]; a[[1, 1, 0]]; a[T([[1, -1], [0, 1]])]; a[T(1)]
a[np.array([1, -1])]; a[:, [2, 2]]; a[[0, 0], :, [1, 1]]; a[a > 0.5]; a[T([False, True])]; a[[]]
a[:, np.array([True, False, True])]; a[T([True, False]), [1, 1]]; (a * 1).mul_(a[0]).add_(a).div_(a + 1)
"""


@pytest.mark.parametrize("name", UNARY)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 7), (200, 170)], ids=str)
def test_unary(name, shape):
    check(f"xp.{name}(a)", *draw(shape))


@pytest.mark.parametrize("expression", BINARY)
@pytest.mark.parametrize(
    "shapes", [((), ()), ((3, 1), (2, 1, 5)), ((0, 3), (1,)), ((200, 170), (170,))], ids=str
)
def test_binary(expression, shapes):
    check(expression, *draw(*shapes))


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().replace("\n", "; ").split("; "))
def test_expression(expression):
    check(expression, *draw((2, 3, 5)))


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "prod", "var", "std"])
@pytest.mark.parametrize("axis", [None, 1, (0, -1)], ids=str)
@pytest.mark.parametrize("keepdims", [False, True])
def test_reduction(name, axis, keepdims):
    check(f"xp.{name}(a, axis={axis}, keepdims={keepdims})", *draw((2, 3, 5)))


@pytest.mark.parametrize(
    "shapes",
    [
        ((3, 4), (4, 5)),
        ((4,), (4,)),
        ((4,), (2, 4, 3)),
        ((2, 3, 4), (4,)),
        ((2, 3, 4), (4, 5)),
        ((3, 4), (2, 4, 5)),
        ((2, 1, 3, 4), (5, 4, 2)),
        ((0, 4), (4, 2)),
        ((3, 0), (0, 2)),
    ],
    ids=str,
)
def test_matmul(shapes):
    check("a @ b", *draw(*shapes))


@pytest.mark.parametrize(
    "expression",
    ["a.amax(1)", "a.prod()", "a.prod(1)", "a.abs()", "a.relu()", "a**2", "a.norm(2, 1)", "a.maximum(a[0])"],
)
def test_ties_and_zeros(expression):
    check(expression, np.array([[0.0, 2, 2], [0, 0, 0], [-1, 2, 3]]), orders=1)


@pytest.mark.parametrize(
    "rows", [np.arange(-300, 0), np.arange(900) * 7 % 211 - 5], ids=["unique", "repeated"]
)
def test_many_rows(rows):
    check(f"a[np.array({rows.tolist()}, np.int32)]", *draw((300, 4, 47)))


@pytest.mark.parametrize(
    "expression", ["(a - 0.5).relu()", "a.clamp(0.3, 0.6)", "xp.where(a[0] > 0.5, a, 0)"]
)
def test_large_masks(expression):
    check(expression, *draw((200, 170)))


def test_large_mask_drops_nan():
    a = np.tile([np.nan, np.inf, -1.5], (20_000, 1))
    check("xp.where(T([False, False, True]), a, 0)", a, orders=0)


def test_fourth_derivative():
    check("(a * b).tanh().sum(0) / b", *draw((2, 3), (3,)), orders=4)


@given(st.data(), hnp.array_shapes(min_dims=1, max_dims=3, min_side=0))
def test_basic_index_gradient_marks_the_chosen_elements(data, shape):
    key = data.draw(hnp.basic_indices(shape, allow_newaxis=True))
    x, want = nv.tensor(np.ones(shape), requires_grad=True), np.zeros(shape)
    x[key].sum().backward()
    want[key] = 1
    np.testing.assert_array_equal(x.grad, want, strict=True)


@given(hnp.mutually_broadcastable_shapes(num_shapes=3, min_side=0, max_side=3))
def test_broadcasting(shapes):
    check("a * b - c / a", *draw(*shapes.input_shapes))


@pytest.mark.parametrize(
    "expression",
    [
        *("a / 0", "a.log()", "a.sqrt()", "(a * 1e4).exp()", "a - a", "a.sum()", "a.amax(0)", "a.sigmoid()"),
        *("a[:0].mean()", "a.logsumexp(1)", "a[:0].logsumexp(0)", "a.relu()", "a.clamp(0, 1)", "a.prod(0)"),
    ],
)
def test_infinities_and_nan_arise_quietly(expression):
    check(expression, np.array([[0, -1], [np.inf, 1], [-np.inf, -np.inf], [np.nan, 2]]), orders=0)


DTYPES = ["bool", "uint8", "int32", "int64", "float16", "float32", "float64"]


@pytest.mark.parametrize("left", DTYPES)
@pytest.mark.parametrize("expression", ["a * b", "a / b", "a < b", "b + a", "a.sum() * b", "a.exp() * b"])
def test_promotion(left, expression):
    a = np.array([1, 0], left)
    for b in [True, 2, 2.5, *(np.ones(shape, d) for d in DTYPES for shape in [(), (2,)])]:
        got, want = (
            eval(expression, {"a": make(a), "b": make(b) if isinstance(b, np.ndarray) else b}).numpy()
            for make in (nv.tensor, torch.tensor)
        )
        np.testing.assert_allclose(got, want, rtol=1e-3, strict=True)  # float16 has three digits


@pytest.mark.parametrize(
    "expression",
    [
        *("a // 2", "a % -2", "~a", "a & 6", "1 | a", "a ^ a[0]", "a >= 2", "2 != a", "a.argmax(1)"),
        *(
            "a.argmin()",
            "(a > 0).all(0)",
            "(a > 0).any()",
            "a.max(0).indices",
            "(a > 0).cumsum(1)",
            "a @ a.T",
        ),
        *("xp.argsort(a, descending=True)", "xp.nonzero(a)[1]", "xp.count_nonzero(a, axis=0)", "a.float()"),
        *("xp.zeros((2, 0))", "xp.ones(2, dtype=xp.int32)", "xp.full((2,), 1.5)", "xp.full((2,), 1)"),
        *("xp.arange(4)", "xp.arange(1, 2, 0.25)", "xp.linspace(0, 1, 5)", "xp.eye(2, 3, k=1)", "a.bool()"),
        *("xp.zeros_like(a)", "xp.ones_like(a, dtype=xp.float64)", "xp.asarray([0.5])", "xp.isfinite(a / 0)"),
    ],
)
def test_integer_ops_and_creation(expression):
    got, want = (
        eval(expression, {"a": a, "xp": array_api_compat.array_namespace(a)}).numpy()
        for a in (make([[3, -5, 3], [0, 2, 7]]) for make in (nv.tensor, torch.tensor))
    )
    np.testing.assert_array_equal(got, want, strict=True)
