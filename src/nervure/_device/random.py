"""The counter-based generator of `_runtime.counter`, bit for bit, in Triton."""

import triton.language as tl

from nervure._device.kernel import Block, helper


@helper
def _round(a: Block, b: Block, turn: tl.constexpr) -> tuple[Block, Block]:
    a += b
    return a, ((b << turn) | (b >> (32 - turn))) ^ a


@helper
def _rounds(a: Block, b: Block, turns: tl.constexpr) -> tuple[Block, Block]:
    for step in tl.static_range(4):
        a, b = _round(a, b, turns[step])
    return a, b


@helper
def random_bits(seed: Block, low: Block, high: Block) -> tuple[Block, Block]:
    """Two uint32 words for the counter (`low`, `high`): integers or blocks of them, cut to 32 bits.

    `seed` points to one integer, the key.
    """
    key = tl.load(seed).to(tl.int64)
    first, second = key.to(tl.uint32), (key >> 32).to(tl.uint32)
    third = first ^ second ^ 0x1BD11BDA
    a, b = _rounds(tl.cast(low, tl.uint32) + first, tl.cast(high, tl.uint32) + second, (13, 15, 26, 6))
    a, b = _rounds(a + second, b + (third + 1), (17, 29, 16, 24))
    a, b = _rounds(a + third, b + (first + 2), (13, 15, 26, 6))
    return _round(a + first, b + (second + 3), 17)
