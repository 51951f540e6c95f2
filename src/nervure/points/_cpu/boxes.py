"""Overlaps of rotated rectangles, and the points inside boxes.

An overlap is measured in float64 in the frame of the first rectangle, where that one is a range on each axis.
The area is then an integral of clamped heights along the other's four sides. That builds no polygon, so
touching and identical rectangles are no special case, and nothing depends on the distance from the origin.
"""

from __future__ import annotations

import numpy as np

from nervure._runtime.kernel import Floats, Ints, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import greater_of, item, lesser_of, store, where
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value
from nervure.points._cpu.tree import DEPTH, HIGH, LEFT, LINKS, LOW, RIGHT, Tree, roots

# A box is a row of: its centre, the radius that holds it, its half sizes, its turn, and its heights.
X, Y, RADIUS, HALF_X, HALF_Y, COS, SIN, BOTTOM, TOP, _FIELDS = range(10)


@np.errstate(all="ignore")
def describe(
    centres: np.ndarray, sizes: np.ndarray, angles: np.ndarray, heights: tuple[np.ndarray, ...] | None = None
) -> np.ndarray:
    """The rows of boxes. One that is not finite gets a NaN radius, and so overlaps nothing."""
    rows = np.empty((len(centres), _FIELDS))
    rows[:, [X, Y]], rows[:, [HALF_X, HALF_Y]] = centres, abs(sizes) / 2
    rows[:, COS], rows[:, SIN] = np.cos(angles), np.sin(angles)
    rows[:, BOTTOM], rows[:, TOP] = heights or (0, 1)
    rows[:, RADIUS] = np.hypot(rows[:, HALF_X], rows[:, HALF_Y])
    rows[~np.isfinite(rows).all(1), RADIUS] = np.nan
    return rows


def _clamp(x: Value, limit: Value) -> Value:
    return lesser_of(greater_of(x, -limit), limit)


def _under_side(begin: tuple[Value, Value], end: tuple[Value, Value], half_x: Value, half_y: Value) -> Value:
    left, right = _clamp(begin[0], half_x), _clamp(end[0], half_x)
    heights = [begin[1] + (x - begin[0]) / (end[0] - begin[0]) * (end[1] - begin[1]) for x in (left, right)]
    low, high = lesser_of(*heights), greater_of(*heights)
    floor, ceiling = _clamp(low, half_y), _clamp(high, half_y)
    above = greater_of(high, half_y) - greater_of(low, half_y)
    below = lesser_of(high, -half_y) - lesser_of(low, -half_y)
    mean = ((ceiling - floor) * (floor + ceiling) / 2 + half_y * (above - below)) / (high - low)
    return where(left != right, (right - left) * where(high > low, mean, floor), 0)


@traced
def _may_meet(a: Memory, i: Value, b: Memory, j: Value) -> Value:
    dx, dy = (item(b, j * _FIELDS + field) - item(a, i * _FIELDS + field) for field in (X, Y))
    reach = item(a, i * _FIELDS + RADIUS) + item(b, j * _FIELDS + RADIUS)
    return dx * dx + dy * dy < reach * reach


@traced
def _iou(a: Memory, i: Value, b: Memory, j: Value) -> Value:
    p, q = ([item(rows, at * _FIELDS + field) for field in range(_FIELDS)] for rows, at in ((a, i), (b, j)))
    dx, dy = q[X] - p[X], q[Y] - p[Y]
    x, y = dx * p[COS] - dy * p[SIN], dx * p[SIN] + dy * p[COS]
    cos, sin = q[COS] * p[COS] + q[SIN] * p[SIN], q[SIN] * p[COS] - q[COS] * p[SIN]
    offsets = [(q[HALF_X] * u, q[HALF_Y] * v) for u, v in ((1, 1), (1, -1), (-1, -1), (-1, 1))]
    corners = [(x + u * cos + v * sin, y - u * sin + v * cos) for u, v in offsets]
    sides = [_under_side(corners[k - 1], corners[k], p[HALF_X], p[HALF_Y]) for k in range(4)]
    area, scale = (
        sides[0] + sides[1] + sides[2] + sides[3],
        abs(sides[0]) + abs(sides[1]) + abs(sides[2]) + abs(sides[3]),
    )
    volumes = [4 * box[HALF_X] * box[HALF_Y] * (box[TOP] - box[BOTTOM]) for box in (p, q)]
    shared = area * (lesser_of(p[TOP], q[TOP]) - greater_of(p[BOTTOM], q[BOTTOM]))
    shared = lesser_of(shared, lesser_of(*volumes))
    # Sides that cancel leave rounding, which must not count as an overlap at a threshold of 0.
    return where((area > 1e-13 * scale) & (shared > 0), shared / (volumes[0] + volumes[1] - shared), 0)


@kernel
def _iou_rows(start: int, stop: int, a: Floats, b: Floats, out: Floats) -> None:
    columns = len(b) // _FIELDS
    for i in range(start, stop):
        for j in range(columns):
            store(out, i * columns + j, _iou(a, i, b, j) if _may_meet(a, i, b, j) else 0.0)


def iou_matrix(out: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    launch(_iou_rows, len(a), 8 * out.size, a, b, out)


@kernel
def _suppress(
    start: int, stop: int, rows: Floats, threshold: float, root: int, order: Ints, boxes: Floats, links: Ints,
    kept: Ints, stack: Ints,
) -> None:  # fmt: skip
    for i in range(start, stop):
        x, y, radius = rows[i * _FIELDS + X], rows[i * _FIELDS + Y], rows[i * _FIELDS + RADIUS]
        stack[0], top = root, 1 if kept[i] else 0
        while top:
            top -= 1
            at, node = 6 * item(stack, top), item(stack, top) * LINKS
            dx = max(boxes[at + X] - x, x - boxes[at + 3 + X], 0.0)
            dy = max(boxes[at + Y] - y, y - boxes[at + 3 + Y], 0.0)
            if not dx * dx + dy * dy < (radius + boxes[at + 3 + RADIUS]) ** 2:
                continue
            if links[node + LEFT] >= 0:
                stack[top], stack[top + 1], top = links[node + LEFT], links[node + RIGHT], top + 2
                continue
            for slot in range(links[node + LOW], links[node + HIGH]):
                j = item(order, slot)
                if j > i and kept[j] and _may_meet(rows, i, rows, j) and _iou(rows, i, rows, j) > threshold:
                    kept[j] = 0


def suppress(rows: np.ndarray, tree: Tree, threshold: float) -> np.ndarray:
    """Which of the boxes, best first, survive. `tree` is of their centres and radii, as points in space."""
    kept, stack = np.ones(len(rows), np.uint8), Scratch(DEPTH + 2, np.dtype(np.int64))
    _suppress.serial(len(rows), rows, threshold, int(roots(tree)[0]), *tree[1:], kept, stack)
    return kept.view(bool)


@kernel
def _pool_boxes(
    start: int, stop: int, xyz: Floats, features: Floats, points: int, channels: int, boxes: Floats,
    turns: Floats, per_item: int, samples: int, out: Floats, flags: Ints,
) -> None:  # fmt: skip
    size = 3 + channels
    for box in range(start, stop):
        x, y, z, cos, sin = (
            boxes[7 * box],
            boxes[7 * box + 1],
            boxes[7 * box + 2],
            turns[2 * box],
            turns[2 * box + 1],
        )
        bottom, across, along = y - boxes[7 * box + 3], boxes[7 * box + 4], boxes[7 * box + 5]
        first, found, to = box // per_item * points, 0, box * samples * size
        for point in range(first, first + points):
            dx, height, dz = item(xyz, 3 * point) - x, item(xyz, 3 * point + 1), item(xyz, 3 * point + 2) - z
            inside = (2 * abs(dx * cos - dz * sin) <= along) & (2 * abs(dx * sin + dz * cos) <= across)
            if inside & (height >= bottom) & (height <= y):
                for k in range(3):
                    store(out, to + found * size + k, item(xyz, 3 * point + k))
                for k in range(channels):
                    store(out, to + found * size + 3 + k, item(features, point * channels + k))
                found += 1
                if found == samples:
                    break
        flags[box] = not found
        for k in range(found * size, samples * size):
            store(out, to + k, item(out, to + k - found * size) if found else 0)


@np.errstate(all="ignore")
def pool_boxes(
    out: np.ndarray, flags: np.ndarray, xyz: np.ndarray, boxes: np.ndarray, features: np.ndarray
) -> None:
    turns = np.stack([np.cos(boxes[..., 6]), np.sin(boxes[..., 6])], axis=-1)
    work = flags.size * xyz.shape[1] * 8 + out.size
    launch(
        _pool_boxes,
        flags.size,
        work,
        xyz,
        features,
        *features.shape[1:],
        boxes,
        turns,
        *out.shape[1:3],
        out,
        flags,
    )
