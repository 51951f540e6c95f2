"""The kernel maps of Open3D's sparse layers, which are given real positions.

A centre's window holds the points within `0.51 * side` voxels, on every axis, of `centre - offset`, and each
takes the nearest cell of the filter. Where both clouds lie so close to a lattice that no rounding could
change either decision, the map is a merge of sorted cells. Otherwise it comes from a radius search.
"""

from __future__ import annotations

import math
import weakref
from collections import deque
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nervure._frameworks.placement import gpu_of, moved
from nervure._op import INT32, Array, Spec
from nervure.points import _sparse_lattice as lattice
from nervure.points._cpu import kernel_map, sparse_cells
from nervure.points._search import SearchIndex
from nervure.points._sparse_lattice import Window
from nervure.points._sparse_maps import KernelMap

_RADIUS = 0.51
_MOST_CLOUDS = 32  # a data set held in memory must not keep the maps of every sample
_MOST_STRAYS = 8  # enough for the levels of a U-Net


class _Lattice(NamedTuple):
    """Each position is `cell + phase` voxels, give or take `error`, and at most `largest` from the origin."""

    phase: np.ndarray
    error: float
    largest: float
    cells: Array  # sorted and distinct
    order: Array
    merge: KernelMap | None


class Neighbourhood(NamedTuple):
    """Points that coincide are merged into one row, as are centres, so that repeats cost linear time."""

    merge_points: KernelMap | None
    pairs: KernelMap  # from points to centres
    merge_centres: KernelMap | None


def _moves(positions: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Whether each position in that order, from the second, differs from the one before."""
    ordered = positions.take(order, axis=0)
    x, y, z = (ordered[1:] != ordered[:-1]).T
    return x | y | z


class Cloud:
    """A private copy of positions and their row splits, with all that is derived from them."""

    def __init__(self, positions: Array, splits: np.ndarray, voxel_size: float) -> None:
        self.positions, self.splits, self.voxel_size = self._copied(positions), splits.copy(), voxel_size
        self.dtype = self.spec(positions).dtype
        self._maps: weakref.WeakKeyDictionary[Cloud, dict[tuple[float, ...], Neighbourhood]]
        self._maps = weakref.WeakKeyDictionary()

    @staticmethod
    def spec(positions: Array) -> Spec:
        return Spec(positions.shape, positions.dtype)

    def _copied(self, positions: Array) -> Array:
        return positions.copy()

    def holds(self, positions: Array, splits: np.ndarray, owned: bool) -> bool:
        """`owned` says that the positions are those of the array that this cloud was made from."""
        return (
            positions.dtype == self.positions.dtype
            and np.array_equal(splits, self.splits)
            and self._equals(positions, owned)
        )

    def _equals(self, positions: Array, owned: bool) -> bool:
        bits = f"u{positions.itemsize}"  # under which NaN equals itself
        return np.array_equal(positions.view(bits), self.positions.view(bits))

    def _snapped(self) -> tuple[Array, np.ndarray, float, float]:
        """The nearest cells, for `_sorted`, and what `sparse_cells.snap` says of them."""
        cells = lattice.blank_cells(self.splits)
        return cells, *sparse_cells.snap(cells[1:], self.positions, self.voxel_size)

    def _sorted(self, cells: Array) -> tuple[Array, Array, KernelMap | None]:
        cells, order, fresh = lattice.sort(cells)
        if fresh is None:
            return cells, order, None
        merge = KernelMap.onto(lattice.ranks(order, fresh), cells.shape[1])
        return cells, np.arange(cells.shape[1], dtype=INT32), merge

    @cached_property
    def on_lattice(self) -> _Lattice | None:
        cells, phase, error, largest = self._snapped()
        error += 4 * float(np.finfo(np.float64).eps) * largest  # that of the measurement itself
        if not (error < 0.25 and largest <= lattice.LARGEST_COORDINATE):
            return None
        return _Lattice(phase, error, largest, *self._sorted(cells))

    @cached_property
    def distinct(self) -> tuple[Array, np.ndarray, KernelMap | None]:
        """Positions and splits, without the repeats if those would make many pairs."""
        with np.errstate(all="ignore"):
            x, y, z = self.positions.T
            digests = x + y * np.float64(math.e) + z * np.float64(math.pi)
        repeats = np.unique(digests, return_counts=True)[1]
        if repeats @ repeats <= 2 * len(digests):
            return self.positions, self.splits, None
        items = lattice.blank_cells(self.splits)[0]
        order = digests.argsort()
        order = order[items[order].argsort(kind="stable")]  # either order leaves `items` as it is
        moves = _moves(self.positions, order)
        if (moves & (digests[order[1:]] == digests[order[:-1]])).any():  # two places share a digest
            order = np.lexsort((*self.positions.T, items))
            moves = _moves(self.positions, order)
        fresh = np.append(True, moves | (items[1:] != items[:-1]))
        splits = np.append(0, np.cumsum(fresh))[self.splits]
        merge = KernelMap.onto(lattice.ranks(order, fresh), int(splits[-1]))
        return self.positions[order[fresh]], splits, merge

    @staticmethod
    def nearest_pairs(
        points: Array, centres: Array, index: Array, splits: Array, offset: np.ndarray, extent: Any, side: int
    ) -> kernel_map.Pairs:
        """Each entry of a search, through the nearest cell of the filter."""
        members = sparse_cells.nearest_cells(points, centres, index, splits, offset, extent, side)
        return kernel_map.of_list(len(centres), side**3, splits, index, members, False)

    def around(self, centres: Cloud, side: int, offset: np.ndarray) -> Neighbourhood:
        """These points in the windows of `centres`."""
        maps, key = self._maps.setdefault(centres, {}), (side, *offset.tolist())
        if key not in maps:
            maps[key] = _by_merge(self, centres, side, offset) or _by_search(self, centres, side, offset)
        return maps[key]


_clouds: dict[tuple[int, float], tuple[weakref.ref, Cloud]] = {}  # the last used comes last


_strays: deque[Cloud] = deque(maxlen=_MOST_STRAYS)


def _stray(kind: type[Cloud], positions: Array, splits: np.ndarray, voxel_size: float) -> Cloud:
    alike = (x for x in reversed(_strays.copy()) if type(x) is kind and x.voxel_size == voxel_size)
    cloud = next((x for x in alike if x.holds(positions, splits, False)), None) or kind(
        positions, splits, voxel_size
    )
    with suppress(ValueError, IndexError):  # it is new, or another thread has moved it
        _strays.remove(cloud)
    _strays.append(cloud)
    return cloud


def cloud_of(
    kind: type[Cloud], owner: Array | None, positions: Array, splits: np.ndarray, voxel_size: float
) -> Cloud:
    """The cloud kept for the array `owner` while it lives. Values are compared, so none is ever stale.

    A graph that is being run has no array that lasts. Without an owner, the last few clouds are kept.
    """
    if owner is None:
        return _stray(kind, positions, splits, voxel_size)
    key, forget = (id(owner), voxel_size), _clouds.pop
    kept = forget(key, None)
    if kept is None or type(kept[1]) is not kind or not kept[1].holds(positions, splits, True):
        kept = weakref.ref(owner, lambda _: forget(key, None)), kind(positions, splits, voxel_size)
    _clouds[key] = kept
    for old in list(_clouds)[:-_MOST_CLOUDS]:
        forget(old, None)
    return kept[1]


def _axis(shift: float, error: float, side: int) -> tuple[int, np.ndarray] | None:
    """The first step from a centre's cell that lies in its window, and the filter cell of each such step.

    None if a pair `shift` voxels further apart than its cells, give or take `error`, could go either way.
    """
    steps = np.arange(-side - 1, side + 2) - round(shift)
    ends = steps + shift + np.array([[-error], [error]])
    inside = np.abs(ends) <= _RADIUS * side
    cells = np.clip(np.floor(ends + side / 2), 0, side - 1).astype(INT32)[:, inside[0]]
    if (inside[0] != inside[1]).any() or (cells[0] != cells[1]).any():
        return None
    return int(steps[inside[0]][0]), cells[0]


def _by_merge(points: Cloud, centres: Cloud, side: int, offset: np.ndarray) -> Neighbourhood | None:
    sources, targets = points.on_lattice, centres.on_lattice
    if sources is None or targets is None:
        return None
    # Only shifting a centre rounds at the scale of the coordinates. Every other step works on a difference.
    scale = 4 * (side + float(np.abs(offset).max())) + (targets.largest if offset.any() else 0)
    rounding = float(np.finfo(points.dtype).eps) * scale
    error = sources.error + targets.error + rounding
    if not error < 0.5 or np.abs(offset).max() > lattice.LARGEST_STEP:
        return None
    axes = [_axis(float(shift), error, side) for shift in sources.phase - targets.phase + offset]
    if len(decided := [axis for axis in axes if axis is not None]) < 3:
        return None
    firsts, (x, y, z) = zip(*decided, strict=True)
    window = Window((len(x), len(y), len(z)), (1, 1, 1), tuple(-first for first in firsts))
    taps = (x[:, None, None] + side * (y[:, None] + side * z)).ravel()
    pairs = KernelMap.between(
        sources.cells, sources.order, targets.cells, targets.order, window, taps, own=sources is targets
    )
    return Neighbourhood(sources.merge, pairs, targets.merge)


@np.errstate(all="ignore")
def _by_search(points: Cloud, centres: Cloud, side: int, offset: np.ndarray) -> Neighbourhood:
    (sources, source_splits, merge_points), (targets, splits, merge_centres) = (
        points.distinct,
        centres.distinct,
    )
    size, offset, device = points.dtype.type(points.voxel_size), offset.astype(points.dtype), gpu_of(sources)
    index, ends, _ = SearchIndex(sources, source_splits).radius(
        targets - moved(offset * size, device), float(size * side * _RADIUS), splits, metric="Linf"
    )
    lattice.check_rows("SparseConv", len(index))
    pairs = points.nearest_pairs(sources, targets, index, ends, offset, size * side, side)
    order = moved(np.arange(len(sources), dtype=INT32), device)
    return Neighbourhood(merge_points, KernelMap(pairs, order), merge_centres)
