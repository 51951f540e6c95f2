"""Max, average and sum pooling over any number of axes, with sliding or adaptive windows."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

from nervure._frameworks import apply
from nervure._frameworks.hosted import hosted
from nervure._frameworks.placement import gpu_of
from nervure._op import Array
from nervure.dense._cpu.pool_sum import PADDED_COUNT, REAL_COUNT
from nervure.dense._pool_geometry import Ints, OutputSize, Padding, adaptive, sliding
from nervure.dense._pool_ops import is_small, pool_maxima, pool_sums
from nervure.errors import ArgumentError

_INPUTS = {
    None: "the last axes of `input`: one for each size given, or with one number all those after (N, C)",
    1: "the last axis of `input`, (N, C, L) or (C, L)",
    2: "the last two axes of `input`, (N, C, H, W) or (C, H, W)",
    3: "the last three axes of `input`, (N, C, D, H, W) or (C, D, H, W)",
}


def _maxima(
    caller: str, input: Array, geometry: dict[str, Any], return_indices: bool, ties: str, propagate_nan: bool
) -> Any:
    if ties not in ("first", "all", "share"):
        raise ArgumentError(f"{caller}: ties must be 'first', 'all' or 'share', got {ties!r}.")
    compact = bool(propagate_nan) and not return_indices and is_small(**geometry) and gpu_of(input) is None
    out = apply(pool_maxima, input, **geometry, ties=ties, propagate_nan=bool(propagate_nan), compact=compact)
    return out if return_indices else out[0]


def _sums(input: Array, geometry: dict[str, Any], counted: str = "", divisor: float = 1.0) -> Array:
    return apply(pool_sums, input, **geometry, counted=counted, divisor=float(divisor), transposed=False)


def _family(axes: int | None) -> list[Callable[..., Any]]:
    """The four pooling functions for a number of axes, or with None for any number."""
    suffix = f"{axes}d" if axes else ""

    def max_pool(
        input: Array,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
        *,
        ties: str = "first",
        propagate_nan: bool = True,
    ) -> Any:
        """The maximum of each window over {input}.

        `padding` is "same", "valid", a number, or for each axis a number or a (lower, upper) pair; it never
        wins, and crops if negative. `return_indices` adds each winner's int64 index in its flattened plane.
        The gradient goes to the `"first"` maximum, in full to `"all"` of them, or they `"share"` it.
        Without `propagate_nan`, any number beats NaN.
        """
        name = "max_pool" + suffix
        geometry = sliding(name, input, axes, kernel_size, stride, padding, dilation, ceil_mode)
        return _maxima(name, input, geometry, return_indices, ties, propagate_nan)

    def avg_pool(
        input: Array,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: float | None = None,
    ) -> Array:
        """The mean of each window over {input}.

        `padding` is "same", "valid", a number, or for each axis a number or a (lower, upper) pair; it adds
        zeros, which count unless `count_include_pad` is false, and crops if negative.
        """
        name = "avg_pool" + suffix
        geometry = sliding(name, input, axes, kernel_size, stride, padding, 1, ceil_mode)
        if divisor_override is None:
            return _sums(input, geometry, PADDED_COUNT if count_include_pad else REAL_COUNT)
        if not isinstance(divisor_override, (int, Real)) or not 0 < abs(divisor_override) < math.inf:
            raise ArgumentError(
                f"{name}: divisor_override must be a nonzero number, got {divisor_override!r}."
            )
        return _sums(input, geometry, divisor=divisor_override)

    def adaptive_max_pool(
        input: Array,
        output_size: OutputSize,
        return_indices: bool = False,
        *,
        ties: str = "first",
        propagate_nan: bool = True,
    ) -> Any:
        """Max pooling to `output_size`, in which None keeps a size, over {input}.

        Output i of m covers the inputs from floor(i·n/m) up to ceil((i + 1)·n/m). Options are `max_pool`'s.
        """
        name = "adaptive_max_pool" + suffix
        geometry = adaptive(name, input, axes, output_size)
        return _maxima(name, input, geometry, return_indices, ties, propagate_nan)

    def adaptive_avg_pool(input: Array, output_size: OutputSize) -> Array:
        """Average pooling to `output_size`, in which None keeps a size, over {input}.

        Output i of m covers the inputs from floor(i·n/m) up to ceil((i + 1)·n/m).
        """
        return _sums(input, adaptive("adaptive_avg_pool" + suffix, input, axes, output_size), REAL_COUNT)

    functions: list[Callable[..., Any]] = [max_pool, avg_pool, adaptive_max_pool, adaptive_avg_pool]
    for function in functions:
        function.__name__ = function.__qualname__ = function.__name__ + suffix  # so that it can be pickled
        function.__doc__ = function.__doc__ and function.__doc__.format(input=_INPUTS[axes])
    return [*map(hosted, functions)]


max_pool, avg_pool, adaptive_max_pool, adaptive_avg_pool = _family(None)
max_pool1d, avg_pool1d, adaptive_max_pool1d, adaptive_avg_pool1d = _family(1)
max_pool2d, avg_pool2d, adaptive_max_pool2d, adaptive_avg_pool2d = _family(2)
max_pool3d, avg_pool3d, adaptive_max_pool3d, adaptive_avg_pool3d = _family(3)


@hosted
def sum_pool(
    input: Array, kernel_size: Ints, stride: Ints | None = None, padding: Padding = 0, ceil_mode: bool = False
) -> Array:
    """The sum of each window over the last axes of `input`. The arguments are those of `avg_pool`."""
    return _sums(input, sliding("sum_pool", input, None, kernel_size, stride, padding, 1, ceil_mode))
