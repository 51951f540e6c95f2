"""What a network is told about each point's surroundings. Lengths are in voxels, and z points up.

Nothing here changes much when a cloud is turned about z, so it is computed once and not for each batch.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from nervure.points import Voxelization, knn_search

_NEIGHBOURS = 12
_SAMPLE = 4096
_STEP = 1 << 16  # queries at a time, which bounds the memory for their neighbours
_GROUND_CELLS = (2, 4, 8, 16, 32, 64, 128)  # the widest must exceed a roof, to be sure of holding ground
_HEIGHT_BANDS = (0, 1, 2, 3, 4, 5, 7, 10)  # surveys part vegetation at set heights, which one input blurs
_GROUND_ROUGHNESS, _GROUND_SLOPE = 0.25, 0.12


def _nearest(points: np.ndarray, queries: np.ndarray, k: int) -> np.ndarray:
    return knn_search(points, queries, k).neighbors_index.reshape(len(queries), -1)


def _around(
    points: np.ndarray, queries: np.ndarray, k: int, axes: int, measure: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """`measure` of the offsets [3, k, Q] from each query to its `k` nearest points in the first `axes`."""
    index = _nearest(points[:, :axes], queries[:, :axes], k)
    parts = (slice(start, start + _STEP) for start in range(0, len(queries), _STEP))
    offsets = ((points[index[part]] - queries[part, None]).T.astype(np.float32, order="C") for part in parts)
    return np.concatenate([measure(part) for part in offsets], axis=-1)


def spacing(clouds: Sequence[np.ndarray]) -> float:
    """The median distance within which a point has a handful of others, to two digits. 0 if there is none."""
    step = -(-sum(map(len, clouds)) // _SAMPLE)
    reach = np.concatenate(
        [np.linalg.norm(p[_nearest(p, p[::step], 8)[:, -1]] - p[::step], axis=1) for p in clouds]
    )
    return float(f"{np.median(reach[reach > 0]):.2g}") if reach.any() else 0.0


def _lowest(points: np.ndarray, side: float) -> np.ndarray:
    """The lowest point of each occupied square."""
    points = points[np.argsort(points[:, 2], kind="stable")]
    return points[np.unique(Voxelization(points * [1, 1, 0], side).index, return_index=True)[1]]


def _above_plane(offsets: np.ndarray) -> np.ndarray:
    """The query's height over a plane fitted to its neighbours, and its distance to the nearest of them."""
    squares = offsets[0] ** 2 + offsets[1] ** 2
    weights = 1 / (squares + 1)
    weights /= weights.sum(axis=0)
    centre = (weights * offsets).sum(axis=1)
    x, y, z = offsets - centre[:, None]
    xx, xy, yy, xz, yz = ((weights * a * b).sum(axis=0) for a, b in ((x, x), (x, y), (y, y), (x, z), (y, z)))
    ridge = 0.05 * (xx + yy) + 0.1  # neighbours in a line leave the slope across it open
    xx, yy = xx + ridge, yy + ridge
    rise = (centre[0] * (yy * xz - xy * yz) + centre[1] * (xx * yz - xy * xz)) / (xx * yy - xy * xy)
    return np.stack([rise - centre[2], np.sqrt(squares[0])])


def heights(points: np.ndarray) -> np.ndarray:
    """Heights [3, N]: over the ground, and over the lowest points of small and of larger squares.

    The ground starts as the lowest points of wide squares. Those of ever smaller ones join if near it.
    """
    levels = [points]
    for side in _GROUND_CELLS:
        levels.append(_lowest(levels[-1], side))
    ground = levels[-1]
    for candidates in (*levels[-2:0:-1], levels[1]):
        height, distance = _around(ground, candidates, 8, 2, _above_plane)
        near = (height < _GROUND_ROUGHNESS + _GROUND_SLOPE * distance) | (distance == 0)
        ground = candidates[near]
    return np.stack([_around(base, points, 6, 2, _above_plane)[0] for base in (ground, levels[1], levels[3])])


def _shape(offsets: np.ndarray) -> np.ndarray:
    """The spread of the neighbours along their axes, how those lie, and where the query is among them."""
    centre = offsets.mean(axis=1)
    spread = (offsets - centre[:, None]).T
    variances, axes = np.linalg.eigh(spread.swapaxes(1, 2) @ spread / spread.shape[1])
    off_plane = abs((axes[:, :, 0] * centre.T).sum(axis=1))
    lengths = [
        *np.sqrt(abs(variances.T)),
        off_plane,
        centre[2],
        offsets[2].min(axis=0),
        offsets[2].max(axis=0),
    ]
    return np.stack([*np.arcsinh(10 * np.stack(lengths)), abs(axes[:, 2, 0]), abs(axes[:, 2, 2])])


def _column(offsets: np.ndarray) -> np.ndarray:
    """What lies below and above the query."""
    return np.arcsinh(10 * np.stack([offsets[2].min(axis=0), offsets[2].max(axis=0), offsets[2].std(axis=0)]))


def features(points: np.ndarray) -> np.ndarray:
    """float32 [N, 22]. Lengths are compressed: a hand's breadth matters at the ground, not on a roof."""
    height = heights(points)
    rows = [
        np.arcsinh(10 * height),
        [np.clip(height[0], low, high) for low, high in pairwise(_HEIGHT_BANDS)],
        _around(points, points, _NEIGHBOURS, 3, _shape),
        _around(points, points, _NEIGHBOURS, 2, _column),
    ]
    return np.concatenate(rows, dtype=np.float32).T
