"""The sparse voxel tensor: features on a set of occupied voxels, which keeps its kernel maps."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from nervure._frameworks import bridge_of
from nervure._frameworks.eager import eager
from nervure._op import INT32, INT64, Array
from nervure.errors import ArgumentError, DTypeError
from nervure.points import _sparse_lattice as lattice
from nervure.points._arguments import check_integers, check_reals, check_shape, checked_splits, number
from nervure.points._sparse_lattice import KernelMap, Window
from nervure.points._sparse_ops import pool


def _values(caller: str, name: str, array: Array) -> np.ndarray:
    if isinstance(array, list | tuple):
        return np.array(array)
    if array is None:
        raise DTypeError(f"{caller}: {name} must be an array, got None.")
    return bridge_of(caller, **{name: array}).to_numpy(array)


def _splits(caller: str, row_splits: Array | None, rows: int) -> np.ndarray:
    lattice.check_rows(caller, rows)
    if row_splits is None:
        return np.array([0, rows])
    return checked_splits(caller, "row_splits", _values(caller, "row_splits", row_splits), rows)


def _check_range(caller: str, name: str, cells: np.ndarray, given: np.ndarray, advice: str) -> None:
    limit = lattice.LARGEST_COORDINATE
    if cells.size and not -limit <= float(cells.min()) <= float(cells.max()) <= limit:
        row = int(np.argmin((np.abs(cells.astype(np.float64)) <= limit).all(axis=1)))
        raise ArgumentError(
            f"{caller}: {name}[{row}] is {given[row].tolist()}, not within 2**40 voxels of the origin. "
            f"{advice}"
        )


def _frozen(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


class VoxelSet:
    """The occupied voxels of a batch: distinct integer `coordinates` [N, 3], with items cut by `row_splits`.

    A set never changes. It is sorted once, and keeps every kernel map and coarser set that is made from it,
    for all later layers and for the backward pass. The grid has no bounds, and coordinates may be negative.
    """

    @eager
    def __init__(self, coordinates: Array, row_splits: Array | None = None) -> None:
        given = _values("VoxelSet", "coordinates", coordinates)
        check_shape("VoxelSet", "coordinates", given, "N", 3)
        check_integers("VoxelSet", "coordinates", given)
        splits = _splits("VoxelSet", row_splits, len(given))
        _check_range("VoxelSet", "coordinates", given, given, "Shift the voxels.")
        cells, order, fresh = lattice.sort(lattice.columns(given, splits))
        if fresh is not None:
            at = int(fresh.argmin())
            first, second = sorted(order[at - 1 : at + 1])
            raise ArgumentError(
                f"VoxelSet: coordinates[{first}] and coordinates[{second}] are both {given[first].tolist()}. "
                "List each voxel of an item once; Voxelization merges the points that share one."
            )
        self._start(cells, order, len(splits) - 1)

    def _start(self, cells: np.ndarray, order: np.ndarray, items: int) -> None:
        self._cells, self._order, self._items = cells, order, items
        # Nothing here refers back to this set, so a batch's maps are freed as soon as the batch is.
        self._derived: dict[tuple[Window, bool], VoxelSet] = {}
        self._maps: WeakKeyDictionary[VoxelSet, dict[Window, KernelMap]] = WeakKeyDictionary()

    @classmethod
    def _of_sorted(cls, cells: np.ndarray, items: int) -> VoxelSet:
        made = cls.__new__(cls)
        made._start(cells, np.arange(cells.shape[1], dtype=INT32), items)
        return made

    @cached_property
    def coordinates(self) -> np.ndarray:
        """A read-only int64 array [N, 3], in the order of the features' rows."""
        coordinates = np.empty((len(self), 3), INT64)
        coordinates[self._order] = self._cells[1:].T
        return _frozen(coordinates)

    @cached_property
    def row_splits(self) -> np.ndarray:
        """A read-only int64 array [B + 1]."""
        return _frozen(np.searchsorted(self._cells[0], np.arange(self._items + 1)).astype(INT64))

    def __len__(self) -> int:
        return len(self._order)

    def __repr__(self) -> str:
        return f"VoxelSet(voxels={len(self)}, items={self._items})"

    def __reduce__(self) -> tuple[Any, ...]:
        return VoxelSet, (self.coordinates, self.row_splits)

    def _same(self, other: VoxelSet) -> bool:
        return self is other or (
            self._items == other._items
            and np.array_equal(self._order, other._order)
            and np.array_equal(self._cells, other._cells)
        )

    def _reached(self, caller: str, window: Window, transposed: bool) -> VoxelSet:
        if (window, transposed) not in self._derived:
            cells = lattice.reached(caller, self._cells, window, transposed)
            self._derived[window, transposed] = VoxelSet._of_sorted(cells, self._items)
        return self._derived[window, transposed]

    def _map_to(self, caller: str, outputs: VoxelSet, window: Window) -> KernelMap:
        if outputs._items != self._items:
            raise ArgumentError(
                f"{caller}: the input and the output must have the same number of batch items, got "
                f"{min(self._items, outputs._items)} and {max(self._items, outputs._items)}."
            )
        maps = self._maps.setdefault(outputs, {})
        if window not in maps:
            maps[window] = KernelMap.between(self._cells, self._order, outputs._cells, outputs._order, window)
        return maps[window]

    @cached_property
    def _map_to_items(self) -> KernelMap:
        return KernelMap.onto(self._cells[0], self._items)  # rows are grouped by item, sorted or not


def _elementwise(function: Callable[[Any, Any], Any]) -> Callable[[VoxelTensor, Any], VoxelTensor]:
    def method(self: VoxelTensor, other: Any) -> VoxelTensor:
        if isinstance(other, VoxelTensor):
            if not self.voxels._same(other.voxels):
                raise ArgumentError(
                    f"VoxelTensor: the operands must have the same voxels in the same order, got "
                    f"{self.voxels} and another {other.voxels}."
                )
            other = other.features
        return self.replace_feature(function(self.features, other))

    return method


def _check_features(caller: str, features: Array, rows: int) -> None:
    bridge_of(caller, features=features)
    if features is None:
        raise DTypeError(f"{caller}: features must be an array, got None.")
    check_shape(caller, "features", features, rows, "C")


class VoxelTensor:
    """`features` [N, C] of any framework on `voxels`: a `VoxelSet`, or the arguments that make one.

    `+`, `-` and `*` act on the features.
    """

    __slots__ = ("_features", "_voxels")

    def __init__(self, features: Array, voxels: VoxelSet | Array, row_splits: Array | None = None) -> None:
        if not isinstance(voxels, VoxelSet):
            voxels = VoxelSet(voxels, row_splits)
        elif row_splits is not None:
            raise ArgumentError("VoxelTensor: a VoxelSet has its own row_splits. Leave the argument out.")
        _check_features("VoxelTensor", features, len(voxels))
        self._features, self._voxels = features, voxels

    @property
    def features(self) -> Array:
        return self._features

    @property
    def voxels(self) -> VoxelSet:
        return self._voxels

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the features."""
        return tuple(self._features.shape)

    def replace_feature(self, features: Array) -> VoxelTensor:
        """Other features [N, C'] on the same voxels, with the same kernel maps."""
        return VoxelTensor(features, self._voxels)

    def __repr__(self) -> str:
        return f"VoxelTensor({self._voxels}, channels={self.shape[1]}, dtype={self._features.dtype})"

    __add__, __sub__, __mul__ = map(_elementwise, (operator.add, operator.sub, operator.mul))


class Voxelization:
    """The voxels of real `points` [P, 3], and the way between points and voxels, with gradients both ways.

    A point lies in voxel `floor(point / voxel_size)`, computed in float64. `voxel_size` is one number, or
    one for each axis.

    Attributes:
        voxels: The `VoxelSet`, in order of item, x, y and z.
        index: The row of each point's voxel, as a read-only int64 array [P].
    """

    @eager
    def __init__(self, points: Array, voxel_size: Any, row_splits: Array | None = None) -> None:
        caller, given = "Voxelization", _values("Voxelization", "points", points)
        check_shape(caller, "points", given, "P", 3)
        check_reals(caller, "points", given)
        several = isinstance(voxel_size, list | tuple) or getattr(voxel_size, "ndim", 0) == 1
        sizes = [number(caller, "voxel_size", size) for size in (voxel_size if several else [voxel_size])]
        if len(sizes) not in (1, 3) or not all(0 < size < math.inf for size in sizes):
            raise ArgumentError(f"{caller}: voxel_size must be one or three positive numbers, got {sizes}.")
        splits = _splits(caller, row_splits, len(given))
        with np.errstate(all="ignore"):
            places = np.floor(np.ascontiguousarray(given.T, np.float64) / np.array(sizes)[:, None]).T
        _check_range(
            caller, "points", places, given, "Drop the points that are not finite, or shift the rest."
        )
        cells, order, fresh = lattice.sort(lattice.columns(places, splits))
        self.voxels = VoxelSet._of_sorted(cells, len(splits) - 1)
        self.index = _frozen(lattice.ranks(order, fresh))
        self._map = KernelMap.onto(self.index, len(self.voxels))

    @eager
    def to_voxels(self, features: Array, reduce: str = "mean") -> VoxelTensor:
        """The "mean", "sum" or "max" of `features` [P, C] over each voxel's points."""
        _check_features("to_voxels", features, len(self.index))
        return VoxelTensor(pool("to_voxels", features, self._map, reduce), self.voxels)

    @eager
    def to_points(self, features: VoxelTensor | Array) -> Array:
        """Each point's row [P, C] of the voxels' `features`."""
        if isinstance(features, VoxelTensor):
            if not self.voxels._same(features.voxels):
                raise ArgumentError(
                    f"to_points: features must lie on these points' {self.voxels}, got another set."
                )
            features = features.features
        _check_features("to_points", features, len(self.voxels))
        return pool("to_points", features, self._map, "sum", reverse=True)

    def __repr__(self) -> str:
        return f"Voxelization(points={len(self.index)}, voxels={len(self.voxels)})"
