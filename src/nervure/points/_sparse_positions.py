"""What Open3D's `SparseConv` and `SparseConvTranspose` compute: a convolution between two clouds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nervure import _device
from nervure._frameworks import Bridge, bridge_of, owner, tracing
from nervure._frameworks.abstract import derived
from nervure._frameworks.eager import eager
from nervure._frameworks.hosted import hosted
from nervure._frameworks.placement import bare, beside, gpu_of
from nervure._op import Array
from nervure._runtime.team import on_team
from nervure.errors import ArgumentError, DTypeError
from nervure.points._arguments import check_shape, scalar
from nervure.points._position_ops import Clouds, Link, position_convolution

_CLOUDS = Clouds._fields


class _Batch(NamedTuple):
    values: Array
    row_splits: Array


def default_offset(caller: str, kernel_size: Sequence[int]) -> np.ndarray:
    """The offset (3,) that puts a window's cells on the lattice. A layer's kernel must be a cube."""
    if len(set(kernel_size)) != 1:
        raise ArgumentError(f"{caller}: kernel_size must be a cube, such as [3, 3, 3], got {[*kernel_size]}.")
    return np.full(3, 0 if kernel_size[0] % 2 else -0.5, np.float32)


def _taken_apart(array: Any) -> Any:
    """A ragged tensor, ours or TensorFlow's, as a tuple of arrays. Anything else is returned as it is."""
    return _Batch(array.values, array.row_splits) if hasattr(array, "row_splits") else array


def _values(array: Any) -> Array:
    return array.values if isinstance(array, _Batch) else array


def _checked(caller: str, given: dict[str, Any], kernel: Array, bias: Array | None) -> Bridge:
    """The bridge of arguments that are all ragged, or all plain, and whose shapes fit."""
    ragged = [name for name, array in given.items() if isinstance(array, _Batch)]
    if 0 < len(ragged) < len(given):
        raise DTypeError(
            f"{caller}: {', '.join(given)} must all be RaggedTensors or none, got only {ragged}."
        )
    values = {name: _values(array) for name, array in given.items()}
    bridge = bridge_of(caller, **values, kernel=kernel)
    check_shape(caller, "kernel", kernel, "side", "side", "side", "in_channels", "filters")
    if not 0 < kernel.shape[0] == kernel.shape[1] == kernel.shape[2]:
        raise ArgumentError(f"{caller}: kernel must start with a cube of cells, got {tuple(kernel.shape)}.")
    if bias is not None:
        check_shape(caller, "bias", bias, kernel.shape[4])
    for name, array in values.items():
        check_shape(caller, name, array, "points", kernel.shape[3] if name == "inp_features" else 3)
    rows = values["inp_features"].shape[0], values["inp_positions"].shape[0]
    if rows[0] != rows[1]:
        raise ArgumentError(
            f"{caller}: inp_features has {rows[0]} rows, but inp_positions has {rows[1]}. "
            "Give one of each for a point."
        )
    return bridge


def _constant(caller: str, name: str, array: Array | None) -> Array | None:
    return None if array is None else bridge_of(caller, **{name: array}).constant(array)


@eager
def _convolve_now(
    bridge: Bridge, x: Array, kernel: Array, bias: Array | None, clouds: Clouds, owners: tuple[Any, Any],
    *, caller: str, normalize: bool, transposed: bool,
) -> Array:  # fmt: skip
    with on_team(bridge.TEAM):
        link = Link(caller, clouds, x, kernel.shape[0], normalize, transposed, owners)
    return link.convolve(x, kernel, bias, transposed)


def _runs_on_gpu(kernel: Array) -> bool:
    """Whether the arrays are plain ones on a GPU, which no transform or mode of PyTorch's must see."""
    if (device := gpu_of(kernel)) is None or device.type != _device.KIND:
        return False
    from nervure._frameworks.torch_eager import PLAIN, transformed

    return type(bare(kernel)) in PLAIN and not transformed()


@eager
def _convolve_on_gpu(
    x: Array, kernel: Array, bias: Array | None, clouds: Clouds, owners: Clouds,
    *, caller: str, normalize: bool, transposed: bool,
) -> Array:  # fmt: skip
    from nervure._device.ops import entry_of

    entry_of(position_convolution)  # it says how to install what is missing
    from nervure.points._gpu.positions import link

    clouds, owners = Clouds(*map(bare, clouds)), Clouds(*map(bare, owners))
    way = link(caller, clouds, owners, x, kernel.shape[0], normalize, transposed)
    return way.convolve(x, kernel, bias, transposed)


def _describe(
    caller: str, features: Any, inp_positions: Any, out_positions: Any, voxel_size: Any, importance: Any,
    kernel: Array, bias: Array | None, *_: Any,
) -> Array:  # fmt: skip
    x, outputs = _values(features), _values(out_positions)
    check_shape(caller, "inp_features", x, "points", kernel.shape[3])
    check_shape(caller, "out_positions", outputs, "points", 3)
    return derived((outputs.shape[0], kernel.shape[4]), x.dtype, x, kernel, bias)


@hosted(describe=_describe)
def _convolve_positions(
    caller: str, features: Any, inp_positions: Any, out_positions: Any, voxel_size: Any, importance: Any,
    kernel: Array, bias: Array | None, offset: Array, normalize: bool, transposed: bool, owned: bool,
) -> Array:  # fmt: skip
    given = {"inp_features": features, "inp_positions": inp_positions, "out_positions": out_positions}
    bridge = _checked(caller, given, kernel, bias)
    x, inputs, outputs = map(_values, given.values())
    size = scalar(caller, "voxel_size", voxel_size)
    splits = [array.row_splits if isinstance(array, _Batch) else None for array in given.values()]
    arrays = inputs, outputs, offset, size, _values(importance), *splits
    clouds = Clouds(*[_constant(caller, *item) for item in zip(_CLOUDS, arrays, strict=True)])
    layer: dict[str, Any] = {"caller": caller, "normalize": bool(normalize), "transposed": transposed}
    if not tracing() and _runs_on_gpu(kernel):
        mine = Clouds(*arrays)._replace(voxel_size=voxel_size)
        return _convolve_on_gpu(beside(x, kernel), kernel, bias, clouds, mine, **layer)
    if tracing() or not all(array is None or isinstance(array, np.ndarray) for array in clouds):
        bridge = bridge_of(caller, inp_features=x, kernel=kernel, **dict(zip(_CLOUDS, clouds, strict=True)))
        return bridge.run(position_convolution, (x, kernel, bias, clouds), {**layer, "adjoint": False})
    owners = (inputs, outputs) if owned else (None, None)
    return _convolve_now(bridge, bridge.from_numpy(x), kernel, bias, clouds, owners, **layer)


def convolve_positions(
    caller: str, features: Any, inp_positions: Any, out_positions: Any, voxel_size: Any, importance: Any,
    kernel: Array, bias: Array | None, offset: Array, normalize: bool, transposed: bool,
) -> Array:  # fmt: skip
    """The result's values [M, filters]. Windows lie around the outputs or, if `transposed`, the inputs.

    A batch is given as objects with `values` and `row_splits`, such as TensorFlow's ragged tensors or ours.
    """
    x, inputs, outputs, importance = map(_taken_apart, (features, inp_positions, out_positions, importance))
    homes = [owner(_values(cloud)) for cloud in (inputs, outputs)]
    owned = not any(home is not None and home.NAME == "tensorflow" for home in homes)
    return _convolve_positions(
        caller, x, inputs, outputs, voxel_size, importance, kernel, bias, offset, normalize, transposed, owned
    )
