"""Batch statistics over several replicas, each of which holds a part of the batch."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from nervure._frameworks import apply, bridge_of
from nervure._op import Array, Op, Spec
from nervure._primitives.constants import placing
from nervure.dense._norm_ops import norm_moments
from nervure.errors import ArgumentError

AllReduce: TypeAlias = Callable[[Any], Any]


def sum_into(out: Any, x: Any, *, all_reduce: AllReduce) -> None:
    out[...] = x
    returned = all_reduce(out)
    if returned is not None:
        if tuple(np.shape(returned)) != tuple(out.shape):
            raise ArgumentError(
                f"batch_norm: all_reduce must sum its array of shape {out.shape} in place or return the sum, "
                f"got a result of shape {np.shape(returned)}."
            )
        out[...] = np.asarray(returned) if isinstance(out, np.ndarray) else returned


def replica_sum(x: Spec, *, all_reduce: AllReduce) -> Spec:
    return Spec(x.shape, x.dtype)


# Not declared with `op`, since a compiler's operator cannot hold a Python function.
_summed = Op(replica_sum, sum_into, gpu="norm.replica_sum", strided=True)


@_summed.vjp("x")
def _(grad: Array, all_reduce: AllReduce) -> Array:
    return apply(_summed, grad, all_reduce=all_reduce)


def joint_moments(input: Array, eps: float, all_reduce: AllReduce) -> tuple[Array, Array, float]:
    """Each channel's mean and biased variance over all the replicas, in float64, and their count of values.

    Every replica makes the same calls of `all_reduce`, forwards and backwards, even one without samples.
    """
    xp, (samples, channels) = bridge_of("batch_norm", input=input).namespace, input.shape[:2]
    length = math.prod(input.shape[2:])
    own = samples * length
    if own:
        # With a floor under it, the variance of a constant keeps a finite gradient.
        floor, layout = eps or 2.0**-80, (1, samples, channels, length, channels)
        moments = apply(norm_moments, input, layout=layout, eps=floor, unbiased=False, centred=True)
        mean, inv_std = (xp.astype(moment.reshape(channels), xp.float64) for moment in moments)
        variance = inv_std**-2 - floor
    else:
        mean = variance = xp.zeros(channels, dtype=xp.float64, **placing(input)) + input.sum()
    # In float64, the squares of narrower numbers keep their digits when the mean's is taken off.
    twice, one = input.dtype == xp.float64, xp.ones(1, dtype=xp.float64, **placing(input))
    sums = [mean, *([] if twice else [variance + mean * mean]), one]
    totals = apply(_summed, xp.concat(sums) * own, all_reduce=all_reduce)
    count = totals[-1].item()
    if count <= 1:
        raise ArgumentError(
            f"batch_norm: statistics need more than one value per channel, but the replicas have {count:g}."
        )
    centre = totals[:channels] / count
    if not twice:
        return centre, xp.abs(totals[channels:-1] / count - centre * centre), count
    squares = apply(_summed, (variance + (mean - centre) ** 2) * own, all_reduce=all_reduce)
    return centre, squares / count, count
