"""Losses over classes: cross entropy of logits, and the negative log-likelihood of log-probabilities."""

import math

import numpy as np

from nervure._frameworks import apply, bridge_of, differentiate
from nervure._frameworks.casts import widened
from nervure._frameworks.hosted import hosted
from nervure._op import Array, Cost, Spec, op
from nervure._primitives.constants import brought
from nervure._runtime.precision import is_float, wide
from nervure.dense._checks import (
    as_label,
    check_given,
    check_mask,
    check_reduction,
    check_saved,
    input_dtype,
    real,
)
from nervure.dense._cpu import cross_entropy as cpu
from nervure.dense._cpu import lines
from nervure.dense._softmax import log_softmax
from nervure.errors import ArgumentError, DTypeError


def _samples(caller: str, input: Spec, target: Spec, weight: Spec | None) -> tuple[int, ...]:
    """Check the operands, and return the input's shape without its classes."""
    if input.ndim < 2 or input.shape[1] == 0:
        raise ArgumentError(f"{caller}: input must have shape (N, C, ...) with C >= 1, got {input.shape}.")
    samples, soft = (input.shape[0], *input.shape[2:]), is_float(target.dtype)
    if not soft and target.dtype.kind not in "iu":
        raise DTypeError(f"{caller}: target must hold integer labels, got {target.dtype}. Cast it first.")
    if target.shape != (input.shape if soft else samples):
        raise ArgumentError(
            f"{caller}: target must be integer labels of shape {samples} or probabilities of shape "
            f"{input.shape}, got {target.dtype} of shape {target.shape}."
        )
    if weight is not None and weight.shape != input.shape[1:2]:
        raise ArgumentError(f"{caller}: weight must have shape {input.shape[1:2]}, got {weight.shape}.")
    input_dtype(caller, input, target=target if soft else None, weight=weight)
    return samples


@op(cpu=cpu.forward, gpu="cross_entropy.class_loss", half=("input",))
def class_loss(
    input: Spec, target: Spec, weight: Spec | None, mask: Spec | None,
    *, logits: bool, ignore_index: int, smoothing: float, reduction: str,
) -> tuple[Spec, Spec, Spec]:  # fmt: skip
    """The loss, the statistics of each sample, and what the sum was divided by."""
    caller = "cross_entropy" if logits else "nll_loss"
    samples = _samples(caller, input, target, weight)
    check_mask(caller, mask, samples)
    dtype = wide(input.dtype)
    loss = Spec(samples if reduction == "none" else (), dtype)
    return loss, Spec((cpu.STATISTICS, math.prod(samples)), dtype), Spec((), dtype)


@op(cpu=cpu.backward, gpu="cross_entropy.class_loss_grad", half=("input",))
def class_loss_grad(
    input: Spec, target: Spec, weight: Spec | None, stats: Spec, divisor: Spec, upstream: Spec,
    *, logits: bool, smoothing: float,
) -> Spec:  # fmt: skip
    samples = _samples("cross_entropy", input, target, weight)
    check_saved("cross_entropy", stats, (cpu.STATISTICS, math.prod(samples)), wide(input.dtype))
    return Spec(input.shape, input.dtype)


@class_loss.cost
def _(input: np.ndarray, target: np.ndarray, logits: bool, smoothing: float) -> Cost:
    spread = is_float(target.dtype) or smoothing > 0
    return lines.cost(input, 1, 4 * logits + 5 * spread)


@class_loss_grad.cost
def _(input: np.ndarray, target: np.ndarray, logits: bool, smoothing: float) -> Cost:
    spread = is_float(target.dtype) or smoothing > 0
    return lines.cost(input, 1, 4 * logits + 3 * spread)


def _composed(
    x: Array, target: Array, weight: Array | None, kept: Array, logits: bool, smoothing: float, reduction: str
) -> Array:
    """`class_loss` in differentiable ops. `kept` (N, 1, ...) marks the samples that count."""
    x, target, weight = widened(x).masked_fill(~kept, 0), widened(target), widened(weight)
    costs, count = -(log_softmax(x, 1) if logits else x), kept.sum()
    if weight is not None:
        weight = weight.reshape(-1, *[1] * (x.ndim - 2)).expand(x.shape)
        costs = costs * weight
    if target.is_floating_point():
        losses = (costs * target).sum(1, keepdim=True)
    else:
        labels = target.long().unsqueeze(1).masked_fill(~kept, 0)
        losses = costs.gather(1, labels)
        count = count if weight is None else (weight.gather(1, labels) * kept).sum()
    if smoothing:
        losses = losses * (1 - smoothing) + costs.mean(1, keepdim=True) * smoothing
    losses = losses.masked_fill(~kept, 0).squeeze(1)
    return losses if reduction == "none" else losses.sum() / (count if reduction == "mean" else 1)


@class_loss.vjp("input", "target", "weight")
def _(
    grad: tuple[Array, ...], out_1: Array, out_2: Array, input: Array, target: Array, weight: Array | None,
    needs: tuple[bool, ...], logits: bool, smoothing: float, reduction: str,
) -> list[Array]:  # fmt: skip
    bridge, stats, divisor = bridge_of("cross_entropy", grad=grad[0]), out_1, out_2
    if not (needs[1] or needs[2] or bridge.needs_grad(input) or bridge.needs_grad(grad[0])):
        arrays = (input, target, weight, stats, divisor, grad[0])
        return [apply(class_loss_grad, *arrays, logits=logits, smoothing=smoothing), None, None]
    kept = stats[cpu.KEPT].reshape(input.shape[0], 1, *input.shape[2:]) != 0
    return differentiate(
        lambda x, target, weight: _composed(x, target, weight, kept, logits, smoothing, reduction),
        (input, brought(target, input), weight), grad[0], needs,
    )  # fmt: skip


def _run(
    caller: str, input: Array, target: Array, weight: Array | None, mask: Array | None,
    ignore_index: int, smoothing: float, reduction: str,
) -> Array:  # fmt: skip
    check_reduction(caller, reduction)
    check_given(caller, input, target)
    bridge = bridge_of(caller, input=input, target=target, weight=weight, mask=mask)
    alone = input.ndim == 1
    if alone:
        input, target, mask = input[None], target[None], None if mask is None else mask[None]
    options = {
        "logits": caller == "cross_entropy",
        "ignore_index": as_label(caller, "ignore_index", ignore_index),
        "smoothing": smoothing,
        "reduction": reduction,
    }
    loss = bridge.run(class_loss, (input, target, weight, mask), options)[0]
    return loss.reshape(()) if alone else loss


@hosted
def cross_entropy(
    input: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    mask: Array | None = None,
) -> Array:
    """The cross entropy of the logits `input`, of shape (N, C, ...) or (C,), against `target`.

    Args:
        input: Logits, with the classes on axis 1.
        target: Integer labels (N, ...), or probabilities in the shape of `input`.
        weight: A factor for each class, (C,).
        ignore_index: Samples with this label are left out: they have no loss and no gradient.
        reduction: "none" gives (N, ...), "sum" a scalar, and "mean" that sum over the total weight of the
            labels kept, or over the number of samples kept if `target` holds probabilities.
        label_smoothing: The part of each target that is spread evenly over the classes.
        mask: Booleans (N, ...). Samples where it is false are left out, whatever their label.
    """
    if not 0 <= real("cross_entropy", "label_smoothing", label_smoothing) <= 1:
        raise ArgumentError(f"cross_entropy: label_smoothing must be between 0 and 1, got {label_smoothing}.")
    return _run("cross_entropy", input, target, weight, mask, ignore_index, float(label_smoothing), reduction)


@hosted
def nll_loss(
    input: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    mask: Array | None = None,
) -> Array:
    """`cross_entropy` for an `input` (N, C, ...) or (C,) that already holds log-probabilities."""
    return _run("nll_loss", input, target, weight, mask, ignore_index, 0.0, reduction)
