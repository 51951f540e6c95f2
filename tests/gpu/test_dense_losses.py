"""The kernels of ours in the dense family, and the losses and metrics."""

from functools import partial

import numpy as np
import pytest
import torch

from nervure import dense
from nervure._device import faults
from nervure._primitives._gpu import exponentials
from nervure.errors import ArgumentError, HostFallbackWarning
from tests.conformance.sample import integers, normal, uniform
from tests.gpu.device import HALVES, compare, there

DTYPES = [torch.float32, torch.float64, *HALVES]
SHAPES = [(9, 5), (2, 40), (2, 11, 130), (2, 3, 2, 3), (1, 1), (0, 3), (2, 3, 0)]


def assert_reported(message, function, *arrays):
    with pytest.raises(ArgumentError, match=message):  # noqa: PT012
        function(*map(there, arrays))
        faults.settle()


@pytest.fixture
def _small_tiles(monkeypatch):
    monkeypatch.setattr(exponentials, "_TILE", 32)


@pytest.mark.usefixtures("_small_tiles")
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_cross_entropy_of_labels(shape):
    samples, classes = (shape[0], *shape[2:]), shape[1]
    labels = integers(classes + 1, *samples) - 1
    compare(partial(dense.cross_entropy, ignore_index=-1), [normal(*shape) * 30], [labels.astype(np.int16)])

    def weighted(x, y, weight, mask):
        return dense.cross_entropy(x, y, weight, mask=mask, label_smoothing=0.2, reduction="none")

    compare(weighted, [normal(*shape)], [labels, uniform(classes), labels >= 0])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_cross_entropy_in_each_dtype(dtype):
    compare(dense.cross_entropy, [normal(2, 2056)], [np.array([2055, 3])], dtype=dtype)

    def soft(x, y):
        return dense.cross_entropy(x, y.to(dtype), label_smoothing=0.1, reduction="sum")

    compare(soft, [normal(2, 3, 4)], [uniform(2, 3, 4)], dtype=dtype)


@pytest.mark.usefixtures("_small_tiles")
@pytest.mark.parametrize("function", [dense.cross_entropy, dense.nll_loss])
def test_logits_that_are_not_finite(function):
    x, labels = normal(6, 40), np.array([39, 0, 1, 1, -100, 2])
    x[0, :35], x[1, 0], x[2, 7], x[3, 36], x[4], x[5] = -np.inf, -np.inf, np.nan, np.inf, np.nan, -np.inf

    def with_slopes(x, labels):
        losses = function(x.requires_grad_(), labels, reduction="none")
        return losses, *torch.autograd.grad(losses.sum(), x)

    compare(with_slopes, [], [x.astype(np.float32), labels])


def test_second_derivatives_with_labels_on_the_host():
    labels = torch.tensor([1, 0, -100])
    compare(lambda x: dense.cross_entropy(x, labels), [normal(3, 4)], order=2)
    compare(lambda w: dense.embedding(labels[:2], w, 1) ** 2, [normal(3, 4)], order=2)


def test_bad_labels_and_ids_are_reported():
    x, labels = normal(3, 4), np.array([1, 2**40, -3])
    assert_reported(rf"target\[1\] is {2**40}, but the classes are 0 to 3", dense.cross_entropy, x, labels)
    assert_reported(r"accuracy: target\[1\]", dense.accuracy, x, labels)
    assert_reported(r"iou: input\[1\]", partial(dense.iou, num_classes=4), labels, labels * 0)
    assert_reported(r"embedding: input\[1\]", dense.embedding, labels, x)
    assert_reported("element 1 of input", dense.binary_cross_entropy, np.float32([1, np.nan]), x[0, :2] * 0)
    assert_reported("element 0 of target", dense.binary_cross_entropy, np.float32([1]), np.float32([2]))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_pair_losses_at_their_limits(reduction):
    targets, weight = np.float32([1, 0, 0.3, 1, 0]), uniform(5)
    for name, x in [
        ("mse_loss", normal(5)),
        ("l1_loss", np.float32([1, 2, -1, 0, 0])),
        ("binary_cross_entropy", np.float32([1, 0, 0.5, 0.9, 0.2])),
        ("binary_cross_entropy_with_logits", np.float32([np.inf, -np.inf, 0, -90, 3])),
    ]:
        function = partial(getattr(dense, name), reduction=reduction)
        compare(function, [x], [targets])
        compare(function, [x[:0]], [targets[:0]])
        compare(partial(function, weight=weight), [x], [targets])
    compare(partial(function, target=targets, pos_weight=weight), [normal(5)])


def test_metrics():
    scores, labels = np.round(normal(4, 5, 6)), integers(5, 4, 6) - 1
    for function in (dense.accuracy, dense.iou, dense.confusion_matrix):
        compare(
            lambda x, y, m, f=function: f(x, y, mask=m, ignore_index=2), [], [scores, labels, labels >= 0]
        )
        compare(function, [], [scores, uniform(4, 5, 6)])
        compare(function, [], [scores[:0], labels[:0]])
    compare(partial(dense.iou, num_classes=3), [], [labels > 1, (labels > 0).astype(np.uint8)])
    compare(partial(dense.accuracy, reduction="sum"), [], [labels, labels.T.reshape(4, 6)])


# Inside, across the edges, reversed, a point, outside, and far larger than the map.
BOXES = np.float32(
    [[1, 1, 0.5, 4, 3], [0, -3, -2, 9, 7], [1, 4, 3, 1, 1], [0, 2, 2, 2, 2],
     [1, 20, 20, 22, 21], [0, -1e8, 1, 1e8, 2]]
)  # fmt: skip


@pytest.mark.parametrize(("ratio", "aligned"), [(-1, False), (-1, True), (2, True)])
def test_roi_align(ratio, aligned):
    function = partial(dense.roi_align, output_size=(2, 3), sampling_ratio=ratio, aligned=aligned)
    compare(function, [normal(2, 3, 4, 5)], [BOXES], dtype=torch.float64 if ratio > 0 else torch.float32)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_roi_align_in_several_tiles_from_a_list(dtype):
    def function(x, first):
        return dense.roi_align(x, [first, BOXES[:0, 1:]], 9, 0.5, 1)

    compare(function, [normal(2, 17, 3, 3)], [BOXES[:1, 1:]], dtype=dtype)


def test_roi_align_keeps_an_infinity_in_its_bins_and_takes_no_boxes():
    x = normal(1, 1, 4, 4)
    x[0, 0, 2, 2] = np.inf
    compare(partial(dense.roi_align, output_size=4, aligned=True), [], [x, np.array([[0, 0, 0, 4, 4]])])
    compare(partial(dense.roi_align, output_size=2), [x], [BOXES[:0]])


@pytest.mark.parametrize(
    "box", [[2, 0, 0, 1, 1], [0.5, 0, 0, 1, 1], [0, 0, np.nan, 1, 1], [0, 0, 0, 1e20, 1]]
)
def test_bad_boxes_are_reported(box):
    boxes = np.float32([[0, 0, 0, 1, 1], box])
    assert_reported("box 1 must be", partial(dense.roi_align, output_size=1), normal(2, 1, 3, 3), boxes)


def test_roi_align_avoids_atomics_when_asked(monkeypatch):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    with pytest.warns(HostFallbackWarning, match="deterministic"):
        compare(partial(dense.roi_align, output_size=1), [normal(2, 1, 3, 3)], [BOXES[:1]], most_waits=None)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_dropout_has_the_cpus_mask(dtype):
    compare(partial(dense.dropout, p=0.3, seed=2**62 + 5), [uniform(1100) + 1], dtype=dtype)


@pytest.mark.parametrize(("size", "p"), [(0, 0.5), (1, 0.5), (33, 1.0)])
def test_dropout_follows_pytorchs_generator(size, p):
    def function(x):
        torch.default_generator.manual_seed(3)
        return dense.dropout(x, p)

    compare(function, [normal(size)])
