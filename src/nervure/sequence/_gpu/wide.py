"""Numbers as pairs (fraction, power), which stand for fraction * 2**power, as in `_cpu.wide`.

The power is a whole number in a float, or -inf for zero. Unlike logarithms, these keep their precision
however small a probability is, and adding them takes no logarithm.
"""

from typing import TypeAlias

import triton.language as tl

from nervure._device.kernel import Block, helper

Wide: TypeAlias = Block  # a pair of them; Triton evaluates annotations, and refuses `tuple[...]`


@helper
def finite(power: Block) -> Block:
    """A power that can be subtracted from others that are no greater."""
    return tl.where(power == -float("inf"), 0, power)


@helper
def exp(x: Block) -> Wide:
    x *= 1.4426950408889634
    power = tl.floor(x)
    return tl.exp2(tl.where(power == -float("inf"), 0, x - power)), power


@helper
def log(x: Wide) -> Block:
    return tl.log(x[0].to(tl.float64)) + x[1].to(tl.float64) * 0.6931471805599453


@helper
def plus(a: Wide, b: Wide) -> Wide:
    power = tl.maximum(a[1], b[1])
    return a[0] * tl.exp2(a[1] - finite(power)) + b[0] * tl.exp2(b[1] - finite(power)), power


@helper
def times(a: Wide, b: Wide) -> Wide:
    """The product, with its fraction brought back between 1 and 2."""
    fraction = a[0] * b[0]
    digits: tl.constexpr = fraction.dtype.fp_mantissa_width
    bits = fraction.to(tl.int64 if fraction.dtype == tl.float64 else tl.int32, bitcast=True)
    shift = (bits >> digits) - fraction.dtype.exponent_bias
    return (bits - (shift << digits)).to(fraction.dtype, bitcast=True), a[1] + b[1] + shift.to(fraction.dtype)
