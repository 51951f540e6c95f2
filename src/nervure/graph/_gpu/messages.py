"""Messages reduced into rows (SpMM), or kept for each edge (SDDMM)."""

from typing import Any

import torch
import triton.language as tl

from nervure._device.kernel import Block, Count, blocks, kernel, power_of_two, program, sums
from nervure._device.ops import entry
from nervure._device.tensors import empty
from nervure._op import Spec
from nervure.graph._gpu.operands import Shape, combine, quotient, read, rows_of, run_of, runs_of, scaled
from nervure.graph._gpu.pieces import entries, pieces_of, put, slots
from nervure.graph._gpu.reducers import begin, fold, merge_hubs
from nervure.graph._messages import SWAP_ENDS
from nervure.graph._relation import Edges

Tensor = torch.Tensor

_WARPS = 2
_EDGES = 4  # of each piece at a time, so that a thread has this many loads in flight
_BAND_BYTES = 256  # All rows are swept for one band before the next, so that more of them stay in the cache.


@kernel
def _reduce_rows(
    out: Block, carry: Block, extra_out: Block, extra_carry: Block, table: Block, count: Count,
    neighbours: Block, neighbour_norm: Block, row_norm: Block,
    lhs: Block, lhs_index: Block, rhs: Block, rhs_index: Block, starts: Block,
    lhs_width: tl.constexpr, lhs_runs: tl.constexpr, lhs_by_group: tl.constexpr, lhs_by_term: tl.constexpr,
    rhs_width: tl.constexpr, rhs_runs: tl.constexpr, rhs_by_group: tl.constexpr, rhs_by_term: tl.constexpr,
    groups: tl.constexpr, terms: tl.constexpr, inner: tl.constexpr, folded: tl.constexpr,
    operator: tl.constexpr, reducer: tl.constexpr, size: tl.constexpr, lanes: tl.constexpr,
    band: tl.constexpr,
) -> None:  # fmt: skip
    # A thread keeps its own columns of one piece while the edges stream past, so no lanes are added together.
    sweep = tl.cdiv(count * groups, lanes)
    lane, first = program(0) % sweep * lanes + tl.arange(0, lanes), program(0) // sweep * band
    group = lane % groups
    row, low, length, home = entries(table, count, lane // groups)
    longest = tl.max(length)
    best, extra = begin(reducer, [lanes, band], lhs, table)
    turns: tl.constexpr = (inner + band - 1) // band if folded else 1
    for turn in range(terms * turns):
        column = first + turn % turns * band + tl.arange(0, band)
        a_run = run_of(starts, 0, group, turn // turns, terms, lhs_by_group, lhs_by_term)[None, :]
        b_run = run_of(starts, 1, group, turn // turns, terms, rhs_by_group, rhs_by_term)[None, :]
        for done in range(0, longest, size):
            slot, live = slots(low, length, done, size)
            own = tl.broadcast_to(row[None, :], [size, lanes])
            a_rows, b_rows = rows_of(lhs_index, slot, own, live), rows_of(rhs_index, slot, own, live)
            x = read(lhs, a_rows, a_run, column, live, lhs_width, inner, lhs_runs)
            if rhs is not None:
                x = combine(operator, x, read(rhs, b_rows, b_run, column, live, rhs_width, inner, rhs_runs))
            x = scaled(x, neighbour_norm, neighbours, slot, live)
            extras = 1.0 if reducer == "softmax" else slot[:, :, None]
            best, extra = fold(reducer, best, extra, x, extras, live[:, :, None] & (column < inner))

    row, home, length, at = row[:, None], home[:, None], length[:, None], group[:, None]
    used = length >= 0
    if folded:
        best = tl.sum(best, 1)[:, None]
    else:
        place = (first + tl.arange(0, band))[None, :]
        at, used = at * inner + place, used & (place < inner)
    if row_norm is not None:
        best = quotient(best, tl.load(row_norm + row, length > 0, 1.0))
    width: tl.constexpr = groups if folded else groups * inner
    # Emptiness goes by the degree, so that an infinite message stays a value.
    put(out, carry, row, home, at, width, tl.where(length > 0, best, 0.0), used)
    if extra_out is not None:
        put(extra_out, extra_carry, row, home, at, width, extra, used)


def _tile(inner: int, itemsize: int, threads: int) -> tuple[int, int]:
    """Lanes and columns that give each thread one load of 16 bytes, or as much as a run has."""
    band = power_of_two(inner, most=_BAND_BYTES // itemsize)
    return threads * min(16 // itemsize, band) // band, band


def _is_void(out: Tensor, lhs: Tensor, rhs: Tensor | None) -> bool:
    return not (out.numel() and lhs.numel() and (rhs is None or rhs.numel()))


def reduce_rows(
    out: Tensor, extra: Tensor | None, lhs: Tensor, rhs: Tensor | None, edges: Edges, targets: str,
    operator: str, reducer: str,
) -> None:  # fmt: skip
    """Fill `out`, and `extra` if there is one, with each destination's state of `reducer`."""
    if _is_void(out, lhs, rhs) or not len(edges.dst):
        out.zero_()
        if extra is not None:
            extra.fill_(-1)
        return
    runs, described = runs_of(lhs, rhs, tuple(out.shape[1:]))
    pieces, index = pieces_of(edges.in_ptr, len(edges.dst)), {"u": edges.in_src, "e": edges.in_eid, "v": None}
    carry = pieces.carry(out, runs.width)
    extra_carry = None if extra is None else extra.new_empty(carry.shape)
    lanes, band = _tile(runs.inner, lhs.element_size(), 32 * _WARPS)
    programs = blocks(pieces.size * runs.groups, lanes) * (1 if runs.folded else blocks(runs.inner, band))
    _reduce_rows[(programs,)](
        out, carry, extra, extra_carry, pieces.table, pieces.size, edges.in_src, edges.src_norm,
        edges.dst_norm, lhs, index[targets[0]], rhs, index[targets[-1]], **described, operator=operator,
        reducer=reducer, size=_EDGES, lanes=lanes, band=band, num_warps=_WARPS,
    )  # fmt: skip
    merge_hubs(pieces, out, carry, extra, extra_carry, reducer)


@kernel
def _map_edges(
    out: Block, count: Count, src: Block, dst: Block, src_norm: Block, dst_norm: Block,
    lhs: Block, lhs_index: Block, rhs: Block, rhs_index: Block, starts: Block,
    lhs_width: tl.constexpr, lhs_runs: tl.constexpr, lhs_by_group: tl.constexpr, lhs_by_term: tl.constexpr,
    rhs_width: tl.constexpr, rhs_runs: tl.constexpr, rhs_by_group: tl.constexpr, rhs_by_term: tl.constexpr,
    groups: tl.constexpr, terms: tl.constexpr, inner: tl.constexpr, folded: tl.constexpr,
    operator: tl.constexpr, lanes: tl.constexpr, band: tl.constexpr,
) -> None:  # fmt: skip
    sweep = tl.cdiv(count * groups, lanes)
    lane, first = program(0) % sweep * lanes + tl.arange(0, lanes), program(0) // sweep * band
    edge, group = lane // groups, lane % groups
    live = edge < count
    a_rows, b_rows = rows_of(lhs_index, edge, edge, live), rows_of(rhs_index, edge, edge, live)
    total = sums([lanes, band], lhs) * -1.0  # the one number that changes nothing it is added to
    turns: tl.constexpr = (inner + band - 1) // band if folded else 1
    for turn in range(terms * turns):
        column = first + turn % turns * band + tl.arange(0, band)
        a_run = run_of(starts, 0, group, turn // turns, terms, lhs_by_group, lhs_by_term)
        x = read(lhs, a_rows, a_run, column, live, lhs_width, inner, lhs_runs)
        if rhs is not None:
            b_run = run_of(starts, 1, group, turn // turns, terms, rhs_by_group, rhs_by_term)
            x = combine(operator, x, read(rhs, b_rows, b_run, column, live, rhs_width, inner, rhs_runs))
        total += tl.where(column < inner, x, 0.0)

    at, used = lane[:, None], live[:, None]
    if folded:
        total = tl.sum(total, 1)[:, None]
    else:
        place = (first + tl.arange(0, band))[None, :]
        at, used = at * inner + place, used & (place < inner)
    tl.store(out + at, scaled(scaled(total, src_norm, src, edge, live), dst_norm, dst, edge, live), used)


def _map(out: Tensor, lhs: Tensor, rhs: Tensor | None, edges: Edges, targets: str, operator: str) -> None:
    if _is_void(out, lhs, rhs):
        out.zero_()
        return
    runs, described = runs_of(lhs, rhs, tuple(out.shape[1:]))
    lanes, band = _tile(runs.inner, lhs.element_size(), 256)
    index = {"u": edges.src, "v": edges.dst, "e": None}
    programs = blocks(len(out) * runs.groups, lanes) * (1 if runs.folded else blocks(runs.inner, band))
    _map_edges[(programs,)](
        out, len(out), edges.src, edges.dst, edges.src_norm, edges.dst_norm, lhs, index[targets[0]], rhs,
        index[targets[-1]], **described, operator=operator, lanes=lanes, band=band,
    )  # fmt: skip


@entry("Triton")
def contract_edges(
    spec: Spec, lhs: Tensor, rhs: Tensor | None, edges: Edges, *, operator: str, targets: str, to: str,
    shape: Shape,
) -> Tensor:  # fmt: skip
    out = empty(spec, lhs.device)
    if to == "e":
        _map(out, lhs, rhs, edges, targets, operator)
    elif to == "v":
        reduce_rows(out, None, lhs, rhs, edges, targets, operator, "sum")
    else:
        reduce_rows(out, None, lhs, rhs, edges.reversed(), targets.translate(SWAP_ENDS), operator, "sum")
    return out


@entry("Triton")
def extreme_edges(
    specs: Any, lhs: Tensor, rhs: Tensor | None, edges: Edges, *, operator: str, targets: str, reducer: str,
    shape: Shape, tracked: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    out, winners = (empty(spec, lhs.device) for spec in specs)
    reduce_rows(out, winners if tracked else None, lhs, rhs, edges, targets, operator, reducer)
    return out, winners
