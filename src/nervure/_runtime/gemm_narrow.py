"""Our own product in float32, for matrices with a short side.

A BLAS packs both operands and clears the result before it multiplies. Where one side is short those passes
over memory cost as much as the arithmetic. This kernel reads the long operand once, where it lies, writes the
result once, and asks for the memory of the next step while it computes the present one.
Half precision is widened as it is packed, and that includes each strip of the long operand.
"""

from typing import Any

from nervure._runtime import cpu
from nervure._runtime.kernel import Floats, kernel
from nervure._runtime.loops import Sum, loop, transposed
from nervure._runtime.simd import block, fma, greater_of, item, lesser_of, load, prefetch, store
from nervure._runtime.staging import copy_run, in_place_or, is_half
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value

LANES = cpu.VECTOR_BYTES // 4
# The tile of sums in registers. Each row also keeps its address in a general register.
ROWS, WIDTH = min(6 if cpu.REGISTERS == 16 else 8, LANES), 2 * LANES

_LINE = cpu.CACHE_LINE // 4
_MOST_AHEAD = 16 * _LINE  # a longer burst of prefetches would stall on the cache's miss buffers
# The scratch array holds one tile, the panels of `b`, any sums that wait to be rounded, and a strip of `a`.
_PANELS = ROWS * WIDTH


def scratch_size(block_n: int, chunk: int, held_rows: int) -> int:
    """The floats that one thread needs, with the sums of `held_rows` kept from chunk to chunk."""
    return _PANELS + (chunk + held_rows) * -(-block_n // WIDTH) * WIDTH + chunk * LANES


@traced
def _pack_rows(panels: Memory, b: Memory, first: Any, pitch: Any, columns: Any, depth: Any) -> None:
    """Cut `depth` rows that start `pitch` apart into panels of `WIDTH` columns, padded with zeros."""
    whole, tile = columns & -WIDTH, block(b, 2)
    with loop(b, 0, depth) as k:
        with loop(b, 0, whole, WIDTH) as left:
            prefetch(b, first + (k + 4) * pitch + left)
            store(panels, _PANELS + left * depth + k * WIDTH, load(b, first + k * pitch + left, tile))
        with b.builder.if_then((whole < columns).parts[0]):
            for part in (0, LANES):
                count = greater_of(lesser_of(columns - whole - part, LANES), 0)
                source = first + k * pitch + lesser_of(whole + part, columns)
                store(panels, _PANELS + whole * depth + k * WIDTH + part, load(b, source, count))


@traced
def _pack_columns(panels: Memory, b: Memory, first: Any, pitch: Any, columns: Any, depth: Any) -> None:
    """As `_pack_rows`, from columns that start `pitch` apart. The last column fills its panel."""
    with loop(b, 0, (columns + WIDTH - 1) & -WIDTH, LANES) as left:
        starts = [first + lesser_of(left + j, columns - 1) * pitch for j in range(LANES)]
        at = _PANELS + (left & -WIDTH) * depth + (left & LANES)
        with b.builder.if_else((depth >= LANES).parts[0]) as (squares, rows):
            with squares, loop(b, 0, depth, LANES) as top:
                top = lesser_of(top, depth - LANES)  # the last square overlaps the one before
                for start in starts:
                    prefetch(b, start + LANES * pitch + top)
                for i, row in enumerate(transposed([load(b, start + top) for start in starts])):
                    store(panels, at + (top + i) * WIDTH, row)
            with rows, loop(b, 0, depth) as top, loop(b, 0, LANES) as j:
                value = item(b, first + lesser_of(left + j, columns - 1) * pitch + top)
                store(panels, at + top * WIDTH + j, value)


@traced
def _pack_strip(work: Memory, at: Any, a: Memory, first: Any, pitch: Any, rows: Any, depth: Any) -> None:
    """Read in place, the columns of a transposed `a` would crowd into a few sets of the cache."""
    with loop(a, 0, depth) as k:
        store(work, at + k * LANES, load(a, first + k * pitch, rows))


@traced
def _fetch(array: Memory, start: Any, count: Any) -> None:
    with loop(array, start, start + count, _LINE) as at:
        prefetch(array, at)


@traced
def _fetch_tile(array: Memory, at: Any, pitch: Any) -> None:
    for row in range(ROWS):
        for column in range(0, WIDTH, _LINE):
            prefetch(array, at + row * pitch + column)


@traced
def _share(floats: Any, tiles: Any) -> Any:
    """Each tile's part of `floats` that are to be prefetched, in whole lines."""
    each = Value(floats.builder, floats.dtype, [floats.builder.udiv(floats.parts[0], tiles.parts[0])])
    return lesser_of((each + _LINE - 1) & -_LINE, _MOST_AHEAD)


@traced
def _tile(
    out: Memory, at: Any, pitch: Any, sizes: Any, left: Any, work: Memory, panel: Any, kept: Any, added: Any,
    held: Any,
) -> None:  # fmt: skip
    """Write one tile of the product to `out[at:]`, whose rows are `pitch` apart.

    `sizes` is (rows, columns, depth) and `left` is (array, start, row stride, column stride). `kept` is
    (whether to add, an array laid out like `out`), and `added` is (whether to add, the bias, its start).
    A half-precision `out` cannot carry sums from chunk to chunk, so they wait in `work`: `held` is (whether
    some are there, whether this chunk is the last, their place).
    """
    builder, tile = out.builder, block(out, 2)
    (rows, columns, depth), (a, a_at, a_row, a_step) = sizes, left
    (keep, base), (biased, bias, bias_at) = kept, added
    # Rows past the end repeat the last, and store the same values over it.
    numbers = [lesser_of(out.index(i), rows - 1) for i in range(ROWS)]
    starts, sums = [a_at + number * a_row for number in numbers], [Sum(out, 2) for _ in numbers]
    pointers = [a.pointer(start) for start in starts]
    with loop(out, 0, depth) as k:
        row, offset = load(work, panel + k * WIDTH, tile), k * a_step
        for start, pointer, total in zip(starts, pointers, sums, strict=True):
            a.check(start + offset, 1)
            factor = Value(builder, a.dtype, [builder.load(builder.gep(pointer, offset.parts))])
            total.set(fma(factor, row, total.get()))

    def finish(totals: list[Sum], places: list[Any], column: Any, extent: Any) -> None:
        # Every load comes before the first store, since `base` may be `out`.
        with builder.if_then(keep.parts[0]):
            for total, place in zip(totals, places, strict=True):
                total.set(total.get() + load(base, place, extent))
        with builder.if_then(biased.parts[0]):
            shift = load(bias, bias_at + column, extent)
            for total in totals:
                total.set(total.get() + shift)
        for total, place in zip(totals, places, strict=True):
            store(out, place, total.get(), extent)

    def write() -> None:
        with builder.if_else((columns == WIDTH).parts[0], likely=True) as (whole, edge):
            with whole:
                finish(sums, [at + number * pitch for number in numbers], 0, tile)
            with edge:
                for line, total in enumerate(sums):
                    store(work, line * WIDTH, total.get())
                with loop(out, 0, rows) as i, loop(out, 0, columns, LANES) as j:
                    part = Sum(out, 1)
                    part.set(load(work, i * WIDTH + j))
                    finish([part], [at + i * pitch + j], j, lesser_of(columns - j, LANES))

    if not out.half:
        write()
        return
    resumes, ends, waiting = held
    with builder.if_then(resumes.parts[0]):
        for line, total in enumerate(sums):
            total.set(total.get() + load(work, waiting + line * WIDTH, tile))
    with builder.if_else(ends.parts[0]) as (last, earlier):
        with last:
            write()
        with earlier:
            for line, total in enumerate(sums):
                store(work, waiting + line * WIDTH, total.get())


@kernel
def multiply_narrow(
    start: int, stop: int, out: Floats, bias: Floats, addend: Floats, a: Floats, b: Floats, work: Floats,
    a_flipped: int, b_flipped: int, m: int, n: int, k: int,
    block_m: int, block_n: int, block_k: int, chunk: int,
) -> None:  # fmt: skip
    """Blocks of `a @ b`, each summed `chunk` steps at a time. A flipped operand is stored transposed."""
    across, down, strip = -(-n // block_n), -(-m // block_m), len(work) - chunk * LANES
    for number in range(start, stop):
        slab, i, j = number // (across * down), number // across % down * block_m, number % across * block_n
        bottom, columns, end = min(m, i + block_m), min(block_n, n - j), min(k, (slab + 1) * block_k)
        count = -(-columns // WIDTH)
        tiles, shallow = count * -(-(bottom - i) // ROWS), block_k <= chunk
        # Only memory that comes next in one run is prefetched: a strip of rows, or a whole chunk.
        if a_flipped:
            a_share = _share(chunk * m, tiles) if down == 1 and not shallow else 0
        else:
            a_share = _share(ROWS * k, count) if shallow else 0
        b_share = _share(chunk * n, tiles) if across == 1 and not (b_flipped or shallow) else 0
        for front in range(slab * block_k, end, chunk):
            depth, resumes, ends = min(chunk, end - front), front > slab * block_k, front + chunk >= end
            adds = ends if is_half(out) else front == 0  # the bias and the addend
            if b_flipped:
                _pack_columns(work, b, j * k + front, k, columns, depth)
            else:
                _pack_rows(work, b, front * n + j, n, columns, depth)
            keep, base = (len(addend) > 0, addend) if adds else (resumes, out)
            biased, a_next, b_next = adds and len(bias) > 0, (front + depth) * m, (front + depth) * n
            for top in range(i, bottom, ROWS):
                rows, corner = min(ROWS, bottom - top), (slab * m + top) * n + j
                waiting = _PANELS + (chunk + top - i) * count * WIDTH
                if a_flipped:
                    _pack_strip(work, strip, a, front * m + top, m, rows, depth)
                    left, left_at, left_row, left_step = work, strip, 1, LANES
                else:
                    left, left_at, left_row, left_step = in_place_or(a, work), top * k + front, k, 1
                    if is_half(a):
                        for row in range(rows):
                            copy_run(work, strip + row * depth, a, left_at + row * k, depth)
                        left_at, left_row = strip, depth
                    a_next = (top + ROWS) * k
                for column in range(0, columns, WIDTH):
                    _fetch(a, a_next, a_share)
                    _fetch(b, b_next, b_share)
                    a_next, b_next = a_next + a_share, b_next + b_share
                    if ends if is_half(out) else not resumes:
                        _fetch_tile(out, corner + ROWS * n + column, n)
                        if keep:
                            _fetch_tile(base, corner + ROWS * n + column, n)
                    _tile(
                        out, corner + column, n, (rows, min(WIDTH, columns - column), depth),
                        (left, left_at, left_row, left_step), work, _PANELS + column * depth,
                        (keep, base), (biased, bias, j + column), (resumes, ends, waiting + column * ROWS),
                    )  # fmt: skip
