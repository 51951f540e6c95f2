"""From a user's pooling arguments to an op's attributes: `source`, `target` and `window`."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, TypeAlias

from nervure._frameworks import bridge_of
from nervure._op import Array
from nervure.dense._checks import check_extent
from nervure.errors import ArgumentError, DTypeError

Ints: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | str | Sequence[int | tuple[int, int]]
OutputSize: TypeAlias = int | Sequence[int | None] | None

_LARGEST = 2**31 - 1


def _is_list(value: object) -> bool:
    return isinstance(value, (list, tuple))


def _source(caller: str, input: Array, axes: int | None, sizes: Any) -> tuple[int, ...]:
    """The sizes of the pooled axes. Without `axes`, they are as many as `sizes`, or all but the first two."""
    bridge_of(caller, input=input)
    if input is None:
        raise DTypeError(f"{caller}: input must be an array, got None.")
    shape = tuple(input.shape)
    if axes is not None and len(shape) - axes not in (1, 2):
        raise ArgumentError(
            f"{caller}: input must have {axes + 2} axes, or {axes + 1} without a batch, got shape {shape}."
        )
    axes = axes or (len(sizes) if _is_list(sizes) else len(shape) - 2)
    if not 0 < axes <= len(shape):
        raise ArgumentError(
            f"{caller}: cannot pool an input of shape {shape} by {sizes!r}. "
            "Give one size for each of its last axes."
        )
    if 0 in shape[-axes:]:
        raise ArgumentError(f"{caller}: the pooled axes must not be empty, got an input of shape {shape}.")
    return shape[-axes:]


def _each(caller: str, name: str, value: Any, axes: int) -> list[Any]:
    values = list(value) if _is_list(value) else [value]
    if len(values) not in (1, axes):
        raise ArgumentError(f"{caller}: {name} must be one number or {axes} of them, got {value!r}.")
    return values * (axes // len(values))


def _integer(caller: str, name: str, value: Any, least: int) -> int:
    if not isinstance(value, (int, Integral)) or not least <= int(value) <= _LARGEST:
        raise ArgumentError(f"{caller}: {name} must hold integers from {least} to {_LARGEST}, got {value!r}.")
    return int(value)


def _margins(caller: str, padding: Any, size: int, extent: int, stride: int) -> tuple[int, int]:
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            raise ArgumentError(f"{caller}: padding must be 'same', 'valid' or numbers, got {padding!r}.")
        total = max((size - 1) // stride * stride + extent - size, 0) if padding == "same" else 0
        return total // 2, total - total // 2
    lower, upper = _each(caller, "the padding of an axis", padding, 2)
    return _integer(caller, "padding", lower, -_LARGEST), _integer(caller, "padding", upper, -_LARGEST)


def sliding(
    caller: str, input: Array, axes: int | None, kernel_size: Ints, stride: Ints | None, padding: Padding,
    dilation: Ints, ceil_mode: bool,
) -> dict[str, Any]:  # fmt: skip
    source = _source(caller, input, axes, kernel_size)
    stride = kernel_size if stride is None or (isinstance(stride, (list, tuple)) and not stride) else stride
    kernels, strides, dilations = (
        [_integer(caller, name, number, 1) for number in _each(caller, name, value, len(source))]
        for name, value in (("kernel_size", kernel_size), ("stride", stride), ("dilation", dilation))
    )
    paddings, target, window = _each(caller, "padding", padding, len(source)), [], []
    for size, kernel, step, gap, margin in zip(source, kernels, strides, dilations, paddings, strict=True):
        extent = (kernel - 1) * gap + 1
        lower, upper = _margins(caller, margin, size, extent, step)
        room = size + lower + upper - extent
        outputs = room // step + 1
        # The extra window of `ceil_mode` must start before the real elements end.
        if ceil_mode and room % step and outputs * step < size + lower + min(upper, 0):
            outputs += 1
        if outputs < 1:
            raise ArgumentError(
                f"{caller}: a window that spans {extent} does not fit an axis of {size} with padding "
                f"({lower}, {upper}), in an input of shape {tuple(input.shape)}. Use a smaller kernel_size."
            )
        target.append(outputs)
        window += [kernel, step, gap, lower, upper]
    check_extent(caller, target)
    return {"source": source, "target": tuple(target), "window": tuple(window)}


def adaptive(caller: str, input: Array, axes: int | None, output_size: OutputSize) -> dict[str, Any]:
    source = _source(caller, input, axes, output_size)
    wanted = zip(source, _each(caller, "output_size", output_size, len(source)), strict=True)
    target = [size if new is None else _integer(caller, "output_size", new, 0) for size, new in wanted]
    check_extent(caller, target)
    return {"source": source, "target": tuple(target), "window": ()}
