"""Chooses the kernel for a normalisation, and cuts its work into chunks that depend on the shape alone."""

from typing import NamedTuple

import numpy as np

from nervure._runtime import cpu
from nervure._runtime.launch import launch
from nervure.dense._cpu.norm_columns import combine_columns, sum_columns
from nervure.dense._cpu.norm_runs import LARGE, SMALL, normalise_runs

_SHORT_RUN = 16  # below this, vectors span several runs
_CHUNK_SIZE = 1 << 14
_MOST_CHUNKS = 64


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
    """One pass. It goes backwards if there is a `grad`, and only measures if `out` is empty."""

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


def _per_chunk(items: int, size: int, least: int = 1) -> int:
    return max(least, -(-items // max(1, min(size // _CHUNK_SIZE, _MOST_CHUNKS))))


def _by_runs(job: Job) -> np.ndarray | None:
    samples, runs, groups, length, channels = job.layout
    weight, bias, period, x = job.weight, job.bias, channels, job.x
    per_element = groups == 1 and length < _SHORT_RUN and channels % runs == 0
    if per_element:
        if length > 1:
            weight, bias = weight.repeat(length), bias.repeat(length)
        runs, length, period = 1, runs * length, channels // runs
    statistics, partial = samples * groups, None
    per_chunk = _per_chunk(statistics, x.size)
    if job.grad is not None and per_element:
        per_chunk = min(max(per_chunk, 8), 1024)  # bounds the partial sums' memory, and their rounding
    chunks = -(-statistics // per_chunk)
    if job.grad is not None:
        partial = np.zeros((chunks, 2, len(weight)), x.dtype if per_element else np.float64)
    launch(
        normalise_runs, chunks, x.size * (3 if partial is None else 5), job.out, job.stats, partial, x,
        job.grad, weight, bias, per_chunk, runs, groups, length, period, job.eps, job.divisor,
        int(job.centred), float(np.finfo(x.dtype).tiny), per_element=per_element, given=job.given,
    )  # fmt: skip
    if partial is None:
        return None
    return partial.reshape(chunks, 2, channels, -1).sum((0, 3), np.float64)


def _column_sums(job: Job, centre: np.ndarray) -> np.ndarray:
    _, rows, channels, length, _ = job.layout
    per_chunk, width = _per_chunk(rows, job.x.size, 64), channels * length
    chunks, pitch = -(-rows // per_chunk), width + cpu.VECTOR_BYTES // 4
    partial = np.zeros((chunks, 4, pitch))
    launch(
        sum_columns, chunks, 2 * job.x.size, partial, job.x, job.grad, centre.repeat(length), per_chunk, pitch
    )
    sums = partial.sum(0)[:, :width]
    return sums if length == 1 else sums.reshape(4, channels, length).sum(2)


def _by_columns(job: Job) -> np.ndarray | None:
    _, rows, channels, length, _ = job.layout
    x, stats, count = job.x, job.stats, rows * length
    # About one of the values themselves, sums of m terms lose at most log2(m) of float64's bits.
    centre = stats[0].copy() if job.given else x.reshape(rows, channels, length)[0, :, 0]
    if job.grad is not None or not job.given:
        sum_d, sum_dd, sum_g, sum_gd = _column_sums(job, centre)
    if job.given:
        offset, inverse = np.zeros(channels), stats[2].astype(np.float64)
    else:
        first, shift = centre, sum_d / count
        squares = sum_dd - sum_d * shift
        inverse = 1 / np.sqrt(squares / job.divisor + job.eps)
        if not (inverse.min() > SMALL and inverse.max() < LARGE):
            return _by_runs(job)  # which rescales
        stats[0], stats[1], stats[2] = first + shift, squares / max(count - 1, 1), inverse
        centre, offset = stats[0], shift - (stats[0] - first.astype(np.float64))
        sum_gd = sum_gd - shift * sum_g
    if not job.out.size:
        return None

    terms, gain, gradients = np.zeros((4, channels), x.dtype), inverse * job.weight, None
    terms[0] = centre
    if job.grad is None:
        terms[1], terms[2] = gain, job.bias - offset * gain if not job.given else job.bias
    else:
        gradients = np.array([sum_gd * inverse, sum_g])
        terms[3] = gain
        if job.given:
            stats[0], stats[2] = -gain * sum_g, job.weight * sum_gd
        else:
            tilt = gain * inverse * gradients[0] / job.divisor
            terms[1], terms[2] = -tilt, offset * tilt - gain * sum_g / count
    source = None if job.given and job.grad is not None else x
    launch(combine_columns, rows, 2 * x.size, job.out, source, job.grad, terms.repeat(length, 1))
    return gradients


@np.errstate(all="ignore")
def run(job: Job) -> np.ndarray | None:
    """Fill `job.out` and `job.stats`. Backwards, return the weight's and the bias's gradients as rows."""
    samples, runs, groups, length, channels = job.layout
    if not job.x.size:
        job.stats[...] = np.nan if job.grad is None else 0
        return np.zeros((2, channels))
    is_matrix = samples == 1 and runs > 1 and groups == channels and length < _SHORT_RUN and job.centred
    return _by_columns(job) if is_matrix else _by_runs(job)
