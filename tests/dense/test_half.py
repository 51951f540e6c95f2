"""float16 and bfloat16 against PyTorch in float64, on the same rounded inputs."""

import math
import tracemalloc
from functools import partial

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import nervure as nv
import nervure.torch.nn as layers
from nervure import dense
from nervure.dense._cpu import embedding, selection, softmax, streaming
from nervure.errors import ArgumentError, DTypeError
from tests.dense.elementwise import normal
from tests.dense.halves import assert_matches, assert_rounded, both_halves, draw, float16_when_slow

BF16, F32 = torch.bfloat16, torch.float32
slow = partial(pytest.param, marks=pytest.mark.slow)


def same_name(name, **options):
    return partial(getattr(dense, name), **options), partial(getattr(F, name), **options)


def labels(classes, *shape):
    return torch.tensor(np.random.default_rng(0).integers(classes, size=shape))


@float16_when_slow
@pytest.mark.parametrize(
    "name", ["relu", "gelu", *map(slow, ["sigmoid", "leaky_relu", "elu", "softsign", "silu", "tanh"])]
)
def test_activations(name, dtype):
    assert_matches(*same_name(name), 3 * draw(dtype, 7, 43), from_output=name in ("sigmoid", "tanh"))


@both_halves
def test_every_half_value_is_activated_and_streamed(dtype, monkeypatch):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    monkeypatch.setattr(streaming, "STREAMED_FROM", 0)
    torch.testing.assert_close(dense.relu(x), torch.relu(x), rtol=0, atol=0, equal_nan=True)


@float16_when_slow
@pytest.mark.parametrize("name", ["softmax", slow("log_softmax")])
@pytest.mark.parametrize("shape", [(3, 1003), (19, 5), slow((2, 50, 11)), slow((2, 9, 64)), (0, 60)], ids=str)
def test_softmax(name, shape, dtype):
    x = 2 * draw(dtype, *shape)
    x[:1, 0] = -math.inf
    assert_matches(*same_name(name, dim=1), x, from_output=True)


@pytest.mark.parametrize("most", [slow(0), 1 << 17], ids=["computed again", "kept"])
def test_a_scaled_softmax_keeps_what_float16_exponentials_would_lose(most, monkeypatch):
    monkeypatch.setattr(softmax, "_MOST_KEPT", most)
    x = torch.linspace(-20, 0, 70).half()[None]
    assert_rounded(dense.softmax(x, 1, scale=62000), 62000 * x.double().softmax(1), torch.half)


def test_dropout_draws_the_mask_of_float32():
    x = draw(BF16, 203).requires_grad_()
    torch.manual_seed(0)
    factors = dense.dropout(torch.ones(203), 0.3).double()
    torch.manual_seed(0)
    y = dense.dropout(x, 0.3)
    assert_rounded(y, x.double() * factors, BF16)
    assert_rounded(torch.autograd.grad(y.sum(), x)[0], factors, BF16)


NORMS = {
    "layer": (lambda kit, x, w, b: kit.layer_norm(x, w.shape, w, b), (600, 37), 37),
    "narrow layer": (lambda kit, x, w, b: kit.layer_norm(x, w.shape, w, b), (9, 3), 3),
    "rms": (lambda kit, x, w, b: kit.rms_norm(x, w.shape, w, 1e-5), (3, 5001), 5001),
    "batch of rows": (lambda kit, x, w, b: kit.batch_norm(x, None, None, w, b, True), (3001, 11), 11),
    "batch": (lambda kit, x, w, b: kit.batch_norm(x, None, None, w, b, True), (3, 4, 1001), 4),
    "group": (lambda kit, x, w, b: kit.group_norm(x, 2, w, b), (2, 6, 5, 7), 6),
    "instance": (lambda kit, x, w, b: kit.instance_norm(x, None, None, w, b), (2, 3, 21), 3),
    "empty": (lambda kit, x, w, b: kit.layer_norm(x, w.shape, w, b), (0, 5), 5),
}


@float16_when_slow
@pytest.mark.parametrize("wide_parameters", [False, True])
@pytest.mark.parametrize("name", NORMS)
def test_norms(name, wide_parameters, dtype):
    function, shape, channels = NORMS[name]
    weight, bias = draw(F32 if wide_parameters else dtype, 2, channels)
    assert_matches(partial(function, dense), partial(function, F), draw(dtype, *shape) + 3, weight, bias)


@pytest.mark.slow
def test_rms_norm_of_float16_neither_overflows_nor_takes_its_coarse_epsilon():
    x = torch.tensor([[6e4, -5e4, 3e4], [0.01, 0.02, -0.01]], dtype=torch.half)
    assert_rounded(dense.rms_norm(x, 3), F.rms_norm(x.double(), [3], eps=2**-23), torch.half)


@pytest.mark.parametrize("kept_in", [BF16, F32], ids=str)
@pytest.mark.parametrize("all_reduce", [None, lambda array: array], ids=["alone", "replica"])
def test_batch_norm_follows_and_uses_running_statistics(kept_in, all_reduce):
    x, running = draw(BF16, 300, 11) + 2, [1 + row.abs() for row in draw(kept_in, 2, 11)]
    exact = [row.double() for row in running]
    y = dense.batch_norm(x, *running, training=True, all_reduce=all_reduce)
    assert_rounded(y, F.batch_norm(x.double(), *exact, training=True), BF16)
    for got, want in zip(running, exact, strict=True):
        assert_rounded(got, want, kept_in)
    exact = [row.double() for row in running]
    assert_matches(lambda x: dense.batch_norm(x, *running), lambda x: F.batch_norm(x, *exact), x)


def test_statistics_are_float32():
    x = draw(BF16, 3, 4, 1001) + 50
    assert_matches(lambda x: dense.norm_statistics(x)[0], lambda x: x.mean((0, 2)), x, result=F32)
    white = dense.apply_norm(x, *dense.norm_statistics(x))
    assert_rounded(white, F.batch_norm(x.double(), None, None, training=True), BF16)


@pytest.mark.slow
def test_a_cumulative_mean_counts_past_the_range_of_float16():
    layer = layers.BatchNorm1d(1, momentum=None).half()
    layer.num_batches_tracked += 99_999
    layer(torch.full((2, 1), 1000.0, dtype=torch.half))
    assert_rounded(layer.running_mean, torch.tensor([0.01]).double(), torch.half)


@float16_when_slow
@pytest.mark.parametrize("wide_weight", [False, True])
@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("cross_entropy", (700, 5), {}),
        ("cross_entropy", (4, 1003), {"label_smoothing": 0.1, "reduction": "none"}),
        ("cross_entropy", (0, 5), {"reduction": "sum"}),
        slow("cross_entropy", (2, 7, 13), {"ignore_index": 1}),
        slow("nll_loss", (700, 5), {"reduction": "sum"}),
    ],
    ids=str,
)
def test_class_losses(name, shape, options, wide_weight, dtype):
    target, weight = (
        labels(shape[1], shape[0], *shape[2:]),
        draw(F32 if wide_weight else dtype, shape[1]).abs(),
    )
    ours, theirs = same_name(name, target=target, **options)
    assert_matches(
        partial(ours, weight=weight), partial(theirs, weight=weight.double()), draw(dtype, *shape), result=F32
    )


def test_a_confident_label_keeps_its_small_gradient():
    # The probability rounds to 1 in bfloat16, so the label's 1 must come off before the rounding.
    x, target = torch.tensor([[7.0, 0, -math.inf]], dtype=BF16), torch.tensor([0])
    assert_matches(*same_name("cross_entropy", target=target), x, result=F32, scale=1)


@pytest.mark.parametrize("target_dtype", [BF16, F32], ids=str)
@pytest.mark.slow
def test_cross_entropy_of_probabilities(target_dtype):
    x, target = draw(BF16, 30, 5), draw(target_dtype, 30, 5, seed=2).softmax(1)
    assert_matches(dense.cross_entropy, F.cross_entropy, x, target, result=F32)
    assert_matches(
        lambda x: dense.cross_entropy(x, target), lambda x: F.cross_entropy(x, target.double()), x, result=F32
    )


@float16_when_slow
@pytest.mark.parametrize("wide_target", [False, slow(True)])
@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize(
    "name", ["mse_loss", *map(slow, ["l1_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits"])]
)
def test_pair_losses(name, reduction, wide_target, dtype):
    x, target = draw(dtype, 5003).sigmoid(), draw(F32 if wide_target else dtype, 1, 5003)[0].sigmoid()
    assert_matches(*same_name(name, reduction=reduction), x, target, result=F32)


@pytest.mark.slow
def test_the_weights_of_a_pair_loss_are_applied_in_float32():
    arrays = draw(BF16, 300, 3), draw(BF16, 3, 300).T.sigmoid(), *draw(BF16, 2, 3).abs()
    ours, theirs = same_name("binary_cross_entropy_with_logits")
    weights = {"weight": arrays[2], "pos_weight": arrays[3]}
    exact = {name: weight.double() for name, weight in weights.items()}
    assert_rounded(ours(*arrays[:2], **weights), theirs(*(x.double() for x in arrays[:2]), **exact), F32)


def test_a_sum_of_float16_losses_may_pass_its_range():
    x = np.full(100, 300, np.float16)
    assert dense.mse_loss(x, -x, reduction="sum") == 100 * 600**2


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("wrong", [1.01, -0.001, math.nan])
def test_half_probabilities_are_checked(wrong, dtype):
    x = np.array([-0.0, 1, wrong], dtype)
    with pytest.raises(ArgumentError, match=r"input\[2\] is"):
        dense.binary_cross_entropy(x, np.zeros_like(x))


@float16_when_slow
@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("max_pool2d", (2, 3, 9, 21), {"kernel_size": 3, "stride": 2, "padding": 1}),
        ("max_pool2d", (2, 9, 12, 13), {"kernel_size": 7, "stride": 1}),
        ("max_pool2d", (0, 3, 4, 4), {"kernel_size": 2}),
        slow("max_pool1d", (1, 1, 900), {"kernel_size": 400, "stride": 1}),
        slow("adaptive_max_pool3d", (2, 5, 4, 5, 7), {"output_size": 3}),
        ("avg_pool2d", (2, 9, 12, 13), {"kernel_size": 7, "stride": 1, "padding": 2}),
        slow("avg_pool2d", (1, 1, 30, 37), {"kernel_size": 19, "stride": 2}),
        ("adaptive_avg_pool2d", (2, 3, 41, 43), {"output_size": 1}),
        slow("adaptive_avg_pool1d", (1, 2, 70001), {"output_size": 1}),
    ],
    ids=str,
)
def test_pooling(name, shape, options, dtype):
    assert_matches(*same_name(name, **options), draw(dtype, *shape) + 1)


@pytest.mark.parametrize(
    "options", [{"kernel_size": 3, "stride": 2, "padding": 1}, {"kernel_size": 7}], ids=str
)
def test_max_pooling_carries_nan_and_infinity(options):
    x = draw(BF16, 2, 9, 14, 14)
    x[0, 0, 3, 3], x[0, 1], x[1, 2, 5, 5] = math.nan, -math.inf, math.inf
    assert_rounded(dense.max_pool2d(x, **options), F.max_pool2d(x.double(), **options), BF16)


@pytest.mark.slow
def test_tied_maxima_share_a_gradient():
    x = draw(BF16, 1, 2, 90).round()
    assert_matches(
        lambda x: dense.max_pool1d(x, 40, 1, ties="share"), lambda x: x.unfold(2, 40, 1).amax(3), x
    )


@float16_when_slow
@pytest.mark.parametrize("block", [1, 1 << 17], ids=["several blocks", "one block"])
def test_embedding(block, dtype, monkeypatch):
    monkeypatch.setattr(embedding, "_BLOCK", block)
    ids = torch.cat([labels(70, 50), labels(3, 3000)])
    assert_matches(
        partial(dense.embedding, ids, padding_idx=1),
        partial(F.embedding, ids, padding_idx=1),
        draw(dtype, 70, 19),
    )


@float16_when_slow
def test_selection_and_metrics(dtype, monkeypatch):
    monkeypatch.setattr(selection, "_BLOCK", 120)
    x, target = draw(dtype, 40, 37), labels(37, 40)
    x[0, 5], x[0, 9], x[1, 7], x[2] = math.nan, math.nan, math.inf, -math.inf
    order = x.double().sort(stable=True, descending=True).indices[:, :4]
    assert torch.equal(dense.topk(x, 4).indices, order)
    assert_matches(lambda x: dense.topk(x, 4).values, lambda x: x.gather(1, order), x)
    assert torch.equal(dense.argmax(x, 1), x.double().argmax(1))
    assert torch.equal(dense.argmin(x, 0), x.double().argmin(0))
    assert torch.equal(dense.argmin(x.T, 1), x.double().argmin(0))
    assert dense.argmax(x) == 5
    target[::2] = order[::2, 0]
    right = (order[:, 0] == target).sum()
    assert dense.accuracy(x, F.one_hot(target, 37).to(dtype), reduction="sum") == right
    assert dense.confusion_matrix(x, target).trace() == right


def test_spatial_softmax():
    def expected(x, temperature):
        weights = (x / temperature).flatten(-2).softmax(-1).view(x.shape)
        down, across = (torch.linspace(-1, 1, size, dtype=x.dtype) for size in x.shape[-2:])
        return torch.stack([weights.sum(-1) @ down, weights.sum(-2) @ across], -1)

    assert_matches(dense.spatial_softmax, expected, draw(BF16, 2, 9, 11) + 20, torch.tensor(0.3, dtype=BF16))


@float16_when_slow
@pytest.mark.parametrize("channels", [slow(1), 19])
def test_roi_align_equals_its_float64(channels, dtype):
    corners = np.sort(np.random.default_rng(0).uniform(-1, 12, (200, 2, 2)), 1).reshape(-1, 4)
    boxes = torch.tensor(np.c_[np.arange(200) % 2, corners]).to(dtype)
    align = partial(dense.roi_align, output_size=3)
    assert_matches(
        partial(align, boxes=boxes), partial(align, boxes=boxes.double()), draw(dtype, 2, channels, 11, 13)
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda kit, x: kit.gelu(x),
        lambda kit, x: kit.softmax(x, 1),
        lambda kit, x: kit.layer_norm(x, [5]),
        lambda kit, x: kit.cross_entropy(x, labels(5, 19)),
        lambda kit, x: kit.mse_loss(x, torch.ones_like(x)),
    ],
    ids=["gelu", "softmax", "layer_norm", "cross_entropy", "mse_loss"],
)
def test_second_derivatives(function):
    def curvature(kit, x):
        y = function(kit, x.requires_grad_())
        (slope,) = torch.autograd.grad(y, x, draw(BF16, *y.shape, seed=1).to(y.dtype), create_graph=True)
        return torch.autograd.grad(slope, x, draw(BF16, *x.shape, seed=2).to(x.dtype))[0]

    got, want = curvature(dense, draw(BF16, 19, 5)), curvature(F, draw(BF16, 19, 5).double())
    # Up to four roundings on the way, each of a term that may be as large as the largest result.
    assert got.dtype == BF16
    assert (got - want).abs().max() <= 2 * torch.finfo(BF16).eps * want.abs().max()


@pytest.mark.parametrize("parameters", [BF16, F32], ids=str)
def test_layers_train_on_half_input(parameters):
    def network(kit):
        return torch.nn.Sequential(
            kit.BatchNorm2d(4), kit.GELU(), kit.GroupNorm(2, 4), kit.MaxPool2d(3, 2, 1),
            kit.ReLU(inplace=True), kit.InstanceNorm2d(4, affine=True, track_running_stats=True),
            kit.Softplus(), kit.LayerNorm(5), kit.RMSNorm(5), kit.AvgPool2d(5), torch.nn.Flatten(),
        )  # fmt: skip

    ours, theirs, x = network(layers).to(parameters), network(torch.nn).double(), draw(BF16, 30, 4, 9, 9)
    for training in (True, False):
        got, want = ours.train(training)(x), theirs.train(training)(x.double())
        # Nine layers round values of up to about 4, and a mean of 25 takes most of that away.
        assert got.dtype == BF16
        assert (got - want).abs().max() <= 2 * torch.finfo(BF16).eps
        layers.CrossEntropyLoss(torch.ones(4)).to(parameters)(got, labels(4, 30)).backward()
    assert all(p.grad.dtype == parameters and p.grad.isfinite().all() for p in ours.parameters())


@pytest.mark.parametrize(
    "function",
    [
        dense.gelu,
        partial(dense.softmax, dim=1),
        partial(dense.layer_norm, normalized_shape=1024),
        partial(dense.batch_norm, running_mean=None, running_var=None, training=True),
        partial(dense.cross_entropy, target=labels(1024, 2048), label_smoothing=0.1),
        lambda x: dense.mse_loss(x, x.detach()),
        partial(dense.embedding, labels(2048, 2048)),
    ],
    ids=["gelu", "softmax", "layer_norm", "batch_norm", "cross_entropy", "mse_loss", "embedding"],
)
def test_no_float32_copy_is_made(function):
    def peak():
        nv.empty_cache()
        tracemalloc.start()
        y = function(x)
        torch.autograd.grad(y, x, y.detach())
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    nv.set_num_threads(1)
    x = torch.zeros(2048, 1024, dtype=BF16).requires_grad_()
    peak()  # compiles
    # The result and the gradient, each with up to 2 MiB for alignment, and less than a float32 copy besides.
    assert peak() < 2 * (x.nbytes + (2 << 20)) + x.nbytes


def test_half_precision_has_the_same_bits_at_any_thread_count():
    def gradient(threads):
        nv.set_num_threads(threads)
        y = dense.softmax(dense.layer_norm(dense.embedding(ids, table), 100), 1)
        return torch.autograd.grad(y, table, seed)[0]

    ids, table, seed = labels(3000, 4000), draw(BF16, 3000, 100).requires_grad_(), draw(BF16, 4000, 100)
    assert torch.equal(gradient(1), gradient(3))


def test_numpy_arrays_keep_their_dtype_and_their_running_statistics():
    x, mean, variance = (
        (normal(*shape) ** 2).astype(ml_dtypes.bfloat16) for shape in [(50, 11), (11,), (11,)]
    )
    want = 0.9 * mean.astype(float) + 0.1 * x.astype(float).mean(0)
    assert dense.batch_norm(x, mean, variance, training=True).dtype == x.dtype
    np.testing.assert_allclose(mean.astype(float), want, rtol=2**-8)
    assert dense.batch_norm(x, mean, variance).dtype == dense.spatial_softmax(x).dtype == x.dtype


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: dense.layer_norm(x, 5, w),
        lambda x, w: dense.batch_norm(x, w.detach() * 1, w.detach() * 2, w, training=True),
        lambda x, w: dense.apply_norm(x, *dense.norm_statistics(x), w),
        lambda x, w: dense.cross_entropy(x, np.arange(19) % 5, w),
        lambda x, w: dense.mse_loss(dense.softmax(x), x, weight=w),
        lambda x, w: dense.spatial_softmax(x, w[0]),
    ],
    ids=["layer_norm", "batch_norm", "apply_norm", "cross_entropy", "mse_loss", "spatial_softmax"],
)
def test_the_built_in_tensor_agrees_with_pytorchs(function):
    arrays = draw(BF16, 19, 5), draw(BF16, 5).abs() + 1
    ours = [nv.tensor(x.float().numpy().astype(ml_dtypes.bfloat16), requires_grad=True) for x in arrays]
    got, want = function(*ours), function(*(x.requires_grad_() for x in arrays))
    (got * got).sum().backward()
    (want * want).sum().backward()
    for a, b in zip([got, *(x.grad for x in ours)], [want, *(x.grad for x in arrays)], strict=True):
        assert f"torch.{a.dtype}" == str(b.dtype)
        # The engines may add a tensor's gradients in another order, with a rounding each time.
        gap = np.abs(a.detach().numpy().astype(np.float32) - b.detach().float().numpy()).max()
        assert gap <= torch.finfo(BF16).eps * b.abs().max()


@pytest.mark.slow
def test_compiled_half_precision_equals_eager():
    def loss(x, weight, mean, variance):
        hidden = dense.batch_norm(x, mean, variance, weight, training=True)
        return dense.cross_entropy(dense.gelu(dense.batch_norm(hidden, mean, variance)), target, weight)

    found, target = [], labels(5, 19)
    for function in (loss, torch.compile(loss, fullgraph=True, backend="aot_eager")):
        x, (mean, variance) = draw(BF16, 19, 5).requires_grad_(), draw(BF16, 2, 5).abs()
        mean, variance = mean.clone(), variance.clone()
        value = function(x, torch.ones(5), mean, variance)
        found.append((value, *torch.autograd.grad(value, x), mean, variance))
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: dense.layer_norm(x, 3, x[0].half()), "input is bfloat16, weight is float16"),
        (lambda x: dense.layer_norm(x.float(), 3, x[0]), "input is float32, weight is bfloat16"),
        (lambda x: dense.mse_loss(x, x.double()), "input is bfloat16, target is float64"),
    ],
)
def test_other_mixtures_are_refused(call, message):
    with pytest.raises(DTypeError, match=message):
        call(draw(BF16, 2, 3))
