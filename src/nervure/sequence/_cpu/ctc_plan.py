"""How the CTC loss trades recomputation for memory.

Memory goes to the rows that the forward pass keeps, one in `spacing` frames, and to the block of rows that
the backward pass holds. While a block spans the whole spacing, every row is computed twice. With less
memory the blocks are shorter than that, and each starts again from the kept row.
"""

import math

import numpy as np

from nervure._op import Cost, scratch_limit
from nervure._runtime import cpu
from nervure._runtime.precision import HALVES, wide
from nervure.sequence._cpu.frames import MOST_LANES, copied_bytes

ROW, BLOCK_ROW = 4, 6  # numbers for each pair of states: two `Wide`s, and in a block the emission too
_SPACINGS = [size << power for power in range(2, 10) for size in (2, 3)]
_MOST_BLOCKS = 64  # between two kept rows; this bounds the time that a limit can cost
_PAIR_OPERATIONS = 7  # an exp, two sums, two products and their scaling


def widest(target_lengths: np.ndarray) -> int:
    """The most pairs in a row."""
    return (max(int(target_lengths.max(initial=0)), 0) + MOST_LANES) & -MOST_LANES


def kept_shape(frames: int, batch: int, labels: int, spacing: int) -> tuple[int, int]:
    return -(-frames // spacing) if spacing else 0, ROW * (labels + MOST_LANES * batch)


def usual_spacing(frames: int) -> int:
    return 32 if frames <= 4096 else 128


def _itemsize(x: np.ndarray) -> int:
    return wide(x.dtype).itemsize


def _held(x: np.ndarray, saved: int, width: int, block: int) -> int:
    frame = x.shape[2] if x.dtype in HALVES else 0  # of the gradient, before it is rounded
    return copied_bytes(x) + saved + ((2 * ROW + BLOCK_ROW * block) * width + frame) * _itemsize(x)


def block_frames(x: np.ndarray, saved: int, width: int, spacing: int) -> int:
    """The longest useful block that fits in the limit beside `saved` bytes, or the shortest allowed."""
    limit, whole = scratch_limit(), max(min(spacing, len(x)), 1)
    if limit is None:
        return whole
    room = (limit - _held(x, saved, width, 0)) // (BLOCK_ROW * width * _itemsize(x))
    return min(max(room, -(-whole // _MOST_BLOCKS)), whole)


def limited_spacing(x: np.ndarray, labels: int, target_lengths: np.ndarray, softmax: bool, limit: int) -> int:
    """The spacing that fits with the least recomputation, or else the one that comes nearest to fitting."""
    (frames, batch, _), width = x.shape, widest(target_lengths)

    def rank(spacing: int) -> tuple[int, int, int]:
        saved = (
            math.prod(kept_shape(frames, batch, labels, spacing)) + 2 * frames * batch * softmax
        ) * _itemsize(x)
        block = block_frames(x, saved, width, spacing)
        held = max(_held(x, saved, width, block), limit)
        return held, -(-min(spacing, frames) // block), abs(spacing - usual_spacing(frames))

    return min(_SPACINGS, key=rank)


def cost(
    x: np.ndarray, target_lengths: np.ndarray, saved: int, spacing: int, softmax: bool, back: bool
) -> Cost:
    """Both passes declare the memory of the backward one, so that a limit refuses before any work is done."""
    (frames, batch, _), width = x.shape, widest(target_lengths)
    block = block_frames(x, saved, width, spacing) if spacing else 0
    blocks = -(-min(spacing, frames) // block) if back else 0
    passes = 1 + (blocks + 1) / 2 if back else 1
    pairs = frames * (int(target_lengths.sum()) + batch)
    tiles = f"{2 * cpu.VECTOR_BYTES // _itemsize(x)} states at once"
    if spacing:
        tiles += f", blocks of {block} frames" if back else f", keeps 1 frame in {spacing}"
    operations = int(_PAIR_OPERATIONS * pairs * passes) + 3 * x.size * softmax
    return Cost(operations, scratch=_held(x, saved, width, block), tiles=tiles, split=f"{batch} samples")
