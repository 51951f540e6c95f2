"""How compressed rows are cut into tasks of equal work, with hubs split among several.

Rows and their edges are laid end to end: row `r` starts at position `ptr[r] + r`. Task `t` takes the rows
that start in `[t * span, (t + 1) * span)`. A hub, a row of more than `span` edges, is cut at the task
borders. Its pieces go to `carry`, which is never in half precision, and are merged in order into the output.
The cuts depend on the graph and the width alone, never on the threads.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from nervure._runtime import memory
from nervure._runtime.precision import wide
from nervure._runtime.simd import greater_of, item, lesser_of, where
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value


def cut(ptr: np.ndarray, edges: int, width: int, most: int = 4096) -> tuple[int, int]:
    """The span of a task and the number of tasks, for rows of `width` elements."""
    span = min(most, max(256, (1 << 18) // max(width, 1)))
    return span, -(-(edges + len(ptr) - 1) // span)


def carry_for(out: np.ndarray, tasks: int) -> np.ndarray:
    """Two rows like those of `out` for each task: one continues a hub, and the other begins one."""
    if tasks == 1:  # too little for a hub
        return np.empty(0, wide(out.dtype))
    return memory.empty((tasks, 2, *out.shape[1:]), wide(out.dtype))


@traced
def carry_row(task: Value, carried: Any) -> Value:
    """The row of `carry` for a task's piece of a hub that an earlier task began, or that it begins."""
    return 2 * task + (int(not carried) if isinstance(carried, bool) else (~carried).cast(task.dtype))


def _first_row_from(ptr: Memory, position: Value, low: Value, high: Value) -> Value:
    """The first row in `low:high` that starts at or after `position`, or `high`."""
    builder = ptr.builder
    before, test, body, done = builder.block, *(builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    bounds = [builder.phi(cgutils.intp_t) for _ in range(2)]
    left, right = (Value(builder, types.int64, [bound]) for bound in bounds)
    builder.cbranch((left < right).parts[0], body, done)
    builder.position_at_end(body)
    middle = (left + right) >> 1
    early = item(ptr, middle) + middle < position
    narrowed = where(early, middle + 1, left), where(early, right, middle)
    for bound, first, later in zip(bounds, (low, high), narrowed, strict=True):
        bound.add_incoming(first.parts[0], before)
        bound.add_incoming(later.parts[0], builder.block)
    builder.branch(test)
    builder.position_at_end(done)
    return left


@traced
def task_rows(ptr: Memory, rows: Value, span: Value, task: Value) -> tuple[Value, Value]:
    """The range of rows of which a task has a piece. The first may be a hub that an earlier task began."""
    begin = task * span
    first = _first_row_from(ptr, begin, rows.like(0), rows)
    last = _first_row_from(ptr, begin + span, first, lesser_of(first + span, rows))
    previous = greater_of(first - 1, 0)
    end = item(ptr, first)
    continues = (end - item(ptr, previous) > span) & (begin - previous < end)
    return where(continues, previous, first), last


@traced
def piece(ptr: Memory, span: Value, task: Value, row: Value) -> tuple[Value, Value, Value, Value]:
    """A task's slots `low:high` of a row, whether the row is a hub, and whether an earlier task began it."""
    low, high, begin = item(ptr, row), item(ptr, row + 1), task * span - row
    hub = high - low > span
    return (
        where(hub, greater_of(low, begin), low),
        where(hub, lesser_of(high, begin + span), high),
        hub,
        low < begin,
    )


@traced
def hub_tasks(ptr: Memory, rows: Value, span: Value, task: Value) -> tuple[Value, Value]:
    """The hub that a task begins, and the end of the tasks that continue it: `task + 1` if there are none."""
    row = greater_of(_first_row_from(ptr, (task + 1) * span, rows.like(0), rows) - 1, 0)
    low, high = item(ptr, row), item(ptr, row + 1)
    begins = (high - low > span) & (low + row >= task * span)
    last = Value(ptr.builder, types.int64, [ptr.builder.sdiv((high + row - 1).parts[0], span.parts[0])])
    return row, where(begins, last + 1, task + 1)


@traced
def stay_rolled(ptr: Memory) -> None:
    """Keep LLVM from unrolling the loop over a row's slots, with an empty statement that it cannot see into.

    Rows are short and of every length, so each loop that unrolling adds costs a mispredicted branch a row.
    """
    ptr.builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)


@traced
def row_of(index: Memory | None, slot: Value, own: Any) -> Value:
    """The row of an operand that a slot reads: through `index`, or `own` if there is none."""
    return own if index is None else item(index, slot)
