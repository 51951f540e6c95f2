"""Where each entry of a neighbour list falls in a continuous filter, in cells along x, y and z."""

from __future__ import annotations

import math

import numpy as np

from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import item, store

MAPPINGS = ("identity", "ball_to_cube_radial", "ball_to_cube_volume_preserving")
INTERPOLATIONS = ("linear", "linear_border", "nearest_neighbor")
_RADIAL, _VOLUME, _BORDER, _NEAREST = 1, 2, 1, 2


@kernel
def _locate(
    start: int, stop: int, splits: Ints, index: Ints, outputs: Floats, inputs: Floats, extents: Floats,
    transposed: int, grid: Floats, mapping: int, interpolation: int, scale: Floats, out: Floats,
) -> None:  # fmt: skip
    # `grid` has a row each of factors, shifts and last cells.
    margin = 1.0 if interpolation == _BORDER else 0.0
    for row in range(start, stop):
        for entry in range(item(splits, row), item(splits, row + 1)):
            i, j = 3 * row, 3 * item(index, entry)
            own, sign = min(j if transposed else i, len(extents) - 3), -1.0 if transposed else 1.0
            x = sign * (item(inputs, j) - item(outputs, i)) / item(extents, own)
            y = sign * (item(inputs, j + 1) - item(outputs, i + 1)) / item(extents, own + 1)
            z = sign * (item(inputs, j + 2) - item(outputs, i + 2)) / item(extents, own + 2)
            spoilt = 0 * (x + y + z)  # a position that is not finite gives NaN, not some cell
            length, longest = math.sqrt(x * x + y * y + z * z), max(abs(x), abs(y), abs(z))
            if mapping == _RADIAL:
                stretch = 0.0 if longest < 5e-9 else length / longest
                x, y, z = x * stretch, y * stretch, z * stretch
            elif mapping == _VOLUME and length < 5e-7:
                x = y = z = 0.0
            elif mapping == _VOLUME:  # the ball to a cylinder, then its disc to a square
                across = math.sqrt(x * x + y * y)
                if 1.25 * z * z > across * across:
                    radius, z = across * math.sqrt(3 * length / (length + abs(z))), math.copysign(length, z)
                else:
                    radius, z = length, 1.5 * z
                major, minor = (x, y) if abs(y) <= abs(x) else (y, x)
                side = math.copysign(radius, major)
                along = side * (4 / math.pi) * math.atan(minor / major)
                x, y = (0.0, 0.0) if radius < 5e-7 else (side, along) if abs(y) <= abs(x) else (along, side)
            for axis, c in enumerate((x, y, z)):
                u = c * item(grid, axis) + item(grid, 3 + axis)
                u = min(u, item(grid, 6 + axis) + margin) if u > -margin else -margin
                store(out, 4 * entry + axis, u)
                if interpolation == _NEAREST:
                    store(out, 4 * entry + axis, np.floor(item(out, 4 * entry + axis) + 0.5))
            store(out, 4 * entry + 3, (item(scale, entry) if len(scale) else 1.0) + spoilt)


def locate(
    out: np.ndarray, splits: np.ndarray, index: np.ndarray, positions: tuple[np.ndarray, np.ndarray],
    extents: np.ndarray, offset: np.ndarray, scale: np.ndarray | None, cells: tuple[int, ...],
    *, transposed: bool, align_corners: bool, mapping: str, interpolation: str,
) -> None:  # fmt: skip
    """Fill `out` [E, 4] with each entry's coordinates and factor. `positions` are outputs, then inputs."""
    last = np.array(cells[::-1]) - 1.0
    grid = np.stack([last, last / 2, last] if align_corners else [last + 1, last / 2 + offset, last])
    launch(
        _locate, len(splits) - 1, 64 * len(index), splits, index, *positions,
        np.broadcast_to(extents, (len(extents), 3)).astype(out.dtype, order="C"), transposed, grid,
        MAPPINGS.index(mapping), INTERPOLATIONS.index(interpolation),
        np.empty(0, out.dtype) if scale is None else scale, out,
    )  # fmt: skip
