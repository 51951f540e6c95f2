"""Up to 32 flags in a word for each lane, so that a lane can visit only those that are set."""

import triton.language as tl

from nervure._device.kernel import Block, helper


@helper
def packed(flags: Block) -> Block:
    """Bit `i` of a word has row `i` of the flags."""
    bits = tl.arange(0, flags.shape[0])
    if len(flags.shape) == 2:
        bits = bits[:, None]
    return tl.sum(tl.where(flags, 1 << bits, 0), 0)


@helper
def any_set(words: Block) -> Block:
    return tl.max((words != 0).to(tl.int32)) > 0


@helper
def pop(words: Block) -> tuple[Block, Block]:
    """The number of the lowest bit that is set, or 0; and the words without it."""
    lowest = words & -words
    exponent = lowest.to(tl.float32).to(tl.int32, bitcast=True) >> 23 & 255
    return tl.maximum(exponent - 127, 0), words ^ lowest
