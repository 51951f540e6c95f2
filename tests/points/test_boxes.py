import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.spatial import ConvexHull, HalfspaceIntersection

from nervure import points as ops
from nervure.errors import ArgumentError


def random_boxes(seed, count, spread=3):
    return np.random.default_rng(seed).uniform(
        [-spread, -spread, 0.2, 0.2, -7], [spread, spread, 5, 3, 7], (count, 5)
    )


def shared_area(*boxes):
    """By Qhull, from the half planes of both rectangles."""
    planes = []
    for x, y, width, height, angle in boxes:
        for normal, size in (
            ((np.cos(angle), -np.sin(angle)), width),
            ((np.sin(angle), np.cos(angle)), height),
        ):
            planes += [[*side, -side @ (x, y) - size / 2] for side in (np.array(normal), -np.array(normal))]
    planes = np.array(planes)
    *inner, depth = linprog(
        [0, 0, -1], np.c_[planes[:, :2], np.ones(8)], -planes[:, 2], bounds=(None, None)
    ).x
    return (
        ConvexHull(HalfspaceIntersection(planes, np.array(inner)).intersections).volume if depth > 1e-9 else 0
    )


def test_overlaps_match_the_intersection_of_half_planes():
    a, b = random_boxes(0, 12), random_boxes(1, 9)
    b[:3, 4], a[:4, 4] = [0, np.pi / 2, np.pi], 0
    shared = np.array([[shared_area(p, q) for q in b] for p in a])
    areas = np.outer(a[:, 2] * a[:, 3], np.ones(len(b))), b[:, 2] * b[:, 3]

    got = ops.iou_bev_cpu(a, b)

    np.testing.assert_allclose(got, shared / (sum(areas) - shared), atol=1e-12)
    np.testing.assert_array_equal(got == 0, shared == 0)
    # The first reach from -1 to 1, and the second from 0.5 to 3.5.
    solids = [
        np.c_[p[:, 0], [y] * len(p), p[:, 1], p[:, 2], [h] * len(p), p[:, 3:]]
        for p, y, h in ((a, 1, 2), (b, 3.5, 3))
    ]
    expected = shared / 2 / (2 * areas[0] + 3 * areas[1] - shared / 2)
    np.testing.assert_allclose(ops.iou_3d_cpu(*solids), expected, atol=1e-12)


@pytest.mark.parametrize("spread", [1, 70, 500, 5e6])
def test_identical_boxes_overlap_wholly_wherever_they_are(spread):
    boxes = random_boxes(2, 300, spread).astype(np.float32)
    assert (ops.iou_bev_cpu(boxes, boxes).diagonal() == 1).all()
    assert ops.nms(np.float32([[300, 300, 304, 302, 0.1]] * 2), np.ones(2), 0.99).tolist() == [0]


def test_empty_touching_and_broken_boxes_overlap_nothing():
    others = np.array([[2, 0, 2, 2, 0], [0, 0, 0, 0, 0], [np.nan, 0, 2, 2, 0], [0, 0, 2, 2, np.inf]])
    assert not ops.iou_bev_cpu(np.array([[0.0, 0, 2, 2, 0]]), others).any()
    assert ops.iou_3d_cpu(np.zeros((1, 7)), np.zeros((1, 7))).tolist() == [[0]]
    assert ops.iou_bev_cpu(others[:0], others).shape == (0, 4)


@given(st.integers(0, 99), st.sampled_from([0, 1, 30, 400]), st.sampled_from([-1, 0, 0.1, 0.5, 1]))
def test_nms_is_the_greedy_rule(seed, count, threshold):
    boxes = random_boxes(seed, count, spread=15)
    boxes[5:6, 2:4], boxes[9:10, 0] = 25, np.nan
    scores = np.random.default_rng(seed).integers(20, size=count).astype(np.float32)
    table, expected = ops.iou_bev_cpu(boxes, boxes), []
    for i in np.argsort(-scores, kind="stable"):
        expected += [] if (table[i, expected] > threshold).any() else [i]

    corners = np.c_[boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2, boxes[:, 4]]
    assert ops.nms(corners, scores, threshold).tolist() == expected


@pytest.mark.parametrize("samples", [1, 40])
def test_roi_pool_takes_the_first_points_inside_even_far_along_a_long_box(samples):
    rng = np.random.default_rng(3)
    xyz, features = rng.uniform(-30, 30, (2, 500, 3)), rng.random((2, 500, 2))
    boxes = np.array([[[0, 9, 0, 20, 6, 60, 0.5], [0, 99, 0, 1, 1, 1, 0], [5, 30, -5, 60, 40, 40, -2]]] * 2)

    pooled, flags = ops.roi_pool(xyz, boxes, features, samples)

    assert flags.tolist() == [[0, 1, 0]] * 2
    for item, box in np.ndindex(2, 3):
        x, y, z, height, width, length, angle = boxes[item, box]
        turned = (xyz[item, :, 0] - x + 1j * (xyz[item, :, 2] - z)) * np.exp(1j * angle)
        inside = (abs(turned.real) <= length / 2) & (abs(turned.imag) <= width / 2)
        rows = np.c_[xyz[item], features[item]][
            inside & (abs(xyz[item, :, 1] - y + height / 2) <= height / 2)
        ]
        np.testing.assert_array_equal(pooled[item, box], np.resize(rows, (samples, 5)))


def test_bad_input_is_named():
    with pytest.raises(ArgumentError, match=r"scores must have shape \[3\], got \(2,\)"):
        ops.nms(np.ones((3, 5)), np.ones(2), 0.5)
    with pytest.raises(ArgumentError, match=r"boxes_b must have shape \[boxes, 7\]"):
        ops.iou_3d_cpu(np.ones((3, 7)), np.ones((3, 5)))
    with pytest.raises(ArgumentError, match=r"pts_feature must have shape \[1, 4, channels\]"):
        ops.roi_pool(np.ones((1, 4, 3)), np.ones((1, 1, 7)), np.ones((1, 3, 2)), 2)
