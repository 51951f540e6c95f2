"""Batch statistics over several replicas, each of which holds a part of the batch."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from nervure._frameworks import apply, bridge_of
from nervure._op import Array, Op, Spec
from nervure.dense._norm_ops import norm_moments
from nervure.errors import ArgumentError

AllReduce: TypeAlias = Callable[[np.ndarray], np.ndarray | None]


def _sum_cpu(out: np.ndarray, x: np.ndarray, *, all_reduce: AllReduce) -> None:
    out[...] = x
    returned = all_reduce(out)
    if returned is not None:
        if np.shape(returned) != out.shape:
            raise ArgumentError(
                f"batch_norm: all_reduce must sum its array of shape {out.shape} in place or return the sum, "
                f"got a result of shape {np.shape(returned)}."
            )
        out[...] = np.asarray(returned)


def replica_sum(x: Spec, *, all_reduce: AllReduce) -> Spec:
    return Spec(x.shape, x.dtype)


# Not declared with `op`, since a compiler's operator cannot hold a Python function.
_summed = Op(replica_sum, _sum_cpu, strided=True)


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
        mean = variance = xp.zeros(channels, dtype=xp.float64) + input.sum()
    totals = apply(
        _summed, xp.concat([mean * own, xp.full((1,), own, dtype=xp.float64)]), all_reduce=all_reduce
    )
    count = totals[-1].item()
    if count <= 1:
        raise ArgumentError(
            f"batch_norm: statistics need more than one value per channel, but the replicas have {count:g}."
        )
    centre = totals[:-1] / count
    # A second round, about the joint mean, so that nothing cancels.
    squares = apply(_summed, (variance + (mean - centre) ** 2) * own, all_reduce=all_reduce)
    return centre, squares / count, count
