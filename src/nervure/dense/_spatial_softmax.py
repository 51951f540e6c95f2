"""Spatial softmax: the expected position in each of a stack of fields."""

import math
from contextlib import nullcontext
from numbers import Real

import numpy as np

from nervure._frameworks import NUMPY, bridge_of
from nervure._frameworks.casts import rounded, widened
from nervure._frameworks.hosted import hosted
from nervure._op import Array
from nervure._primitives.constants import brought, placing
from nervure._primitives.matmul import matmul
from nervure.dense import _softmax
from nervure.errors import ArgumentError, DTypeError

_FLOOR = -1000  # its exponential is exactly 0


def _per_field(temperature: Array, fields: tuple[int, ...]) -> Array:
    sizes = zip(temperature.shape[::-1][: len(fields)], fields[::-1][: temperature.ndim], strict=True)
    too_many = temperature.ndim > len(fields) and tuple(temperature.shape) != (1,)
    if too_many or any(size != 1 and size != full for size, full in sizes):
        raise ArgumentError(
            f"spatial_softmax: temperature must broadcast to the fields' shape {fields}, "
            f"got {tuple(temperature.shape)}."
        )
    return temperature[..., None] if fields else temperature.reshape(1)


@hosted
def spatial_softmax(input: Array, temperature: float | Array = 1.0, *, normalize: bool = True) -> Array:
    """The mean position (y, x) under a softmax over each field of `input`, from (..., H, W) to (..., 2).

    Positions run from -1 to 1 along each axis. The weights are `softmax(field / temperature)`, or without
    `normalize` that quotient itself. `temperature` is a positive number, or an array that broadcasts to the
    leading axes and gets a gradient.
    """
    constant = isinstance(temperature, (float, Real))
    bridge = bridge_of("spatial_softmax", input=input, temperature=None if constant else temperature)
    if input is None or temperature is None:
        raise DTypeError("spatial_softmax: input and temperature must not be None.")
    if constant and not 0 < temperature < math.inf:
        raise ArgumentError(f"spatial_softmax: temperature must be positive and finite, got {temperature}.")
    if input.ndim < 2 or 0 in input.shape[-2:]:
        raise ArgumentError(
            f"spatial_softmax: input must be (..., H, W) with H and W at least 1, got {tuple(input.shape)}."
        )
    xp, (*fields, rows, columns) = bridge.namespace, input.shape
    input = bridge.from_numpy(input)
    x = widened(input).reshape(*fields, rows * columns)
    if x.dtype not in (xp.float32, xp.float64):
        raise DTypeError(
            f"spatial_softmax: input must be float16, bfloat16, float32 or float64, got {x.dtype}. "
            "Cast it first."
        )

    if constant:
        temperature = float(temperature)
    else:
        temperature = xp.astype(
            _per_field(bridge.from_numpy(brought(temperature, x)), tuple(fields)), x.dtype
        )
    if not normalize:
        weights = x / temperature
    elif constant and temperature >= 1:
        weights = _softmax.softmax(x if temperature == 1 else x / temperature, -1)
    else:
        # The peak goes first, or a small temperature would overflow. The floor keeps -inf, whose weight is
        # 0, out of the temperature's gradient.
        if not constant:
            x, temperature = xp.where(temperature < 0, -x, x), xp.abs(temperature)
        with np.errstate(all="ignore") if bridge is NUMPY else nullcontext():
            x, floor = (
                x - xp.max(bridge.detach(x), axis=-1, keepdims=True),
                _FLOOR * bridge.detach(temperature),
            )
        weights = _softmax.softmax(xp.where(x < floor, floor, x) / temperature, -1)
    down, across = (xp.linspace(-1, 1, size, dtype=x.dtype, **placing(x)) for size in (rows, columns))
    grid = xp.broadcast_arrays(down[:, None], across)
    return rounded(matmul(weights, xp.stack(grid, axis=-1).reshape(rows * columns, 2)), input)
