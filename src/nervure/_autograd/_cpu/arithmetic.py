"""The four operators on half-precision arrays, for the layouts that layers use most."""

import math

import numpy as np

from nervure._runtime.convert import widened
from nervure._runtime.kernel import Floats, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import full, item, lanes, load, store

_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE = range(4)
_CODES = {np.add: _ADD, np.subtract: _SUBTRACT, np.multiply: _MULTIPLY, np.divide: _DIVIDE}
_RUN = 4096  # the length of a row where the shapes set none


@kernel
def _combine(
    start: int, stop: int, out: Floats, a: Floats, b: Floats,
    columns: int, stride: int, spread: int, code: int, swapped: int,
) -> None:  # fmt: skip
    # The options are not constants: memory sets the pace, and each constant would cost a compilation.
    step = lanes(a)
    for row in range(start, stop):
        first = row * columns
        length = min(columns, len(a) - first)
        for column in range(0, length, step):
            count = min(step, length - column)
            x = load(a, first + column, count)
            y = full(a, item(b, row * stride)) if spread else load(b, row * stride + column, count)
            if swapped:
                x, y = y, x
            if code == _ADD:
                x = x + y
            elif code == _SUBTRACT:
                x = x - y
            elif code == _MULTIPLY:
                x = x * y
            else:
                x = x / y
            store(out, first + column, x, count)


def _layout(shape: tuple[int, ...], other: tuple[int, ...]) -> tuple[int, int, int] | None:
    """The columns of a row, the stride of `other` between rows, and whether it has one value for each."""
    other = (1,) * (len(shape) - len(other)) + other
    if other == shape:
        return _RUN, _RUN, False
    if math.prod(other) == 1:
        return _RUN, 0, True
    for axis in range(1, len(shape)):
        if other == (1,) * axis + shape[axis:]:
            return math.prod(shape[axis:]), 0, False
        if other == shape[:axis] + (1,) * (len(shape) - axis):
            return math.prod(shape[axis:]), 1, True
    return None


def combine(function: np.ufunc, out: np.ndarray, a: np.ndarray, b: np.ndarray) -> bool:
    """Fill `out`, which is not empty, with `function(a, b)` if the kernel can, and say whether it could."""
    swapped = a.shape != out.shape
    a, b = (b, a) if swapped else (a, b)
    if function not in _CODES or a.shape != out.shape or not (a.flags.c_contiguous and b.flags.c_contiguous):
        return False
    if (layout := _layout(out.shape, b.shape)) is None:
        return False
    b = b if b.size == a.size else widened(b)  # a single number is float32 already
    launch(
        _combine, -(-a.size // layout[0]), a.size, out, a, b, *map(int, (*layout, _CODES[function], swapped))
    )
    return True
