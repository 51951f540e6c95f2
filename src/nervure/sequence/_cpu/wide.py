"""Probabilities of any size, as a fraction near 1 and a power of two. For traced functions.

The probabilities of one CTC frame span thousands of powers of ten, so no common scale can hold them.
Logarithms can, but each sum then costs an exp and a log, and keeps fewer digits as the sequence grows.
Here a sum takes ten plain instructions and keeps them all. The power is a float, and -inf stands for zero.
"""

import math
from typing import NamedTuple

from nervure._runtime import maths
from nervure._runtime.simd import fma, greater_of, lesser_of, load, shuffle, store, where
from nervure._runtime.tracing import Memory
from nervure._runtime.values import Value

NEGLIGIBLE = -64.0  # a term this many powers below another is under the rounding of float64


def power_of_two(power: Value) -> Value:
    """2**power for a whole number in the range of normal floats."""
    digits, bias, word = maths._format(power)
    return ((power + (1.5 * 2.0**digits + bias)).view(word) << digits).view(power.dtype)


class Wide(NamedTuple):
    fraction: Value
    power: Value

    @staticmethod
    def exp(x: Value) -> "Wide":
        """e**x for x below infinity."""
        power = (x * (1 / math.log(2))).intrinsic("rint")
        rest = fma(power, -maths._LN2_LOW[x.bits], fma(power, -maths._LN2_HIGH[x.bits], x))
        # Where x is -inf, or too large to have digits after the point, the power is the whole answer.
        rest = lesser_of(greater_of(rest, -0.35), 0.35)
        return Wide(fma(maths.polynomial(rest, maths._EXP[x.bits]), rest * rest, rest) + 1, power)

    @staticmethod
    def zero(like: Value) -> "Wide":
        return Wide(like.like(1), like.like(-math.inf))

    @staticmethod
    def load(array: Memory, at: Value) -> "Wide":
        return Wide(load(array, at), load(array, at + array.lanes))

    def store(self, array: Memory, at: Value) -> None:
        store(array, at, self.fraction)
        store(array, at + array.lanes, self.power)

    def plus(self, other: "Wide") -> "Wide":
        gap = self.power - other.power  # NaN for two zeros
        larger, smaller = (
            where(gap > 0, self.fraction, other.fraction),
            where(gap > 0, other.fraction, self.fraction),
        )
        scale = power_of_two(greater_of(-abs(gap), NEGLIGIBLE))
        return Wide(fma(smaller, scale, larger), greater_of(self.power, other.power))

    def times(self, other: "Wide") -> "Wide":
        return Wide(self.fraction * other.fraction, self.power + other.power)

    def normalised(self) -> "Wide":
        """The same number with its fraction from 1 to 2."""
        x = self.fraction
        digits, bias, word = maths._format(x)
        bits = x.view(word)
        power = ((bits >> digits) | x.like(2.0**digits).view(word)).view(x.dtype) - (2.0**digits + bias)
        return Wide(((bits & (2**digits - 1)) | x.like(1).view(word)).view(x.dtype), self.power + power)

    def unless(self, mask: Value, other: "Wide") -> "Wide":
        return Wide(*(where(mask, b, a) for a, b in zip(self, other, strict=True)))

    def window(self, following: "Wide", first: int) -> "Wide":
        """One vector from lane `first` of this one followed by the next."""
        picks = list(range(first, first + self.power.lanes))
        return Wide(*(shuffle(a, b, picks) for a, b in zip(self, following, strict=True)))
