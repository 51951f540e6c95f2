"""Rotated boxes on the device give what they give on the CPU."""

import numpy as np
import pytest

from nervure import points as ops
from nervure._device import faults
from nervure.errors import ArgumentError
from nervure.points._gpu import overlaps, roi
from tests.gpu.device import compare, there


def rectangles(count, spread):
    rng = np.random.default_rng(count)
    return np.c_[rng.random((count, 2)) * spread, 0.5 + rng.random((count, 2)), rng.random(count) * 7]


def test_overlaps_far_from_the_origin():
    a, b = rectangles(35, 9), rectangles(34, 9)
    a[:4] = [[0, 0, 1, 1, 0], [1, 0, 1, 1, 0], [0, 0, 0, 1, 0], [0, 0, np.inf, 1, 0]]
    b[:3], b[-1], b[3, 4] = a[:3], a[31], np.nan
    a[:, :2], b[:, :2] = a[:, :2] + 5e6, b[:, :2] + 5e6
    (got,) = compare(ops.iou_bev_cpu, [], [a, b], tolerance=1e-13)
    assert (got > 0).sum() > 30


@pytest.mark.parametrize("counts", [(3, 4), (0, 2), (2, 0)], ids=str)
def test_overlaps_of_solid_boxes(counts):
    compare(ops.iou_3d_cpu, [], [np.random.default_rng(n).random((n, 7), np.float32) for n in counts])


@pytest.mark.parametrize(
    ("count", "threshold", "size"), [(100, 0.1, None), (40, 0.0, 40), (5, -1.0, 3), (0, 0.5, None)]
)
def test_nms(monkeypatch, count, threshold, size):
    monkeypatch.setattr(overlaps, "_STAGE", 64)
    boxes, scores = rectangles(count, 12), np.random.default_rng(0).integers(9, size=count) / 8
    boxes[:, 2:4] += boxes[:, :2]
    scores[1::30], boxes[2::50, 0] = -np.nan, np.nan
    arrays = [boxes.astype(np.float32), scores, np.array(threshold)]
    compare(lambda *xs: ops.nms(*xs, size=size), [], arrays, most_waits=size is None)


def test_a_suppressed_box_suppresses_no_other(monkeypatch):
    monkeypatch.setattr(overlaps, "_STAGE", 64)
    chain = np.float32([0, 0, 1, 1, 0]) + np.float32([0.6, 0, 0.6, 0, 0]) * np.arange(70, dtype="f")[:, None]
    assert ops.nms(there(chain), there(-chain[:, 0]), 0.2).tolist() == list(range(0, 70, 2))


@pytest.mark.parametrize(
    ("message", "threshold", "size"), [("got nan", np.nan, None), ("found 2 boxes to keep", 1.0, 1)]
)
@pytest.mark.parametrize("place", [there, np.asarray])
def test_bad_values_are_reported(place, message, threshold, size):
    boxes = there(rectangles(2, 9))
    with pytest.raises(ArgumentError, match=message):  # noqa: PT012
        ops.nms(boxes, boxes[:, 0], place(np.array(threshold)), size=size)
        faults.settle()


@pytest.mark.parametrize(("count", "channels", "samples"), [(70, 131, 7), (40, 0, 90), (0, 2, 1)])
def test_roi_pool(monkeypatch, count, channels, samples):
    monkeypatch.setattr(roi, "_STEP", 32)
    rng = np.random.default_rng(0)
    xyz, features = rng.random((2, count, 3), np.float32), rng.random((2, count, channels), np.float32)
    boxes = np.float32([[0.5, 1, 0.5, 2, 2, 2, 0], [0.4, 0.7, 0.5, 0.5, 0.3, 0.6, 1], [9, 9, 9, 1, 1, 1, 0]])
    xyz[:, :1, 1] = np.nan
    arrays = [xyz, np.stack([boxes, boxes[::-1]]), features]
    compare(lambda *xs: ops.roi_pool(*xs, samples), [], arrays, tolerance=0)
