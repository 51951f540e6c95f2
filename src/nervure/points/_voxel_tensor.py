"""The sparse voxel tensor: features on a set of occupied voxels, which keeps its kernel maps."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from nervure import _device
from nervure._frameworks import bridge_of, owner, tracing
from nervure._frameworks.placement import bare, build, gpu_of, moved, onto
from nervure._op import Array, Op
from nervure.errors import ArgumentError, DTypeError
from nervure.points import _voxel_set_ops as ops
from nervure.points._arguments import check_shape, number
from nervure.points._sparse_lattice import Window
from nervure.points._sparse_maps import KernelMap, Structure, builder
from nervure.points._sparse_ops import pool

_Key = tuple[int, ...]
_OUTSIDE = {"jax": "jit and vmap", "tensorflow": "tf.function", "torch": "vmap"}


def _values(caller: str, name: str, array: Array) -> Array:
    """A NumPy array or a GPU's, unless PyTorch's compiler is tracing: no other follows sizes that vary so."""
    if isinstance(array, (list, tuple)):
        return np.array(array)
    if array is None:
        raise DTypeError(f"{caller}: {name} must be an array, got None.")
    bridge = bridge_of(caller, **{name: array})
    values = bare(bridge.constant(array))
    if tracing() or isinstance(values, np.ndarray):
        return values
    if gpu_of(values) is not None:
        from nervure._frameworks.torch_eager import unwrapped

        values = unwrapped(values)
    if values is None or gpu_of(values) is None:
        raise DTypeError(
            f"{caller}: {name} is being traced, but its values decide the sizes of the kernel maps. Build "
            f"the {caller} outside {_OUTSIDE.get(bridge.NAME, 'the trace')}, and pass in only the features."
        )
    return values


def _batch(caller: str, row_splits: Array | None) -> tuple[Array | None, int]:
    """The splits, which an op has yet to check, and the number of items."""
    if row_splits is None:
        return None, 1
    splits = _values(caller, "row_splits", row_splits)
    check_shape(caller, "row_splits", splits, "rows + 1")
    return splits, splits.shape[0] - 1


def _frozen(array: Array) -> Array:
    if not tracing() and isinstance(array, np.ndarray):
        array.flags.writeable = False
    return array


class VoxelSet(Structure):
    """The occupied voxels of a batch: distinct integer `coordinates` [N, 3], with items cut by `row_splits`.

    A set never changes. It is sorted once, and keeps every kernel map and coarser set that is made from it,
    for all later layers and for the backward pass. The grid has no bounds, and coordinates may be negative.

    It lies on the device of `coordinates`. Given features on another, it makes a copy there, and keeps that.
    """

    def __init__(self, coordinates: Array, row_splits: Array | None = None) -> None:
        given = _values("VoxelSet", "coordinates", coordinates)
        splits, items = _batch("VoxelSet", row_splits)
        cells, order = build(builder(), ops.sorted_voxels, given, splits)
        self._start(cells, order, items)

    def _start(self, cells: Array, order: Array, items: int) -> None:
        self._cells, self._order, self._items, self._device = cells, order, items, gpu_of(cells)
        # Nothing here refers back to this set, so a batch's maps are freed as soon as the batch is.
        self._derived: dict[_Key, VoxelSet] = {}
        # A compiled graph would hold for one object only, were that a key. So the maps to this set's kin are
        # found by the kinship, and those to strangers are not kept in a trace.
        self._maps: dict[_Key, KernelMap] = {}
        self._strangers: WeakKeyDictionary[VoxelSet, dict[_Key, KernelMap]] | None = None
        self._listed: dict[str, np.ndarray] = {}

    @staticmethod
    def _of_sorted(cells: Array, order: Array, items: int) -> VoxelSet:
        made = object.__new__(VoxelSet)
        made._start(cells, order, items)
        return made

    def _moved(self, device: Any) -> VoxelSet:
        return VoxelSet._of_sorted(moved(self._cells, device), moved(self._order, device), self._items)

    def to(self, device: Any) -> VoxelSet:
        """The same voxels on `device`, such as "cuda", where they build kernel maps of their own."""
        device = _device.resolve("VoxelSet.to", device)
        return self if device == self._device else self._moved(device)

    def _list(self, declaration: Op, *arrays: Array, **attributes: Any) -> Any:
        if tracing() or self._device is not None:  # a tensor cannot be made read-only
            return build(builder(), declaration, *arrays, **attributes)
        if declaration.name not in self._listed:
            self._listed[declaration.name] = _frozen(build(builder(), declaration, *arrays, **attributes))
        return self._listed[declaration.name]

    @property
    def coordinates(self) -> Array:
        """A read-only int64 array [N, 3], in the order of the features' rows. On a GPU, a new tensor."""
        return self._list(ops.voxel_coordinates, self._cells, self._order)

    @property
    def row_splits(self) -> Array:
        """A read-only int64 array [B + 1]. On a GPU, a new tensor."""
        return self._list(ops.voxel_row_splits, self._cells, items=self._items)

    @property
    def _rows(self) -> int:
        """Unlike `len`, this may be a symbol."""
        return self._order.shape[0]

    def __len__(self) -> int:
        return self._rows

    def __repr__(self) -> str:
        return f"VoxelSet(voxels={self._rows}, items={self._items})"

    def __reduce__(self) -> tuple[Any, ...]:
        return VoxelSet, (self.coordinates, self.row_splits)

    def _features_of(self, other: VoxelTensor, complaint: str) -> Array:
        """Those of a tensor that must lie on the same voxels, in the same order."""
        theirs = other.voxels
        if theirs is self or theirs is self._copy:
            return other.features
        arrays = self._cells, self._order, theirs._cells, theirs._order
        rows = build(
            builder(), ops.matching_rows, *arrays, items=(self._items, theirs._items), complaint=complaint
        )
        # Reading the rows keeps the check in a compiled graph, and tells it that the sizes are the same.
        return other.features[rows] if tracing() else other.features

    def _reached(self, caller: str, window: Window, transposed: bool) -> VoxelSet:
        key = (*window.flat, transposed)
        if key not in self._derived:
            cells, order = build(
                builder(),
                ops.reached_voxels,
                self._cells,
                caller=caller,
                window=window.flat,
                transposed=transposed,
            )
            self._derived[key] = VoxelSet._of_sorted(cells, order, self._items)
        return self._derived[key]

    def _map_to(self, caller: str, outputs: VoxelSet, window: Window) -> KernelMap:
        if outputs._items != self._items:
            raise ArgumentError(
                f"{caller}: the input and the output must have the same number of batch items, got "
                f"{min(self._items, outputs._items)} and {max(self._items, outputs._items)}."
            )
        flat, own, maps = window.flat, outputs is self, self._maps
        kinship = (
            own,
            self._derived.get((*flat, False)) is outputs,
            outputs._derived.get((*flat, True)) is self,
        )
        if not any(kinship):
            maps = {} if tracing() else self._maps_to_stranger(outputs)
        key = (*flat, *kinship)
        if key not in maps:
            maps[key] = KernelMap.between(
                self._cells, self._order, outputs._cells, outputs._order, window, own=own
            )
        return maps[key]

    def _maps_to_stranger(self, outputs: VoxelSet) -> dict[_Key, KernelMap]:
        if self._strangers is None:
            self._strangers = WeakKeyDictionary()
        return self._strangers.setdefault(outputs, {})

    @property
    def _map_to_items(self) -> KernelMap:
        if () not in self._maps:  # rows are grouped by item, sorted or not
            self._maps[()] = KernelMap.onto(self._cells[0], self._items, self._rows)
        return self._maps[()]


def _elementwise(function: Callable[[Any, Any], Any]) -> Callable[[VoxelTensor, Any], VoxelTensor]:
    def method(self: VoxelTensor, other: Any) -> VoxelTensor:
        if isinstance(other, VoxelTensor):
            complaint = "the operands must have the same voxels in the same order, got {} and another {}."
            other = self.voxels._features_of(other, "VoxelTensor: " + complaint)
        return self.replace_feature(function(self.features, other))

    return method


def _check_features(caller: str, features: Array, rows: int) -> None:
    bridge_of(caller, features=features)
    if features is None:
        raise DTypeError(f"{caller}: features must be an array, got None.")
    # A TensorFlow graph may not know the rows yet. They are checked again before a kernel reads them.
    if len(features.shape) != 2 or features.shape[0] is not None:
        check_shape(caller, "features", features, rows, "C")


class VoxelTensor:
    """`features` [N, C] of any framework on `voxels`: a `VoxelSet`, or the arguments that make one.

    `+`, `-` and `*` act on the features. The tensor's `voxels` lie on the device of its features.
    """

    __slots__ = ("_features", "_voxels")

    def __init__(self, features: Array, voxels: VoxelSet | Array, row_splits: Array | None = None) -> None:
        if not isinstance(voxels, VoxelSet):
            voxels = VoxelSet(voxels, row_splits)
        elif row_splits is not None:
            raise ArgumentError("VoxelTensor: a VoxelSet has its own row_splits. Leave the argument out.")
        _check_features("VoxelTensor", features, voxels._rows)
        self._features, self._voxels = features, voxels._beside(features)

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

    def to(self, device: Any) -> VoxelTensor:
        """The features, with their gradient, and the voxels on `device`. NumPy's become PyTorch's there."""
        device = _device.resolve("VoxelTensor.to", device)
        return VoxelTensor(onto(self._features, device), self._voxels.to(device))

    def __repr__(self) -> str:
        return f"VoxelTensor({self._voxels}, channels={self.shape[1]}, dtype={self._features.dtype})"

    __add__, __sub__, __mul__ = map(_elementwise, (operator.add, operator.sub, operator.mul))


class Voxelization:
    """The voxels of real `points` [P, 3], and the way between points and voxels, with gradients both ways.

    A point lies in voxel `floor(point / voxel_size)`, computed in float64. `voxel_size` is one number, or
    one for each axis.

    Attributes:
        voxels: The `VoxelSet`, in order of item, x, y and z.
        index: The row of each point's voxel, as a read-only int64 array [P], or a tensor on a GPU.
    """

    def __init__(self, points: Array, voxel_size: Any, row_splits: Array | None = None) -> None:
        caller, given = "Voxelization", _values("Voxelization", "points", points)
        if owner(voxel_size) is None:
            several = voxel_size if isinstance(voxel_size, (list, tuple)) else [voxel_size]
            voxel_size = [number(caller, "voxel_size", size) for size in several]
        splits, items = _batch(caller, row_splits)
        cells, order, index = build(
            builder(), ops.occupied_voxels, given, _values(caller, "voxel_size", voxel_size), splits
        )
        self.voxels, self.index = VoxelSet._of_sorted(cells, order, items), _frozen(index)
        self._map = KernelMap.onto(index, order.shape[0])

    def to(self, device: Any) -> Voxelization:
        """The same voxels and index on `device`."""
        device = _device.resolve("Voxelization.to", device)
        if device == self.voxels._device:
            return self
        made = object.__new__(Voxelization)
        made.voxels, made.index = self.voxels._moved(device), _frozen(moved(self.index, device))
        made._map = self._map._moved(device)
        return made

    def to_voxels(self, features: Array, reduce: str = "mean") -> VoxelTensor:
        """The "mean", "sum" or "max" of `features` [P, C] over each voxel's points."""
        _check_features("to_voxels", features, self.index.shape[0])
        return VoxelTensor(pool("to_voxels", features, self._map, reduce), self.voxels)

    def to_points(self, features: VoxelTensor | Array) -> Array:
        """Each point's row [P, C] of the voxels' `features`."""
        if isinstance(features, VoxelTensor):
            features = self.voxels._features_of(
                features, "to_points: features must lie on these points' {}, got another set."
            )
        _check_features("to_points", features, self.voxels._rows)
        return pool("to_points", features, self._map, "sum", reverse=True)

    def __repr__(self) -> str:
        return f"Voxelization(points={len(self.index)}, voxels={len(self.voxels)})"
