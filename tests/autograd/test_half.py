"""float16 and bfloat16 tensors, against float64 on the same rounded inputs, and PyTorch for dtypes."""

import copy
import pickle
import tracemalloc

import array_api_compat
import ml_dtypes
import numpy as np
import pytest
import torch

import nervure as nv
from nervure.errors import DTypeError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
xp = nv.tensor(0).__array_namespace__()


@pytest.fixture(params=["bfloat16", "float16"])
def dtype(request):
    return np.dtype(request.param)


def draw(dtype, *shape):
    return np.asarray(np.random.default_rng(shape).uniform(0.1, 0.9, shape)).astype(dtype)


def assert_rounded_once(got, want, dtype):
    assert got.dtype == dtype
    assert got.shape == want.shape
    limits = ml_dtypes.finfo(dtype)
    # Half a unit in the last place, and a little for the float32 arithmetic before it.
    rtol, atol = 0.51 * float(limits.eps), max(float(limits.smallest_subnormal), 1e-6)
    np.testing.assert_allclose(got.detach().double().numpy(), want, rtol, atol)


def both(expression, *arrays):
    """The inputs and the result, for us in half precision and for PyTorch in float64."""
    ours = [nv.tensor(a, requires_grad=True) for a in arrays]
    theirs = [torch.tensor(a.astype(np.float64), requires_grad=True) for a in arrays]
    for inputs in (ours, theirs):
        names = {"xp": array_api_compat.array_namespace(*inputs), **dict(zip("ab", inputs, strict=False))}
        yield inputs, eval(expression, names)


ONE_ROUNDING = """
a + b; a - b; a * b; a / b; a**b; xp.maximum(a, b); xp.logaddexp(a, b); xp.where(a > b, a, b); -a; a.exp()
a.log(); a.sigmoid(); a.tanh(); a.rsqrt(); a.relu(); a.round(); a * 0.3; 0.3 - a; a / 100_000; a**0.3
a.clamp(0.25, 0.5); a.sum(1); a.mean((0, 2)); a.var(); a.std(1); a.norm(); a.prod(1); a.cumsum(2)
a.logsumexp(2); a.softmax(1); a.log_softmax(2); a.amax(1); a.min(2).values; xp.sort(a); xp.vecdot(a, a)
a @ b; a @ a.mT; a[0, 0].dot(b); a[[1, 1, 0]]; a[a > 0.5]; xp.concat([a, a]); xp.tril(a); a.unbind(1)[2]
a.clone().mul_(0.3); a.masked_fill(a > 0.5, 2.0)
"""


@pytest.mark.parametrize("expression", ONE_ROUNDING.strip().replace("\n", "; ").split("; "))
def test_a_value_is_rounded_once_and_its_gradient_is_half(expression, dtype):
    (ours, got), (theirs, want) = both(expression, draw(dtype, 2, 3, 5), draw(dtype, 5))
    assert_rounded_once(got, want.detach().numpy(), dtype)
    weights = draw(dtype, *got.shape)
    got.backward(weights)
    want.backward(torch.tensor(weights.astype(np.float64)))
    for x, y in zip(ours, theirs, strict=True):
        if y.grad is not None and "sort" not in expression:  # which may order ties differently
            assert x.grad.dtype == dtype
            # A rule rounds a few times, and its terms can cancel.
            bound = 4 * float(xp.finfo(dtype).eps) * float(y.grad.abs().max()) + 1e-7
            np.testing.assert_allclose(x.grad.double().numpy(), y.grad.numpy(), 0, bound)


@pytest.mark.parametrize(
    "shapes",
    [
        ((70_001,), ()),
        ((301, 257), (257,)),
        ((2, 40_001), (2, 1)),
        ((300, 1), (1, 301)),
        ((0, 3), (3,)),
        ((99, 7, 19), (7, 1)),
        ((99, 7, 19), (99, 7, 1)),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "expression",
    [
        "a * b",
        "b / a",
        "a - b",
        "a + a",
        "0.3 - a",
        "a**b",
        "a.flip(0) + b",
        "a.transpose(0, -1).exp()",
        "a > b",
    ],
)
def test_blocks_cover_large_and_broadcast_operands(expression, shapes, dtype):
    (_, got), (_, want) = both(expression, *(draw(dtype, *shape) for shape in shapes))
    if want.dtype == torch.bool:
        np.testing.assert_array_equal(got.numpy(), want.numpy(), strict=True)
    else:
        assert_rounded_once(got, want.detach().numpy(), dtype)


def test_large_operands_are_not_widened_whole():
    x = nv.tensor(draw("bfloat16", 2048, 1024))
    for work in (
        lambda: x * x,
        lambda: x**x,
        x.exp,
        x.mean,
        lambda: x.sum(0),
        lambda: x > 0,
        lambda: x @ x[:64].T,
    ):
        work()  # compiling takes memory
        nv.empty_cache()
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2 * x.nbytes  # the size of a float32 copy


@pytest.mark.parametrize("width", [1, 17])
def test_long_sums_do_not_stall(dtype, width):
    # A half accumulator stops growing at 256 or 2048 ones.
    ones, count = xp.ones((8192, width), dtype=dtype), [8192] * width
    assert ones.sum(0).tolist() == ones.cumsum(0)[-1].tolist() == (ones.T @ ones)[0].tolist() == count
    for spread in (lambda w: w + ones, lambda w: w[[0] * 8192], lambda w: w[[0] * 8192, :]):
        w = nv.tensor([[1.0] * width], dtype=dtype, requires_grad=True)
        spread(w).backward(ones)
        assert w.grad.tolist() == [count]


def test_counts_beyond_the_range_of_float16():
    x = xp.ones(2**17, dtype="float16").requires_grad_()
    assert (x.mean().item(), x.sum(dtype="float32").item(), x.sum().item()) == (1, 2**17, np.inf)
    assert (x * 300).std().item() == 0
    assert (x * 300)[:4].norm().item() == 600
    for reduced in (x.mean(), x.max()):
        assert (nv.grad(reduced, x)[0] == 2**-17).all()
    scale = nv.tensor(2.0**17, requires_grad=True)
    y = x / 1024 * scale
    assert y.dtype == np.float16
    assert (y == 128).all()
    assert nv.grad(x * scale, scale, x.detach())[0].item() == 2**17


def test_nan_and_infinity(dtype):
    x = nv.tensor([1, np.nan, -np.inf, 2, np.inf, 0], dtype=dtype)
    np.testing.assert_array_equal(xp.sort(x).float(), [-np.inf, 0, 1, 2, np.inf, np.nan])
    np.testing.assert_array_equal((x / x).float(), [1, np.nan, np.nan, 1, np.nan, np.nan])
    np.testing.assert_array_equal(x.relu().float(), [1, np.nan, 0, 2, np.inf, 0])
    assert x.max().isnan()
    assert x.min().isnan()
    assert x.argmax() == 1
    assert x.sum().isnan()
    many = xp.tile(x, (2000,))
    np.testing.assert_array_equal((many / many).float()[-6:], (x / x).float())
    assert x.isfinite().tolist() == [True, False, False, True, False, True]


def test_promotion_is_pytorchs(dtype):
    for name in ("bool", "uint8", "int64", "float16", "bfloat16", "float32", "float64"):
        for left, right in (((2,), (2,)), ((2,), ()), ((), (2,)), ((), ())):
            a, b = xp.ones(left, dtype=dtype), xp.ones(right, dtype=name)
            want = torch.result_type(
                torch.ones(left, dtype=getattr(torch, dtype.name)),
                torch.ones(right, dtype=getattr(torch, name)),
            )
            for got in (a + b, b / a, xp.where(True, a, b)):
                assert f"torch.{got.dtype}" == str(want)
            if left == right:
                assert f"torch.{xp.stack([a, b]).dtype}" == str(want)
    assert (nv.tensor(0.1, dtype=dtype) == 0.1).item()


@pytest.mark.parametrize("size", [5, 5000])
def test_casts_round_as_pytorch(dtype, size):
    values = np.random.default_rng(0).standard_normal(size, np.float32) * 1e5
    got, want = nv.tensor(values).to(dtype.name), torch.tensor(values).to(getattr(torch, dtype.name))
    for method in ("float", "double", "half", "bfloat16", "bool"):
        assert getattr(got, method)().tolist() == getattr(want, method)().tolist()


def test_writing_in_place(dtype):
    x = nv.tensor([[1.0, 2.0], [3.0, 4.0]], dtype=dtype)
    column = x[:, 0]
    column /= 2**17
    column *= 2.0**18
    x += nv.tensor([1.0, 0.0], dtype="float64")
    x[1, 1] = 7
    assert x.dtype == dtype
    assert x.tolist() == [[3, 2], [7, 7]]
    with pytest.raises(DTypeError, match="cannot hold"):
        nv.tensor([1]).add_(x[0, :1])
    with pytest.raises(DTypeError, match="not defined"):
        x & x
    with pytest.raises(DTypeError, match="one integer"):
        range(x[0, 0])


def test_second_derivatives(dtype):
    x = nv.tensor([1.0, 2.0], dtype=dtype, requires_grad=True)
    (slope,) = nv.grad((x**3).mean() + x.float().sum(), x, create_graph=True)
    (curvature,) = nv.grad(slope.sum(), x)
    assert (slope.tolist(), curvature.tolist(), curvature.dtype) == ([2.5, 7], [3, 6], dtype)


def test_creation_and_description(dtype):
    assert getattr(xp, dtype.name) == dtype
    for x in (xp.eye(2, dtype=dtype), xp.arange(2, dtype=dtype), xp.linspace(0, 1, 2, dtype=dtype)):
        assert x.dtype == xp.full_like(x, 3).dtype == dtype
        assert x.is_floating_point()
        assert x.max() == 1
    limits = torch.finfo(getattr(torch, dtype.name))
    assert (float(xp.finfo(x).eps), float(xp.finfo(dtype).max)) == (limits.eps, limits.max)
    assert (x.requires_grad_() * xp.finfo(x).eps).requires_grad
    assert all(xp.isdtype(dtype, kind) for kind in ("real floating", "numeric", dtype, ("bool", dtype)))
    assert not any(xp.isdtype(dtype, kind) for kind in ("integral", xp.float32, ("bool", xp.int16)))
    assert not xp.isdtype(xp.float16, xp.bfloat16)
    assert not xp.isdtype(xp.bfloat16, xp.float16)
    with pytest.raises(DTypeError, match="holds booleans"):
        xp.zeros(1, dtype="V2")


def test_printing_and_pickling(dtype):
    x = nv.tensor([1.5, -2.0], dtype=dtype, requires_grad=True)
    assert repr(x) == f"tensor([ 1.5, -2. ], dtype={dtype}, requires_grad=True)"
    for twin in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert repr(twin) == repr(x)
        assert (twin * 2).dtype == dtype


def test_a_module_converts_fills_loads_and_clips(dtype):
    layer = nv.nn.BatchNorm1d(5000)
    layer.weight.grad = xp.ones(5000) * 2048
    assert (layer.half() if dtype == np.float16 else layer.bfloat16()) is layer
    assert {x.dtype for x in layer.state_dict().values()} == {dtype, np.dtype(np.int64)}
    norm = nv.nn.utils.clip_grad_norm_(layer.parameters(), 1)
    assert norm.item() == pytest.approx(2048 * 5000**0.5)  # beyond float16
    assert_rounded_once(layer.weight.grad, np.full(5000, 5000**-0.5), dtype)
    nv.nn.utils.clip_grad_value_(layer.parameters(), 2**-8)
    assert (layer.weight.grad == 2**-8).all()
    assert nv.nn.init.normal_(layer.bias).std().item() == pytest.approx(1, abs=0.05)
    with pytest.raises(DTypeError, match=f"is {dtype}.*keep the model float32"):
        nv.optim.SGD(layer.parameters()).step()
    wide = nv.nn.BatchNorm1d(5000)
    wide.load_state_dict(layer.state_dict())
    assert wide.bias.tolist() == layer.bias.tolist() == layer.float().bias.tolist()
    assert layer.bias.dtype == layer.weight.grad.dtype == np.float32
