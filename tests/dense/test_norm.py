import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import nervure as nv
from nervure import dense
from nervure.dense._cpu import streaming
from nervure.errors import ArgumentError, DTypeError
from tests.dense.elementwise import (
    assert_close,
    assert_matches,
    assert_same_bits_at_any_thread_count,
    both_dtypes,
    both_engines,
    check_gradients,
    derivatives,
    normal,
    to_numpy,
)

# Runs shorter than a vector, between two, and longer than the pieces in which sums are taken.
FIELDS = [(), (1,), (3,), (3, 5), (16,), (7, 7), (2, 3, 11), (2100,)]
fields = st.sampled_from(FIELDS)
EPS = 0.1  # large, since the gradient through the variance of two or three values is ill-conditioned


def per_channel(array, x):
    return array.reshape(-1, *[1] * (x.ndim - 2))


def whiten(x, axes, eps, unbiased=False):
    """The two-pass formula."""
    centred = x - x.mean(axes, keepdim=True)
    count = int(np.prod([x.shape[axis] for axis in axes]))
    return centred / (centred.square().sum(axes, keepdim=True) / max(count - unbiased, 1) + eps).sqrt()


def batch_formula(x, weight, bias, eps=EPS, unbiased=False):
    return whiten(x, (0, *range(2, x.ndim)), eps, unbiased) * per_channel(weight, x) + per_channel(bias, x)


def group_formula(x, weight, bias, groups, eps=EPS, strided=False, unbiased=False):
    shape = (-1, groups) if strided else (groups, -1)
    grouped = x.reshape(len(x), x.shape[1], -1).unflatten(1, shape)
    white = whiten(grouped, (1 if strided else 2, 3), eps, unbiased).reshape(x.shape)
    return white * per_channel(weight, x) + per_channel(bias, x)


def layer_formula(x, weight, bias, eps=EPS):
    return whiten(x, (-1,), eps) * weight + bias


def batch_norm(x, weight, bias, eps=EPS, **options):
    return dense.batch_norm(x, None, None, weight, bias, True, eps=eps, **options)


def group_norm(x, weight, bias, groups, eps=EPS, **options):
    return dense.group_norm(x, groups, weight, bias, eps, **options)


def layer_norm(x, weight, bias, eps=EPS):
    return dense.layer_norm(x, x.shape[-1], weight, bias, eps)


def operands(shape, dtype=np.float64, parameters=None):
    parameters = parameters or shape[1:2]
    return [normal(*size, dtype=dtype, seed=n) for n, size in enumerate((shape, parameters, parameters))]


# One of each way through the kernels: ours, the formula, the input's shape and the parameters'.
PATHS = {
    "batch": (batch_norm, batch_formula, (5, 3, 37), (3,)),
    "batch of a matrix": (batch_norm, batch_formula, (70, 19), (19,)),
    "batch of small maps": (batch_norm, batch_formula, (9, 5, 2, 2), (5,)),
    "group": (partial(group_norm, groups=2), partial(group_formula, groups=2), (3, 4, 37), (4,)),
    "layer": (layer_norm, layer_formula, (5, 77), (77,)),
}
every_path = pytest.mark.parametrize("path", PATHS)


@both_dtypes
@given(st.sampled_from([2, 3, 70]), st.sampled_from([1, 2, 19]), fields, st.integers(1, 2))
def test_batch_norm_matches_pytorch(dtype, samples, channels, field, order):
    samples = min(samples, 3) if field == (2100,) else samples
    # On long runs, PyTorch's own sums are not good to the last few digits of float64.
    theirs = (
        batch_formula if field == (2100,) else lambda x, *p: F.batch_norm(x, None, None, *p, True, 0, EPS)
    )
    assert_matches(batch_norm, theirs, *operands((samples, channels, *field), dtype), order=order)


@both_dtypes
@given(st.integers(1, 3), st.integers(1, 3), st.sampled_from([1, 2, 9]), fields, st.booleans(), st.booleans())
def test_group_norm_in_both_groupings(dtype, samples, groups, members, field, strided, unbiased):
    options = {"groups": groups, "strided": strided, "unbiased": unbiased}
    arrays = operands((samples, groups * members, *field), dtype)
    assert_matches(partial(group_norm, **options), partial(group_formula, **options), *arrays, order=2)


def test_group_and_instance_norm_match_pytorch():
    arrays = operands((2, 6, 5, 7))
    assert_matches(
        lambda x, *p: dense.group_norm(x, 3, *p), lambda x, *p: F.group_norm(x, 3, *p), *arrays, order=2
    )
    assert_matches(
        lambda x, *p: dense.instance_norm(x, None, None, *p),
        lambda x, *p: F.instance_norm(x, None, None, *p),
        *arrays,
    )


@both_dtypes
@given(st.sampled_from([(), (1,), (3, 2), (21,)]), st.sampled_from(FIELDS[1:]), st.integers(0, 2))
def test_layer_and_rms_norm_match_pytorch(dtype, leading, shape, parameters):
    x, *rest = operands((*leading, *shape), dtype, shape)
    for name, most in (("layer_norm", 2), ("rms_norm", 1)):
        functions = getattr(dense, name), getattr(F, name)
        ours, theirs = (lambda x, *given, f=f: f(x, shape, *given, eps=EPS) for f in functions)
        assert_matches(ours, theirs, x, *rest[: min(parameters, most)], order=2)


def test_rms_norm_defaults_to_the_machine_epsilon():
    x = normal(3, 9, dtype=np.float32) * 1e-4
    assert_close(dense.rms_norm(x, 9), F.rms_norm(torch.tensor(x), (9,)).numpy(), np.float32)


@pytest.mark.parametrize("shape", [(4, 3), (4, 3, 20)], ids=str)
def test_unbiased_batch_norm(shape):
    ours, theirs = partial(batch_norm, unbiased=True), partial(batch_formula, unbiased=True)
    assert_matches(ours, theirs, *operands(shape), order=2)


@every_path
def test_gradient_checks(path):
    ours, _, shape, _ = PATHS[path]
    shape = (3, 4, *[min(size, 17 if path == "batch" else 2) for size in shape[2:]])
    check_gradients(ours, *operands(shape))


@both_dtypes
@pytest.mark.parametrize("shape", [(1, 3), (5, 19), (4, 3, 2, 2), (3, 2, 37)], ids=str)
def test_evaluation_uses_the_running_statistics(dtype, shape):
    mean, variance = normal(shape[1], dtype=dtype, seed=5), normal(shape[1], dtype=dtype, seed=6) ** 2 + 1
    ours, theirs = (lambda x, w, b, m, v, f=home.batch_norm: f(x, m, v, w, b) for home in (dense, F))
    assert_matches(ours, theirs, *operands(shape, dtype), mean, variance, order=2, constant=(3, 4))


@pytest.mark.parametrize("tensor", [np.array, nv.tensor, torch.tensor], ids=["numpy", "nervure", "torch"])
@pytest.mark.parametrize(
    ("name", "shape"), [("batch_norm", (6, 3)), ("batch_norm", (2, 3, 20)), ("instance_norm", (2, 3, 5))]
)
def test_running_statistics_move_as_in_pytorch(tensor, name, shape):
    found = []
    for home, make in ((dense, tensor), (F, torch.tensor)):
        running = make(np.full(3, 0.5)), make(np.full(3, 2.0))
        for seed in range(2):
            getattr(home, name)(make(normal(*shape, seed=seed) + 3), *running, None, None, True, 0.3)
        found.append(np.stack([to_numpy(array) for array in running]))
    assert_close(*found, np.float64)


@pytest.mark.parametrize(("groups", "strided"), [(None, False), (2, False), (2, True)])
@pytest.mark.parametrize("field", [(), (3,), (20,)], ids=str)
def test_statistics_and_apply_norm_compose_to_the_norm(groups, strided, field):
    def ours(x, weight, bias):
        statistics = dense.norm_statistics(x, groups, eps=EPS, strided=strided, unbiased=True)
        return dense.apply_norm(x, *statistics, weight, bias, strided=strided)

    theirs = batch_formula if groups is None else partial(group_formula, groups=groups, strided=strided)
    for order in (1, 2):
        assert_matches(ours, partial(theirs, unbiased=True), *operands((3, 6, *field)), order=order)


def test_statistics_have_the_documented_shapes_and_values():
    x = normal(3, 6, 5)
    mean, inv_std = dense.norm_statistics(x, 2, eps=0, strided=True)
    assert_close(mean, x.reshape(3, 3, 2, 5).mean((1, 3)), np.float64)
    assert_close(inv_std, 1 / x.reshape(3, 3, 2, 5).std((1, 3)), np.float64)
    assert_close(dense.norm_statistics(x)[0], x.mean((0, 2)), np.float64)


@pytest.mark.parametrize("value", [0, 1e-40, 0.1, 1e4, 1e7, 1e10, -3e38])
def test_a_constant_normalises_to_zero(value):
    x = np.full((2, 1, 3, 3), value, np.float32)
    one, zero = np.ones(1, np.float32), np.zeros(1, np.float32)
    assert not dense.batch_norm(x, None, None, one, zero, True).any()
    for ours, _, shape, size in PATHS.values():
        arrays = np.full(shape, value, np.float32), np.ones(size, np.float32), np.zeros(size, np.float32)
        out, *gradients = derivatives(partial(ours, eps=1e-5), arrays, nv.tensor)
        assert not out.any()
        assert all(np.isfinite(gradient).all() for gradient in gradients)


def assert_close_at_any_scale(got, want):
    for ours, theirs in zip(got, want, strict=True):
        scale = np.abs(theirs).max()
        assert_close((ours / scale).astype(ours.dtype), theirs / scale, ours.dtype)


@every_path
@pytest.mark.parametrize(
    ("shift", "scale"), [(1e4, 1e-2), (1e7, 4), (0, 1e30), (0, 1e-30), (1e35, 1e30), (1e-25, 1e-30)]
)
def test_float32_keeps_its_digits_at_any_offset_and_scale(path, shift, scale):
    ours, theirs, shape, size = PATHS[path]
    x, *rest = operands(shape, np.float32, size)
    arrays, eps = [(x * scale + shift).astype(np.float32), *rest], 0.0 if scale < 1e-10 else 1e-5
    want = derivatives(partial(theirs, eps=eps), [a.astype(np.float64) for a in arrays], torch.tensor)
    assert_close_at_any_scale(derivatives(partial(ours, eps=eps), arrays, nv.tensor), want)


@every_path
@pytest.mark.parametrize("power", [-900, 900])
def test_float64_survives_squares_that_it_cannot_hold(path, power):
    ours, theirs, shape, size = PATHS[path]
    x, *rest = operands(shape, np.float64, size)
    want = derivatives(partial(theirs, eps=0.0), [x, *rest], torch.tensor)
    want[1] = want[1] * 2.0**-power
    assert_close_at_any_scale(derivatives(partial(ours, eps=0.0), [x * 2.0**power, *rest], nv.tensor), want)


@every_path
def test_an_outlier_in_first_place_costs_no_digits(path):
    ours, theirs, shape, size = PATHS[path]
    x, *rest = operands(shape, np.float32, size)
    x.flat[0] = 1e6
    assert_matches(ours, theirs, x, *rest)


@every_path
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_spoils_only_its_own_statistic(path, value):
    ours, theirs, shape, size = PATHS[path]
    x, *rest = operands(shape, np.float32, size)
    x[1, 2] = value
    assert_matches(ours, theirs, x, *rest)


@pytest.mark.parametrize("shape", [(3, 2), (3, 2, 20)], ids=str)
def test_an_infinity_stays_one_element_in_evaluation(shape):
    x, mean, variance = normal(*shape), np.zeros(2), np.ones(2)
    x[1, 1] = np.inf
    ours, theirs = (partial(home.batch_norm, eps=EPS) for home in (dense, F))
    assert_matches(ours, theirs, x, mean, variance, constant=(1, 2))


@both_engines
@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 4, 0), (0, 4)], ids=str)
def test_empty_inputs(tensor, shape):
    running = np.zeros(4), np.ones(4)
    for function in (
        lambda x, *p: dense.batch_norm(x, *running, *p, True),
        lambda x, *p: dense.batch_norm(x, *running, *p),
        partial(group_norm, groups=2),
    ):
        for order in (1, 2):
            out, _, *rest = derivatives(function, operands(shape), tensor, order)
            assert out.shape == shape
            assert not any(gradient.any() for gradient in rest)
    assert [array.tolist() for array in running] == [[0] * 4, [1] * 4]
    assert dense.layer_norm(np.zeros(shape), shape[-1]).shape == shape


@every_path
def test_strided_operands(path):
    ours, _, shape, size = PATHS[path]
    arrays = operands(shape, np.float32, size)
    strided = [np.asfortranarray(np.repeat(array, 2, 0))[::2] for array in arrays]
    np.testing.assert_array_equal(ours(*strided), ours(*arrays))


@every_path
def test_large_inputs_are_right_and_the_same_at_any_thread_count(path):
    ours, theirs, shape, size = PATHS[path]
    arrays = operands((200_000 // int(np.prod(shape[1:])), *shape[1:]), np.float32, size)
    assert_matches(ours, theirs, *arrays)
    assert_same_bits_at_any_thread_count(ours, *arrays)


@every_path
def test_results_too_large_for_the_cache_are_the_same(path, monkeypatch):
    ours, _, shape, size = PATHS[path]
    arrays = operands((*shape[:-1], 48), np.float32, (48,) if len(shape) == 2 else size)
    cached = derivatives(ours, arrays, nv.tensor)
    monkeypatch.setattr(streaming, "STREAMED_FROM", 0)
    for got, want in zip(derivatives(ours, arrays, nv.tensor), cached, strict=True):
        np.testing.assert_array_equal(got, want)


def on_replicas(work, count):
    """`work(rank, all_reduce)` on a thread for each rank."""
    parts, barrier = [None] * count, threading.Barrier(count, timeout=300)

    def replica(rank):
        def all_reduce(array):
            parts[rank] = array.copy()
            barrier.wait()
            array[...] = sum(parts)
            barrier.wait()

        try:
            return work(rank, all_reduce)
        except Exception:
            barrier.abort()
            raise

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(replica, range(count)))


@pytest.mark.parametrize("kit", [nv.nn, nv.torch.nn], ids=["nervure", "torch"])
@pytest.mark.parametrize(("field", "dtype", "shift"), [((), np.float64, 0), ((20,), np.float32, 3)])
def test_replicas_normalise_as_one_batch(kit, field, dtype, shift):
    tensor, cuts = nv.tensor if kit is nv.nn else torch.tensor, [1, 1, 4]  # shares of 1, 0, 3 and 5
    x, upstream = normal(9, 3, *field, dtype=dtype) + shift, normal(9, 3, *field, dtype=dtype, seed=1)

    def step(layer, x, upstream):
        out = layer(x)
        out.backward(upstream)
        found = out, x.grad, layer.weight.grad, layer.bias.grad, layer.running_mean, layer.running_var
        return list(map(to_numpy, found))

    def work(rank, all_reduce):
        layer = kit.BatchNorm1d(3, dtype=dtype)
        layer.all_reduce = all_reduce
        return step(
            layer, tensor(np.split(x, cuts)[rank], requires_grad=True), tensor(np.split(upstream, cuts)[rank])
        )

    wide = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    want = step(torch.nn.BatchNorm1d(3).double(), wide, torch.tensor(upstream).double())
    joins = [np.concatenate] * 2 + [sum] * 2 + [lambda each: each[1]] * 2
    for join, got, expected in zip(joins, zip(*on_replicas(work, 4), strict=True), want, strict=True):
        assert_close(join(got), expected, dtype)


@pytest.mark.parametrize("value", [0.1, 1e10])
def test_a_constant_on_two_replicas_normalises_to_zero(value):
    x = np.full((2, 1, 3, 3), value, np.float32)
    assert not dense.batch_norm(x, None, None, training=True, all_reduce=lambda array: 2 * array).any()


def test_traces_as_one_graph():
    def network(x, weight, bias):
        running = torch.zeros(4, dtype=x.dtype), torch.ones(4, dtype=x.dtype)
        x = dense.batch_norm(dense.batch_norm(x, *running, weight, bias, True), *running)
        x = dense.apply_norm(x, *dense.norm_statistics(x, 2), weight)
        return dense.rms_norm(dense.layer_norm(dense.group_norm(x, 2, weight, bias), 5), (4, 5))

    arrays, compiled = operands((3, 4, 5)), torch.compile(network, fullgraph=True, backend="aot_eager")
    for got, want in zip(*(derivatives(f, arrays, torch.tensor) for f in (compiled, network)), strict=True):
        assert_close(got, want, np.float64)


X, C = np.zeros((2, 4, 3), np.float32), np.ones(4, np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: dense.batch_norm(X, None, None), ArgumentError, "pass training=True"),
        (lambda: dense.batch_norm(X, C, None), ArgumentError, "both running_mean and running_var"),
        (lambda: dense.batch_norm(X, C, C, C[:3]), ArgumentError, r"weight must have shape \(4,\)"),
        (lambda: dense.batch_norm(C, C, C), ArgumentError, r"input must be \(N, C, ...\)"),
        (lambda: dense.batch_norm(X[:1, :, 0], C, C, training=True), ArgumentError, "more than one value"),
        (lambda: dense.batch_norm(X, C, C, None, None, True, None), ArgumentError, "momentum must be"),
        (lambda: dense.batch_norm(X, C.astype(int), C, training=True), DTypeError, "running_mean"),
        (lambda: dense.batch_norm(X, C, C, C.astype(float)), DTypeError, "one dtype"),
        (lambda: dense.batch_norm(X, C, C, training=True, all_reduce=sum), ArgumentError, "must sum its"),
        (lambda: dense.group_norm(X, 3), ArgumentError, "must divide the 4 channels, got 3"),
        (lambda: dense.group_norm(X, 2, eps=-1), ArgumentError, "eps must be"),
        (lambda: dense.group_norm(X.astype(int), 2), DTypeError, "float32 or float64, got int64"),
        (lambda: dense.layer_norm(X, 4), ArgumentError, "normalized_shape must be the end"),
        (lambda: dense.layer_norm([1.0], 1), DTypeError, "got list"),
        (lambda: dense.apply_norm(X, C[:3], C), ArgumentError, r"mean must have shape \(4,\)"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
