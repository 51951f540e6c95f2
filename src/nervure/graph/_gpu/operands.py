"""How the message kernels read broadcast operands: as the runs of `_cpu.operands.Layout`.

A lane of a program is one group of one row, and a tile holds a band of that group's run for each lane.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
import triton.language as tl

from nervure._device.kernel import Block, helper, widened
from nervure._device.tensors import upload
from nervure.graph._cpu.operands import Layout, layout

Shape = tuple[int, ...]


@lru_cache(maxsize=256)
def _planned(lhs: Shape, rhs: Shape, out: Shape) -> tuple[Layout, np.ndarray, tuple[int, ...] | None]:
    runs = layout(lhs, rhs, out)
    lengths = [runs.inner if advances else 1 for advances in (runs.lhs_runs, runs.rhs_runs)]
    starts = runs.offsets.reshape(runs.groups, runs.terms, 2) // lengths
    by_group, by_term = starts[min(1, runs.groups - 1), 0], starts[0, min(1, runs.terms - 1)]
    even = np.arange(runs.groups)[:, None, None] * by_group + np.arange(runs.terms)[:, None] * by_term
    return runs, starts, (*by_group.tolist(), *by_term.tolist()) if (starts == even).all() else None


def runs_of(lhs: torch.Tensor, rhs: torch.Tensor | None, shape: Shape) -> tuple[Layout, dict[str, Any]]:
    """The layout of a broadcast that is not empty, and the arguments that describe it to a kernel.

    Runs are evenly spaced, unless the operands take turns along three axes or more. Then a table lists them.
    """
    runs, starts, steps = _planned(tuple(lhs.shape[1:]), () if rhs is None else tuple(rhs.shape[1:]), shape)
    names = "lhs_by_group", "rhs_by_group", "lhs_by_term", "rhs_by_term"
    sizes = "lhs_width", "rhs_width", "lhs_runs", "rhs_runs", "groups", "terms", "inner", "folded"
    return runs, {
        "starts": None if steps else upload(starts, lhs.device),
        **dict(zip(names, steps or (0, 0, 0, 0), strict=True)),
        **{name: getattr(runs, name) for name in sizes},
    }


@helper
def run_of(
    starts: Block, side: tl.constexpr, group: Block, term: Block, terms: tl.constexpr,
    by_group: tl.constexpr, by_term: tl.constexpr,
) -> Block:  # fmt: skip
    """Which of an operand's runs a term of each group reads."""
    if starts is None:
        run = group * by_group + term * by_term
    else:
        run = tl.load(starts + 2 * (group * terms + term) + side)
    return run


@helper
def rows_of(index: Block, at: Block, own: Block, live: Block) -> Block:
    """`index[at]`, or `own` if there is no index."""
    if index is not None:
        own = tl.load(index + at, live, 0).to(tl.int64)
    return own


@helper
def gather(x: Block, line: Block, live: Block, column: Block, width: tl.constexpr) -> Block:
    """Columns of lines that are `width` long, along a new last axis, and zeros where there are none."""
    # Triton's versions differ in how they spread three axes over threads. Loaded as a matrix, the edges of a
    # piece always fall to one thread, which adds them with no exchange.
    at, used = tl.reshape(line, [line.numel])[:, None] * width, tl.reshape(live, [line.numel])[:, None]
    values = widened(tl.load(x + at + column[None, :], used & (column < width)[None, :], 0.0))
    if len(line.shape) == 2:
        values = tl.reshape(values, [line.shape[0], line.shape[1], column.shape[0]])
    return values


@helper
def read(
    x: Block, rows: Block, run: Block, column: Block, live: Block, width: tl.constexpr, inner: tl.constexpr,
    runs: tl.constexpr,
) -> Block:  # fmt: skip
    """The columns of a run of each row, along a new last axis. It has size 1 if the run repeats one value."""
    if runs:
        values = gather(x, rows * (width // inner) + run, live, column, inner)
    else:
        values = tl.expand_dims(widened(tl.load(x + rows * width + run, live, 0.0)), -1)
    return values


@helper
def quotient(a: Block, b: Block) -> Block:
    """Rounded correctly, which `/` on float32 is not, so that quotients tie where the CPU's do."""
    a, b = tl.broadcast(a, b.to(a.dtype))
    return a / b if a.dtype == tl.float64 else tl.div_rn(a, b)


@helper
def combine(operator: tl.constexpr, a: Block, b: Block) -> Block:
    if operator == "add":
        a += b
    elif operator == "sub":
        a -= b
    elif operator == "mul":
        a *= b
    else:
        a = quotient(a, b)
    return a


@helper
def scaled(x: Block, norm: Block, index: Block, at: Block, live: Block) -> Block:
    """`x` over the norm of the node `index[at]`, if there are norms."""
    if norm is not None:
        x *= tl.expand_dims(1 / tl.load(norm + rows_of(index, at, at, live), live, 1.0).to(x.dtype), -1)
    return x
