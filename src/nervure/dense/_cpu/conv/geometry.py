"""What every algorithm is given, and what it offers in return."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nervure._runtime import cpu, memory

ITEMS = 32  # enough to share evenly among threads
_ITEM_CYCLES = 1 << 16  # below this an item does not repay its set-up
_PARTIAL_BYTES = 8 << 20
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


class Geometry(NamedTuple):
    """The shapes of a convolution. `padding` is that before each axis: `target` implies the rest."""

    batch: int
    groups: int
    in_channels: int  # in one group, like out_channels
    out_channels: int
    source: tuple[int, ...]
    target: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    transposed: bool
    itemsize: int  # of sums and scratch
    half: bool  # whether the input, the output and the weight are half precision

    @property
    def dtype(self) -> np.dtype:
        """Of sums and scratch, and of the bias and the gradients that a plan is given."""
        return _FLOAT32 if self.itemsize == 4 else _FLOAT64

    @property
    def depthwise(self) -> bool:
        return self.groups > 1 and self.in_channels == self.out_channels == 1

    @property
    def lanes(self) -> int:
        return cpu.VECTOR_BYTES // self.itemsize

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def weights(self) -> int:
        return self.groups * self.out_channels * self.in_channels * self.taps

    def simplified(self) -> "Geometry":
        """The same convolution, along one axis if it only mixes the channels of each pixel."""
        if self.taps * math.prod(self.stride) > 1 or any(self.padding) or self.source != self.target:
            return self
        size, one = (math.prod(self.source),), (1,)
        return self._replace(source=size, target=size, kernel=one, stride=one, padding=(0,), dilation=one)


class Plan(NamedTuple):
    """One way to compute a convolution, or its weight gradient.

    `run(x, y, weight, bias)` fills `y` or, for the gradient, `weight` and `bias`. It returns False if NaN or
    infinity may have spread to results that do not depend on them, and another plan must do the work again.
    """

    cycles: float  # an estimate for one core, good enough to choose among plans
    scratch: int  # bytes: what threads share, and one thread's own
    tiles: str
    split: str
    run: Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], bool]


def pieces(total: Any, size: Any) -> Any:
    """The pieces of `size` that cover `total`, in plans and in traced functions."""
    return (total + size - 1) // size


def odd_pitch(size: int, unit: int) -> int:
    """`size` in an odd number of units, so that rows this far apart fall in different sets of a cache."""
    return int(pieces(size, unit) | 1) * unit


def even(total: int, most: int) -> int:
    """The size, at most `most`, of the fewest and most nearly equal parts of `total`."""
    return int(pieces(total, pieces(total, max(1, most))))


def items_for(cycles: float) -> int:
    """The items that this much work is best cut into. It leaves the threads out, as results must."""
    return max(1, min(ITEMS, int(cycles) // _ITEM_CYCLES))


def chunks_for(g: Geometry, boxes: int, wanted: int, thrift: int) -> int:
    """The partial sums of a weight gradient: about `wanted`, each over as many of the boxes."""
    return even(boxes, min(boxes, wanted, _PARTIAL_BYTES // (g.weights * g.itemsize * thrift)))


def partial_bytes(g: Geometry, chunks: int) -> int:
    """Of the partial sums and, in half precision, of their total before it is rounded."""
    return ((chunks > 1) * chunks * (g.weights + g.groups * g.out_channels) + g.half * g.weights) * g.itemsize


def sum_of_chunks(
    chunks: int, fill: Callable[[np.ndarray, np.ndarray], None], weight: np.ndarray, bias: np.ndarray
) -> None:
    """Have `fill` write `chunks` partial gradients one after another, and add them in that order."""
    if chunks == 1:
        fill(weight, bias)
        return
    weights, biases = (memory.empty((chunks, *result.shape), result.dtype) for result in (weight, bias))
    fill(weights, biases)
    with np.errstate(all="ignore"):
        np.add.reduce(weights, axis=0, out=weight)
        np.add.reduce(biases, axis=0, out=bias)


def all_finite(array: np.ndarray) -> bool:
    """With no array of flags: the least and the greatest value are NaN if any is."""
    return math.isfinite(array.min()) and math.isfinite(array.max())


def spelt(sizes: tuple[int, ...]) -> str:
    return " x ".join(map(str, sizes))
