"""The CTC loss, of log-probabilities or of logits."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nervure._frameworks import apply, bridge_of, tracing
from nervure._frameworks.hosted import hosted
from nervure._frameworks.placement import gpu_of
from nervure._op import FLOAT64, Array, Cost, Spec, op, scratch_limit
from nervure.errors import ArgumentError
from nervure.sequence._arguments import (
    check_integers,
    check_scores,
    check_targets,
    integer,
    integers,
    required,
)
from nervure.sequence._cpu import ctc_loss as cpu
from nervure.sequence._cpu import ctc_plan


def _ctc_cpu(out: tuple[np.ndarray, ...], *inputs: np.ndarray, **options: Any) -> None:
    for saved in out[2:]:
        saved.fill(0)  # a short sample leaves its part unwritten, and compilers expect equal runs
    cpu.forward(out, *inputs, **options)


@op(cpu=_ctc_cpu, gpu="ctc_loss.ctc", strided=True, half=("log_probs",))
def ctc(
    log_probs: Spec, targets: Spec, input_lengths: Spec, target_lengths: Spec,
    *, blank: int, reduction: str, zero_infinity: bool, from_logits: bool, spacing: int,
) -> tuple[Spec, Spec, Spec, Spec]:  # fmt: skip
    """The loss, each sample's loss, the peak and the sum of each frame's softmax, and the kept rows."""
    dtype = check_scores("ctc_loss", log_probs, input_lengths, blank)
    frames, batch, _ = log_probs.shape
    check_targets("ctc_loss", targets, target_lengths, batch)
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f"ctc_loss: reduction must be 'mean', 'sum' or 'none', got {reduction!r}.")
    return (
        Spec((batch,) if reduction == "none" else (), dtype),
        Spec((batch,), FLOAT64),
        Spec((batch, frames, 2 * from_logits), dtype),
        Spec(ctc_plan.kept_shape(frames, batch, math.prod(targets.shape), spacing), dtype),
    )


@op(cpu=cpu.backward, gpu="ctc_loss.ctc_grad", strided=True, half=("log_probs",))
def ctc_grad(
    log_probs: Spec, targets: Spec, input_lengths: Spec, target_lengths: Spec,
    losses: Spec, softmax: Spec, kept: Spec, upstream: Spec, *, blank: int, reduction: str, spacing: int,
) -> Spec:  # fmt: skip
    expected = ctc.describe(
        log_probs, targets, input_lengths, target_lengths, blank=blank, reduction=reduction,
        zero_infinity=False, from_logits=softmax.shape[-1] > 0, spacing=spacing,
    )  # fmt: skip
    if spacing < 1 or expected != tuple(Spec(a.shape, a.dtype) for a in (upstream, losses, softmax, kept)):
        raise ArgumentError("ctc_loss: the backward pass was not given what the forward pass saved.")
    return Spec(log_probs.shape, log_probs.dtype)


@ctc.vjp("log_probs")
def _(
    grad: tuple[Array, ...], out_1: Array, out_2: Array, out_3: Array, log_probs: Array, targets: Array,
    input_lengths: Array, target_lengths: Array, blank: int, reduction: str, spacing: int,
) -> Array:  # fmt: skip
    arrays = (log_probs, targets, input_lengths, target_lengths, out_1, out_2, out_3, grad[0])
    return apply(ctc_grad, *arrays, blank=blank, reduction=reduction, spacing=spacing)


@ctc.cost
def _(
    log_probs: np.ndarray, target_lengths: np.ndarray, out: tuple[Spec, ...], from_logits: bool, spacing: int
) -> Cost:
    saved = sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in out[2:])
    return ctc_plan.cost(log_probs, target_lengths, saved, spacing, from_logits, back=False)


@ctc_grad.cost
def _(
    log_probs: np.ndarray, target_lengths: np.ndarray, softmax: np.ndarray, kept: np.ndarray, spacing: int
) -> Cost:
    saved = softmax.nbytes + kept.nbytes
    return ctc_plan.cost(log_probs, target_lengths, saved, spacing, softmax.size > 0, back=True)


@hosted
def ctc_loss(
    log_probs: Array,
    targets: Array,
    input_lengths: Array | Sequence[int],
    target_lengths: Array | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
    *,
    from_logits: bool = False,
) -> Array:
    """Minus the log of the summed probability of every path that spells each sample's label.

    A label that cannot fit in its frames has an infinite loss and a zero gradient. Under
    `nervure.memory_limit`, the CPU's backward pass recomputes more to fit.

    Args:
        log_probs: Natural-log probabilities (T, N, C), or (T, C) for one sample. -inf is allowed.
        targets: Labels, padded to (N, S) with any values, or concatenated in one axis.
        input_lengths: The frames of each sample, (N,). Later frames are never read.
        target_lengths: The length of each label, (N,).
        blank: The class that stands for no label.
        reduction: "none" gives (N,) and "sum" a scalar. "mean" divides each loss by the length of its label,
            then averages.
        zero_infinity: Count an infinite loss as zero.
        from_logits: `log_probs` holds logits, whose softmax is taken on the way and never stored.
    """
    blank = integer("ctc_loss", "blank", blank)
    named = {"targets": targets, "input_lengths": input_lengths, "target_lengths": target_lengths}
    named = {name: integers("ctc_loss", name, value) for name, value in named.items()}
    bridge = bridge_of("ctc_loss", log_probs=log_probs, **named)
    required("ctc_loss", log_probs=log_probs, **named)
    targets, *lengths = named.values()
    alone = log_probs.ndim == 2
    if alone:
        log_probs, targets = log_probs[:, None], targets[None] if targets.ndim == 1 else targets
        lengths = [each.reshape(-1) for each in lengths]
    spacing = 0
    if log_probs.ndim == 3 and bridge.needs_grad(log_probs):
        spacing = ctc_plan.usual_spacing(log_probs.shape[0])
        if gpu_of(log_probs) is not None:
            spacing = 1
        elif not tracing() and (limit := scratch_limit()) is not None:
            x, counts = bridge.to_numpy(log_probs), bridge.to_numpy(lengths[1])
            check_integers("ctc_loss", "target_lengths", Spec(counts.shape, counts.dtype))
            spacing = ctc_plan.limited_spacing(x, math.prod(targets.shape), counts, bool(from_logits), limit)
    options = {
        "blank": blank,
        "reduction": reduction,
        "zero_infinity": bool(zero_infinity),
        "from_logits": bool(from_logits),
        "spacing": spacing,
    }
    loss = bridge.run(ctc, (log_probs, targets, *lengths), options)[0]
    return loss.reshape(()) if alone else loss
