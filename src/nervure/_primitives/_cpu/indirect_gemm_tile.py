"""The register tile of the indirect GEMM, and the panels that it works on.

A panel is a matrix with rows of `parts` whole vectors. Columns past the real ones repeat the last, so the
tile needs no mask. Everything here is traced, loops included, and is inlined into the kernel that calls it.
"""

from collections.abc import Callable
from typing import Any

from nervure._runtime import cpu
from nervure._runtime.loops import Sum, loop, transposed
from nervure._runtime.simd import block, fma, full, item, lesser_of, load, store
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import I32, Value

_MOST_ROWS = 8  # each row keeps its address in a general register


def tile_rows(parts: int, diagonal: bool = False) -> int:
    """The rows whose sums fit in registers beside a row of the panel and one factor."""
    # Five divides the taps of 3 x 3, 5 x 5 and 7 x 7 filters with the least left over.
    return 5 if diagonal else min(_MOST_ROWS, (cpu.REGISTERS - parts - 1) // parts)


def tile_parts(columns: int, itemsize: int) -> int:
    """The vectors in a panel's row that cover `columns` in the least time. `itemsize` is the panel's."""

    def time(parts: int) -> float:
        rows, panels = tile_rows(parts), -(-columns * itemsize // (parts * cpu.VECTOR_BYTES))
        return panels * max(rows * parts, rows + parts + 2) / rows  # multiply-adds or loads, whichever bind

    return min((parts for parts in (4, 2, 1) if 8 * parts <= cpu.REGISTERS), key=time)


@traced
def accumulate(
    c: Memory, c_at: Any, c_rows: Memory, a: Memory, a_at: Any, a_rows: Memory, rows: Any,
    a_depth: Memory, b: Memory, b_at: Any, b_depth: Memory, depth: Any, parts: int, diagonal: bool,
    few: bool = False, ahead: Callable[[Value, int], None] | None = None,
) -> None:  # fmt: skip
    """Add to the panel `c` a product whose operands are found through four tables of offsets.

        c[c_at + c_rows[i] + j] += a[a_at + a_rows[i] + a_depth[k]] * b[b_at + b_depth[k] + j]

    for `i < rows`, `k < depth` and each column `j`. With `diagonal`, `a` is a panel too and is read at `+ j`.
    Swapping the row tables with the depth tables, and `c` with `b`, gives the gradient of `b`.
    Offsets may repeat in any table. `a` may be half precision, but is then widened at every use: where it
    can, a caller copies a block of it to scratch first. `few` adds a tile of half the height for the last
    rows, which repays its compile time where rows are often few. `ahead(top, height)` precedes each tile.
    """
    builder, tile, full_height = c.builder, block(c, parts), tile_rows(parts, diagonal)

    def add_tile(top: Any, height: int) -> None:
        if ahead is not None:
            ahead(top, height)
        # Rows past the end repeat the last, and are dropped.
        numbers = [lesser_of(top + i, rows - 1) for i in range(height)]
        starts = [a_at + item(a_rows, number) for number in numbers]
        pointers, sums = [a.pointer(start) for start in starts], [Sum(c, parts) for _ in numbers]
        with loop(c, 0, depth) as k:
            offset, row = item(a_depth, k), load(b, b_at + item(b_depth, k), tile)
            for start, pointer, total in zip(starts, pointers, sums, strict=True):
                if diagonal:
                    factor = load(a, start + offset, tile)
                else:
                    a.check(start + offset, 1)
                    factor = a.from_stored([builder.load(builder.gep(pointer, offset.parts))])
                total.set(fma(factor, row, total.get()))
        for i, total in enumerate(sums):
            with builder.if_then((top + i < rows).parts[0], likely=True):
                at = c_at + item(c_rows, top + i)
                store(c, at, total.get() + load(c, at, tile))

    rows, short = c.index(rows), few * (full_height // 2)
    with loop(c, 0, rows - short, full_height) as top:
        add_tile(top, full_height)
    if few:
        rest = rows % full_height
        with builder.if_then(((rest > 0) & (rest <= short)).parts[0]):
            add_tile(rows - rest, short)


@traced
def fill_panel(panel: Memory, at: Any, count: Any, row: Value) -> None:
    """Set `count` rows of a panel to `row`."""
    width = row.lanes * len(row.parts)
    with loop(panel, at, at + count * width, width) as here:
        store(panel, here, row)


@traced
def strided_row(source: Memory, at: Any, pitch: Any, columns: Any, parts: int) -> Value:
    """The panel row whose column `j` is `source[at + j * pitch]`."""
    row = full(source, 0, block(source, parts))
    for j in range(parts * row.lanes):
        value = item(source, at + lesser_of(source.index(j), columns - 1) * pitch)
        part, lane = divmod(j, row.lanes)
        row.parts[part] = source.builder.insert_element(row.parts[part], value.parts[0], I32(lane))
    return row


@traced
def planes_to_panel(
    panel: Memory, at: Any, planes: Memory, first: Any, pitch: Any, columns: Any, count: Any, parts: int
) -> None:
    """Row `i < count`, column `j` of the panel becomes `planes[first + j * pitch + i]`."""
    lanes, width, count = panel.lanes, panel.lanes * parts, panel.index(count)
    with loop(panel, 0, width, lanes) as left:
        starts = [first + lesser_of(left + j, columns - 1) * pitch for j in range(lanes)]
        with panel.builder.if_else((count >= lanes).parts[0]) as (squares, rows):
            with squares, loop(panel, 0, count, lanes) as top:
                top = lesser_of(top, count - lanes)  # the last square overlaps the one before
                for i, row in enumerate(transposed([load(planes, start + top) for start in starts])):
                    store(panel, at + (top + i) * width + left, row)
            with rows, loop(panel, 0, count) as top:
                for j, start in enumerate(starts):
                    store(panel, at + top * width + left + j, item(planes, start + top))


@traced
def panel_to_planes(
    panel: Memory, at: Any, planes: Memory, first: Any, pitch: Any, columns: Any, count: Any, parts: int
) -> None:
    """The inverse of `planes_to_panel`, for the real columns."""
    lanes, width, count = panel.lanes, panel.lanes * parts, panel.index(count)
    with loop(panel, 0, columns, lanes) as left:
        # Spare columns land on the last real one, which is written after them.
        starts = [(j, first + lesser_of(left + j, columns - 1) * pitch) for j in reversed(range(lanes))]
        with panel.builder.if_else((count >= lanes).parts[0]) as (squares, rows):
            with squares, loop(panel, 0, count, lanes) as top:
                top = lesser_of(top, count - lanes)
                square = transposed([load(panel, at + (top + i) * width + left) for i in range(lanes)])
                for j, start in starts:
                    store(planes, start + top, square[j])
            with rows, loop(panel, 0, count) as top:
                for j, start in starts:
                    store(planes, start + top, item(panel, at + top * width + left + j))
