import itertools
import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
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
    to_numpy,
)


def by_samples(x, boxes, bins, scale=1.0, ratio=-1, aligned=False):
    """Every bilinear sample by itself, gathered into a dense matrix for each box."""
    (height, width), found = x.shape[2:], []
    for image, *corners in boxes.tolist():
        x1, y1, x2, y2 = (corner * scale - 0.5 * aligned for corner in corners)
        tall, wide = (side if aligned else max(side, 1) for side in (y2 - y1, x2 - x1))
        down, across = (ratio if ratio > 0 else math.ceil(s) for s in (tall / bins[0], wide / bins[1]))
        matrix = np.zeros((*bins, height, width))
        for row, column, i, j in itertools.product(*map(range, (*bins, down, across))):
            v = y1 + (row + (i + 0.5) / down) * tall / bins[0]
            u = x1 + (column + (j + 0.5) / across) * wide / bins[1]
            if -1 <= v <= height and -1 <= u <= width:
                hats = (
                    np.maximum(1 - abs(np.arange(n) - np.clip(at, 0, n - 1)), 0)
                    for at, n in ((v, height), (u, width))
                )
                matrix[row, column] += np.outer(*hats) / (down * across)
        found.append(torch.einsum("pqhw,chw->cpq", torch.tensor(matrix), x[int(image)]))
    return torch.stack(found)


def random_boxes(count, images, size, seed=0):
    """Some cross the map's edges, some lie outside it, and some are reversed."""
    random = np.random.default_rng(seed)
    corner = random.uniform(-4, size + 2, (count, 2))
    return np.c_[random.integers(images, size=count), corner, corner + random.uniform(-1, size, (count, 2))]


@both_dtypes
@given(
    st.tuples(st.integers(1, 3), st.sampled_from([1, 5, 19]), st.integers(1, 9), st.integers(1, 9)),
    st.tuples(st.integers(1, 4), st.integers(1, 5)),
    st.sampled_from([(1.0, -1), (0.5, 0), (0.7, 1), (1.0, 2), (2.0, 3)]),
    st.booleans(),
    st.integers(1, 6),
)
def test_matches_sampling_point_by_point(dtype, shape, bins, sampling, aligned, count):
    boxes, options = random_boxes(count, shape[0], max(shape[2:]), count), (bins, *sampling, aligned)
    ours, theirs = (lambda x, f=f: f(x, boxes, *options) for f in (dense.roi_align, by_samples))
    assert_matches(ours, theirs, normal(*shape, dtype=dtype), order=2)


def test_a_worked_case():
    x = np.arange(16.0).reshape(1, 1, 4, 4)  # x + 4 y, which bilinear samples reproduce
    box = np.array([[0, 1, 1, 3, 3]])
    assert dense.roi_align(x, box, 2).tolist() == [[[[7.5, 8.5], [11.5, 12.5]]]]
    assert dense.roi_align(x, box, 2, aligned=True).tolist() == [[[[5, 6], [9, 10]]]]


def test_samples_at_the_edges():
    x = np.array([[[[3.0, 5]]]])
    boxes = np.array([[0, at - 0.5, 0, at + 0.5, 1] for at in (-1.25, -1, -0.5, 1.5, 2, 2.25)])
    assert dense.roi_align(x, boxes, 1).ravel().tolist() == [0, 3, 3, 5, 5, 0]


def test_gradient_checks():
    check_gradients(lambda x: dense.roi_align(x, random_boxes(3, 2, 4), 2), normal(2, 2, 4, 3))


@both_engines
def test_the_three_forms_of_boxes_agree_and_get_no_gradient(tensor):
    x, boxes = tensor(normal(3, 2, 6, 6), requires_grad=True), random_boxes(4, 1, 6)
    boxes[:, 0] = [0, 2, 2, 2]
    corners = tensor(boxes[:, 1:], requires_grad=True)
    expected = to_numpy(dense.roi_align(x, boxes, 2))
    for out in (
        dense.roi_align(x, [corners[:1], corners[:0], boxes[1:, 1:]], 2),
        dense.roi_align(x, corners, 2, batch_indices=boxes[:, 0].astype(np.int32)),
    ):
        np.testing.assert_array_equal(to_numpy(out), expected)
        out.sum().backward()
    assert corners.grad is None


def test_an_infinity_reaches_only_the_bins_that_sample_it():
    x = np.zeros((1, 1, 2, 2))
    x[0, 0, 1, 1] = np.inf
    out = dense.roi_align(x, np.array([[0, 0, 0, 2, 2]]), 2, aligned=True)
    assert out.ravel().tolist() == [0, 0, 0, np.inf]


def test_a_huge_box_costs_no_more_than_the_map():
    # One sample for each pixel, of which those at -0.5, 0.5, ..., 3.5 fall on the map.
    out = dense.roi_align(np.ones((1, 1, 4, 4)), np.array([[0, -1e9, -1e9, 1e9, 1e9]]), 1)
    np.testing.assert_allclose(out, 25 / 4e18)


@pytest.mark.parametrize(
    ("shape", "count"), [((2, 9, 4, 4), 0), ((2, 0, 4, 4), 3), ((0, 9, 4, 4), 0)], ids=str
)
def test_nothing_to_do(shape, count):
    function = partial(dense.roi_align, boxes=np.zeros((count, 5)), output_size=(2, 3))
    out, gradient = derivatives(function, [normal(*shape)], nv.tensor)
    assert (out.shape, gradient.shape, gradient.any()) == ((count, shape[1], 2, 3), shape, False)


def test_same_bits_at_any_thread_count_and_without_scratch_memory():
    function = partial(dense.roi_align, boxes=random_boxes(100, 2, 20), output_size=7)
    x = normal(2, 40, 20, 20, dtype=np.float32)
    assert_same_bits_at_any_thread_count(function, x)
    with nv.memory_limit(0):
        limited = derivatives(function, [x], nv.tensor)
    for got, want in zip(limited, derivatives(function, [x], nv.tensor), strict=True):
        np.testing.assert_array_equal(got, want)


def test_traces_as_one_graph():
    def network(x, boxes):
        return dense.spatial_softmax(dense.roi_align(x, [boxes[:1], boxes[1:]], 3), x[0, :, 0, 0].exp())

    arrays = [normal(2, 3, 5, 5), random_boxes(3, 1, 5)[:, 1:]]
    versions = torch.compile(network, fullgraph=True, backend="aot_eager"), network
    for got, want in zip(
        *(derivatives(f, arrays, torch.tensor, constant=(1,)) for f in versions), strict=True
    ):
        assert_close(got, want, np.float64)


X, BOX = np.zeros((2, 3, 4, 4), np.float32), np.array([[1, 0, 0, 2, 2.0]])


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"boxes": BOX * 2}, ArgumentError, r"\[0\] is 2.0, but must number one of the 2 images"),
        ({"boxes": BOX / 2}, ArgumentError, "is 0.5, but must number"),
        ({"boxes": BOX[:, 1:], "batch_indices": np.array([-1])}, ArgumentError, r"batch_indices\[0\] is -1"),
        (
            {"boxes": BOX[:, 1:], "batch_indices": np.array([0, 0])},
            ArgumentError,
            r"integers of shape \(1,\)",
        ),
        ({"boxes": BOX * [1, 1, 1, np.nan, 1]}, ArgumentError, r"boxes\[0, 3\] is nan"),
        ({"spatial_scale": 1e308}, ArgumentError, "Clip the boxes"),
        ({"boxes": BOX[:, 1:]}, ArgumentError, r"boxes must be \(K, 5\)"),
        ({"boxes": [BOX[:, 1:]]}, ArgumentError, "for each of the 2 images"),
        ({"boxes": BOX.tolist()}, DTypeError, "got list"),
        ({"input": X[0]}, ArgumentError, r"input must be \(N, C, H, W\)"),
        ({"input": X.astype(int)}, DTypeError, "float32 or float64"),
        ({"output_size": 0}, ArgumentError, "output_size must be"),
        ({"sampling_ratio": 10**9}, ArgumentError, "sampling_ratio must be"),
        ({"spatial_scale": 0}, ArgumentError, "spatial_scale must be"),
    ],
)
def test_bad_arguments(changes, error, message):
    with pytest.raises(error, match=message):
        dense.roi_align(**{"input": X, "boxes": BOX, "output_size": 2} | changes)
