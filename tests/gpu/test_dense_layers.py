"""The dense ops that PyTorch's kernels serve, in the forms that each of them has and lacks."""

from functools import partial

import numpy as np
import pytest
import torch

import nervure as nv
import nervure.torch as nt
from nervure import dense
from nervure._frameworks.placement import bare
from nervure._primitives.matmul import matmul
from tests.conformance.engines import leaves
from tests.conformance.sample import integers, normal, uniform
from tests.conformance.suite import SAMPLES
from tests.gpu.device import DEVICE, HALVES, assert_close, compare, there, waits

MAPS, CHANNELS = normal(2, 4, 6, 5), [uniform(4), normal(4)]


@pytest.mark.parametrize("name", [x for x in SAMPLES if x.startswith("dense.") and SAMPLES[x].inputs])
def test_a_step_never_waits_and_may_overwrite_its_result(name):
    """PyTorch refuses to overwrite a view that an op made."""
    sample = SAMPLES[name]
    compare(sample.function, sample.inputs, sample.constants)
    inputs = [there(x).requires_grad_() for x in sample.inputs]
    leaves(sample.function(*inputs, *map(there, sample.constants)))[0].mul_(2)


@pytest.mark.parametrize("shape", [(3,), (2, 4, 3), (0, 3), (2, 0)], ids=str)
def test_products(shape):
    arrays = [normal(*shape), normal(shape[-1], 5), normal(5), normal(*shape[:-1], 5)]
    compare(lambda *xs: matmul(*xs) ** 2, arrays, order=2)
    compare(matmul, arrays[:3])


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_float32_parameters_beside_halves(dtype):
    def function(x, w, *p):
        x = dense.conv2d(x.to(dtype), w.to(dtype), p[1])
        return (
            dense.batch_norm(x, None, None, *p, True),
            dense.group_norm(x, 2, *p),
            dense.layer_norm(x, 4, *p),
        )

    compare(function, [MAPS, normal(4, 4, 2, 2), *CHANNELS], tolerance=8 * torch.finfo(dtype).eps)


@pytest.mark.parametrize(
    "function",
    [
        partial(dense.gelu, approximate="tanh"),
        partial(dense.hardsigmoid, slope=0.2),
        partial(dense.elu, alpha=-2.0),
        partial(dense.leaky_relu, negative_slope=3.0),
        partial(dense.softmax, dim=0, scale=3.0),
        *[getattr(dense, name) for name in ("relu", "gelu", "silu", "softsign", "sigmoid", "tanh")],
    ],
)
def test_activations_at_corners_and_far_out(function):
    x = np.float32([0, 2.5, -2.5, 3, -0.7, 0.4, 1e4, -1e4])
    compare(function, [x])
    compare(function, [x], order=2)
    compare(function, [], [np.float32([np.nan])])


@pytest.mark.parametrize(
    ("function", "weight"),
    [
        (partial(dense.conv2d, padding="same", dilation=(1, 3)), (4, 4, 2, 2)),
        (partial(dense.conv2d, stride=(4, 2), padding=(0, 5), groups=2), (4, 2, 3, 1)),
        (partial(dense.conv_transpose2d, stride=3, padding=2, output_padding=(2, 0), groups=4), (4, 1, 2, 3)),
        (partial(dense.conv_transpose2d, dilation=3, padding=(1, 4), output_padding=2), (4, 4, 2, 2)),
    ],
)
def test_convolution_of_sizes_that_even_padding_does_not_give(function, weight):
    compare(lambda *xs: function(*xs) ** 2, [MAPS, normal(*weight), normal(4)], order=2)
    compare(function, [MAPS[:0], normal(*weight), normal(4)])


def test_numpy_constants_follow_the_input():
    compare(partial(dense.conv2d, weight=normal(2, 4, 2, 2), flip=True), [MAPS])
    compare(partial(dense.spatial_softmax, temperature=uniform(4)), [MAPS])


TIED = np.round(normal(2, 2, 7, 6))
WINDOWS = [
    {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True},
    {"kernel_size": (2, 3), "stride": 2, "padding": "same"},
    {"kernel_size": 2, "stride": 1, "padding": [(3, 0), (-1, -2)]},
    {"kernel_size": (4,), "stride": 3, "ceil_mode": True},
    {"kernel_size": (2, 3, 2), "padding": (1, 1, 0)},
    {"kernel_size": (1, 2, 2, 9), "padding": (0, 0, 0, 2)},
]


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_sliding_pools(window):
    odd = TIED.copy()
    odd[0, 0, :3], odd[0, 1, 2:5, 1:5], odd[1, 0, :4, 2] = -np.inf, np.nan, -np.inf
    for options in ({}, {"propagate_nan": False}, {"ties": "all"}, {"ties": "share"}):
        function = partial(dense.max_pool, **window, **options)
        compare(partial(function, return_indices=True), [odd])
        compare(lambda x, f=function: f(x) ** 2, [TIED], order=2)
    for options in ({}, {"count_include_pad": False}, {"divisor_override": 2}, {"divisor_override": -0.5}):
        compare(partial(dense.avg_pool, **window, **options), [TIED])


@pytest.mark.parametrize("size", [1, (3, 9), (4,), (1, 2, 2), (1, 1, 3, 2), (0, 2)], ids=str)
def test_adaptive_pools(size):
    compare(partial(dense.adaptive_avg_pool, output_size=size), [TIED])
    compare(partial(dense.adaptive_max_pool, output_size=size, return_indices=True), [TIED])


def test_dilated_and_empty_pools():
    compare(partial(dense.max_pool2d, kernel_size=2, padding=1, dilation=(2, 7)), [TIED])
    compare(partial(dense.max_pool2d, kernel_size=2, padding=1, dilation=2), [TIED])
    compare(lambda x: (dense.max_pool2d(x, 2), dense.avg_pool2d(x, 2)), [TIED[:0]])


@pytest.mark.parametrize("unbiased", [False, True])
@pytest.mark.parametrize("shape", [(2, 4, 3, 2), (5, 4), (1, 4, 3), (0, 4, 2)], ids=str)
def test_norms(shape, unbiased):
    x, options = normal(*shape) + 3, {"unbiased": unbiased, "eps": 0.01}
    compare(lambda x, *p: dense.batch_norm(x, None, None, *p, True, **options), [x, *CHANNELS])
    for groups, strided in [(1, False), (2, False), (2, True), (4, False)]:
        compare(
            lambda x, *p, g=groups, s=strided: dense.group_norm(x, g, *p, strided=s, **options),
            [x, *CHANNELS],
        )
    compare(lambda x: (dense.layer_norm(x, shape[1:], **options), dense.rms_norm(x, shape[1:])), [x])
    compare(lambda x, *p: dense.apply_norm(x, *dense.norm_statistics(x, 2, **options), *p), [x, *CHANNELS])


@pytest.mark.parametrize("engine", [nt, nv], ids=["torch", "built-in"])
@pytest.mark.parametrize(("name", "momentum"), [("BatchNorm2d", None), ("InstanceNorm2d", 0.3)])
def test_running_statistics_follow_with_no_wait(name, momentum, engine):
    theirs = getattr(torch.nn, name)(4, momentum=momentum, track_running_stats=True)
    ours = getattr(engine.nn, name)(4, momentum=momentum, track_running_stats=True).to(DEVICE)
    batches = [
        (torch.tensor(x), there(x) if engine is nt else nv.tensor(x).to(DEVICE)) for x in (MAPS, MAPS * 2 + 1)
    ]
    with waits() as found:
        for x, moved in batches:
            theirs(x), ours(moved)
        got = ours.eval()(moved)
    assert not found
    assert_close([bare(y) for y in (got, ours.running_var)], (theirs.eval()(x), theirs.running_var))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, np.uint16, np.uint64])
def test_selection_breaks_ties_by_index(dtype):
    x = (integers(5, 3, 40) - 2).astype(dtype)
    if x.dtype.kind == "f":
        x[0, [3, 9]], x[1, 5] = (-np.nan, np.nan), -0.0
    for largest in (False, True):
        compare(lambda x, largest=largest: dense.topk(x, 25, largest=largest), [], [x])
    compare(lambda x: (dense.argmax(x, 1), dense.argmin(x, 0), dense.topk(x, 0, 0)), [], [x])


def test_embedding_of_nothing_and_of_small_ids():
    compare(lambda w, ids: dense.embedding(ids, w), [normal(3, 2)], [np.zeros((0, 2), int)])
    compare(lambda w, ids: dense.embedding(ids, w, -1), [normal(3, 2)], [np.uint8([[2, 0], [0, 0]])])
    compare(lambda w, ids: dense.embedding(ids, w), [normal(3, 2)], [np.array(1)])
