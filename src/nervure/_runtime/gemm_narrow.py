"""Our own product: for matrices with a short side and, on Intel's AVX-512, for all.

A BLAS packs both operands and clears the result before it multiplies. Where one side is short those passes
over memory cost as much as the arithmetic. This kernel reads the long operand once, where it lies, writes the
result once, and asks for the memory of the next step while it computes the present one.
Half precision is widened as it is packed, and that includes each strip of the long operand.
"""

from typing import Any

from nervure._runtime import cpu
from nervure._runtime.kernel import Floats, kernel
from nervure._runtime.loops import Sum, loop, opaque, transposed
from nervure._runtime.simd import block, fma, greater_of, item, lanes, lesser_of, load, prefetch, store
from nervure._runtime.staging import copy_run, in_place_or, is_half
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value

LANES = cpu.VECTOR_BYTES // 4  # of float32

_LINE = cpu.CACHE_LINE // 4
_MOST_AHEAD = 16 * _LINE  # a longer burst of prefetches would stall on the cache's miss buffers
# The scratch array holds one tile, the panels of `b`, any sums that wait to be rounded, and a strip of `a`.
_PANELS = 24 * LANES


def tile_rows(parts: int) -> int:
    """Of the tile of sums in registers. Each row also keeps its address in a general register."""
    return min(6 if cpu.REGISTERS == 16 else 8, 24 // parts, LANES)


def scratch_size(width: int, block_n: int, chunk: int, held_rows: int) -> int:
    """The numbers that one thread needs, with the sums of `held_rows` kept from chunk to chunk."""
    return _PANELS + (chunk + held_rows) * -(-block_n // width) * width + chunk * LANES


@traced
def _height(parts: int) -> int:
    return tile_rows(parts)


@traced
def _pack_rows(
    panels: Memory, b: Memory, first: Any, pitch: Any, columns: Any, depth: Any, parts: int
) -> None:
    """Cut `depth` rows that start `pitch` apart into panels `parts` vectors wide, padded with zeros."""
    size, width = b.lanes, parts * b.lanes
    whole, tile = columns & -width, block(b, parts)
    with loop(b, 0, depth) as k:
        with loop(b, 0, whole, width) as left:
            for line in range(0, width, 2 * b.per_line):
                prefetch(b, first + (k + 4) * pitch + left + line)
            store(panels, _PANELS + left * depth + k * width, load(b, first + k * pitch + left, tile))
        with b.builder.if_then((whole < columns).parts[0]):
            for part in range(0, width, size):
                count = greater_of(lesser_of(columns - whole - part, size), 0)
                source = first + k * pitch + lesser_of(whole + part, columns)
                store(panels, _PANELS + whole * depth + k * width + part, load(b, source, count))


@traced
def _pack_columns(
    panels: Memory, b: Memory, first: Any, pitch: Any, columns: Any, depth: Any, parts: int
) -> None:
    """As `_pack_rows`, from columns that start `pitch` apart. The last column fills its panel."""
    size, width = b.lanes, parts * b.lanes
    with loop(b, 0, (columns + width - 1) & -width, size) as left:
        starts = [first + lesser_of(left + j, columns - 1) * pitch for j in range(size)]
        at = _PANELS + (left & -width) * depth + (left & (width - 1))
        with b.builder.if_else((depth >= size).parts[0]) as (squares, rows):
            with squares, loop(b, 0, depth, size) as top:
                top = lesser_of(top, depth - size)  # the last square overlaps the one before
                for start in starts:
                    prefetch(b, start + size * pitch + top)
                for i, row in enumerate(transposed([load(b, start + top) for start in starts])):
                    store(panels, at + (top + i) * width, row)
            with rows, loop(b, 0, depth) as top, loop(b, 0, size) as j:
                value = item(b, first + lesser_of(left + j, columns - 1) * pitch + top)
                store(panels, at + top * width + j, value)


@traced
def _pack_strip(work: Memory, at: Any, a: Memory, first: Any, pitch: Any, rows: Any, depth: Any) -> None:
    """Read in place, the columns of a transposed `a` would crowd into a few sets of the cache."""
    with loop(a, 0, depth) as k:
        prefetch(a, first + k * pitch + 2 * a.per_line)
        store(work, at + k * a.lanes, load(a, first + k * pitch, rows))


@traced
def _fetch(array: Memory, start: Any, count: Any) -> None:
    with loop(array, start, start + count, array.per_line) as at:
        prefetch(array, at)


@traced
def _fetch_tile(array: Memory, at: Any, pitch: Any, parts: int) -> None:
    for row in range(tile_rows(parts)):
        for column in range(0, parts * array.lanes, array.per_line):
            prefetch(array, at + row * pitch + column)


@traced
def _share(floats: Any, tiles: Any) -> Any:
    """Each tile's part of `floats` that are to be prefetched, in whole lines."""
    each = Value(floats.builder, floats.dtype, [floats.builder.udiv(floats.parts[0], tiles.parts[0])])
    return lesser_of((each + _LINE - 1) & -_LINE, _MOST_AHEAD)


@traced
def _tile(
    out: Memory, at: Any, pitch: Any, sizes: Any, left: Any, work: Memory, panel: Any, kept: Any, added: Any,
    held: Any, parts: int,
) -> None:  # fmt: skip
    """Write one tile of the product to `out[at:]`, whose rows are `pitch` apart.

    `sizes` is (rows, columns, depth) and `left` is (array, start, row stride, column stride). `kept` is
    (whether to add, an array laid out like `out`), and `added` is (whether to add, the bias, its start).
    A half-precision `out` cannot carry sums from chunk to chunk, so they wait in `work`: `held` is (whether
    some are there, whether this chunk is the last, their place).
    """
    builder, tile, size, width = out.builder, block(out, parts), out.lanes, parts * out.lanes
    (rows, columns, depth), (a, a_at, a_row, a_step) = sizes, left
    (keep, base), (biased, bias, bias_at) = kept, added
    # Rows past the end repeat the last, and store the same values over it.
    numbers = [lesser_of(out.index(i), rows - 1) for i in range(tile_rows(parts))]
    starts, sums = [a_at + number * a_row for number in numbers], [Sum(out, parts) for _ in numbers]
    pointers = [a.pointer(start) for start in starts]
    with loop(out, 0, depth) as k:
        row, offset = load(work, panel + k * width, tile), opaque(k * a_step)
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
        with builder.if_else((columns == width).parts[0], likely=True) as (whole, edge):
            with whole:
                finish(sums, [at + number * pitch for number in numbers], 0, tile)
            with edge:
                for line, total in enumerate(sums):
                    store(work, line * width, total.get())
                with loop(out, 0, rows) as i, loop(out, 0, columns, size) as j:
                    part = Sum(out, 1)
                    part.set(load(work, i * width + j))
                    finish([part], [at + i * pitch + j], j, lesser_of(columns - j, size))

    if not out.half:
        write()
        return
    resumes, ends, waiting = held
    with builder.if_then(resumes.parts[0]):
        for line, total in enumerate(sums):
            total.set(total.get() + load(work, waiting + line * width, tile))
    with builder.if_else(ends.parts[0]) as (last, earlier):
        with last:
            write()
        with earlier:
            for line, total in enumerate(sums):
                store(work, waiting + line * width, total.get())


@kernel
def multiply_narrow(
    start: int, stop: int, out: Floats, bias: Floats, addend: Floats, a: Floats, b: Floats, work: Floats,
    a_flipped: int, b_flipped: int, m: int, n: int, k: int,
    block_m: int, block_n: int, block_k: int, chunk: int, *, parts: int,
) -> None:  # fmt: skip
    """Blocks of `a @ b`, each summed `chunk` steps at a time. A flipped operand is stored transposed."""
    size, width, height = lanes(work), parts * lanes(work), _height(parts)
    across, down, strip = -(-n // block_n), -(-m // block_m), len(work) - chunk * size
    for number in range(start, stop):
        slab, i, j = number // (across * down), number // across % down * block_m, number % across * block_n
        bottom, columns, end = min(m, i + block_m), min(block_n, n - j), min(k, (slab + 1) * block_k)
        count = -(-columns // width)
        tiles, shallow = count * -(-(bottom - i) // height), block_k <= chunk
        # Memory that comes next in one run, a strip of rows or a whole chunk, is shared among the tiles.
        if a_flipped:
            a_share = _share(chunk * m, tiles) if down == 1 and not shallow else 0
        else:
            a_share = _share(height * k, count) if shallow else 0
        b_share = _share(chunk * n, tiles) if across == 1 and not (b_flipped or shallow) else 0
        for front in range(slab * block_k, end, chunk):
            depth, resumes, ends = min(chunk, end - front), front > slab * block_k, front + chunk >= end
            adds = ends if is_half(out) else front == 0  # the bias and the addend
            if b_flipped:
                _pack_columns(work, b, j * k + front, k, columns, depth, parts)
            else:
                _pack_rows(work, b, front * n + j, n, columns, depth, parts)
            keep, base = (len(addend) > 0, addend) if adds else (resumes, out)
            biased, a_next, b_next = adds and len(bias) > 0, (front + depth) * m, (front + depth) * n
            for top in range(i, bottom, height):
                rows, corner = min(height, bottom - top), (slab * m + top) * n + j
                waiting = _PANELS + (chunk + top - i) * count * width
                if a_flipped:
                    together = size // height * height  # the rows of as many tiles as one vector holds
                    within = (top - i) % together
                    if within == 0:
                        _pack_strip(work, strip, a, front * m + top, m, min(together, bottom - top), depth)
                    left, left_at, left_row, left_step = work, strip + within, 1, size
                else:
                    left, left_at, left_row, left_step = in_place_or(a, work), top * k + front, k, 1
                    if is_half(a):
                        for row in range(rows):
                            copy_run(work, strip + row * depth, a, left_at + row * k, depth)
                        left_at, left_row = strip, depth
                    a_next = (top + height) * k
                for column in range(0, columns, width):
                    _fetch(a, a_next, a_share)
                    for row in range(column // width, 0 if shallow or a_flipped else height, count):
                        _fetch(a, (top + height + row) * k + front, min(depth, _MOST_AHEAD))
                    _fetch(b, b_next, b_share)
                    a_next, b_next = a_next + a_share, b_next + b_share
                    if ends if is_half(out) else not resumes:
                        _fetch_tile(out, corner + height * n + column, n, parts)
                        if keep:
                            _fetch_tile(base, corner + height * n + column, n, parts)
                    _tile(
                        out, corner + column, n, (rows, min(width, columns - column), depth),
                        (left, left_at, left_row, left_step), work, _PANELS + column * depth,
                        (keep, base), (biased, bias, j + column), (resumes, ends, waiting + column * height),
                        parts,
                    )  # fmt: skip
