"""Ops on consecutive or typed groups of rows. A segment is a destination, and its rows are its edges."""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure._frameworks import Bridge, apply, bridge_of, tracing
from nervure._frameworks.hosted import hosted
from nervure._frameworks.placement import bare, build, gpu_of, moved
from nervure._op import Array, Cost, Spec, any_float_dtype, op
from nervure._primitives.checks import check_choice
from nervure.errors import ArgumentError, DTypeError
from nervure.graph._arguments import check_floats
from nervure.graph._cpu import typed
from nervure.graph._generalised import REDUCERS, send
from nervure.graph._ids import as_array
from nervure.graph._relation import Edges, Relation, checked_ids, index_type, is_wide
from nervure.graph._softmax import normalise


def _checked_lengths(lengths: np.ndarray, rows: int, name: str) -> np.ndarray:
    # Bounding each length first keeps the sum from wrapping round.
    if len(lengths) and (lengths.min() < 0 or lengths.max() > rows):
        position = int(np.argmax((lengths < 0) | (lengths > rows)))
        raise ArgumentError(
            f"{name}[{position}] is {lengths[position]}, but a length must be from 0 to the {rows} rows."
        )
    lengths = lengths.astype(np.int64)
    if lengths.sum() != rows:
        raise ArgumentError(
            f"{name} sums to {lengths.sum()}, but there are {rows} rows. Give lengths, not offsets."
        )
    return lengths


def _segment_rows_cpu(out: tuple[np.ndarray, ...], lengths: np.ndarray, *, rows: int, name: str) -> None:
    (ptr, segment, order), lengths = out, _checked_lengths(lengths, rows, name)
    ptr[0], ptr[1:] = 0, np.cumsum(lengths)
    segment[:] = np.repeat(np.arange(len(lengths), dtype=ptr.dtype), lengths)
    order[:] = np.arange(rows, dtype=ptr.dtype)


@op(cpu=_segment_rows_cpu, gpu="segments.segment_rows", strided=True)
def segment_rows(lengths: Spec, *, rows: int, name: str) -> tuple[Spec, Spec, Spec]:
    """Each segment's offset, each row's segment, and the rows in order."""
    if lengths.dtype.kind not in "iu" or lengths.ndim != 1:
        raise DTypeError(
            f"{name} must be a 1-D array of integers, got {lengths.dtype} with shape {lengths.shape}."
        )
    dtype = index_type(rows, lengths.shape[0])
    return Spec((lengths.shape[0] + 1,), dtype), Spec((rows,), dtype), Spec((rows,), dtype)


def _integers(caller: str, name: str, values: Array) -> Array:
    return as_array(values, f"{caller}: {name}") if isinstance(values, (list, tuple, range)) else values


def segments(bridge: Bridge, lengths: Array, rows: int, name: str, device: Any) -> Relation:
    """Built on `device`. Lengths that must first go there are checked before they leave."""
    if device is not None and gpu_of(lengths) is None:
        if not tracing() and isinstance(known := bridge.constant(lengths), np.ndarray):
            segment_rows.describe(known, rows=rows, name=name)
            _checked_lengths(known, rows, name)
        lengths = moved(bare(lengths), device)
    ptr, segment, order = build(bridge, segment_rows, lengths, rows=rows, name=name)
    relation = Relation(order, segment, rows, lengths.shape[0])
    relation.derived["in"] = ptr, order, order
    return relation


def _segments(caller: str, name: str, lengths: Array, value: Array) -> Relation:
    lengths = _integers(caller, name, lengths)
    bridge = bridge_of(caller, **{name: lengths, "value": value})
    if lengths is None or value is None or not value.ndim:
        raise ArgumentError(f"{caller}: needs {name} and an array with at least one axis.")
    return segments(bridge, lengths, value.shape[0], f"{caller}: {name}", gpu_of(value))


@hosted
def segment_reduce(seglen: Array, value: Array, reducer: str = "sum") -> Array:
    """Reduce consecutive rows of `value` (N, ...) to (S, ...), in segments of the lengths `seglen` (S,).

    `reducer` is "sum", "mean", "max" or "min". An empty segment gives 0.
    """
    check_choice("segment_reduce", "reducer", reducer, REDUCERS)
    return send(
        "segment_reduce",
        _segments("segment_reduce", "seglen", seglen, value),
        "copy",
        value,
        None,
        "e",
        reducer,
        names=("value", ""),
    )


@hosted
def segment_softmax(seglen: Array, value: Array) -> Array:
    """Softmax over the rows of each segment of `value` (N, ...), for each trailing position."""
    return normalise("segment_softmax", _segments("segment_softmax", "seglen", seglen, value), value)


@op(cpu=typed.multiply_groups, gpu="typed.multiply_groups", half=("a", "b"), lowers=True)
def multiply_groups(a: Spec, b: Spec, groups: Edges) -> Spec:
    return Spec((a.shape[0], b.shape[2]), any_float_dtype("typed product", a=a, b=b))


@op(cpu=typed.outer_groups, gpu="typed.outer_groups", half=("a", "b"), lowers=True)
def outer_groups(a: Spec, b: Spec, groups: Edges) -> Spec:
    """For each group, `a[rows].T @ b[rows]`."""
    return Spec(
        (groups.in_ptr.shape[0] - 1, a.shape[1], b.shape[1]), any_float_dtype("typed product", a=a, b=b)
    )


@multiply_groups.cost
def _(a: np.ndarray, out: Spec) -> Cost:
    return Cost(2 * a.size * out.shape[1], split="blocks of one group's rows")


@outer_groups.cost
def _(a: np.ndarray, b: np.ndarray) -> Cost:
    return Cost(2 * a.size * b.shape[1], split="blocks of one group's rows")


@multiply_groups.vjp("a")
def _(grad: Array, b: Array, groups: Edges) -> Array:
    return apply(multiply_groups, grad, b.mT, groups)


@multiply_groups.vjp("b")
def _(grad: Array, a: Array, groups: Edges) -> Array:
    return apply(outer_groups, a, grad, groups)


@outer_groups.vjp("a")
def _(grad: Array, b: Array, groups: Edges) -> Array:
    return apply(multiply_groups, b, grad.mT, groups)


@outer_groups.vjp("b")
def _(grad: Array, a: Array, groups: Edges) -> Array:
    return apply(multiply_groups, a, grad, groups)


def _check_product(caller: str, a: Array, b: Array, name: str, index: Array) -> Bridge:
    bridge = bridge_of(caller, **{"a": a, "b": b, name: index})
    shapes = [None if x is None else tuple(x.shape) for x in (a, b, index)]
    if a is None or b is None or a.ndim != 2 or b.ndim != 3 or a.shape[1] != b.shape[1]:
        raise ArgumentError(
            f"{caller}: a must be (N, I) and b (R, I, O), got shapes {shapes[0]} and {shapes[1]}."
        )
    wanted = (a.shape[0],) if name == "idx_b" else (b.shape[0],)
    if shapes[2] != wanted:
        raise ArgumentError(f"{caller}: {name} must have shape {wanted}, got {shapes[2]}.")
    check_floats(caller, bridge, {"a": a, "b": b}, ("a", "b"))
    return bridge


@hosted
def segment_mm(a: Array, b: Array, seglen_a: Array) -> Array:
    """Consecutive groups of `seglen_a` (R,) rows of `a` (N, I), each times its matrix of `b` (R, I, O)."""
    bridge = _check_product("segment_mm", a, b, "seglen_a", _integers("segment_mm", "seglen_a", seglen_a))
    groups = _segments("segment_mm", "seglen_a", seglen_a, a).edges(bridge, by_dst=True, by_src=False)
    return bridge.run(multiply_groups, (a, b, groups), {})


@hosted
def gather_mm(a: Array, b: Array, *, idx_b: Array) -> Array:
    """Row `i` of `a` (N, I) times the matrix `b[idx_b[i]]`, for `b` (R, I, O). No matrix is copied."""
    idx_b = _integers("gather_mm", "idx_b", idx_b)
    bridge = _check_product("gather_mm", a, b, "idx_b", idx_b)
    rows, kinds = a.shape[0], b.shape[0]
    ids = build(
        bridge,
        checked_ids,
        idx_b,
        count=kinds,
        wide=is_wide(rows, kinds),
        name="gather_mm: idx_b",
        what="matrices",
    )
    if (device := gpu_of(a)) is not None:
        ids = moved(ids, device)
    groups = Relation(ids, ids, kinds, kinds).edges(bridge, by_dst=True, by_src=False)
    return bridge.run(multiply_groups, (a, b, groups), {})
