"""One message for each edge, in edge-id order, so that results are written as one stream."""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure._runtime.kernel import Floats, Ints, kernel, tile_for
from nervure._runtime.launch import launch
from nervure._runtime.simd import full, item, scalar, store
from nervure.graph._cpu.operands import (
    OPERATORS,
    Layout,
    combine,
    divided,
    fold_message,
    look_ahead,
    lookahead,
    read,
    read_soon,
    tail_for,
)
from nervure.graph._cpu.pieces import row_of

_MOST_AHEAD = 1024  # elements of a row; past them the processor has seen the stream for itself


@kernel
def _map_edges(
    start: int, stop: int, src: Ints, dst: Ints, src_norm: Floats, dst_norm: Floats,
    lhs: Floats, lhs_index: Ints, lhs_width: int, rhs: Floats, rhs_index: Ints, rhs_width: int,
    offsets: Ints, groups: int, terms: int, inner: int, tile: Any, ahead: int, out: Floats,
    *, operator: int, lhs_runs: bool, rhs_runs: bool, single: bool,
) -> None:  # fmt: skip
    last = len(dst) - 1
    for edge in range(start, stop):
        a_row, b_row = row_of(lhs_index, edge, edge) * lhs_width, row_of(rhs_index, edge, edge) * rhs_width
        for group in range(1 if single else groups):
            for step in range(0, 1 if single else inner, 1 if single else len(tile)):
                column = 0 if single else min(step, inner - len(tile))
                total = full(out, -0.0, tile)  # the one number that changes nothing it is added to
                for term in range(group * terms, group * terms + (1 if single else terms)):
                    a_at = 0 if single else item(offsets, 2 * term)
                    b_at = 0 if single else item(offsets, 2 * term + 1)
                    read_soon(lhs, lhs_index, edge + ahead, last, lhs_width, a_at, column, lhs_runs, tile)
                    read_soon(rhs, rhs_index, edge + ahead, last, rhs_width, b_at, column, rhs_runs, tile)
                    a = read(lhs, a_row + a_at, column, lhs_runs, tile)
                    total += combine(operator, a, read(rhs, b_row + b_at, column, rhs_runs, tile))
                total = divided(divided(total, src_norm, src, edge), dst_norm, dst, edge)
                store(out, (edge * groups + group) * inner + column, total, tile)


@kernel
def _fold_edges(
    start: int, stop: int, src: Ints, dst: Ints, src_norm: Floats, dst_norm: Floats,
    lhs: Floats, lhs_index: Ints, lhs_width: int, rhs: Floats, rhs_index: Ints, rhs_width: int,
    offsets: Ints, groups: int, terms: int, inner: int, tail: Any, ahead: int, out: Floats,
    *, operator: int, single: bool,
) -> None:  # fmt: skip
    last = len(dst) - 1
    for edge in range(start, stop):
        soon = min(edge + ahead, last)
        # Edge lists are usually sorted by one end, whose row is then already here.
        if row_of(lhs_index, soon, 0) != row_of(lhs_index, max(soon - 1, 0), 0):
            look_ahead(lhs, lhs_index, soon, last, lhs_width, 0, min(lhs_width, _MOST_AHEAD))
        if row_of(rhs_index, soon, 0) != row_of(rhs_index, max(soon - 1, 0), 0):
            look_ahead(rhs, rhs_index, soon, last, rhs_width, 0, min(rhs_width, _MOST_AHEAD))
        a_row, b_row = row_of(lhs_index, edge, edge) * lhs_width, row_of(rhs_index, edge, edge) * rhs_width
        for group in range(1 if single else groups):
            total = scalar(out, -0.0)
            for term in range(group * terms, group * terms + (1 if single else terms)):
                a_at = a_row + (0 if single else item(offsets, 2 * term))
                b_at = b_row + (0 if single else item(offsets, 2 * term + 1))
                total += fold_message(operator, lhs, a_at, rhs, b_at, inner, tail)
            store(
                out, edge * groups + group, divided(divided(total, src_norm, src, edge), dst_norm, dst, edge)
            )


def map_edges(
    out: np.ndarray, lhs: np.ndarray, rhs: np.ndarray | None, edges: Any, targets: str, operator: str,
    layout: Layout,
) -> None:  # fmt: skip
    if not layout.inner * layout.terms * out.size:
        out.fill(0)
        return
    count, work, itemsize = len(out), layout.groups * layout.terms * layout.inner, out.itemsize
    index = {"u": edges.src, "v": edges.dst, "e": None}
    arguments = (
        count * (work + 4), edges.src, edges.dst, edges.src_norm, edges.dst_norm,
        lhs, index[targets[0]], layout.lhs_width, rhs, index[targets[-1]], layout.rhs_width,
        layout.offsets, layout.groups, layout.terms, layout.inner,
    )  # fmt: skip
    ahead, code = lookahead(work * itemsize), OPERATORS[operator]
    if layout.folded:
        tail = tail_for(layout.inner, out.dtype)
        ahead = min(ahead, max(2, 8192 // (work * itemsize)))  # whole rows, which must not crowd the cache
        launch(_fold_edges, count, *arguments, tail, ahead, out, operator=code, single=work == layout.inner)
    else:
        tile = tile_for(layout.inner, itemsize, 4)
        launch(
            _map_edges, count, *arguments, tile, ahead, out,
            operator=code, lhs_runs=layout.lhs_runs, rhs_runs=layout.rhs_runs, single=work == tile.used,
        )  # fmt: skip
