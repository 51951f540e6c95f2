"""The CPU samplers' random numbers, bit for bit, so that a seed gives one uniform sample on both devices."""

import triton.language as tl

from nervure._device.kernel import Block, helper


@helper
def draw(key: Block, number: Block) -> Block:
    """SplitMix64: 64 random bits, which may serve as the key of further draws."""
    bits = key.to(tl.uint64) + (number.to(tl.uint64) + 1) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


@helper
def below(bits: Block, bound: Block) -> Block:
    """An integer from 0 to `bound - 1`: the high word of a product."""
    return tl.umulhi(bits, bound.to(tl.uint64)).to(tl.int64)


@helper
def fraction(bits: Block) -> Block:
    """A float64 strictly between 0 and 1."""
    return ((bits >> 12).to(tl.int64).to(tl.float64) + 0.5) * 2.0**-52
