"""The CTC loss and its gradient: one sample to a thread, with vectors along the label.

Pair `i` of a sample's states is the blank before label `i`, and that label. A row holds, for each vector of
pairs, the blanks and then the labels as `Wide` numbers. Pairs past the label's end emit the blank: nothing
flows back from them, so no lane is masked.

The forward pass keeps one row in every `spacing` frames. The backward pass takes the frames last block
first, and recomputes each block's rows from the kept row before it, so they never leave the cache.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nervure._runtime import cpu, maths
from nervure._runtime.kernel import Floats, Ints, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime.loops import Sum, loop
from nervure._runtime.precision import HALVES, wide
from nervure._runtime.simd import (
    fma,
    full,
    greater_of,
    iota,
    item,
    lanes,
    load,
    max_lanes,
    prefetch,
    scalar,
    store,
    sum_lanes,
    where,
)
from nervure._runtime.staging import copy_run
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value
from nervure.sequence._arguments import read_lengths, read_targets
from nervure.sequence._cpu.ctc_plan import BLOCK_ROW, ROW, block_frames, widest
from nervure.sequence._cpu.frames import (
    any_lane,
    fill_row,
    gather,
    located,
    peak_of,
    spread_labels,
    sum_exponentials,
    write_exponentials,
)
from nervure.sequence._cpu.wide import NEGLIGIBLE, Wide, power_of_two

_PAIR_WORK = 6  # elements' worth of time that a pair takes in one pass


class _Carry:
    """The vector that one turn of a loop hands to the next. It starts as zero."""

    def __init__(self, x: Memory) -> None:
        self._slots = Sum(x, 1), Sum(x, 1)
        self.swap(Wide.zero(full(x, 0)))

    def swap(self, new: Wide) -> Wide:
        old = Wide(*(slot.get() for slot in self._slots))
        for slot, value in zip(self._slots, new, strict=True):
            slot.set(value)
        return old


@traced
def _certain(row: Memory, width: Value, blank_pair: Any, label_pair: Any) -> None:
    """A row that is one at these two states and zero elsewhere."""
    zero = Wide.zero(full(row, 0))
    with loop(row, 0, width, row.lanes) as i:
        for offset, pair in ((0, blank_pair), (2 * row.lanes, label_pair)):
            power = where(iota(zero.power) == pair - i, 0, zero.power)
            Wide(zero.fraction, power).store(row, ROW * i + offset)


def _may_skip(labels: Memory, at: Value) -> Value:
    return load(labels, at) != load(labels, at - 1)


@traced
def _advance(
    alpha: Memory, record: Memory | None, at: Any, x: Memory, row: Value, shift: Value,
    labels: Memory, first: Value, width: Value, blank: Value,
) -> Value:  # fmt: skip
    """Move `alpha` on a frame, and copy it and the emissions to `record`. True for a NaN or +inf score."""
    step, before, spoilt = x.lanes, _Carry(x), Sum(x, 1)
    silence = Wide.exp(full(x, item(x, row + blank) - shift))
    with loop(x, 0, width, step) as i:
        score = gather(x, row, load(labels, first + i)) - shift
        spoilt.set(where(score < math.inf, spoilt.get(), 1))
        emission = Wide.exp(score)
        blanks, tokens = Wide.load(alpha, ROW * i), Wide.load(alpha, ROW * i + 2 * step)
        entered = blanks.plus(before.swap(tokens).window(tokens, step - 1))
        tokens = tokens.plus(blanks.unless(_may_skip(labels, first + i), entered))
        results = entered.times(silence).normalised(), tokens.times(emission).normalised()
        for part, result in enumerate(results):
            result.store(alpha, ROW * i + 2 * part * step)
        for part, result in enumerate((*results, emission) if record is not None else ()):
            result.store(record, at + BLOCK_ROW * i + 2 * part * step)  # type: ignore[arg-type]
    return any_lane(spoilt.get() != 0)


@traced
def _log_state(alpha: Memory, pair: Value, offset: Any) -> Value:
    at = ROW * (pair & -alpha.lanes) + (pair & (alpha.lanes - 1)) + offset
    fraction, power = (item(alpha, at + k * alpha.lanes).cast(types.float64) for k in range(2))
    return fma(power, math.log(2), maths.log(fraction))


@kernel
def _forward(
    start: int, stop: int, losses: Floats, softmax: Floats, kept: Floats, x: Floats, labels: Ints,
    firsts: Ints, input_lengths: Ints, target_lengths: Ints, alpha: Floats, frames: int, classes: int,
    frame_pitch: int, sample_pitch: int, blank: int, spacing: int, rows: int,
) -> None:  # fmt: skip
    for n in range(start, stop):
        first, width, length = firsts[n], firsts[n + 1] - firsts[n], target_lengths[n]
        normaliser, spoilt, shift, due = 0.0, False, scalar(x, 0), 0
        mark = ROW * rows * (first - firsts[0])
        _certain(alpha, width, 0, -1)
        for t in range(input_lengths[n]):
            if rows and t == due:
                copy_run(kept, mark, alpha, 0, ROW * width)
                due, mark = due + spacing, mark + ROW * width
            row = t * frame_pitch + n * sample_pitch
            if len(softmax):
                shift = peak_of(x, row, classes)
                total = sum_exponentials(x, row, row + frame_pitch, classes, shift)
                softmax[2 * (n * frames + t)], softmax[2 * (n * frames + t) + 1] = shift, total
                normaliser += maths.log(total)
            prefetch(x, row + 4 * frame_pitch)
            prefetch(x, row + 4 * frame_pitch + classes - 1)
            spoilt |= _advance(alpha, None, 0, x, row, shift, labels, first, width, blank)
        silent = _log_state(alpha, length, 0)
        spoken = _log_state(alpha, length - 1, 2 * lanes(x)) if length else -math.inf
        either = max(silent, spoken)
        if either > -math.inf:
            either += maths.log1p(maths.exp(min(silent, spoken) - either))
        loss = math.nan if spoilt else normaliser - either
        losses[n] = 0.0 if len(softmax) and loss < 0 else loss  # below zero is only rounding


@traced
def _retreat(
    beta: Memory, record: Memory, at: Value, silence: Value, labels: Memory, first: Value, width: Value
) -> Value:
    """Multiply the recorded row by `beta` and move `beta` back a frame. Returns the greatest power."""
    step, after, peak = beta.lanes, _Carry(beta), Sum(beta, 1)
    quiet = Wide.exp(full(beta, silence))
    peak.set(full(beta, -math.inf))
    with loop(beta, 0, width, step) as back:
        i = width - step - back
        here = at + BLOCK_ROW * i
        blanks, tokens = Wide.load(beta, ROW * i), Wide.load(beta, ROW * i + 2 * step)
        for offset, later in ((0, blanks), (2 * step, tokens)):
            product = Wide.load(record, here + offset).times(later)
            product.store(record, here + offset)
            peak.set(greater_of(product.power, peak.get()))
        blanks, tokens = blanks.times(quiet), tokens.times(Wide.load(record, here + 4 * step))
        either = blanks.plus(tokens)
        onward = blanks.unless(_may_skip(labels, first + i), either)
        either.normalised().store(beta, ROW * i)
        tokens.plus(onward.window(after.swap(onward), 1)).normalised().store(beta, ROW * i + 2 * step)
    return max_lanes(peak.get())


@traced
def _share(record: Memory, at: Value, peak: Value) -> Value:
    product = Wide.load(record, at)
    gap = product.power - peak
    return where(gap > NEGLIGIBLE, product.fraction * power_of_two(gap), 0)


@kernel
def _backward(
    start: int, stop: int, out: Floats, factors: Floats, softmax: Floats, kept: Floats, x: Floats,
    labels: Ints, firsts: Ints, input_lengths: Ints, target_lengths: Ints, alpha: Floats, beta: Floats,
    record: Floats, sums: Floats, frames: int, classes: int, frame_pitch: int, sample_pitch: int, blank: int,
    spacing: int, rows: int, block: int, *, staged: bool,
) -> None:  # fmt: skip
    """A frame's gradient is added up in `sums`, which is `out` itself or, if `staged`, one frame of it."""
    step, out_pitch = lanes(x), len(factors) * classes
    for n in range(start, stop):
        first, width, factor = firsts[n], firsts[n + 1] - firsts[n], factors[n]
        end = input_lengths[n] if factor != 0 and factor == factor else 0
        for t in range(end, frames):
            fill_row(
                out, t * out_pitch + n * classes, classes, factor if t < input_lengths[n] else scalar(x, 0)
            )
        _certain(beta, width, target_lengths[n], target_lengths[n] - 1)
        while end > 0:
            mark = (end - 1) // spacing
            begin = max(mark * spacing, end - block)
            copy_run(alpha, 0, kept, ROW * (rows * (first - firsts[0]) + mark * width), ROW * width)
            for t in range(mark * spacing, end):
                row, at = t * frame_pitch + n * sample_pitch, max(t - begin, 0) * BLOCK_ROW * width
                shift = softmax[2 * (n * frames + t)] if len(softmax) else scalar(x, 0)
                prefetch(x, row + 4 * frame_pitch)
                prefetch(x, row + 4 * frame_pitch + classes - 1)
                _advance(alpha, record, at, x, row, shift, labels, first, width, blank)
            for t in range(end - 1, begin - 1, -1):
                row, at = t * frame_pitch + n * sample_pitch, (t - begin) * BLOCK_ROW * width
                home, shift = t * out_pitch + n * classes, scalar(x, 0)
                target = 0 if staged else home
                prefetch(out, home - 2 * out_pitch)
                prefetch(out, home - 2 * out_pitch + classes - 1)
                if len(softmax):
                    shift, scale = softmax[2 * (n * frames + t)], factor / softmax[2 * (n * frames + t) + 1]
                    write_exponentials(sums, target, x, row, row - frame_pitch, classes, shift, scale)
                else:
                    fill_row(sums, target, classes, 0)
                peak = _retreat(beta, record, at, item(x, row + blank) - shift, labels, first, width)
                # The posterior is a narrow band of the label, so most vectors hold nothing.
                silent, spoken, low, high = full(x, 0), full(x, 0), width, 0
                for i in range(0, width, step):
                    here = at + BLOCK_ROW * i
                    shares = _share(record, here + 2 * step, peak)
                    store(record, here + 2 * step, shares)
                    silent, spoken = silent + _share(record, here, peak), spoken + shares
                    if any_lane(shares > 0):
                        low, high = min(low, i), i + step
                # Each frame's posterior adds up to one by itself, so rounding does not build up over time.
                weight = factor / sum_lanes(silent + spoken)
                sums[target + blank] -= weight * sum_lanes(silent)
                for i in range(low, high, step):
                    for lane in range(step):
                        where_to = target + item(labels, first + i + lane)
                        share = item(record, at + BLOCK_ROW * i + 2 * step + lane)
                        store(sums, where_to, fma(-weight, share, item(sums, where_to)))
                if staged:
                    copy_run(out, home, sums, 0, classes)
            end = begin


class _Batch(NamedTuple):
    labels: np.ndarray  # each sample's fill whole vectors, of as many lanes as the scores'
    firsts: np.ndarray
    input_lengths: np.ndarray
    target_lengths: np.ndarray


def _read(
    x: np.ndarray, targets: np.ndarray, input_lengths: np.ndarray, target_lengths: np.ndarray, blank: int
) -> tuple[_Batch, int]:
    """The checked batch, and the work of one pass over its states."""
    (frames, batch, classes), itemsize = x.shape, wide(x.dtype).itemsize
    step = cpu.VECTOR_BYTES // itemsize
    input_lengths = read_lengths("ctc_loss", "input_lengths", input_lengths, batch, frames)
    joined, lengths = read_targets("ctc_loss", targets, target_lengths, classes, blank)
    widths = (lengths + step) & -step
    labels, firsts = spread_labels(joined, lengths, widths, blank, np.dtype(f"i{itemsize}"))
    return _Batch(labels, firsts, input_lengths, lengths), _PAIR_WORK * int(input_lengths @ (widths + 32))


def _weights(batch: _Batch, reduction: str) -> np.ndarray | float:
    return (
        1 / (np.maximum(batch.target_lengths, 1) * len(batch.target_lengths)) if reduction == "mean" else 1.0
    )


def forward(
    out: tuple[np.ndarray, ...], x: np.ndarray, targets: np.ndarray, input_lengths: np.ndarray,
    target_lengths: np.ndarray, *, blank: int, reduction: str, zero_infinity: bool, from_logits: bool,
    spacing: int,
) -> None:  # fmt: skip
    loss, losses, softmax, kept = out
    batch, work = _read(x, targets, input_lengths, target_lengths, blank)
    scores, *pitches = located(x)
    launch(
        _forward, len(losses), work + 2 * x.size * from_logits, losses, softmax, kept, scores, *batch,
        Scratch(ROW * widest(batch.target_lengths), kept.dtype), len(x), x.shape[2], *pitches, blank,
        spacing, len(kept),
    )  # fmt: skip
    with np.errstate(all="ignore"):
        terms = (np.where(losses == np.inf, 0, losses) if zero_infinity else losses) * _weights(
            batch, reduction
        )
        loss[...] = (
            terms if reduction == "none" else terms.sum() if len(terms) or reduction == "sum" else np.nan
        )


def backward(
    out: np.ndarray, x: np.ndarray, targets: np.ndarray, input_lengths: np.ndarray,
    target_lengths: np.ndarray, losses: np.ndarray, softmax: np.ndarray, kept: np.ndarray, grad: np.ndarray,
    *, blank: int, reduction: str, spacing: int,
) -> None:  # fmt: skip
    batch, work = _read(x, targets, input_lengths, target_lengths, blank)
    dtype, staged = wide(x.dtype), x.dtype in HALVES
    with np.errstate(all="ignore"):
        factors = grad * _weights(batch, reduction) * np.where(np.isnan(losses), np.nan, 1)
        factors = np.where((grad == 0) | (losses == np.inf), 0, factors).astype(dtype)
    width, (scores, *pitches) = widest(batch.target_lengths), located(x)
    block, row = block_frames(x, kept.nbytes + softmax.nbytes, width, spacing), Scratch(ROW * width, dtype)
    launch(
        _backward, len(losses), 2 * (work + x.size), out, factors, np.ascontiguousarray(softmax),
        np.ascontiguousarray(kept), scores, *batch, row, row, Scratch(BLOCK_ROW * width * block, dtype),
        Scratch(x.shape[2], dtype) if staged else out, len(x), x.shape[2], *pitches, blank, spacing,
        len(kept), block, staged=staged,
    )  # fmt: skip
