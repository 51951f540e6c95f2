"""Rotated boxes: overlap, suppression and pooling. Angles are radians, clockwise. No gradient passes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nervure._frameworks import NUMPY
from nervure._frameworks.hosted import hosted
from nervure._op import INT32, INT64, Array, Spec, float_dtype, op
from nervure.errors import ArgumentError
from nervure.points._arguments import allocate, check_reals, check_shape, count, run_detached, scalar
from nervure.points._cpu.boxes import HALF_X, describe, iou_matrix, pool_boxes, suppress
from nervure.points._padding import padded, room, size_of
from nervure.points._search_ops import plant

NAN_THRESHOLD = "nms: nms_overlap_thresh must be a number, usually from 0 to 1, got nan."


class PooledRois(NamedTuple):
    features: Array
    flags: Array


@np.errstate(all="ignore")
def _rows(boxes: np.ndarray) -> np.ndarray:
    b = boxes.astype(np.float64)
    if b.shape[1] == 5:
        return describe(b[:, :2], b[:, 2:4], b[:, 4])
    return describe(b[:, [0, 2]], b[:, [3, 5]], b[:, 6], (b[:, 1] - b[:, 4], b[:, 1]))


def _iou_cpu(spec: Spec, a: np.ndarray, b: np.ndarray, *, caller: str, columns: int) -> np.ndarray:
    out = allocate(caller, "the result", *spec)
    iou_matrix(out, _rows(a), _rows(b))
    return out


@op(cpu=_iou_cpu, gpu="overlaps.box_overlaps", allocates=True)
def box_overlaps(a: Spec, b: Spec, *, caller: str, columns: int) -> Spec:
    check_shape(caller, "boxes_a", a, "boxes", columns)
    check_shape(caller, "boxes_b", b, "boxes", columns)
    return Spec((a.shape[0], b.shape[0]), float_dtype(caller, boxes_a=a, boxes_b=b))


@hosted
def iou_bev_cpu(boxes_a: Array, boxes_b: Array) -> Array:
    """The intersection over union [N, M] of rectangles `(centre x, centre y, size x, size y, angle)`."""
    arrays = {"boxes_a": boxes_a, "boxes_b": boxes_b}
    return run_detached("iou_bev_cpu", box_overlaps, arrays, {"caller": "iou_bev_cpu", "columns": 5})


@hosted
def iou_3d_cpu(boxes_a: Array, boxes_b: Array) -> Array:
    """The intersection over union [N, M] of boxes `(x, y, z, size x, size y, size z, angle)`.

    A box turns in the x-z plane, and reaches from `y - size y` up to `y`.
    """
    arrays = {"boxes_a": boxes_a, "boxes_b": boxes_b}
    return run_detached("iou_3d_cpu", box_overlaps, arrays, {"caller": "iou_3d_cpu", "columns": 7})


@np.errstate(all="ignore")
def _survivors(boxes: np.ndarray, scores: np.ndarray, threshold: float) -> np.ndarray:
    if threshold != threshold:
        raise ArgumentError(NAN_THRESHOLD)
    ranking = np.argsort(-scores, kind="stable").astype(INT64)
    if threshold < 0:  # even boxes that are apart overlap by more
        return ranking[:1]
    b = boxes[ranking].astype(np.float64)
    rows = describe((b[:, :2] + b[:, 2:4]) / 2, b[:, 2:4] - b[:, :2], b[:, 4])
    return ranking[suppress(rows, plant(NUMPY, "nms", "boxes", rows[:, :HALF_X], None), threshold)]


def _nms_cpu(
    spec: Spec, boxes: np.ndarray, scores: np.ndarray, threshold: np.ndarray, *, size: int
) -> np.ndarray:
    kept = _survivors(boxes, scores, float(threshold))
    return padded("nms", kept, room("nms", "boxes to keep", len(kept), size), -1)


@op(cpu=_nms_cpu, gpu="overlaps.surviving_boxes", allocates=True)
def surviving_boxes(boxes: Spec, scores: Spec, threshold: Spec, *, size: int) -> Spec:
    check_shape("nms", "boxes", boxes, "boxes", 5)
    check_shape("nms", "scores", scores, boxes.shape[0])
    float_dtype("nms", boxes=boxes)
    float_dtype("nms", scores=scores)
    check_reals("nms", "nms_overlap_thresh", threshold)
    return Spec((size,), INT64)


@hosted
def nms(boxes: Array, scores: Array, nms_overlap_thresh: float, *, size: int | None = None) -> Array:
    """int64 indices, by falling score, of the boxes that overlap no better one kept by over the threshold.

    `boxes` [N, 5] are `(x1, y1, x2, y2, angle)`, with the corners taken before turning. NaN scores come last.
    `size` is the length to pad the result to, with -1.
    """
    threshold = scalar("nms", "nms_overlap_thresh", nms_overlap_thresh)
    arrays = {"boxes": boxes, "scores": scores, "nms_overlap_thresh": threshold}
    return run_detached("nms", surviving_boxes, arrays, {"size": size_of("nms", size)})


def _roi_cpu(specs: Any, xyz: np.ndarray, boxes: np.ndarray, features: np.ndarray, *, samples: int) -> Any:
    out, flags = (allocate("roi_pool", "the result", *spec) for spec in specs)
    pool_boxes(out, flags, xyz, boxes, features)
    return out, flags


@op(cpu=_roi_cpu, gpu="roi.points_in_boxes", allocates=True)
def points_in_boxes(xyz: Spec, boxes: Spec, features: Spec, *, samples: int) -> tuple[Spec, Spec]:
    check_shape("roi_pool", "xyz", xyz, "items", "points", 3)
    check_shape("roi_pool", "boxes3d", boxes, xyz.shape[0], "boxes", 7)
    check_shape("roi_pool", "pts_feature", features, *xyz.shape[:2], "channels")
    real = float_dtype("roi_pool", xyz=xyz, boxes3d=boxes, pts_feature=features)
    return Spec((*boxes.shape[:2], samples, 3 + features.shape[2]), real), Spec(boxes.shape[:2], INT32)


@hosted
def roi_pool(xyz: Array, boxes3d: Array, pts_feature: Array, sampled_pts_num: int) -> PooledRois:
    """The first points of `xyz` [B, N, 3] in each of `boxes3d` [B, M, 7], with their features [B, N, C].

    A box is `(x, y, z, height, width, length, angle)` and reaches from `y - height` up to `y`. `features` is
    [B, M, sampled_pts_num, 3 + C], and too few points repeat in turn. An empty box gives zeros and flag 1.
    """
    arrays = {"xyz": xyz, "boxes3d": boxes3d, "pts_feature": pts_feature}
    samples = count("roi_pool", "sampled_pts_num", sampled_pts_num)
    return PooledRois(*run_detached("roi_pool", points_in_boxes, arrays, {"samples": samples}))
