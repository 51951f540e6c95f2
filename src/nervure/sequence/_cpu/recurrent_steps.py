"""The kernels that walk a chunk of steps.

Samples are sorted longest first, so the ones still running at step `s` are a prefix, and they own the rows
`starts[s]:starts[s + 1]` of the chunk's arrays. Each phase of a step has two stages, a product and the cell's
own arithmetic. No sample reads another's state, so a block of samples runs through every stage with no
barrier. When there are too few samples for that, each stage is a launch, and `shares` threads divide the
columns of its product. Either way a sum adds the same terms in the same order.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from nervure._primitives._cpu.indirect_gemm_tile import accumulate
from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.loops import Sum, loop
from nervure._runtime.simd import block, item, lanes, lesser_of, load, scalar, store, sum_lanes
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value
from nervure.sequence._cpu.recurrent_cells import ACTIVATIONS, CELLS, Backward, Cell, Forward, Planes, Step
from nervure.sequence._cpu.recurrent_panels import DEPTH, PARTS


def _cell(number: int) -> Cell:
    return list(CELLS.values())[number]


@traced
def _phases(cell: int) -> int:
    return _cell(cell).phases


@traced
def _span(cell: int, phase: Value) -> tuple[Any, Any]:
    return _cell(cell).span(phase)


@traced
def _has_own_slope(cell: int) -> int:
    return _cell(cell).slopes - _cell(cell).gates


@contextmanager
def _vectors(array: Memory, hidden: Value) -> Iterator[tuple[Value, Value]]:
    with loop(array, 0, hidden, array.lanes) as unit:
        yield unit, lesser_of(hidden - unit, array.lanes)


def _in_phase(phase: Value, formulas: Sequence[Any], emit: Callable[[Any], None]) -> None:
    for number, formula in enumerate(formulas):
        with phase.builder.if_then((phase == number).parts[0]):
            emit(formula)


def _step(form: Any, saved: Any, row: Value, hidden: Value, unit: Value, count: Value) -> Step:
    (cell, squash, gate), (gates, history, scales, base) = form, saved
    activations = list(ACTIVATIONS.values())
    step = Step(
        Planes(gates, row * hidden * _cell(cell).gates + unit, hidden, count),
        Planes(history, row * hidden * _cell(cell).planes + unit, hidden, count),
        activations[squash],
        activations[gate],
        scalar(gates, base),
        item(scales, row),
    )
    step.gates.fetch(_cell(cell).gates)
    step.history.fetch(_cell(cell).planes)
    return step


@traced
def _advance(
    cell: int, squash: int, gate: int, phase: Value, row: Value, hidden: Value,
    gates: Memory, history: Memory, scales: Memory, base: Value, state: Memory, state_at: Value,
    products: Memory, product_at: Value, bias: Memory, output: Memory, output_at: Value,
) -> None:  # fmt: skip
    rows = (state, state_at), (products, product_at), (bias, 0), (output, output_at)

    def emit(formula: Any) -> None:
        with _vectors(gates, hidden) as (unit, count):
            step = _step((cell, squash, gate), (gates, history, scales, base), row, hidden, unit, count)
            io = Forward(*(Planes(array, at + unit, hidden, count) for array, at in rows))
            io.output.fetch(1)
            formula(step, io)

    _in_phase(phase, _cell(cell).forward, emit)


@kernel
def walk_forward(
    start: int, stop: int, first: int, last: int, shares: int, bounds: Ints, starts: Ints,
    gates: Floats, history: Floats, scales: Floats, base: float, hidden: int,
    panels: Floats, a_rows: Ints, c_rows: Ints, a_depth: Ints, b_depth: Ints,
    state: Floats, products: Floats, bias_ih: Floats, bias_hh: Floats,
    places: Ints, output: Floats, in_state: int,
    *, cell: int, squash: int, gate: int,
) -> None:  # fmt: skip
    tile, phases = block(panels, PARTS), _phases(cell)
    width = len(tile)
    for task in range(start, stop):
        top, bottom, share = bounds[task // shares], bounds[task // shares + 1], task % shares
        for stage in range(first, last):
            step, phase = stage // (2 * phases), stage // 2 % phases
            end = min(bottom, starts[step + 1] - starts[step])
            if end <= top:
                break
            if stage % 2:
                for rank in range(top, end):
                    row = starts[step] + rank
                    _advance(
                        cell, squash, gate, phase, row, hidden, gates, history, scales, base,
                        state, a_rows[rank], products, c_rows[rank], bias_ih,
                        output, a_rows[rank] if in_state else places[row] * hidden,
                    )  # fmt: skip
                continue
            low, high = _span(cell, phase)
            least = low * hidden // width
            count = -(-high * hidden // width) - least
            least, most = least + count * share // shares, least + count * (share + 1) // shares
            for turn in range(least, most):
                # Every other step runs backwards, and so begins with the panels that are still in cache.
                panel = least + most - 1 - turn if step % 2 else turn
                seed = load(bias_hh, panel * width, tile)
                for rank in range(top, end):
                    store(products, c_rows[rank] + panel * width, seed)
                for k in range(0, hidden, DEPTH):
                    accumulate(
                        products, c_rows[top] + panel * width, c_rows,
                        state, a_rows[top] + phase * hidden + k, a_rows, end - top, a_depth,
                        panels, (panel * hidden + k) * width, b_depth, min(DEPTH, hidden - k), PARTS, False,
                        True,
                    )  # fmt: skip


@traced
def _retreat(
    cell: int, squash: int, gate: int, phase: Value, row: Value, hidden: Value,
    gates: Memory, history: Memory, scales: Memory, base: Value, carry: Memory, carry_at: Value, pitch: Value,
    upstream: Memory, upstream_at: Value, slopes: Memory, own: Memory, bias: Memory, rank: Value,
    d_scales: Memory,
) -> None:  # fmt: skip
    kind = _cell(cell)
    rows = (
        (upstream, upstream_at),
        (slopes, row * hidden * kind.gates),
        (own, row * hidden),
        (bias, rank * hidden * kind.slopes),
    )

    def emit(formula: Any) -> None:
        total = Sum(gates, 1)
        with _vectors(gates, hidden) as (unit, count):
            step = _step((cell, squash, gate), (gates, history, scales, base), row, hidden, unit, count)
            others = (Planes(array, at + unit, hidden, count) for array, at in rows)
            io = Backward(Planes(carry, carry_at + unit, pitch, count), *others)
            io.upstream.fetch(1)
            io.slopes.fetch(kind.gates)
            io.own.fetch(kind.slopes - kind.gates)
            d_scale = formula(step, io)
            if d_scale is not None:
                total.set(total.get() + d_scale)
        if d_scale is not None:
            store(d_scales, row, sum_lanes(total.get()))

    _in_phase(phase, kind.backward, emit)


@kernel
def walk_backward(
    start: int, stop: int, first: int, last: int, shares: int, bounds: Ints, starts: Ints,
    gates: Floats, history: Floats, scales: Floats, base: float, hidden: int,
    panels: Floats, a_rows: Ints, c_rows: Ints, a_depth: Ints, b_depth: Ints,
    carry: Floats, slopes: Floats, own: Floats, own_rows: Ints, bias: Floats, d_scales: Floats,
    upstream: Floats, places: Ints,
    *, cell: int, squash: int, gate: int,
) -> None:  # fmt: skip
    width, phases = PARTS * lanes(panels), _phases(cell)
    count = -(-hidden // width)
    depth = len(panels) // (count * width)
    gap = 2 * hidden if _has_own_slope(cell) else depth
    for task in range(start, stop):
        top, bottom, share = bounds[task // shares], bounds[task // shares + 1], task % shares
        for stage in range(first, last):
            step, phase = len(starts) - 2 - stage // (2 * phases), stage // 2 % phases
            end = min(bottom, starts[step + 1] - starts[step])
            if end <= top:
                continue
            if stage % 2 == 0:
                for rank in range(top, end):
                    row = starts[step] + rank
                    _retreat(
                        cell, squash, gate, phase, row, hidden, gates, history, scales, base,
                        carry, c_rows[rank], count * width, upstream, places[row] * hidden,
                        slopes, own, bias, rank, d_scales,
                    )  # fmt: skip
                continue
            plane = phases - 1 - phase
            low, high = _span(cell, plane)
            least, most = count * share // shares, count * (share + 1) // shares
            for turn in range(least, most):
                panel = least + most - 1 - turn if step % 2 else turn
                k = low * hidden
                while k < high * hidden:
                    size = min(DEPTH, min(high * hidden, gap if k < gap else depth) - k)
                    row = starts[step] + top
                    if k < gap:
                        a, a_at, table = slopes, row * depth + k, a_rows
                    else:
                        a, a_at, table = own, row * hidden + k - gap, own_rows
                    accumulate(
                        carry, c_rows[top] + (plane * count + panel) * width, c_rows,
                        a, a_at, table, end - top, a_depth,
                        panels, (panel * depth + k) * width, b_depth, size, PARTS, False, True,
                    )  # fmt: skip
                    k += size
