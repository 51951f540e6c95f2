import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import nervure as nv
from nervure import dense
from nervure.dense._cpu.conv import choice, winograd_plan
from nervure.errors import ArgumentError, DTypeError
from tests.dense.convolutions import Case, cases, three_by_threes
from tests.dense.elementwise import (
    assert_close,
    assert_matches,
    assert_same_bits_at_any_thread_count,
    check_gradients,
    derivatives,
    normal,
)

SMALL = {
    "1d": Case((2, 3, 19), 5, (4,), 2, 3, 2),
    "2d": Case((2, 4, 9, 11), 6, (3, 2), (2, 1), (1, 0), (1, 2), 2),
    "3d": Case((1, 2, 5, 6, 7), 3, (2, 3, 3), (1, 2, 1), 1),
    "3x3": Case((2, 17, 5, 6), 16, (3, 3), 1, 1),
    "1x1": Case((2, 5, 3, 7), 6, (1, 1)),
    "one element": Case((1, 1, 1, 1), 1, (1, 1)),
    "outputs that see only padding": Case((2, 2, 3, 3), 3, (2, 2), 1, 4),
    "inputs that are never read": Case((2, 2, 11, 12), 3, (2, 1), 4),
    "depthwise": Case((2, 5, 8, 9), 5, (3, 3), 2, 1, 1, 5),
    "depthwise with a multiplier": Case((2, 3, 8, 9), 6, (3, 3), 1, 1, 1, 3),
    "transposed 1d": Case((2, 3, 7), 4, (5,), 3, 2, 2, 1, 1),
    "transposed 2d": Case((2, 4, 5, 6), 6, (4, 3), 2, 1, 1, 2, (0, 1)),
    "transposed 3d": Case((1, 2, 3, 4, 3), 3, (2, 2, 3), (2, 1, 2), (0, 0, 1), 1, 1, 0),
    "transposed with holes": Case((2, 2, 4, 4), 3, (2, 2), 3, 0, 1, 1, 2),
    "transposed depthwise": Case((2, 5, 4, 5), 5, (3, 3), 2, 1, 1, 5, 1),
    "transposed, shorter than its stride": Case((1, 2, 4), 3, (3,), 7, 10, 1, 1, 0),
    "transposed, meeting no tap": Case((1, 2, 2), 3, (1,), 7, 3, 1, 1, 0),
}
# Large enough for several boxes, passes, partial sums and threads.
LARGE = {
    "lenet first": Case((24, 1, 28, 28), 6, (5, 5), 1, 2),
    "lenet second": Case((24, 6, 14, 14), 16, (5, 5)),
    "stem": Case((2, 3, 64, 61), 40, (7, 7), 2, 3),
    "3x3": Case((3, 70, 23, 26), 72, (3, 3), 1, 1),
    "3x3 stride 2": Case((3, 48, 24, 23), 70, (3, 3), 2, 1),
    "1x1": Case((3, 330, 14, 13), 70, (1, 1)),
    "1x1 stride 2": Case((3, 64, 28, 28), 48, (1, 1), 2),
    "groups": Case((3, 64, 20, 20), 32, (3, 3), 1, 1, 1, 8),
    "depthwise": Case((3, 40, 50, 47), 40, (3, 3), 1, 1, 1, 40),
    "long": Case((1, 8, 9001), 20, (9,), 1, 8, 2),
    "volume": Case((1, 9, 12, 20, 21), 18, (3, 3, 3), 1, 1),
    "patches": Case((2, 3, 66, 80), 40, (8, 8), 8),
    "upsampling": Case((3, 40, 16, 17), 24, (4, 4), 2, 1, 1, 1, 0),
}


def each(named):
    return pytest.mark.parametrize("case", named.values(), ids=named)


@pytest.fixture(params=choice.ALGORITHMS, ids=["direct", "planar", "winograd"])
def algorithm(request, monkeypatch):
    """Make one algorithm the fastest wherever it applies."""

    def biased(function):
        def plan(*arguments):
            found = function(*arguments)
            return found and found._replace(cycles=function is not request.param)

        return plan

    monkeypatch.setattr(choice, "ALGORITHMS", list(map(biased, choice.ALGORITHMS)))
    monkeypatch.setattr(choice, "plans", choice.plans.__wrapped__)


def assert_follows_definition(case, arrays):
    found = derivatives(case.ours, arrays, nv.tensor)
    upstream = normal(*found[0].shape, dtype=np.float32, seed=1)
    for got, want in zip(found, case.by_definition(*arrays, upstream), strict=True):
        assert_close(got, want, arrays[0].dtype)


@each(SMALL)
def test_values_and_two_derivatives_match_torch(case):
    assert_matches(case.ours, case.theirs, *case.arrays(), order=2)


@each(LARGE)
@pytest.mark.usefixtures("algorithm")
def test_layers_of_real_networks_match_torch(case):
    arrays = case.arrays()
    expected = derivatives(case.theirs, [x.astype(np.float64) for x in arrays], torch.tensor)
    for got, want in zip(derivatives(case.ours, arrays, nv.tensor), expected, strict=True):
        assert_close(got, want, np.float32)


@pytest.mark.slow
@each(SMALL | LARGE)
@pytest.mark.usefixtures("algorithm")
def test_float64_matches_torch(case):
    assert_matches(case.ours, case.theirs, *case.arrays(np.float64))


@pytest.mark.usefixtures("algorithm")
@settings(max_examples=100)
@given(cases() | three_by_threes(), st.sampled_from([1, 1, 4, 16, 2048]))
def test_any_shape_in_blocks_of_any_size_follows_the_definition(case, thrift):
    with mock.patch.object(choice, "_THRIFTS", [thrift]):
        assert_follows_definition(case, case.arrays())


@pytest.mark.parametrize("extra", [None, 1], ids=["plain", "transposed"])
def test_derivatives_match_finite_differences(extra):
    case = Case((1, 2, 4, 3), 4, (2, 2), 2, 1, 1, 2, extra)
    check_gradients(case.ours, *case.arrays(np.float64))


@each(LARGE)
@pytest.mark.usefixtures("algorithm")
def test_same_bits_at_any_thread_count(case):
    assert_same_bits_at_any_thread_count(case.ours, *case.arrays())


@each(SMALL)
@pytest.mark.usefixtures("algorithm")
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("operand", [0, 1], ids=["input", "weight"])
def test_nan_and_infinity_reach_only_the_results_that_use_them(case, value, operand):
    arrays = case.arrays()
    arrays[operand].flat[[0, -1]] = value, -value
    assert_follows_definition(case, arrays)


@pytest.mark.usefixtures("algorithm")
def test_a_huge_value_leaves_other_outputs_alone():
    case = SMALL["3x3"]
    x, weight, bias = case.arrays()
    before = case.ours(x, weight, bias)
    x[0, 3, 2, 2] = 1e30
    changed = case.ours(x, weight, bias) != before
    assert changed[0, :, 1:4, 1:4].all()
    assert changed.sum() == 9 * case.channels


@pytest.mark.usefixtures("algorithm")
@pytest.mark.parametrize("scale", [1e-30, 3e38])
def test_inputs_at_the_ends_of_the_range(scale):
    case = SMALL["3x3"]
    x, weight, _ = case.arrays()
    weight /= 1000
    assert_close(
        case.ours(np.sign(x) * np.float32(scale), weight) / scale, case.ours(np.sign(x), weight), np.float32
    )


def test_without_winograd_a_zero_tap_takes_no_part(monkeypatch):
    x, weight = normal(4, 64, 20, 20, dtype=np.float32), np.zeros((64, 64, 3, 3), np.float32)
    weight[..., 1, 1] = np.eye(64)
    monkeypatch.setattr(choice, "plans", choice.plans.__wrapped__)
    assert not np.array_equal(dense.conv2d(x, weight, padding=1), x)
    monkeypatch.setattr(winograd_plan, "ENABLED", False)
    assert np.array_equal(dense.conv2d(x, weight, padding=1), x)


def test_a_worked_example():
    x, weight = np.float32([[[1, 2, 3, 4]]]), np.float32([[[1, 10]]])
    assert dense.conv1d(x, weight, np.float32([0.5])).tolist() == [[[21.5, 32.5, 43.5]]]
    assert dense.conv1d(x, weight, flip=True).tolist() == [[[12, 23, 34]]]
    assert dense.conv_transpose1d(x, weight, stride=2).tolist() == [[[1, 10, 2, 20, 3, 30, 4, 40]]]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding", ["same", "valid"])
def test_named_padding(padding):
    def run(library):
        return lambda x, weight: library.conv2d(x, weight, padding=padding, dilation=(1, 2))

    assert_matches(run(dense), run(F), *SMALL["2d"]._replace(kernel=(4, 3), groups=1).arrays()[:2])


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_flip_mirrors_the_filter(name):
    assert_matches(
        lambda x, weight: getattr(dense, name)(x, weight, flip=True),
        lambda x, weight: getattr(F, name)(x, weight.flip(2, 3)),
        *Case((2, 3, 6, 7), 3, (3, 2)).arrays()[:2],
    )


@each({name: SMALL[name] for name in ("2d", "transposed 1d")})
def test_the_batch_axis_may_be_left_out(case):
    x, *parameters = case.arrays()
    assert_matches(case.ours, case.theirs, x[0], *parameters)


@each({name: SMALL[name] for name in ("2d", "depthwise", "transposed 2d")})
def test_an_empty_batch_gives_zero_gradients(case):
    x, *parameters = case.arrays()
    assert_matches(case.ours, case.theirs, x[:0], *parameters)


def test_no_channels():
    x, weight, bias = Case((2, 0, 4, 4), 3, (3, 3)).arrays()
    assert np.array_equal(dense.conv2d(x, weight, bias), np.broadcast_to(bias[:, None, None], (2, 3, 2, 2)))
    assert dense.conv2d(*Case((2, 3, 4, 4), 0, (3, 3)).arrays()).shape == (2, 0, 2, 2)


@each({name: SMALL[name] for name in ("2d", "transposed 2d")})
@pytest.mark.parametrize("constant", [(0,), (1,), (0, 1), (1, 2)], ids=str)
def test_gradients_of_some_operands(case, constant):
    assert_matches(case.ours, case.theirs, *case.arrays(), constant=constant)


def test_strided_and_read_only_inputs():
    case = SMALL["2d"]
    x, weight, bias = case.arrays()
    views = np.asfortranarray(x), weight[::-1].copy()[::-1], np.repeat(bias, 2)[::2]
    for view in views:
        view.flags.writeable = False
    assert np.array_equal(case.ours(*views), case.ours(x, weight, bias))
    last = torch.tensor(x).contiguous(memory_format=torch.channels_last)
    assert np.array_equal(case.ours(last, weight, bias), case.ours(x, weight, bias))


def test_a_broadcast_gradient():
    case = SMALL["2d"]
    assert_matches(lambda *a: case.ours(*a).sum(), lambda *a: case.theirs(*a).sum(), *case.arrays())


def test_huge_settings_on_a_small_input():
    x, weight, _ = Case((1, 2, 5), 3, (2,)).arrays()
    far = 2**31 - 1
    assert_close(dense.conv1d(x, weight, stride=far), dense.conv1d(x[..., :2], weight), np.float32)
    got = dense.conv1d(x, weight, stride=far, padding=far, dilation=far)
    want = [dense.conv1d(x[..., :1], weight[..., tap : tap + 1]) for tap in (1, 0)]
    assert_close(got, np.concatenate(want, 2), np.float32)


def test_traces_as_one_graph():
    case = SMALL["2d"]
    compiled = torch.compile(
        lambda x, w, b: dense.conv2d(x, w, b, (2, 1), (1, 0), (1, 2), 2), fullgraph=True, backend="aot_eager"
    )
    found, expected = (derivatives(f, case.arrays(), torch.tensor) for f in (compiled, case.ours))
    for got, want in zip(found, expected, strict=True):
        assert np.array_equal(got, want)


X, WEIGHT = np.ones((2, 4, 5, 5), np.float32), np.ones((6, 4, 3, 3), np.float32)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"input": X[0, 0]}, ArgumentError, r"input must have .* got shape \(5, 5\)"),
        ({"input": X[:, :3]}, ArgumentError, "needs an input of 4 channels, got 3"),
        ({"input": X[..., :2]}, ArgumentError, r"size \(5, 2\) leaves no output"),
        ({"input": X.tolist()}, DTypeError, "input must be a NumPy array"),
        ({"input": X.astype(np.uint8)}, DTypeError, "input must be .* or float64, got uint8"),
        ({"weight": None}, DTypeError, "must be arrays"),
        ({"weight": WEIGHT[0]}, ArgumentError, r"weight must have .* got shape \(4, 3, 3\)"),
        ({"weight": WEIGHT[..., :0]}, ArgumentError, "not empty"),
        ({"weight": WEIGHT.astype(np.float64)}, DTypeError, "weight is float64"),
        ({"bias": np.ones(5, np.float32)}, ArgumentError, r"bias must have shape \(6,\), got \(5,\)"),
        ({"stride": 0}, ArgumentError, "stride must be from 1"),
        ({"stride": 1.5}, DTypeError, "stride takes integers, got 1.5"),
        ({"stride": (1, 1, 1)}, ArgumentError, "one for each of 2 axes"),
        ({"padding": -1}, ArgumentError, "padding must be from 0"),
        ({"padding": 2**40}, ArgumentError, "padding must be from 0 to 2147483647"),
        ({"padding": "full"}, ArgumentError, "'same', 'valid' or integers, got 'full'"),
        ({"padding": "same", "stride": 2}, ArgumentError, "needs a stride of 1"),
        ({"dilation": 0}, ArgumentError, "dilation must be from 1"),
        ({"groups": 0}, ArgumentError, "groups must be from 1"),
        ({"groups": 4}, ArgumentError, "groups=4 must divide"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=f"conv2d: .*{message}"):
        dense.conv2d(**{"input": X, "weight": WEIGHT, **change})


@pytest.mark.parametrize(
    ("options", "message"),
    [({"output_padding": 2, "stride": 2}, "output_padding must be less"), ({"padding": 4}, "less padding")],
)
def test_bad_transposed_arguments(options, message):
    with pytest.raises(ArgumentError, match=message):
        dense.conv_transpose2d(X, WEIGHT.swapaxes(0, 1), **options)


@pytest.mark.slow
@pytest.mark.parametrize("width", ["16", "32", "64"])
def test_every_vector_width_stays_inside_its_arrays(width):
    command = [sys.executable, "-m", "pytest", "-qx", __file__, "-k", "any_shape or real_networks"]
    environment = {**os.environ, "NERVURE_CHECKED": "1", "NERVURE_VECTOR_BYTES": width}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
