import itertools
import pickle
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st

import nervure as nv
from nervure import dense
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
)

SIZES = st.sampled_from([1, 2, 3, 5, 8, 10, 17, 33, 70])


def pair(name, *arguments, **options):
    return [lambda x, home=home: getattr(home, name)(x, *arguments, **options) for home in (dense, F)]


def awkward(*shape, dtype):
    """Many ties, and some of each value that is not finite."""
    choices = np.array([-np.inf] * 8 + [-1, 0, 1, 2] * 8 + [np.inf, np.nan], dtype)
    return np.random.default_rng(shape).choice(choices, shape)


@st.composite
def windows(draw, dilated):
    """A shape, and the options that PyTorch accepts for it."""
    axes = draw(st.integers(1, 3))
    kernels, strides, gaps = (
        [draw(st.integers(1, most)) for _ in range(axes)] for most in (4, 3, 2 if dilated else 1)
    )
    sizes = [
        (k - 1) * gap + draw(SIZES if axes < 3 else st.integers(1, 5))
        for k, gap in zip(kernels, gaps, strict=True)
    ]
    options = {"kernel_size": kernels, "stride": strides, "ceil_mode": draw(st.booleans())}
    options["padding"] = [draw(st.integers(0, kernel // 2)) for kernel in kernels]
    shape = (*draw(st.sampled_from([(1,), (2, 3), (19,)])), *sizes)
    return shape, options | ({"dilation": gaps} if dilated else {})


# Each of these compiles kernels of its own.
@pytest.mark.parametrize(
    ("dtype", "kernel", "stride", "padding"),
    [
        (np.float32, 2, 2, 0),
        (np.float64, 2, 2, 0),
        (np.float32, 3, 2, 1),
        (np.float32, 3, 1, 1),
        pytest.param(np.float64, 3, 2, 1, marks=pytest.mark.slow),
        pytest.param(np.float32, 3, 2, 0, marks=pytest.mark.slow),
        pytest.param(np.float32, 3, 3, 0, marks=pytest.mark.slow),
        pytest.param(np.float32, 2, 1, 1, marks=pytest.mark.slow),
        pytest.param(np.float32, 1, 2, 0, marks=pytest.mark.slow),
        pytest.param(np.float32, (5, 4), (1, 2), (2, 1), marks=pytest.mark.slow),
    ],
)
@given(SIZES, SIZES, st.sampled_from([1, 2, 7]), st.booleans(), st.booleans())
def test_small_max_windows_match_pytorch(dtype, kernel, stride, padding, rows, columns, planes, ceil, ties):
    assume(min(rows, columns) >= np.max(kernel))
    x = (awkward if ties else normal)(planes, rows, columns, dtype=dtype)
    assert_matches(*pair("max_pool2d", kernel, stride, padding, ceil_mode=ceil), x, order=2)


@both_dtypes
@given(windows(dilated=True), st.booleans())
def test_max_pool_and_its_indices_match_pytorch(dtype, window, ties):
    shape, options = window
    x = (awkward if ties else normal)(*shape, dtype=dtype)
    ours, theirs = pair(f"max_pool{len(options['stride'])}d", **options, return_indices=True)
    np.testing.assert_array_equal(ours(x)[1], theirs(torch.tensor(x))[1])
    assert_matches(lambda x: ours(x)[0], lambda x: theirs(x)[0], x, order=2)


@both_dtypes
@given(windows(dilated=False), st.booleans(), st.sampled_from([None, None, 3]))
def test_avg_pool_matches_pytorch(dtype, window, include, divisor):
    shape, options = window
    axes = len(options["stride"])
    options |= {"count_include_pad": include} | ({"divisor_override": divisor} if axes > 1 else {})
    assert_matches(*pair(f"avg_pool{axes}d", **options), normal(*shape, dtype=dtype), order=2)


@both_dtypes
@pytest.mark.parametrize("kind", ["avg", "max"])
@given(st.lists(st.tuples(st.sampled_from([1, 3, 7, 20]), st.integers(1, 9)), min_size=1, max_size=3))
def test_adaptive_pooling_matches_pytorch(dtype, kind, sizes):
    source, target = zip(*sizes, strict=True)
    functions = pair(f"adaptive_{kind}_pool{len(sizes)}d", target)
    assert_matches(*functions, normal(2, 3, *source, dtype=dtype), order=2)


@both_dtypes
@pytest.mark.parametrize("size", [1, 7, 16, 49, 1000])
def test_global_pooling_matches_pytorch(dtype, size):
    assert_matches(*pair("adaptive_avg_pool1d", 1), normal(3, 11, size, dtype=dtype), order=2)
    assert_matches(*pair("adaptive_max_pool1d", 1), normal(3, 11, size, dtype=dtype), order=2)
    assert_matches(*pair("adaptive_max_pool1d", 1), awkward(3, 11, size, dtype=dtype))


def by_slices(x, reduce, kernels, strides, padding):
    """Each window cut out by itself. One that holds no real element gives 0."""
    ranges = [
        [
            slice(max(at, 0), max(min(at + kernel, size + min(upper, 0)), 0))
            for at in range(-lower, size + upper - kernel + 1, stride)
        ]
        for size, kernel, stride, (lower, upper) in zip(x.shape[1:], kernels, strides, padding, strict=True)
    ]
    cuts = [x[(slice(None), *window)].flatten(1) for window in itertools.product(*ranges)]
    results = [reduce(cut, 1) if cut.numel() else cut.sum(1) for cut in cuts]
    return torch.stack(results, 1).reshape(len(x), *map(len, ranges))


@pytest.mark.parametrize(
    ("ours", "reduce"),
    [
        (partial(dense.max_pool, ties="share", propagate_nan=False), torch.amax),
        (partial(dense.avg_pool, count_include_pad=False), torch.mean),
        (dense.sum_pool, torch.sum),
    ],
    ids=["max", "avg", "sum"],
)
@given(
    st.lists(
        st.tuples(*[st.integers(1, 3)] * 2, st.tuples(*[st.integers(-1, 3)] * 2)), min_size=1, max_size=4
    )
)
def test_any_number_of_axes_with_uneven_or_negative_padding(ours, reduce, axes):
    kernels, strides, padding = zip(*axes, strict=True)
    x = normal(2, *[max(kernel + 1 - sum(margins), 2) for kernel, _, margins in axes]).round()
    theirs = partial(by_slices, reduce=reduce, kernels=kernels, strides=strides, padding=padding)
    assert_matches(lambda x: ours(x, kernels, strides, padding), theirs, x, order=2)


def test_same_padding_puts_the_odd_element_at_the_end():
    x = np.array([[[1.0, 5, 2, 4, 3]]])
    assert dense.max_pool1d(x, 2, 1, "same").tolist() == [[[5, 5, 4, 4, 3]]]
    assert dense.sum_pool(x, 2, 2, "same").tolist() == [[[6, 6, 3]]]
    assert dense.sum_pool(x, 2, 2, "valid").tolist() == [[[6, 6]]]


@both_engines
@pytest.mark.parametrize(
    ("ties", "expected"), [("first", [1, 0, 0, 1]), ("all", [1, 1, 0, 1]), ("share", [0.5, 0.5, 0, 1])]
)
def test_ties(tensor, ties, expected):
    x = tensor(np.array([[3.0, 3, 1, 2]]), requires_grad=True)
    dense.max_pool1d(x, 2, ties=ties).sum().backward()
    assert x.grad.tolist() == [expected]


def test_numbers_beat_nan_on_request():
    x = np.array([[np.nan, -np.inf, 1, np.nan, np.nan, np.nan]])
    np.testing.assert_array_equal(dense.max_pool1d(x, 2, propagate_nan=False), [[-np.inf, 1, np.nan]])


@pytest.mark.parametrize("window", [(2, 2), (3, 1, 1), (3, 2, 1)], ids=str)
def test_an_infinity_reaches_only_its_own_averages(window):
    x = normal(2, 6, 20, dtype=np.float32)
    x[0, 2, 19], x[0, 5, 0], x[1, 0, 7] = np.inf, -np.inf, np.nan
    assert_matches(*pair("avg_pool2d", *window), x)


@pytest.mark.parametrize("planes", [1, 20])
@pytest.mark.parametrize("value", [3e38, 1e-35])
def test_an_average_of_extreme_values_is_that_value(planes, value):
    x = np.full((planes, 6, 20), value, np.float32)
    for name in ("avg", "overlapping avg", "adaptive", "global"):
        np.testing.assert_allclose(FUNCTIONS[name](x), value, rtol=1e-6)


def test_a_long_average_keeps_its_digits():
    x = normal(1, 1, 1 << 20, dtype=np.float32) + 100
    assert_close(dense.adaptive_avg_pool1d(x, 1), x.mean(2, np.float64, keepdims=True), np.float32)


@both_engines
def test_the_result_may_be_overwritten_before_the_backward_pass(tensor):
    x = tensor(np.array([[[1.0, 4], [2, 3]]]), requires_grad=True)
    out = dense.max_pool2d(x, 2)
    out *= 3
    out.sum().backward()
    assert x.grad.tolist() == [[[0, 3], [0, 0]]]


FUNCTIONS = {
    "max": lambda x: dense.max_pool2d(x, 2),
    "overlapping max": lambda x: dense.max_pool2d(x, 3, 2, 1),
    "dilated max": lambda x: dense.max_pool2d(x, 2, 1, dilation=2),
    "avg": lambda x: dense.avg_pool2d(x, 2),
    "overlapping avg": lambda x: dense.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    "adaptive": lambda x: dense.adaptive_avg_pool2d(x, (3, None)),
    "global": lambda x: dense.adaptive_avg_pool2d(x, 1),
}
every_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


def test_gradient_checks():
    for name in ("max", "dilated max", "overlapping avg", "adaptive"):
        check_gradients(FUNCTIONS[name], normal(2, 4, 5))


@every_function
def test_empty_and_strided_inputs(function):
    x = normal(2, 3, 6, 7, dtype=np.float32)
    np.testing.assert_array_equal(function(np.asfortranarray(x)), function(x))
    out, gradient = derivatives(function, [x[:0]], nv.tensor)
    assert (out.shape, gradient.shape) == ((0, *function(x).shape[1:]), (0, 3, 6, 7))


@every_function
@pytest.mark.parametrize("side", [10, 11])
def test_same_bits_at_any_thread_count(function, side):
    assert_same_bits_at_any_thread_count(function, normal(64, 33, side, side, dtype=np.float32))


def test_max_pooling_can_do_without_scratch_memory():
    x, function = awkward(40, 6, 7, dtype=np.float32), FUNCTIONS["dilated max"]
    with nv.memory_limit(0):
        limited = function(x)
    np.testing.assert_array_equal(limited, function(x))


def test_traces_as_one_graph():
    def network(x):
        return dense.adaptive_avg_pool2d(dense.avg_pool2d(dense.max_pool2d(x, 2), 2, 1), 1)

    arrays, compiled = [normal(2, 3, 8, 9)], torch.compile(network, fullgraph=True, backend="aot_eager")
    for got, want in zip(*(derivatives(f, arrays, torch.tensor) for f in (compiled, network)), strict=True):
        assert_close(got, want, np.float64)


def test_functions_can_be_pickled():
    assert pickle.loads(pickle.dumps(dense.max_pool2d)) is dense.max_pool2d


X = np.zeros((2, 3, 4, 4), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: dense.max_pool2d(X, 5), ArgumentError, "spans 5 does not fit an axis of 4"),
        (lambda: dense.max_pool2d(X, 0), ArgumentError, "kernel_size must hold integers from 1"),
        (lambda: dense.max_pool2d(X, 2.0), ArgumentError, "kernel_size must hold integers"),
        (lambda: dense.max_pool2d(X, (2, 2, 2)), ArgumentError, "one number or 2 of them"),
        (lambda: dense.max_pool2d(X, 2, padding="full"), ArgumentError, "'same', 'valid' or numbers"),
        (lambda: dense.max_pool2d(X, 2, ties="last"), ArgumentError, "ties must be"),
        (lambda: dense.max_pool1d(X, 2), ArgumentError, "must have 3 axes"),
        (lambda: dense.max_pool2d(X.astype(int), 2), DTypeError, "float32 or float64"),
        (lambda: dense.avg_pool2d(X[..., :0], 1), ArgumentError, "must not be empty"),
        (lambda: dense.avg_pool2d(X, 2, divisor_override=0), ArgumentError, "nonzero"),
        (lambda: dense.adaptive_avg_pool2d(X, -1), ArgumentError, "output_size must hold"),
        (lambda: dense.sum_pool(X[0, 0], 2), ArgumentError, "Give one size for each"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
