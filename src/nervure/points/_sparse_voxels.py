"""Convolution, pooling and instance norm of a `VoxelTensor`.

Each gives what its dense namesake gives on an endless grid with zeros in the empty voxels, at the voxels that
it returns. A `weight` is [kx, ky, kz, in_channels, out_channels], and a `bias` is [out_channels].
"""

import math
import operator
from typing import Any

from nervure._frameworks import bridge_of, tracing
from nervure._frameworks.casts import rounded, widened
from nervure._frameworks.hosted import hosted
from nervure._op import Array
from nervure._runtime.team import on_team
from nervure.errors import ArgumentError, DTypeError
from nervure.points._arguments import check_shape, count, number
from nervure.points._sparse_lattice import LARGEST_STEP, MOST_ELEMENTS, Triple, Window
from nervure.points._sparse_maps import KernelMap
from nervure.points._sparse_ops import convolve, pool
from nervure.points._voxel_tensor import VoxelSet, VoxelTensor

Sizes = int | tuple[int, ...] | list[int]


def _triple(caller: str, name: str, value: Any, least: int) -> Triple:
    given = value if isinstance(value, (tuple, list)) else [value]
    # `index` fixes a compiler's symbol at its value: a window is a key, and must be the same at every call.
    values = [operator.index(count(caller, name, v, least)) for v in given]
    if len(values) not in (1, 3) or max(values) > LARGEST_STEP:
        raise ArgumentError(
            f"{caller}: {name} must be one integer or three, of at most {LARGEST_STEP}, got {value!r}."
        )
    return tuple(values) * (3 // len(values))


def window_of(caller: str, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes) -> Window:
    size = _triple(caller, "kernel_size", kernel_size, 1)
    if math.prod(size) > MOST_ELEMENTS:
        raise ArgumentError(f"{caller}: kernel_size may hold {MOST_ELEMENTS} cells at most, got {size}.")
    return Window(
        size,
        _triple(caller, "stride", stride, 1),
        _triple(caller, "padding", padding, 0),
        _triple(caller, "dilation", dilation, 1),
    )


def check_input(caller: str, input: Any) -> None:
    if not isinstance(input, VoxelTensor):
        raise DTypeError(
            f"{caller}: input must be a VoxelTensor, got {type(input).__name__}. "
            "Make one with VoxelTensor(features, coordinates)."
        )


def _kernel_size(caller: str, input: VoxelTensor, weight: Array, bias: Array | None) -> Triple:
    check_input(caller, input)
    bridge_of(caller, weight=weight, bias=bias)
    if weight is None:
        raise DTypeError(f"{caller}: weight must be an array, got None.")
    check_shape(caller, "weight", weight, "kx", "ky", "kz", "in_channels", "out_channels")
    if any(size is None for size in tuple(weight.shape)[:3]):
        raise ArgumentError(
            f"{caller}: the first three sizes of weight choose the kernel map, so they must be known in a "
            f"graph, got shape {tuple(weight.shape)}. Give them with tf.ensure_shape."
        )
    return tuple(operator.index(size) for size in tuple(weight.shape)[:3])


def _outputs(caller: str, input: VoxelTensor, onto: Any, window: Window, transposed: bool) -> VoxelSet:
    if onto is None:
        return input.voxels._reached(caller, window, transposed)
    if not isinstance(onto, (VoxelSet, VoxelTensor)):
        raise DTypeError(f"{caller}: onto must be a VoxelSet or a VoxelTensor, got {type(onto).__name__}.")
    return (onto if isinstance(onto, VoxelSet) else onto.voxels)._beside(input.features)


def _map(caller: str, input: VoxelTensor, fine: VoxelSet, coarse: VoxelSet, window: Window) -> KernelMap:
    if tracing():
        return fine._map_to(caller, coarse, window)
    with on_team(bridge_of(caller, features=input.features).TEAM):
        return fine._map_to(caller, coarse, window)


def submanifold_conv3d(
    input: VoxelTensor, weight: Array, bias: Array | None = None, dilation: Sizes = 1
) -> VoxelTensor:
    """A convolution whose result lies on the input's voxels. The centre of a side is cell `(k - 1) // 2`."""
    caller = "submanifold_conv3d"
    window = window_of(caller, _kernel_size(caller, input, weight, bias), 1, 0, dilation)
    padding = tuple((size - 1) // 2 * step for size, step in zip(window.size, window.dilation, strict=True))
    pairs = _map(
        caller,
        input,
        input.voxels,
        input.voxels,
        Window(window.size, window.stride, padding, window.dilation),
    )
    return input.replace_feature(convolve(caller, input.features, weight, bias, pairs, window.size))


def sparse_conv3d(
    input: VoxelTensor,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    *,
    onto: VoxelSet | VoxelTensor | None = None,
) -> VoxelTensor:
    """Output voxel `o` meets input voxel `o * stride - padding + tap * dilation`.

    The result lies on every voxel that meets an input, in order of item, x, y and z, or else on `onto`.
    """
    caller = "sparse_conv3d"
    window = window_of(caller, _kernel_size(caller, input, weight, bias), stride, padding, dilation)
    outputs = _outputs(caller, input, onto, window, False)
    pairs = _map(caller, input, input.voxels, outputs, window)
    return VoxelTensor(convolve(caller, input.features, weight, bias, pairs, window.size), outputs)


def sparse_conv_transpose3d(
    input: VoxelTensor,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    *,
    onto: VoxelSet | VoxelTensor | None = None,
) -> VoxelTensor:
    """Input voxel `i` meets output voxel `i * stride - padding + tap * dilation`.

    The result lies on every voxel that meets an input, or else on `onto`. Given the input of a
    `sparse_conv3d` or a pooling with the same window, it runs back along that kernel map.
    """
    caller = "sparse_conv_transpose3d"
    window = window_of(caller, _kernel_size(caller, input, weight, bias), stride, padding, dilation)
    outputs = _outputs(caller, input, onto, window, True)
    pairs = _map(caller, input, outputs, input.voxels, window)
    return VoxelTensor(
        convolve(caller, input.features, weight, bias, pairs, window.size, reverse=True), outputs
    )


def _pool(
    caller: str, reduce: str, input: VoxelTensor,
    size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes,
) -> VoxelTensor:  # fmt: skip
    check_input(caller, input)
    window = window_of(caller, size, size if stride is None else stride, padding, dilation)
    outputs = input.voxels._reached(caller, window, False)
    pairs = _map(caller, input, input.voxels, outputs, window)
    return VoxelTensor(pool(caller, input.features, pairs, reduce), outputs)


def sparse_max_pool3d(
    input: VoxelTensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
) -> VoxelTensor:
    """The maximum over the occupied voxels of each window. `stride` defaults to `kernel_size`."""
    return _pool("sparse_max_pool3d", "max", input, kernel_size, stride, padding, dilation)


def sparse_avg_pool3d(
    input: VoxelTensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
) -> VoxelTensor:
    """The mean over the occupied voxels of each window. `stride` defaults to `kernel_size`."""
    return _pool("sparse_avg_pool3d", "mean", input, kernel_size, stride, padding, dilation)


def sparse_global_pool(input: VoxelTensor, reduce: str = "mean") -> Array:
    """The "mean", "sum" or "max" [B, C] over each batch item's voxels. An empty item gives zeros."""
    check_input("sparse_global_pool", input)
    return pool("sparse_global_pool", input.features, input.voxels._map_to_items, reduce)


@hosted
def _instance_norm(x: Array, weight: Array | None, bias: Array | None, eps: float, items: KernelMap) -> Array:
    caller = "sparse_instance_norm"
    bridge = bridge_of(caller, features=x, weight=weight, bias=bias)
    if not 0 <= (eps := number(caller, "eps", eps)) < math.inf:
        raise ArgumentError(f"{caller}: eps must be finite and not negative, got {eps}.")
    for name, array in (("weight", weight), ("bias", bias)):
        if array is not None:
            check_shape(caller, name, array, x.shape[1])
    given = bridge.from_numpy(x)
    x = widened(given)  # the squares would overflow float16, and the differences lose their digits
    x = x - pool(caller, pool(caller, x, items, "mean"), items, "sum", reverse=True)
    gain = (pool(caller, x * x, items, "mean") + eps) ** -0.5
    if weight is not None:
        gain = gain * widened(bridge.from_numpy(weight))
    x = x * pool(caller, gain, items, "sum", reverse=True)
    return rounded(x if bias is None else x + widened(bridge.from_numpy(bias)), given)


def sparse_instance_norm(
    input: VoxelTensor, weight: Array | None = None, bias: Array | None = None, eps: float = 1e-5
) -> VoxelTensor:
    """Normalise each channel over each batch item's voxels. `weight` and `bias` are [C]."""
    check_input("sparse_instance_norm", input)
    return input.replace_feature(
        _instance_norm(input.features, weight, bias, eps, input.voxels._map_to_items)
    )
