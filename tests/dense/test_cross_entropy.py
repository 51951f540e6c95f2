import tracemalloc
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import nervure as nv
from nervure import dense
from nervure.errors import ArgumentError, DTypeError
from tests.dense.elementwise import (
    assert_matches,
    assert_same_bits_at_any_thread_count,
    both_engines,
    check_gradients,
    derivatives,
    float64_when_slow,
    normal,
)

reductions = st.sampled_from(["mean", "sum", "none"])
shapes = st.sampled_from([(5,), (1, 1), (6, 3), (9, 77), (3, 5, 1), (2, 4, 19), (2, 3, 4, 5)])


def problem(shape, dtype=np.float64, soft=False):
    """Logits, a target with one sample ignored, and class weights."""
    x, axis = 3 * normal(*shape, dtype=dtype), min(1, len(shape) - 1)
    noise = normal(*shape, dtype=dtype, seed=5)
    target = special.softmax(noise, axis) if soft else np.array(noise.argmax(axis))
    if not soft and target.size > 1:
        target.flat[1] = -100
    return x, target, abs(normal(shape[axis], dtype=dtype)) + 0.5


@float64_when_slow
@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@given(shapes, reductions, st.sampled_from([0, 0.2, 1]), st.integers(1, 2))
def test_matches_pytorch(dtype, soft, weighted, shape, reduction, smoothing, order):
    options = {"reduction": reduction, "label_smoothing": smoothing}
    ours, theirs = partial(dense.cross_entropy, **options), partial(F.cross_entropy, **options)
    assert_matches(ours, theirs, *problem(shape, dtype, soft)[: 2 + weighted], order=order, constant=(1, 2))


@given(shapes, reductions, st.booleans(), st.integers(1, 2))
def test_nll_loss_matches_pytorch(shape, reduction, weighted, order):
    ours, theirs = partial(dense.nll_loss, reduction=reduction), partial(F.nll_loss, reduction=reduction)
    assert_matches(ours, theirs, *problem(shape)[: 2 + weighted], order=order, constant=(2,))


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("shape", [(4, 3), (2, 3, 2)])
def test_gradcheck_in_logits_probabilities_and_weights(shape, soft, reduction):
    loss = partial(dense.cross_entropy, reduction=reduction, label_smoothing=0.1)
    arrays = problem(shape, soft=soft)
    check_gradients(loss, *arrays)
    check_gradients(lambda x: loss(x, *arrays[1:]), arrays[0])
    for order in (1, 2):
        builtin, host = (derivatives(loss, arrays, tensor, order) for tensor in (nv.tensor, torch.tensor))
        for got, want in zip(builtin, host, strict=True):
            np.testing.assert_allclose(got, want, atol=1e-12)


@both_engines
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("shape", [(8, 5), (2, 5, 9)])
def test_masked_samples_may_hold_anything(tensor, order, soft, shape):
    x, target, _ = problem(shape, soft=soft)
    mask = normal(shape[0], *shape[2:]) > -0.3

    def selected(x, target):
        target = target.movedim(1, -1) if soft else target
        return F.cross_entropy(x.movedim(1, -1)[mask], target[mask])

    expected = derivatives(selected, [x, target], torch.tensor, order, constant=(1,))
    np.moveaxis(x, 1, -1)[~mask] = np.nan
    (np.moveaxis(target, 1, -1) if soft else target)[~mask] = np.nan if soft else 99
    found = derivatives(partial(dense.cross_entropy, mask=mask), [x, target], tensor, order, constant=(1,))
    for got, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-12)


def test_huge_and_infinite_logits():
    x = np.array([[1e30, 1e30, 0], [1e4, 0, -np.inf], [-3e38, 0, 0], [0, -np.inf, 0]], np.float32)
    labels, expected = np.array([0, 1, 0, 1]), [np.log(2), 1e4, 3e38, np.inf]
    for target in (labels, np.eye(3, dtype=np.float32)[labels]):
        logits = nv.tensor(x, requires_grad=True)
        loss = dense.cross_entropy(logits, target, reduction="none")
        loss.sum().backward()
        np.testing.assert_allclose(loss.tolist(), expected, rtol=1e-6)
        gradient = [[-0.5, 0.5, 0], [1, -1, 0], [-1, 0.5, 0.5], [0.5, -1, 0.5]]
        np.testing.assert_allclose(logits.grad.numpy(), gradient, atol=1e-6)
    assert np.isnan(dense.cross_entropy(np.array([[0, np.nan]]), np.array([0])))


@pytest.mark.parametrize("rows", [0, 3])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_no_sample_kept(rows, reduction):
    losses = (partial(f, reduction=reduction, ignore_index=2) for f in (dense.cross_entropy, F.cross_entropy))
    assert_matches(*losses, normal(rows, 4), np.full(rows, 2))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.uint32])
def test_any_integer_labels(dtype):
    x, labels = normal(3, 4), np.array([3, 0, 1])
    assert dense.cross_entropy(x, labels.astype(dtype)) == dense.cross_entropy(x, labels)


def test_the_loss_on_probabilities():
    x, labels, _ = problem((6, 4))
    scaled = dense.softmax(x, scale=62000)
    np.testing.assert_allclose(dense.nll_loss(np.log(scaled / 62000), labels), dense.cross_entropy(x, labels))


def test_only_the_gradient_is_as_large_as_the_logits():
    x, labels, weight = problem((64, 3000), np.float32)
    x = nv.tensor(x, requires_grad=True)
    loss = partial(dense.cross_entropy, x, labels, weight, label_smoothing=0.1)
    nv.grad(loss(), [x])
    nv.empty_cache()
    tracemalloc.start()
    try:
        nv.grad(loss(), [x])
        assert tracemalloc.get_traced_memory()[1] < 1.2 * 64 * 3000 * 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(1000, 131), (5, 7, 4001)])
def test_threads_do_not_change_bits(shape):
    assert_same_bits_at_any_thread_count(dense.cross_entropy, *problem(shape, np.float32)[:2])


@pytest.mark.parametrize(
    ("target", "options", "error", "message"),
    [
        ([0, 4, -1], {}, ArgumentError, r"target\[1\] is 4, but the classes are 0 to 3"),
        ([-100, 9, -1], {"mask": np.array([1, 0, 1], bool)}, ArgumentError, r"target\[2\] is -1"),
        ([0, 1], {}, ArgumentError, r"labels of shape \(3,\) .* got int64 of shape \(2,\)"),
        ([0.0, 1.0, 2.0], {}, ArgumentError, "got float64 of shape"),
        ([True, False, True], {}, DTypeError, "got bool"),
        ([0, 1, 2], {"weight": np.ones(3)}, ArgumentError, r"weight must have shape \(4,\)"),
        ([0, 1, 2], {"weight": np.ones(4, np.float32)}, DTypeError, "one dtype"),
        ([0, 1, 2], {"mask": np.ones(3)}, ArgumentError, "mask must be booleans"),
        ([0, 1, 2], {"reduction": "max"}, ArgumentError, "got 'max'"),
        ([0, 1, 2], {"label_smoothing": 2}, ArgumentError, "between 0 and 1, got 2"),
    ],
)
def test_bad_arguments(target, options, error, message):
    with pytest.raises(error, match=message):
        dense.cross_entropy(normal(3, 4), np.array(target), **options)


@pytest.mark.parametrize("tensor", [nv.tensor, torch.tensor], ids=["nervure", "torch"])
def test_the_loss_may_be_scaled_in_place(tensor):
    x = tensor(np.zeros((1, 2)), requires_grad=True)
    loss = dense.cross_entropy(x, tensor(np.array([0])))
    loss /= 2
    loss.backward()
    assert x.grad.tolist() == [[-0.25, 0.25]]


@pytest.mark.parametrize("shape", [(2, 5, 128), (37, 20), (3, 200)], ids=["wide strips", "short", "long"])
def test_each_way_through_the_classes(shape):
    labels = np.random.default_rng(0).integers(-1, shape[1], (shape[0], *shape[2:]))
    ours, theirs = (partial(home.cross_entropy, ignore_index=-1, reduction="none") for home in (dense, F))
    assert_matches(ours, theirs, normal(*shape, dtype=np.float32), labels)


@pytest.mark.parametrize("shape", [(0, 3), (20, 3, 0), (0, 3, 5)], ids=str)
def test_no_samples(shape):
    ours, theirs = (partial(home.cross_entropy, reduction="sum") for home in (dense, F))
    assert_matches(ours, theirs, normal(*shape), np.zeros((shape[0], *shape[2:]), np.int64))
