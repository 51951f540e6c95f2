"""How a product is cut into blocks. Any thread count sums in the same order, and gives the same bits."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nervure._runtime import cpu, gemm_narrow
from nervure._runtime.kernel import Scratch

BLOCK_WORK = 1 << 21  # multiply-adds below which a block does not repay its call
_MOST_BLOCKS = 32
_NARROW = 256  # the longest side that counts as short
# Packed at a time, to stay in the second cache beside what streams through it.
_PANEL_BYTES, _FLIPPED_DEPTH = (1 << 19, 96) if cpu.INTEL_512 else (1 << 17, 256)
_FLOAT32 = np.dtype(np.float32)
_WIDENED_SIDE, _WIDENED_DEPTH = 512, 256  # of half-precision operands, at a time


class Plan(NamedTuple):
    block: tuple[int, int, int]  # rows, columns and depth
    blocks: int
    slabs: int  # blocks along the depth, whose results are added afterwards
    parts: int  # the vectors in a row of our own tile, or 0 if the BLAS multiplies
    chunk: int  # the depth that is packed or widened at a time, or 0 if the BLAS reads the operands in place
    work: Scratch | None
    scratch: int


def _blas_blocks(m: int, n: int, k: int, most_slabs: int) -> tuple[int, int, int]:
    """Halve the longest side until there are enough blocks. Depth counts for less: slabs must be added."""
    count = slabs = 1
    while count < _MOST_BLOCKS and m * n * k >= 2 * BLOCK_WORK:
        depth = k // 4 if 2 * slabs <= most_slabs else 0
        # Each block packs its operands again, which only a long side can amortise.
        if max(m, n, depth) < (64 if count == 1 else 256 if count < 4 else 512):
            break
        if depth > max(m, n):
            k, slabs = _half(k, 16), 2 * slabs
        elif m >= n:
            m = _half(m, 16)
        else:
            n = _half(n, 16)
        count *= 2
    return min(m, max(1024, (1 << 17) // n)), n, k


def _suits_tile(m: int, n: int, k: int, flipped: bool) -> bool:
    """Whether our own tile beats a BLAS: on most processors one side must be very short, or two short."""
    few = n == 1 if cpu.INTEL_512 else n <= gemm_narrow.LANES  # most of each tile would be padding
    if few and not flipped and m * k > BLOCK_WORK:
        return False
    shortest, middle, _ = sorted((m, n, k))
    return cpu.INTEL_512 or 2 * shortest <= _NARROW or middle <= _NARROW


def _tile_parts(n: int, size: int) -> int:
    """The vectors in a row of the tile. More are faster, unless the padding costs more than they gain."""
    vectors = -(-n * size // cpu.VECTOR_BYTES)
    if not cpu.INTEL_512:
        return 2
    return 1 if vectors == 1 else 4 if 6 * (-(-vectors // 4) * 4) <= 7 * (-(-vectors // 2) * 2) else 2


def _narrow_blocks(
    m: int, n: int, k: int, most_slabs: int, flipped: bool, tile: tuple[int, int], wanted: int
) -> tuple[int, int, int]:
    """Halving the columns repeats no packing unless `a` is flipped. Halving the rows packs `b` again."""
    widest = (
        4 * _NARROW if flipped and k <= _NARROW else 2 * _NARROW if flipped and cpu.INTEL_512 else _NARROW
    )
    rows, columns, depth = _even(m, 1024, tile[0]), _even(n, widest, tile[1]), k
    while -(-m // rows) * -(-n // columns) * -(-k // depth) < wanted:
        if rows * columns * depth < (4 if flipped else 1) * BLOCK_WORK:
            break
        if depth >= 8 * max(rows, columns, 128) and 2 * -(-k // depth) <= most_slabs:
            depth = _half(depth, 16)
        elif rows >= (120 if flipped else 384):
            rows = _half(rows, tile[0])
        elif columns >= (128 if flipped else 4 * tile[1]):
            columns = _half(columns, tile[1])
        else:
            break
    return rows, columns, depth


def _half(length: int, unit: int) -> int:
    return -(-length // (2 * unit)) * unit


def _even(length: int, most: int, unit: int) -> int:
    """The multiple of `unit` that cuts `length` into equal parts of about `most` or less."""
    return -(-length // (-(-length // most) * unit)) * unit


def widened_blocks(block: tuple[int, int, int], room: float) -> tuple[tuple[int, int, int], int, Scratch]:
    """A block within `block`, its chunk and its scratch, which takes at most `room` bytes if any can."""
    side, deepest = _WIDENED_SIDE, _WIDENED_DEPTH
    while True:
        rows, columns, chunk = (
            min(length, _even(length, most, 8))
            for length, most in zip(block, (side, side, deepest), strict=True)
        )
        size = rows * columns + (rows + columns) * chunk
        if 4 * size <= room or side == 8:
            return (rows, columns, block[2]), chunk, Scratch(size, _FLOAT32)
        side //= 2
        deepest = min(deepest, side)


@lru_cache(maxsize=1024)
def cut(
    m: int, n: int, k: int, itemsize: int, own: bool, flipped: bool, limit: int | None, threads: int
) -> Plan:
    """The fastest plan that takes at most `limit` bytes. The BLAS with one slab takes none, unless it widens.

    `itemsize` is 2 if any operand, or the result, is half precision.
    """
    half, size = itemsize == 2, max(itemsize, 4)
    room = math.inf if limit is None else limit
    most_slabs = int(min(_MOST_BLOCKS, room / (m * n * size) / (1 + half)))
    chunk, work, parts, own = 0, None, 0, own and _suits_tile(m, n, k, flipped)
    if own:
        parts = _tile_parts(n, size)
        tile = gemm_narrow.tile_rows(parts), parts * cpu.VECTOR_BYTES // size
        block = _narrow_blocks(m, n, k, most_slabs, flipped, tile, _MOST_BLOCKS)
        coarse = cpu.INTEL_512 and limit is None
        columns = max(block[1], min(n, _NARROW)) if coarse else block[1]
        chunk = _even(block[2], min(_FLIPPED_DEPTH if flipped else 2048, _PANEL_BYTES // size // columns), 8)
        if coarse:  # only the cuts in depth reach the bits, so a few threads get larger blocks that pack less
            wanted = -(-min(_MOST_BLOCKS, 4 * threads) // -(-k // block[2]))
            block = _narrow_blocks(m, n, block[2], 1, flipped, tile, wanted)
        held = block[0] if half and chunk < block[2] else 0
        work = Scratch(gemm_narrow.scratch_size(tile[1], block[1], chunk, held), np.dtype(f"f{size}"))
    else:
        block = _blas_blocks(m, n, k, most_slabs)
    slabs = -(-k // block[2])
    partial = (slabs > 1) * (slabs + half) * m * n * size
    if half and not own:
        block, chunk, work = widened_blocks(block, room - partial)
    scratch = partial + (work.size if work else 0) * size
    if own and scratch > room:
        return cut(m, n, k, itemsize, False, flipped, limit, threads)
    return Plan(block, slabs * -(-m // block[0]) * -(-n // block[1]), slabs, parts, chunk, work, scratch)
