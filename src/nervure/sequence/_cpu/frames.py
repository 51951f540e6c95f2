"""The scores of one frame: where they lie, their greatest, and their exponentials."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from nervure._runtime import cpu, memory
from nervure._runtime.kernel import Floats, Scratch, subroutine
from nervure._runtime.loops import Sum, loop
from nervure._runtime.maths import exp_nonpositive
from nervure._runtime.simd import (
    block,
    full,
    iota,
    item,
    lanes,
    lesser_of,
    load,
    max_lanes,
    maximum,
    prefetch,
    split,
    store,
    sum_lanes,
    where,
)
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import I32, Value, call_intrinsic, element_type, mangled
from nervure.errors import ArgumentError

MOST_LANES = 16  # of any vector of scores
_PARTS = 4  # independent accumulators, which hide the latency of an add


def located(x: np.ndarray) -> tuple[np.ndarray, int, int]:
    """Scores (T, N, C) as contiguous memory, and the elements between frames and between samples.

    A transposed view of a batch-first array is read where it lies.
    """
    frames, batch, classes = x.shape
    if not x.flags.c_contiguous and x.swapaxes(0, 1).flags.c_contiguous:
        return x.swapaxes(0, 1), classes, frames * classes
    return memory.contiguous(x), batch * classes, classes


def copied_bytes(x: np.ndarray) -> int:
    """What `located` allocates."""
    return 0 if x.flags.c_contiguous or x.swapaxes(0, 1).flags.c_contiguous else x.nbytes


def scratch_bytes(x: np.ndarray, arrays: list[Scratch]) -> int:
    return copied_bytes(x) + sum(array.size * array.dtype.itemsize for array in arrays)


def spread_labels(
    joined: np.ndarray, lengths: np.ndarray, widths: np.ndarray, blank: int, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's labels filled up to its width with blanks, after one blank, and where each begins."""
    firsts = np.concatenate(([1], widths)).cumsum()
    labels = np.full(firsts[-1], blank, dtype)
    labels[np.arange(len(joined)) + np.repeat(firsts[:-1] + lengths - lengths.cumsum(), lengths)] = joined
    return labels, firsts


def refuse_invalid(caller: str, frames: np.ndarray) -> None:
    """Raise unless `frames`, the first frame of each sample with a score that has no rank, is all -1."""
    if frames.max(initial=-1) >= 0:
        sample = (frames >= 0).argmax()
        raise ArgumentError(
            f"{caller}: log_probs holds NaN or +inf in frame {frames[sample]} of sample {sample}. "
            "If that frame is padding, leave it out with input_lengths."
        )


def _each(x: Memory, classes: Value, visit: Callable[[Value, Any], None]) -> None:
    rest = classes & -(_PARTS * x.lanes)
    with loop(x, 0, rest, _PARTS * x.lanes) as c:
        visit(c, block(x, _PARTS))
    with loop(x, rest, classes, x.lanes) as c:
        visit(c, lesser_of(classes - c, x.lanes))


def _fold(
    x: Memory, classes: Value, term: Callable[[Value, Any], Value], combine: Any, neutral: float
) -> Value:
    totals = [Sum(x, 1) for _ in range(_PARTS)]
    for total in totals:
        total.set(full(x, neutral))

    def visit(c: Value, tile: Any) -> None:
        value = term(c, tile)
        if isinstance(tile, Value):
            value = where(iota(value) < tile, value, neutral)
        for total, part in zip(totals, split(value), strict=False):
            total.set(combine(part, total.get()))

    _each(x, classes, visit)
    a, b, c, d = (total.get() for total in totals)
    return combine(combine(a, b), combine(c, d))


def _fetch_ahead(x: Memory, at: Value, tile: Any) -> None:
    # A sample's frames lie too far apart for the processor to guess the next.
    for offset in range(0, tile.parts * x.lanes if not isinstance(tile, Value) else 1, x.per_line):
        prefetch(x, at + offset)


@traced
def peak_of(x: Memory, row: Value, classes: Value) -> Value:
    """The greatest score, or NaN if any is."""
    return max_lanes(_fold(x, classes, lambda c, tile: load(x, row + c, tile), maximum, -math.inf))


@subroutine
def class_of(x: Floats, row: int, classes: int, peak: float) -> int:
    """The first class whose score is `peak`."""
    c = 0
    while c + lanes(x) < classes and not any_lane(load(x, row + c) == peak):
        c += lanes(x)
    while c < classes - 1 and item(x, row + c) != peak:
        c += 1
    return c


@traced
def read_chances(chances: Memory, x: Memory, row: Value, classes: Value, peak: Value, least: Value) -> None:
    """Write exp(score - peak) in float64, with zeros for those under `least` and to the end of a vector."""
    with loop(x, 0, classes, x.lanes) as c:
        count = lesser_of(classes - c, x.lanes)
        chance = exp_nonpositive(load(x, row + c, count).cast(types.float64) - peak)
        store(chances, c, where((chance >= least) & (iota(chance) < count), chance, 0))


@traced
def sum_exponentials(x: Memory, row: Value, following: Value, classes: Value, peak: Value) -> Value:
    """The sum of exp(score - peak). The frame at `following` is fetched meanwhile."""

    def term(c: Value, tile: Any) -> Value:
        _fetch_ahead(x, following + c, tile)
        return exp_nonpositive(load(x, row + c, tile) - peak)

    return sum_lanes(_fold(x, classes, term, Value.__add__, 0))


@traced
def write_exponentials(
    out: Memory, at: Value, x: Memory, row: Value, following: Value, classes: Value, peak: Value, factor: Any
) -> None:
    """Write `factor * exp(score - peak)`. The frame at `following` is fetched meanwhile."""

    def visit(c: Value, tile: Any) -> None:
        _fetch_ahead(x, following + c, tile)
        store(out, at + c, exp_nonpositive(load(x, row + c, tile) - peak) * factor, tile)

    _each(x, classes, visit)


@traced
def fill_row(out: Memory, at: Value, classes: Value, value: Any) -> None:
    _each(out, classes, lambda c, tile: store(out, at + c, full(out, value, tile), tile))


@traced
def gather(x: Memory, row: Value, labels: Value) -> Value:
    """`x[row + label]` for each lane of one vector of labels."""
    builder, index = x.builder, labels.parts[0]
    for lane in range(labels.lanes if cpu.CHECKED else 0):
        x.check(row + Value(builder, labels.dtype, [builder.extract_element(index, I32(lane))]), 1)
    first = Value(builder, x.dtype, [x.pointer(row)]).spread(labels.lanes, 1).parts[0]
    pointers = builder.gep(first, [index], source_etype=x.pointer(row).type.pointee)
    pointers.type = first.type
    kind = ir.VectorType(element_type(x.stored), labels.lanes)
    every = ir.VectorType(ir.IntType(1), labels.lanes)([1] * labels.lanes)
    name = f"llvm.masked.gather.{mangled(kind)}.v{labels.lanes}p0"
    return x.from_stored(
        [call_intrinsic(builder, name, kind, pointers, I32(1), every, kind(None))], labels.lanes
    )


@traced
def any_lane(mask: Value) -> Value:
    """Whether a comparison of one vector holds anywhere."""
    word = ir.IntType(mask.lanes)
    bits = mask.builder.bitcast(mask.parts[0], word)
    return Value(mask.builder, mask.dtype, [mask.builder.icmp_unsigned("!=", bits, word(0))])
