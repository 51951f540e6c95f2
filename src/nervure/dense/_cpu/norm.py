"""Chooses the kernel for a normalisation, and cuts its work into chunks that depend on the shape alone."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nervure._runtime import cpu, memory
from nervure._runtime.launch import launch
from nervure.dense._cpu.norm_columns import combine_columns, settle_columns, sum_columns
from nervure.dense._cpu.norm_runs import normalise_runs
from nervure.dense._cpu.streaming import streams

_SHORT_RUN = 16  # below this, vectors span several runs
_CHUNK_SIZE = 1 << 14
_MOST_CHUNKS = 64
_LEAST_AHEAD, _NEXT_FITS = 512, 1 << 15  # elements; two statistics of the second size stay in cache
_LINE = cpu.CACHE_LINE // 4  # elements that fill at least one
_TINY = {4: 2.0**-126, 8: 2.0**-1022}


class Layout(NamedTuple):
    """The input as (samples, runs, groups, length), with one statistic for each sample and group.

    Run number r, counted through the first three axes, has weight and bias number r % channels.
    """

    samples: int
    runs: int
    groups: int
    length: int
    channels: int


class Job(NamedTuple):
    """One pass. It goes backwards if there is a `grad`, and only measures if `out` is empty.

    The statistics, the weight and the bias are never half precision.
    """

    out: np.ndarray
    stats: np.ndarray  # (3, statistics): means, unbiased variances and inverse deviations
    x: np.ndarray
    grad: np.ndarray | None
    weight: np.ndarray
    bias: np.ndarray
    layout: Layout
    eps: float
    divisor: int  # of the sum of squares
    centred: bool
    given: bool  # `stats` is an input, which the backward pass replaces by its gradient


def _per_chunk(items: int, chunks: int, least: int = 1) -> int:
    return max(least, -(-items // max(1, min(chunks, _MOST_CHUNKS))))


def _pitch(count: int) -> int:
    """Room for a chunk's `count` sums. A line is left between chunks, since lines are fetched in pairs."""
    return (-(-count // _LINE) + 1) * _LINE


class Plan(NamedTuple):
    """Chunks of rows or of statistics, each of which has `pitch` elements for its partial sums."""

    by_columns: bool
    per_element: bool  # each element of a run has its own weight and bias
    per_chunk: int
    chunks: int
    pitch: int


@lru_cache(maxsize=256)
def plan(layout: Layout, backward: bool, centred: bool, columns_allowed: bool = True) -> Plan:
    samples, runs, groups, length, channels = layout
    size, statistics = samples * runs * groups * length, samples * groups
    is_batch = centred and samples == 1 and runs > 1 and groups == channels
    if columns_allowed and is_batch and (length < _SHORT_RUN or length <= min(runs, 4 * _SHORT_RUN)):
        per_chunk = _per_chunk(runs, size // (4 * _CHUNK_SIZE), 32)
        return Plan(True, False, per_chunk, -(-runs // per_chunk), 4 * _pitch(channels * length))
    per_element = groups == 1 and length < _SHORT_RUN and channels % runs == 0
    per_chunk = _per_chunk(statistics, size // _CHUNK_SIZE)
    if backward and per_element:  # this bounds the partial sums' memory, and their rounding
        per_chunk = min(max(per_chunk, min(8, -(-statistics // 2))), 1024)
    pitch = _pitch(2 * channels * (length if per_element else 1)) if backward else 0
    return Plan(False, per_element, per_chunk, -(-statistics // per_chunk), pitch)


def _ahead(runs: int, groups: int, length: int) -> int:
    """How far beyond the values that it writes the kernel prefetches, so that memory is never left idle."""
    if runs * length <= _NEXT_FITS:
        return max(_LEAST_AHEAD, runs * length) if groups == 1 else length  # the next statistic
    return _LEAST_AHEAD if groups == 1 else groups * length  # the next run of this one


def _by_runs(job: Job, cut: Plan) -> np.ndarray | None:
    _, runs, groups, length, channels = job.layout
    _, per_element, per_chunk, chunks, pitch = cut
    weight, bias, period, x, partial = job.weight, job.bias, channels, job.x, None
    if per_element:
        if length > 1:
            weight, bias = weight.repeat(length), bias.repeat(length)
        runs, length, period = 1, runs * length, channels // runs
    if job.grad is not None:
        partial = memory.empty((chunks, pitch), weight.dtype if per_element else np.float64)
    launch(
        normalise_runs, chunks, x.size * (3 if partial is None else 5), job.out, job.stats, partial, x,
        job.grad, weight, bias, per_chunk, runs, groups, length, period, job.eps, job.divisor,
        int(job.centred), _TINY[weight.itemsize], pitch, streams(job.out, length),
        _ahead(runs, groups, length), per_element=per_element, given=job.given,
    )  # fmt: skip
    if partial is None:
        return None
    sums = partial[:, : 2 * len(weight)].sum(0, np.float64).reshape(2, channels, -1)
    return sums[..., 0] if sums.shape[2] == 1 else sums.sum(2)


def _by_columns(job: Job, cut: Plan) -> np.ndarray | None:
    _, rows, channels, length, _ = job.layout
    x, width, per_chunk, pitch = job.x, channels * length, cut.per_chunk, cut.pitch // 4
    chunks = cut.chunks if job.grad is not None or not job.given else 0
    # About one of the values themselves, sums of m terms lose at most log2(m) of float64's bits.
    centre = job.stats[0] if job.given else x.reshape(-1)[:width:length]
    terms, partial = np.empty((4, width), job.stats.dtype), memory.empty((chunks, 4, pitch), np.float64)
    terms[0].reshape(channels, length)[...] = centre[:, None]
    if chunks:
        launch(sum_columns, chunks, 2 * x.size, partial, x, job.grad, terms[0], per_chunk, pitch)
    gradients, unsafe = np.empty((2, channels)), np.zeros(1, np.int64)
    settle_columns.serial(
        channels, terms, job.stats, gradients, unsafe, partial, job.weight, job.bias, pitch, length,
        rows * length, job.divisor, job.eps, int(job.grad is not None), int(job.given),
    )  # fmt: skip
    if unsafe[0]:
        return _by_runs(job, plan(job.layout, job.grad is not None, job.centred, False))  # which rescales
    if job.out.size:
        source = None if job.given and job.grad is not None else x
        launch(combine_columns, rows, 2 * x.size, job.out, source, job.grad, terms, streams(job.out, width))
    return gradients


@np.errstate(all="ignore")
def run(job: Job) -> np.ndarray | None:
    """Fill `job.out` and `job.stats`. Backwards, return the weight's and the bias's gradients as rows."""
    if not job.x.size:
        job.stats[...] = np.nan if job.grad is None else 0
        return np.zeros((2, job.layout.channels))
    cut = plan(job.layout, job.grad is not None, job.centred)
    return (_by_columns if cut.by_columns else _by_runs)(job, cut)
