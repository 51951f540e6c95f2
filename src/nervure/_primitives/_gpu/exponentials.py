"""The denominator of a softmax in one pass, for losses that never store the softmax itself."""

import math

import triton.language as tl

from nervure._device.kernel import Block, helper, power_of_two, sums, widened

_TILE = 2048  # elements


def tile_for(classes: int) -> dict[str, int]:
    """A kernel's constants for lines that lie along memory: a tile's sides, and a divisor of `classes`."""
    width = power_of_two(classes, 8, _TILE)
    return {"lines": min(_TILE // width, 128), "width": width, "unit": math.gcd(classes, 8)}


@helper
def peak_and_log_sum(
    starts: Block, live: Block, classes: Block, step: Block, width: tl.constexpr
) -> tuple[Block, Block]:
    """For lines at the pointers `starts`, the greatest x and the logarithm of the sum of exp(x - peak)."""
    total = sums(live.shape, starts)
    peak = total - float("inf")
    for first in range(0, classes, width):
        at = first + tl.arange(0, width)[None, :].to(tl.int64)
        x = widened(tl.load(starts[:, None] + at * step, live[:, None] & (at < classes), -float("inf")))
        higher = tl.maximum(peak, tl.max(x, 1))
        shift = tl.where(higher == -float("inf"), 0, higher)
        total = total * tl.exp(peak - shift) + tl.sum(tl.exp(x - shift[:, None]), 1)
        peak = higher
    return peak, tl.log(total)
