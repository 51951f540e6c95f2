"""Elementary functions for kernels, on float32 and float64 scalars and vectors, without branches.

NaN, infinities, signed zeros and subnormals behave as in C. Errors are in units in the last place (ulps),
measured with fused multiply-adds: over every float32, and on samples of float64. Each polynomial is a
minimax fit of its function's relative error, lowest power first, keyed by the width of the float.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types

from nervure._runtime.simd import fma, greater_of, lesser_of, where
from nervure._runtime.tracing import traced
from nervure._runtime.values import Value

# fmt: off
# (exp(r) - 1 - r) / r**2 for |r| <= log(2) / 2
_EXP = {
    32: (0.49999994, 0.16666521, 0.04166827, 0.008368677, 0.0013820411),
    64: (0.5000000000000011, 0.16666666666666435, 0.041666666666527, 0.008333333333481012,
         0.0013888888944345462, 0.00019841269534168248, 2.4801492430127723e-05, 2.755756260802355e-06,
         2.7630469828038506e-07, 2.5007400471470554e-08),
}
# (2 atanh(s) / s - 2) / s**2 in powers of s**2, for |s| <= 3 - sqrt(8)
_LOG = {
    32: (0.66666776, 0.3997758, 0.29870942),
    64: (0.6666666666666734, 0.3999999999941637, 0.28571428742135024, 0.2222219859015332,
         0.18183563802993377, 0.1531405644462943, 0.1479595437908907),
}
# erf(x) / x - 1 in powers of x**2, for |x| <= 1
_ERF = {
    32: (0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.0051871627, -0.0007997865, 7.8069745e-05),
    64: (0.12837916709551256, -0.37612638903183354, 0.11283791670937436, -0.026866170642030573,
         0.005223977597233294, -0.0008548325503556646, 0.0001205528087416568, -1.4924469245778625e-05,
         1.6444148186479366e-06, -1.6183605586986454e-07, 1.3613426315589499e-08, -7.598705272475122e-10),
}
# (x + k) exp(x**2) erfc(x) in powers of (x - k) / (x + k), from 0 to where erfc is 0
_ERFC_PIVOT, _ERFC_END = {32: 2.0, 64: 4.0}, {32: 10.5, 64: 28.0}
_ERFC = {
    32: (1.0215827, -0.6871609, 0.27946994, -0.036435977, -0.021484956, 0.0064401296, 0.0029820884,
         -0.00075792323, -0.0004645639),
    64: (1.095995661000491, -0.976548729080882, 0.7732087022652541, -0.5408538313132429, 0.3308515878771727,
         -0.17401093723972297, 0.07638151492558201, -0.026370053340403554, 0.006112055493450123,
         -0.0002809589053152036, -0.00045505174485259404, 0.00017681327646321625, -3.6384957007938677e-06,
         -1.886328625228969e-05, 4.701638260645842e-06, 1.4311397302666175e-06, -8.553336542920136e-07,
         -8.698431817428299e-08, 1.2968584963574073e-07, 1.0964852319068265e-08, -1.5642702901488087e-08,
         -3.5617588122239663e-09),
}
# fmt: on

# log(2) in two pieces. The first is short, so that its product with any exponent is exact.
_LN2_HIGH, _LN2_LOW = (
    {32: 22713 / 2**15, 64: 2977044471 / 2**32},
    {32: 1.4286068e-06, 64: 1.9082149292705877e-10},
)
_LN2 = math.log(2)


def _format(x: Value) -> tuple[int, int, Any]:
    """The bits of the fraction, the bias of the exponent, and the unsigned type of the same width."""
    return (23, 127, types.uint32) if x.bits == 32 else (52, 1023, types.uint64)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule, lowest power first. For traced functions."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


@traced
def copysign(magnitude: Value, sign: Value) -> Value:
    return magnitude.intrinsic("copysign", magnitude.like(sign))


@traced
def clip(x: Value, low: Any, high: Any) -> Value:
    """`x` held within `low` and `high`. NaN stays NaN."""
    return lesser_of(high, greater_of(low, x))


def _reduce(x: Value, offset: int) -> tuple[Value, Value]:
    """For x = n log(2) + r: an integer whose low bits hold n + `offset`, and exp(r) - 1."""
    fraction, _, word = _format(x)
    rounder = 1.5 * 2.0**fraction + offset  # adding it leaves no bits below the point
    rounded = fma(x, 1 / _LN2, rounder)
    n = rounded - rounder
    r = fma(n, -_LN2_LOW[x.bits], fma(n, -_LN2_HIGH[x.bits], x))
    return rounded.view(word), fma(polynomial(r, _EXP[x.bits]), r * r, r)


def _power_of_two(biased: Value, like: Value) -> Value:
    return (biased << _format(like)[0]).view(like.dtype)


@traced
def exp(x: Value) -> Value:
    """e**x, within 1.1 ulps."""
    fraction, bias, _ = _format(x)
    biased, rest = _reduce(clip(x, -(bias + fraction + 1) * _LN2, (bias + 2) * _LN2), 2 * bias)
    # 2**n is applied in halves: each is a normal number even where the result is subnormal or infinite.
    half = biased >> 1
    first = _power_of_two(half, x)
    return fma(rest, first, first) * _power_of_two(biased - half, x)


@traced
def exp_nonpositive(x: Value) -> Value:
    """e**x for x <= 0 or NaN, within 1.1 ulps, and cheaper than `exp`.

    It is exactly 1 at 0, and exactly 0 where the result would be subnormal, which no step computes.
    """
    _, bias, _ = _format(x)
    lowest = np.nextafter(np.dtype(f"f{x.bits // 8}").type((1 - bias) * _LN2), 0)
    # At -bias * log(2) the exponent's bits are all zero, and so is the scale.
    biased, rest = _reduce(where(x < float(lowest), -bias * _LN2, x), bias)
    scale = _power_of_two(biased, x)
    return fma(rest, scale, scale)


@traced
def expm1(x: Value) -> Value:
    """e**x - 1, within 2 ulps."""
    fraction, bias, _ = _format(x)
    biased, rest = _reduce(clip(x, -fraction, (bias + 1.25) * _LN2), bias - 1)
    half_scale = _power_of_two(biased, x)  # the whole would overflow before the result does
    return where(abs(x) < 2.0 ** -(fraction + 2), x, fma(rest, half_scale, half_scale - 0.5) * 2)


def _log(x: Value, correction: Value | None) -> Value:
    """log(x) + `correction`, which is added before the last roundings."""
    fraction, bias, word = _format(x)
    small = x < 2.0 ** (1 - bias)
    # x = 2**n (1 + f) with 1 + f between sqrt(1/2) and sqrt(2).
    root = x.like(math.sqrt(0.5)).view(word)
    bits = where(small, x * 2.0**fraction, x).view(word) + (x.like(1).view(word) - root)
    f = ((bits & (2**fraction - 1)) + root).view(x.dtype) - 1
    # AVX2 cannot convert 64-bit integers, so the exponent is read as the low bits of a float.
    n = ((bits >> fraction) | x.like(2.0**fraction).view(word)).view(x.dtype)
    n = n - where(small, x.like(2.0**fraction + bias + fraction), 2.0**fraction + bias)
    s, half_square = f / (f + 2), 0.5 * f * f
    low = n * _LN2_LOW[x.bits] if correction is None else fma(n, _LN2_LOW[x.bits], correction)
    low = fma(s, fma(polynomial(s * s, _LOG[x.bits]), s * s, half_square), low)
    result = fma(n, _LN2_HIGH[x.bits], f - (half_square - low))
    return where(x > 0, where(x < math.inf, result, x), where(x == 0, x.like(-math.inf), math.nan))


@traced
def log(x: Value) -> Value:
    """The natural logarithm, within 1 ulps."""
    return _log(x, None)


@traced
def log1p(x: Value) -> Value:
    """log(1 + x), within 1 ulps."""
    total = x + 1
    return where(total == 1, x, _log(total, (x - (total - 1)) / total))


@traced
def sigmoid(x: Value) -> Value:
    """1 / (1 + e**-x), within 2.5 ulps."""
    small = exp(-abs(x))
    return where(x > 0, 1, small) / (small + 1)


@traced
def tanh(x: Value) -> Value:
    """The hyperbolic tangent, within 3 ulps."""
    fraction, bias, _ = _format(x)
    biased, rest = _reduce(2 * lesser_of(fraction / 2, abs(x)), bias)
    scale = _power_of_two(biased, x)
    grown = fma(rest, scale, scale - 1)
    return copysign(grown / (grown + 2), x)


@traced
def erfcx(x: Value) -> Value:
    """e**(x*x) erfc(x), for x from 0 to where erfc is 0: 10.5 in float32 and 28 in float64."""
    inverse = 1 / (x + _ERFC_PIVOT[x.bits])
    return polynomial((x - _ERFC_PIVOT[x.bits]) * inverse, _ERFC[x.bits]) * inverse


@traced
def erfc(x: Value) -> Value:
    """1 - erf(x), within 8 ulps."""
    size = lesser_of(_ERFC_END[x.bits], abs(x))
    square, scaled = size * size, erfcx(size)
    # The exponential would magnify the rounding of the square, so that is put back.
    tail = exp(-square) * fma(fma(-size, size, square), scaled, scaled)
    return where(x < 0, 2 - tail, tail)


@traced
def erf(x: Value) -> Value:
    """The error function, within 1.5 ulps."""
    size = lesser_of(6, abs(x))
    near = fma(polynomial(size * size, _ERF[x.bits]), size, size)
    far = fma(-exp_nonpositive(-size * size), erfcx(size), 1)
    return copysign(where(size < 1, near, far), x)
