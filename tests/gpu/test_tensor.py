"""The built-in engine gives on the device what it gives on the CPU, and does not make the host wait."""

import copy
import pickle

import numpy as np
import pytest
import torch

import nervure as nv
from nervure._autograd import _gpu
from nervure._autograd import namespace as xp
from nervure._device import faults
from nervure._frameworks import builtin
from nervure.errors import ArgumentError, DeviceError, DTypeError, NervureError, TooLargeError
from tests.gpu.device import DEVICE, SIMULATED, waits

# A few roundings of each dtype: the two libraries' functions and orders of summation differ.
TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}
AWKWARD = [np.nan, -np.inf, np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -2.5, 3.0, 7.0]
UNARY = """abs acos asin atan ceil cos cosh exp expm1 floor isfinite isinf isnan log log1p log2 log10
    logical_not negative positive reciprocal round sigmoid sign sin sinh sqrt square tan tanh trunc
    bitwise_invert"""
BINARY = """add subtract multiply divide floor_divide remainder pow maximum minimum logaddexp atan2 equal less
    not_equal less_equal greater greater_equal logical_and logical_or logical_xor bitwise_and bitwise_xor
    bitwise_or"""
DTYPES = ["float32", "float64", "float16", "bfloat16", "int64", "int8", "uint8", "uint16", "bool"]


def assert_same(got, expected):
    assert (type(got), got.device, type(got.shape)) == (nv.Tensor, DEVICE, tuple)
    assert (got.shape, got.dtype, got.requires_grad) == (
        expected.shape,
        expected.dtype,
        expected.requires_grad,
    )
    assert type(got._data) is torch.Tensor
    assert not got._data.requires_grad
    got, expected = got.numpy(force=True), expected.numpy(force=True)
    if tolerance := TOLERANCES.get(got.dtype.name):
        np.testing.assert_allclose(got.astype(float), expected.astype(float), tolerance, tolerance)
    else:
        np.testing.assert_array_equal(got, expected)


def _results(function, xs, order):
    found = function(*xs)
    results = ys = list(found) if isinstance(found, tuple | list) else [found]
    for _ in range(order):
        if not (ys := [y for y in ys if y is not None and y.requires_grad]):
            break
        total = sum((y * y * np.cos(np.arange(y.size)).reshape(y.shape)).sum() for y in ys)
        ys = nv.grad(total, [x for x in xs if x.requires_grad], create_graph=True, allow_unused=True)
        results = [*results, *[y for y in ys if y is not None]]
    return results


def check(function, *arrays, order=0, most_waits=0):
    """The CPU's results and derivatives, or its error."""
    here, there = (
        [nv.tensor(a, device=device, requires_grad=bool(order) and a.dtype.kind in "fV") for a in arrays]
        for device in ("cpu", DEVICE)
    )
    try:
        expected = _results(function, here, order)
    except (NervureError, IndexError, ValueError) as error:
        with pytest.raises(type(error)):
            function(*there)
        return False
    with waits() as found:
        got = _results(function, there, order)
    for pair in zip(got, expected, strict=True):
        assert_same(*pair)
    assert len(found) <= most_waits, "\n".join(found)
    return True


def evaluated(expression):
    return lambda *xs: eval(
        expression, {"xp": xp, "nv": nv, "np": np, **dict(zip("xyimk", xs, strict=False))}
    )


def awkward(dtype):
    dtype = xp.zeros((), dtype=dtype).dtype
    return np.array(AWKWARD if dtype.name in TOLERANCES else [0, 1, -1, 2, -7, 100, 3]).astype(dtype)


def sample(dtype="float64"):
    """x (3, 4, 5), y (4, 5), indices below 3 with repeats, a mask (3, 4) and one integer."""
    rng = np.random.default_rng(0)
    x, y = (nv.tensor(3 * rng.standard_normal(shape)).to(dtype).numpy() for shape in ((3, 4, 5), (4, 5)))
    return x, y, np.array([2, -3, 2, 1, -1], np.int32), rng.random((3, 4)) < 0.5, np.array(-2)


@pytest.mark.parametrize("dtype", DTYPES)
def test_unary_functions(dtype):
    for name in UNARY.split():
        check(getattr(xp, name), awkward(dtype))
    assert check(lambda x: (x.relu(), x.rsqrt()), awkward(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", BINARY.split())
def test_binary_functions(name, dtype):
    function, a = getattr(xp, name), awkward(dtype)
    b = a[a >= 0] if name == "pow" else a
    check(function, a[:, None], b)
    for number in (2, 0, True, 0.3, *([100_000.0] if name != "remainder" else [])):
        check(lambda x, number=number: function(x, number), a)
        check(lambda x, number=number: function(number, x), b)


@pytest.mark.parametrize("first", DTYPES)
def test_promotion(first):
    for second in DTYPES:
        a, b = awkward(first)[3:6], awkward(second)[4:7]
        assert check(lambda x, y: (x * y, x * y[1], x[2] * y, xp.where(x > y, x, y), xp.concat([x, y])), a, b)


SMOOTH = [
    "(x + y) * (1 - x) / (y * y + 2) - 2 / (x.abs() + 1)", "x.abs() ** y[0, 0].tanh() + x**2 + 2 ** y.tanh()",
    "(x.sigmoid(), x.relu(), x.floor(), x % 2, x // y, x.clamp(-1, y), x.maximum(y), xp.atan2(x, y))",
    "(xp.where(m[..., None], x, y), xp.where(y > 0, 1.5, x), x.masked_fill(m[..., None], 0))",
    "(x * np.arange(5), np.ones((4, 1)) - x, x * np.float32(2), x * nv.tensor(3.0), x * [1, 2, 3, 4, 5])",
    "(xp.where(np.arange(5) > 1, x, np.ones(5)), xp.where(True, x, 0), xp.stack([y, np.ones((4, 5))]))",
    "(x.sum(), x.sum(1), x.sum((0, 2), True), x.sum(()), x.mean(-1), x[:0].sum(0), x[0, 0, 0].sum())",
    "(x.var(1), x.std(), x.norm(), x.norm(np.inf, 1), x.logsumexp((0, 1)), x[:0].logsumexp(0))",
    "(y.prod(0), y[:2, :2].prod(), y.detach().prod(0, True), y.detach().prod(()), y[:0].detach().prod(0))",
    "(x.amax(), x.amin((0, 2)), x.amax(()), *x.max(1), *x.min(-1, True), x.softmax(1), x.log_softmax(0))",
    "(x.argmax(), xp.argmin(x, keepdims=True), m.argmax(1), m.any(), m.all(0), xp.count_nonzero(x, axis=()))",
    "(x.cumsum(1), xp.cumulative_sum(y, axis=0, include_initial=True), m.cumsum(0), i.sum(dtype='int8'))",
    "(x.reshape(-1, 2), x.T.flatten(), x.mT, x.permute(1, 2, 0), xp.moveaxis(x, (0, 1), (2, 0)))",
    "(x[:0].view(0), x.swapaxes(0, -1), x.flip(0, 2), xp.flip(x[0, 0, 0]))",
    "(xp.roll(x, 2), xp.roll(x, (1, -2), axis=(0, 2)), xp.roll(x, 1, axis=(0, 1)))",
    "(y.expand(2, -1, -1), y.repeat(2, 1, 2), xp.tril(x, k=1), xp.triu(y), xp.tril(y[0]), x.mT.contiguous())",
    "(xp.concat([x, y[None]]), xp.concat([x, y], axis=None), xp.stack([y, y], axis=2), x.unbind(1)[2])",
    "(x @ y.T, y @ x.mT, x @ y[0], y[:, 0] @ x, y[0].dot(y[1]), xp.vecdot(x, y), y[:, :0] @ y.T[:0])",
    "(y[:, :4].addmm(y, y.T, beta=0.5), y @ np.ones((5, 2)), i @ i, m @ m.T, m.int()[None] @ m.T.int())",
    "(xp.sort(x, axis=1), xp.argsort(i, descending=True), xp.argsort(m), x.gather(2, i.expand(2, 2, 5)))",
    "(xp.take(x, i), x.index_select(1, i), xp.take(np.arange(3), i), xp.repeat(x, 2, axis=1))",
    "(xp.repeat(y, 0), xp.repeat(y, [1, 0, 3, 2], axis=0))",
    "(x.float(), x.long(), x.bool(), x.clone(), i.to(y), xp.ones_like(x))",
]  # fmt: skip


@pytest.mark.parametrize("expression", SMOOTH)
def test_values_and_derivatives(expression):
    assert check(evaluated(expression), *sample(), order=2)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int32", "uint16", "bool"])
def test_other_dtypes(dtype):
    ran = [check(evaluated(expression), *sample(dtype)) for expression in SMOOTH[3:]]
    assert sum(ran) > 14


@pytest.mark.parametrize(
    "expression",
    [
        "x + y.T", "x @ x", "x @ x[:2].mT", "x.reshape(7)", "x.reshape(-1, -1)",
        "xp.reshape(x.T, (-1,), copy=False)", "xp.concat([x, y])", "xp.where(m, x, y)",
        "xp.broadcast_to(x, (4, 5))", "xp.broadcast_to(y, (-1, 5))", "x[:0].amax(0)", "x.sum(3)", "x & x",
        "i ** -1", "xp.repeat(x, -1)", "xp.repeat(x, [1, 2], axis=0)", "xp.zeros(-1, device=x.device)",
        "xp.nonzero(k)", "xp.roll(x, 1, axis=3)", "x.item()", "y.expand(2, 4, 5).add_(1)", "y.add_(x)",
        "i.div_(2)", "y.copy_(x)",
    ],
)  # fmt: skip
def test_bad_input_gets_the_same_error(expression):
    assert not check(evaluated(expression), *sample())


KEYS = [
    "1", "-1, 2, 3", "...", "None, 1:, ..., None", "::-1", "2:0:-1, 1, ::-2", "5:, -9::-1", "1:2:-1",
    "::10**20", "i", "k", "k, k, k", ":, i", "i, i, i", "i[:, None], :, i", "1, :, i", ":, 1, i",
    "i, ..., 1", "::-1, i, ::-2",
    "k, ::-1, k", ":, k, ::-1", "i, None, i", ":, i, ..., i", "i[:0]", "[0, 0, -1]", "[]", "i, [[1], [1]]",
    "np.array(1), ::-1", "np.array([True, False, True]), :, [0, 1]", "True", "1, False", "i, True",
    "nv.tensor([1, 1])", "i.abs().to('uint8') % 3",
]  # fmt: skip
MASKS = ["m", "m, ::-1", "m, 1", ":, y > 0", "m[:, 0], :, k", "m[0, 0]", "x > 100"]
BAD_KEYS = ["3", "0, 0, 0, 0", "..., ...", "[3]", "[-4]", "m.T", "y", "i, i[:2]", "[0.5]", "::0"]


@pytest.mark.parametrize("key", [*KEYS, *MASKS, *BAD_KEYS])
def test_indexing(key):
    def read_and_write(x, *others):
        index = evaluated(f"np.s_[{key}]")(x, *others)
        picked, recorded, plain, filled = x[index], x * 1, x.detach().clone(), x.detach().clone()
        values = picked + np.arange(picked.size).reshape(picked.shape)  # the last write to a place must stay
        recorded[index] = values[None] if values.ndim > 1 else values
        plain[index], filled[index] = values.detach(), 7
        return picked, recorded, plain, filled

    ran = check(read_and_write, *sample(), order=1, most_waits=4 * (key in MASKS))
    assert ran == (key not in BAD_KEYS)


def test_filling_through_a_mask_does_not_wait():
    def fill(x, y, i, m, k):
        x = x * 1
        x[m], x[:, y > 0] = 0, y.detach()[0, 0]
        return x

    assert check(fill, *sample(), order=1)


def test_sizes_that_depend_on_values_wait_once_each():
    assert check(
        evaluated("(*xp.nonzero(m), xp.repeat(x, i.abs(), axis=2))"), *sample(), order=1, most_waits=2
    )


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
def test_writes_in_place(dtype):
    def write(x, y, *_):
        row, before = x[1], x._data
        x += y
        x -= 2
        x *= nv.tensor(2)
        x[1:] += x[:-1]
        x[:, 1:] = x[:, :-1]
        y[:, :4].add_(y[:, :4].T)
        x[0] = np.arange(5)
        x[2, 0] = nv.tensor([1, 2, 3, 4, 5])
        y //= 2
        y **= 2
        assert x._data is before
        return x, y, row

    assert check(write, *sample(dtype))


def test_half_precision_rounds_once():
    x = np.full(3000, 1000, np.float16)
    assert check(lambda x: (x / 100_000, x.mean(), x.clone().mul_(1e-8), -70_000 + x * 60), x)
    ones = nv.tensor([1.0], dtype="float16", device=DEVICE, requires_grad=True)
    ones[np.zeros(3000, int)].sum().backward()
    assert ones.grad.item() == 3000


def test_division_by_a_number_is_exact():
    x = np.arange(1000, dtype=np.float32) * np.float32(0.1)
    np.testing.assert_array_equal((nv.tensor(x, device=DEVICE) / 0.1).cpu(), x / np.float32(0.1))


def test_nan_and_ties_are_ordered_as_on_the_cpu():
    x = np.array([1, -np.nan, 0.0, 1, np.nan, -0.0, -np.inf] * 700, np.float32)
    assert check(
        lambda x: (xp.argsort(x), xp.argsort(x, descending=True), x.argmax(), x.argmin(), x.max()), x
    )


def test_integer_products_are_exact(monkeypatch):
    monkeypatch.setattr(_gpu.arrays, "_TERMS", 20)
    a = np.random.default_rng(0).integers(-(2**30), 2**30, (3, 7))
    assert check(lambda a: a @ a.T, a)


@pytest.mark.parametrize("bad", [3, -4, 2**40])
def test_a_bad_index_is_reported_and_never_read(bad):
    ids = np.zeros(2500, np.int64)
    ids[1500] = bad
    x, ids = xp.ones((3, 2), device=DEVICE), nv.tensor(ids, device=DEVICE)
    with pytest.raises(ArgumentError, match=f"index {bad}, at position 1500, .* size 3"):
        x[ids].sum().item()
    x[ids] = 0
    with pytest.raises(ArgumentError, match="out of bounds"):
        faults.settle()
    with pytest.raises(IndexError, match="size 0"):
        x[:0][ids]
    with pytest.raises(ArgumentError, match="negative integer powers"):
        (ids ** (ids * 0 - 1)).tolist()


def test_linear_algebra():
    def work(x, y, *_):
        a = x[:, :3] @ x[:, :3].mT + np.eye(3)
        return a.inv(), a.cholesky(), a.cholesky(True), a.solve(y[:3, :3]), a.solve(y[0, :3]), a[0].solve(a)

    assert check(work, *sample(), order=1)
    stack = nv.tensor([np.eye(2), np.ones((2, 2))], device=DEVICE)
    with pytest.raises(ArgumentError, match="position 1 of the stack is singular"):
        stack.inv().tolist()
    with pytest.raises(ArgumentError, match="the matrix is not positive definite"):
        (-stack[0]).cholesky().tolist()


@pytest.mark.parametrize(
    "call",
    [
        "zeros((2, 3)", "ones(4, dtype='uint64'", "full((2,), 7", "full((), 0.5, dtype='bfloat16'",
        "full((2, 2), [1, 2]", "arange(5", "arange(7, 1, -2, dtype='float32'", "arange(3, 1",
        "arange(0, 1, 0.1", "linspace(0, 1, 7", "eye(3, 4, k=1", "eye(2, k=5, dtype='bool'",
        "asarray([[1.5]]", "zeros_like(np.ones(2)", "astype(np.ones(2), 'int8'",
    ],
)  # fmt: skip
def test_creation(call):
    assert check(evaluated(f"xp.{call}, device=x.device)"), np.ones(1))


def test_moving_is_differentiable_both_ways():
    x, scale = nv.tensor([1.0, 2.0], requires_grad=True), nv.tensor(3.0, requires_grad=True)
    with waits() as found:
        y = x.to(DEVICE, "float16", non_blocking=True)
    assert not found
    assert (y.device, y.dtype, y.is_cuda, x.is_cuda) == (DEVICE, np.float16, True, False)
    assert y.to(torch.device(DEVICE)) is y.cuda() is y.cuda(0) is y.to(y) is y
    assert (x.to(y).device, y.to(x).device, nv.tensor(y).device) == (DEVICE, "cpu", DEVICE)
    (y * y * scale).cpu().sum().backward()
    assert (x.grad.device, x.grad.tolist(), scale.grad.device, scale.grad.item()) == (
        "cpu",
        [6, 12],
        "cpu",
        5,
    )
    assert nv.tensor([0.0, 0.0]).copy_(y.detach()).tolist() == [1, 2]
    with pytest.raises(DeviceError, match="numbered from 0"):
        x.to("cuda:99")
    with pytest.raises(ArgumentError, match="needs a copy"):
        xp.asarray(x, device=DEVICE, copy=False)


@pytest.mark.parametrize(
    "statement",
    [
        "x + y", "y * x", "x @ y", "xp.where(y > 0, x, 0)", "xp.concat([y, x])", "x.add_(y)", "y.add_(x)",
        "y[0].add_(x[0])", "y[x.long()]", "xp.repeat(y, x.long())", "setattr(x, 'grad', y)",
        "nv.dense.linear(x, y[None])",
    ],
)  # fmt: skip
def test_tensors_on_two_devices_are_refused(statement):
    with pytest.raises(DTypeError, match=f"{DEVICE}.*cpu|cpu.*{DEVICE}"):
        evaluated(statement)(xp.ones(2, device=DEVICE), xp.ones(2))


def test_conversions():
    x = nv.tensor([[1.5, 2]], dtype="bfloat16", device=DEVICE, requires_grad=True)
    assert repr(x) == f"tensor([[1.5, 2. ]], device='{DEVICE}', dtype=bfloat16, requires_grad=True)"
    assert (x.tolist(), float(x[0, 0]), f"{x.sum():.1f}", x.size, x.nbytes) == ([[1.5, 2]], 1.5, "3.5", 2, 4)
    assert ([1, 2, 3][x.long()[0, 1]], 2 in x, len(x), x.size()) == (3, True, 1, (1, 2))
    for refused in (x.detach().numpy, lambda: np.asarray(x.detach())):
        with pytest.raises(DTypeError, match=rf"{DEVICE}.*cpu\(\)"):
            refused()
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert_same(twin, x)
        twin.detach().zero_()
    assert x.tolist() == [[1.5, 2]]


@pytest.mark.skipif(SIMULATED, reason="DLPack has no number for the simulated device")
def test_dlpack_shares_memory():
    x = xp.zeros(2, device=DEVICE)
    torch.from_dlpack(x)[0] = 1
    xp.from_dlpack(x._data)[1] = 2
    assert x.tolist() == [1, 2]


def test_plain_tensors_of_structure_act_as_constants():
    x, ids = nv.tensor([1.0, 2.0], device=DEVICE), torch.tensor([1, 1, 0]).to(DEVICE)
    assert (x[ids] * ids).tolist() == (ids * x[ids]).tolist() == [2, 2, 0]
    assert builtin.from_numpy(ids)._data.data_ptr() == xp.asarray(ids)._data.data_ptr() == ids.data_ptr()
    assert builtin.constant(x.requires_grad_()).device == DEVICE
    with pytest.raises(DTypeError, match="detach"):
        x * torch.ones(2, device=DEVICE, requires_grad=True)


def test_the_tape_sees_writes_through_any_view():
    x = nv.tensor([1.0, 2.0], device=DEVICE, requires_grad=True)
    y = x.square().sum()
    x.detach()[1:].mul_(2)
    with pytest.raises(ArgumentError, match="modified in place"):
        y.backward()
    with pytest.raises(ArgumentError, match="view"):
        (x * 1)[:1].add_(1)


def test_each_gradient_has_memory_of_its_own():
    a, b, c, d = (nv.tensor([1.0, 2.0], device=DEVICE, requires_grad=True) for _ in range(4))
    given = xp.ones(2, device=DEVICE)
    ((a + b + c[None]) * 2).sum().backward()
    d.backward(given)
    for n, x in enumerate((a, b, c, d)):
        x.grad += n
    assert [x.tolist() for x in (a.grad, b.grad, c.grad, d.grad, given)] == [[n, n] for n in (2, 3, 4, 4, 1)]


def test_autocast_is_ours_alone():
    def work(x, y, *_):
        with nv.autocast("float16"):
            return x @ y.T, y @ np.ones(5, np.float32), x.exp()

    assert check(work, *sample("float32"))
    with torch.autocast(torch.device(DEVICE).type, torch.float16):
        assert check(lambda x, y, *_: (x @ y.T, x.half().exp()), *sample("float32"))


def test_running_out_of_memory(monkeypatch):
    def refuse(*arguments, **options):
        raise torch.OutOfMemoryError("Tried to allocate 4 TiB")

    x = xp.ones((2, 2), device=DEVICE)
    monkeypatch.setattr(torch, "matmul", refuse)
    with pytest.raises(TooLargeError, match=r"out of memory. Use a smaller batch.*4 TiB"):
        x @ x
