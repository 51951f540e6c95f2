"""The CTC recursion: one program to a sample, and one thread to a pair of states, which stay in registers.

Pair `i` is the blank before label `i`, and that label. Backwards, it is the same recursion on the reversed
frames and label. A step waits for nothing but its neighbour, since the scores are fetched several frames
ahead. A label longer than a program's threads goes in strips, each of which hands its last token to the next.

A frame of `rows` has four planes of `pitch` numbers: the fraction and the power of the blanks, then of the
tokens. Sample n's pairs start at its first label's place plus n.
"""

import torch
import triton.language as tl
from torch import Tensor

from nervure._device.kernel import Block, Count, blocks, helper, kernel, power_of_two, program, sums, widened
from nervure._device.tensors import wide as summed_in
from nervure.sequence._gpu import wide
from nervure.sequence._gpu.ctc_batch import Batch, sample_of

_LEAST_PAIRS, _MOST_PAIRS = 32, 512  # of a strip
_AHEAD = tl.constexpr(4)


@helper
def _fetch(sources: Block, start: Block, backwards: tl.constexpr) -> Block:
    """For the next steps: the scores of the labels and of the blank, their softmax, and the strip's edge.

    Past the last frame only blanks are emitted, for certain, which gathers the whole sum in the last one.
    """
    labels, blank, spoken_until, softmax, edge, later, count, frame_pitch = sources
    found = ()
    for ahead in tl.static_range(_AHEAD):
        step = start + ahead
        t, inside = count - 1 - step if backwards else step, step < count
        scores = tl.load(labels + t * frame_pitch, step < spoken_until, -float("inf"))
        silence = tl.load(blank + t * frame_pitch, inside, 0)
        peak, log_sum = 0, 0
        if softmax is not None:
            peak, log_sum = tl.load(softmax + 2 * t, inside, 0), tl.load(softmax + 2 * t + 1, inside, 0)
        handed = later & (step > 0) & (step <= count)
        left = tl.load(edge + 2 * step - 2, handed, 1), tl.load(edge + 2 * step - 1, handed, -float("inf"))
        found += ((scores, silence, peak, log_sum, left[0], left[1]),)  # type: ignore[assignment]
    return found


@helper
def _store(where: Block, pitch: Block, value: wide.Wide, mask: Block) -> None:
    tl.store(where, value[0], mask)
    tl.store(where + pitch, value[1], mask)


@kernel
def _recur(
    losses: Block, rows: Block, edges: Block, x: Block, softmax: Block, table: Block, keys: Block,
    frames: Count, classes: Count, frame_pitch: Count, sample_pitch: Count, pitch: Count, blank: Count,
    backwards: tl.constexpr, size: tl.constexpr,
) -> None:  # fmt: skip
    """Forwards, `rows` gets each state's probability. Backwards, it gets that of the frames after it."""
    n, lane = program(0), tl.arange(0, size)
    count, first, length = sample_of(table, n)
    x, zero, neighbour = x + n * sample_pitch, sums((size,), x), tl.maximum(lane - 1, 0)
    if softmax is not None:
        softmax += 2 * n * frames
    spoilt, total = lane < 0, tl.full((size,), -float("inf"), tl.float64)
    for strip in range(length // size + 1):
        pair = strip * size + lane
        spoken, place = pair < length, length - 1 - pair if backwards else pair
        key = tl.load(keys + first + place, spoken, n * classes)
        may_skip = key != tl.load(keys + first + place + (1 if backwards else -1), spoken & (pair > 0), -1)
        blanks, tokens = (zero + 1, tl.where(pair == 0, zero, -float("inf"))), (zero + 1, zero - float("inf"))
        # The strips take turns at two edges.
        given, taken = edges + (2 * n + strip % 2) * 2 * frames, edges + (2 * n + 1 - strip % 2) * 2 * frames
        spoken_until, silent_until = tl.where(spoken, count, 0), tl.where(pair <= length, count, 0)
        labels = x + key - n * classes
        sources = labels, x + blank, spoken_until, softmax, taken, strip > 0, count, frame_pitch
        coming = _fetch(sources, count * 0, backwards)
        for start in range(0, count + 1, _AHEAD):
            fetched, coming = coming, _fetch(sources, start + _AHEAD, backwards)
            for ahead in tl.static_range(_AHEAD):
                scores, silence, peak, log_sum, left_fraction, left_power = fetched[ahead]
                scores, silence = widened(scores) - peak - log_sum, widened(silence) - peak - log_sum
                spoilt |= ~(scores + silence < float("inf"))
                fraction = tl.where(lane == 0, left_fraction, tl.gather(tokens[0], neighbour, 0))
                power = tl.where(lane == 0, left_power, tl.gather(tokens[1], neighbour, 0))
                silent = wide.plus(blanks, (fraction, power))
                entry = tl.where(may_skip, silent[0], blanks[0]), tl.where(may_skip, silent[1], blanks[1])
                voiced = wide.plus(tokens, entry)
                blanks, tokens = wide.times(silent, wide.exp(silence)), wide.times(voiced, wide.exp(scores))
                step = start + ahead
                _store(given + 2 * step + 0 * lane, 1, tokens, (lane == size - 1) & (step < spoken_until))
                if rows is not None:
                    row = rows + (count - 1 - step if backwards else step) * 4 * pitch + first + n + place
                    _store(row + backwards, pitch, silent if backwards else blanks, step < silent_until)
                    _store(row + 2 * pitch, pitch, voiced if backwards else tokens, step < spoken_until)
        total = tl.where(pair == length, wide.log(blanks), total)
        tl.debug_barrier()  # the next strip reads the edge
    if not backwards:
        loss = -tl.sum(tl.where(lane == length % size, total, 0))
        if softmax is not None:
            loss = tl.where(loss < 0, 0, loss)  # below zero is only rounding
        tl.store(losses + n, tl.where(tl.max(spoilt.to(tl.int32)) > 0, float("nan"), loss))


def pitch_of(batch: Batch) -> int:
    return len(batch.keys) + len(batch.table)


def recur(
    losses: Tensor | None, rows: Tensor | None, x: Tensor, softmax: Tensor | None, batch: Batch, blank: int
) -> None:
    """Fill `losses` and `rows`. Without `losses`, go backwards."""
    (frames, samples, classes), size = x.shape, power_of_two(batch.longest + 1, _LEAST_PAIRS, _MOST_PAIRS)
    edges = torch.empty((samples, 2, frames, 2), dtype=summed_in(x.dtype), device=x.device)
    _recur[(samples,)](
        losses, rows, edges, x, softmax, batch.table, batch.keys, frames, classes, *x.stride()[:2],
        pitch_of(batch), blank, losses is None, size, num_warps=blocks(size, 32),
    )  # fmt: skip
